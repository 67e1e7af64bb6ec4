"""Whether one model can draft for another: every token id must mean the same text to both.

How text is cut into tokens does not matter, since a draft model is only ever given ids.
"""

import re

from baton.host.cache import remembered
from baton.model.checkpoint.base import Checkpoint
from baton.model.checkpoint.reader import open_checkpoint
from baton.model.errors import ModelError
from baton.model.tokenizer.reader import read_pieces

_PADDING = re.compile(r"\[PAD\d+\]|<dummy\d+>")  # what llama.cpp's converters call a row that has no token


def check_draft(target_name: str, draft_name: str, revision: str | None = None) -> None:
    """Raises `ModelError`, naming the first difference. Rows that only pad a vocabulary do not count."""
    checkpoints = open_checkpoint(target_name, revision), open_checkpoint(draft_name)
    if difference := _difference(*checkpoints):
        raise ModelError(
            f"--draft {draft_name} has another tokenizer than {target_name}: {difference}. "
            "Choose a draft model of the same family."
        )


def has_same_tokens(target: Checkpoint, draft: Checkpoint) -> bool:
    """The answer is remembered, since reading two tokenizers can take seconds."""
    key = f"tokens {target.text_digest} {draft.text_digest}"
    return not remembered("digests", key, lambda: {"difference": _difference(target, draft)})["difference"]


def _difference(*checkpoints: Checkpoint) -> str:
    """The first between a target's tokens and a draft model's, or else nothing."""
    target, draft = (read_pieces(each, each.spec.vocab) for each in checkpoints)
    # A GGUF has lost the tokens that are past its model's rows, such as the image token of Gemma 3 1B.
    ends = [each.spec.vocab for each in checkpoints if not each.keeps_all_tokens]
    differing = [
        token
        for token, _ in target.items() ^ draft.items()
        if all(token < end for end in ends) and _meaning(target.get(token)) != _meaning(draft.get(token))
    ]
    if not differing:
        return ""
    first = min(differing)
    ours, theirs = (repr(each[first][:40]) if first in each else "missing" for each in (target, draft))
    return (
        f"token {first} is {theirs} in the draft and {ours} in the model "
        f"(ids that differ: {len(set(differing))})"
    )


def _meaning(piece: str | None) -> str | None:
    """A GGUF writes the spaces of an added token as themselves."""
    return None if piece is None or _PADDING.fullmatch(piece) else piece.replace("▁", " ")
