"""A GGUF's metadata gives the tokens that llama.cpp gives, or an error that names the key."""

import itertools
import random

import pytest
from structlog.testing import capture_logs

from baton.model.errors import ModelError
from baton.model.tokenizer.reader import read_tokenizer
from baton.model.tokenizer.spelling import Spelling
from tests.support.gguf.vocabulary import (
    CONTROL,
    NORMAL,
    UNUSED,
    USER_DEFINED,
    MetadataFiles,
    byte_vocabulary,
    scored_vocabulary,
)

SCORES = {"▁": -9.0, "a": -8.0, "b": -7.0, "▁a": -2.0, "ab": -1.0}
FILES = ("tokenizer.json", "tokenizer_config.json", "generation_config.json", "chat_template.jinja")


def tokenizer_of(metadata):
    return read_tokenizer(MetadataFiles(metadata), 1024)


def pieces(metadata, text, add_special_tokens=False):
    tokenizer = tokenizer_of(metadata)
    return " ".join(map(tokenizer.piece, tokenizer.encode(text, add_special_tokens)))


def by_definition(scores, text):
    """SentencePiece: join the neighbours with the best score, and the leftmost of equals."""
    parts = list(text)
    while pairs := [
        (-scores[a + b], i) for i, (a, b) in enumerate(itertools.pairwise(parts)) if a + b in scores
    ]:
        at = min(pairs)[1]
        parts[at : at + 2] = [parts[at] + parts[at + 1]]
    return parts


@pytest.mark.parametrize("seed", range(10))
def test_sentencepiece_joins_by_score_and_runs_of_spaces_from_the_left(seed):
    rng = random.Random(seed)
    words = {"".join(rng.choices("ab▁", k=rng.randint(2, 5))) for _ in range(80)}
    scores = {
        piece: -rng.random() for piece in (*"ab▁", *sorted(words)) if len(piece) == 1 or piece.strip("▁")
    }
    scores |= {"▁" * length: -1e9 for length in (2, *rng.sample(range(3, 12), 5))}
    tokenizer = tokenizer_of(scored_vocabulary(scores))
    for _ in range(100):
        text = "".join(rng.choice(("a", "b", " ", " " * rng.randrange(20))) for _ in range(12)) + "a"
        expected = by_definition(scores, f" {text}".replace(" ", "▁"))
        assert list(map(tokenizer.piece, tokenizer.encode(text))) == expected


def test_pieces_that_all_have_one_score_join_by_id_with_a_warning():
    scores = dict.fromkeys(("▁", "a", "b", "bb", "ab", "ba", "aa"), -1000.0)
    with capture_logs() as logs:
        assert pieces(scored_vocabulary(scores), "abb") == "▁ a bb"
    assert "llama.cpp joins them from the left" in logs[0]["event"]


def test_sentencepiece_puts_a_space_first_and_after_each_special_token():
    assert pieces(scored_vocabulary(SCORES), "a</s>abé", True) == "<s> ▁a </s> ▁ ab <0xC3> <0xA9>"
    assert pieces(scored_vocabulary(SCORES), "</s>") == "</s>"
    plain = scored_vocabulary(SCORES, add_space_prefix=False, add_bos_token=False, add_eos_token=True)
    assert pieces(plain, "a</s> a", True) == "a </s> ▁a </s>"


@pytest.mark.parametrize("prefix", [True, False])
def test_sentencepiece_tokens_spell_their_text(prefix):
    tokenizer = tokenizer_of(scored_vocabulary(SCORES, {"  ": USER_DEFINED}, add_space_prefix=prefix))
    spelling = Spelling(tokenizer)
    assert spelling.pads_start == prefix
    assert [spelling.spell(tokenizer.id_of(each)) for each in ("▁a", "<0xC3>", "  ")] == [
        b" a",
        b"\xc3",
        b"  ",
    ]


def test_a_user_defined_piece_is_reached_through_the_space_that_it_stands_for():
    assert pieces(scored_vocabulary(SCORES, {"▁b": USER_DEFINED}), "a b") == "▁a ▁b"


def test_phi3_drops_the_spaces_after_its_tokens():
    metadata, text = scored_vocabulary(SCORES, {"<|user|>": CONTROL}), "<s>\n<|user|>\n a"
    assert pieces(metadata | {"general.name": "Phi3"}, text) == "<s> ▁ <0x0A> <|user|> ▁a"
    assert pieces(metadata, text) == "<s> ▁ <0x0A> <|user|> ▁ <0x0A> ▁a"


def test_gemma4_joins_characters_within_lines_and_always_has_a_bos():
    more = dict.fromkeys(("\n", "\n\n", "b\n"), NORMAL)
    keys = {"merges": ["b \n", "▁ a", "a b", "\n \n"], "bos_token_id": 1, "add_bos_token": False}
    metadata = scored_vocabulary(SCORES, more, model="gemma4", **keys)
    assert pieces(metadata, "ab ab\n\né", True) == "<s> ab ▁a b \n\n <0xC3> <0xA9>"


def test_control_and_user_defined_tokens_are_matched_whole_and_no_others():
    more = {"<c>": CONTROL, "<u>": USER_DEFINED, "<n>": UNUSED, "<|im_end|>": NORMAL, "[PAD260]": UNUSED}
    metadata = byte_vocabulary(merges=["a b"], more=more, padding_token_id=97, bos_token_id=98)
    assert pieces(metadata, "<c><u><n><|im_end|>ab") == "<c> <u> < n > <|im_end|> ab"
    tokenizer = tokenizer_of(metadata)
    assert {t.content: t.special for t in tokenizer.added.values()} == {"<c>": 1, "<u>": 0, "<|im_end|>": 1}
    assert tokenizer.piece(261) == ""


