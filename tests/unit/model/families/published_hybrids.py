"""As `published.py`, for the models with recurrent layers."""

import math

from tests.unit.model.families.published import FP8, REMOTE_CODE, decoder, multimodal

FULL = "full_attention"
DELTA_NET = {
    "head_dim": 256,
    "full_attention_interval": 4,
    "linear_conv_kernel_dim": 4,
    "linear_key_head_dim": 128,
    "linear_value_head_dim": 128,
    "linear_num_key_heads": 16,
    "linear_num_value_heads": 32,
    "partial_rotary_factor": 0.25,
}
QWEN_EXPERTS = {"moe_intermediate_size": 512, "shared_expert_intermediate_size": 512, "mlp_only_layers": []}


def qwen3_5(kind, stem, *sizes, tied=False, **more):
    rope = {"rope_type": "default", "rope_theta": 10000000, "partial_rotary_factor": 0.25}
    text = decoder(f"{kind}_text", None, *sizes, 248320, 262144, **DELTA_NET) | {
        "layer_types": (["linear_attention"] * 3 + [FULL]) * (sizes[0] // 4),
        "attn_output_gate": True,
        "mamba_ssm_dtype": "float32",
        "mtp_num_hidden_layers": 1,
        "rope_parameters": rope | {"mrope_interleaved": True, "mrope_section": [11, 11, 10]},
    }
    return multimodal(kind, stem, text | more, tie_word_embeddings=tied)


def kinds(layers, usual, other, others):
    return [other if layer in others else usual for layer in range(layers)]


def lfm2(hidden, ffn, heads, **more):
    adjusted = {"block_auto_adjust_ff_dim": True, "block_ffn_dim_multiplier": 1.0, "block_multiple_of": 256}
    usual = {"block_ff_dim": ffn, "block_use_swiglu": True, "use_pos_enc": True, "conv_L_cache": 3}
    return decoder("lfm2", "Lfm2", 16, hidden, None, heads, 8, 65536, 128000, **adjusted, **usual, **more)


def granite(layers, hidden, ffn, context, attending, **more):
    return decoder("granitemoehybrid", "GraniteMoeHybrid", layers, hidden, ffn, 12, 4, 100352, context) | {
        "layer_types": kinds(layers, "mamba", "attention", attending),
        "position_embedding_type": "nope",
        "normalization_function": "rmsnorm",
        "embedding_multiplier": 12,
        "mamba_n_heads": 48,
        "mamba_n_groups": 1,
        "mamba_d_state": 128,
        "mamba_d_head": hidden // 24,
        "tie_word_embeddings": True,
        **more,
    }


def nemotron(pattern, *sizes, mamba, **more):
    return decoder("nemotron_h", "NemotronH", len(pattern), *sizes, 131072, 262144, **REMOTE_CODE) | {
        "hybrid_override_pattern": pattern,
        "head_dim": 128,
        "mamba_num_heads": mamba[0],
        "mamba_head_dim": mamba[1],
        "n_groups": 8,
        "ssm_state_size": 128,
        "mlp_hidden_act": "relu2",
        "sliding_window": None,
        "time_step_limit": [0.0, math.inf],
        **more,
    }


def nemotron_experts(count, chosen, width):
    sizes = {"moe_intermediate_size": width, "moe_shared_expert_intermediate_size": 2 * width}
    return sizes | {"n_routed_experts": count, "num_experts_per_tok": chosen, "n_shared_experts": 1}


LFM2_ATTENDING = [2, 5, 8, 10, 12, 14]
QWEN_27B = qwen3_5(
    "qwen3_5", "Qwen3_5", 64, 5120, 17408, 24, 4, linear_num_value_heads=48, output_gate_type="swish"
)
HYBRID_MODELS = {
    "Qwen3.5-0.8B": (
        qwen3_5("qwen3_5", "Qwen3_5", 24, 1024, 3584, 8, 2, tied=True, linear_num_value_heads=16),
        752_393_024,
    ),
    "Qwen3.5-4B": (qwen3_5("qwen3_5", "Qwen3_5", 32, 2560, 9216, 16, 4, tied=True), 4_205_751_296),
    "Qwen3.8-27B": (QWEN_27B, 26_895_998_464),
    "Qwen3.8-27B-FP8": (QWEN_27B | {"quantization_config": FP8}, 26_895_998_464),
    "Qwen3.6-35B-A3B": (
        qwen3_5("qwen3_5_moe", "Qwen3_5Moe", 40, 2048, None, 16, 2, num_experts=256, **QWEN_EXPERTS),
        34_660_610_688,
    ),
    "Qwen3-Next-80B-A3B": (
        decoder("qwen3_next", "Qwen3Next", 48, 2048, 5120, 16, 2, 151936, 262144, **DELTA_NET, **QWEN_EXPERTS)
        | {"num_experts": 512, "num_experts_per_tok": 10, "rope_theta": 1e7, "use_sliding_window": False},
        79_674_391_296,
    ),
    "LFM2-1.2B": (lfm2(2048, 12288, 32, full_attn_idxs=LFM2_ATTENDING, rope_theta=1e6), 1_170_340_608),
    "LFM2.5-350M": (
        lfm2(1024, 6656, 16, layer_types=kinds(16, "conv", FULL, LFM2_ATTENDING), tie_embedding=True),
        354_483_968,
    ),
    "LFM2.5-8B-A1B": (
        decoder("lfm2_moe", "Lfm2Moe", 24, 2048, 7168, 32, 8, 128000, 128000)
        | {"layer_types": kinds(24, "conv", FULL, (2, 6, 10, 14, 18, 21))}
        | {"num_dense_layers": 2, "num_experts": 32, "moe_intermediate_size": 1792},
        8_467_856_832,
    ),
    "LFM3-1.7B": (
        decoder("lfm3", "Lfm3", 24, 2048, 7680, 16, 4, 128000, 262144, **REMOTE_CODE)
        | {
            "layer_types": ["conv", "conv", FULL, "conv"] + ["sliding_attention", "conv", FULL, "conv"] * 5,
            "head_dim": 128,
            "conv_L_cache": 7,
            "sliding_window": 256,
            "use_sandwich_norm": True,
            "rope_parameters": {
                FULL: {"rope_type": "default", "rope_theta": 1e6, "partial_rotary_factor": 0.5},
                "sliding_attention": {"rope_type": "default", "rope_theta": 10000},
            },
        },
        1_728_801_536,
    ),
    "granite-4.0-h-350m": (
        granite(32, 768, 2048, 32768, (10, 13, 17, 27), shared_intermediate_size=2048)
        | {"num_local_experts": 0, "num_experts_per_tok": 0},
        340_332_224,
    ),
    "granite-4.0-h-tiny": (
        granite(40, 1536, 512, 131072, (5, 15, 25, 35), shared_intermediate_size=1024)
        | {"num_local_experts": 64, "num_experts_per_tok": 6},
        6_939_037_248,
    ),
    "Nemotron-3-Nano-4B": (
        nemotron("M-M-M-MM-M-M*-M-M*-M-M-M*-M-M-MM*-MMM-M-M-", 3136, 12544, 40, 8, mamba=(96, 80)),
        3_973_556_832,
    ),
    "Nemotron-3-Nano-30B-A3B": (
        nemotron("MEMEM*EMEMEM*EMEMEM*EMEMEM*EMEMEM*EMEMEMEM*EMEMEMEME", 2688, 1856, 32, 2, mamba=(64, 64))
        | nemotron_experts(128, 6, 1856),
        31_577_940_288,
    ),
    "Nemotron-3-Super-120B-A12B": (  # its layers are in another order
        nemotron("ME" * 40 + "*" * 8, 4096, 2688, 32, 2, mamba=(128, 64), moe_latent_size=1024)
        | nemotron_experts(512, 22, 2688),
        120e9,
    ),
}
