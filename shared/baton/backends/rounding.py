"""The K-quants as views: a matrix that rounds its rows into GGUF's blocks when they are read.

A row's bytes are the same on every machine, whichever rows are read with it. The native search protects
the inputs that are likely to be large, which are guessed from the weights alone, with no calibration text.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
from numpy.typing import NDArray

from baton.kernels import _native
from baton.model.blocks import Experts, LatentAttention, LayerEmbedding, RmsNorm
from baton.model.ggml import decode, row_bytes
from baton.model.quants import TOP_GRADE, k_type
from baton.model.spec import ModelSpec
from baton.model.tensor_views import Joined, Transposed
from baton.model.weights import BlockTensors, DType, RowView, Tensor, is_mxfp4, row_runs, widen

_WEIGHTS_AT_ONCE = 1 << 21  # a transposed matrix is read whole for each run, so runs are long
_FAR = 2.0**30  # sizes are kept within this and its inverse, so that no sum overflows or is subnormal

NormWeights = tuple[Tensor, RmsNorm]


def _runs(stored: Tensor) -> Iterator[NDArray[np.float32]]:
    return (widen(rows.read()) for rows in row_runs(stored, _WEIGHTS_AT_ONCE))


def _squares(values: NDArray[np.float32]) -> NDArray[np.float32]:
    sizes: NDArray[np.float32] = np.clip(np.abs(values), 1 / _FAR, _FAR)
    sizes *= sizes
    return sizes


def _over_median(values: NDArray[np.float32]) -> NDArray[np.float64]:
    return values.astype(np.float64) / float(np.sort(values)[len(values) // 2])


@dataclass(frozen=True)
class InputImportance:
    """How much the error of each of a matrix's inputs counts."""

    stored: Tensor
    norm: NormWeights | None = None  # whose result the matrix reads
    is_table: bool = False  # its rows are looked up, so its columns count alike

    @cached_property
    def values(self) -> NDArray[np.float32]:
        inputs = self.stored.shape[1]
        if self.is_table:
            return np.ones(inputs, np.float32)
        peak, total = np.zeros((2, inputs), np.float32)
        for squares in map(_squares, _runs(self.stored)):
            np.maximum(peak, squares.max(axis=0), out=peak)
            for row in squares:  # NumPy does not promise the order of its sums
                total += row
        # The few inputs that carry huge activations show as columns with one weight far above the others.
        crest = _over_median(peak / total)
        importance = 1 + np.square(crest * 0.625)
        if self.norm:
            weight, kind = self.norm
            importance *= _over_median(_squares(widen(weight.read()) + np.float32(kind.offset))) + 0.25
        return np.asarray(np.minimum(importance, 2.0**20), np.float32)


@dataclass(frozen=True)
class RoundedMatrix(RowView):
    """A `GgmlTensor`. The views of its rows share one `importance`, which is that of the whole."""

    ggml_type: str
    stored: Tensor
    importance: InputImportance
    engine: _native.Engine

    @property
    def dtype(self) -> DType:
        return "f32"

    @property
    def shape(self) -> tuple[int, ...]:
        return self.stored.shape

    def rows(self, first: int, count: int) -> "RoundedMatrix":
        return replace(self, stored=self.stored.rows(first, count))

    def blocks(self) -> NDArray[np.uint8]:
        outputs, inputs = self.shape
        blocks, done = np.empty((outputs, row_bytes(self.ggml_type, inputs)), np.uint8), 0
        for values in _runs(self.stored):
            own = blocks[done : (done := done + len(values))]
            _native.round_blocks(self.engine, self.ggml_type, values, self.importance.values, own)
        return blocks

    def read(self) -> NDArray[np.float32]:
        return decode(self.ggml_type, self.blocks())


def _norm_before(stored: BlockTensors, role: str) -> NormWeights | None:
    """The norm whose result a projection reads, if it reads one."""
    body, name = stored.block.body, role.rpartition(".")[2]
    found, kind = "norm", stored.block.before
    if name in ("output", "down", "latent_up") or isinstance(body, LayerEmbedding):
        return None
    if isinstance(body, LatentAttention):
        if name == "kv_up":
            found, kind = "kv_norm", RmsNorm(body.kv_rank, body.eps)
        elif body.query_rank and name in ("query", "index_query"):
            found, kind = "query_norm", RmsNorm(body.query_rank, body.eps)
    elif isinstance(body, Experts) and role[0].isdigit():
        if body.outer:
            return None
        if body.branch_norm:
            found, kind = "routed_norm", body.branch_norm
    return (stored.tensors[found], kind) if kind else None


class ModelRounder:
    """Gives a model's matrices the types that its spec chooses for one K-quant."""

    def __init__(self, spec: ModelSpec, quant: str, threads: int) -> None:
        self._spec, self._grades, self._table_grade = spec, spec.grades(quant), spec.table_grade(quant)
        self._engine = _native.Engine("scalar", threads)  # for its threads; the search uses no kernel set

    def layer(self, index: int, blocks: Sequence[BlockTensors]) -> list[BlockTensors]:
        return [self._block(index, position, each) for position, each in enumerate(blocks)]

    def embedding(self, stored: Tensor) -> Tensor:
        return self._rounded(InputImportance(stored, is_table=True), self._table_grade)

    def head(self, stored: Tensor, final_norm: Tensor) -> Tensor:
        assert self._spec.final_norm is not None
        return self._rounded(InputImportance(stored, (final_norm, self._spec.final_norm)), TOP_GRADE)

    def _block(self, index: int, position: int, stored: BlockTensors) -> BlockTensors:
        body, tensors = stored.block.body, dict(stored.tensors)
        for role, weight in stored.block.weights().items():
            if (grade := self._grades.get((index, position, role))) is None:
                continue
            for own in [f"{expert}.{role}" for expert in range(weight.experts)] or [role]:
                if weight.looked_up:
                    tensors[own] = self._rounded(
                        InputImportance(tensors[own], is_table=True), grade, weight.shape[1]
                    )
                elif isinstance(body, LatentAttention) and role == "kv_up":
                    tensors[own] = self._latent_heads(body, tensors[own], _norm_before(stored, own), grade)
                else:
                    tensors[own] = self._rounded(
                        InputImportance(tensors[own], _norm_before(stored, own)), grade
                    )
        return replace(stored, tensors=tensors)

    def _latent_heads(
        self, body: LatentAttention, up: Tensor, norm: NormWeights | None, grade: int
    ) -> Tensor:
        """Each head's key rows are rounded transposed, which is how the back ends then take them."""
        pieces = []
        for first in range(0, up.shape[0], body.key_dim + body.value_dim):
            keys, values = up.rows(first, body.key_dim), up.rows(first + body.key_dim, body.value_dim)
            pieces += [
                Transposed.of(self._rounded(InputImportance(Transposed.of(keys)), grade)),
                self._rounded(InputImportance(values, norm), grade),
            ]
        return Joined(tuple(pieces))

    def _rounded(self, importance: InputImportance, grade: int, columns: int | None = None) -> Tensor:
        """Blocks must fit a row, or any run of `columns` that is read alone."""
        stored = importance.stored
        is_kept = is_mxfp4(stored)
        if is_kept or not (rounded := k_type(columns or stored.shape[1], grade)):
            return stored
        return RoundedMatrix(rounded.name, stored, importance, self._engine)
