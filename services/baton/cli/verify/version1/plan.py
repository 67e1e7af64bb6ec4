"""A plan under its grammar. Tools that are not strict gave way where their grammar did not compile."""

from collections.abc import Collection, Sequence
from dataclasses import replace

from llguidance import LLParserLimits

from baton.cli.verify.version1.parameters import text_kinds
from baton.cli.verify.version1.reply import MAX_GRAMMAR_BYTES, compose
from baton.gateway.errors import ApiError
from baton.gateway.grammars.probe import Probe
from baton.gateway.model import Model
from baton.gateway.plan import Plan
from baton.gateway.request import Conversation, Tool
from baton.gateway.tools.prompt import callable_tools


def constrained(model: Model, plan: Plan) -> Plan:
    request, prompt = plan.request, plan.request.prompts[0]
    tools = callable_tools(prompt) if isinstance(prompt, Conversation) else ()
    reading = plan.reading.model_copy(update={"version": 1, "tools": {t.name: text_kinds(t) for t in tools}})
    plan, probe = replace(plan, reading=reading), Probe(model.vocab)
    if not (tools or request.constraint):
        return plan

    def grammar(some: Sequence[Tool], loose: Collection[str] = ()) -> str:
        """Empty if it cannot be used."""
        try:
            lark = compose(model.vocabulary.special, request, reading, some, loose)
        except ApiError:
            return ""
        is_large = len(lark.encode(errors="replace")) > MAX_GRAMMAR_BYTES
        return "" if is_large or probe.fault(lark, LLParserLimits(verbose_errors=False)) else lark

    lenient = [tool for tool in tools if not tool.strict]
    lark = (
        grammar(tools)
        or grammar(tools, [tool.name for tool in lenient if not grammar([tool])])
        or grammar(tools, [tool.name for tool in lenient])
    )
    if not lark:
        raise ApiError("Its constraint or its tools cannot be enforced.")
    return plan.under(lark)
