"""Whether a pipeline reads images. No I/O."""

from dataclasses import dataclass

from baton.model.vision import TowerSpec
from baton.protocol.leases import Placement, WorkerLease


@dataclass(frozen=True)
class TowerSummary:
    """What the batcher knows of an image tower."""

    spec: TowerSpec
    fingerprint: str


def with_tower(placement: Placement, first: WorkerLease, tower: TowerSummary | str) -> Placement:
    """`tower` is the batcher's own, or why it has none. The `first` stage must have the same."""
    if isinstance(tower, str):
        return placement.model_copy(update={"why_no_tower": tower})
    if first.tower != tower.fingerprint:
        has = "another image tower than the batcher's" if first.tower else "no image tower"
        reason = f"The first stage has {has}. Start both with the same files and --mmproj."
        return placement.model_copy(update={"why_no_tower": reason})
    return placement.model_copy(update={"tower": tower.fingerprint})
