"""The tensors of the families with recurrent layers, as they are published. Nothing comes from Baton's code.

In each layer with heads, the first remembers hundreds of tokens and the last forgets at once.
"""

import math

from tests.support.checkpoints.shards import RandomTensor
from tests.support.checkpoints.tensors import (
    random_linear,
    random_matrix,
    random_mlp,
    random_norm,
    random_stack,
)

NEMOTRON_LETTERS = {"M": "mamba", "*": "attention", "-": "mlp", "E": "moe"}


def hybrid_tensors(family, config, coded):
    """`coded` is whether they will be quantised, which gives Qwen3.5 a tensor for each expert."""
    hidden, vocab = config["hidden_size"], config["vocab_size"]
    tied, head_spread = config.get("tie_embedding", config["tie_word_embeddings"]), 2.5 / math.sqrt(hidden)
    stem, embedding, final_norm = "model", "embed_tokens", "embedding_norm" if "lfm" in family else "norm"
    if family == "nemotron_h":
        stem, embedding, final_norm = "backbone", "embeddings", "norm_f"
    yield RandomTensor(f"{stem}.{embedding}.weight", (vocab, hidden), 0, head_spread if tied else 1)
    for layer in range(config["num_hidden_layers"]):
        if family.startswith("qwen"):
            tensors = _qwen_layer(family, config, layer, stacked=family != "qwen3_next" and not coded)
        elif family.startswith("lfm"):
            tensors = _lfm_layer(family, config, layer)
        else:
            tensors = (_nemotron_layer if family == "nemotron_h" else _granite_layer)(config, layer)
        yield from (each._replace(name=f"{stem}.layers.{layer}.{each.name}") for each in tensors)
    yield random_norm(f"{stem}.{final_norm}", hidden, 0 if family.startswith("qwen") else 1)
    if not tied:
        yield RandomTensor("lm_head.weight", (vocab, hidden), 0, head_spread)
    if config.get("mtp_num_hidden_layers"):  # a part of the layer that predicts a further token
        yield random_matrix("mtp.fc", hidden, 2 * hidden)
        yield random_norm("mtp.layers.0.input_layernorm", hidden, 0)


def _rising(name, size, first, last, dtype=None):
    return RandomTensor(name, (size,), (first + last) / 2, (last - first) / math.sqrt(12), dtype, evenly=True)


def _convolution(name, channels, taps, biased=False):
    yield RandomTensor(f"{name}.weight", (channels, 1, taps), 0, 1 / math.sqrt(taps))
    if biased:
        yield RandomTensor(f"{name}.bias", (channels,), 0, 0.3)


def _attention(stem, config, output="o_proj", norms=(), norm_mean=1.375, query_copies=1):
    hidden, heads, biased = config["hidden_size"], config["num_attention_heads"], config.get("attention_bias")
    dim = config.get("head_dim") or hidden // heads
    keys = config["num_key_value_heads"] * dim
    yield from random_linear(f"{stem}.q_proj", query_copies * heads * dim, hidden, 1.5, biased)
    yield from random_linear(f"{stem}.k_proj", keys, hidden, 1.25, biased)
    yield from random_linear(f"{stem}.v_proj", keys, hidden, 1, biased)
    yield from random_linear(f"{stem}.{output}", hidden, heads * dim, 0.75, biased)
    for name in norms:
        yield random_norm(f"{stem}.{name}", dim, norm_mean)


