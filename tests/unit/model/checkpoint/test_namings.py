"""Each family's tensors are found under their published names, and under those that transformers saves."""

import json

import numpy as np
import pytest
import transformers

from baton.model.checkpoint.reader import open_checkpoint
from baton.model.errors import ModelError
from baton.model.weights import widen
from tests.support.checkpoints.configs import ARCHITECTURES, MULTIMODAL
from tests.support.tiny import edit_json, tiny_checkpoint

EXPERTS = {"enable_moe_block": True, "num_experts": 4, "top_k_experts": 2, "moe_intermediate_size": 16}
RESAVED = {
    **{family: {} for family in (*MULTIMODAL, "gpt_oss", "glm4_moe", "glm_moe_dsa", "phi3")},
    "gemma4_text": EXPERTS | {"attention_k_eq_v": True, "num_global_key_value_heads": 1},
    "glm4_moe_lite": {"q_lora_rank": None},
    **{family: {} for family in ("qwen3_next", "lfm2_moe", "granitemoehybrid")},
    # Their published layout has some tensors in float32, which transformers would round to the rest's dtype.
    **{family: {"dtype": "f32"} for family in ("qwen3_5", "qwen3_5_moe")},
    "nemotron_h": {"moe_latent_size": 32, "mlp_bias": True, "use_bias": True},
}


def values_of(checkpoint):
    blocks = (block for index in range(len(checkpoint.spec.layers)) for block in checkpoint.layer(index))
    tensors = {
        (number, role): each for number, block in enumerate(blocks) for role, each in block.tensors.items()
    }
    tensors |= {
        "embedding": checkpoint.embedding(),
        "norm": checkpoint.final_norm(),
        "head": checkpoint.head(),
    }
    return {key: widen(each.read()) for key, each in tensors.items()}


@pytest.mark.parametrize("family", RESAVED)
def test_a_model_that_transformers_saves_again_is_the_same(tmp_path, family):
    folder = tiny_checkpoint(tmp_path / "model", family, tokenizer=False, **RESAVED[family])
    published = open_checkpoint(folder)
    kind = getattr(transformers, ARCHITECTURES[family].replace("KimiK25", "Kimi_K25"))
    model = kind.from_pretrained(folder, dtype="auto")
    for is_original in (True, False):
        model.save_pretrained(tmp_path / str(is_original), save_original_format=is_original)
        saved = open_checkpoint(tmp_path / str(is_original))
        assert saved.spec == published.spec
        np.testing.assert_equal(values_of(saved), values_of(published))


def test_a_shard_that_holds_only_a_tower_is_never_needed(tmp_path):
    folder = tiny_checkpoint(tmp_path, "mistral3", shards=13, num_hidden_layers=1)  # one tensor in each
    fingerprint = open_checkpoint(folder).fingerprint
    shards = json.loads((folder / "model.safetensors.index.json").read_text())["weight_map"]
    (folder / shards["vision_tower.layers.0.stray.weight"]).unlink()
    checkpoint = open_checkpoint(folder)
    assert (len(values_of(checkpoint)), checkpoint.fingerprint) == (12, fingerprint)


@pytest.mark.parametrize(
    ("family", "changes", "stray"),
    [
        ("deepseek_v3", {"num_hidden_layers": 3}, "model.layers.3."),  # no predictor, as layer 4 is
        ("deepseek_v3", {"n_shared_experts": 0}, "shared_experts"),
        ("gemma4_text", {"attention_k_eq_v": True}, "layers.1.self_attn.v_proj"),
        ("lfm2_moe", {"conv_bias": False}, "conv.in_proj.bias"),
        ("lfm3", {"use_attention_gate": False}, "self_attn.gate_proj"),
        ("nemotron_h", {"hybrid_override_pattern": "M*EM"}, "backbone.layers.4."),
        ("gemma4_text", {"hidden_size_per_layer_input": 0}, "per_layer_input_gate"),
    ],
)
def test_a_tensor_that_the_config_does_not_call_for_is_refused(tmp_path, family, changes, stray):
    edit_json(tiny_checkpoint(tmp_path, family, tokenizer=False) / "config.json", **changes)
    with pytest.raises(ModelError, match=f"has the tensor .*{stray}"):
        values_of(open_checkpoint(tmp_path))
