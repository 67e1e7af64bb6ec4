"""Pooling and the dense layers after it."""

from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor

from baton.backends.checks import checked_skips
from baton.backends.interface import Floats, Runtime
from baton.backends.torch.linear import TorchLinear
from baton.backends.torch.ops import TorchNorm, open_device, overflows
from baton.model.checkpoint.base import Checkpoint
from baton.model.encoder import Pooling, PoolingMode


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
