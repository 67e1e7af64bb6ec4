"""JSON in and out over HTTP, for any dialect: bounded reading and writing, one parse, and events."""

import asyncio
import json
import socket
from collections.abc import AsyncIterator, Iterator, Mapping
from contextlib import asynccontextmanager, closing, contextmanager, nullcontext, suppress
from typing import Annotated, Any, TypeVar

import orjson
import structlog
from aiohttp import web
from aiohttp.http import HttpProcessingError
from pydantic import BaseModel, BeforeValidator, ConfigDict, ValidationError, model_validator
from pydantic_core import ErrorDetails, from_json

from baton.gateway.access import Key
from baton.gateway.admission import Memory, Place, Queue
from baton.gateway.errors import QUOTE_CHARS, ApiError, quote
from baton.gateway.nodes import MAX_NODES, check_nodes

MAX_BODY_BYTES = 16 * 2**20
MAX_NESTING = 200  # the parser's own
STALL_SECONDS = 30.0  # of silence from a sender, or of a reader that takes nothing
BODY_SECONDS = 300.0
WRITE_BYTES = 2**15
COUNTED_BYTES = 2**18  # a larger write counts against its key's memory until the reader has taken it
BYTES_A_VALUE, BYTES_A_NODE = 40, 120  # once parsed

KEY = web.RequestKey("key", Key)
QUEUE = web.AppKey("queue", Queue)


def _whole(value: object) -> object:
    return int(value) if isinstance(value, float) and value.is_integer() else value


Integer = Annotated[int, BeforeValidator(_whole)]  # JSON does not tell 5.0 from 5


class Body(BaseModel):
    """A JSON object from a client. Types are strict, null means absent, and unknown fields are kept aside."""

    model_config = ConfigDict(strict=True, extra="allow", allow_inf_nan=False)

    @model_validator(mode="before")
    @classmethod
    def _drop_nulls(cls, data: object) -> object:
        if not isinstance(data, dict):
            raise ValueError("Input should be a JSON object")
        return {key: value for key, value in data.items() if value is not None}


B = TypeVar("B", bound=Body)


async def read_body(request: web.Request, schema: type[B], place: Place) -> B:
    """The parsed body. Its bytes are held in the queue from before they are read."""
    too_large = ApiError(
        f"The request body is over the limit of {MAX_BODY_BYTES // 2**20} MiB.",
        status=413,
        code="request_too_large",
    )
    if (request.content_length or 0) > MAX_BODY_BYTES:
        raise too_large
    place.hold(bytes=request.content_length or 0)
    data, weight = bytearray(), Weight()
    now = asyncio.get_running_loop().time
    deadline = now() + BODY_SECONDS
    try:
        async with asyncio.timeout(STALL_SECONDS) as patience:
            async for chunk in request.content.iter_any():
                data += chunk
                if len(data) > MAX_BODY_BYTES:
                    raise too_large
                if len(data) > place.held["bytes"]:  # chunked or compressed
                    place.hold(bytes=len(data) - place.held["bytes"])
                weight.add(chunk)
                patience.reschedule(min(deadline, now() + STALL_SECONDS))
    except TimeoutError:
        message = f"The request body paused for {STALL_SECONDS:g} s, or took over {BODY_SECONDS:g} s in all."
        raise ApiError(message, status=408, code="request_timeout") from None
    except (web.RequestPayloadError, HttpProcessingError, ConnectionError) as error:
        raise ApiError("The request body is cut short, or does not match its Content-Encoding.") from error
    place.keep(weight.bytes)
    value = await place.off_loop(len(data), lambda: parse_json(data))
    if isinstance(value, dict) and isinstance(model := value.get("model"), str):
        structlog.contextvars.bind_contextvars(model=model[:QUOTE_CHARS])
    return await place.off_loop(len(data), lambda: validate(value, schema))


class Weight:
    """At most how much memory some JSON takes once parsed. Marks inside its strings count too."""

    def __init__(self) -> None:
        self._text = self._values = self._nodes = 0

    def add(self, data: bytes) -> None:
        self._text += len(data) * (2 if data.isascii() else 5)
        self._values += data.count(b",")
        self._nodes += data.count(b'"') // 2 + data.count(b"[") + data.count(b"{")

    @property
    def bytes(self) -> int:
        return self._text + BYTES_A_VALUE * self._values + BYTES_A_NODE * min(self._nodes, MAX_NODES)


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


def validate(value: object, schema: type[B]) -> B:
    try:
        return schema.model_validate(value)
    except ValidationError as error:
        raise _explain(error.errors(include_url=False)[0]) from None


