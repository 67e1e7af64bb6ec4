"""Sends what neighbouring sequences in a message have in common once.

On the wire, `tokens`, `prediction` or `images` that equal those of the sequence before are nil. A `sampling`
that differs from the one before only in `choice` and `max_tokens` is those two numbers. The receiver's
sequences then share one copy, so a message costs as much to hold as to send.
"""

from collections.abc import Sequence
from typing import Annotated, Any, TypeVar

from pydantic import BeforeValidator, PlainSerializer, TypeAdapter

from baton.protocol.images import ImageTile
from baton.protocol.sampling import BusRecord, Count, Many, Sampling
from baton.protocol.tokens import TOKEN_BYTES, Packed

RUNS = ("tokens", "prediction", "images")
TILE_COST = 16  # in tokens
OWN = ("choice", "max_tokens")
COMMON = tuple(name for name in Sampling.model_fields if name not in OWN)

_read_own = TypeAdapter(tuple[Count, Count]).validate_python
_read_tiles = TypeAdapter(Many[ImageTile]).validate_python


class SequenceRecord(BusRecord):
    """A sequence, with all that its next token depends on."""

    sampling: Sampling
    tokens: Packed  # the prompt, then whatever has been generated
    prompt_length: Count
    prediction: Packed = b""  # what the client expects the output to be
    images: Many[ImageTile] = ()  # the tiles of its prompt, in order

    @property
    def cost(self) -> int:
        """In tokens."""
        tokens = (len(self.tokens) + len(self.prediction)) // TOKEN_BYTES
        return tokens + self.sampling.cost + TILE_COST * len(self.images)


def _common(sampling: Sampling) -> list[object]:
    return [getattr(sampling, name) for name in COMMON]


def _shorten(sequences: Sequence[SequenceRecord]) -> list[dict[str, Any]]:
    rows = []
    for index, sequence in enumerate(sequences):
        short: dict[str, Any] = {}
        if index:
            before = sequences[index - 1]
            short = {name: None for name in RUNS if getattr(sequence, name) == getattr(before, name)}
            if _common(sequence.sampling) == _common(before.sampling):
                short["sampling"] = [getattr(sequence.sampling, name) for name in OWN]
        rows.append(sequence.model_dump(exclude=set(short)) | short)
    return rows


def _restore(rows: object) -> object:
    """Whatever else is wrong with a row is left for its class to find."""
    if not isinstance(rows, tuple | list) or not all(isinstance(row, dict) for row in rows):
        return rows
    whole: list[dict[str, Any]] = []
    for row in rows:
        before, sampling = whole[-1] if whole else {}, row.get("sampling")
        if before and isinstance(sampling, tuple | list):
            sampling = before["sampling"].model_copy(update=dict(zip(OWN, _read_own(sampling), strict=True)))
        runs = {name: before.get(name) for name in RUNS if row.get(name, b"") is None}
        if row.get("images"):
            runs["images"] = _read_tiles(row["images"])
        whole.append(row | runs | {"sampling": Sampling.model_validate(sampling)})
    return whole


S = TypeVar("S", bound=SequenceRecord)
Sharing = Annotated[Many[S], BeforeValidator(_restore), PlainSerializer(_shorten)]
