"""Drafts from a smaller model, one round for each token, over all of a step's sequences at once.

It samples with each request's own settings and noise, so it tends to agree with the target at any
temperature. A round runs only if the tokens that it is expected to gain outweigh its time, so under load the
model computes nothing, and catches up later. Catching up, as on a prompt, must be repaid by the tokens that
are still to come, and is spread over steps so that no stream stalls.
"""

import math
from bisect import bisect
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from itertools import takewhile

import numpy as np

from baton.backends.interface import Head, Layers, Pick, Span
from baton.model.spec import PAGE_TOKENS, ModelSpec
from baton.protocol.sampling import Sampling
from baton.protocol.state import MAX_TENTATIVE_ROWS
from baton.sampler.acceptance import AcceptanceRates, Draft
from baton.sampler.drafting.draft_cache import DraftCacheState
from baton.sampler.drafting.draft_pages import DraftPagePool
from baton.sampler.drafting.draft_slots import DraftSlotPool
from baton.sampler.sequence import SampledSequence

# A draft token is bucketed by the draft model's own probability of it.
EDGES = (0.1, 0.2, 0.35, 0.5, 0.65, 0.8, 0.9, 0.97)
PRIORS = (0.25, 0.35, 0.45, 0.55, 0.67, 0.78, 0.87, 0.94, 0.98)
OVERALL_PRIOR = 0.7  # the prior for a token not yet made
# For each step without a round, estimates move this far in favour of one: only a round can correct them.
RECOVERY = 0.01
SEQUENCE_RECOVERY = 0.05  # and for each sequence, towards what was expected of the model

# In one step, catching up takes the longer of these seconds and these plain steps, within these rows.
CATCH_UP_SECONDS, CATCH_UP_STEPS = 0.1, 2
LEAST_CATCH_UP_ROWS, CATCH_UP_ROWS = 32, 256
# A reply is expected to go on for this many tokens, or for twice as many as it has had, if its limit allows.
HORIZON = 96


class DraftRecord:
    """How often the draft model has been right: for each bucket, and over all."""

    def __init__(self, priors: Sequence[float], overall: float) -> None:
        self.rates, self.overall = AcceptanceRates(priors), AcceptanceRates([overall])
        self._expected = overall

    @classmethod
    def expecting(cls, acceptance: float) -> "DraftRecord":
        """Of an untried model, whose misses are as much rarer than usual in each bucket as over all."""
        overall = max(OVERALL_PRIOR, acceptance)
        return cls([1 - (1 - each) * (1 - overall) / (1 - OVERALL_PRIOR) for each in PRIORS], overall)

    def for_sequence(self) -> "DraftRecord":
        """No worse than the usual priors: a sequence that defeats the model must not shut out the next."""
        self.recover(SEQUENCE_RECOVERY)
        priors = [max(each) for each in zip(PRIORS, self.rates.of, strict=True)]
        return DraftRecord(priors, max(OVERALL_PRIOR, self.overall.of[0]))

    def recover(self, share: float) -> None:
        self.overall.of[0] += share * max(0.0, self._expected - self.overall.of[0])

    def learn(self, bucket: int, right: bool) -> None:
        self.rates.learn(bucket, right)
        self.overall.learn(0, right)


