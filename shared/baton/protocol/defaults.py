"""What a request gets for the settings that it leaves out. Operators write these, and receipts state them."""

from collections.abc import Callable
from typing import Annotated, Any, Self

from pydantic import AfterValidator, BeforeValidator, ConfigDict, Field, model_serializer

from baton.protocol.sampling import BusRecord

NO_LIMIT = -1  # of tokens. Unlike None, it overrides a default
MAX_STOPS = 256
MAX_STOP_CHARS = 1024


def _not_zero(value: int) -> int:
    if value == 0:
        raise ValueError("Input should be 1 or more, or -1 for no limit")
    return value


def one_or_many(value: object) -> object:
    return [value] if isinstance(value, str) else value


not_zero = AfterValidator(_not_zero)
_Tokens = Annotated[int, Field(ge=NO_LIMIT, lt=2**31)]
_Stops = Annotated[
    tuple[Annotated[str, Field(min_length=1, max_length=MAX_STOP_CHARS)], ...],
    Field(strict=False, max_length=MAX_STOPS),
    BeforeValidator(one_or_many),
]


class RequestDefaults(BusRecord):
    """None sets no default. Where a chat request has a field of the same name, it has the same range."""

    model_config = ConfigDict(strict=True)

    system: str | None = None  # an empty one only cancels what lies beneath it
    temperature: float | None = Field(default=None, ge=0, le=100)
    top_k: int | None = Field(default=None, ge=-1)
    top_p: float | None = Field(default=None, ge=0, le=1)
    min_p: float | None = Field(default=None, ge=0, le=1)
    repetition_penalty: float | None = Field(default=None, ge=0.001, le=100)
    presence_penalty: float | None = Field(default=None, ge=-2, le=2)
    frequency_penalty: float | None = Field(default=None, ge=-2, le=2)
    penalty_window: Annotated[_Tokens, not_zero] | None = None
    seed: int | None = Field(default=None, ge=-(2**63), lt=2**64)
    stop: _Stops | None = None
    max_tokens: Annotated[_Tokens, not_zero] | None = None
    thinking: bool | None = None
    reasoning_effort: str | None = Field(default=None, min_length=1, max_length=64)
    thinking_budget: _Tokens | None = None

    @property
    def given(self) -> dict[str, Any]:
        return {name: value for name, value in self if value is not None}

    @property
    def switch(self) -> bool | None:
        """Whether to reason. As in a request, an effort alone decides it."""
        if self.thinking is None and self.reasoning_effort:
            return self.reasoning_effort != "none"
        return self.thinking

    def over(self, lower: "RequestDefaults") -> Self:
        """Its own settings, and `lower`'s where it has none."""
        switch = lower.switch if self.switch is None else self.switch
        return self.model_copy(update=lower.given | self.given | {"thinking": switch})

    @model_serializer(mode="wrap")
    def _only_given(self, serialize: Callable[[Self], dict[str, Any]]) -> dict[str, Any]:
        return {name: value for name, value in serialize(self).items() if value is not None}
