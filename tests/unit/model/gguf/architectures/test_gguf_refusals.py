"""Metadata and tensors that Baton would not run as they are meant are refused, in the file's own terms."""

import math
import random
from contextlib import suppress
from dataclasses import replace
from types import SimpleNamespace

import numpy as np
import pytest

from baton.model.checkpoint.gguf.checkpoint import GgufCheckpoint
from baton.model.checkpoint.gguf.files import find_gguf
from baton.model.checkpoint.reader import open_checkpoint
from baton.model.errors import ModelError
from tests.support.gguf.conversion import GGUF_ARCHITECTURES
from tests.support.gguf.tiny import tiny_gguf

# A family, a key less its architecture, a value (None for none), and what the message says after the key.
WRONG_KEYS = [
    ("llama", "block_count", None, " is missing."),
    ("llama", "block_count", 10**6, " is 1000000; it must be less than or equal to 4096."),
    ("llama", "embedding_length", "64", " is '64'; it must be a whole number."),
    (
        "llama",
        "feed_forward_length",
        [160, 160, 80, 160],
        " is [160, 160, 80, 160]; it must be a whole number.",
    ),
    ("llama", "attention.head_count_kv", 3, " is 3; it must be a divisor of llama.attention.head_count (4)."),
    ("llama", "attention.layer_norm_rms_epsilon", math.nan, " is nan; it must be"),
    ("llama", "attention.value_length", 8, " = 8 is not supported."),
    ("llama", "attention.causal", False, " = False is not supported."),
    ("llama", "attention.max_alibi_bias", 8.0, " = 8.0 is not supported. It may change the model's output"),
    ("llama", "nextn_predict_layers", 4, " is 4; it must be less than llama.block_count (4)."),
    ("llama", "rope.dimension_count", 8, " is 8; it must be an even number, and the width of a head (16)."),
    ("llama", "rope.scaling.type", "ntk", " is 'ntk'; it must be 'none', 'linear', 'yarn' or 'longrope'."),
    ("llama", "rope.scaling.yarn_ext_factor", 0.0, " = 0.0 is not supported."),
    ("mixtral", "expert_used_count", 9, " is 9; it must be from 1 to the number of experts (4)."),
    ("qwen3_moe", "expert_weights_norm", False, " = False is not supported."),
    ("qwen3_5_text", "ssm.group_count", 4, " is 4; it must be a divisor of qwen35.ssm.time_step_rank (6)."),
    ("gemma4_text", "attention.sliding_window_pattern", [True] * 6, " = [True,"),
    ("gemma4_text", "attention.sliding_window_pattern", "all", " is 'all'; it must be"),
    ("gemma4_text", "attention.shared_kv_layers", 6, " is 6; it must be small enough"),
    ("gpt_oss", "swiglu_clamp_exp", 3.0, " = 3.0 is not supported."),
    ("deepseek_v3", "expert_gating_func", 1, " = 1 is not supported. The router's scores must be sigmoids"),
    ("deepseek_v3", "expert_group_count", 3, " is 3; it must be a number of equal groups"),
    ("lfm2", "attention.head_count_kv", [0, 2], " is [0, 2]; it must be a list of 4 entries, one a layer."),
    ("granitemoehybrid", "ssm.state_size", None, " is missing; it must be from 1 to 4096."),
]
TRIALS = 12
ODD_VALUES = [
    None,
    0,
    1,
    3,
    -1,
    4096,
    2**31 - 1,
    2**64 - 1,
    0.5,
    1e-38,
    3e38,
    math.inf,
    True,
    "",
    "x",
    [],
    [0],
    [[1]],
]


@pytest.fixture(scope="module")
def files(tmp_path_factory):
    """Each family's opened file, with other metadata or another header's entries."""
    folder, opened = tmp_path_factory.mktemp("families"), {}

    def changed(family, metadata=None, tensors=None):
        if family not in opened:
            opened[family] = find_gguf(str(tiny_gguf(folder / f"{family}.gguf", family, tokenizer=False)))
        own = opened[family]
        metadata, tensors = (
            {key: value for key, value in (dict(usual) | (given or {})).items() if value is not None}
            for usual, given in ((own.metadata, metadata), (own.tensors, tensors))
        )
        return SimpleNamespace(
            name="m.gguf", commit=None, metadata=metadata, tensors=tensors, tensor=own.tensor, layers={}
        )

    return changed


