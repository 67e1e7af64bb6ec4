"""DeepSeek V3 and Kimi K2: latent attention, and experts with a sigmoid router. V3.2 adds an indexer."""

from dataclasses import replace
from functools import cached_property
from typing import Any, ClassVar, Literal

from baton.model.blocks import Block, Body, Experts, Indexer, LatentAttention, Mlp, Rope
from baton.model.config.family import BoundedCount, Family, GroupedExpertFields, Multimodal, rope_width
from baton.model.config.rope import read_rope, yarn_attention_scale
from baton.model.config.tensor_names import SEPARATE_EXPERTS, STACKED_EXPERTS
from baton.model.fields import BadField, Count, Whole
from baton.model.spec import Layer

BESIDE_EXPERTS = {
    "mlp.gate.e_score_correction_bias": "choice_bias",
    **{f"mlp.shared_experts.{role}_proj.weight": f"shared.{role}" for role in ("gate", "up", "down")},
}
LATENT = {
    "input_layernorm.weight": "norm",
    "self_attn.q_a_proj.weight": "query_down",
    "self_attn.q_a_layernorm.weight": "query_norm",
    "self_attn.kv_a_proj_with_mqa.weight": "kv_down",
    "self_attn.kv_a_layernorm.weight": "kv_norm",
    "self_attn.kv_b_proj.weight": "kv_up",
    "self_attn.o_proj.weight": "output",
    "self_attn.indexer.wq_b.weight": "index_query",
    "self_attn.indexer.wk.weight": "index_key",
    "self_attn.indexer.k_norm.weight": "index_norm",
    "self_attn.indexer.k_norm.bias": "index_norm.bias",
    "self_attn.indexer.weights_proj.weight": "index_weights",
}
INDEXER_EPS = 1e-6


class SigmoidExperts(Family, GroupedExpertFields):
    """A few dense layers, and then DeepSeek's experts."""

    DEFAULTS: ClassVar[dict[str, Any]] = {
        "n_shared_experts": 1,
        "num_experts_per_tok": 8,
        "norm_topk_prob": True,
    }
    NAMINGS = Family.NAMINGS | {
        Experts: [SEPARATE_EXPERTS | BESIDE_EXPERTS, STACKED_EXPERTS | BESIDE_EXPERTS]
    }
    PREDICTOR_TENSOR = "eh_proj.weight"
    FIXED_OPTIONS = Family.FIXED_OPTIONS | {
        "scoring_func": (("sigmoid",), "The router's scores must be sigmoids."),
        "topk_method": (("noaux_tc",), "Experts must be chosen by noaux_tc."),
        "moe_layer_freq": ((1,), "Every layer after the dense ones must have experts."),
        "mlp_bias": ((False,), "This family's MLPs have no biases."),
    }

    n_shared_experts: Whole = 0
    first_k_dense_replace: Whole = 0
    mlp_layer_types: list[Literal["dense", "sparse"]] | None = None

    def feed_forward(self, layer: int) -> Body:
        is_dense = layer < self.first_k_dense_replace
        if self.mlp_layer_types is not None:
            is_dense = self.entry("mlp_layer_types", self.mlp_layer_types, layer) == "dense"
        if is_dense:
            return super().feed_forward(layer)
        width = self.moe_intermediate_size * self.n_shared_experts
        return replace(self.grouped_experts(), shared=Mlp(self.hidden_size, width) if width else None)


class DeepseekV3(SigmoidExperts):
    TYPE, ARCHITECTURE = "deepseek_v3", "DeepseekV3ForCausalLM"
    DEFAULTS = SigmoidExperts.DEFAULTS | {
        "max_position_embeddings": 4096,
        "n_routed_experts": 256,
        "moe_intermediate_size": 2048,
        "first_k_dense_replace": 3,
        "n_group": 8,
        "topk_group": 4,
        "routed_scaling_factor": 2.5,
        "kv_lora_rank": 512,
        "q_lora_rank": 1536,
        "qk_nope_head_dim": 128,
        "qk_rope_head_dim": 64,
        "v_head_dim": 128,
        "rope_interleave": True,
    }
    NAMINGS = SigmoidExperts.NAMINGS | {
        LatentAttention: [LATENT | {f"self_attn.{name}.weight": "query"} for name in ("q_b_proj", "q_proj")]
    }
    FIXED_OPTIONS = SigmoidExperts.FIXED_OPTIONS | {
        "attention_bias": ((False,), "Latent attention has no biases.")
    }

    kv_lora_rank: BoundedCount
    q_lora_rank: Whole = 0
    qk_nope_head_dim: BoundedCount
    qk_rope_head_dim: Count
    v_head_dim: BoundedCount
    rope_interleave: bool = False

    def layer(self, layer: int) -> Layer:
        return Block(self.latent_attention(layer), self.norm), Block(self.feed_forward(layer), self.norm)

    def latent_attention(self, layer: int) -> LatentAttention:
        return LatentAttention(
            self.hidden_size,
            self.num_attention_heads,
            self.kv_lora_rank,
            self.q_lora_rank,
            self.qk_rope_head_dim,
            self.qk_nope_head_dim,
            self.v_head_dim,
            scale=yarn_attention_scale(self.qk_nope_head_dim + self.qk_rope_head_dim, self.rope_fields()),
            rope=replace(self.rope_and_context[0], interleaved=self.rope_interleave),
        )

    @cached_property
    def rope_and_context(self) -> tuple[Rope, int]:
        width = rope_width(self.qk_rope_head_dim, "qk_rope_head_dim")
        return read_rope(self.rope_fields(), self.max_position_embeddings, width)


class KimiK2(DeepseekV3):
    TYPE = "kimi_k2"


class DeepseekV32(DeepseekV3):
    TYPE, ARCHITECTURE = "deepseek_v32", "DeepseekV32ForCausalLM"
    DEFAULTS = DeepseekV3.DEFAULTS | {"max_position_embeddings": 163840, "index_n_heads": 64}

    q_lora_rank: Count
    index_n_heads: Count
    index_head_dim: BoundedCount = 128
    index_topk: Count = 2048
    indexer_rope_interleave: bool = False
    layer_types: list[Literal["indexed_attention", "deepseek_sparse_attention"]] | None = None

    def latent_attention(self, layer: int) -> LatentAttention:
        if (width := self.index_head_dim) < self.qk_rope_head_dim:
            raise BadField.wrong(
                "index_head_dim", width, f"at least qk_rope_head_dim ({self.qk_rope_head_dim})"
            )
        rope = replace(self.rope_and_context[0], interleaved=self.indexer_rope_interleave)
        indexer = Indexer(self.index_n_heads, width, self.index_topk, rope, INDEXER_EPS)
        return replace(super().latent_attention(layer), indexer=indexer)


KIMI_K25 = Multimodal("kimi_k25", "KimiK25ForConditionalGeneration", (DeepseekV3.TYPE, KimiK2.TYPE))
