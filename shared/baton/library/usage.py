"""When each model was last served, and whether it is being served now.

A server holds a shared `flock` on a file for each of its models, which the system lets go however it ends.
Nothing here can fail a server.
"""

import contextlib
import fcntl
import hashlib
import os
import re
import time
from collections.abc import Iterator
from pathlib import Path
from typing import IO

from baton.host.cache import cache_folder, forget, make_folder, recall, recall_all, remember
from baton.library.errors import ModelInUse
from baton.library.identify import identify
from baton.model.checkpoint.file_names import ADAPTER_CONFIG, is_adapter
from baton.model.checkpoint.sources import locate
from baton.model.checkpoint.stores.entry import LocalModel
from baton.model.errors import ModelError
from baton.model.fields import read_object

SNAPSHOT = re.compile(r"/snapshots/[0-9a-f]{40}")


def note_use(name: str, revision: str | None = None) -> None:
    with contextlib.suppress(ModelError):
        model = identify(name, revision)
        own = {"path": model.name} if model.store == "path" else {}
        remember("model-uses", _key(model), {"time": str(time.time()), **own})


def last_use(model: LocalModel) -> float | None:
    """In seconds since 1970."""
    return float(use["time"]) if (use := recall("model-uses", _key(model))) else None


def forget_use(model: LocalModel) -> None:
    forget("model-uses", _key(model))


def served_paths() -> list[str]:
    """The user's own folders and files that have been served, and are still there."""
    return sorted({use["path"] for use in recall_all("model-uses") if os.path.exists(use.get("path", ""))})


@contextlib.contextmanager
def in_use(name: str, revision: str | None = None) -> Iterator[None]:
    """Keeps a model from being removed, even one that is still to be downloaded, and an adapter's base."""
    with contextlib.ExitStack() as stack:
        with contextlib.suppress(ModelError, OSError):
            for path in _parts(name, revision):
                fcntl.flock(stack.enter_context(_guard(path)), fcntl.LOCK_SH)
        note_use(name, revision)
        stack.callback(note_use, name, revision)
        yield


@contextlib.contextmanager
def unused(model: LocalModel) -> Iterator[None]:
    """Raises `ModelInUse`, or keeps servers from starting the model meanwhile."""
    with contextlib.ExitStack() as stack:
        try:
            fcntl.flock(stack.enter_context(_guard(model.path)), fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            raise ModelInUse(
                f"A server is running {model.name}. Stop it, or let it unload the model."
            ) from None
        except OSError:  # then no server could take the lock either
            pass
        yield


def _parts(name: str, revision: str | None) -> Iterator[Path]:
    """Each as a `LocalModel` has its path."""
    source, first = locate(name, revision)
    yield source.path if source.is_ollama else source.path / (first or "")
    if not first and is_adapter(source.names()) and (config := source.file(ADAPTER_CONFIG)):
        values = read_object(config)
        base = identify(str(values.get("base_model_name_or_path")), values.get("revision") or None)
        yield base.path


def _key(model: LocalModel) -> str:
    return os.path.realpath(model.path)


def _guard(path: Path) -> IO[bytes]:
    """A hub model's commits have one, since they may share files, whether it is served by name or by path."""
    key = os.path.realpath(SNAPSHOT.sub("/snapshots", os.path.abspath(path)))
    file = cache_folder("model-uses") / f"{hashlib.sha256(os.fsencode(key)).hexdigest()[:32]}.served"
    make_folder(file.parent)
    return open(file, "a+b", opener=lambda name, flags: os.open(name, flags, 0o600))
