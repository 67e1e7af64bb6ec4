"""Texts and pairs become the tokens that sentence-transformers gives them."""

import json
import random
from functools import cache

import pytest
from sentence_transformers.base.modules import Transformer

from baton.gateway.errors import ApiError
from baton.gateway.run import embedding_inputs
from baton.gateway.run.embedding import MAX_TEXTS, EmbeddingRequest, RerankRequest, plan_pooling
from baton.gateway.run.embedding_inputs import Truncation
from tests.support.embedders import tiny_embedder
from tests.support.gateway.pooling import served
from tests.support.tiny import edit_json

LIMIT = 25
PARTS = (
    *("the", "Sea", "İ", "ΣΑΣ", "é", "e\u0301", "日本", "😀", "don't", "a" * 120),
    *(" ", " ", "  ", "\r\n", "\t", "\xa0", "\u200b", "\ufeff", "\x00", "▁"),
    *("[SEP]", "[sep]", "[CLS]", "</s>", " <mask> ", "<|endoftext|>"),
)
PLAIN_SPACES = {"type": "Metaspace", "replacement": "▁", "prepend_scheme": "always", "split": True}
VARIANTS = {
    "word pieces": ("bert", {}),
    "cased by its config": ("bert", {"tokenizer_config.json": {"do_lower_case": False}}),
    "cut on the left": ("bert", {"tokenizer_config.json": {"truncation_side": "left"}}),
    "unigrams": ("xlm-roberta", {"tokenizer.json": {"pre_tokenizer": PLAIN_SPACES}}),
    "lower-cased": ("roberta", {"sentence_bert_config.json": {"do_lower_case": True}}),
    "bytes": ("qwen3", {}),
}


def texts(count, seed=0):
    rng = random.Random(seed)
    return ["".join(rng.choices(PARTS, k=rng.choice([0, 1, 2, 5, 12, 40]))) for _ in range(count)]


def tokens_of(model, request, context=LIMIT):
    return [list(job.prompt) for job in plan_pooling(model, request, context).jobs]


def reference(folder):
    module = Transformer.load(str(folder))
    module.max_seq_length = LIMIT
    return lambda given, prompt=None: {
        name: value[0].tolist() for name, value in module.preprocess([given], prompt).items() if "ids" in name
    }


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    return cache(lambda kind: served(tiny_embedder(tmp_path_factory.mktemp(kind), kind)))


@pytest.mark.parametrize(("kind", "edits"), VARIANTS.values(), ids=VARIANTS)
def test_texts_have_the_tokens_of_sentence_transformers(tmp_path, kind, edits):
    folder = tiny_embedder(tmp_path, kind)
    padding = {
        "strategy": {"Fixed": 12},
        "direction": "Right",
        "pad_id": 0,
        "pad_type_id": 0,
        "pad_token": "x",
    }
    cut = {"max_length": 12, "strategy": "LongestFirst", "stride": 0}
    edit_json(folder / "tokenizer.json", padding=padding, truncation=cut)
    edit_json(folder / "config_sentence_transformers.json", prompts={"a": "Say: "}, default_prompt_name="a")
    for name, changes in edits.items():
        edit_json(folder / name, **changes)
    expected, given = reference(folder), tuple(texts(60))
    found = tokens_of(served(folder), EmbeddingRequest(given, truncate=True))
    assert found == [expected(each, "Say: ")["input_ids"] for each in given]
    assert max(map(len, found)) == LIMIT


def test_a_model_with_only_a_list_of_word_pieces_has_the_same_tokens(tmp_path):
    folder, request = tiny_embedder(tmp_path, "bert-score"), RerankRequest("A sea", tuple(texts(40)), True)
    expected = plan_pooling(served(folder), request, LIMIT).jobs
    pieces = json.loads((folder / "tokenizer.json").read_text())["model"]["vocab"]
    (folder / "tokenizer.json").unlink()
    (folder / "vocab.txt").write_text("".join(f"{each}\n" for each in pieces), "utf-8-sig", newline="\r\n")
    assert plan_pooling(served(folder), request, LIMIT).jobs == expected


@pytest.mark.parametrize("kind", ["bert-score", "xlm-roberta-score"])
def test_pairs_have_the_tokens_and_types_of_sentence_transformers(tmp_path, kind):
    folder = tiny_embedder(tmp_path, kind)
    expected, model, documents = reference(folder), served(folder), tuple(texts(20, seed=1))
    for query in texts(8):
        jobs = plan_pooling(model, RerankRequest(query, documents, truncate=True), LIMIT).jobs
        for job, document in zip(jobs, documents, strict=True):
            pair = expected((query, document))
            assert list(job.prompt) == pair["input_ids"]
            types = pair.get("token_type_ids", ())
            assert job.pooled.second == (types.index(1) if 1 in types else 0)


