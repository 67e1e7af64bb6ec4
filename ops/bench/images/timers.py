"""One sample of each figure, taken at the client."""

import asyncio
import time
from collections.abc import Sequence
from itertools import pairwise

import aiohttp
import orjson
import uvloop

from baton.protocol.errors import SetupError
from ops.bench.suite.rounds import PAUSE_SECONDS
from ops.bench.suite.servers import Side
from ops.bench.suite.streams import Body, Stream, ask, fresh_salt, random_prompt

REPLY_TOKENS = 16
LEAD_CHUNKS = 16  # of the neighbour, before the other request is sent
NEIGHBOUR_TOKENS = 8000  # it is stopped long before
# The neighbour says one word over and over, so each of its tokens is a chunk.
ONE_WORD = {"1000": 100}


def question(url: str, max_tokens: int = 1) -> Body:
    content = [
        {"type": "image_url", "image_url": {"url": url}},
        {"type": "text", "text": "Describe this image."},
    ]
    return {"messages": [{"role": "user", "content": content}], "temperature": 0, "max_tokens": max_tokens}


def wait_of(stream: Stream) -> float:
    """Seconds from sending to the first token."""
    return stream.arrivals[0] - stream.sent


def answer(side: Side, body: Body) -> Stream:
    async def run() -> Stream:
        async with _connect() as session:
            return await ask(session, side, body)

    time.sleep(PAUSE_SECONDS)
    return uvloop.run(run())


def two_questions(side: Side, url: str) -> tuple[Stream, Stream]:
    """The second sends the whole chat again, with the image's file, as clients do."""
    body = {**question(url, REPLY_TOKENS), **fresh_salt()}
    first = answer(side, body)
    more = [
        {"role": "assistant", "content": first.text},
        {"role": "user", "content": "Which colour is on the left?"},
    ]
    return first, answer(side, {**body, "messages": [*body["messages"], *more], "max_tokens": 1})


def longest_gap(arrivals: Sequence[float], start: float, end: float) -> float:
    """Of the gaps that overlap that time, each in its whole length."""
    if not (arrivals and arrivals[0] <= start and end <= arrivals[-1]):
        raise SetupError("the neighbour was not decoding for the whole of the other request")
    return max(later - earlier for earlier, later in pairwise(arrivals) if later > start and earlier < end)


def gap_beside(side: Side, body: Body) -> float:
    """A neighbour's longest gap in seconds, from when `body` is sent to its first token."""

    async def run() -> float:
        async with _connect() as session:
            neighbour = Stream()
            running = asyncio.create_task(
                ask(session, side, random_prompt(side, 16, NEIGHBOUR_TOKENS, logit_bias=ONE_WORD), neighbour)
            )

            async def reach(chunks: int) -> None:
                while len(neighbour.arrivals) < chunks and not running.done():
                    await asyncio.wait([running], timeout=0.05)

            await reach(LEAD_CHUNKS)
            other = await ask(session, side, body)
            await reach(len(neighbour.arrivals) + 1)
            if not running.cancel():
                running.result()
            await asyncio.wait([running])
            return longest_gap(neighbour.arrivals, other.sent, other.arrivals[0])

    time.sleep(PAUSE_SECONDS)
    return uvloop.run(run())


def _connect() -> aiohttp.ClientSession:
    """The standard library would take long enough over a photo's JSON to show as a gap."""
    return aiohttp.ClientSession(
        json_serialize=lambda body: orjson.dumps(body).decode(), timeout=aiohttp.ClientTimeout(total=600)
    )
