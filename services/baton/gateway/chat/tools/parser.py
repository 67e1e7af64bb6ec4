"""A reply's text, split as it arrives into reasoning, then the answer, then calls.

The result does not depend on where the text is cut, and nothing that has been given out is taken back.
It takes for a call exactly what the grammar of `grammar.reply` holds to a tool's schema. In a format with
channels, each message's header says which of the three it is.
"""

import hashlib
import re
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field

from baton.gateway.chat.tools.arguments import (
    ElementArguments,
    FencedArguments,
    JsonText,
    KeywordArguments,
    overlap,
)
from baton.gateway.chat.tools.formats import FORMATS, name_starts
from baton.gateway.chat.tools.parser_config import MarkerSymbols, ParserConfig
from baton.gateway.chat.tools.syntax import as_regex
from baton.gateway.request import CallPiece

SPACE = " \r\n\t"

_NAME = r"([\w.:/-]{1,256})"
_NOT_NAME = r"(?=[^\w.:/-])"


@dataclass(slots=True)
class ParsedText:
    reasoning: str = ""
    text: str = ""
    calls: list[CallPiece] = field(default_factory=list)


def add_piece(pieces: list[CallPiece], piece: CallPiece) -> None:
    """Keeps to one piece a call."""
    if pieces and pieces[-1].index == piece.index:
        pieces[-1].arguments += piece.arguments
    else:
        pieces.append(piece)


