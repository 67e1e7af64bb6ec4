"""The images that a user of `baton chat` names, and a message's content with them.

Within a message, only a path that begins as one does (`/`, `./`, `../`, `~/` or `file://`), ends as an
image's does, and leads to a file stands for an image. Nothing is read until the message is sent.
"""

import base64
import os
import re
import shlex
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from urllib.parse import unquote

from baton.cli.client.http import printable
from baton.cli.client.live import Json
from baton.gateway.images.files import format_of
from baton.gateway.images.spec import MAX_FILE_BYTES, BadImage
from baton.protocol.errors import SetupError

# The kinds that are not read are here too, so that they are refused and not taken for words.
ENDING = r"""\.(?:png|jpe?g|jfif|webp|gif|hei[cf]|avif|jxl|tiff?|bmp)['"]?(?=[.,;:!?)]*(?:\s|\Z))"""
# A terminal puts a dropped file's path right after what has been typed. Paths may overlap, so it looks ahead.
PATH = re.compile(rf"""(?<![^\s?!,(])(?=(['"]?(?:file:/|~|\.\.?)?/.{{0,1024}}?{ENDING}))""", re.IGNORECASE)
NAME = re.compile(rf"""(?<!\S)[^\s'"]{{1,1024}}{ENDING}""", re.IGNORECASE)
FILE_URL = re.compile(r"file://(localhost)?(?=/)", re.IGNORECASE)


@dataclass(frozen=True)
class AttachedImage:
    path: str
    url: str = field(repr=False)  # the file's own bytes

    @classmethod
    def read(cls, path: str) -> "AttachedImage":
        try:
            with open(path, "rb") as file:
                data = file.read(MAX_FILE_BYTES + 1)
            kind = format_of(data).lower()
        except (OSError, ValueError) as error:
            reason = getattr(error, "strerror", error)
            raise SetupError(printable(f"cannot read {path}: {reason}.")) from None
        except BadImage as fault:
            raise SetupError(printable(f"{path} {fault.reason}.")) from None
        return cls(path, f"data:image/{kind};base64,{base64.b64encode(data).decode()}")


@dataclass(frozen=True)
class NamedFile:
    path: str
    start: int  # in the message
    end: int


def expand(word: str) -> str:
    found = FILE_URL.match(word)
    return unquote(word[found.end() :], errors="surrogateescape") if found else os.path.expanduser(word)


def paths_of(typed: str) -> list[str]:
    """One path as it stands, spaces and all, or else any number as a shell would read them."""
    if not os.path.exists(expand(typed)):
        with suppress(ValueError):
            return [expand(word) for word in shlex.split(typed)]
    return [expand(typed)]


def named_files(text: str) -> list[NamedFile]:
    found: list[NamedFile] = []
    for match in PATH.finditer(text):
        if not found or match.start() >= found[-1].end:
            paths = paths_of(match[1])
            if len(paths) == 1 and os.path.isfile(paths[0]):
                found.append(NamedFile(paths[0], *match.span(1)))
    return found


def missed_names(text: str, taken: Sequence[NamedFile]) -> Iterator[str]:
    """Why each word that may have been meant as an image is not one."""
    for match in NAME.finditer(text):
        word = match[0]
        if not any(each.start < match.end() <= each.end for each in taken):
            if os.path.isfile(word):
                yield f"{word} is sent as text. For the image, write ./{word}"
            elif PATH.match(word):
                yield f"{word} is not a file, so it is sent as text"


def read_named(text: str, files: Sequence[NamedFile]) -> list[str | AttachedImage]:
    """The message, with each image in the place of its path."""
    pieces: list[str | AttachedImage] = []
    done = 0
    for each in files:
        pieces += [text[done : each.start].strip(), AttachedImage.read(each.path)]
        done = each.end
    return [*pieces, text[done:].strip() if files else text]


def content_of(pieces: Sequence[str | AttachedImage]) -> str | list[Json]:
    if len(pieces) == 1 and isinstance(pieces[0], str):
        return pieces[0]
    return [
        {"type": "text", "text": each}
        if isinstance(each, str)
        else {"type": "image_url", "image_url": {"url": each.url}}
        for each in pieces
        if each
    ]
