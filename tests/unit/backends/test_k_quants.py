"""--quant q4k, q5k and q6k: the search, what it protects, the mix of types, and whole models."""

import hashlib
import math
from dataclasses import replace

import numpy as np
import pytest

from baton import kernels
from baton.backends.interface import Runtime, Span
from baton.backends.load import fingerprint, resolve
from baton.backends.rounded import RoundedCheckpoint
from baton.backends.rounding import InputImportance, RoundedMatrix
from baton.kernels import _native
from baton.model.blocks import RmsNorm
from baton.model.checkpoint.reader import open_checkpoint
from baton.model.errors import ModelError
from baton.model.ggml import decode, row_bytes
from baton.model.quants import K_QUANTS, K_TYPES, quant_in
from baton.model.tensor_views import Joined, Transposed
from baton.model.weights import GgmlTensor, is_mxfp4, widen
from baton.roofline.models import size_model, size_preset
from tests.support.direct import forward, load
from tests.support.gguf.tiny import WIDE, tiny_gguf, tiny_original
from tests.support.tiny import tiny_checkpoint

pytestmark = pytest.mark.usefixtures("empty_cache")
TYPES = {each.name: each for types in K_TYPES.values() for each in types}


class HeldTensor:
    dtype = "f32"

    def __init__(self, values):
        self.values, self.shape = values.astype(np.float32), values.shape

    def read(self):
        return self.values.copy()

    def rows(self, first, count):
        return HeldTensor(self.values[first : first + count])


def bell(*shape):
    """Nearly normal with variance 1, and the same bits on any machine."""
    raw = np.frombuffer(hashlib.shake_128(b"weights").digest(8 * math.prod(shape)), "<u2")
    return ((raw.reshape(*shape, 4).sum(-1, dtype=int) - 131070) / 37837).astype(np.float32)


def rounded(ggml_type, values, threads=1, **importance):
    stored = HeldTensor(values)
    engine = _native.Engine("scalar", threads)
    return RoundedMatrix(ggml_type, stored, InputImportance(stored, **importance), engine)


def digest(*arrays):
    return hashlib.sha256(b"".join(each.tobytes() for each in arrays)).hexdigest()[:16]


@pytest.mark.parametrize("name", TYPES)
def test_each_type_has_the_size_and_the_loss_that_the_mix_counts_on(name):
    values = bell(64, 512) / 50
    matrix = rounded(name, values, is_table=True)
    assert matrix.blocks().nbytes == 128 * TYPES[name].size
    assert np.square(matrix.read() - values).mean() / values.var() == pytest.approx(
        TYPES[name].loss / 1e6, rel=0.15
    )


BLOCKS = {
    "Q4_K": "103850e8f616c664",
    "Q5_K": "181dc4a9c6d69b07",
    "Q6_K": "da54279c513cd966",
    "Q5_0": "1902297a1aa17c76",
    "Q5_1": "6cf21cb99a3d4ce7",
    "Q8_0": "1564e991decc32e1",
}


@pytest.mark.parametrize("name", TYPES)
def test_the_bytes_are_the_committed_ones_whatever_the_threads_and_the_rows_read(name):
    values = bell(37, 768 if name.endswith("K") else 608)
    values = values * np.abs(values) * np.ldexp(1.0, np.arange(37) - 24)[:, None]
    norm = HeldTensor(values[24]), RmsNorm(values.shape[1], 1e-6, offset=1)
    matrix = rounded(name, values, threads=3, norm=norm)
    pieces = [rounded(name, values, norm=norm).rows(*rows).blocks() for rows in [(0, 1), (1, 29), (30, 7)]]
    assert digest(matrix.blocks()) == digest(*pieces) == BLOCKS[name]


EDGES = {  # values, and the most error as a share of their peak
    "zeros": (np.zeros(256), 0),
    "constant": (np.full(256, 0.37), 0.002),
    "constant and negative": (np.full(256, -0.37), 0.002),
    "all positive": (4 + bell(256), 0.05),
    "all negative": (bell(256) - 4, 0.05),
    "one weight": (np.eye(256)[77] * -3, 0.002),
    "a group far above the rest": (bell(256) * np.repeat([1e4, *[1] * 7], 32), 0.1),
    "small": (bell(256) * 1e-4, 0.1),
    "large": (bell(256) * 1e4, 0.1),
    "too small for fp16": (bell(256) * 1e-38, 1),
    "too large for fp16": (bell(256) * 9e37, 1),
    "constant and too large": (np.full(256, -3e38), 1),
}


@pytest.mark.parametrize("edge", EDGES)
def test_edge_values_round_to_finite_ones_nearby(edge):
    values, most = EDGES[edge]
    values = values[None].astype(np.float32)
    for name in TYPES:
        with np.errstate(all="raise"):
            blocks = rounded(name, values).blocks()
        assert np.abs(decode(name, blocks) - values).max() <= most * np.abs(values).max(), name


