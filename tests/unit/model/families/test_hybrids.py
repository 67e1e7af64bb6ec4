"""The configs of the families with recurrent layers: their spellings, and what is refused."""

import json
import math

import pytest

from baton.model.config.identity import identity
from baton.model.describe import describe, estimate
from baton.model.errors import ModelError
from baton.model.recurrent import Mamba2
from tests.support.checkpoints.configs import FULL, HYBRIDS, SLIDING
from tests.unit.model.families.test_refusals import config_of, spec_of

TAGGED = {"__float__": "Infinity"}
LISTED = ["mamba", "attention", "moe", "linear_attention", "mlp"]


def ropes(kind, share=0.5):
    full = {"rope_type": kind, "partial_rotary_factor": share, "rope_theta": 10000.0}
    return {"rope_parameters": HYBRIDS["lfm3"]["rope_parameters"] | {FULL: full}}


@pytest.mark.parametrize(
    ("family", "usual", "other"),
    [
        ("qwen3_5_text", {}, {"layer_types": None}),
        ("qwen3_5_text", {}, {"full_attention_interval": 3, "output_gate_type": "swish"}),
        ("qwen3_5_text", {}, {"rope_parameters": None, "rope_theta": 10000}),
        ("lfm2", {}, {"layer_types": None, "full_attn_idxs": [1, 3]}),
        ("lfm2", {}, {"block_ff_dim": 160, "intermediate_size": 999}),
        ("lfm2", {}, {"block_auto_adjust_ff_dim": False, "intermediate_size": 128}),
        ("lfm2", {}, {"theta": 10000.0, "rope_theta": None}),
        ("lfm2", {"rope_theta": 1e6}, {"rope_theta": None}),
        ("lfm2", {"tie_word_embeddings": False}, {"tie_embedding": False}),
        ("lfm3", {"layer_types": ["conv", "conv", FULL, "conv"]}, {"layer_types": None}),
        ("lfm3", ropes("proportional"), ropes("default")),
        ("granitemoehybrid", {}, {"layer_types": ["linear_attention", FULL, "mamba", "mamba"]}),
        ("granitemoehybrid", {}, {"mamba_d_head": "auto", "time_step_limit": [0, TAGGED]}),
        ("granitemoehybrid", {}, {"position_embedding_type": None, "rope_scaling": {"rope_type": "dynamic"}}),
        ("nemotron_h", {}, {"layers_block_type": LISTED, "hybrid_override_pattern": "MM"}),
        (
            "nemotron_h",
            {},
            {"layer_types": LISTED, "hybrid_override_pattern": None, "num_hidden_layers": None},
        ),
        ("nemotron_h", {}, {"time_step_limit": [0.0, TAGGED]}),
        ("nemotron_h", {}, {"head_dim": None, "attention_head_dim": 32}),
        ("nemotron_h", {"n_groups": 3, "conv_kernel": 2}, {"mamba_n_groups": 3, "mamba_d_conv": 2}),
        ("nemotron_h", {"time_step_limit": [0.1, 2.0]}, {"mamba_dt_limit": [0.1, 2]}),
    ],
)
def test_two_spellings_describe_one_model_with_one_fingerprint(family, usual, other):
    first, second = (describe(config_of(family, **each), "config.json") for each in (usual, other))
    assert first[1] == second[1]
    assert json.dumps(identity(*first)) == json.dumps(identity(*second))


