"""The tiles that the first stage holds: their pixels, their encodings under way, and their rows.

- A tile is known by its scope and digest, so sequences that show one image share its encoding.
- A tile takes all the room that it will need when it is opened, and less once it is encoded. Any one tile
  fits, so whichever comes first can finish.
- Nothing is pinned. Before each step, the tiles that are wanted are *kept* anew, and the others stay as far
  as there is room, the most recently wanted first. Steps reach the stage in order, so a tile can be dropped
  while a step that reads it is in flight.
"""

import sys
from collections import deque
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from itertools import count

from baton.model.vision import TowerSpec
from baton.protocol.images import ImageTile, TileKey, tiles_within
from baton.protocol.messages import PixelSlice, TileOpening

MIB = 2**20
FEW_ROWS = 32  # before a tile that is on its way, so many are not worth reading the weights for


def size_class(tile: ImageTile) -> int:
    """Tiles of one class are within twice each other's tokens."""
    return tile.tokens.bit_length()


@dataclass(frozen=True)
class TowerLimits:
    spec: TowerSpec
    context: int  # of a sequence with images
    whole_tiles: bool = False  # a chunk may start inside a tile, but not end there
    free: int = sys.maxsize  # bytes that the first stage has for tiles
    most_free: int = sys.maxsize  # and that it could have in another epoch
    slice_stops: tuple[int, ...] = ()  # where a slice of the layers may end; the last is their number
    least_spare: int = 256 * MIB
    cached_bytes: int = 128 * MIB  # of the encoded tiles that nobody wants now. The latest may pass it
    least_bytes: int = MIB // 16  # that a tile counts as, which bounds their number
    ahead_bytes: int = 4 * MIB  # of a tenant's waiting pixels, in each size class. The last tile may pass it
    moving_bytes: int = 4 * MIB  # of one tile's pixels between gateway and stage, and of all in one step

    @cached_property
    def largest(self) -> int:
        """The bytes of the largest encoding that the tower and the context allow."""
        return max(self.least_bytes, self._token_bytes * min(self.spec.max_tokens, self.context))

    @cached_property
    def room(self) -> int:
        """In bytes: for the largest encoding, and for small ones to pass it."""
        return min(self.free, self.largest + max(self.largest // 4, self.least_spare))

    @property
    def most_tokens(self) -> int:
        """Of a tile that the free bytes hold."""
        return min(self.spec.max_tokens, self.free // self._token_bytes) * (self.free >= self.least_bytes)

    @property
    def _token_bytes(self) -> int:
        return self.spec.encoding_bytes(self.spec.token_side, self.spec.token_side)

    def encoding_bytes(self, tile: ImageTile) -> int:
        return max(self.least_bytes, self.spec.encoding_bytes(tile.width, tile.height))

    def row_bytes(self, tile: ImageTile) -> int:
        return max(self.least_bytes, 4 * tile.tokens * self.spec.merger.outputs)


@dataclass(eq=False, slots=True)
class HeldTile:
    number: int
    key: TileKey
    tile: ImageTile
    size: int  # bytes
    work: int  # tower rows
    received: int = 0  # bytes of its pixels
    slices: deque[PixelSlice] = field(default_factory=deque)  # of those, that no step has taken
    forwarded: int = 0
    asked: dict[str, tuple[int, int]] = field(default_factory=dict)  # by gateway: a ticket, and how far
    scheduled: int = 0  # tower rows that have been given to steps
    is_encoded: bool = False  # the stage has said so

    @property
    def is_scheduled(self) -> bool:
        return self.scheduled == self.work

    @property
    def has_work(self) -> bool:
        return self.forwarded == self.tile.pixel_bytes and not self.is_scheduled


class TileCache:
    def __init__(self, limits: TowerLimits) -> None:
        self.limits = limits
        self.by_key: dict[TileKey, HeldTile] = {}  # least recently wanted first
        self.by_number: dict[int, HeldTile] = {}
        self.is_loaded = False  # the tower
        # What the first stage has yet to be told. The caller empties them.
        self.opened: list[TileOpening] = []
        self.dropped: list[int] = []
        self._numbers = count()

    def want(self, scope: str, tile: ImageTile) -> HeldTile:
        key, limits = tile.key(scope), self.limits
        if (held := self.by_key.pop(key, None)) is None:
            work = limits.spec.work(tile.width, tile.height)
            held = HeldTile(next(self._numbers), key, tile, limits.encoding_bytes(tile), work)
            self.by_number[held.number] = held
            self.opened.append(TileOpening(number=held.number, scope=scope, tile=tile))
        self.by_key[key] = held
        return held

    def trim(self, kept: Collection[HeldTile], awaited: Collection[HeldTile]) -> None:
        """Drop what there is no room for beside `kept`. Sequences will come back for the `awaited` tiles."""
        limits, cached, has_abandoned = self.limits, 0, False
        room = limits.room - sum(each.size for each in kept)
        for held in [each for each in reversed(self.by_key.values()) if each not in kept]:
            if held.is_scheduled:
                stays = not cached or cached + held.size <= limits.cached_bytes
                cached += held.size
            elif not (stays := held in awaited) and held.scheduled:
                # One that was cancelled half way, since a message that is being typed comes again at once.
                stays, has_abandoned = not has_abandoned and held.size <= limits.least_spare, True
            if stays and held.size <= room:
                room -= held.size
            else:
                self.drop(held)

    def drop(self, held: HeldTile) -> None:
        del self.by_key[held.key], self.by_number[held.number]
        self.dropped.append(held.number)

    def receive(self, part: PixelSlice) -> None:
        """Take the bytes that were asked for and come next. A slice may be late, or come twice."""
        if held := self.by_number.get(part.number):
            most = min(held.tile.pixel_bytes, held.forwarded + self.limits.moving_bytes)
            if part.start <= held.received < min(most, part.start + len(part.data)):
                data = part.data[held.received - part.start : most - part.start]
                held.slices.append(PixelSlice(number=part.number, start=held.received, data=data))
                held.received += len(data)


class TileTable:
    """One sequence's tiles."""

    def __init__(self, cache: TileCache, scope: str, tiles: Sequence[ImageTile], horizon: int) -> None:
        """A tile is wanted from `horizon` rows before its first, which is no less than a step has."""
        self._cache, self._scope, self._tiles, self._horizon = cache, scope, tiles, horizon
        self.kept: list[HeldTile] = []  # for it, in the step that is being made

    @property
    def next_work(self) -> ImageTile | None:
        """The tile that the tower can go on with."""
        return (
            next((each.tile for each in self.kept if each.has_work), None) if self._cache.is_loaded else None
        )

    def upcoming(self, position: int) -> Iterator[tuple[ImageTile, HeldTile | None]]:
        for tile in tiles_within(self._tiles, position, position + self._horizon):
            yield tile, self._cache.by_key.get(tile.key(self._scope))

    def rows_ahead(self, position: int) -> int:
        """From `position` to the first row in a tile that is not encoded."""
        return self._first_missing(position)[0]

    def must_wait(self, position: int) -> bool:
        """Whether a step has nothing to do for it."""
        if self.next_work:
            return False
        rows, held = self._first_missing(position)
        return rows < (FEW_ROWS if held in self.kept else 1)

    def unbroken(self, end: int) -> ImageTile | None:
        """The tile that a chunk would break if it ended at `end`, where none may."""
        tiles = tiles_within(self._tiles, end, end) if self._cache.limits.whole_tiles else iter(())
        return next(tiles, None)

    def _first_missing(self, position: int) -> tuple[int, HeldTile | None]:
        for tile, held in self.upcoming(position):
            if not (held and held.is_encoded):
                return max(0, tile.position - position), held
        return sys.maxsize, None
