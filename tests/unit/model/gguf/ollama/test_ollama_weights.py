"""A file in one of Ollama's layouts is the same model as llama.cpp's file of it."""

import random
import re

import numpy as np
import pytest

from baton.model.checkpoint.reader import open_checkpoint
from baton.model.errors import ModelError
from baton.model.gguf.header import read_header
from baton.model.gguf.ollama.weights import EDITS, translated
from tests.support.checkpoints.configs import YARN
from tests.support.gguf.compare import assert_same_weights, logits, outside_blocks
from tests.support.gguf.tiny import tiny_gguf
from tests.support.gguf.writer import read_gguf, write_gguf
from tests.support.stores import ollama_model, use_stores

SIGNATURE = {"tokenizer.ggml.pre": "default", "tokenizer.ggml.scores": [0.0]}  # with no `general.name`
TOWER = {name: np.ones((2, 2), np.float32) for name in ("v.blk.0.attn_q.weight", "mm.0.weight", "a.conv")}
GEMMA3 = {"sliding_window_pattern": 6, "rms_norm_eps": 1e-6, "rope_theta": 1e6, "intermediate_size": 8}
GEMMA4 = {"enable_moe_block": True, "num_experts": 6, "top_k_experts": 2, "moe_intermediate_size": 32}
GPT_OSS = {"rope_scaling": YARN | {"truncate": False}}
GPT_OSS_KEYS = ("rope.scaling.type", "rope.scaling.original_context_length", "expert_feed_forward_length")
GPT_OSS_NAMES = {"attn_output": "attn_out", "sinks.weight": "sinks", "post_attention_norm": "ffn_norm"}


def as_ollama(usual, architecture=None, keys=None, names=None, edit=None):
    """A copy of a file. `keys` lack their architecture, and `names` has parts of tensors' names."""
    metadata, tensors = read_gguf(usual)
    old = metadata["general.architecture"]
    new = architecture or old
    metadata = {re.sub(f"^{old}", new, key): value for key, value in metadata.items()}
    metadata |= {f"{new}.{key}": value for key, value in (keys or {}).items()}
    metadata |= SIGNATURE | {"general.architecture": new}
    if edit:
        edit(tensors)
    if names:
        parts = re.compile("|".join(map(re.escape, names)))
        tensors = {parts.sub(lambda found: names[found[0]], name): tensors[name] for name in tensors}
    kept = {key: value for key, value in metadata.items() if value is not None}
    return write_gguf(usual.with_name("ollama.gguf"), kept, tensors)


def add(more):
    return lambda tensors: tensors.update(more)


def weave_experts(tensors):
    for name in [each for each in tensors if "ffn_gate_exps" in each]:
        (kind, gate), (_, up) = tensors.pop(name), tensors.pop(name.replace("gate", "up"))
        if name.endswith("bias"):
            woven = np.stack([gate.view("f4"), up.view("f4")], 2).reshape(len(gate), -1).view("u1")
        else:
            woven = np.stack([gate, up], 2).reshape(len(gate), -1, gate.shape[-1])
        tensors[name.replace("gate", "gate_up")] = kind, woven


def unpermute_biases(tensors):
    for name in [each for each in tensors if each.endswith(("attn_q.bias", "attn_k.bias"))]:
        tensors[name] = tensors[name][1].view("f4").reshape(-1, 8, 2).swapaxes(1, 2).flatten()


def without(*keys):
    return dict.fromkeys(keys)


