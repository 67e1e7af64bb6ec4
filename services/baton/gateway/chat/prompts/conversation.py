"""A conversation as shielded prompt text, and how the reply to that text is to be read."""

import re
import secrets
from collections import Counter
from typing import Any

from baton.gateway.chat.model import ServedModel
from baton.gateway.chat.sight import ImageSlots
from baton.gateway.chat.template import RESERVED_NAMES, TemplateFailure
from baton.gateway.chat.tools.history import place_reasoning, shield_all, tool_list, turns
from baton.gateway.chat.tools.parser_config import ParserConfig, ReasoningState
from baton.gateway.errors import ApiError, quote
from baton.gateway.json_body import Json
from baton.gateway.request import TEMPLATE_SWITCHES, Conversation, NamedTool, Tool

MAX_TOOLS = 1024

_TOOL_NAME = re.compile(r"[\w.:/-]{1,256}")


def callable_tools(conversation: Conversation) -> tuple[Tool, ...]:
    """Those that the reply may call."""
    tools, choice = conversation.tools, conversation.tool_choice
    if len(tools) > MAX_TOOLS:
        raise ApiError(f"`tools` holds {len(tools)} tools; the limit is {MAX_TOOLS}.", param="tools")
    for name, count in Counter(tool.name for tool in tools).items():
        if not _TOOL_NAME.fullmatch(name):
            raise ApiError(
                f"`tools` has the invalid name {quote(name)}. Use 1 to 256 letters, digits and `_ - . : /`.",
                param="tools",
            )
        if count > 1:
            raise ApiError(f"`tools` holds {count} tools named {quote(name)}. Rename one.", param="tools")
    if (allowed := conversation.allowed_tools) is not None:
        tools = tuple(tool for tool in tools if tool.name in allowed)
    if isinstance(choice, NamedTool):
        if named := tuple(tool for tool in tools if tool.name == choice.name):
            return named
        raise ApiError(
            f"`tool_choice` names {quote(choice.name)}, which is not in `tools`.", param="tool_choice"
        )
    if choice == "required" and not tools:
        raise ApiError("`tool_choice` requires a call, but there is no tool to call.", param="tool_choice")
    return () if choice == "none" else tools


