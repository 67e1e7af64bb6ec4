"""A device, weights on it, and norms. Values between operations are float32."""

import torch
from torch import Tensor
from torch.nn import functional

from baton.model import weights
from baton.model.blocks import LayerNorm, RmsNorm
from baton.model.errors import ModelError

QUERY_LIMIT = 1e30  # below it no score can overflow
LOGIT_LIMIT = 1e38  # a logit this large has overflowed, as in the native kernels
DTYPES = {"bf16": torch.bfloat16, "f16": torch.float16, "f32": torch.float32}


def open_device(name: str, threads: int) -> torch.device:
    torch.set_num_threads(threads)
    # cuDNN's attention builds a plan for each new number of keys, and every decode step has a new number.
    torch.backends.cuda.enable_cudnn_sdp(False)
    try:
        device = torch.device(name)
        torch.zeros(1, device=device).cpu()
    except (RuntimeError, AssertionError, ImportError) as error:
        reason = str(error).strip().partition("\n")[0].partition(". ")[0].rstrip(".")
        raise ModelError(f"torch {torch.__version__} cannot use --device {name!r}: {reason}.") from error
    return device


def load(stored: weights.Tensor, device: torch.device) -> Tensor:
    return move(torch.from_numpy(stored.read()).view(DTYPES[stored.dtype]), device)


def move(tensor: Tensor, device: torch.device) -> Tensor:
    try:
        return tensor.to(device)
    except torch.OutOfMemoryError as error:
        raise ModelError(f"The weights do not fit on {device}. Spread --stages over more devices.") from error


def overflows(x: Tensor, limit: float) -> Tensor:
    """For each row, whether it has a NaN or a value that reaches the limit."""
    return ~(x.abs() < limit).flatten(1).all(1)


class TorchLayerNorm:
    def __init__(self, norm: LayerNorm, stored: weights.Linear, device: torch.device) -> None:
        self._weight, self._eps = load(stored.weight, device).float(), norm.eps
        self._bias = None if stored.bias is None else load(stored.bias, device).float()

    def __call__(self, x: Tensor) -> Tensor:
        normed = functional.layer_norm(x, x.shape[-1:], self._weight, self._bias, self._eps)
        return normed.masked_fill(x.square().sum(-1, keepdim=True).isposinf(), torch.nan)


class TorchNorm:
    """An RMS norm over the last dimension, with stored weights or none."""

    def __init__(self, norm: RmsNorm, stored: weights.Tensor | None, device: torch.device) -> None:
        self._weight = None if stored is None else load(stored, device).float() + norm.offset
        self._eps = norm.eps

    def __call__(self, x: Tensor) -> Tensor:
        overflowed = x.square().sum(-1, keepdim=True).isposinf()  # which would give zeros
        normed = functional.rms_norm(x, x.shape[-1:], self._weight, self._eps)
        return normed.masked_fill(overflowed, torch.nan)
