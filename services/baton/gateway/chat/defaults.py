"""Fills in what a request leaves out."""

from collections.abc import Sequence
from dataclasses import replace
from itertools import takewhile
from typing import Any

from baton.gateway.request import Conversation, Message, Request
from baton.protocol.defaults import NO_LIMIT, RequestDefaults

_SAME_NAMES = (
    *("temperature", "top_k", "top_p", "min_p", "seed", "max_tokens"),
    *("repetition_penalty", "presence_penalty", "frequency_penalty", "penalty_window"),
)


def open_settings(request: Request) -> set[str]:
    """The names of the defaults that could change this request."""
    names = {*request.unasked, *(name for name in _SAME_NAMES if getattr(request, name) is None)}
    # A stop string could cut a constrained reply short, and leave it invalid.
    if request.default_stop and not (request.stop or request.constraint or request.ignore_eos):
        names.add("stop")
    if isinstance(chat := request.prompts[0], Conversation):  # the others differ only in their text
        may_think = chat.thinking is not False or "thinking" in names
        is_open = {
            "system": chat.default_system and not any(each.role == "system" for each in chat.messages[:1]),
            "thinking": chat.thinking is None,
            "reasoning_effort": may_think and chat.effort is None,
            "thinking_budget": may_think and chat.default_budget and chat.thinking_budget is None,
        }
        names.update(name for name, is_so in is_open.items() if is_so)
    return names


def taken_by(request: Request, defaults: RequestDefaults) -> RequestDefaults:
    """Those of the defaults that the request does not override."""
    overridden = dict.fromkeys(RequestDefaults.model_fields.keys() - open_settings(request))
    return defaults.model_copy(update={"thinking": defaults.switch} | overridden)


def with_defaults(request: Request, defaults: RequestDefaults, examples: Sequence[Message] = ()) -> Request:
    """In the result, a limit of None is no limit. `examples` are turns that begin every conversation."""
    taken = taken_by(request, defaults)
    settings: dict[str, Any] = {k: v for k, v in taken.given.items() if k in (*_SAME_NAMES, "stop")}
    settings["max_tokens"] = _limit(taken.max_tokens, request.max_tokens)
    prompts = (_filled(p, taken, examples) if isinstance(p, Conversation) else p for p in request.prompts)
    return replace(request, prompts=tuple(prompts), **settings)


def _filled(chat: Conversation, taken: RequestDefaults, examples: Sequence[Message]) -> Conversation:
    own = tuple(takewhile(lambda message: message.role == "system", chat.messages))
    system = (Message("system", taken.system),) if taken.system else own
    thinking = chat.thinking if taken.thinking is None else taken.thinking
    # Of an effort and a switch that disagree, the switch was set further up.
    agrees = thinking != (taken.reasoning_effort == "none")
    return replace(
        chat,
        messages=(*system, *(() if chat.context else examples), *chat.messages[len(own) :]),
        thinking=thinking,
        effort=chat.effort or (taken.reasoning_effort if agrees else None),
        thinking_budget=_limit(taken.thinking_budget, chat.thinking_budget),
    )


def _limit(taken: int | None, given: int | None) -> int | None:
    limit = given if taken is None else taken
    return None if limit == NO_LIMIT else limit
