"""Anthropic's messages and content blocks, and their translation to the internal messages."""

import json
from collections.abc import Iterable, Iterator, Sequence
from itertools import groupby
from typing import Annotated, Any, Literal, NamedTuple, Self

from pydantic import BeforeValidator, Field, InstanceOf, model_validator

from baton.gateway.api.anthropic.tools import ToolChange
from baton.gateway.api.common.content_parts import (
    ContentPart,
    as_one,
    joined,
    mixed,
    newest_question,
    outline,
    placed,
    quoted_spans,
    read_part,
)
from baton.gateway.errors import ApiError
from baton.gateway.json_body import JsonBody
from baton.gateway.request import Message, ToolCall

FAILED = "Error: "  # opens the result of a call that failed, since templates have no field for that

# The kinds of block that have a meaning of their own, with the fields that each needs. Any other is a record.
_FIELDS = {
    "text": ("text",),
    "thinking": ("thinking",),
    "redacted_thinking": (),
    "fallback": (),
    "tool_use": ("id", "name", "input"),
    "tool_result": ("tool_use_id",),
    "tool_reference": ("tool_name",),
    "tool_addition": ("tool",),
    "tool_removal": ("tool",),
}
_REPLY_KINDS = ("thinking", "redacted_thinking", "tool_use")


def _as_blocks(value: object) -> object:
    return [{"type": "text", "text": value}] if isinstance(value, str) else value


class ContentBlock(JsonBody):
    type: str
    text: str = ""
    thinking: str = ""
    id: str = ""
    name: str = ""
    input: dict[str, Any] = Field(default_factory=dict)  # a plain default is deep-copied, which is slow
    tool_use_id: str = ""
    content: "Blocks" = Field(default_factory=list)
    is_error: bool = False
    status: Literal["running", "completed", "failed"] = "completed"
    tool_name: str = ""
    tool: ToolChange = ToolChange()

    @model_validator(mode="before")
    @classmethod
    def _is_whole(cls, data: object) -> object:
        if isinstance(data, dict) and isinstance(kind := data.get("type"), str):
            for name in _FIELDS.get(kind, ()):
                if data.get(name) is None:
                    raise ValueError(f"A {kind} block needs `{name}`")
        return data

    def shown(self, path: str = "", is_question: bool = False) -> ContentPart:
        """As text, which a call, a result or a thought becomes too in a turn that has no place for it."""
        if self.type == "tool_use":
            return ContentPart(outline(self.type, {"name": self.name, "input": self.input}), quoted=True)
        if self.type == "tool_result":
            return as_one(_shown(self.content, f"{path}.content"))
        return ContentPart(self.text or self.tool_name or self.thinking, quoted=self.type != "text")


class OpaqueBlock(ContentBlock):
    """A document, a medium or a hosted tool's work. Its `content` is its changes of tools."""

    part: InstanceOf[ContentPart]

    def shown(self, path: str = "", is_question: bool = False) -> ContentPart:
        return placed(self.part, path, path * is_question, "Blocks")._replace(quoted=True)


def _as_record(data: object) -> object:
    if not (isinstance(data, dict) and isinstance(kind := data.get("type"), str)) or kind in _FIELDS:
        return data
    part = read_part({key: value for key, value in data.items() if key != "tool_changes"})
    found = data["content"].get("tool_references") if isinstance(data.get("content"), dict) else None
    changes = data.get("tool_changes") or found
    return OpaqueBlock.model_validate({"type": kind, "part": part, "content": changes})


Blocks = Annotated[
    list[Annotated[ContentBlock, BeforeValidator(_as_record)]],
    Field(fail_fast=True),
    BeforeValidator(_as_blocks, json_schema_input_type=str | list[ContentBlock]),
]


class AnthropicMessage(JsonBody):
    role: Literal["user", "assistant", "system"]
    content: Blocks = []  # noqa: RUF012
    clear_at: Literal["next_user_message", "never"] = "never"

    @model_validator(mode="after")
    def _has_content(self) -> Self:
        if self.role != "system" and "content" not in self.model_fields_set:
            raise ValueError(f"A message from the {self.role} needs `content`")
        return self


