"""One safetensors file: its header, and each tensor on its own.

The safetensors library maps a whole file and has no bf16 for numpy. Reading tensor by tensor is what lets a
worker hold only its own weights, and drop each as soon as it is packed.
"""

import json
import math
import os
from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from baton.model.checkpoint.pinned import PinnedFile
from baton.model.errors import ModelError
from baton.model.weights import DType

MAX_HEADER_BYTES = 100_000_000  # the format's own limit
STORED_DTYPES: Mapping[str, DType] = {"BF16": "bf16", "F16": "f16", "F32": "f32"}
ARRAY_DTYPES: Mapping[DType, str] = {"bf16": "<u2", "f16": "<f2", "f32": "<f4"}
INFINITY_BITS: Mapping[DType, int] = {"bf16": 0x7F80, "f16": 0x7C00, "f32": 0x7F800000}
IMPOSTORS = {
    b"version https://git-lfs": "is a Git LFS pointer, not the weights. Run `git lfs pull` in its folder",
    b"GGUF": "is a GGUF file under another name. Give it the suffix .gguf",
    b"PK\x03\x04": "is a zip or pickle file, which Baton never loads. Use the model's safetensors checkpoint",
}


@dataclass(frozen=True)
class StoredTensor:
    file: PinnedFile
    name: str
    offset: int  # bytes from the start of the file
    dtype: DType
    shape: tuple[int, ...]

    @property
    def nbytes(self) -> int:
        return math.prod(self.shape) * np.dtype(ARRAY_DTYPES[self.dtype]).itemsize

    def part(self, start: int, shape: tuple[int, ...]) -> "StoredTensor":
        return replace(self, offset=self.offset + replace(self, shape=(start,)).nbytes, shape=shape)

    def rows(self, first: int, count: int) -> "StoredTensor":
        return self.part(first * self.shape[-1], (count, self.shape[-1]))

    def read(self) -> NDArray[Any]:
        array = np.empty(self.shape, ARRAY_DTYPES[self.dtype])
        with self.file.open() as file:
            file.seek(self.offset)
            file.readinto(array.data.cast("B"))
        if not _is_finite(array, self.dtype):
            raise ModelError(
                f"{self.file.path}: the tensor {self.name} holds a value that is not finite (NaN or "
                "infinity). The checkpoint is damaged; download or export it again."
            )
        return array


@dataclass(frozen=True)
class StoredBytes:
    """A tensor of one-byte codes."""

    file: PinnedFile
    name: str
    offset: int

    @property
    def where(self) -> str:
        return f"{self.file.path}: the tensor {self.name}"

    def read(self, start: int, count: int) -> NDArray[np.uint8]:
        array = np.empty(count, np.uint8)
        with self.file.open() as file:
            file.seek(self.offset + start)
            file.readinto(array.data)
        return array


def _is_finite(array: NDArray[Any], dtype: DType) -> bool:
    """By the bits, with no copy: as a signed integer the largest is positive, and unsigned it is negative."""
    size, infinity = array.itemsize, INFINITY_BITS[dtype]
    sign = 1 << (8 * size - 1)
    return bool(array.view(f"<i{size}").max() < infinity and array.view(f"<u{size}").max() < sign | infinity)


@dataclass(frozen=True)
class ShardEntry:
    dtype: str
    shape: tuple[int, ...]
    start: int
    end: int


class Shard:
    """A file whose header has been read, and which is as long as its header says."""

    def __init__(self, file: PinnedFile) -> None:
        self._file, self.path = file, file.path
        try:
            self.entries = self._read_header()
        except (ValueError, TypeError, KeyError, AttributeError, RecursionError, OverflowError) as error:
            raise ModelError(f"{self.path} has a damaged safetensors header. Download it again.") from error

    def entry(self, name: str) -> ShardEntry:
        if name not in self.entries:
            raise ModelError(f"{self.path} lacks the tensor {name}, which config.json calls for.")
        return self.entries[name]

    def tensor(self, name: str, shape: tuple[int, ...]) -> StoredTensor:
        entry = self.entry(name)
        if entry.dtype not in STORED_DTYPES:
            raise ModelError(
                f"{self.path}: {name} is stored as {entry.dtype}. Baton reads bf16, fp16 and fp32, and the "
                "FP8 (E4M3) or MXFP4 projections of a checkpoint whose quantization_config says so."
            )
        tensor = StoredTensor(self._file, name, entry.start, STORED_DTYPES[entry.dtype], shape)
        self._check(name, shape, tensor.nbytes)
        return tensor

    def codes(self, name: str, shape: tuple[int, ...], *dtypes: str) -> StoredBytes:
        if (entry := self.entry(name)).dtype not in dtypes:
            raise ModelError(f"{self.path}: {name} is stored as {entry.dtype}; it must be {dtypes[0]}.")
        self._check(name, shape, math.prod(shape))
        return StoredBytes(self._file, name, entry.start)

    def _check(self, name: str, shape: tuple[int, ...], size: int) -> None:
        entry = self.entries[name]
        if entry.shape != shape:
            raise ModelError(
                f"{self.path}: {name} has shape {list(entry.shape)}, but config.json implies {list(shape)}. "
                "Check that both belong to the same model."
            )
        if size != entry.end - entry.start:
            raise ModelError(f"{self.path} has a damaged entry for {name}. Download it again.")

    def _read_header(self) -> dict[str, ShardEntry]:
        with self._file.open() as file:
            size = os.fstat(file.fileno()).st_size
            opening = file.read(32)
            for magic, complaint in IMPOSTORS.items():
                if opening.startswith(magic):
                    raise ModelError(f"{self.path} {complaint}.")
            length = int.from_bytes(opening[:8], "little")
            if length > MAX_HEADER_BYTES:
                raise ModelError(f"{self.path} is not a safetensors file. Download it again.")
            data = 8 + length
            self._require(size, data)
            file.seek(8)
            header = json.loads(file.read(length))
        entries = {}
        for name, entry in header.items():
            if name != "__metadata__":
                start, end = map(int, entry["data_offsets"])
                if not 0 <= start <= end:
                    raise ValueError(name)
                self._require(size, data + end)
                entries[name] = ShardEntry(
                    str(entry["dtype"]), tuple(entry["shape"]), data + start, data + end
                )
        return entries

    def _require(self, size: int, needed: int) -> None:
        if size < needed:
            raise ModelError(
                f"{self.path} is truncated: it has {size:,} bytes and needs at least {needed:,}. "
                "Delete it and download it again."
            )
