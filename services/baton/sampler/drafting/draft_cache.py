"""What a draft model's KV cache holds. It goes by the target's page numbers, but may lag far behind.

A page that is full of accepted tokens is recorded with a hash of all tokens up to its end, and a write for
another text wipes the record. So a sequence can trust a page whoever filled it, and never one that was filled
for another text. Recurrent layers can skip such pages only as far as a snapshot.
"""

from itertools import accumulate

import numpy as np

from baton.backends.interface import FIRST_SLOT, Span
from baton.model.spec import PAGE_TOKENS
from baton.sampler.drafting.draft_pages import DraftPagePool
from baton.sampler.drafting.draft_slots import DraftSlot, DraftSlotPool
from baton.sampler.sequence import SampledSequence


class DraftCacheState:
    """One sequence as the draft model has it. `slots` is for a model with recurrent layers."""

    def __init__(
        self, sequence: SampledSequence, vocab: int, pool: DraftPagePool, slots: DraftSlotPool | None
    ) -> None:
        self._sequence = sequence
        self._vocab = vocab
        self._pool = pool
        self._evictions = pool.evictions  # when its pages were last checked
        self.tokens = np.empty(sequence.end, np.int32)  # the sequence's, then the draft tokens
        self.computed = 0  # the first positions, whose KV is computed from `tokens`
        self._length = 0  # of `tokens` that are the sequence's
        self._pages: tuple[int, ...] = ()
        self._hashes: list[int] = []  # for each full page
        self._recorded = 0  # pages
        self._shared: list[float] = []  # from each of its first pages on: the rows that count against others
        self._slot = DraftSlot(slots, sequence.prompt_length, self._hashes) if slots else None

    def claim(self) -> bool:
        """Whether it has the state slot that it needs, if any. It keeps that until `release`."""
        return self._slot is None or self._slot.claim()

    def release(self) -> None:
        if self._slot:
            self._slot.release()

    def follow(self, pages: tuple[int, ...]) -> None:
        """Take the sequence's new tokens and its pages. The last token is left to compute."""
        known, length = self._length, self._sequence.length
        # An id past a smaller vocabulary only pads the target's, so any token may stand for it.
        new = np.minimum(self._sequence.tokens[known:length], self._vocab - 1)
        self.computed = min(self.computed, length - 1)
        for position in range(known, self.computed):
            if self.tokens[position] != new[position - known]:
                self.computed = position
                break
        self.tokens[known:length], self._length = new, length
        for page in range(len(self._hashes), length // PAGE_TOKENS):
            own = self.tokens[page * PAGE_TOKENS : (page + 1) * PAGE_TOKENS].tobytes()
            self._hashes.append(hash((self._hashes[-1] if page else 0, own)))
        before, self._pages = self._pages, pages
        used = -(-self.computed // PAGE_TOKENS)
        if pages[:used] != before[:used] or self._evictions != self._pool.evictions:

            def is_lost(page: int) -> bool:
                is_same = page >= self._recorded and pages[page] == before[page] and pages[page] in self._pool
                return not is_same and not self._holds(page)

            self.computed = min(self.computed, next(filter(is_lost, range(used)), used) * PAGE_TOKENS)
            self._recorded, self._evictions = 0, self._pool.evictions
        if not known:
            readers = [self._pool.count_reader(*each) for each in zip(pages, self._hashes, strict=False)]
            self._shared = [*accumulate(PAGE_TOKENS * (1 - 1 / each) for each in reversed(readers))][::-1]
        self._record_hashes()
        stored = self.computed
        for page in range(stored // PAGE_TOKENS, (length - 1) // PAGE_TOKENS):
            if not self._holds(page):
                break
            stored = (page + 1) * PAGE_TOKENS
        self.computed = self._slot.resume(self.computed, stored) if self._slot else stored

    @property
    def behind(self) -> int:
        """The rows that it must compute before that of the sequence's last token."""
        return self._length - 1 - self.computed

    @property
    def own_behind(self) -> float:
        """Its share of those. A page that has had n readers is expected to serve about as many again."""
        page = self.computed // PAGE_TOKENS
        return max(0.0, self.behind - (self._shared[page] if page < len(self._shared) else 0))

    def span(self, end: int, wanted: int) -> Span:
        """The rows from `computed` up to `end`, which the caller must now compute, in pages that it holds."""
        start, self.computed = self.computed, end
        for page in range(start // PAGE_TOKENS, -(-end // PAGE_TOKENS)):
            if not self._holds(page):
                self._pool.hashes.pop(self._pages[page], None)
        self._record_hashes()
        state = self._slot.use(start, end, self._length) if self._slot else FIRST_SLOT
        return Span(start, end - start, self._pool.numbers(self._pages), wanted, state=state)

    def _holds(self, page: int) -> bool:
        """Whether the sequence's page of this index is recorded as full of its own text."""
        return page < len(self._hashes) and self._pool.hashes.get(self._pages[page]) == self._hashes[page]

    def _record_hashes(self) -> None:
        full = min(self.computed // PAGE_TOKENS, len(self._hashes))
        for page in range(self._recorded, full):
            self._pool.hashes[self._pages[page]] = self._hashes[page]
        self._recorded = full
