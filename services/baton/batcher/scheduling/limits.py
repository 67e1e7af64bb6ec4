"""What bounds one epoch's scheduling."""

from dataclasses import dataclass

from baton.batcher.cache.tiles import TowerLimits


@dataclass(frozen=True, kw_only=True)
class SchedulerLimits:
    pages: int
    context: int
    lowered_from: int = 0  # the context that a later epoch could hold, while images have some of the cache
    vocab: int
    step_rows: int
    depth: int  # steps in flight
    busy_seconds: float = 0.5  # cap on a step while some sequence is decoding
    quiet_seconds: float = 4.0  # and while none is
    step_cost: int = 2**17  # of the sequences that one step admits, or announces; the last may pass it
    fast_slots: int = 4
    standard_share: float = 0.25
    speculate: bool = False
    plan_ahead: int = 48  # positions of each sequence that a step's follow-ups may take
    window: int = 0  # of the sliding layers, in positions; 0 if there are none
    window_pages: int = 0
    window_lead: int = 256  # rows of one sequence in a step, once its window is full
    state_slots: int = 0  # of the recurrent layers; 0 if there are none
    pools: bool = False  # the model gives vectors, and no tokens
    causal: bool = True  # if not, a row sees later ones, so a sequence is whole in one step of any size
    tower: TowerLimits | None = None  # if the pipeline reads images

    @property
    def sequences(self) -> int:
        """Running at once. Half of a step's rows stay free for prefill."""
        return max(1, self.step_rows // 2)
