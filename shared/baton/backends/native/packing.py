"""Turns a checkpoint's tensors into the kernels' matrices, one tensor in memory at a time."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import accumulate
from typing import get_args

import numpy as np
from numpy.typing import NDArray

from baton.backends.interface import Floats
from baton.backends.native import coded
from baton.backends.native.store import PackedStore
from baton.kernels import _native
from baton.model.blocks import RmsNorm
from baton.model.quants import QUANT_BLOCK
from baton.model.weights import CodedTensor, DType, Linear, Tensor, is_mxfp4, widen

_WEIGHTS_AT_ONCE = 1 << 21


def padded(size: int) -> int:
    return -(-size // QUANT_BLOCK) * QUANT_BLOCK


def norm(weight: Tensor, kind: RmsNorm) -> _native.Norm:
    values = widen(weight.read())
    return _native.Norm(values + np.float32(kind.offset) if kind.offset else values, kind.eps)


def embedding(table: Tensor, gain: float) -> _native.Embedding:
    """A copy: a mapping of the file would change with it."""
    vocab, hidden = table.shape
    return _native.Embedding(table.read().view(np.uint8), _native.Format[table.dtype], vocab, hidden, gain)


def _stored_format(weight: Tensor) -> _native.Format:
    return coded.coded_format(weight) if isinstance(weight, CodedTensor) else _native.Format[weight.dtype]


@dataclass(frozen=True)
class FusedMatrix:
    """Projections of one input as one matrix: their outputs follow each other, each padded to 32."""

    parts: Sequence[Linear]
    format: _native.Format

    @classmethod
    def of(cls, quant: str, *parts: Linear) -> "FusedMatrix":
        """No --quant would make MXFP4 weights smaller, so any gives them only the integer product."""
        if quant != "none":
            is_kept = all(is_mxfp4(part.weight) for part in parts)
            return cls(parts, _native.Format.mxfp4 if is_kept else _native.Format[quant])
        stored = {_stored_format(part.weight) for part in parts}
        return cls(parts, stored.pop() if len(stored) == 1 else _native.Format.f32)

    @property
    def shape(self) -> tuple[int, int]:
        if len(self.parts) == 1:
            outputs, inputs = self.parts[0].weight.shape
            return outputs, inputs
        return sum(padded(part.weight.shape[0]) for part in self.parts), self.parts[0].weight.shape[1]

    @property
    def size(self) -> int:
        return _native.packed_bytes(self.format, *self.shape)

    def pack(self, engine: _native.Engine, whole: NDArray[np.uint8]) -> NDArray[np.uint8]:
        """Fills `whole`, and returns it."""
        to = whole
        for part in self.parts:
            outputs, inputs = part.weight.shape
            step, scaled = padded(max(1, _WEIGHTS_AT_ONCE // inputs)), self._gains(part) is None
            for first in range(0, outputs, step):
                rows = part.weight.rows(first, min(step, outputs - first))
                piece, to = np.split(to, [_native.packed_bytes(self.format, rows.shape[0], inputs)])
                if isinstance(rows, CodedTensor) and self.format == _native.Format.fp8:
                    coded.pack_fp8(rows, piece, scaled=scaled)
                elif is_mxfp4(rows) and self.format.name in ("mxfp4", "fp4"):
                    coded.pack_mxfp4(rows, piece)
                else:
                    source, stored = rows.read().view(np.uint8), _native.Format[rows.dtype]
                    _native.pack(engine, source, stored, rows.shape[0], inputs, self.format, piece)
        return whole

    def matrix(self, packed: NDArray[np.uint8]) -> _native.Matrix:
        biases = [widen(part.bias.read()) if part.bias else None for part in self.parts]
        gains = self._joined(list(map(self._gains, self.parts)), absent=1)
        return _native.Matrix(packed, self.format, *self.shape, self._joined(biases, absent=0), gains)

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


class Packer:
    def __init__(self, engine: _native.Engine, checkpoint: str) -> None:
        self._engine = engine
        self._store = PackedStore(checkpoint)
        self._tables: dict[str, _native.Embedding] = {}

    def pack(
        self, name: str, quant: str, group: Sequence[Sequence[Linear]], *, lazy: bool = False
    ) -> list[_native.Matrix]:
        """A matrix for each list of projections, side by side in memory.

        Quantised ones come from the store, and so do `lazy` ones, which take memory only as they are used.
        Plain weights pack about as fast as they could be read from there, so they are not stored twice.
        """
        matrices = [FusedMatrix.of(quant, *parts) for parts in group]
        *cuts, size = accumulate(fused.size for fused in matrices)

        def pieces() -> Iterator[NDArray[np.uint8]]:
            for fused in matrices:
                yield fused.pack(self._engine, np.empty(fused.size, np.uint8))

        if lazy or any(fused.format.name not in get_args(DType) for fused in matrices):
            packed = self._store.fetch(f"{name}.{quant}", size, pieces, lazy=lazy)
        else:
            packed = _native.allocate(size)
            for fused, piece in zip(matrices, np.split(packed, cuts), strict=True):
                fused.pack(self._engine, piece)
        return [fused.matrix(piece) for fused, piece in zip(matrices, np.split(packed, cuts), strict=True)]

    def table(self, name: str, stored: Tensor) -> _native.Embedding:
        """A table that takes memory only for the rows that are looked up. Its file has the stored bytes."""
        if name not in self._tables:
            vocab, width = stored.shape
            size, step = (
                vocab * width * (4 if stored.dtype == "f32" else 2),
                max(1, _WEIGHTS_AT_ONCE // width),
            )

            def pieces() -> Iterator[NDArray[np.uint8]]:
                for first in range(0, vocab, step):
                    yield stored.rows(first, min(step, vocab - first)).read().view(np.uint8).ravel()

            values = self._store.fetch(name, size, pieces, lazy=True)
            self._tables[name] = _native.Embedding(values, _native.Format[stored.dtype], vocab, width, 1)
        return self._tables[name]
