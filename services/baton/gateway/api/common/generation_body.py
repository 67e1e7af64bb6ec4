"""The fields that every generating route has: how tokens are chosen, and where a reply ends."""

from collections.abc import Sequence
from typing import Annotated, Any, Literal

from pydantic import Field, field_validator

from baton.gateway.api.common.route_body import ModelName, RouteBody
from baton.gateway.chat.sampling_fields import IDLE_PENALTIES, CommonOptions, SamplingFields
from baton.gateway.request import Prompt, Request
from baton.model.fields import Integer
from baton.protocol.defaults import MAX_STOPS, NO_LIMIT, not_zero

MAX_BIASES = 4096
MAX_BIAS = 100
MAX_SALT_CHARS = 1024

Limit = Annotated[Integer, Field(ge=NO_LIMIT)]  # of tokens
PositiveLimit = Annotated[Limit, not_zero, Field(json_schema_extra={"not": {"const": 0}})]


class GenerationBody(RouteBody, SamplingFields):
    model: ModelName | None = None
    options: CommonOptions = CommonOptions()
    logit_bias: dict[str, Annotated[float, Field(ge=-MAX_BIAS, le=MAX_BIAS)]] = {}  # noqa: RUF012
    stop_token_ids: list[Integer] = Field([], max_length=MAX_STOPS, fail_fast=True)
    ignore_eos: bool = False
    skip_special_tokens: bool = True
    stream: bool = False
    speed: Literal["standard", "fast"] | None = None
    cache_salt: str | None = Field(None, min_length=1, max_length=MAX_SALT_CHARS)
    receipt: bool = False

    @field_validator("options", mode="before")
    @classmethod
    def _empty_list_or_object(cls, value: object) -> object:
        return {} if value == [] else value  # PHP and Lua write an empty object so

    @field_validator("logit_bias", mode="before", json_schema_input_type=dict[str, float] | list[list[Any]])
    @classmethod
    def _keyed_by_id(cls, value: object) -> object:
        if isinstance(value, dict | list) and len(value) > MAX_BIASES:
            raise ValueError(f"Input should have at most {MAX_BIASES} entries")
        if isinstance(value, list):  # llama.cpp's form, in which false bans a token
            if not all(isinstance(pair, list) and len(pair) == 2 and type(pair[0]) is int for pair in value):
                raise ValueError("Each entry should be a token id and its bias")
            value = {str(token): -MAX_BIAS if bias is False else bias for token, bias in value}
        if isinstance(value, dict) and not all(key.isdecimal() and len(key) <= 10 for key in value):
            raise ValueError("Each key should be a token id")
        return value

    def _limit(self, *limits: int | None) -> int | None:
        """The first real limit. None only where none is given, not even as "no limit"."""
        given = [limit for limit in (*limits, self.options.num_predict) if limit is not None]
        return next((limit for limit in given if limit >= 0), NO_LIMIT) if given else None

    def _generation(
        self, prompts: tuple[Prompt, ...], stop: Sequence[str] | None, **settings: Any
    ) -> Request:
        sampling = self.options.sampling() | self.sampling()
        penalises = any(sampling.get(name, idle) != idle for name, idle in IDLE_PENALTIES.items())
        return Request(
            prompts=prompts,
            asked_as=self.model,
            penalty_window=NO_LIMIT if penalises else None,  # these dialects' penalties have no window
            logit_bias={int(key): bias for key, bias in self.logit_bias.items()},
            stop=tuple(filter(None, stop or self.options.stop or ())),
            default_stop=stop is None and self.options.stop is None,
            stop_token_ids=tuple(self.stop_token_ids),
            ignore_eos=self.ignore_eos,
            show_special=not self.skip_special_tokens,
            cache_salt=self.cache_salt,
            receipt=self.receipt,
            **sampling,
            **settings,
        )