class ReadTurn(NamedTuple):
    message: AnthropicMessage
    path: str  # of its content
    is_question: bool = False  # what cannot be read in it is refused


def to_messages(system: Sequence[ContentBlock], turns: Sequence[AnthropicMessage]) -> list[Message]:
    """Turns in a row with one role count as one turn, as in Anthropic's API.

    Many templates take a system message only at the start, so a later one joins the user's turn.
    """
    if (newest := newest_question([turn.role for turn in turns])) is not None:
        _check_question(turns[newest], f"messages[{newest}].content")
        # Agents send a file that a tool read beside its result, and no user can take that out.
        if any(block.type.endswith("tool_result") for block in turns[newest].content):
            newest = None
    last_user = max((index for index, turn in enumerate(turns) if turn.role == "user"), default=0)
    opening = _shown(system, "system")
    later: list[ReadTurn] = []
    for index, turn in enumerate(turns):
        read = ReadTurn(turn, f"messages[{index}].content", index == newest)
        if turn.role != "system":
            later.append(read)
        elif (parts := _shown(turn.content, read.path)) and (turn.clear_at == "never" or index > last_user):
            if later:
                later.append(read)
            else:
                opening += parts
    messages = [Message("system", joined(opening), parts=mixed(opening))] if opening else []
    for is_reply, run in groupby(later, key=lambda turn: turn.message.role == "assistant"):
        if is_reply:
            messages.append(_from_assistant([block for turn in run for block in turn.message.content]))
        else:
            messages += _from_user(run)
    return messages


def tool_changes(turns: Sequence[AnthropicMessage]) -> Iterator[tuple[ToolChange, bool]]:
    """Each tool that the turns add or remove, and whether it is added. A search result adds its tools."""
    for block in (block for turn in turns for block in turn.content):
        for each in (block, *block.content):
            if each.type in ("tool_addition", "tool_removal"):
                yield each.tool, each.type == "tool_addition"
            elif each.tool_name:
                yield ToolChange(name=each.tool_name), True


def _check_question(turn: AnthropicMessage, param: str) -> None:
    for index, block in enumerate(turn.content):
        path = f"{param}[{index}]"
        if block.type in _REPLY_KINDS:
            raise ApiError(
                f"`{path}` is a {block.type} block, which belongs in an assistant's turn: "
                "user content takes text, tool_result, images and documents.",
                param=path,
            )


def _shown(blocks: Iterable[ContentBlock], param: str) -> list[ContentPart]:
    parts = (block.shown(f"{param}[{index}]") for index, block in enumerate(blocks))
    return [part for part in parts if part.text]


def _from_user(turns: Iterable[ReadTurn]) -> Iterator[Message]:
    """Results go first: templates want them straight after the calls."""
    said: list[ContentPart] = []
    has_result = False
    for message, param, is_question in turns:
        begun = len(said)
        for index, block in enumerate(message.content):
            if block.type == "tool_result":
                has_result = True
                yield _result(block, f"{param}[{index}].content")
            elif (part := block.shown(f"{param}[{index}]", is_question)).text:
                said.append(part._replace(quoted=True) if 0 < begun == len(said) else part)  # on a new line
    if said or not has_result:
        yield Message("user", joined(said), parts=mixed(said))


def _result(block: ContentBlock, param: str) -> Message:
    parts = _shown(block.content, param)
    text, seen = joined(parts), mixed(parts)
    if block.is_error or block.status == "failed":
        text = FAILED + text
        seen = seen and ((FAILED + seen[0], *seen[1:]) if isinstance(seen[0], str) else (FAILED, *seen))
    return Message("tool", text, call_id=block.tool_use_id, parts=seen)


def _from_assistant(blocks: Sequence[ContentBlock]) -> Message:
    parts = _shown((each for each in blocks if each.type not in _REPLY_KINDS), "")
    return Message(
        "assistant",
        joined(parts),
        quoted=quoted_spans(parts),
        reasoning="\n".join(block.thinking for block in blocks if block.thinking),
        calls=tuple(
            ToolCall(block.id, block.name, json.dumps(block.input, ensure_ascii=False))
            for block in blocks
            if block.type == "tool_use"
        ),
    )
