"""Latent attention, and the indexer that chooses its keys.

A slot of the cache holds the normed latent, the key that rope turns, and then the indexer's key, if the layer
has one. The latent is both key and value for every head. An indexer's choice is a mask, so every key is still
fetched.
"""

from collections.abc import Iterator

import torch
from torch import Tensor
from torch.nn import functional

from baton.backends.footprint import LATENT_SCORES
from baton.backends.torch.linear import TorchHeadLinear, TorchLinear, is_rounded
from baton.backends.torch.metadata import SpanGroup
from baton.backends.torch.ops import QUERY_LIMIT, TorchNorm, load, overflows
from baton.backends.torch.state import BlockOptions, TorchStep
from baton.model.blocks import Indexer, LatentAttention, RmsNorm
from baton.model.tensor_views import Transposed
from baton.model.weights import BlockTensors

INDEX_LIMIT = 1e14  # with queries and weights below it, no indexer's score can overflow


class TorchIndexer:
    def __init__(self, body: Indexer, stored: BlockTensors, options: BlockOptions) -> None:
        self._body, device = body, options.device
        self._query, self._key = (
            TorchLinear(stored.linear(role), device, options.quant) for role in ("index_query", "index_key")
        )
        self._weights = TorchLinear(stored.linear("index_weights"), device)
        self._norm, self._bias = (
            load(stored.tensors[role], device).float() for role in ("index_norm", "index_norm.bias")
        )

    def project(self, x: Tensor, low_rank: Tensor, step: TorchStep) -> tuple[Tensor, Tensor, Tensor]:
        """Queries [rows, heads, head_dim], their weights [rows, heads], and keys [rows, 1, head_dim]."""
        body = self._body
        query = self._query(low_rank).view(len(x), body.heads, body.head_dim)
        key = functional.layer_norm(self._key(x), (body.head_dim,), self._norm, self._bias, body.eps)
        query, key = (step.metadata.rotate(each, body.rope) for each in (query, key[:, None]))
        return query, self._weights(x), key

    def choose(self, query: Tensor, weights: Tensor, keys: Tensor, group: SpanGroup) -> Tensor:
        """A mask [spans, count, keys]. `keys` is [spans, keys, head_dim]."""
        visible = group.visible[:, 0]
        if keys.shape[1] <= self._body.chosen:
            return visible
        keys, chosen = keys.float().mT, []
        for part in _parts(group, self._body.heads):
            rows = group.rows[:, part]
            matches = torch.unflatten((query[rows].flatten(1, 2) @ keys).relu_(), 1, (-1, self._body.heads))
            scores = (weights[rows][:, :, None] @ matches)[:, :, 0]
            chosen.append(highest(scores.masked_fill(~visible[:, part], -torch.inf), self._body.chosen))
        return torch.cat(chosen, dim=1) & visible


def highest(scores: Tensor, count: int) -> Tensor:
    """A mask of the `count` highest along the last dimension. Ties go to the lowest index."""
    least = scores.topk(count).values[..., -1:]
    above, tied = scores > least, scores == least
    return above | tied & (tied.cumsum(-1) <= count - above.sum(-1, keepdim=True))


