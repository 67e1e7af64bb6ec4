"""One stage's part of a step: rows in, residual out. It decides nothing and remembers nothing but state."""

import numpy as np

from baton.backends.interface import FIRST_SLOT, Floats, Ints, Layers, Span
from baton.protocol.messages import Chunk, Step
from baton.stage.pooling import RowGatherer
from baton.stage.tiles import TileEncoder
from baton.worker.page_tables import WorkerPageTables


def span_of(chunk: Chunk, tables: WorkerPageTables) -> Span:
    pages, window, start = tables[chunk.slot]
    return Span(
        chunk.position,
        len(chunk.tokens),
        pages,
        chunk.wanted,
        window or None,
        start,
        chunk.state or FIRST_SLOT,
        second_text=chunk.second,
        images=tables.images.get(chunk.slot, ()),
    )


def forward(
    layers: Layers,
    tables: WorkerPageTables,
    step: Step,
    *,
    first: bool,
    carried: int,
    gatherer: RowGatherer | None = None,
    encoder: TileEncoder | None = None,
) -> bytes:
    """The residual to hand on, or with a `gatherer` the vectors. The first stage has the `encoder`.

    Raises `ValueError` for a step that does not fit the model.
    """
    tables.apply(step)
    if gatherer is not None:
        gatherer.release(step.released)
    if encoder is not None:
        encoder.follow(step)
    if not step.chunks:
        return b""
    spans: list[Span] = []
    tokens: list[int] = []
    for each in step.chunks:
        spans.append(span_of(each, tables))
        tokens += each.tokens
    inputs: Ints | Floats
    if first:
        inputs = np.array(tokens, np.int32)
    else:
        inputs = np.frombuffer(step.residual, np.float32).reshape(len(tokens), carried).copy()  # writable
    image_rows = encoder.rows(step.chunks, tables.images) if encoder and tables.images else None
    rows = layers.forward(spans, inputs, image_rows)
    return rows.tobytes() if gatherer is None else gatherer.vectors(step.chunks, rows)
