"""Drafts from a smaller model, one round for each token, over all of a step's sequences at once.

It samples with each request's own settings and noise, so it tends to agree with the target at any
temperature. A round runs only if the tokens that it is expected to gain outweigh its time, so under load the
model computes nothing, and catches up later.
"""

import math
from bisect import bisect
from collections.abc import Callable
from dataclasses import dataclass, field

import numpy as np

from baton.backends.interface import Head, Layers, Pick, Span
from baton.model.spec import PAGE_TOKENS, ModelSpec
from baton.protocol.sampling import Sampling
from baton.protocol.state import MAX_TENTATIVE_ROWS
from baton.sampler.acceptance import AcceptanceRates, Draft
from baton.sampler.drafting.draft_cache import DraftCacheState, PageHashes
from baton.sampler.drafting.draft_slots import DraftSlotPool
from baton.sampler.sequence import SampledSequence

# A draft token is bucketed by the draft model's own probability of it.
EDGES = (0.1, 0.2, 0.35, 0.5, 0.65, 0.8, 0.9, 0.97)
PRIORS = (0.25, 0.35, 0.45, 0.55, 0.67, 0.78, 0.87, 0.94, 0.98)
OVERALL_PRIOR = 0.7  # the prior for a token not yet made
# For each step without a round, estimates move this far in favour of one: only a round can correct them.
RECOVERY = 0.01

CATCH_UP_ROWS = 256  # in one step
CATCH_UP_STEPS = 64  # at most, over which catching up must repay its time


class DraftState:
    """The draft model's state for one sequence."""

    def __init__(self, sequence: SampledSequence, vocab: int, cache: DraftCacheState) -> None:
        self.sequence = sequence
        self.cache = cache
        bias = tuple(each for each in sequence.sampling.logit_bias if each[0] < vocab)
        self.sampling = sequence.sampling.model_copy(update={"logprobs": 0, "logit_bias": bias})
        self.rates = AcceptanceRates(PRIORS)
        self.overall = AcceptanceRates([OVERALL_PRIOR])
        self.untested: list[tuple[int, int, int]] = []  # the last draft: position, token and bucket

    def learn(self) -> None:
        """Compare the last draft with what followed, as far as both go and agree."""
        for position, token, bucket in self.untested:
            if position >= self.sequence.length:
                break
            right = bool(self.sequence.tokens[position] == token)
            self.rates.learn(bucket, right)
            self.overall.learn(0, right)
            if not right:
                break
        if not self.untested and self.overall.of[0] < OVERALL_PRIOR:
            self.overall.of[0] += (OVERALL_PRIOR - self.overall.of[0]) * RECOVERY
        self.untested = []


@dataclass(slots=True)
class GrowingDraft:
    """A draft that is wanted, and grows round by round."""

    state: DraftState
    pages: tuple[int, ...]
    limit: int
    tokens: list[int] = field(default_factory=list)
    acceptance: list[float] = field(default_factory=list)

    @property
    def end(self) -> int:
        """The position of its next token."""
        return self.state.sequence.length + len(self.tokens)

    @property
    def next_acceptance(self) -> float:
        """The probability of acceptance that its next token is expected to have."""
        return (self.acceptance[-1] if self.acceptance else 1.0) * self.state.overall.of[0]

    def frozen(self) -> Draft:
        return Draft(tuple(self.tokens), tuple(self.acceptance))


class RoundCost:
    """The seconds that a round takes: a line through two timings, scaled to what rounds take now."""

    def __init__(self, one_row: float, one_page: float) -> None:
        self._per_row = max(0.0, one_page - one_row) / (PAGE_TOKENS - 1)
        self._fixed = max(1e-9, one_row - self._per_row)
        self._scale = 1.0

    def seconds(self, rows: float) -> float:
        return self._scale * (self._fixed + self._per_row * rows)

    def observe(self, rows: int, seconds: float) -> None:
        self._scale *= 0.8 + 0.2 * min(2.0, seconds / self.seconds(rows))  # one stall must not end drafting

    def decay(self) -> None:
        """Any timing may have been a slow one, so estimates fall until a round is tried again."""
        self._scale *= 1 - (RECOVERY if self._scale > 0.7 else RECOVERY / 10)


