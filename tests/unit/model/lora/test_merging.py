"""An adapter's weights are those of a checkpoint that was merged in float64, however they are read."""

import hashlib
import math
import re

import numpy as np
import pytest

from baton.model.checkpoint.reader import open_checkpoint
from baton.model.lora.merged import LowRank
from baton.model.weights import CodedTensor, widen
from baton.protocol.sampling import Sampling
from tests.support import direct
from tests.support.adapters import (
    ALPHA,
    RANK,
    SCALE,
    factors,
    noise,
    stored_tensors,
    write_adapter,
    write_merged,
)
from tests.support.tiny import tiny_checkpoint

QUERY, VALUE = (f"model.layers.1.self_attn.{each}_proj" for each in "qv")
EMBEDDING, HEAD = "model.embed_tokens", "lm_head"
TABLE = (512, 64)


def make_base(folder, family="llama", **options):
    options = {"vocab_size": TABLE[0], "tokenizer": False} | options
    return tiny_checkpoint(folder / "base", family, **options)


def every_tensor(checkpoint):
    tensors = {
        "embedding": checkpoint.embedding(),
        "head": checkpoint.head(),
        "norm": checkpoint.final_norm(),
    }
    for layer in range(len(checkpoint.spec.layers)):
        for position, block in enumerate(checkpoint.layer(layer)):
            tensors |= {(layer, position, role): tensor for role, tensor in block.tensors.items()}
    return tensors


def assert_close(tensor, expected):
    """Within the last bits of a float32."""
    np.testing.assert_allclose(widen(tensor.read()), expected, rtol=3e-7, atol=2e-8)


def assert_merges_to(adapter, base, weights):
    merged = every_tensor(open_checkpoint(write_merged(base.with_name("merged"), base, weights)))
    for role, tensor in every_tensor(open_checkpoint(adapter)).items():
        assert_close(tensor, merged[role].read())


def adapt(weights, pattern, rename=lambda module: module):
    """Adds a LoRA to each matrix whose name fits, and returns the adapter's tensors."""
    tensors = {}
    for name, weight in weights.items():
        if weight.ndim == 2 and re.search(pattern, name):
            pair, product = factors(rename(name.removesuffix(".weight")), weight.shape)
            tensors |= pair
            weight += SCALE * product
    assert tensors
    return tensors


@pytest.mark.parametrize("family", ["llama", "phi3", "qwen3_next", "gemma4_text", "deepseek_v3"])
def test_every_matrix_of_a_family_is_merged_whether_fused_or_by_head(family, tmp_path):
    base = make_base(tmp_path, family)
    weights = stored_tensors(base)
    tensors = adapt(weights, r"layers\.[0-3]\..*\.weight|per_layer")
    assert_merges_to(write_adapter(tmp_path / "adapter", base, tensors), base, weights)


def test_a_multimodal_base_may_be_named_another_way_and_its_tower_is_left_out(tmp_path):
    base = make_base(tmp_path, "gemma3")
    weights = stored_tensors(base)
    tensors = adapt(
        weights,
        r"^language_model\.model.*q_proj",
        lambda module: module.replace("language_model.model.", "model.language_model."),
    )
    tensors |= factors("model.vision_tower.encoder.layers.0.self_attn.q_proj", (16, 16))[0]
    assert_merges_to(write_adapter(tmp_path / "adapter", base, tensors), base, weights)


def test_patterns_and_rslora_set_each_modules_scale(tmp_path):
    base = make_base(tmp_path)
    weights, tensors = stored_tensors(base), {}
    for module, rank, alpha in ((QUERY, 7, ALPHA), (VALUE, RANK, 2.5)):
        pair, product = factors(module, weights[f"{module}.weight"].shape, rank)
        tensors |= pair
        weights[f"{module}.weight"] += alpha / math.sqrt(rank) * product
    options = {
        "rank_pattern": {r"layers.\d.self_attn.q_proj": 7},
        "alpha_pattern": {"proj": 9, "v_proj": 2.5},
    }
    adapter = write_adapter(tmp_path / "adapter", base, tensors, use_rslora=True, **options)
    assert_merges_to(adapter, base, weights)


