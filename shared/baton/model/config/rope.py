"""Rope frequencies from a config, in either of its styles (`rope_scaling`, `rope_parameters`).

The arithmetic is decimal, which is specified digit for digit, and each result is rounded to a float once.
A host's libm therefore has no say in any bit.
"""

import math
from decimal import ROUND_HALF_EVEN, Context, Decimal, localcontext
from typing import Annotated, Any

from pydantic import Field

from baton.model.blocks import Rope
from baton.model.fields import BadField, Count, JsonFields, Positive, Whole

EXACT = Context(prec=40, rounding=ROUND_HALF_EVEN)
TURN = Decimal("6.283185307179586476925286766559005768394")  # 2π

USUAL_KINDS = ("default", "linear", "llama3", "yarn")
FULL, SLIDING = "full_attention", "sliding_attention"


class RopeFields(JsonFields):
    rope_type: str | None = None
    rope_theta: Annotated[Positive, Field(gt=1)] = 10000.0
    partial_rotary_factor: Positive = 1.0
    original_max_position_embeddings: Whole
    factor: Positive | None = None
    low_freq_factor: float | None = None
    high_freq_factor: float | None = None
    beta_fast: Positive = 32.0
    beta_slow: Positive = 1.0
    truncate: bool = True
    attention_factor: Positive | None = None
    mscale: Annotated[float, Field(ge=0, lt=1e30)] = 0.0
    mscale_all_dim: Annotated[float, Field(ge=0, lt=1e30)] = 0.0
    short_factor: list[Positive] | None = None
    long_factor: list[Positive] | None = None

    def required(self, key: str, above: float = 0) -> Decimal:
        if (value := getattr(self, key)) is None or not above < value < 1e30:
            raise BadField.wrong(key, value, f"a number above {above:g} and below 1e30")
        return Decimal(value)


class RopeConfig(JsonFields):
    """The keys at a config's top level that bear on rope."""

    max_position_embeddings: Count
    rope_scaling: dict[str, Any] = Field(default_factory=dict)
    rope_parameters: dict[str, Any] = Field(default_factory=dict)
    rope_theta: Any = None
    partial_rotary_factor: Any = None
    original_max_position_embeddings: Any = None

    def rope_fields(self, given: dict[str, Any] | None = None) -> RopeFields:
        """`given` stands for the config's own table, where each kind of layer has one."""
        if given is None:
            given = self.rope_scaling or self.rope_parameters
        for key, value in given.items():
            if isinstance(value, dict) or key == "mrope_section":
                raise BadField.unsupported(key, value, "Every layer must use the same one-dimensional rope.")
        values = {
            "rope_theta": self.rope_parameters.get("rope_theta"),
            "rope_type": given.get("type"),
            "original_max_position_embeddings": self.max_position_embeddings,
        }
        values |= self.model_dump(include={"rope_theta", "partial_rotary_factor"}, exclude_none=True)
        values |= {key: value for key, value in given.items() if value is not None}
        values |= self.model_dump(include={"original_max_position_embeddings"}, exclude_none=True)
        return RopeFields.model_validate(values)

    def rope_table(self, kind: str) -> dict[str, Any]:
        """The part of `rope_parameters` for one kind of layer."""
        tables = self.rope_parameters
        if tables.keys() - {FULL, SLIDING} or not isinstance(table := tables.get(kind) or {}, dict):
            raise BadField.wrong("rope_parameters", tables, f"an object each for {FULL} and {SLIDING}")
        return table


def attention_scale(head_dim: float) -> float:
    with localcontext(EXACT):
        return float(1 / Decimal(head_dim).sqrt())


def yarn_attention_scale(head_dim: int, rope: RopeFields) -> float:
    """DeepSeek's: the scores grow with the scaling factor, in the channels that rope leaves alone too."""
    with localcontext(EXACT):
        scaled = rope.rope_type not in (None, "default") and rope.mscale_all_dim
        growth = max(rope.required("factor").ln(), Decimal(0)) / 10 if scaled else 0
        return float((1 + growth * Decimal(rope.mscale_all_dim)) ** 2 / Decimal(head_dim).sqrt())


