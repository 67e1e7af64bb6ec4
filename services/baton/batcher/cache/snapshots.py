"""The pool of state slots, and which snapshots are worth one.

A snapshot *expires* some time after its last use, on a clock that counts the snapshots that sequences want.
Nothing happens at that time: it only orders eviction, so that old worth gives way to new in the end.

- One that is taken just in case expires at once, and so does one that a chat has left two turns behind.
- The end of a prompt or a reply lasts for one turnover of the pool.
- Each request that starts from it, after the first, adds two more.
- A *passed* one, which its sequence has replaced, is reused even before untouched memory.
"""

from collections.abc import Container, Iterator, Sequence
from dataclasses import dataclass
from math import inf

from baton.batcher.cache.pages import PageAllocator
from baton.batcher.cache.prefixes import PrefixNode

SHARED_HITS = 2  # from so many on, a snapshot serves more than the next turn of one chat
MOST_HITS = 8  # that count
FULL_WORTH_PAGES = 16  # a snapshot that saves fewer lasts less long


@dataclass(eq=False, slots=True)
class Snapshot:
    pages: int  # before it
    taker: int  # stands for the admission that took it
    request: str  # the last to use it, so that its choices and its preemptions count once
    is_end: bool = False  # of a text, or it has been used like one
    is_rolling: bool = False  # only until its sequence takes the next
    hits: int = 0
    slot: int = -1
    node: PrefixNode | None = None  # None until its page is in the tree
    expires: float = 0.0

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

    def victim(self, awaited: Container[PrefixNode | None]) -> Snapshot | None:
        """The snapshot whose slot is the next to be used, or None for a free slot or if all are named."""
        if passed := next((each for each in self._passed if each.slot not in self.named), None):
            return passed
        if self.slots.free:
            return None
        unnamed = (each for each in self._all if each.slot not in self.named)
        return min(unnamed, key=lambda each: (each.node in awaited, each.expires), default=None)

    def add(self, snapshot: Snapshot, awaited: Container[PrefixNode | None], *, urgent: bool) -> bool:
        """Give it a slot, if one is free or holds less. An urgent one is worth any that nobody awaits."""
        snapshot.expires = self._expiry(snapshot)
        if victim := self.victim(awaited):
            is_better = victim.node in awaited or (victim.expires > snapshot.expires and not urgent)
            if is_better and victim not in self._passed:
                return False
            self.drop(victim)
        if not self.slots.free:
            return False
        (snapshot.slot,) = self.slots.allocate(1)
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
        present.hits = max(present.hits, wanted.hits)
        self.touch(present)

    def touch(self, snapshot: Snapshot) -> None:
        self._passed.pop(snapshot, None)
        snapshot.expires = max(snapshot.expires, self._expiry(snapshot))

    def use(self, snapshot: Snapshot, request: str, nodes: Sequence[PrefixNode]) -> None:
        """A request along `nodes` starts from the snapshot, and so has no need of those before it."""
        snapshot.hits += request != snapshot.request
        snapshot.request, snapshot.is_end = request, True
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
        del self._all[snapshot]
        self._passed.pop(snapshot, None)
        if snapshot.node:
            del self.by_node[snapshot.node]
        self.slots.release([snapshot.slot])

    def _expiry(self, snapshot: Snapshot) -> float:
        turnovers = snapshot.is_end + 2 * max(0, min(snapshot.hits, MOST_HITS) - 1)
        return self.clock + turnovers * self.slots.total * min(1, snapshot.pages / FULL_WORTH_PAGES)
