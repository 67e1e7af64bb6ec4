"""Vocabularies for the rules that llama.cpp has no test file of, as metadata."""

from typing import Any

import orjson
import tokenizers
from gguf import TokenType

from baton.model.gguf.text.keys import PREFIX, Metadata
from baton.model.tokenizer.alphabet import byte_alphabet
from ops.bench.gguf.tokenizers.texts import varied_texts

MERGES = 6000
_CONTROL = "<|endoftext|> <|start|> <|end|> <|return|> <|call|> <|fim_pad|> <|repo_name|> [INST]"
_USER_DEFINED = "<think> </think> <tool_call> <|im_end|>"
_LETTERS = {byte: letter for letter, byte in byte_alphabet().items()}


def _in_letters(text: str) -> str:
    return text.encode().decode("latin-1").translate(_LETTERS)


def _byte_level(merges: list[tuple[str, str]], unreachable: list[str]) -> dict[str, Any]:
    pieces = list(dict.fromkeys([*_LETTERS.values(), *map("".join, merges), *unreachable]))
    control, defined = _CONTROL.split(), _USER_DEFINED.split()
    types = [TokenType.NORMAL] * len(pieces) + [TokenType.CONTROL] * len(control)
    values = {
        "model": "gpt2",
        "tokens": pieces + control + defined,
        "token_type": list(map(int, types + [TokenType.USER_DEFINED] * len(defined))),
        "merges": list(map(" ".join, merges)),
        "bos_token_id": len(pieces) + 1,
        "eos_token_id": len(pieces),
    }
    return {PREFIX + key: value for key, value in values.items()}


def trained() -> dict[str, Any]:
    """Its merges come from text that no rule cut, so they cross every edge that a rule could make.

    Some merges are then left out, so that their tokens are reached only as whole words.
    """
    tokenizer = tokenizers.Tokenizer(tokenizers.models.BPE())
    trainer = tokenizers.trainers.BpeTrainer(vocab_size=MERGES, show_progress=False, max_token_length=12)
    tokenizer.train_from_iterator(map(_in_letters, varied_texts(8000, seed=0)), trainer)
    merges = [(left, right) for left, right in orjson.loads(tokenizer.to_str())["model"]["merges"]]
    kept = [merge for rank, merge in enumerate(merges) if rank < 300 or rank % 10]
    return _byte_level(kept, list(map("".join, merges)))


def telling_classes() -> dict[str, Any]:
    """Each character of `in_contexts` joins with any byte on either side, unless a word ends between them."""
    around = _in_letters("aA1!\t\n")
    pairs = [pair for near in around for far in _LETTERS.values() for pair in ((near, far), (far, near))]
    return _byte_level(list(dict.fromkeys(pairs)), [])


def like_gemma3(gemma4: Metadata) -> dict[str, Any]:
    """Gemma 4's pieces as SentencePiece's, with runs of white space as llama.cpp's converter writes them."""
    pieces, types = list(gemma4[PREFIX + "tokens"]), list(gemma4[PREFIX + "token_type"])
    for token, piece in enumerate(pieces):
        if piece != "▁" and set(piece) in ({"▁"}, {"\n"}, {"\t"}):
            pieces[token], types[token] = piece.replace("▁", " "), int(TokenType.USER_DEFINED)
    pieces[pieces.index("<turn|>")] = "<end_of_turn>"
    pieces[pieces.index("<|tool_response>")] = "<start_of_image>"
    values = {
        "model": "llama",
        "tokens": pieces,
        "token_type": types,
        "scores": [-float(token) for token in range(len(pieces))],
        "add_space_prefix": False,
        **{key: gemma4[PREFIX + key] for key in ("bos_token_id", "eos_token_id", "unknown_token_id")},
    }
    return {PREFIX + key: value for key, value in values.items()}
