"""The planner's reading of a config, against published totals and the reference implementations."""

from dataclasses import replace

import pytest
import torch
import transformers

from baton.model.describe import known_families
from baton.model.errors import ModelError
from baton.roofline.models import CONFIGS, size_model, size_preset
from baton.roofline.sizes import Precision
from tests.support.embedders import ENCODER_TYPES, NOMIC
from tests.unit.model.families.published import MODELS

LLAMA = CONFIGS["llama-3.1-8b"]
UNKNOWN = LLAMA | {"model_type": "newnet"}


@pytest.mark.parametrize(
    ("name", "total", "active", "within"),
    [
        ("llama-3.1-8b", 8.03, None, 0.001),
        ("llama-3.1-70b", 70.6, None, 0.001),
        ("deepseek-v3", 671, 37, 0.001),
        ("glm-4.5", 355, 32, 0.01),
        ("kimi-k2", 1000, 32, 0.03),  # published as "1T"
        ("gpt-oss-120b", 116.8, 5.1, 0.001),
    ],
)
def test_a_preset_has_its_published_size(name, total, active, within):
    shape = size_preset(name)
    assert shape.parameters == pytest.approx(total * 1e9, rel=within)
    if active:
        assert shape.active_parameters == pytest.approx(active * 1e9, rel=0.03)


@pytest.mark.parametrize("family", sorted(known_families().keys() - {"kimi_k2", *ENCODER_TYPES}))
def test_a_family_has_exactly_the_matrices_of_its_reference(family):
    own = {"head_dim": 128} if family in ("glm4_moe", "ministral") else {}  # whose defaults cannot run
    if family == "lfm2_moe":
        own = {"layer_types": ["conv", "full_attention"] * 2}
    config = transformers.AutoConfig.for_model(family, num_hidden_layers=4, **own)
    with torch.device("meta"):
        model = transformers.AutoModelForCausalLM.from_config(config)
    matrices = [p.numel() for name, p in model.named_parameters() if p.dim() > 1 and "bias" not in name]
    shape = size_model(config.to_dict(), family, family)
    assert (shape.parameters, shape.doubts) == (sum(matrices), ())
    unserved = size_model(config.to_dict() | {"clip_qkv": 8}, family, family)
    assert (unserved.parameters, unserved.doubts, shape.refusal) == (sum(matrices), (), None)
    assert unserved.refusal.startswith("clip_qkv = 8 is not supported")


@pytest.mark.parametrize("name", ["deepseek-v3", "glm-4.5", "gpt-oss-120b", "llama-3.1-8b"])
def test_an_unknown_decoder_with_the_usual_keys_has_the_size_of_a_known_one(name):
    unknown = size_model(CONFIGS[name] | {"model_type": "newnet"}, name, name)
    assert unknown.parameters == size_preset(name).parameters


def test_a_quantised_model_is_sized_by_its_own_family():
    plain = LLAMA | {"model_type": "smollm3"}  # which ties its head unless it says otherwise
    quantised = size_model(plain | {"quantization_config": {"quant_method": "fp8"}}, "", "")
    assert (replace(quantised.spec, coding=None), quantised.doubts) == (size_model(plain, "", "").spec, ())
    assert (quantised.stored.name, 8 * quantised.stored.bytes("fp8")) == ("fp8", 8.0625)


def test_stored_mxfp4_experts_stay_so_under_batons_formats():
    model = size_preset("gpt-oss-120b")
    assert [model.precision(quant).name for quant in ("int8", "bf16")] == ["int8 with mxfp4 experts", "bf16"]


def test_a_table_is_kept_whole_and_never_read_whole():
    model, int8 = size_model(MODELS["gemma-4-E2B"][0], "", ""), Precision.of("int8")
    sizes, tables = model.spec.weight_bytes("int8"), 2 * 35 * 256 * 262144
    assert sum(sizes.mapped) == tables
    assert sum(model.layer_bytes(int8)) == pytest.approx(sum(sizes.layers) + sizes.head, rel=0.001)
    assert model.read_bytes(int8, 1) == pytest.approx(sum(sizes.layers) + sizes.head - tables, rel=0.001)
    assert model.read_bytes(int8, 1) == pytest.approx(sum(sizes.active) + sizes.head, rel=0.001)


def test_kv_follows_the_kind_of_attention():
    assert sum(size_preset("llama-3.1-8b").layer_kv_bytes(1, 8)) == 32 * 2 * 8 * 128
    assert sum(size_preset("deepseek-v3").layer_kv_bytes(1, 8)) == 61 * (512 + 64)
    assert sum(size_preset("gpt-oss-120b").layer_kv_bytes(1000, 8)) == (18 * 128 + 18 * 1000) * 2 * 8 * 64
    for slides, seen in ((False, 10), (True, 8)):
        model = size_model(UNKNOWN | {"sliding_window": 8, "use_sliding_window": slides}, "", "")
        assert sum(model.layer_kv_bytes(10, 8)) == 32 * seen * 2 * 8 * 128


def test_experts_touched_grow_with_the_batch():
    shape, fp8 = size_preset("deepseek-v3"), Precision.of("fp8")
    assert shape.read_bytes(fp8, 1) == pytest.approx(shape.active_parameters)
    assert shape.touched_share(2) == pytest.approx((8 + 8 * 248 / 256) / 256)
    assert shape.read_bytes(fp8, 10_000) == pytest.approx(shape.parameters - shape.embedding)


def test_bytes_are_those_that_baton_packs():
    smol = {"num_hidden_layers": 24, "hidden_size": 2048, "intermediate_size": 8192, "vocab_size": 49152}
    shape = size_model(smol | {"num_attention_heads": 32, "tie_word_embeddings": True}, "", "")
    sizes = [round(sum(shape.layer_bytes(Precision.of(name))) / 1e6) for name in ("bf16", "int8", "int4")]
    assert sizes == pytest.approx([3423, 1818, 1013], abs=1)


def test_an_unknown_family_is_marked():
    around_llama = size_model({"model_type": "llava", "text_config": LLAMA}, "", "")
    assert not around_llama.doubts and "'llava'" in around_llama.refusal
    assert "'newnet'" in size_model({"text_config": UNKNOWN}, "", "").doubts[0]


@pytest.mark.parametrize(
    ("change", "said"),
    [
        ({"hidden_size": None}, "hidden_size is missing"),
        ({"num_hidden_layers": 10**9}, "num_hidden_layers is 1000000000"),
        ({"vocab_size": "many"}, "vocab_size is 'many'"),
        ({"num_experts": 4, "num_experts_per_tok": 5}, "num_experts_per_tok is 5"),
        ({"num_experts_per_tok": 2}, "none of n_routed_experts"),
        ({"is_encoder_decoder": True, "hidden_size": None}, "for decoders"),
        ({"mamba_d_state": 16}, "recurrent.* Baton cannot serve it either: the architecture"),
        ({"layer_types": ["linear_attention"] * 32}, "layer_types"),
    ],
)
def test_a_config_that_cannot_be_priced_is_refused_by_key(change, said):
    with pytest.raises(ModelError, match=said):
        size_model(UNKNOWN | change, "model", "config.json")


def test_an_encoder_is_not_given_the_speeds_of_a_decoder():
    with pytest.raises(ModelError, match="nomic embeds or scores texts"):
        size_model(NOMIC, "nomic", "config.json")
