"""The messages of a chat request."""

from typing import Annotated, Literal, Self

from pydantic import Field, PlainValidator, model_validator

from baton.gateway.errors import quote
from baton.gateway.openai.tools import CallBody, FunctionCall
from baton.gateway.request import Message, Role, ToolCall
from baton.gateway.wire import Body


def text_of(value: object, between: str = "\n") -> str:
    if isinstance(value, str):
        return value
    if not isinstance(value, list):
        raise ValueError("Input should be a string or a list of text parts")
    return between.join(map(_part, value))


def _part(part: object) -> str:
    if isinstance(part, str):
        return part
    if not isinstance(part, dict):
        raise ValueError("Each part should be an object")
    kind = part.get("type") or "text"
    if kind not in ("text", "input_text", "output_text", "refusal"):
        raise ValueError(f"Parts of type {quote(kind)} are not supported, since the model reads only text")
    text = part.get("refusal" if kind == "refusal" else "text")
    if not isinstance(text, str):
        raise ValueError("Each part should have a string in `text`")
    return text


Content = str | list[str | dict[str, object]]  # as a client sends it


class MessageBody(Body):
    role: Literal["system", "developer", "user", "assistant", "tool", "function"]
    content: Annotated[str | None, PlainValidator(lambda value: text_of(value), Content | None)] = None
    name: str | None = None
    reasoning_content: str = ""
    reasoning: str = ""
    tool_calls: list[CallBody] = Field(default_factory=list, fail_fast=True)
    function_call: FunctionCall | None = None
    tool_call_id: str | None = None

    @model_validator(mode="after")
    def _is_text(self) -> Self:
        if (self.model_extra or {}).get("audio"):
            raise ValueError("`audio` is not supported, since the model reads only text")
        if self.content is None and self.role in ("system", "developer", "user"):
            raise ValueError(f"A {self.role} message needs `content`")
        if self.role != "assistant" and (self.tool_calls or self.function_call):
            raise ValueError("Only an assistant message can hold tool calls")
        return self

    def to_message(self) -> Message:
        role: Role = (
            "system" if self.role == "developer" else "tool" if self.role == "function" else self.role
        )
        calls = [call.to_call() for call in self.tool_calls]
        if self.function_call:
            calls.append(ToolCall("", self.function_call.name, self.function_call.arguments))
        reasoning = self.reasoning_content or self.reasoning
        return Message(role, self.content or "", self.name, reasoning, tuple(calls), self.tool_call_id)


def to_messages(messages: list[MessageBody]) -> tuple[Message, ...]:
    return tuple(message.to_message() for message in messages)
