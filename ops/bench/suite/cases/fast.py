"""Fast mode, with speculation off: one fast stream in a crowd, and a fast first token behind a prefill."""

import asyncio
import random
from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial

import aiohttp
import uvloop

from baton.protocol.errors import SetupError
from ops.bench.suite.models import Model
from ops.bench.suite.results import Result, Series
from ops.bench.suite.rounds import Case, Effort, repeat, shared_cases
from ops.bench.suite.servers import Servers, Side
from ops.bench.suite.streams import Stream, ask, connect, decode_rate, random_prompt

STANDARD_STREAMS, STANDARD_TOKENS = 32, 96
PROMPT_TOKENS, FAST_TOKENS = 16, 128
LEAD_CHUNKS = 24  # of each standard stream before the fast one joins; what is left outlasts it
LONG_PROMPT, SHORT_PROMPT = 4000, 64
GAP_SECONDS = (0.1, 0.9)
IDLE_REQUESTS = 9


@dataclass(frozen=True)
class Rates:
    fast: float
    standard: float  # the mean of the streams, while the fast one decodes
    total: float  # meanwhile, the fast one included
    total_without: float


def rates(fast: Stream, crowd: Sequence[Stream]) -> Rates:
    """Only the time in which every stream of the crowd was decoding counts."""
    opens, closes = max(s.arrivals[0] for s in crowd), min(s.ended for s in crowd)
    if not opens < fast.sent < fast.ended <= closes:
        raise SetupError("the standard streams were not all decoding for the whole of the fast one")

    def crowd_rate(*windows: tuple[float, float]) -> float:
        tokens = sum(stream.tokens_within(*window) for stream in crowd for window in windows)
        return tokens / sum(end - start for start, end in windows)

    own, beside = decode_rate([fast]), crowd_rate((fast.arrivals[0], fast.ended))
    if not beside:
        raise SetupError("the standard streams made no token beside the fast one")
    return Rates(own, beside / len(crowd), own + beside, crowd_rate((opens, fast.sent), (fast.ended, closes)))


async def _fast(session: aiohttp.ClientSession, side: Side, prompt_tokens: int, max_tokens: int) -> Stream:
    stream = await ask(session, side, random_prompt(side, prompt_tokens, max_tokens, service_tier="priority"))
    if stream.tier != "priority":
        raise SetupError(f"a fast request was served in the tier {stream.tier!r}")
    return stream


async def _crowd_round(side: Side) -> tuple[float, Rates]:
    async with connect() as session:
        idle = await _fast(session, side, PROMPT_TOKENS, FAST_TOKENS)
        crowd = [Stream() for _ in range(STANDARD_STREAMS)]
        running = asyncio.gather(
            *(ask(session, side, random_prompt(side, PROMPT_TOKENS, STANDARD_TOKENS), s) for s in crowd)
        )
        while not running.done() and min(len(stream.arrivals) for stream in crowd) < LEAD_CHUNKS:
            await asyncio.wait([running], timeout=0.05)
        fast, _ = await asyncio.gather(_fast(session, side, PROMPT_TOKENS, FAST_TOKENS), running)
        idle_again = await _fast(session, side, PROMPT_TOKENS, FAST_TOKENS)
        return decode_rate([idle, idle_again]), rates(fast, crowd)


def in_a_crowd(servers: Servers, effort: Effort) -> dict[str, Result]:
    side = servers.baton
    rounds = repeat(lambda: uvloop.run(_crowd_round(side)), effort)

    def series(name: str, field: str) -> Series:
        return Series(name, [getattr(found, field) for _, found in rounds], side.flags)

    fast, idle = series("fast", "fast"), Series("idle", [rate for rate, _ in rounds], side.flags)
    standard = series("standard", "standard")
    totals = series("with", "total"), series("without", "total_without")
    row = partial(Result, "fast", servers.model.title)
    return {
        "fast-standard": row("A fast stream against a standard one", "tokens/s", fast, standard),
        "fast-idle": row("The fast stream against an idle server", "tokens/s", fast, idle),
        "fast-total": row("Total throughput against no fast stream", "tokens/s", *totals),
    }


async def _first_token_ms(session: aiohttp.ClientSession, side: Side) -> float:
    stream = await _fast(session, side, SHORT_PROMPT, 1)
    return 1000 * (stream.arrivals[0] - stream.sent)


async def _idle_waits(side: Side) -> list[float]:
    async with connect() as session:
        await _first_token_ms(session, side)  # warms up
        return [await _first_token_ms(session, side) for _ in range(IDLE_REQUESTS)]


async def _waits_behind_prefill(side: Side, chance: random.Random) -> list[float]:
    async with connect() as session:
        prefill, waits = asyncio.create_task(ask(session, side, random_prompt(side, LONG_PROMPT, 1))), []
        while True:
            await asyncio.wait([prefill], timeout=chance.uniform(*GAP_SECONDS))
            if prefill.done():
                prefill.result()
                return waits
            waits.append(await _first_token_ms(session, side))


def first_token(servers: Servers, effort: Effort) -> Result:
    side, chance = servers.baton, random.Random(0)
    idle = Series("idle", uvloop.run(_idle_waits(side)), side.flags)
    rounds = repeat(lambda: uvloop.run(_waits_behind_prefill(side, chance)), effort)
    if not (waits := [wait for own in rounds for wait in own]):
        raise SetupError("every prefill ended before a fast request was sent")
    note = f"worst of {len(waits)}: {max(waits):.0f} ms, {max(waits) / idle.value:.1f}×"
    title, behind = "First token behind a prefill, against idle", Series("behind", waits, side.flags)
    return Result("fast", servers.model.title, title, "ms", behind, idle, {"note": note})


def crowd_cases(model: Model) -> list[Case]:
    return shared_cases(model, ["fast-standard", "fast-idle", "fast-total"], in_a_crowd, needs_peer=False)
