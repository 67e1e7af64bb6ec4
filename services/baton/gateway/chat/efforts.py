"""The efforts of reasoning that clients ask for, and what stands in for those that a template refuses."""

from collections.abc import Mapping

from baton.gateway.chat.template import ChatTemplate, TemplateFailure
from baton.gateway.request import TEMPLATE_SWITCHES

EFFORTS = ("none", "minimal", "low", "medium", "high", "xhigh", "max")

# By whether the model is to reason, and the effort asked for. None: the template is told no effort.
EffortSubstitutes = Mapping[tuple[bool, str], str | None]


def find_substitutes(
    template: ChatTemplate, tokens: Mapping[str, str], with_tools: bool
) -> EffortSubstitutes:
    """An effort that the template accepts has none."""
    if not template.reads_effort:
        return {}
    function = {"name": "f", "description": "", "parameters": {"type": "object", "properties": {}}}
    tools = [{"type": "function", "function": function}] if with_tools else None

    def accepts(thinking: bool, effort: str) -> bool:
        variables = {"tools": tools, "reasoning_effort": effort, **dict.fromkeys(TEMPLATE_SWITCHES, thinking)}
        try:
            template.render([{"role": "user", "content": "a question"}], True, tokens, variables)
        except TemplateFailure:
            return False
        return True

    # With reasoning off, no effort is near, and naming one could turn it on.
    substitutes: dict[tuple[bool, str], str | None] = {
        (False, effort): None for effort in EFFORTS if not accepts(False, effort)
    }
    accepted = [effort for effort in EFFORTS if accepts(True, effort)]
    if choices := [effort for effort in accepted if effort != "none"]:
        substitutes |= {(True, each): _nearest(each, choices) for each in EFFORTS if each not in accepted}
    return substitutes


def _nearest(effort: str, choices: list[str]) -> str:
    """The higher of two that are as near."""
    return min(reversed(choices), key=lambda each: abs(EFFORTS.index(each) - EFFORTS.index(effort)))
