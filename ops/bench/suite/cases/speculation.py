"""Speculation against none and against llama.cpp's, and what it costs where it cannot help.

A case fails if Baton's text with speculation differs from its text without.
"""

import math
import time
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from itertools import count

from scipy.stats import sem

from baton.cli.bench.load import Workload
from baton.protocol.errors import SetupError
from ops.bench.suite.cases import prompts
from ops.bench.suite.models import Model
from ops.bench.suite.results import Result, Series
from ops.bench.suite.rounds import PAUSE_SECONDS, Case, Effort, repeat, shared_cases
from ops.bench.suite.servers import STATUS_SECONDS, Servers, Side
from ops.bench.suite.streams import Body, Stream, ask_together, decode_rate, random_prompt

PLAIN_TOKENS = 24  # without speculation every token takes the same time, so a few give the rate
OPEN_TOKENS, MODULE_TOKENS = 64, 320
WARM = 0.7


@dataclass
class Arm:
    """One way to answer a case's prompts, and its replies: a list for each round."""

    name: str
    side: Side
    fields: Body
    rounds: list[list[Stream]] = field(default_factory=list)

    @property
    def series(self) -> Series:
        return Series(self.name, [decode_rate(streams) for streams in self.rounds], self.side.flags)

    @property
    def replies(self) -> list[Stream]:
        return [stream for streams in self.rounds for stream in streams]


def check_same_text(ours: Sequence[Stream], plain: Sequence[Stream]) -> None:
    """Over the tokens that both made. A reply that was cut short may end inside a character."""
    for pair in zip(ours, plain, strict=True):
        short, long = sorted(pair, key=lambda stream: stream.tokens)
        if short.tokens == long.tokens:
            same = short.text == long.text
        else:
            same = long.text.startswith(short.text.rstrip("\ufffd"))
        if not same:
            raise SetupError(f"speculation changed the text: {pair[0].text!r}, not {pair[1].text!r}")


def standard_error(ours: Sequence[float], other: Sequence[float]) -> float:
    """Of the mean ratio of paired rounds, as a share of it."""
    return float(sem([math.log(one / two) for one, two in zip(ours, other, strict=True)]))


def _draft_counts(side: Side) -> tuple[int, int]:
    """Draft tokens accepted and checked over the server's life."""
    pipelines = side.pipelines()
    return sum(p["accepted"] for p in pipelines), sum(p["drafted"] for p in pipelines)


def settled_draft_counts(side: Side) -> tuple[int, int]:
    time.sleep(STATUS_SECONDS)
    return _draft_counts(side)


def acceptance(counts: Sequence[tuple[tuple[int, int], tuple[int, int]]]) -> str:
    """From the counters before and after each stretch of requests."""
    accepted, drafted = (sum(after[i] - before[i] for before, after in counts) for i in (0, 1))
    return (
        f"{accepted / drafted:.0%} of {drafted:,} draft tokens accepted"
        if drafted
        else "no draft token checked"
    )


def _chat(arm: Arm, prompt: str, temperature: float) -> None:
    sampling = {"temperature": temperature, "top_k": 40, "top_p": 1.0, "min_p": 0.0, "seed": len(arm.rounds)}
    body = {"messages": [{"role": "user", "content": prompt}], **sampling, **arm.fields}
    time.sleep(PAUSE_SECONDS)
    arm.rounds[-1] += ask_together(arm.side, [body])


def _row(model: Model, title: str, ours: Arm, other: Arm, note: str = "") -> Result:
    details = {"note": note}
    return Result("draft", model.title, title, "tokens/s", ours.series, other.series, details=details)


