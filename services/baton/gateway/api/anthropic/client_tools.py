"""The tools that Anthropic defines and the client runs. A request names one and gives no schema.

Each is one flat object, which every format of calls can write. Receipts depend on these words.
"""

import re
from functools import lru_cache
from typing import Any

from baton.gateway.request import Tool

_TYPE = re.compile(r"(bash|text_editor|memory|wait)_(\d{8})")
_LAST_WITH_UNDO, _LAST_WITH_NEW_STR = "20250124", "20250429"  # versions of the text editor
_COMPUTER = re.compile(r"computer_(\d{8})")
_FIRST_WITH_SCROLL, _FIRST_WITH_ZOOM = "20250124", "20251124"


def is_computer(kind: str) -> bool:
    return bool(_COMPUTER.fullmatch(kind))


def computer_tool(kind: str, name: str, strict: bool, screen: tuple[int, int], zooms: bool) -> Tool:
    """`screen` is a width and a height, or zeros."""
    description = "Use a computer's mouse and keyboard, and take screenshots."
    if all(screen):
        description += " The screen is {} pixels wide and {} high.".format(*screen)
    version = kind.removeprefix("computer_")
    actions = ["screenshot", "cursor_position", "mouse_move", "left_click", "right_click", "middle_click"]
    actions += "double_click", "left_click_drag", "key", "type"
    properties = {
        "coordinate": _integers(2, "x and y, in pixels from the screen's left and top edges"),
        "text": _string("For type: the text. For key: a key or a combination, such as Return or ctrl+s"),
    }
    if version >= _FIRST_WITH_SCROLL:
        actions += "triple_click", "left_mouse_down", "left_mouse_up", "scroll", "hold_key", "wait"
        properties |= {
            "start_coordinate": _integers(2, "For left_click_drag: where it starts"),
            "scroll_direction": {"type": "string", "enum": ["up", "down", "left", "right"]},
            "scroll_amount": {"type": "integer", "description": "For scroll: the wheel's clicks"},
            "duration": {"type": "integer", "description": "For hold_key and wait: seconds"},
        }
    if zooms and version >= _FIRST_WITH_ZOOM:
        actions.append("zoom")
        properties["region"] = _integers(
            4, "For zoom: x and y of the top left corner, then of the bottom right"
        )
    properties = {"action": {"type": "string", "enum": actions}} | properties
    return Tool(
        name or "computer",
        description,
        {"type": "object", "properties": properties, "required": ["action"]},
        strict,
    )


def client_tool(kind: str, name: str, strict: bool) -> Tool | None:
    """A later version than those known is taken for the latest."""
    if not (match := _TYPE.fullmatch(kind)):
        return None
    return Tool(name or match[1], *_definition(match[1], match[2]), strict)


@lru_cache(maxsize=32)  # a few bytes of a request stand for a whole schema
def _definition(family: str, version: str) -> tuple[str, dict[str, Any]]:
    required = ["command"]
    if family == "bash":
        description, required = "Run a command in a bash session that keeps its state between calls.", []
        properties = {
            "command": _string("The command to run. Required, unless restarting"),
            "restart": {"type": "boolean", "description": "True starts a new session"},
        }
    elif family == "text_editor":
        description, required = "View, create and edit text files.", ["command", "path"]
        undo = ["undo_edit"] if version <= _LAST_WITH_UNDO else []
        properties = _editing(undo, "The file, or for view a directory too")
        if version <= _LAST_WITH_NEW_STR:
            del properties["insert_text"]
            properties["new_str"] = _string("For str_replace and insert: the new text")
    elif family == "memory":
        description = "Keep notes that outlast this conversation, as files under /memories. View it first."
        properties = _editing(["delete", "rename"], "For all but rename: a path that starts with /memories")
        properties["old_path"] = _string("For rename: the present path")
        properties["new_path"] = _string("For rename: the new path")
    else:
        description, required = "Wait until a tool call that is still running has its result.", []
        properties = {"timeout_seconds": {"type": "integer", "description": "The longest time to wait"}}
    return description, {"type": "object", "properties": properties, "required": required}


def _editing(more_commands: list[str], path: str) -> dict[str, dict[str, Any]]:
    return {
        "command": {"type": "string", "enum": ["view", "create", "str_replace", "insert", *more_commands]},
        "path": _string(path),
        "view_range": _integers(2, "For view, optional: the first and last line, from 1; -1 is the end"),
        "file_text": _string("For create: the whole content"),
        "old_str": _string("For str_replace: the exact text to replace, which must occur once"),
        "new_str": _string("For str_replace: the new text"),
        "insert_line": {"type": "integer", "description": "For insert: the line to follow; 0 is the start"},
        "insert_text": _string("For insert: the new text"),
    }


def _integers(count: int, description: str) -> dict[str, Any]:
    sizes = {"minItems": count, "maxItems": count}
    return {"type": "array", "items": {"type": "integer"}, **sizes, "description": description}


def _string(description: str) -> dict[str, Any]:
    return {"type": "string", "description": description}
