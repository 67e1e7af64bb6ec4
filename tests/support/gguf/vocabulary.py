"""The text side of a GGUF's metadata, for tiny vocabularies."""

import json

from baton.model.gguf.text.files import text_file
from tests.support.tiny import CHAT_TEMPLATE, CONTROL_TOKENS, byte_alphabet

NORMAL, UNKNOWN, CONTROL, USER_DEFINED, UNUSED, BYTE = range(1, 7)


def tiny_vocabulary(vocab_size):
    """The tokenizer and template of `tiny_checkpoint`, padded as llama.cpp's converter pads them."""
    tokens = [*CONTROL_TOKENS, *byte_alphabet()]
    if vocab_size < len(tokens):
        raise ValueError(f"the tokenizer needs a vocab_size of {len(tokens)}")
    letters = "etaoinshrdlcumwfgypbvkjxqz"
    merges = [(first, second) for second in letters for first in "Ġ" + letters][: vocab_size - len(tokens)]
    tokens += map("".join, merges)
    types = [CONTROL if token in CONTROL_TOKENS else NORMAL for token in tokens]
    padding = [f"[PAD{token}]" for token in range(len(tokens), vocab_size)]
    return {
        "tokenizer.ggml.model": "gpt2",
        "tokenizer.ggml.pre": "gpt-2",
        "tokenizer.ggml.tokens": tokens + padding,
        "tokenizer.ggml.token_type": types + [UNUSED] * len(padding),
        "tokenizer.ggml.merges": list(map(" ".join, merges)),
        "tokenizer.ggml.bos_token_id": 1,
        "tokenizer.ggml.eos_token_id": 2,
        "tokenizer.ggml.add_bos_token": False,
        "tokenizer.chat_template": CHAT_TEMPLATE,
    }


def byte_vocabulary(pre="gpt-2", merges=(), more=None, **keys):
    """The bytes, what `merges` make, and `more` pieces with their types. `keys` follow `tokenizer.ggml.`."""
    made = [*byte_alphabet(), *(merge.replace(" ", "") for merge in merges)]
    types = dict.fromkeys(made, NORMAL) | (more or {})
    return _prefixed(types, {"model": "gpt2", "pre": pre, "merges": list(merges)} | keys)


def scored_vocabulary(scores, more=None, **keys):
    """As `byte_vocabulary`, for SentencePiece: `scores` has the pieces after Llama 2's first 259."""
    types = {"<unk>": UNKNOWN, "<s>": CONTROL, "</s>": CONTROL} | {f"<0x{b:02X}>": BYTE for b in range(256)}
    types |= dict.fromkeys(scores, NORMAL) | (more or {})
    return _prefixed(types, {"model": "llama", "scores": [scores.get(piece, 0.0) for piece in types]} | keys)


def _prefixed(types, keys):
    keys = {"tokens": list(types), "token_type": list(types.values())} | keys
    return {f"tokenizer.ggml.{key}": value for key, value in keys.items() if value is not None}


class MetadataFiles:
    """The `ModelFiles` of some metadata, with no weights and no `config.json`."""

    name = "model.gguf"

    def __init__(self, metadata):
        self.metadata, self._made = metadata, {}

    @property
    def vocab(self):
        return len(self.metadata["tokenizer.ggml.tokens"])

    def read(self, name):
        if name not in self._made:
            self._made[name] = text_file(self.metadata, name, self.name)
        return self._made[name]

    def read_object(self, name):
        return None if (data := self.read(name)) is None else json.loads(data)
