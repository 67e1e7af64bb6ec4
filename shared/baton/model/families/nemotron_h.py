"""Nemotron-H: each layer is one block, of Mamba-2, attention without rope, an ungated MLP, or experts."""

import math
from dataclasses import replace
from typing import Any, Literal

from pydantic import AliasChoices, Field, model_validator

from baton.model.blocks import Attention, Block, Body, Experts, Mlp
from baton.model.config.family import BoundedCount, Family, GroupedExpertFields
from baton.model.config.mamba import MambaFields, StepLimits, mamba_naming
from baton.model.config.tensor_names import projections
from baton.model.fields import BadField, Count, Positive
from baton.model.recurrent import Mamba2
from baton.model.spec import Layer

NORM = {"norm.weight": "norm"}
MIXER_ATTENTION = projections(
    query="mixer.q_proj", key="mixer.k_proj", value="mixer.v_proj", output="mixer.o_proj"
)
BESIDE_ROUTED = NORM | {
    "mixer.gate.weight": "router",
    "mixer.gate.e_score_correction_bias": "choice_bias",
    **projections(**{f"shared.{role}": f"mixer.shared_experts.{role}_proj" for role in ("up", "down")}),
    **projections(latent_down="mixer.fc1_latent_proj", latent_up="mixer.fc2_latent_proj"),
}
SEPARATE = {"mixer.experts.{}.up_proj.weight": "up", "mixer.experts.{}.down_proj.weight": "down"}
STACKED = {"mixer.experts.up_proj": "up", "mixer.experts.down_proj": "down"}
LETTERS = {"M": "mamba", "*": "attention", "-": "mlp", "E": "moe"}

Kind = Literal["mamba", "linear_attention", "attention", "full_attention", "mlp", "moe"]


class NemotronH(Family, MambaFields, GroupedExpertFields):
    TYPE, ARCHITECTURE = "nemotron_h", "NemotronHForCausalLM"
    DEFAULTS = {
        "max_position_embeddings": 4096,
        "num_key_value_heads": 8,
        "intermediate_size": 21504,
        "n_routed_experts": 8,
        "num_experts_per_tok": 2,
        "moe_intermediate_size": 7688,
        "norm_topk_prob": True,
    }
    EMBEDDING, FINAL_NORM = "model.embeddings.weight", "model.norm_f.weight"
    NAMINGS = {
        Mamba2: [NORM | mamba_naming("mixer")],
        Attention: [NORM | MIXER_ATTENTION],
        Mlp: [NORM | projections(up="mixer.up_proj", down="mixer.down_proj")],
        Experts: [BESIDE_ROUTED | SEPARATE, BESIDE_ROUTED | STACKED],
    }
    FIXED_OPTIONS = {key: option for key, option in Family.FIXED_OPTIONS.items() if key != "hidden_act"} | {
        "mamba_hidden_act": (("silu", "swish"), "The activation of Mamba layers must be silu."),
        "mlp_hidden_act": (("relu2",), "The activation of MLPs must be relu2."),
        "attention_bias": ((False,), "This family's attention has no biases."),
        "sliding_window": ((), "This family has no sliding layers."),
        "n_shared_experts": ((1,), "There must be one shared expert."),
    }

    layers_block_type: list[Kind]
    head_dim: BoundedCount = Field(128, validation_alias=AliasChoices("head_dim", "attention_head_dim"))
    rms_norm_eps: Positive = Field(1e-5, validation_alias="layer_norm_epsilon")
    mlp_bias: bool = False
    moe_shared_expert_intermediate_size: Count = 7688
    moe_latent_size: Count | None = None

    use_bias: bool = False
    mamba_num_heads: Count = 128
    mamba_head_dim: BoundedCount = 64
    ssm_state_size: BoundedCount = 128
    # The older spelling of each of these outranks the newer.
    n_groups: Count = Field(8, validation_alias=AliasChoices("mamba_n_groups", "n_groups"))
    conv_kernel: BoundedCount = Field(4, validation_alias=AliasChoices("mamba_d_conv", "conv_kernel"))
    use_conv_bias: bool = Field(True, validation_alias=AliasChoices("mamba_conv_bias", "use_conv_bias"))
    time_step_limit: StepLimits = Field(
        default_factory=lambda: [0.0, math.inf],
        validation_alias=AliasChoices("mamba_dt_limit", "time_step_limit"),
    )

    @model_validator(mode="before")
    @classmethod
    def _list_layers(cls, data: dict[str, Any]) -> dict[str, Any]:
        """The list outranks the pattern, and either outranks `num_hidden_layers`."""
        if not (kinds := data.get("layers_block_type") or data.get("layer_types")):
            pattern = data.get("hybrid_override_pattern")
            if not isinstance(pattern, str) or not pattern or set(pattern) - LETTERS.keys():
                expected = "an M (Mamba), * (attention), - (MLP) or E (experts) for each layer"
                raise BadField.wrong("hybrid_override_pattern", pattern, expected)
            kinds = [LETTERS[letter] for letter in pattern]
        if not isinstance(kinds, list):
            raise BadField.wrong("layers_block_type", kinds, "a list with an entry for each layer")
        return data | {"layers_block_type": kinds, "num_hidden_layers": len(kinds)}

    @property
    def has_rope(self) -> bool:
        return False

    def layer(self, layer: int) -> Layer:
        return (Block(self._body(layer), self.norm),)

    def _body(self, layer: int) -> Body:
        match self.layers_block_type[layer]:
            case "attention" | "full_attention":
                return self.attention(layer)
            case "mlp":
                return self._mlp(self.intermediate_size)
            case "moe":
                return self._experts()
        sizes = self.mamba_num_heads, self.ssm_state_size, self.mamba_head_dim, self.conv_kernel
        groups = "n_groups", self.n_groups
        return self.mamba(groups, *sizes, biased=self.use_bias, conv_biased=self.use_conv_bias)

    def _mlp(self, width: int) -> Mlp:
        return Mlp(self.hidden_size, width, ("up", "down") if self.mlp_bias else (), "relu2")

    def _experts(self) -> Experts:
        latent = self.moe_latent_size
        return replace(
            self.grouped_experts(),
            expert=Mlp(latent or self.hidden_size, self.moe_intermediate_size, activation="relu2"),
            shared=self._mlp(self.moe_shared_expert_intermediate_size),
            outer=self.hidden_size if latent else 0,
        )
