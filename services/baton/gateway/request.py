"""The one request and the one stream of output that every HTTP dialect translates to and from."""

import secrets
import time
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from datetime import datetime
from itertools import chain, pairwise
from typing import Any, Literal, Protocol, Self

from pydantic import Field

from baton.protocol.sampling import BusRecord, Finish, Tier, Token

Role = Literal["system", "user", "assistant", "tool"]
Ending = Literal[Finish, "tool_calls"]
Spans = tuple[tuple[int, int], ...]  # of characters, in order

TEMPLATE_SWITCHES = ("enable_thinking", "thinking")  # the variables that templates know the switch by
RANDOM_SEED = -1


@dataclass(frozen=True, slots=True)
class SightNeed:
    """Something in a request that only a model which reads images can take."""

    param: str
    refusal: str  # a sentence with no full stop, which its cause will follow


@dataclass(frozen=True, slots=True)
class Tool:
    name: str
    description: str = ""
    parameters: Mapping[str, Any] = field(default_factory=dict)  # a JSON schema
    strict: bool = False  # a faulty schema is refused, and a call that breaks it is an error


@dataclass(frozen=True, slots=True)
class ToolCall:
    id: str
    name: str
    arguments: str  # JSON text


@dataclass(frozen=True, slots=True)
class NamedTool:
    """The tool that must be called."""

    name: str


ToolChoice = Literal["auto", "none", "required"] | NamedTool


@dataclass(frozen=True, slots=True, eq=False)
class MessageImage:
    """An image as the client gave it. Each is equal only to itself."""

    source: str = field(repr=False)  # a data URL, bare base64 or a URL; empty for such as a file's id
    detail: str = "auto"
    param: str = ""  # the part that holds it
    need: SightNeed | None = None  # None: a model that reads only text goes on without it
    file: bytes = field(default=b"", repr=False)  # if its URL has been fetched
    may_shrink: bool = True


MixedContent = tuple[str | MessageImage, ...]


def left_out(what: str) -> str:
    """The one marker. Receipts depend on its wording."""
    return f"[{what} left out]"


@dataclass(frozen=True, slots=True)
class Message:
    role: Role
    content: str = ""  # with a marker for each image
    name: str | None = None
    reasoning: str = ""
    calls: tuple[ToolCall, ...] = ()
    call_id: str | None = None  # of the call that a tool message answers
    quoted: Spans = ()  # of an assistant's content, what it did not write, such as a page that it fetched
    unfinished: bool = False  # a prefill: what the assistant says next follows with no break
    parts: MixedContent = ()  # of a message that has images: its content, for a model that reads them

    def pieces(self) -> Iterator[tuple[str, bool]]:
        """The content in order, each piece with whether it is quoted."""
        edges = (0, *chain.from_iterable(self.quoted), len(self.content))
        return ((self.content[a:b], n % 2 == 1) for n, (a, b) in enumerate(pairwise(edges)))


@dataclass(frozen=True, slots=True)
class Conversation:
    """Messages for the chat template. Every string in them is text, never a control token."""

    messages: tuple[Message, ...]
    add_generation_prompt: bool = True
    continue_final: bool = False  # the reply goes on with the last message; outranks the generation prompt
    tools: tuple[Tool, ...] = ()
    tool_choice: ToolChoice = "auto"
    allowed_tools: frozenset[str] | None = None  # the names that may be called; the prompt lists all tools
    parallel_calls: bool = True
    thinking: bool | None = None  # None: the default, or else as the template has it
    thinking_budget: int | None = None  # tokens, after which the reasoning is closed
    default_budget: bool = True  # with none, it has the default one
    effort: str | None = None
    options: Mapping[str, Any] = field(default_factory=dict)  # more variables for the template
    truncate: bool = False  # the oldest turns are dropped from a prompt that leaves a reply no room
    date: datetime | None = None  # what the template takes for now; None: the clock
    default_system: bool = True  # messages that begin with no system message get the default one
    context: tuple[int, ...] = ()  # the ids of earlier turns, which go before what the template writes
    or_bare: bool = False  # a model that has no template gets the last message as it is, after any context
    need: SightNeed | None = None  # of a tool whose results are images
    unread_image: str | None = None  # a field that holds an image, where the dialect has none
    unread_setting: str | None = None  # another server's setting for images

    @property
    def images(self) -> list[MessageImage]:
        return [part for each in self.messages for part in each.parts if isinstance(part, MessageImage)]


@dataclass(frozen=True, slots=True)
class RawText:
    """A prompt taken as written, control tokens included."""

    text: str
    add_special_tokens: bool = True
    context: tuple[int, ...] = ()  # ids that go before it
    parts: MixedContent = ()  # of a text that has images: its pieces, with each image in place of its tag

    @property
    def images(self) -> list[MessageImage]:
        return [part for part in self.parts if isinstance(part, MessageImage)]


@dataclass(frozen=True, slots=True)
class Infill:
    """The text on each side of a gap."""

    prefix: str
    suffix: str


