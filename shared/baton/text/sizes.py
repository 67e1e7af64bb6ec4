"""Numbers of bytes, as people read them."""

from pydantic import ByteSize


def size(count: float) -> str:
    return ByteSize(count).human_readable(decimal=True, separator=" ")
