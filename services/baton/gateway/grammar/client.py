"""The gateway's side: a prepared request gets its grammar, and a finished value is checked."""

import json
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from typing import Any

from llguidance import regex_to_lark

from baton.gateway.access.admission import Reservation
from baton.gateway.chat.model import ServedModel
from baton.gateway.chat.prepare import PreparedRequest
from baton.gateway.chat.prompts.conversation import callable_tools
from baton.gateway.chat.tools.formats import FORMATS
from baton.gateway.chat.tools.parser_config import ANSWER
from baton.gateway.errors import ApiError, quote
from baton.gateway.grammar.pool import CompilerExhausted, pool
from baton.gateway.grammar.spec import (
    ANY_OBJECT,
    MEMORY,
    SECONDS,
    AnswerSpec,
    ReplySpec,
    ToolSpec,
    ValueCheck,
)
from baton.gateway.request import Constraint, Conversation, Delta, JsonSchema, NamedTool, OneOfTexts, Regex
from baton.protocol.grammar import with_budget

MAX_CHOICES = 10_000

_TOO_MUCH = f"in {SECONDS} s and {MEMORY >> 20} MiB"


async def constrained(
    model: ServedModel, prepared: PreparedRequest, reservation: Reservation
) -> PreparedRequest:
    """The request under its grammar, if it needs one. Raises a 400 with the reason if there can be none."""
    request, budget = prepared.request, _budget(model, prepared)
    constraint, prompt = request.constraint, request.prompts[0]
    if not (constraint or budget is not None or (isinstance(prompt, Conversation) and prompt.tools)):
        return prepared

    async def compiled(spec: ReplySpec) -> Any:
        job = await reservation.process(lambda: json.dumps({"reply": spec}).encode())
        try:
            return await pool().recall(job, reservation.key, request.cache_salt)
        except CompilerExhausted:
            tools = [
                t if t["strict"] else ToolSpec(name=t["name"], schema=ANY_OBJECT, strict=False)
                for t in spec["tools"]
            ]
            if tools == spec["tools"]:
                return {"reason": f"it is too complex to compile {_TOO_MUCH}. Simplify it", "tool": None}
            return await compiled({**spec, "tools": tools})

    spec = await reservation.process(lambda: _spec(model, prepared, budget is not None))
    result = await compiled(spec)
    if "reason" in result:
        tool, reason = result["tool"], result["reason"].removesuffix(".")
        param = constraint.param if constraint and (tool == ANSWER or not spec["tools"]) else "tools"
        subject = f"The strict tool {quote(tool)}" if tool else f"`{param}`"
        raise ApiError(f"{subject} cannot be enforced: {reason}.", param=param, code="invalid_grammar")
    schemas = {tool["name"]: tool["schema"] for tool in spec["tools"]}
    schemas |= {ANSWER: spec["answer"]["text"]} if spec["answer"] else {}
    learnt = {
        "is_json": isinstance(constraint, JsonSchema),
        "tools": result["kinds"],
        "checks": {name: schemas[name] for name in result["loose"]},
    }
    prepared = prepared.under(with_budget(result["lark"], budget))
    return replace(prepared, parser_config=prepared.parser_config.model_copy(update=learnt))


class ValueChecker:
    """Raises a 422 for a value that breaks a part of its schema that no grammar could enforce.

    A value is checked before the delta that would tell the client that it is whole.
    """

    def __init__(self, schemas: Mapping[str, str], reservation: Reservation) -> None:
        self._schemas, self._reservation = schemas, reservation
        self._tools: dict[int, str] = {}  # by choice, of the call in hand
        self._pieces: defaultdict[int, list[str]] = defaultdict(list)  # of its arguments, or of the answer

    async def passed(self, deltas: Sequence[Delta]) -> None:
        for delta in deltas if self._schemas else ():
            self._keep(delta.index, delta.text)
            for piece in delta.calls:
                if piece.name:
                    if delta.index in self._tools:
                        await self._check(delta.index)
                    self._tools[delta.index], self._pieces[delta.index] = piece.name, []
                self._keep(delta.index, piece.arguments)
            if delta.finish in ("stop", "tool_calls") and not delta.stop:
                await self._check(delta.index)

    def _keep(self, index: int, text: str) -> None:
        if text and self._tools.get(index, ANSWER) in self._schemas:
            self._pieces[index].append(text)
            self._reservation.keep(len(text))

    async def _check(self, index: int) -> None:
        tool, value = self._tools.get(index, ANSWER), "".join(self._pieces.pop(index, ()))
        if tool not in self._schemas:
            return
        job = json.dumps({"check": ValueCheck(schema=self._schemas[tool], value=value)}).encode()
        try:
            reason = await pool().run(job, self._reservation.key)
        except CompilerExhausted:
            reason = f"it could not be checked {_TOO_MUCH}"
        if reason:
            subject = f"call to {quote(tool)}" if tool else "answer"
            raise ApiError(
                f"The model's {subject} does not meet its schema: {reason}. That can be checked only when "
                "the value is whole. Say it in the prompt, or try another seed.",
                status=422,
                code="invalid_output",
            )


