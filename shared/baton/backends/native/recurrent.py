"""The builders of the blocks that keep their state in slots."""

import math
from collections.abc import Sequence
from itertools import accumulate

import numpy as np

from baton.backends.native.builder import BlockBuilder, LayerTarget, Matrices
from baton.backends.native.fused import padded
from baton.kernels import _native
from baton.model.blocks import RecurrentState
from baton.model.recurrent import GatedDeltaNet, HeadRecurrent, Mamba2, ShortConv
from baton.model.weights import BlockTensors, Linear, widen


def _convolution(stored: BlockTensors, state: RecurrentState, order: Sequence[int]) -> _native.Convolution:
    """By tap, with the bias last. The stored parts are put in `order`, and padded as a fused matrix's are."""
    taps = widen(stored.tensors["conv"].read()).reshape(state.channels, state.taps)
    bias = stored.tensors.get("conv.bias")
    rows = np.vstack([taps.T, widen(bias.read()) if bias else np.zeros(state.channels, np.float32)])
    parts = np.split(rows, list(accumulate(state.widths[:-1])), axis=1)
    widened = [np.pad(parts[i], [(0, 0), (0, padded(state.widths[i]) - state.widths[i])]) for i in order]
    return _native.Convolution(state.taps, np.ascontiguousarray(np.hstack(widened)))


def _shape(body: HeadRecurrent, step_limits: tuple[float, float]) -> _native.LinearShape:
    heads = body.key_heads, body.value_heads, body.key_dim, body.value_dim
    tiled = isinstance(body, GatedDeltaNet) and body.tiled
    return _native.LinearShape(*heads, isinstance(body, GatedDeltaNet), *step_limits, tiled)


class ShortConvBuilder(BlockBuilder[ShortConv]):
    def matrices(self) -> list[list[Linear]]:
        return self.linears("input input_gate output_gate", "output")

    def add(self, to: LayerTarget, packed: Matrices) -> None:
        to.stack.add_short_conv(
            self.path,
            input=next(packed),
            convolution=_convolution(self.stored, self.body.recurrent_state(), order=[0]),
            output=next(packed),
            last=to.is_last,
        )


class GatedDeltaNetBuilder(BlockBuilder[GatedDeltaNet]):
    def matrices(self) -> list[list[Linear]]:
        return self.linears("gate query key value", "output")

    def add(self, to: LayerTarget, packed: Matrices) -> None:
        body = self.body
        to.stack.add_linear_attention(
            self.path,
            _shape(body, (0, math.inf)),
            input=next(packed),
            rates=self.unrounded(to, "step strength"),
            convolution=_convolution(self.stored, body.recurrent_state(), order=[0, 1, 2]),
            step_bias=self.vector("step_bias"),
            decay_log=self.vector("decay_log"),
            skip=[],
            norms=[self.norm("output_norm", body.norm)] * body.value_heads,
            output=next(packed),
            last=to.is_last,
        )


class Mamba2Builder(BlockBuilder[Mamba2]):
    def matrices(self) -> list[list[Linear]]:
        return self.linears("gate query key value", "step", "output")

    def add(self, to: LayerTarget, packed: Matrices) -> None:
        body = self.body
        groups = widen(self.stored.tensors["output_norm"].read()).reshape(-1, body.norm.size)
        to.stack.add_linear_attention(
            self.path,
            _shape(body, body.step_limits),
            input=next(packed),
            rates=next(packed),
            convolution=_convolution(self.stored, body.recurrent_state(), order=[2, 1, 0]),
            step_bias=self.vector("step_bias"),
            decay_log=self.vector("decay_log"),
            skip=self.vector("skip"),
            norms=[_native.Norm(each, body.norm.eps) for each in groups],
            output=next(packed),
            last=to.is_last,
        )
