"""A model's JSON files, read field by field. Null means absent, and a wrong value is refused by name."""

import json
import reprlib
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Annotated, Any

from pydantic import BaseModel, BeforeValidator, ConfigDict, Field, ValidationError, model_validator

from baton.model.errors import ModelError
from baton.protocol.errors import SetupError
from baton.text.decoding import decode_text

_EXPECTED = {
    "bool_type": "true or false",
    "int_type": "a whole number",
    "dict_type": "an object",
    "model_type": "an object",
}


def read_object(path: Path) -> dict[str, Any]:
    return parse_object(read_bytes(path), path)


def read_bytes(path: Path) -> bytes:
    try:
        return path.read_bytes()
    except OSError as error:
        raise ModelError(f"Cannot read {path}: {error.strerror}.") from error


def parse_json(data: bytes, path: Path | str) -> Any:
    """The JSON in a file: UTF-8, UTF-16 or UTF-32, with or without a byte-order mark."""
    try:
        return json.loads(decode_text(data, path))
    except SetupError as error:
        raise ModelError(str(error)) from None
    except (ValueError, RecursionError) as error:
        raise ModelError(f"{path} is not valid JSON: {error}.") from error


def parse_object(data: bytes, path: Path | str) -> dict[str, Any]:
    if not isinstance(value := parse_json(data, path), dict):
        raise ModelError(f"{path} must hold a JSON object, not {reprlib.repr(value)}.")
    return value


def _whole(value: object) -> object:
    return int(value) if isinstance(value, float) and value.is_integer() else value


Integer = Annotated[int, BeforeValidator(_whole)]  # JSON does not tell 5.0 from 5
Whole = Annotated[Integer, Field(ge=0, lt=2**31)]
Count = Annotated[Whole, Field(ge=1)]
Positive = Annotated[float, Field(gt=0, lt=1e30)]


class JsonFields(BaseModel):
    """An object in one of a model's files. Types are strict, and keys that are not declared are kept."""

    model_config = ConfigDict(strict=True, frozen=True, extra="allow", defer_build=True)

    @model_validator(mode="before")
    @classmethod
    def _drop_nulls(cls, data: object) -> object:
        if not isinstance(data, dict):
            return data
        return {key: value for key, value in data.items() if value is not None}


class BadField(Exception):
    """Raised within `reading`, which adds the file's name."""

    @classmethod
    def wrong(cls, key: str, value: object, expected: str) -> "BadField":
        return cls(f"{key} is {'missing' if value is None else reprlib.repr(value)}; it must be {expected}.")

    @classmethod
    def unsupported(cls, key: str, value: object, advice: str) -> "BadField":
        return cls(f"{key} = {reprlib.repr(value)} is not supported. {advice}")


@contextmanager
def reading(where: str) -> Iterator[None]:
    """Turns a wrong field into a `ModelError` that names the file, the key and the value."""
    try:
        yield
    except BadField as error:
        raise ModelError(f"{where}: {error}") from None
    except ValidationError as error:
        first = error.errors()[0]
        key = ".".join(map(str, first["loc"]))
        if first["type"] == "missing":
            raise ModelError(f"{where}: {key} is missing.") from None
        expected = _EXPECTED.get(first["type"]) or first["msg"].removeprefix("Input should be ")
        raise ModelError(f"{where}: {BadField.wrong(key, first['input'], expected)}") from None
