"""What a case is, and how its rounds are taken and shared with other cases."""

import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import TypeVar

from baton.protocol.errors import SetupError
from ops.bench.suite.models import Model
from ops.bench.suite.noise import Noise
from ops.bench.suite.results import Result
from ops.bench.suite.servers import Servers

T = TypeVar("T")
PAUSE_SECONDS = 0.2  # for the threads of the side before to stop spinning


@dataclass(frozen=True)
class Effort:
    rounds: int
    seconds: float  # no round starts that would take a case past this, save its first
    is_short: bool = False  # the loads that have a short form take it


@dataclass(frozen=True)
class Case:
    model: Model
    name: str
    run: Callable[[Servers, Effort], Result]
    needs_peer: bool = True

    @property
    def key(self) -> str:
        return f"{self.model.key}/{self.name}"


def alternate(
    timers: Sequence[Callable[[], T]], effort: Effort, clock: Callable[[], float] = time.monotonic
) -> list[list[T]]:
    """The same number of samples from each timer. Every other round is backwards, which cancels drift."""
    samples: list[list[T]] = [[] for _ in timers]
    start = clock()
    for done in range(effort.rounds):
        if done and (clock() - start) * (done + 1) / done > effort.seconds:
            break
        for index in range(len(timers))[:: -1 if done % 2 else 1]:
            samples[index].append(timers[index]())
    return samples


def repeat(one_round: Callable[[], T], effort: Effort) -> list[T]:
    return alternate([one_round], effort)[0]


def shared_cases(
    model: Model,
    names: Sequence[str],
    measure: Callable[[Servers, Effort], dict[str, Result]],
    needs_peer: bool = True,
) -> list[Case]:
    """Cases that come from one measurement. It runs once, and its noise or its failure counts for each."""
    outcomes: dict[Servers, dict[str, Result] | SetupError] = {}

    def run(name: str, servers: Servers, effort: Effort) -> Result:
        if servers not in outcomes:
            noise = Noise()
            try:
                results = measure(servers, effort)
                foreign = {"foreign_cores": round(noise.cores(), 3)}
                outcomes[servers] = {key: replace(result, run=foreign) for key, result in results.items()}
            except SetupError as error:
                outcomes[servers] = error
        if isinstance(outcome := outcomes[servers], SetupError):
            raise outcome
        return outcome[name]

    return [Case(model, name, partial(run, name), needs_peer) for name in names]
