"""Makes flags from a settings class, and settings from flags and variables. A flag beats its variable."""

import argparse
import difflib
from collections.abc import Collection, Mapping
from contextlib import suppress
from typing import Any, NoReturn, TypeVar, get_args, get_origin

from pydantic import ValidationError

from baton.cli.config.settings import Settings, variable

S = TypeVar("S", bound=Settings)


class UsageError(Exception):
    """A wrong flag, variable or file of settings. The text is for the user."""


class FlagParser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        raise UsageError(f"{message}. See `{self.prog} --help`.")

    def print_help(self, file: Any = None) -> None:
        with suppress(OSError):  # as argparse itself does, but not in Python 3.11.2
            super().print_help(file)


def flag(field: str) -> str:
    return "--" + field.replace("_", "-")


def values_in(annotation: object) -> list[object]:
    """The types and literal values that an annotation is made of."""
    return [value for inner in get_args(annotation) for value in values_in(inner)] or [annotation]


def add_flags(parser: FlagParser, kind: type[Settings], repeated: Collection[str] = ()) -> None:
    """One flag a field. Values stay text here: pydantic checks them, wherever they came from."""
    for name, field in sorted(kind.model_fields.items()):
        if field.annotation is bool:
            parser.add_argument(flag(name), action="store_true", default=None, help=field.description)
            continue
        says_default = not field.default or "(default: " in str(field.description)
        choices = [value for value in values_in(field.annotation) if isinstance(value, str)]
        parser.add_argument(
            flag(name),
            action="append" if name in repeated or get_origin(field.annotation) is list else "store",
            metavar=field.title or "|".join(choices) or name.rpartition("_")[2].upper(),
            help=field.description if says_default else f"{field.description} (default: {field.default})",
        )


def refuse_unknown(words: list[str], kind: type[Settings], command: str) -> NoReturn:
    """Names the first unknown flag but not what follows it, which may be a key."""
    name = next((word.partition("=")[0] for word in words if word.startswith("-")), None)
    if name is None:
        advice = " Name the models together, with no flag between them." if command == "serve" else ""
        raise UsageError(f"too many arguments.{advice} See `baton {command} --help`.")
    close = difflib.get_close_matches(name, [flag(field) for field in kind.model_fields], n=1, cutoff=0.75)
    advice = f"Did you mean {close[0]}?" if close else f"See `baton {command} --help`."
    raise UsageError(f"`baton {command}` has no flag {name}. {advice}")


def read_settings(
    kind: type[S], arguments: Mapping[str, Any], filed: Mapping[str, tuple[Any, str]] | None = None
) -> S:
    """`filed` holds values to use in place of variables, each with where a file gives it, if one does."""
    filed = filed or {}
    given = {name: arguments[name] for name in kind.model_fields if arguments.get(name) is not None}
    try:
        return kind(**{name: value for name, (value, _) in filed.items()} | given)
    except ValidationError as error:
        problem = error.errors()[0]
        field = str(problem["loc"][0])
        given_as = flag(field) if field in given or field in filed else variable(field)
        value = f" {problem['input']!r}"
        if field not in given and field in filed and (source := filed[field][1]):
            given_as = f"{source}: `{field}`"
            # A table or a list may have swallowed the lines below it, secrets included.
            value = f" ={value[:200]}" if isinstance(problem["input"], str | int | float) else ""
        if inner := [part for part in problem["loc"][1:] if isinstance(part, str)]:
            value = f", in `{'.'.join(inner)[:100]}`"
        reason = problem["msg"].removeprefix("Value error, ")
        raise UsageError(
            f"{given_as}{value if kind.model_fields[field].repr else ''}: {reason[0].lower()}{reason[1:]}."
        ) from None
