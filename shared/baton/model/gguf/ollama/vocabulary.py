"""How the tokenizer in Ollama's files differs from that in llama.cpp's.

Ollama's converter knows few pre-tokenizers, and calls the others `default`, since its own engine went by the
architecture. Here the vocabulary tells which is meant, or else the architecture does.
"""

import base64
import re

from baton.model.fields import BadField
from baton.model.gguf.ollama.translation import EditedMetadata, Translation
from baton.model.gguf.text.keys import PREFIX, Metadata, read_list, read_value
from baton.model.gguf.text.tokens import NORMAL, UNUSED, USER_DEFINED, read_by_token
from baton.model.gguf.text.unigram import CHARSMAP

RULE, MODEL = PREFIX + "pre", PREFIX + "model"
# Tokens that a vocabulary has at these ids, and no other has.
KNOWN_VOCABULARIES = {
    "llama-bpe": {128000: "<|begin_of_text|>", 128001: "<|end_of_text|>"},
    "qwen2": {151643: "<|endoftext|>", 151644: "<|im_start|>"},
    "gpt-4o": {199999: "<|endoftext|>"},
    "tekken": {3: "[INST]", 4: "[/INST]", 1000: "Ā"},
    "smollm": {1: "<|im_start|>", 3: "<repo_name>", 4: "<reponame>"},
    "refact": {0: "<|end_of_text|>", 1: "<fim_prefix>"},
    "dbrx": {100257: "<|endoftext|>", 100258: "<|fim_prefix|>"},
}
ARCHITECTURE_RULES = {
    "gpt-oss": "gpt-4o",
    "mistral3": "tekken",
    **dict.fromkeys(("lfm2", "lfm2moe"), "lfm2"),
    **dict.fromkeys(("qwen2", "qwen3", "qwen3moe", "qwen3next"), "qwen2"),
    **dict.fromkeys(("qwen35", "qwen35moe"), "qwen35"),
    **dict.fromkeys(("nemotron_h", "nemotron_h_moe"), "tekken"),
}
GEMMA_WHOLE = re.compile(r"<.+>|\[.+\]|\n+|\t+|▁▁+")  # which Ollama types as ordinary, with a score of 0


def text_metadata(file: Translation, rows: int) -> Metadata:
    """`rows` are the embedding's. Raises `BadField` for a key of the wrong type."""
    metadata = EditedMetadata(file.metadata)
    model = read_value(metadata, MODEL, str)
    if model == "gpt2":
        _name_rule(metadata, file)
    elif model == "llama" and file.architecture == "gemma4":
        metadata[MODEL] = "gemma4"
    elif model == "llama" and file.architecture == "gemma3":
        _mend_gemma3(metadata, file, rows)
    elif model == "t5":
        _decode_charsmap(metadata)
    if file.by_ollama:
        _mark_padding(metadata)
    return metadata


def _name_rule(metadata: EditedMetadata, file: Translation) -> None:
    pieces = read_list(metadata, PREFIX + "tokens", str) or []
    known = (
        rule
        for rule, marks in KNOWN_VOCABULARIES.items()
        if all(pieces[token : token + 1] == [piece] for token, piece in marks.items())
    )
    rule, own = next(known, None), read_value(metadata, RULE, str)
    if file.by_ollama:
        rule = rule or ARCHITECTURE_RULES.get(file.architecture)
    is_misnamed = file.by_ollama and (file.architecture, own) == ("qwen3next", "qwen35")
    if rule and (own in (None, "", "default") or is_misnamed):
        metadata[RULE] = rule
    # These add a BOS by a step that Ollama does not read, so it may write that they add none.
    if file.by_ollama and (rule in ("llama-bpe", "lfm2") or file.architecture == "mistral3"):
        metadata.drop(PREFIX + "add_bos_token")


def _mend_gemma3(metadata: EditedMetadata, file: Translation, rows: int) -> None:
    """Gemma puts no space before a text, and finds some pieces whole. Its image token may have no row."""
    if (key := PREFIX + "add_space_prefix") not in metadata:
        metadata[key] = False
    pieces = (read_list(metadata, PREFIX + "tokens", str) or [])[:rows]
    types = read_by_token(metadata, "token_type", int, len(pieces))
    if file.by_ollama and types and (scores := read_by_token(metadata, "scores", float, len(pieces))):
        metadata[PREFIX + "token_type"] = types = list(types)
        for token, piece in enumerate(pieces):
            if scores[token] == 0 and types[token] == NORMAL and GEMMA_WHOLE.fullmatch(piece):
                pieces[token], types[token] = piece.replace("▁", " "), USER_DEFINED
    metadata[PREFIX + "tokens"] = pieces


def _decode_charsmap(metadata: EditedMetadata) -> None:
    """It may be in base64, with a string for each character."""
    if isinstance(stored := metadata.get(CHARSMAP), list) and set(map(type, stored)) == {str}:
        try:
            metadata[CHARSMAP] = list(base64.b64decode("".join(stored), validate=True))
        except ValueError:
            raise BadField(f"{CHARSMAP} is text, and not base64. The file is damaged.") from None


def _mark_padding(metadata: EditedMetadata) -> None:
    """The rows that only pad the model are typed as the user's tokens, which a text could then name."""
    pieces = read_list(metadata, PREFIX + "tokens", str) or []
    types = read_list(metadata, key := PREFIX + "token_type", int) or []
    if "[PAD0]" in pieces:
        first = pieces.index("[PAD0]")
        padding = [f"[PAD{each}]" for each in range(len(pieces) - first)]
        if pieces[first:] == padding and types[first:] == [USER_DEFINED] * len(padding):
            metadata[key] = types[:first] + [UNUSED] * len(padding)
