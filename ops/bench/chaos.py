"""Strikes a running deployment with random faults, and reports streams lost or altered, and the pauses.

From the repository's root, on Linux: python -m ops.bench.chaos
Cutting a stage off needs root. It exits 1 if a stream was harmed, a heavy request got a 500, or a process
died that was not killed.
"""

import argparse
import random
import sys
import time
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import orjson

from baton.model.checkpoint.file_names import SINGLE_SHARD
from baton.model.checkpoint.reader import open_checkpoint
from ops.bench.suite.streams import fresh_salt
from ops.bench.support.pages import publish, table
from tests.support.faults.cluster import Cluster
from tests.support.faults.faults import FAULTS, shuffled
from tests.support.faults.streams import Bystander, Stream, eight_requests, undisturbed
from tests.support.gateway.heavy import heavy_requests
from tests.support.servers import SMOL, wait_for

PROMPT, REPLY = 10, 12  # a page fills in mid-reply
STEP_ROWS = 32  # so that a heavy prefill beside the streams does not stretch each of their steps to 0.5 s
CONTEXTS = {64: 3, 512: 3, 2048: 3}  # tokens, and trials
STAFF = {"gateway": 2, "batcher": 2, "stage": 3, "sampler": 2}


@dataclass(frozen=True)
class Trial:
    fault: str
    streams: int
    lost: int
    altered: int
    pause: float  # the longest of any stream
    landed: bool  # whether every stream was still open once the fault had struck
    crashed: bool  # whether the heavy request got a 500, or a process died that the fault did not kill


def trial(
    cluster: Cluster, fault: str, requests: Any, expected: Any, chance: random.Random, heavy: Any
) -> Trial:
    began = time.monotonic()
    if heavy:
        path, body = next(heavy)
        data = orjson.dumps(body | {"model": cluster.model})
    cluster.staff(**STAFF)
    members = cluster.alive()
    streams = [Stream(cluster.gateways(), body | fresh_salt(), resumable=True) for body in requests]
    wait_for(lambda: all(stream.times or stream.error for stream in streams), 120, "the first tokens")
    bystander = Bystander(cluster.gateways()[0], path, data) if heavy else None
    time.sleep(chance.uniform(0, 0.05))
    struck = time.monotonic()
    undo = FAULTS[fault](cluster, chance.choice)
    landed = not any(stream.done for stream in streams)
    if undo:
        undo()
    cluster.revive()  # as a supervisor would; the replacement starts while the streams recover
    outcomes = [stream.outcome() for stream in streams]
    status = bystander.leave() if bystander else None
    deaths = len(set(members) - set(cluster.alive()))
    crashed = status == 500 or deaths > fault.endswith("killed")
    errors = [outcome for outcome in outcomes if isinstance(outcome, str)]
    wrong = sum(outcome != plain for outcome, plain in zip(outcomes, expected, strict=True))
    pause = max(stream.pause(struck) for stream in streams)
    notes = [f"a pause of {pause:.2f} s in a trial of {time.monotonic() - began:.2f} s", *set(errors)]
    notes += ["too late"] * (not landed) + [f"the heavy request got {status or 'no reply'}"] * bool(heavy)
    print(f"{fault}: {'; '.join(notes)}", file=sys.stderr)
    if wrong or crashed:
        print(cluster.logs(), file=sys.stderr)
    return Trial(fault, len(streams), len(errors), wrong - len(errors), pause, landed, crashed)


def strike(
    cluster: Cluster,
    faults: Sequence[str],
    requests: Any,
    chance: random.Random,
    heavy: Iterator[tuple[str, dict[str, Any]]] | None = None,
) -> list[Trial]:
    """A fault that came too late is struck again. Its streams still count, and its pause does not."""
    cluster.staff(**STAFF)
    expected, trials = undisturbed(cluster, requests), []
    for fault in faults:
        for _ in range(10):
            trials.append(trial(cluster, fault, requests, expected, chance, heavy))
            if trials[-1].landed:
                break
        else:
            raise RuntimeError(f"{fault}: the replies end before the fault strikes; lengthen them")
    return trials


def pauses(trials: Sequence[Trial]) -> list[float]:
    return [each.pause for each in trials if each.landed]


def row(title: str, trials: Sequence[Trial]) -> list[str]:
    counts = [
        sum(getattr(each, name) for each in trials) for name in ("landed", "streams", "lost", "altered")
    ]
    seconds = np.percentile(pauses(trials), [50, 90, 99, 100])
    return [title, *(f"{count:,}" for count in counts), *(f"{value:.2f}" for value in seconds)]


def deployment(*, worker: Sequence[str] = (), batcher: Sequence[str] = (), islands: int = 0) -> Cluster:
    batcher = ("--stages", "2", "--kv-memory", "256MiB", *batcher)
    flags = {"gateway": (), "batcher": batcher, "stage": worker, "sampler": (*worker, "--draft", "off")}
    return Cluster(
        SMOL, flags={role: ("--quant", "int8", *own) for role, own in flags.items()}, islands=islands
    )


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--faults", type=int, help="how many (default: 200; with --smoke, one of each kind)")
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--smoke", action="store_true", help="a short run that leaves the docs alone")
    options = parser.parse_args()
    chance = random.Random(options.seed)
    checkpoint = open_checkpoint(SMOL)
    checkpoint.file(SINGLE_SHARD)  # downloaded now, since a stage on an island reaches only Redis
    # One thread each, since threads that spin would fight the gateway's work on the heavy requests.
    worker, batcher = ("--threads", "1"), ("--max-step-rows", str(STEP_ROWS))
    with deployment(worker=worker, batcher=batcher, islands=STAFF["stage"]) as cluster:
        faults = shuffled(cluster, options.faults or (len(FAULTS) if options.smoke else 200), chance)
        requests = eight_requests(PROMPT, REPLY)
        cluster.staff(**STAFF)
        context = cluster.mesh()["pipelines"][0]["context"]
        heavy = heavy_requests(options.seed, checkpoint.spec.vocab, context)
        trials = strike(cluster, faults, requests, chance, heavy)
        rows = [
            row(name, [each for each in trials if each.fault == name]) for name in FAULTS if name in faults
        ]
        columns = ["Faults", "Streams", "Lost", "Altered", "Median pause, s", "90%", "99%", "Longest"]
        text = table(["Fault", *columns], [*rows, row("**All**", trials)])
        crashed = sum(each.crashed for each in trials)
        text += f"\n\nSeed {options.seed}. Trials with a 500 or an unplanned exit: {crashed:,}."
        if cluster.no_islands:
            text += " No stage was cut off, which needs root."
        publish("reliability.md", "chaos", text, write=not options.smoke)

    with deployment() as cluster:
        rows = []
        for context, count in ({64: 1} if options.smoke else CONTEXTS).items():
            one = eight_requests(context - 8, 48)[1:2]
            trials += (found := strike(cluster, ["stage killed"] * count, one, chance))
            cells = row(f"{context:,}", found)
            rows.append(cells[:6] + cells[-1:])
        text = table(["Context, tokens", *columns[:5], columns[-1]], rows)
        publish("reliability.md", "pause-by-context", text, write=not options.smoke)
    return int(any(each.lost or each.altered or each.crashed for each in trials))


if __name__ == "__main__":
    sys.exit(main())