class DraftState:
    """The draft model's state for one sequence. It starts from the `earlier` record, and adds to that."""

    def __init__(
        self, sequence: SampledSequence, vocab: int, cache: DraftCacheState, earlier: DraftRecord
    ) -> None:
        self.sequence = sequence
        self.cache = cache
        bias = tuple(each for each in sequence.sampling.logit_bias if each[0] < vocab)
        self.sampling = sequence.sampling.model_copy(update={"logprobs": 0, "logit_bias": bias})
        self.record, self._earlier = earlier.for_sequence(), earlier
        self.untested: list[tuple[int, int, int]] = []  # the last draft: position, token and bucket

    def learn(self) -> None:
        """Compare the last draft with what followed, as far as both go and agree."""
        for position, token, bucket in self.untested:
            if position >= self.sequence.length:
                break
            right = bool(self.sequence.tokens[position] == token)
            self.record.learn(bucket, right)
            self._earlier.learn(bucket, right)
            if not right:
                break
        if not self.untested:
            self.record.recover(RECOVERY)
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
        return (self.acceptance[-1] if self.acceptance else 1.0) * self.state.record.overall.of[0]

    def prospect(self, price: float) -> float:
        """The tokens that drafts would gain over the rest of the reply, if each draft token costs `price`."""
        sequence, rate = self.state.sequence, self.state.record.overall.of[0]
        repaid = list(takewhile(lambda each: each > price, (rate**n for n in range(1, self.limit + 1))))
        expected = max(HORIZON, 2 * (sequence.length - sequence.prompt_length))
        steps = min(expected, sequence.end - sequence.length) / (1 + sum(repaid))
        return steps * (sum(repaid) - price * len(repaid))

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

    @property
    def per_row(self) -> float:
        return self._scale * self._per_row

    def observe(self, rows: int, seconds: float) -> None:
        self._scale *= 0.8 + 0.2 * min(2.0, seconds / self.seconds(rows))  # one stall must not end drafting

    def decay(self, rows: int) -> None:
        """Any timing may have been a slow one, so estimates fall until a round is tried again.

        They fall only a little in a crowd, where even a quick round may not pay.
        """
        if self._scale > 0.7:
            self._scale *= 1 - RECOVERY
        elif rows == 1:
            self._scale *= 1 - RECOVERY / 10


