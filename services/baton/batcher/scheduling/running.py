"""Which sequences hold pages, and which wait for them.

- A sequence is admitted once there are pages for all the tokens that it has: by tier, then by tenant. If
  there is no room, a lower tier gives some up, or else a tenant that holds far more.
- When a decode needs a page and none is free, another sequence goes back to the queue. The oldest of the
  highest priority never does, and one full context always fits, so something always finishes.
- A tier that has had nobody running for long has one sequence go first, and keep its pages.
- A page is given back only when every step that names it has returned. Cached pages count as free.
- Sliding layers have a pool of their own, under the same rules. A sequence needs only a run of those pages,
  which slides along before each step. Whoever displaces it may evict that run too, which sends it back to an
  earlier row. Once it has lost more than a window of rows so, it keeps its pages.
- Where a tile's rows cannot be parted, the run reaches to the tile's end, whatever its usual length.
- Recurrent layers have a pool of slots, which bounds how many sequences run. Snapshots count as free.
- Pooled sequences share no pages, and never grow. In each tier a tenant has only as many admitted as fill the
  next steps, so a request of any size touches the same few pages.
"""

from collections import Counter
from itertools import count

from baton.batcher.cache.kinds import StateCache, common_hit
from baton.batcher.cache.pages import pages_for
from baton.batcher.cache.prefixes import PrefixCache, PrefixNode
from baton.batcher.cache.slots import SlotCache, most_running
from baton.batcher.cache.windows import WindowCache, WindowTable
from baton.batcher.scheduling.fairness import WaitingQueue, fair_share_victim, youngest_of_largest
from baton.batcher.scheduling.limits import SchedulerLimits
from baton.batcher.scheduling.sequence import ScheduledSequence
from baton.model.spec import PAGE_TOKENS
from baton.protocol.images import with_digests
from baton.protocol.sampling import LANES, Lane

STARVATION_STEPS = 256  # for which a tier may be shut out by those above it
SET_BACK_ROWS = 512  # that a sequence may lose to higher tiers, where there is no window to measure by


