"""Weights with an adapter's changes, as views that compute the rows that are read. They are float32.

The bits must not depend on the machine, its threads or how the rows are cut, and BLAS sums in an order that
depends on all three. So both factors are first put on grids that are coarse enough for float64 to hold every
partial sum of their product exactly. The order then makes no difference.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any, Protocol

import numpy as np
from numpy.typing import NDArray

from baton.model.errors import ModelError
from baton.model.weights import DType, RowView, Tensor, widen

MERGED_AT_ONCE = 1 << 19  # weights
EXACT_BITS = 53  # of a float64

Doubles = NDArray[np.float64]
Factors = tuple[Doubles, Doubles]


class Readable(Protocol):
    """As much of a `Tensor` as a factor needs."""

    @property
    def shape(self) -> tuple[int, ...]: ...

    def read(self) -> NDArray[Any]: ...


@dataclass(frozen=True)
class LowRank:
    """The change `scale * left @ right`."""

    where: str
    left: Readable  # [outputs, rank]
    right: Readable  # [rank, inputs]
    scale: float
    lengths: Tensor | None = None  # DoRA's: the length that each merged row is given

    def factors(self) -> Factors:
        """Two whose product is the change, and is exact in any order."""
        left, right = _doubles(self.left) * self.scale, _doubles(self.right)
        # A rank that is large in one factor and small in the other would lose its digits to the grid.
        _, sizes = np.frexp(np.abs(right).max(axis=1))
        left, right = np.ldexp(left, sizes) * right.any(axis=1), np.ldexp(right, -sizes[:, None])
        bits = EXACT_BITS - (len(right) - 1).bit_length()
        return _on_grid(left, 1, bits - bits // 2), _on_grid(right, 0, bits // 2)


def _doubles(tensor: Readable) -> Doubles:
    return widen(tensor.read()).astype(np.float64)


def _on_grid(values: Doubles, axis: int, bits: int) -> Doubles:
    """Each line along `axis` as whole multiples, up to 2 ** bits, of one power of two."""
    _, sizes = np.frexp(np.abs(values).max(axis=axis, keepdims=True))
    rounded: Doubles = np.ldexp(np.rint(np.ldexp(values, bits - sizes)), sizes - bits)
    return rounded


def _row_lengths(rows: Doubles) -> Doubles:
    """The squares are summed by folding each row in half, which is the same order everywhere."""
    sums = rows * rows
    while (width := sums.shape[1]) > 1:
        sums[:, : width // 2] += sums[:, width - width // 2 :]
        sums = sums[:, : width - width // 2]
    return np.sqrt(sums[:, 0])


def _narrowed(values: Doubles, out: NDArray[np.float32], where: str) -> None:
    out[...] = values
    out += 0  # the sign of a sum that is zero does depend on the order, and this drops it
    if not np.isfinite(out).all():
        raise ModelError(
            f"{where}: a merged weight is not finite (NaN or infinity). Check lora_alpha, or save the "
            "adapter again."
        )


@dataclass(frozen=True)
class MergedMatrix(RowView):
    """`base` has the rows from `first` on."""

    base: Tensor
    change: LowRank
    factors: Callable[[LowRank], Factors]  # `LowRank.factors`, behind a cache
    first: int = 0
    dtype: DType = "f32"

    @property
    def shape(self) -> tuple[int, ...]:
        return self.base.shape

    def rows(self, first: int, count: int) -> Tensor:
        return replace(self, base=self.base.rows(first, count), first=self.first + first)

    def read(self) -> NDArray[np.float32]:
        (left, right), (outputs, inputs) = self.factors(self.change), self.shape
        merged, step = np.empty(self.shape, np.float32), max(1, MERGED_AT_ONCE // inputs)
        for start in range(0, outputs, step):
            first, count = self.first + start, min(step, outputs - start)
            with np.errstate(all="ignore"):
                rows = left[first : first + count] @ right
                rows += widen(self.base.rows(start, count).read())
                if lengths := self.change.lengths:
                    rows *= (_doubles(lengths.part(first, (count,))) / _row_lengths(rows))[:, None]
                _narrowed(rows, merged[start : start + count], self.change.where)
        return merged


@dataclass(frozen=True)
class MergedBias:
    where: str
    base: Tensor
    added: Tensor
    scale: float
    dtype: DType = "f32"

    @property
    def shape(self) -> tuple[int, ...]:
        return self.base.shape

    def part(self, start: int, shape: tuple[int, ...]) -> Tensor:
        return replace(self, base=self.base.part(start, shape), added=self.added.part(start, shape))

    def rows(self, first: int, count: int) -> Tensor:
        return self.part(first, (count,))

    def read(self) -> NDArray[np.float32]:
        merged = np.empty(self.shape, np.float32)
        with np.errstate(all="ignore"):
            _narrowed(_doubles(self.base) + self.scale * _doubles(self.added), merged, self.where)
        return merged


@dataclass(frozen=True)
class ReplacedRows(RowView):
    """A table whose rows number `tokens` are those of `trained`."""

    base: Tensor
    trained: Tensor
    tokens: tuple[int, ...]
    dtype: DType = "f32"

    @property
    def shape(self) -> tuple[int, ...]:
        return self.base.shape

    def rows(self, first: int, count: int) -> Tensor:
        tokens = tuple(token - first for token in self.tokens)
        return replace(self, base=self.base.rows(first, count), tokens=tokens)

    def read(self) -> NDArray[Any]:
        table, tokens = widen(self.base.read()), np.array(self.tokens)
        if (within := (tokens >= 0) & (tokens < len(table))).any():
            table[tokens[within]] = widen(self.trained.read())[within]
        return table
