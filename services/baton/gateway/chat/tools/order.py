"""A conversation's order, put as its template can take it. Clients send orders that many templates refuse."""

from collections import defaultdict, deque
from collections.abc import Iterator, Sequence
from dataclasses import replace

from baton.gateway.chat.tools.capabilities import TemplateCapabilities
from baton.gateway.json_body import Json
from baton.gateway.request import Message, ToolCall


def paired(messages: Sequence[Message], one_call_a_turn: bool) -> Iterator[Message]:
    """Results in the order of their calls, since most templates show no ids."""
    exchanges: list[tuple[Message, list[Message]]] = []
    for message in messages:
        if message.role == "tool" and exchanges and exchanges[-1][0].calls:
            exchanges[-1][1].append(message)
        else:
            exchanges.append((message, []))
    for message, results in exchanges:
        answers, others = _answers(message.calls, results)
        yield replace(message, calls=message.calls[:1]) if one_call_a_turn else message
        for number, (call, answer) in enumerate(zip(message.calls, answers, strict=True)):
            if number and one_call_a_turn:
                yield Message("assistant", calls=(call,))
            if answer:
                yield replace(answer, name=answer.name or call.name, call_id=call.id)
        yield from others


def _answers(
    calls: Sequence[ToolCall], results: Sequence[Message]
) -> tuple[list[Message | None], list[Message]]:
    """Each call's result, and those that are left. Ids may be missing or come twice: then order decides."""
    waiting: defaultdict[str, deque[int]] = defaultdict(deque)
    for number, call in enumerate(calls):
        waiting[call.id].append(number)
    answers: list[Message | None] = [None] * len(calls)
    others: deque[Message] = deque()
    for result in results:
        if numbers := waiting[result.call_id or ""]:
            answers[numbers.popleft()] = result
        else:
            others.append(result)
    return [answer or (others.popleft() if others else None) for answer in answers], list(others)


def arranged(capabilities: TemplateCapabilities, turns: Sequence[tuple[Json, bool]]) -> list[Json]:
    """Each turn comes with whether it was given another role than its message's."""
    runs: list[list[Json]] = []  # each becomes one turn
    joins = False  # the last turn was given another role, so the next of that role joins it
    for turn, moved in turns:
        last = runs[-1][-1] if runs else {"role": None}
        if turn["role"] == "system" and not (
            capabilities.takes_later_system if runs else capabilities.takes_system
        ):
            opening = len(runs) == 1 and last["role"] == "system"
            turn, moved = turn | {"role": "system" if opening else "user"}, True
        role, calling = turn["role"], last["role"] == "tool" or "tool_calls" in last
        if role == last["role"] and not calling and (moved or joins or capabilities.alternates):
            runs[-1].append(turn)
        else:
            if role == "user" and calling and not capabilities.takes_user_after_result:
                runs.append([{"role": "assistant", "content": ""}])
            elif role == "assistant" and capabilities.alternates and last["role"] in (None, "system"):
                runs.append([{"role": "user", "content": ""}])
            runs.append([turn])
        joins = moved
    made = [_joined(run) for run in runs]
    for turn in made[:-1]:
        if turn["role"] == "assistant" and not turn["content"] and "tool_calls" not in turn:
            turn["content"] = "" if capabilities.takes_empty_reply else "..."
    if made and made[0]["role"] == "system" and made[-1]["role"] != "user" and not capabilities.keeps_system:
        return _system_in_last_question(made)
    roles = [turn["role"] for turn in made]
    refused = not capabilities.takes_lone_system if roles == ["system"] else capabilities.needs_question
    if roles and refused and "user" not in roles:
        made.insert(roles[0] == "system", {"role": "user", "content": ""})
    return made


def _joined(run: Sequence[Json]) -> Json:
    """Only its last turn can hold calls."""
    fields = {name: value for turn in reversed(run) for name, value in turn.items()}
    return fields | {"content": "\n\n".join(turn["content"] for turn in run if turn["content"])}


def _system_in_last_question(turns: Sequence[Json]) -> list[Json]:
    """Where such a template puts it while the user has the last word."""
    system, *rest = turns
    for turn in reversed(rest):
        if turn["role"] == "user":
            turn["content"] = f"{system['content']}\n\n{turn['content']}"
            return rest
    return [system | {"role": "user"}, *rest]
