"""The config of each family's tiny model, which uses every special feature that can be combined."""

import math

ARCHITECTURES = {
    "llama": "LlamaForCausalLM",
    "mistral": "MistralForCausalLM",
    "qwen2": "Qwen2ForCausalLM",
    "qwen3": "Qwen3ForCausalLM",
    "granite": "GraniteForCausalLM",
    "granitemoe": "GraniteMoeForCausalLM",
    "mixtral": "MixtralForCausalLM",
    "qwen3_moe": "Qwen3MoeForCausalLM",
    "smollm3": "SmolLM3ForCausalLM",
    "gemma3_text": "Gemma3ForCausalLM",
    "gemma3": "Gemma3ForConditionalGeneration",
    "gemma4_text": "Gemma4ForCausalLM",
    "gemma4": "Gemma4ForConditionalGeneration",
    "gemma4_unified_text": "Gemma4UnifiedForCausalLM",
    "gemma4_unified": "Gemma4UnifiedForConditionalGeneration",
    "gpt_oss": "GptOssForCausalLM",
    "glm4_moe": "Glm4MoeForCausalLM",
    "glm4_moe_lite": "Glm4MoeLiteForCausalLM",
    "glm_moe_dsa": "GlmMoeDsaForCausalLM",
    "deepseek_v3": "DeepseekV3ForCausalLM",
    "deepseek_v32": "DeepseekV32ForCausalLM",
    "kimi_k2": "DeepseekV3ForCausalLM",
    "kimi_k25": "KimiK25ForConditionalGeneration",
    "phi3": "Phi3ForCausalLM",
    "ministral": "MinistralForCausalLM",
    "ministral3": "Ministral3ForCausalLM",
    "mistral3": "Mistral3ForConditionalGeneration",
    "qwen3_5_text": "Qwen3_5ForCausalLM",
    "qwen3_5": "Qwen3_5ForConditionalGeneration",
    "qwen3_5_moe_text": "Qwen3_5MoeForCausalLM",
    "qwen3_5_moe": "Qwen3_5MoeForConditionalGeneration",
    "qwen3_next": "Qwen3NextForCausalLM",
    "lfm2": "Lfm2ForCausalLM",
    "lfm2_vl": "Lfm2VlForConditionalGeneration",
    "lfm2_moe": "Lfm2MoeForCausalLM",
    "lfm3": "Lfm3ForCausalLM",
    "lfm3_vl": "Lfm3VlForConditionalGeneration",
    "granitemoehybrid": "GraniteMoeHybridForCausalLM",
    "nemotron_h": "NemotronHForCausalLM",
    "idefics3": "Idefics3ForConditionalGeneration",
    "smolvlm": "SmolVLMForConditionalGeneration",
}
TOWER = {"hidden_size": 16, "intermediate_size": 16, "num_hidden_layers": 1, "num_attention_heads": 2}
QWEN_TOWER = {
    "depth": 1,
    "hidden_size": 16,
    "intermediate_size": 16,
    "num_heads": 2,
    "patch_size": 2,
    "out_hidden_size": 64,
    "num_position_embeddings": 4,
}
# A multimodal model's text model, and the config of its image tower.
MULTIMODAL = {
    "gemma3": ("gemma3_text", TOWER | {"image_size": 32, "patch_size": 2}),
    "gemma4": (
        "gemma4_text",
        TOWER | {"num_key_value_heads": 2, "head_dim": 8, "position_embedding_size": 4},
    ),
    "gemma4_unified": ("gemma4_unified_text", None),
    "kimi_k25": ("kimi_k2", TOWER),
    "mistral3": ("ministral3", TOWER | {"model_type": "pixtral", "head_dim": 8, "image_size": 32}),
    "qwen3_5": ("qwen3_5_text", QWEN_TOWER),
    "qwen3_5_moe": ("qwen3_5_moe_text", QWEN_TOWER),
    "lfm2_vl": ("lfm2", TOWER | {"model_type": "siglip2_vision_model", "patch_size": 2}),
    "lfm3_vl": ("lfm3", TOWER | {"num_key_value_heads": 2, "patch_size": 2}),
    "idefics3": ("llama", TOWER | {"image_size": 8, "patch_size": 2}),
    "smolvlm": ("llama", TOWER | {"image_size": 8, "patch_size": 2}),
}
GAINS = {
    "attention_multiplier": 0.2,
    "embedding_multiplier": 1.7,
    "residual_multiplier": 0.6,
    "logits_scaling": 1.2,
}
SLIDING, FULL = "sliding_attention", "full_attention"
GEMMA = {
    "hidden_activation": "gelu_pytorch_tanh",
    "head_dim": 16,
    "sliding_window": 24,
    "tie_word_embeddings": True,
    "pad_token_id": 0,
}
GEMMA4 = GEMMA | {
    "global_head_dim": 32,
    "final_logit_softcapping": 6.0,
    "rope_parameters": {
        SLIDING: {"rope_type": "default", "rope_theta": 100.0},
        FULL: {"rope_type": "proportional", "partial_rotary_factor": 0.25, "rope_theta": 10000.0},
    },
}
ROUTED = {
    "first_k_dense_replace": 1,
    "n_routed_experts": 8,
    "n_shared_experts": 1,
    "num_experts_per_tok": 3,
    "moe_intermediate_size": 32,
    "n_group": 1,
    "topk_group": 1,
    "norm_topk_prob": True,
    "routed_scaling_factor": 1.5,
    "num_nextn_predict_layers": 1,
}
LATENT = ROUTED | {
    "num_key_value_heads": 4,
    "q_lora_rank": 48,
    "kv_lora_rank": 32,
    "qk_nope_head_dim": 24,
    "qk_rope_head_dim": 8,
    "v_head_dim": 16,
}
YARN = {
    "type": "yarn",
    "factor": 16.0,
    "original_max_position_embeddings": 32,
    "beta_fast": 4.0,
    "beta_slow": 1.0,
}
DEEPSEEK = LATENT | {
    "n_group": 4,
    "topk_group": 2,
    "scoring_func": "sigmoid",
    "topk_method": "noaux_tc",
    "moe_layer_freq": 1,
    "rope_scaling": YARN | {"mscale": 1.0, "mscale_all_dim": 1.0},
}
# With few heads, many positions would tie at a score of 0.
INDEXER = {"index_n_heads": 16, "index_head_dim": 16, "index_topk": 24}
REMOTE_CODE = {"auto_map": {"AutoModelForCausalLM": "modeling_own.OwnForCausalLM"}}
QWEN_HYBRID = {
    "head_dim": 32,
    "full_attention_interval": 2,
    "linear_num_key_heads": 2,
    "linear_num_value_heads": 6,
    "linear_key_head_dim": 32,
    "linear_value_head_dim": 24,
    "linear_conv_kernel_dim": 4,
}
QWEN3_5 = QWEN_HYBRID | {
    "attn_output_gate": True,
    "mtp_num_hidden_layers": 1,
    "rope_parameters": {
        "rope_type": "default",
        "rope_theta": 10000.0,
        "partial_rotary_factor": 0.25,
        "mrope_interleaved": True,
        "mrope_section": [2, 1, 1],
    },
}
QWEN_EXPERTS = {
    "num_experts": 6,
    "num_experts_per_tok": 3,
    "moe_intermediate_size": 32,
    "shared_expert_intermediate_size": 48,
}
LFM = {"norm_eps": 1e-5, "conv_L_cache": 3, "conv_bias": False, "tie_word_embeddings": True}
HYBRIDS = {
    "qwen3_5_text": QWEN3_5,
    "qwen3_5_moe_text": QWEN3_5 | QWEN_EXPERTS,
    "qwen3_next": QWEN_HYBRID | QWEN_EXPERTS | {"partial_rotary_factor": 0.25, "mlp_only_layers": [1]},
    # These make an intermediate_size of 160 into 128.
    "lfm2": LFM
    | {"block_auto_adjust_ff_dim": True, "block_ffn_dim_multiplier": 1.0, "block_multiple_of": 32},
    "lfm2_moe": LFM
    | {
        "conv_bias": True,
        "num_dense_layers": 1,
        "num_experts": 6,
        "num_experts_per_tok": 3,
        "moe_intermediate_size": 32,
        "use_expert_bias": True,
        "norm_topk_prob": True,
        "routed_scaling_factor": 1.5,
    },
    "lfm3": LFM
    | {
        "conv_L_cache": 7,
        "pad_token_id": 0,
        "head_dim": 32,
        "sliding_window": 24,
        "rope_parameters": {
            SLIDING: {"rope_type": "default", "rope_theta": 100.0},
            FULL: {"rope_type": "proportional", "partial_rotary_factor": 0.5, "rope_theta": 10000.0},
        },
    },
    "granitemoehybrid": GAINS
    | {
        "position_embedding_type": "nope",
        "intermediate_size": 32,
        "shared_intermediate_size": 48,
        "num_local_experts": 6,
        "num_experts_per_tok": 3,
        "mamba_expand": 2,
        "mamba_n_heads": 8,
        "mamba_n_groups": 1,
        "mamba_d_state": 24,
        "mamba_d_conv": 4,
        "mamba_chunk_size": 32,
        "mamba_conv_bias": True,
        "mamba_proj_bias": False,
    },
    "nemotron_h": REMOTE_CODE
    | {
        "num_hidden_layers": 5,
        "head_dim": 32,
        "layer_norm_epsilon": 1e-5,
        "mlp_hidden_act": "relu2",
        "mlp_bias": False,
        "n_routed_experts": 8,
        "num_experts_per_tok": 3,
        "moe_intermediate_size": 32,
        "moe_shared_expert_intermediate_size": 48,
        "n_group": 4,
        "topk_group": 2,
        "routed_scaling_factor": 1.5,
        "mamba_num_heads": 6,
        "mamba_head_dim": 24,
        "n_groups": 2,
        "ssm_state_size": 32,
        "conv_kernel": 4,
        "chunk_size": 32,
        "use_bias": False,
        "use_conv_bias": True,
        "time_step_limit": [0.0, math.inf],
    },
}
# The keys of most configs that these families do not have.
ABSENT = {
    "qwen3_5_text": ("rope_theta",),
    "qwen3_5_moe_text": ("rope_theta", "intermediate_size"),
    "lfm2": ("hidden_act", "rms_norm_eps"),
    "lfm2_moe": ("hidden_act", "rms_norm_eps"),
    "lfm3": ("hidden_act", "rms_norm_eps", "rope_theta"),
    "nemotron_h": ("hidden_act", "rms_norm_eps", "rope_theta"),
}
FAMILY_OPTIONS = {
    **HYBRIDS,
    "mistral": {"sliding_window": 24},
    "qwen3": {"head_dim": 32},
    "granite": GAINS,
    "granitemoe": GAINS | {"intermediate_size": 48, "num_local_experts": 8, "num_experts_per_tok": 3},
    "mixtral": {"intermediate_size": 96, "num_local_experts": 4, "num_experts_per_tok": 2},
    "qwen3_moe": {"head_dim": 32, "moe_intermediate_size": 32, "num_experts": 6, "num_experts_per_tok": 3},
    "smollm3": {"no_rope_layers": [1, 0, 1, 0], "pad_token_id": 0},
    "gemma3_text": GEMMA
    | {
        "query_pre_attn_scalar": 24,
        "sliding_window_pattern": 2,
        "rope_local_base_freq": 100.0,
        "rope_scaling": {"rope_type": "linear", "factor": 8.0},
    },
    # Layers 4 and 5 read the KV of layers 2 and 3, so a stage may begin at layer 1 or 2.
    "gemma4_text": GEMMA4
    | {
        "num_hidden_layers": 6,
        "num_kv_shared_layers": 2,
        "use_double_wide_mlp": True,
        "hidden_size_per_layer_input": 32,
    },
    "gemma4_unified_text": GEMMA4 | {"attention_k_eq_v": True, "num_global_key_value_heads": 1},
    "gpt_oss": {
        "head_dim": 16,
        "intermediate_size": 96,
        "num_local_experts": 6,
        "num_experts_per_tok": 3,
        "sliding_window": 24,
        "swiglu_limit": 1.5,
        "attention_bias": True,
        "rope_scaling": YARN | {"truncate": False},
    },
    "glm4_moe": ROUTED
    | {"head_dim": 32, "partial_rotary_factor": 0.5, "attention_bias": True, "use_qk_norm": True},
    "glm4_moe_lite": LATENT,
    "glm_moe_dsa": LATENT | INDEXER,
    "deepseek_v3": DEEPSEEK,
    "deepseek_v32": DEEPSEEK | INDEXER,
    "kimi_k2": DEEPSEEK | REMOTE_CODE | {"n_group": 1, "topk_group": 1, "num_nextn_predict_layers": 0},
    "phi3": {
        "partial_rotary_factor": 0.75,
        "original_max_position_embeddings": 32,
        "sliding_window": 40,
        "pad_token_id": 0,
    },
    "ministral": {"sliding_window": 24, "head_dim": 16},
    "ministral3": {
        "head_dim": 32,
        "rope_parameters": YARN
        | {"rope_type": "yarn", "mscale": 1.0, "mscale_all_dim": 1.0, "llama_4_scaling_beta": 0.3},
    },
}
DTYPE_NAMES = {"bf16": "bfloat16", "f16": "float16", "f32": "float32"}


