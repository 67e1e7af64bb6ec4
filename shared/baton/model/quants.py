"""The choices of `--quant`: which weights each rounds, and the bytes that they then take.

Under a plain format, projections and experts take it, and the head int8. Under a K-quant, each of those and
the embeddings takes one of GGUF's types. Routers, norms and biases are never rounded. Matrices that are
stored as MXFP4 stay so under every choice, and FP8 ones under `none`.
"""

import math
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Literal, NamedTuple, get_args

Quant = Literal["none", "int8", "int4", "mxfp4", "q4k", "q5k", "q6k"]
QUANTS: tuple[str, ...] = get_args(Quant)
K_QUANTS = ("q4k", "q5k", "q6k")  # for these, the checkpoint's tensors arrive rounded already
KvQuant = Literal["none", "int8"]  # `--kv-quant`, which rounds the KV cache and no weight
KV_INT8_WORD = "kv8"  # in a fingerprint
KV_SCALE_BYTES = 4  # for each key and each value of an int8 cache
QUANT_BLOCK = 32  # consecutive inputs of one output, which share a scale
QUANT_BLOCK_BYTES = {"int8": 34, "int4": 18, "mxfp4": 17}
FP8_OUTPUTS = 16  # the native back end holds a float32 scale for a block of each of so many outputs
FP8_BYTES = 1 + 4 / (FP8_OUTPUTS * QUANT_BLOCK)  # a weight, held so
BF16_SHARE = 0.77  # of their stored bytes, which the native back end usually packs trained bf16 weights to

Place = tuple[int, int, str]  # a layer, a block within it, and a role


class StorageShares(NamedTuple):
    """How a quantised checkpoint has a projection, or all experts' ones. Each is a share of the weights."""

    coded: float  # in the files; the rest is plain
    native_plain: float = 0.0  # that the native back end holds plain, under --quant none
    native_float32: float = 0.0  # that it widens, since no one format fits their matrix


@dataclass(frozen=True)
class Coding:
    """How a checkpoint stores its matrices, where it is quantised already."""

    kind: Literal["fp8", "mxfp4"]
    tile: tuple[int, int] | None = None  # the outputs and inputs that share a scale; None is a row or more
    by_output: bool = False  # the config says that each row has a scale of its own

    def fits_blocks(self, inputs: int) -> bool:
        """Whether the native back end has a format for the scales of a matrix with so many inputs."""
        if self.kind == "mxfp4" or self.tile is None or self.tile[1] >= inputs:
            return True
        return self.tile[0] % FP8_OUTPUTS == 0 and self.tile[1] % QUANT_BLOCK == 0

    def kept_bytes(self, shape: tuple[int, ...], quant: str) -> int | None:
        """The size of a coded matrix, or None where `quant` rounds it."""
        if self.kind == "mxfp4":
            return matrix_bytes(shape, "mxfp4", 0)
        return math.ceil(math.prod(shape) * FP8_BYTES) if quant == "none" else None


def head_quant(quant: str) -> str:
    return quant if quant in ("none", *K_QUANTS) else "int8"


def quant_in(fingerprint: str) -> str:
    """The precision that a pipeline's fingerprint names."""
    return next((word for word in fingerprint.split("-") if word in QUANTS), "none")


def kv_quant_in(fingerprint: str) -> KvQuant:
    return "int8" if KV_INT8_WORD in fingerprint.split("-") else "none"


def matrix_bytes(shape: tuple[int, ...], quant: str, stored_bytes: int) -> int:
    """The size of a matrix [outputs, inputs], each weight of which takes `stored_bytes` unrounded."""
    outputs, inputs = shape
    if quant in K_QUANTS:  # at its lowest grade
        return graded_bytes([shape], K_QUANTS.index(quant), stored_bytes)
    if quant == "none":
        return outputs * inputs * stored_bytes
    return outputs * -(-inputs // QUANT_BLOCK) * QUANT_BLOCK_BYTES[quant]


class RoundedType(NamedTuple):
    name: str  # GGUF's
    size: int  # the bytes of 256 weights
    loss: int  # the mean squared error on normal weights, in millionths of their variance


# For each multiple that a row's length may be, the types of q4k, q5k and q6k. An index in these is a `grade`.
K_TYPES = {
    256: (RoundedType("Q4_K", 144, 4900), RoundedType("Q5_K", 176, 1200), RoundedType("Q6_K", 210, 280)),
    32: (RoundedType("Q5_0", 176, 1600), RoundedType("Q5_1", 192, 1100), RoundedType("Q8_0", 272, 20)),
}
TOP_GRADE = 2  # the head's, under every K-quant


def k_type(inputs: int, grade: int) -> RoundedType | None:
    """None for rows that no type's blocks fit, which stay unrounded."""
    return next((types[grade] for block, types in K_TYPES.items() if inputs % block == 0), None)


def graded_bytes(shapes: Iterable[tuple[int, ...]], grade: int, stored_bytes: int) -> int:
    types = ((math.prod(shape), k_type(shape[1], grade)) for shape in shapes)
    return sum(count * each.size // 256 if each else count * stored_bytes for count, each in types)
