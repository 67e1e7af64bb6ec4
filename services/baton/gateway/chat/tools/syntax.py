"""The terms in which a reply's format is described. The prompt, the grammar and the parser follow from them.

In a pattern, `~` stands for a little optional whitespace, `NAME` for the tool's name, `KEY` for an
argument's, `#` for a call's number and `@` for an id of nine letters or digits.
"""

import json
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

OBJECT_START = '{~"'
# Regular expressions, for the grammar and the parser alike.
PLACEHOLDERS = {"#": "[0-9]{1,6}", "@": "[a-zA-Z0-9]{9}"}
# A key that needs no fence.
BARE_KEY = r'[^\s:,{}<"]{1,64}( [^\s:,{}<"]{1,64}){0,7}'
# One that needs no quotes in a Python call.
KEYWORD = r"""[^\s=,()'"]{1,64}"""


@dataclass(frozen=True, slots=True)
class CallSyntax:
    """Patterns for what stands between the opening marker and the first call, between calls, and after."""

    before: str
    between: str
    after: str


@dataclass(frozen=True, slots=True)
class ElementSyntax:
    """Arguments with a tag around each. A string is written bare, and another value in JSON."""

    tag: str  # before a value
    closing: str  # after it
    end: str  # after the last element
    gap: str = ""  # after each element
    json_tag: str = ""  # before a value in JSON. Without one, only the schema tells the two apart
    python_words: bool = False  # a whole value that need not be a string may be `True`, `False` or `None`


@dataclass(frozen=True, slots=True)
class ChannelSyntax:
    """A reply that is a row of messages. Each has a header, which names a channel and perhaps a recipient."""

    channel: str  # before a channel's name
    body: str  # ends a header
    end: str  # of a message that another follows
    start: str  # begins the next header
    role: str  # follows that
    content_type: str  # may stand before `json` in a header
    recipient: str  # before a recipient's name
    namespace: str  # before a tool's name there
    reasoning: str
    commentary: str  # the channel of calls, and of text that announces one
    answer: str

    @property
    def following(self) -> str:
        """What leads from a message's text to the next header."""
        return self.end + self.start + self.role


