"""LFM2, dense or with experts, and LFM3. A layer with no KV heads is a short convolution."""

from typing import Annotated, Any

from pydantic import Field

from baton.model.config.family import BoundedCount
from baton.model.config.rope import FULL
from baton.model.families.lfm import Lfm2, Lfm2Moe, Lfm3
from baton.model.fields import Whole
from baton.model.gguf.architectures.base import GgufArchitecture
from baton.model.gguf.architectures.gemma import GgufTwoRopes
from baton.model.gguf.architectures.keys import RouterKeys, key, source
from baton.model.gguf.architectures.namings import CHOICE_BIAS

LFM2_FINAL_NORM = "token_embd_norm.weight"  # despite its name


class GgufLfm(GgufArchitecture):
    conv_taps: BoundedCount = source("shortconv.l_cache")

    def options(self) -> dict[str, Any]:
        options = super().options()
        kinds = zip(options.get("layer_types", [FULL] * len(self.layers)), self.attends(), strict=True)
        return options | {
            "layer_types": [kind if attends else "conv" for kind, attends in kinds],
            "conv_L_cache": self.conv_taps,
            "block_auto_adjust_ff_dim": False,
        }


class GgufLfm2(GgufLfm):
    NAME, FAMILY = "lfm2", Lfm2
    FINAL_NORM = LFM2_FINAL_NORM


class GgufLfm2Moe(GgufLfm, RouterKeys):
    NAME, FAMILY = "lfm2moe", Lfm2Moe
    FINAL_NORM = LFM2_FINAL_NORM

    num_dense_layers: Whole = key("leading_dense_block_count", 0)
    norm_topk_prob: bool = key("expert_weights_norm", True)
    group_count: Annotated[Whole, Field(le=1)] = source("expert_group_count", 0)

    def options(self) -> dict[str, Any]:
        return (
            super().options()
            | self.routing()
            | {"use_expert_bias": self.stores(self.layers[-1], CHOICE_BIAS)}
        )


class GgufLfm3(GgufLfm, GgufTwoRopes):
    NAME, FAMILY = "lfm3", Lfm3

    def options(self) -> dict[str, Any]:
        return super().options() | {
            "sliding_window": self.sliding_window or None,
            "use_sandwich_norm": self.stores(0, "post_attention_norm.weight"),
            "use_attention_gate": any(self.stores(layer, "attn_gate.weight") for layer in self.layers),
        }
