"""Packed weights on disk, so that later starts map them and workers on one machine share their memory.

A file is the packed bytes and then a seal: `BATONPAK`, the format version (4 bytes, little-endian), and the
XXH3-128 of the file's identity and bytes. A file whose seal does not match, for any reason, is rebuilt.

A seal shows that a file is whole, not what it was packed from. So `NAME.checked` repeats the seal once the
checkpoint's own weights, all finite, have packed to those bytes. A file without it is compared before use.
"""

import contextlib
import fcntl
import mmap
import os
from collections.abc import Callable, Iterable, Iterator

import numpy as np
import structlog
import xxhash
from numpy.typing import NDArray

from baton.host.cache import cache_folder, locked, remembered, write_whole
from baton.kernels import ARITHMETIC_VERSION, _native
from baton.model.checkpoint.pinned import FileStamp

FORMAT_VERSION = 1

_HEADING = b"BATONPAK" + FORMAT_VERSION.to_bytes(4, "little")
_SEAL_BYTES = len(_HEADING) + 16

Bytes = NDArray[np.uint8]
Build = Callable[[], Iterable[Bytes]]  # gives a part piece by piece, so that it need never fit in memory
Cut = Callable[[Bytes], list[Bytes]]  # into views


def in_memory(most: int, pieces: Iterable[Bytes]) -> Bytes:
    whole, end = _native.allocate(most), 0
    for piece in pieces:
        whole[end : (end := end + len(piece))] = piece
    _native.release(whole[end:])
    return whole[:end]


def uncut(part: Bytes) -> list[Bytes]:
    return [part]


class PackedStore:
    """One checkpoint's packed parts. A part's name says all else that decides its bytes."""

    def __init__(self, checkpoint: str) -> None:
        self._checkpoint = checkpoint
        self._folder = cache_folder("packed") / checkpoint[:32]
        self._warned = False

    def fetch(
        self, name: str, most: int, build: Build, *, lazy: bool = False, variant: str = "", cut: Cut = uncut
    ) -> list[Bytes]:
        """The part, mapped from its file and cut. If there is none, one process builds it while others wait.

        A `lazy` part is read whole only when its file has changed, and otherwise just where it is used.
        A `variant` names a layout other than the usual one, so that a file in any other is rebuilt.
        """
        identity = f"{self._checkpoint} {name} {ARITHMETIC_VERSION} {variant}".rstrip().encode()
        if (packed := self._open(name, identity, self._checked(name), lazy, cut)) is not None:
            return packed
        with locked(self._folder / name):
            if (packed := self._open(name, identity, self._checked(name), lazy, cut)) is not None:
                return packed
            if os.path.exists(self._folder / name):
                packed = self._open(name, identity, seal := _seal(identity, build()), lazy, cut)
            if packed is None:
                digest = xxhash.xxh3_128(identity)
                self._write(name, _sealed(build(), digest))
                packed = self._open(name, identity, seal := _HEADING + digest.digest(), lazy, cut)
            if packed is None:
                return cut(in_memory(most, build()))
            self._write(f"{name}.checked", [seal])
            return packed

    def _checked(self, name: str) -> bytes:
        try:
            return (self._folder / f"{name}.checked").read_bytes()
        except OSError:
            return b""

    def _open(self, name: str, identity: bytes, seal: bytes, lazy: bool, cut: Cut) -> list[Bytes] | None:
        try:
            with (self._folder / name).open("rb") as file:
                mapped = mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ)
                with contextlib.suppress(OSError):  # it lasts as long as the mapping, and `baton rm` heeds it
                    fcntl.flock(file, fcntl.LOCK_SH)
                stamp = FileStamp.settled(file) if lazy else None
        except (OSError, ValueError):  # missing or empty
            return None
        with contextlib.suppress(AttributeError, OSError):  # a hint that only Linux takes
            mapped.madvise(mmap.MADV_HUGEPAGE)
        if len(mapped) < _SEAL_BYTES or mapped[-_SEAL_BYTES:] != seal:
            return None
        packed = np.frombuffer(mapped, np.uint8, len(mapped) - _SEAL_BYTES)

        def measure() -> dict[str, str]:
            return {"seal": _seal(identity, [packed]).hex()}

        key = f"{self._folder / name}:{tuple(stamp or ())}:{identity.decode()}"
        if (remembered("digests", key, measure) if stamp else measure())["seal"] != seal.hex():
            return None
        pieces = cut(packed)
        if stamp:
            mapped.madvise(mmap.MADV_DONTNEED)
        return pieces

    def _write(self, name: str, pieces: Iterable[bytes | memoryview]) -> None:
        try:
            write_whole(self._folder / name, pieces)
        except OSError as error:
            if not self._warned:
                structlog.get_logger().warning(
                    "Packed weights cannot be saved, so each start packs them into memory; set BATON_CACHE",
                    reason=str(error),
                )
            self._warned = True


def _seal(identity: bytes, pieces: Iterable[Bytes]) -> bytes:
    digest = xxhash.xxh3_128(identity)
    for piece in pieces:
        digest.update(piece.data)
    return _HEADING + digest.digest()


def _sealed(pieces: Iterable[Bytes], digest: xxhash.xxh3_128) -> Iterator[bytes | memoryview]:
    for piece in pieces:
        digest.update(piece.data)
        yield piece.data
    yield _HEADING + digest.digest()
