"""Input items: from the many shapes that clients send to one that is stored, and from that to messages.

Output items have the stored shape already, so a conversation is a list of both.
"""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from itertools import groupby
from typing import Annotated, Literal

from pydantic import BeforeValidator, Field, PlainValidator

from baton.gateway.api.common.content_parts import (
    FILES,
    MEDIA,
    PREFILL_MARKS,
    ContentPart,
    all_placed,
    is_prefill,
    joined,
    mixed,
    newest_question,
    quoted_spans,
    read_parts,
    result_parts,
)
from baton.gateway.api.common.unread_images import Unread
from baton.gateway.api.responses import other_items
from baton.gateway.api.responses.stored_images import restored_parts, stored_parts
from baton.gateway.api.responses.tools import ResponseTool, ToolName, flat_name
from baton.gateway.chat.prompts.conversation import MAX_TOOLS
from baton.gateway.chat.tools.custom import custom_arguments
from baton.gateway.errors import ApiError, quote
from baton.gateway.json_body import Json, JsonBody, validate
from baton.gateway.request import Message, MixedContent, Role, ToolCall
from baton.gateway.stored.responses.packing import storable

Parts = Annotated[list[ContentPart], PlainValidator(read_parts)]


def output_text(text: str) -> Json:
    return {"type": "output_text", "text": text, "annotations": [], "logprobs": []}


class InputItem(JsonBody):
    id: str | None = None

    def fields(self) -> Json:
        return {}


class ItemReference(InputItem):
    id: str


class MessageItem(InputItem):
    role: Literal["system", "developer", "user", "assistant"]
    content: Parts

    def fields(self) -> Json:
        if self.role != "assistant":
            return {"role": self.role, "content": stored_parts(self.content)}
        parts = [output_text(part.text) | ({"quoted": True} if part.quoted else {}) for part in self.content]
        marked = any((self.model_extra or {}).get(mark) is True for mark in PREFILL_MARKS)
        return {"role": self.role, "content": parts} | ({"prefix": True} if marked else {})


class ReasoningItem(InputItem):
    content: Parts = Field(default_factory=list)
    summary: Parts = Field(default_factory=list)

    def fields(self) -> Json:
        return {
            "content": [{"type": "reasoning_text", "text": part.text} for part in self.content],
            "summary": [{"type": "summary_text", "text": part.text} for part in self.summary],
        }


class CallItem(InputItem):
    call_id: str
    name: str
    namespace: str | None = None

    def fields(self) -> Json:
        return self.model_dump(include=set(type(self).model_fields) - {"id"}, exclude_none=True)


class FunctionCallItem(CallItem):
    arguments: str


class CustomCallItem(CallItem):
    input: str


class CallOutputItem(InputItem):
    call_id: str | None = None
    name: str | None = None
    output: Annotated[Parts, BeforeValidator(result_parts)]

    def fields(self) -> Json:
        known_by = {"call_id": self.call_id} if self.call_id is not None else {"name": self.name}
        has_images = any(part.lines for part in self.output)
        return known_by | {"output": stored_parts(self.output) if has_images else joined(self.output)}


class AddedToolsItem(InputItem):
    call_id: str | None = None
    execution: str | None = None
    role: str | None = None
    tools: list[ResponseTool] = Field([], max_length=MAX_TOOLS, fail_fast=True)

    def fields(self) -> Json:
        given = self.model_dump(include={"call_id", "execution", "role"}, exclude_none=True)
        return given | {"tools": [tool.echo() for tool in self.tools]}


class ToolEntry(JsonBody):
    definition: ResponseTool | None = None
    reference: ToolName | None = None

    def echo(self) -> Json:
        if self.definition:
            return {"definition": self.definition.echo()}
        return {"reference": self.reference.model_dump(exclude_defaults=True)} if self.reference else {}


class ToolChanges(JsonBody):
    replace: list[ToolEntry] | None = Field(None, max_length=MAX_TOOLS)
    add: list[ToolEntry] = Field([], max_length=MAX_TOOLS, fail_fast=True)
    remove: list[ToolName] = Field([], max_length=MAX_TOOLS, fail_fast=True)

    def echo(self) -> Json:
        if self.replace is not None:
            return {"replace": [entry.echo() for entry in self.replace]}
        removed = [name.model_dump(exclude_defaults=True) for name in self.remove]
        return {"add": [entry.echo() for entry in self.add], "remove": removed}


