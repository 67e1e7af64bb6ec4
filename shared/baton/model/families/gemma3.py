"""Gemma 3: norms on both sides of each block, GELU gates, and sliding layers with a rope of their own.

EmbeddingGemma is the same, with attention in both directions.
"""

import math
from dataclasses import replace
from functools import cached_property
from typing import Any, ClassVar

from baton.model.blocks import Attention, Block, Body, Mlp, RmsNorm, Rope
from baton.model.config.family import QKV, Family, Multimodal, WindowFields, rope_width
from baton.model.config.rope import FULL, SLIDING, RopeFields, attention_scale, read_rope
from baton.model.config.tensor_names import ATTENTION, projections
from baton.model.encoder import BidirectionalAttention
from baton.model.fields import BadField, Count, Positive
from baton.model.spec import Layer, ModelSpec

GEMMA_ATTENTION = ATTENTION | {"post_attention_layernorm.weight": "after_norm"}
GEMMA_NORMS = {"pre_feedforward_layernorm.weight": "norm", "post_feedforward_layernorm.weight": "after_norm"}
GEMMA_MLP = GEMMA_NORMS | projections(gate="mlp.gate_proj", up="mlp.up_proj", down="mlp.down_proj")


class Gemma(Family, WindowFields):
    """What Gemma 3 and 4 share."""

    DEFAULTS: ClassVar[dict[str, Any]] = {
        "hidden_size": 2304,
        "intermediate_size": 9216,
        "num_attention_heads": 8,
        "num_key_value_heads": 4,
        "head_dim": 256,
        "max_position_embeddings": 131072,
        "tie_word_embeddings": True,
    }
    NAMINGS = {Attention: [GEMMA_ATTENTION], Mlp: [GEMMA_MLP]}
    FIXED_OPTIONS = {
        key: option
        for key, option in Family.FIXED_OPTIONS.items()
        if key not in ("hidden_act", "final_logit_softcapping")
    } | {"hidden_activation": (("gelu_pytorch_tanh",), "The activation must be gelu_pytorch_tanh.")}

    attention_bias: bool = False
    final_logit_softcapping: Positive | None = None

    def spec(self) -> ModelSpec:
        gain, cap = math.sqrt(self.hidden_size), self.final_logit_softcapping or 0.0
        return replace(super().spec(), embedding_gain=gain, logit_cap=cap)

    def layer(self, layer: int) -> Layer:
        bodies = self.mixer(layer), self.feed_forward(layer)
        return tuple(Block(body, self.norm, after=self.norm) for body in bodies)

    def feed_forward(self, layer: int) -> Body:
        return Mlp(self.hidden_size, self.intermediate_size, activation="gelu")

    @property
    def biased(self) -> tuple[str, ...]:
        return (*QKV, "output") if self.attention_bias else ()


class Gemma3(Gemma):
    TYPE, ARCHITECTURE = "gemma3_text", "Gemma3ForCausalLM"
    DEFAULTS = Gemma.DEFAULTS | {"vocab_size": 262208, "num_hidden_layers": 26, "sliding_window": 4096}

    query_pre_attn_scalar: Positive = 256.0
    sliding_window_pattern: Count = 6
    rope_local_base_freq: Any = 10000.0

    @classmethod
    def for_pooling(cls, values: dict[str, Any]) -> type[Family]:
        return EmbeddingGemma if values.get("use_bidirectional_attention") is True else cls

    @property
    def norm(self) -> RmsNorm:
        return replace(super().norm, offset=1.0)

    def attention(self, layer: int) -> Attention:
        window = self.window(layer, usually_slides=(layer + 1) % self.sliding_window_pattern != 0)
        attention = super().attention(layer)
        return replace(
            attention,
            scale=attention_scale(self.query_pre_attn_scalar),
            rope=self._sliding_rope if window else attention.rope,
            window=window,
            head_norm=replace(self.norm, size=self.head_size),
            biased=self.biased,
        )

    def rope_fields(self, given: dict[str, Any] | None = None) -> RopeFields:
        usual = {"rope_theta": self.rope_theta or 1e6}
        return super().rope_fields(given or usual | self.rope_table(FULL) | self.rope_scaling)

    @cached_property
    def _sliding_rope(self) -> Rope:
        fields = self.rope_fields({"rope_theta": self.rope_local_base_freq} | self.rope_table(SLIDING))
        return read_rope(fields, self.max_position_embeddings, rope_width(self.head_size))[0]


class EmbeddingGemma(Gemma3):
    NAMINGS = {BidirectionalAttention: [GEMMA_ATTENTION], Mlp: [GEMMA_MLP]}
    FIXED_OPTIONS = Gemma3.FIXED_OPTIONS | {"use_bidirectional_attention": ((True,), "")}

    def mixer(self, layer: int) -> Body:
        own = self.attention(layer)
        if own.window == 1:
            raise BadField.wrong("sliding_window", 1, "at least 2, since half of it lies on each side")
        sizes = own.hidden, own.heads, own.kv_heads, own.head_dim
        return BidirectionalAttention(*sizes, own.scale, own.rope, own.window // 2, own.head_norm, own.biased)


GEMMA3 = Multimodal("gemma3", "Gemma3ForConditionalGeneration", (Gemma3.TYPE,))
