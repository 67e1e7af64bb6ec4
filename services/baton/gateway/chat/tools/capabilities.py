"""What a chat template does with tools, roles and reasoning, found by rendering small conversations."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass, field
from typing import Literal

from baton.gateway.chat.efforts import EffortSubstitutes, find_substitutes
from baton.gateway.chat.reasoning_markers import THINK_TAGS, find_markers, markers_by_use
from baton.gateway.chat.template import ChatTemplate, TemplateFailure
from baton.gateway.chat.tools.formats import PROMPTED, detect_format
from baton.gateway.chat.tools.syntax import ToolFormat, filled
from baton.gateway.json_body import Json

# Where a template looks for a reply's reasoning: under one of two keys, or in a block of its content.
ReasoningPlace = Literal["reasoning_content", "thinking", "block"]


@dataclass(frozen=True, slots=True)
class TemplateCapabilities:
    format: ToolFormat
    lists_tools: bool  # otherwise the tools go into the system message
    writes_calls: bool
    writes_many_calls: bool  # in one turn
    takes_results: bool  # in the role `tool`
    takes_user_after_result: bool
    takes_system: bool
    takes_later_system: bool  # and still shows the first
    keeps_system: bool  # also where the last turn is not the user's
    takes_empty_reply: bool
    alternates: bool  # the user must speak first, and no one twice in a row
    reasons: bool  # the template writes one of `reasoning_markers`
    reasoning_markers: tuple[str, str] = THINK_TAGS  # opening and closing
    needs_call_format: bool = False  # it lists the tools, but asks for calls in a way that Baton cannot read
    reasoning_place: ReasoningPlace = "reasoning_content"
    wants_argument_text: bool = False  # a call's arguments as JSON text, and not as an object
    takes_lone_result: bool = True  # one that follows no call
    numbers_by_turn: bool = False  # it numbers calls itself, from 0 in each turn
    needs_question: bool = False  # it refuses a conversation in which the user never speaks
    takes_lone_system: bool = True  # with no other turn
    takes_last_reply: bool = True  # as a finished turn, with its calls, and not as the start of a thought
    efforts: EffortSubstitutes = field(default_factory=dict)
    mends_last_reply: bool = False  # Baton's choice; the prompt of a version 1 receipt was left as written


def find_capabilities(
    template: ChatTemplate, tokens: Mapping[str, str], added: Collection[str] = (), for_tools: bool = False
) -> TemplateCapabilities:
    """`tokens` holds `bos_token` and its like, and `added` the tokenizer's added tokens.

    A template `for_tools` is only ever given conversations that have some.
    """

    def written(*messages: Json, tool: str = "f" if for_tools else "") -> str:
        parameters = {"type": "object", "properties": {"key": {"type": "string", "description": "a key"}}}
        function = {"name": tool, "description": "", "parameters": parameters}
        tools = [{"type": "function", "function": function}] if tool else None
        try:
            return template.render(messages, True, tokens, {"tools": tools})
        except TemplateFailure:
            return ""

    def shows(text: str, *messages: Json) -> bool:
        return text in written(*messages)

    own = detect_format(template.source, added)
    arguments: Json | str = {"key": "value"}
    call_id = own.call_id or "call00001"  # some templates show a call's name only as a part of its id

    def calling(*names: str) -> Json:
        calls = [
            {
                "id": filled(call_id, name, 1),
                "type": "function",
                "function": {"name": name, "arguments": arguments},
            }
            for name in names
        ]
        return {"role": "assistant", "content": "", "tool_calls": calls}

    user, reply = {"role": "user", "content": "a question"}, {"role": "assistant", "content": "an answer"}
    system = {"role": "system", "content": "PROBE"}
    other_system = {"role": "system", "content": "a rule"}
    marked = user | {"content": "PROBE"}
    result = {"role": "tool", "content": "PROBE", "name": "f", "tool_call_id": filled(call_id, "f", 1)}

    def shows_turn(turn: Json) -> bool:
        """A template may treat the last turn in a way of its own."""
        return shows("PROBE", user, turn) or shows("PROBE", user, turn, result | {"content": "a result"})

    source = " ".join([template.source, *(text for name, text in tokens.items() if name in template.source)])
    markers = own.thought or find_markers(source, added)
    if not own.thought and not any(marker in source for marker in markers):
        markers = markers_by_use(written, [token for token in added if token in source]) or markers
    lists_tools = (for_tools or own is not PROMPTED) and "PROBE" in written(user, tool="PROBE")
    native = lists_tools or own.by_tokens
    if own.by_tokens and not shows_turn(calling("PROBE")):
        arguments = '{"key": "value"}'
    block = reply | {"content": [{"type": "thinking", "thinking": "PROBE"}]}
    place: ReasoningPlace = "reasoning_content"
    if not shows_turn(calling("f") | {place: "PROBE"}):
        if shows_turn(calling("f") | {"thinking": "PROBE"}):
            place = "thinking"
        elif shows("PROBE".join(markers), user, block):
            place = "block"
    takes_system = shows("PROBE", system, user)
    orders = ((marked, user), (marked, reply, reply, user), (reply, marked))
    writes_calls = native and shows_turn(calling("PROBE"))
    drops_last_calls = writes_calls and not shows("PROBE", user, calling("PROBE"))
    before, _, after = written(user, reply).rpartition(reply["content"])
    opens_last_reply = before.rstrip().endswith(markers[0]) and not after.strip()
    return TemplateCapabilities(
        format=own if native else PROMPTED,
        lists_tools=lists_tools,
        writes_calls=writes_calls,
        writes_many_calls=native and shows_turn(calling("f", "PROBE")),
        takes_results=native and shows("PROBE", user, calling("f"), result),
        takes_user_after_result=shows("PROBE", user, calling("f"), result, user),
        takes_system=takes_system,
        takes_later_system=shows("PROBE", user, reply, system, user)
        and (not takes_system or shows("PROBE", system, user, reply, other_system, user)),
        keeps_system=shows("PROBE", system, user, reply),
        takes_empty_reply=shows("PROBE", marked, reply | {"content": ""}, user),
        alternates=not all(shows("PROBE", *order) for order in orders),
        reasons=bool(own.thought) or any(marker in source for marker in markers),
        reasoning_markers=markers,
        needs_call_format=native and own is PROMPTED,
        reasoning_place=place,
        wants_argument_text=isinstance(arguments, str),
        takes_lone_result=not own.by_tokens or shows("PROBE", user, result),
        numbers_by_turn=bool(own.call_id)
        and shows(filled(own.call_id, "g", 0), user, calling("f"), result, calling("g")),
        needs_question=not (written(system) or written(reply) or written(calling("f"), result)),
        takes_lone_system=bool(written(system)),
        takes_last_reply=not (drops_last_calls or opens_last_reply),
        efforts=find_substitutes(template, tokens, for_tools),
    )
