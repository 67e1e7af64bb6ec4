"""Ollama's messages and tools. A call's arguments are an object, and a result names its tool."""

import re
from collections import defaultdict, deque
from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Any, Literal, Self

from pydantic import Field, field_validator, model_validator
from pydantic_core import to_json

from baton.gateway.api.common.content_parts import ContentPart, image_list, joined, mixed, newest_question
from baton.gateway.api.openai.messages import ROLES
from baton.gateway.errors import ApiError
from baton.gateway.json_body import JsonBody
from baton.gateway.request import Message, RawText, Role, Tool, ToolCall

_IMAGE_TAG = re.compile(r"\[img-([0-9]{1,9})\]")


class OllamaFunction(JsonBody):
    name: str
    description: str = ""
    parameters: dict[str, Any] = {}  # noqa: RUF012


class OllamaTool(JsonBody):
    type: Literal["function", ""] = "function"
    function: OllamaFunction

    def to_tool(self) -> Tool:
        """Go's clients write the keywords that a schema lacks as null, or as an empty string."""
        schema = {key: value for key, value in self.function.parameters.items() if value not in (None, "")}
        return Tool(self.function.name, self.function.description, schema)


class OllamaFunctionCall(JsonBody):
    name: str
    arguments: dict[str, Any] = {}  # noqa: RUF012


class OllamaToolCall(JsonBody):
    id: str = ""
    function: OllamaFunctionCall

    def to_call(self, spare_id: str) -> ToolCall:
        return ToolCall(self.id or spare_id, self.function.name, to_json(self.function.arguments).decode())


class OllamaMessage(JsonBody):
    role: Literal["system", "developer", "user", "assistant", "tool", "function"]
    content: str = ""
    thinking: str = ""
    images: list[str] = Field(default_factory=list, fail_fast=True)
    tool_calls: list[OllamaToolCall] = Field(default_factory=list, fail_fast=True)
    tool_name: str = ""
    tool_call_id: str = ""

    @field_validator("role", mode="before")
    @classmethod
    def _in_any_case(cls, value: object) -> object:
        return value.lower() if isinstance(value, str) else value

    @model_validator(mode="after")
    def _is_whole(self) -> Self:
        if self.tool_calls and self.role != "assistant":
            raise ValueError("Only an assistant message can hold tool calls")
        return self


def with_images(role: Role, text: str, images: Sequence[str], param: str, is_question: bool) -> Message:
    """As in Ollama, a model sees the images before the text. Their markers follow it."""
    listed = zip(images, image_list(images, param, is_question), strict=True)
    given, own = [part for image, part in listed if image], ContentPart(text)
    return Message(role, joined([own, *given]), parts=() if role == "assistant" else mixed([*given, own]))


def raw_prompt(text: str, images: Sequence[str]) -> RawText:
    """As in Ollama, `[img-0]` stands for the first image. With no images, it is text."""
    if not any(images):
        return RawText(text)
    given = mixed(image_list(images, "images", is_question=True))
    pieces = _IMAGE_TAG.split(text)
    if wrong := {*map(int, pieces[1::2])} ^ {*range(len(images))}:
        fault = f"[img-{min(wrong)}] {'is missing' if min(wrong) < len(images) else 'has no image'}"
        raise ApiError(f"A raw `prompt` must place each of the `images` by its tag: {fault}.", param="prompt")
    return RawText(text, parts=tuple(given[int(each)] if n % 2 else each for n, each in enumerate(pieces)))


def to_messages(messages: Sequence[OllamaMessage]) -> Iterator[Message]:
    newest = newest_question([message.role for message in messages])
    unanswered: defaultdict[str, deque[str]] = defaultdict(deque)  # the latest calls' ids, by their tool
    for index, message in enumerate(messages):
        role = ROLES[message.role]
        said = with_images(
            role, message.content, message.images, f"messages[{index}].images", index == newest
        )
        if role == "tool":
            waiting = unanswered[message.tool_name]
            by_name = waiting.popleft() if waiting else None
            yield replace(said, name=message.tool_name or None, call_id=message.tool_call_id or by_name)
        elif role == "assistant":
            calls = tuple(call.to_call(f"call_{index}_{n}") for n, call in enumerate(message.tool_calls))
            unanswered.clear()
            for call in calls:
                unanswered[call.name].append(call.id)
            yield replace(said, reasoning=message.thinking, calls=calls)
        else:
            yield said
