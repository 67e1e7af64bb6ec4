"""Granite: Llama with four multipliers, dense or with experts. Granite 4 may have Mamba-2 layers."""

from dataclasses import replace
from typing import Annotated, Any, Literal

from pydantic import AliasChoices, Field

from baton.model.blocks import Attention, Body, Experts, Mlp
from baton.model.config.family import BoundedCount, ExpertFields, Family
from baton.model.config.mamba import MambaFields, mamba_naming
from baton.model.config.tensor_names import MLP_NORM
from baton.model.families.llama import Llama
from baton.model.fields import BadField, Count, Positive, Whole
from baton.model.recurrent import Mamba2
from baton.model.spec import Layer, ModelSpec

PUBLISHED_EXPERTS = MLP_NORM | {
    "block_sparse_moe.router.layer.weight": "router",
    "block_sparse_moe.input_linear.weight": "gate up",
    "block_sparse_moe.output_linear.weight": "down",
}
RESAVED_EXPERTS = MLP_NORM | {
    "block_sparse_moe.router.weight": "router",
    "block_sparse_moe.experts.gate_up_proj": "gate up",
    "block_sparse_moe.experts.down_proj": "down",
}
SHARED_INPUT, SHARED_OUTPUT = "shared_mlp.input_linear.weight", "shared_mlp.output_linear.weight"


class Granite(Llama):
    TYPE, ARCHITECTURE = "granite", "GraniteForCausalLM"

    attention_multiplier: Positive = 1.0
    embedding_multiplier: Positive = 1.0
    residual_multiplier: Positive = 1.0
    logits_scaling: Annotated[float, Field(gt=1e-30, lt=1e30)] = 1.0

    def spec(self) -> ModelSpec:
        return replace(
            super().spec(), embedding_gain=self.embedding_multiplier, logit_gain=1 / self.logits_scaling
        )

    def layer(self, layer: int) -> Layer:
        return tuple(replace(block, gain=self.residual_multiplier) for block in super().layer(layer))

    def attention(self, layer: int) -> Attention:
        return replace(super().attention(layer), scale=self.attention_multiplier)


class GraniteMoe(Granite, ExpertFields):
    TYPE, ARCHITECTURE = "granitemoe", "GraniteMoeForCausalLM"
    DEFAULTS = Granite.DEFAULTS | {"num_experts_per_tok": 2}
    NAMINGS = Family.NAMINGS | {Experts: [PUBLISHED_EXPERTS, RESAVED_EXPERTS]}

    def feed_forward(self, layer: int) -> Body:
        return self.experts(self.expert_count(8), self.intermediate_size)


class GraniteHybrid(Granite, MambaFields, ExpertFields):
    """Granite 4. Its MLP is the shared expert, even where there are no others."""

    TYPE, ARCHITECTURE = "granitemoehybrid", "GraniteMoeHybridForCausalLM"
    DEFAULTS = Granite.DEFAULTS | {"num_experts_per_tok": 2}
    NAMINGS = Family.NAMINGS | {
        Mamba2: [{"input_layernorm.weight": "norm"} | mamba_naming("mamba")],
        Mlp: [MLP_NORM | {SHARED_INPUT: "gate up", SHARED_OUTPUT: "down"}],
        Experts: [
            routed | {SHARED_INPUT: "shared.gate shared.up", SHARED_OUTPUT: "shared.down"}
            for routed in (PUBLISHED_EXPERTS, RESAVED_EXPERTS)
        ],
    }
    FIXED_OPTIONS = Family.FIXED_OPTIONS | {
        "normalization_function": (("rmsnorm",), "The norms must be RMS norms."),
        "mlp_bias": ((False,), "This family's MLPs have no biases."),
    }

    layer_types: list[Literal["mamba", "linear_attention", "attention", "full_attention"]] | None = Field(
        None, validation_alias=AliasChoices("layers_block_type", "layer_types")
    )
    position_embedding_type: Literal["rope", "nope"] = "nope"
    shared_intermediate_size: Count = 1024
    num_experts_per_tok: Whole | None = None  # 0 where there are none
    mamba_n_heads: Count = 128
    mamba_n_groups: Count = 1
    mamba_d_state: BoundedCount = 256
    mamba_d_head: Any = "auto"
    mamba_d_conv: BoundedCount = 4
    mamba_expand: Count = 2
    mamba_conv_bias: bool = True
    mamba_proj_bias: bool = False

    @property
    def has_rope(self) -> bool:
        return self.position_embedding_type == "rope"

    def mixer(self, layer: int) -> Body:
        kind = "mamba" if self.layer_types is None else self.entry("layer_types", self.layer_types, layer)
        return self.attention(layer) if kind in ("attention", "full_attention") else self._mamba()

    def feed_forward(self, layer: int) -> Body:
        shared, count = Mlp(self.hidden_size, self.shared_intermediate_size), self.expert_count(8)
        return replace(self.experts(count, self.intermediate_size), shared=shared) if count else shared

    def _mamba(self) -> Mamba2:
        heads, channels = self.mamba_n_heads, self.mamba_expand * self.hidden_size
        if channels % heads:
            raise BadField.wrong(
                "mamba_n_heads", heads, f"a divisor of mamba_expand * hidden_size ({channels})"
            )
        if self.mamba_d_head not in ("auto", dim := channels // heads):
            raise BadField.wrong(
                "mamba_d_head", self.mamba_d_head, f"mamba_expand * hidden_size / mamba_n_heads ({dim})"
            )
        groups, sizes = (
            ("mamba_n_groups", self.mamba_n_groups),
            (heads, self.mamba_d_state, dim, self.mamba_d_conv),
        )
        return self.mamba(groups, *sizes, biased=self.mamba_proj_bias, conv_biased=self.mamba_conv_bias)
