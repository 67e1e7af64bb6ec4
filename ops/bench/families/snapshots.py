"""What the prefix cache of a hybrid model saves, in Baton and in llama.cpp.

The requests are chats, since llama.cpp puts a checkpoint where a user's message begins. A case fails if a
server counts other tokens than were sent, or if reuse changes Baton's output.
"""

import time
from collections.abc import Iterable, Sequence
from functools import partial
from itertools import pairwise

from baton.protocol.errors import SetupError
from ops.bench.families.chat_format import ONLY_DIGITS, OPENER_TOKENS, Message, prompt_tokens, random_message
from ops.bench.suite.cases.context import AT_ONCE, check_same, first_tokens_ms
from ops.bench.suite.models import Model
from ops.bench.suite.report import marked
from ops.bench.suite.results import Result, Series
from ops.bench.suite.rounds import PAUSE_SECONDS, Case, Effort, alternate
from ops.bench.suite.servers import Servers, Side
from ops.bench.suite.streams import Stream, ask_together, fresh_salt
from ops.bench.support.pages import median_and_range, table

TABLE = "snapshots"
SYSTEM_TOKENS, TURNS, TAIL_TOKENS = 2000, 10, 16
# A turn adds one token more than whole pages, so the prompts end at ten places in a page, on both sides of
# its edge. Just past the edge, a snapshot would hold the tokens that the next turn drops.
QUESTION_TOKENS, REPLY_TOKENS = 29, 74
FAN_OUT_ROWS = {
    "together_ms": "The wait for all, ms",
    "alone_ms": "The wait for one, ms",
    "computed": "Prompt tokens computed for all",
}


def ask(
    side: Side, chats: Sequence[list[Message]], is_thinking: bool = False, **fields: object
) -> list[Stream]:
    """Sends the chats at once."""
    fields |= {"temperature": 1, "seed": 0, "logprobs": True, "top_logprobs": 1, **ONLY_DIGITS}
    fields |= {"chat_template_kwargs": {"enable_thinking": is_thinking}}
    streams = ask_together(side, [{"messages": messages, **fields} for messages in chats])
    for messages, stream in zip(chats, streams, strict=True):
        if stream.prompt_tokens != (due := prompt_tokens(messages, is_thinking)):
            raise SetupError(f"{side.name} made {stream.prompt_tokens} tokens of a prompt of {due}")
    return streams


def repeated_tokens(turns: Sequence[Stream], is_thinking: bool) -> list[int]:
    """For each turn but the first: the tokens that it shares with the turn before, and computed even so."""
    return [
        last.prompt_tokens + (-OPENER_TOKENS if is_thinking else last.tokens) - now.cached_tokens
        for last, now in pairwise(turns)
    ]


def _converse(side: Side, is_thinking: bool) -> tuple[list[Stream], list[Message]]:
    """The turns, and the last one's messages. Reasoning comes back as the answer, after no opener."""
    messages, salt, turns = [random_message("system", SYSTEM_TOKENS)], fresh_salt(), []
    for _ in range(TURNS):
        messages.append(random_message("user", QUESTION_TOKENS))
        turns += ask(side, [messages], is_thinking, max_tokens=REPLY_TOKENS, ignore_eos=True, **salt)
        messages.append({"role": "assistant", "content": turns[-1].text})
    return turns, messages[:-1]


def chat(is_thinking: bool, servers: Servers, _: Effort) -> Result:
    """One round, since it counts tokens."""
    sides = [servers.baton, servers.peer_caching]
    (ours, messages), (theirs, _) = (_converse(side, is_thinking) for side in sides)
    cold = ask(servers.baton, [messages], is_thinking, max_tokens=REPLY_TOKENS, ignore_eos=True)
    check_same(ours[-1:], cold)
    repeats = [repeated_tokens(turns, is_thinking) for turns in (ours, theirs)]
    series = (Series(side.name, [max(own)], side.flags) for side, own in zip(sides, repeats, strict=True))
    title = f"A {TURNS}-turn chat that {'drops the reasoning' if is_thinking else 'keeps the replies'}"
    return Result(TABLE, servers.model.title, title, "tokens", *series, details={"turns": repeats})


def computed_tokens(streams: Sequence[Stream]) -> int:
    return sum(stream.prompt_tokens - stream.cached_tokens for stream in streams)


def _on_new_system_prompt(side: Side, count: int) -> list[Stream]:
    system = random_message("system", SYSTEM_TOKENS)
    chats = [[system, random_message("user", TAIL_TOKENS)] for _ in range(count)]
    time.sleep(PAUSE_SECONDS)
    streams = ask(side, chats, max_tokens=1, **fresh_salt())
    if computed_tokens(streams) < SYSTEM_TOKENS:
        raise SetupError(f"{side.name} had a new system prompt in its cache")
    return streams


def fan_out(servers: Servers, effort: Effort) -> Result:
    sides = [servers.baton, servers.peer_caching]
    timers = [partial(_on_new_system_prompt, side, count) for side in sides for count in (AT_ONCE, 1)]
    rounds = alternate(timers, effort)
    waits = [list(map(first_tokens_ms, own)) for own in rounds]
    together, alone = waits[::2], waits[1::2]
    series = (
        Series(side.name, [many / one for many, one in zip(*own, strict=True)], side.flags)
        for side, *own in zip(sides, together, alone, strict=True)
    )
    computed = [list(map(computed_tokens, own)) for own in rounds[::2]]
    details = {"together_ms": together, "alone_ms": alone, "computed": computed}
    title = f"{AT_ONCE} requests at once"
    return Result(TABLE, servers.model.title, title, "times one request's wait", *series, details=details)


def cases(model: Model) -> list[Case]:
    return [
        Case(model, "chat-kept", partial(chat, False)),
        Case(model, "chat-dropped", partial(chat, True)),
        Case(model, "fan-out", fan_out),
    ]


def snapshot_table(results: Iterable[Result]) -> str:
    rows = []
    for r in results:
        samples = (r.ours.samples, r.other.samples)
        if r.unit == "tokens":
            rows.append([r.title, "The most tokens computed again", *map(median_and_range, samples)])
            continue
        ratios = (marked(median_and_range(own, "{:.2f}×".format), r) for own in samples)
        rows.append([r.title, "The wait for all, against one's", *ratios])
        rows += [["", name, *map(median_and_range, r.details[key])] for key, name in FAN_OUT_ROWS.items()]
    return table(["Case", "Measure", "Baton", "llama.cpp"], rows)
