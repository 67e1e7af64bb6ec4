"""A GGUF model that embeds or scores gives the tokens and the vectors of its original."""

import random
from contextlib import suppress

import numpy as np
import pytest

from baton.model.checkpoint.reader import open_checkpoint
from baton.model.errors import ModelError
from baton.model.tokenizer.reader import read_tokenizer
from tests.support.embedders import LONGEST, DirectEmbedder, embed_directly
from tests.support.gguf.embedders import embedder_gguf, embedder_original
from tests.support.gguf.writer import read_gguf, write_gguf
from tests.support.stores import ollama_model, use_stores

KINDS = ("bert", "xlm-roberta", "nomic", "gemma", "qwen3", "bert-score", "xlm-roberta-score")
TEXTS = ("the one", "in a note, the hat ate nine onions: that's it! 1234567890 " * 2)
TOKENS = [[5 + (7 * i * i + 3 * i) % 300 for i in range(count)] for count in (1, 9, 70)]


@pytest.fixture(scope="module")
def files(tmp_path_factory):
    folder = tmp_path_factory.mktemp("embedders")
    return {kind: embedder_gguf(folder / f"{kind}.gguf", kind) for kind in KINDS}


def changed(path, into, keys=None, tensors=None):
    """A copy. None drops a key or a tensor."""
    parts = zip(read_gguf(path), (keys or {}, tensors or {}), strict=True)
    return write_gguf(into, *({k: v for k, v in (own | new).items() if v is not None} for own, new in parts))


@pytest.mark.parametrize("kind", KINDS)
def test_a_file_gives_the_tokens_and_the_vectors_of_its_original(tmp_path, files, kind):
    identity = {"sbert_ce_default_activation_function": "torch.nn.Identity"} if "score" in kind else {}
    models = files[kind], embedder_original(tmp_path, kind, **identity)
    converted, original = (read_tokenizer(open_checkpoint(each), 320) for each in models)
    assert [converted.encode(each, True) for each in TEXTS] == [original.encode(each, True) for each in TEXTS]
    assert np.array_equal(*(embed_directly(each, TOKENS, [0, 4, 9], threads=1) for each in models))
    pooling = open_checkpoint(files[kind]).pooling
    assert (pooling.max_tokens, pooling.normalises) == (LONGEST, "score" not in kind)


@pytest.mark.parametrize(("kind", "types"), [("bert", "F16"), ("nomic", "Q8_0"), ("gemma", "Q8_0")])
def test_a_rounded_file_is_near_and_has_the_same_bits_in_any_batch_or_split(tmp_path, files, kind, types):
    path = embedder_gguf(tmp_path / "rounded.gguf", kind, types)
    alone, exact = (embed_directly(each, TOKENS, threads=1) for each in (path, files[kind]))
    assert np.array_equal(alone, DirectEmbedder(path, cuts=(1,), threads=2)(TOKENS))
    assert 0 < np.linalg.norm(alone - exact) < 0.05 * np.linalg.norm(exact)
    assert (
        open_checkpoint(path).weight_bytes().total < 0.6 * open_checkpoint(files[kind]).weight_bytes().total
    )


@pytest.mark.parametrize(
    ("kind", "keys", "is_unit"),
    [
        ("bert", {}, True),
        ("bert", {"bert.normalize_embeddings": False}, False),
        ("xlm-roberta", {}, False),
        ("nomic", {}, False),
        ("nomic", {"nomic-bert.normalize_embeddings": True}, True),
        ("qwen3", {}, True),
    ],
)
def test_it_is_known_which_vectors_ollama_always_normalises(tmp_path, files, kind, keys, is_unit):
    assert open_checkpoint(changed(files[kind], tmp_path / "m.gguf", keys)).pooling.always_unit is is_unit


def test_ollamas_embeddinggemma_is_the_same_model(tmp_path, files):
    metadata, tensors = read_gguf(files["gemma"])
    keys = {key.replace("gemma-embedding", "gemma3"): value for key, value in metadata.items()}
    names = {"dense_2.weight": "dense.0.weight", "dense_3.weight": "dense.1.weight"}
    names["output_norm.weight"] = "norm.weight"
    renamed = {names.get(name, name): each for name, each in tensors.items()}
    path = write_gguf(tmp_path / "ollama.gguf", keys | {"general.architecture": "gemma3"}, renamed)
    assert np.array_equal(*(embed_directly(each, TOKENS, threads=1) for each in (path, files["gemma"])))