class ReplyParser:
    """Each state takes what it can from `_held`, and says whether another state should go on."""

    def __init__(self, config: ParserConfig, symbols: MarkerSymbols, name: str) -> None:
        """The calls' ids follow from `name`."""
        self.calls = 0
        self.in_reasoning = False  # the latest text was, or bounded, reasoning
        self._config, self._symbols, self._name = config, symbols, name
        self._space = SPACE if config.version > 1 else SPACE.replace("\r", "")
        self._think, self._end_think = map(symbols.spell, config.markers)
        self._format = form = FORMATS[config.format] if config.format else None
        self._openings = tuple(map(symbols.spell, form.openings)) if form else ()
        self._openings += (form.lead,) if form and form.lead and config.free else ()
        heads = [*map(symbols.spell, form.spaced_heads)] if form else []
        first, last = form.reversed_call if form and form.is_json else ("", "")
        self._head, self._late_name = _regex([*heads, *filter(None, [first])]), _regex([last])
        self._held = ""
        self._gap = ""  # whitespace, given out only if more of the same part follows
        family = FORMATS[config.family] if config.family else None
        self._channels = family.channels if family else None
        # Newlines after a tag are dropped.
        self._fresh = config.thought == "open" or bool(family and config.trim_space)
        # A format's own markers of reasoning are never a part of a free answer.
        self._strays = (self._think, self._end_think) if family and family.thought and config.free else ()
        # A thought may follow a thought, unless the grammar would then miss a call that has no marker.
        self._may_reopen = config.version > 1 and config.free and not (form and form.bare)
        self._separator = ""  # before the next thought
        self._json = JsonText()  # of an answer
        self._answered = False  # a message has given some of the answer
        self._arguments: JsonText | ElementArguments | FencedArguments | KeywordArguments = JsonText()
        self._nameless: list[str] | None = None  # arguments that wait for their tool's name
        states = {"possible": self._before_reasoning, "open": self._reasoning, "over": self._before_answer}
        self._state: Callable[[ParsedText], bool] = states[config.thought]
        if self._channels:
            self._state = self._said_message if config.continues else self._header

    @property
    def called(self) -> bool:
        """There are calls, and the last is whole."""
        return self._arguments.done and self._nameless is None

    def feed(self, text: str) -> ParsedText:
        parts = ParsedText()
        self._held += text
        self.in_reasoning = False
        while self._state(parts):
            pass
        restore = self._symbols.restore
        parts.reasoning, parts.text = restore(parts.reasoning), restore(parts.text)
        for piece in parts.calls:
            piece.arguments = restore(piece.arguments)
        return parts

    def flush(self, cut: bool) -> ParsedText:
        """What was held back at the reply's end. If it was `cut` short, half of a call's head is dropped."""
        if self._state in (self._header, self._call_head, self._call, self._call_name):
            return ParsedText()
        start = self._held.lstrip(self._space)
        half_stray = start and any(each.startswith(start) for each in self._strays)
        if cut and (half_stray or start.startswith(self._openings)):
            return ParsedText()
        held = self._symbols.restore(self._gap + self._held)
        if self._state in (self._reasoning, self._thought_message):
            return ParsedText(reasoning=held.rstrip(self._space))
        half_open = not self._config.free and any(each.startswith(held) for each in self._openings)
        return ParsedText(
            text="" if half_open else self._json.take(held)[0] if self._config.is_json else held
        )

    def _before_reasoning(self, parts: ParsedText) -> bool:
        self._skip_newlines()
        start = self._held.lstrip(self._space)
        if start.startswith(self._think):
            self._held, self._gap = start[len(self._think) :], self._separator
            self._fresh, self._state = True, self._reasoning
        elif self._think.startswith(start):
            return False
        else:
            self._state = self._before_answer
        return True

    def _reasoning(self, parts: ParsedText) -> bool:
        self.in_reasoning = True
        self._skip_newlines()
        text, marker = self._until(self._end_think, *self._openings * (self._config.version > 1))
        parts.reasoning += text
        going = bool(marker)
        if marker == self._end_think:
            self._held, self._gap = self._held.removeprefix(marker), ""
            self._fresh = True
            self._state = self._before_reasoning if self._may_reopen else self._before_answer
        elif marker:
            text, going = self._at_marker(marker)
            parts.reasoning += text
        if parts.reasoning:
            self._separator = "\n\n"
        return going

    def _before_answer(self, parts: ParsedText) -> bool:
        self._skip_newlines()
        if self._fresh:
            return False
        if form := self._format:
            start, free = self._held.lstrip(self._space), self._config.free
            heads = [*self._openings] * (not free)
            if free and form.bare:
                heads = [h.replace("NAME", name) for h in form.spaced_heads for name in self._config.tools]
            opens = _begins(start, heads)
            if opens is None:
                return False
            if opens:
                self._held, self._state = start, self._call_head
                return True
        self._state = self._answer
        return True

    def _answer(self, parts: ParsedText) -> bool:
        if not ((self._format or self._strays) and self._config.free):
            parts.text, self._held = self._held, ""
            if self._config.is_json:
                parts.text = self._json.take(parts.text)[0]
            return False
        text, marker = self._until(*self._openings, *self._strays)
        parts.text += text
        if marker in self._strays:
            self._held = self._held.removeprefix(marker)
            if marker == self._think:
                parts.text += self._gap
                self._gap, self._fresh, self._state = self._separator, True, self._reasoning
            return True
        text, going = self._at_marker(marker) if marker else ("", False)
        parts.text += text
        return going

    def _header(self, parts: ParsedText) -> bool:
        channels, spell = self._channels, self._symbols.spell
        assert channels
        starts = map(spell, (channels.start, channels.channel, channels.recipient))
        if _begins(self._held.lstrip(self._space), starts) is False:
            self._state = self._said_message
            return True
        header, whole, rest = self._held.partition(spell(channels.body))
        if not whole:
            return False
        self._held, self._fresh = rest, False
        named = re.findall(re.escape(channels.recipient) + _NAME, header)
        recipient = named[-1] if named else channels.role
        tool = recipient.removeprefix(channels.namespace)
        channel = header.rpartition(spell(channels.channel))[2].lstrip()
        if tool != recipient and tool in self._config.tools:
            self._open_call(parts, tool, "")
            self._arguments, self._state = JsonText(), self._call
        elif recipient != channels.role or channel.startswith(channels.reasoning):
            self._gap, self._state = self._separator, self._thought_message
        else:
            self._gap, self._state = "\n\n" * self._answered, self._said_message
        return True

    def _thought_message(self, parts: ParsedText) -> bool:
        self.in_reasoning = True
        text, ended = self._message()
        parts.reasoning += text
        if text:
            self._separator = "\n\n"
        return ended

    def _said_message(self, parts: ParsedText) -> bool:
        if self._held and not self._config.free and not self._held.startswith(self._end_think):
            self._state = self._answer
            return True
        text, ended = self._message()
        parts.text += text
        self._answered |= bool(text)
        return ended

    def _message(self) -> tuple[str, bool]:
        """Its settled text, and whether it has ended. Every channel ends as that of reasoning does."""
        text, marker = self._until(self._end_think)
        if marker:
            self._held, self._gap, self._state = self._held.removeprefix(marker), "", self._header
        return text, bool(marker)

    def _at_marker(self, marker: str) -> tuple[str, bool]:
        """`_held` begins with it. Gives the marker back if it is prose, and says whether that is known."""
        form, tools, rest = self._format, self._config.tools, self._held[len(marker) :]
        assert form
        if form.commits:
            opens: bool | None = True
        elif marker == form.lead:
            opens = _begins(self._held, (form.head.replace("NAME", name) for name in tools))
        elif form.start:
            opens = _begins(rest, (layout.before + form.start for layout in form.layouts))
        else:
            opens = rest[0] in name_starts(tools) if rest else None
            marker += rest[:1].strip(self._space)  # as in the grammar, that character begins no other marker
        if opens is None:
            return "", False
        text, self._gap = self._gap + marker, ""
        if opens:
            self._state = self._call_head
            return "", True
        self._held = self._held[len(marker) :]
        return text, True

    def _call_head(self, parts: ParsedText) -> bool:
        if not (match := self._head.search(self._held)):
            return False
        name = next(filter(None, match.groups()), "")
        self._nameless = None if name else []
        if name:
            self._open_call(parts, name, "")
        form, spell = self._format, self._symbols.spell
        assert form
        if form.elements:
            self._arguments = ElementArguments(form.elements, self._config.tools.get(name, {}), spell)
        elif form.keywords:
            self._arguments = KeywordArguments()
        else:
            self._arguments = FencedArguments(spell(form.fence)) if form.fence else JsonText()
        self._held, self._state = self._held[match.end() :], self._call
        return True

    def _call(self, parts: ParsedText) -> bool:
        made, self._held = self._arguments.take(self._held)
        if self._nameless is not None:
            self._nameless.append(made)
        elif made:
            add_piece(parts.calls, CallPiece(self.calls - 1, None, None, made))
        if self._arguments.done:
            self._state = self._call_head if self._nameless is None else self._call_name
        return self._arguments.done

    def _call_name(self, parts: ParsedText) -> bool:
        if not (match := self._late_name.search(self._held)):
            return False
        self._open_call(parts, match[1], "".join(self._nameless or ()))
        self._held, self._nameless, self._state = self._held[match.end() :], None, self._call_head
        return True

    def _open_call(self, parts: ParsedText, name: str, arguments: str) -> None:
        digest = hashlib.sha256(f"{self._name}:{self.calls}".encode()).hexdigest()
        parts.calls.append(CallPiece(self.calls, f"call_{digest[:24]}", name, arguments))
        self.calls += 1

    def _skip_newlines(self) -> None:
        if self._fresh:
            self._held = self._held.lstrip("\n")
            self._fresh = not self._held

    def _until(self, *markers: str) -> tuple[str, str]:
        """The settled text before a marker, less the whitespace that ends it, and the marker if it came."""
        held = self._held
        found = [(held.index(marker), marker) for marker in markers if marker in held]
        cut, marker = min(found or ((overlap(held, marker), "") for marker in markers))
        text, self._held = held[:cut], held[cut:]
        solid = text.rstrip(self._space)
        given, self._gap = (self._gap + solid, text[len(solid) :]) if solid else ("", self._gap + text)
        return given, marker


def _regex(patterns: Iterable[str]) -> re.Pattern[str]:
    """A name that ends its pattern is whole only once something else follows it."""
    ways = (
        as_regex(each).replace("NAME", _NAME + _NOT_NAME * each.rstrip("~").endswith("NAME"))
        for each in patterns
    )
    return re.compile("|".join(ways))


def _begins(text: str, patterns: Iterable[str]) -> bool | None:
    """Whether `text` begins with one of `patterns`. None: that depends on what comes next."""
    verdict: bool | None = False
    for pattern in patterns:
        rest = text
        for number, part in enumerate(pattern.rstrip("~").split("~")):
            rest = rest.lstrip(SPACE) if number else rest
            if not rest.startswith(part):
                verdict = None if part.startswith(rest) else verdict
                break
            rest = rest[len(part) :]
        else:
            return True
    return verdict
