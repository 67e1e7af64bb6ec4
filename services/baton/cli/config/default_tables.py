"""The configuration file's tables of defaults: the server's, a model's and an alias's."""

import json
import re
from collections.abc import Iterable, Mapping
from difflib import get_close_matches

from pydantic import ValidationError
from pydantic_core import to_jsonable_python

from baton.cli.config.flags import UsageError
from baton.protocol.defaults import RequestDefaults

MOST_KIB = 96  # as JSON. They reach the gateway in variables, of which Linux lets one hold 128 KiB

KEYS = tuple(RequestDefaults.model_fields)
# What other programs and dialects call them.
OTHER_NAMES = {
    **dict.fromkeys(("system_prompt", "instructions", "prompt"), "system"),
    **dict.fromkeys(("num_predict", "n_predict", "length", "max_new_tokens"), "max_tokens"),
    **dict.fromkeys(("think", "enable_thinking", "reasoning"), "thinking"),
    **dict.fromkeys(("stop_sequences", "stop_strings"), "stop"),
    "effort": "reasoning_effort",
    "repeat_penalty": "repetition_penalty",
    "repeat_last_n": "penalty_window",
    "temp": "temperature",
}


def read_defaults(table: object, source: str, header: str) -> RequestDefaults:
    """`header` is what stands between the table's brackets."""
    if not isinstance(table, dict):
        raise UsageError(f"{source}: the defaults need a line [{header}], and under it their settings.")
    values: dict[str, object] = {}
    for number, (key, value) in enumerate(table.items(), 1):
        if (name := key.replace("-", "_")) not in KEYS:
            raise UsageError(f"{source}, [{header}]: {_unknown(name, number, value)}")
        if name in values:
            raise UsageError(f"{source}, [{header}]: `{name}` is given twice, in two spellings.")
        values[name] = value
    try:
        return RequestDefaults.model_validate(values)
    except ValidationError as error:
        problem = error.errors()[0]
        name, reason = str(problem["loc"][0]), problem["msg"].removeprefix("Value error, ").lower()
        advice = " A level goes in `reasoning_effort`." * (name == "thinking")
        shown = repr(values[name])[:200]
        raise UsageError(
            f"{source}, [{header}]: `{name}` = {shown}: {reason.replace('tuple', 'list')}.{advice}"
        ) from None


def read_alias_tables(tables: object, source: str, header: str) -> dict[str, RequestDefaults]:
    if not isinstance(tables, dict) or not all(isinstance(table, dict) for table in tables.values()):
        raise UsageError(
            f"{source}: an alias with defaults needs a line [{header}.NAME], and under it those."
        )
    for name in tables:
        if not (name.strip() and name.isprintable()):
            raise UsageError(f"{source}: the name of an alias in [{header}] must be one line of text.")
    return {name: read_defaults(table, source, f"{header}.{_quoted(name)}") for name, table in tables.items()}


def check_size(tables: Iterable[Mapping[str, object]], source: str) -> None:
    """`tables` hold settings of any kind."""
    defaults = [value for table in tables for name, value in table.items() if name.endswith("defaults")]
    if (size := len(json.dumps(defaults, default=to_jsonable_python))) > MOST_KIB * 1024:
        raise UsageError(
            f"{source}: the defaults take {size // 1024} KiB as JSON, and the limit for all together is "
            f"{MOST_KIB} KiB. Shorten the system prompts."
        )


def _quoted(key: str) -> str:
    return key if re.fullmatch(r"[A-Za-z0-9_-]+", key) else f'"{key}"'


def _unknown(name: str, number: int, value: object) -> str:
    """A key is repeated only where it reads as words, since it may be a secret in the wrong place."""
    if isinstance(value, dict):
        return "it holds another table. Put a name that has a dot in quotes, and defaults right under it."
    named = f"`{name}`" if re.fullmatch(r"[A-Za-z_]{1,24}", name) else f"key number {number}"
    if close := OTHER_NAMES.get(name) or next(iter(get_close_matches(name.lower(), KEYS, 1, 0.8)), None):
        return f"{named} is not a default. Did you mean `{close}`?"
    return (
        f"{named} is not a default. Other settings go above this table. The defaults are {', '.join(KEYS)}."
    )
