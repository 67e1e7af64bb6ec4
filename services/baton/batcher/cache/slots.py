"""The slots of recurrent layers: one for each running sequence, and snapshots in the rest.

- A state cannot pass over rows. A sequence computes every row from where its state stands, even into shared
  pages that are full, unless it moves to a snapshot.
- Whenever its state crosses a page boundary, a sequence takes a *rolling* snapshot and lets an older one go.
  So there is one wherever it ends, is cancelled or is preempted, and wherever a shared prompt has got to.
- Whichever sequence is scheduled first computes shared rows. The others sit out that one step, and then move
  to its snapshot. Nobody waits for a particular sequence, so no tier can hold up a higher one.
- A snapshot is safe from eviction only in a step that names it. If it goes after a sequence has moved to it
  and before that has run, the sequence is *stranded*, and must move again.
- Steps pass every stage in order, so a slot can be read, or given to another, in the very next step.
"""

import sys
from collections.abc import Iterator, Sequence
from itertools import count

from baton.batcher.cache.prefixes import PrefixNode
from baton.batcher.cache.snapshots import SHARED_HITS, Need, Needs, Snapshot, SnapshotPool
from baton.model.spec import PAGE_TOKENS
from baton.protocol.state import StateUse

REWRITTEN_TOKENS = 16  # at the end of a prompt, which a template may write differently in the next turn
NEAR_PAGES = 2  # a request that leaves the tree so soon after its hit is most likely a chat's next turn
FIRST_RUNG_PAGES, INTERVAL_PAGES = 4, 64
RUNG_SHARE, INTERVAL_SHARE = 4, 8  # one prompt's take at most one slot in so many


def most_running(slots: int) -> int:
    """A crowd leaves one slot in eight, or it would push out the snapshot that all of it starts from."""
    return slots - (slots + 5) // 8