def text_config(family, dtype, overrides):
    config = {
        "architectures": [ARCHITECTURES[family]],
        "model_type": family,
        "num_hidden_layers": 4,
        "hidden_size": 64,
        "intermediate_size": 160,
        "num_attention_heads": 4,
        "num_key_value_heads": 2,
        "vocab_size": 320,
        "max_position_embeddings": 512,
        "hidden_act": "silu",
        "rms_norm_eps": 1e-5,
        "rope_theta": 10000.0,
        "tie_word_embeddings": False,
        "bos_token_id": 1,
        "eos_token_id": 2,
        "torch_dtype": DTYPE_NAMES[dtype],
        **FAMILY_OPTIONS.get(family, {}),
    }
    if family.startswith("gemma"):
        del config["hidden_act"]
    if family.startswith("gemma4"):
        del config["rope_theta"]
    for key in ABSENT.get(family, ()):
        del config[key]
    pattern = overrides.get("layers_block_type") or overrides.get("hybrid_override_pattern")
    if pattern:
        config["num_hidden_layers"] = len(pattern)
    return config | _by_size(family, config | overrides) | overrides


def _by_size(family, config):
    """The keys whose usual values depend on the model's size."""
    layers = range(config["num_hidden_layers"])
    alternating = {"layer_types": [(FULL, SLIDING)[(len(layers) - 1 - each) % 2] for each in layers]}

    def cycled(*kinds):
        return [kinds[each % len(kinds)] for each in layers]

    if family.startswith("qwen3_5"):
        return {"layer_types": cycled(*["linear_attention"] * (config["full_attention_interval"] - 1), FULL)}
    if family.startswith("lfm") and "full_attn_idxs" not in config:
        return {"layer_types": cycled("conv", SLIDING if family == "lfm3" else FULL, "conv", FULL)}
    if family == "granitemoehybrid":
        width = config["mamba_expand"] * config["hidden_size"] // config["mamba_n_heads"]
        return {"layer_types": cycled("mamba", "attention", "mamba"), "mamba_d_head": width}
    if family == "nemotron_h" and "layers_block_type" not in config:
        return {"hybrid_override_pattern": "".join(cycled(*"M*EM-"))}
    if family == "gemma4_text":
        return alternating | {"vocab_size_per_layer_input": config["vocab_size"]}
    if family in ("gemma4_unified_text", "ministral"):
        return alternating
    if family == "glm_moe_dsa":
        return {"indexer_types": ["shared" if each % 3 == 2 else "full" for each in layers]}
    if family == "phi3":
        pairs = range(
            int(config["hidden_size"] // config["num_attention_heads"] * config["partial_rotary_factor"]) // 2
        )
        factors = {
            "short_factor": [1 + each / 8 for each in pairs],
            "long_factor": [1.5 + each for each in pairs],
        }
        return {"rope_scaling": {"type": "longrope", **factors}}
    return {}


def multimodal_config(family, text):
    outer = {key: text[key] for key in ("torch_dtype", "tie_word_embeddings", "bos_token_id", "eos_token_id")}
    inner = {key: value for key, value in text.items() if key not in ("architectures", "auto_map")}
    heading = {"architectures": [ARCHITECTURES[family]], "model_type": family}
    return heading | outer | {"text_config": inner, "vision_config": MULTIMODAL[family][1]}
