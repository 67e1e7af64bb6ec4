"""OpenAI's computer tool as a function, whose arguments are the fields of a `computer_call`.

Receipts depend on the description.
"""

from typing import Any

from baton.gateway.json_body import Json
from baton.gateway.request import Tool

COMPUTER, PREVIEW = "computer", "computer_use_preview"  # a call of the first has a list of actions

_INTEGER = {"type": "integer"}
_POINT = {"x": _INTEGER, "y": _INTEGER}
_ACTIONS: dict[str, Json] = {
    "screenshot": {},
    "click": {"button": {"type": "string", "enum": ["left", "right", "wheel", "back", "forward"]}, **_POINT},
    "double_click": _POINT,
    "move": _POINT,
    "drag": {
        "path": {
            "type": "array",
            "items": {"type": "object", "properties": _POINT, "required": [*_POINT]},
            "minItems": 2,
        }
    },
    "scroll": {**_POINT, "scroll_x": _INTEGER, "scroll_y": _INTEGER},
    "keypress": {"keys": {"type": "array", "items": {"type": "string"}, "minItems": 1}},
    "type": {"text": {"type": "string"}},
    "wait": {},
}


def computer_function(tool: Json) -> Tool:
    """`tool` is as a response echoes it."""
    description = (
        "Use a computer's mouse and keyboard. The result is a screenshot. x and y are pixels from the "
        "screen's left and top edges."
    )
    if tool.get("display_width") and tool.get("display_height"):
        description += (
            f" The screen is {tool['display_width']} pixels wide and {tool['display_height']} high."
        )
    if tool.get("environment"):
        description += f" The environment is {tool['environment']}."
    action = {"anyOf": [_object({"type": {"const": name}} | fields) for name, fields in _ACTIONS.items()]}
    several = {"actions": {"type": "array", "items": action, "minItems": 1}}
    return Tool(
        COMPUTER, description, _object(several if tool["type"] == COMPUTER else {"action": action}), True
    )


def _object(properties: dict[str, Any]) -> Json:
    return {
        "type": "object",
        "properties": properties,
        "required": [*properties],
        "additionalProperties": False,
    }
