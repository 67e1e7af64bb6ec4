"""An image that has been measured, and then one that has been read.

`parts` is what takes the place of the one placeholder that a chat template writes for the image.
"""

from collections.abc import Awaitable, Callable, Sequence
from dataclasses import dataclass, field
from functools import partial

from baton.gateway.access.keys import ApiKey
from baton.gateway.image_input import ImageInput
from baton.gateway.images.layout import ImageLayout, TileShape
from baton.protocol.images import ImageTile


@dataclass(frozen=True, slots=True)
class ImageFile:
    """A file as one scope knows it."""

    input: ImageInput  # never a URL, but what was fetched from it
    key: ApiKey
    scope: str
    digest: bytes  # of its source


@dataclass(frozen=True, slots=True)
class MeasuredImage:
    file: ImageFile
    layout: ImageLayout

    @property
    def input(self) -> ImageInput:
        return self.file.input

    @property
    def parts(self) -> tuple[str | TileShape, ...]:
        return self.layout.parts

    @property
    def tokens(self) -> int:
        """Those of its tiles, without the texts around them."""
        return sum(part.tokens for part in self.parts if isinstance(part, TileShape))


@dataclass(frozen=True, slots=True)
class ReadTile(TileShape):
    digest: bytes
    pixels: Callable[[], Awaitable[bytes]] = field(compare=False)  # makes them again if they were dropped

    def at(self, position: int) -> ImageTile:
        sizes = {"width": self.width, "height": self.height, "columns": self.columns, "rows": self.rows}
        return ImageTile(digest=self.digest, position=position, **sizes)


@dataclass(frozen=True, slots=True)
class ReadImage:
    input: ImageInput  # never a URL, but what was fetched from it
    parts: tuple[str | ReadTile, ...]

    @classmethod
    def of(
        cls,
        image: ImageInput,
        layout: ImageLayout,
        digests: Sequence[bytes],
        pixels: Callable[[int], Awaitable[bytes]],
    ) -> "ReadImage":
        """`digests` and `pixels` go by a tile's number."""
        numbered = enumerate(digests)

        def read(shape: TileShape) -> ReadTile:
            index, digest = next(numbered)
            return ReadTile(
                shape.width, shape.height, shape.columns, shape.rows, digest, partial(pixels, index)
            )

        return cls(image, tuple(part if isinstance(part, str) else read(part) for part in layout.parts))

    @property
    def tiles(self) -> list[ReadTile]:
        return [part for part in self.parts if isinstance(part, ReadTile)]