# A family, the options of its tiny model, and those of `as_ollama`.
LAYOUTS = {
    "llama": (
        "llama",
        {"head_dim": 32},
        {"keys": {"attention.head_dim": 32, "rope.dimension_count": 16, "vocab_size": 320}},
    ),
    "llama's biases": ("llama", {"attention_bias": True}, {"edit": unpermute_biases}),
    "mixtral": ("mixtral", {}, {"names": {"up_exps": "down_exps", "down_exps": "up_exps"}}),
    "phi3": ("phi3", {}, {"keys": {"rope.dimension_count": 16}}),
    "phi3 with no factors": (
        "phi3",
        {"partial_rotary_factor": 1.0, "rope_scaling": None},
        {"edit": add({f"rope_factors_{each}.weight": np.ones(0, "f4") for each in ("long", "short")})},
    ),
    "mistral3": (
        "ministral3",
        {},
        {
            "keys": without("attention.temperature_scale", "rope.scaling.yarn_log_multiplier")
            | without("rope.scaling.yarn_beta_fast", "rope.scaling.yarn_beta_slow")
            | {"rope.scaling.beta_fast": 4.0, "rope.scaling.beta_slow": 0.0, "rope.scaling_beta": 0.3}
            | {"rope.scaling.mscale": 1.0, "rope.scaling.mscale_all_dim": 1.0, "spatial_merge_size": 2},
            "edit": add(TOWER),
        },
    ),
    "gemma3 1B": (
        "gemma3_text",
        GEMMA3 | {"num_hidden_layers": 26, "rope_scaling": None},
        {
            "keys": without("rope.freq_base", "rope.freq_base_swa")
            | {"rope.global.freq_base": 1e6, "rope.local.freq_base": 100.0, "final_logit_softcapping": 30.0}
        },
    ),
    "gemma3 4B": (
        "gemma3_text",
        GEMMA3 | {"num_hidden_layers": 34},
        {
            "keys": without("rope.freq_base", "rope.scaling.type", "rope.scaling.factor")
            | without("attention.layer_norm_rms_epsilon"),
            "edit": add(TOWER),
        },
    ),
    "gemma4": (
        "gemma4_unified_text",
        GEMMA4,
        {
            "keys": {"attention.head_count_kv": 2, "attention.global_head_count_kv": 1}
            | without("expert_feed_forward_length"),
            "names": {
                "ffn_down_exps.scale": "ffn_gate_inp.per_expert_scale",
                "post_ffw_norm": "ffn_post_norm",
                "layer_output_scale.weight": "layer_scalar",
            },
        },
    ),
    "gptoss": (
        "gpt_oss",
        GPT_OSS,
        {"architecture": "gptoss", "keys": without(*GPT_OSS_KEYS), "names": GPT_OSS_NAMES},
    ),
    "gptoss, woven": ("gpt_oss", GPT_OSS, {"architecture": "gptoss", "edit": weave_experts}),
    "qwen3moe": ("qwen3_moe", {}, {"keys": {"norm_top_k_prob": True, "expert_feed_forward_length": None}}),
    "qwen35": (
        "qwen3_5_text",
        {},
        {
            "keys": {"attention.head_count_kv": [0, 2, 0, 2], "full_attention_interval": None}
            | {"ssm.v_head_reordered": True, "rope.mrope_interleaved": True, "mrope_sections": [2, 1, 1]},
            "names": {"ssm_dt.bias": "ssm_dt"},
            "edit": add(TOWER | {"mtp.fc.weight": np.ones(2, "f4")}),
        },
    ),
    "qwen3next": ("qwen3_next", {}, {"architecture": "qwen35moe", "names": {"ssm_dt.bias": "ssm_dt"}}),
    "deepseek2": (
        "deepseek_v3",
        {"n_routed_experts": 256, "n_group": 8, "topk_group": 4, "moe_intermediate_size": 2}
        | {"num_hidden_layers": 2, "num_nextn_predict_layers": 0},
        {"keys": without("expert_group_count", "expert_group_used_count")},
    ),
    "glm4moelite": (
        "glm4_moe_lite",
        {},
        {
            "architecture": "glm4moelite",
            "keys": {"attention.key_length": 32, "attention.value_length": 16}
            | {"attention.key_length_mla": 40, "attention.value_length_mla": 32},
        },
    ),
    "lfm2": (
        "lfm2",
        {},
        {"keys": {"feed_forward_length": 160}, "names": {"token_embd_norm": "output_norm"}},
    ),
    "nemotron_h_omni": (
        "nemotron_h",
        {"moe_latent_size": 32},
        {
            "architecture": "nemotron_h_omni",
            "keys": without("moe_latent_size"),
            "names": {"latent_down": "latent_in", "latent_up": "latent_out", "probs_b.bias": "probs_b"},
            "edit": add(TOWER),
        },
    ),
}


@pytest.mark.parametrize("layout", LAYOUTS)
def test_ollamas_file_is_the_same_model(tmp_path, layout):
    family, options, changes = LAYOUTS[layout]
    usual = tiny_gguf(tmp_path / "usual.gguf", family, tokenizer=False, **options)
    assert_same_weights(usual, as_ollama(usual, **changes))


