"""Short convolutions, Gated DeltaNet and Mamba-2, as `model/recurrent.py` defines them.

Each projects all of a step's rows at once, takes them through their slots in batches, and projects again.
"""

from abc import ABC, abstractmethod

import torch
from torch import Tensor
from torch.nn import functional

from baton.backends.torch.linear import TorchLinear
from baton.backends.torch.ops import TorchNorm, load
from baton.backends.torch.recurrent.scan import scan
from baton.backends.torch.state import BlockOptions, TorchStep
from baton.model.recurrent import GatedDeltaNet, HeadRecurrent, Mamba2
from baton.model.weights import BlockTensors

UNIT_EPS = 1e-6  # joins the sum of squares of a query or a key


class TorchRecurrent(ABC):
    def __init__(self, stored: BlockTensors, options: BlockOptions) -> None:
        device, self._slots = options.device, options.slots[options.layer]
        weights = stored.block.body.weights()
        self._linears = {
            role: TorchLinear(stored.linear(role), device, options.quant if weight.rounded else "none")
            for role, weight in weights.items()
            if len(weight.shape) == 2
        }
        self._taps = load(stored.tensors["conv"], device).float()[:, 0].T.contiguous()  # [taps, channels]
        self._conv_bias = (
            load(stored.tensors["conv.bias"], device).float() if "conv.bias" in weights else None
        )

    @abstractmethod
    def _mix(self, convolved: Tensor, numbers: Tensor, matrices: Tensor, padding: Tensor) -> Tensor:
        """A batch's results, from its channels and its heads' numbers. Each is [pieces, rows, width]."""

    def _recur(self, inputs: Tensor, width: int, step: TorchStep) -> Tensor:
        """[rows, width], from each row's channels and then its two numbers for each head."""
        slots, channels = self._slots, self._slots.state.channels
        results = inputs.new_empty(len(inputs), width)
        for batch in step.batches[slots.state]:
            rows, tails, matrices = slots.read(batch, inputs)
            window = torch.cat([tails, rows[..., :channels]], dim=1)
            mixed = self._mix(
                self._convolve(window, batch.length), rows[..., channels:], matrices, batch.padding
            )
            results[batch.new.outside] = mixed.flatten(0, 1)[batch.new.inside]
            if batch.tentative:
                slots.hold(batch, rows)
            else:
                slots.settle(batch, window, matrices)
            del rows, tails, matrices, window, mixed  # or two batches are held at once
        return results

    def _convolve(self, window: Tensor, length: int) -> Tensor:
        """By taps, since a GPU's own convolution rounds float32 to TF32, and makes a plan for each shape."""
        total = window[:, :length] * self._taps[0]
        for tap in range(1, len(self._taps)):
            total.addcmul_(window[:, tap : tap + length], self._taps[tap])
        return total if self._conv_bias is None else total.add_(self._conv_bias)


class TorchShortConv(TorchRecurrent):
    def __call__(self, x: Tensor, step: TorchStep) -> Tensor:
        linears = self._linears
        convolved = self._recur(linears["input_gate"](x) * linears["input"](x), x.shape[1], step)
        return linears["output"](linears["output_gate"](x) * convolved)

    def _mix(self, convolved: Tensor, numbers: Tensor, matrices: Tensor, padding: Tensor) -> Tensor:
        return convolved