def rename(servers: Servers, effort: Effort) -> dict[str, Result]:
    whole = {"max_tokens": MODULE_TOKENS}
    predicted = {"prediction": {"type": "content", "content": prompts.MODULE}}
    plain = Arm("off", servers.baton, {"max_tokens": PLAIN_TOKENS})
    lookup = Arm("lookup", servers.looking_up, whole)
    prediction = Arm("prediction", servers.looking_up, whole | predicted)
    peer = Arm("llama.cpp", servers.peer_looking_up, whole)
    counts = defaultdict(list)

    def one_round() -> None:
        before = settled_draft_counts(lookup.side)
        for own, other in ((lookup, plain), (prediction, peer)):
            for arm in (own, other):
                arm.rounds.append([])
                _chat(arm, prompts.RENAME, 0)
            after = _draft_counts(own.side)  # they settled during the other's turn
            counts[own.name].append((before, after))
            before = after

    repeat(one_round, effort)
    for arm in (lookup, prediction):
        check_same_text(arm.replies, plain.replies)
    check_same_text(prediction.replies, lookup.replies)
    for arm in (lookup, prediction, peer):
        for reply in arm.replies:
            if not prompts.is_renamed_module(reply.text):
                raise SetupError(f"with {arm.name}, the reply is not the renamed module: {reply.text!r}")
    row, notes = partial(_row, servers.model), {name: acceptance(own) for name, own in counts.items()}
    return {
        "draft-lookup": row("Rename by lookup, against no speculation", lookup, plain, notes["lookup"]),
        "draft-prediction": row(
            "Rename by prediction, against no speculation", prediction, plain, notes["prediction"]
        ),
        "draft-lookup-peer": row("Rename by lookup, against llama.cpp", lookup, peer),
        "draft-prediction-peer": row("Rename by prediction, against llama.cpp", prediction, peer),
    }


def open_prompts(name: str, temperature: float, servers: Servers, effort: Effort) -> dict[str, Result]:
    plain = Arm("off", servers.baton, {"max_tokens": PLAIN_TOKENS})
    draft = Arm("draft model", servers.drafting, {"max_tokens": OPEN_TOKENS})
    peer = Arm("llama.cpp", servers.peer_drafting, {"max_tokens": OPEN_TOKENS})
    arms = [plain, draft, peer]

    def one_round() -> None:
        for arm in arms:
            arm.rounds.append([])
        for index, prompt in enumerate(prompts.OPEN):
            for arm in arms[:: -1 if index % 2 else 1]:
                _chat(arm, prompt, temperature)

    before = settled_draft_counts(draft.side)
    repeat(one_round, effort)
    note = acceptance([(before, settled_draft_counts(draft.side))])
    check_same_text(draft.replies, plain.replies)
    title = f"Draft model at temperature {temperature}" if temperature else "Draft model, greedy"
    return {
        name: _row(servers.model, f"{title}, against no speculation", draft, plain, note),
        f"{name}-peer": _row(servers.model, f"{title}, against llama.cpp", draft, peer),
    }


def no_help(
    title: str, load: Workload, temperature: float, pairs: int, servers: Servers, effort: Effort
) -> Result:
    """`pairs` short turns for each round of `effort`. Both sides of a turn write the same text."""
    plain, ours, turns = Arm("off", servers.baton, {}), Arm("on", servers.looking_up, {}), count()

    def one_turn() -> None:
        turn = next(turns)
        sampling = {"temperature": temperature, "seed": turn}
        bodies = [
            random_prompt(plain.side, load.prompt_tokens, load.max_tokens, **sampling)
            for _ in range(load.clients)
        ]
        for arm in (ours, plain)[:: -1 if turn % 2 else 1]:
            time.sleep(PAUSE_SECONDS / 4)
            arm.rounds.append(ask_together(arm.side, bodies))

    for arm in (ours, plain):
        arm.side.time(Workload(load.clients, 2, 2))
    before = settled_draft_counts(ours.side)
    repeat(one_turn, replace(effort, rounds=effort.rounds * pairs))
    note = acceptance([(before, settled_draft_counts(ours.side))])
    check_same_text(ours.replies, plain.replies)
    if len(ours.rounds) > 1:
        error = standard_error(ours.series.samples, plain.series.samples)
        note += f"; ±{error:.1%} over {len(ours.rounds)} turns"
    return _row(servers.model, title, ours, plain, note)


def no_help_cases(model: Model) -> list[Case]:
    alone = partial(no_help, "Unpredictable text, speculation on against off", Workload(1, 64, 48), 2, 8)
    crowd = partial(no_help, "16 clients, speculation on against off", Workload(16, 32, 32), 1, 4)
    return [
        Case(model, "draft-unpredictable", alone, needs_peer=False),
        Case(model, "draft-crowd", crowd, needs_peer=False),
    ]


def cases(model: Model) -> list[Case]:
    edits = ["draft-lookup", "draft-prediction", "draft-lookup-peer", "draft-prediction-peer"]
    found = shared_cases(model, edits, rename)
    for name, temperature in (("draft-greedy", 0), ("draft-warm", WARM)):
        found += shared_cases(model, [name, f"{name}-peer"], partial(open_prompts, name, temperature))
    return found