@pytest.mark.parametrize("side", ["left", "right"])
def test_a_huge_text_is_cut_to_the_same_tokens_without_being_read(model, monkeypatch, side):
    text, read = " " * 50_000 + "one tune a tone " * 250_000 + " " * 50_000, []
    tokenizer, cut = model("bert").vocabulary.tokenizer, Truncation(side=side)
    expected = tokens_of(model("bert"), EmbeddingRequest(("one tune a tone " * 20,), cut))
    monkeypatch.setattr(tokenizer, "encode", lambda t, own=tokenizer.encode: read.append(len(t)) or own(t))
    assert tokens_of(model("bert"), EmbeddingRequest((text,), cut)) == expected
    with pytest.raises(ApiError, match=f"more than {LIMIT} tokens"):
        tokens_of(model("bert"), EmbeddingRequest((text,)))
    assert sum(read) < len(text) / 10


@pytest.mark.parametrize("filler", [" ", "a"])
def test_a_vast_text_of_few_tokens_is_refused_and_not_read_whole(model, monkeypatch, filler):
    monkeypatch.setattr(embedding_inputs, "MOST_READ_CHARS", most := 2 * embedding_inputs.SLICE_CHARS)
    whole, vast = (filler * size + " sea" for size in (most - 4, most))
    assert len(tokens_of(model("bert"), EmbeddingRequest((whole,), True))[0]) > 2
    for kind, request, param in (
        ("bert", EmbeddingRequest(((5,), "a", vast), True), "input[2]"),
        ("bert-score", RerankRequest("a", ("a", vast), True), "documents[1]"),
    ):
        with pytest.raises(ApiError, match=f"tokens in {most} characters") as refusal:
            tokens_of(model(kind), request)
        assert refusal.value.param == param


def test_ids_are_taken_as_they_are_and_keep_their_special_tokens_when_cut(model):
    given = ((7, 8), (2, *range(10, 20), 3), tuple(range(10, 20)))
    found = tokens_of(model("bert"), EmbeddingRequest(given, Truncation(4)))
    assert found == [[7, 8], [2, 10, 11, 3], [10, 11, 12, 13]]


def test_a_role_takes_its_prompt_and_only_so_much_of_a_document_is_ranked(model):
    gemma = model("gemma")
    query, written, short = tokens_of(gemma, EmbeddingRequest(("cat", "Query: cat", "qz")))
    for request in (
        EmbeddingRequest(("cat",), role="query"),
        EmbeddingRequest(("cat",), prompt_name="query"),
    ):
        assert tokens_of(gemma, request) == [written] != [query]
    assert tokens_of(gemma, RerankRequest("cat", ("qzq",), Truncation(document_tokens=2))) == [written, short]
    (pair,) = tokens_of(
        model("bert-score"), RerankRequest("a b c", ("d e f",), Truncation(document_tokens=1))
    )
    assert model("bert-score").vocabulary.decode(pair).replace(" ", "") == "[CLS]abc[SEP]d[SEP]"


def test_a_prompt_that_is_not_pooled_is_skipped_as_in_sentence_transformers(tmp_path):
    folder = tiny_embedder(tmp_path)
    edit_json(folder / "1_Pooling/config.json", include_prompt=False)
    edit_json(folder / "config_sentence_transformers.json", prompts={"query": "to see: "})
    (job,) = plan_pooling(served(folder), EmbeddingRequest(("a hat",), role="query"), LIMIT).jobs
    assert (
        job.pooled.skipped == Transformer.load(str(folder)).preprocess(["a hat"], "to see: ")["prompt_length"]
    )


@pytest.mark.parametrize(
    ("kind", "request_", "param", "words"),
    [
        ("bert", EmbeddingRequest(("a", "a " * 24)), "input[1]", "has 26 tokens"),
        ("bert", EmbeddingRequest(((5,) * 26,)), "input", "has 26 tokens"),
        ("bert", EmbeddingRequest(("a", (5, 320))), "input[1]", "check_embedding_ctx_length"),
        ("bert", EmbeddingRequest(((-1,),)), "input", "token id -1"),
        ("bert", EmbeddingRequest(("a", ""), add_special_tokens=False), "input[1]", "is empty"),
        ("bert", EmbeddingRequest(("a",), Truncation(2)), "truncate_prompt_tokens", "no room"),
        ("bert", EmbeddingRequest(("a",), dimensions=65), "dimensions", "model's 64"),
        ("bert", EmbeddingRequest(("a",) * (MAX_TEXTS + 1)), "input", "the limit is 65536"),
        ("bert", EmbeddingRequest(("a " * 20,) * 10), "input[4]", "limit of 100 tokens"),
        ("gemma", EmbeddingRequest(("a",), prompt_name="code"), "prompt_name", "'query'"),
        ("bert", RerankRequest("a", ("a " * 24,)), "documents[0]", "too long"),
        ("bert-score", RerankRequest("a " * 12, ("a", "a " * 12)), "documents[1]", "has 27 tokens"),
        ("bert-score", RerankRequest("a " * 30, ("a",)), "query", "too long"),
        ("bert-score", EmbeddingRequest(("a",)), "model", "Use /v1/rerank"),
    ],
)
def test_a_refusal_names_the_text_at_fault(model, monkeypatch, kind, request_, param, words):
    monkeypatch.setattr(embedding_inputs, "MAX_REQUEST_TOKENS", 100)
    with pytest.raises(ApiError) as refusal:
        tokens_of(model(kind), request_)
    assert (refusal.value.status, refusal.value.param) == (400, param)
    assert words in refusal.value.message
