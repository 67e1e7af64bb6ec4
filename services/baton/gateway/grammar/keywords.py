"""Rules for a Python call's keyword arguments. A value is written as in Python, as in JSON, or in a mix."""

import re
from collections.abc import Iterable, Iterator
from typing import Any

from baton.gateway.chat.tools.syntax import KEYWORD
from baton.gateway.grammar.rules import either, literal
from baton.gateway.grammar.schema.clean import CleanSchema
from baton.gateway.grammar.schema.logic import Clause
from baton.gateway.grammar.schema.members import Punctuation
from baton.gateway.grammar.schema.scalars import Lexicon
from baton.gateway.grammar.schema.shapes import ObjectShape, Schemas
from baton.gateway.grammar.schema.strings import PythonStrings, StringTerminals
from baton.gateway.grammar.schema.values import SPACE, ValueAlternatives, ValueRules


def python_words(scalars: Iterable[Any]) -> list[str]:
    """Those of `True`, `False` and `None` that are among them."""
    return [literal(repr(each)) for each in scalars if each is None or isinstance(each, bool)]


class KeywordValueRules(ValueRules):
    def __init__(self, lexicon: Lexicon, schema: CleanSchema) -> None:
        super().__init__(lexicon, schema, ordered=False)
        self._spellings = [PythonStrings(lexicon.rules, quote) for quote in "'\""]

    def call(self, clause: Clause) -> str:
        """The arguments in their parentheses. A key that is no keyword is quoted, so all can be written."""
        rules, lexicon = self._rules, self._lexicon
        equals = rules.terminal('" "? "=" " "?')

        def member(key: str, name: str | None, schemas: Schemas) -> str:
            if name is None:
                quoted = lexicon.quoted(rf'{key} & /[^"\\\x00-\x1f]*/')
                key = f"({rules.terminal(f'{key} & /{KEYWORD}/')} | {quoted})"
            elif not re.fullmatch(KEYWORD, name):
                key = self._word(name)
            return f"{key} {equals} {self.rule(schemas)}"

        opening, closing = rules.terminal(f'"(" {SPACE}'), rules.terminal(f'{SPACE} ")"')
        marks = Punctuation(opening, self._syntax.object.separator, closing)
        return self.members(clause, marks, lexicon.bare, member)

    def object(self, clause: Clause) -> str:
        def member(key: str, name: str | None, schemas: Schemas) -> str:
            return f"{key if name is None else self._word(name)} {self._syntax.colon} {self.rule(schemas)}"

        return self.members(clause, self._syntax.object, self._spellings[0], member)

    def _unlisted(
        self, clause: Clause, shape: ObjectShape, strings: StringTerminals
    ) -> Iterator[tuple[str, Schemas]]:
        """In Python's spelling, a key comes with its quotes, of either kind."""
        if not isinstance(strings, PythonStrings):
            yield from super()._unlisted(clause, shape, strings)
            return
        for spelling in self._spellings:
            for key, schemas in super()._unlisted(clause, shape, spelling):
                yield spelling.quoted(key), schemas

    def _scalar_ways(self, options: ValueAlternatives) -> Iterator[str]:
        if others := [each for each in options.listed if not isinstance(each, str)]:
            yield self._rules.terminal(either([self._scalars.listed(others), *python_words(others)]))
        yield from options.numbers
        for spelling in self._spellings:
            if text := self.texts(options.schemas, spelling):
                yield spelling.quoted(text)

    def _one_value(self, scalar: Any) -> str:
        if isinstance(scalar, str):
            return self._word(scalar)
        return self._rules.terminal(either([super()._one_value(scalar), *python_words([scalar])]))

    def _word(self, text: str) -> str:
        ways = (each.quoted(self._lexicon.words([text], each)) for each in self._spellings)
        return self._rules.terminal(either(ways))
