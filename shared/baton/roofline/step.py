"""How long a step of decoding takes, and so how fast each user's tokens come.

Products and attention each take the longer of their reading and their arithmetic. Latencies and links add to
that. A pipeline divides its users among the steps in flight, and each of those reads the weights for itself.
"""

import math
from dataclasses import dataclass, replace

from baton.roofline.layout import ChipLayout, Scenario
from baton.roofline.work import CostTerms

ACTIVATION_BYTES = {"cpu": 4, "gpu": 2, "sram": 2}


@dataclass(frozen=True)
class StepCost:
    """Seconds for one step to pass through every stage."""

    weights: float  # reading them
    products: float  # multiplying by them
    kv: float  # reading it, and reading and writing recurrent state
    attention: float  # and recurrences
    latency: float  # of the step, its layers and its rows
    reduces: float  # within tensor splits
    hops: float  # between stages
    overlap: float

    @property
    def busy(self) -> float:
        products, attention = self._both(self.weights, self.products), self._both(self.kv, self.attention)
        return products + attention + self.latency + self.reduces

    @property
    def bound(self) -> str:
        """What takes the most time."""
        parts = {
            "weights": self.weights,
            "arithmetic": max(self.products, self.attention),
            "kv": self.kv,
            "latency": self.latency,
            "links": self.reduces + self.hops,
        }
        return max(parts, key=parts.__getitem__)

    def _both(self, reading: float, arithmetic: float) -> float:
        longer, shorter = max(reading, arithmetic), min(reading, arithmetic)
        return float(longer * (1 + (shorter / longer) ** self.overlap) ** (1 / self.overlap))


@dataclass(frozen=True)
class DecodeSpeed:
    batch: int
    in_flight: int  # steps
    step: StepCost
    seconds: float  # from one of a user's steps to the next
    per_user: float  # tokens/s

    @property
    def total(self) -> float:
        return self.per_user * self.batch


def rows_a_user(scenario: Scenario) -> float:
    """In each step: the last token, the guesses, and a share of some prompt."""
    return 1 + scenario.guesses + scenario.prefill * scenario.tokens_a_step


def hop_bytes(scenario: Scenario) -> int:
    """What one row sends from a stage to the next."""
    return scenario.model.spec.carried * ACTIVATION_BYTES[scenario.hardware.kind]


def reduce_bytes(scenario: Scenario, tensor: int) -> float:
    """What one row has each chip of a tensor split send in one layer: two ring all-reduces."""
    return (
        2 * 2 * (tensor - 1) / tensor * scenario.model.spec.hidden * ACTIVATION_BYTES[scenario.hardware.kind]
    )


def step(scenario: Scenario, layout: ChipLayout, users: float) -> StepCost:
    model, hardware, precision = scenario.model, scenario.hardware, scenario.precision
    constants, layers, tensor = hardware.constants, len(model.spec.layers), layout.tensor
    rows, wanted = users * rows_a_user(scenario), users * (1 + scenario.guesses)
    # Attention is counted in operations here, where the batcher counts positions.
    attended = wanted * model.attention_flops(scenario.context)
    if scenario.prefill:
        # The mean context is a prompt and half a reply, and a prompt's rows see half of it.
        prompt = scenario.context * scenario.prefill / (scenario.prefill + 0.5)
        attended += (rows - wanted) * model.attention_flops(prompt / 2)

    def multiply(weights: float, weight_format: str) -> float:
        return 2 * weights / (tensor * hardware.ops_per_second(weight_format))

    experts = multiply(model.weights.chosen, precision.experts)
    products = CostTerms(
        row=multiply(model.weights.dense, precision.dense) + experts,
        wanted=multiply(model.head, precision.head),
    )
    attention = CostTerms(attended=multiply(1 / 2, "bf16"))
    layer = constants.layer_seconds * model.spec.hidden / (constants.layer_width or model.spec.hidden)
    latency = CostTerms(constants.step_seconds + layers * layer, constants.row_seconds)
    link = hardware.link_bytes_per_second
    reduces = CostTerms(
        layers * 2 * constants.reduce_seconds * math.log2(tensor),
        layers * reduce_bytes(scenario, tensor) / link,
    )
    # The last hop carries only tokens, back to the first stage.
    hops = CostTerms(
        layout.stages * constants.hop_seconds if layout.stages > 1 else 0.0,
        (layout.stages - 1) * hop_bytes(scenario) / link,
    )
    work, bandwidth = (rows, attended, wanted), tensor * hardware.bytes_per_second
    read = precision.packed() if hardware.kind == "cpu" else precision
    return StepCost(
        weights=model.read_bytes(read, rows) / bandwidth,
        products=products.seconds(*work),
        kv=users * scenario.moved_bytes / bandwidth,
        attention=attention.seconds(*work),
        latency=latency.seconds(*work),
        reduces=reduces.seconds(*work),
        hops=hops.seconds(*work),
        overlap=constants.overlap,
    )


def speed(scenario: Scenario, layout: ChipLayout, batch: int) -> DecodeSpeed:
    """With the best number of steps in flight. Memory is not checked."""
    layers = len(scenario.model.spec.layers)
    longest = scenario.model.longest_stage(layout.stages)  # which the others wait for
    drafting = 0.0
    if scenario.guesses and scenario.guess_cost:
        plain = replace(scenario, prefill=0, guesses=0)
        drafting = scenario.guesses * scenario.guess_cost * speed(plain, layout, 1).seconds

    def with_steps(in_flight: int) -> DecodeSpeed:
        one = step(scenario, layout, batch / in_flight)
        seconds = max(one.busy + one.hops + drafting, in_flight * one.busy * longest / layers)
        return DecodeSpeed(batch, in_flight, one, seconds, scenario.tokens_a_step / seconds)

    # With fewer, a step is larger and stages idle. With more, steps only queue at the longest stage.
    counts = range(min(batch, layers // longest), min(batch, layout.stages) + 1)
    return min(map(with_steps, counts), key=lambda found: found.seconds)
