"""DeepSeek, Kimi and GLM, which share a router. All but GLM-4.5 and its kin have latent attention."""

from typing import Any

from baton.model.blocks import Body, LatentAttention
from baton.model.config.family import BoundedCount
from baton.model.families.deepseek import DeepseekV3, DeepseekV32
from baton.model.families.glm import Glm4Moe, GlmMoeDsa
from baton.model.fields import BadField, Count, Whole
from baton.model.gguf.architectures.base import GgufArchitecture
from baton.model.gguf.architectures.keys import ByLayer, Flag, RouterKeys, key, source
from baton.model.gguf.architectures.namings import CHOICE_BIAS

# GLM-5.2 is the first with this context, and the first whose layers share indexers. Its first files lack the
# key that says which do.
SHARING_CONTEXT = 1 << 20
USUAL_SHARING = {"index_topk_freq": 4, "index_skip_topk_offset": 3}


class GgufSigmoidExperts(GgufArchitecture, RouterKeys):
    first_k_dense_replace: Whole = key("leading_dense_block_count", 0)
    n_shared_experts: Whole = key("expert_shared_count", 0)

    def options(self) -> dict[str, Any]:
        # With no such key, DeepSeek V2's router is a softmax. Only a sigmoid has a bias for choosing.
        if not self.gating and self.num_experts and not self.stores(self.layers[-1], CHOICE_BIAS):
            raise BadField(
                f"expert_gating_func is missing and so is {CHOICE_BIAS}, so the router's scores are a "
                "softmax, as in DeepSeek V2. They must be sigmoids."
            )
        return super().options() | self.routing()


class GgufGlm4Moe(GgufSigmoidExperts):
    NAME, FAMILY = "glm4moe", Glm4Moe
    FEED_FORWARD_NORM = "post_attention_norm.weight"
    PARTIAL_ROPE = True

    def options(self) -> dict[str, Any]:
        return super().options() | {"use_qk_norm": self.stores(0, "attn_q_norm.weight")}


class GgufLatent(GgufSigmoidExperts):
    """Files from before `kv_up` was stored in two have the heads' widths in the plain keys."""

    q_lora_rank: Whole = key("attention.q_lora_rank", 0)
    kv_lora_rank: BoundedCount = key("attention.kv_lora_rank")
    qk_rope_head_dim: BoundedCount = key("rope.dimension_count")
    whole_key_length: BoundedCount | None = source("attention.key_length_mla", None)
    v_head_dim: BoundedCount | None = source("attention.value_length_mla", None)

    @property
    def head_dim(self) -> int:
        """The part that rope turns."""
        return self.qk_rope_head_dim

    def options(self) -> dict[str, Any]:
        if (whole := self.whole_key_length or self.key_length) is None or whole <= self.head_dim:
            expected = f"more than rope.dimension_count ({self.head_dim})"
            raise BadField.wrong("attention.key_length_mla", whole, expected)
        return super().options() | {
            "qk_nope_head_dim": whole - self.head_dim,
            "v_head_dim": self.v_head_dim or self.value_length,
        }

    def yarn_scales(self) -> dict[str, float]:
        """The stored multiplier is a tenth of the config's."""
        return dict.fromkeys(("mscale", "mscale_all_dim"), round(10 * self.yarn_log_multiplier, 6))


class GgufDeepseek2(GgufLatent):
    NAME, FAMILY = "deepseek2", DeepseekV3


class GgufDeepseek32(GgufLatent):
    NAME, FAMILY = "deepseek32", DeepseekV32

    index_n_heads: Count = key("attention.indexer.head_count")
    index_head_dim: BoundedCount = key("attention.indexer.key_length")
    index_topk: Count = key("attention.indexer.top_k")


class GgufGlmDsa(GgufDeepseek32):
    NAME, FAMILY = "glm-dsa", GlmMoeDsa

    has_indexer: ByLayer[Flag] | None = source("attention.indexer.types", None)

    def options(self) -> dict[str, Any]:
        if self.has_indexer is None:
            return super().options() | (
                USUAL_SHARING if self.max_position_embeddings >= SHARING_CONTEXT else {}
            )
        own = self.each_layer("attention.indexer.types", self.has_indexer)
        return super().options() | {"indexer_types": ["full" if each else "shared" for each in own]}

    def ignored_tensors(self, body: Body) -> tuple[str, ...]:
        return ("indexer.",) if isinstance(body, LatentAttention) and body.own_indexer is None else ()
