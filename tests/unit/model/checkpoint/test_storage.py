"""The memory budget counts each matrix of a quantised checkpoint as the back ends hold it."""

import json
import math
import re

import pytest
from safetensors.torch import load_file, save_file

from baton.backends.native.blocks import BUILDERS
from baton.backends.native.fused import fuse
from baton.model.checkpoint.file_names import INDEX
from baton.model.checkpoint.reader import open_checkpoint
from baton.model.quants import FP8_BYTES
from baton.model.weights import CodedTensor
from tests.support.checkpoints.codings import coded
from tests.support.checkpoints.hybrid_tensors import hybrid_tensors
from tests.support.checkpoints.shards import write_shard
from tests.support.tiny import edit_json, tiny_checkpoint
from tests.unit.model.families.published import FP8
from tests.unit.model.families.published_hybrids import HYBRID_MODELS, QWEN_27B

BYTES = {"bf16": 2, "f32": 4, "fp8": FP8_BYTES}
LATENT = {"qk_nope_head_dim": 32, "v_head_dim": 32}


def leave_plain(folder, pattern):
    stored = load_file(folder / "model.safetensors")
    plain = {name for name in stored if re.search(pattern, name)}
    assert plain
    kept = {name: each for name, each in stored.items() if name not in plain or "scale" not in name}
    tensors = {name: (each.bfloat16() if name in plain else each).clone() for name, each in kept.items()}
    save_file(tensors, folder / "model.safetensors")


def held(blocks, native):
    """A layer's bytes, by the tensors that are loaded and the formats that are chosen for them."""
    total = 0
    for stored in blocks:
        total += 2 * sum(math.prod(each.shape) for each in stored.tensors.values())
        for parts in BUILDERS[type(stored.block.body)](stored).matrices():
            for weight in (part.weight for part in parts):
                own = "fp8" if isinstance(weight, CodedTensor) else "bf16"
                chosen = fuse("none", parts)[0].format.name if native else own
                total += math.prod(weight.shape) * (BYTES[chosen] - 2)
    return total


@pytest.mark.parametrize(
    ("family", "coding", "plain", "widens"),
    [
        ("qwen3_5", "fp8-channel", "linear_attn", False),
        ("qwen3_5_text", "fp8-tensor", "in_proj_z", True),
        ("qwen3_next", "fp8-channel", r"layers\.0\.|shared_expert\.up", True),
        ("lfm3", "fp8-block", r"\.conv\.|self_attn\.gate_proj", True),
        ("lfm2_moe", "fp8-channel", r"experts\.[01]\.|experts\.2\.w1", True),
        ("granitemoehybrid", "fp8-channel", "mamba.in_proj", False),
        ("nemotron_h", "fp8-tensor", r"layers\.[01]\.", False),
        ("llama", "fp8-block", r"down_proj|v_proj|1\.mlp\.up", True),
        ("deepseek_v3", "fp8-tensor", "kv_a_proj", True),
        ("deepseek_v3", "fp8-channel", "o_proj", True),
    ],
)
def test_matrices_that_are_left_plain_are_counted_as_they_are_held(tmp_path, family, coding, plain, widens):
    tiny_checkpoint(tmp_path, family, tokenizer=False, coding=coding, **LATENT)
    leave_plain(tmp_path, plain)
    checkpoint = open_checkpoint(tmp_path)
    sizes, layers = checkpoint.weight_bytes(), list(map(checkpoint.layer, range(len(checkpoint.spec.layers))))
    for native in (False, True):
        expected = [held(each, native) for each in layers]
        # Torch keeps key rows coded that `held` sees widened, in the native back end's view of them.
        if native or (family, coding) != ("deepseek_v3", "fp8-channel"):
            assert sizes.resident(native=native, paged=False) == pytest.approx(expected, abs=2)
    assert (sizes.on(native=True).total > sizes.total) == widens
    assert checkpoint.weight_bytes("int8") == checkpoint.spec.weight_bytes("int8")


def test_scales_that_fit_no_block_are_counted_as_float32_on_the_native_back_end_alone(tmp_path):
    tensors = list(hybrid_tensors("lfm2", config := lfm2_config(tmp_path), True))
    config["quantization_config"] = FP8 | {"weight_block_size": [1, 32]}
    write_shard(
        tmp_path / "model.safetensors",
        list(coded("fp8-block", tensors, config["quantization_config"])),
        0,
        "bf16",
    )
    edit_json(tmp_path / "config.json", **config)
    checkpoint = open_checkpoint(tmp_path)
    sizes = checkpoint.weight_bytes()
    native, torch = (sizes.resident(native=each, paged=False)[0] for each in (True, False))
    assert (native, torch) == (held(checkpoint.layer(0), True), held(checkpoint.layer(0), False))
    assert native > 3 * torch


def lfm2_config(folder):
    return json.loads((tiny_checkpoint(folder, "lfm2", tokenizer=False) / "config.json").read_text())


@pytest.mark.parametrize(("family", "method"), [("llama", "fp8"), ("gpt_oss", "mxfp4")])
@pytest.mark.parametrize("quant", ["none", "int8"])
def test_a_quantization_config_that_is_left_over_changes_no_size(tmp_path, family, method, quant):
    plain = open_checkpoint(tiny_checkpoint(tmp_path, family, tokenizer=False)).weight_bytes(quant)
    edit_json(tmp_path / "config.json", quantization_config={"quant_method": method})
    assert open_checkpoint(tmp_path).weight_bytes(quant) == plain


@pytest.mark.parametrize(("family", "coding"), [("qwen3_moe", "fp8-block"), ("gpt_oss", "mxfp4")])
def test_a_checkpoint_that_is_coded_throughout_has_the_size_that_its_config_gives(tmp_path, family, coding):
    checkpoint = open_checkpoint(tiny_checkpoint(tmp_path, family, tokenizer=False, coding=coding))
    assert checkpoint.weight_bytes() == checkpoint.spec.weight_bytes()


def without_shards(folder, config, plain):
    """The config and the index of a model in FP8. Its `ignore` would take a regex engine for ever."""
    text = config.get("text_config", config)
    tensors = hybrid_tensors(
        text["model_type"], {"tie_word_embeddings": True, "conv_bias": False} | text, True
    )
    names = [each.name for each in coded("fp8-block", tensors, FP8)]
    listed = [name for name in names if not ("scale" in name and re.search(plain, name))]
    edit_json(folder / INDEX, weight_map=dict.fromkeys(listed, "absent.safetensors"))
    edit_json(folder / "config.json", **config, quantization_config=FP8 | {"ignore": ["re:(.*)*(.*)*x"]})
    return open_checkpoint(folder)


def test_the_index_alone_shows_5_gib_of_delta_nets_in_bf16(tmp_path):
    checkpoint = without_shards(tmp_path, QWEN_27B, "linear_attn")
    weights = 48 * 5120 * (2 * 2048 + 3 * 6144)
    more = checkpoint.weight_bytes().total - checkpoint.spec.weight_bytes().total
    assert more == weights * (2 - FP8_BYTES) == pytest.approx(5.15 * 2**30, rel=0.01)


def test_lfm3s_gates_in_bf16_widen_its_queries_keys_and_values(tmp_path):
    sizes = without_shards(tmp_path, HYBRID_MODELS["LFM3-1.7B"][0], r"\.conv\.|gate_proj").weight_bytes()
    widened = 11 * 2048 * (3072 * (4 - FP8_BYTES) + 16 * (4 - 2))
    assert sizes.on(native=True).total - sizes.total == widened == pytest.approx(0.2e9, rel=0.05)
