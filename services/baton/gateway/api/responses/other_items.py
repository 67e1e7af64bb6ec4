"""Items of any type but messages, reasoning and functions: other tools' work, and types not yet known.

They are stored as they came, less any encoded file but a screenshot. A call that the client ran is a call to
the model too, and its output a result. Anything else is text.
"""

import json

from baton.gateway.api.common.content_parts import (
    ContentPart,
    field_lines,
    joined,
    mixed,
    outline,
    placed,
    without_binary,
)
from baton.gateway.api.responses.client_tools import call_arguments
from baton.gateway.api.responses.stored_images import screenshot_in
from baton.gateway.json_body import Json
from baton.gateway.request import Message, Role, ToolCall, left_out

# The work of a hosted tool. Where it holds nothing to read, the reply that followed stands for it.
HOSTED = (
    "code_interpreter_call",
    "file_search_call",
    "mcp_call",
    "mcp_list_tools",
    "tool_search_call",
    "tool_search_output",
    "web_search_call",
)
REPLIES = (*HOSTED, "mcp_approval_request", "program", "program_output")
_ENVELOPE = ("type", "id", "call_id", "status", "execution", "caller", "created_by", "pending_safety_checks")


def to_stored(kind: str, raw: Json) -> Json:
    if screenshot := screenshot_in(raw):  # it is too long to be searched for nothing
        raw = raw | {"output": raw["output"] | {"image_url": left_out("data")}}
    item: Json = without_binary({key: value for key, value in raw.items() if key != "type"}) | {"type": kind}
    if kind == "image_generation_call" and item.get("result"):
        item["result"] = left_out("image")
    if screenshot:
        item["output"]["image_url"] = screenshot if role_of(item) == "tool" else without_binary(screenshot)
    if kind == "local_shell_call_output":  # its `id` is its call's
        item["call_id"] = item.get("call_id") or item.get("id")
    return item


def role_of(item: Json) -> Role:
    kind = item["type"]
    if _is_answerable(item) and kind.endswith(("_call_output", "tool_search_output")):
        return "tool"
    if kind in REPLIES or kind.endswith(("_call", "_call_output")) or item.get("role") == "assistant":
        return "assistant"
    return "user"


def to_message(item: Json, path: str) -> Message | None:
    kind, role = item["type"], role_of(item)
    fields = {key: value for key, value in item.items() if key not in _ENVELOPE and value is not None}
    if role == "assistant" and kind.endswith("_call") and _is_answerable(item):
        name = kind.removesuffix("_call")
        arguments = json.dumps(call_arguments(name, item) or fields, ensure_ascii=False)
        return Message(role, calls=(ToolCall(item["call_id"], name, arguments),))
    if kind == "tool_search_output":  # the prompt lists their definitions
        fields["tools"] = [tool.get("name") for tool in item["tools"]]
    if role == "tool":
        output = fields.get("output")
        said = ContentPart(output) if isinstance(output, str) else field_lines(fields)
        parts = [placed(said, f"{path}.output")] if said.text else []
        if (status := item.get("status") or "completed") != "completed" or not parts:
            parts.insert(0, ContentPart(f"status: {status}"))
        seen = mixed(parts) if screenshot_in(item) else ()
        return Message(role, joined(parts), call_id=item["call_id"], parts=seen)
    # A query alone, as Codex keeps it, would only teach the model to pretend that it searches.
    if (kind in HOSTED and not field_lines(fields).text) or (
        kind == "web_search_call" and not item.get("results")
    ):
        return None
    text = outline(kind, fields | {"status": item.get("status")})
    return Message(role, text, quoted=((0, len(text)),) if role == "assistant" else ())


def _is_answerable(item: Json) -> bool:
    return isinstance(item.get("call_id"), str) and item.get("execution") != "server"
