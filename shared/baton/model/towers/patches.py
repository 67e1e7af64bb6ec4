"""What a tower reads of a run of a tile's patches: their places, their values and their positions' entries.

Every step is one float32 operation on each element, so the bits depend on neither the host nor the run.
"""

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from baton.model.vision import TowerSpec
from baton.model.weights import Tensor, widen
from baton.protocol.images import CHANNELS


@dataclass(frozen=True)
class TilePatches:
    """Raises `ValueError` for pixels that the tower cannot encode."""

    spec: TowerSpec
    pixels: NDArray[np.uint8]  # [height, width, 3]

    def __post_init__(self) -> None:
        if self.pixels.dtype != np.uint8 or self.pixels.ndim != 3 or self.pixels.shape[2] != CHANNELS:
            raise ValueError(
                f"pixels are {self.pixels.dtype} {self.pixels.shape}; they must be uint8 [height, width, 3]"
            )
        self.spec.check_tile(*self.size)

    @property
    def size(self) -> tuple[int, int]:
        """The width and the height, in pixels."""
        return self.pixels.shape[1], self.pixels.shape[0]

    @property
    def sides(self) -> tuple[int, int]:
        """The columns and rows of patches."""
        columns, rows = self.spec.grid(*self.size)
        return columns * self.spec.merger.merge, rows * self.spec.merger.merge

    def __len__(self) -> int:
        return self.spec.patches(*self.size)

    def places(self, run: range) -> tuple[NDArray[np.int64], NDArray[np.int64]]:
        """Each patch's column and row."""
        merge = self.spec.merger.merge
        token, within = np.divmod(np.arange(run.start, run.stop), merge**2)
        row, column = np.divmod(token, self.spec.grid(*self.size)[0])
        return column * merge + within % merge, row * merge + within // merge

    def values(self, run: range) -> NDArray[np.float32]:
        """[patches, embedding.inputs]"""
        embedding, (across, down), (columns, rows) = self.spec.embedding, self.sides, self.places(run)
        side = embedding.patch
        squares = self.pixels[: down * side, : across * side].reshape(down, side, across, side, CHANNELS)
        gains, shifts = (
            np.tile(np.array(each, np.float32), side**2) for each in (embedding.gains, embedding.shifts)
        )
        values = squares[rows, :, columns].reshape(len(run), -1).astype(np.float32)
        values *= gains
        values += shifts
        return values


class PositionTables:
    """An embedding's tables, held as they are stored."""

    def __init__(self, spec: TowerSpec, tensors: Mapping[str, Tensor]) -> None:
        self._embedding = spec.embedding
        roles = (role for role, weight in spec.embedding.weights().items() if weight.looked_up)
        self._tables = {role: tensors[role].read() for role in roles}

    def entries(self, tile: TilePatches, run: range) -> NDArray[np.float32]:
        """[patches, hidden]"""
        (across, down), (columns, rows), side = tile.sides, tile.places(run), self._embedding.side
        if self._embedding.positions == "axes":
            return widen(self._tables["columns"][columns]) + widen(self._tables["rows"][rows])
        table = self._tables["positions"]
        if across == down == side:
            return widen(table[rows * side + columns])
        entries = np.zeros((len(run), table.shape[1]), np.float32)
        for row, vertical in _neighbours(rows, down, side):
            for column, horizontal in _neighbours(columns, across, side):
                entries += widen(table[row * side + column]) * (vertical * horizontal)[:, None]
        return entries


def _neighbours(
    places: NDArray[np.int64], count: int, side: int
) -> list[tuple[NDArray[np.int64], NDArray[np.float32]]]:
    """The two entries that each of `count` places lies between, on an axis of `side`, and their shares."""
    before, remainder = np.divmod(places * (side - 1), span := max(count - 1, 1))
    share = (remainder / span).astype(np.float32)
    return [(before, 1 - share), (np.minimum(before + 1, side - 1), share)]
