"""Qwen2 and Qwen3, dense or with experts, and their hybrids with Gated DeltaNet: Qwen3-Next and Qwen3.5."""

from dataclasses import replace
from typing import Any, ClassVar

from baton.model.blocks import Attention, Block, Body
from baton.model.config.tensor_names import ByHead
from baton.model.families.qwen import Qwen2, Qwen3, Qwen3Moe
from baton.model.families.qwen3_5 import PUBLISHED_SECTIONS, Qwen3Next, Qwen35, Qwen35Moe
from baton.model.fields import Count, Whole
from baton.model.gguf.architectures.base import GgufArchitecture, OwnNames
from baton.model.gguf.architectures.keys import ByLayer, ExpertKeys, Flag, RecurrentKeys, Uniform, source
from baton.model.recurrent import GatedDeltaNet
from baton.model.spec import TileRules

REORDERED = "ssm.v_head_reordered"  # whether the converter has reordered the value heads


class GgufQwen2(GgufArchitecture):
    NAME, FAMILY = "qwen2", Qwen2


class GgufQwen3(GgufArchitecture):
    NAME, FAMILY = "qwen3", Qwen3


class GgufQwenExperts(GgufArchitecture, ExpertKeys):
    FIXED_KEYS = GgufArchitecture.FIXED_KEYS | {"expert_weights_norm": True}

    moe_intermediate_size: Uniform[Whole] = source("expert_feed_forward_length", 0)
    shared_expert_intermediate_size: Whole = source("expert_shared_feed_forward_length", 0)

    def options(self) -> dict[str, Any]:
        share = self.intermediate_size // max(self.num_experts_per_tok, 1)
        return super().options() | {
            "moe_intermediate_size": self.moe_intermediate_size or share,
            "shared_expert_intermediate_size": self.shared_expert_intermediate_size or self.intermediate_size,
            "norm_topk_prob": True,
        }


class GgufQwen3Moe(GgufQwenExperts):
    NAME, FAMILY = "qwen3moe", Qwen3Moe


class GgufQwenHybrid(GgufArchitecture, RecurrentKeys):
    FEED_FORWARD_NORM = "post_attention_norm.weight"
    OWN_NAMES: ClassVar[OwnNames] = {
        Attention: {"attn_q.weight": ByHead("query gate"), "attn_q.bias": ByHead("query.bias gate.bias")}
    }
    PARTIAL_ROPE = True

    tiled: bool = source(REORDERED, True)
    attention_period: Count = source("full_attention_interval", 4)
    recurrent_layers: ByLayer[Flag] | None = source("attention.recurrent_layers", None)

    def options(self) -> dict[str, Any]:
        recurs = [(layer + 1) % self.attention_period != 0 for layer in self.layers]
        if self.recurrent_layers is not None:
            recurs = self.each_layer("attention.recurrent_layers", self.recurrent_layers)
        names = "num_key_heads", "num_value_heads", "key_head_dim", "value_head_dim", "conv_kernel_dim"
        return {
            **super().options(),
            **{f"linear_{name}": size for name, size in zip(names, self.recurrent_sizes(), strict=True)},
            "layer_types": ["linear_attention" if each else "full_attention" for each in recurs],
        }

    def mend_block(self, block: Block[Body], layer: int) -> Block[Body]:
        """The output's columns follow the heads' order, and cannot be put back while they are in blocks."""
        body = block.body
        if isinstance(body, GatedDeltaNet) and self.tiled and 1 < body.key_heads < body.value_heads:
            return replace(block, body=replace(body, tiled=True))
        return block


class GgufQwen35(GgufQwenHybrid):
    NAME, FAMILY = "qwen35", Qwen35

    sections: Any = source("rope.dimension_sections", None)

    def tile_rules(self) -> TileRules:
        """A fourth section is for audio. Text reads none, so a wrong value is refused only with a tower."""
        sections = PUBLISHED_SECTIONS if self.sections is None else self.sections
        if isinstance(sections, list) and len(sections) >= 3 and set(map(type, sections)) == {int}:
            time, rows, columns = sections[:3]
            return TileRules(rope_sections=(time, rows, columns) if min(sections) >= 0 else None)
        return TileRules()


class GgufQwen35Moe(GgufQwen35, GgufQwenExperts):
    NAME, FAMILY = "qwen35moe", Qwen35Moe


class GgufQwen3Next(GgufQwenHybrid, GgufQwenExperts):
    NAME, FAMILY = "qwen3next", Qwen3Next

    tiled: bool = source(REORDERED, False)
