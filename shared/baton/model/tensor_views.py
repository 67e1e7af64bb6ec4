"""A stored matrix seen in another arrangement. Like any `Tensor`, a view reads nothing until it is asked."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any, Literal

import numpy as np
from numpy.typing import NDArray

from baton.model.coded import CodedMatrix
from baton.model.ggml import GgmlMatrix
from baton.model.quants import QUANT_BLOCK
from baton.model.weights import CodedTensor, DType, RowView, Tensor, widen


@dataclass(frozen=True)
class Transposed(RowView):
    """Its rows are `columns` of the stored matrix, all of which each read takes from the file."""

    stored: Tensor
    columns: range

    @staticmethod
    def of(stored: Tensor) -> Tensor:
        """FP8 stays coded where its scales, seen this way, still cover whole blocks of inputs.

        Of a whole transposed matrix, it is the stored one.
        """
        if isinstance(stored, Transposed) and len(stored.columns) == stored.stored.shape[1]:
            return stored.stored
        columns = range(stored.shape[1])
        if isinstance(stored, CodedTensor) and stored.coding == "fp8":
            scales = stored.scales()
            if np.array_equal(scales, scales[np.arange(len(scales)) // QUANT_BLOCK * QUANT_BLOCK]):
                return TransposedFp8(stored, columns)
        return Transposed(stored, columns)

    @property
    def dtype(self) -> DType:
        return self.stored.dtype

    @property
    def shape(self) -> tuple[int, ...]:
        return len(self.columns), self.stored.shape[0]

    def read(self) -> NDArray[Any]:
        columns = self.columns
        return np.ascontiguousarray(self.stored.read()[:, columns.start : columns.stop : columns.step].T)

    def rows(self, first: int, count: int) -> Tensor:
        return replace(self, columns=self.columns[first : first + count])


@dataclass(frozen=True)
class TransposedFp8(Transposed):
    stored: CodedTensor
    coding: Literal["fp8"] = "fp8"
    group: int = QUANT_BLOCK

    def codes(self) -> NDArray[np.uint8]:
        return self.stored.codes().T[self.columns]

    def scales(self) -> NDArray[np.float32]:
        groups = [column // self.stored.group for column in self.columns]
        return self.stored.scales()[::QUANT_BLOCK].T[groups]


@dataclass(frozen=True)
class Strided(RowView):
    """Some `entries` of a stored vector, or rows of a matrix, in any order."""

    stored: Tensor
    entries: Sequence[int]

    @property
    def dtype(self) -> DType:
        return self.stored.dtype

    @property
    def shape(self) -> tuple[int, ...]:
        return len(self.entries), *self.stored.shape[1:]

    def read(self) -> NDArray[Any]:
        wanted, row = np.asarray(self.entries), self.stored.shape[1:]
        first, count = int(wanted.min()), int(np.ptp(wanted)) + 1
        spanned = self.stored.part(first * math.prod(row), (count, *row)).read()
        return np.ascontiguousarray(spanned[wanted - first])

    def rows(self, first: int, count: int) -> Tensor:
        return replace(self, entries=self.entries[first : first + count])


def every_other(tensor: Tensor, first: int) -> Tensor:
    """Rows `first`, `first` + 2 and so on. Those of a coded matrix are coded."""
    if isinstance(tensor, Transposed):
        return replace(tensor, columns=tensor.columns[first::2])
    if isinstance(tensor, CodedMatrix):
        return replace(tensor, outputs=tensor.outputs[first::2])
    return reordered(tensor, range(first, tensor.shape[0], 2))


def reordered(tensor: Tensor, entries: Sequence[int]) -> Tensor:
    """These rows of a matrix, or entries of a vector. Those in GGUF's blocks stay in them."""
    if isinstance(tensor, GgmlMatrix):
        return replace(tensor, outputs=tuple(tensor.outputs[each] for each in entries))
    return Strided(tensor, entries)


@dataclass(frozen=True)
class Computed:
    """Values of a small stored tensor in float32, from number `start` on, after any `change` to them all."""

    stored: Tensor
    shape: tuple[int, ...]
    change: Callable[[NDArray[np.float32]], NDArray[np.float32]] | None = None
    start: int = 0

    @property
    def dtype(self) -> DType:
        return "f32"

    def read(self) -> NDArray[np.float32]:
        values = widen(self.stored.read()).ravel()
        values = self.change(values) if self.change else values
        return values[self.start : self.start + math.prod(self.shape)].reshape(self.shape)

    def part(self, start: int, shape: tuple[int, ...]) -> Tensor:
        return replace(self, start=self.start + start, shape=shape)

    def rows(self, first: int, count: int) -> Tensor:
        return self.part(first * self.shape[-1], (count, self.shape[-1]))


@dataclass(frozen=True)
class Joined(RowView):
    """The rows of `pieces`, or the entries of such vectors, one after another. Only they are read."""

    pieces: tuple[Tensor, ...]

    @staticmethod
    def of(pieces: Sequence[Tensor]) -> Tensor:
        """Pieces of one coded matrix stay coded, and those of one in GGUF's blocks stay in them."""
        if len(pieces) == 1:
            return pieces[0]
        blocks = [each for each in pieces if isinstance(each, GgmlMatrix)]
        if len(blocks) == len(pieces) and all(each.stored is blocks[0].stored for each in blocks):
            return replace(blocks[0], outputs=tuple(row for each in blocks for row in each.outputs))
        coded = tuple(each for each in pieces if isinstance(each, CodedTensor))
        return JoinedCodes(coded) if coded else Joined(tuple(pieces))

    @property
    def dtype(self) -> DType:
        dtypes = {each.dtype for each in self.pieces}
        return dtypes.pop() if len(dtypes) == 1 else "f32"

    @property
    def shape(self) -> tuple[int, ...]:
        return sum(each.shape[0] for each in self.pieces), *self.pieces[0].shape[1:]

    def read(self) -> NDArray[Any]:
        dtype = self.dtype
        return np.concatenate(
            [each.read() if each.dtype == dtype else widen(each.read()) for each in self.pieces]
        )

    def rows(self, first: int, count: int) -> Tensor:
        taken = []
        for piece in self.pieces:
            height, *row = piece.shape
            if (start := max(first, 0)) < (stop := min(first + count, height)):
                taken.append(piece.part(start * math.prod(row), (stop - start, *row)))
            first -= height
        return Joined.of(taken)


@dataclass(frozen=True)
class JoinedCodes(Joined):
    pieces: tuple[CodedTensor, ...]

    @property
    def coding(self) -> Literal["fp8", "mxfp4"]:
        return self.pieces[0].coding

    @property
    def group(self) -> int:
        return self.pieces[0].group

    def codes(self) -> NDArray[np.uint8]:
        return np.concatenate([each.codes() for each in self.pieces])

    def scales(self) -> NDArray[np.float32]:
        return np.concatenate([each.scales() for each in self.pieces])
