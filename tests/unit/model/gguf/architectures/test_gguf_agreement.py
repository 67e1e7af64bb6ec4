"""A GGUF file of each architecture means what its safetensors original does, and keeps its blocks."""

import numpy as np
import pytest
from structlog.testing import capture_logs

from baton.model.checkpoint.reader import open_checkpoint
from baton.model.gguf.architectures.known import known_architectures
from baton.model.weights import GgmlTensor
from tests.support.checkpoints.configs import YARN
from tests.support.gguf.compare import assert_same_weights, logits, matrices, outside_blocks
from tests.support.gguf.conversion import GGUF_ARCHITECTURES
from tests.support.gguf.embedders import EMBEDDER_ARCHITECTURES
from tests.support.gguf.tiny import WIDE, tiny_gguf, tiny_original
from tests.support.gguf.writer import read_gguf, split_gguf, write_gguf

LLAMA3 = YARN | {"rope_type": "llama3", "low_freq_factor": 1.0, "high_freq_factor": 4.0}
GEMMA_EXPERTS = {"enable_moe_block": True, "num_experts": 6, "top_k_experts": 2, "moe_intermediate_size": 32}
CASES = {
    **{family: {"family": family} for family in GGUF_ARCHITECTURES if family not in ("mistral", "kimi_k2")},
    "llama-3-biases": {"rope_scaling": LLAMA3, "attention_bias": True, "mlp_bias": True},
    "granite4-dense": {"family": "granitemoehybrid", "num_local_experts": 0, "num_experts_per_tok": 0},
    "gemma4-experts": {"family": "gemma4_text", **GEMMA_EXPERTS},
    "deepseek-no-query-rank": {"family": "deepseek_v3", "q_lora_rank": None},
    "lfm3-bare": {"family": "lfm3", "use_sandwich_norm": False, "use_attention_gate": False},
    "nemotron_h-latent": {"family": "nemotron_h", "moe_latent_size": 32},
}
# Their files hold rope's divisors or the decays, rounded to float32, or have sums in another order.
INEXACT = ("llama-3", "phi3", "qwen3_5", "qwen3_next", "granitemoehybrid", "granite4", "nemotron_h")
IN_BLOCKS_OF_32 = {
    "llama": {"attention_bias": True},
    "qwen3_next": {"linear_value_head_dim": 32, "shared_expert_intermediate_size": 64},
    "gemma4_text": GEMMA_EXPERTS,
    "deepseek_v32": {"q_lora_rank": 32, "qk_nope_head_dim": 32},
    "phi3": {},
}


def test_every_architecture_has_a_tiny_model():
    tiny = {*GGUF_ARCHITECTURES.values(), *EMBEDDER_ARCHITECTURES.values()}
    assert set(known_architectures()) == {*tiny, "nemotron_h", "bert"}


@pytest.mark.parametrize("case", CASES)
def test_a_file_gives_the_logits_of_its_original(tmp_path, case):
    options = CASES[case] | {"tokenizer": False}
    converted = logits(tiny_gguf(tmp_path / "model.gguf", types="BF16", **options))
    error = np.abs(converted - logits(tiny_original(tmp_path, **options))).max()
    assert error <= (0.01 if case.startswith(INEXACT) else 0)


@pytest.mark.parametrize("family", IN_BLOCKS_OF_32)
def test_a_matrix_stays_in_its_blocks_and_keeps_its_rows(tmp_path, family):
    rounded, plain = (
        open_checkpoint(tiny_gguf(tmp_path / f"{types}.gguf", family, types, **IN_BLOCKS_OF_32[family]))
        for types in ("Q8_0", "F32")
    )
    assert not outside_blocks(rounded)
    for (name, tensor), (_, exact) in zip(matrices(rounded), matrices(plain), strict=True):
        assert np.abs(tensor.read() - exact.read()).max() < np.abs(exact.read()).max() / 100, name


def fuse_attention(tensors):
    for name in [each for each in tensors if ".attn_v." in each]:
        parts = [tensors.pop(name.replace("attn_v", f"attn_{part}")) for part in "qkv"]
        tensors[name.replace("attn_v", "attn_qkv")] = np.concatenate(parts)


def fuse(*stems, into, axis=0):
    def edit(tensors):
        for name in [each for each in tensors if f".{stems[-1]}.weight" in each]:
            parts = [tensors.pop(name.replace(stems[-1], stem)) for stem in stems]
            tensors[name.replace(stems[-1], into)] = np.concatenate(parts, axis)

    return edit