def refusal(files):
    with pytest.raises(ModelError) as caught:
        GgufCheckpoint(files)
    return str(caught.value)


@pytest.mark.parametrize(("family", "key", "value", "complaint"), WRONG_KEYS)
def test_a_wrong_key_is_refused_by_its_name(files, family, key, value, complaint):
    key = f"{GGUF_ARCHITECTURES[family]}.{key}"
    assert refusal(files(family, {key: value})).startswith(f"m.gguf: {key}{complaint}")


def test_an_unknown_architecture_is_refused_with_the_nearest(files):
    message = refusal(files("llama", {"general.architecture": "gemma2"}))
    assert "general.architecture = 'gemma2' is not supported" in message
    assert "serves are gemma4, gemma3," in message


def test_rotated_weights_are_refused(files):
    assert "prism.hadamard.version = 1 is not" in refusal(files("qwen3", {"prism.hadamard.version": 1}))


def test_deepseek_v2_is_refused_for_its_router(files):
    changed = files("deepseek_v3", {"deepseek2.expert_gating_func": None}, {"blk.3.exp_probs_b.bias": None})
    assert "scores are a softmax" in refusal(changed)


@pytest.mark.parametrize("name", ["blk.0.attn_q.scale", "blk.4.attn_norm.weight", "output.bias"])
def test_a_stray_tensor_is_refused(files, name):
    changed = files("llama", tensors={name: files("llama").tensors["output_norm.weight"]})
    assert f"has the tensor {name}, which its metadata does not call for" in refusal(changed)


@pytest.mark.parametrize("name", ["token_embd.weight", "output_norm.weight", "blk.3.ffn_up_exps.weight"])
def test_a_missing_tensor_is_named(files, name):
    assert f"the tensor {name}" in refusal(files("mixtral", tensors={name: None}))


def test_a_shape_that_the_metadata_does_not_imply_is_refused_at_once(files):
    message = refusal(files("llama", {"llama.feed_forward_length": 2**30}))
    assert "blk.0.ffn_gate.weight has shape [160, 64], but the metadata implies [1073741824, 64]" in message
    name = "blk.0.ffn_down.weight"
    turned = replace(files("llama").tensors[name], shape=(160, 64))
    assert f"{name} has shape [160, 64]" in refusal(files("llama", tensors={name: turned}))


@pytest.mark.parametrize(
    ("divisors", "complaint"),
    [([1] * 7, "length of rope_freqs.weight is 7"), ([0] * 8, "a value of"), ([math.nan] * 8, "not finite")],
)
def test_wrong_rope_divisors_are_refused(tmp_path, divisors, complaint):
    stored = {"rope_freqs.weight": np.array(divisors, np.float32)}
    with pytest.raises(ModelError, match=complaint):
        open_checkpoint(tiny_gguf(tmp_path / "model.gguf", edit=lambda tensors: tensors.update(stored)))


def test_a_decay_that_would_grow_is_refused(tmp_path):
    path = tiny_gguf(tmp_path / "model.gguf", "nemotron_h", edit=lambda each: each["blk.0.ssm_a"].fill(1))
    with pytest.raises(ModelError, match=r"blk\.0\.ssm_a holds a decay above 0"):
        open_checkpoint(path).layer(0)[0].tensors["decay_log"].read()


@pytest.mark.parametrize("family", {name: family for family, name in GGUF_ARCHITECTURES.items()}.values())
def test_odd_metadata_gives_a_model_or_a_message(files, family):
    draw, keys, refused = random.Random(family), sorted(files(family).metadata), 0
    for _ in range(TRIALS):
        refused += 1
        with suppress(ModelError):
            checkpoint = GgufCheckpoint(files(family, {draw.choice(keys): draw.choice(ODD_VALUES)}))
            assert checkpoint.weight_bytes().total > 0
            refused -= 1
    assert refused >= TRIALS / 3


def test_keys_that_cannot_change_the_text_are_passed_over(tmp_path):
    idle = {"llama.mm.tokens_per_image": 256, "llama.vision.block_count": 27}
    idle["llama.attention.layer_norm_epsilon"] = 0.5
    plain, keyed = (
        open_checkpoint(tiny_gguf(tmp_path / f"{len(keys)}.gguf", metadata=keys, tokenizer=False))
        for keys in ({}, idle)
    )
    assert keyed.spec == plain.spec