def dora(weights, module):
    tensors, weight = adapt(weights, module), weights[f"{module}.weight"]
    lengths = 1 + noise("lengths", len(weight))
    weight *= (lengths / np.linalg.norm(weight, axis=1))[:, None]
    return tensors | {f"{module}.lora_magnitude_vector": lengths}


def test_dora_gives_each_row_its_trained_length(tmp_path):
    base = make_base(tmp_path, intermediate_size=150)  # which folds unevenly
    weights = stored_tensors(base)
    tensors = dora(weights, "model.layers.0.mlp.down_proj")
    assert_merges_to(write_adapter(tmp_path / "adapter", base, tensors, use_dora=True), base, weights)


def test_trained_biases_and_saved_modules_replace_the_bases(tmp_path):
    base = make_base(tmp_path, "qwen2")
    weights = stored_tensors(base)
    bias, added, norm = (noise(name, 64) for name in ("bias", "added", "norm"))
    tensors = adapt(weights, QUERY) | {f"{QUERY}.base_layer.bias": bias, f"{QUERY}.lora_B.bias": added}
    norms = dict.fromkeys(("model.norm.weight", "model.layers.0.input_layernorm.weight"), norm)
    weights |= norms | {f"{QUERY}.bias": bias + SCALE * added.astype(np.float64)}
    options = {"bias": "all", "lora_bias": True, "modules_to_save": ["norm"]}
    assert_merges_to(write_adapter(tmp_path / "adapter", base, tensors | norms, **options), base, weights)


def stacked_factors(module, experts, outputs, inputs, rank):
    a, b = noise(f"{module}.A", experts, rank, inputs), noise(f"{module}.B", outputs, rank, experts)
    pair = {
        f"{module}.lora_A.weight": a.reshape(-1, inputs),
        f"{module}.lora_B.weight": b.reshape(outputs, -1),
    }
    return pair, np.einsum("ore,eri->eoi", b.astype(np.float64), a)


def test_stacked_factors_reach_experts_that_are_stored_apart_under_other_names(tmp_path):
    base = make_base(tmp_path, "mixtral")
    weights, stored = stored_tensors(base), "model.layers.1.block_sparse_moe"
    tensors = adapt(weights, rf"{stored}\.gate", lambda _: "model.layers.1.mlp.gate")
    first, gate_up = stacked_factors("model.layers.1.mlp.experts.base_layer", 4, 192, 64, 2 * RANK)
    second, down = stacked_factors("model.layers.1.mlp.experts", 4, 64, 96, RANK)
    for expert in range(4):
        weights[f"{stored}.experts.{expert}.w1.weight"] += SCALE / 2 * gate_up[expert, :96]
        weights[f"{stored}.experts.{expert}.w3.weight"] += SCALE / 2 * gate_up[expert, 96:]
        weights[f"{stored}.experts.{expert}.w2.weight"] += SCALE * down[expert]
    options = {
        "target_modules": ["q_proj"],
        "target_parameters": ["gate_up_proj", "down_proj", "gate.weight"],
        "rank_pattern": {r".*\.gate_up_proj": 2 * RANK},
    }
    adapter = write_adapter(tmp_path / "adapter", base, tensors | first | second, **options)
    assert_merges_to(adapter, base, weights)


