"""The tokenizer in one of Ollama's files gives the tokens of the model that it was made from."""

import base64

import pytest

from baton.model.errors import ModelError
from baton.model.fields import reading
from baton.model.gguf.ollama.vocabulary import KNOWN_VOCABULARIES, text_metadata
from baton.model.gguf.ollama.weights import translated
from baton.model.tokenizer.reader import read_tokenizer
from tests.support.gguf.vocabulary import (
    CONTROL,
    USER_DEFINED,
    MetadataFiles,
    byte_vocabulary,
    scored_vocabulary,
)

RULE, BOS = "tokenizer.ggml.pre", "tokenizer.ggml.add_bos_token"
SIGNATURE = {RULE: "default", "tokenizer.ggml.scores": [0.0]}


def mended(architecture, metadata, rows=1 << 20):
    with reading("m.gguf"):
        return text_metadata(translated(metadata | {"general.architecture": architecture}, {}), rows)


def encode(metadata, text):
    files = MetadataFiles(metadata)
    tokenizer = read_tokenizer(files, files.vocab)
    return [tokenizer.piece(each) for each in tokenizer.encode(text, True)]


def with_marks(rule):
    marks = KNOWN_VOCABULARIES[rule]
    pieces = [marks.get(token, "") for token in range(max(marks) + 1)]
    return {"tokenizer.ggml.model": "gpt2", "tokenizer.ggml.tokens": pieces}


@pytest.mark.parametrize("own", [{}, {RULE: "default"}])
@pytest.mark.parametrize("rule", KNOWN_VOCABULARIES)
def test_a_known_vocabulary_names_its_pre_tokenizer(rule, own):
    assert mended("llama", with_marks(rule) | own)[RULE] == rule


@pytest.mark.parametrize(
    ("architecture", "own", "meant"),
    [
        ("gptoss", "default", "gpt-4o"),
        ("mistral3", "default", "tekken"),
        ("lfm2", "default", "lfm2"),
        ("qwen3next", "qwen35", "qwen2"),
        ("mistral3", "llama-bpe", "llama-bpe"),
        ("llama", "default", "default"),
    ],
)
def test_otherwise_the_architecture_does(architecture, own, meant):
    assert mended(architecture, byte_vocabulary(own, scores=[0.0]))[RULE] == meant


def test_an_unknown_vocabulary_with_no_pre_tokenizer_is_refused():
    with pytest.raises(ModelError, match="pre is missing"):
        encode(mended("llama", byte_vocabulary(None)), "a")


def test_llama_3_gets_its_bos_unless_llama_cpp_wrote_that_it_has_none():
    metadata = with_marks("llama-bpe") | SIGNATURE | {BOS: False}
    assert BOS not in mended("llama", metadata)
    assert mended("llama", metadata | {"general.name": "Tuned"})[BOS] is False


def test_gemma_3_puts_no_space_first_and_drops_a_token_that_has_no_row():
    stored = scored_vocabulary({"a": -1.0, "▁": -2.0, "▁a": -0.5}, {"<image>": USER_DEFINED}, pre="default")
    assert encode(stored, "a<image>") == ["<s>", "▁a", "<image>"]
    assert encode(mended("gemma3", stored, rows=262), "a<i") == ["<s>", "a", "<0x3C>", "<0x69>"]
    assert len(mended("gemma3", stored, rows=262)["tokenizer.ggml.tokens"]) == 262


def test_gemma_3_finds_its_tags_and_runs_of_spaces_whole():
    stored = scored_vocabulary({"<b>": 0.0, "b": 0.0, "<i>": -5.0, "▁b": -0.0, "▁▁": 0.0}, pre="default")
    assert encode(mended("gemma3", stored), "<b>  b<i>")[1:] == [
        "<b>",
        "  ",
        "b",
        "<0x3C>",
        "<0x69>",
        "<0x3E>",
    ]


def test_gemma_4_joins_by_its_merges_and_not_by_its_scores():
    scores = {"a": 0.0, "b": 0.0, "c": 0.0, "ab": 1.0, "bc": 2.0}
    stored = scored_vocabulary(scores, pre="gemma4", merges=["a b", "b c"], bos_token_id=1)
    assert encode(mended("gemma4", stored), "abc") == ["<s>", "ab", "c"]


def test_a_text_cannot_name_a_row_that_only_pads_the_model():
    stored = byte_vocabulary(more=dict.fromkeys(("[PAD0]", "[PAD1]"), USER_DEFINED), scores=[0.0])
    assert encode(mended("qwen2", stored), "[PAD1]") == list("[PAD1]")


def test_every_listed_eos_ends_a_reply():
    stored = byte_vocabulary(more=dict.fromkeys("①②③", CONTROL), eos_token_id=256, eos_token_ids=[258, 999])
    assert MetadataFiles(stored).read_object("generation_config.json")["eos_token_id"] == [256, 258]


def test_a_charsmap_in_base64_is_decoded():
    key, stored = "tokenizer.ggml.precompiled_charsmap", {"tokenizer.ggml.model": "t5"}
    assert mended("bert", stored | {key: list(base64.b64encode(b"\0\xff").decode())})[key] == [0, 255]
    with pytest.raises(ModelError, match="not base64"):
        mended("bert", stored | {key: ["é"]})
