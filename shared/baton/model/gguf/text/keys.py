"""Typed reads of a GGUF's metadata. A value of the wrong type raises `BadField`, which names its key."""

from collections.abc import Mapping
from typing import Any, TypeVar

from baton.model.fields import BadField

Metadata = Mapping[str, Any]
Value = TypeVar("Value", str, bool, int, float)

PREFIX = "tokenizer.ggml."
_EXPECTED = {str: "text", bool: "true or false", int: "a whole number", float: "a number"}


def read_value(metadata: Metadata, key: str, kind: type[Value]) -> Value | None:
    """None if the key is absent."""
    value: Value | None = metadata.get(key)
    if value is not None:
        _check(key, value, kind)
    return value


def read_flag(metadata: Metadata, key: str, default: bool) -> bool:
    value = read_value(metadata, key, bool)
    return default if value is None else value


def read_list(metadata: Metadata, key: str, kind: type[Value]) -> list[Value] | None:
    """None if the key is absent."""
    values = metadata.get(key)
    if values is None:
        return None
    if not isinstance(values, list):
        raise BadField.wrong(key, values, "an array")
    if not set(map(type, values)) <= _types(kind) or (kind is str and not _is_unicode("".join(values))):
        for index, value in enumerate(values):
            _check(f"{key}[{index}]", value, kind)
    return values


def _check(key: str, value: object, kind: type) -> None:
    if isinstance(value, bytes) or (isinstance(value, str) and not _is_unicode(value)):
        raise BadField.wrong(key, value, "valid UTF-8" if kind is str else _EXPECTED[kind])
    if type(value) not in _types(kind):
        raise BadField.wrong(key, value, _EXPECTED[kind])


def _types(kind: type) -> set[type]:
    return {int, float} if kind is float else {kind}


def _is_unicode(text: str) -> bool:
    """Bytes that are not UTF-8 may have been read as lone surrogates."""
    try:
        text.encode()
    except UnicodeEncodeError:
        return False
    return True
