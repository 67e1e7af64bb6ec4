"""The sampler's settings. `baton.worker.options` has the shared ones, and says how a field becomes a flag."""

from pydantic import Field, ValidationInfo, field_validator

from baton.model.quants import Quant
from baton.worker.options import SpeculationOptions, WorkerOptions

DRAFT_WORDS = ("auto", "off")  # any other value names a model


class SamplerOptions(WorkerOptions, SpeculationOptions):
    draft: str = Field(
        "auto",
        min_length=1,
        title="auto|off|MODEL",
        description="a smaller model that drafts for this one; auto chooses from what is on this machine",
    )
    draft_quant: Quant | None = Field(
        None, description="how the draft model's weights are rounded (default: int8, or what auto finds best)"
    )

    @field_validator("draft")
    @classmethod
    def _needs_speculation(cls, draft: str, info: ValidationInfo) -> str:
        if draft not in DRAFT_WORDS and info.data.get("speculate") == "off":
            raise ValueError("a draft model does nothing with --speculate off; drop one of the two")
        return draft
