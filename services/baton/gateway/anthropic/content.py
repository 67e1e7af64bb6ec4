"""Anthropic's messages and content blocks, and their translation to the internal messages."""

import json
from collections.abc import Iterable, Iterator, Sequence
from itertools import groupby
from typing import Annotated, Any, Literal, Self

from pydantic import BeforeValidator, Field, model_validator

from baton.gateway.anthropic.tools import ToolChange
from baton.gateway.errors import ApiError, quote
from baton.gateway.request import Message, ToolCall
from baton.gateway.wire import Body

FAILED = "Error: "  # opens the result of a call that failed, since templates have no field for that

# The kinds of block that can be read, with the fields that each needs.
_FIELDS = {
    "text": ("text",),
    "thinking": ("thinking",),
    "redacted_thinking": (),
    "tool_use": ("id", "name", "input"),
    "tool_result": ("tool_use_id",),
    "tool_reference": ("tool_name",),
    "tool_addition": ("tool",),
    "tool_removal": ("tool",),
}
_KINDS = {
    "system": ("text", "tool_addition", "tool_removal"),
    "user": ("text", "tool_result"),
    "assistant": ("text", "thinking", "redacted_thinking", "tool_use"),
    "tool_result": ("text", "tool_reference"),
}


def _as_blocks(value: object) -> object:
    return [{"type": "text", "text": value}] if isinstance(value, str) else value


class Block(Body):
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
    def _readable(cls, data: object) -> object:
        if isinstance(data, dict) and isinstance(kind := data.get("type"), str):
            if kind not in _FIELDS:
                raise ValueError(
                    f"Blocks of type {quote(kind)} are not supported, since the model reads only text"
                )
            for name in _FIELDS[kind]:
                if data.get(name) is None:
                    raise ValueError(f"A {kind} block needs `{name}`")
        return data


Blocks = Annotated[
    list[Block], Field(fail_fast=True), BeforeValidator(_as_blocks, json_schema_input_type=str | list[Block])
]


class Turn(Body):
    role: Literal["user", "assistant", "system"]
    content: Blocks = []  # noqa: RUF012
    clear_at: Literal["next_user_message", "never"] = "never"

    @model_validator(mode="after")
    def _has_content(self) -> Self:
        if self.role != "system" and "content" not in self.model_fields_set:
            raise ValueError(f"A message from the {self.role} needs `content`")
        return self


def to_messages(system: Sequence[Block], turns: Sequence[Turn]) -> list[Message]:
    """Turns in a row with one role count as one turn, as in Anthropic's API.

    Many templates take a system message only at the start, so a later one joins the user's turn.
    """
    _check_kinds(system, "system", "system")
    for index, turn in enumerate(turns):
        _check_kinds(turn.content, turn.role, f"messages[{index}].content")
    last_user = max((index for index, turn in enumerate(turns) if turn.role == "user"), default=0)
    opening = list(system)
    later: list[Turn] = []
    for index, turn in enumerate(turns):
        if turn.role != "system":
            later.append(turn)
        elif _text(turn.content) and (turn.clear_at == "never" or index > last_user):
            if later:
                later.append(turn)
            else:
                opening += turn.content
    messages = [Message("system", text)] if (text := _text(opening)) else []
    for is_reply, run in groupby(later, key=lambda turn: turn.role == "assistant"):
        blocks = [block for turn in run for block in turn.content]
        messages += [_from_assistant(blocks)] if is_reply else _from_user(blocks)
    return messages


def tool_changes(turns: Sequence[Turn]) -> Iterator[tuple[ToolChange, bool]]:
    """Each tool that the turns add or remove, and whether it is added. A search result adds its tools."""
    for block in (block for turn in turns for block in turn.content):
        if block.type in ("tool_addition", "tool_removal"):
            yield block.tool, block.type == "tool_addition"
        yield from ((ToolChange(name=found.tool_name), True) for found in block.content if found.tool_name)


def _check_kinds(blocks: Sequence[Block], holder: str, param: str) -> None:
    for index, block in enumerate(blocks):
        place = f"{param}[{index}]"
        if block.type not in _KINDS[holder]:
            raise ApiError(
                f"`{place}` is a {block.type} block, and {holder} content takes {', '.join(_KINDS[holder])}.",
                param=place,
            )
        if block.type == "tool_result":
            _check_kinds(block.content, block.type, f"{place}.content")


def _text(blocks: Iterable[Block]) -> str:
    return "\n".join(filter(None, (block.text or block.tool_name for block in blocks)))


def _from_user(blocks: Sequence[Block]) -> Iterator[Message]:
    """Results go first: templates want them straight after the calls."""
    results = [block for block in blocks if block.type == "tool_result"]
    for result in results:
        opening = FAILED if result.is_error or result.status == "failed" else ""
        yield Message("tool", opening + _text(result.content), call_id=result.tool_use_id)
    if (text := _text(block for block in blocks if block.type == "text")) or not results:
        yield Message("user", text)


def _from_assistant(blocks: Sequence[Block]) -> Message:
    return Message(
        "assistant",
        _text(block for block in blocks if block.type == "text"),
        reasoning="\n".join(block.thinking for block in blocks if block.thinking),
        calls=tuple(
            ToolCall(block.id, block.name, json.dumps(block.input, ensure_ascii=False))
            for block in blocks
            if block.type == "tool_use"
        ),
    )
