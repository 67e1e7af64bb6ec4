"""Where a step's time goes, for `--profile`. Time is an argument.

Steps are summed by their number of rows, rounded up to a power of two, and reported as means.
"""

from collections import Counter, deque

from baton.protocol.messages import FollowUpTiming, Step, StepResult

REPORT_SECONDS = 1.0  # of steps of one size


class StepProfile:
    def __init__(self) -> None:
        self._sent: deque[tuple[int, float]] = deque()
        self._sums: dict[int, Counter[str]] = {}

    def sent(self, step: Step, now: float) -> Step:
        """The step, marked so that the workers time their kernels."""
        self._sent.append((sum(len(chunk.tokens) for chunk in step.chunks), now))
        return step.model_copy(update={"kernels": {}})

    def returned(self, result: StepResult, now: float) -> list[dict[str, float]]:
        """A report in milliseconds a step, for each size of which enough steps have run."""
        rows, began = self._sent.popleft()
        reports = [self._count(rows, now - began - sum(each.elapsed for each in result.follow_ups), result)]
        reports += (self._count(each.rows, each.elapsed, each) for each in result.follow_ups if each.rows)
        return [report for report in reports if report]

    def _count(
        self, rows: int, elapsed: float, times: StepResult | FollowUpTiming
    ) -> dict[str, float] | None:
        kernels, busy = times.kernels or {}, sum(times.busy)
        if isinstance(times, StepResult) and times.encoded:
            kernels = kernels | {"tower": times.encoded.seconds}
        seconds = {"step": elapsed, **kernels}
        seconds |= {"python": busy - sum(kernels.values()), "bus": elapsed - busy}
        size = (rows - 1).bit_length()
        sums = self._sums.setdefault(size, Counter())
        sums.update({"steps": 1, "size": rows, **seconds})
        if sums["step"] < REPORT_SECONDS:
            return None
        del self._sums[size]
        means = {f"{name}_ms": round(1000 * sums[name] / sums["steps"], 2) for name in seconds}
        return {"steps": sums["steps"], "rows": round(sums["size"] / sums["steps"], 1), **means}
