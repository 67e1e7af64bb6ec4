"""The pages of sliding layers. They have numbers of their own, and a sequence holds only a run of them.

- The run reaches from the window of the sequence's next row to a little ahead of that row. A page behind it
  is let go between steps, even while steps that read it are in flight: steps pass every stage in order, so
  whoever gets the page next writes it later.
- A page belongs to a node of the prefix tree, or else to one sequence. A node may have none. So a hit needs a
  filled page on each node of the window before it, and goes back to the nearest place that has that. The rows
  from there on are computed again, and the full layers store the same values in the same slots.
- A filled page that nobody holds stays cached. It is *kept* if a later request is likely to want it, and
  otherwise *passed*. Passed pages are evicted first, and a long sequence reuses those that it passed itself
  before any untouched memory.
"""

from collections import OrderedDict, deque
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field

from baton.batcher.cache.pages import PageAllocator, pages_for, pages_in_window
from baton.batcher.cache.prefixes import PrefixNode
from baton.model.spec import PAGE_TOKENS

MARGIN_PAGES = 2  # kept before a window, since a template may write the last tokens of a turn differently
QUESTION_SHARE = 32  # the margin before a prompt's end takes at most one page in so many of the pool
INTERVAL_WINDOWS = 32  # one window in so many is kept, for a request that leaves a long text half way


@dataclass(eq=False, slots=True)
class WindowPage:
    page: int
    node: PrefixNode | None
    filled: int = 0  # rows that have been given to steps; 0 while it has no node
    ref_count: int = 0
    kept: bool = False  # for good. A page in a table's margin is among the kept for a while without this