def test_stacked_factors_reach_mxfp4_experts_whose_gate_and_up_take_turns(tmp_path):
    base = make_base(tmp_path, "gpt_oss", coding="mxfp4")
    before = open_checkpoint(base).layer(0)[1]
    experts, (width, hidden) = before.block.body.count, before.tensors["0.up"].shape
    tensors, product = stacked_factors("model.layers.0.mlp.experts", experts, 2 * width, hidden, RANK)
    options = {"target_parameters": ["mlp.experts.gate_up_proj"], "peft_version": "0.17.1"}
    adapter = open_checkpoint(write_adapter(tmp_path / "adapter", base, tensors, **options))
    after = adapter.layer(0)[1].tensors
    for first, role in enumerate(("gate", "up")):
        assert_close(after[f"1.{role}"], before.tensors[f"1.{role}"].read() + SCALE * product[1, first::2])
    assert isinstance(after["1.down"], CodedTensor)
    for quant, bytes_each in (("none", 4), ("int8", 34 / 32), ("mxfp4", 17 / 32)):
        grown = adapter.weight_bytes(quant).experts - open_checkpoint(base).weight_bytes(quant).experts
        assert grown == 2 * experts * width * hidden * (bytes_each - 17 / 32)


def test_only_the_adapted_matrices_of_an_fp8_base_are_widened(tmp_path):
    base = make_base(tmp_path, coding="fp8-channel")
    tensors, product = factors(QUERY, (64, 64))
    adapter = open_checkpoint(write_adapter(tmp_path / "adapter", base, tensors))
    merged = adapter.layer(1)[0].tensors
    assert_close(merged["query"], open_checkpoint(base).layer(1)[0].tensors["query"].read() + SCALE * product)
    assert not isinstance(merged["query"], CodedTensor)
    assert isinstance(merged["key"], CodedTensor)
    assert 2.9 < (adapter.weight_bytes().total - open_checkpoint(base).weight_bytes().total) / 64**2 <= 3


LORA, CHANGE = factors(EMBEDDING, TABLE)
SAVED, LARGER, ROWS = noise("saved", *TABLE), noise("larger", 520, 64), noise("rows", 2, 64)


def with_rows(table):
    table = table.copy()
    table[[300, 5]] = ROWS
    return table


