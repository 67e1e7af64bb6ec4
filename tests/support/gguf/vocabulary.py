"""The text side of a GGUF's metadata, for tiny vocabularies."""

from tests.support.tiny import CHAT_TEMPLATE, CONTROL_TOKENS, byte_alphabet

NORMAL, UNKNOWN, CONTROL, USER_DEFINED, UNUSED, BYTE = range(1, 7)


def tiny_vocabulary(vocab_size):
    """The tokenizer and template of `tiny_checkpoint`, padded to `vocab_size` as llama.cpp's converter pads."""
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