class DraftModel:
    """Lives for one epoch. `layers` is the whole model, with `pages` pages and `STATE_SLOTS` slots."""

    def __init__(
        self,
        layers: Layers,
        head: Head,
        spec: ModelSpec,
        pages: int,
        target_vocab: int,
        clock: Callable[[], float],
        acceptance: float,
    ) -> None:
        """`acceptance` is the share of its tokens that is expected to be right, until some are tested."""
        self._layers, self._head, self._spec = layers, head, spec
        self._target_vocab, self._clock = target_vocab, clock
        self._pages, self._slots = DraftPagePool(pages), DraftSlotPool()
        # Of greedy sequences, and of sampled ones.
        self._records = DraftRecord.expecting(acceptance), DraftRecord.expecting(acceptance)
        self._cost: RoundCost | None = None

    def new_state(self, sequence: SampledSequence) -> DraftState:
        vocab, slots = self._spec.vocab, self._slots if self._spec.recurrent else None
        cache = DraftCacheState(sequence, vocab, self._pages, slots)
        return DraftState(sequence, vocab, cache, self._records[sequence.sampling.temperature > 0])

    def grow(self, drafts: list[GrowingDraft], min_acceptance: float, token_rate: float) -> None:
        """Fill the drafts with tokens that reach `min_acceptance`. A second costs `token_rate` tokens."""
        step_seconds = len(drafts) / token_rate if token_rate else math.inf
        for draft in drafts:
            room = min(self._spec.context, len(draft.pages) * PAGE_TOKENS)
            draft.limit = min(draft.limit, room - draft.end + 1)
            if self._spec.recurrent:  # the last token needs no row
                draft.limit = min(draft.limit, MAX_TENTATIVE_ROWS + 1)
        drafts = [draft for draft in drafts if draft.limit > 0 and draft.next_acceptance > min_acceptance]
        if not drafts:
            return
        # Timed at first use: the cache is still empty, and the stages no longer compete for cores to load.
        self._cost = self._cost or RoundCost(self._time(1), self._time(min(PAGE_TOKENS, self._spec.context)))
        cost = self._cost

        def pays(drafts: list[GrowingDraft], rate: float) -> bool:
            gain = sum(each.next_acceptance - min_acceptance for each in drafts)
            return gain > rate * cost.seconds(len(drafts))

        if not pays(drafts, token_rate):
            cost.decay(len(drafts))
            return
        self._slots.begin_round()
        drafts = [draft for draft in drafts if draft.state.cache.claim()]
        drafts = self._affordable(cost, drafts, min_acceptance, token_rate)
        if not pays(drafts, token_rate):
            return
        self._pages.hold([page for draft in drafts for page in draft.pages])
        rows = max(CATCH_UP_SECONDS, CATCH_UP_STEPS * step_seconds) / max(1e-9, cost.per_row)
        spare = int(min(CATCH_UP_ROWS, max(LEAST_CATCH_UP_ROWS, rows)))
        everyone, spent = drafts, 0.0
        while True:
            spent += cost.seconds(len(drafts))
            drafts = self._round(cost, drafts, min_acceptance, spare)
            self._slots.begin_round()
            drafts = [draft for draft in drafts if draft.next_acceptance > min_acceptance]
            # The drafts so far have raised the step's tokens a second, and with them the price of time.
            gained = sum(sum(draft.acceptance) for draft in everyone)
            dearer = max(1.0, (len(everyone) + gained) / (len(everyone) + token_rate * spent))
            if not pays(drafts, token_rate * dearer):
                return

    def _affordable(
        self, cost: RoundCost, drafts: list[GrowingDraft], min_acceptance: float, token_rate: float
    ) -> list[GrowingDraft]:
        """Those that will repay the rows that they lack, least behind first, while there are pages."""
        for draft in drafts:
            draft.state.cache.follow(draft.pages)
        price = min_acceptance + token_rate * cost.seconds(len(drafts)) / max(1, len(drafts))
        kept, pages = [], set[int]()
        for draft in sorted(drafts, key=lambda draft: draft.state.cache.behind):
            cache = draft.state.cache
            is_behind = cache.behind > 1  # a draft that was accepted whole leaves one
            if is_behind and draft.prospect(price) <= token_rate * cost.per_row * cache.own_behind:
                continue
            if len(more := pages.union(draft.pages)) <= self._pages.size:
                kept.append(draft)
                pages = more
        return kept

    def _round(
        self, cost: RoundCost, drafts: list[GrowingDraft], min_acceptance: float, spare: int
    ) -> list[GrowingDraft]:
        """One more token for each that catches up within `spare` rows. Returns those that may go on."""
        began = self._clock()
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
        residual = self._layers.forward(spans, rows)
        picked = self._head.pick(residual, picks) if picks else []
        cost.observe(len(rows), self._clock() - began)
        return [
            draft
            for draft, token in zip(ready, picked, strict=True)
            if token and self._extend(draft, token.id, math.exp(token.logprob or 0.0), min_acceptance)
        ]

    def _extend(self, draft: GrowingDraft, token: int, probability: float, min_acceptance: float) -> bool:
        """Add a token if it repays its row, and say whether another may follow."""
        state, bucket = draft.state, bisect(EDGES, probability)
        state.untested.append((draft.end, token, bucket))
        accepted = (draft.acceptance[-1] if draft.acceptance else 1.0) * state.record.rates.of[bucket]
        if accepted < min_acceptance or token >= self._target_vocab or token in state.sampling.stop_tokens:
            return False
        state.cache.tokens[draft.end] = token
        draft.tokens.append(token)
        draft.acceptance.append(accepted)
        return len(draft.tokens) < draft.limit

    def _time(self, rows: int) -> float:
        tokens, seconds = np.zeros(rows, np.int32), []
        for _ in range(2):  # the first may have to bring the weights into memory
            began = self._clock()
            residual = self._layers.forward([Span(0, rows, [0], 1)], tokens)
            self._head.pick(residual, [Pick(Sampling(max_tokens=1, logprobs=0), tokens, rows)])
            seconds.append(self._clock() - began)
        return min(seconds)
