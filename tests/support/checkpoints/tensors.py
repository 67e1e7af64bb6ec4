"""The tensors of each family, named and laid out as they are published. Nothing here comes from Baton's code.

Scores spread by about 2, so that a row attends to a few positions, and logits by about 2.5.
"""

import math

from tests.support.checkpoints.configs import FULL
from tests.support.checkpoints.shards import RandomTensor


def text_tensors(family, config):
    hidden, vocab, count = config["hidden_size"], config["vocab_size"], config["num_hidden_layers"]
    tied, head_spread = config["tie_word_embeddings"], 2.5 / math.sqrt(hidden)
    is_gemma = family.startswith("gemma")  # which multiplies the embedding by the root of its width
    yield RandomTensor(
        "model.embed_tokens.weight", (vocab, hidden), 0, (0.4 if is_gemma else 1) * head_spread if tied else 1
    )
    for layer in range(count):
        for each in (_gemma_layer if is_gemma else _layer)(family, config, layer):
            yield each._replace(name=f"model.layers.{layer}.{each.name}")
    if config.get("num_nextn_predict_layers"):  # a part of the layer that predicts a further token
        yield random_matrix(f"model.layers.{count}.eh_proj", hidden, 2 * hidden)
        yield random_norm(f"model.layers.{count}.input_layernorm", hidden)
    if width := config.get("hidden_size_per_layer_input"):
        shape = config["vocab_size_per_layer_input"], count * width
        yield RandomTensor("model.embed_tokens_per_layer.weight", shape, 0, 1 / math.sqrt(width))
        yield random_matrix("model.per_layer_model_projection", count * width, hidden)
        yield random_norm("model.per_layer_projection_norm", width)
    yield random_norm("model.norm", hidden, (1 + is_gemma * tied) - (family == "gemma3_text"))
    if not tied:
        yield RandomTensor("lm_head.weight", (vocab, hidden), 0, head_spread)


def beside_tower(family, tensors):
    """A text model's tensors within a multimodal checkpoint, and last one that belongs to a tower."""
    if family.startswith(("gemma4", "qwen", "lfm")):
        names, tower = [each.name.replace("model.", "model.language_model.", 1) for each in tensors], "model."
    elif family in ("idefics3", "smolvlm"):
        names, tower = [each.name.replace("model.", "model.text_model.", 1) for each in tensors], "model."
    else:
        names, tower = [f"language_model.{each.name}" for each in tensors], ""
    renamed = [each._replace(name=name) for each, name in zip(tensors, names, strict=True)]
    tower += "visual" if family.startswith("qwen") else "vision_tower"
    return [*renamed, random_matrix(f"{tower}.layers.0.stray", 16, 16)]


def random_matrix(name, outputs, inputs, gain=1):
    return RandomTensor(f"{name}.weight", (outputs, inputs), 0, gain / math.sqrt(inputs))


def random_linear(name, outputs, inputs, gain, biased):
    yield random_matrix(name, outputs, inputs, gain)
    if biased:
        yield RandomTensor(f"{name}.bias", (outputs,), 0, 0.3)


def random_norm(name, size, mean=1):
    return RandomTensor(f"{name}.weight", (size,), mean, 0.2)


def _layer(family, config, layer):
    hidden, ffn = config["hidden_size"], config["intermediate_size"]
    head_dim = config.get("head_dim") or hidden // config["num_attention_heads"]
    yield random_norm("input_layernorm", hidden)
    yield random_norm("post_attention_layernorm", hidden)
    experts = list(_experts(family, config, layer))
    yield from experts
    if "kv_lora_rank" in config:
        yield from _latent_attention(config, layer)
    else:
        yield from _attention(family, config, head_dim, config["num_key_value_heads"])
    if family == "phi3":
        yield random_matrix("mlp.gate_up_proj", 2 * ffn, hidden)
        yield random_matrix("mlp.down_proj", hidden, ffn, 0.75)
    elif not experts:
        yield from random_mlp("mlp", hidden, ffn, config.get("mlp_bias"))
    if family in ("qwen3", "qwen3_moe") or config.get("use_qk_norm"):
        for norm in ("q_norm", "k_norm"):
            yield random_norm(f"self_attn.{norm}", head_dim, 1.375)
    if family == "gpt_oss":
        yield RandomTensor("self_attn.sinks", (config["num_attention_heads"],), 3, 2)


