"""A tool's schema as a rule for its arguments: a JSON object, or an element for each."""

import json
from dataclasses import dataclass
from decimal import Decimal
from typing import Any

from baton.gateway.grammars.members import Punctuation
from baton.gateway.grammars.probe import NO_TEXT
from baton.gateway.grammars.rules import TEXT, TooComplex, Unenforceable, either, literal
from baton.gateway.grammars.scalars import Lexicon
from baton.gateway.grammars.schema import Schema
from baton.gateway.grammars.shapes import Schemas
from baton.gateway.grammars.values import Values
from baton.gateway.tools.arguments import Kind
from baton.gateway.tools.formats import END_FUNCTION, END_PARAMETER, PARAMETER

ANY_OBJECT = '{"type": "object"}'

_OBJECT = {"type": ["object"]}


@dataclass(frozen=True)
class Arguments:
    rule: str
    kinds: dict[str, Kind]
    loose: bool


def read_json(text: str) -> Any:
    """With every number exactly as it is written."""
    return json.loads(text, parse_float=Decimal)


def tool_arguments(lexicon: Lexicon, text: str, strict: bool, elements: bool) -> Arguments:
    """Unless `strict`, a property that cannot be enforced takes any value. The others are not freed."""
    given = read_json(text) or {"properties": {}}
    try:
        return _arguments(lexicon, Schema(given, not strict), elements)
    except (Unenforceable, RecursionError) as error:
        if strict or (isinstance(error, TooComplex) and not lexicon.frugal):
            raise
    try:
        schema = Schema(given, True)
        for part in (schema.root, *schema.definitions):
            if isinstance(part, dict) and "properties" in part and _is_outermost(schema, part):
                for name in part["properties"]:
                    if not _is_sound(
                        lexicon, schema, part["properties"][name], name in part.get("required", ())
                    ):
                        part["properties"][name] = True
        return _arguments(lexicon, schema, elements)
    except (Unenforceable, RecursionError):
        return _arguments(lexicon, Schema(read_json(ANY_OBJECT), True), elements)


def _is_outermost(schema: Schema, part: dict[str, Any]) -> bool:
    root = schema.root
    return part is root or (isinstance(root, dict) and "$ref" in root and part is schema.target(root["$ref"]))


def _is_sound(lexicon: Lexicon, schema: Schema, value: Any, required: bool) -> bool:
    values = Values(lexicon, schema, ordered=False)
    try:
        if not values.possible((value,)):
            return not required
        values.rule((value,))
        values.finish()
    except (Unenforceable, RecursionError):
        return False
    return True


def _arguments(lexicon: Lexicon, schema: Schema, elements: bool) -> Arguments:
    values = Values(lexicon, schema, ordered=False)
    clauses = [
        each for each in values.options((schema.root, _OBJECT)).objects if values.can_finish(each, True)
    ]
    if not clauses:
        raise Unenforceable(f"{NO_TEXT}: it must allow some object")
    writer = _Elements(lexicon, values)
    if elements:
        marks = Punctuation("", "", literal(END_FUNCTION))
        for clause in clauses:  # first, as a name's kind must be the same in every clause
            values.members(clause, True, marks, lexicon.bare, writer.note)
        ways = [values.members(clause, True, marks, lexicon.bare, writer.write) for clause in clauses]
    else:
        ways = [values.object(clause, closed=True) for clause in clauses]
    values.finish()
    return Arguments(lexicon.rules.rule(either(ways)), writer.kinds, values.loose)


class _Elements:
    """A value that can only be a string, or null, is written bare. Any other is written in JSON."""

    def __init__(self, lexicon: Lexicon, values: Values) -> None:
        self._lexicon, self._values = lexicon, values
        self.kinds: dict[str, Kind] = {}

    def note(self, key: str, name: str | None, schemas: Schemas) -> str:
        if name is not None:
            options = self._values.options(schemas)
            others = [each for each in options.listed if not isinstance(each, str)]
            is_json = (
                options.numbers or options.arrays or options.objects or any(o is not None for o in others)
            )
            kind: Kind = "json" if is_json else "nullable" if others else "text"
            self.kinds[name] = max(kind, self.kinds.get(name, kind), key=("text", "nullable", "json").index)
        return self._lexicon.rules.terminal(key)

    def write(self, key: str, name: str | None, schemas: Schemas) -> str | None:
        lexicon, values, end = self._lexicon, self._values, literal(END_PARAMETER)
        if name is not None and set(name) & set(">\n"):
            raise Unenforceable(
                f"this model writes arguments as tags, and no tag can have the name {name[:80]!r}"
            )
        before, after = map(literal, PARAMETER.split("KEY"))
        key = key if name is not None else rf"{key} & /[^>\n]{{1,64}}/"
        tag = lexicon.rules.terminal(f"{before} ({key}) {after}")
        if name is not None and self.kinds[name] == "json":
            return f"{tag} {values.rule(schemas)} {end}"
        ways = [text] if (text := values.texts(schemas, lexicon.bare)) else []
        ways += ['"null"'] * (name is not None and None in values.options(schemas).listed)
        if not ways:
            return None
        if text != lexicon.bare.anything:  # or its end could come too soon, and be taken for text
            ways = [f"({either(ways)}) & ~({TEXT} {literal(END_PARAMETER[:-1])} {TEXT})"]
        return f"{tag} {lexicon.rules.shortest(f'({either(ways)}) {end}')}"
