"""LFM2, dense or with experts: short convolutions, with attention in some layers.

LFM3 adds sliding layers with a rope of their own, a gate for each head, and norms after the blocks.
"""

from dataclasses import replace
from functools import cached_property
from typing import Any, ClassVar, Literal

from pydantic import AliasChoices, Field

from baton.model.blocks import Attention, Body, Experts, Mlp, RmsNorm, Rope, SigmoidRouting
from baton.model.config.family import QKV, BoundedCount, ExpertFields, Family, Multimodal, rope_width
from baton.model.config.rope import FULL, SLIDING, USUAL_KINDS, RopeFields, read_rope
from baton.model.config.tensor_names import ATTENTION, projections
from baton.model.fields import BadField, Count, Positive, Whole
from baton.model.recurrent import ShortConv
from baton.model.spec import Layer

OPERATOR_NORMS = {"operator_norm.weight": "norm", "post_operator_norm.weight": "after_norm"}
FFN_NORMS = {"ffn_norm.weight": "norm", "post_ffn_norm.weight": "after_norm"}
CONVOLUTION = OPERATOR_NORMS | {
    "conv.in_proj.weight": "input_gate output_gate input",
    "conv.in_proj.bias": "input_gate.bias output_gate.bias input.bias",
    **projections(conv="conv.conv", output="conv.out_proj"),
}
LFM2_ATTENTION = OPERATOR_NORMS | {
    **projections(query="self_attn.q_proj", key="self_attn.k_proj", value="self_attn.v_proj"),
    "self_attn.out_proj.weight": "output",
    "self_attn.q_layernorm.weight": "query_norm",
    "self_attn.k_layernorm.weight": "key_norm",
}
LFM3_ATTENTION = OPERATOR_NORMS | {name: role for name, role in ATTENTION.items() if role != "norm"}
LFM_MLP = FFN_NORMS | projections(gate="feed_forward.w1", up="feed_forward.w3", down="feed_forward.w2")
ROUTER = FFN_NORMS | {"feed_forward.gate.weight": "router", "feed_forward.expert_bias": "choice_bias"}
SEPARATE = {
    "feed_forward.experts.{}.w1.weight": "gate",
    "feed_forward.experts.{}.w3.weight": "up",
    "feed_forward.experts.{}.w2.weight": "down",
}
STACKED = {"feed_forward.experts.gate_up_proj": "gate up", "feed_forward.experts.down_proj": "down"}
THETA = 1e6
ROUTING_EPS = 1e-6


class Lfm(Family):
    """What all of them share."""

    DEFAULTS: ClassVar[dict[str, Any]] = {
        "max_position_embeddings": 128000,
        "num_key_value_heads": 8,
        "tie_word_embeddings": True,
    }
    FINAL_NORM = "model.embedding_norm.weight"
    NAMINGS = {Attention: [LFM2_ATTENTION], ShortConv: [CONVOLUTION], Mlp: [LFM_MLP]}
    FIXED_OPTIONS = Family.FIXED_OPTIONS | {
        "block_use_swiglu": ((True,), "The MLP must be gated."),
        "use_pos_enc": ((True,), "Attention must have rope."),
    }

    rms_norm_eps: Positive = Field(1e-5, validation_alias=AliasChoices("norm_eps", "rms_norm_eps"))
    tie_word_embeddings: bool = Field(
        False, validation_alias=AliasChoices("tie_embedding", "tie_word_embeddings")
    )
    theta: Positive | None = None  # what the first configs call rope_theta
    conv_bias: bool = False
    conv_taps: BoundedCount = Field(3, validation_alias="conv_L_cache")

    def kind(self, layer: int) -> str:
        """As `layer_types` spells it."""
        raise NotImplementedError

    def mixer(self, layer: int) -> Body:
        if self.kind(layer) != "conv":
            return self.attention(layer)
        biased = ("input_gate", "output_gate", "input", "conv", "output") if self.conv_bias else ()
        return ShortConv(self.hidden_size, self.conv_taps, biased)

    def attention(self, layer: int) -> Attention:
        return replace(super().attention(layer), head_norm=RmsNorm(self.head_size, self.rms_norm_eps))

    def rope_fields(self, given: dict[str, Any] | None = None) -> RopeFields:
        usual = {"rope_theta": self.rope_theta or self.theta or THETA}
        rope = super().rope_fields(
            usual | (self.rope_scaling or self.rope_parameters if given is None else given)
        )
        if self.theta not in (None, rope.rope_theta):
            raise BadField.wrong("theta", self.theta, f"the same as rope_theta ({rope.rope_theta:g})")
        return rope