def _attention(family, config, head_dim, kv_heads, has_values=True):
    hidden, heads, biased = config["hidden_size"], config["num_attention_heads"], config.get("attention_bias")
    queries, keys, qkv_bias = heads * head_dim, (kv_heads or heads) * head_dim, biased or family == "qwen2"
    if family == "phi3":
        yield random_matrix("self_attn.qkv_proj", queries + 2 * keys, hidden, 1.1)
    else:
        yield from random_linear(
            "self_attn.q_proj", queries, hidden, 1 if family == "gpt_oss" else 1.5, qkv_bias
        )
        yield from random_linear("self_attn.k_proj", keys, hidden, 1.25, qkv_bias)
        if has_values:
            yield from random_linear("self_attn.v_proj", keys, hidden, 1, qkv_bias)
    yield from random_linear("self_attn.o_proj", hidden, queries, 0.75, biased and family != "glm4_moe")


def _latent_attention(config, layer):
    hidden, heads = config["hidden_size"], config["num_attention_heads"]
    rank, query_rank = config["kv_lora_rank"], config["q_lora_rank"]
    still, turned, value = config["qk_nope_head_dim"], config["qk_rope_head_dim"], config["v_head_dim"]
    if query_rank:
        yield random_matrix("self_attn.q_a_proj", query_rank, hidden, 2)
        yield random_norm("self_attn.q_a_layernorm", query_rank)
    name = "self_attn.q_b_proj" if query_rank else "self_attn.q_proj"
    yield random_matrix(name, heads * (still + turned), query_rank or hidden, 1.25)
    yield random_matrix("self_attn.kv_a_proj_with_mqa", rank + turned, hidden, 1.5)
    yield random_norm("self_attn.kv_a_layernorm", rank)
    yield random_matrix("self_attn.kv_b_proj", heads * (still + value), rank)
    yield random_matrix("self_attn.o_proj", hidden, heads * value, 0.75)
    kinds = config.get("indexer_types")
    if "index_topk" in config and (not kinds or kinds[layer] == "full"):
        count, width = config["index_n_heads"], config["index_head_dim"]
        yield random_matrix("self_attn.indexer.wq_b", count * width, query_rank)
        yield random_matrix("self_attn.indexer.wk", width, hidden)
        yield random_norm("self_attn.indexer.k_norm", width)
        yield RandomTensor("self_attn.indexer.k_norm.bias", (width,), 0, 0.3)
        yield random_matrix("self_attn.indexer.weights_proj", count, hidden)


def random_mlp(stem, hidden, width, biased=False):
    yield from random_linear(f"{stem}.gate_proj", width, hidden, 1, biased)
    yield from random_linear(f"{stem}.up_proj", width, hidden, 1, biased)
    yield from random_linear(f"{stem}.down_proj", hidden, width, 0.75, biased)


