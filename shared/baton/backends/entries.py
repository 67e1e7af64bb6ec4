"""Which entry of an encoder's tables of positions and token types each row of a step takes."""

from collections.abc import Sequence

import numpy as np

from baton.backends.interface import Floats, Ints, Span
from baton.model.encoder import InputEmbedding


def table_entries(body: InputEmbedding, spans: Sequence[Span], tokens: Ints | Floats) -> Ints:
    """[rows, tables], with the tables in the order of the block's weights. Each span is a whole sequence."""
    counts = np.array([span.count for span in spans], np.int32)
    starts = np.repeat(np.cumsum(counts) - counts, counts)
    positions = np.arange(len(tokens)) - starts
    seconds = np.repeat([span.second_text or span.count for span in spans], counts)
    columns = {"positions": positions, "types": (positions >= seconds) & (body.types > 1)}
    if body.padding_token is not None:
        counted = tokens != body.padding_token
        through = np.cumsum(counted)
        columns["positions"] = (through - (through - counted)[starts]) * counted + body.padding_token
    tables = body.weights()
    return np.array([columns[role] for role in tables], np.int32).reshape(len(tables), len(tokens)).T
