"""A checkpoint's tensors by role, so that back ends never see a family's tensor names.

A `Tensor` is a handle: nothing is read until `read`, and the bytes leave memory with the array.
"""

from dataclasses import dataclass
from typing import Any, Literal, Protocol

import numpy as np
from numpy.typing import NDArray

DType = Literal["bf16", "f16", "f32"]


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

    def rows(self, first: int, count: int) -> "Tensor":
        """A matrix of `count` rows, counting through every dimension but the last."""
        ...


@dataclass(frozen=True)
class Linear:
    weight: Tensor  # [outputs, inputs]
    bias: Tensor | None = None


@dataclass(frozen=True)
class Attention:
    norm: Tensor
    query: Linear
    key: Linear
    value: Linear
    output: Linear
    query_norm: Tensor | None = None  # [head_dim]; an RMS norm of each head before rope
    key_norm: Tensor | None = None


@dataclass(frozen=True)
class FeedForward:
    """down(silu(gate(x)) * up(x))"""

    gate: Linear
    up: Linear
    down: Linear


@dataclass(frozen=True)
class Experts:
    """A row takes the weighted sum of the `ModelSpec.experts_chosen` that the router scores highest."""

    router: Linear  # one output for each expert
    experts: tuple[FeedForward, ...]  # all of one shape, with no biases


@dataclass(frozen=True)
class Layer:
    attention: Attention
    ffn_norm: Tensor
    ffn: FeedForward | Experts


def widen(stored: NDArray[Any]) -> NDArray[np.float32]:
    """What `Tensor.read` gives, or part of it, as float32."""
    if stored.dtype == np.uint16:
        return (stored.astype(np.uint32) << 16).view(np.float32)
    return stored.astype(np.float32)
