"""The sampler's settings. `baton.worker.options` has the shared ones, and says how a field becomes a flag."""

from pydantic import Field, ValidationInfo, field_validator

from baton.model.quants import Quant
from baton.worker.options import SpeculationOptions, WorkerOptions


class SamplerOptions(WorkerOptions, SpeculationOptions):
    draft: str | None = Field(
        None, min_length=1, description="a smaller model with the same tokenizer, which drafts for this one"
    )
    draft_quant: Quant | None = Field(
        None, description="how the draft model's weights are rounded (default: int8, unless they are smaller)"
    )

    @field_validator("draft")
    @classmethod
    def _needs_speculation(cls, draft: str | None, info: ValidationInfo) -> str | None:
        if draft and info.data.get("speculate") == "off":
            raise ValueError("a draft model does nothing with --speculate off; drop one of the two")
        return draft
