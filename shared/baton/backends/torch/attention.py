"""Grouped-query attention over a paged KV cache.

A layer stores all of a step's keys and values before any span attends, since spans may share pages.
"""

import torch
from torch import Tensor
from torch.nn import functional

from baton.backends.torch.linear import TorchLinear
from baton.backends.torch.metadata import SpanGroup
from baton.backends.torch.ops import QUERY_LIMIT, TorchNorm, load, overflows
from baton.backends.torch.sparse import chosen_keys
from baton.backends.torch.state import BlockOptions, TorchStep
from baton.model.blocks import Attention
from baton.model.sparse import layer_budget
from baton.model.weights import BlockTensors

SINK_CHANNELS = 8  # one is used, but a GPU's fused kernels want a multiple of 8


class TorchAttention:
    def __init__(self, stored: BlockTensors, options: BlockOptions) -> None:
        body: Attention = stored.block.body
        self._body, device = body, options.device
        kv_layer = options.layer if body.kv_layer is None else body.kv_layer
        self._cache = options.caches[kv_layer]
        self._sparse = layer_budget(body.cache, kv_layer, options.sparse)
        self._linears = {
            role: TorchLinear(stored.linear(role), device, options.quant)
            for role in (*body.projected, "output", *["gate"] * bool(body.gate))
        }
        self._head_norms = {
            role: TorchNorm(body.head_norm, stored.tensors[f"{role}_norm"], device)
            for role in body.projected[:2]
            if body.head_norm
        }
        self._value_norm = TorchNorm(body.value_norm, None, device) if body.value_norm else None
        self._sinks = load(stored.tensors["sinks"], device).float() if body.sinks else None

    def __call__(self, x: Tensor, step: TorchStep) -> Tensor:
        body, metadata = self._body, step.metadata
        heads = {role: self._linears[role](x).view(len(x), -1, body.head_dim) for role in body.projected}
        query = self._turned(heads, "query", step)
        if body.growth:
            query = query * metadata.growth(body.growth)
        overflowed = overflows(query, QUERY_LIMIT)
        if body.kv_layer is None:
            value = heads["key" if body.value_from_key else "value"]
            value = self._value_norm(value) if self._value_norm else value
            both = torch.cat([self._turned(heads, "key", step), value], dim=1)
            self._cache.write(metadata.written(body), both, overflowed)

        mixed = torch.empty_like(query)
        for group in metadata.groups(body):
            mixed[group.rows] = self._attend(query[group.rows], group)
        if body.kv_layer is not None:  # the cache's marks are the lender's alone
            mixed = mixed.masked_fill(overflowed[:, None, None], torch.nan)
        if body.gate:
            mixed *= self._linears["gate"](x).sigmoid().view(len(x), body.heads, -1)
        return self._linears["output"](mixed.flatten(1))

    def _turned(self, heads: dict[str, Tensor], role: str, step: TorchStep) -> Tensor:
        """Queries or keys, after their norm and rope."""
        x = self._head_norms[role](heads[role]) if self._head_norms else heads[role]
        return step.metadata.rotate(x, self._body.rope)

    def _attend(self, query: Tensor, group: SpanGroup) -> Tensor:
        """[spans, count, heads, head_dim], in and out."""
        body, dtype = self._body, self._linears["query"].matrix.dtype
        spans, count = group.rows.shape
        stored = self._cache.read(group)
        keys, values = stored.to(dtype).chunk(2, dim=1)  # each [spans, kv_heads, keys, head_dim]
        grouped = torch.unflatten(query.transpose(1, 2), 1, (body.kv_heads, -1))
        visible = group.visible
        if 0 < self._sparse < keys.shape[2]:
            chosen = chosen_keys(grouped, stored[:, : body.kv_heads], group.positions, self._sparse)
            visible = visible & chosen.repeat(1, 1, body.heads // body.kv_heads, 1)
        if self._sinks is not None:
            # A sink is one more key, with no value. It alone uses a new channel, where queries put its score.
            grouped = functional.pad(grouped, (0, SINK_CHANNELS))
            keys, values = (functional.pad(each, (0, SINK_CHANNELS, 0, 1)) for each in (keys, values))
            visible = functional.pad(visible, (0, 1), value=True)
            grouped[..., -1] = self._sinks.view(body.kv_heads, -1, 1) / body.scale
            keys[..., -1, -1].fill_(1)
        mixed = functional.scaled_dot_product_attention(
            grouped.flatten(2, 3).to(dtype), keys, values, attn_mask=visible, scale=body.scale
        )
        mixed = mixed[..., : body.head_dim].reshape(spans, body.heads, count, body.head_dim)
        return self._cache.spoil(mixed.transpose(1, 2).float(), group)
