"""Tiny models with recurrent layers, as options of `tiny_checkpoint`. They are among `family_cases.CASES`."""

from tests.support.checkpoints.configs import FULL, HYBRIDS, SLIDING, YARN
from tests.support.reference import AWKWARD

WRAPPERS = ("qwen3_5", "qwen3_5_moe", "lfm2_vl", "lfm3_vl")
# No near-tie in a router can tip if every expert is chosen.
EVERY_EXPERT = {
    family: {"num_experts_per_tok": 6} if "num_experts_per_tok" in options else {}
    for family, options in HYBRIDS.items()
} | {"nemotron_h": {"num_experts_per_tok": 8, "topk_group": 4}}
AWKWARD_DELTA = AWKWARD | {
    "linear_num_key_heads": 3,
    "linear_num_value_heads": 3,
    "linear_key_head_dim": 19,
    "linear_value_head_dim": 37,
    "linear_conv_kernel_dim": 2,
}
HYBRID_CASES = {
    **{family: {"family": family} for family in (*HYBRIDS, *WRAPPERS)},
    "qwen3_5-real-heads": {
        "family": "qwen3_5_text",
        "linear_key_head_dim": 128,
        "linear_value_head_dim": 128,
        "head_dim": 256,
        "full_attention_interval": 4,
        "tie_word_embeddings": True,
    },
    "qwen3_5-awkward": AWKWARD_DELTA | {"family": "qwen3_5_text", "attention_bias": True, "dtype": "f16"},
    "qwen3_5-large-eps": {"family": "qwen3_5_text", "rms_norm_eps": 0.5},
    "qwen3_5-fp8-block": {"family": "qwen3_5", "coding": "fp8-block"},
    "qwen3_5_moe-fp8-block": {"family": "qwen3_5_moe", "coding": "fp8-block"},
    "qwen3_next-fp8-block": {"family": "qwen3_next", "coding": "fp8-block"},  # tiles that straddle heads
    "qwen3_next-awkward-yarn": AWKWARD_DELTA
    | {"family": "qwen3_next", "norm_topk_prob": False, "rope_scaling": YARN, "decoder_sparse_step": 2},
    "lfm2-biases-listed-attention": {
        "family": "lfm2",
        "conv_bias": True,
        "full_attn_idxs": [1],
        "block_auto_adjust_ff_dim": False,
    },
    "lfm2-awkward": AWKWARD | {"family": "lfm2", "conv_L_cache": 2, "dtype": "f32"},
    "lfm2-fp8-channel": {"family": "lfm2", "coding": "fp8-channel"},
    "lfm2_moe-bare": {"family": "lfm2_moe", "use_expert_bias": False, "norm_topk_prob": False},
    "lfm3-bare": {"family": "lfm3", "use_sandwich_norm": False, "use_attention_gate": False},
    "lfm3-awkward": AWKWARD
    | {
        "family": "lfm3",
        "attention_bias": True,
        "conv_bias": True,
        "sliding_window": 5,
        "layer_types": [FULL, "conv", SLIDING, "conv"],
    },
    "granite4-dense-rope": {
        "family": "granitemoehybrid",
        "num_local_experts": 0,
        "num_experts_per_tok": 0,
        "position_embedding_type": "rope",
    },
    "granite4-groups-biases-limits": {
        "family": "granitemoehybrid",
        "mamba_n_groups": 4,
        "mamba_proj_bias": True,
        "mamba_conv_bias": False,
        "attention_bias": True,
        "time_step_limit": [0.1, 0.6],
    },
    "granite4-real-heads": {"family": "granitemoehybrid", "mamba_n_heads": 2, "mamba_d_state": 128},
    "granite4-fp8-channel": {"family": "granitemoehybrid", "coding": "fp8-channel"},
    "nemotron_h-latent": {"family": "nemotron_h", "moe_latent_size": 32},
    "nemotron_h-biases-limits": {
        "family": "nemotron_h",
        "moe_latent_size": 24,
        "mlp_bias": True,
        "use_bias": True,
        "time_step_limit": [0.1, 0.6],
    },
    "nemotron_h-awkward": AWKWARD
    | {
        "family": "nemotron_h",
        "hybrid_override_pattern": "-*EMM",
        "n_groups": 3,
        "mamba_head_dim": 19,
        "ssm_state_size": 13,
        "conv_kernel": 5,
        "use_conv_bias": False,
        "dtype": "f16",
    },
    "nemotron_h-no-attention": {"family": "nemotron_h", "hybrid_override_pattern": "M-M"},
    "nemotron_h-fp8-tensor": {"family": "nemotron_h", "coding": "fp8-tensor"},
}
