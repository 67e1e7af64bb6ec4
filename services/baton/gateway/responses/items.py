"""Input items: from the many shapes that clients send to one that is stored, and from that to messages.

Output items have the stored shape already, so a conversation is a list of both.
"""

from collections.abc import Iterable
from dataclasses import replace
from typing import Annotated, Literal

from pydantic import Field, PlainValidator

from baton.gateway.errors import ApiError, quote
from baton.gateway.openai.replies import Json
from baton.gateway.request import Message, ToolCall
from baton.gateway.responses.toolbox import flat_name
from baton.gateway.tools.custom import custom_arguments
from baton.gateway.wire import Body, validate

TEXT_PARTS = ("input_text", "output_text", "text", "refusal", "summary_text", "reasoning_text")
# What a hosted tool did in an earlier turn, on another server. The reply that followed has its outcome.
HOSTED_ITEMS = (
    "code_interpreter_call",
    "file_search_call",
    "mcp_call",
    "mcp_list_tools",
    "tool_search_call",
    "tool_search_output",
    "web_search_call",
)


def _texts(value: object) -> list[str]:
    if isinstance(value, str):
        return [value]
    if not isinstance(value, list) or not all(isinstance(part, dict) for part in value):
        raise ValueError("Input should be a string or a list of text parts")
    texts = []
    for part in value:
        if (kind := part.get("type")) not in TEXT_PARTS:
            raise ValueError(
                f"Parts of type {quote(kind)} are not supported, since the model reads only text"
            )
        if not isinstance(text := part.get("refusal" if kind == "refusal" else "text"), str):
            raise ValueError("Each part should have a string in `text`")
        texts.append(text)
    return texts


Texts = Annotated[list[str], PlainValidator(_texts)]


def output_text(text: str) -> Json:
    return {"type": "output_text", "text": text, "annotations": [], "logprobs": []}


class Item(Body):
    id: str | None = None

    def fields(self) -> Json:
        return {}


class Reference(Item):
    id: str


class Said(Item):
    role: Literal["system", "developer", "user", "assistant"]
    content: Texts

    def fields(self) -> Json:
        own = self.role == "assistant"
        parts = [output_text(text) if own else {"type": "input_text", "text": text} for text in self.content]
        return {"role": self.role, "content": parts}


class Reasoning(Item):
    content: Texts = Field(default_factory=list)
    summary: Texts = Field(default_factory=list)

    def fields(self) -> Json:
        return {
            "content": [{"type": "reasoning_text", "text": text} for text in self.content],
            "summary": [{"type": "summary_text", "text": text} for text in self.summary],
        }


class Call(Item):
    call_id: str
    name: str
    namespace: str | None = None

    def fields(self) -> Json:
        return self.model_dump(include=set(type(self).model_fields) - {"id"}, exclude_none=True)


class FunctionCall(Call):
    arguments: str


class CustomCall(Call):
    input: str


class Result(Item):
    call_id: str
    output: Texts

    def fields(self) -> Json:
        return {"call_id": self.call_id, "output": "\n".join(self.output)}


SHAPES: dict[str, type[Item]] = {
    "message": Said,
    "reasoning": Reasoning,
    "function_call": FunctionCall,
    "custom_tool_call": CustomCall,
    "function_call_output": Result,
    "custom_tool_call_output": Result,
    "item_reference": Reference,
}


def read_items(given: str | list[object]) -> list[Json]:
    """An item's `id` is None unless the client gave one."""
    items = []
    for index, raw in enumerate([{"role": "user", "content": given}] if isinstance(given, str) else given):
        param = f"input[{index}]"
        if not isinstance(raw, dict):
            raise ApiError(f"`{param}` should be an object; got {quote(raw)}.", param=param)
        kind = raw.get("type") or ("item_reference" if raw.keys() <= {"id", "type"} else "message")
        if kind in HOSTED_ITEMS:
            continue
        if not isinstance(kind, str) or kind not in SHAPES:
            raise ApiError(
                f"`{param}` has the type {quote(kind)}, which is not supported. "
                f"The types are {', '.join(SHAPES)}.",
                param=f"{param}.type",
            )
        try:
            item = validate(raw, SHAPES[kind])
        except ApiError as error:  # its message opens with the field's name
            raise ApiError(f"`{param}.{str(error)[1:]}", param=f"{param}.{error.param}") from None
        items.append({"type": kind, "id": item.id, "status": "completed"} | item.fields())
    return items


def to_messages(instructions: str | None, items: Iterable[Json]) -> tuple[Message, ...]:
    """Reasoning, text and calls in a row are one turn, and so are system messages: templates want that."""
    groups = [[Message("system", instructions)]] if instructions else []
    names: dict[str | None, str] = {}  # of the tool, by call
    for item in items:
        message = _message(item)
        names.update((call.id, call.name) for call in message.calls)
        if message.role == "tool":
            message = replace(message, name=names.get(message.call_id))
        if groups and groups[-1][0].role == message.role and message.role in ("system", "assistant"):
            groups[-1].append(message)
        else:
            groups.append([message])
    return tuple(
        replace(
            group[0],
            content="\n\n".join(each.content for each in group if each.content),
            reasoning="\n\n".join(each.reasoning for each in group if each.reasoning),
            calls=tuple(call for each in group for call in each.calls),
        )
        for group in groups
    )


def _message(item: Json) -> Message:
    match item["type"]:
        case "message":
            return Message("system" if item["role"] == "developer" else item["role"], _join(item["content"]))
        case "reasoning":
            return Message("assistant", reasoning=_join(item["content"] or item["summary"]))
        case "function_call":
            arguments = item["arguments"]
        case "custom_tool_call":
            arguments = custom_arguments(item["input"])
        case _:
            return Message("tool", item["output"], call_id=item["call_id"])
    name = flat_name(item.get("namespace"), item["name"])
    return Message("assistant", calls=(ToolCall(item["call_id"], name, arguments),))


def _join(parts: list[Json]) -> str:
    return "\n".join(part["text"] for part in parts)
