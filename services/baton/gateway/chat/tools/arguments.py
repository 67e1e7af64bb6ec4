"""One call's arguments, from the model's text to JSON text, piece by piece."""

import json
import re
from collections.abc import Callable, Mapping
from typing import Literal

import orjson

from baton.gateway.chat.tools.syntax import ElementSyntax, as_regex

# How an element's value is written: as it is, as it is unless it is `null`, in JSON, or in either way.
ArgumentKind = Literal["text", "nullable", "json", "any"]

_PYTHON_WORDS = {"True": "true", "False": "false", "None": "null"}
_ESCAPE_BEGUN, _ASCII_ESCAPE = re.compile(r"\\(u(0(0[3-7]?)?)?)?"), re.compile(r"\\u00[3-7][0-9a-fA-F]")


def overlap(text: str, marker: str) -> int:
    """Where the end of `text` that could begin `marker` starts."""
    at = text.find(marker[0], max(0, len(text) - len(marker) + 1))
    while at >= 0 and not marker.startswith(text[at:]):
        at = text.find(marker[0], at + 1)
    return len(text) if at < 0 else at


class JsonText:
    """Lays JSON out as `json.dumps` does, and writes ASCII's letters and digits as themselves."""

    def __init__(self) -> None:
        self.done = False  # an array or object has been closed, and with it the whole value
        self._depth = 0
        self.quoted = False
        self._escape = ""  # one that is not yet whole

    def take(self, text: str) -> tuple[str, str]:
        """The JSON that `text` settles, and the text that is left."""
        made: list[str] = []
        for at, character in enumerate(text):
            if self._escape or (self.quoted and character == "\\"):
                character = self._escaped(character)
            elif self.quoted or character == '"':
                self.quoted ^= character == '"'
            elif character in " \t\r\n":
                continue
            elif character in ",:":
                character += " "
            elif character in "[]{}":
                self._depth += 1 if character in "[{" else -1
                if self._depth <= 0:
                    self.done = True
                    return "".join(made) + character, text[at + 1 :]
            made.append(character)
        return "".join(made), ""

    def _escaped(self, character: str) -> str:
        """Only what may still become the escape of a letter or a digit is held back."""
        escape, self._escape = self._escape + character, ""
        if _ESCAPE_BEGUN.fullmatch(escape):
            self._escape = escape
            return ""
        plain = chr(int(escape[2:], 16)) if _ASCII_ESCAPE.fullmatch(escape) else ""
        return plain if plain.isalnum() else escape


class ElementArguments:
    """Makes an object of elements. `spell` gives a pattern with its markers as they reach the parser."""

    def __init__(
        self, syntax: ElementSyntax, kinds: Mapping[str, ArgumentKind], spell: Callable[[str], str]
    ) -> None:
        self.done = False
        self._syntax, self._kinds, self._closing = syntax, kinds, spell(syntax.closing)
        ways = (spell(each) for each in (syntax.end, syntax.tag, syntax.json_tag) if each)
        self._next = re.compile("|".join(map(as_regex, ways)).replace("KEY", r"([^>\n]*?)"))
        self._begun = False
        self._kind: ArgumentKind | None = None  # of the value being read
        self._words: list[str] = []  # Python's, that it may yet prove to be
        self._json = JsonText()  # follows a value in JSON, within whose strings a closing tag is text

    def take(self, text: str) -> tuple[str, str]:
        """The JSON that `text` settles, and the text that is left."""
        made, closing = "", self._closing
        while True:
            if self._kind is None:
                if not (match := self._next.search(text)):
                    return made, text
                text = text[match.end() :]
                if match.lastindex is None:
                    self.done = True
                    return made + ("}" if self._begun else "{}"), text
                made += self._open(match[match.lastindex], tagged_json=match.lastindex == 2)
            for word in self._words:
                if text.startswith(word + closing):
                    text = _PYTHON_WORDS[word] + text.removeprefix(word)
                elif (word + closing).startswith(text):
                    return made, text
            self._words = []
            if self._kind == "nullable":
                null = "null" + closing
                if len(text) < len(null) and null.startswith(text):
                    return made, text
                self._kind = "json" if text.startswith(null) else "text"
                made += '"' if self._kind == "text" else ""
            value, closed, rest = text.partition(closing)
            if self._kind == "any":
                if not closed:
                    return made, text
                value = value if _is_json(value) else f'"{_escape(value)}"'
            elif not closed:
                value = text[: overlap(text, closing)]
            made += _escape(value) if self._kind == "text" else value
            if self._kind == "json":
                self._json.take(value)
            if not closed:
                return made, text[len(value) :]
            if self._json.quoted:
                self._json.take(closing)
                made, text = made + closing, rest
                continue
            made += '"' if self._kind == "text" else ""
            text, self._kind = rest, None

    def _open(self, key: str, tagged_json: bool) -> str:
        if self._syntax.json_tag:
            self._kind = "json" if tagged_json else "text"
        else:
            self._kind = self._kinds.get(key, "text")
        if self._syntax.python_words and self._kind != "text":
            self._words = ["None"] if self._kind == "nullable" else list(_PYTHON_WORDS)
        made = f'{", " if self._begun else "{"}"{_escape(key)}": '
        self._begun, self._json = True, JsonText()
        return made + '"' * (self._kind == "text")


