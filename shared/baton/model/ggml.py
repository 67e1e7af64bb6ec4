"""Matrices in GGUF's block formats, as `GgmlTensor`s. The `gguf` package defines their values.

It is imported at its first use, so that a process that serves safetensors does not load it.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
from numpy.typing import NDArray

from baton.model.coded import ByteSource
from baton.model.errors import ModelError
from baton.model.weights import DType, RowView

# The types that both back ends hold at their stored size. They widen any other to float32.
COMPACT_TYPES = (
    *("Q8_0", "Q4_0", "Q4_1", "Q5_0", "Q5_1", "IQ4_NL", "MXFP4"),  # in blocks of 32
    *("Q2_K", "Q3_K", "Q4_K", "Q5_K", "Q6_K", "IQ4_XS"),  # of 256
)


def row_bytes(ggml_type: str, inputs: int) -> int:
    from gguf import GGML_QUANT_SIZES, GGMLQuantizationType

    weights, size = GGML_QUANT_SIZES[GGMLQuantizationType[ggml_type]]
    return inputs // weights * size


def decode(ggml_type: str, blocks: NDArray[np.uint8]) -> NDArray[np.float32]:
    from gguf import GGMLQuantizationType, dequantize

    with np.errstate(all="ignore"):
        return np.ascontiguousarray(dequantize(blocks, GGMLQuantizationType[ggml_type]), np.float32)


@dataclass(frozen=True)
class GgmlMatrix(RowView):
    """Some `outputs`, in any order, of stored rows that lie one after another, such as a layer's experts."""

    ggml_type: str
    stored: ByteSource
    inputs: int
    outputs: Sequence[int]

    @property
    def dtype(self) -> DType:
        return "f32"

    @property
    def shape(self) -> tuple[int, ...]:
        return len(self.outputs), self.inputs

    def rows(self, first: int, count: int) -> "GgmlMatrix":
        return replace(self, outputs=self.outputs[first : first + count])

    def blocks(self) -> NDArray[np.uint8]:
        width, wanted = row_bytes(self.ggml_type, self.inputs), np.asarray(self.outputs)
        first, count = int(wanted.min()), int(np.ptp(wanted)) + 1
        spanned = self.stored.read(first * width, count * width).reshape(count, width)
        return spanned if self.outputs == range(first, first + count) else spanned[wanted - first]

    def read(self) -> NDArray[np.float32]:
        values = decode(self.ggml_type, self.blocks())
        if not np.isfinite(values).all():
            raise ModelError(
                f"{self.stored.where} holds a value that is not finite (NaN or infinity). The file is "
                "damaged; download it again."
            )
        return values
