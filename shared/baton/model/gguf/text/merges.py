"""The pairs of pieces that may join, in the order in which they do."""

import math

from baton.model.fields import BadField
from baton.model.gguf.text.keys import PREFIX, Metadata, read_list
from baton.model.gguf.text.tokens import GgufTokens, read_by_token

Merges = list[tuple[str, str]]


def listed_merges(metadata: Metadata, tokens: GgufTokens) -> Merges:
    """Those of the file, less any that can never apply. Of two that are the same, the first counts."""
    key, ids = PREFIX + "merges", tokens.ids
    if (lines := read_list(metadata, key, str)) is None:
        raise BadField.wrong(key, None, "an array of the pairs of tokens that join")
    merges = []
    for line in dict.fromkeys(lines):
        left, _, right = line.partition(" ")
        if left not in ids or right not in ids:
            continue
        if left + right in ids:
            merges.append((left, right))
        elif ids.get((left + right).replace("▁", " ")) not in tokens.matched:  # which is found sooner
            raise BadField(f"{key} has {line[:80]!r}, which makes no token. Convert the model again.")
    return merges


def scored_merges(metadata: Metadata, tokens: GgufTokens) -> Merges:
    """SentencePiece joins the neighbours that spell the piece with the highest score.

    Among equal scores it takes the leftmost pair, which no order of merges can say. For runs of spaces, whose
    scores are equal, the longest left part first comes to the same. Other pieces go by their ids.
    """
    pieces, ids = tokens.pieces, tokens.ids
    scores = read_by_token(metadata, "scores", float, len(pieces)) or [0.0] * len(pieces)
    if any(map(math.isnan, scores)):
        raise BadField(f"{PREFIX}scores has a value that is not a number. The file is damaged.")
    order = sorted(range(len(pieces)), key=scores.__getitem__, reverse=True)
    made = [pieces[token] for token in order if token not in tokens.matched]
    return [
        (left, right)
        for piece in made
        for cut in range(1, len(piece))
        if (left := piece[:cut]) in ids and (right := piece[cut:]) in ids
    ]