@dataclass(frozen=True, slots=True)
class ToolFormat:
    name: str
    signs: tuple[str, ...]  # a template that holds them all uses this format
    markers: tuple[str, ...]  # each may be a special token; the first opens the calls
    head: str  # before a call's arguments
    tail: str  # after them
    between: str
    before: str = "~"  # after the opening marker
    after: str = "~"  # after the last call; without it, whitespace would commit the model to another
    synonyms: tuple[str, ...] = ()  # of the markers, those that models also open calls with
    bare: bool = False  # a reply may begin with a call's head, and no marker
    lead: str = ""  # the start of a head, which opens the calls anywhere in a text, even with no marker
    other_heads: tuple[str, ...] = ()  # those that models also write
    space: str = ""  # what the model writes for `~`

    # The arguments are a JSON object, unless one of these three is given.
    elements: ElementSyntax | None = None
    fence: str = ""  # stands on each side of a string, which has no escapes; keys are bare
    keywords: bool = False  # as in a Python call, with its parentheses

    # Only a model that has a token for each marker has the format, and only such a format has what follows.
    by_tokens: bool = False
    prefix: str = ""  # text that belongs to the opening marker, before its token
    commits: bool = False  # the opening marker is never prose
    thought: tuple[str, str] | None = None  # the markers of reasoning, where the format has its own
    channels: ChannelSyntax | None = None
    stops: tuple[str, ...] = ()  # tokens that end a reply, whatever the model's files say
    call_id: str = ""  # in earlier turns
    efforts: Mapping[str, str] = field(default_factory=dict)  # for each that the model never learnt
    turn_end: str = ""  # a template may end a prompt with this, and leave out the opening of the model's turn

    @property
    def heads(self) -> tuple[str, ...]:
        return self.head, *self.other_heads

    @property
    def is_json(self) -> bool:
        """A whole call is one JSON object."""
        return self.head.startswith("{")

    @property
    def spaced_heads(self) -> tuple[str, ...]:
        """The heads, with whitespace wherever JSON allows it."""
        if not self.is_json:
            return tuple(head + "~" * (not self.elements) for head in self.heads)
        return tuple(h.replace("{", "{~").replace(": ", "~:~").replace(", ", "~,~") for h in self.heads)

    @property
    def reversed_call(self) -> tuple[str, str]:
        """What stands before and after the arguments of a JSON call that has its name last."""
        name, arguments = self.spaced_heads[0].removeprefix("{~").split("~,~")
        return "{~" + arguments, "~,~" + name

    @property
    def layouts(self) -> tuple[CallSyntax, ...]:
        """A model that was taught a list of JSON calls may leave its brackets out, and the reverse."""
        tail = "~" * self.is_json + self.tail
        own = CallSyntax(self.before, tail + self.between, tail + self.after)
        if not self.is_json:
            return (own,)
        if "[" in self.before:
            return own, CallSyntax("~", own.between, tail + "~" + self.after.partition("]")[2])
        return own, CallSyntax("~[~", "~},~", "~}~]" + self.tail.removeprefix("}") + self.after)

    @property
    def start(self) -> str:
        """What every head begins with. A marker opens calls only if this follows it; else it is prose."""
        return OBJECT_START if self.is_json else self.lead[:-1]  # so that it ends before a lead can

    @property
    def opening(self) -> str:
        return self.prefix + self.markers[0]

    @property
    def openings(self) -> tuple[str, ...]:
        return self.opening, *self.synonyms

    def write(self, calls: Sequence[tuple[str, Mapping[str, Any]]]) -> str:
        """Earlier calls as text, for a template that does not write them itself."""
        head, tail, between, before, after = map(
            self._spaced, (self.head, self.tail, self.between, self.before, self.after)
        )
        written = (
            filled(head, name, n) + self._arguments(values) + tail for n, (name, values) in enumerate(calls)
        )
        return self.opening + before + between.join(written) + after.rstrip()

    def _spaced(self, pattern: str) -> str:
        return pattern.replace("~", self.space)

    def _arguments(self, values: Mapping[str, Any]) -> str:
        if self.keywords:
            keys = (key if re.fullmatch(KEYWORD, key) else _python(key) for key in values)
            return "(" + ", ".join(map("{}={}".format, keys, map(_python, values.values()))) + ")"
        if not (syntax := self.elements):
            return self._fenced(values) if self.fence else json.dumps(values, ensure_ascii=False)
        made = ""
        for key, value in values.items():
            tag = syntax.tag
            if not isinstance(value, str):
                tag, value = syntax.json_tag or tag, json.dumps(value, ensure_ascii=False)
            made += self._spaced(tag).replace("KEY", key) + value + self._spaced(syntax.closing + syntax.gap)
        return made + syntax.end

    def _fenced(self, value: Any) -> str:
        if isinstance(value, Mapping):
            return "{" + ",".join(f"{key}:{self._fenced(each)}" for key, each in value.items()) + "}"
        if isinstance(value, list):
            return "[" + ",".join(map(self._fenced, value)) + "]"
        return self.fence + value + self.fence if isinstance(value, str) else json.dumps(value)


def _python(value: Any) -> str:
    """With JSON's strings, since `repr` would escape the characters that shield a client's text."""
    if isinstance(value, Mapping):
        return "{" + ", ".join(f"{_python(key)}: {_python(each)}" for key, each in value.items()) + "}"
    if isinstance(value, list):
        return "[" + ", ".join(map(_python, value)) + "]"
    return json.dumps(value, ensure_ascii=False) if isinstance(value, str) else repr(value)


def as_regex(pattern: str) -> str:
    """`NAME` and `KEY` stay as they are."""
    ways = {"~": "[ \r\n\t]*", **PLACEHOLDERS}
    return "".join(ways.get(part) or re.escape(part) for part in re.split("([~#@])", pattern))


def filled(pattern: str, name: str, number: int) -> str:
    """A pattern as it is written for one call."""
    return pattern.replace("#", str(number)).replace("@", f"{number:09}").replace("NAME", name)
