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

from baton.batcher.cache.eviction import NOBODY, QUEUED, TYPING, Claim, Worth
from baton.batcher.cache.prefixes import PrefixNode
from baton.batcher.cache.snapshots import Snapshot, SnapshotPool
from baton.batcher.cache.turns import Turn, TurnHistory, spare_places
from baton.model.spec import PAGE_TOKENS
from baton.protocol.sampling import Lane
from baton.protocol.state import StateUse


def most_running(slots: int) -> int:
    """A crowd leaves one slot in eight, or it would push out the snapshot that all of it starts from."""
    return slots - (slots + 5) // 8


class SlotTable:
    """One sequence's slot. Places count pages from position 0."""

    def __init__(
        self, cache: "SlotCache", nodes: Sequence[PrefixNode], turn: Turn, fork: int, branch: Worth | None
    ) -> None:
        self._cache, self._pool, self._order = cache, cache.snapshots, cache.snapshots.order
        self.nodes, self._turn = nodes, turn
        self.state_slot = -1
        self.settled = 0  # the position of its lasting state
        self.source: Snapshot | None = None  # that it has moved to, and has yet to read
        self.places: set[int] = set()  # where it takes snapshots that do not roll
        self._fork = fork  # where it leaves the tree, until it has
        self._branch = branch  # the worth of that place, if another text goes its own way from there
        self._crowded: PrefixNode | None = None  # that place, if others run through it. More may be queued
        self._rolling: list[int] = []  # places
        self._unpublished: dict[int, Snapshot] = {}  # by place

    @property
    def is_stranded(self) -> bool:
        return self.source is not None and self.source not in self._pool

    def filled_from(self, position: int) -> int:
        return position

    def rows_ahead(self, position: int) -> int:
        for others, first, stop in self._cache.writes:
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
        self._cache.writes.append((self.nodes, start // PAGE_TOKENS, stop))
        self._pool.unserved.add(self.state_slot)
        if self.source:
            self._pool.named.add(self.source.slot)

    def open(self, hit: int) -> None:
        turn, last = self._turn, (self._turn.prompt - 1) // PAGE_TOKENS  # the last token's page is its own
        self.places = {turn.end, last, turn.start, turn.loop, self._fork} - {0}
        self.places |= spare_places(hit, last, self._pool.slots.total)
        if node := self._node(self._fork):
            self._pool.count_fork(node, 1)
            if node.ref_count > 1:
                self._crowded = node
                self._pool.count_fork(node, 1)
        self.move(hit)
        self._claim(self._claims(hit))
        self.state_slot = self._pool.take()
        if self.is_stranded:
            self._set_source(None)  # it goes on in the snapshot's own slot

    def later_hit(self, fresh: Sequence[Snapshot], position: int) -> int:
        """The furthest place after `position` that one of `fresh` has on its way, or 0."""
        ahead = (each for each in fresh if each.pages * PAGE_TOKENS > position)
        return max((each.pages for each in ahead if each.lies_on(self.nodes)), default=0)

    def move(self, hit: int) -> None:
        self.settled = hit * PAGE_TOKENS
        self._set_source(self._pool.by_node[self.nodes[hit - 1]] if hit else None)
        self._roll(range(hit, hit + 1))

    def advance(self, position: int, end: int, tentative: int) -> StateUse:
        """For the rows from `position` to `end`. Call it only once all the step's rows have been filled."""
        before, self.settled = self.settled, end - tentative
        source = self.source
        self._set_source(None)
        self._pool.unserved.discard(self.state_slot)
        crossed = range(before // PAGE_TOKENS + 1, self.settled // PAGE_TOKENS + 1)
        snapshots: tuple[tuple[int, int], ...] = ()
        if crossed or source or self._fork:
            snapshots = tuple(sorted(self._take(crossed)))
        return StateUse(
            slot=self.state_slot,
            source=source.slot if source else None,
            kept=position - before,
            tentative=tentative,
            snapshots=snapshots,
        )

    def publish(self, first: int) -> None:
        for place in [each for each in self._unpublished if each <= len(self.nodes)]:
            if (snapshot := self._unpublished.pop(place)) in self._pool:
                self._pool.hang(snapshot, self.nodes[place - 1])
                self._cache.offer(self.nodes[place - 1])

    def release(self, position: int, *, returns: bool) -> None:
        turn, now = self._turn, self._order.now
        for snapshot in self._unpublished.values():
            if snapshot in self._pool:
                self._pool.drop(snapshot)
        self._unpublished.clear()
        self._set_source(None)
        self._leave_fork()
        if self._crowded:
            self._pool.count_fork(self._crowded, -1)
        # Rows that stand may have crossed a boundary that its lasting state has not.
        position = min(position, self.settled)
        if returns:
            claims = turn.when_preempted(position, now)
        else:
            claims = turn.when_ended(position, now, lambda place: self._at(place) is not None)
        for place in self._rolling:
            self._lower(place, Worth.SPARE)
        self._claim(claims)
        slots = [each.slot for each in map(self._at, {*claims, *self._rolling}) if each]
        self._cache.history.end(turn, self.nodes, slots)
        self._pool.slots.release([self.state_slot])

    def _take(self, crossed: range) -> Iterator[tuple[int, int]]:
        """The position and slot of each snapshot that gets one."""
        latest = crossed.stop - 1
        claims = self._claims(latest)
        if self._fork <= latest:
            self._leave_fork()
        # A reply keeps two, since a template may write its last tokens differently.
        rolling = range(latest - (latest * PAGE_TOKENS > self._turn.prompt), crossed.stop)
        self._roll(rolling)
        self._claim(claims)
        forks, spare = self._pool.forks, self._turn.spare()
        wanted = {
            place: claims.get(place, spare)
            for place in reversed(crossed)
            if place in self.places or place in rolling or self._node(place) in forks
        }
        # The most needed first, in case there are too few slots.
        for place in sorted(wanted, key=lambda each: (self._node(each) not in forks, -wanted[each].worth)):
            node = self._node(place)
            if not self._at(place) and (snapshot := self._pool.add(place, wanted[place], node)):
                if not node:
                    self._unpublished[place] = snapshot
                yield place * PAGE_TOKENS, snapshot.slot
            if node:
                self._cache.offer(node)

    def _claims(self, latest: int) -> dict[int, Claim]:
        claims = self._turn.while_running(latest, self._order.now)
        if latest not in self.places and self._at(latest):
            claims.pop(latest, None)  # it is another's, and not this one's to let pass
        if self._fork and self._branch:
            own = claims.get(self._fork)
            if not own or own.worth <= self._branch:
                claims[self._fork] = Claim(self._branch, NOBODY, self._order.now)
        return claims

    def _claim(self, claims: dict[int, Claim]) -> None:
        for place, claim in claims.items():
            if snapshot := self._at(place):
                self._order.claim(snapshot.slot, claim)

    def _roll(self, kept: range) -> None:
        """Its rolling snapshots are now those at `kept`, and only the last of them is more than spare."""
        for place in self._rolling:
            if place != kept[-1]:
                self._lower(place, Worth.SPARE if place in kept or place in self.places else Worth.PASSED)
        self._rolling = list(kept)

    def _lower(self, place: int, worth: Worth) -> None:
        if snapshot := self._at(place):
            self._order.lower(snapshot.slot, self._turn.owner, min(worth, self._turn.spare().worth))

    def _leave_fork(self) -> None:
        if self._fork:
            self._pool.count_fork(self.nodes[self._fork - 1], -1)
            self._fork = 0

    def _set_source(self, source: Snapshot | None) -> None:
        if self.source:
            self._pool.count_reader(self.source, -1)
        self.source = source
        if source:
            self._pool.count_reader(source, 1)

    def _node(self, place: int) -> PrefixNode | None:
        return self.nodes[place - 1] if 0 < place <= len(self.nodes) else None

    def _at(self, place: int) -> Snapshot | None:
        if (own := self._unpublished.get(place)) and own in self._pool:
            return own
        node = self._node(place)
        return self._pool.by_node.get(node) if node else None


class SlotCache:
    def __init__(self, slots: int) -> None:
        self.snapshots = SnapshotPool(slots)
        self.history = TurnHistory(self.snapshots.order)
        # For each prefill in the step being made: its nodes, and from which to which of them it writes.
        self.writes: list[tuple[Sequence[PrefixNode], int, int]] = []
        self._offered: dict[PrefixNode, None] = {}

    @property
    def used(self) -> int:
        return self.snapshots.slots.used - self.cached

    @property
    def cached(self) -> int:
        return len(self.snapshots)

    def begin_step(self) -> list[Snapshot]:
        """The snapshots that have become of use to other sequences since the last call."""
        self.writes.clear()
        self.snapshots.named.clear()
        offered, self._offered = self._offered, {}
        return [each for each in map(self.snapshots.by_node.get, offered) if each]

    def offer(self, node: PrefixNode) -> None:
        """A sequence has got to `node`, so any other that holds it may move to its snapshot."""
        if node.ref_count > 1:
            self._offered[node] = None

    def hit(self, nodes: Sequence[PrefixNode], most: int) -> int:
        return next((place for place in range(most, 0, -1) if nodes[place - 1] in self.snapshots.by_node), 0)

    def forget(self, node: PrefixNode) -> None:
        self.history.forget(node)
        if snapshot := self.snapshots.by_node.get(node):
            self.snapshots.drop(snapshot)

    def open(
        self,
        nodes: Sequence[PrefixNode],
        hit: int,
        known: int,
        tokens: Sequence[int],
        prompt: int,
        request: str,
        tier: Lane,
    ) -> SlotTable:
        """A slot for a sequence whose first `prompt` tokens are its prompt. The tree had `known` nodes."""
        order = self.snapshots.order
        turn, branch = self.history.begin(nodes[:known], tokens, prompt, request, tier)
        for snapshot in filter(None, map(self.snapshots.by_node.get, nodes[:known])):
            order.lower(snapshot.slot, TYPING, Worth.RETIRED)
            order.lower(snapshot.slot, QUEUED, Worth.END)
            if order.worth(snapshot.slot) is Worth.SHARED:
                order.renew(snapshot.slot)
        table = SlotTable(self, nodes, turn, known, branch)
        table.open(hit)
        return table