def _explain(error: ErrorDetails) -> ApiError:
    param = "".join(f"[{p}]" if isinstance(p, int) else f".{p[:64]}" for p in error["loc"]).lstrip(".")
    subject = f"`{param}`" if param else "The request body"
    if error["type"] == "missing":
        return ApiError(f"{subject} is required.", param=param)
    reason = error["msg"].removeprefix("Value error, ")
    return ApiError(f"{subject} is invalid. {reason}; got {quote(error['input'])}.", param=param or None)


def json_response(body: Any, status: int = 200) -> web.Response:
    return web.Response(body=orjson.dumps(body), status=status, content_type="application/json")


def json_pieces(value: Any) -> Iterator[bytes]:
    """JSON, a little at a time. An iterator in it, or in a dictionary in it, is an array."""
    if isinstance(value, Iterator):
        yield b"["
        for index, item in enumerate(value):
            yield b"," * bool(index)
            yield from json_pieces(item)
        yield b"]"
    elif _is_lazy(value):
        for index, (key, item) in enumerate(value.items()):
            yield b"%b%b:" % (b"," if index else b"{", orjson.dumps(key))
            yield from json_pieces(item)
        yield b"}"
    else:
        yield orjson.dumps(value)


def _is_lazy(value: object) -> bool:
    return any(map(_is_lazy, value.values())) if isinstance(value, dict) else isinstance(value, Iterator)


async def send_json(request: web.Request, body: Any, headers: Mapping[str, str]) -> web.StreamResponse:
    """A reply that is never whole in memory: `body` is as for `json_pieces`, and made as it is taken."""
    response, data = web.StreamResponse(headers=headers), bytearray()
    response.content_type = "application/json"
    with suppress(ConnectionError):
        for piece in json_pieces(body):
            data += piece
            if len(data) >= WRITE_BYTES:
                await response.prepare(request)
                await _write(request, response, bytes(data))
                data.clear()
                await asyncio.sleep(0)  # a quick reader never makes a write wait
        if not response.prepared:
            return web.Response(body=bytes(data), headers=response.headers)
        await _write(request, response, bytes(data), last=True)
    return response


def event(body: Any) -> bytes:
    return b"data: %b\n\n" % orjson.dumps(body)


def open_events(name: str) -> web.StreamResponse:
    return web.StreamResponse(
        headers={
            "Content-Type": "text/event-stream; charset=utf-8",
            "Cache-Control": "no-cache",
            "X-Accel-Buffering": "no",
            "X-Request-Id": name,
        }
    )


async def send(
    request: web.Request, response: web.StreamResponse, data: bytes, *, last: bool = False
) -> None:
    """Write to a prepared response. Raises `ConnectionError` if the reader has gone, or takes nothing.

    Raises an `ApiError`, and writes nothing, if the key has no room in memory for so much.
    """
    if len(data) <= COUNTED_BYTES:
        await _write(request, response, data, last=last)
    else:
        with _kept(request, len(data)):
            await _write(request, response, data, last=last)


@contextmanager
def _kept(request: web.Request, size: int) -> Iterator[None]:
    with closing(Memory(request.app[QUEUE].memory, request[KEY])) as memory:
        memory.keep(size)
        yield


async def _write(
    request: web.Request, response: web.StreamResponse, data: bytes, *, last: bool = False
) -> None:
    for start in range(0, len(data), WRITE_BYTES):
        async with unless_stalled(request):
            await response.write(data[start : start + WRITE_BYTES])
    if last:
        async with unless_stalled(request):
            await response.write_eof()


@asynccontextmanager
async def unless_stalled(request: web.Request) -> AsyncIterator[None]:
    """Around a write. Drops a reader that takes nothing, and raises `ConnectionError`."""
    try:
        async with asyncio.timeout(STALL_SECONDS):
            yield
    except TimeoutError:
        if request.transport:
            request.transport.abort()
        raise ConnectionResetError("the reader takes nothing") from None


async def deliver(request: web.Request, response: web.StreamResponse) -> web.StreamResponse:
    """Send a large reply as a stream is sent, so that a reader who stalls cannot keep it in memory.

    Raises an `ApiError`, and writes nothing, if the key has no room in memory for it.
    """
    body = response.body if isinstance(response, web.Response) else None
    if not isinstance(body, bytes) or len(body) <= WRITE_BYTES or request.method == "HEAD":
        return response
    response = web.StreamResponse(status=response.status, headers=response.headers)
    response.content_length = len(body)
    counted = len(body) > COUNTED_BYTES and KEY in request
    with _kept(request, len(body)) if counted else nullcontext(), suppress(ConnectionError):
        await response.prepare(request)
        await _write(request, response, body, last=True)
    return response


async def limit_unsent(request: web.Request, response: web.StreamResponse) -> None:
    """Keep the kernel from queueing megabytes, behind which a slow reader looks like a stalled one."""
    if request.transport and (connection := request.transport.get_extra_info("socket")):
        with suppress(OSError, AttributeError):  # not every system has the option
            connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_NOTSENT_LOWAT, WRITE_BYTES)