def _experts(family, config, layer):
    """A layer's router and experts; none for a dense layer."""
    hidden, ffn = config["hidden_size"], config.get("moe_intermediate_size", config["intermediate_size"])
    count = config.get("n_routed_experts", config.get("num_local_experts", config.get("num_experts")))
    if (
        not count
        or layer in config.get("mlp_only_layers", ())
        or layer < config.get("first_k_dense_replace", 0)
    ):
        return
    if (layer + 1) % config.get("decoder_sparse_step", 1):
        return
    if family == "granitemoe":
        yield random_matrix("block_sparse_moe.router.layer", count, hidden, 1.5)
        yield random_stack("block_sparse_moe.input_linear.weight", (count, 2 * ffn, hidden), hidden)
        yield random_stack("block_sparse_moe.output_linear.weight", (count, hidden, ffn), ffn)
        return
    if family == "gpt_oss":
        yield from random_linear("mlp.router", count, hidden, 1.5, biased=True)
        yield random_stack("mlp.experts.gate_up_proj", (count, hidden, 2 * ffn), hidden)
        yield RandomTensor("mlp.experts.gate_up_proj_bias", (count, 2 * ffn), 0, 0.3)
        yield random_stack("mlp.experts.down_proj", (count, ffn, hidden), ffn)
        yield RandomTensor("mlp.experts.down_proj_bias", (count, hidden), 0, 0.3)
        return
    mixtral, usual = ("block_sparse_moe", "w1", "w3", "w2"), ("mlp", "gate_proj", "up_proj", "down_proj")
    block, gate, up, down = mixtral if family == "mixtral" else usual
    yield random_matrix(f"{block}.gate", count, hidden, 1.5)
    for expert in range(count):
        yield random_matrix(f"{block}.experts.{expert}.{gate}", ffn, hidden)
        yield random_matrix(f"{block}.experts.{expert}.{up}", ffn, hidden)
        yield random_matrix(f"{block}.experts.{expert}.{down}", hidden, ffn)
    if "n_routed_experts" in config:
        yield RandomTensor("mlp.gate.e_score_correction_bias", (count,), 0, 0.15, "f32")
        if shared := config["n_shared_experts"]:
            yield from random_mlp("mlp.shared_experts", hidden, shared * ffn)


def random_stack(name, shape, inputs):
    return RandomTensor(name, shape, 0, 1 / math.sqrt(inputs))


def _gemma_layer(family, config, layer):
    """Layers that share KV store their unused keys and values too, as the published ones do."""
    hidden, ffn, is_third = config["hidden_size"], config["intermediate_size"], family == "gemma3_text"
    head_dim, kv_heads, has_values = config["head_dim"], config["num_key_value_heads"], True
    if not is_third and config["layer_types"][layer] == FULL:
        head_dim, has_values = config["global_head_dim"], not config.get("attention_k_eq_v")
        kv_heads = (not has_values and config.get("num_global_key_value_heads")) or kv_heads
    shares = layer >= config["num_hidden_layers"] - config.get("num_kv_shared_layers", 0)
    for name in ("input", "post_attention", "pre_feedforward", "post_feedforward"):
        yield random_norm(f"{name}_layernorm", hidden, 1 - is_third)
    yield from _attention(family, config, head_dim, kv_heads, has_values)
    for name in ("q_norm", "k_norm"):  # Gemma 4 does not scale its scores, so its norms do
        size = 1.375 / math.sqrt(math.sqrt(head_dim))
        yield RandomTensor(
            f"self_attn.{name}.weight", (head_dim,), *((0.5, 0.2) if is_third else (size, size / 6))
        )
    yield from random_mlp("mlp", hidden, ffn * (2 if shares and config.get("use_double_wide_mlp") else 1))
    if is_third:
        return
    yield RandomTensor("layer_scalar", (1,), 0.75, 0.1)
    if width := config.get("hidden_size_per_layer_input"):
        yield random_matrix("per_layer_input_gate", width, hidden)
        yield random_matrix("per_layer_projection", hidden, width)
        yield random_norm("post_per_layer_input_norm", hidden)
    if config.get("enable_moe_block"):
        count, width = config["num_experts"], config["moe_intermediate_size"]
        yield random_matrix("router.proj", count, hidden, 1.5 * math.sqrt(hidden))
        yield RandomTensor("router.scale", (hidden,), 1, 0.2)
        yield RandomTensor("router.per_expert_scale", (count,), 1, 0.3)
        yield random_stack("experts.gate_up_proj", (count, 2 * width, hidden), hidden)
        yield random_stack("experts.down_proj", (count, hidden, width), width)
        for name in (
            "pre_feedforward_layernorm_2",
            "post_feedforward_layernorm_1",
            "post_feedforward_layernorm_2",
        ):
            yield random_norm(name, hidden)