Prompt = Conversation | RawText | Infill | tuple[int, ...]


@dataclass(frozen=True, slots=True)
class JsonSchema:
    schema: Mapping[str, Any]
    param: str  # the client's field, for errors
    ordered: bool = True  # keys come in the schema's order


@dataclass(frozen=True, slots=True)
class Regex:
    pattern: str
    param: str


@dataclass(frozen=True, slots=True)
class OneOfTexts:
    options: tuple[str, ...]
    param: str


Constraint = JsonSchema | Regex | OneOfTexts


@dataclass(frozen=True, slots=True)
class ReplyOrigin:
    """What the clock and chance decide of a reply. A request run again with it gets the same reply."""

    name: str = field(default_factory=lambda: secrets.token_hex(12))  # its id, after the dialect's prefix
    created: int = field(default_factory=lambda: int(time.time()))  # also the date that a template reads
    # For a request that has no seed. It fits every client's integer type.
    seed: int = field(default_factory=lambda: secrets.randbits(31))


@dataclass(frozen=True, slots=True)
class Request:
    """`n` choices for each prompt. None leaves a setting to the model's defaults."""

    prompts: tuple[Prompt, ...]
    n: int = 1
    max_tokens: int | None = None  # `NO_LIMIT`, or None with no default: until the context is full
    seed: int | None = None  # None or `RANDOM_SEED`: the server draws one
    temperature: float | None = None
    top_k: int | None = None
    top_p: float | None = None
    min_p: float | None = None
    repetition_penalty: float | None = None
    presence_penalty: float | None = None
    frequency_penalty: float | None = None
    penalty_window: int | None = None  # as in `Sampling`, or `NO_LIMIT`
    logit_bias: Mapping[int, float] = field(default_factory=dict)
    stop: tuple[str, ...] = ()
    default_stop: bool = True  # an empty `stop` leaves the stop strings to the defaults
    stop_token_ids: tuple[int, ...] = ()
    ignore_eos: bool = False
    logprobs: int | None = None  # as in `Sampling`
    echo: bool = False
    show_special: bool = False  # special tokens are written into the text
    tier: Tier | None = None  # None: the key's default
    prediction: str | None = None  # what the client expects each choice to say
    cache_salt: str | None = None
    constraint: Constraint | None = None  # on the answer: not on reasoning, nor on calls
    receipt: bool = False
    keep_alive: float | None = None  # seconds that the model may then idle; inf is for ever
    asked_as: str | None = None  # the client's name for the model, since an alias may have defaults
    unasked: tuple[str, ...] = ()  # the settings that only the dialect chose, which a default outranks
    origin: ReplyOrigin | None = None  # None: a new one


class ReplyStamp(BusRecord):
    """What a reply says of itself. A resumed stream repeats it."""

    id: str
    model: str  # as the client named it
    created: int
    fingerprint: str = ""  # known once the mesh has taken the request
    tower: str = Field(default="", exclude_if=lambda given: not given)  # its fingerprint, if there are images
    final_usage: bool = False
    running_usage: bool = False
    custom_tools: tuple[str, ...] = ()  # those whose calls are given as plain text
    legacy_calls: bool = False  # a call is given as `function_call`
    draft_usage: bool = False
    warnings: tuple[str, ...] = ()

    @classmethod
    def new(cls, prefix: str, model: str, origin: ReplyOrigin | None = None, **fields: Any) -> Self:
        origin = origin or ReplyOrigin()
        return cls(id=prefix + origin.name, model=model, created=origin.created, **fields)


@dataclass(slots=True)
class CallPiece:
    """A part of a tool call. Only a call's first piece has its id and name."""

    index: int  # among the choice's calls
    id: str | None
    name: str | None
    arguments: str


class ScoredTokens(Protocol):
    """Tokens, each with its offset in its choice's text."""

    def __len__(self) -> int: ...

    def __iter__(self) -> Iterator[tuple[Token, int]]: ...


@dataclass(slots=True)
class Delta:
    """What one choice adds: reasoning, then text, then calls.

    Text may trail its tokens: half a character, marker or stop string is held back.
    """

    index: int  # prompt number * n + choice
    text: str
    scores: ScoredTokens  # if logprobs were asked
    finish: Ending | None
    reasoning: str = ""
    calls: list[CallPiece] = field(default_factory=list)
    stop: str | None = None  # the stop string that ended the choice


@dataclass(frozen=True, slots=True)
class Usage:
    prompt_tokens: int  # each prompt counts once, whatever `n` is
    completion_tokens: int
    cached_tokens: int  # of the prompts' tokens, those that no choice had to compute
    predicted: tuple[int, int] | None = None  # a prediction's tokens accepted and rejected, once all is said
    reasoning_tokens: int = 0  # of the completion's tokens
    steps: tuple["StrategyUsage", ...] = ()  # a strategy's requests, of which the counts above are the sums


@dataclass(frozen=True, slots=True)
class StrategyUsage:
    name: str
    model: str
    sequences: int
    usage: Usage
