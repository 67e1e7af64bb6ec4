"""The first stage's tiles: pixels as they come, then an encoding under way, and then its rows. No I/O.

The batcher says which tiles are held, and gives a step rows in a tile only once it has heard that the tile
is encoded. So a tower that fails costs no more than the requests that wait for it, and leaves no KV behind.
"""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Protocol

import numpy as np
from numpy.typing import NDArray

from baton.backends.interface import Floats, TileEncoding, Tower
from baton.model.errors import ModelError
from baton.model.vision import TowerSpec
from baton.protocol.images import CHANNELS, ImageTile, TileKey, tiles_within
from baton.protocol.messages import Chunk, Step, TileFault, TowerOrders, TowerReport

REASON_CHARS = 500


def reason_for(error: Exception) -> str:
    return (str(error) if isinstance(error, ModelError) else f"{type(error).__name__}: {error}")[
        :REASON_CHARS
    ]


class TowerSource(Protocol):
    def poll(self, *, may_wait: bool) -> Tower | None:
        """None while it is being loaded. After a `ModelError`, the next call tries again."""


@dataclass(slots=True)
class _StageTile:
    key: TileKey
    tile: ImageTile
    pixels: NDArray[np.uint8] | None  # flat; until the encoding starts
    encoding: TileEncoding | None = None


class TileEncoder:
    """Lives for one epoch."""

    def __init__(self, spec: TowerSpec, source: TowerSource, clock: Callable[[], float]) -> None:
        self._spec, self._source, self._clock = spec, source, clock
        self._tower: Tower | None = None
        self._tiles: dict[int, _StageTile] = {}  # by number
        self._rows: dict[TileKey, Floats] = {}  # of those that are encoded
        self._scopes: dict[int, str] = {}  # by slot, of the sequences that have tiles

    def obey(self, step: Step, orders: TowerOrders) -> Step:
        """The step with a report in place of its orders."""
        began, fault = self._clock(), ""
        if orders.load:
            try:
                self._tower = self._source.poll(may_wait=not (step.chunks or orders.slices))
            except ModelError as error:
                fault = str(error)
        self._store(orders)
        faults: list[TileFault] = []
        pieces = tuple(self._encode(number, stop, faults) for number, stop in orders.pieces)
        report = TowerReport(
            is_loaded=self._tower is not None,
            fault=fault,
            faults=tuple(faults),
            pieces=pieces,
            seconds=self._clock() - began,
        )
        return step.model_copy(update={"tower": None, "encoded": report})

    def follow(self, step: Step) -> None:
        """Take note of the sequences that come and go."""
        for slot in step.released:
            self._scopes.pop(slot, None)
        for admission in step.admitted:
            if admission.images:
                self._scopes[admission.slot] = admission.scope

    def rows(self, chunks: Sequence[Chunk], images: Mapping[int, Sequence[ImageTile]]) -> Floats | None:
        """Those of the chunks' rows that lie in tiles. Raises `ValueError` if one is not encoded."""
        found = []
        for chunk in chunks:
            start, stop = chunk.position, chunk.position + len(chunk.tokens)
            for tile in tiles_within(images.get(chunk.slot, ()), start, stop):
                if (rows := self._rows.get(tile.key(self._scopes[chunk.slot]))) is None:
                    raise ValueError(f"slot {chunk.slot} has rows in a tile that is not encoded")
                found.append(rows[max(0, start - tile.position) : stop - tile.position])
        return np.concatenate(found) if found else None

    def _store(self, orders: TowerOrders) -> None:
        for number in orders.dropped:
            self._rows.pop(self._tiles.pop(number).key, None)
        for each in orders.opened:
            pixels = np.empty(each.tile.pixel_bytes, np.uint8)
            self._tiles[each.number] = _StageTile(each.tile.key(each.scope), each.tile, pixels)
        for part in orders.slices:
            if (held := self._tiles[part.number].pixels) is None:
                raise ValueError(f"tile {part.number} was given pixels after its encoding began")
            held[part.start : part.start + len(part.data)] = np.frombuffer(part.data, np.uint8)

    def _encode(self, number: int, stop: int, faults: list[TileFault]) -> float:
        """Returns the seconds that it took, or 0 for a tile that has failed."""
        own, began = self._tiles[number], self._clock()
        tile, pixels, own.pixels = own.tile, own.pixels, None
        if self._tower is None:
            raise ValueError("a tile is to be encoded before the tower is loaded")
        try:
            if pixels is not None:
                own.encoding = self._tower.start(pixels.reshape(tile.height, tile.width, CHANNELS))
            if own.encoding is None:
                return 0.0
            own.encoding.advance(stop)
            if stop == self._spec.work(tile.width, tile.height):
                self._rows[own.key], own.encoding = own.encoding.rows, None
                if not np.isfinite(self._rows[own.key]).all():
                    faults.append(TileFault(number=number))
        except Exception as error:  # a tower shares no state with the layers, so they can go on
            own.encoding = None
            faults.append(TileFault(number=number, reason=reason_for(error)))
            return 0.0
        return self._clock() - began
