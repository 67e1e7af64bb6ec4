"""A tiny safetensors checkpoint's metadata and tensors, as llama.cpp's converter lays them out.

Nothing here comes from Baton's code. The `gguf` package names the tensors.
"""

import math
import re
from functools import cache

import gguf
import numpy as np

SLIDING, FULL = "sliding_attention", "full_attention"
# By `model_type`.
GGUF_ARCHITECTURES = {
    **dict.fromkeys(("llama", "mistral", "mixtral"), "llama"),
    "ministral3": "mistral3",
    "smollm3": "smollm3",
    "granite": "granite",
    "granitemoe": "granitemoe",
    "granitemoehybrid": "granitehybrid",
    "qwen2": "qwen2",
    "qwen3": "qwen3",
    "qwen3_moe": "qwen3moe",
    "qwen3_next": "qwen3next",
    "qwen3_5_text": "qwen35",
    "qwen3_5_moe_text": "qwen35moe",
    "gemma3_text": "gemma3",
    **dict.fromkeys(("gemma4_text", "gemma4_unified_text"), "gemma4"),
    "gpt_oss": "gpt-oss",
    "phi3": "phi3",
    "glm4_moe": "glm4moe",
    **dict.fromkeys(("deepseek_v3", "kimi_k2", "glm4_moe_lite"), "deepseek2"),
    "deepseek_v32": "deepseek32",
    "glm_moe_dsa": "glm-dsa",
    "lfm2": "lfm2",
    "lfm2_moe": "lfm2moe",
    "lfm3": "lfm3",
    "nemotron_h": "nemotron_h_moe",
}
# The format has no keys for these options, so a tiny model takes the values that published ones have.
PUBLISHED_OPTIONS = {
    "mistral": {"sliding_window": None},
    "qwen3_moe": {"norm_topk_prob": True},
    "qwen3_next": {"mlp_only_layers": []},
    "gemma3_text": {"query_pre_attn_scalar": 16},
    "gpt_oss": {"swiglu_limit": 7.0},
    "lfm2_moe": {"routed_scaling_factor": 1.0, "conv_bias": False},
}
PERMUTED = ("llama", "mistral3", "smollm3", "granite", "granitemoe", "granitehybrid", "nemotron_h_moe")
# A GGUF key, and the keys of a config that it copies.
COPIED = {
    "context_length": "max_position_embeddings",
    "embedding_length": "hidden_size",
    "feed_forward_length": "intermediate_size",
    "attention.head_count": "num_attention_heads",
    "attention.head_count_kv": "num_key_value_heads",
    "attention.key_length": "head_dim",
    "attention.value_length": "head_dim",
    "attention.layer_norm_rms_epsilon": "rms_norm_eps norm_eps",
    "attention.layer_norm_epsilon": "layer_norm_epsilon",
    "attention.sliding_window": "sliding_window",
    "attention.sliding_window_pattern": "sliding_window_pattern",
    "attention.scale": "attention_multiplier",
    "embedding_scale": "embedding_multiplier",
    "residual_scale": "residual_multiplier",
    "logit_scale": "logits_scaling",
    "final_logit_softcapping": "final_logit_softcapping",
    "expert_count": "num_local_experts num_experts n_routed_experts",
    "expert_used_count": "num_experts_per_tok top_k_experts",
    "expert_feed_forward_length": "moe_intermediate_size",
    "expert_shared_feed_forward_length": "shared_intermediate_size shared_expert_intermediate_size "
    "moe_shared_expert_intermediate_size",
    "expert_shared_count": "n_shared_experts",
    "expert_group_count": "n_group",
    "expert_group_used_count": "topk_group",
    "expert_weights_scale": "routed_scaling_factor",
    "leading_dense_block_count": "first_k_dense_replace num_dense_layers",
    "moe_latent_size": "moe_latent_size",
    "nextn_predict_layers": "num_nextn_predict_layers",
    "attention.q_lora_rank": "q_lora_rank",
    "attention.kv_lora_rank": "kv_lora_rank",
    "attention.value_length_mla": "v_head_dim",
    "attention.indexer.head_count": "index_n_heads",
    "attention.indexer.key_length": "index_head_dim",
    "attention.indexer.top_k": "index_topk",
    "attention.shared_kv_layers": "num_kv_shared_layers",
    "embedding_length_per_layer_input": "hidden_size_per_layer_input",
    "full_attention_interval": "full_attention_interval",
    "shortconv.l_cache": "conv_L_cache",
    "ssm.conv_kernel": "linear_conv_kernel_dim mamba_d_conv conv_kernel",
    "ssm.state_size": "linear_key_head_dim mamba_d_state ssm_state_size",
    "ssm.group_count": "linear_num_key_heads mamba_n_groups n_groups",
    "ssm.time_step_rank": "linear_num_value_heads mamba_n_heads mamba_num_heads",
    "rope.freq_base_swa": "rope_local_base_freq",
}
ROPE_COPIED = {
    "rope.freq_base": "rope_theta",
    "rope.scaling.original_context_length": "original_max_position_embeddings",
    "rope.scaling.yarn_beta_fast": "beta_fast",
    "rope.scaling.yarn_beta_slow": "beta_slow",
    "rope.scaling.yarn_truncate": "truncate",
    "rope.scaling.yarn_log_multiplier": "mscale_all_dim",
    "attention.temperature_scale": "llama_4_scaling_beta",
}