def _qwen_layer(family, config, layer, stacked):
    hidden, count = config["hidden_size"], config.get("num_experts")
    yield random_norm("input_layernorm", hidden, 0)
    yield random_norm("post_attention_layernorm", hidden, 0)
    attends = (layer + 1) % config["full_attention_interval"] == 0
    if config["layer_types"][layer] == "full_attention" if config.get("layer_types") else attends:
        yield from _attention(
            "self_attn", config, norms=("q_norm", "k_norm"), norm_mean=0.375, query_copies=2
        )
    else:
        yield from _delta_net(config, fused=family == "qwen3_next")
    if (
        not count
        or layer in config.get("mlp_only_layers", ())
        or (layer + 1) % config.get("decoder_sparse_step", 1)
    ):
        yield from random_mlp("mlp", hidden, config["intermediate_size"])
        return
    width = config["moe_intermediate_size"]
    yield random_matrix("mlp.gate", count, hidden, 1.5)
    yield random_matrix("mlp.shared_expert_gate", 1, hidden, 1.5)
    yield from random_mlp("mlp.shared_expert", hidden, config["shared_expert_intermediate_size"])
    if stacked:
        yield random_stack("mlp.experts.gate_up_proj", (count, 2 * width, hidden), hidden)
        yield random_stack("mlp.experts.down_proj", (count, hidden, width), width)
    else:
        for expert in range(count):
            yield from random_mlp(f"mlp.experts.{expert}", hidden, width)


def _delta_net(config, fused):
    hidden, heads, dim = (
        config["hidden_size"],
        config["linear_num_value_heads"],
        config["linear_value_head_dim"],
    )
    channels = 2 * config["linear_num_key_heads"] * config["linear_key_head_dim"] + heads * dim
    inputs = {"qkv": channels, "z": heads * dim, "b": heads, "a": heads}
    for name, outputs in ({"qkvz": channels + heads * dim, "ba": 2 * heads} if fused else inputs).items():
        yield random_matrix(f"linear_attn.in_proj_{name}", outputs, hidden)
    yield from _convolution("linear_attn.conv1d", channels, config["linear_conv_kernel_dim"])
    yield _rising("linear_attn.A_log", heads, -7, 2.5, None if fused else "f32")
    yield RandomTensor("linear_attn.dt_bias", (heads,), 0, 0.4)
    yield random_norm("linear_attn.norm", dim)._replace(dtype=None if fused else "f32")
    yield random_matrix("linear_attn.out_proj", hidden, heads * dim)


def _lfm_layer(family, config, layer):
    hidden, kinds, biased = config["hidden_size"], config.get("layer_types"), config["conv_bias"]
    sandwiched = family == "lfm3" and config.get("use_sandwich_norm", True)
    for name in ("operator_norm", "ffn_norm"):
        yield random_norm(name, hidden)
        if sandwiched:
            yield random_norm(f"post_{name}", hidden, 0.75)
    if kinds[layer] == "conv" if kinds else layer not in config["full_attn_idxs"]:
        yield from random_linear("conv.in_proj", 3 * hidden, hidden, 1, biased)
        yield from _convolution("conv.conv", hidden, config["conv_L_cache"], biased)
        yield from random_linear("conv.out_proj", hidden, hidden, 0.5, biased)
    elif family == "lfm3":
        yield from _attention("self_attn", config, norms=("q_norm", "k_norm"))
        if config.get("use_attention_gate", True):
            yield random_matrix("self_attn.gate_proj", config["num_attention_heads"], hidden, 1.5)
    else:
        yield from _attention("self_attn", config, "out_proj", ("q_layernorm", "k_layernorm"))
    stems, width = ["feed_forward"], config.get("block_ff_dim") or config["intermediate_size"]
    if family == "lfm2" and config["block_auto_adjust_ff_dim"]:
        step = config["block_multiple_of"]
        width = math.ceil(int(config["block_ffn_dim_multiplier"] * int(2 * width / 3)) / step) * step
    if family == "lfm2_moe" and layer >= config["num_dense_layers"]:
        count, width = config["num_experts"], config["moe_intermediate_size"]
        stems = [f"feed_forward.experts.{expert}" for expert in range(count)]
        yield random_matrix("feed_forward.gate", count, hidden, 1.5)
        if config["use_expert_bias"]:
            yield RandomTensor("feed_forward.expert_bias", (count,), 0, 0.15, "f32")
    for stem in stems:
        yield random_matrix(f"{stem}.w1", width, hidden)
        yield random_matrix(f"{stem}.w3", width, hidden)
        yield random_matrix(f"{stem}.w2", hidden, width, 0.75)


