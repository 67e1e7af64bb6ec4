"""The native back end's table from kind of block to the engine's code for it."""

from collections.abc import Mapping, Sequence
from itertools import islice
from typing import Any

import numpy as np

from baton.backends.interface import code_for
from baton.backends.native.builder import BlockBuilder, LayerTarget, Matrices
from baton.backends.native.packing import held_table
from baton.backends.native.recurrent import GatedDeltaNetBuilder, Mamba2Builder, ShortConvBuilder
from baton.kernels import _native
from baton.model.blocks import (
    BRANCH_NORMS,
    Attention,
    Body,
    Experts,
    Indexer,
    LatentAttention,
    LayerEmbedding,
    Mlp,
    QueryGrowth,
    RmsNorm,
    Rope,
    SigmoidRouting,
)
from baton.model.encoder import BidirectionalAttention, InputEmbedding
from baton.model.recurrent import GatedDeltaNet, Mamba2, ShortConv
from baton.model.sparse import layer_budget
from baton.model.tensor_views import Transposed
from baton.model.weights import BlockTensors, Linear

IndexerParts = tuple[_native.Matrix, _native.Matrix, _native.Matrix, _native.Norm, list[float], _native.Rope]


def _rope(rope: Rope | None) -> _native.Rope:
    rope = rope or Rope(())
    return _native.Rope(rope.frequencies, rope.magnitude, rope.interleaved)


class AttentionBuilder(BlockBuilder[Attention]):
    def matrices(self) -> list[list[Linear]]:
        return self.linears("query key value gate", "output")

    def add(self, to: LayerTarget, packed: Matrices) -> None:
        body, growth = self.body, self.body.growth or QueryGrowth(0, 1)
        budget = layer_budget(
            body.cache, to.index if body.kv_layer is None else body.kv_layer, to.runtime.sparse
        )
        shape = _native.AttentionShape(
            body.heads, body.kv_heads, body.head_dim, body.window, body.scale, budget
        )
        if to.runtime.kv_quant == "int8":
            shape.int8_cache = True
        ones = np.ones(body.head_dim, np.float32)
        to.attentions[to.index] = to.stack.add_attention(
            self.path,
            shape,
            _rope(body.rope),
            qkv=next(packed),
            output=next(packed),
            query_norm=self.norm("query_norm", body.head_norm),
            key_norm=self.norm("key_norm", body.head_norm),
            value_norm=_native.Norm(ones, body.value_norm.eps) if body.value_norm else _native.Norm(),
            sinks=self.vector("sinks"),
            value_from_key=body.value_from_key,
            growth=growth.beta,
            growth_period=growth.period,
            lender=to.lender(body),
            gates=self.stored.tensors["gate"].shape[0] if body.gate else 0,
            last=to.is_last,
        )


class BidirectionalAttentionBuilder(BlockBuilder[BidirectionalAttention]):
    def matrices(self) -> list[list[Linear]]:
        return self.linears("query key value", "output")

    def add(self, to: LayerTarget, packed: Matrices) -> None:
        body = self.body
        shape = _native.BidirectionalShape(body.heads, body.kv_heads, body.head_dim, body.radius, body.scale)
        norms = self.norm("query_norm", body.head_norm), self.norm("key_norm", body.head_norm)
        to.stack.add_bidirectional_attention(
            self.path, shape, _rope(body.rope), next(packed), next(packed), *norms, to.is_last
        )


class InputEmbeddingBuilder(BlockBuilder[InputEmbedding]):
    def matrices(self) -> list[list[Linear]]:
        return []

    def add(self, to: LayerTarget, packed: Matrices) -> None:
        tables = [held_table(self.stored.tensors[role]) for role in self.body.weights()]
        to.stack.add_input_embedding(self.path, tables)


