"""What is saved by paying for a context once: the prefix cache, shared pages, drafts and sparse attention.

A case fails if reuse changes an output, or if a side found more or less in the cache than it is meant to.
"""

import asyncio
import time
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor, wait
from dataclasses import dataclass
from functools import partial
from itertools import pairwise
from statistics import median

import uvloop
from tokenizers import Tokenizer

from baton.cli.client.live import LiveClient
from baton.cli.config.settings import ClientSettings
from baton.model.checkpoint.reader import open_checkpoint
from baton.model.spec import PAGE_TOKENS
from baton.protocol.errors import SetupError
from ops.bench.suite.cases import prompts
from ops.bench.suite.models import Model
from ops.bench.suite.results import Result, Series
from ops.bench.suite.rounds import PAUSE_SECONDS, Case, Effort, alternate, repeat, shared_cases
from ops.bench.suite.servers import STATUS_SECONDS, Servers, Side
from ops.bench.suite.streams import Body, Stream, ask_together, decode_rate, fresh_salt, random_prompt

OWN_TOKENS = PAGE_TOKENS  # after the prefix. They fill the prompt's last page, which is never reused
AT_ONCE, STREAMS = 8, 16
OPENING = {"role": "system", "content": prompts.SYSTEM}


@dataclass(frozen=True)
class Sizes:
    """In tokens, unless named otherwise. Prefixes are whole pages."""

    prefix: int = 2000
    shared_prefix: int = 4000
    reply: int = 64
    turns: int = len(prompts.TURNS)
    chat_reply: int = 80
    message: int = 300
    typing_seconds: float = 10
    sparse_context: int = 7000
    sparse_budget: int = 1024


def check_same(ours: Sequence[Stream], plain: Sequence[Stream]) -> None:
    for one, other in zip(ours, plain, strict=True):
        if (said := (one.text, one.tokens, one.logprobs)) != (
            due := (other.text, other.tokens, other.logprobs)
        ):
            raise SetupError(f"reuse changed an output: {said}, not {due}")


def _ask(side: Side, bodies: Sequence[Body], cached: int | None = None) -> list[Stream]:
    time.sleep(PAUSE_SECONDS)
    streams = ask_together(side, bodies)
    if cached is not None and (found := {stream.cached_tokens for stream in streams}) != {cached}:
        raise SetupError(f"{side.name} had {sorted(found)} tokens cached, where {cached} were due")
    return streams


def _on_one_prefix(side: Side, prefix: int, count: int, max_tokens: int, **fields: object) -> list[Body]:
    shared = random_prompt(side, prefix, max_tokens)["prompt"]
    bodies = [random_prompt(side, OWN_TOKENS, max_tokens, seed=seed, **fields) for seed in range(count)]
    return [{**body, "prompt": shared + body["prompt"]} for body in bodies]


def _salted(bodies: Sequence[Body]) -> list[Body]:
    """In one new scope."""
    salt = fresh_salt()
    return [{**body, **salt} for body in bodies]


def first_tokens_ms(streams: Sequence[Stream]) -> float:
    return 1000 * (max(stream.arrivals[0] for stream in streams) - min(stream.sent for stream in streams))


def _series(side: Side, names: Sequence[str], rounds: Sequence[Sequence[float]]) -> list[Series]:
    columns = zip(*rounds, strict=True)
    return [Series(name, list(own), side.flags) for name, own in zip(names, columns, strict=True)]


def cached_prefix(sizes: Sizes, servers: Servers, effort: Effort) -> Result:
    side = servers.baton

    def one_round() -> tuple[float, float]:
        bodies = _salted(_on_one_prefix(side, sizes.prefix, 1, 1, logprobs=5))
        cold, cached = _ask(side, bodies, 0), _ask(side, bodies, sizes.prefix)
        check_same(cached, cold)
        return first_tokens_ms(cold), first_tokens_ms(cached)

    sides = _series(side, ["cold", "cached"], repeat(one_round, effort))
    title = f"First token after a {sizes.prefix:,}-token prefix, cold against cached"
    return Result("reuse", servers.model.title, title, "ms", *sides)


def reused(turns: Sequence[Stream]) -> list[tuple[int, int]]:
    """For each turn but the first: its cached tokens, and all the tokens of the turn before."""
    return [(now.cached_tokens, last.prompt_tokens + last.tokens) for last, now in pairwise(turns)]


