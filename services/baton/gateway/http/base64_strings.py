"""Takes images out of a JSON body before it is parsed, and puts them back afterwards.

The parser holds the GIL from its first byte to its last, and one emoji would make the whole text take four
bytes a character. So each long string that looks like base64 is read in pieces, and a short mark takes its
place. The value that comes of this is the one that the parser would have given.
"""

import json
import re
import secrets
from typing import Any

from pydantic_core import from_json

from baton.gateway.image_input import IMAGE_TYPES

LEAST_BYTES = 4096
PIECE_BYTES = 2**18
ESCAPE_BYTES = 6
LONGEST_PATH = 100

# In valid JSON no closing quote is followed by these, so one that is not escaped opens a string.
_OPENING = re.compile(rb'"(?<!\\")(?:data:|[A-Za-z0-9+/_\\-]{32})')
_VALUE_ENDS = re.compile(rb'"[ \t\r\n]{0,256}[,\]}]')

# Where any dialect has an image: the fields that lead to it, with ! for an object whose type is an image's.
# The same names elsewhere, as in a tool's arguments or a schema, hold text that would be worked on.
_IMAGE_PATH = re.compile(
    r"(\.request)?(\.images|\.messages\.images|\.(messages|input)(\.(content|output|source))*"
    r"!(\.(image|image_url|source))?\.(data|url|image|image_url))"
)


class Base64Strings:
    """`rest` is the text without them. It is not whole if it would be longer than `most` bytes."""

    def __init__(self, data: bytes | bytearray, most: int) -> None:
        self._strings: dict[str, str] = {}  # by their marks
        parts: list[bytes | memoryview] = []
        copied = at = lifted = 0
        view, secret = memoryview(data), secrets.token_hex(8)
        is_utf8 = json.detect_encoding(data).startswith("utf-8")
        while is_utf8 and (opening := _OPENING.search(data, at, most + lifted)):
            start = opening.start() + 1
            if (end := data.find(b'"', start)) < 0:
                break
            at = end + 1
            if (
                end - start >= LEAST_BYTES
                and _VALUE_ENDS.match(data, end)
                and (text := _read(view[start:end]))
            ):
                mark = f"x{secret}{len(self._strings)}"
                self._strings[mark] = text
                parts += [view[copied:start], mark.encode()]
                copied, lifted = end, lifted + end - start - len(mark)
        self.rest = b"".join([*parts, view[copied : most + lifted + 1]]) if parts else data
        self.chars = sum(map(len, self._strings.values()))

    def put_back(self, value: object) -> int:
        """Into what `rest` was parsed as. Gives the characters of those that are in no image's place."""
        others, left = 0, len(self._strings)
        holders: list[tuple[Any, str]] = [(value, "")]
        while holders and left:
            holder, path = holders.pop()
            is_object = isinstance(holder, dict)
            path += "!" * (is_object and holder.get("type") in IMAGE_TYPES)
            for place, item in holder.items() if is_object else enumerate(holder):
                if isinstance(item, dict | list):
                    holders.append((item, _below(path, place)))
                elif isinstance(item, str) and (text := self._strings.get(item)):
                    holder[place], left = text, left - 1
                    others += 0 if _IMAGE_PATH.fullmatch(_below(path, place)) else len(text)
        return others


def _below(path: str, place: str | int) -> str:
    if isinstance(place, int):
        return path
    return f"{path}.{place}" if len(path) + len(place) < LONGEST_PATH and place.isidentifier() else "?"


def _read(inside: memoryview) -> str:
    """A string's text. Empty if it is not ASCII, or not valid: the parser then deals with it."""
    pieces, start = [], 0
    while start < len(inside):
        piece = bytes(inside[start : start + PIECE_BYTES])
        if len(piece) == PIECE_BYTES and (escape := piece.rfind(b"\\", -ESCAPE_BYTES)) >= 0:
            piece = piece[:escape]
        try:
            pieces.append(from_json(b'"%b"' % piece))
        except ValueError:
            return ""
        if not pieces[-1].isascii():
            return ""
        start += len(piece)
    return "".join(pieces)