@pytest.mark.parametrize(
    ("family", "changes", "complaint"),
    [
        ("qwen3_5", {"output_gate_type": "sigmoid"}, "output_gate_type = 'sigmoid'"),
        ("qwen3_5", {"attn_output_gate": False}, "attn_output_gate = False"),
        ("qwen3_5", {"hidden_act": "gelu"}, "hidden_act = 'gelu'"),
        ("qwen3_5", {"linear_num_key_heads": 4}, r"linear_num_key_heads is 4; .* divisor .* \(6\)"),
        ("qwen3_5", {"linear_conv_kernel_dim": 0}, "linear_conv_kernel_dim is 0"),
        ("qwen3_5", {"layer_types": [FULL]}, "layer_types .* a list of 4"),
        ("qwen3_5", {"layer_types": [SLIDING] * 4}, "layer_types.0 is 'sliding_attention'"),
        ("qwen3_5", {"model_type": "qwen4_text"}, "text_config.model_type = 'qwen4_text'"),
        ("qwen3_5_moe", {"norm_topk_prob": False}, "norm_topk_prob = False"),
        ("qwen3_5_moe", {"mlp_only_layers": [0]}, "mlp_only_layers"),
        ("qwen3_next", {"use_sliding_window": True}, "use_sliding_window"),
        ("qwen3", {"rope_scaling": {"mrope_section": [8, 4, 4]}}, "mrope_section"),
        ("lfm2", {"theta": 5.0}, r"theta is 5.0; .* rope_theta \(10000\)"),
        ("lfm2", {"block_ff_dim": 1}, "block_auto_adjust_ff_dim gives is 0"),
        ("lfm2", {"block_use_swiglu": False}, "block_use_swiglu"),
        ("lfm2", {"conv_L_cache": 0}, "conv_L_cache is 0"),
        ("lfm2", {"layer_types": [SLIDING] * 4}, "layer_types.0 is 'sliding_attention'"),
        ("lfm2_moe", {"layer_types": None}, "layer_types is missing"),
        ("lfm3", {"sliding_window": None}, "sliding_window is missing"),
        ("lfm3", {"rope_parameters": {"rope_theta": 5}}, "an object each for full_attention"),
        ("lfm3", {"rope_scaling": {"rope_type": "linear", "factor": 2}}, "rope_scaling"),
        ("lfm3", ropes("yarn"), "partial_rotary_factor = 0.5"),
        ("granitemoehybrid", {"position_embedding_type": "alibi"}, "position_embedding_type is 'alibi'"),
        ("granitemoehybrid", {"normalization_function": "layernorm"}, "normalization_function"),
        ("granitemoehybrid", {"mamba_n_heads": 7}, "mamba_n_heads is 7"),
        ("granitemoehybrid", {"mamba_d_head": 8}, r"mamba_d_head is 8; .* \(16\)"),
        ("granitemoehybrid", {"mamba_n_groups": 3}, "mamba_n_groups is 3"),
        ("granitemoehybrid", {"num_experts_per_tok": 0}, "num_experts_per_tok is 0"),
        ("nemotron_h", {"hybrid_override_pattern": "MX"}, "hybrid_override_pattern is 'MX'"),
        ("nemotron_h", {"hybrid_override_pattern": None}, "hybrid_override_pattern is missing"),
        ("nemotron_h", {"layers_block_type": "M*"}, "layers_block_type is 'M\\*'"),
        ("nemotron_h", {"layers_block_type": ["conv"]}, "layers_block_type.0 is 'conv'"),
        ("nemotron_h", {"mlp_hidden_act": "silu"}, "mlp_hidden_act = 'silu'"),
        ("nemotron_h", {"sliding_window": 64}, "sliding_window = 64"),
        ("nemotron_h", {"n_shared_experts": 2}, "n_shared_experts = 2"),
        ("nemotron_h", {"n_groups": 4}, "n_groups is 4"),
        ("nemotron_h", {"time_step_limit": [2.0, 1.0]}, "time_step_limit is"),
        ("nemotron_h", {"time_step_limit": [0.0, math.nan]}, "time_step_limit is"),
        ("nemotron_h", {"time_step_limit": [0.0]}, "time_step_limit is"),
    ],
)
def test_an_option_is_refused_by_name(family, changes, complaint):
    with pytest.raises(ModelError, match=complaint):
        spec_of(family, **changes)


@pytest.mark.parametrize(
    ("kind", "key"),
    [
        ("qwen4_exp_text", "linear_conv_kernel_dim"),
        ("glm5_next_text", "linear_conv_kernel_dim"),
        ("kimi_linear", "linear_attn_config"),
        ("falcon_h1", "mamba_d_state"),
        ("lfm9", "conv_L_cache"),
        ("recurrent_gemma", "lru_width"),
    ],
)
def test_other_recurrent_models_are_neither_served_nor_sized(kind, key):
    config = config_of("llama", model_type=kind, architectures=None, **{key: 4})
    with pytest.raises(ModelError, match=f"model_type '{kind}'.* is not supported"):
        describe(config, "config.json")
    with pytest.raises(ModelError, match=f"{key} = 4 .* recurrent layers"):
        estimate(config, "config.json")


def test_the_planner_sizes_a_hybrid_whose_option_is_refused():
    config = config_of("qwen3_5", output_gate_type="sigmoid")
    spec, is_confirmed = estimate(config, "config.json")
    assert is_confirmed and spec.weight_bytes() == spec_of("qwen3_5").weight_bytes()


def test_an_unbounded_step_is_hashed_as_strict_json():
    described = describe(config_of("nemotron_h", time_step_limit=[0.5, math.inf]), "config.json")
    assert '"step_limits": [0.5, "infinity"]' in json.dumps(identity(*described), allow_nan=False)


def test_granite_without_mamba_layers_has_no_slots_and_reads_none_of_their_sizes():
    plain = {"layer_types": ["attention"] * 4, "num_local_experts": 0, "num_experts_per_tok": 0}
    spec = spec_of("granitemoehybrid", **plain, position_embedding_type="rope", mamba_n_heads=7)
    attention, mlp = (block.body for block in spec.layers[0])
    assert (spec.recurrent, len(attention.rope.frequencies), mlp.width) == (False, 8, 48)


def test_a_mamba_norm_takes_one_group_at_a_time():
    body = spec_of("nemotron_h").layers[0][0].body
    assert isinstance(body, Mamba2) and (body.norm.size, body.weights()["output_norm"].shape) == (72, (144,))


def test_a_multimodal_qwen_config_may_name_the_text_models_architecture():
    config = config_of("qwen3_5") | {"architectures": ["Qwen3_5ForCausalLM"]}
    assert describe(config, "config.json")[1] == spec_of("qwen3_5_text")
    with pytest.raises(ModelError, match="Qwen3_5ForSequenceClassification"):
        describe(config | {"architectures": ["Qwen3_5ForSequenceClassification"]}, "config.json")