@pytest.mark.parametrize(
    ("texts", "keys", "ends"),
    [
        ("<a> <b> <c> <d>", {"eos_token_id": 256, "eot_token_id": 257, "eom_token_id": 258}, "<a> <b> <c>"),
        (
            "<|im_start|> <|im_end|> <|eot_id|> </s>",
            {"eos_token_id": 2**32 - 1},
            "<|im_end|> <|eot_id|> </s>",
        ),
        ("<|end|> <|user|>", {}, "<|end|>"),
        ("<|end|> <|return|> <|call|>", {}, "<|return|> <|call|>"),
        ("</s> <turn|> <|tool_response>", {}, "<turn|> <|tool_response>"),
        ("<|fim_prefix|> <|fim_pad|> <reponame> <|file_sep|>", {}, "<|fim_pad|> <reponame> <|file_sep|>"),
        ("<|fim_pad|> <a>", {"fim_pad_token_id": 257}, "<a>"),
    ],
)
def test_a_reply_ends_where_llama_cpp_ends_it(texts, keys, ends):
    metadata = byte_vocabulary(more=dict.fromkeys(texts.split(), CONTROL), **keys)
    tokens = MetadataFiles(metadata).read_object("generation_config.json")["eos_token_id"]
    assert " ".join(metadata["tokenizer.ggml.tokens"][token] for token in tokens) == ends


def test_merges_that_can_never_apply_are_passed_over_and_the_first_of_two_counts():
    metadata = byte_vocabulary(merges=["a b", "b c", "a b"])
    metadata["tokenizer.ggml.merges"] += ["", "ab", " a", "a b c", "xyz a"]
    assert pieces(metadata, "abc") == "ab c"


def test_a_merge_that_looks_like_a_comment_counts():
    merges = [f"{'#versions'[:cut]} {'#versions'[cut]}" for cut in range(1, 9)]
    assert pieces(byte_vocabulary("qwen2", merges), "#versions") == "#versions"


def test_a_byte_with_no_token_is_dropped_and_keeps_its_neighbours_apart():
    metadata = byte_vocabulary(merges=["! ?"])
    metadata["tokenizer.ggml.tokens"][4] = ""
    assert pieces(metadata, "!\x04? !?") == "! ? Ġ !?"
    assert tokenizer_of(metadata).piece(4) == "[EMPTY_4]"


@pytest.mark.parametrize(
    ("keys", "complaint"),
    [
        ({"tokens": None}, "tokens is missing"),
        ({"tokens": "ab"}, "tokens is 'ab'; it must be an array"),
        ({"tokens": ["a", 2]}, r"tokens\[1\] is 2; it must be text"),
        ({"tokens": ["a", "\udcff"]}, r"tokens\[1\] is .*; it must be valid UTF-8"),
        ({"tokens": ["a", "b", "a"]}, "tokens has 'a' as both token 0 and token 2"),
        ({"token_type": [1]}, "token_type has 1 entries for 256 tokens"),
        ({"eos_token_id": True}, "eos_token_id is True; it must be a whole number"),
        ({"add_bos_token": 1}, "add_bos_token is 1; it must be true or false"),
        ({"add_eos_token": True}, "eos_token_id names no token"),
        ({"merges": ["a b"]}, "merges has 'a b', which makes no token"),
        ({"merges": None}, "merges is missing"),
        ({"model": "llama", "scores": [float("nan")] * 256}, "scores has a value that is not a number"),
    ],
)
def test_bad_metadata_is_refused_with_its_key(keys, complaint):
    metadata = byte_vocabulary() | {f"tokenizer.ggml.{key}": value for key, value in keys.items()}
    with pytest.raises(ModelError, match=rf"^model\.gguf: tokenizer\.ggml\.{complaint}"):
        tokenizer_of(metadata)


def test_mutated_metadata_gives_a_tokenizer_or_names_a_key():
    rng, outcomes = random.Random(0), set()
    values = (
        None,
        "",
        "llama",
        "gemma4",
        "a b",
        "\udcff",
        0,
        -1,
        2**64 - 1,
        0.5,
        float("inf"),
        True,
        [],
        [[]],
    )
    names = "pre scores bos_token_id eos_token_id unknown_token_id add_eos_token suppress_tokens"
    for _ in range(400):
        metadata = rng.choice((byte_vocabulary(merges=["a b"]), scored_vocabulary(SCORES)))
        keys = [*metadata, *(f"tokenizer.ggml.{name}" for name in names.split()), "general.sampling.temp"]
        for key in rng.sample(keys, 2):
            if isinstance(old := metadata.get(key), list) and rng.random() < 0.7:
                old[rng.randrange(len(old))] = rng.choice(values)
                del old[rng.choice((1, 999, 999)) :]
            else:
                metadata[key] = rng.choice(values)
        try:
            list(map(MetadataFiles(metadata).read, FILES))
            tokenizer_of(metadata).encode("ab é</s>", True)
            outcomes.add("served")
        except ModelError as error:
            outcomes.add(str(error).removeprefix("model.gguf: ").partition(".")[0])
            # Release 1.x of the library refuses a vocabulary that has only some of the bytes.
            assert "tokenizer.json" not in str(error) or "byte fallback" in str(error)
    assert outcomes == {"served", "tokenizer", "general"}