class LatentAttentionBuilder(BlockBuilder[LatentAttention]):
    def matrices(self) -> list[list[Linear]]:
        body, up = self.body, self.stored.tensors["kv_up"]
        firsts = range(0, up.shape[0], body.key_dim + body.value_dim)
        return [
            *self.linears(*(("query_down kv_down", "query") if body.query_rank else ("query kv_down",))),
            *([Linear(Transposed.of(up.rows(first, body.key_dim)))] for first in firsts),
            *([Linear(up.rows(first + body.key_dim, body.value_dim))] for first in firsts),
            *self.linears("output", "index_query", "index_key"),
        ]

    def add(self, to: LayerTarget, packed: Matrices) -> None:
        body = self.body
        dims = body.kv_rank, body.query_rank, body.rope_dim, body.key_dim, body.value_dim
        to.attentions[to.index] = to.stack.add_latent_attention(
            self.path,
            _native.LatentShape(body.heads, *dims, body.scale, body.indexer.chosen if body.indexer else 0),
            _rope(body.rope),
            down=next(packed),
            query=next(packed) if body.query_rank else None,
            key_up=list(islice(packed, body.heads)),
            value_up=list(islice(packed, body.heads)),
            output=next(packed),
            query_norm=self.norm("query_norm", RmsNorm(body.query_rank, body.eps)),
            kv_norm=self.norm("kv_norm", RmsNorm(body.kv_rank, body.eps)),
            indexer=self._indexer(to, body.own_indexer, packed) if body.own_indexer else None,
            lender=to.lender(body),
            last=to.is_last,
        )

    def _indexer(self, to: LayerTarget, index: Indexer, packed: Matrices) -> IndexerParts:
        matrices = next(packed), next(packed), self.unrounded(to, "index_weights")
        key_norm = self.norm("index_norm", RmsNorm(index.head_dim, index.eps))
        return *matrices, key_norm, self.vector("index_norm.bias"), _rope(index.rope)


class MlpBuilder(BlockBuilder[Mlp]):
    def matrices(self) -> list[list[Linear]]:
        return self.linears("gate up", "down")

    def add(self, to: LayerTarget, packed: Matrices) -> None:
        activation = _native.Activation[self.body.activation]
        to.stack.add_mlp(self.path, (next(packed), next(packed)), activation, self.body.limit)


class ExpertsBuilder(BlockBuilder[Experts]):
    def matrices(self) -> list[list[Linear]]:
        experts = (*range(self.body.count), "shared")
        own = [each for i in experts for each in self.linears(f"{i}.gate {i}.up", f"{i}.down")]
        return own + self.linears("latent_down", "latent_up")

    def add(self, to: LayerTarget, packed: Matrices) -> None:
        body, sigmoid = self.body, self.body.sigmoid or SigmoidRouting()
        norms = [self.norm(role, body.branch_norm) for role in BRANCH_NORMS]
        to.stack.add_experts(
            self.path,
            _native.Routing(
                body.chosen,
                body.renormalise,
                body.router_gain,
                body.routed_gain,
                self.vector("expert_gains"),
                self.vector("choice_bias") if sigmoid.biased else [0.0] * body.count,
                sigmoid.groups,
                sigmoid.kept_groups,
                sigmoid.eps,
            ),
            router=self.unrounded(to, "router shared_gate"),
            routed=[(next(packed), next(packed)) for _ in range(body.count)],
            shared=(next(packed), next(packed)) if body.shared else None,
            activation=_native.Activation[body.expert.activation],
            limit=body.expert.limit,
            norms=_native.BranchNorms(*norms) if body.branch_norm else None,
            latent=(next(packed), next(packed)) if body.outer else None,
        )


class LayerEmbeddingBuilder(BlockBuilder[LayerEmbedding]):
    def matrices(self) -> list[list[Linear]]:
        return self.linears("gate", "projection", "down")

    def add(self, to: LayerTarget, packed: Matrices) -> None:
        to.stack.add_layer_embedding(
            self.path,
            gate=next(packed),
            projection=next(packed),
            down=next(packed),
            norm=self.norm("input_norm", RmsNorm(self.body.width, self.body.eps)),
            table=to.packer.table("layer-embeddings", to.runtime.quant, self.stored.tensors["table"]),
            layer=self.body.layer,
        )


BUILDERS: Mapping[type[Body], type[BlockBuilder[Any]]] = {
    Attention: AttentionBuilder,
    BidirectionalAttention: BidirectionalAttentionBuilder,
    InputEmbedding: InputEmbeddingBuilder,
    LatentAttention: LatentAttentionBuilder,
    ShortConv: ShortConvBuilder,
    GatedDeltaNet: GatedDeltaNetBuilder,
    Mamba2: Mamba2Builder,
    Mlp: MlpBuilder,
    Experts: ExpertsBuilder,
    LayerEmbedding: LayerEmbeddingBuilder,
}


def add_layer(to: LayerTarget, blocks: Sequence[BlockTensors]) -> None:
    """A layer's matrices are packed together, into one file."""
    builders = [code_for(each.block.body, BUILDERS, "native")(each) for each in blocks]
    group = [parts for each in builders for parts in each.matrices()]
    has_experts = any(isinstance(each.body, Experts) for each in builders)
    packed = iter(to.packer.pack(f"layer-{to.index}", to.runtime.quant, group, lazy=has_experts))
    for builder in builders:
        builder.add(to, packed)
