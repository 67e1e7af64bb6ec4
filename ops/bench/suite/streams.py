"""Streamed requests on one clock, so that what ran side by side can be compared.

A chunk may hold several tokens, so tokens are counted from the reply's usage. A request that names no
`cache_salt` gets one of its own, and fails if it reuses a prefix all the same.
"""

import asyncio
import random
import time
import uuid
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import aiohttp
import orjson
import uvloop

from baton.cli.bench.load import Workload, request_body
from baton.protocol.errors import SetupError
from ops.bench.suite.servers import Side

Body = Mapping[str, Any]


@dataclass
class Stream:
    """Filled in as the reply arrives."""

    sent: float = 0
    arrivals: list[float] = field(default_factory=list)  # of each chunk with text, or else of the end
    ended: float = 0
    tokens: int = 0
    prompt_tokens: int = 0
    cached_tokens: int = 0
    text: str = ""
    logprobs: list[Any] = field(default_factory=list)  # as each chunk gave them
    tier: str | None = None

    def take(self, event: Body, now: float) -> None:
        self.tier = event.get("service_tier") or self.tier
        if usage := event.get("usage"):
            self.tokens = usage["completion_tokens"]
            self.prompt_tokens = usage.get("prompt_tokens", 0)
            self.cached_tokens = (usage.get("prompt_tokens_details") or {}).get("cached_tokens") or 0
        for choice in event.get("choices") or ():
            delta = choice.get("delta", {})
            text = choice.get("text") or delta.get("content") or delta.get("reasoning_content") or ""
            self.text += text
            if logprobs := choice.get("logprobs"):
                self.logprobs.append(logprobs)
            if choice.get("finish_reason"):
                self.ended = now
            if text or (self.ended and not self.arrivals):
                self.arrivals.append(now)

    def tokens_within(self, start: float, end: float) -> float:
        """The reply's tokens, shared evenly among its chunks."""
        return sum(start < arrival <= end for arrival in self.arrivals) * self.tokens / len(self.arrivals)


def decode_rate(streams: Sequence[Stream]) -> float:
    """Tokens after the first, over the time that they took, of all the streams taken end to end."""
    if any(stream.ended <= stream.arrivals[0] for stream in streams):
        raise SetupError("a whole reply came at once, so it has no decode rate")
    return sum(s.tokens - 1 for s in streams) / sum(s.ended - s.arrivals[0] for s in streams)


def random_prompt(side: Side, prompt_tokens: int, max_tokens: int, **fields: object) -> Body:
    body = request_body(side.target, Workload(1, prompt_tokens, max_tokens), random.Random())
    return {**orjson.loads(body), **fields}


def fresh_salt() -> dict[str, str]:
    return {"cache_salt": uuid.uuid4().hex}


def connect() -> aiohttp.ClientSession:
    return aiohttp.ClientSession(
        connector=aiohttp.TCPConnector(limit=0, force_close=True),
        timeout=aiohttp.ClientTimeout(total=600),
    )


async def ask(session: aiohttp.ClientSession, side: Side, body: Body, into: Stream | None = None) -> Stream:
    stream, path = into or Stream(), "chat/completions" if "messages" in body else "completions"
    fixed = {"model": side.target.model, "stream": True, "stream_options": {"include_usage": True}}
    may_reuse, body = "cache_salt" in body, {**fresh_salt(), **body, **fixed}
    stream.sent = time.perf_counter()
    try:
        async with session.post(f"{side.target.url}/v1/{path}", json=body) as response:
            if response.status != 200:
                raise SetupError(f"{side.name} answered {response.status}: {(await response.text())[:300]}")
            async for line in response.content:
                if line.startswith(b"data: {"):
                    event = orjson.loads(line[6:])
                    if event.get("error"):
                        raise SetupError(f"{side.name} ended a reply with {event['error']}")
                    stream.take(event, time.perf_counter())
    except (aiohttp.ClientError, TimeoutError) as error:
        raise SetupError(f"a request to {side.name} broke: {error!r}") from None
    if not (stream.ended and stream.tokens):
        raise SetupError(f"a reply from {side.name} had no finish_reason or no usage")
    if stream.cached_tokens and not may_reuse:
        raise SetupError(f"{side.name} took {stream.cached_tokens} tokens of a fresh prompt from its cache")
    if body.get("ignore_eos") and stream.tokens != body["max_tokens"]:
        raise SetupError(f"{side.name} made {stream.tokens} tokens of {body['max_tokens']}")
    return stream


def ask_together(side: Side, bodies: Sequence[Body]) -> list[Stream]:
    async def run() -> list[Stream]:
        async with connect() as session:
            return await asyncio.gather(*(ask(session, side, body) for body in bodies))

    return uvloop.run(run())