def split_experts(tensors):
    for name in [each for each in tensors if "_exps" in each]:
        tensors |= {name.replace("_exps", f".{i}"): each for i, each in enumerate(tensors.pop(name))}


def join_kv_up(tensors):
    for name in [each for each in tensors if "attn_k_b" in each]:
        heads = np.concatenate([tensors.pop(name).swapaxes(1, 2), tensors.pop(name.replace("k_b", "v_b"))], 1)
        tensors[name.replace("k_b", "kv_b")] = heads.reshape(-1, heads.shape[-1])


BEFORE_SPLIT_KV = {"key_length": 32, "value_length": 16, "key_length_mla": None, "value_length_mla": None}
OPTIONAL = ("rope.freq_base", "rope.dimension_count", "attention.head_count_kv")
LAYOUTS = {
    "fused QKV, permuted": ("llama", {"attention_bias": True}, fuse_attention, {}),
    "fused QKV with gates": ("qwen3_5_text", {}, fuse_attention, {}),
    "fused QKV where KV is borrowed": ("gemma4_text", {}, fuse_attention, {}),
    "fused DeltaNet inputs": ("qwen3_5_text", {}, fuse("attn_qkv", "attn_gate", into="attn_qkv_gate"), {}),
    "fused DeltaNet rates": ("qwen3_5_text", {}, fuse("ssm_beta", "ssm_alpha", into="ssm_beta_alpha"), {}),
    "fused experts": (
        "qwen3_moe",
        {},
        fuse("ffn_gate_exps", "ffn_up_exps", into="ffn_gate_up_exps", axis=1),
        {},
    ),
    "a tensor an expert": ("mixtral", {}, split_experts, {}),
    "one kv_up": (
        "deepseek_v3",
        {},
        join_kv_up,
        {f"deepseek2.attention.{key}": value for key, value in BEFORE_SPLIT_KV.items()},
    ),
    "no gating key": ("glm4_moe_lite", {}, None, {"deepseek2.expert_gating_func": None}),
    "no optional keys": (
        "llama",
        {"num_key_value_heads": 4},
        None,
        {f"llama.{key}": None for key in OPTIONAL},
    ),
    "the older key for scaling": (
        "llama",
        {"rope_scaling": {"rope_type": "linear", "factor": 4.0}},
        None,
        {"llama.rope.scaling.type": None, "llama.rope.scaling.factor": None, "llama.rope.scale_linear": 4.0},
    ),
    "no key for truncation": ("gpt_oss", {}, None, {"gpt-oss.rope.scaling.yarn_truncate": None}),
    "no rope pattern": (
        "smollm3",
        {"no_rope_layers": [1, 1, 1, 0]},
        None,
        {"smollm3.attention.rope_pattern": None},
    ),
    "no indexer types": (
        "glm_moe_dsa",
        {"max_position_embeddings": 1 << 20, "indexer_types": ["full"] * 3 + ["shared"]},
        None,
        {"glm-dsa.attention.indexer.types": None},
    ),
    "idle keys": ("qwen2", {}, None, {"qwen2.attention.causal": True, "qwen2.attention.clamp_kqv": 0.0}),
}


@pytest.mark.parametrize("layout", LAYOUTS)
def test_an_older_or_fused_file_is_the_same_model(tmp_path, layout):
    family, options, edit, metadata = LAYOUTS[layout]
    usual = tiny_gguf(tmp_path / "usual.gguf", family, **options)
    other = tiny_gguf(tmp_path / "other.gguf", family, edit=edit, metadata=metadata, **options)
    assert usual.read_bytes() != other.read_bytes()
    assert_same_weights(usual, other)


def test_the_key_rows_of_an_older_kv_up_are_budgeted_as_float32(tmp_path):
    family, _, edit, metadata = LAYOUTS["one kv_up"]
    paths = [
        tiny_gguf(tmp_path / f"{i}.gguf", family, "Q8_0", *each)
        for i, each in enumerate([(), (metadata, edit)])
    ]
    usual, older = (open_checkpoint(each).weight_bytes().layers[0] for each in paths)
    assert older - usual == (4 - 2) * 4 * 24 * 32  # rows of 24 weights fit no block, so attn_k_b is F16


def test_nemotron_without_experts_has_an_architecture_of_its_own(tmp_path):
    usual = tiny_gguf(tmp_path / "usual.gguf", "nemotron_h", hybrid_override_pattern="M*-")
    metadata, tensors = read_gguf(usual)
    dense = {key.replace("_moe.", "."): value for key, value in metadata.items() if "expert" not in key}
    dense["general.architecture"] = "nemotron_h"
    assert_same_weights(usual, write_gguf(tmp_path / "dense.gguf", dense, tensors))


