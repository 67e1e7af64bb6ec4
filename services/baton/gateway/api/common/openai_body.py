"""The fields that OpenAI's chat, completions and Responses API have in common."""

from collections.abc import Mapping
from typing import Annotated, Any, Literal

from pydantic import Field, PlainValidator

from baton.gateway.api.common.content_parts import TEXTS, Content, read_parts
from baton.gateway.api.common.generation_body import GenerationBody, PositiveLimit
from baton.gateway.chat.sampling_fields import PredictLimit, StopOrStops
from baton.gateway.errors import ApiError, quote
from baton.gateway.json_body import JsonBody
from baton.gateway.request import Prompt, Request
from baton.model.fields import Integer
from baton.protocol.sampling import MAX_TOP_LOGPROBS, Tier

SERVICE_TIERS: dict[Tier, str] = {"fast": "priority", "standard": "default", "flex": "flex"}
AskedTier = Literal["auto", "default", "flex", "scale", "priority", "fast"]
# What each `service_tier` asks for; "auto" leaves it to the key.
ASKED_TIERS: Mapping[str, Tier] = {
    "default": "standard",
    "scale": "standard",
    "flex": "flex",
    "priority": "fast",
    "fast": "fast",
}
TopCount = Annotated[Integer, Field(ge=0, le=MAX_TOP_LOGPROBS)]


def _text_only(value: object) -> str:
    """Of content that is no history, and so must be text alone."""
    parts = read_parts(value)
    for part in value if isinstance(value, list) else ():
        if isinstance(part, dict) and (kind := part.get("type") or "text") not in TEXTS:
            raise ValueError(
                f"Parts of type {quote(kind)} are not supported, since the model reads only text"
            )
    return "".join(part.text for part in parts)


class Prediction(JsonBody):
    type: Literal["content"]
    content: Annotated[str, PlainValidator(_text_only, Content)]


class OpenAiBody(GenerationBody):
    max_tokens: PositiveLimit | None = None
    max_completion_tokens: PositiveLimit | None = None
    n_predict: PredictLimit | None = None
    stop: StopOrStops | None = None
    service_tier: AskedTier = "auto"
    prediction: Prediction | None = None

    @property
    def _limits(self) -> tuple[int | None, ...]:
        return self.max_completion_tokens, self.max_tokens, self.n_predict

    def _tier(self) -> Tier | None:
        tier = ASKED_TIERS.get(self.service_tier)
        if (self.speed, tier) in (("fast", "flex"), ("standard", "fast")):
            raise ApiError(
                f"`speed` is {self.speed!r}, and `service_tier` is {self.service_tier!r}. Leave one out.",
                param="speed",
            )
        return "fast" if self.speed == "fast" else tier or self.speed

    def _request(self, prompts: tuple[Prompt, ...], **settings: Any) -> Request:
        prediction = self.prediction.content if self.prediction else None
        return self._generation(prompts, self.stop, tier=self._tier(), prediction=prediction, **settings)