def test_embeddinggemma_may_lack_its_dense_layers_and_qwen3_may_have_a_head(tmp_path, files):
    bare = changed(
        files["gemma"], tmp_path / "a.gguf", None, {"dense_2.weight": None, "dense_3.weight": None}
    )
    assert open_checkpoint(bare).pooling.dense == ()
    headed = changed(files["qwen3"], tmp_path / "b.gguf", None, {"output.weight": np.ones((320, 64), "f4")})
    assert open_checkpoint(headed).spec == open_checkpoint(files["qwen3"]).spec


def test_a_decoder_with_a_pooling_type_of_0_generates(tmp_path, files):
    assert not open_checkpoint(
        changed(files["qwen3"], tmp_path / "m.gguf", {"qwen3.pooling_type": 0})
    ).pooling


@pytest.mark.parametrize(("num_ctx", "longest"), [(32, 32), (8192, LONGEST), (-1, LONGEST)])
def test_a_text_is_as_long_as_ollama_lets_it_be(tmp_path, monkeypatch, files, num_ctx, longest):
    use_stores(monkeypatch, tmp_path)
    ollama_model(tmp_path / "ollama", "mini", files["bert"], params={"num_ctx": num_ctx})
    checkpoint = open_checkpoint("mini")
    assert checkpoint.pooling.max_tokens == checkpoint.spec.context == longest
    assert np.array_equal(*(embed_directly(each, TOKENS[:2], threads=1) for each in ("mini", files["bert"])))


@pytest.mark.parametrize(
    ("kind", "keys", "tensors", "complaint"),
    [
        ("bert", {"bert.pooling_type": None}, {}, "bert.pooling_type is missing or 0"),
        ("qwen3", {"qwen3.pooling_type": 4}, {}, "qwen3.pooling_type = 4 is not supported"),
        ("qwen3", {"qwen3.attention.causal": False}, {}, "qwen3.attention.causal = False is not supported"),
        ("bert", {"bert.attention.causal": True}, {}, "bert.attention.causal = True is not supported"),
        ("bert", {"bert.attention.head_count_kv": 2}, {}, "bert.attention.head_count_kv is 2"),
        ("bert", {"bert.context_length": 500}, {}, r"position_embd.weight has shape \[128, 64\]"),
        ("bert", {}, {"token_types.weight": np.ones((2, 8), "f4")}, "token_types.weight has shape"),
        ("bert-score", {}, {"cls.output.weight": np.ones((3, 64), "f4")}, "a classifier with 3 labels"),
        ("bert-score", {}, {"cls.weight": None, "cls.bias": None}, "a cross-encoder without its pooler"),
        ("bert-score", {"bert.classifier.activation": "gelu"}, {}, "classifier.activation = 'gelu' is not"),
        ("nomic", {"nomic-bert.moe_every_n_layers": 2}, {}, "moe_every_n_layers = 2 is not supported"),
        ("gemma", {}, {"dense_3.weight": np.ones((64, 8), "f4")}, "dense_3.weight has shape"),
        ("gemma", {}, {"dense_2.bias": np.ones(128, "f4")}, "has the tensor dense_2.bias"),
    ],
)
def test_what_would_give_another_vector_is_refused_by_name(tmp_path, files, kind, keys, tensors, complaint):
    with pytest.raises(ModelError, match=complaint):
        open_checkpoint(changed(files[kind], tmp_path / "m.gguf", keys, tensors))


@pytest.mark.parametrize("kind", ["xlm-roberta-score", "nomic", "gemma"])
def test_odd_metadata_gives_a_model_or_a_message(tmp_path, files, kind):
    draw, keys, refused = (
        random.Random(kind),
        sorted(read_gguf(files[kind])[0].keys() - {"general.architecture"}),
        0,
    )
    for _ in range(12):
        odd = {draw.choice(keys): draw.choice([None, 0, 1, -1, 4096, 0.5, True, "x", [0]])}
        refused += 1
        with suppress(ModelError):
            assert read_tokenizer(
                open_checkpoint(changed(files[kind], tmp_path / "m.gguf", odd)), 320
            ).encode("a")
            refused -= 1
    assert refused >= 4
