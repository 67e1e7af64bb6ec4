"""Checkpoints in folders: what is read, what identifies them, and what is said of broken ones."""

import hashlib
import json
import shutil

import numpy as np
import pytest
from safetensors.numpy import load_file, save_file
from structlog.testing import capture_logs

from baton import kernels
from baton.backends.interface import Runtime
from baton.backends.load import fingerprint, load_layers, resolve
from baton.model.checkpoint.file_names import INDEX
from baton.model.checkpoint.reader import open_checkpoint
from baton.model.errors import ModelError
from tests.support.tiny import tiny_checkpoint

pytestmark = pytest.mark.usefixtures("empty_cache")


@pytest.fixture
def folder(tmp_path):
    return tiny_checkpoint(tmp_path / "model", dtype="f16", tokenizer=False)


def configure(folder, **changes):
    path = folder / "config.json"
    path.write_text(json.dumps(json.loads(path.read_text()) | changes))
    return folder


def rewrite(folder, changes):
    path = folder / "model.safetensors"
    tensors = {name: array.copy() for name, array in load_file(path).items()} | changes
    save_file({name: array for name, array in tensors.items() if array is not None}, path)


def read_all(folder):
    checkpoint = open_checkpoint(folder)
    checkpoint.embedding(), checkpoint.final_norm(), checkpoint.head()
    return [checkpoint.layer(i) for i in range(len(checkpoint.spec.layers))]


@pytest.mark.parametrize("padding", [b"", b" "], ids=["aligned", "unaligned"])
def test_a_tensor_reads_as_the_safetensors_library_reads_it(folder, padding):
    path = folder / "model.safetensors"
    expected = load_file(path)["model.layers.2.mlp.down_proj.weight"].copy()
    stored = path.read_bytes()
    end = 8 + int.from_bytes(stored[:8], "little")
    path.write_bytes((end - 8 + len(padding)).to_bytes(8, "little") + stored[8:end] + padding + stored[end:])
    array = open_checkpoint(folder).layer(2)[1].tensors["down"].read()
    np.testing.assert_array_equal(array, expected)
    assert array.flags.aligned


@pytest.mark.parametrize(("family", "dtype"), [("qwen2", "f16"), ("qwen3", "f32")])
def test_sizes_are_known_without_the_shards(tmp_path, family, dtype):
    tiny_checkpoint(tmp_path, family, dtype=dtype, shards=2, tokenizer=False)
    sizes = {}
    for shard in tmp_path.glob("*.safetensors"):
        sizes |= {name: array.nbytes for name, array in load_file(shard).items()}
        shard.unlink()
    checkpoint = open_checkpoint(tmp_path)
    counted = checkpoint.spec.weight_bytes()
    assert counted.layers[1] == sum(size for name, size in sizes.items() if ".layers.1." in name)
    assert counted.embedding == counted.head == sizes["lm_head.weight"]
    for use in (lambda: checkpoint.layer(0), lambda: checkpoint.fingerprint):
        with pytest.raises(ModelError, match=r"00001-of-00002\.safetensors is missing"):
            use()


def test_a_tied_model_may_store_either_tensor(folder):
    head = open_checkpoint(folder).head().read().copy()
    rewrite(configure(folder, tie_word_embeddings=True), {"model.embed_tokens.weight": None})
    np.testing.assert_array_equal(open_checkpoint(folder).embedding().read(), head)


def test_the_fingerprint_follows_content_alone(folder, tmp_path):
    original = open_checkpoint(folder).fingerprint
    copy = configure(shutil.copytree(folder, tmp_path / "copy"), transformers_version="9", use_cache=False)
    assert open_checkpoint(copy).fingerprint == original
    assert open_checkpoint(configure(copy, rope_theta=10001)).fingerprint != original
    tiny_checkpoint(folder, dtype="f16", tokenizer=False, seed=1)
    assert open_checkpoint(folder).fingerprint != original


