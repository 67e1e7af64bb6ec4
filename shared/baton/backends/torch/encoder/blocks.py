"""An encoder's own blocks."""

import torch
from torch import Tensor
from torch.nn import functional

from baton.backends.footprint import BIDIRECTIONAL_QUERIES
from baton.backends.torch.linear import TorchLinear, TorchMatrix
from baton.backends.torch.ops import TorchNorm, overflows
from baton.backends.torch.state import BlockOptions, TorchStep
from baton.model.encoder import BidirectionalAttention
from baton.model.weights import BlockTensors

ELEMENT_LIMIT = 1e17  # of a query or a key, as in the native kernels


class TorchInputEmbedding:
    def __init__(self, stored: BlockTensors, options: BlockOptions) -> None:
        roles = stored.block.body.weights()
        self._tables = [TorchMatrix([stored.tensors[role]], options.device, "none") for role in roles]

    def __call__(self, x: Tensor, step: TorchStep) -> Tensor:
        assert step.table_entries is not None
        pairs = zip(self._tables, step.table_entries.T, strict=True)
        return sum((table.widened(entries).float() for table, entries in pairs), torch.zeros_like(x))


class TorchBidirectionalAttention:
    def __init__(self, stored: BlockTensors, options: BlockOptions) -> None:
        self._body: BidirectionalAttention = stored.block.body
        self._linears = {
            role: TorchLinear(stored.linear(role), options.device, options.quant)
            for role in ("query", "key", "value", "output")
        }
        self._norms = {
            role: TorchNorm(norm, stored.tensors[f"{role}_norm"], options.device)
            for role in ("query", "key")
            if (norm := self._body.head_norm)
        }

    def __call__(self, x: Tensor, step: TorchStep) -> Tensor:
        def heads(role: str) -> Tensor:
            own = self._linears[role](x).view(len(x), -1, self._body.head_dim)
            own = self._norms[role](own) if role in self._norms else own
            return own if role == "value" else step.metadata.rotate(own, self._body.rope)

        query, key = heads("query"), heads("key")
        overflowed = overflows(query, ELEMENT_LIMIT) | overflows(key, ELEMENT_LIMIT)
        value = heads("value").masked_fill(overflowed[:, None, None], torch.nan)
        texts = (
            torch.split(each.transpose(0, 1)[None], step.metadata.counts, 2) for each in (query, key, value)
        )
        mixed = torch.cat([self._attend(*text) for text in zip(*texts, strict=True)], 2)
        return self._linears["output"](mixed[0].transpose(0, 1).flatten(1))

    def _attend(self, query: Tensor, key: Tensor, value: Tensor) -> Tensor:
        """Of one text: [1, heads, rows, head_dim], in and out."""
        body, results = self._body, []
        positions = torch.arange(key.shape[2], device=key.device)
        runs = torch.split(positions, BIDIRECTIONAL_QUERIES), torch.split(query, BIDIRECTIONAL_QUERIES, 2)
        for own, queries in zip(*runs, strict=True):
            visible = (own[:, None] - positions).abs() <= body.radius if body.radius else None
            results.append(
                functional.scaled_dot_product_attention(
                    queries, key, value, visible, scale=body.scale, enable_gqa=body.kv_heads < body.heads
                )
            )
        return torch.cat(results, 2)
