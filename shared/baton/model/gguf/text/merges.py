"""The pairs of pieces that may join, in the order in which they do. A space parts the two of a pair."""

from collections.abc import Iterable, Sequence

import structlog

from baton.model.fields import BadField
from baton.model.gguf.text.keys import PREFIX, Metadata, read_list
from baton.model.gguf.text.tokens import GgufTokens, read_scores


def listed_merges(metadata: Metadata, tokens: GgufTokens) -> list[str]:
    """Those of the file, less any that can never apply. Of two that are the same, the first counts."""
    key, known = PREFIX + "merges", _joinable(tokens)
    if (lines := read_list(metadata, key, str)) is None:
        raise BadField.wrong(key, None, "an array of the pairs of tokens that join")
    merges = []
    for line in lines if len(set(lines)) == len(lines) else dict.fromkeys(lines):
        left, _, right = line.partition(" ")
        if left not in known or right not in known:
            continue
        if left + right in known:
            merges.append(line)
        elif tokens.ids.get((left + right).replace("▁", " ")) not in tokens.matched:  # which is found sooner
            raise BadField(f"{key} has {line[:80]!r}, which makes no token. Convert the model again.")
    return merges


def scored_merges(metadata: Metadata, tokens: GgufTokens) -> list[str]:
    """SentencePiece joins the neighbours that spell the piece with the highest score.

    Among equal scores it takes the leftmost pair, which no order of merges can say. Runs of spaces often have
    one score, and for them the longest left part first comes to the same. Other pieces go by their ids.
    """
    pieces, known = tokens.pieces, _joinable(tokens)
    scores = read_scores(metadata, tokens)
    order = sorted(range(len(pieces)), key=scores.__getitem__, reverse=True)
    # A token that is matched whole is found before anything joins, unless the text has spaces for its U+2581.
    found = {token for token in tokens.matched if "▁" not in pieces[token]}
    made = [token for token in order if token not in found and len(pieces[token]) > 1]
    runs = {token for token in made if not pieces[token].strip("▁")}
    _warn_of_ties([scores[token] for token in made if token not in runs and pieces[token][:3] != "<0x"])

    def making(some: Iterable[int]) -> list[str]:
        return [
            f"{left} {right}"
            for piece in map(pieces.__getitem__, some)
            for cut in range(1, len(piece))
            if (right := piece[cut:]) in known and (left := piece[:cut]) in known
        ]

    if len(shared := {scores[token] for token in runs}) != 1:
        return making(made)
    (score,) = shared
    return [
        *making(token for token in made if scores[token] >= score and token not in runs),
        *sorted(making(sorted(runs)), key=lambda merge: -merge.index(" ")),
        *making(token for token in made if scores[token] < score),
    ]


def _joinable(tokens: GgufTokens) -> set[str]:
    """No word holds a space as itself."""
    return {piece for piece in tokens.pieces if " " not in piece}


def _warn_of_ties(scores: Sequence[float]) -> None:
    """A model that was converted without its `tokenizer.model` has one score for all its pieces."""
    if 2 * len(set(scores)) < len(scores):
        structlog.get_logger().warning(
            "most of the tokenizer's pieces share a score, so they join in the order of their ids, as in the "
            "original tokenizer; llama.cpp joins them from the left, and gives other tokens"
        )
