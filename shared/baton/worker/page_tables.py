"""A worker's copy of each sequence's page tables and tiles, which steps bring up to date. No I/O."""

from typing import NamedTuple

from baton.protocol.images import ImageTile
from baton.protocol.messages import Chunk, Step


class SequencePages(NamedTuple):
    pages: tuple[int, ...] = ()  # from position 0
    window_pages: tuple[int, ...] = ()  # the sliding layers', from page `window_start`
    window_start: int = 0


NO_PAGES = SequencePages()


class WorkerPageTables:
    def __init__(self) -> None:
        self._by_slot: dict[int, SequencePages] = {}
        self.images: dict[int, tuple[ImageTile, ...]] = {}  # by slot, of the sequences that have any

    def __len__(self) -> int:
        return len(self._by_slot)

    def __getitem__(self, slot: int) -> SequencePages:
        return self._by_slot.get(slot, NO_PAGES)

    def apply(self, step: Step) -> None:
        """Raises `ValueError` for a change that does not join on to what is here."""
        for slot in step.released:
            self._by_slot.pop(slot, None)
            self.images.pop(slot, None)
        for admission in step.admitted:
            if admission.images:
                self.images[admission.slot] = admission.images
        chunks = step.chunks
        if step.layer_slices:
            chunks += tuple(each.chunk for each in step.layer_slices)
        for chunk in chunks:
            held = self[chunk.slot]
            if chunk.pages or chunk.window_pages or chunk.window_start != held.window_start:
                self._by_slot[chunk.slot] = _changed(held, chunk)


def _changed(held: SequencePages, chunk: Chunk) -> SequencePages:
    pages = held.pages
    if chunk.pages:
        if chunk.pages_kept > len(pages):
            raise ValueError(f"slot {chunk.slot} has {len(pages)} pages, and cannot keep {chunk.pages_kept}")
        pages = pages[: chunk.pages_kept] + chunk.pages
    passed = chunk.window_start - held.window_start
    window = held.window_pages[passed:] if passed >= 0 else ()
    if chunk.window_pages:
        if chunk.window_kept > len(window):
            raise ValueError(f"slot {chunk.slot} cannot keep {chunk.window_kept} pages of its window")
        window = window[: chunk.window_kept] + chunk.window_pages
    return SequencePages(pages, window, chunk.window_start)
