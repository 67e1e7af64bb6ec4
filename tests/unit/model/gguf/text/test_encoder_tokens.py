"""WordPiece and Unigram cut a text where llama.cpp does, also where the originals cut elsewhere."""

import struct

import pytest

from baton.model.errors import ModelError
from baton.model.gguf.text.wordpiece import LONGEST_WORD
from baton.model.tokenizer.reader import read_tokenizer
from tests.support.gguf.vocabulary import CONTROL, NORMAL, MetadataFiles, byte_vocabulary

WORDS = "▁a ▁ab ▁A ▁é ▁e ▁i ▁, ▁$ ▁中 ▁क ▁\u1112 a b c € \u1161"
SCORES = {"▁": -2.0, "a": -3.0, "b": -3.0, "é": -3.0, "▁a": -4.0, "ab": -1.0, "<": -9.0, "s": -9.0, ">": -9.0}

ROBERTA = {"general.architecture": "bert"} | byte_vocabulary(
    **{f"add_{role}_token": True for role in ("bos", "eos", "sep")},
    **{f"{role}_token_id": 1 for role in ("bos", "eos", "seperator")},
)


def files_of(model, pieces, **keys):
    control = ["<s>", "</s>", "<unk>", "<sep>"]
    roles = {f"{role}_token_id": token for token, role in enumerate(("bos", "eos", "unknown", "seperator"))}
    types = [CONTROL] * len(control) + [NORMAL] * len(pieces)
    keys = {"model": model, "tokens": [*control, *pieces], "token_type": types} | roles | keys
    return MetadataFiles({f"tokenizer.ggml.{key}": value for key, value in keys.items() if value is not None})


def word_pieces(**keys):
    return files_of("bert", WORDS.split(), **keys)


def unigrams(**keys):
    return files_of("t5", SCORES, scores=[0.0] * 4 + list(SCORES.values()), **keys)


def cut(files, text, add_special_tokens=False):
    tokenizer = read_tokenizer(files, files.vocab)
    return " ".join(map(tokenizer.piece, tokenizer.encode(text, add_special_tokens)))


def charsmap(replacements):
    """A trie in which each node has a block of 256 units to itself."""
    units, blocks, texts = {0: 256 << 10}, {b"": 256}, b""
    for old, new in replacements.items():
        key = old.encode()
        for end in range(1, len(key) + 1):
            block = blocks.setdefault(key[:end], 256 * (len(blocks) + 1))
            place = blocks[key[: end - 1]] ^ key[end - 1]
            units[place] = units.get(place, 0) | (place ^ block) << 10 | (end == len(key)) << 8 | key[end - 1]
        units[blocks[key]] = 1 << 31 | len(texts)
        texts += new.encode() + b"\0"
    count = 256 * (len(blocks) + 1)
    return list(struct.pack(f"<{count + 1}I", 4 * count, *(units.get(i, 0) for i in range(count))) + texts)


@pytest.mark.parametrize(
    ("text", "pieces"),
    [
        ("ABC a", "▁ab c ▁a"),
        ("a,$a€", "▁a ▁, ▁$ ▁a €"),
        ("a中a", "▁a ▁中 ▁a"),
        ("abz a", "<unk> ▁a"),
        ("É e\u0301 \u0130", "▁e ▁e ▁i"),
        ("a\u200bb\0\u3000a\ufffd", "▁ab ▁a"),
        ("a<sep>b", "▁a <sep> <unk>"),
        ("▁a a▁a", "<unk> ▁a ▁a"),
        ("का", "▁क"),  # the original keeps a mark that takes up room
        ("한 \u1112\u1161", "▁\u1112 ▁\u1112 \u1161"),  # and all of a syllable
        ("a" * 101, "▁a" + " a" * 100),  # and has no word of over 100 characters
        ("a" * 3 * LONGEST_WORD, "▁a" + " a" * (3 * LONGEST_WORD - 1)),
    ],
    ids=lambda value: ascii(value)[:20],
)
def test_wordpiece(text, pieces):
    assert cut(word_pieces(), text) == pieces


@pytest.mark.parametrize(
    ("keys", "pieces"),
    [
        ({"normalizer.lowercase": False}, "▁A ▁é"),
        ({"normalizer.strip_accents": False}, "▁a ▁é"),
        ({"normalizer.lowercase": False, "normalizer.strip_accents": True}, "▁A ▁e"),
    ],
)
def test_wordpiece_keeps_case_or_accents_where_the_file_says(keys, pieces):
    assert cut(word_pieces(**keys), "A é") == pieces


def test_wordpiece_always_frames_a_text_and_takes_ollamas_key_for_its_start():
    files = word_pieces(bos_token_id=None, cls_token_id=1, add_bos_token=False)
    assert cut(files, "a", True) == "</s> ▁a <sep>"


@pytest.mark.parametrize(
    ("keys", "text", "pieces"),
    [
        ({}, "ab a", "ab ▁a"),
        ({}, "azzb", "a <unk> b"),
        ({"add_space_prefix": True}, "ab  a ", "▁ ab ▁ ▁a ▁"),
        ({"add_space_prefix": True}, " ", "▁"),
        ({"remove_extra_whitespaces": True}, "  a   b  ", "▁a ▁ b"),
        ({"remove_extra_whitespaces": True}, "a</s> a", "▁a </s> ▁a"),
        ({"remove_extra_whitespaces": True}, " ", ""),
        ({"normalizer.nfc": True}, "e\u0301", "é"),
        ({"precompiled_charsmap": charsmap({"\t": " ", "«": "<"})}, "a\ta«s>", "a ▁a < s >"),
        # The library by itself would lose the mark.
        ({"precompiled_charsmap": charsmap({"E": "e", "e\u0301": "é", "E\u0301": "é"})}, "E\u0301", "é"),
    ],
)
def test_unigram(keys, text, pieces):
    assert cut(unigrams(**keys), text) == pieces


@pytest.mark.parametrize(
    ("files", "pair", "types"),
    [
        (unigrams(add_bos_token=True, add_sep_token=True), "bos A eos seperator B eos", "000000"),
        (unigrams(add_bos_token=True), "bos A eos B eos", "00000"),
        (MetadataFiles(ROBERTA), "bos A eos seperator B eos", "000000"),
        (word_pieces(), "bos A seperator B seperator", "00011"),
    ],
)
def test_a_pair_is_framed_as_the_file_says(files, pair, types):
    steps = files.read_object("tokenizer.json")["post_processor"]["pair"]
    expected = [{"id": name, "type_id": int(kind)} for name, kind in zip(pair.split(), types, strict=True)]
    assert [step for each in steps for step in each.values()] == expected


SOUND = charsmap({"a": "é"})


@pytest.mark.parametrize(
    "stored",
    [[1], SOUND[:-3], [0, 1, 0, 0, *SOUND[4:]], [*SOUND[:-3], 0xA9, 0]],
    ids=["no trie", "no texts", "a short trie", "half a character"],
)
def test_a_damaged_charsmap_is_refused(stored):
    with pytest.raises(ModelError, match="precompiled_charsmap points outside itself"):
        cut(unigrams(precompiled_charsmap=stored), "a")


def test_a_vocabulary_with_no_unknown_token_is_refused():
    with pytest.raises(ModelError, match="unknown_token_id names no token"):
        cut(word_pieces(unknown_token_id=None), "a")