class SettingsItem(InputItem):
    reasoning: Json | None = None
    text: Json | None = None
    tools: ToolChanges | None = None

    def fields(self) -> Json:
        return {"reasoning": self.reasoning, "text": self.text, "tools": self.tools and self.tools.echo()}


SHAPES: dict[str, type[InputItem]] = {
    "message": MessageItem,
    "reasoning": ReasoningItem,
    "function_call": FunctionCallItem,
    "custom_tool_call": CustomCallItem,
    "function_call_output": CallOutputItem,
    "custom_tool_call_output": CallOutputItem,
    "item_reference": ItemReference,
    "additional_tools": AddedToolsItem,
    "tool_search_output": AddedToolsItem,
    "configuration_update": SettingsItem,
}
CALLS = ("function_call", "custom_tool_call")
TURNS = ("message", "reasoning", *CALLS, *(f"{call}_output" for call in CALLS))
SETTINGS = ("additional_tools", "configuration_update")  # they change the request, and say nothing


def read_items(given: str | list[object]) -> list[Json]:
    """An item's `id` is None unless the client gave one."""
    raws = [{"role": "user", "content": given}] if isinstance(given, str) else given
    read = [_read_item(raw, f"input[{index}]") for index, raw in enumerate(raws)]
    items = [stored for _, stored in read]
    if items and items[-1]["type"] == "compaction_trigger":
        param = f"input[{len(items) - 1}]"
        raise ApiError(
            f"`{param}` is a compaction_trigger, which is not supported. Ask the model for a summary.",
            param=param,
        )
    if read and isinstance(last := read[-1][0], MessageItem):  # for its errors
        is_prefill(last.role, last.model_extra or {}, f"input[{len(items) - 1}]")
    newest = question_among(items)
    if newest is not None and isinstance(question := read[newest][0], MessageItem):
        all_placed(question.content, f"input[{newest}].content", is_question=True)  # for its errors
    return items


def question_among(items: Iterable[Json]) -> int | None:
    return newest_question([_role(item) for item in items])


def as_sent(given: str | list[Json], items: Sequence[Json]) -> list[Unread]:
    """`items` were read from `given`. A part without its message is read whole."""
    pairs = () if isinstance(given, str) else zip(given, items, strict=True)
    return [(_role(item), raw if raw.get("type") in (None, "message") else None) for raw, item in pairs]


def _read_item(raw: object, param: str) -> tuple[InputItem, Json]:
    """As it was parsed, and as it is stored."""
    if not isinstance(raw, dict):
        raise ApiError(f"`{param}` should be an object; got {quote(raw)}.", param=param)
    kind = raw.get("type") or ("item_reference" if raw.keys() <= {"id", "type"} else "message")
    if not isinstance(kind, str):
        raise ApiError(
            f"`{param}` has the type {quote(kind)}, which is not supported. A type is a string.",
            param=f"{param}.type",
        )
    if kind in MEDIA or kind in FILES:  # a part without its message
        kind, raw = "message", {"role": "user", "content": [raw]}
    try:
        item = validate(raw, SHAPES.get(kind, InputItem))
    except ApiError as error:  # its message opens with the field's name
        raise ApiError(f"`{param}.{str(error)[1:]}", param=f"{param}.{error.param}") from None
    stored = {"type": kind, "id": item.id, "status": "completed"}
    try:
        fields = item.fields() if kind in SHAPES else other_items.to_stored(kind, raw)
        return item, stored | (fields if kind in TURNS else storable(fields))
    except ValueError:
        raise ApiError(
            f"`{param}` holds a number beyond 1.8e308, the range of JSON's numbers.", param=param
        ) from None


def _role(item: Json) -> str:
    """For `newest_question`, to which only messages and the calls and results between them matter."""
    if item["type"] == "message":
        return str(item["role"])
    if item["type"] in TURNS or item["type"] == "item_reference":
        return "tool" if item["type"].endswith("_output") else "assistant"
    role = other_items.role_of(item)
    return "system" if role == "user" else role


