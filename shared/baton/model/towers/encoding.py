"""An encoding's progress, which both back ends keep in the same way."""

from abc import ABC, abstractmethod

import numpy as np
from numpy.typing import NDArray

from baton.model.towers.patches import TilePatches


class PiecewiseEncoding(ABC):
    """It runs about `at_once` patches at a time, so a long piece needs no more memory than a short one."""

    def __init__(self, tile: TilePatches, at_once: int) -> None:
        spec = tile.spec
        self._tile, self._done, self._work = tile, 0, spec.work(*tile.size)
        self._step = max(1, at_once // spec.granule) * spec.granule
        self._rows = np.empty((len(tile) // spec.granule, spec.merger.outputs), np.float32)

    def advance(self, stop: int) -> None:
        spec = self._tile.spec
        if not self._done <= stop <= self._work or stop % spec.granule:
            raise ValueError(
                f"a piece ends at {stop}; it must be a multiple of {spec.granule} "
                f"from {self._done} to {self._work}"
            )
        for index, run in spec.pieces(*self._tile.size, self._done, stop):
            for first in run[:: self._step]:
                self._run(index, range(first, min(first + self._step, run.stop)))
        self._done = stop
        if stop == self._work:
            self._release()

    @property
    def rows(self) -> NDArray[np.float32]:
        if self._done < self._work:
            raise ValueError(f"the tile has run {self._done} of its {self._work} tower rows")
        return self._rows

    @abstractmethod
    def _run(self, index: int, run: range) -> None:
        """Pass `index` over whole tokens' patches. The last pass fills in their `_rows`."""

    @abstractmethod
    def _release(self) -> None:
        """Lets go of what was held between pieces."""
