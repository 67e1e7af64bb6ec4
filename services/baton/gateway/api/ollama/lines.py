"""Ollama's streams, which have one JSON object on each line."""

from collections.abc import AsyncIterable, Callable, Sequence

import orjson
from aiohttp import web

from baton.gateway.api.ollama.errors import error_body
from baton.gateway.http.events import stream_events
from baton.gateway.json_body import Json

LINES = "application/x-ndjson"


async def stream_lines(
    request: web.Request, name: str, batches: AsyncIterable[Sequence[Json]], filler: Callable[[], Json]
) -> web.StreamResponse:
    """`filler` gives the line that breaks a silence."""
    return await stream_events(
        request,
        name,
        (b"".join(map(_line, batch)) async for batch in batches),
        keep_alive=lambda: _line(filler()),
        failed=lambda error: _line(error_body(error)),
        headers={"Content-Type": LINES},
    )


def _line(body: Json) -> bytes:
    """Python's client splits its lines as `str.splitlines` does, which also breaks at these three."""
    line = orjson.dumps(body, option=orjson.OPT_APPEND_NEWLINE)
    if not line.isascii():
        for code in (0x85, 0x2028, 0x2029):
            line = line.replace(chr(code).encode(), b"\\u%04x" % code)
    return line
