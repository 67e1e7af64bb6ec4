"""The values that a Go template works on, how Go prints them, and the functions that Ollama provides."""

import json
import operator
import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from baton.gateway.chat.template import TemplateFailure
from baton.gateway.errors import quote

_ESCAPED = {ord(each): f"\\u{ord(each):04x}" for each in "<>&\u2028\u2029"}
_TYPESCRIPT = {
    **{name: name for name in ("string", "number", "boolean", "null")},
    "integer": "number",
    "array": "any[]",
    "object": "Record<string, any>",
}


@dataclass(frozen=True, slots=True)
class GoStruct:
    """Unlike a map, it refuses a field that it lacks. It prints as its JSON."""

    fields: Mapping[str, Any]
    json: Mapping[str, Any] | None = None  # in the order to be written; None: the fields


class JsonMap(dict[str, Any]):
    """A map that prints as JSON."""


@dataclass(frozen=True, slots=True)
class GoSlice:
    """A view, since templates slice all the messages once for each of them."""

    items: Sequence[Any]
    span: range
    show: "Callable[[GoSlice], str] | None" = None

    @classmethod
    def of(cls, items: Sequence[Any], show: "Callable[[GoSlice], str] | None" = None) -> "GoSlice":
        return cls(items, range(len(items)), show)

    def __len__(self) -> int:
        return len(self.span)

    def __iter__(self) -> Iterator[Any]:
        return map(self.items.__getitem__, self.span)


def field_of(value: Any, name: str) -> Any:
    if isinstance(value, GoStruct) and name in value.fields:
        return value.fields[name]
    if name == "String" and isinstance(value, GoStruct | GoSlice | JsonMap):
        return printed(value)
    if value is None or isinstance(value, dict):
        return value.get(name) if value else None
    raise TemplateFailure(f"it asks for the field {quote(name)} of a value that has none")


def printed(value: Any) -> str:
    """As Go's `%v`."""
    match value:
        case str():
            return value
        case None:
            return "<nil>"
        case GoSlice(show=show) if show:
            return show(value)
        case GoSlice() | list():
            return f"[{' '.join(map(printed, value))}]"
        case dict() if not isinstance(value, JsonMap):
            return f"map[{' '.join(f'{key}:{printed(value[key])}' for key in sorted(value))}]"
    return to_json(value)


def to_json(value: Any) -> str:
    """As Go writes it: no spaces, a map's keys sorted, and the signs of HTML escaped."""
    return json.dumps(_plain(value), ensure_ascii=False, separators=(",", ":")).translate(_ESCAPED)


def _plain(value: Any) -> Any:
    match value:
        case GoStruct():
            return {
                key: _plain(each)
                for key, each in (value.fields if value.json is None else value.json).items()
            }
        case dict():
            return {key: _plain(value[key]) for key in sorted(value)}
        case GoSlice() | list():
            return list(map(_plain, value))
        case float() if value.is_integer() and abs(value) < 1e21:
            return int(value)
    return value


def _equal(first: Any, *others: Any) -> bool:
    return any(first == other for other in others)


def _length(value: Any) -> int:
    return len(value.encode() if isinstance(value, str) else value)


def _index(value: Any, *keys: Any) -> Any:
    for key in keys:
        if isinstance(value, dict):
            value = value.get(key)
        elif not 0 <= key < _length(value):
            raise TemplateFailure(f"the index {key} is out of range")
        elif isinstance(value, GoSlice):
            value = value.items[value.span[key]]
        else:
            value = (value.encode() if isinstance(value, str) else value)[key]
    return value


def _slice(value: Any, start: int = 0, end: int | None = None) -> Any:
    length = _length(value)
    if not 0 <= start <= (length if end is None else end) <= length:
        raise TemplateFailure(f"a slice from {start} to {length if end is None else end} is out of range")
    if isinstance(value, str):
        return value.encode()[start:end].decode(errors="replace")
    whole = value if isinstance(value, GoSlice) else GoSlice.of(value)
    return GoSlice(whole.items, whole.span[start:end], whole.show)


def _print(*values: Any) -> str:
    """A space parts two values if neither is a string."""
    spaced = (n > 0 and str not in (type(each), type(values[n - 1])) for n, each in enumerate(values))
    return "".join(" " * space + printed(each) for space, each in zip(spaced, values, strict=True))


def _printf(pattern: str, *values: Any) -> str:
    left = list(reversed(values))

    def filled(verb: re.Match[str]) -> str:
        if verb[0] == "%%":
            return "%"
        if verb[0] not in ("%s", "%v", "%d", "%t", "%q"):
            raise TemplateFailure(f"Baton's `printf` does not have {quote(verb[0])}")
        text = printed(left.pop())
        return json.dumps(text, ensure_ascii=False) if verb[0] == "%q" else text

    return re.sub(r"%[-+# .0-9]*.?", filled, pattern)


def typescript_type(kinds: Sequence[object]) -> str:
    """Of a schema's types."""
    return " | ".join(_TYPESCRIPT.get(str(kind), "any") for kind in kinds) or "any"


def _typescript_of(value: Any) -> Any:
    return value.fields.get("ToTypeScriptType", "any") if isinstance(value, GoStruct) else "any"


# `and` and `or` are the interpreter's, since they may leave operands unread.
FUNCTIONS: Mapping[str, Callable[..., Any]] = {
    "not": operator.not_,
    "eq": _equal,
    **{name: getattr(operator, name) for name in ("ne", "lt", "le", "gt", "ge")},
    "len": _length,
    "index": _index,
    "slice": _slice,
    "print": _print,
    "printf": _printf,
    "println": lambda *values: " ".join(map(printed, values)) + "\n",
    "json": to_json,
    "toTypeScriptType": _typescript_of,
}