def _spare_places(hit: int, last: int, slots: int) -> set[int]:
    """For a request that differs somewhere: ever further back from page `last`, and at an interval."""
    ratio, interval = 2, INTERVAL_PAGES
    while slots >= RUNG_SHARE and FIRST_RUNG_PAGES * ratio ** (slots // RUNG_SHARE) < last - hit:
        ratio += 1
    while (last - hit) // interval > slots // INTERVAL_SHARE:
        interval *= 2
    rungs = (
        last - FIRST_RUNG_PAGES * ratio**rung for rung in range(min(slots // RUNG_SHARE, last.bit_length()))
    )
    places = (*rungs, *range(hit + interval, last + 1, interval))
    return {each for each in places if each > hit + 1}


class SlotTable:
    """One sequence's slot. Places count pages from position 0."""

    def __init__(
        self, cache: "SlotCache", nodes: Sequence[PrefixNode], request: str, prompt: int, serial: int
    ) -> None:
        self._cache, self._pool, self.nodes = cache, cache.snapshots, nodes
        self.request, self._prompt, self._serial = request, prompt, serial
        self.slot = -1
        self.settled = 0  # the position of its lasting state
        self.source: Snapshot | None = None  # that it has moved to, and has yet to read
        self.fork = 0  # where it leaves the tree
        self.is_branch = False  # another text goes its own way from there
        self.places: dict[int, bool] = {}  # to take snapshots at, and whether each is an end
        self._taken: list[Snapshot] = []  # its own, except the rolling ones that it has let go

    @property
    def is_stranded(self) -> bool:
        return self.source is not None and self.source not in self._pool

    def filled_from(self, position: int) -> int:
        return position

    def rows_ahead(self, position: int) -> int:
        for others, first, stop in self._cache.claims:
            index = max(first, position // PAGE_TOKENS)
            if index < min(stop, len(self.nodes)) and self.nodes[index] is others[index]:
                return 0
        return sys.maxsize

    def trim(self, position: int, rows: int) -> int:
        """Rows that stop inside a shared page are lost if another sequence goes on, so stop before it."""
        index, past = divmod(position + rows, PAGE_TOKENS)
        is_shared = index < len(self.nodes) and self.nodes[index].ref_count > 1
        return rows - past if is_shared and past < rows else rows

    def fill(self, start: int, end: int) -> None:
        stop = min(len(self.nodes), (end - 1) // PAGE_TOKENS + 1)
        self._cache.claims.append((self.nodes, start // PAGE_TOKENS, stop))
        if self.source:
            self._pool.named.add(self.source.slot)

    def move(self, hit: int) -> None:
        self.settled = hit * PAGE_TOKENS
        self.source = self._pool.by_node[self.nodes[hit - 1]] if hit else None
        self._roll(hit)

    def advance(self, position: int, end: int, tentative: int) -> StateUse:
        """For the rows from `position` to `end`. Call it only once all the step's rows have been filled."""
        before, self.settled = self.settled, end - tentative
        source, self.source = self.source, None
        if source:
            self._pool.use(source, self.request, self.nodes)
        crossed = range(before // PAGE_TOKENS + 1, self.settled // PAGE_TOKENS + 1)
        return StateUse(
            slot=self.slot,
            source=source.slot if source else None,
            kept=position - before,
            tentative=tentative,
            snapshots=tuple(sorted(self._take(crossed))) if crossed else (),
        )

    def publish(self, first: int) -> None:
        for each in self._taken:
            if not each.node and each.pages <= len(self.nodes) and each in self._pool:
                self._pool.hang(each, self.nodes[each.pages - 1])

    def release(self, position: int) -> None:
        for each in self._taken:
            if each in self._pool and not each.node:
                self._pool.drop(each)
            elif each in self._pool and each.is_end:  # the next turn's wait begins now
                self._pool.touch(each)
        self._pool.slots.release([self.slot])
        del self._cache.tables[self]

    def _take(self, crossed: range) -> Iterator[tuple[int, int]]:
        """The position and slot of each snapshot that gets one."""
        # A reply keeps two, since a template may write its last tokens differently.
        rolling = range(crossed[-1] - (crossed[-1] * PAGE_TOKENS > self._prompt), crossed.stop)
        self._roll(rolling.start)
        forks = self._cache.forks(self.nodes, crossed)
        own = (place for place in self.places if place in crossed)
        needs = self._cache.needs()
        # The most needed first, in case there are too few slots.
        for place in dict.fromkeys((*forks, *own, *(each for each in rolling[::-1] if each in crossed))):
            lasts = place in forks or place in self.places
            snapshot = Snapshot(
                place,
                self._serial,
                self.request,
                is_end=self.places.get(place, place not in forks),
                is_rolling=not lasts,
                hits=SHARED_HITS * forks.get(place, False),
                readers=int(place in forks),
            )
            node = self.nodes[place - 1] if place <= len(self.nodes) else None
            need = Need.FORK if node and place in forks and node.ref_count > 1 else Need.NONE
            if node and (present := self._pool.by_node.get(node)):
                self._pool.merge(present, snapshot)
            elif self._pool.add(snapshot, need, needs):
                self._taken.append(snapshot)
                if node:
                    self._pool.hang(snapshot, node)
                yield place * PAGE_TOKENS, snapshot.slot

    def _roll(self, place: int) -> None:
        """Let go of the rolling snapshots before `place`."""
        for each in self._taken:
            if each.pages < place:
                self._pool.let_pass(each)
        self._taken = [each for each in self._taken if each.pages >= place or not each.is_rolling]


class SlotCache:
    def __init__(self, slots: int) -> None:
        self.snapshots = SnapshotPool(slots)
        self.tables: dict[SlotTable, None] = {}
        # For each prefill in the step being made: its nodes, and from which to which of them it writes.
        self.claims: list[tuple[Sequence[PrefixNode], int, int]] = []
        self._serials = count()

    @property
    def used(self) -> int:
        return self.snapshots.slots.used - self.cached

    @property
    def cached(self) -> int:
        return len(self.snapshots)

    def begin_step(self) -> None:
        self.claims.clear()
        self.snapshots.named.clear()

    def hit(self, nodes: Sequence[PrefixNode], most: int) -> int:
        return max((each.pages for each in self.snapshots.on_path(nodes) if each.pages <= most), default=0)

    def forget(self, node: PrefixNode) -> None:
        if snapshot := self.snapshots.by_node.get(node):
            self.snapshots.drop(snapshot)

    def open(self, nodes: Sequence[PrefixNode], hit: int, known: int, prompt: int, request: str) -> SlotTable:
        """A slot for a sequence with a prompt of `prompt` tokens. The tree had `known` of its nodes."""
        pool, table = self.snapshots, SlotTable(self, nodes, request, prompt, next(self._serials))
        table.move(hit)
        is_choice = any(each.request == request for each in self.tables)
        table.fork, table.is_branch = known, known > hit + NEAR_PAGES and not is_choice
        if known and (at_fork := pool.by_node.get(nodes[known - 1])):
            at_fork.is_rolling = False
            pool.touch(at_fork)
        last = (prompt - 1) // PAGE_TOKENS  # the page of the last token is not in the tree
        ends = ((prompt - REWRITTEN_TOKENS) // PAGE_TOKENS, last)
        table.places = {each: True for each in ends if each > hit}
        for each in sorted(_spare_places(hit, last, pool.slots.total), reverse=True):
            table.places.setdefault(each, False)
        pool.clock += len(table.places) + 2  # and two for its reply
        self.tables[table] = None
        table.slot = pool.take(self.needs())
        if table.is_stranded:
            table.source = None  # it goes on in the snapshot's own slot
        return table

    def forks(self, nodes: Sequence[PrefixNode], places: range) -> dict[int, bool]:
        """Those of `places` at which a running sequence leaves `nodes`, and whether it is a branch."""
        found: dict[int, bool] = {}
        for table in self.tables if places.start <= len(nodes) else ():
            fork = table.fork
            if fork in places and fork <= len(nodes) and table.nodes[fork - 1] is nodes[fork - 1]:
                found[fork] = table.is_branch or found.get(fork, False)
        return found

    def needs(self) -> Needs:
        needs = {each.source.node: Need.SOURCE for each in self.tables if each.source}
        for each in self.tables:
            fork = each.fork * PAGE_TOKENS
            if each.settled < fork or (each.settled == fork and each.source):
                needs[each.nodes[each.fork - 1]] = Need.FORK
        return needs
