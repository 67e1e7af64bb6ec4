"""An encoder's own blocks, and pooling, in plain PyTorch."""

from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from baton.backends.checks import checked_skips
from baton.backends.footprint import BIDIRECTIONAL_QUERIES
from baton.backends.interface import Floats, Runtime
from baton.backends.torch.linear import TorchLinear, TorchMatrix
from baton.backends.torch.ops import TorchNorm, open_device, overflows
from baton.backends.torch.state import BlockOptions, TorchStep
from baton.model.checkpoint.base import Checkpoint
from baton.model.encoder import BidirectionalAttention, Pooling, PoolingMode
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


def _pooled(mode: PoolingMode, rows: Tensor, skipped: int) -> Tensor:
    rows = rows[skipped:]
    match mode:
        case "cls":
            return rows[0]
        case "lasttoken":
            return rows[-1]
        case "max":
            return rows.amax(0)
        case "mean":
            return rows.mean(0)
        case "mean_sqrt_len_tokens":
            return rows.sum(0) / float(len(rows) ** 0.5)
        case "weightedmean":
            weights = torch.arange(skipped + 1, skipped + 1 + len(rows), device=rows.device).float()
            return weights @ rows / weights.sum()


class TorchPooler:
    def __init__(self, checkpoint: Checkpoint, pooling: Pooling, runtime: Runtime) -> None:
        spec = self._spec = checkpoint.spec
        device = self._device = open_device(runtime.device, runtime.threads)
        self._pooling = pooling
        self._norm = TorchNorm(spec.final_norm, checkpoint.final_norm(), device) if spec.final_norm else None
        self._dense = [TorchLinear(each, device) for each in checkpoint.dense()]

    def pool(self, rows: Floats, counts: Sequence[int], skipped: Sequence[int] = ()) -> Floats:
        skipped = checked_skips(self._spec, rows, counts, skipped)
        if not counts:
            return np.empty((0, self._pooling.dimensions(self._spec.hidden)), np.float32)
        x = torch.tensor(rows, device=self._device)
        texts = zip(torch.split(self._norm(x) if self._norm else x, list(counts)), skipped, strict=True)
        x = torch.stack([torch.cat([_pooled(mode, *text) for mode in self._pooling.modes]) for text in texts])
        for linear, layer in zip(self._dense, self._pooling.dense, strict=True):
            x = linear(x)
            if layer.activation != "identity":  # which must not hide an overflow
                x = torch.where(x.isfinite(), x.tanh() if layer.activation == "tanh" else x.sigmoid(), x)
        return x.masked_fill(overflows(x, torch.inf)[:, None], torch.nan).cpu().numpy()
