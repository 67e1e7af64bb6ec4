"""Which tensors of a GGUF file hold the weights of a layer, and how they become its roles.

A layout is made from the header alone, and checks every name and shape. A quantised matrix stays in its
blocks through every view, since a view only ever chooses among rows.
"""

import math
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from decimal import Decimal, localcontext

import numpy as np
from numpy.typing import NDArray

from baton.model.blocks import Attention, Block, Body, LatentAttention, LayerEmbedding
from baton.model.checkpoint.shard import STORED_DTYPES
from baton.model.config.rope import EXACT
from baton.model.config.tensor_names import Naming, find_tensors
from baton.model.encoder import BidirectionalAttention, InputEmbedding
from baton.model.errors import ModelError
from baton.model.ggml import COMPACT_TYPES
from baton.model.gguf.architectures.base import GgufArchitecture
from baton.model.gguf.architectures.namings import (
    DECAY,
    FUSED_QKV,
    INPUT_NAMES,
    KEY_UP,
    LAYER_INPUT_NORM,
    LAYER_PROJECTION,
    LAYER_TABLE,
    VALUE_UP,
    stored_naming,
)
from baton.model.gguf.header import GgufEntry
from baton.model.tensor_views import Computed, Joined, Transposed, reordered
from baton.model.weights import BlockTensors, GgmlTensor, Tensor

Shape = tuple[int, ...]
Fetch = Callable[[str], Tensor]  # a tensor as the file has it
LEAST_RATE = 1e-37  # stands for a decay of 0, which has no logarithm


@dataclass(frozen=True)
class StoredWeight:
    """A tensor that the file must have."""

    name: str
    shape: Shape
    roles: tuple[str, ...]

    def check(self, entry: GgufEntry, where: str) -> None:
        if not self._fits(entry.shape):
            raise ModelError(
                f"{where}: {self.name} has shape {list(entry.shape)}, but the metadata implies "
                f"{list(self.shape)}. The file is damaged, or is of a variant that Baton does not run."
            )

    def _fits(self, stored: Shape) -> bool:
        """Files leave out or add dimensions of 1, and may fold a vector."""
        if len(self.shape) == 1:
            return math.prod(stored) == self.shape[0]
        return [size for size in stored if size != 1] == [size for size in self.shape if size != 1]


def is_widened(entry: GgufEntry) -> bool:
    return entry.ggml_type not in (*COMPACT_TYPES, *STORED_DTYPES)


def held_bytes(entry: GgufEntry) -> int:
    return 4 * math.prod(entry.shape) if is_widened(entry) else entry.nbytes


def shaped(stored: Tensor, shape: Shape, is_matrix: bool) -> Tensor:
    """Only a matrix, or a stack of them, stays in blocks."""
    if isinstance(stored, GgmlTensor) and not (is_matrix and stored.shape[-1] == shape[-1]):
        return Computed(stored, shape)
    return stored.part(0, shape)


