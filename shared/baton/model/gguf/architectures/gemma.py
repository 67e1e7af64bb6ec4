"""Gemma 3 and 4 and EmbeddingGemma, whose sliding layers have their own rope, with no scaling."""

from dataclasses import replace
from typing import Annotated, Any, ClassVar

from pydantic import Field

from baton.model.blocks import Attention, Block, Body, Experts
from baton.model.config.family import BoundedCount
from baton.model.config.rope import FULL, SLIDING
from baton.model.encoder import Dense
from baton.model.families.gemma3 import Gemma3
from baton.model.families.gemma4 import Gemma4
from baton.model.fields import BadField, Count, Positive, Whole
from baton.model.gguf.architectures.base import GgufArchitecture, OwnNames
from baton.model.gguf.architectures.keys import (
    WINDOW_PATTERN,
    ByLayer,
    ExpertKeys,
    Factor,
    Uniform,
    WindowKeys,
    key,
    source,
)
from baton.model.gguf.architectures.namings import MLP_ROLES, RESIDUAL_SCALE
from baton.model.spec import TileRules

LAYERS_OF_27B = 62  # the one Gemma 3 whose scores are not scaled by its heads' width, which no key says
WINDOW_PERIOD = 6
DENSE_NAMES = ("dense_2", "dense_3")


class GgufTwoRopes(GgufArchitecture, WindowKeys):
    sliding_theta: Annotated[Positive, Field(gt=1)] = source("rope.freq_base_swa", 10000.0)

    def layer_types(self) -> list[str]:
        return [SLIDING if each and self.sliding_window else FULL for each in self.slides(WINDOW_PERIOD)]

    def options(self) -> dict[str, Any]:
        ropes = {FULL: self.rope(), SLIDING: {"rope_theta": self.sliding_theta}}
        return super().options() | {"layer_types": self.layer_types(), "rope_parameters": ropes}

    def scales_rope(self, window: int) -> bool:
        return not window


class GgufGemma(GgufTwoRopes):
    logit_cap: Factor = source("final_logit_softcapping", 0.0)

    def options(self) -> dict[str, Any]:
        return super().options() | {"final_logit_softcapping": self.logit_cap or None}


class GgufGemma3(GgufGemma):
    NAME, FAMILY = "gemma3", Gemma3

    def options(self) -> dict[str, Any]:
        is_27b = len(self.layers) == LAYERS_OF_27B
        scalar = self.hidden_size // self.num_attention_heads if is_27b else self.head_dim
        return super().options() | {"query_pre_attn_scalar": scalar}


class GgufGemmaEmbedding(GgufGemma3):
    NAME = "gemma-embedding"
    INERT_KEYS = (
        *GgufGemma3.INERT_KEYS,
        *(f"{name}_feat_{side}" for name in DENSE_NAMES for side in ("in", "out")),  # the tensors' shapes
        "attention.causal",
    )
    ALWAYS_POOLS = True

    def options(self) -> dict[str, Any]:
        return super().options() | {"use_bidirectional_attention": True}

    def dense(self) -> dict[str, Dense]:
        """llama.cpp's converter leaves them out unless it is asked for them."""
        layers, inputs = {}, self.hidden_size
        for name in DENSE_NAMES:
            if entry := self.entries.get(f"{name}.weight"):
                layers[name], inputs = Dense(inputs, entry.shape[0], biased=False), entry.shape[0]
        return layers


class GgufGemma4(GgufGemma, ExpertKeys):
    NAME, FAMILY = "gemma4", Gemma4
    OWN_NAMES: ClassVar[OwnNames] = {
        Experts: {
            **{f"ffn_{role}.weight": f"shared.{role}" for role in MLP_ROLES},
            "ffn_gate_inp.scale": "router_norm",
            "ffn_down_exps.scale": "expert_gains",
            "pre_ffw_norm_2.weight": "routed_norm",
            "post_ffw_norm_1.weight": "shared_after",
            "post_ffw_norm_2.weight": "routed_after",
        }
    }

    # These two differ from layer to layer.
    intermediate_size: Any = source("feed_forward_length")
    num_key_value_heads: Any = source("attention.head_count_kv")
    widths: ByLayer[Count] = source("feed_forward_length")
    sliding_key_length: BoundedCount = source("attention.key_length_swa")
    sliding_value_length: BoundedCount | None = source("attention.value_length_swa", None)
    sliding_rope_width: BoundedCount | None = source("rope.dimension_count_swa", None)
    num_kv_shared_layers: Whole = key("attention.shared_kv_layers", 0)
    hidden_size_per_layer_input: Whole = key("embedding_length_per_layer_input", 0)
    moe_intermediate_size: Uniform[Whole] = key("expert_feed_forward_length", 0)

    def options(self) -> dict[str, Any]:
        kinds, widths = self.layer_types(), self.each_layer("feed_forward_length", self.widths)
        kv_heads = self.each_layer("attention.head_count_kv", self.kv_heads_by_layer)
        self._check(kinds)
        return super().options() | {
            "intermediate_size": widths[0],
            "use_double_wide_mlp": widths[-1] != widths[0],
            "num_key_value_heads": kv_heads[0],
            "per_layer_config": {
                str(layer): {
                    "head_dim": self.head_dim if kinds[layer] == FULL else self.sliding_key_length,
                    "num_key_value_heads": kv_heads[layer],
                }
                for layer in self.layers
            },
            "attention_k_eq_v": not self.stores(kinds.index(FULL), "attn_v.weight"),
            "vocab_size_per_layer_input": self.vocab,
            "enable_moe_block": self.num_experts > 0,
            "top_k_experts": self.num_experts_per_tok,
        }

    def tile_rules(self) -> TileRules:
        """No key says so, but of the published models only those with per-layer inputs are causal there."""
        return TileRules(whole=not self.hidden_size_per_layer_input)

    def _check(self, kinds: list[str]) -> None:
        if kinds[-1] != FULL:
            advice = "The last layer must not slide."
            raise BadField.unsupported(WINDOW_PATTERN, self.window_flags or self.window_period, advice)
        given = {
            "attention.value_length_swa": self.sliding_value_length,
            "rope.dimension_count_swa": self.sliding_rope_width,
        }
        for name, width in given.items():
            if width not in (None, self.sliding_key_length):
                raise BadField.wrong(name, width, f"attention.key_length_swa ({self.sliding_key_length})")

    def ignored_tensors(self, body: Body) -> tuple[str, ...]:
        borrows = isinstance(body, Attention) and body.kv_layer is not None
        return ("attn_k.", "attn_k_norm.", "attn_v.") if borrows else ()

    def mend_block(self, block: Block[Body], layer: int) -> Block[Body]:
        return replace(block, scaled=block.scaled and self.stores(layer, RESIDUAL_SCALE))