class FencedArguments:
    """Makes JSON of an object whose keys may be bare, and whose strings lie between two of `fence`."""

    def __init__(self, fence: str) -> None:
        """`fence` is one character."""
        self.done = False
        self._fence = fence
        self._brackets: list[str] = []  # those that are open
        self._quoted = False
        self._at_key = False
        self._key = ""  # a bare one, until its colon

    def take(self, text: str) -> tuple[str, str]:
        """The JSON that `text` settles, and the text that is left."""
        made: list[str] = []
        for at, character in enumerate(text):
            made.append(self._translated(character))
            if self.done:
                return "".join(made), text[at + 1 :]
        return "".join(made), ""

    def _translated(self, character: str) -> str:
        if character == self._fence:
            self._quoted, self._at_key = not self._quoted, False
            return '"'
        if self._quoted:
            return _escape(character)
        if self._key and character == ":":
            key, self._key, self._at_key = self._key.rstrip(" "), "", False
            return f'"{_escape(key)}": '
        if self._key or (self._at_key and character not in " \t\r\n}"):
            self._key += character
            return ""
        if character in " \t\r\n":
            return ""
        if character in "{[":
            self._brackets.append(character)
        elif character in "}]":
            del self._brackets[-1:]
            self.done = not self._brackets
        self._at_key = character in "{," and self._brackets[-1:] == ["{"]
        return character + " " * (character in ",:")


class KeywordArguments:
    """Makes JSON of a Python call's keyword arguments, from one parenthesis to the other."""

    def __init__(self) -> None:
        self._json = JsonText()
        self._depth = 0  # of the brackets within the parentheses
        self._quote = ""  # that opened the string being read
        self._escaping = False
        self._at_key = self._in_key = False
        self._skipped = 0  # letters of a word that has been written whole

    @property
    def done(self) -> bool:
        return self._json.done

    def take(self, text: str) -> tuple[str, str]:
        """The JSON that `text` settles, and the text that is left."""
        made: list[str] = []
        for at, character in enumerate(text):
            translated = self._within_string(character) if self._quote else self._translated(character)
            made.append(self._json.take(translated)[0])
            if self.done:
                return "".join(made), text[at + 1 :]
        return "".join(made), ""

    def _within_string(self, character: str) -> str:
        if self._escaping:
            self._escaping = False
            return {"'": "'", "x": "\\u00"}.get(character, "\\" + character)
        if character == self._quote:
            self._quote = ""
            return '"'
        self._escaping = character == "\\"
        return "" if self._escaping else _escape(character)

    def _translated(self, character: str) -> str:
        if self._skipped:
            self._skipped -= 1
            return ""
        if character in " \t\r\n":
            return ""
        if character == "=":
            was_bare, self._in_key = self._in_key, False
            return '"' * was_bare + ":"
        at_key, self._at_key = self._at_key, character in "(," and not self._depth
        if self._in_key or (at_key and character not in "'\")"):
            self._in_key = True
            return '"' * at_key + _escape(character)
        if character in "'\"":
            self._quote = character
            return '"'
        for word, in_json in _PYTHON_WORDS.items():
            if character == word[0]:
                self._skipped = len(word) - 1
                return in_json
        self._depth += (character in "[{") - (character in "]}")
        return {"(": "{", ")": "}"}.get(character, character)


def _is_json(text: str) -> bool:
    try:
        orjson.loads(text)
    except ValueError:
        return False
    return True


def _escape(text: str) -> str:
    return json.dumps(text, ensure_ascii=False)[1:-1]
