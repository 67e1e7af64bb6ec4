"""Embeddings and scores on the native kernels: their pinned bits, which the text alone decides."""

import hashlib
import math

import numpy as np
import pytest

from baton.backends.interface import Span
from baton.kernels import ARITHMETIC_VERSION, _native, kernel_sets
from tests.support.embedders import DirectEmbedder, tiny_embedder, write_modules

DIGESTS = {
    1: {
        ("bert", "f32", "none"): "844508daa46ba644",
        ("bert-score", "f16", "none"): "644d1bbb59debcff",
        ("roberta", "bf16", "int8"): "899f77a2dc7ea25d",
        ("xlm-roberta-score", "f32", "int4"): "3ff36d893db85012",
        ("nomic", "f32", "q4k"): "f6eaecad5ce27d60",
        ("gemma", "f32", "none"): "8c1c7c063e9ce3a5",
        ("qwen3", "bf16", "none"): "ae199fc76d2a4cbd",
    }
}[ARITHMETIC_VERSION]
OPTIONS = {"roberta": {"hidden_act": "gelu_new"}, "nomic": {"intermediate_size": 256}}
MODES = ["cls", "max", "mean", "mean_sqrt_len_tokens", "weightedmean", "lasttoken"]


def text(length):
    return [(11 * i * i + length) % 317 for i in range(length)]


TEXTS = [text(length) for length in (1, 128, 7, 33, 100)]
SECONDS = [0, 20, 3, 0, 64]


@pytest.mark.parametrize(("kind", "dtype", "quant"), DIGESTS)
def test_a_seeded_model_gives_the_committed_bits_in_any_batch_and_layout(tmp_path, kind, dtype, quant):
    model = tiny_embedder(tmp_path, kind, seed=1, dtype=dtype, **OPTIONS.get(kind, {}))
    if kind == "bert":
        dense = [(50, True, "activation.Tanh"), (20, False, "activation.Sigmoid")]
        write_modules(model, {"pooling_mode": MODES}, dense)
    plain = DirectEmbedder(model, quant=quant)
    alone = np.concatenate([plain([each], [second]) for each, second in zip(TEXTS, SECONDS, strict=True)])
    assert np.isfinite(alone).all() and len(np.unique(alone, axis=0)) == len(TEXTS)
    assert hashlib.sha256(alone.tobytes()).hexdigest()[:16] == DIGESTS[kind, dtype, quant]
    for index, isa in enumerate(kernel_sets()):
        embedder = DirectEmbedder(
            model, [(), (1,), (1, 2)][index % 3], quant=quant, isa=isa, threads=1 + index
        )
        assert embedder(TEXTS, SECONDS).tobytes() == alone.tobytes(), isa


@pytest.mark.parametrize("window", [6, 600])
def test_a_text_of_several_tasks_agrees_with_torch(tmp_path, window):
    model = tiny_embedder(
        tmp_path, "gemma", max_position_embeddings=2048, sliding_window=window, num_hidden_layers=2
    )
    (model / "sentence_bert_config.json").unlink()
    texts = [text(1100), text(5)]
    native, torch = (DirectEmbedder(model, threads=2, backend=each)(texts) for each in ("native", "torch"))
    np.testing.assert_allclose(native, torch, atol=1e-5)


def test_an_encoder_may_have_no_table_of_positions_or_of_types(tmp_path):
    model = tiny_embedder(tmp_path, "nomic", type_vocab_size=0)
    native, torch = (DirectEmbedder(model, backend=each)(TEXTS) for each in ("native", "torch"))
    np.testing.assert_allclose(native, torch, atol=1e-5)


def test_the_exact_gelu_is_within_rounding_of_its_definition():
    engine, width = _native.Engine(kernel_sets()[0], 1), 32

    def matrix(values):
        packed = _native.allocate(_native.packed_bytes(_native.Format.f32, width, width))
        source = values.astype(np.float32).view(np.uint8)
        _native.pack(engine, source, _native.Format.f32, width, width, _native.Format.f32, packed, 0)
        return _native.Matrix(packed, _native.Format.f32, width, width)

    # The first half of a row is the input, and the second, which starts at 0, takes its GELU.
    matrices = matrix(np.eye(width)), matrix(np.eye(width, k=-width // 2))
    stack = _native.Stack(engine, width, False)
    stack.add_mlp(
        _native.ResidualPath(_native.Norm(), _native.Norm(), 1, 1),
        matrices,
        _native.Activation.ungated_gelu,
        0,
    )
    stack.reserve(16, 0, 0)
    x = (
        np.concatenate([np.linspace(-20, 20, 4092), [0, 1e-30, 1e30, -1e30]])
        .astype(np.float32)
        .reshape(-1, 16)
    )
    rows = np.pad(x, ((0, 0), (0, 16)))
    stack.forward([0, len(rows), len(rows), 16, *range(16)], [], [], rows, rows)
    exact = np.vectorize(lambda each: each * math.erfc(-each / math.sqrt(2)) / 2)(x.astype(float))
    np.testing.assert_allclose(rows[:, 16:], exact, atol=1.5e-7, rtol=2**-24)


@pytest.mark.parametrize("backend", ["native", "torch"])
@pytest.mark.parametrize("kind", ["bert-score", "gemma"])
@pytest.mark.parametrize("value", [np.nan, np.inf, 1e30])
def test_a_text_that_overflows_is_nan_and_leaves_the_others_alone(tmp_path, backend, kind, value):
    embedder = DirectEmbedder(tiny_embedder(tmp_path, kind), [1], backend=backend)
    first, second = embedder.stages
    wanted = embedder.spec.pooling.wanted(9, causal=False)
    spans = [Span(0, 9, (), wanted)] * 3
    rows = first.forward(spans, np.array(text(27), np.int32))
    clean = embedder.pooler.pool(second.forward(spans, rows), [wanted] * 3)
    rows[13, 5] = value
    spoilt = embedder.pooler.pool(second.forward(spans, rows), [wanted] * 3)
    assert np.isnan(spoilt[1]).all() and np.array_equal(spoilt[::2], clean[::2])


@pytest.mark.parametrize("backend", ["native", "torch"])
def test_a_call_that_does_not_fit_an_encoder_is_refused(tmp_path, backend):
    embedder = DirectEmbedder(tiny_embedder(tmp_path), backend=backend)
    for span in (Span(1, 4, (), 4), Span(0, 4, (), 4, second_text=5), Span(0, 129, (), 1)):
        with pytest.raises(ValueError, match=r"whole text|context of 128"):
            embedder.stages[0].forward([span], np.ones(span.count, np.int32))
    rows = np.arange(3 * 64, dtype=np.float32).reshape(3, 64)
    for counts in ([2], [3, 0]):
        with pytest.raises(ValueError, match=r"residual|no row"):
            embedder.pooler.pool(rows, counts)
    assert np.array_equal(embedder.pooler.pool(rows, [3], [7]), rows[-1:])
    assert embedder.pooler.pool(embedder.stages[0].forward([], np.ones(0, np.int32)), []).shape == (0, 64)
