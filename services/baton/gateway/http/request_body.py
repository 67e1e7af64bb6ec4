"""Reading a request's JSON body, within limits on its size, its time and its memory once parsed."""

import asyncio
import json

import structlog
from aiohttp import web
from aiohttp.http import HttpProcessingError
from pydantic_core import from_json

from baton.gateway.access.admission import Reservation
from baton.gateway.access.keys import ApiKey
from baton.gateway.errors import QUOTE_CHARS, ApiError
from baton.gateway.http.base64_strings import Base64Strings
from baton.gateway.json_body import B, validate
from baton.gateway.limits import MAX_NODES, check_nodes

MAX_BODY_BYTES = 96 * 2**20
MAX_TEXT_BYTES = 16 * 2**20  # of what is not an image
MAX_NESTING = 200  # the parser's own
STALL_SECONDS = 30.0  # of silence from a sender
BODY_SECONDS = 300.0
BYTES_A_VALUE, BYTES_A_NODE = 40, 120  # once parsed

KEY = web.RequestKey("key", ApiKey)


async def read_body(request: web.Request, schema: type[B], reservation: Reservation) -> B:
    """The parsed body. Its bytes are held in the queue from before they are read."""
    if (request.content_length or 0) > MAX_BODY_BYTES:
        raise _too_large()
    reservation.hold(bytes=request.content_length or 0)
    data = bytearray()
    now = asyncio.get_running_loop().time
    deadline = now() + BODY_SECONDS
    try:
        async with asyncio.timeout(STALL_SECONDS) as patience:
            async for chunk in request.content.iter_any():
                data += chunk
                if len(data) > MAX_BODY_BYTES:
                    raise _too_large()
                if len(data) > reservation.held["bytes"]:  # chunked or compressed
                    reservation.hold(bytes=len(data) - reservation.held["bytes"])
                patience.reschedule(min(deadline, now() + STALL_SECONDS))
    except TimeoutError:
        message = f"The request body paused for {STALL_SECONDS:g} s, or took over {BODY_SECONDS:g} s in all."
        raise ApiError(message, status=408, code="request_timeout") from None
    except (web.RequestPayloadError, HttpProcessingError, ConnectionError) as error:
        raise ApiError("The request body is cut short, or does not match its Content-Encoding.") from error
    text = await reservation.off_loop(len(data), BodyText, data)
    reservation.keep(text.parsed_size)
    value = await reservation.off_loop(len(data), text.parse)
    if isinstance(value, dict) and isinstance(model := value.get("model"), str):
        structlog.contextvars.bind_contextvars(model=model[:QUOTE_CHARS])
    return await reservation.off_loop(len(data), validate, value, schema)


def _too_large() -> ApiError:
    return ApiError(
        f"The request body is over the limit of {MAX_TEXT_BYTES // 2**20} MiB, or "
        f"{MAX_BODY_BYTES // 2**20} MiB with its images.",
        status=413,
        code="request_too_large",
    )


class BodyText:
    """A body that may hold images. Making it and parsing it both block, and may raise a 413."""

    def __init__(self, data: bytes | bytearray) -> None:
        self._strings = Base64Strings(data, MAX_TEXT_BYTES)
        if len(self._strings.rest) > MAX_TEXT_BYTES:
            raise _too_large()
        size = ParsedSize()
        size.add(self._strings.rest)
        self.parsed_size = size.bytes + 2 * self._strings.chars

    def parse(self) -> object:
        try:
            value = parse_json(self._strings.rest)
        except ApiError as error:
            if self._strings.chars:
                error.message += " Positions do not count the body's strings of base64."
            raise
        if len(self._strings.rest) + self._strings.put_back(value) > MAX_TEXT_BYTES:
            raise _too_large()
        return value


class ParsedSize:
    """At most how much memory some JSON takes once parsed. Marks inside its strings count too."""

    def __init__(self) -> None:
        self._length = self._values = self._nodes = 0
        self._is_wide = False  # one such character makes every one of its string take four bytes

    def add(self, data: bytes | bytearray) -> None:
        self._length += len(data)
        self._is_wide |= not data.isascii() or b"\\u" in data or data.endswith(b"\\")
        self._values += data.count(b",")
        self._nodes += data.count(b'"') // 2 + data.count(b"[") + data.count(b"{")

    @property
    def bytes(self) -> int:
        text = self._length * (5 if self._is_wide else 2)
        return text + BYTES_A_VALUE * self._values + BYTES_A_NODE * min(self._nodes, MAX_NODES)


def parse_json(data: bytes | bytearray) -> object:
    try:
        text = data.decode(json.detect_encoding(data))
        check_nodes([text], "The request body")
        return from_json(text, allow_inf_nan=False)
    except UnicodeDecodeError as error:
        raise ApiError(f"The request body is not valid {error.encoding} at byte {error.start}.") from error
    except ValueError as error:
        if "recursion" in str(error):
            raise ApiError(f"The request body is nested more than {MAX_NESTING} levels deep.") from error
        hint = " A \\u escape must be a whole character or surrogate pair." if "hex" in str(error) else ""
        raise ApiError(f"The request body is not valid JSON: {error}.{hint}") from error
