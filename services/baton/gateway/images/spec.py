"""The limits on images, and what the gateway and a decoder's process say to each other.

A message is a line of JSON, and then as many bytes as the line says.
"""

from typing import NamedTuple, NotRequired, TypedDict

MAX_IMAGES = 1024  # in a request
MAX_REQUEST_PIXELS = 4_000_000_000
MAX_FILE_BYTES = 64 * 2**20
MAX_SIDE = 65_535
MAX_PIXELS = 68_000_000  # that are decoded
MAX_JPEG_PIXELS = 4 * MAX_PIXELS  # one that is past `MAX_PIXELS` is decoded at half its width and height
SECONDS = 20  # of CPU, for one image
MEMORY = 2**31

Size = tuple[int, int]  # width and height
Box = tuple[int, int, int, int]  # left, top, right and bottom


class Cuts(NamedTuple):
    """How an upright image becomes tiles. It is scaled to each of `sizes` in turn."""

    resample: int  # one of Pillow's filters
    sizes: tuple[Size, ...]
    tiles: tuple[tuple[Box, Size], ...]  # a part of the result, and the size to which that part is scaled


class DecoderJob(TypedDict):
    """The image follows."""

    length: int
    is_text: bool  # base64 or a data URL, and not the file itself
    cuts: Cuts | None  # None: only measure it


class DecoderReply(TypedDict):
    """Each tile's pixels follow."""

    lengths: list[int]
    size: NotRequired[Size]  # when upright
    fault: NotRequired[tuple[str, str]]  # the arguments of a `BadImage`


class BadImage(Exception):
    """`reason` is the rest of a sentence that begins with the image's name."""

    def __init__(self, reason: str, code: str = "invalid_image") -> None:
        super().__init__(reason)
        self.reason, self.code = reason, code


TOO_LARGE = "image_too_large"
TOO_LONG = f"is over the limit of {MAX_FILE_BYTES >> 20} MiB for a file. Scale it down", TOO_LARGE
TOO_COSTLY = f"could not be decoded in {SECONDS} s and {MEMORY >> 30} GiB. Scale it down", TOO_LARGE
