"""The metadata keys that most architectures share, as pydantic fields.

A field's alias is its GGUF key, less the architecture's name. One made by `key` goes into the config as it
is, under the field's name. One made by `source` is for working out the config's keys.
"""

import math
from collections.abc import Sequence
from contextlib import suppress
from typing import Annotated, Any, ClassVar, Literal, TypeVar

import numpy as np
from pydantic import BeforeValidator, Field

from baton.model.config.family import MOST, BoundedCount
from baton.model.fields import BadField, Count, JsonFields, Positive, Whole

T = TypeVar("T")
WINDOW_PATTERN = "attention.sliding_window_pattern"
SIGMOID = 2  # as `expert_gating_func` numbers it


def key(name: str, default: Any = ...) -> Any:
    return Field(default, validation_alias=name)


def source(name: str, default: Any = ...) -> Any:
    return Field(default, validation_alias=name, exclude=True)


def as_written(value: object) -> object:
    """A float32 becomes the shortest decimal that gives it, which is what the model's own config said."""
    with suppress(FloatingPointError), np.errstate(over="raise"):
        if isinstance(value, float) and float(np.float32(value)) == value:
            return float(str(np.float32(value)))
    return value


def _uniform(value: object) -> object:
    """A list has an entry for each layer, which is 0 where the layer has no such part.

    One whose other entries differ stays a list, and so is refused.
    """
    if not isinstance(value, list):
        return value
    given = [each for each in value if each] or [0]
    return given[0] if given.count(given[0]) == len(given) else value


def _listed(value: object) -> object:
    return value if isinstance(value, list) else [value]


def _only(*, lists: bool) -> BeforeValidator:
    return BeforeValidator(lambda value: value if isinstance(value, list) == lists else None)


Uniform = Annotated[T, BeforeValidator(_uniform)]
ByLayer = Annotated[list[T], BeforeValidator(_listed)]  # a single entry stands for every layer
Flag = Annotated[bool, Field(strict=False)]  # some writers store 0 and 1
Factor = Annotated[float, Field(ge=0, lt=1e30)]  # 0 is as if it were absent


class SizeKeys(JsonFields):
    block_count: BoundedCount = source("block_count")
    predictor_layers: Whole = source("nextn_predict_layers", 0)  # the last ones; they predict further tokens
    max_position_embeddings: Count = key("context_length")
    hidden_size: Count = key("embedding_length")
    intermediate_size: Uniform[Whole] = key("feed_forward_length", 0)
    num_attention_heads: Uniform[Count] = key("attention.head_count")
    num_key_value_heads: Uniform[Whole] | None = key("attention.head_count_kv", None)
    kv_heads_by_layer: ByLayer[Whole] = source("attention.head_count_kv", [1])
    key_length: BoundedCount | None = source("attention.key_length", None)
    value_length: BoundedCount | None = source("attention.value_length", None)
    rms_norm_eps: Positive = key("attention.layer_norm_rms_epsilon")

    @property
    def layers(self) -> range:
        if (count := self.block_count - self.predictor_layers) < 1:
            expected = f"less than block_count ({self.block_count})"
            raise BadField.wrong("nextn_predict_layers", self.predictor_layers, expected)
        return range(count)

    @property
    def head_dim(self) -> int:
        width = self.key_length or self.hidden_size // self.num_attention_heads
        if not 0 < width <= MOST:
            raise BadField.wrong("attention.key_length", width, f"from 1 to {MOST}")
        if self.value_length not in (None, width):
            advice = f"Values must be as wide as keys ({width})."
            raise BadField.unsupported("attention.value_length", self.value_length, advice)
        return width

    def each_layer(self, name: str, entries: Sequence[T]) -> list[T]:
        """The value of the key `name` in each layer."""
        if len(entries) not in (1, len(self.layers), self.block_count):
            raise BadField.wrong(name, entries, f"a list of {self.block_count} entries, one a layer")
        return [entries[layer % len(entries)] for layer in self.layers]

    def attends(self) -> list[bool]:
        """In a hybrid, a layer without attention has no KV heads."""
        return list(map(bool, self.each_layer("attention.head_count_kv", self.kv_heads_by_layer)))


