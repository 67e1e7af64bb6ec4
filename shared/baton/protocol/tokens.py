"""Long runs of token ids, as little-endian 32-bit integers. Sending one takes no work for each id."""

from array import array
from collections.abc import Iterable
from typing import Annotated

from pydantic import AfterValidator, Strict

TOKEN_BYTES = 4


def pack(tokens: Iterable[int]) -> bytes:
    return array("I", tokens).tobytes()


def unpack(data: bytes) -> "array[int]":
    return array("I", data)


def _whole(data: bytes) -> bytes:
    if len(data) % TOKEN_BYTES:
        raise ValueError(f"{len(data)} bytes are not a whole number of tokens")
    return data


Packed = Annotated[bytes, Strict(), AfterValidator(_whole)]
