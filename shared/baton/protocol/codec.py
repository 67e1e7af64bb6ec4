"""Messages as bytes: the msgpack array `[version, fields]`. Only a stored record spells out its defaults.

`decode` returns a value of the type asked for, with every field checked, or raises `ProtocolError`.
"""

from functools import cache
from typing import Any, TypeVar

import msgpack
from pydantic import ValidationError

from baton.protocol.errors import ProtocolError
from baton.protocol.sampling import BusRecord

VERSION = 8
STORED_VERSION = 1
SMALL_BYTES = 1024

R = TypeVar("R", bound=BusRecord)


class StoredRecord(BusRecord):
    """A record that outlives a release. It has a version of its own, whatever the services speak."""


@cache
def _version(kind: type[BusRecord]) -> int:
    return STORED_VERSION if issubclass(kind, StoredRecord) else VERSION


@cache
def _name(kind: type[BusRecord]) -> Any:
    return kind.__pydantic_fields__["kind"].default


def encode(message: BusRecord, **changes: Any) -> bytes:
    """`changes` replace fields, and must be plain values."""
    kind = type(message)
    version = _version(kind)
    # A worker's caches are cold at each step, so every field that it need not read saves it time.
    fields = kind.__pydantic_serializer__.to_python(message, exclude_defaults=version == VERSION)
    return msgpack.packb((version, {"kind": _name(kind), **fields, **changes}))


def decode(data: bytes, *kinds: type[R]) -> R:
    """The message in `data`, which must be one of `kinds`."""
    fields = _unwrap(data, _version(kinds[0]))
    for kind in kinds:
        if fields.get("kind") == _name(kind):
            try:
                message: R = kind.__pydantic_validator__.validate_python(fields)
            except ValidationError as error:
                first = error.errors(include_input=False)[0]
                path = ".".join(map(str, first["loc"]))
                raise ProtocolError(f"bad {kind.__name__} message: {path}: {first['msg']}") from None
            return message
    raise ProtocolError(f"expected a {' or '.join(kind.__name__ for kind in kinds)} message")


def _unwrap(data: bytes, expected: int) -> dict[str, Any]:
    try:
        if len(data) > SMALL_BYTES:
            # An array is allocated at the length that it claims, so first see that every claim is true.
            walker = msgpack.Unpacker(max_buffer_size=len(data), read_size=len(data))
            walker.feed(data)
            walker.skip()
        envelope = msgpack.unpackb(data, use_list=False)
    except (ValueError, TypeError, OverflowError, msgpack.UnpackException) as error:
        raise ProtocolError(f"not msgpack: {type(error).__name__}") from None
    match envelope:
        case (int(version), _) if version != expected:
            raise ProtocolError(
                f"the peer speaks protocol version {version}, and this build speaks {expected}"
            )
        case (int(), dict(fields)):
            return fields
    raise ProtocolError("not a Baton message")