def to_messages(instructions: str | None, items: Sequence[Json], own: Sequence[Json]) -> tuple[Message, ...]:
    """Reasoning, text and calls in a row are one turn, and so are system messages: templates want that.

    `items` end with the request's `own`, or with what those refer to.
    """
    groups = [[Message("system", instructions)]] if instructions else []
    names: dict[str | None, str] = {}  # of the tool, by call
    for message in _messages(items, own):
        names.update((call.id, call.name) for call in message.calls)
        if message.role == "tool":
            message = replace(message, name=names.get(message.call_id, message.name))
        if groups and groups[-1][0].role == message.role and message.role in ("system", "assistant"):
            groups[-1].append(message)
        else:
            groups.append([message])
    return tuple(map(_merged, groups))


def _merged(group: list[Message]) -> Message:
    parts, between = [], ""
    for message in group:
        if message.content:
            parts += [
                ContentPart(between),
                *(ContentPart(text, quoted=quoted) for text, quoted in message.pieces()),
            ]
            between = "" if message.unfinished else "\n\n"
    return replace(
        group[0],
        unfinished=group[-1].unfinished,
        content="".join(part.text for part in parts),
        parts=_merged_parts(group),
        quoted=quoted_spans(parts, between=""),
        reasoning="\n\n".join(each.reasoning for each in group if each.reasoning),
        calls=tuple(call for each in group for call in each.calls),
    )


def _merged_parts(group: list[Message]) -> MixedContent:
    if not any(message.parts for message in group):
        return ()
    contents = [message.parts or (message.content,) for message in group if message.content]
    parts = [part for content in contents for part in ("\n\n", *content)][1:]
    runs = groupby(parts, lambda part: isinstance(part, str)) if len(contents) > 1 else [(False, parts)]
    return tuple(each for is_text, run in runs for each in (["".join(map(str, run))] if is_text else run))


def _messages(items: Sequence[Json], own: Sequence[Json]) -> Iterator[Message]:
    """A record that would part calls from their results waits until after those."""
    held: list[Message] = []
    last, earlier, newest = Message("user"), len(items) - len(own), question_among(own)
    for index, item in enumerate(items, -earlier):
        if item["type"] in SETTINGS:
            continue
        path = f"input[{index}]" if index >= 0 else f"previous_response_id.input[{index + earlier}]"
        is_turn = item["type"] in TURNS
        message = _message(item, path, index == newest) if is_turn else other_items.to_message(item, path)
        if message is None:
            continue
        is_note = not is_turn and message.role != "tool" and not message.calls
        if is_note and (last.role == "tool" or (last.calls and message.role != "assistant")):
            held.append(message)
            continue
        if message.role != "tool" and not (message.calls and last.calls):
            yield from held
            held.clear()
        yield message
        last = last if is_note else message
    yield from held


def _message(item: Json, path: str, is_question: bool) -> Message:
    match item["type"]:
        case "message" if item["role"] == "assistant":
            parts = [ContentPart(part["text"], quoted="quoted" in part) for part in item["content"]]
            return Message(
                "assistant", joined(parts), quoted=quoted_spans(parts), unfinished="prefix" in item
            )
        case "message":
            parts = all_placed(restored_parts(item["content"]), f"{path}.content", is_question)
            role: Role = "system" if item["role"] == "developer" else item["role"]
            return Message(role, joined(parts), parts=mixed(parts))
        case "reasoning":
            return Message("assistant", reasoning=_join(item["content"] or item["summary"]))
        case "function_call":
            arguments = item["arguments"]
        case "custom_tool_call":
            arguments = custom_arguments(item["input"])
        case _:
            parts = all_placed(restored_parts(item["output"]), f"{path}.output", is_question=False)
            name, call = item.get("name"), item.get("call_id")
            return Message("tool", joined(parts), name, call_id=call, parts=mixed(parts))
    name = flat_name(item.get("namespace"), item["name"])
    return Message("assistant", calls=(ToolCall(item["call_id"], name, arguments),))


def _join(parts: list[Json]) -> str:
    return "\n".join(part["text"] for part in parts)
