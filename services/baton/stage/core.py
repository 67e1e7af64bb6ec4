"""One stage's part of a step: rows in, residual out. It decides nothing and remembers nothing but state."""

import numpy as np

from baton.backends.interface import FIRST_SLOT, Floats, Ints, Layers, Span
from baton.protocol.messages import Step
from baton.worker.page_tables import WorkerPageTables


def forward(layers: Layers, tables: WorkerPageTables, step: Step, *, first: bool, carried: int) -> bytes:
    """The residual to hand on. Raises `ValueError` for a step that does not fit the model."""
    tables.apply(step)
    if not step.chunks:
        return b""
    spans: list[Span] = []
    tokens: list[int] = []
    for each in step.chunks:
        pages, window, start = tables[each.slot]
        state = each.state or FIRST_SLOT
        spans.append(Span(each.position, len(each.tokens), pages, each.wanted, window or None, start, state))
        tokens += each.tokens
    inputs: Ints | Floats
    if first:
        inputs = np.array(tokens, np.int32)
    else:
        inputs = np.frombuffer(step.residual, np.float32).reshape(len(tokens), carried).copy()  # writable
    return layers.forward(spans, inputs).tobytes()
