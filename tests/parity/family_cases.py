"""Tiny models of Gemma, gpt-oss, GLM, DeepSeek, Kimi, Phi, Ministral and the hybrids, for `tiny_checkpoint`.

Every window and every indexer's budget is shorter than the prompt.
"""

from tests.parity.hybrid_cases import HYBRID_CASES
from tests.support.checkpoints.configs import FULL, SLIDING, YARN
from tests.support.reference import AWKWARD
from tests.support.tiny import tiny_checkpoint

FAMILIES = (
    *("gemma3_text", "gemma3", "gemma4_text", "gemma4", "gemma4_unified", "gpt_oss"),
    *("glm4_moe", "glm4_moe_lite", "glm_moe_dsa", "deepseek_v3", "deepseek_v32", "kimi_k2", "kimi_k25"),
    *("phi3", "ministral", "ministral3", "mistral3"),
)
GEMMA_EXPERTS = {"enable_moe_block": True, "num_experts": 6, "top_k_experts": 2, "moe_intermediate_size": 32}
GEMMA_26B = GEMMA_EXPERTS | {
    "attention_k_eq_v": True,
    "num_global_key_value_heads": 1,
    "num_hidden_layers": 4,
    "num_kv_shared_layers": 0,
    "hidden_size_per_layer_input": 0,
}
AWKWARD_LATENT = {key: AWKWARD[key] for key in ("hidden_size", "intermediate_size", "vocab_size")} | {
    "num_attention_heads": 5,
    "num_key_value_heads": 5,
    "q_lora_rank": 37,
    "kv_lora_rank": 41,
    "qk_nope_head_dim": 13,
    "qk_rope_head_dim": 6,
    "v_head_dim": 11,
    "moe_intermediate_size": 35,
}
# Under the tiny models' own cap, these have too few rows with a clear best token.
REAL_CAP = {"family": "gemma4_text", "final_logit_softcapping": 30.0}
REAL_LATENT = {"kv_lora_rank": 512, "qk_nope_head_dim": 128, "qk_rope_head_dim": 64, "v_head_dim": 128}
CASES = {
    **{family: {"family": family} for family in FAMILIES},
    "gemma3-heads-of-256": {"family": "gemma3_text", "head_dim": 256, "query_pre_attn_scalar": 256},
    "gemma3-capped-new-style": {
        "family": "gemma3_text",
        "final_logit_softcapping": 5.0,
        "layer_types": [SLIDING, SLIDING, FULL, SLIDING],
        "rope_scaling": None,
        "rope_parameters": {
            SLIDING: {"rope_type": "default", "rope_theta": 50.0},
            FULL: {"rope_type": "linear", "factor": 4.0, "rope_theta": 3000.0},
        },
    },
    "gemma3-awkward": AWKWARD | {"family": "gemma3_text", "attention_bias": True, "dtype": "f16"},
    "gemma4-heads-of-512": REAL_CAP | {"head_dim": 256, "global_head_dim": 512},
    "gemma4-experts": GEMMA_26B | {"family": "gemma4"},
    "gemma4-everything": GEMMA_EXPERTS | REAL_CAP | {"attention_k_eq_v": True, "shards": 3},
    "gemma4-single-wide": {"family": "gemma4_text", "use_double_wide_mlp": False},
    "gemma4-three-borrowers": {
        "family": "gemma4_text",
        "num_kv_shared_layers": 3,
        "layer_types": [SLIDING, SLIDING, FULL] * 2,
    },
    "gemma4-awkward": AWKWARD
    | REAL_CAP
    | {
        "global_head_dim": 40,
        "hidden_size_per_layer_input": 19,
        "sliding_window": 5,
        "attention_bias": True,
        "tie_word_embeddings": False,
        "dtype": "f32",
    },
    "gemma4_unified-heads-of-512": {"family": "gemma4_unified", "global_head_dim": 512},
    "gpt_oss-mxfp4": {"family": "gpt_oss", "coding": "mxfp4"},
    "gpt_oss-limit-of-7": {"family": "gpt_oss", "swiglu_limit": 7.0, "head_dim": 64},
    "gpt_oss-awkward": AWKWARD | {"family": "gpt_oss", "sliding_window": 3, "dtype": "f16"},
    "glm4_moe-bare": {"family": "glm4_moe", "attention_bias": False, "use_qk_norm": False},
    "glm4_moe-groups-yarn": {"family": "glm4_moe", "n_group": 2, "topk_group": 1, "rope_scaling": YARN},
    "glm4_moe-awkward": AWKWARD | {"family": "glm4_moe", "moe_intermediate_size": 35, "n_routed_experts": 7},
    "deepseek_v3-128-heads": {
        "family": "deepseek_v3",
        "num_attention_heads": 128,
        "num_key_value_heads": 128,
    },
    "deepseek_v3-real-ranks": REAL_LATENT | {"family": "deepseek_v3"},
    "deepseek_v3-no-query-rank": {"family": "deepseek_v3", "q_lora_rank": None},
    "deepseek_v3-halves-unnormalised": {
        "family": "deepseek_v3",
        "rope_interleave": False,
        "rope_scaling": None,
        "norm_topk_prob": False,
        "n_shared_experts": 2,
    },
    "deepseek_v3-mscale": {
        "family": "deepseek_v3",
        "rope_scaling": YARN | {"mscale": 1.2, "mscale_all_dim": 0.5},
    },
    "deepseek_v3-large-eps": {"family": "deepseek_v3", "rms_norm_eps": 0.5},
    "deepseek_v3-awkward": AWKWARD_LATENT | {"family": "deepseek_v3", "n_routed_experts": 12, "dtype": "f32"},
    "deepseek_v32-real-indexer": {"family": "deepseek_v32", "index_n_heads": 64, "index_head_dim": 128},
    "deepseek_v32-awkward": AWKWARD_LATENT
    | {"family": "deepseek_v32", "index_n_heads": 19, "index_head_dim": 10, "index_topk": 37},
    "glm_moe_dsa-one-indexer": {"family": "glm_moe_dsa", "indexer_types": ["full", *["shared"] * 3]},
    "phi3-short-factors": {
        "family": "phi3",
        "max_position_embeddings": 128,
        "original_max_position_embeddings": 128,
    },
    "phi3-plain-rope": {"family": "phi3", "partial_rotary_factor": 1.0, "rope_scaling": None},
    "phi3-tied-no-window": {"family": "phi3", "tie_word_embeddings": True, "sliding_window": None},
    "ministral3-awkward": AWKWARD | {"family": "ministral3", "tie_word_embeddings": True},
    "mistral-small-3": {"family": "mistral3", "model_type": "mistral", "sliding_window": None},
    "deepseek_v3-fp8-block": {"family": "deepseek_v3", "coding": "fp8-block"},
    "deepseek_v3-awkward-fp8-block": AWKWARD_LATENT | {"family": "deepseek_v3", "coding": "fp8-block"},
    "deepseek_v32-fp8-ue8m0": {"family": "deepseek_v32", "coding": "fp8-ue8m0"},
    "glm4_moe-fp8-channel": {"family": "glm4_moe", "coding": "fp8-channel"},
    "mistral3-fp8-tensor": {"family": "mistral3", "coding": "fp8-tensor"},
    "phi3-fp8-block": {"family": "phi3", "coding": "fp8-block"},  # tiles that straddle fused matrices
    "gemma4-fp8-channel": {"family": "gemma4", "coding": "fp8-channel"},
    "llama-awkward-fp8-channel": AWKWARD | {"coding": "fp8-channel", "attention_bias": True},
    "qwen3_moe-fp8-block": {"family": "qwen3_moe", "coding": "fp8-block"},
    **HYBRID_CASES,
}
# Rounding the KV cache to fp16 can tip a near-tie in a router or an indexer, and that row then moves far.
# With seed 0 it does so in these cases, which therefore take another.
SEEDS = {
    "glm_moe_dsa": 1,
    "deepseek_v32": 8,
    "kimi_k25": 2,
    "gemma4-everything": 2,
    "deepseek_v3-large-eps": 1,
    "deepseek_v32-fp8-ue8m0": 2,
    "qwen3_5_moe-fp8-block": 1,
}


def case_checkpoint(folder, case, **options):
    return tiny_checkpoint(folder, tokenizer=False, **{"seed": SEEDS.get(case, 0)} | CASES[case] | options)
