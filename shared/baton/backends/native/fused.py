"""Several projections of one input as one of the kernels' matrices: its format, and its packed bytes."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import groupby
from typing import TypeGuard

import numpy as np
from numpy.typing import NDArray

from baton.backends.interface import Floats
from baton.backends.native import coded
from baton.kernels import _native
from baton.model.errors import ModelError
from baton.model.ggml import COMPACT_TYPES
from baton.model.quants import K_QUANTS, QUANT_BLOCK
from baton.model.weights import CodedTensor, GgmlTensor, Linear, Tensor, is_mxfp4, row_runs, widen

_WEIGHTS_AT_ONCE = 1 << 21
_OWN_NAMES = {"Q8_0": "int8", "Q4_0": "int4"}  # GGUF's types that are formats of --quant too


def padded(size: int) -> int:
    return -(-size // QUANT_BLOCK) * QUANT_BLOCK


def panel_runs(weight: Tensor) -> Iterator[Tensor]:
    """A matrix in whole panels that are few enough to hold in memory twice."""
    return row_runs(weight, _WEIGHTS_AT_ONCE, QUANT_BLOCK)


def stored_format(weight: Tensor) -> _native.Format:
    """The one that keeps every value."""
    if isinstance(weight, GgmlTensor) and weight.ggml_type in COMPACT_TYPES:
        return _native.Format[_OWN_NAMES.get(weight.ggml_type, weight.ggml_type.lower())]
    return coded.coded_format(weight) if isinstance(weight, CodedTensor) else _native.Format[weight.dtype]


def fuse(quant: str, parts: Sequence[Linear]) -> list["FusedMatrix"]:
    """The sections of a matrix. There is one, unless its parts are in GGUF's blocks of different types."""
    # No --quant would make MXFP4 weights smaller, so any gives them only the integer product.
    if quant != "none" and all(is_mxfp4(part.weight) for part in parts):
        return [FusedMatrix(parts, _native.Format.mxfp4, len(parts) > 1)]
    if quant not in ("none", *K_QUANTS):
        return [FusedMatrix(parts, _native.Format[quant], len(parts) > 1)]
    runs = groupby(parts, lambda part: stored_format(part.weight))
    sections = [FusedMatrix(list(run), stored, len(parts) > 1) for stored, run in runs]
    if len(sections) == 1 or any(isinstance(part.weight, GgmlTensor) for part in parts):
        return sections
    return [FusedMatrix(parts, _native.Format.f32, True)]


@dataclass(frozen=True)
class FusedMatrix:
    """Projections of one input as one matrix: their outputs follow each other, each padded to 32."""

    parts: Sequence[Linear]
    format: _native.Format
    pads: bool  # False for a projection alone, whose outputs are the matrix's

    @property
    def shape(self) -> tuple[int, int]:
        outputs, inputs = self.parts[0].weight.shape
        return sum(padded(part.weight.shape[0]) for part in self.parts) if self.pads else outputs, inputs

    @property
    def size(self) -> int:
        """Of its packed bytes, or the most that they can be if that `varies`."""
        return _native.packed_bytes(self.format, *self.shape)

    @property
    def varies(self) -> bool:
        """Whether its packed size depends on its values."""
        return self.format == _native.Format.bf16

    def pack(self, engine: _native.Engine, room: NDArray[np.uint8]) -> NDArray[np.uint8]:
        """Returns the part of `room` that it fills, from the start."""
        (outputs, inputs), first, used = self.shape, 0, 0
        for part in self.parts:
            scaled = self._gains(part) is None
            for rows in panel_runs(part.weight):
                if self._copies_codes(rows):
                    piece = room[used:][: _native.packed_bytes(self.format, rows.shape[0], inputs)]
                    self._pack_codes(engine, rows, piece, scaled=scaled)
                    used += len(piece)
                else:
                    source, stored = rows.read().view(np.uint8), _native.Format[rows.dtype]
                    to = room[: self.size]
                    used = _native.pack(engine, source, stored, outputs, inputs, self.format, to, first)
                first += padded(rows.shape[0])
        return room[:used]

    def _copies_codes(self, rows: Tensor) -> TypeGuard[CodedTensor | GgmlTensor]:
        if isinstance(rows, CodedTensor):
            return self.format.name == "fp8" or (is_mxfp4(rows) and self.format.name in ("mxfp4", "fp4"))
        return isinstance(rows, GgmlTensor) and self.format == stored_format(rows) != _native.Format.f32

    def _pack_codes(
        self, engine: _native.Engine, rows: CodedTensor | GgmlTensor, to: NDArray[np.uint8], *, scaled: bool
    ) -> None:
        if isinstance(rows, GgmlTensor):
            outputs, inputs = rows.shape
            if not _native.repack(
                engine, np.ascontiguousarray(rows.blocks()), self.format, outputs, inputs, to
            ):
                rows.read()  # which names the tensor, if it can
                raise ModelError("A GGUF tensor has a scale that is not finite. Download it again.")
        elif self.format == _native.Format.fp8:
            coded.pack_fp8(rows, to, scaled=scaled)
        else:
            coded.pack_mxfp4(rows, to)

    def matrix(self, packed: NDArray[np.uint8], rest: _native.Matrix | None) -> _native.Matrix:
        """`rest` has the outputs that follow."""
        biases = [widen(part.bias.read()) if part.bias else None for part in self.parts]
        gains = self._joined(list(map(self._gains, self.parts)), absent=1)
        return _native.Matrix(packed, self.format, *self.shape, self._joined(biases, absent=0), gains, rest)

    def _gains(self, part: Linear) -> Floats | None:
        is_fp8 = self.format == _native.Format.fp8
        return coded.output_gains(part.weight) if is_fp8 and isinstance(part.weight, CodedTensor) else None

    def _joined(self, vectors: Sequence[Floats | None], absent: float) -> Floats | None:
        """From a value for each output of some parts, one for each of the matrix."""
        if all(each is None for each in vectors):
            return None
        pieces = [np.full(padded(part.weight.shape[0]), absent, np.float32) for part in self.parts]
        for piece, vector in zip(pieces, vectors, strict=True):
            if vector is not None:
                piece[: len(vector)] = vector
        return np.concatenate(pieces)
