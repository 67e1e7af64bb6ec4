"""Images, as the services speak of them.

A model's processor scales an image, and may cut it up. Each piece is a *tile*: the tower encodes it by
itself, and its rows take the place of a run of the prompt's tokens.
"""

import hashlib
import struct
from array import array
from bisect import bisect_right
from collections.abc import Iterator, Sequence
from typing import Annotated

from pydantic import Field, Strict

from baton.protocol.sampling import BusRecord, Count

CHANNELS = 3

PixelDigest = Annotated[bytes, Strict(), Field(min_length=32, max_length=32)]
Side = Annotated[int, Field(ge=1, lt=2**20)]


class ImageTile(BusRecord):
    """A tile's place in a sequence. Its tokens run through its grid row by row."""

    digest: PixelDigest
    position: Count  # of its first token
    width: Side  # in pixels
    height: Side
    columns: Side  # in tokens
    rows: Side

    @property
    def tokens(self) -> int:
        return self.columns * self.rows

    @property
    def end(self) -> int:
        return self.position + self.tokens

    @property
    def pixel_bytes(self) -> int:
        return self.width * self.height * CHANNELS

    def key(self, scope: str) -> "TileKey":
        return scope, self.digest, self.width, self.height


TileKey = tuple[str, bytes, int, int]  # tiles with one key share an encoding, wherever they stand


def tiles_within(tiles: Sequence[ImageTile], start: int, stop: int) -> Iterator[ImageTile]:
    """Of a sequence's tiles, those with a token at one of the positions `start` to `stop` - 1."""
    for index in range(bisect_right(tiles, start, key=lambda tile: tile.end), len(tiles)):
        if tiles[index].position >= stop:
            return
        yield tiles[index]


def with_digests(tokens: "array[int]", tiles: Sequence[ImageTile]) -> "array[int]":
    """The tokens, with a part of its digest for each one of a tile. It is for hints, which may collide."""
    marked = tokens[:] if tiles else tokens
    for tile in tiles_within(tiles, 0, len(tokens)):
        count = min(tile.end, len(tokens)) - tile.position
        marked[tile.position : tile.end] = array("I", [int.from_bytes(tile.digest[:4]) >> 1]) * count
    return marked


def digest_pixels(width: int, height: int, pixels: bytes) -> bytes:
    """`pixels` is RGB [height, width, 3], a byte each."""
    digest = hashlib.sha256(struct.pack("<II", width, height))
    digest.update(pixels)
    return digest.digest()