class Lfm2(Lfm):
    TYPE, ARCHITECTURE = "lfm2", "Lfm2ForCausalLM"
    DEFAULTS = Lfm.DEFAULTS | {"block_ffn_dim_multiplier": 1.0}

    layer_types: list[Literal["conv", "full_attention", "attention"]] | None = None
    full_attn_idxs: list[int] | None = None
    intermediate_size: Count = Field(
        12288, validation_alias=AliasChoices("block_ff_dim", "intermediate_size")
    )
    block_auto_adjust_ff_dim: bool = True
    block_ffn_dim_multiplier: Positive | None = None
    block_multiple_of: Count = 256

    def kind(self, layer: int) -> str:
        if self.layer_types is not None:
            return self.entry("layer_types", self.layer_types, layer)
        return FULL if self.full_attn_idxs is None or layer in self.full_attn_idxs else "conv"

    def feed_forward(self, layer: int) -> Body:
        width = self.intermediate_size
        if self.block_auto_adjust_ff_dim:
            width = 2 * width // 3
            if (multiplier := self.block_ffn_dim_multiplier) is not None:
                width = -(-int(multiplier * width) // self.block_multiple_of) * self.block_multiple_of
        if not 0 < width < 2**31:
            raise BadField.wrong(
                "the width that block_auto_adjust_ff_dim gives", width, "from 1 to 2**31 - 1"
            )
        return Mlp(self.hidden_size, width)


class Lfm2Moe(Lfm, ExpertFields):
    TYPE, ARCHITECTURE = "lfm2_moe", "Lfm2MoeForCausalLM"
    DEFAULTS = Lfm.DEFAULTS | {"num_experts_per_tok": 4}
    NAMINGS = Lfm.NAMINGS | {Experts: [ROUTER | SEPARATE, ROUTER | STACKED]}

    layer_types: list[Literal["conv", "full_attention", "attention"]]
    num_dense_layers: Whole = 2
    moe_intermediate_size: Count = 1792
    use_expert_bias: bool = True
    norm_topk_prob: bool = True
    routed_scaling_factor: Positive = 1.0

    def kind(self, layer: int) -> str:
        return self.entry("layer_types", self.layer_types, layer)

    def feed_forward(self, layer: int) -> Body:
        if layer < self.num_dense_layers:
            return super().feed_forward(layer)
        return replace(
            self.experts(self.expert_count(32), self.moe_intermediate_size, self.norm_topk_prob),
            sigmoid=SigmoidRouting(biased=self.use_expert_bias, eps=ROUTING_EPS),
            routed_gain=self.routed_scaling_factor,
        )


class Lfm3(Lfm):
    TYPE, ARCHITECTURE = "lfm3", "Lfm3ForCausalLM"
    DEFAULTS = Lfm.DEFAULTS | {
        "num_key_value_heads": 4,
        "head_dim": 128,
        "sliding_window": 256,
        "conv_L_cache": 7,
    }
    NAMINGS = Lfm.NAMINGS | {
        Attention: [LFM3_ATTENTION | {f"self_attn.{name}.weight": "gate"} for name in ("gate_proj", "g_proj")]
    }
    FIXED_OPTIONS = Lfm.FIXED_OPTIONS | {
        "rope_scaling": (({},), "Give each kind of layer its scaling in rope_parameters.")
    }
    USUAL_ROPES: ClassVar[dict[str, dict[str, Any]]] = {
        SLIDING: {"rope_theta": 1e4},
        FULL: {"rope_type": "proportional", "rope_theta": THETA, "partial_rotary_factor": 0.5},
    }

    layer_types: list[Literal["conv", "full_attention", "sliding_attention"]] | None = None
    sliding_window: Count | None = None
    use_sandwich_norm: bool = True
    use_attention_gate: bool = True
    attention_bias: bool = False

    def kind(self, layer: int) -> str:
        if self.layer_types is not None:
            return self.entry("layer_types", self.layer_types, layer)
        return (SLIDING, "conv", FULL, "conv")[layer % 4] if layer else "conv"

    def layer(self, layer: int) -> Layer:
        after = self.norm if self.use_sandwich_norm else None
        return tuple(replace(block, after=after) for block in super().layer(layer))

    def attention(self, layer: int) -> Attention:
        attention = replace(
            super().attention(layer),
            biased=(*QKV, "output") if self.attention_bias else (),
            gate="head" if self.use_attention_gate else None,
        )
        if self.kind(layer) == FULL:
            return attention
        if self.sliding_window is None:
            raise BadField.wrong("sliding_window", None, "a number of tokens, since some layers slide")
        return replace(attention, rope=self._sliding_rope, window=self.sliding_window)

    @cached_property
    def rope_and_context(self) -> tuple[Rope, int]:
        return self._read_rope(FULL)

    @cached_property
    def _sliding_rope(self) -> Rope:
        return self._read_rope(SLIDING)[0]

    def _read_rope(self, kind: str) -> tuple[Rope, int]:
        rope = self.rope_fields(self.rope_table(kind) if self.rope_parameters else self.USUAL_ROPES[kind])
        # Released configs say `default` where transformers' own default for LFM3 says `proportional`.
        # Ports of the model compute the latter.
        if rope.partial_rotary_factor != 1 and rope.rope_type in (None, "default") and rope.factor is None:
            rope = rope.model_copy(update={"rope_type": "proportional"})
        kinds = (*USUAL_KINDS, "proportional")
        return read_rope(rope, self.max_position_embeddings, rope_width(self.head_size), kinds)


LFM2_VL = Multimodal("lfm2_vl", "Lfm2VlForConditionalGeneration", (Lfm2.TYPE, Lfm2Moe.TYPE))
LFM3_VL = Multimodal("lfm3_vl", "Lfm3VlForConditionalGeneration", (Lfm3.TYPE,))