@dataclass
class DraftModel:
    """Lives for one epoch. `layers` is the whole model, with the target's pages and `STATE_SLOTS` slots."""

    layers: Layers
    head: Head
    spec: ModelSpec
    target_vocab: int
    clock: Callable[[], float]
    _page_hashes: PageHashes = field(default_factory=dict, init=False)
    _slots: DraftSlotPool = field(default_factory=DraftSlotPool, init=False)
    _cost: RoundCost | None = field(default=None, init=False)

    def new_state(self, sequence: SampledSequence) -> DraftState:
        vocab, slots = self.spec.vocab, self._slots if self.spec.recurrent else None
        return DraftState(sequence, vocab, DraftCacheState(sequence, vocab, self._page_hashes, slots))

    def grow(self, drafts: list[GrowingDraft], min_acceptance: float, token_rate: float) -> None:
        """Fill the drafts with tokens that reach `min_acceptance`. A second costs `token_rate` tokens."""
        for draft in drafts:
            room = min(self.spec.context, len(draft.pages) * PAGE_TOKENS)
            draft.limit = min(draft.limit, room - draft.end + 1)
            if self.spec.recurrent:  # the last token needs no row
                draft.limit = min(draft.limit, MAX_TENTATIVE_ROWS + 1)
        drafts = [draft for draft in drafts if draft.limit > 0 and draft.next_acceptance > min_acceptance]
        if not drafts:
            return
        # Timed at first use: the cache is still empty, and the stages no longer compete for cores to load.
        self._cost = self._cost or RoundCost(self._time(1), self._time(min(PAGE_TOKENS, self.spec.context)))
        cost = self._cost

        def pays(drafts: list[GrowingDraft], rate: float, rows: float) -> bool:
            return sum(each.next_acceptance - min_acceptance for each in drafts) > rate * cost.seconds(rows)

        if not pays(drafts, token_rate, len(drafts)):
            cost.decay()
            return
        self._slots.begin_round()
        drafts = [draft for draft in drafts if draft.state.cache.claim()]
        drafts, rows = self._affordable(cost, drafts, min_acceptance, token_rate)
        if not pays(drafts, token_rate, rows):
            cost.decay()
            return
        everyone, spent = drafts, 0.0
        while True:
            spent += cost.seconds(len(drafts))
            drafts = self._round(cost, drafts, min_acceptance)
            self._slots.begin_round()
            drafts = [draft for draft in drafts if draft.next_acceptance > min_acceptance]
            # The drafts so far have raised the step's tokens a second, and with them the price of time.
            gained = sum(sum(draft.acceptance) for draft in everyone)
            dearer = max(1.0, (len(everyone) + gained) / (len(everyone) + token_rate * spent))
            if not pays(drafts, token_rate * dearer, len(drafts)):
                return

    @staticmethod
    def _affordable(
        cost: RoundCost, drafts: list[GrowingDraft], min_acceptance: float, token_rate: float
    ) -> tuple[list[GrowingDraft], float]:
        """Those worth their rows, least behind first, and the rows: missed ones spread over later steps."""
        kept, total = [], 0.0
        for draft in drafts:
            draft.state.cache.follow(draft.pages)
            steps = min(CATCH_UP_STEPS, (draft.state.sequence.end - draft.end) / 2)
            rows = 1 + (draft.end - 1 - draft.state.cache.computed) / steps
            if draft.next_acceptance - min_acceptance > token_rate * (cost.seconds(rows) - cost.seconds(0)):
                kept.append(draft)
                total += rows
        return sorted(kept, key=lambda draft: draft.end - draft.state.cache.computed), total

    def _round(
        self, cost: RoundCost, drafts: list[GrowingDraft], min_acceptance: float
    ) -> list[GrowingDraft]:
        """One more token for each that has caught up. Returns those that may go on."""
        began, spare = self.clock(), CATCH_UP_ROWS
        spans, inputs, ready, picks = [], [], [], []
        for draft in drafts:
            state, cache = draft.state, draft.state.cache
            end = min(draft.end, cache.computed + 1 + spare)
            spare -= end - cache.computed - 1
            inputs.append(cache.tokens[cache.computed : end])
            spans.append(cache.span(end, wanted=int(end == draft.end)))
            if end == draft.end:
                ready.append(draft)
                picks.append(Pick(state.sampling, cache.tokens[:end], state.sequence.prompt_length))
        rows = np.concatenate(inputs)
        residual = self.layers.forward(spans, rows)
        picked = self.head.pick(residual, picks) if picks else []
        cost.observe(len(rows), self.clock() - began)
        return [
            draft
            for draft, token in zip(ready, picked, strict=True)
            if token and self._extend(draft, token.id, math.exp(token.logprob or 0.0), min_acceptance)
        ]

    def _extend(self, draft: GrowingDraft, token: int, probability: float, min_acceptance: float) -> bool:
        """Add a token if it repays its row, and say whether another may follow."""
        state, bucket = draft.state, bisect(EDGES, probability)
        state.untested.append((draft.end, token, bucket))
        accepted = (draft.acceptance[-1] if draft.acceptance else 1.0) * state.rates.of[bucket]
        if accepted < min_acceptance or token >= self.target_vocab or token in state.sampling.stop_tokens:
            return False
        state.cache.tokens[draft.end] = token
        draft.tokens.append(token)
        draft.acceptance.append(accepted)
        return len(draft.tokens) < draft.limit

    def _time(self, rows: int) -> float:
        tokens, seconds = np.zeros(rows, np.int32), []
        for _ in range(2):  # the first may have to bring the weights into memory
            began = self.clock()
            residual = self.layers.forward([Span(0, rows, [0], 1)], tokens)
            self.head.pick(residual, [Pick(Sampling(max_tokens=1, logprobs=0), tokens, rows)])
            seconds.append(self.clock() - began)
        return min(seconds)