class RopeKeys(SizeKeys):
    PARTIAL_ROPE: ClassVar[bool] = False  # whether rope may turn only a head's first channels

    rope_theta: Annotated[Positive, Field(gt=1)] = source("rope.freq_base", 10000.0)
    rope_width: BoundedCount | None = source("rope.dimension_count", None)
    rope_type: Literal["none", "linear", "yarn", "longrope"] = source("rope.scaling.type", "linear")
    rope_factor: Factor = source("rope.scaling.factor", 0.0)
    older_rope_factor: Factor = source("rope.scale_linear", 0.0)
    rope_gain: Positive = source("rope.scaling.attn_factor", 1.0)
    original_context: Whole = source("rope.scaling.original_context_length", 0)
    beta_fast: Positive | None = source("rope.scaling.yarn_beta_fast", None)
    beta_slow: Positive | None = source("rope.scaling.yarn_beta_slow", None)
    yarn_truncate: bool = source("rope.scaling.yarn_truncate", True)
    yarn_magnitude: Positive | None = source("rope.scaling.yarn_attn_factor", None)
    yarn_log_multiplier: Factor = source("rope.scaling.yarn_log_multiplier", 0.0)

    def rope(self) -> dict[str, Any]:
        """As a config's `rope_parameters`. Scaling that the file keeps in tensors is left out."""
        table: dict[str, Any] = {"rope_type": "default", "rope_theta": self.rope_theta, **self._rope_share()}
        factor = self.rope_factor or self.older_rope_factor
        if factor and self.rope_type in ("linear", "yarn"):
            table |= {"rope_type": self.rope_type, "factor": factor}
        if table["rope_type"] == "yarn":
            table |= {
                "original_max_position_embeddings": self.original_context or self.max_position_embeddings,
                "beta_fast": self.beta_fast,
                "beta_slow": self.beta_slow,
                "truncate": self.yarn_truncate,
                "attention_factor": self.yarn_magnitude,
                **self.yarn_scales(),
            }
        return {name: value for name, value in table.items() if value is not None}

    def yarn_scales(self) -> dict[str, float]:
        return {"mscale": 1.0, "mscale_all_dim": self.yarn_log_multiplier}

    def _rope_share(self) -> dict[str, float]:
        whole = self.head_dim
        turned = self.rope_width or whole
        if turned % 2 or turned > whole or (turned < whole and not self.PARTIAL_ROPE):
            expected = "an even number, and " + ("at most " if self.PARTIAL_ROPE else "")
            raise BadField.wrong("rope.dimension_count", turned, f"{expected}the width of a head ({whole})")
        # The family rounds the share's channels down, so it must not fall short.
        return {"partial_rotary_factor": min(math.nextafter(turned / whole, 2), 1.0)}


class WindowKeys(SizeKeys):
    sliding_window: Whole = key("attention.sliding_window", 0)
    # The pattern is a flag for each layer, or else a period whose last layer is full. 0 has none full.
    window_flags: Annotated[list[Flag] | None, _only(lists=True)] = source(WINDOW_PATTERN, None)
    window_period: Annotated[Whole | None, _only(lists=False)] = source(WINDOW_PATTERN, None)

    def slides(self, usual_period: int) -> list[bool]:
        if self.window_flags is not None:
            return self.each_layer(WINDOW_PATTERN, self.window_flags)
        period = usual_period if self.window_period is None else self.window_period
        return [not period or (layer + 1) % period != 0 for layer in self.layers]


class ExpertKeys(SizeKeys):
    num_experts: Annotated[Whole, Field(le=MOST)] = key("expert_count", 0)
    num_experts_per_tok: Uniform[Whole] = key("expert_used_count", 0)


class RouterKeys(ExpertKeys):
    """For architectures with DeepSeek's router."""

    moe_intermediate_size: Uniform[Count] = key("expert_feed_forward_length")
    group_count: Whole = source("expert_group_count", 0)
    kept_group_count: Whole = source("expert_group_used_count", 0)
    norm_topk_prob: bool = key("expert_weights_norm", False)
    routed_gain: Factor = source("expert_weights_scale", 0.0)
    gating: Whole = source("expert_gating_func", 0)

    def routing(self) -> dict[str, Any]:
        if self.gating not in (0, SIGMOID):
            advice = f"The router's scores must be sigmoids ({SIGMOID})."
            raise BadField.unsupported("expert_gating_func", self.gating, advice)
        return {
            "n_routed_experts": self.num_experts or 1,
            "n_group": self.group_count or 1,
            "topk_group": self.kept_group_count or 1,
            "routed_scaling_factor": self.routed_gain or 1.0,
        }


class RecurrentKeys(SizeKeys):
    """For architectures with Mamba-2 or Gated DeltaNet. A file with no such layers may lack them."""

    conv_taps: Whole = source("ssm.conv_kernel", 0)
    state_size: Whole = source("ssm.state_size", 0)
    key_heads: Whole = source("ssm.group_count", 0)
    value_heads: Whole = source("ssm.time_step_rank", 0)
    inner_size: Whole = source("ssm.inner_size", 0)

    def recurrent_sizes(self) -> tuple[int, int, int, int, int]:
        """Key heads, value heads, the width of each kind, and the convolution's taps."""
        heads, inner = self.value_heads, self.inner_size
        bounded = {"conv_kernel": self.conv_taps, "state_size": self.state_size, "time_step_rank": heads}
        for name, size in bounded.items():
            if not 0 < size <= MOST:
                raise BadField.wrong(f"ssm.{name}", size or None, f"from 1 to {MOST}")
        if not self.key_heads or heads % self.key_heads:
            expected = f"a divisor of ssm.time_step_rank ({heads})"
            raise BadField.wrong("ssm.group_count", self.key_heads or None, expected)
        if inner % heads or not 0 < inner // heads <= MOST:
            expected = f"from 1 to {MOST} times ssm.time_step_rank ({heads})"
            raise BadField.wrong("ssm.inner_size", inner or None, expected)
        return self.key_heads, heads, self.state_size, inner // heads, self.conv_taps
