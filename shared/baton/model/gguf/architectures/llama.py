"""Llama, which is also Mistral and Mixtral; Mistral 3, whose queries may grow with position; and SmolLM3."""

from typing import Any

from baton.model.config.family import Family
from baton.model.families.llama import Llama
from baton.model.families.mistral import Ministral3, Mixtral
from baton.model.families.smollm3 import SmolLM3
from baton.model.gguf.architectures.base import GgufArchitecture
from baton.model.gguf.architectures.keys import ByLayer, ExpertKeys, Factor, Flag, source


class GgufLlama(GgufArchitecture, ExpertKeys):
    """The format keeps no window for Mistral, so every layer sees all of its context."""

    NAME, FAMILY = "llama", Llama
    PAIRS_NEIGHBOURS = True

    def family(self) -> type[Family]:
        return Mixtral if self.num_experts else Llama


class GgufMistral3(GgufArchitecture):
    NAME, FAMILY = "mistral3", Ministral3
    PAIRS_NEIGHBOURS = True

    query_growth: Factor = source("attention.temperature_scale", 0.0)

    def rope(self) -> dict[str, Any]:
        period = self.original_context or self.max_position_embeddings
        growth = {"llama_4_scaling_beta": self.query_growth, "original_max_position_embeddings": period}
        return super().rope() | growth


class GgufSmolLM3(GgufArchitecture):
    NAME, FAMILY = "smollm3", SmolLM3
    PAIRS_NEIGHBOURS = True

    rope_pattern: ByLayer[Flag] | None = source("attention.rope_pattern", None)

    def options(self) -> dict[str, Any]:
        if self.rope_pattern is None:
            return super().options()
        has_rope = self.each_layer("attention.rope_pattern", self.rope_pattern)
        return super().options() | {"no_rope_layers": list(map(int, has_rope))}
