"""Where a step's rows lie in their sequences' tiles, and what follows for rope and for attention.

Each result depends on a row's position and its sequence's tiles alone, and so on no cut into spans.
"""

from bisect import bisect_left
from collections.abc import Iterator, Sequence
from operator import attrgetter

import numpy as np
from numpy.typing import NDArray

from baton.backends.interface import Ints, Span
from baton.model.spec import ModelSpec
from baton.protocol.images import ImageTile

_position = attrgetter("position")


def tiles_in(span: Span) -> Sequence[ImageTile]:
    """Those that hold any of its rows."""
    tiles = span.images
    first = bisect_left(tiles, span.position, key=_position)
    first -= first > 0 and tiles[first - 1].end > span.position
    return tiles[first : bisect_left(tiles, span.position + span.count, key=_position)]


def tile_rows(spans: Sequence[Span]) -> NDArray[np.intp]:
    """The step's rows that lie in tiles, in order."""
    rows: list[int] = []
    start = 0
    for span in spans:
        for tile in tiles_in(span) if span.images else ():
            first, end = max(tile.position - span.position, 0), min(tile.end - span.position, span.count)
            rows += range(start + first, start + end)
        start += span.count
    return np.array(rows, np.intp)


def row_places(spec: ModelSpec, spans: Sequence[Span]) -> Ints | None:
    """[rows, 4]: a row's position on each axis of rope, and the end of what it sees in sliding layers.

    None if the model treats all these rows as it does text alone.
    """
    if not (spec.tile_rules.rope_sections or spec.whole_tiles) or not any(span.images for span in spans):
        return None
    return np.array([place for span in spans for place in _places(spec, span)], np.int32)


def _places(spec: ModelSpec, span: Span) -> Iterator[tuple[int, int, int, int]]:
    """Under M-RoPE a tile's rows share one time, and the tile takes as many positions as its longer side."""
    has_axes = spec.tile_rules.rope_sections is not None
    at, stop, saved = span.position, span.position + span.count, 0
    for tile in span.images:
        if (first := tile.position) >= stop:
            break
        yield from _text_places(range(at, first), saved)
        time, end = first - saved, tile.end
        for position in range(max(at, first), min(end, stop)):
            row, column = divmod(position - first, tile.columns)
            axes = (time, time + row, time + column) if has_axes else (position, position, position)
            yield *axes, end if spec.whole_tiles else position + 1
        at = max(at, end)
        saved += has_axes * (end - first - max(tile.rows, tile.columns))
    yield from _text_places(range(at, stop), saved)


def _text_places(positions: range, saved: int) -> Iterator[tuple[int, int, int, int]]:
    return ((each - saved, each - saved, each - saved, each + 1) for each in positions)