class RunningSet:
    def __init__(self, limits: SchedulerLimits) -> None:
        self.windows = WindowCache(limits.window_pages, limits.window, limits.window_lead)
        self.states = SlotCache(limits.state_slots)
        self._slides, self._recurs = limits.window > 0, limits.state_slots > 0
        self._backlog_rows = limits.step_rows * limits.depth if limits.pools else 0
        self._kinds: list[StateCache] = [self.windows] if self._slides else []
        self._max_running, self._step_cost = limits.sequences, limits.step_cost
        if self._recurs:
            self._kinds.append(self.states)
            self._max_running = min(self._max_running, most_running(limits.state_slots))
        self._most_set_back = limits.window or SET_BACK_ROWS
        self.cache = PrefixCache(limits.pages, self._forget if self._kinds else None)
        self.sequences: dict[int, ScheduledSequence] = {}  # by slot, oldest first
        self.released: list[int] = []  # slots that the workers must be told to forget; the caller empties it
        self.finished: list[int] = []  # likewise, but they are worth no step of their own
        self.preemptions = 0
        self._waiting: dict[Lane, WaitingQueue] = {tier: WaitingQueue() for tier in LANES}
        self._starved_since: dict[Lane, int] = {}
        self._slots = count()
        # The last to ask, and the free pages that its run needed. Forgotten when a sequence comes or goes.
        self._asked: tuple[ScheduledSequence, int] | None = None

    def add(self, sequence: ScheduledSequence) -> None:
        self._waiting[sequence.tier].add(sequence)

    def remove(self, sequence: ScheduledSequence) -> None:
        if sequence.slot in self.sequences:
            self.evict(sequence)
        else:
            self._waiting[sequence.tier].remove(sequence)

    def grow(self, sequence: ScheduledSequence) -> None:
        """Give a sequence pages for all its tokens, if they can be had now."""
        while (needed := pages_for(len(sequence.tokens)) - len(sequence.pages)) > self.cache.free:
            if not self._preempt_for(sequence):
                return
        if needed > 0:
            self.cache.extend(sequence.page_table, needed)

    def slide(self) -> None:
        """Bring the state beside the pages to each sequence's next row, before a step is made."""
        if self._recurs:
            self._move_to_snapshots()
        if self._slides:
            self._slide_windows()

    def _move_to_snapshots(self) -> None:
        """Admission found each sequence's best hit, so only a snapshot that is new since can better it."""
        fresh = self.states.begin_step()
        for sequence in self.sequences.values():
            if not (state := sequence.state) or sequence.decoding:
                continue
            if state.is_stranded:
                sequence.move(common_hit(self._kinds, state.nodes))
            elif fresh and (most := state.later_hit(fresh, sequence.scheduled)):
                hit = common_hit(self._kinds, state.nodes, most)
                if hit * PAGE_TOKENS > sequence.scheduled:
                    sequence.move(hit)

    def _slide_windows(self) -> None:
        """All let go first, since many may hold one page."""
        for sequence in self.sequences.values():
            if sequence.window:
                self._let_go(sequence, sequence.window)
        for sequence in list(self.sequences.values()):
            # One that has just been preempted has no run.
            while sequence.window and not sequence.evicting and not self._cover(sequence, sequence.window):
                if not self._preempt_for(sequence):
                    break

    def reserve_ahead(self, sequence: ScheduledSequence, positions: int) -> int:
        """Take pages for up to `positions`, from those that nobody needs. Returns the positions covered."""
        needed = min(pages_for(positions) - len(sequence.pages), self.cache.free - len(self.sequences) + 1)
        if needed > 0:
            self.cache.extend(sequence.page_table, needed)
        if sequence.window:
            self.windows.extend(sequence.window, positions, len(self.sequences) - 1)
        return min(positions, sequence.covered)

    def publish(self, sequence: ScheduledSequence) -> None:
        """Offer others the full pages that a sequence has computed."""
        if not (sequence.in_flight or sequence.pooled):
            first = len(sequence.page_table.nodes)
            self.cache.publish(sequence.page_table, sequence.tokens, sequence.scheduled)
            for table in sequence.tables:
                table.publish(first)

    def evict(self, sequence: ScheduledSequence) -> None:
        """Take a sequence's pages, now or when its last step returns. If unfinished, it queues again."""
        sequence.evicting = True
        if sequence.in_flight:
            return
        del self.sequences[sequence.slot]
        self._asked, sequence.reached = None, sequence.scheduled
        for table in sequence.tables:
            table.release(sequence.scheduled, returns=not sequence.ended)
        self.cache.release(sequence.page_table)
        if sequence.announced:
            (self.finished if sequence.finished else self.released).append(sequence.slot)
        if sliced := sequence.half_done:
            self.set_back(sequence, sliced.rows)
        sequence.scheduled, sequence.draft, sequence.sliced = 0, (), None
        sequence.window, sequence.state, sequence.tables = None, None, ()
        sequence.decoding = sequence.evicting = sequence.announced = False
        if not sequence.ended:
            self.add(sequence)

    def admit(self, step: int) -> None:
        cost = 0
        while cost < self._step_cost and (sequence := self._next(step)) and self._make_room(sequence):
            self._waiting[sequence.tier].remove(sequence)
            self._starved_since.pop(sequence.tier, None)
            sequence.slot = next(self._slots)
            self._give_pages(sequence)
            self.sequences[sequence.slot], self._asked = sequence, None
            cost += sequence.cost
        if cost:
            self.slide()

    def _give_pages(self, sequence: ScheduledSequence) -> None:
        table, tokens = sequence.page_table, sequence.tokens
        known = len(self._known(sequence))
        self.cache.share(table, tokens, sequence.reusable)
        self.cache.extend(table, pages_for(len(tokens)) - len(sequence.pages))
        if self._kinds:
            self._open_tables(sequence, known)
        cached = min(known, sequence.reached // PAGE_TOKENS) * PAGE_TOKENS
        self.set_back(sequence, sequence.reached if sequence.pooled else max(0, cached - sequence.scheduled))

    def set_back(self, sequence: ScheduledSequence, rows: int) -> None:
        """A sequence has lost the work of so many rows."""
        sequence.set_back += rows
        sequence.starved |= sequence.set_back > self._most_set_back and sequence.tier != "idle"

    def _open_tables(self, sequence: ScheduledSequence, known: int) -> None:
        nodes, prompt = sequence.page_table.nodes, sequence.prompt_length
        hit, places = common_hit(self._kinds, nodes), [known]
        if self._recurs:
            tokens = with_digests(sequence.tokens, sequence.images)
            sequence.state = self.states.open(
                nodes, hit, known, tokens, prompt, sequence.request, sequence.tier
            )
            places += sequence.state.places  # a snapshot is of no use without its window
        if self._slides:
            sequence.window = self.windows.open(
                nodes, hit, len(sequence.tokens), prompt // PAGE_TOKENS, places
            )
        sequence.tables = tuple(each for each in (sequence.window, sequence.state) if each)
        sequence.scheduled = hit * PAGE_TOKENS

    def _forget(self, node: PrefixNode) -> None:
        for kind in self._kinds:
            kind.forget(node)

    def _known(self, sequence: ScheduledSequence) -> list[PrefixNode]:
        """Its nodes that the tree has already. Only the kinds beside the pages ask."""
        rows = sequence.reusable if self._kinds else 0
        return list(self.cache.known(sequence.page_table, sequence.tokens, rows))

    def _let_go(self, sequence: ScheduledSequence, window: WindowTable) -> None:
        if not sequence.decoding:
            sequence.skip_cached()
        # The last row runs again if the sampler defers it.
        position = min(sequence.scheduled, len(sequence.tokens) - 1)
        self.windows.let_go(window, position, may_end=sequence.decoding)

    def _cover(self, sequence: ScheduledSequence, window: WindowTable) -> bool:
        """Lengthen a run, and say whether it holds the least next chunk. Only that may take spare pages."""
        tokens = len(sequence.tokens)
        while window.end < tokens:
            position, end = sequence.scheduled, sequence.least_end
            self.windows.extend(window, end, 0, past_lead=end > position + 1)
            self.windows.extend(window, tokens, len(self.sequences) - 1)
            self._let_go(sequence, window)
            if sequence.scheduled == position:  # or else the new pages were cached ones
                return window.end >= end or not sequence.pending
        return True

    def _next(self, step: int) -> ScheduledSequence | None:
        heads = [
            head
            for tier, queue in self._waiting.items()
            if queue and (head := queue.next(self.sequences.values(), self._supplied(tier)))
        ]
        if not heads:
            self._starved_since.clear()
            return None
        present = {each.tier for each in self.sequences.values()}
        since = self._starved_since
        self._starved_since = since = {
            head.tier: since.get(head.tier, step) for head in heads if head.tier not in {*present, "idle"}
        }
        for head in heads:
            head.starved |= step - since.get(head.tier, step) > STARVATION_STEPS
        return min(heads, key=lambda each: (not each.starved, each.priority, each.arrival))

    def _supplied(self, tier: Lane) -> list[str]:
        """The tenants whose pooled sequences already fill the tier's next steps."""
        rows: Counter[str] = Counter()
        for each in self.sequences.values() if self._backlog_rows else ():
            if each.tier == tier:
                rows[each.tenant] += each.pending
        return [tenant for tenant, pending in rows.items() if pending >= self._backlog_rows]

    def _make_room(self, sequence: ScheduledSequence) -> bool:
        while True:
            whole = pages_for(len(sequence.tokens))
            running = list(self.sequences.values())
            has_slot = len(running) < self._max_running
            if has_slot and self._has_pages_for(sequence):
                return True
            lowest = max((each.priority for each in running), default=0)
            peers = [each for each in running if each.priority == lowest]
            if lowest > LANES.index(sequence.tier):
                victim = youngest_of_largest(peers)
            elif lowest == sequence.priority:
                victim = fair_share_victim(peers, sequence.tenant, whole if has_slot else None)
            else:
                return False
            if not self._preempt(victim):
                return False

    def _has_pages_for(self, sequence: ScheduledSequence) -> bool:
        tokens = sequence.tokens
        spare = 0 if sequence.pooled else len(self.sequences)  # a page each, to grow into
        if self._asked and self._asked[0] is sequence and self._asked[1] + spare > self.windows.free:
            return False  # to ask again would walk its whole prefix, in every step
        shared = self.cache.in_use(sequence.page_table, tokens, sequence.reusable)
        if pages_for(len(tokens)) - shared + spare > self.cache.free:
            return False
        if not self._slides:
            return True
        known = self._known(sequence)
        self._asked = sequence, self.windows.needed(known, common_hit(self._kinds, known), len(tokens))
        return self._asked[1] + spare <= self.windows.free

    def _preempt_for(self, sequence: ScheduledSequence) -> bool:
        """Send another back to the queue, so that a running sequence can go on."""
        others = sorted(self.sequences.values(), key=lambda each: each.priority)[1:]
        victim = youngest_of_largest([each for each in others if each.priority == others[-1].priority])
        return victim is not sequence and self._preempt(victim)

    def _preempt(self, victim: ScheduledSequence | None) -> bool:
        """One at a time: the pages of one that is being evicted may be enough."""
        if victim is None or any(each.evicting for each in self.sequences.values()):
            return False
        self.preemptions += 1
        self.evict(victim)
        return True
