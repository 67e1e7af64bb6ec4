"""What the kinds of state beside the pages have in common: a window of pages, and a recurrent slot.

Each kind has a pool of its own, and hangs what it caches on the nodes of the prefix tree. Neither keeps
something for every node, so a hit is a place where all the model's kinds can resume.
"""

from collections.abc import Sequence
from typing import Protocol

from baton.batcher.cache.prefixes import PrefixNode


class StateCache(Protocol):
    """One kind's pool."""

    def hit(self, nodes: Sequence[PrefixNode], most: int) -> int:
        """The most of `nodes`, up to `most`, after which this kind can resume."""

    def forget(self, node: PrefixNode) -> None:
        """The node has left the tree."""


class StateTable(Protocol):
    """What one running sequence holds of one kind."""

    def filled_from(self, position: int) -> int:
        """The first row, from `position` on, that the sequence cannot simply pass over."""

    def rows_ahead(self, position: int) -> int:
        """The most rows from `position` on that this step may hold, for the sake of other sequences."""

    def trim(self, position: int, rows: int) -> int:
        """How many of `rows` rows from `position` on to put in this step, if it cannot hold more."""

    def fill(self, start: int, end: int) -> None:
        """These rows of prefill are in the step that is being made."""

    def move(self, hit: int) -> None:
        """Go on after `hit` nodes instead."""

    def publish(self, first: int) -> None:
        """The sequence has computed, and just gained, its nodes from `first` on."""

    def release(self, position: int, *, returns: bool) -> None:
        """Give up everything. The sequence had got to `position`, and `returns` if it was preempted."""


def common_hit(caches: Sequence[StateCache], nodes: Sequence[PrefixNode], most: int | None = None) -> int:
    """The most nodes that a sequence can skip, up to `most`."""
    most = len(nodes) if most is None else most
    while (hit := min(cache.hit(nodes, most) for cache in caches)) < most:
        most = hit
    return most
