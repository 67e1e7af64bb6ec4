"""The last stage of a model that pools hands on one vector for each sequence, and not its rows. No I/O."""

from collections.abc import Iterable, Sequence

import numpy as np

from baton.backends.interface import Floats, Pooler
from baton.protocol.messages import Chunk


class RowGatherer:
    """Keeps the wanted rows of a sequence until its last chunk. Lives for one epoch."""

    def __init__(self, pooler: Pooler) -> None:
        self._pooler = pooler
        self._rows: dict[int, list[Floats]] = {}  # by slot

    def __len__(self) -> int:
        return len(self._rows)

    def release(self, slots: Iterable[int]) -> None:
        for slot in slots:
            self._rows.pop(slot, None)

    def vectors(self, chunks: Sequence[Chunk], rows: Floats) -> bytes:
        """Those of the chunks that end a sequence. `rows` are the wanted rows of all the step's chunks."""
        ended: list[list[Floats]] = []
        start = 0
        for chunk in chunks:
            own, start = rows[start : start + chunk.wanted], start + chunk.wanted
            if chunk.pools:
                ended.append([*self._rows.pop(chunk.slot, ()), own])
            elif chunk.wanted:
                self._rows.setdefault(chunk.slot, []).append(own.copy())
        if not ended:
            return b""
        counts = [sum(map(len, parts)) for parts in ended]
        is_all = len(ended) == len(chunks) and sum(counts) == len(rows)
        joined = rows if is_all else np.concatenate([part for parts in ended for part in parts])
        skipped = [chunk.skipped for chunk in chunks if chunk.pools]
        return self._pooler.pool(joined, counts, skipped if any(skipped) else ()).tobytes()
