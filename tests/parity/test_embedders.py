"""Models that embed or score, on both back ends, against sentence-transformers."""

from dataclasses import replace

import numpy as np
import pytest
from sentence_transformers import CrossEncoder, SentenceTransformer

from baton.model.checkpoint.reader import open_checkpoint
from tests.support.embedders import EMBEDDERS, SCORERS, DirectEmbedder, tiny_embedder, write_modules
from tests.support.tiny import edit_json

QUERY = "how many people live in Berlin?"
TEXTS = [
    "a",
    "Berlin has 3.5 million registered inhabitants.",
    "The museum <pad> is closed on Mondays, [PAD] and in August.",
    "Paris is the capital of France, and its largest city. " * 2,
    "About 3.7 million people lived in the city of Berlin in 2019, and more in the region. " * 40,
]
MODES = ["lasttoken", "cls", "max", "mean", "mean_sqrt_len_tokens", "weightedmean"]


@pytest.fixture
def runtimes(pytestconfig):
    return [{"backend": "native"}, {"backend": "torch", "device": pytestconfig.getoption("--device")}]


def tokens_of(model, inputs, **options):
    """As the reference makes them, and where each one's token type changes."""
    features = model.preprocess(inputs, **options)
    kept = features["attention_mask"].bool()
    tokens = [ids[own].tolist() for ids, own in zip(features["input_ids"], kept, strict=True)]
    seconds = features.get("token_type_ids", features["input_ids"] * 0).argmax(1).tolist()
    return tokens, seconds, features.get("prompt_length", 0)


def embeddings(model, runtimes, texts=TEXTS, **options):
    """The reference's, and each runtime's."""
    reference, pooling = SentenceTransformer(str(model), device="cpu"), open_checkpoint(model).pooling
    assert pooling.max_tokens == reference.max_seq_length
    tokens, _, prompt = tokens_of(reference, texts, **options)
    skipped = [0 if pooling.include_prompt else prompt] * len(texts)
    own = [DirectEmbedder(model, **each)(tokens, skipped=skipped) for each in runtimes]
    if pooling.normalises:
        own = [each / np.linalg.norm(each, axis=1, keepdims=True) for each in own]
    return reference.encode(texts, batch_size=1, **options), own


def scores(model, runtimes):
    reference, pairs = CrossEncoder(str(model), device="cpu"), [(QUERY, text) for text in TEXTS]
    assert open_checkpoint(model).pooling.max_tokens == reference.max_seq_length
    tokens, seconds, _ = tokens_of(reference, pairs)
    own = [DirectEmbedder(model, **each)(tokens, seconds)[:, 0] for each in runtimes]
    return reference.predict(pairs, batch_size=1), own


def assert_close(expected, results, within=2e-5):
    for result in results:
        np.testing.assert_allclose(result, expected, atol=within * np.abs(expected).max())


@pytest.mark.parametrize(
    ("kind", "options"),
    [
        *((kind, {}) for kind in EMBEDDERS),
        ("bert", {"hidden_act": "gelu_new", "hidden_size": 78, "num_attention_heads": 3}),
        ("gemma", {"sliding_window": 70, "head_dim": 40, "num_key_value_heads": 1}),
    ],
)
def test_a_tiny_embedder_gives_its_references_vectors(tmp_path, runtimes, kind, options):
    within = 2e-3 if kind == "qwen3" else 2e-5  # a decoder's KV cache is fp16
    assert_close(*embeddings(tiny_embedder(tmp_path, kind, **options), runtimes), within)


@pytest.mark.parametrize("kind", SCORERS)
def test_a_tiny_cross_encoder_gives_its_references_scores(tmp_path, runtimes, kind):
    expected, own = scores(tiny_embedder(tmp_path, kind), runtimes)
    assert 0 < expected.min() < expected.max() < 1
    assert_close(expected, own)


@pytest.mark.parametrize(
    "pooling",
    [
        {"pooling_mode": MODES},
        {"pooling_mode": MODES, "include_prompt": False},
        {"pooling_mode": "cls", "include_prompt": False},
        {"pooling_mode_mean_tokens": True, "pooling_mode_max_tokens": True, "pooling_mode_cls_token": True},
    ],
)
def test_each_pooling_and_dense_layer_is_the_references(tmp_path, runtimes, pooling):
    dense = [(50, True, "activation.Tanh"), (20, False, "linear.Identity")]
    write_modules(tiny_embedder(tmp_path), pooling, dense, normalise=False)
    assert_close(*embeddings(tmp_path, runtimes, prompt="a query: "))


@pytest.mark.parametrize("kind", ["nomic", "gemma", "qwen3"])
def test_a_model_that_the_reference_saved_gives_the_same_vectors(tmp_path, kind):
    original = tiny_embedder(tmp_path / "original", kind)
    reference = SentenceTransformer(str(original), device="cpu")
    reference.save(str(tmp_path / "saved"), create_model_card=False)
    if kind == "nomic":
        reference[0].auto_model.save_pretrained(tmp_path / "saved", save_original_format=False)
    tokens = tokens_of(reference, TEXTS)[0]
    saved, before = open_checkpoint(tmp_path / "saved").pooling, open_checkpoint(original).pooling
    assert replace(saved, prompts=before.prompts) == before  # the reference adds empty ones
    assert np.array_equal(DirectEmbedder(tmp_path / "saved")(tokens), DirectEmbedder(original)(tokens))


def test_a_cross_encoders_own_activation_is_applied(tmp_path, runtimes):
    original = tiny_embedder(tmp_path / "original", "bert-score")
    edit_json(
        original / "config.json", sentence_transformers={"activation_fn": "torch.nn.modules.activation.Tanh"}
    )
    CrossEncoder(str(original), device="cpu").save(str(tmp_path / "saved"), create_model_card=False)
    edit_json(tmp_path / "saved/config_sentence_transformers.json", activation_fn="torch.nn.Identity")
    (squashed, own), (raw, own_raw) = scores(original, runtimes), scores(tmp_path / "saved", runtimes)
    assert_close(squashed, [*own, np.tanh(raw)])
    assert_close(raw, own_raw)


@pytest.mark.parametrize("model", ["sentence-transformers/all-MiniLM-L6-v2", "intfloat/e5-small-v2"])
def test_a_real_embedder_agrees_and_ranks_alike(model):
    expected, (own,) = embeddings(model, [{}], [QUERY, *TEXTS])
    assert (expected * own).sum(axis=1).min() > 0.999999
    assert np.argsort(own @ own[0]).tolist() == np.argsort(expected @ expected[0]).tolist()


def test_a_real_cross_encoder_agrees_and_ranks_alike():
    expected, (own,) = scores("cross-encoder/ms-marco-MiniLM-L6-v2", [{}])
    assert_close(expected, [own])
    assert np.argsort(own).tolist() == np.argsort(expected).tolist()
