"""Qwen3.5 (also 3.6 and 3.8) and Qwen3-Next: Gated DeltaNet, with gated attention in every few layers."""

from dataclasses import replace
from functools import cached_property
from typing import Any, ClassVar, Literal

from pydantic import Field

from baton.model.blocks import Attention, Body, Experts, Mlp, RmsNorm, Rope
from baton.model.config.family import MOST, QKV, BoundedCount, ExpertFields, Family, Multimodal, rope_width
from baton.model.config.rope import read_rope
from baton.model.config.tensor_names import ATTENTION, SEPARATE_EXPERTS, STACKED_EXPERTS, ByHead
from baton.model.fields import BadField, Count, Whole
from baton.model.recurrent import GatedDeltaNet
from baton.model.spec import TileRules

GATED_ATTENTION = ATTENTION | {
    "self_attn.q_proj.weight": ByHead("query gate"),
    "self_attn.q_proj.bias": ByHead("query.bias gate.bias"),
}
BESIDE_INPUTS = {
    "input_layernorm.weight": "norm",
    "linear_attn.conv1d.weight": "conv",
    "linear_attn.dt_bias": "step_bias",
    "linear_attn.A_log": "decay_log",
    "linear_attn.norm.weight": "output_norm",
    "linear_attn.out_proj.weight": "output",
}
SEPARATE_INPUTS = {
    "linear_attn.in_proj_qkv.weight": "query key value",
    "linear_attn.in_proj_z.weight": "gate",
    "linear_attn.in_proj_b.weight": "strength",
    "linear_attn.in_proj_a.weight": "step",
}
FUSED_INPUTS = {
    "linear_attn.in_proj_qkvz.weight": ByHead("query key value gate"),
    "linear_attn.in_proj_ba.weight": ByHead("strength step"),
}
SHARED_EXPERT = {
    "mlp.shared_expert_gate.weight": "shared_gate",
    **{f"mlp.shared_expert.{role}_proj.weight": f"shared.{role}" for role in ("gate", "up", "down")},
}

PUBLISHED_SECTIONS = [11, 11, 10]  # of M-RoPE


class Qwen35(Family):
    TYPE, ARCHITECTURE = "qwen3_5_text", "Qwen3_5ForCausalLM"
    DEFAULTS: ClassVar[dict[str, Any]] = {
        "max_position_embeddings": 32768,
        "num_key_value_heads": 4,
        "head_dim": 256,
        "partial_rotary_factor": 0.25,
    }
    NAMINGS = Family.NAMINGS | {
        Attention: [GATED_ATTENTION],
        GatedDeltaNet: [BESIDE_INPUTS | SEPARATE_INPUTS],
    }
    FIXED_OPTIONS = Family.FIXED_OPTIONS | {
        "attn_output_gate": ((True,), "This family's attention has a gate."),
        "output_gate_type": (("silu", "swish"), "The gate of Gated DeltaNet must be silu."),
        "use_sliding_window": ((False,), "This family has no sliding layers."),
    }

    attention_bias: bool = False
    layer_types: list[Literal["linear_attention", "full_attention", "mamba", "attention"]] | None = None
    full_attention_interval: Count = 4
    linear_num_key_heads: Count = 16
    linear_num_value_heads: Count = 32
    linear_key_head_dim: BoundedCount = 128
    linear_value_head_dim: BoundedCount = 128
    linear_conv_kernel_dim: BoundedCount = 4

    @property
    def norm(self) -> RmsNorm:
        return replace(super().norm, offset=1.0)

    def mixer(self, layer: int) -> Body:
        attends = (layer + 1) % self.full_attention_interval == 0
        if self.layer_types is not None:
            attends = self.entry("layer_types", self.layer_types, layer) in ("full_attention", "attention")
        return self.attention(layer) if attends else self._delta_net()

    def attention(self, layer: int) -> Attention:
        norm = replace(self.norm, size=self.head_size)
        biased = (*QKV, "gate", "output") if self.attention_bias else ()
        return replace(super().attention(layer), head_norm=norm, biased=biased, gate="channel")

    def _delta_net(self) -> GatedDeltaNet:
        keys, values = self.linear_num_key_heads, self.linear_num_value_heads
        if values % keys:
            raise BadField.wrong(
                "linear_num_key_heads", keys, f"a divisor of linear_num_value_heads ({values})"
            )
        dims = self.linear_key_head_dim, self.linear_value_head_dim
        norm = RmsNorm(self.linear_value_head_dim, self.rms_norm_eps)  # the one that adds no 1
        return GatedDeltaNet(self.hidden_size, keys, values, *dims, self.linear_conv_kernel_dim, norm)

    def tile_rules(self) -> TileRules:
        sections = (self.rope_scaling or self.rope_parameters).get("mrope_section") or PUBLISHED_SECTIONS
        match sections:
            case [int(time), int(rows), int(columns)] if all(0 <= each <= MOST for each in sections):
                return TileRules(rope_sections=(time, rows, columns))
        raise BadField.wrong("mrope_section", sections, "three numbers of pairs: for time, rows and columns")

    @cached_property
    def rope_and_context(self) -> tuple[Rope, int]:
        # Text has one position on all three axes of M-RoPE, so it does not matter which pairs each axis has.
        table = self.rope_scaling or self.rope_parameters
        rope = self.rope_fields({key: value for key, value in table.items() if key != "mrope_section"})
        return read_rope(rope, self.max_position_embeddings, rope_width(self.head_size), partial=True)


