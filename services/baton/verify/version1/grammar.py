"""Gives a request its grammar. Tools that are not strict gave way where their grammar did not compile."""

import json
import subprocess
import sys
from collections.abc import Collection, Sequence
from dataclasses import replace

from baton.gateway.chat.model import ServedModel
from baton.gateway.chat.prepare import PreparedRequest
from baton.gateway.chat.prompts.conversation import callable_tools
from baton.gateway.errors import ApiError
from baton.gateway.request import Conversation, Tool
from baton.verify.version1.parameters import text_kinds
from baton.verify.version1.reply import MAX_GRAMMAR_BYTES, compose


def constrained(model: ServedModel, prepared: PreparedRequest) -> PreparedRequest:
    request, prompt = prepared.request, prepared.request.prompts[0]
    tools = callable_tools(prompt) if isinstance(prompt, Conversation) else ()
    kinds = {tool.name: text_kinds(tool) for tool in tools}
    config = prepared.parser_config.model_copy(update={"version": 1, "tools": kinds})
    prepared = replace(prepared, parser_config=config)
    if not (tools or request.constraint):
        return prepared

    def grammar(some: Sequence[Tool], loose: Collection[str] = ()) -> str:
        """Empty if it cannot be used. No user sees the reason."""
        try:
            lark = compose(model.vocabulary.special, request, config, some, loose)
        except ApiError:
            return ""
        fits = len(lark.encode(errors="replace")) <= MAX_GRAMMAR_BYTES
        return lark if fits and _compiles(lark, model.vocab) else ""

    def faulty(some: Sequence[Tool]) -> list[str]:
        """By halves, since each try costs a process."""
        if not some or grammar(some):
            return []
        half = len(some) // 2
        return faulty(some[:half]) + faulty(some[half:]) if half else [some[0].name]

    lenient = [tool for tool in tools if not tool.strict]
    lark = (
        grammar(tools) or grammar(tools, faulty(lenient)) or grammar(tools, [tool.name for tool in lenient])
    )
    if not lark:
        raise ApiError("Its constraint or its tools cannot be enforced.")
    return prepared.under(lark)


def _compiles(lark: str, vocab: int) -> bool:
    job = json.dumps({"lark": lark, "vocab": vocab})
    command = (sys.executable, "-P", "-m", f"{__package__}.probe")
    return subprocess.run(command, input=job, capture_output=True, text=True, check=False).stdout == "true\n"