def read_rope(
    rope: RopeFields, context: int, head_dim: int, kinds: tuple[str, ...] = USUAL_KINDS, partial: bool = False
) -> tuple[Rope, int]:
    """The rope, and the context that it reaches: YaRN extends the one in the config.

    `kinds` are the family's types of rope, and `partial` is whether it may turn only a head's first channels.
    """
    kind, share = rope.rope_type or "default", rope.partial_rotary_factor
    if share != 1 and not partial and kind != "proportional":
        raise BadField.unsupported("partial_rotary_factor", share, "Rope must cover the whole head.")
    if share > 1 or (turned := int(head_dim * share)) % 2 or not turned:
        expected = f"a share of a head's {head_dim} channels that is an even number of them"
        raise BadField.wrong("partial_rotary_factor", share, expected)
    if rope.rope_type is None and rope.factor is not None:
        raise BadField.wrong("rope_type", None, "given with a scaling factor")
    if kind not in kinds:
        raise BadField.unsupported("rope_type", kind, f"Baton has {', '.join(kinds[:-1])} and {kinds[-1]}.")

    # A proportional rope spreads its pairs over the whole head, and leaves the slow ones still.
    pairs = (head_dim if kind == "proportional" else turned) // 2
    with localcontext(EXACT):
        log_theta = Decimal(rope.rope_theta).ln()
        frequencies = [(-log_theta * pair / pairs).exp() for pair in range(turned // 2)]
        if kind == "longrope":
            return _long_rope(rope, context, frequencies), context
        factor = magnitude = Decimal(1)
        # Every scaling slows each frequency by `factor` to some degree: 0 is not at all, 1 is fully.
        degrees = [Decimal(kind != "default")] * len(frequencies)
        match kind:
            case "linear":
                factor = rope.required("factor")
            case "proportional":
                factor = Decimal(rope.factor or 1)
            case "llama3":
                factor, degrees = rope.required("factor"), _llama3_degrees(rope, frequencies)
            case "yarn":
                original = int(rope.required("original_max_position_embeddings"))
                factor = Decimal(rope.factor or context / original)
                degrees = _yarn_degrees(rope, len(frequencies), log_theta)
                magnitude = _yarn_magnitude(rope, factor)
                context = max(context, min(int(original * factor), 2**31 - 1))
        scaled = (f * (1 - degree + degree / factor) for f, degree in zip(frequencies, degrees, strict=True))
        still = (0.0,) * (pairs - len(frequencies))
        return Rope((*map(float, scaled), *still), float(magnitude)), context


def _long_rope(rope: RopeFields, context: int, frequencies: list[Decimal]) -> Rope:
    """The config's context chooses the factors. Were it the sequence's length, chunks would change bits."""
    original = rope.required("original_max_position_embeddings", above=1)
    key = "long_factor" if context > original else "short_factor"
    if len(divisors := getattr(rope, key) or ()) != len(frequencies):
        raise BadField.wrong(key, getattr(rope, key), f"a list of {len(frequencies)} numbers, one a pair")
    factor = Decimal(rope.factor) if rope.factor else context / original
    magnitude = rope.attention_factor or (1 + max(factor.ln(), Decimal(0)) / original.ln()).sqrt()
    scaled = (each / Decimal(divisor) for each, divisor in zip(frequencies, divisors, strict=True))
    return Rope(tuple(map(float, scaled)), float(magnitude))


def _clamped(value: Decimal) -> Decimal:
    return min(max(value, Decimal(0)), Decimal(1))


def _llama3_degrees(rope: RopeFields, frequencies: list[Decimal]) -> list[Decimal]:
    """A ramp over the number of turns that a pair makes in the original context."""
    few = rope.required("low_freq_factor")
    many = rope.required("high_freq_factor", above=float(few))
    original = rope.required("original_max_position_embeddings")
    return [_clamped((many - frequency * original / TURN) / (many - few)) for frequency in frequencies]


def _yarn_degrees(rope: RopeFields, pairs: int, log_theta: Decimal) -> list[Decimal]:
    """A ramp over the pair's index, from the pair that makes `beta_fast` turns to the one of `beta_slow`."""
    original = rope.original_max_position_embeddings
    start, end = (
        pairs * (original / (TURN * Decimal(turns))).ln() / log_theta
        for turns in (rope.beta_fast, rope.beta_slow)
    )
    if rope.truncate:
        start, end = Decimal(math.floor(start)), Decimal(math.ceil(end))
    start, end = max(start, Decimal(0)), min(end, Decimal(2 * pairs - 1))
    return [_clamped((pair - start) / (end - start or Decimal("0.001"))) for pair in range(pairs)]


def _yarn_magnitude(rope: RopeFields, factor: Decimal) -> Decimal:
    if rope.attention_factor is not None:
        return Decimal(rope.attention_factor)
    growth = max(factor.ln(), Decimal(0)) / 10
    if rope.mscale and rope.mscale_all_dim:
        return (1 + growth * Decimal(rope.mscale)) / (1 + growth * Decimal(rope.mscale_all_dim))
    return 1 + growth
