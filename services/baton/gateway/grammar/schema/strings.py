"""Terminals for the inside of a string. In JSON each character may be written in any way that JSON allows."""

import json
from collections.abc import Iterator

from baton.gateway.grammar.rules import NOTHING, LarkRules, digits_between, either, literal, repeated
from baton.gateway.grammar.schema.pattern import (
    ANY,
    LAST,
    Alternation,
    CharacterClass,
    Concatenation,
    Lookahead,
    Node,
    Ranges,
    Repetition,
    merged,
    parse,
    within,
)

EMPTY = '""'

_SHORT = {'"': '"', "\\": r"\\", "/": r"\/", "\b": "b", "\f": "f", "\n": "n", "\r": "r", "\t": "t"}
_BARE = ((0x20, 0x21), (0x23, 0x5B), (0x5D, LAST))
_ASTRAL = 0x10000


class StringTerminals:
    """`escaped` is JSON's spelling. Otherwise a character is written as itself."""

    def __init__(self, rules: LarkRules, escaped: bool) -> None:
        self._rules, self._escaped = rules, escaped
        self._terminals: dict[CharacterClass | str, str] = {}
        self._patterns: dict[str, tuple[str, bool]] = {}
        self.simple: set[str] = set()  # the terminals of patterns that can plainly be matched
        self._exact = True  # of the pattern in hand
        self.character = self._one_of(ANY)
        self.anything = rules.terminal(f"{self.character}*")

    def word(self, text: str, brief: bool = False) -> str:
        """If `brief`, only in the two ways of `json.dumps`, which takes a quarter of the room."""
        if not self._escaped or not text:
            return literal(text)
        if brief:
            ways = (json.dumps(text, ensure_ascii=way)[1:-1] for way in (False, True))
            return f"({either(map(literal, ways))})"
        return " ".join(map(self._letter, text))

    def sized(self, least: int, most: int | None) -> str:
        return self._rules.terminal(repeated(self.character, least, most))

    def matching(self, pattern: str) -> tuple[str, bool]:
        """The strings in which `pattern` is found, and whether no others are among them."""
        if pattern not in self._patterns:
            node, self._exact = parse(pattern)[0], True
            options = [self._then(node, self.anything, True)]
            if not _anchored(node):
                options.append(f"{self.character}+ {self._then(node, self.anything, False)}")
            self._patterns[pattern] = self._rules.terminal(either(options)), self._exact
            if isinstance(node, Concatenation) and node.parts[:1] + node.parts[-1:] == ("^", "$"):
                self.simple.update([self._patterns[pattern][0]] * all(map(_is_simple, node.parts[1:-1])))
        return self._patterns[pattern]

    def _then(self, node: Node, rest: str, first: bool | None) -> str:
        """`node` and then `rest`, to the string's end. `first` says if it begins the string, where known."""
        terminal = self._rules.terminal
        match node:
            case "^":
                self._exact &= first is not None
                return NOTHING if first is False else rest
            case "$":
                return EMPTY if rest in (EMPTY, self.anything) else terminal(f"{rest} & {EMPTY}")
            case Lookahead(part, negated):
                exact, self._exact = self._exact, True
                ahead = self._then(part, self.anything, first)
                usable, self._exact = self._exact or not negated, self._exact and exact
                return terminal(f"{rest} & {'~' * negated}{ahead}") if usable else rest
            case Alternation(options) if _asserts(node):
                return terminal(either(self._then(each, rest, first) for each in options))
            case Repetition(part, least, 1) if _asserts(part):
                return terminal(either([self._then(part, rest, first), *[rest] * (not least)]))
            case Concatenation(parts) if _asserts(node):
                firsts = [first]
                for part in parts:
                    firsts.append(_first_after(part, firsts[-1]))
                for part, begins in reversed(list(zip(parts, firsts, strict=False))):
                    rest = self._then(part, rest, begins)
                return rest
        return terminal(f"{self._alone(node)} {rest}")

    def _alone(self, node: Node) -> str:
        """With no knowledge of what is around it, so that any assertion in it is dropped."""
        match node:
            case CharacterClass():
                self._exact &= not (node.properties and self._escaped)
                return self._one_of(node)
            case Concatenation(parts):
                return self._rules.terminal(" ".join(map(self._alone, parts)) or EMPTY)
            case Alternation(options):
                return self._rules.terminal(either(map(self._alone, options)))
            case Repetition(part, least, most):
                return self._rules.terminal(repeated(self._alone(part), least, most))
        self._exact = False
        return self.anything if node == "reference" else EMPTY

    def _letter(self, letter: str) -> str:
        if letter not in self._terminals:
            self._terminals[letter] = self._one_of(CharacterClass(merged([(ord(letter), ord(letter))])))
        return self._terminals[letter]

    def _one_of(self, characters: CharacterClass) -> str:
        if characters not in self._terminals:
            regex = "|".join(self._ways(characters)) if self._escaped else characters.source
            self._terminals[characters] = self._rules.terminal(f"/{regex}/")
        return self._terminals[characters]

    def _ways(self, characters: CharacterClass) -> Iterator[str]:
        return _spellings(characters, _BARE)


