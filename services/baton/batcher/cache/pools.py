"""How a memory divides between a model's pools: full layers' pages, sliding layers' pages and state slots.

One number, the full layers' pages, sets them all, even if no layer is full and those pages take no memory.
The pools grow as sequences of a typical length would fill them, but for one stretch: once there are windows
and slots for several requests, memory goes to one whole context.
"""

import math
from bisect import bisect_left, bisect_right
from itertools import accumulate

from baton.backends.footprint import page_bytes, slot_bytes
from baton.batcher.cache.pages import pages_for, pages_in_window
from baton.model.spec import PAGE_TOKENS, ModelSpec, states_of

MOST_CONTEXTS = 256  # KV for more full contexts than this is never reserved
TYPICAL_TOKENS = 8192
SLACK = 1 / 6  # of the bytes that a sequence needs: what its sliding layers may have beyond their window
# Windows come before a longer context up to this many, or until those beyond the first take this much.
EARLY_WINDOWS, EARLY_BYTES = 12, 2 << 30
WANTED_SEQUENCES = 6  # of a typical length, beside one context
# Slots of a typical sequence: its own, a snapshot that follows it, and two for the next turn of its chat.
TYPICAL_SLOTS = 4
EARLY_SLOTS = 48  # come before a longer context: three each for 16 chats
WHOLE_STEP, LEAST_LEAD = 512, 256  # rows


def _within(before: list[int], layers: range | None) -> int:
    return before[layers.stop] - before[layers.start] if layers else before[-1]


class PagePools:
    def __init__(
        self, spec: ModelSpec, context: int, *, torch: bool = False, sparse: int = 0, kv_quant: str = "none"
    ) -> None:
        sizes = page_bytes(spec, torch=torch, sparse=sparse, kv_quant=kv_quant)
        slides = [any(state.window for state in states_of(layer)) for layer in spec.layers]
        # The bytes of a page, in the layers before each.
        self._full = [0, *accumulate(size * (not each) for size, each in zip(sizes, slides, strict=True))]
        self._sliding = [0, *accumulate(size * each for size, each in zip(sizes, slides, strict=True))]
        self._slots = [0, *accumulate(slot_bytes(spec))]  # and of a state slot
        self._window, self.context_pages = spec.window, pages_for(context)
        # With no full layer, a long sequence costs no more than a typical one.
        self._typical = pages_for(min(context, TYPICAL_TOKENS) if self._full[-1] else context)
        self._counts = range(1, MOST_CONTEXTS * self.context_pages + 1)

    @property
    def slot_bytes(self) -> int:
        return self._slots[-1]

    @property
    def wanted_pages(self) -> int:
        """One context, and the early slots. What the windows save on it buys some sequences more."""
        unwindowed = self.context_pages * (self._full[-1] + self._sliding[-1])
        bought = bisect_right(self._counts, unwindowed, key=self._page_bytes)
        wanted = min(self.context_pages + WANTED_SEQUENCES * self._typical, bought)
        if not self.slot_bytes:
            return wanted
        return max(wanted, 1 + bisect_left(self._counts, EARLY_SLOTS, key=self.state_slots))

    def window_pages(self, pages: int) -> int:
        """The sliding layers' pool."""
        if not self._window:
            return 0
        window = pages_in_window(self._window)
        early = min(EARLY_WINDOWS * window, window + EARLY_BYTES // self._sliding[-1])
        return max(
            self._for_many(pages, self.context_pages), min(early, self._for_many(pages, self._typical))
        )

    def state_slots(self, pages: int) -> int:
        """The recurrent layers' pool, for running sequences and snapshots alike.

        The early slots take as many bytes as the pages beside them, and later ones a small share. Where slots
        are so large that this would leave a typical sequence short, they go by the number of pages.
        """
        if not self.slot_bytes:
            return 0
        first, apart = min(pages, self.context_pages), max(1, self._typical // TYPICAL_SLOTS)
        if not self._full[-1]:  # a whole context costs nothing, so it comes first
            return 1 + (pages - first) // apart
        price = self.slot_bytes / self._full[-1]  # in pages
        early, late = (
            min(math.ceil(price), pages_for(TYPICAL_TOKENS) // TYPICAL_SLOTS),
            math.ceil(price / SLACK),
        )
        return max(min(EARLY_SLOTS, 1 + first // early), first // late) + (pages - first) // min(late, apart)

    def lead(self, step_rows: int) -> int:
        """The rows that one sequence may compute in a step once its window is full. Each needs a slot too."""
        is_cheap = not self._window or self._slack(TYPICAL_TOKENS) >= WHOLE_STEP
        return max(LEAST_LEAD, step_rows if is_cheap else step_rows // 2)

    def size(self, pages: int, layers: range | None = None) -> int:
        """The bytes of all the pools, in some of the layers or all."""
        return self._page_bytes(pages, layers) + self.state_slots(pages) * _within(self._slots, layers)

    def pages_in(self, room: int, layers: range | None = None, draft_page: int = 0) -> int:
        """The most that fit in `room` bytes. A draft model keeps `draft_page` bytes for every one."""
        return bisect_right(
            self._counts, room, key=lambda pages: self.size(pages, layers) + pages * draft_page
        )

    def _page_bytes(self, pages: int, layers: range | None = None) -> int:
        return pages * _within(self._full, layers) + self.window_pages(pages) * _within(self._sliding, layers)

    def _for_many(self, pages: int, longest: int) -> int:
        """For one sequence of up to `longest` pages. Each typical one more has a window, and one cached."""
        first = min(pages, longest)
        each = min(self._typical, 2 * self._for_one(self._typical))
        return self._for_one(first) + (pages - first) * each // self._typical

    def _for_one(self, pages: int) -> int:
        return min(pages, pages_in_window(self._window) + self._slack(pages * PAGE_TOKENS) // PAGE_TOKENS)

    def _slack(self, tokens: int) -> int:
        """In positions of the sliding layers."""
        return int(SLACK * (self._window + tokens * self._full[-1] / self._sliding[-1]))
