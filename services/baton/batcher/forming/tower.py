"""Whether a pipeline reads images, and in how much of the first stage's memory. No I/O.

Text pays nothing for a tower: at first, images have only the room that the KV cache has left. When one needs
more, the batcher forms the pipeline again with room *reserved*, up to a share of what the cache has.
"""

from collections.abc import Mapping
from dataclasses import dataclass

from baton.model.quants import quant_in
from baton.model.vision import TowerSpec
from baton.protocol.leases import Placement, WorkerLease

MOST_SHARE = 0.5  # of the room that the first stage's weights and the tower's leave


@dataclass(frozen=True)
class TowerSummary:
    """What the batcher knows of an image tower."""

    spec: TowerSpec
    fingerprint: str
    weights: Mapping[str, int]  # bytes, for each --quant
    reserved: int = 0  # bytes for tiles. With none, there is none for the weights either

    def burden(self, first: WorkerLease) -> int:
        """What the KV cache must leave of a first stage's room."""
        is_used = self.reserved and first.tower == self.fingerprint
        return self.weights[quant_in(first.fingerprint)] + self.reserved if is_used else 0


def with_tower(
    placement: Placement, first: WorkerLease, tower: TowerSummary | str, spare: int, cache: int
) -> Placement:
    """`tower` is the batcher's own, or why it has none.

    The `first` stage has `spare` bytes beside its weights and the tower's burden, and its KV takes `cache`.
    """
    if isinstance(tower, str):
        reason = tower
    elif first.tower != tower.fingerprint:
        has = "another image tower than the batcher's" if first.tower else "no image tower"
        reason = f"The first stage has {has}. Start both with the same files and --mmproj."
    else:
        weights = tower.weights[quant_in(first.fingerprint)]
        free = spare + tower.burden(first) - weights
        room = max(free - cache, tower.reserved)
        if (most := max(room, int(MOST_SHARE * free))) > 0:
            rooms = {"tile_room": room, "most_tile_room": most}
            return placement.model_copy(update={"tower": tower.fingerprint, **rooms})
        reason = (
            f"The first stage has no room for the image tower's {weights / 1e6:,.0f} MB. "
            "Add a stage or memory, or use --quant."
        )
    return placement.model_copy(update={"why_no_tower": reason})
