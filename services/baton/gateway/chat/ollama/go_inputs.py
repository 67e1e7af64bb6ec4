"""Messages and tools with the fields that Ollama gives them for a template."""

import json
from collections.abc import Mapping, Sequence
from typing import Any

from baton.gateway.chat.ollama.go_values import GoSlice, GoStruct, JsonMap, printed, to_json, typescript_type

Turn = Mapping[str, Any]  # as a Jinja template gets it

# Ollama writes a schema's keys in these orders, and drops any others. Here those follow.
_PARAMETER_KEYS = ("type", "$defs", "items", "required", "properties")
_PROPERTY_KEYS = ("anyOf", "type", "items", "description", "enum", "properties", "required")


def go_message(turn: Turn) -> GoStruct:
    calls = [
        GoStruct({"ID": call["id"], "Function": _call(index, call["function"])})
        for index, call in enumerate(turn.get("tool_calls", ()))
    ]
    fields = {
        "Role": turn["role"],
        "Content": turn["content"],
        "Thinking": turn.get("reasoning_content", ""),
        "Images": [],
        "ToolCalls": calls,
        "ToolName": turn.get("name", "") if turn["role"] == "tool" else "",
        "ToolCallID": turn.get("tool_call_id", ""),
    }
    return GoStruct(fields)


def _call(index: int, function: Mapping[str, Any]) -> GoStruct:
    given = function["arguments"]
    arguments = JsonMap(json.loads(given) if isinstance(given, str) else given)
    fields = {"Index": index, "Name": function["name"], "Arguments": arguments}
    return GoStruct(fields, {"name": function["name"], "arguments": arguments})


def go_tools(tools: Sequence[Mapping[str, Any]]) -> GoSlice:
    return GoSlice.of([_tool(tool["function"]) for tool in tools], to_json)


def _tool(given: Mapping[str, Any]) -> GoStruct:
    schema = {"type": "object", "properties": {}} | given["parameters"]
    written = _ordered(schema, _PARAMETER_KEYS) | {"properties": JsonMap(_properties(schema))}
    fields = {"Type": schema["type"], "Defs": schema.get("$defs"), "Items": schema.get("items")}
    fields |= {"Required": _listed(schema, "required"), "Properties": written["properties"]}
    named = {"Name": given["name"], "Description": given["description"]}
    named["Parameters"] = GoStruct(fields, written)
    function = GoStruct(named, {key.lower(): value for key, value in named.items()})
    return GoStruct(
        {"Type": "function", "Items": None, "Function": function}, {"type": "function", "function": function}
    )


def _properties(schema: Mapping[str, Any]) -> dict[str, GoStruct]:
    given = schema.get("properties")
    return {name: _property(each) for name, each in given.items()} if isinstance(given, dict) else {}


def _property(given: object) -> GoStruct:
    schema = given if isinstance(given, dict) else {}
    kinds = [kind] if isinstance(kind := schema.get("type"), str) else _listed(schema, "type")
    choices, inner = list(map(_property, _listed(schema, "anyOf"))), _properties(schema)
    fields = {
        "AnyOf": choices,
        "Type": GoSlice.of(kinds, _type_names),
        "Items": schema.get("items"),
        "Description": schema.get("description") or "",
        "Enum": _listed(schema, "enum"),
        "Properties": JsonMap(inner),
        "Required": _listed(schema, "required"),
        "ToTypeScriptType": " | ".join(each.fields["ToTypeScriptType"] for each in choices)
        or typescript_type(kinds),
    }
    nested = {"anyOf": choices, "properties": inner and GoStruct(inner)}  # a struct keeps the client's order
    return GoStruct(fields, _ordered(schema, _PROPERTY_KEYS) | {k: v for k, v in nested.items() if v})


def _type_names(kinds: GoSlice) -> str:
    return printed(list(kinds)) if len(kinds) > 1 else "".join(map(printed, kinds))


def _listed(schema: Mapping[str, Any], key: str) -> list[Any]:
    return value if isinstance(value := schema.get(key), list) else []


def _ordered(schema: Mapping[str, Any], first: Sequence[str]) -> dict[str, Any]:
    known = {key: schema[key] for key in first if schema.get(key) not in (None, "", [])}
    return known | {key: value for key, value in schema.items() if key not in first}
