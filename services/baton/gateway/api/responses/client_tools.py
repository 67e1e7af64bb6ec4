"""The tools that OpenAI defines and the client runs. To the model each is a function named after its type.

Its call is an item of a type of its own, which holds the arguments as an object. Receipts depend on the
descriptions.
"""

from typing import Any

import orjson

from baton.gateway.api.responses.computer_tool import COMPUTER, PREVIEW, computer_function
from baton.gateway.json_body import Json
from baton.gateway.request import Tool

# For each type of tool: the prefix of its calls' ids, and their field for the arguments. A computer's
# arguments are fields of the call itself.
CLIENT_TOOLS = {
    "apply_patch": ("apc", "operation"),
    COMPUTER: ("cu", ""),
    PREVIEW: ("cu", ""),
    "local_shell": ("lsh", "action"),
    "shell": ("sh", "action"),
    "tool_search": ("tsc", "arguments"),
}

_STRING = {"type": "string"}
_STRINGS = {"type": "array", "items": _STRING, "minItems": 1}
_COUNT = {"type": "integer", "minimum": 0, "maximum": 10**9}
_DIFF = (
    "For create_file, the file's lines, each after a +. For update_file, hunks that open with a line @@, "
    "whose lines start with a space (kept), - (removed) or + (added). For delete_file, empty."
)


def name_of(kind: str) -> str:
    """The function's, from which its calls have their type."""
    return COMPUTER if kind.startswith(COMPUTER) else kind


def as_function(tool: Json) -> Tool:
    """`tool` is as a response echoes it. It is strict, since a call's item has room for nothing else."""
    properties: dict[str, Any]
    match kind := tool["type"]:
        case "apply_patch":
            description, required = "Create, update or delete one file.", ["type", "path", "diff"]
            properties = {
                "type": _STRING | {"enum": ["create_file", "update_file", "delete_file"]},
                "path": _STRING,
                "diff": _STRING | {"description": _DIFF},
            }
        case "computer" | "computer_use_preview":
            return computer_function(tool)
        case "local_shell":
            description, required = "Run a program. `command` is its name and its arguments.", ["command"]
            properties = {
                "command": _STRINGS,
                "working_directory": _STRING,
                "env": {"type": "object", "additionalProperties": _STRING},
                "timeout_ms": _COUNT,
                "user": _STRING,
            }
        case "shell":
            description, required = "Run shell commands, in order.", ["commands"]
            for skill in tool["environment"].get("skills", ()):
                description += f"\nThe skill {skill['name']} is in {skill['path']}: {skill['description']}"
            properties = {"commands": _STRINGS, "timeout_ms": _COUNT, "max_output_length": _COUNT}
        case _:
            query = {"type": "object", "properties": {"query": _STRING}, "required": ["query"]}
            return Tool(kind, tool["description"] or "Find more tools.", tool["parameters"] or query)
    return Tool(
        kind, description, {"type": "object", "properties": properties, "required": required}, strict=True
    )


def call_fields(kind: str, arguments: str) -> Json | None:
    """The fields of a call's item. None if it was cut short: half a command or patch must never be run."""
    try:
        values = orjson.loads(arguments)
    except orjson.JSONDecodeError:
        return None
    if not isinstance(values, dict):
        return None
    if name_of(kind) == COMPUTER:
        field = "actions" if kind == COMPUTER else "action"
        return {field: values[field], "pending_safety_checks": []} if field in values else None
    if kind == "local_shell":
        values = {"env": {}} | values | {"type": "exec"}
    elif kind == "apply_patch" and values.get("type") == "delete_file":
        values.pop("diff", None)
    return {CLIENT_TOOLS[kind][1]: values} | ({"execution": "client"} if kind == "tool_search" else {})


def call_arguments(kind: str, item: Json) -> Json | None:
    """The other way: an earlier call as the model would have written it."""
    if kind not in CLIENT_TOOLS or not isinstance(given := item.get(CLIENT_TOOLS[kind][1]), dict):
        return None
    values = {key: value for key, value in given.items() if value is not None}
    if kind == "local_shell":
        return {key: value for key, value in values.items() if key != "type" and value != {}}
    return values | {"diff": values.get("diff", "")} if kind == "apply_patch" else values
