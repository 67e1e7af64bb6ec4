"""A file that is read only for as long as it holds the bytes that it had when it was first seen.

Any write moves a file's change time, which, unlike the modification time, no program can set. So a read
between two equal stamps saw the bytes that the digest names. Reads copy: a mapping would follow later writes.
"""

import contextlib
import hashlib
import os
import time
from collections.abc import Iterator
from io import BufferedReader
from pathlib import Path
from typing import NamedTuple

import xxhash

from baton.host.cache import recall, remembered
from baton.model.errors import ModelChanged, ModelError

# Seconds in which a second write may get the same times: the kernel's tick, and that of the coarsest disks.
FINE_TICK, COARSE_TICK = 0.02, 2.0
SAMPLES, SAMPLE_BYTES = 32, 1024


class FileStamp(NamedTuple):
    inode: int
    size: int
    modified: int
    changed: int

    @classmethod
    def of(cls, file: BufferedReader) -> "FileStamp":
        status = os.fstat(file.fileno())
        return cls(status.st_ino, status.st_size, status.st_mtime_ns, status.st_ctime_ns)

    @classmethod
    def settled(cls, file: BufferedReader) -> "FileStamp":
        """One that any write from now on will change."""
        with contextlib.suppress(OSError):  # a write through a mapping moves no time until its page is clean
            os.fsync(file.fileno())
        stamp = cls.of(file)
        tick = FINE_TICK if stamp.changed % 10**9 else COARSE_TICK
        time.sleep(min(tick, max(0.0, stamp.changed / 1e9 + tick - time.time())))
        return stamp


class PinnedFile:
    """Raises `ModelChanged` once the path holds other bytes, and `ModelError` where it cannot be read."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self._digest: str | None = None
        with self._explained(), path.open("rb") as file:
            self._stamp = FileStamp.settled(file)

    @property
    def digest(self) -> str:
        """The SHA-256, computed once on this machine for each state of the file."""
        if self._digest is None:
            with self.open() as file:
                self._digest = self._hash(file, self._stamp)
        return self._digest

    @property
    def is_hashed(self) -> bool:
        """Whether `digest` would be quick."""
        with self.open() as file:
            return recall("digests", self._key(file, self._stamp)) is not None

    @contextlib.contextmanager
    def open(self) -> Iterator[BufferedReader]:
        """What is read counts only if the block ends without an error."""
        with self._explained(), self.path.open("rb") as file:
            if FileStamp.of(file) != self._stamp:  # which a touch, a link or an equal copy also does
                stamp = FileStamp.settled(file)
                if not self._digest or stamp.size != self._stamp.size:
                    raise self._changed()
                if self._hash(file, stamp) != self._digest:
                    raise self._changed()
                self._stamp = stamp
            stamp = self._stamp
            try:
                yield file
            finally:
                if FileStamp.of(file) != stamp:
                    raise self._changed()

    def _hash(self, file: BufferedReader, stamp: FileStamp) -> str:
        def compute() -> dict[str, str]:
            digest = hashlib.file_digest(file, "sha256").hexdigest()
            file.seek(0)
            if FileStamp.of(file) != stamp:
                raise self._changed()
            return {"sha256": digest}

        return remembered("digests", self._key(file, stamp), compute)["sha256"]

    def _key(self, file: BufferedReader, stamp: FileStamp) -> str:
        # Read-only images can give two files one stamp, so some of the bytes are in the key too.
        offsets = (stamp.size * index // SAMPLES for index in range(SAMPLES))
        sample = xxhash.xxh3_128(b"".join(os.pread(file.fileno(), SAMPLE_BYTES, at) for at in offsets))
        return f"{self.path.resolve()}:{tuple(stamp)}:{sample.hexdigest()}"

    def _changed(self) -> ModelChanged:
        return ModelChanged(f"{self.path} changed after it was opened. Start again once it is whole.")

    @contextlib.contextmanager
    def _explained(self) -> Iterator[None]:
        try:
            yield
        except FileNotFoundError as error:
            raise self._changed() from error
        except OSError as error:
            raise ModelError(f"Cannot read {self.path}: {error.strerror}.") from error
