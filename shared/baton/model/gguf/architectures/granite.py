"""Granite: dense, with experts, or with Mamba-2 layers. Any of the three may carry the keys of the others."""

from typing import Any

from baton.model.config.family import Family
from baton.model.config.rope import attention_scale
from baton.model.families.granite import Granite, GraniteHybrid, GraniteMoe
from baton.model.fields import BadField, Whole
from baton.model.gguf.architectures.base import GgufArchitecture
from baton.model.gguf.architectures.keys import ExpertKeys, Factor, RecurrentKeys, source


class GgufGranite(GgufArchitecture, ExpertKeys, RecurrentKeys):
    NAME = "granite"
    PAIRS_NEIGHBOURS = True

    attention_multiplier: Factor = source("attention.scale", 0.0)
    embedding_multiplier: Factor = source("embedding_scale", 0.0)
    residual_multiplier: Factor = source("residual_scale", 0.0)
    logits_scaling: Factor = source("logit_scale", 0.0)
    shared_intermediate_size: Whole = source("expert_shared_feed_forward_length", 0)
    has_rope: bool = source("rope.scaling.finetuned", True)  # despite its name

    def family(self) -> type[Family]:
        if self.shared_intermediate_size or not self.has_rope or not all(self.attends()):
            return GraniteHybrid
        return GraniteMoe if self.num_experts else Granite

    def options(self) -> dict[str, Any]:
        options = super().options() | {
            "attention_multiplier": self.attention_multiplier or attention_scale(self.head_dim),
            "embedding_multiplier": self.embedding_multiplier or 1.0,
            "residual_multiplier": self.residual_multiplier or 1.0,
            "logits_scaling": self.logits_scaling or 1.0,
        }
        if self.family() is not GraniteHybrid:
            return options
        options |= {
            "layer_types": ["attention" if each else "mamba" for each in self.attends()],
            "position_embedding_type": "rope" if self.has_rope else "nope",
            "shared_intermediate_size": self.shared_intermediate_size or self.intermediate_size,
        }
        return options if all(self.attends()) else options | self._mamba()

    def _mamba(self) -> dict[str, int]:
        groups, heads, state, _, taps = self.recurrent_sizes()
        if self.inner_size % self.hidden_size:
            expected = f"a multiple of embedding_length ({self.hidden_size})"
            raise BadField.wrong("ssm.inner_size", self.inner_size, expected)
        return {
            "mamba_n_groups": groups,
            "mamba_n_heads": heads,
            "mamba_d_state": state,
            "mamba_d_conv": taps,
            "mamba_expand": self.inner_size // self.hidden_size,
        }


class GgufGraniteMoe(GgufGranite):
    NAME = "granitemoe"


class GgufGraniteHybrid(GgufGranite):
    NAME = "granitehybrid"
