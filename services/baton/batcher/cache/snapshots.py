"""The pool of state slots, and which snapshots are worth one.

A snapshot *expires* some time after its last use, on a clock that counts the snapshots that sequences want.
Nothing happens at that time: it only orders eviction, so that old worth gives way to new in the end.

- One that is taken just in case expires at once, and so does one that a chat has left two turns behind.
- The end of a prompt or a reply lasts for one turnover of the pool, like any that has been read.
- A second sequence that starts from it adds one more, and each request after the first adds two.
- A *passed* one, which its sequence has replaced, is reused even before untouched memory.

What running sequences need comes before all that.
"""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from enum import IntEnum
from math import inf

from baton.batcher.cache.pages import PageAllocator
from baton.batcher.cache.prefixes import PrefixNode

SHARED_HITS = 2  # from so many on, a snapshot serves more than the next turn of one chat
MOST_HITS = 8  # that count
FULL_WORTH_PAGES = 16  # a snapshot that saves fewer lasts less long


class Need(IntEnum):
    """What running sequences would lose with a snapshot."""

    NONE = 0
    SOURCE = 1  # one has moved to it, but a later one on its way would do
    FORK = 2  # one leaves the tree there


Needs = Mapping[PrefixNode | None, Need]


@dataclass(eq=False, slots=True)
class Snapshot:
    pages: int  # before it
    taker: int  # stands for the admission that took it
    request: str  # the last to use it, so that its choices and its preemptions count once
    is_end: bool = False  # of its taker's prompt or reply
    is_rolling: bool = False  # only until its sequence takes the next
    hits: int = 0  # requests that have started from it
    readers: int = 0  # and their sequences. One that leaves the tree here counts in both
    slot: int = -1
    node: PrefixNode | None = None  # None until its page is in the tree
    expires: float = 0.0

    def worth(self, needs: Needs) -> tuple[Need, float]:
        return needs.get(self.node, Need.NONE), self.expires

    def lies_on(self, nodes: Sequence[PrefixNode]) -> bool:
        return self.pages <= len(nodes) and nodes[self.pages - 1] is self.node


class SnapshotPool:
    def __init__(self, slots: int) -> None:
        self.slots = PageAllocator(slots)
        self.clock = 0
        self.named: set[int] = set()  # the snapshots' slots that the step being made reads or writes
        self.by_node: dict[PrefixNode, Snapshot] = {}
        self._all: dict[Snapshot, None] = {}
        self._passed: dict[Snapshot, None] = {}

    def __len__(self) -> int:
        return len(self._all)

    def __iter__(self) -> Iterator[Snapshot]:
        return iter(self._all)

    def __contains__(self, snapshot: Snapshot) -> bool:
        return snapshot in self._all

    def on_path(self, nodes: Sequence[PrefixNode]) -> Iterator[Snapshot]:
        return (each for each in self._all if each.lies_on(nodes))

    def take(self, needs: Needs) -> int:
        """A slot for a running sequence, between steps. Fewer run than there are slots, so there is one."""
        victim = self._victim(needs)
        return self._evict(victim) if victim else self.slots.allocate(1)[0]

    def add(self, snapshot: Snapshot, need: Need, needs: Needs) -> bool:
        """Give it a slot, if one is free or holds no more worth."""
        snapshot.expires = self._expiry(snapshot)
        victim = self._victim(needs)
        if victim and (victim in self._passed or victim.worth(needs) <= (need, snapshot.expires)):
            snapshot.slot = self._evict(victim)
        elif self.slots.free:
            (snapshot.slot,) = self.slots.allocate(1)
        else:
            return False
        self.named.add(snapshot.slot)
        self._all[snapshot] = None
        return True

    def hang(self, snapshot: Snapshot, node: PrefixNode) -> None:
        """Let others find it. If the node has one already, that takes over its worth."""
        if (present := self.by_node.setdefault(node, snapshot)) is snapshot:
            snapshot.node = node
        else:
            self.merge(present, snapshot)
            self.drop(snapshot)

    def merge(self, present: Snapshot, wanted: Snapshot) -> None:
        present.is_rolling &= wanted.is_rolling
        present.is_end |= wanted.is_end
        present.hits, present.readers = max(present.hits, wanted.hits), max(present.readers, wanted.readers)
        self.touch(present)

    def touch(self, snapshot: Snapshot) -> None:
        self._passed.pop(snapshot, None)
        snapshot.expires = max(snapshot.expires, self._expiry(snapshot))

    def use(self, snapshot: Snapshot, request: str, nodes: Sequence[PrefixNode]) -> None:
        """A request along `nodes` starts from the snapshot, and so has no need of those before it."""
        snapshot.hits += request != snapshot.request
        snapshot.readers += 1
        snapshot.request = request
        self.touch(snapshot)
        left = set()
        for each in self.on_path(nodes):
            if each.hits >= SHARED_HITS:
                self.touch(each)
            elif each.is_end and each.pages < snapshot.pages and each.taker != snapshot.taker:
                left.add(each.taker)
        for each in self._all:  # also those off the path: replies whose reasoning the template dropped
            if each.taker in left and each.hits < SHARED_HITS:
                each.expires = min(each.expires, self.clock - self.slots.total * each.is_end)

    def let_pass(self, snapshot: Snapshot) -> None:
        if snapshot.is_rolling and snapshot in self._all:
            snapshot.expires = -inf
            self._passed[snapshot] = None

    def drop(self, snapshot: Snapshot) -> None:
        self.slots.release([self._evict(snapshot)])

    def _victim(self, needs: Needs) -> Snapshot | None:
        """The snapshot whose slot is the next to be used, or None for a free slot or if all are named."""
        if passed := next((each for each in self._passed if each.slot not in self.named), None):
            return passed
        if self.slots.free:
            return None
        unnamed = (each for each in self._all if each.slot not in self.named)
        return min(unnamed, key=lambda each: each.worth(needs), default=None)

    def _evict(self, snapshot: Snapshot) -> int:
        del self._all[snapshot]
        self._passed.pop(snapshot, None)
        if snapshot.node:
            del self.by_node[snapshot.node]
        return snapshot.slot

    def _expiry(self, snapshot: Snapshot) -> float:
        turnovers = max(snapshot.is_end, min(2, snapshot.readers))
        turnovers += 2 * max(0, min(snapshot.hits, MOST_HITS) - 1)
        return self.clock + turnovers * self.slots.total * min(1, snapshot.pages / FULL_WORTH_PAGES)
