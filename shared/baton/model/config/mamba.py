"""What the families with Mamba-2 layers share: the tensors' names, and the block that their sizes make."""

import math
from typing import Annotated

from pydantic import BeforeValidator, Field

from baton.model.blocks import RmsNorm
from baton.model.config.family import DecoderFields
from baton.model.config.tensor_names import projections
from baton.model.fields import BadField
from baton.model.recurrent import Mamba2

INPUTS = ("gate", "value", "key", "query", "step")  # in the order of in_proj's rows
MOST_STEP = 1000  # a head's result grows with the step, and the norm squares it in float32
MOST_BOUND = 1e30  # so that float32 holds it


def mamba_naming(stem: str) -> dict[str, str]:
    return {
        f"{stem}.in_proj.weight": " ".join(INPUTS),
        f"{stem}.in_proj.bias": " ".join(f"{role}.bias" for role in INPUTS),
        **projections(conv=f"{stem}.conv1d", output=f"{stem}.out_proj"),
        f"{stem}.dt_bias": "step_bias",
        f"{stem}.A_log": "decay_log",
        f"{stem}.D": "skip",
        f"{stem}.norm.weight": "output_norm",
    }


def _untagged(value: object) -> object:
    """JSON has no infinity. Older configs hold the bare word, and transformers now wraps it."""
    return math.inf if value == {"__float__": "Infinity"} else value


StepLimits = list[Annotated[float, BeforeValidator(_untagged)]]


class MambaFields(DecoderFields):
    time_step_limit: StepLimits = Field(default_factory=lambda: [0.0, math.inf])

    def mamba(
        self,
        groups: tuple[str, int],
        heads: int,
        key_dim: int,
        value_dim: int,
        taps: int,
        *,
        biased: bool,
        conv_biased: bool,
    ) -> Mamba2:
        """`groups` is the family's key for their number, and its value."""
        key, count = groups
        if heads % count:
            raise BadField.wrong(key, count, f"a divisor of the number of Mamba heads ({heads})")
        limits = self.time_step_limit
        least, greatest = limits if len(limits) == 2 else (math.nan, math.nan)
        if not (0 <= least <= MOST_STEP and least <= greatest) or MOST_BOUND < greatest < math.inf:
            expected = (
                f"a least step from 0 to {MOST_STEP:,}, and a greatest from there to {MOST_BOUND:g} "
                "or infinity"
            )
            raise BadField.wrong("time_step_limit", limits, expected)
        norm = RmsNorm(heads // count * value_dim, self.rms_norm_eps)
        roles = (*INPUTS, "output") * biased + ("conv",) * conv_biased
        return Mamba2(
            self.hidden_size, count, heads, key_dim, value_dim, taps, norm, roles, (least, greatest)
        )