def _copied(table, config):
    return {key: config[name] for key, names in table.items() for name in names.split() if name in config}


def _rope_of(config):
    table = config.get("rope_parameters") or config.get("rope_scaling") or {}
    table = config | table.get(FULL, table)
    return table | {"rope_type": table.get("rope_type", table.get("type"))}


def _head_dim(config):
    return config.get("head_dim") or config["hidden_size"] // config["num_attention_heads"]


def converted_metadata(config):
    """By key, less the architecture's name."""
    family, rope, kinds = config["model_type"], _rope_of(config), config.get("layer_types")
    keys = _copied(COPIED, config) | _copied(ROPE_COPIED, rope)
    keys["block_count"] = config["num_hidden_layers"] + config.get("num_nextn_predict_layers", 0)
    share = 1 if rope["rope_type"] == "proportional" else rope.get("partial_rotary_factor", 1)
    keys["rope.dimension_count"] = int(_head_dim(config) * share)
    if rope["rope_type"] in ("linear", "yarn"):
        keys |= {"rope.scaling.type": rope["rope_type"], "rope.scaling.factor": rope["factor"]}
    if rope["rope_type"] == "longrope":
        original = rope["original_max_position_embeddings"]
        growth = math.log(config["max_position_embeddings"] / original) / math.log(original)
        keys["rope.scaling.attn_factor"] = math.sqrt(1 + growth)
    if SLIDING in config.get("rope_parameters", {}):
        keys["rope.freq_base_swa"] = config["rope_parameters"][SLIDING]["rope_theta"]
        keys["attention.sliding_window_pattern"] = [each == SLIDING for each in kinds]
    if "no_rope_layers" in config:
        keys["attention.rope_pattern"] = list(map(bool, config["no_rope_layers"]))[: keys["block_count"]]
    if family == "gpt_oss":
        keys["expert_feed_forward_length"] = config["intermediate_size"]
    if "n_routed_experts" in config:
        keys |= {"expert_gating_func": 2, "expert_weights_norm": config.get("norm_topk_prob", True)}
    if family == "nemotron_h":
        kinds = config["hybrid_override_pattern"]
        keys["feed_forward_length"] = [config["intermediate_size"] * (each in "-E") for each in kinds]
    if family.startswith("lfm") or family in ("granitemoehybrid", "nemotron_h"):
        attends = [each.endswith(("attention", "*")) for each in kinds]
        keys["attention.head_count_kv"] = [config["num_key_value_heads"] * each for each in attends]
    if family == "granitemoehybrid":
        keys["rope.scaling.finetuned"] = config["position_embedding_type"] == "rope"
    for name in config.keys() & {"linear_value_head_dim", "mamba_d_head", "mamba_head_dim"}:
        keys["ssm.inner_size"] = config[name] * keys["ssm.time_step_rank"]
    if "kv_lora_rank" in config:
        keys |= _latent_metadata(config, rope)
    if family.startswith("gemma4"):
        keys |= _gemma4_metadata(config)
    return {key: value for key, value in keys.items() if value is not None}


