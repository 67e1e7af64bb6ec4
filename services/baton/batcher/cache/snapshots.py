"""The pool of state slots, and the snapshots in it. `eviction.py` says which of them go first."""

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from baton.batcher.cache.eviction import Claim, EvictionOrder, Worth
from baton.batcher.cache.pages import PageAllocator
from baton.batcher.cache.prefixes import PrefixNode


@dataclass(eq=False, slots=True)
class Snapshot:
    pages: int  # before it
    slot: int
    node: PrefixNode | None = None  # None until its page is in the tree
    readers: int = 0  # sequences that have moved to it, and have yet to read it

    def lies_on(self, nodes: Sequence[PrefixNode]) -> bool:
        return self.pages <= len(nodes) and nodes[self.pages - 1] is self.node


class SnapshotPool:
    def __init__(self, slots: int) -> None:
        self.slots = PageAllocator(slots)
        self.order = EvictionOrder(slots)
        self.named: set[int] = set()  # the snapshots' slots that the step being made reads or writes
        self.unserved: set[int] = set()  # the slots of its prefills that have yet to take their snapshots
        self.by_node: dict[PrefixNode, Snapshot] = {}
        self.forks: Counter[PrefixNode] = Counter()  # holds by running sequences that leave the tree there
        self._by_slot: dict[int, Snapshot] = {}

    def __len__(self) -> int:
        return len(self._by_slot)

    def __iter__(self) -> Iterator[Snapshot]:
        return iter(self._by_slot.values())

    def __contains__(self, snapshot: Snapshot) -> bool:
        return self._by_slot.get(snapshot.slot) is snapshot

    def take(self) -> int:
        """A slot for a running sequence, between steps. Fewer run than there are slots, so there is one."""
        slot = self._vacate(None)
        assert slot is not None
        return slot

    def add(self, pages: int, claim: Claim, node: PrefixNode | None) -> Snapshot | None:
        """A new snapshot, if a slot is free or holds no more worth."""
        rival = claim._replace(worth=Worth.FORK) if node in self.forks else claim
        unnamed = self.slots.free + len(self) - len(self.named)
        if rival.worth < Worth.END and unnamed <= len(self.unserved):
            return None
        if (slot := self._vacate(rival)) is None:
            return None
        snapshot = self._by_slot[slot] = Snapshot(pages, slot)
        self.order.claim(slot, claim)
        self.named.add(slot)
        if node:
            self.hang(snapshot, node)
        return snapshot

    def hang(self, snapshot: Snapshot, node: PrefixNode) -> None:
        """Let others find it, unless the node has one already."""
        if self.by_node.setdefault(node, snapshot) is snapshot:
            snapshot.node = node
            self._pin(snapshot)
        else:
            self.drop(snapshot)

    def count_reader(self, snapshot: Snapshot, change: int) -> None:
        snapshot.readers += change
        if snapshot in self:
            self._pin(snapshot)

    def count_fork(self, node: PrefixNode, change: int) -> None:
        self.forks[node] += change
        if not self.forks[node]:
            del self.forks[node]
        if snapshot := self.by_node.get(node):
            self._pin(snapshot)

    def drop(self, snapshot: Snapshot) -> None:
        self.slots.release([self._evict(snapshot.slot)])

    def _pin(self, snapshot: Snapshot) -> None:
        as_source = Worth.SOURCE if snapshot.readers else None
        self.order.pin(snapshot.slot, Worth.FORK if snapshot.node in self.forks else as_source)

    def _vacate(self, rival: Claim | None) -> int | None:
        slot = self.order.passed(self.named)
        if slot is None and self.slots.free:
            return self.slots.allocate(1)[0]
        if slot is None:
            slot = self.order.victim(self.named, rival)
        return None if slot is None else self._evict(slot)

    def _evict(self, slot: int) -> int:
        self.order.remove(slot)
        if node := self._by_slot.pop(slot).node:
            del self.by_node[node]
        return slot