def _mamba(stem, hidden, heads, values, keys, taps, biased, conv_biased):
    """`values` and `keys` count the channels of all heads."""
    yield from random_linear(f"{stem}.in_proj", 2 * values + 2 * keys + heads, hidden, 1, biased)
    yield from _convolution(f"{stem}.conv1d", values + 2 * keys, taps, conv_biased)
    yield _rising(f"{stem}.A_log", heads, -3.25, 1.75)
    yield _rising(f"{stem}.dt_bias", heads, -3.5, 1)
    yield RandomTensor(f"{stem}.D", (heads,), 1, 0.4)
    yield random_norm(f"{stem}.norm", values)
    yield from random_linear(f"{stem}.out_proj", hidden, values, 0.75, biased)


def _granite_layer(config, layer):
    hidden, shared = config["hidden_size"], config["shared_intermediate_size"]
    yield random_norm("input_layernorm", hidden)
    yield random_norm("post_attention_layernorm", hidden)
    if config["layer_types"][layer] in ("attention", "full_attention"):
        yield from _attention("self_attn", config)
    else:
        sizes = config["mamba_expand"] * hidden, config["mamba_n_groups"] * config["mamba_d_state"]
        biases = config["mamba_proj_bias"], config["mamba_conv_bias"]
        yield from _mamba("mamba", hidden, config["mamba_n_heads"], *sizes, config["mamba_d_conv"], *biases)
    yield random_matrix("shared_mlp.input_linear", 2 * shared, hidden)
    yield random_matrix("shared_mlp.output_linear", hidden, shared, 0.75)
    if count := config["num_local_experts"]:
        width = config["intermediate_size"]
        yield random_matrix("block_sparse_moe.router.layer", count, hidden, 1.5)
        yield random_stack("block_sparse_moe.input_linear.weight", (count, 2 * width, hidden), hidden)
        yield random_stack("block_sparse_moe.output_linear.weight", (count, hidden, width), width)


def _ungated(stem, hidden, width, biased):
    yield from random_linear(f"{stem}.up_proj", width, hidden, 1, biased)
    yield from random_linear(f"{stem}.down_proj", hidden, width, 0.4, biased)


def _nemotron_layer(config, layer):
    hidden, biased = config["hidden_size"], config["mlp_bias"]
    kinds = config.get("layers_block_type") or [
        NEMOTRON_LETTERS[each] for each in config["hybrid_override_pattern"]
    ]
    yield random_norm("norm", hidden)
    if kinds[layer] in ("attention", "full_attention"):
        yield from _attention("mixer", config)
    elif kinds[layer] == "mlp":
        yield from _ungated("mixer", hidden, config["intermediate_size"], biased)
    elif kinds[layer] == "moe":
        count, latent = config["n_routed_experts"], config.get("moe_latent_size")
        yield random_matrix("mixer.gate", count, hidden, 1.5)._replace(dtype="f32")
        yield RandomTensor("mixer.gate.e_score_correction_bias", (count,), 0, 0.15, "f32")
        yield from _ungated(
            "mixer.shared_experts", hidden, config["moe_shared_expert_intermediate_size"], biased
        )
        for expert in range(count):
            yield from _ungated(
                f"mixer.experts.{expert}", latent or hidden, config["moe_intermediate_size"], False
            )
        if latent:
            yield from random_linear("mixer.fc1_latent_proj", latent, hidden, 1, biased)
            yield from random_linear("mixer.fc2_latent_proj", hidden, latent, 1, biased)
    else:
        heads = config["mamba_num_heads"]
        sizes = heads * config["mamba_head_dim"], config["n_groups"] * config["ssm_state_size"]
        biases = config["use_bias"], config["use_conv_bias"]
        yield from _mamba("mixer", hidden, heads, *sizes, config["conv_kernel"], *biases)