def _latent_metadata(config, rope):
    rank, turned, kinds = config["kv_lora_rank"], config["qk_rope_head_dim"], config.get("indexer_types")
    return {
        "attention.head_count_kv": 1,
        "attention.key_length": rank + turned,
        "attention.value_length": rank,
        "attention.key_length_mla": config["qk_nope_head_dim"] + turned,
        "attention.indexer.types": kinds and [each == "full" for each in kinds],
        "rope.dimension_count": turned,
        "rope.scaling.yarn_log_multiplier": 0.1 * rope["mscale_all_dim"]
        if "mscale_all_dim" in rope
        else None,
    }


def _gemma4_metadata(config):
    kinds, narrow, wide = config["layer_types"], config["head_dim"], config["global_head_dim"]
    kv_heads = {SLIDING: config["num_key_value_heads"]}
    kv_heads[FULL] = config.get("num_global_key_value_heads") or kv_heads[SLIDING]
    doubled = config.get("num_kv_shared_layers", 0) if config.get("use_double_wide_mlp") else 0
    widths = [1] * (len(kinds) - doubled) + [2] * doubled
    sizes = ("attention.key_length", "attention.value_length", "rope.dimension_count")
    return {
        **dict.fromkeys(sizes, wide),
        **{f"{each}_swa": narrow for each in sizes},
        "attention.head_count_kv": [kv_heads[each] for each in kinds],
        "feed_forward_length": [each * config["intermediate_size"] for each in widths],
    }


def converted_tensors(config, tensors):
    """Float32 arrays by their GGUF names, from those by their safetensors names."""
    architecture = GGUF_ARCHITECTURES[config["model_type"]]
    converted, experts = dict(_rope_tensors(config)), {}
    for name, values in tensors.items():
        if name.startswith("mtp."):
            continue
        if expert := re.fullmatch(r"(.*experts)\.(\d+)(\..*)", name):
            experts.setdefault(expert[1] + expert[3], {})[int(expert[2])] = values
        else:
            layer = re.search(r"layers\.(\d+)\.", name)
            prefix = f"blk.{layer[1]}." if layer else ""
            parts = _converted(architecture, config, _gguf_name(architecture, name), values)
            converted |= {prefix + part: each for part, each in parts.items()}
    for name, each in experts.items():
        layer, role = re.search(r"layers\.(\d+)\..*experts\.(\w+?)(?:_proj)?\.weight", name).groups()
        role = {"w1": "gate", "w2": "down", "w3": "up"}.get(role, role)
        converted[f"blk.{layer}.ffn_{role}_exps.weight"] = np.stack([each[i] for i in sorted(each)])
    return converted


def _rope_tensors(config):
    rope, pairs = _rope_of(config), config.get("global_head_dim", _head_dim(config)) // 2
    if rope["rope_type"] == "longrope":
        for length in ("long", "short"):
            yield f"rope_factors_{length}.weight", np.array(rope[f"{length}_factor"], np.float32)
    elif rope["rope_type"] == "proportional":
        turns = np.arange(pairs) < pairs * rope["partial_rotary_factor"]
        yield "rope_freqs.weight", np.where(turns, 1, 1e30).astype(np.float32)
    elif rope["rope_type"] == "llama3":
        turns = rope["rope_theta"] ** (-np.arange(pairs) / pairs) * rope["original_max_position_embeddings"]
        ends = rope["low_freq_factor"], rope["high_freq_factor"]
        yield "rope_freqs.weight", 1 / np.interp(turns / math.tau, ends, (1 / rope["factor"], 1)).astype("f4")