@pytest.mark.parametrize(
    ("tensors", "options", "expected"),
    [
        (LORA, {}, lambda table: (table + SCALE * CHANGE, table)),
        (LORA, {"ensure_weight_tying": True}, lambda table: (table + SCALE * CHANGE,) * 2),
        (LORA | {f"{EMBEDDING}.base_layer.weight": SAVED}, {}, lambda _: (SAVED + SCALE * CHANGE, SAVED)),
        ({f"{HEAD}.weight": SAVED}, {"modules_to_save": [HEAD]}, lambda table: (table, SAVED)),
        ({f"{EMBEDDING}.weight": SAVED}, {"modules_to_save": ["embed_tokens"]}, lambda table: (SAVED, table)),
        ({f"{EMBEDDING}.weight": LARGER}, {}, lambda _: (LARGER, LARGER)),
        (
            {f"{HEAD}.original_module.weight": LARGER, f"{HEAD}.modules_to_save.weight": -LARGER}
            | {f"{EMBEDDING}.weight": LARGER},
            {"modules_to_save": [HEAD]},
            lambda _: (LARGER, -LARGER),
        ),
        (
            {f"{EMBEDDING}.token_adapter.trainable_tokens_delta": ROWS},
            {"trainable_token_indices": [300, 5]},
            lambda table: (with_rows(table),) * 2,
        ),
    ],
    ids=["lora", "kept tied", "lora on saved", "head", "embedding", "resized", "resized head", "tokens"],
)
def test_a_tied_head_changes_as_it_did_in_training(tensors, options, expected, tmp_path):
    base = make_base(tmp_path, tie_word_embeddings=True)
    embedding, head = expected(stored_tensors(base)[f"{EMBEDDING}.weight"])
    adapter = open_checkpoint(write_adapter(tmp_path / "adapter", base, tensors, **options))
    assert_close(adapter.embedding(), embedding)
    assert_close(adapter.head(), head)
    assert_close(adapter.head().rows(290, 20), head[290:310])
    assert adapter.spec.vocab == len(embedding)
    assert adapter.ties_head == np.array_equal(embedding, head)
    sizes = adapter.weight_bytes()
    rounded = adapter.weight_bytes("q6k")
    assert (rounded.embedding, rounded.head) == (embedding.size * 34 // 32,) * 2
    assert (sizes.embedding, sizes.head) == (adapter.embedding().read().nbytes, adapter.head().read().nbytes)


def test_the_merged_bits_and_the_fingerprint_are_pinned_however_the_rows_are_cut(tmp_path, monkeypatch):
    base = make_base(tmp_path)
    tensors = dora(stored_tensors(base), QUERY)
    adapter = open_checkpoint(write_adapter(tmp_path / "adapter", base, tensors, use_dora=True))
    query = adapter.layer(1)[0].tensors["query"]
    whole = query.read().tobytes()
    assert (hashlib.sha256(whole).hexdigest()[:16], adapter.fingerprint[:16]) == (
        "e77e557943b86351",
        "cab890e4abf711a7",
    )
    for step in (1, 7):
        pieces = [query.rows(first, min(step, 64 - first)).read() for first in range(0, 64, step)]
        assert np.concatenate(pieces).tobytes() == whole
    monkeypatch.setattr("baton.model.lora.merged.MERGED_AT_ONCE", 5 * 64)
    assert query.read().tobytes() == whole


class HeldArray:
    def __init__(self, array):
        self.read = lambda: array.astype(np.float32)


@pytest.mark.parametrize("rank", [1, 3, 64, 512])
def test_the_factors_product_is_exact_and_keeps_ranks_of_any_balance(rank):
    random = np.random.default_rng(rank)
    balance = 10.0 ** random.uniform(-8, 8, rank)
    # Values of one sign that are near their largest make the largest sums.
    b, a = random.uniform(0.9, 1, (6, rank)) * balance, random.uniform(0.9, 1, (rank, 5)) / balance[:, None]
    left, right = LowRank("", HeldArray(b), HeldArray(a), 1.0).factors()
    assert (left @ right).tolist() == [[math.fsum(row * column) for column in right.T] for row in left]
    assert np.array_equal(left @ right, left[:, ::-1].copy() @ right[::-1].copy())
    np.testing.assert_allclose(left @ right, b @ a, rtol=3e-7)


def test_weight_bytes_count_merged_matrices_as_float32_unless_they_are_rounded(tmp_path):
    base = make_base(tmp_path)
    adapter = open_checkpoint(write_adapter(tmp_path / "adapter", base, factors(QUERY, (64, 64))[0]))
    held = [tensor.read().nbytes for tensor in every_tensor(adapter).values()]
    sizes = adapter.weight_bytes()
    assert sizes.total - open_checkpoint(base).weight_bytes().total == 2 * 64 * 64
    assert sum(held) - sizes.total == adapter.final_norm().read().nbytes
    # Natively the key and the value are one matrix with the query.
    assert sizes.on(native=True).layers[1] - sizes.layers[1] == 2 * 2 * 32 * 64
    assert adapter.weight_bytes("int4") == open_checkpoint(base).weight_bytes("int4")


@pytest.mark.parametrize("quant", ["none", "int8", "q4k"])
def test_an_adapter_generates_what_its_merged_checkpoint_does(quant, tmp_path):
    base = make_base(tmp_path, dtype="f32", num_hidden_layers=2)
    weights = stored_tensors(base)
    adapter = write_adapter(tmp_path / "adapter", base, adapt(weights, "[qv]_proj"))
    for layer in range(2):  # to the last bit, so that rounding cannot part them
        merged = open_checkpoint(adapter).layer(layer)[0].tensors
        for role in ("query", "value"):
            weights[f"model.layers.{layer}.self_attn.{role[0]}_proj.weight"] = merged[role].read()
    models = (adapter, write_merged(tmp_path / "merged", base, weights), base)
    own, merged, plain = (
        direct.generate(*direct.load(model, [1], quant=quant), [5, 9, 3], Sampling(max_tokens=4, logprobs=0))
        for model in models
    )
    assert own == merged != plain