def test_a_shard_is_hashed_once_unless_the_cache_fails(folder, tmp_path, monkeypatch):
    hashed, file_digest = [], hashlib.file_digest
    monkeypatch.setattr(hashlib, "file_digest", lambda *given: hashed.append(1) or file_digest(*given))
    original = open_checkpoint(folder).fingerprint
    assert (open_checkpoint(folder).fingerprint, len(hashed)) == (original, 1)
    (record,) = (tmp_path / "cache").glob("*/*.json")
    record.write_text(record.read_text().replace('"sha256": "', '"sha256": "0'))
    assert (open_checkpoint(folder).fingerprint, len(hashed)) == (original, 2)
    monkeypatch.setenv("BATON_CACHE", str(folder / "config.json" / "cache"))
    assert (open_checkpoint(folder).fingerprint, len(hashed)) == (original, 3)


def test_a_tiny_checkpoint_has_the_same_fingerprint_on_every_machine(tmp_path):
    yarn = {"rope_type": "yarn", "factor": 4.0, "original_max_position_embeddings": 128}
    folder = tiny_checkpoint(tmp_path, "qwen3", tokenizer=False, rope_scaling=yarn)
    assert open_checkpoint(folder).fingerprint[:16] == "925ad612d08c497e"


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_a_config_saved_on_windows_means_the_same(folder, encoding):
    spec, path = open_checkpoint(folder).spec, folder / "config.json"
    path.write_text(path.read_text(), encoding=encoding, newline="\r\n")
    assert open_checkpoint(folder).spec == spec


def test_keys_that_have_no_effect_may_have_any_value(tmp_path):
    folder = tiny_checkpoint(tmp_path, "qwen3_moe", tokenizer=False)
    spec = open_checkpoint(folder).spec
    rope = {"rope_type": "default", "low_freq_factor": 0}
    configure(folder, sliding_window=-1, original_max_position_embeddings=0, rope_scaling=rope)
    assert open_checkpoint(folder).spec == spec


def test_yarn_extends_the_context(folder):
    assert open_checkpoint(configure(folder, rope_scaling={"type": "yarn", "factor": 4})).spec.context == 2048


@pytest.mark.parametrize(
    ("changes", "complaint"),
    [
        ({"architectures": ["GPT2LMHeadModel"], "model_type": "gpt2"}, "GPT2LMHeadModel.*GptOssForCausalLM"),
        ({"architectures": ["LlamaForSequenceClassification"]}, "LlamaForSequenceClassification"),
        ({"model_type": "own", "auto_map": {"AutoModelForCausalLM": "own.Model"}}, "remote code"),
        ({"quantization_config": {"quant_method": "awq"}}, "already quantised.*awq"),
        ({"hidden_act": "gelu"}, "hidden_act = 'gelu'"),
        ({"final_logit_softcapping": 30.0}, "final_logit_softcapping"),
        ({"partial_rotary_factor": 0.5}, "partial_rotary_factor"),
        ({"rope_parameters": {"partial_rotary_factor": 0.5}}, "partial_rotary_factor"),
        ({"rope_scaling": {"type": "dynamic", "factor": 2}}, "'dynamic'"),
        ({"rope_scaling": {"factor": 2}}, "rope_type is missing"),
        ({"rope_scaling": {"rope_type": "llama3", "factor": 8}}, "low_freq_factor is missing"),
        ({"rope_parameters": {"full_attention": {"rope_theta": 5}}}, "full_attention"),
        ({"rope_scaling": {"type": "yarn"}, "original_max_position_embeddings": 0}, "embeddings is 0"),
        ({"rope_theta": float("nan")}, "rope_theta is nan"),
        ({"hidden_size": None}, "hidden_size is missing"),
        ({"hidden_size": "64"}, "hidden_size is '64'"),
        ({"num_hidden_layers": 10**9}, "num_hidden_layers"),
        ({"num_key_value_heads": 3}, "divisor"),
        ({"head_dim": 15}, "even"),
        ({"tie_word_embeddings": "false"}, "true or false"),
        ({"intermediate_size": 128}, r"gate_proj.weight has shape \[160, 64\].*\[128, 64\]"),
        ({"num_hidden_layers": 5}, "lacks the tensor model.layers.4"),
        ({"num_hidden_layers": 3}, "has the tensor model.layers.3"),
        ({"attention_bias": True}, "lacks the tensor .*q_proj.bias"),
    ],
)
def test_a_config_that_cannot_be_served_is_refused_by_name(folder, changes, complaint):
    with pytest.raises(ModelError, match=complaint):
        read_all(configure(folder, **changes))