class TorchHeadRecurrent(TorchRecurrent):
    """What the two bodies with a matrix for each head have in common."""

    def __init__(self, stored: BlockTensors, options: BlockOptions) -> None:
        super().__init__(stored, options)
        self._body: HeadRecurrent = stored.block.body
        self._step_bias = load(stored.tensors["step_bias"], options.device).float()
        self._rates = -load(stored.tensors["decay_log"], options.device).float().exp()

    def _steps(self, x: Tensor) -> Tensor:
        return functional.softplus(self._linears["step"](x) + self._step_bias)

    def _heads(
        self, x: Tensor, roles: tuple[str, ...], numbers: tuple[Tensor, Tensor], step: TorchStep
    ) -> Tensor:
        """The results of all heads, side by side. The convolution reads the projections in `roles`."""
        inputs = torch.cat([*(self._linears[role](x) for role in roles), *numbers], dim=1)
        return self._recur(inputs, self._body.values, step)

    def _parts(self, convolved: Tensor, *head_dims: int) -> list[Tensor]:
        """Each projection's channels after the activation, as [pieces, rows, heads, head_dim]."""
        parts = torch.split(functional.silu(convolved, inplace=True), list(self._slots.state.widths), dim=2)
        return [torch.unflatten(part, 2, (-1, width)) for part, width in zip(parts, head_dims, strict=True)]


class TorchGatedDeltaNet(TorchHeadRecurrent):
    def __init__(self, stored: BlockTensors, options: BlockOptions) -> None:
        super().__init__(stored, options)
        body: GatedDeltaNet = stored.block.body
        self._tiles = body.value_heads // body.key_heads if body.tiled else 1
        self._norm = TorchNorm(body.norm, stored.tensors["output_norm"], options.device)

    def __call__(self, x: Tensor, step: TorchStep) -> Tensor:
        numbers = self._steps(x) * self._rates, self._linears["strength"](x).sigmoid()
        mixed = self._heads(x, ("query", "key", "value"), numbers, step)
        mixed = self._norm(mixed.view(len(x), -1, self._body.value_dim)).flatten(1)
        return self._linears["output"](mixed * functional.silu(self._linears["gate"](x)))

    def _mix(self, convolved: Tensor, numbers: Tensor, matrices: Tensor, padding: Tensor) -> Tensor:
        body = self._body
        query, key, value = self._parts(convolved, body.key_dim, body.key_dim, body.value_dim)
        decay, strength = numbers[..., None].chunk(2, dim=2)
        query, key = _unit(query) * body.key_dim**-0.5, _unit(key)
        if self._tiles > 1:  # the scan gives a key head to consecutive value heads, so each needs its own
            query, key = (each.repeat(1, 1, self._tiles, 1) for each in (query, key))
        return scan(matrices, query, key, value, decay, strength, padding).flatten(2)


def _unit(x: Tensor) -> Tensor:
    squares = x.square().sum(-1, keepdim=True)
    return x * (squares + UNIT_EPS).rsqrt().masked_fill(
        squares.isposinf(), torch.nan
    )  # which would give zeros


class TorchMamba2(TorchHeadRecurrent):
    def __init__(self, stored: BlockTensors, options: BlockOptions) -> None:
        super().__init__(stored, options)
        body: Mamba2 = stored.block.body
        self._step_limits = body.step_limits
        self._skip = load(stored.tensors["skip"], options.device).float()[:, None]
        self._norm = TorchNorm(body.norm, None, options.device)
        self._norm_weight = load(stored.tensors["output_norm"], options.device).float() + body.norm.offset

    def __call__(self, x: Tensor, step: TorchStep) -> Tensor:
        steps = self._steps(x).clamp(*self._step_limits)
        mixed = self._heads(x, ("value", "key", "query"), (steps * self._rates, steps), step)
        mixed *= functional.silu(self._linears["gate"](x))
        mixed = self._norm(mixed.view(len(x), -1, self._body.norm.size)).flatten(1)
        return self._linears["output"](mixed * self._norm_weight)

    def _mix(self, convolved: Tensor, numbers: Tensor, matrices: Tensor, padding: Tensor) -> Tensor:
        body = self._body
        value, key, query = self._parts(convolved, body.value_dim, body.key_dim, body.key_dim)
        decay, steps = numbers[..., None].chunk(2, dim=2)
        result = scan(matrices, query, key, steps * value, decay, None, padding)
        return result.addcmul_(self._skip, value).flatten(2)