def chat(sizes: Sizes, servers: Servers, _: Effort) -> dict[str, Result]:
    """One round, since it counts tokens and is greedy."""
    side, salt, messages, turns = servers.baton, fresh_salt(), [OPENING], []
    for question in prompts.TURNS[: sizes.turns]:
        messages = [*messages, {"role": "user", "content": question}]
        body = {"messages": messages, "temperature": 0, "max_tokens": sizes.chat_reply}
        turns += ask_together(side, [body | salt])
        messages = [*messages, {"role": "assistant", "content": turns[-1].text}]
    check_same(turns[-1:], _ask(side, [body], 0))
    pairs = reused(turns)
    worst = min(pairs, key=lambda pair: pair[0] / pair[1])

    def row(title: str, cached: int, before: int, note: str) -> Result:
        sides = _series(side, ["reused", "the turn before"], [(cached, before)])
        details = {"note": f"{cached / before:.1%}{note}", "turns": pairs}
        title = f"A {sizes.turns}-turn chat, reused against the turn before: {title}"
        return Result("reuse", servers.model.title, title, "tokens", *sides, details=details)

    note = f" in turn {pairs.index(worst) + 2}"
    return {
        "reuse-chat": row("all turns", *map(sum, zip(*pairs, strict=True)), ""),
        "reuse-chat-worst": row("the worst turn", *worst, note),
    }


def fan_out(sizes: Sizes, servers: Servers, effort: Effort) -> Result:
    side = servers.baton
    bodies = _on_one_prefix(side, sizes.prefix, AT_ONCE, 1, logprobs=5)
    timers = [lambda: _ask(side, _salted(bodies)), lambda: _ask(side, bodies[-1:], 0)]
    rounds = list(zip(*alternate(timers, effort), strict=True))
    for together, alone in rounds:
        check_same(together[-1:], alone)
        if min(stream.cached_tokens for stream in together) >= sizes.prefix:
            raise SetupError("the prefix was in the cache already")
    sides = _series(side, [f"{AT_ONCE} at once", "one"], [list(map(first_tokens_ms, r)) for r in rounds])
    title = f"First tokens on one cold {sizes.prefix:,}-token prefix, {AT_ONCE} at once against one"
    return Result("reuse", servers.model.title, title, "ms", *sides)


def crowd_rate(streams: Sequence[Stream]) -> float:
    """Tokens/s in total, over the time in which every stream was decoding."""
    opens, closes = max(s.arrivals[0] for s in streams), min(s.ended for s in streams)
    if closes <= opens:
        raise SetupError("the streams never all decoded at once")
    return sum(stream.tokens_within(opens, closes) for stream in streams) / (closes - opens)


def _with_peak_pages(side: Side, bodies: Sequence[Body], cached: int) -> tuple[list[Stream], int]:
    time.sleep(STATUS_SECONDS)  # or the pages of the side before would be counted
    with ThreadPoolExecutor(1) as pool:
        running, peak = pool.submit(_ask, side, bodies, cached), 0
        while not wait([running], STATUS_SECONDS / 3).done:
            peak = max(peak, sum(pipeline["pages_used"] for pipeline in side.pipelines()))
        streams = running.result()
    if peak * PAGE_TOKENS < cached + len(bodies) * OWN_TOKENS:
        raise SetupError("the streams ended before /v1/mesh showed their pages")
    return streams, peak


def shared_streams(sizes: Sizes, servers: Servers, effort: Effort) -> dict[str, Result]:
    side, prefix = servers.baton, sizes.shared_prefix
    needed = (STREAMS + 2) * (prefix + OWN_TOKENS + sizes.reply)
    if (room := side.pipelines()[0]["pages"] * PAGE_TOKENS) < needed:
        raise SetupError(f"this case needs a KV cache of {needed:,} tokens, and the server's holds {room:,}")
    bodies = _on_one_prefix(side, prefix, STREAMS, sizes.reply)
    arms = [_salted(bodies), [{**body, **fresh_salt()} for body in bodies]]
    for arm in arms:
        ask_together(side, [{**body, "max_tokens": 1} for body in arm])
    timers = [partial(_with_peak_pages, side, arm, prefix) for arm in arms]
    rounds = list(zip(*alternate(timers, effort), strict=True))
    for (shared, _), (apart, _) in rounds:
        check_same(shared, apart)
    rates = _series(side, ["shared", "apart"], [[crowd_rate(streams) for streams, _ in r] for r in rounds])
    pages = _series(side, ["shared", "apart"], [[peak for _, peak in r] for r in rounds])
    row = partial(Result, "reuse", servers.model.title)
    title = f"{STREAMS} streams on a {prefix:,}-token prefix, shared against apart"
    return {
        "reuse-shared": row(f"{title}: decode", "tokens/s", *rates),
        "reuse-shared-pages": row(f"{title}: pages", "pages", *pages),
    }


