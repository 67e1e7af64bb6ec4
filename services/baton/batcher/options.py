"""The batcher's settings. `baton.worker.options` has the shared ones, and says how a field becomes a flag."""

from pydantic import Field

from baton.model.spec import ModelSpec
from baton.worker.options import Size, SpeculationOptions

STEP_ROWS, ENCODER_STEP_ROWS = 512, 1024


class BatcherOptions(SpeculationOptions):
    stages: int = Field(1, ge=1, le=1024, description="how many stages share the layers")
    kv_memory: Size | None = Field(
        None, description="the KV cache's size, such as 256MiB (default: from free memory)"
    )
    max_step_rows: int | None = Field(
        None, ge=1, le=65536, description="the most tokens in one step (default: 512; for an encoder, 1024)"
    )
    fast_slots: int = Field(4, ge=0, le=65536, description="how many sequences may be fast at once")
    standard_share: float = Field(
        0.25, gt=0, lt=1, description="the least share of rows that standard requests keep beside fast ones"
    )
    profile: bool = Field(False, description="log where the time of a step goes: kernels, Python and the bus")

    def step_rows(self, spec: ModelSpec) -> int:
        """An encoder is small, and has no stream that a longer step would hold up."""
        return self.max_step_rows or (STEP_ROWS if spec.causal else ENCODER_STEP_ROWS)

    def most_rows(self, spec: ModelSpec, context: int) -> int:
        """That a step may have, since an encoder's text is whole in one."""
        return max(self.step_rows(spec), 0 if spec.causal else context)
