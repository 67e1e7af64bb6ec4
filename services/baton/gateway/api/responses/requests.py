"""The body of `POST /v1/responses`: its translation to the internal request, and what a response echoes."""

from collections.abc import Sequence
from contextlib import suppress
from typing import Annotated, Any, Literal, Self

import orjson
from pydantic import Field, PlainValidator, PrivateAttr, field_validator, model_validator

from baton.gateway.api.common.fields import Route
from baton.gateway.api.common.generation_body import PositiveLimit
from baton.gateway.api.common.hosted_tools import skip_warnings
from baton.gateway.api.common.openai_body import OpenAiBody, TopCount
from baton.gateway.api.common.thinking import Reasoning, ThinkingFields
from baton.gateway.api.common.unread_images import unread_image, unread_setting
from baton.gateway.api.responses.items import as_sent, read_items, to_messages
from baton.gateway.api.responses.tools import ResponseTool, ResponseToolChoice, choose, sight_need
from baton.gateway.chat.prompts.conversation import MAX_TOOLS
from baton.gateway.errors import ApiError
from baton.gateway.json_body import Json, JsonBody
from baton.gateway.limits import MAX_MESSAGES
from baton.gateway.request import Conversation, JsonSchema, Request, SightNeed
from baton.gateway.stored.responses.packing import storable
from baton.protocol.defaults import NO_LIMIT

LOGPROBS = "message.output_text.logprobs"
MAX_METADATA = 64
ECHOED = {  # the fields that a response repeats unchanged
    *("instructions", "previous_response_id", "store", "background", "truncation", "metadata"),
    *("parallel_tool_calls", "temperature", "top_p", "top_logprobs", "prompt_cache_key"),
}


def _input(value: object) -> str | list[Any]:
    if not isinstance(value, str | list):
        raise ValueError("Input should be a string or a list of items")
    if isinstance(value, list) and len(value) > MAX_MESSAGES:
        raise ValueError(f"Input should hold at most {MAX_MESSAGES} items")
    return value


class ResponseTextFormat(JsonBody):
    type: Literal["text", "json_object", "json_schema"] = "text"
    name: str = "response"
    json_schema: dict[str, Any] | None = Field(default=None, alias="schema")
    strict: bool | None = None

    @model_validator(mode="after")
    def _has_schema(self) -> Self:
        if self.type == "json_schema" and self.json_schema is None:
            raise ValueError("A json_schema format needs `schema`, beside its `type`")
        return self

    def constraint(self) -> JsonSchema | None:
        if self.type == "text":
            return None
        if self.json_schema is None:
            return JsonSchema({"type": "object"}, "text.format", ordered=False)
        return JsonSchema(self.json_schema, "text.format.schema", ordered=bool(self.strict))

    def echo(self) -> Json:
        if self.type != "json_schema":
            return {"type": self.type}
        return {"type": self.type, "name": self.name, "schema": self.json_schema, "strict": self.strict}


class ResponseText(JsonBody):
    format: ResponseTextFormat = ResponseTextFormat()


class EchoedReasoning(Reasoning):
    """Its effort is one that the SDK can read back."""

    effort: Literal["none", "minimal", "low", "medium", "high", "xhigh", "max"] | None = None


class ResponseBody(OpenAiBody, ThinkingFields):
    route = Route.RESPONSES

    input: Annotated[str | list[Any], PlainValidator(_input, json_schema_input_type=str | list[Json])] = []  # noqa: RUF012
    instructions: str | None = None
    previous_response_id: str | None = None
    store: bool = True
    background: bool = False
    max_output_tokens: PositiveLimit | None = None
    truncation: Literal["auto", "disabled"] = "disabled"
    tools: list[ResponseTool] = Field([], max_length=MAX_TOOLS, fail_fast=True)
    tool_choice: ResponseToolChoice = ResponseToolChoice(type="auto")
    parallel_tool_calls: bool = True
    text: ResponseText = ResponseText()
    reasoning: EchoedReasoning = EchoedReasoning()
    include: list[str] = Field([], max_length=256, fail_fast=True)
    top_logprobs: TopCount = 0
    metadata: dict[Annotated[str, Field(max_length=256)], Annotated[str, Field(max_length=4096)]] = Field(
        {}, max_length=MAX_METADATA
    )
    prompt_cache_key: str | None = Field(None, max_length=4096)
    _items: list[Json] = PrivateAttr()
    _need: SightNeed | None = PrivateAttr()

    @field_validator("service_tier", mode="before")
    @classmethod
    def _fast_is_the_fastest(cls, value: object) -> object:
        return "fast" if value == "ultrafast" else value

    @field_validator("tool_choice", mode="before", json_schema_input_type=str | ResponseToolChoice)
    @classmethod
    def _word_or_object(cls, value: object) -> object:
        return {"type": value} if isinstance(value, str) else value

    @model_validator(mode="after")
    def _is_possible(self) -> Self:
        if self.background and not self.store:
            raise ApiError("A background response must be stored. Leave `store` out.", param="store")
        self._items, self._need = read_items(self.input), sight_need(self.tools)
        return self

    @property
    def items(self) -> list[Json]:
        return self._items

    def skipped(self) -> list[str]:
        return sorted({tool.type for tool in self.tools if tool.hosted})

    def to_request(self, items: Sequence[Json]) -> Request:
        """`items` are the earlier turns' and this one's."""
        if not (messages := to_messages(self.instructions, items, self.items)):
            raise ApiError("`input` is required, and must hold at least one message.", param="input")
        tools, choice, allowed = choose(self._tools(), self.tool_choice)
        conversation = Conversation(
            messages,
            continue_final=messages[-1].unfinished and not messages[-1].calls,
            tools=tools,
            tool_choice=choice,
            allowed_tools=allowed,
            parallel_calls=self.parallel_tool_calls,
            truncate=self.truncation == "auto",
            default_system=self.instructions is None,
            need=self._need,
            unread_image=unread_image(self, as_sent(self.input, self.items), "input"),
            unread_setting=unread_setting(self),
        )
        return self._request(
            (self.with_thinking(conversation),),
            max_tokens=self._max_tokens(),
            logprobs=self.top_logprobs if self.top_logprobs or LOGPROBS in self.include else None,
            constraint=self.text.format.constraint(),
        )

    def echo(self) -> Json:
        settings = self.model_dump(include=ECHOED) | {
            "tools": self._tools(),
            "tool_choice": self.tool_choice.echo(),
            "text": {"format": self.text.format.echo()},
            "reasoning": {"effort": self.reasoning.effort, "summary": None},
            "max_output_tokens": None if (limit := self._max_tokens()) == NO_LIMIT else limit,
        }
        if skipped := self.skipped():
            settings["warnings"] = list(skip_warnings(skipped))
        with suppress(orjson.JSONEncodeError):
            orjson.dumps(settings)
            return settings
        try:
            return storable(settings)
        except ValueError:
            raise ApiError(
                "The request holds a number beyond 1.8e308, the range of JSON's numbers."
            ) from None

    def _max_tokens(self) -> int | None:
        return self._limit(self.max_output_tokens, *self._limits)

    def _tools(self) -> list[Json]:
        return [tool.echo() for tool in self.tools if not tool.hosted]
