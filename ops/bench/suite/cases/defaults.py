"""Baton with no flags: open chat against llama.cpp with none, and what `--draft auto` costs against `off`.

A case fails if drafts change Baton's text.
"""

import time
from collections.abc import Callable, Sequence
from functools import partial
from itertools import count

from baton.cli.bench.load import Workload
from ops.bench.suite.cases import prompts
from ops.bench.suite.cases.speculation import (
    OPEN_TOKENS,
    WARM,
    Arm,
    acceptance,
    check_same_text,
    settled_draft_counts,
)
from ops.bench.suite.cases.speeds import CROWD, sized
from ops.bench.suite.models import Model
from ops.bench.suite.results import Result, Series
from ops.bench.suite.rounds import PAUSE_SECONDS, Case, Effort, repeat
from ops.bench.suite.servers import Servers, Side
from ops.bench.suite.streams import Stream, ask_together, fresh_salt, random_prompt

PEER_TOKENS = 16  # llama.cpp does not speculate unless asked, so its every token takes the same time
# Some tokens follow the first, or a server could tell that it has nothing to draft.
LONG_PROMPT, SHORTER_PROMPT = Workload(1, 1024, 4), Workload(1, 256, 4)
WITH_SIBLING = ("360m", "1.7b")  # SmolLM2-135M can draft for these
NO_REASONING = {"chat_template_kwargs": {"enable_thinking": False}}


def _draft(side: Side) -> str:
    (pipeline,) = side.pipelines()
    return f"draft: {(pipeline['draft'] or 'none').rpartition('/')[2]}"


def open_chat(temperature: float, servers: Servers, effort: Effort, *, alone: bool = False) -> Result:
    servers.keep_only("default_alone" if alone else "default", "peer_default")
    ours = Arm("Baton", servers.default_alone if alone else servers.default, {"max_tokens": OPEN_TOKENS})
    peer = Arm("llama.cpp", servers.peer_default, {"max_tokens": PEER_TOKENS})

    def one_round() -> None:
        fields = {"temperature": temperature, "seed": len(ours.rounds), **NO_REASONING, **fresh_salt()}
        for arm in (ours, peer):
            arm.rounds.append([])
        for index, prompt in enumerate(prompts.OPEN):
            for arm in (ours, peer)[:: -1 if index % 2 else 1]:
                time.sleep(PAUSE_SECONDS)
                body = {"messages": [{"role": "user", "content": prompt}], **fields, **arm.fields}
                arm.rounds[-1] += ask_together(arm.side, [body])

    before = settled_draft_counts(ours.side)
    repeat(one_round, effort)
    details = {"note": f"{_draft(ours.side)}; {acceptance([(before, settled_draft_counts(ours.side))])}"}
    title = f"Open chat at temperature {temperature}" if temperature else "Open chat, greedy"
    title += ", with no other model on the machine" * alone
    return Result("chat", servers.model.title, title, "tokens/s", ours.series, peer.series, details)


def prompt_rate(streams: Sequence[Stream]) -> float:
    (stream,) = streams
    return stream.prompt_tokens / (stream.arrivals[0] - stream.sent)


def total_rate(streams: Sequence[Stream]) -> float:
    seconds = max(stream.ended for stream in streams) - min(stream.sent for stream in streams)
    return sum(stream.tokens for stream in streams) / seconds


def _auto_against_off(
    title: str, load: Workload, rate: Callable[[Sequence[Stream]], float], servers: Servers, effort: Effort
) -> Result:
    """Both sides of a round get the same requests."""
    servers.keep_only("default", "looking_up")
    arms, turns = (Arm("auto", servers.default, {}), Arm("off", servers.looking_up, {})), count()

    def one_round() -> None:
        turn, side = next(turns), servers.default
        bodies = [
            random_prompt(side, load.prompt_tokens, load.max_tokens, seed=turn) for _ in range(load.clients)
        ]
        for arm in arms[:: -1 if turn % 2 else 1]:
            time.sleep(PAUSE_SECONDS)
            arm.rounds.append(ask_together(arm.side, bodies))

    for arm in arms:
        arm.side.time(Workload(load.clients, 2, 2))
    repeat(one_round, effort)
    check_same_text(*(arm.replies for arm in arms))
    sides = (Series(arm.name, list(map(rate, arm.rounds)), arm.side.flags) for arm in arms)
    return Result("auto", servers.model.title, title, "tokens/s", *sides, {"note": _draft(servers.default)})


def first_token(servers: Servers, effort: Effort) -> Result:
    load = SHORTER_PROMPT if effort.is_short else LONG_PROMPT
    title = f"First token of a {load.prompt_tokens:,}-token prompt"
    return _auto_against_off(title, load, prompt_rate, servers, effort)


def crowd(servers: Servers, effort: Effort) -> Result:
    return _auto_against_off(*sized("16 clients", CROWD, effort), total_rate, servers, effort)


def cases(model: Model) -> list[Case]:
    """Of a bf16 model, which is what Baton serves unless asked to round."""
    alone = [
        Case(model, "chat-alone-greedy", partial(open_chat, 0, alone=True)),
        Case(model, "chat-alone-warm", partial(open_chat, WARM, alone=True)),
    ]
    return [
        *(alone if model.size in WITH_SIBLING else []),
        Case(model, "chat-greedy", partial(open_chat, 0)),
        Case(model, "chat-warm", partial(open_chat, WARM)),
        Case(model, "auto-first-token", first_token, needs_peer=False),
        Case(model, "auto-clients", crowd, needs_peer=False),
    ]