class BlockLayout:
    def __init__(self, architecture: GgufArchitecture, block: Block[Body], layer: int) -> None:
        self._architecture, self._block, self._prefix = architecture, block, f"blk.{layer}."
        self.weights = block.weights()
        self._special = list(self._special_weights(layer))
        named = self.weights.keys() - {role for each in self._special for role in each.roles}
        self._naming: Naming = stored_naming(
            architecture.naming(block.body), named, lambda name: architecture.stores(layer, name)
        )

    def _special_weights(self, layer: int) -> Iterator[StoredWeight]:
        """Those that no naming can describe."""
        body = self._block.body
        if isinstance(body, LatentAttention) and self._architecture.stores(layer, KEY_UP):
            yield StoredWeight(self._prefix + KEY_UP, (body.heads, body.kv_rank, body.key_dim), ("kv_up",))
            yield StoredWeight(
                self._prefix + VALUE_UP, (body.heads, body.value_dim, body.kv_rank), ("kv_up",)
            )
        if isinstance(body, InputEmbedding):
            for name, role in INPUT_NAMES.items():
                if role in self.weights:
                    yield StoredWeight(name, self.weights[role].shape, (role,))
        if isinstance(body, LayerEmbedding):
            together = len(self._architecture.layers) * body.width
            yield StoredWeight(LAYER_TABLE, (body.vocab, together), ("table",))
            yield StoredWeight(LAYER_PROJECTION, (together, body.hidden), ("projection",))
            yield StoredWeight(LAYER_INPUT_NORM, (body.width,), ("input_norm",))

    def stored(self) -> Iterator[StoredWeight]:
        yield from self._special
        for name, listed in self._naming.items():
            roles = tuple(role for role in listed.split() if role in self.weights)
            first = self.weights[roles[0]]
            shape = (sum(self.weights[role].shape[0] for role in roles), *first.shape[1:])
            if "{}" in name:
                for expert in range(first.experts):
                    yield StoredWeight(self._prefix + name.format(expert), shape, roles)
            elif first.experts:
                yield StoredWeight(self._prefix + name, (first.experts, *shape), roles)
            else:
                yield self._holder(name, shape, roles)[0]

    def _holder(self, name: str, shape: Shape, roles: tuple[str, ...] = ()) -> tuple[StoredWeight, int]:
        """The tensor that has `name`'s rows, and the first of them there."""
        body, fused = self._block.body, self._prefix + FUSED_QKV.get(name, name)
        is_fused = name in FUSED_QKV and fused in self._architecture.entries
        if not (is_fused and isinstance(body, Attention | BidirectionalAttention)):
            return StoredWeight(self._prefix + name, shape, roles), 0
        queries = (
            body.heads * body.head_dim * (2 if isinstance(body, Attention) and body.gate == "channel" else 1)
        )
        keys = body.kv_heads * body.head_dim
        first = {"attn_q": 0, "attn_k": queries, "attn_v": queries + keys}[name.partition(".")[0]]
        return StoredWeight(fused, (queries + 2 * keys, *shape[1:]), roles), first

    def transposed_share(self, stored: StoredWeight) -> float:
        """How much of it the native back end transposes, which takes that part out of its blocks."""
        body = self._block.body
        if isinstance(body, LatentAttention) and stored.roles == ("kv_up",) and stored not in self._special:
            return body.key_dim / (body.key_dim + body.value_dim)
        return 0

    def ignored(self) -> tuple[str, ...]:
        """How the names of its unused tensors begin."""
        return tuple(self._prefix + each for each in self._architecture.ignored_tensors(self._block.body))

    def tensors(self, fetch: Fetch) -> BlockTensors:
        body = self._block.body
        is_matrix = {each.name: len(self.weights[each.roles[0]].shape) == 2 for each in self.stored()}

        def take(name: str, shape: Shape) -> Tensor:
            held, first = self._holder(name, shape)
            if name == DECAY:
                return Computed(fetch(held.name), shape, lambda rates: _decay_logs(rates, held.name))
            whole = shaped(fetch(held.name), held.shape, is_matrix[held.name])
            return whole.part(first * math.prod(shape[1:]), shape)

        if isinstance(body, InputEmbedding):
            tables = {each.roles[0]: shaped(fetch(each.name), each.shape, False) for each in self._special}
            return BlockTensors(self._block, tables)
        special = [shaped(fetch(each.name), each.shape, is_matrix[each.name]) for each in self._special]
        found = find_tensors(self._block, [self._naming], (), take, _special_roles(body, special))
        if isinstance(body, Attention) and self._architecture.PAIRS_NEIGHBOURS:
            return BlockTensors(self._block, _in_halves(found.tensors, body.head_dim))
        return found


def _special_roles(body: Body, stored: list[Tensor]) -> dict[str, Tensor]:
    if isinstance(body, LayerEmbedding):
        table, projections, norm = stored
        own = projections.rows(body.layer * body.width, body.width)
        return {"table": table, "projection": own, "input_norm": norm}
    if not (stored and isinstance(body, LatentAttention)):
        return {}
    keys, values, pieces = *stored, []
    for head in range(body.heads):
        pieces += [
            Transposed.of(keys.part(head * body.kv_rank * body.key_dim, (body.kv_rank, body.key_dim))),
            values.part(head * body.value_dim * body.kv_rank, (body.value_dim, body.kv_rank)),
        ]
    return {"kv_up": Joined(tuple(pieces))}


def _in_halves(tensors: Mapping[str, Tensor], head_dim: int) -> dict[str, Tensor]:
    """With each query's and key's rows back in the family's order: a head's even ones, then its odd ones."""

    def restored(tensor: Tensor) -> Tensor:
        order = np.arange(tensor.shape[0]).reshape(-1, head_dim // 2, 2).swapaxes(1, 2)
        return reordered(tensor, tuple(order.ravel().tolist()))

    turned = ("query", "key", "query.bias", "key.bias")
    return {role: restored(each) if role in turned else each for role, each in tensors.items()}


def _decay_logs(rates: NDArray[np.float32], name: str) -> NDArray[np.float32]:
    """In decimal arithmetic, so that a host's libm has no say in any bit."""
    if rates.max() > 0:
        raise ModelError(f"The tensor {name} holds a decay above 0. The file is damaged; download it again.")
    with localcontext(EXACT):
        return np.array([float(Decimal(max(-rate, LEAST_RATE)).ln()) for rate in rates.tolist()], np.float32)
