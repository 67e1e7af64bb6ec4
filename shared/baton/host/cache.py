"""Baton's own cache folder, and small facts remembered in it.

A damaged, outdated or unwritable cache costs only time, and the record of what was used and downloaded.
It holds copies of weights that may be private, so it is its owner's alone.
"""

import contextlib
import hashlib
import json
import os
import re
import stat
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path
from typing import Literal, get_args

from filelock import FileLock

FORMAT_VERSION = 1

CacheKind = Literal[
    "digests", "listings", "commits", "packed", "model-summaries", "model-uses", "hub-downloads"
]

_unstored: dict[Path, dict[str, str]] = {}  # what this process could not write


def user_cache_folder() -> Path:
    return Path(os.environ.get("XDG_CACHE_HOME") or "~/.cache").expanduser()


def cache_folder(kind: CacheKind) -> Path:
    """Where Baton keeps one kind of thing. The folder may not exist yet, and may be unwritable."""
    chosen = os.environ.get("BATON_CACHE")
    root = Path(chosen).expanduser() if chosen else user_cache_folder() / "baton"
    for each in get_args(CacheKind):
        with contextlib.suppress(OSError):
            _make_private(root / each)
    with contextlib.suppress(OSError):
        # BATON_CACHE may name a folder that has other uses, such as /tmp.
        mode = root.stat().st_mode
        if mode & 0o077 and not mode & stat.S_ISVTX and set(os.listdir(root)) <= set(get_args(CacheKind)):
            root.chmod(0o700)
    return root / kind


def _make_private(folder: Path) -> None:
    """Its own mode changes last, so a private one needs no second look. Only Baton's files are touched."""
    if not folder.stat().st_mode & 0o077:
        return
    for entry in folder.iterdir():
        with contextlib.suppress(OSError):
            if re.fullmatch(r"tmp\w{8}", entry.name) and not entry.stat().st_size:
                entry.unlink()
            elif re.match(r"[0-9a-f]{12}", entry.name):
                for path in (entry, *entry.glob("*")):
                    if not path.is_symlink():
                        path.chmod(0o700 if path.is_dir() else 0o600)
    folder.chmod(0o700)


def remembered(kind: CacheKind, key: str, compute: Callable[[], dict[str, str]]) -> dict[str, str]:
    """The stored answer for `key`. Where there is none, one process computes it while the others wait."""
    if (value := recall(kind, key)) is not None:
        return value
    path = _record(kind, key)
    with locked(path):
        if (value := recall(kind, key)) is None:
            value = compute()
            _store(path, value)
    return value


def remember(kind: CacheKind, key: str, value: dict[str, str]) -> None:
    path = _record(kind, key)
    with locked(path):
        _store(path, value)


def recall(kind: CacheKind, key: str) -> dict[str, str] | None:
    if (path := _record(kind, key)) in _unstored:
        return _unstored[path]
    return _read(path)


def recall_all(kind: CacheKind) -> list[dict[str, str]]:
    return [value for path in sorted(cache_folder(kind).glob("*.json")) if (value := _read(path)) is not None]


def forget(kind: CacheKind, key: str) -> None:
    _unstored.pop(path := _record(kind, key), None)
    with contextlib.suppress(OSError):
        path.unlink()


def _read(path: Path) -> dict[str, str] | None:
    try:
        record = json.loads(path.read_bytes())
        return dict(record["value"]) if record["checksum"] == _checksum(record["value"]) else None
    except (OSError, ValueError, KeyError, TypeError):
        return None


def _record(kind: CacheKind, key: str) -> Path:
    return cache_folder(kind) / f"{hashlib.sha256(os.fsencode(key)).hexdigest()[:32]}.json"


def _checksum(value: object) -> str:
    return hashlib.sha256(json.dumps([FORMAT_VERSION, value]).encode()).hexdigest()


def _store(path: Path, value: dict[str, str]) -> None:
    record = {"version": FORMAT_VERSION, "value": value, "checksum": _checksum(value)}
    _unstored[path] = value
    with contextlib.suppress(OSError):
        write_whole(path, [json.dumps(record).encode()])
        del _unstored[path]


def write_whole(path: Path, pieces: Iterable[bytes | memoryview]) -> None:
    """The file appears whole, or `OSError` is raised and nothing is left. The caller holds a lock."""
    partial = path.with_name(f"{path.name}.partial")  # the lock makes it ours, whoever left it
    try:
        with open(partial, "wb", opener=lambda name, flags: os.open(name, flags, 0o600)) as file:
            file.writelines(pieces)
        os.replace(partial, path)
    finally:
        with contextlib.suppress(OSError):
            partial.unlink()


def make_folder(folder: Path) -> None:
    """It and any missing above it are their owner's alone."""
    for each in reversed([each for each in (folder, *folder.parents) if not each.exists()]):
        each.mkdir(0o700, exist_ok=True)


@contextlib.contextmanager
def locked(path: Path) -> Iterator[None]:
    """Keeps other processes from writing `path`, and makes its folder."""
    with contextlib.ExitStack() as stack:
        with contextlib.suppress(OSError):
            make_folder(path.parent)
            # Always `flock`, on a file that stays, so that every version of Baton waits on the same one.
            stack.enter_context(FileLock(f"{path}.lock", mode=0o600, preserve_lock_file=True))
        yield
