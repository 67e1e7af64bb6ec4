"""Which snapshot gives up its state slot.

Each snapshot has one class of `Worth`, and an age: the sequences admitted since it was last of use. It is
*stale* once it has outlived its class. The stalest goes first, and if none is stale, the oldest of the lowest
class. A new snapshot is left out if it would be the first to go. `turns.py` says which class each gets.
"""

from collections import OrderedDict
from collections.abc import Container
from enum import IntEnum, auto
from math import inf
from typing import NamedTuple


class Worth(IntEnum):
    PASSED = auto()  # a rolling one that has been replaced. Its slot is reused even before untouched memory
    RETIRED = auto()  # of a turn that has been followed
    SPARE = auto()  # taken just in case
    SECOND = auto()  # for an edit, or at the end that its chat did not go on from last time
    END = auto()  # of a first turn, of the prompt that began a tool loop, or where two texts part
    CHAT = auto()  # the one that a chat's next turn is expected to start from
    RUNNING = auto()  # the same, while the turn runs
    PREEMPTED = auto()  # where a sequence in the queue will go on
    SHARED = auto()  # where three or more texts part
    SOURCE = auto()  # a running sequence has moved to it, but a later one on its way would do
    FORK = auto()  # a running sequence has yet to leave the tree there, or left it there in a crowd


# In admissions for each slot of the pool. First turns have two ends, so they fill at most two thirds of it.
LIVES = {Worth.SPARE: 1 / 32, Worth.SECOND: 1 / 4, Worth.END: 1 / 3, Worth.CHAT: 1}
LIVES |= {Worth.PREEMPTED: 4, Worth.SHARED: 4}
SHARED_SHARE = 3  # shared snapshots take at most one slot in so many
NOBODY, TYPING, QUEUED = -1, -2, -3  # owners that are no turn


class Claim(NamedTuple):
    worth: Worth
    owner: int  # only it may lower the worth
    since: int
    wait: int = 0  # how long its chat took to come back last time


class EvictionOrder:
    """The snapshots' slots, in a queue for each class. No call looks at more than the ends of the queues."""

    def __init__(self, slots: int) -> None:
        self.now = 0
        self._slots = slots
        self._claims: dict[int, Claim] = {}
        self._pins: dict[int, Worth] = {}
        self._queues: dict[Worth, OrderedDict[int, None]] = {worth: OrderedDict() for worth in Worth}

    def worth(self, slot: int) -> Worth:
        return self._pins.get(slot) or self._claims[slot].worth

    def claim(self, slot: int, claim: Claim) -> None:
        if old := self._claims.get(slot):
            if claim.worth < old.worth and claim.owner != old.owner:
                return
            del self._queues[self.worth(slot)][slot]
        self._claims[slot] = claim
        self._queues[self.worth(slot)][slot] = None
        if len(shared := self._queues[Worth.SHARED]) > max(1, self._slots // SHARED_SHARE):
            self.claim(next(iter(shared)), Claim(Worth.END, NOBODY, self.now))

    def lower(self, slot: int, owner: int, worth: Worth) -> None:
        if (old := self._claims.get(slot)) and old.owner == owner:
            self.claim(slot, Claim(worth, owner, self.now))

    def renew(self, slot: int) -> None:
        self.claim(slot, self._claims[slot]._replace(since=self.now))

    def pin(self, slot: int, worth: Worth | None) -> None:
        """Put it in a class for as long as running sequences need it, whatever its claim."""
        if worth != self._pins.get(slot):
            del self._queues[self.worth(slot)][slot]
            self._pins.pop(slot, None)
            if worth:
                self._pins[slot] = worth
            self._queues[self.worth(slot)][slot] = None
            self.renew(slot)

    def remove(self, slot: int) -> None:
        del self._queues[self.worth(slot)][slot], self._claims[slot]
        self._pins.pop(slot, None)

    def passed(self, named: Container[int]) -> int | None:
        return next((slot for slot in self._queues[Worth.PASSED] if slot not in named), None)

    def victim(self, named: Container[int], rival: Claim | None) -> int | None:
        """The first to go that is not `named`, unless `rival` would go before it."""
        heads = (next((slot for slot in queue if slot not in named), None) for queue in self._queues.values())
        ranks = {slot: self._rank(self.worth(slot), self._claims[slot]) for slot in heads if slot is not None}
        oldest = min(ranks, key=ranks.__getitem__, default=None)
        if oldest is None or (rival and self._rank(rival.worth, rival) < ranks[oldest]):
            return None
        if self.worth(oldest) is Worth.CHAT:
            # When more chats take turns than fit, the oldest is the next to come back.
            newest = next(slot for slot in reversed(self._queues[Worth.CHAT]) if slot not in named)
            old, new = self._claims[oldest], self._claims[newest]
            if self.now - old.since < min(old.wait, new.wait):
                return newest
        return oldest

    def _rank(self, worth: Worth, claim: Claim) -> tuple[float, Worth]:
        if worth <= Worth.RETIRED:
            return -inf, worth
        lives = (self.now - claim.since) / max(LIVES.get(worth, inf) * self._slots, claim.wait)
        return -lives if lives > 1 else 0, worth