def render(
    model: ServedModel, conversation: Conversation, slots: ImageSlots | None = None
) -> tuple[str, ReasoningState]:
    """The text, and where it leaves the model's reasoning. With no `slots`, every image is left out."""
    model.require_generating()
    if isinstance(model.template, str):
        raise ApiError(
            f"{model.template} Use /v1/completions, or start the server with --chat-template FILE.",
            param="messages",
        )
    vocabulary, (template, capabilities) = model.vocabulary, model.template_for(bool(conversation.tools))
    form, (think, end_think) = capabilities.format, capabilities.reasoning_markers
    for name in conversation.options:
        if name in RESERVED_NAMES or name in model.named_tokens:
            raise ApiError(f"`chat_template_kwargs` cannot set {quote(name)}.", param="chat_template_kwargs")
    if template.always_opens and not (conversation.add_generation_prompt or conversation.continue_final):
        raise ApiError(
            "`add_generation_prompt` cannot be false, since this model's Go template always writes one.",
            param="add_generation_prompt",
            code="unsupported_parameter",
        )
    callable_tools(conversation)  # for its errors
    # All of them, whichever may be called, so that narrowing the choice leaves the prompt's cache whole.
    tools = tool_list(vocabulary, conversation.tools)
    unlisted = [] if capabilities.lists_tools else tools
    given = tuple(map(slots.marked, conversation.messages)) if slots else conversation.messages
    messages = turns(vocabulary, capabilities, given, unlisted)
    if not messages:
        raise ApiError("The prompt is empty.", param="messages")

    variables: dict[str, Any] = {"tools": tools if tools and capabilities.lists_tools else None}
    if (thinking := conversation.thinking) is not None:
        variables |= dict.fromkeys(TEMPLATE_SWITCHES, thinking)
    if asked := conversation.effort:
        learnt = form.efforts.get(asked, asked)
        if effort := capabilities.efforts.get((thinking is not False, learnt), learnt):
            variables["reasoning_effort"] = vocabulary.shield(effort)
    variables |= {name: shield_all(vocabulary, value) for name, value in conversation.options.items()}
    if date := conversation.date:
        variables["strftime_now"] = lambda pattern: date.strftime(pattern)

    end = str(secrets.randbits(96))  # digits pass unchanged through a template's filters
    if conversation.continue_final:
        messages[-1]["content"] += end
    last = messages[-1]["content"].lstrip()
    sets_apart = capabilities.mends_last_reply and not capabilities.takes_last_reply
    if sets_apart and messages[-1]["role"] == "assistant" and not conversation.continue_final:
        messages.append({"role": "assistant", "content": ""})  # so that the finished one is not the last
    messages = [place_reasoning(capabilities, turn) for turn in messages]
    opens_turn = conversation.add_generation_prompt and not conversation.continue_final

    def write(turns: list[Json]) -> str:
        return template.render(turns, opens_turn, model.named_tokens, variables)

    try:
        text = slots.written(template, write, messages) if slots else write(messages)
        if opens_turn and form.turn_end and text.endswith(form.turn_end):
            text += template.generation_prompt(model.named_tokens, variables)
    except TemplateFailure as error:
        reason = vocabulary.unshield(str(error))[:500]
        raise ApiError(f"The chat template refused the messages: {reason}", param="messages") from error

    if conversation.continue_final:
        if end not in text:
            raise ApiError("The chat template leaves out the message to be continued.", param="messages")
        final = conversation.messages[-1]
        own = "".join(text for text, quoted in final.pieces() if not quoted)
        inside = final.role == "assistant" and not form.thought and own.rfind(think) > own.rfind(end_think)
        before, found, _ = text.rpartition(last)
        if found and final.role == "assistant" and capabilities.mends_last_reply:
            text = _before_prefill(before, last, (think, end_think), bool(final.reasoning)) + last
        return text[: text.rindex(end)], "open" if inside else "over"
    if not opens_turn or text.rstrip().endswith(end_think):
        return text, "over"
    opened = text.rstrip().endswith(think)
    if thinking is False and capabilities.reasons and (opened or not template.reads_thinking):
        if form.channels:
            return text + think * (not opened) + form.channels.following, "over"
        return text + ("" if opened else think + "\n") + f"\n{end_think}\n\n", "over"
    return text, "open" if opened else "possible"


def _before_prefill(before: str, prefill: str, markers: tuple[str, str], has_reasoning: bool) -> str:
    """What the template wrote `before` a prefill, with markers that fit the prefill's own.

    `has_reasoning`: the message also came with reasoning apart from its content.
    """
    think, end_think = markers
    closed = before.rstrip().endswith(end_think)
    unclosed = before.rstrip().removesuffix(end_think)
    opened = unclosed.rstrip().endswith(think)  # and with nothing in the thought
    if not opened and (not closed or has_reasoning):
        return before
    if prefill.startswith(think):
        return unclosed.rstrip().removesuffix(think) if opened else unclosed
    if end_think in prefill.partition(think)[0]:  # it starts within a thought, and ends that itself
        return unclosed.rstrip() + think * (not opened) + "\n" if closed else before
    return before if closed else f"{before}\n{end_think}\n\n"  # or else the answer would be a thought


def parser_config_for(
    model: ServedModel, conversation: Conversation, reasoning: ReasoningState, constrained: bool
) -> ParserConfig:
    tools, capabilities = callable_tools(conversation), model.template_for(bool(conversation.tools))[1]
    free = not constrained and (not tools or conversation.tool_choice == "auto")
    # A model that is kept from what it would write must not escape into reasoning that it never learnt.
    is_steered = not free or (conversation.tools and not tools)
    may_reason = capabilities.reasons and conversation.thinking is not False
    if reasoning == "possible" and is_steered and not may_reason:
        reasoning = "over"
    return ParserConfig(
        thought=reasoning,
        markers=capabilities.reasoning_markers,
        free=free,
        trim_space=not (constrained or conversation.continue_final),
        format=capabilities.format.name if tools else None,
        family=capabilities.format.name if capabilities.format.by_tokens else None,
        continues=conversation.continue_final,
        tools={tool.name: {} for tool in tools},
    )