def _parts(group: SpanGroup, heads: int) -> Iterator[slice]:
    """Each span's rows, so many at a time that their scores fit in memory."""
    most = LATENT_SCORES[not group.slots.is_cpu]
    step = max(1, most // (heads * group.slots.numel()))
    return (slice(first, first + step) for first in range(0, group.rows.shape[1], step))


class TorchLatentAttention:
    def __init__(self, stored: BlockTensors, options: BlockOptions) -> None:
        body: LatentAttention = stored.block.body
        self._body, self._layer, self._cache = body, options.layer, options.caches[options.layer]
        device, quant = options.device, options.quant

        def linear(role: str) -> TorchLinear:
            return TorchLinear(stored.linear(role), device, quant)

        def norm(role: str, size: int) -> TorchNorm:
            return TorchNorm(RmsNorm(size, body.eps), stored.tensors[role], device)

        self._query, self._kv_down, self._output = linear("query"), linear("kv_down"), linear("output")
        self._kv_norm = norm("kv_norm", body.kv_rank)
        self._low_rank = (
            (linear("query_down"), norm("query_norm", body.query_rank)) if body.query_rank else None
        )
        self._indexer = TorchIndexer(body.own_indexer, stored, options) if body.own_indexer else None

        up = stored.tensors["kv_up"]
        firsts = range(0, up.shape[0], body.key_dim + body.value_dim)
        keys = [up.rows(first, body.key_dim) for first in firsts]
        # A block of weights lies along the sum that it takes part in, which is how GGUF stores the keys too.
        if is_rounded(up, quant) or isinstance(keys[0], Transposed):
            self._key_up = TorchHeadLinear(list(map(Transposed.of, keys)), device, quant)
        else:
            self._key_up = TorchHeadLinear(keys, device, quant, transposed=True)
        values = [up.rows(first + body.key_dim, body.value_dim) for first in firsts]
        self._value_up = TorchHeadLinear(values, device, quant)

    def __call__(self, x: Tensor, step: TorchStep) -> Tensor:
        body, metadata = self._body, step.metadata
        low_rank = self._low_rank[1](self._low_rank[0](x)) if self._low_rank else x
        query, down = self._query(low_rank).view(len(x), body.heads, -1), self._kv_down(x)[:, None]
        turned = metadata.rotate(query[..., body.key_dim :], body.rope)
        query = torch.cat([self._key_up(query[..., : body.key_dim]), turned], dim=-1)
        kept = [
            self._kv_norm(down[..., : body.kv_rank]),
            metadata.rotate(down[..., body.kv_rank :], body.rope),
        ]
        overflowed = overflows(query, QUERY_LIMIT)
        if self._indexer:
            index_query, index_weights, index_key = self._indexer.project(x, low_rank, step)
            overflowed |= overflows(index_query, INDEX_LIMIT) | overflows(index_weights, INDEX_LIMIT)
            kept.append(index_key)
            step.choices[self._layer] = []
        self._cache.write(metadata.written(body), torch.cat(kept, dim=-1), overflowed)

        width = body.kv_rank + body.rope_dim
        chooser = self._layer if body.indexer_layer is None else body.indexer_layer
        mixed = query.new_empty(len(x), body.heads, body.kv_rank)
        for index, group in enumerate(metadata.groups(body)):
            stored = self._cache.read(group)
            if self._indexer:
                chosen = self._indexer.choose(index_query, index_weights, stored[:, 0, :, width:], group)
                step.choices[chooser].append(chosen)
            visible = step.choices[chooser][index] if body.indexer else group.visible[:, 0]
            mixed[group.rows] = self._attend(query[group.rows], stored[..., :width], visible, group)
        return self._output(self._value_up(mixed).flatten(1))

    def _attend(self, query: Tensor, keys: Tensor, visible: Tensor, group: SpanGroup) -> Tensor:
        """Each head's latent. `query` is [spans, count, heads, width], `keys` [spans, 1, keys, width]."""
        body, dtype = self._body, self._query.matrix.dtype
        keys = keys.to(dtype, memory_format=torch.contiguous_format)
        parts = [
            functional.scaled_dot_product_attention(
                query[:, None, part].flatten(2, 3).to(dtype),
                keys,
                keys,  # the fused kernels want values as wide as keys
                attn_mask=visible[:, None, part].repeat_interleave(body.heads, dim=2),
                scale=body.scale,
            )[:, 0, :, : body.kv_rank]
            for part in _parts(group, body.heads)
        ]
        mixed = torch.unflatten(torch.cat(parts, dim=1).float(), 1, (-1, body.heads))
        return self._cache.spoil(mixed, group)
