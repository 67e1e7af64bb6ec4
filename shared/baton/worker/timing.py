"""A worker's compute time: `Stopwatch` adds it to one step, and `StepMeter` sums it up for the lease."""

import time
from typing import Protocol, runtime_checkable

from baton.protocol.histograms import STEP_ROWS, STEP_SECONDS, HistogramBuilder
from baton.protocol.leases import WorkerActivity
from baton.protocol.messages import Step, StepTimes

WINDOW_SECONDS = 0.9  # the least time that `load` is a mean over: two heartbeats


@runtime_checkable
class KernelTimed(Protocol):
    def kernel_seconds(self) -> dict[str, float]:
        """Time in each kind of kernel so far."""


class Stopwatch:
    """Lives for one epoch, in which either every step asks for the kernels' time or none does."""

    def __init__(self, backend: object) -> None:
        self._timed = backend if isinstance(backend, KernelTimed) else None
        self._totals = self._timed.kernel_seconds() if self._timed else {}
        self._began = 0.0

    def start(self) -> None:
        self._began = time.perf_counter()

    def stop(self, step: Step) -> StepTimes:
        """The step's `busy` and `kernels`, with this worker's time added."""
        busy, kernels = (*step.busy, time.perf_counter() - self._began), step.kernels
        if self._timed and kernels is not None:
            before, self._totals, kernels = self._totals, self._timed.kernel_seconds(), kernels.copy()
            for name, total in self._totals.items():
                kernels[name] = kernels.get(name, 0) + (total - before[name])
        return StepTimes(busy, kernels)


class StepMeter:
    def __init__(self, now: float) -> None:
        self._seconds, self._rows = HistogramBuilder(STEP_SECONDS), HistogramBuilder(STEP_ROWS)
        self._window_began, self._busy_then, self._load = now, 0.0, 0.0

    def count(self, rows: int, seconds: float) -> None:
        self._rows.observe(rows)
        self._seconds.observe(seconds)

    def read(self, now: float, in_hand: float) -> WorkerActivity:
        """`in_hand` is the time so far on a step that has not ended."""
        seconds = self._seconds.read()
        if (window := now - self._window_began) >= WINDOW_SECONDS:
            busy = seconds.total + in_hand
            self._load = round(min(1.0, max(0.0, (busy - self._busy_then) / window)), 2)
            self._window_began, self._busy_then = now, busy
        return WorkerActivity(load=self._load, seconds=seconds, rows=self._rows.read())