async def _submit(side: Side, message: str, typing_seconds: float) -> Stream:
    """Types the message at an even pace and then submits it; given no time, only submits it."""
    options = {"model": side.target.model, "temperature": 0, "max_tokens": 1, **fresh_salt()}
    options |= {
        "logprobs": True,
        "top_logprobs": 5,
        "stream": True,
        "stream_options": {"include_usage": True},
    }

    def request(text: str) -> dict[str, object]:
        return {**options, "messages": [OPENING, {"role": "user", "content": text}]}

    live, stream = LiveClient(ClientSettings(url=side.target.url, api_key=None)), Stream()
    try:
        await live.submit(request("Hello"), lambda _: None)  # opens the socket, and caches the system message
        await asyncio.sleep(PAUSE_SECONDS)
        start = time.perf_counter()
        for typed in range(1, len(message) + 1) if typing_seconds else ():
            await asyncio.sleep(start + typing_seconds * typed / len(message) - time.perf_counter())
            live.draft(request(message[:typed]))
        stream.sent = time.perf_counter()
        await live.submit(request(message), lambda chunk: stream.take(chunk, time.perf_counter()))
    finally:
        await live.close()
    return stream


def typing(sizes: Sizes, servers: Servers, effort: Effort) -> Result:
    side = servers.baton
    tokenizer = Tokenizer.from_file(str(open_checkpoint(servers.model.checkpoint).file("tokenizer.json")))
    _, end = tokenizer.encode(prompts.LETTER, add_special_tokens=False).offsets[sizes.message - 1]

    def timer(typing_seconds: float) -> Stream:
        return uvloop.run(_submit(side, prompts.LETTER[:end], typing_seconds))

    whole, typed = alternate([partial(timer, 0), partial(timer, sizes.typing_seconds)], effort)
    check_same(typed, whole)
    waits = [[first_tokens_ms([stream]) for stream in pair] for pair in zip(whole, typed, strict=True)]
    left = [median(s.prompt_tokens - s.cached_tokens for s in streams) for streams in (whole, typed)]
    details = {"note": "{:.0f} against {:.0f} tokens left to compute".format(*left)}
    title = (
        f"First token of a {sizes.message}-token message, whole against typed over {sizes.typing_seconds:g} s"
    )
    sides = _series(side, ["whole", "typed"], waits)
    return Result("reuse", servers.model.title, title, "ms", *sides, details=details)


def sparse(sizes: Sizes, servers: Servers, effort: Effort) -> Result:
    sides, context = [servers.sparse(sizes.sparse_budget), servers.baton], sizes.sparse_context
    bodies = _salted([random_prompt(servers.baton, context, sizes.reply, seed=0)])
    cold = [_ask(side, bodies, 0) for side in sides]

    def rate(side: Side, expected: Sequence[Stream]) -> float:
        streams = _ask(side, bodies, (context - 1) // PAGE_TOKENS * PAGE_TOKENS)
        check_same(streams, expected)
        return decode_rate(streams)

    samples = alternate([partial(rate, *pair) for pair in zip(sides, cold, strict=True)], effort)
    series = map(Series, ["sparse", "dense"], samples, [side.flags for side in sides])
    title = f"Decode at {context:,} tokens, a sparse budget of {sizes.sparse_budget:,} against dense"
    return Result("reuse", servers.model.title, title, "tokens/s", *series)


def cases(model: Model, sizes: Sizes | None = None) -> list[Case]:
    sizes = sizes or Sizes()
    alone, shared = partial(Case, model, needs_peer=False), partial(shared_cases, model, needs_peer=False)
    return [
        alone("reuse-prefix", partial(cached_prefix, sizes)),
        *shared(["reuse-chat", "reuse-chat-worst"], partial(chat, sizes)),
        alone("reuse-fan-out", partial(fan_out, sizes)),
        *shared(["reuse-shared", "reuse-shared-pages"], partial(shared_streams, sizes)),
        alone("reuse-typed", partial(typing, sizes)),
        alone("reuse-sparse", partial(sparse, sizes)),
    ]
