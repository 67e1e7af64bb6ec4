"""The bodies whose memory of a sequence has a fixed size. Each is defined row by row, in float32.

Each has a causal convolution over its own channels: `conv` has a channel's `taps` weights, the last of which
meets the row itself. Rows before position 0 are zeros.
"""

import math
from dataclasses import dataclass

from baton.model.blocks import Body, RecurrentState, RmsNorm, Weight, projections, vectors


def _convolution(state: RecurrentState, biased: tuple[str, ...]) -> dict[str, Weight]:
    taps = {"conv": Weight((state.channels, 1, state.taps))}
    return taps | vectors(state.channels, **{"conv.bias": "conv" in biased})


@dataclass(frozen=True)
class ShortConv(Body):
    """output(output_gate(x) * conv(input_gate(x) * input(x)))"""

    hidden: int
    taps: int
    biased: tuple[str, ...] = ()  # the roles that have a bias

    def weights(self) -> dict[str, Weight]:
        shapes = dict.fromkeys(("input_gate", "output_gate", "input", "output"), (self.hidden, self.hidden))
        matrices = projections(shapes, tuple(role for role in self.biased if role in shapes))
        return matrices | _convolution(self.recurrent_state(), self.biased)

    def recurrent_state(self) -> RecurrentState:
        return RecurrentState((self.hidden,), self.taps)

    def flops(self, context: float) -> float:
        return 2 * self.hidden * (self.taps + 1)

    def activations(self) -> int:
        return 5 * self.hidden


@dataclass(frozen=True)
class HeadRecurrent(Body):
    """What the two bodies with a matrix for each head have in common."""

    hidden: int
    key_heads: int
    value_heads: int
    key_dim: int
    value_dim: int
    taps: int
    norm: RmsNorm

    @property
    def keys(self) -> int:
        """The channels of all heads' keys, or of their queries."""
        return self.key_heads * self.key_dim

    @property
    def values(self) -> int:
        return self.value_heads * self.value_dim

    def activations(self) -> int:
        return 2 * (2 * self.keys + self.values) + 3 * self.values


@dataclass(frozen=True)
class GatedDeltaNet(HeadRecurrent):
    """Linear attention, where each value head has a matrix S of [key_dim, value_dim].

    q, k, v = silu(conv(query(x), key(x), value(x))), joined in that order. Each head's q and k are divided
    by sqrt(their sum of squares + 1e-6), and q also by sqrt(key_dim). Consecutive value heads share them.

        S *= exp(-exp(decay_log) * softplus(step(x) + step_bias))
        S += outer(k, sigmoid(strength(x)) * (v - k @ S))

    The result is output(norm(q @ S) * silu(gate(x))). Each head is normed alone, and all by `output_norm`.
    """

    tiled: bool = False  # value head h has key head h % key_heads instead

    def weights(self) -> dict[str, Weight]:
        keys, values = self.keys, self.values
        outputs = {"query": keys, "key": keys, "value": values, "gate": values}
        shapes = {role: (size, self.hidden) for role, size in outputs.items()}
        return (
            projections(shapes | {"output": (self.hidden, values)})
            | dict.fromkeys(("step", "strength"), Weight((self.value_heads, self.hidden)))
            | _convolution(self.recurrent_state(), ())
            | vectors(self.value_heads, step_bias=True, decay_log=True)
            | vectors(self.value_dim, output_norm=True)
        )

    def recurrent_state(self) -> RecurrentState:
        keys, values = self.keys, self.values
        return RecurrentState((keys, keys, values), self.taps, self.value_heads, self.key_dim, self.value_dim)

    def flops(self, context: float) -> float:
        return 7 * self.value_heads * self.key_dim * self.value_dim


@dataclass(frozen=True)
class Mamba2(HeadRecurrent):
    """A state-space layer, where each head has a matrix S of [key_dim, value_dim].

    v, k, q = silu(conv(value(x), key(x), query(x))), joined in that order; the papers call them x, B and C.
    Consecutive value heads share a key head. With dt = softplus(step(x) + step_bias), within `step_limits`:

        S = S * exp(-exp(decay_log) * dt) + outer(k, dt * v)

    The result is output(norm((q @ S + skip * v) * silu(gate(x)))). The norm takes `norm.size` channels at a
    time, and `output_norm` has a weight for every channel.
    """

    biased: tuple[str, ...] = ()
    step_limits: tuple[float, float] = (0.0, math.inf)

    def weights(self) -> dict[str, Weight]:
        keys, values = self.keys, self.values
        outputs = {"gate": values, "value": values, "key": keys, "query": keys, "step": self.value_heads}
        shapes = {role: (size, self.hidden) for role, size in outputs.items()}
        shapes["output"] = self.hidden, values
        return (
            projections(shapes, tuple(role for role in self.biased if role in shapes))
            | _convolution(self.recurrent_state(), self.biased)
            | vectors(self.value_heads, step_bias=True, decay_log=True, skip=True)
            | vectors(values, output_norm=True)
        )

    def recurrent_state(self) -> RecurrentState:
        keys, values = self.keys, self.values
        return RecurrentState((values, keys, keys), self.taps, self.value_heads, self.key_dim, self.value_dim)

    def flops(self, context: float) -> float:
        return 5 * self.value_heads * self.key_dim * self.value_dim