def test_inputs_with_a_large_norm_weight_or_an_outlier_lose_the_least():
    values, gains = bell(512, 256), np.ones(256)
    values[9, 40], gains[100] = 60, -20
    matrix = rounded("Q4_K", values, norm=(HeldTensor(gains), RmsNorm(256, 1e-6)))
    losses = np.square(matrix.read() - values).mean(axis=0)
    assert losses[[40, 100]].max() < np.median(losses) / 10


@pytest.mark.parametrize(
    ("name", "inputs", "importance", "size", "cause"),
    [
        ("Q3_K", 256, 1, 110, "that type"),
        ("Q4_K", 128, 1, 144, "whole blocks"),
        ("Q4_K", 256, 1, 143, "do not fit"),
        ("Q4_K", 256, np.nan, 144, "importance"),
    ],
)
def test_the_search_refuses_arrays_that_do_not_fit(name, inputs, importance, size, cause):
    arrays = bell(256), np.full(inputs, importance, np.float32), np.empty(size, np.uint8)
    with pytest.raises(ValueError, match=cause):
        _native.round_blocks(_native.Engine("scalar", 1), name, *arrays)


def shape(layers, hidden, width, heads, kv_heads, vocab):
    keys = (
        "num_hidden_layers hidden_size intermediate_size num_attention_heads num_key_value_heads vocab_size"
    )
    config = dict(zip(keys.split(), (layers, hidden, width, heads, kv_heads, vocab), strict=True))
    return size_model({"model_type": "llama", "tie_word_embeddings": True} | config, "", "").spec


# The bytes of the tensors in llama-quantize's Q4_K_M, Q5_K_M and Q6_K files.
PEER_BYTES = {
    "SmolLM2-135M": (shape(30, 576, 1536, 9, 3, 49152), (103_668_480, 110_317_824, 136_597_248)),
    "SmolLM2-1.7B": (shape(24, 2048, 8192, 32, 32, 49152), (1_053_827_072, 1_223_696_384, 1_404_182_528)),
}


@pytest.mark.parametrize("name", PEER_BYTES)
def test_the_mix_spends_nearly_all_of_llama_cpps_bytes_and_no_more(name):
    spec, peer = PEER_BYTES[name]
    for quant, theirs in zip(K_QUANTS, peer, strict=True):
        sizes = spec.weight_bytes(quant)
        assert 0.99 * theirs < sum(sizes.layers) + sizes.head <= theirs


def test_experts_get_no_more_bytes_than_in_llama_cpp_held_or_read():
    """There, half the layers' value and down matrices are Q6_K."""
    spec = size_preset("glm-4.5").spec
    layers = [[each for block in layer for each in block.weights().items()] for layer in spec.layers]
    sizes = spec.weight_bytes("q4k")
    for ours, copies in ((sizes.layers, "experts"), (sizes.active, "chosen")):
        theirs = 0
        for index, layer in enumerate(layers):
            is_finer = index < 11 or index >= 80 or index % 3 == 1
            for role, weight in layer:
                bits = 6.5625 if is_finer and role in ("value", "down", "shared.down") else 4.5
                theirs += (
                    math.prod(weight.shape)
                    * (getattr(weight, copies) or 1)
                    * (bits / 8 if weight.rounded else 2)
                )
        assert 0.95 * theirs < sum(ours) <= theirs


def test_published_models_keep_their_mix():
    """A matrix that changes its type changes the output."""
    specs = [size_preset(name).spec for name in ("llama-3.1-8b", "deepseek-v3", "glm-4.5", "gpt-oss-120b")]
    grades = [sorted(spec.grades(quant).items()) for spec in specs for quant in K_QUANTS]
    assert hashlib.sha256(repr(grades).encode()).hexdigest()[:16] == "3f5a43fdf705f081"


@pytest.mark.parametrize("name", ["llama-3.1-8b", "deepseek-v3", "gpt-oss-120b"])
def test_the_planner_counts_the_mix(name):
    model = size_preset(name)
    for quant in K_QUANTS:
        planned = sum(model.layer_bytes(model.precision(quant)))
        assert planned == pytest.approx(model.spec.weight_bytes(quant).total, rel=0.002)