# How safetensors names end that the `gguf` package lacks, or leaves to the converter.
OWN_NAMES = {
    "A_log": "ssm_a",
    "dt_bias": "ssm_dt.bias",
    "e_score_correction_bias": "exp_probs_b.bias",
    "expert_bias": "exp_probs_b.bias",
    "sinks": "attn_sinks.weight",
    "layer_scalar": "layer_output_scale.weight",
    "router.scale": "ffn_gate_inp.scale",
    "per_expert_scale": "ffn_down_exps.scale",
    "gate_up_proj": "ffn_gate_up_exps.weight",
    "gate_up_proj_bias": "ffn_gate_up_exps.bias",
    "down_proj": "ffn_down_exps.weight",
    "down_proj_bias": "ffn_down_exps.bias",
    "block_sparse_moe.input_linear.weight": "ffn_gate_up_exps.weight",
    "shared_mlp.input_linear.weight": "ffn_gate_up_shexp.weight",
    "post_operator_norm.weight": "post_attention_norm.weight",
    "post_ffn_norm.weight": "post_ffw_norm.weight",
    "self_attn.gate_proj.weight": "attn_gate.weight",
    "eh_proj.weight": "nextn.eh_proj.weight",
}
NAMED_AS = {"lfm3": "lfm2", "deepseek32": "glm-dsa"}  # architectures that are newer than the package


@cache
def _name_map(architecture):
    numbers = {name: number for number, name in gguf.MODEL_ARCH_NAMES.items()}
    return gguf.get_tensor_name_map(numbers[NAMED_AS.get(architecture, architecture)], 1)


def _gguf_name(architecture, name):
    """Without its layer."""
    if own := next((each for end, each in OWN_NAMES.items() if name.endswith(f".{end}")), None):
        return own
    if architecture == "lfm3" and name == "model.embedding_norm.weight":
        return "output_norm.weight"
    first = re.sub(r"layers\.\d+\.", "layers.0.", name)
    return _name_map(architecture).get_name(first, (".weight", ".bias")).removeprefix("blk.0.")


def _converted(architecture, config, name, values):
    """The tensors that one becomes."""
    is_delta_net = "linear_num_key_heads" in config
    if (
        name.endswith("norm.weight")
        and name != "ssm_norm.weight"
        and (is_delta_net or architecture == "gemma3")
    ):
        values = values + 1
    if name.startswith(("attn_q.", "attn_k.")) and architecture in PERMUTED:
        values = _swapped(values, 0, (-1, 2, _head_dim(config) // 2))
    if name.endswith(("conv1d.weight", "conv.weight")):
        values = values[:, 0]
    if name == "ssm_a":
        values = -np.exp(values.astype(np.float64)).astype(np.float32)
    if name in ("ssm_a", "ssm_d") and not is_delta_net:
        values = values[:, None]
    if architecture.startswith("qwen35"):
        values = _tiled(config, name, values)
    if architecture == "gpt-oss" and "_exps" in name:
        values = values.swapaxes(1, 2) if name.endswith("weight") else values
        values = _swapped(values, 1, (-1, 2)) if "gate_up" in name else values
    if name.endswith("shexp.weight") and not config.get("num_local_experts", 1):
        name = name.replace("_shexp", "")
    if "gate_up" in name and architecture != "gemma4":
        gate, up = np.split(values, 2, axis=int("_exps" in name))
        return {name.replace("gate_up", "gate"): gate, name.replace("gate_up", "up"): up}
    if name == "attn_kv_b.weight":
        heads = values.reshape(config["num_attention_heads"], -1, config["kv_lora_rank"])
        keys, values = np.split(heads, [config["qk_nope_head_dim"]], axis=1)
        return {"attn_k_b.weight": keys.swapaxes(1, 2), "attn_v_b.weight": values}
    return {name: values[0] if name == "ffn_gate_inp_shexp.weight" else values}


def _swapped(values, axis, folded):
    """With `axis` folded into these dimensions, and the last two of them exchanged."""
    order = np.arange(values.shape[axis]).reshape(folded).swapaxes(-1, -2)
    return values.take(order.ravel(), axis)


def _tiled(config, name, values):
    """Qwen3.5's value heads, in the order in which they take turns at the key heads."""
    key_heads, heads = config["linear_num_key_heads"], config["linear_num_value_heads"]
    stem, wide = name.split(".")[0], ("attn_qkv", "attn_gate", "ssm_conv1d", "ssm_out")
    if stem not in (*wide, "ssm_a", "ssm_dt", "ssm_alpha", "ssm_beta"):
        return values
    axis, width = int(stem == "ssm_out"), config["linear_value_head_dim"] if stem in wide else 1
    order = np.arange(values.shape[axis])
    last = order[-heads * width :]
    last[:] = last.reshape(key_heads, -1, width).swapaxes(0, 1).flatten()
    return values.take(order, axis)
