"""Who goes next and who gives way, so that no tenant can starve another. With one tenant it is first come,
first served."""

from bisect import insort
from collections import Counter
from collections.abc import Container, Iterable

from baton.batcher.cache.tiles import size_class
from baton.batcher.scheduling.sequence import ScheduledSequence
from baton.protocol.images import ImageTile


class WaitingQueue:
    """Sequences that wait for admission. One that was preempted has its old position."""

    def __init__(self) -> None:
        self._queues: dict[str, list[ScheduledSequence]] = {}  # by tenant, in order of arrival; none is empty

    def __bool__(self) -> bool:
        return bool(self._queues)

    def add(self, sequence: ScheduledSequence) -> None:
        insort(self._queues.setdefault(sequence.tenant, []), sequence, key=lambda each: each.arrival)

    def remove(self, sequence: ScheduledSequence) -> None:
        self._queues[sequence.tenant].remove(sequence)
        if not self._queues[sequence.tenant]:
            del self._queues[sequence.tenant]

    def next(
        self, running: Iterable[ScheduledSequence], passed: Container[str] = ()
    ) -> ScheduledSequence | None:
        """The first of the tenant that has the fewest running, but for the `passed` tenants."""
        held = Counter(each.tenant for each in running)
        heads = (queue[0] for tenant, queue in self._queues.items() if tenant not in passed)
        return min(heads, key=lambda each: (held[each.tenant], each.arrival), default=None)


class PrefillRotation:
    """Rotates prefill among tenants.

    A tenant's text takes turns with its images, which take far longer, and so do its images of unlike sizes.
    """

    def __init__(self) -> None:
        self._served: dict[str, int] = {}
        self._sizes: dict[tuple[str, int], int] = {}  # likewise, by tenant and `size_class`
        self._encoded: set[str] = set()  # the tenants whose last turn ended with a tile
        self._clock = 0

    def order(self, sequences: list[ScheduledSequence]) -> list[ScheduledSequence]:
        self._served = {each.tenant: self._served.get(each.tenant, 0) for each in sequences}
        self._encoded &= self._served.keys()
        self._sizes = {key: turn for key, turn in self._sizes.items() if key[0] in self._served}

        def rank(each: ScheduledSequence) -> tuple[int, bool, int]:
            tile = each.tiles.next_work if each.tiles else None
            turn = self._sizes.get((each.tenant, size_class(tile)), 0) if tile else 0
            return self._served[each.tenant], (each.tenant in self._encoded) == bool(tile), turn

        return sorted(sequences, key=rank)

    def served(self, tenant: str, *, encoded: ImageTile | None = None) -> None:
        (self._encoded.add if encoded else self._encoded.discard)(tenant)
        self._clock += 1
        self._served[tenant] = self._clock
        if encoded:
            self._sizes[tenant, size_class(encoded)] = self._clock


def youngest_of_largest(running: list[ScheduledSequence]) -> ScheduledSequence | None:
    """Of the tenant with the most pages. `running` is oldest first."""
    pages = _usage(running, by_pages=True)
    return max(reversed(running), key=lambda each: pages[each.tenant], default=None)


def fair_share_victim(
    running: list[ScheduledSequence], tenant: str, pages: int | None
) -> ScheduledSequence | None:
    """A sequence that should make way for one of `tenant`'s, which needs `pages`, or with None a slot.

    Its owner still holds no less afterwards than `tenant` then does, so they cannot swap back and forth.
    """
    held = _usage(running, by_pages=pages is not None)
    victim = max(reversed(running[1:]), key=lambda each: held[each.tenant], default=None)
    if victim is None:
        return None
    gained, lost = (1, 1) if pages is None else (pages, len(victim.pages))
    return victim if held[victim.tenant] - lost >= held[tenant] + gained else None


def _usage(running: Iterable[ScheduledSequence], *, by_pages: bool) -> Counter[str]:
    held: Counter[str] = Counter()
    for each in running:
        held[each.tenant] += len(each.pages) if by_pages else 1
    return held
