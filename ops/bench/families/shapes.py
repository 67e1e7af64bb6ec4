"""The models of the comparison: random ones whose layers have the shapes of published models.

The hybrids are whole. Each other random model has fewer layers, experts or tokens than the published one, so
that it fits, and is otherwise the same. Its vocabulary is cut with its layers, so that the head has no larger
a share of a token's bytes.
"""

from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from ops.bench.suite.models import Model

SLIDING, FULL, LINEAR = "sliding_attention", "full_attention", "linear_attention"

# The arguments of tiny_checkpoint. A comment gives the published value.
GEMMA4_E2B = {
    "family": "gemma4_text",
    "num_hidden_layers": 25,  # 35
    "num_kv_shared_layers": 15,  # 20
    "vocab_size": 32768,  # 262144
    "vocab_size_per_layer_input": 32768,
    "layer_types": [SLIDING, SLIDING, SLIDING, SLIDING, FULL] * 5,
    "hidden_size": 1536,
    "hidden_size_per_layer_input": 256,
    "intermediate_size": 6144,
    "use_double_wide_mlp": True,
    "enable_moe_block": False,
    "num_attention_heads": 8,
    "num_key_value_heads": 1,
    "num_global_key_value_heads": None,
    "attention_k_eq_v": False,
    "head_dim": 256,
    "global_head_dim": 512,
    "sliding_window": 512,
    "rope_parameters": {
        SLIDING: {"rope_type": "default", "rope_theta": 1e4},
        FULL: {"rope_type": "proportional", "rope_theta": 1e6, "partial_rotary_factor": 0.25},
    },
    "max_position_embeddings": 131072,
    "final_logit_softcapping": 30.0,
    "tie_word_embeddings": True,
}
GPT_OSS_20B = {
    "family": "gpt_oss",
    "coding": "mxfp4",
    "num_hidden_layers": 6,  # 24
    "num_local_experts": 16,  # 32
    "vocab_size": 49152,  # 201088
    "layer_types": [SLIDING, FULL] * 3,
    "hidden_size": 2880,
    "intermediate_size": 2880,
    "num_experts_per_tok": 4,
    "num_attention_heads": 64,
    "num_key_value_heads": 8,
    "head_dim": 64,
    "sliding_window": 128,
    "swiglu_limit": 7.0,
    "rope_theta": 150000.0,
    "rope_scaling": {
        "rope_type": "yarn",
        "factor": 32.0,
        "original_max_position_embeddings": 4096,
        "beta_fast": 32.0,
        "beta_slow": 1.0,
        "truncate": False,
    },
    "max_position_embeddings": 131072,
}
DEEPSEEK_V3 = {
    "family": "deepseek_v3",
    "num_hidden_layers": 3,  # 61
    "first_k_dense_replace": 0,  # 3
    "num_nextn_predict_layers": 0,  # 1, which neither server runs
    "n_routed_experts": 12,  # 256
    "n_group": 4,  # 8
    "topk_group": 3,  # 4
    "vocab_size": 6144,  # 129280
    "hidden_size": 7168,
    "intermediate_size": 18432,
    "moe_intermediate_size": 2048,
    "num_experts_per_tok": 8,
    "n_shared_experts": 1,
    "scoring_func": "sigmoid",
    "norm_topk_prob": True,
    "routed_scaling_factor": 2.5,
    "num_attention_heads": 128,
    "num_key_value_heads": 128,
    "q_lora_rank": 1536,
    "kv_lora_rank": 512,
    "qk_nope_head_dim": 128,
    "qk_rope_head_dim": 64,
    "v_head_dim": 128,
    "rope_scaling": {
        "type": "yarn",
        "factor": 40,
        "original_max_position_embeddings": 4096,
        "beta_fast": 32,
        "beta_slow": 1,
        "mscale": 1.0,
        "mscale_all_dim": 1.0,
    },
    "max_position_embeddings": 163840,
}
QWEN35_0_8B = {
    "family": "qwen3_5_text",
    "num_hidden_layers": 24,
    "mtp_num_hidden_layers": 0,  # 1, which neither server runs
    "vocab_size": 248320,
    "layer_types": [LINEAR, LINEAR, LINEAR, FULL] * 6,
    "full_attention_interval": 4,
    "hidden_size": 1024,
    "intermediate_size": 3584,
    "num_attention_heads": 8,
    "num_key_value_heads": 2,
    "head_dim": 256,
    "linear_num_key_heads": 16,
    "linear_num_value_heads": 16,
    "linear_key_head_dim": 128,
    "linear_value_head_dim": 128,
    "linear_conv_kernel_dim": 4,
    "rope_parameters": {
        "rope_type": "default",
        "rope_theta": 1e7,
        "partial_rotary_factor": 0.25,
        "mrope_interleaved": True,
        "mrope_section": [11, 11, 10],
    },
    "rms_norm_eps": 1e-6,
    "max_position_embeddings": 262144,
    "tie_word_embeddings": True,
}
LFM2_1_2B = {
    "family": "lfm2",
    "num_hidden_layers": 16,
    "vocab_size": 65536,
    "layer_types": [FULL if layer in (2, 5, 8, 10, 12, 14) else "conv" for layer in range(16)],
    "hidden_size": 2048,
    "intermediate_size": 12288,  # which the next three make 8192
    "block_auto_adjust_ff_dim": True,
    "block_ffn_dim_multiplier": 1.0,
    "block_multiple_of": 256,
    "num_attention_heads": 32,
    "num_key_value_heads": 8,
    "conv_L_cache": 3,
    "conv_bias": False,
    "rope_theta": 1e6,
    "norm_eps": 1e-5,
    "max_position_embeddings": 128000,
    "tie_word_embeddings": True,
}
SHAPES: Mapping[str, Mapping[str, Any]] = {
    "gemma4": GEMMA4_E2B,
    "gpt-oss": GPT_OSS_20B,
    "deepseek": DEEPSEEK_V3,
    "qwen35": QWEN35_0_8B,
    "lfm2": LFM2_1_2B,
}
HYBRIDS = {"qwen35": "Qwen3.5-0.8B", "lfm2": "LFM2-1.2B"}
TITLES = {"gemma4": "Gemma 4", "gpt-oss": "gpt-oss", "deepseek": "DeepSeek V3"}
TITLES |= HYBRIDS


@dataclass(frozen=True)
class FamilyModel(Model):
    work: Path  # the folder that keeps what is made

    @property
    def shape(self) -> Mapping[str, Any]:
        return SHAPES[self.size]

    @property
    def is_hybrid(self) -> bool:
        return self.size in HYBRIDS

    @property
    def title(self) -> str:
        return f"{TITLES[self.size]} {self.format}"

    @property
    def checkpoint(self) -> str:
        return str(self.work / "random" / self.size)

    @property
    def prompt_vocab(self) -> int:
        return int(self.shape["vocab_size"])


def all_models(work: Path) -> list[FamilyModel]:
    """gpt-oss has one format, since most of it is experts that are stored in 4 bits."""
    return [
        FamilyModel(size, format, work)
        for size in TITLES
        for format in (["int8"] if size == "gpt-oss" else ["int8", "int4"])
    ]
