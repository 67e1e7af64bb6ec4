"""Images, as the services speak of them.

A model's processor scales an image, and may cut it up. Each piece is a *tile*: the tower encodes it by
itself, and its rows take the place of a run of the prompt's tokens.
"""

import hashlib
import struct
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


def digest_pixels(width: int, height: int, pixels: bytes) -> bytes:
    """`pixels` is RGB [height, width, 3], a byte each."""
    digest = hashlib.sha256(struct.pack("<II", width, height))
    digest.update(pixels)
    return digest.digest()
