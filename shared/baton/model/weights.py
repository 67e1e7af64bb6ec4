"""A checkpoint's tensors by role, so that back ends never see a family's tensor names.

A `Tensor` is a handle: nothing is read until `read`, and the bytes leave memory with the array.
"""

import math
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Any, Literal, Protocol, runtime_checkable

import numpy as np
from numpy.typing import NDArray

from baton.model.blocks import Block

DType = Literal["bf16", "f16", "f32"]
WEIGHTS_AT_ONCE = 1 << 20  # that a comparison reads


class Tensor(Protocol):
    @property
    def dtype(self) -> DType: ...

    @property
    def shape(self) -> tuple[int, ...]: ...

    def read(self) -> NDArray[Any]:
        """A C-ordered copy of the stored bytes: uint16 for bf16, else float16 or float32.

        Raises `ModelError` for a value that is not finite, and `ModelChanged` if the file has changed.
        """
        ...

    def part(self, start: int, shape: tuple[int, ...]) -> "Tensor":
        """As many values as fill `shape`, from value number `start` on."""
        ...

    def rows(self, first: int, count: int) -> "Tensor":
        """Of a matrix."""
        ...


class RowView:
    """The base of a tensor whose parts are whole rows."""

    def part(self: Tensor, start: int, shape: tuple[int, ...]) -> Tensor:
        width = math.prod(self.shape[1:])
        return self.rows(start // width, math.prod(shape) // width)


@runtime_checkable
class CodedTensor(Tensor, Protocol):
    """A matrix that is stored quantised. Its dtype is f32, and `read` gives each code times its scale.

    A back end that reads the codes instead keeps it at its stored size. Its `rows` are coded too.
    """

    @property
    def coding(self) -> Literal["fp8", "mxfp4"]: ...

    @property
    def group(self) -> int:
        """How many consecutive inputs of one output share a scale. The last group may be short."""
        ...

    def codes(self) -> NDArray[np.uint8]:
        """fp8: E4M3 [outputs, inputs]. mxfp4: E2M1 [outputs, inputs / 2], the low nibble first."""
        ...

    def scales(self) -> NDArray[np.float32]:
        """[outputs, groups], however they are stored. Those of mxfp4 are powers of two."""
        ...


@runtime_checkable
class GgmlTensor(Tensor, Protocol):
    """A matrix in one of GGUF's block formats. Its dtype is f32, and `read` gives the values that it stores.

    A back end that reads the blocks instead keeps it at its stored size. Its `rows` are in blocks too.
    """

    @property
    def ggml_type(self) -> str:
        """As the `gguf` package names it, such as Q4_K."""
        ...

    def blocks(self) -> NDArray[np.uint8]:
        """[outputs, the bytes of a row], as a GGUF file has them."""
        ...


def is_mxfp4(weight: Tensor) -> bool:
    if isinstance(weight, GgmlTensor):
        return weight.ggml_type == "MXFP4"
    return isinstance(weight, CodedTensor) and weight.coding == "mxfp4"


@dataclass(frozen=True)
class Linear:
    weight: Tensor  # [outputs, inputs]
    bias: Tensor | None = None


@dataclass(frozen=True)
class BlockTensors:
    """A block with a tensor for each role that it declares. Expert 3's `gate` has the role `3.gate`."""

    block: Block[Any]
    tensors: Mapping[str, Tensor]

    def linear(self, role: str) -> Linear:
        return Linear(self.tensors[role], self.tensors.get(f"{role}.bias"))


def widen(stored: NDArray[Any]) -> NDArray[np.float32]:
    """What `Tensor.read` gives, or part of it, as float32."""
    if stored.dtype == np.uint16:
        return (stored.astype(np.uint32) << 16).view(np.float32)
    return stored.astype(np.float32)


def row_runs(matrix: Tensor, weights: int, multiple: int = 1) -> Iterator[Tensor]:
    """In pieces of about so many `weights`. All but the last have a `multiple` of rows."""
    outputs, inputs = matrix.shape
    step = -(-max(1, weights // inputs) // multiple) * multiple
    return (matrix.rows(first, min(step, outputs - first)) for first in range(0, outputs, step))


def same_values(first: Tensor, second: Tensor) -> bool:
    """Of two matrices of one shape, in any dtypes."""
    pairs = zip(row_runs(first, WEIGHTS_AT_ONCE), row_runs(second, WEIGHTS_AT_ONCE), strict=True)
    return all(np.array_equal(widen(one.read()), widen(other.read())) for one, other in pairs)
