"""gpt-oss. The format has no key for the limit of its gates, which is the family's usual one."""

from typing import Any

from baton.model.config.rope import FULL, SLIDING
from baton.model.families.gpt_oss import GptOss
from baton.model.fields import BadField, Count, Positive
from baton.model.gguf.architectures.base import GgufArchitecture
from baton.model.gguf.architectures.keys import ExpertKeys, Uniform, WindowKeys, key, source

WINDOW_PERIOD = 2


class GgufGptOss(GgufArchitecture, WindowKeys, ExpertKeys):
    NAME, FAMILY = "gpt-oss", GptOss
    FEED_FORWARD_NORM = "post_attention_norm.weight"
    INERT_KEYS = (*GgufArchitecture.INERT_KEYS, "feed_forward_length")

    intermediate_size: Uniform[Count] = key("expert_feed_forward_length")
    sliding_theta: Positive | None = source("rope.freq_base_swa", None)
    # Most files lack the key, and the models were trained without truncation.
    yarn_truncate: bool = source("rope.scaling.yarn_truncate", False)

    def options(self) -> dict[str, Any]:
        if self.sliding_theta not in (None, self.rope_theta):
            raise BadField.wrong(
                "rope.freq_base_swa", self.sliding_theta, f"rope.freq_base ({self.rope_theta:g})"
            )
        kinds = [SLIDING if each else FULL for each in self.slides(WINDOW_PERIOD)]
        return super().options() | {"layer_types": kinds}