class GatedSharedExpert(Qwen35, ExpertFields):
    """What the families with experts share."""

    DEFAULTS = Qwen35.DEFAULTS | {"num_key_value_heads": 2}
    NAMINGS = Qwen35.NAMINGS | {Experts: [STACKED_EXPERTS | SHARED_EXPERT, SEPARATE_EXPERTS | SHARED_EXPERT]}

    moe_intermediate_size: Count = 512
    shared_expert_intermediate_size: Count = 512
    norm_topk_prob: bool = True

    def sparse(self, count: int) -> Experts:
        routed = self.experts(count, self.moe_intermediate_size, self.norm_topk_prob)
        shared = Mlp(self.hidden_size, self.shared_expert_intermediate_size)
        return replace(routed, shared=shared, shared_gate=True)


class Qwen35Moe(GatedSharedExpert):
    TYPE, ARCHITECTURE = "qwen3_5_moe_text", "Qwen3_5MoeForCausalLM"
    DEFAULTS = GatedSharedExpert.DEFAULTS | {"num_experts_per_tok": 8}
    FIXED_OPTIONS = GatedSharedExpert.FIXED_OPTIONS | {
        "norm_topk_prob": ((True,), "The chosen experts' weights must sum to 1."),
        "mlp_only_layers": (([],), "Every layer must have experts."),
        "decoder_sparse_step": ((1,), "Every layer must have experts."),
    }

    intermediate_size: Whole = 0  # no layer is dense

    def feed_forward(self, layer: int) -> Body:
        return self.sparse(self.expert_count(256))


class Qwen3Next(GatedSharedExpert):
    TYPE, ARCHITECTURE = "qwen3_next", "Qwen3NextForCausalLM"
    DEFAULTS = GatedSharedExpert.DEFAULTS | {"num_experts_per_tok": 10, "intermediate_size": 5632}
    NAMINGS = GatedSharedExpert.NAMINGS | {
        GatedDeltaNet: [BESIDE_INPUTS | FUSED_INPUTS],
        Experts: GatedSharedExpert.NAMINGS[Experts][::-1],
    }

    decoder_sparse_step: Count = 1
    mlp_only_layers: list[int] = Field(default_factory=list)

    def feed_forward(self, layer: int) -> Body:
        count = self.expert_count(512)
        if not count or (layer + 1) % self.decoder_sparse_step or layer in self.mlp_only_layers:
            return super().feed_forward(layer)
        return self.sparse(count)


QWEN3_5 = Multimodal("qwen3_5", "Qwen3_5ForConditionalGeneration", (Qwen35.TYPE,), Qwen35.ARCHITECTURE)
QWEN3_5_MOE = Multimodal(
    "qwen3_5_moe", "Qwen3_5MoeForConditionalGeneration", (Qwen35Moe.TYPE,), Qwen35Moe.ARCHITECTURE
)
