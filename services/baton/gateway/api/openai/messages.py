"""The messages of a chat request."""

from collections.abc import Iterator
from typing import Annotated, Literal, NamedTuple, Self, get_args

from pydantic import Field, PlainValidator, model_validator

from baton.gateway.api.common.content_parts import (
    Content,
    ContentPart,
    all_placed,
    image_list,
    joined,
    mixed,
    newest_question,
    quoted_spans,
    read_part,
    read_parts,
)
from baton.gateway.api.openai.tools import ChatFunctionCall, ChatToolCall
from baton.gateway.json_body import Json, JsonBody
from baton.gateway.request import Message, Role, ToolCall

ROLES: dict[str, Role] = {role: role for role in get_args(Role)} | {"developer": "system", "function": "tool"}
THOUGHTS = ("thinking", "reasoning", "reasoning_text", "redacted_thinking")  # parts, as other servers have


class MessageContent(NamedTuple):
    parts: list[ContentPart]
    thoughts: list[str]


def _read_content(value: object) -> MessageContent:
    if not isinstance(value, list):
        return MessageContent(read_parts(value), [])
    content = MessageContent([], [])
    for part in value:
        if isinstance(part, dict) and part.get("type") in THOUGHTS:
            content.thoughts.extend(_thoughts(part))
        else:
            content.parts.append(read_part(part))
    return content


def _thoughts(value: object) -> Iterator[str]:
    """The text of reasoning, however it is nested. What is encrypted has none."""
    if isinstance(value, str) and value:
        yield value
    elif isinstance(value, dict):
        yield from _thoughts(
            [value.get(key) for key in ("thinking", "reasoning", "text", "summary", "content")]
        )
    elif isinstance(value, list):
        for each in value:
            yield from _thoughts(each)


class MessageBody(JsonBody):
    role: Literal["system", "developer", "user", "assistant", "tool", "function"]
    content: Annotated[MessageContent | None, PlainValidator(_read_content, Content | None)] = None
    name: str | None = None
    reasoning_content: str = ""
    reasoning: str = ""
    tool_calls: list[ChatToolCall] = Field(default_factory=list, fail_fast=True)
    function_call: ChatFunctionCall | None = None
    tool_call_id: str | None = None

    @model_validator(mode="after")
    def _is_whole(self) -> Self:
        if self.content is None and self.role in ("system", "developer", "user"):
            raise ValueError(f"A {self.role} message needs `content`")
        if self.role != "assistant" and (self.tool_calls or self.function_call):
            raise ValueError("Only an assistant message can hold tool calls")
        return self

    def parts(self) -> list[ContentPart]:
        """An earlier reply has its audio or its refusal beside its content."""
        parts, extra = list(self.content.parts if self.content else ()), self.model_extra or {}
        if audio := extra.get("audio"):
            parts.append(read_part((audio if isinstance(audio, dict) else {}) | {"type": "audio"}))
        if isinstance(refusal := extra.get("refusal"), str) and refusal not in joined(parts):
            parts.append(ContentPart(refusal))
        return parts

    def unread(self) -> Json:
        return {name: value for name, value in (self.model_extra or {}).items() if name != "images"}

    def images(self) -> list[object]:
        """Ollama's, which are beside the content."""
        images = (self.model_extra or {}).get("images") or []
        listed = images if isinstance(images, list) else [images]
        return [each for each in listed if isinstance(each, str | dict)]

    def to_message(self, path: str, is_question: bool) -> Message:
        role = ROLES[self.role]
        calls = [call.to_call() for call in self.tool_calls]
        if self.function_call:
            calls.append(ToolCall("", self.function_call.name, self.function_call.arguments))
        parts, extra = all_placed(self.parts(), f"{path}.content", is_question), self.model_extra or {}
        images = image_list(self.images(), f"{path}.images", is_question)
        thought = "\n".join(self.content.thoughts if self.content else ())
        if thought and role != "assistant":  # templates show no other role's reasoning
            parts, thought = [ContentPart(thought), *parts], ""
        reasoning = self.reasoning_content or self.reasoning
        if thought not in reasoning:
            reasoning = "\n".join(filter(None, (reasoning, thought)))
        reasoning = reasoning or "\n".join(
            _thoughts(extra.get("reasoning_details") or extra.get("thinking_blocks"))
        )
        written = [*parts, *images]
        return Message(
            role,
            joined(written),
            self.name,
            reasoning,
            tuple(calls),
            self.tool_call_id,
            quoted=quoted_spans(written) if role == "assistant" else (),
            parts=() if role == "assistant" else mixed([*images, *parts]),
        )


def to_messages(messages: list[MessageBody]) -> tuple[Message, ...]:
    newest = newest_question([message.role for message in messages])
    return tuple(each.to_message(f"messages[{n}]", n == newest) for n, each in enumerate(messages))
