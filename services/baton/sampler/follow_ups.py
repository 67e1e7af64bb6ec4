"""Follow-up steps: the sampler hands new tokens straight to the first stage, in pages that the batcher has
set aside. No I/O, and time is an argument.

A step is followed up if every sequence in it has had a token, goes on, and has room before its chunk's
`until`. Otherwise the batcher gets one result, for its own step and all that followed it. So the sequences of
a follow-up are always those of the batcher's step, and nothing is planned for one that has ended.
"""

from collections import Counter

from baton.protocol.messages import Chunk, FollowUpTiming, SequenceOutcome, Step, StepResult, StepTimes
from baton.protocol.state import StateUse
from baton.roofline.drafts import worth_checking
from baton.roofline.work import StepSize
from baton.sampler.core import SampledStep

FOLLOW_UP_SECONDS = 0.5  # after which the batcher has a turn, so that its costs and counters stay fresh


class FollowUpPlanner:
    """Lives for one epoch."""

    def __init__(self) -> None:
        self._chain: _StepChain | None = None

    def after(self, step: Step, sampled: SampledStep, times: StepTimes, now: float) -> Step | StepResult:
        """The next step for the first stage, or else the result for the batcher.

        Raises `ValueError` for a step that is not the one due.
        """
        chain, self._chain = self._chain, None
        if step.follows != (chain.first.number if chain else 0):
            raise ValueError(f"step {step.number} does not follow the one before it")
        if chain:
            chain.add(step, sampled, times, now)
        else:
            chain = _StepChain(step, sampled, times, now)
        if not chain.may_go_on():
            return chain.result()
        self._chain = chain
        return chain.follow_up()


class _StepChain:
    """One of the batcher's steps, and those that have followed it so far."""

    def __init__(self, first: Step, sampled: SampledStep, times: StepTimes, now: float) -> None:
        self.first, self._times, self._drafting = first, times, sampled.drafting
        self._began = self._handed_on = now
        self._step, self._outcomes = first, sampled.outcomes
        self._tokens = [list(each.tokens) for each in sampled.outcomes]
        self._followed: list[tuple[tuple[Chunk, ...], int, StepTimes, float, float]] = []  # for `_timing`
        self._is_halted = False

    def add(self, step: Step, sampled: SampledStep, times: StepTimes, now: float) -> None:
        self._followed.append((step.chunks, step.pieces, times, sampled.drafting, now - self._handed_on))
        self._handed_on, self._is_halted = now, not step.chunks
        if step.chunks:
            self._step, self._outcomes = step, sampled.outcomes
            for tokens, outcome in zip(self._tokens, sampled.outcomes, strict=True):
                tokens += outcome.tokens

    def follow_up(self) -> Step:
        step, first, counts = self._step, self.first, self._draft_counts()
        return Step(
            number=step.number + 1,
            follows=first.number,
            chunks=tuple(map(_follow_up, step.chunks, self._outcomes, counts)),
            pieces=next(iter(first.draft_pieces[sum(counts) :]), 1),
            min_acceptance=first.min_acceptance,
            token_rate=first.token_rate,
            kernels=None if first.kernels is None else {},
        )

    def may_go_on(self) -> bool:
        chunks, outcomes = self._step.chunks, self._outcomes
        if self._is_halted or self._handed_on - self._began > FOLLOW_UP_SECONDS:
            return False
        return 0 < len(chunks) == len(outcomes) and all(
            outcome.tokens and not outcome.finished and chunk.position + len(outcome.tokens) < chunk.until
            for chunk, outcome in zip(chunks, outcomes, strict=True)
        )

    def _draft_counts(self) -> list[int]:
        outcomes = self._outcomes
        offers = [(chance, index) for index, each in enumerate(outcomes) for chance in each.acceptance]
        if not offers:
            return [0] * len(outcomes)
        offers.sort(key=lambda offer: -offer[0])
        count = worth_checking((chance for chance, _ in offers), len(outcomes), self.first.draft_seconds)
        taken = Counter(index for _, index in offers[:count])
        return [taken[index] for index in range(len(outcomes))]

    def result(self) -> StepResult:
        first, outcomes = self.first, self._outcomes
        if self._step is not first:
            outcomes = [
                outcome.model_copy(update={"tokens": tuple(tokens), "followed_to": chunk.position})
                for chunk, outcome, tokens in zip(self._step.chunks, outcomes, self._tokens, strict=True)
            ]
        return StepResult(
            number=first.number,
            outcomes=tuple(outcomes),
            busy=self._times.busy,
            drafting=self._drafting,
            kernels=self._times.kernels,
            follow_ups=tuple(_timing(*each) for each in self._followed),
            encoded=first.encoded,
            layer_slices=tuple(each.seconds for each in first.layer_slices),
        )


def _follow_up(before: Chunk, outcome: SequenceOutcome, drafted: int) -> Chunk:
    position, state = before.position + len(outcome.tokens), before.state
    if state:
        settled = before.position + len(before.tokens) - state.tentative
        tentative = state.tentative - before.drafted + drafted
        state = StateUse(slot=state.slot, kept=position - settled, tentative=tentative)
    return Chunk(
        slot=before.slot,
        position=position,
        tokens=(outcome.tokens[-1], *outcome.draft[:drafted]),
        wanted=1 + drafted,
        drafted=drafted,
        propose=before.propose,
        until=before.until,
        window_start=before.window_start,
        state=state,
    )


def _timing(
    chunks: tuple[Chunk, ...], pieces: int, times: StepTimes, drafting: float, elapsed: float
) -> FollowUpTiming:
    size = StepSize()
    for chunk in chunks:
        size = size.plus(chunk.position, len(chunk.tokens), chunk.wanted)
    return FollowUpTiming(
        rows=size.rows,
        attended=size.attended,
        pieces=pieces,
        busy=times.busy,
        drafting=drafting,
        elapsed=elapsed,
        kernels=times.kernels,
    )
