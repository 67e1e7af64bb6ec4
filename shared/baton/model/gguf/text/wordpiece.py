"""BERT's tokenizer, as llama.cpp runs it. Only a word's first piece has a mark, which is U+2581.

It differs from the original where it strips accents: every kind of mark goes, and of a Hangul syllable only
the first letter stays. A long word is spelt out, where the original has the unknown token.
"""

from baton.model.gguf.text.keys import PREFIX, Metadata, read_flag
from baton.model.gguf.text.steps import Json, character_decoder, replace_step, split_step
from baton.model.gguf.text.tokens import GgufTokens

# A word takes time by the cube of its length, so a longer one is spelt in parts of so many characters.
LONGEST_WORD = 128
_HAN = (
    "\u3400-\u4dbf\u4e00-\u9fff\uf900-\ufaff\U00020000-\U0002a6df\U0002a700-\U0002b81f"
    "\U0002b920-\U0002ceaf\U0002f800-\U0002fa1f"
)
_ALONE = rf"\p{{P}}$+<=>^`|~{_HAN}"  # each of these is a word
_UNSEEN = r"[\p{Cc}\p{Cf}\p{Co}\x{fffd}&&\S]"
_LATER_LETTERS = "[\u1161-\u1175\u11a8-\u11c2]"  # of a Hangul syllable


def wordpiece_steps(metadata: Metadata, tokens: GgufTokens) -> Json:
    lowers = read_flag(metadata, PREFIX + "normalizer.lowercase", True)
    normalizers = [replace_step(_UNSEEN, "", "Regex")]
    if read_flag(metadata, PREFIX + "normalizer.strip_accents", lowers):
        normalizers += [
            # A letter that is written by itself stays, so it gets a mark behind it.
            replace_step(f"(?<={_LATER_LETTERS})", "\0", "Regex"),
            {"type": "NFD"},
            replace_step(rf"{_LATER_LETTERS}(?!\x00)|[\p{{M}}\x00]", "", "Regex"),
        ]
    if lowers:
        normalizers += [replace_step("\u0130", "i"), {"type": "Lowercase"}]
    word_start = rf"(?<=[\s{_ALONE}])(?=\S)|(?=[{_ALONE}])"
    normalizers += [{"type": "Prepend", "prepend": " "}, replace_step(word_start, " ▁", "Regex")]
    cuts = [{"type": "WhitespaceSplit"}, split_step(f".{{{LONGEST_WORD + 1}}}")]
    return {
        "normalizer": {"type": "Sequence", "normalizers": normalizers},
        "pre_tokenizer": {"type": "Sequence", "pretokenizers": cuts},
        "decoder": character_decoder(pads_start=True),
        "model": {
            "type": "WordPiece",
            "unk_token": tokens.pieces[tokens.roles["unknown"]],
            "continuing_subword_prefix": "",
            "max_input_chars_per_word": LONGEST_WORD + 1,
            "vocab": tokens.ids,
        },
    }
