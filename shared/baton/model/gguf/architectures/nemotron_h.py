"""Nemotron-H, with MLPs or with experts. A layer's kind shows in which of its two sizes is not 0."""

from typing import Any

from pydantic import AliasChoices, Field

from baton.model.families.nemotron_h import NemotronH
from baton.model.fields import Positive, Whole
from baton.model.gguf.architectures.base import GgufArchitecture
from baton.model.gguf.architectures.keys import ByLayer, RecurrentKeys, RouterKeys, key, source
from baton.model.gguf.architectures.namings import ROUTER


class GgufNemotronH(GgufArchitecture, RecurrentKeys):
    NAME, FAMILY = "nemotron_h", NemotronH
    FEED_FORWARD_NORM = "attn_norm.weight"
    PAIRS_NEIGHBOURS = True  # though it has no rope

    widths: ByLayer[Whole] = source("feed_forward_length")
    rms_norm_eps: Positive = Field(
        validation_alias=AliasChoices("attention.layer_norm_rms_epsilon", "attention.layer_norm_epsilon")
    )

    def options(self) -> dict[str, Any]:
        names = "n_groups", "mamba_num_heads", "ssm_state_size", "mamba_head_dim", "conv_kernel"
        sizes = dict(zip(names, self.recurrent_sizes(), strict=True))
        widths, attends = self.each_layer("feed_forward_length", self.widths), self.attends()

        def kind(layer: int) -> str:
            if widths[layer]:
                return "moe" if self.stores(layer, ROUTER) else "mlp"
            return "attention" if attends[layer] else "mamba"

        return sizes | {
            "head_dim": self.head_dim,
            "layer_norm_epsilon": self.rms_norm_eps,
            "layers_block_type": list(map(kind, self.layers)),
        }


class GgufNemotronHMoe(GgufNemotronH, RouterKeys):
    NAME = "nemotron_h_moe"

    n_shared_experts: Whole = key("expert_shared_count", 1)
    moe_shared_expert_intermediate_size: Whole = key("expert_shared_feed_forward_length")
    latent_size: Whole = source("moe_latent_size", 0)

    def options(self) -> dict[str, Any]:
        return super().options() | self.routing() | {"moe_latent_size": self.latent_size or None}
