"""The `tokenizer.json` that an older BERT model lacks, from its `vocab.txt`."""

from collections.abc import Mapping
from typing import Any

from baton.model.errors import ModelError
from baton.model.tokenizer.declared import DeclaredTokens
from baton.model.tokenizer.overrides import bert_normalizer
from baton.text.decoding import decode_text

WORD_PIECES, CLASS = "vocab.txt", "BertTokenizer"
ROLES = {role: f"[{role.upper()}]" for role in ("unk", "cls", "sep", "pad", "mask")}


def word_pieces_document(
    data: bytes, config: Mapping[str, Any], declared: DeclaredTokens, where: str
) -> dict[str, Any]:
    """A line's number is its piece's id. Other line breaks than these may be pieces."""
    if (name := str(config.get("tokenizer_class") or CLASS)).removesuffix("Fast") != CLASS:
        raise ModelError(f"{where} is read only for {CLASS}, not {name!r}. Add the model's tokenizer.json.")
    lines = decode_text(data, where).replace("\r\n", "\n").removesuffix("\n").split("\n")
    vocab = {piece: index for index, piece in enumerate(lines)}
    names = {role: declared.names.get(f"{role}_token", usual) for role, usual in ROLES.items()}
    if lacking := [names[role] for role in ("unk", "cls", "sep") if names[role] not in vocab]:
        raise ModelError(f"{where} has no {lacking[0]}, so it is not a BERT vocabulary.")
    flags = dict.fromkeys(("single_word", "lstrip", "rstrip", "normalized"), False) | {"special": True}
    special = [each for each in dict.fromkeys(names.values()) if each in vocab]
    ends = {role: [names[role], vocab[names[role]]] for role in ("cls", "sep")}
    model = {"unk_token": names["unk"], "continuing_subword_prefix": "##", "max_input_chars_per_word": 100}
    return {
        "version": "1.0",
        "added_tokens": [{"id": vocab[each], "content": each, **flags} for each in special],
        "normalizer": bert_normalizer(config),
        "pre_tokenizer": {"type": "BertPreTokenizer"},
        "post_processor": {"type": "BertProcessing", **ends},
        "decoder": {"type": "WordPiece", "prefix": "##", "cleanup": True},
        "model": {"type": "WordPiece", "vocab": vocab, **model},
    }
