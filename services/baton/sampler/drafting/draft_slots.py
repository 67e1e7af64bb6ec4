"""The state slots of a draft model that has recurrent layers. The sampler numbers them, and not the batcher.

A sequence keeps its slot until it ends, and one that finds none goes without the model. The other slots hold
snapshots, each under the hash of the tokens before it, and the least recently used is evicted first.
"""

from collections import deque
from collections.abc import Sequence

from baton.backends.footprint import slot_bytes
from baton.model.spec import PAGE_TOKENS, ModelSpec
from baton.protocol.state import StateUse

STATE_SLOTS = 16
MAX_SEQUENCES = 8  # that hold a slot at once; in a larger crowd, a round seldom repays its time
# The next turn's prompt may lack so many of this one's last tokens, such as those that open its reasoning.
PROMPT_TAIL = 8
# Snapshots of a reply's last pages. The next turn starts from the newest. If the batcher exchanges the page
# that has just been filled, that page is computed again from the one before.
REPLY_SNAPSHOTS = 2


def draft_state_bytes(spec: ModelSpec) -> int:
    return STATE_SLOTS * sum(slot_bytes(spec))


class DraftSlotPool:
    def __init__(self) -> None:
        self._free = list(reversed(range(STATE_SLOTS)))
        self._sequences = 0
        self._snapshots: dict[int, int] = {}  # slots by hash, least recently used first
        self._named: set[int] = set()  # slots that the coming round reads or writes

    def begin_round(self) -> None:
        self._named.clear()

    def claim(self) -> int | None:
        """A slot for a sequence."""
        slot = self._vacate() if self._sequences < MAX_SEQUENCES else None
        self._sequences += slot is not None
        return slot

    def release(self, slot: int) -> None:
        self._sequences -= 1
        self._free.append(slot)

    def find(self, key: int) -> int | None:
        """A snapshot's slot, which then lasts through the coming round."""
        if (slot := self._snapshots.pop(key, None)) is not None:
            self._snapshots[key] = slot
            self._named.add(slot)
        return slot

    def add(self, key: int) -> int | None:
        """The slot into which the coming round must write this snapshot, if it is new and there is room."""
        if self.find(key) is not None or (slot := self._vacate()) is None:
            return None
        self._snapshots[key] = slot
        self._named.add(slot)
        return slot

    def drop(self, key: int) -> None:
        if key in self._snapshots and self._snapshots[key] not in self._named:
            self._free.append(self._snapshots.pop(key))

    def _vacate(self) -> int | None:
        if self._free:
            return self._free.pop()
        oldest = next((key for key, slot in self._snapshots.items() if slot not in self._named), None)
        return None if oldest is None else self._snapshots.pop(oldest)


class DraftSlot:
    """One sequence's. Its lasting state takes in only accepted tokens, so a draft's rows stay tentative.

    `hashes` has one for each of the sequence's full pages, and grows with it.
    """

    def __init__(self, pool: DraftSlotPool, prompt_length: int, hashes: Sequence[int]) -> None:
        self._pool, self._hashes = pool, hashes
        self._slot: int | None = None
        self._settled = 0  # where the lasting state stands
        self._source: int | None = None  # the key of the snapshot that holds that state, until a round runs
        self._prompt_end = max(0, prompt_length - PROMPT_TAIL) // PAGE_TOKENS * PAGE_TOKENS
        self._fork = 0  # where the prompt parts from those that came before it
        self._reply_keys: deque[int] = deque()

    def claim(self) -> bool:
        if self._slot is None:
            self._slot = self._pool.claim()
        return self._slot is not None

    def release(self) -> None:
        if self._slot is not None:
            self._pool.release(self._slot)
            self._slot = None

    def resume(self, standing: int, stored: int) -> int:
        """The furthest position to go on from. Its rows stand up to `standing`, and KV up to `stored`."""
        if standing < self._settled or (self._source is not None and self._pool.find(self._source) is None):
            standing, self._settled, self._source = 0, 0, None
        if standing < stored <= self._prompt_end:
            self._fork = stored // PAGE_TOKENS * PAGE_TOKENS
        for page in reversed(range(standing // PAGE_TOKENS, stored // PAGE_TOKENS)):
            if self._pool.find(self._hashes[page]) is not None:
                self._settled, self._source = (page + 1) * PAGE_TOKENS, self._hashes[page]
                return self._settled
        return standing

    def use(self, start: int, end: int, accepted: int) -> StateUse:
        """For the rows from `start` up to `end`, which the caller must now compute."""
        assert self._slot is not None
        source = None if self._source is None else self._pool.find(self._source)
        before, self._settled, self._source = self._settled, min(end, accepted), None
        last = self._settled // PAGE_TOKENS * PAGE_TOKENS
        snapshots = []
        for position in sorted({self._fork, self._prompt_end, max(last, self._prompt_end)}):
            if before < position <= self._settled and (slot := self._snapshot(position)) is not None:
                snapshots.append((position, slot))
        return StateUse(
            slot=self._slot,
            source=source,
            kept=start - before,
            tentative=end - self._settled,
            snapshots=tuple(snapshots),
        )

    def _snapshot(self, position: int) -> int | None:
        key = self._hashes[position // PAGE_TOKENS - 1]
        if position <= self._prompt_end:
            return self._pool.add(key)
        if self._pool.find(key) is not None:
            return None
        if len(self._reply_keys) == REPLY_SNAPSHOTS:
            self._pool.drop(self._reply_keys.popleft())
        self._reply_keys.append(key)
        return self._pool.add(key)
