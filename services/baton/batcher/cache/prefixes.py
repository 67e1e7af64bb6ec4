"""The prefix cache: a tree of the full pages whose tokens are known, and the pages of each sequence.

- A node stands for its 16 tokens after those of its ancestors, in one scope. Tokens are compared, not hashes.
- The node in which an image's tile begins also stands for that tile's pixels, and so do its descendants.
- A prompt's nodes exist from its admission, so sequences that arrive together share them. Whichever is
  scheduled first computes a row. Steps pass every stage in order, and a step stores its KV before it attends,
  so a row can be read as soon as it has been given to a step.
- A sequence holds a path from the root. So a node that nobody holds has no held descendant, and was let go
  no sooner than they were: the least recently used is always a leaf.
- Draft tokens, and the last token of a prompt, are only ever written to pages outside the tree.
"""

import struct
from array import array
from collections import OrderedDict
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from itertools import takewhile

from baton.batcher.cache.pages import PageAllocator, pages_for
from baton.model.spec import PAGE_TOKENS
from baton.protocol.images import ImageTile

Key = tuple["PrefixNode | str", bytes]  # the parent, or for a first page the scope; the tokens and tiles


@dataclass(eq=False, slots=True)
class PrefixNode:
    key: Key
    page: int
    filled: int = 0  # rows that have been given to steps
    ref_count: int = 0


@dataclass(eq=False, slots=True)
class PageTable:
    """One sequence's pages. The first are those of its nodes, and the rest are its own."""

    scope: str
    pages: list[int] = field(default_factory=list)
    nodes: list[PrefixNode] = field(default_factory=list)
    sent: int = 0  # the first pages, which the workers know
    tiles: Mapping[int, bytes] = field(default_factory=dict)  # from `tiles_by_page`

    def changes(self, end: int) -> tuple[int, tuple[int, ...]]:
        """How many pages the workers keep, and those that they must add to reach position `end`."""
        kept, new = self.sent, tuple(self.pages[self.sent : pages_for(end)])
        self.sent += len(new)
        return kept, new

    def filled_from(self, position: int) -> int:
        """The first row, from `position` on, that no step has been given."""
        for index in range(position // PAGE_TOKENS, len(self.nodes)):
            position = max(position, index * PAGE_TOKENS + self.nodes[index].filled)
            if position < (index + 1) * PAGE_TOKENS:
                break
        return position

    def fill(self, start: int, end: int) -> None:
        for index in range(start // PAGE_TOKENS, min(len(self.nodes), pages_for(end))):
            node = self.nodes[index]  # whose rows may be running again, for another kind of state
            node.filled = max(node.filled, min(PAGE_TOKENS, end - index * PAGE_TOKENS))


def tiles_by_page(tiles: Sequence[ImageTile]) -> dict[int, bytes]:
    """For each page in which tiles begin, all that tells them from others."""
    pages: dict[int, bytes] = {}
    for tile in tiles:
        page, offset = divmod(tile.position, PAGE_TOKENS)
        pages[page] = pages.get(page, b"") + tile.digest + struct.pack("3I", offset, tile.width, tile.height)
    return pages


def _key(parent: PrefixNode | None, table: PageTable, tokens: Sequence[int], index: int) -> Key:
    own = array("i", tokens[index * PAGE_TOKENS : (index + 1) * PAGE_TOKENS]).tobytes()
    return parent or table.scope, own + table.tiles.get(index, b"")


class PrefixCache:
    def __init__(self, pages: int, on_drop: Callable[[PrefixNode], None] | None = None) -> None:
        self._pages = PageAllocator(pages)
        self._on_drop = on_drop
        self._nodes: dict[Key, PrefixNode] = {}
        self._evictable: OrderedDict[PrefixNode, None] = OrderedDict()  # least recently used first

    @property
    def cached(self) -> int:
        return len(self._evictable)

    @property
    def used(self) -> int:
        return self._pages.used - self.cached

    @property
    def free(self) -> int:
        return self._pages.free + self.cached

    def known(self, page_table: PageTable, tokens: Sequence[int], rows: int) -> Iterator[PrefixNode]:
        """The nodes that the tree has of the first `rows` tokens."""
        parent: PrefixNode | None = None
        for index in range(rows // PAGE_TOKENS):
            if (node := self._nodes.get(_key(parent, page_table, tokens, index))) is None:
                return
            yield (parent := node)

    def in_use(self, page_table: PageTable, tokens: Sequence[int], rows: int) -> int:
        """How many pages of the first `rows` tokens are held already, and so would cost nothing."""
        return sum(1 for _ in takewhile(lambda node: node.ref_count, self.known(page_table, tokens, rows)))

    def share(self, page_table: PageTable, tokens: Sequence[int], rows: int) -> None:
        """Start an empty page table with the nodes of the first `rows` tokens, adding those that are new."""
        for index in range(rows // PAGE_TOKENS):
            key = _key(page_table.nodes[-1] if index else None, page_table, tokens, index)
            node = self._nodes.get(key) or PrefixNode(key, self._allocate(1)[0])
            self._acquire(page_table, node)
            page_table.pages.append(node.page)

    def extend(self, page_table: PageTable, pages: int) -> None:
        page_table.pages += self._allocate(pages)

    def publish(self, page_table: PageTable, tokens: Sequence[int], rows: int) -> None:
        """Put a sequence's own pages in the tree, as far as its `rows` computed rows fill them.

        One that the tree has already is exchanged for it, so no step in flight may name them.
        """
        for index in range(len(page_table.nodes), rows // PAGE_TOKENS):
            key = _key(page_table.nodes[-1] if index else None, page_table, tokens, index)
            node = self._nodes.get(key) or PrefixNode(key, page_table.pages[index], PAGE_TOKENS)
            if node.filled < PAGE_TOKENS:
                return
            if node.page != page_table.pages[index]:
                self._pages.release([page_table.pages[index]])
                page_table.pages[index], page_table.sent = node.page, min(page_table.sent, index)
            self._acquire(page_table, node)

    def release(self, page_table: PageTable) -> None:
        self._pages.release(page_table.pages[len(page_table.nodes) :])
        for node in reversed(page_table.nodes):
            node.ref_count -= 1
            if not node.ref_count and node.filled == PAGE_TOKENS:
                self._evictable[node] = None
            elif not node.ref_count:
                self._drop(node)
        page_table.pages, page_table.nodes, page_table.sent = [], [], 0

    def _acquire(self, page_table: PageTable, node: PrefixNode) -> None:
        self._nodes[node.key] = node
        self._evictable.pop(node, None)
        node.ref_count += 1
        page_table.nodes.append(node)

    def _allocate(self, count: int) -> list[int]:
        while self._pages.free < count and self._evictable:
            self._drop(self._evictable.popitem(last=False)[0])
        return self._pages.allocate(count)

    def _drop(self, node: PrefixNode) -> None:
        del self._nodes[node.key]
        self._pages.release([node.page])
        if self._on_drop:
            self._on_drop(node)
