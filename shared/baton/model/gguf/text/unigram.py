"""SentencePiece's unigram tokenizer, as llama.cpp runs it. XLM-RoBERTa has it.

The charsmap says which characters stand for which others. It is the length of a trie in 4 bytes, the trie as
a double array of 32-bit units, and the replacements, each with a zero after it.
"""

import base64

import numpy as np
from numpy.typing import NDArray

from baton.model.fields import BadField
from baton.model.gguf.text.keys import PREFIX, Metadata, read_flag, read_list
from baton.model.gguf.text.steps import Json, character_decoder, replace_step
from baton.model.gguf.text.tokens import GgufTokens, read_scores

CHARSMAP = PREFIX + "precompiled_charsmap"
NEVER = -1e4  # a score at which a control token loses to any spelling of its text
_APART = "\u2065"  # no character has this number, and it joins with nothing
_JOINS_BEFORE = r"(?<=.)(?=[\p{M}\x{200c}\x{200d}\x{e33}\x{eb3}\x{ff9e}\x{ff9f}])"
_STAYS = r"[\p{Mn}&&[^\x{300}-\x{36f}\x{c56}\x{dca}]]"  # a mark that NFC joins with nothing after another


def unigram_steps(metadata: Metadata, tokens: GgufTokens) -> Json:
    normalizers: list[Json] = [{"type": "NFC"}] * read_flag(metadata, PREFIX + "normalizer.nfc", False)
    if charsmap := _read_charsmap(metadata):
        normalizers += _charsmap_steps(charsmap)
    joins_spaces = read_flag(metadata, PREFIX + "remove_extra_whitespaces", False)
    pads_start = joins_spaces or read_flag(metadata, PREFIX + "add_space_prefix", False)
    if pads_start:
        normalizers.append({"type": "Prepend", "prepend": " "})
        spare = r" (?= |\z)" if joins_spaces else r"\A (?= *\z)"
        normalizers.append(replace_step(spare, "", "Regex"))
    scores = read_scores(metadata, tokens)[: len(tokens.pieces)]
    for token, is_control in tokens.matched.items():
        scores[token] = NEVER if is_control else 0.0
    return {
        "normalizer": {"type": "Sequence", "normalizers": [*normalizers, replace_step(" ", "▁")]},
        "decoder": character_decoder(pads_start),
        "model": {
            "type": "Unigram",
            "unk_id": tokens.roles["unknown"],
            "byte_fallback": False,
            "vocab": list(zip(tokens.pieces, scores, strict=True)),
        },
    }


def _charsmap_steps(charsmap: bytes) -> list[Json]:
    """llama.cpp replaces the longest run of characters that the map has, and the library does not.

    The runs in a usual map are the letters that NFC joins with their marks. So the library is given one
    character at a time, and NFC then joins them. It must not put the marks that stay in another order.
    """
    mapped = {"type": "Precompiled", "precompiled_charsmap": base64.b64encode(charsmap).decode()}
    if not _maps(charsmap, "e\u0301"):
        return [mapped]
    return [
        replace_step(_JOINS_BEFORE, _APART, "Regex"),
        mapped,
        replace_step(rf"(?<!\p{{M}}){_APART}|{_APART}(?!{_STAYS})", "", "Regex"),
        {"type": "NFC"},
        replace_step(_APART, ""),
    ]


def _trie(charsmap: bytes) -> tuple[NDArray[np.int64], NDArray[np.int64]]:
    """Its units, and for each the place that gives a child's when it is XORed with the child's byte."""
    units = np.frombuffer(charsmap, "<u4", int.from_bytes(charsmap[:4], "little") // 4, 4).astype(np.int64)
    return units, np.arange(len(units)) ^ (units >> 10 << (units >> 6 & 8))


def _maps(charsmap: bytes, text: str) -> bool:
    (units, children), place = _trie(charsmap), 0
    for byte in text.encode():
        if units[place := children[place] ^ byte] & 0x800000FF != byte:
            return False
    return bool(units[place] >> 8 & 1)


def _read_charsmap(metadata: Metadata) -> bytes:
    """The library trusts it, and would fail in the middle of a text."""
    stored = bytes(each & 0xFF for each in read_list(metadata, CHARSMAP, int) or ())
    if stored and not _is_sound(stored):
        raise BadField(f"{CHARSMAP} points outside itself. The file is damaged.")
    return stored


def _is_sound(charsmap: bytes) -> bool:
    size = int.from_bytes(charsmap[:4], "little")
    if size % 4 or not 0 < size < len(charsmap) - 4:
        return False
    units, children = _trie(charsmap)
    texts = np.frombuffer(charsmap, np.uint8, offset=4 + size)
    is_value = units >> 31 == 1
    if is_value[0] or (children[~is_value] | 0xFF).max() >= len(units):
        return False
    starts = units[children[~is_value & (units >> 8 & 1 == 1)]] & 0x7FFFFFFF
    return bool(starts.max(initial=0) < len(texts) and not (texts[starts] >> 6 == 2).any())
