"""One large file into the hub's cache, so that a download which breaks off can go on from there.

The hub's library starts such a file again. Here it grows under a name of its own beside the blobs, and takes
the blob's name only once its SHA-256 is right.
"""

import contextlib
import hashlib
import os
from collections.abc import Callable, Generator, Iterator
from contextlib import AbstractContextManager
from http import HTTPStatus
from pathlib import Path

import huggingface_hub
from huggingface_hub import constants
from huggingface_hub.utils import build_hf_headers, hf_raise_for_status  # type: ignore[attr-defined]

from baton.host.cache import cache_folder, locked
from baton.model.checkpoint.downloads.ledger import own
from baton.model.errors import ModelError

PARTIAL = ".baton-1.incomplete"  # with the version of its format, which is the file's first bytes
MOST_RANGE = 1 << 32  # bytes; the hub refuses very large files whole
TRIES = 3  # in a row that bring nothing

Explained = Callable[[], AbstractContextManager[None]]  # puts what goes wrong in the user's terms


def lacking_bytes(blob: Path | None, size: int) -> int:
    with contextlib.suppress(OSError):
        if blob:
            return 0 if blob.exists() else max(0, size - _partial(blob).stat().st_size)
    return size


def transfer(url: str, blob: Path, size: int, report: Callable[[int], object], explained: Explained) -> None:
    """`blob` is named for its SHA-256. `report` gets the bytes so far, and what it raises is passed on."""
    with (
        locked(cache_folder("hub-downloads") / blob.name),
        contextlib.closing(_steps(url, blob, size)) as steps,
    ):
        while True:
            with explained():
                completed = next(steps, None)
            if completed is None:
                return
            report(completed)


def _partial(blob: Path) -> Path:
    return blob.with_name(blob.name + PARTIAL)


def _steps(url: str, blob: Path, size: int) -> Generator[int, None, None]:
    if blob.exists():
        yield size
        return
    blob.parent.mkdir(parents=True, exist_ok=True)
    with _partial(blob).open("a+b") as file:
        file.seek(0)
        digest = hashlib.file_digest(file, "sha256")
        yield min(file.tell(), size)
        for piece in _pieces(url, file.tell(), size):
            file.write(piece)
            digest.update(piece)
            yield file.tell()
    if digest.hexdigest() != blob.name:
        _partial(blob).unlink()
        raise ModelError("A file arrived damaged: its SHA-256 is not the hub's. It is dropped; pull again.")
    os.replace(_partial(blob), blob)
    own(blob)


def _pieces(url: str, start: int, size: int) -> Iterator[bytes]:
    tries = 0
    while start < size:
        tries += 1
        try:
            for piece in _range(url, start, min(size, start + MOST_RANGE)):
                start, tries = start + len(piece), 0
                yield piece
        except Exception:  # the HTTP client's own classes vary with the library's version
            if tries >= TRIES:
                raise
        if tries >= TRIES:
            raise ConnectionError("the hub sends no more of it")


def _range(url: str, start: int, end: int) -> Iterator[bytes]:
    headers = build_hf_headers() | {"Range": f"bytes={start}-{end - 1}", "Accept-Encoding": "identity"}
    with huggingface_hub.get_session().stream(
        "GET", url, headers=headers, follow_redirects=True, timeout=constants.HF_HUB_DOWNLOAD_TIMEOUT
    ) as response:
        hf_raise_for_status(response)
        at = start if response.status_code == HTTPStatus.PARTIAL_CONTENT else 0  # a mirror may send it all
        for piece in response.iter_bytes():
            if wanted := piece[max(0, start - at) : max(0, end - at)]:
                yield wanted
            if (at := at + len(piece)) > end:
                return