MODELS = {  # a family, its options, a quant, and the digest of its rounded matrices
    "llama": ("llama", WIDE | {"tie_word_embeddings": True}, "q4k", "e24de65668996d9d"),
    "narrow rows": ("qwen2", {"intermediate_size": 72}, "q5k", "b213a95f11524d7a"),
    "experts": ("granitemoe", WIDE | {"num_local_experts": 4}, "q5k", "e5177237b3bd34c1"),
    "latent attention": (
        "deepseek_v32",
        {"qk_nope_head_dim": 32, "kv_lora_rank": 64},
        "q4k",
        "ee9d8c01b9565433",
    ),
    "tables": (
        "gemma4_text",
        {"enable_moe_block": True, "num_experts": 4, "top_k_experts": 2, "moe_intermediate_size": 32},
        "q6k",
        "aada90f331d625c5",
    ),
    "recurrent": ("nemotron_h", {"moe_latent_size": 32}, "q4k", "836438db7107d2a9"),
    "fp8": ("qwen3", {"coding": "fp8-block"}, "q4k", "b57e3082d6b760f9"),
    "mxfp4": ("gpt_oss", {"coding": "mxfp4"}, "q4k", "60d0e501b56b8668"),
}


def write(folder, name):
    family, options, quant, _ = MODELS[name]
    return tiny_checkpoint(folder, family, tokenizer=False, **options), quant


def held(tensor):
    """What a back end keeps of it."""
    if isinstance(tensor, Joined):
        return [each for piece in tensor.pieces for each in held(piece)]
    if isinstance(tensor, Transposed):
        return held(tensor.stored)
    if is_mxfp4(tensor):
        return [tensor.codes(), np.zeros(tensor.scales().shape, np.uint8)]
    return [tensor.blocks() if isinstance(tensor, GgmlTensor) else tensor.read()]


def all_held(checkpoint):
    layers = map(checkpoint.layer, range(len(checkpoint.spec.layers)))
    by_role = [(role, each) for layer in layers for block in layer for role, each in block.tensors.items()]
    tables = [each for role, each in by_role if role == "table"][:1]  # every layer has the whole
    tensors = [each for role, each in by_role if role != "table"]
    return [
        part for each in (*tensors, *tables, checkpoint.embedding(), checkpoint.head()) for part in held(each)
    ]


@pytest.mark.parametrize("name", MODELS)
def test_a_model_rounds_to_the_committed_bytes_and_as_many_as_are_counted(tmp_path, name):
    folder, quant = write(tmp_path, name)
    stored = open_checkpoint(folder)
    arrays = all_held(RoundedCheckpoint(stored, quant, 1))
    size = sum(each.size * (1 if each.dtype == np.uint8 else stored.spec.stored_bytes) for each in arrays)
    assert size == stored.weight_bytes(quant).total
    assert digest(*arrays) == MODELS[name][3]


def logits(model, **runtime):
    stages, head = load(model, **runtime)
    stages[0].reserve(2)
    return head.logits(forward(stages, [Span(0, 24, [0, 1], 24)], range(5, 29)))


def distance(found, wanted):
    """The median over rows, since rounding may send a few to other experts."""
    return np.median(np.linalg.norm(found - wanted, axis=1) / np.linalg.norm(wanted, axis=1))


@pytest.mark.parametrize("name", MODELS)
def test_both_back_ends_serve_the_same_rounded_weights(tmp_path, name):
    folder, quant = write(tmp_path, name)
    native, on_torch = logits(folder, quant=quant), logits(folder, quant=quant, backend="torch")
    assert 2 * distance(native, on_torch) < distance(on_torch, logits(folder)) < 0.3


def test_each_k_quant_is_nearer_than_the_last_and_keeps_its_own_packed_files(tmp_path):
    folder, _ = write(tmp_path, "llama")
    whole, found = logits(folder), [logits(folder, quant=quant) for quant in K_QUANTS]
    q4k, q5k, q6k = (distance(each, whole) for each in found)
    assert q4k > 1.3 * q5k > 1.3**2 * q6k
    assert np.array_equal(logits(folder, quant="q4k", threads=2), found[0])
    checkpoint = open_checkpoint(folder)
    assert [quant_in(fingerprint(checkpoint, Runtime(quant=each))) for each in K_QUANTS] == list(K_QUANTS)


def test_a_gguf_is_rounded_from_its_values(tmp_path):
    files = tiny_original(tmp_path / "original", **WIDE), tiny_gguf(tmp_path / "a.gguf", types="BF16", **WIDE)
    original, same = (RoundedCheckpoint(open_checkpoint(each), "q5k", 1) for each in files)
    assert digest(original.head().blocks()) == digest(same.head().blocks())
    stored = open_checkpoint(tiny_gguf(tmp_path / "b.gguf", types="Q8_0", **WIDE))
    head, values = RoundedCheckpoint(stored, "q4k", 1).head(), widen(stored.head().read())
    assert head.blocks().shape == (len(values), row_bytes("Q6_K", 256))
    assert distance(head.read(), values) < 0.03


def test_without_the_kernels_a_k_quant_is_refused(monkeypatch):
    monkeypatch.setattr(kernels, "available", lambda: False)
    runtime = Runtime(backend="torch", quant="q4k")
    with pytest.raises(ModelError, match="q4k needs them to round the weights"):
        resolve(runtime)
    assert resolve(replace(runtime, quant="int4")).quant == "int4"
