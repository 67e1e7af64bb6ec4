"""Matrices that a checkpoint stores quantised, as `CodedTensor`s. Every scale multiplies."""

from dataclasses import dataclass, replace
from typing import Literal, Protocol

import numpy as np
from numpy.typing import NDArray

from baton.model.errors import ModelError
from baton.model.weights import DType, RowView, Tensor, widen


def _minifloats(exponent_bits: int, mantissa_bits: int) -> NDArray[np.float32]:
    """The value of each code, whose top bit is its sign."""
    exponent, mantissa = np.divmod(np.arange(1 << (exponent_bits + mantissa_bits)), 1 << mantissa_bits)
    significand = np.where(exponent, mantissa + (1 << mantissa_bits), mantissa).astype(np.float32)
    bias = (1 << (exponent_bits - 1)) - 1
    sizes = np.ldexp(significand, np.maximum(exponent, 1) - bias - mantissa_bits)
    return np.concatenate([sizes, -sizes])


E4M3 = _minifloats(4, 3)  # but its two codes of all ones are NaN
E2M1 = _minifloats(2, 1)
E2M1_PAIRS = np.stack([np.tile(E2M1, 16), np.repeat(E2M1, 16)], axis=1)  # of a byte, the low nibble first
LARGEST = {"fp8": 448.0, "mxfp4": 6.0}


class ByteSource(Protocol):
    @property
    def where(self) -> str:
        """The file and the tensor, for an error."""
        ...

    def read(self, start: int, count: int) -> NDArray[np.uint8]: ...


class ScaleSource(Protocol):
    def read(self, start: int, count: int) -> NDArray[np.float32]: ...


@dataclass(frozen=True)
class FloatScales:
    stored: Tensor

    def read(self, start: int, count: int) -> NDArray[np.float32]:
        return widen(self.stored.part(start, (count,)).read())


@dataclass(frozen=True)
class ExponentScales:
    """A byte stands for 2^(byte - 127), and 255 for no number."""

    stored: ByteSource

    def read(self, start: int, count: int) -> NDArray[np.float32]:
        exponents = self.stored.read(start, count).astype(np.uint32)
        bits: NDArray[np.uint32] = np.maximum(exponents << 23, np.uint32(1 << 22))  # 2^-127 is subnormal
        return bits.view(np.float32)


@dataclass(frozen=True)
class CodedMatrix(RowView):
    """Some `outputs` of stored matrices that lie one after another, such as a layer's experts."""

    coding: Literal["fp8", "mxfp4"]
    stored_codes: ByteSource
    stored_scales: ScaleSource
    matrix: tuple[int, int]  # the shape of each that is stored
    tile: tuple[int, int]  # the outputs and inputs that share a scale; those at the edges may be partial
    outputs: range

    @property
    def dtype(self) -> DType:
        return "f32"

    @property
    def shape(self) -> tuple[int, ...]:
        return len(self.outputs), self.matrix[1]

    @property
    def group(self) -> int:
        return self.tile[1]

    def rows(self, first: int, count: int) -> "CodedMatrix":
        return replace(self, outputs=self.outputs[first : first + count])

    def codes(self) -> NDArray[np.uint8]:
        width, first, last = (
            self.matrix[1] // (1 if self.coding == "fp8" else 2),
            self.outputs[0],
            self.outputs[-1],
        )
        spanned = self.stored_codes.read(first * width, (last + 1 - first) * width).reshape(-1, width)
        codes = np.ascontiguousarray(spanned[:: self.outputs.step])
        if self.coding == "fp8" and (codes.max() == 0xFF or codes.view(np.int8).max() == 0x7F):
            raise self._damaged("a value")
        return codes

    def scales(self) -> NDArray[np.float32]:
        down, across = (-(-size // step) for size, step in zip(self.matrix, self.tile, strict=True))
        matrix, row = np.divmod(np.asarray(self.outputs), self.matrix[0])
        tiles = matrix * down + row // self.tile[0]
        first, count = int(tiles[0]), int(tiles[-1] + 1 - tiles[0])
        scales = self.stored_scales.read(first * across, count * across).reshape(count, across)
        if not float(np.abs(scales).max()) * LARGEST[self.coding] <= float(np.finfo(np.float32).max):
            raise self._damaged("a scale that gives a value")
        by_row: NDArray[np.float32] = scales[tiles - first]
        return by_row

    def read(self) -> NDArray[np.float32]:
        table = E4M3 if self.coding == "fp8" else E2M1_PAIRS
        values: NDArray[np.float32] = table[self.codes()].reshape(self.shape)
        values *= np.repeat(self.scales(), self.group, axis=1)[:, : self.matrix[1]]
        return values

    def _damaged(self, what: str) -> ModelError:
        return ModelError(
            f"{self.stored_codes.where} holds {what} that is not finite (NaN or infinity). The checkpoint is "
            "damaged; download or export it again."
        )