class PythonStrings(StringTerminals):
    """Between two of `quote`, with JSON's escapes too. A line break may be bare, as templates write it."""

    def __init__(self, rules: LarkRules, quote: str) -> None:
        self._quote, at = quote, ord(quote)
        self._bare = ((0x09, 0x0A), (0x0D, 0x0D), (0x20, at - 1), (at + 1, 0x5B), (0x5D, LAST))
        super().__init__(rules, escaped=True)

    def word(self, text: str, brief: bool = False) -> str:
        if not brief or self._quote == '"':
            return super().word(text, brief)
        return literal(json.dumps(text, ensure_ascii=False)[1:-1].replace('\\"', '"').replace("'", "\\'"))

    def quoted(self, inside: str) -> str:
        return self._rules.terminal(f"{literal(self._quote)} ({inside}) {literal(self._quote)}")

    def _ways(self, characters: CharacterClass) -> Iterator[str]:
        yield from _spellings(characters, self._bare)
        ranges = ANY.ranges if characters.properties else characters.ranges
        yield from [r"\\'"] * bool(within(ranges, ord("'"), ord("'")))
        yield from (r"\\x" + digits_between(low, high, 2, 16) for low, high in within(ranges, 0, 0xFF))


def _spellings(characters: CharacterClass, bare: Ranges) -> Iterator[str]:
    ranges = characters.ranges
    if characters.properties:  # only the engine knows which they are, so any escape passes
        yield f"[{characters.source}&&{CharacterClass(merged(bare)).source}]"
        ranges = ANY.ranges
    else:
        yield CharacterClass(tuple(span for low, high in bare for span in within(ranges, low, high))).source
    yield from (rf"\\{name}" for each, name in _SHORT.items() if within(ranges, ord(each), ord(each)))
    yield from (_units(low, high) for low, high in within(ranges, 0, _ASTRAL - 1))
    yield from _pairs(within(ranges, _ASTRAL, LAST))


def _units(low: int, high: int) -> str:
    return r"\\u" + digits_between(low, high, 4, 16)


def _pairs(ranges: Ranges) -> Iterator[str]:
    for low, high in ranges:
        (first, begin), (last, end) = divmod(low - _ASTRAL, 1024), divmod(high - _ASTRAL, 1024)
        blocks = [(first, first, begin, 1023), (first + 1, last - 1, 0, 1023), (last, last, 0, end)]
        if first == last or (begin, end) == (0, 1023):
            blocks = [(first, last, begin, end)]
        for a, b, c, d in blocks:
            if a <= b:
                yield _units(0xD800 + a, 0xD800 + b) + _units(0xDC00 + c, 0xDC00 + d)


def _asserts(node: Node) -> bool:
    match node:
        case Concatenation(parts) | Alternation(parts):
            return any(map(_asserts, parts))
        case Repetition(part):
            return _asserts(part)
    return isinstance(node, Lookahead) or node in ("^", "$")


def _is_simple(node: Node) -> bool:
    match node:
        case Concatenation(parts) | Alternation(parts):
            return all(map(_is_simple, parts))
        case Repetition(part):
            return _is_simple(part)
    return isinstance(node, CharacterClass) and bool(node.ranges)


def _anchored(node: Node) -> bool:
    match node:
        case Concatenation(parts):
            return any(map(_anchored, parts))
        case Alternation(options):
            return all(map(_anchored, options))
    return node == "^"


def _may_be_empty(node: Node) -> bool:
    match node:
        case Concatenation(parts):
            return all(map(_may_be_empty, parts))
        case Alternation(options):
            return any(map(_may_be_empty, options))
        case Repetition(part, least):
            return not least or _may_be_empty(part)
    return not isinstance(node, CharacterClass)


def _first_after(node: Node, first: bool | None) -> bool | None:
    if first is False or isinstance(node, Lookahead) or node in ("^", "$", "assertion"):
        return first
    return None if _may_be_empty(node) else False
