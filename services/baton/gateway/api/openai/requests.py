"""OpenAI's request bodies, and their translation to the internal request."""

from typing import Annotated, Any

from pydantic import Field, PlainValidator, field_validator

from baton.gateway.api.common.content_parts import is_prefill
from baton.gateway.api.common.fields import Route
from baton.gateway.api.common.generation_body import Limit
from baton.gateway.api.common.openai_body import OpenAiBody, TopCount
from baton.gateway.api.common.thinking import ThinkingFields
from baton.gateway.api.common.unread_images import unread_image, unread_setting
from baton.gateway.api.openai.constraints import ConstraintFields
from baton.gateway.api.openai.messages import MessageBody, to_messages
from baton.gateway.api.openai.tools import ToolFields
from baton.gateway.errors import ApiError
from baton.gateway.json_body import JsonBody
from baton.gateway.limits import MAX_MESSAGES, MAX_SEQUENCES
from baton.gateway.request import Conversation, Infill, Prompt, RawText, Request
from baton.gateway.run.strategies.fields import Delegate, Refine
from baton.model.fields import Integer

MAX_CHOICES = 128
DEFAULT_COMPLETION_TOKENS = 16


def _prompts(value: object) -> list[str | tuple[int, ...]]:
    items: list[Any] = value if isinstance(value, list) and value and type(value[0]) is not int else [value]
    if len(items) > MAX_SEQUENCES:
        raise ValueError(f"Input should hold at most {MAX_SEQUENCES} prompts")
    for item in items:
        if not isinstance(item, str) and not (isinstance(item, list) and set(map(type, item)) <= {int}):
            raise ValueError("Input should be a string, a list of token ids, or a list of either")
    return [item if isinstance(item, str) else tuple(item) for item in items]


Messages = Annotated[list[MessageBody], Field(min_length=1, max_length=MAX_MESSAGES, fail_fast=True)]


class StreamOptions(JsonBody):
    include_usage: bool = False
    continuous_usage_stats: bool = False
    include_draft_stats: bool = False


class ChoicesBody(OpenAiBody, ConstraintFields):
    n: Integer = Field(1, ge=1, le=MAX_CHOICES)
    stream_options: StreamOptions = StreamOptions()


class ChatPrompt(ToolFields, ThinkingFields):
    """The fields that make a chat's prompt, beside its messages. `/tokenize` takes them too."""

    add_generation_prompt: bool = True
    continue_final_message: bool = False

    def conversation(self, messages: list[MessageBody]) -> Conversation:
        tools, choice, allowed = self.offered()
        last = messages[-1]
        marked = is_prefill(last.role, last.model_extra or {}, f"messages[{len(messages) - 1}]")
        conversation = Conversation(
            to_messages(messages),
            add_generation_prompt=self.add_generation_prompt,
            continue_final=marked or self.continue_final_message,
            tools=tools,
            tool_choice=choice,
            allowed_tools=allowed,
            parallel_calls=self.parallel_tool_calls and not self.functions,
            unread_image=unread_image(self, [(each.role, each.unread()) for each in messages]),
            unread_setting=unread_setting(self),
        )
        return self.with_thinking(conversation)


class ChatBody(ChoicesBody, ChatPrompt):
    route = Route.CHAT

    messages: Messages
    logprobs: bool | None = None
    top_logprobs: TopCount = 0
    refine: Refine | None = None
    delegate: Delegate | None = None

    def to_request(self) -> Request:
        if self.refine and self.delegate:
            message = "`refine` and `delegate` cannot be set together. Leave one out."
            raise ApiError(message, param="delegate", code="unsupported_parameter")
        if self.top_logprobs and not self.logprobs:
            raise ApiError("`top_logprobs` needs `logprobs` to be true.", param="top_logprobs")
        return self._request(
            (self.conversation(self.messages),),
            n=self.n,
            constraint=self.constraint(),
            max_tokens=self._limit(*self._limits),
            logprobs=self.top_logprobs if self.logprobs else None,
        )


class CompletionBody(ChoicesBody):
    route = Route.COMPLETIONS

    prompt: Annotated[
        list[str | tuple[int, ...]], PlainValidator(_prompts, str | list[int] | list[str | list[int]])
    ]
    suffix: str = ""
    add_special_tokens: bool = True
    max_tokens: Limit | None = None
    max_completion_tokens: Limit | None = None
    logprobs: TopCount | None = None
    echo: bool = False

    @field_validator("logprobs", mode="before", json_schema_input_type=bool | TopCount | None)
    @classmethod
    def _switch_or_count(cls, value: object) -> object:
        return None if value is False else 0 if value is True else value

    def to_request(self) -> Request:
        limit = self._limit(*self._limits)
        return self._request(
            tuple(map(self._prompt, self.prompt)),
            n=self.n,
            constraint=self.constraint(),
            max_tokens=DEFAULT_COMPLETION_TOKENS if limit is None else limit,
            unasked=("max_tokens",) if limit is None else (),
            logprobs=self.logprobs,
            echo=self.echo,
        )

    def _prompt(self, prompt: str | tuple[int, ...]) -> Prompt:
        if not self.suffix:
            return RawText(prompt, self.add_special_tokens) if isinstance(prompt, str) else prompt
        if self.echo or not isinstance(prompt, str):
            raise ApiError("`suffix` needs `prompt` to be text, and `echo` to be false.", param="suffix")
        return Infill(prompt, self.suffix)
