"""Writes a reply to a client, with bounds on the memory and time that a slow one holds."""

import asyncio
import socket
from collections.abc import AsyncIterator, Iterator, Mapping
from contextlib import asynccontextmanager, closing, contextmanager, nullcontext, suppress
from typing import Any

import orjson
from aiohttp import web

from baton.gateway.access.admission import AdmissionQueue, MemoryReservation
from baton.gateway.errors import ApiError
from baton.gateway.http.error_log import report
from baton.gateway.http.request_body import KEY

STALL_SECONDS = 30.0  # of a reader that takes nothing
WRITE_BYTES = 2**15
COUNTED_BYTES = 2**18  # a larger write counts against its key's memory until the reader has taken it

QUEUE = web.AppKey("queue", AdmissionQueue)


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
                await _write(request, response, bytes(data), last=False)
                data.clear()
                await asyncio.sleep(0)  # a quick reader never makes a write wait
        if not response.prepared:
            return web.Response(body=bytes(data), headers=response.headers)
        await _write(request, response, bytes(data), last=True)
    return response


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
    with closing(MemoryReservation(request.app[QUEUE].memory, request[KEY])) as memory:
        memory.keep(size)
        yield


async def _write(request: web.Request, response: web.StreamResponse, data: bytes, *, last: bool) -> None:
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
        stalled = f"the reader took nothing for {STALL_SECONDS:g} s"
        report(ApiError(stalled, status=408, code="reader_stalled"), request[KEY])
        raise ConnectionResetError(stalled) from None


async def deliver(
    request: web.Request, response: web.StreamResponse, *, paid: bool = False
) -> web.StreamResponse:
    """Send a large reply as a stream is sent, so that a reader who stalls cannot keep it in memory.

    Raises an `ApiError`, and writes nothing, if it is not `paid` for and the key has no room for it.
    """
    body = response.body if isinstance(response, web.Response) else None
    if not isinstance(body, bytes) or len(body) <= WRITE_BYTES or request.method == "HEAD":
        return response
    response = web.StreamResponse(status=response.status, headers=response.headers)
    response.content_length = len(body)
    counted = len(body) > COUNTED_BYTES and not paid
    with _kept(request, len(body)) if counted else nullcontext(), suppress(ConnectionError):
        await response.prepare(request)
        await _write(request, response, body, last=True)
    return response


async def limit_unsent(request: web.Request, response: web.StreamResponse) -> None:
    """Keep the kernel from queueing megabytes, behind which a slow reader looks like a stalled one."""
    if request.transport and (connection := request.transport.get_extra_info("socket")):
        with suppress(OSError, AttributeError):  # not every system has the option
            connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_NOTSENT_LOWAT, WRITE_BYTES)
