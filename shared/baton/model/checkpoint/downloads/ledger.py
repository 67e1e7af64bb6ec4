"""Which files of the hub's cache Baton made. Other programs share that cache, so it deletes no others.

A record names a file's inode and time, so one that another program has made again is no longer Baton's. A
lost record only leaves a file in place.
"""

import contextlib
import os
import time
from collections.abc import Callable
from pathlib import Path

from baton.host.cache import forget, recall, remember
from baton.model.checkpoint.pinned import COARSE_TICK

MOST_LINKS = 2  # from a snapshot to its repository's blob, and from there to one that repositories share


def own(path: Path) -> None:
    with contextlib.suppress(OSError):
        remember("hub-downloads", os.path.abspath(path), _identity(path))


def disown(path: Path) -> None:
    forget("hub-downloads", os.path.abspath(path))


def is_own(path: Path) -> bool:
    with contextlib.suppress(OSError):
        return recall("hub-downloads", os.path.abspath(path)) == _identity(path)
    return False


def recorded(entry: Path, name: str, download: Callable[[], Path]) -> Path:
    """Calls `download` for a file of the repository at `entry`, and records what that adds to the cache."""
    before = {*entry.glob("blobs/*"), *(snapshot / name for snapshot in entry.glob("snapshots/*"))}
    before = set(filter(os.path.exists, before))
    began = time.time() - COARSE_TICK
    path = download()
    for each in chain_of(path):
        if each in before or each.lstat().st_mtime < began:
            break
        own(each)
    return path


def chain_of(path: Path) -> list[Path]:
    """A file, and what it links to in turn."""
    chain = [path]
    while chain[-1].is_symlink() and len(chain) <= MOST_LINKS:
        chain.append(Path(os.path.normpath(chain[-1].parent / chain[-1].readlink())))
    return chain


def _identity(path: Path) -> dict[str, str]:
    status = path.lstat()
    return {"file": f"{status.st_ino}:{status.st_size}:{status.st_mtime_ns}"}