def test_the_biases_are_those_that_are_stored(tmp_path):
    def edit(tensors):
        del tensors["blk.0.attn_output.bias"]

    spec = open_checkpoint(tiny_gguf(tmp_path / "model.gguf", attention_bias=True, edit=edit)).spec
    assert [len(layer[0].body.biased) for layer in spec.layers] == [3, 4, 4, 4]


def test_a_vector_in_blocks_is_decoded(tmp_path):
    metadata, tensors = read_gguf(tiny_gguf(tmp_path / "model.gguf", types="Q8_0"))
    row = tensors["token_embd.weight"][1][0]
    changed = write_gguf(tmp_path / "changed.gguf", metadata, tensors | {"output_norm.weight": ("Q8_0", row)})
    checkpoint = open_checkpoint(changed)
    assert np.array_equal(checkpoint.final_norm().read(), checkpoint.embedding().read()[0])


def test_the_fingerprint_is_pinned_and_goes_by_the_bytes(tmp_path):
    path = tiny_gguf(tmp_path / "model.gguf", types="BF16")
    (copy := tmp_path / "copy.gguf").write_bytes(path.read_bytes())
    others = (
        tiny_gguf(tmp_path / "other.gguf", types="BF16", seed=1),
        split_gguf(path, tmp_path / "set.gguf", 2),
    )
    pinned = "95e3d36133b82902040485832d4e30003ad6bd53ccdedcd1fb87f407baf99fcf"
    assert [open_checkpoint(each).fingerprint for each in (path, copy)] == [pinned, pinned]
    assert pinned not in [open_checkpoint(each).fingerprint for each in others]


@pytest.mark.parametrize("tied", [False, True])
def test_a_file_with_no_head_ties_it(tmp_path, tied):
    checkpoint = open_checkpoint(tiny_gguf(tmp_path / "model.gguf", tie_word_embeddings=tied))
    assert (
        checkpoint.ties_head
        == tied
        == np.array_equal(checkpoint.head().read(), checkpoint.embedding().read())
    )


def test_the_config_names_the_family_and_its_last_token(tmp_path):
    config = open_checkpoint(tiny_gguf(tmp_path / "model.gguf", "mixtral")).read_object("config.json")
    assert (config["model_type"], config["eos_token_id"], config["rms_norm_eps"]) == ("mixtral", 2, 1e-5)


@pytest.mark.parametrize(
    ("family", "options"), [("mixtral", WIDE), ("gemma4_text", {"num_kv_shared_layers": 0})]
)
def test_weights_are_budgeted_at_their_stored_sizes(tmp_path, family, options):
    path = tiny_gguf(tmp_path / "model.gguf", family, "Q4_K_M", tie_word_embeddings=False, **options)
    checkpoint, stored = (
        open_checkpoint(path),
        {name: each[1].size for name, each in read_gguf(path)[1].items()},
    )
    sizes, rounded = checkpoint.weight_bytes(), checkpoint.weight_bytes("int8")
    assert sizes.total == pytest.approx(sum(stored.values()), rel=0.01)
    assert sizes.experts == sum(size for name, size in stored.items() if "_exps" in name)
    assert sum(sizes.tables) == sum(rounded.tables) == stored.get("per_layer_token_embd.weight", 0)
    assert sizes.embedding == rounded.embedding == stored["token_embd.weight"]
    assert rounded.experts == checkpoint.spec.weight_bytes("int8").experts
    assert checkpoint.weight_bytes("q6k") == checkpoint.spec.weight_bytes("q6k")


@pytest.mark.parametrize(("types", "warnings"), [("IQ3_S", 1), ("Q4_K_M", 0)])
def test_a_type_with_no_kernel_is_budgeted_as_float32_and_logged_once(tmp_path, types, warnings):
    checkpoint = open_checkpoint(tiny_gguf(tmp_path / "model.gguf", types=types, **WIDE))
    with capture_logs() as logs:
        assert all(isinstance(tensor, GgmlTensor) for _, tensor in matrices(checkpoint))
    assert len(logs) == warnings
    if warnings:
        assert "16 tensors are stored as IQ3_S" in logs[0]["event"]
        assert "9.3 times their bytes" in logs[0]["event"]
        assert checkpoint.weight_bytes().head == 4 * 320 * 256