@dataclass(eq=False, slots=True)
class WindowTable:
    """One sequence's run. All numbers but `end` count its pages from position 0."""

    cache: "WindowCache"
    nodes: Sequence[PrefixNode]  # the sequence's own list, which grows
    start: int
    keeps: tuple[range, ...]  # the pages that stay cached as kept ones
    held: list[WindowPage] = field(default_factory=list)
    taken: deque[WindowPage] = field(default_factory=deque)  # allocated for it; at most a run of them
    margin: deque[WindowPage] = field(default_factory=deque)  # just let go, and kept in case it ends here
    sent: int = 0  # the workers know the pages before this one

    @property
    def stop(self) -> int:
        return self.start + len(self.held)

    @property
    def end(self) -> int:
        """The first position that it has no page for."""
        return self.stop * PAGE_TOKENS

    def changes(self, end: int) -> tuple[int, tuple[int, ...]]:
        """How many of the run's pages the workers keep, and those that they must add to reach `end`."""
        kept = max(0, self.sent - self.start)
        new = tuple([each.page for each in self.held[kept : pages_for(end) - self.start]])
        self.sent = self.start + kept + len(new)
        return kept, new

    def filled_from(self, position: int) -> int:
        """The first row, from `position` on, that no step has been given."""
        for index in range(position // PAGE_TOKENS, self.stop):
            position = max(position, index * PAGE_TOKENS + self.held[index - self.start].filled)
            if position < (index + 1) * PAGE_TOKENS:
                break
        return position

    def rows_ahead(self, position: int) -> int:
        """The rows from `position` to the end of the run, or to a page that another sequence has begun."""
        later = range(position // PAGE_TOKENS + 1, self.stop)
        stop = next((index for index in later if self.held[index - self.start].filled), self.stop)
        return stop * PAGE_TOKENS - position

    def trim(self, position: int, rows: int) -> int:
        return rows

    def fill(self, start: int, end: int) -> None:
        for index in range(start // PAGE_TOKENS, pages_for(end)):
            if (each := self.held[index - self.start]).node:
                each.filled = max(each.filled, min(PAGE_TOKENS, end - index * PAGE_TOKENS))

    def move(self, hit: int) -> None:
        self.cache.move(self, hit)

    def publish(self, first: int) -> None:
        self.cache.publish(self, first)

    def release(self, position: int, *, returns: bool) -> None:
        self.cache.release(self, position)


class WindowCache:
    def __init__(self, pages: int, window: int, lead: int) -> None:
        """`lead` is how many rows past a full window a run has room for."""
        self._pages = PageAllocator(pages)
        self._window = window
        self._reach = max(1, pages_for(window - 1))  # the pages before a hit
        self._run = min(pages, max(pages_in_window(window), pages_for(window + lead)))  # the longest
        # Before a prompt's end, for another question about the same text. Prefill has touched as many pages.
        self._question = max(MARGIN_PAGES, min(pages_for(lead // 2), pages // QUESTION_SHARE))
        self._by_node: dict[PrefixNode, WindowPage] = {}
        # Least recently used first.
        self._passed: OrderedDict[WindowPage, None] = OrderedDict()
        self._kept: OrderedDict[WindowPage, None] = OrderedDict()

    @property
    def cached(self) -> int:
        return len(self._passed) + len(self._kept)

    @property
    def used(self) -> int:
        return self._pages.used - self.cached

    @property
    def free(self) -> int:
        return self._pages.free + self.cached

    def hit(self, nodes: Sequence[PrefixNode], most: int) -> int:
        for index in reversed(range(most)):
            each = self._by_node.get(nodes[index])
            if not each or each.filled < PAGE_TOKENS:
                most = index
            elif most - index >= self._reach:
                break
        return most

    def needed(self, known: Sequence[PrefixNode], hit: int, tokens: int) -> int:
        """The free pages that `open` would take, for a sequence of which the tree has `known`."""
        run = self._first_run(hit, tokens)
        return len(run) - sum(map(self._is_held, known[run.start : run.stop]))

    def open(
        self, nodes: Sequence[PrefixNode], hit: int, tokens: int, prompt: int, places: Iterable[int]
    ) -> WindowTable:
        """A sequence's first run. Later requests may well leave it after `prompt` pages, or at `places`."""
        run = self._first_run(hit, tokens)
        keeps = (self._before(prompt, self._question), *map(self._before, places))
        table = WindowTable(self, nodes, run.start, keeps)
        for _ in run:
            self._append(table)
        return table

    def move(self, table: WindowTable, hit: int) -> None:
        """Exchange a run for the window before a hit, which is cached."""
        old, table.held, table.sent = table.held, [], 0
        table.start = self._first_run(hit, 0).start
        while table.stop < hit:
            self._append(table)
        for each in old:
            self._unhold(each)

    def let_go(self, table: WindowTable, position: int, *, may_end: bool) -> None:
        """Give up the pages that no row from `position` on reads."""
        behind = (position + 1 - self._window) // PAGE_TOKENS - table.start
        if behind <= 0:
            return
        for each in table.held[:behind]:
            self._unhold(each)
            if may_end:
                table.margin.append(each)
                if each in self._passed:
                    self._kept[each] = self._passed.pop(each)
        del table.held[:behind]
        table.start += behind
        while len(table.margin) > MARGIN_PAGES + 1:  # one more, since a hit is on a page's boundary
            if (each := table.margin.popleft()) in self._kept and not each.kept:
                self._passed[each] = self._kept.pop(each)

    def extend(self, table: WindowTable, end: int, spare: int, *, past_lead: bool = False) -> None:
        """Lengthen a run towards position `end`, as far as that leaves `spare` pages free."""
        nodes = table.nodes
        stop = pages_for(end) if past_lead else min(pages_for(end), table.start + self._run)
        for index in range(table.stop, stop):
            if self.free <= spare and not (index < len(nodes) and self._is_held(nodes[index])):
                return
            self._append(table)

    def publish(self, table: WindowTable, first: int) -> None:
        """Give a sequence's own pages to its nodes from `first` on, which it has computed and just gained."""
        for index in range(max(first, table.start), len(table.nodes)):
            own, node = table.held[index - table.start], table.nodes[index]
            shared = self._by_node.setdefault(node, own)
            if shared is own:
                own.node, own.filled = node, PAGE_TOKENS
            elif shared.filled == PAGE_TOKENS:
                shared.kept |= own.kept
                self._hold(shared)
                self._unhold(own)
                table.held[index - table.start], table.sent = shared, min(table.sent, index)

    def release(self, table: WindowTable, position: int) -> None:
        """Give up a whole run. The window before `position` is kept, like those that the table names."""
        for each in reversed(table.held):
            self._unhold(each)
        nodes = table.nodes
        keeps = (*table.keeps, self._before(min(len(nodes), position // PAGE_TOKENS)))
        indices = {index for pages in keeps for index in pages if index < len(nodes)}
        for index in sorted(indices, reverse=True):  # a text's last pages are evicted first
            if cached := self._by_node.get(nodes[index]):
                cached.kept = True
                if not cached.ref_count:
                    self._hold(cached)
                    self._unhold(cached)

    def forget(self, node: PrefixNode) -> None:
        if each := self._by_node.get(node):
            self._drop(each)

    def _first_run(self, hit: int, tokens: int) -> range:
        start = max(0, hit * PAGE_TOKENS + 1 - self._window) // PAGE_TOKENS
        return range(start, min(pages_for(tokens), start + self._run))

    def _before(self, end: int, margin: int = MARGIN_PAGES) -> range:
        return range(max(0, end - self._reach - margin), end)

    def _is_held(self, node: PrefixNode) -> bool:
        return node in self._by_node and self._by_node[node].ref_count > 0

    def _append(self, table: WindowTable) -> None:
        index, nodes = table.stop, table.nodes
        node = nodes[index] if index < len(nodes) else None
        each = self._by_node.get(node) if node else None
        if each is None:
            each = WindowPage(self._allocate(table), node)
            table.taken.append(each)
            if node:
                self._by_node[node] = each
        each.kept |= any(index in pages for pages in table.keeps)
        each.kept |= index // self._reach % INTERVAL_WINDOWS == INTERVAL_WINDOWS - 1
        self._hold(each)
        table.held.append(each)

    def _allocate(self, table: WindowTable) -> int:
        if len(table.taken) >= self._run:
            oldest = next((each for each in table.taken if each in self._passed), table.taken[0])
            table.taken.remove(oldest)
            if oldest in self._passed:
                self._drop(oldest)
        if not self._pages.free:
            self._drop(next(iter(self._passed or self._kept)))
        return self._pages.allocate(1)[0]

    def _hold(self, each: WindowPage) -> None:
        self._passed.pop(each, None)
        self._kept.pop(each, None)
        each.ref_count += 1

    def _unhold(self, each: WindowPage) -> None:
        each.ref_count -= 1
        if not each.ref_count and each.filled == PAGE_TOKENS:
            (self._kept if each.kept else self._passed)[each] = None
        elif not each.ref_count:
            self._drop(each)

    def _drop(self, each: WindowPage) -> None:
        self._passed.pop(each, None)
        self._kept.pop(each, None)
        if each.node:
            del self._by_node[each.node]
        self._pages.release([each.page])
