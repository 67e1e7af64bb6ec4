"""A family's option that Baton lacks, or that makes no sense, is refused by name from the config alone."""

import pytest

from baton.model.describe import describe, known_families, known_multimodal
from baton.model.errors import ModelError
from tests.support.checkpoints.configs import ARCHITECTURES, MULTIMODAL, multimodal_config, text_config
from tests.support.embedders import ENCODER_TYPES

EXPERTS = {"enable_moe_block": True, "num_experts": 4, "top_k_experts": 2, "moe_intermediate_size": 8}
LONG = {"type": "longrope", "short_factor": [1] * 6, "long_factor": [2] * 6}


def config_of(family, **changes):
    if family in MULTIMODAL:
        return multimodal_config(family, config_of(MULTIMODAL[family][0]) | changes)
    return text_config(family, "bf16", {}) | changes


def spec_of(family, **changes):
    return describe(config_of(family, **changes), "config.json")[1]


def compressed(**changes):
    weights = {"type": "float", "num_bits": 8, "strategy": "channel"} | changes
    return {"quant_method": "compressed-tensors", "config_groups": {"group_0": {"weights": weights}}}


def test_every_family_has_a_tiny_model():
    assert {*known_families(), *known_multimodal()} == {*ARCHITECTURES, *ENCODER_TYPES}


@pytest.mark.parametrize(
    ("family", "changes", "complaint"),
    [
        ("gemma3_text", {"attn_logit_softcapping": 50.0}, "attn_logit_softcapping = 50.0"),
        ("gemma3_text", {"use_bidirectional_attention": True}, "must be causal"),
        ("gemma3_text", {"hidden_activation": "gelu"}, "hidden_activation = 'gelu'"),
        ("gemma3_text", {"rope_parameters": {"rope_theta": 5}}, "an object each for full_attention"),
        ("gemma4", {"use_bidirectional_attention": "all"}, "use_bidirectional_attention = 'all'"),
        ("gemma4", {"num_kv_shared_layers": 5}, "num_kv_shared_layers is 5"),
        ("gemma4", {"num_kv_shared_layers": 9}, "num_kv_shared_layers is 9"),
        ("gemma4", {"vocab_size_per_layer_input": 100}, "vocab_size_per_layer_input is 100"),
        ("gemma4", {"per_layer_config": {"1": {"sliding_window": 8}}}, "per_layer_config.1.sliding_window"),
        ("gemma4", {"per_layer_config": {"6": {}}}, "the number of a layer"),
        ("gemma4", {"per_layer_config": {"3": {"head_dim": 32}}}, "Layer 5 reads the KV of layer 3"),
        ("gemma4", EXPERTS | {"top_k_experts": 5}, "top_k_experts is 5"),
        ("gemma4", EXPERTS | {"num_experts": None}, "num_experts is missing"),
        ("gemma4_unified", {"num_global_key_value_heads": 3}, "num_global_key_value_heads is 3"),
        ("gemma4_unified", EXPERTS, "enable_moe_block"),
        ("gpt_oss", {"swiglu_alpha": 1.0}, "swiglu_alpha = 1.0"),
        ("deepseek_v3", {"scoring_func": "softmax"}, "scoring_func = 'softmax'"),
        ("deepseek_v3", {"topk_method": "greedy"}, "topk_method = 'greedy'"),
        ("deepseek_v3", {"moe_layer_freq": 2}, "moe_layer_freq = 2"),
        ("deepseek_v3", {"attention_bias": True}, "attention_bias = True"),
        ("deepseek_v3", {"n_group": 3}, "n_group is 3"),
        ("deepseek_v3", {"topk_group": 1}, "topk_group is 1; it must be from 2"),
        ("deepseek_v3", {"topk_group": 5}, "topk_group is 5"),
        ("deepseek_v3", {"qk_rope_head_dim": 7}, "qk_rope_head_dim is 7"),
        ("deepseek_v3", {"mlp_layer_types": ["dense"]}, "mlp_layer_types .* a list of 4"),
        ("deepseek_v32", {"q_lora_rank": None}, "q_lora_rank is missing"),
        ("deepseek_v32", {"index_head_dim": 4}, "index_head_dim is 4"),
        ("deepseek_v32", {"layer_types": ["sliding_attention"] * 4}, "layer_types"),
        ("glm_moe_dsa", {"indexer_types": ["shared"] * 4}, "first of indexer_types"),
        ("glm_moe_dsa", {"indexer_types": None, "index_topk_pattern": "FSXF"}, "index_topk_pattern"),
        ("glm4_moe", {"partial_rotary_factor": 0.1}, "partial_rotary_factor is 0.1"),
        ("phi3", {"rope_scaling": LONG | {"long_factor": [2]}}, "long_factor .* a list of 6"),
        ("phi3", {"rope_scaling": LONG | {"long_mscale": 1.2}}, "long_mscale"),
        ("phi3", {"lm_head_bias": True}, "lm_head_bias"),
        ("llama", {"rope_scaling": LONG}, "rope_type = 'longrope'"),
        ("mistral3", {"model_type": "mistral4"}, "text_config.model_type = 'mistral4'"),
        ("llama", {"model_type": "gemma3n", "architectures": None}, r"'gemma3n'.* are Gemma3ForCond"),
        ("kimi_k2", {"model_type": "deepseek_v4"}, r"remote code.*nearest.*\(deepseek_v3\)"),
    ],
)
def test_an_option_is_refused_by_name(family, changes, complaint):
    with pytest.raises(ModelError, match=complaint):
        spec_of(family, **changes)


@pytest.mark.parametrize(
    ("quantization", "complaint"),
    [
        ({"quant_method": "gptq"}, "already quantised.*gptq"),
        ({"quant_method": "mxfp4"}, "already quantised.*mxfp4"),
        ({"quant_method": "fp8", "fmt": "e5m2"}, "fmt is 'e5m2'"),
        ({"quant_method": "fp8", "weight_block_size": [128]}, "weight_block_size"),
        (compressed(type="int", num_bits=4) | {"format": "pack-quantized"}, "pack-quantized, int4"),
        (compressed(num_bits=4), "float4"),
        (compressed(symmetric=False), "symmetric"),
        (compressed(strategy="block"), "block_structure is missing"),
        (compressed() | {"transform_config": {"config_groups": {}}}, "transform_config"),
    ],
)
def test_a_quantisation_is_refused_by_name_in_a_text_config_too(quantization, complaint):
    with pytest.raises(ModelError, match=complaint):
        spec_of("kimi_k25", quantization_config=quantization)


def test_remote_code_changes_nothing_in_a_family_that_baton_has():
    assert spec_of("llama", auto_map={"AutoModelForCausalLM": "own.Model"}) == spec_of("llama")


def test_phi_takes_its_long_factors_only_if_its_config_exceeds_the_original_context():
    def rope(context):
        return spec_of("phi3", rope_scaling=LONG, max_position_embeddings=context).layers[0][0].body.rope

    assert (rope(32).frequencies[0], rope(32).magnitude, rope(33).frequencies[0]) == (1, 1, 0.5)
    assert rope(1024).magnitude == pytest.approx(2**0.5)


def test_three_spellings_say_which_indexers_are_shared():
    listed = spec_of("glm_moe_dsa", indexer_types=["full", "full", "shared", "full"])
    assert spec_of("glm_moe_dsa", indexer_types=None, index_topk_pattern="FFSF") == listed
    assert spec_of("glm_moe_dsa", indexer_types=None, index_topk_freq=2) == listed
    assert listed.cuts == (0, 1, 3)