def _spec(model: ServedModel, prepared: PreparedRequest, budgeted: bool) -> ReplySpec:
    request, config, prompt = prepared.request, prepared.parser_config, prepared.request.prompts[0]
    chat = prompt if isinstance(prompt, Conversation) else Conversation(())
    tools = callable_tools(chat)
    form = model.template_for(True)[1].format if chat.tools else None
    demanded = bool(tools) and chat.tool_choice != "auto"
    own = FORMATS[config.family] if config.family else form
    markers = (*(own.markers if own else ()), *config.markers)
    return ReplySpec(
        vocab=model.vocab,
        tokens={each: model.vocabulary.added[each] for each in markers if each in model.vocabulary.added},
        thought=config.thought,
        markers=list(config.markers),
        budgeted=budgeted,
        free=config.free,
        answer=_answer(request.constraint) if request.constraint and not demanded else None,
        format=form.name if form else None,
        tools=[ToolSpec(name=t.name, schema=_text(t.parameters), strict=t.strict) for t in tools],
        barred=[] if tools else [tool.name for tool in chat.tools],
        many=chat.parallel_calls and not isinstance(chat.tool_choice, NamedTool),
        family=config.family,
        continues=config.continues,
    )


def _budget(model: ServedModel, prepared: PreparedRequest) -> int | None:
    """For reasoning, if the reply could go past it."""
    prompt, config = prepared.request.prompts[0], prepared.parser_config
    if not isinstance(prompt, Conversation) or prompt.thinking_budget is None or config.thought == "over":
        return None
    reasons = model.template_for(bool(prompt.tools))[1].reasons or config.markers[0] in model.vocabulary.added
    within = prompt.thinking_budget < max(job.sampling.max_tokens for job in prepared.jobs)
    return prompt.thinking_budget if within and (reasons or config.thought == "open") else None


def _answer(constraint: Constraint) -> AnswerSpec:
    if isinstance(constraint, JsonSchema):
        return {"kind": "ordered" if constraint.ordered else "unordered", "text": _text(constraint.schema)}
    return {"kind": "terminal", "text": terminal(constraint)}


def terminal(constraint: Regex | OneOfTexts) -> str:
    param = constraint.param
    if isinstance(constraint, Regex):
        _require_unicode([constraint.pattern], param)
        if (len(constraint.pattern) - len(constraint.pattern.rstrip("\\"))) % 2:
            raise ApiError(f"`{param}` ends in a lone backslash.", param=param)
        return f"/{regex_to_lark(constraint.pattern, 'dw')}/" if constraint.pattern else '""'
    if not 0 < len(constraint.options) <= MAX_CHOICES:
        raise ApiError(
            f"`{param}` has {len(constraint.options)} choices; give 1 to {MAX_CHOICES}.", param=param
        )
    _require_unicode(constraint.options, param)
    # One regex, since the lexer would take the longest of several strings and never go back.
    return "/" + "|".join("".join(map(_escape, option)) for option in constraint.options) + "|[^\\s\\S]/"


def _text(schema: Mapping[str, Any]) -> str:
    return json.dumps(dict(schema), separators=(",", ":"))


def _escape(character: str) -> str:
    return character if character.isalnum() else f"\\x{{{ord(character):x}}}"


def _require_unicode(texts: Iterable[str], param: str) -> None:
    try:
        "".join(texts).encode()
    except UnicodeEncodeError:
        raise ApiError(f"`{param}` holds half of a surrogate pair.", param=param) from None
