"""The pages of a draft model's KV cache. Each stands for one of the target's, and there may be fewer of them.

The least recently used is taken for another. Everything here is by the target's page numbers, so a text is
shared between two sequences only where the batcher shares it.
"""

from collections.abc import Collection, Sequence


class DraftPagePool:
    def __init__(self, size: int) -> None:
        self.size = size
        self.hashes: dict[int, int] = {}  # of the text up to the end of each page that is full of it
        self.evictions = 0
        self._own: dict[int, int] = {}  # the draft model's numbers, least recently used first
        self._readers: dict[int, tuple[int, int]] = {}  # a text's hash, and how many sequences have had it

    def __contains__(self, page: int) -> bool:
        return page in self._own

    def hold(self, pages: Collection[int]) -> None:
        """Give a page to each of these, of which there are at most `size`, until the next call."""
        own = self._own
        for page in pages:
            if page in own:
                own[page] = own.pop(page)
        for page in pages:
            if page in own:
                continue
            if len(own) < self.size:
                own[page] = len(own)
            else:
                oldest = next(iter(own))
                own[page] = own.pop(oldest)
                self.hashes.pop(oldest, None)
                self.evictions += 1

    def numbers(self, pages: Sequence[int]) -> list[int]:
        return [self._own[page] for page in pages]

    def count_reader(self, page: int, text: int) -> int:
        """Note that a sequence has the text of this hash in a page, and say how many now have had."""
        known, readers = self._readers.get(page, (text, 0))
        readers = readers + 1 if known == text else 1
        self._readers[page] = text, readers
        return readers
