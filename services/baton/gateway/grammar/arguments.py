"""A tool's schema as a rule for its arguments: an object, in JSON or with fences, keywords, or elements."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from baton.gateway.chat.tools.arguments import ArgumentKind
from baton.gateway.chat.tools.syntax import ElementSyntax, ToolFormat
from baton.gateway.grammar.fenced import FencedValueRules
from baton.gateway.grammar.keywords import KeywordValueRules, python_words
from baton.gateway.grammar.patterns import PatternRules
from baton.gateway.grammar.probe import NO_TEXT
from baton.gateway.grammar.rules import TEXT, TooComplex, Unenforceable, either
from baton.gateway.grammar.schema.clean import Clean, CleanSchema, read_json
from baton.gateway.grammar.schema.logic import Clause
from baton.gateway.grammar.schema.members import Punctuation
from baton.gateway.grammar.schema.scalars import Lexicon
from baton.gateway.grammar.schema.shapes import ObjectShape, Schemas
from baton.gateway.grammar.schema.values import ValueAlternatives, ValueRules
from baton.gateway.grammar.spec import ANY_OBJECT

_OBJECT = {"type": ["object"]}
_KINDS: tuple[ArgumentKind, ...] = ("any", "text", "nullable", "json")  # each outranks those before it


@dataclass(frozen=True)
class ArgumentsRule:
    rule: str
    kinds: dict[str, ArgumentKind]
    loose: bool


def tool_arguments(
    lexicon: Lexicon, text: str, strict: bool, form: ToolFormat, tokens: Mapping[str, int]
) -> ArgumentsRule:
    """Unless `strict`, a property that cannot be enforced takes any value. The others are not freed."""
    given = read_json(text) or {"properties": {}}
    try:
        schema = CleanSchema(given, not strict)
        arguments = _arguments(lexicon, schema, form, tokens)
        if strict and arguments.loose:
            schema.validator(schema.root)  # it must not fail only when a call is written
        return arguments
    except Unenforceable as error:
        if strict or isinstance(error, TooComplex):
            raise
    try:
        schema = CleanSchema(given, True)
        _repair(lexicon, schema)
        return _arguments(lexicon, schema, form, tokens)
    except Unenforceable:
        return _arguments(lexicon, CleanSchema(read_json(ANY_OBJECT), True), form, tokens)


def _repair(lexicon: Lexicon, schema: CleanSchema) -> None:
    """Frees the innermost properties that keep `schema` from being enforced, so that the rest still is."""
    seen: set[int] = set()

    def is_sound(value: Clean, required: bool) -> bool:
        try:
            return ValueRules(lexicon, schema, ordered=False).whole((value,)) is not None or not required
        except Unenforceable:
            return False

    def mend(value: Clean) -> None:
        parts = [part for part, _ in schema.in_place(value) if id(part) not in seen]
        seen.update(map(id, parts))
        required = dict.fromkeys(name for part in parts for name in part.get("required", ()))
        for part in parts:
            mend(part.get("items", True))
            properties = part.get("properties", {})
            for name, each in properties.items():
                if not is_sound(each, name in required):
                    mend(each)
                    properties[name] = each if is_sound(each, name in required) else True
            if part.get("additionalProperties") is False:
                part["properties"] = dict.fromkeys(part.get("required", ()), True) | properties

    mend(schema.root)


def _arguments(
    lexicon: Lexicon, schema: CleanSchema, form: ToolFormat, tokens: Mapping[str, int]
) -> ArgumentsRule:
    patterns, parts = PatternRules(lexicon.rules, tokens, apart=True), schema.in_place(schema.root)
    if form.fence:
        values: ValueRules = FencedValueRules(lexicon, schema, patterns, form.fence)
    elif form.keywords:
        values = KeywordValueRules(lexicon, schema)
    else:
        values = ValueRules(lexicon, schema, ordered=False)
    clauses = values.options((schema.root, _OBJECT)).objects
    if any("properties" in part for part, is_condition in parts if not is_condition):
        names = [name for part, _ in parts for name in part.get("properties", ())]
        clauses = [_closed(clause, names) for clause in clauses]
    if not (clauses := list(filter(values.can_finish, clauses))):
        raise Unenforceable(f"{NO_TEXT}: it must allow some object")
    kinds: dict[str, ArgumentKind] = {}
    if form.elements:
        writer = _Elements(lexicon, values, form.elements, patterns)
        marks, kinds = Punctuation("", "", patterns.marker(form.elements.end)), writer.kinds
        for clause in clauses:  # first, as a name's kind must be the same in every clause
            values.members(clause, marks, lexicon.bare, writer.note)
        ways = [values.members(clause, marks, lexicon.bare, writer.write) for clause in clauses]
    else:
        ways = list(map(values.call if isinstance(values, KeywordValueRules) else values.object, clauses))
    values.finish()
    return ArgumentsRule(lexicon.rules.rule(either(ways)), kinds, values.loose)


def _closed(clause: Clause, names: Sequence[str]) -> Clause:
    """A tool that lists its properties and says nothing of others takes no others."""
    shape = ObjectShape(clause, names)
    closing = {"properties": dict.fromkeys(shape.names, True), "additionalProperties": False}
    return clause if shape.speaks_of_others else (*clause, closing)


class _Elements:
    """A value that can only be a string or null is written bare, and one of another type in JSON."""

    def __init__(
        self, lexicon: Lexicon, values: ValueRules, syntax: ElementSyntax, patterns: PatternRules
    ) -> None:
        self._lexicon, self._values, self._syntax, self._patterns = lexicon, values, syntax, patterns
        self.kinds: dict[str, ArgumentKind] = {}

    def note(self, key: str, name: str | None, schemas: Schemas) -> str:
        if name is not None:
            options = self._values.options(schemas)
            kind = _other_kind(options) if options.schemas else "any"
            self.kinds[name] = max(kind, self.kinds.get(name, "any"), key=_KINDS.index)
        return self._lexicon.rules.terminal(key)

    def write(self, key: str, name: str | None, schemas: Schemas) -> str | None:
        syntax, values, patterns = self._syntax, self._values, self._patterns
        if name is not None and set(name) & set(">\n"):
            return None  # no tag can have that name
        key = key if name is not None else rf"{key} & /[^>\n]{{1,64}}/"
        tag = patterns.around(syntax.tag, key)
        if syntax.json_tag:
            ways = [f"{tag} {text}"] if (text := self._bare(schemas, nullable=False)) else []
            if _other_kind(values.options(schemas)) != "text":
                ways.append(f"{patterns.around(syntax.json_tag, key)} {self._json(schemas)}")
            element = f"({either(ways)})"
        elif name is not None and self.kinds[name] == "any":
            element = f"{tag} {patterns.up_to(TEXT, syntax.closing)}"
        elif name is not None and self.kinds[name] == "json":
            element = f"{tag} {self._json(schemas)}"
        elif text := self._bare(schemas, nullable=name is not None):
            element = f"{tag} {text}"
        else:
            return None
        return f"{element} {patterns.pattern(syntax.gap)}" if syntax.gap else element

    def _json(self, schemas: Schemas) -> str:
        value = self._values.rule(schemas)
        if self._syntax.python_words and (words := python_words(self._values.options(schemas).listed)):
            value = f"({either([value, *words])})"
        return f"{value} {self._patterns.marker(self._syntax.closing)}"

    def _bare(self, schemas: Schemas, nullable: bool) -> str | None:
        bare, closing = self._lexicon.bare, self._syntax.closing
        ways = [text] if (text := self._values.texts(schemas, bare)) else []
        if nullable and None in self._values.options(schemas).listed:
            ways += ['"null"', *['"None"'] * self._syntax.python_words]
        if not ways:
            return None
        whole = either(ways) if text == bare.anything else self._patterns.without(either(ways), closing)
        return self._patterns.up_to(f"({whole})", closing)


def _other_kind(options: ValueAlternatives) -> ArgumentKind:
    """By what they allow besides strings."""
    others = [each for each in options.listed if not isinstance(each, str)]
    is_json = options.numbers or options.arrays or options.objects or any(o is not None for o in others)
    return "json" if is_json else "nullable" if others else "text"