@pytest.mark.parametrize(
    ("name", "damage", "complaint"),
    [
        ("model.safetensors", lambda stored: stored[:-1], "truncated"),
        ("model.safetensors", lambda stored: stored[:100], "truncated"),
        ("model.safetensors", lambda stored: b"", "truncated"),
        ("model.safetensors", lambda stored: stored.replace(b"shape", b"shope"), "damaged"),
        ("model.safetensors", lambda stored: b"version https://git-lfs.github.com/spec/v1\n", "git lfs pull"),
        ("model.safetensors", lambda stored: b"<!doctype html>", "not a safetensors file"),
        ("config.json", lambda stored: stored[:-5], "not valid JSON"),
        ("config.json", lambda stored: b"[" * 100_000, "not valid JSON"),
        ("config.json", lambda stored: b"[]", "JSON object"),
    ],
)
def test_a_damaged_file_is_named(folder, name, damage, complaint):
    (folder / name).write_bytes(damage((folder / name).read_bytes()))
    with pytest.raises(ModelError, match=f"{name} .*{complaint}"):
        read_all(folder)


@pytest.mark.parametrize(
    ("tensors", "complaint"),
    [
        ({"model.norm.weight": np.zeros(64, np.int8)}, "stored as I8"),
        ({"model.layers.1.mlp.up_proj.bias": np.zeros(160, np.float16)}, "up_proj.bias"),
        ({"lm_head.weight": None}, "lacks the tensor lm_head.weight"),
    ],
)
def test_a_tensor_that_does_not_belong_is_named(folder, tensors, complaint):
    rewrite(folder, tensors)
    with pytest.raises(ModelError, match=complaint):
        read_all(folder)


@pytest.mark.parametrize(("name", "complaint"), [("pytorch_model.bin", "pickle"), ("q4.gguf", "not a GGUF")])
def test_other_formats_are_named(folder, name, complaint):
    (folder / "model.safetensors").rename(folder / name)
    with pytest.raises(ModelError, match=complaint):
        open_checkpoint(folder)


def test_an_index_cannot_point_outside_the_folder(folder):
    (folder / "model.safetensors").rename(folder.parent / "outside")
    (folder / INDEX).write_text(json.dumps({"weight_map": {"lm_head.weight": "../outside"}}))
    with pytest.raises(ModelError, match="own folder"):
        open_checkpoint(folder)


def test_a_path_that_is_no_model_folder_is_explained(folder):
    for path, complaint in [
        (folder / "x", "neither a folder"),
        (folder / "config.json", "Give the folder"),
        (folder.parent, "no config.json"),
    ]:
        with pytest.raises(ModelError, match=complaint):
            open_checkpoint(path)


@pytest.mark.parametrize(
    ("runtime", "complaint"),
    [
        (Runtime(backend="jax"), "'jax'"),
        (Runtime(quant="int3"), "'int3'"),
        (Runtime(threads=0), "--threads"),
        (Runtime(device="cuda"), "--backend torch"),
        (Runtime(backend="torch", device="cuda:99"), "cannot use --device 'cuda:99'"),
        (Runtime(backend="torch", device="gpu"), "cannot use --device 'gpu'"),
    ],
)
def test_an_impossible_runtime_is_refused(folder, runtime, complaint):
    with pytest.raises(ModelError, match=complaint):
        load_layers(open_checkpoint(folder), range(1), runtime)


def test_without_the_kernels_torch_takes_over_and_says_so(folder, monkeypatch):
    monkeypatch.setattr(kernels, "available", lambda: False)
    with capture_logs() as logs:
        assert resolve(Runtime(threads=2)) == Runtime(backend="torch", threads=2)
    assert "C++ compiler" in logs[0]["event"]
    assert fingerprint(open_checkpoint(folder), Runtime()).startswith("baton-torch-none-")