def test_the_first_mxfp4_of_gpt_oss_stays_in_blocks_and_gives_the_same_logits(tmp_path):
    def in_order_of_safetensors(tensors):
        weave_experts(tensors)
        for name in [each for each in tensors if each.endswith("_exps.weight")]:
            blocks = tensors[name][1].reshape(-1, 17)
            codes = np.hstack([blocks[:, 1:] & 15, blocks[:, 1:] >> 4])
            blocks[:, 1:] = codes[:, 0::2] | codes[:, 1::2] << 4

    usual = tiny_gguf(tmp_path / "usual.gguf", "gpt_oss", "MXFP4", tokenizer=False)
    older = as_ollama(usual, "gptoss", edit=in_order_of_safetensors)
    type_39 = re.compile(rb"(_exps\.weight\x03\0\0\0.{24})\x27", re.DOTALL)
    older.write_bytes(type_39.sub(b"\\1\x04", older.read_bytes()))
    assert not outside_blocks(open_checkpoint(older))
    assert np.array_equal(logits(usual), logits(older))


def test_towers_are_skipped_and_told_of(tmp_path):
    usual = tiny_gguf(tmp_path / "usual.gguf", tokenizer=False)
    plain, towered = map(open_checkpoint, (usual, as_ollama(usual, edit=add(TOWER))))
    assert (plain.is_multimodal, towered.is_multimodal) == (False, True)
    assert plain.weight_bytes() == towered.weight_bytes()


@pytest.mark.parametrize(
    ("family", "changes", "complaint"),
    [
        ("qwen3", {"architecture": "qwen3vl"}, "general.architecture = 'qwen3vl' is not supported"),
        ("ministral3", {"keys": {"rope.scaling.mscale": 0.7}}, "mistral3.rope.scaling.mscale = 0.7 is not"),
        ("qwen3_moe", {"keys": {"norm_top_k_prob": False}}, "expert_weights_norm = False is not"),
        ("llama", {"edit": add({"blk.0.attn_out.weight": np.ones(2, "f4")})}, "tensor blk.0.attn_out.weight"),
        ("phi3", {"edit": add({"rope_factors_long.weight": np.ones(0, "f4")})}, "shape of rope_factors_long"),
    ],
)
def test_what_has_no_translation_is_refused_by_name(tmp_path, family, changes, complaint):
    with pytest.raises(ModelError, match=complaint):
        open_checkpoint(as_ollama(tiny_gguf(tmp_path / "usual.gguf", family, tokenizer=False), **changes))


def test_llama_cpps_file_is_not_given_what_ollamas_leaves_out(tmp_path):
    options = GEMMA3 | {"num_hidden_layers": 34, "rope_scaling": None}
    named = SIGNATURE | {"general.name": "Gemma"}
    path = tiny_gguf(tmp_path / "usual.gguf", "gemma3_text", metadata=named, tokenizer=False, **options)
    ropes = open_checkpoint(path).read_object("config.json")["rope_parameters"]
    assert ropes["full_attention"]["rope_type"] == "default"


def test_odd_values_never_break_a_translation(tmp_path):
    with tiny_gguf(tmp_path / "usual.gguf", "mixtral", attention_bias=True).open("rb") as file:
        tensors = read_header(file, "").tensors
    keys = {key for _, _, changes in LAYOUTS.values() for key in changes.get("keys", ())}
    keys = sorted(
        keys | {"block_count", "context_length", "expert_count", "attention.sliding_window_pattern"}
    )
    draw, odd = (
        random.Random(0),
        [0, -1, 2**64 - 1, 0.5, float("inf"), float("nan"), True, "x", [], [0], [[1]]],
    )
    for architecture in [*EDITS] * 20:
        metadata = {f"{architecture}.{key}": draw.choice(odd) for key in keys}
        file = translated(metadata | SIGNATURE | {"general.architecture": architecture}, tensors)
        assert file.tensors.keys() == file.origins.keys()


def test_the_other_layers_are_small_files_that_count_in_the_text_digest(tmp_path, monkeypatch):
    use_stores(monkeypatch, tmp_path)
    path = tiny_gguf(tmp_path / "usual.gguf")
    for name, system in {"terse": "Be brief.", "wordy": "Go on."}.items():
        ollama_model(tmp_path / "ollama", name, path, system=system, params={"top_k": 1})
    plain, terse, wordy = map(open_checkpoint, (path, "terse", "wordy"))
    assert (terse.read("ollama/system"), terse.read("ollama/template")) == (b"Be brief.", None)
    assert terse.read_object("ollama/params") == {"top_k": 1}
    assert len({each.text_digest for each in (plain, terse, wordy)}) == 3
    assert len({each.fingerprint for each in (plain, terse, wordy)}) == 1


def test_a_folder_named_ollama_beside_a_file_is_not_read(tmp_path):
    (tmp_path / "ollama").mkdir()
    (tmp_path / "ollama" / "system").write_text("Be brief.")
    assert open_checkpoint(tiny_gguf(tmp_path / "usual.gguf")).read("ollama/system") is None
