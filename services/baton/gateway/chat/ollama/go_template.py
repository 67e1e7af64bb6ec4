"""An Ollama template as a chat template. It gets the same shielded turns as one in Jinja.

A template that reads `.Messages` runs once. An older one runs once for each exchange, with `.System`,
`.Prompt` and `.Response`, and its last run ends at `.Response`. Neither kind is told whether to open the
model's turn: it does, unless the last message is the model's own, which it then leaves open.
"""

import re
import secrets
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import replace
from datetime import date, datetime, timedelta
from itertools import groupby
from typing import Any

from baton.gateway.chat.ollama.go_inputs import Turn, go_message, go_tools
from baton.gateway.chat.ollama.go_interpreter import LOGIC, GoInterpreter
from baton.gateway.chat.ollama.go_syntax import (
    GoBlock,
    GoNode,
    GoNodes,
    GoPath,
    GoPipeline,
    GoSyntaxError,
    parse,
)
from baton.gateway.chat.ollama.go_values import FUNCTIONS, GoSlice
from baton.gateway.chat.template import ChatTemplate, TemplateFailure
from baton.gateway.errors import StartError

# A run's steps: so many, more for each message or tool and for each character, and never over the most.
LEAST_STEPS, STEPS_AN_ENTRY, MOST_STEPS = 100_000, 2_000, 10_000_000

_DAYS_AGO = {"currentDate": 0, "yesterdayDate": 1}
_LEVELS = {"none": "low", "minimal": "low", "xhigh": "high"}
_THOUGHT = re.compile(r"\s*<think>(.*?)</think>\s*", re.DOTALL)
_QUESTION = {"role": "user", "content": "a question"}


class GoTemplate(ChatTemplate):
    always_opens = True

    def _compile(self, origin: str) -> None:
        try:
            self._program = parse(self.source, {*FUNCTIONS, *LOGIC, *_DAYS_AGO})
            self._names = names = self._program.names
            self._body = self._program.body
            if not names & {"Messages", "Response"}:
                self._body += parse("{{.Response}}", ()).body
            self._parts_calls = False
            if not self._shows("PROBE", _QUESTION | {"content": "PROBE"}):
                raise TemplateFailure("it never writes the user's message")
        except (GoSyntaxError, TemplateFailure) as error:
            raise StartError(f"The Go template in {origin} cannot be used: {error}.") from error
        self.reads_tools = "Tools" in names
        # gpt-oss's template reads the switch only to name an effort, and its model reasons all the same.
        self.reads_thinking = "Think" in names and "<|channel|>" not in self.source
        self.reads_effort, self.reads_date = "ThinkLevel" in names, not names.isdisjoint(_DAYS_AGO)
        if "ToolCalls" in names:
            call = {"id": "", "function": {"name": "PROBE", "arguments": {}}}
            calling = {"role": "assistant", "content": "", "tool_calls": [call]}
            alone, remarked = calling, calling | {"content": "a remark"}
            try:
                shown = [self._shows("PROBE", _QUESTION, each, _QUESTION) for each in (alone, remarked)]
            except TemplateFailure:  # which a conversation with calls is then told
                return
            self._parts_calls = shown == [True, False]

    def infill(self, prefix: str, suffix: str) -> str | None:
        if "Suffix" not in self._names:
            return None
        interpreter = self._interpreter({}, 1, len(prefix) + len(suffix))
        interpreter.run(self._body, {"Prompt": prefix, "Suffix": suffix, "Response": ""})
        return interpreter.text

    def _shows(self, text: str, *turns: Turn) -> bool:
        return text in self.render(turns, True, {})

    def _render(self, names: Mapping[str, Any]) -> str:
        given, tools = names["messages"], names["tools"] or ()
        if not all(isinstance(turn["content"], str) for turn in given):
            raise TemplateFailure("a message's content must be text")
        turns = list(self._collated(given))
        end = str(secrets.randbits(96))
        if names["add_generation_prompt"] and turns and turns[-1]["role"] == "assistant":
            turns.append({"role": "assistant", "content": end})  # so that the one before it is closed
        interpreter = self._interpreter(names, len(turns) + len(tools), len(repr((turns, tools))))
        common = self._thinking(names)
        if "Messages" in self._names:
            system = "\n\n".join(turn["content"] for turn in given if turn["role"] == "system")
            messages = GoSlice.of(list(map(go_message, turns)))
            values = {"System": system, "Messages": messages, "Tools": go_tools(tools), "Response": ""}
            interpreter.run(self._body, values | common)
        else:
            *earlier, last = _exchanges(turns)
            for exchange in earlier:
                interpreter.run(self._body, exchange | common)
            interpreter.run(_up_to_response(self._body)[0], last | common)
        return interpreter.text.partition(end)[0]

    def _interpreter(self, names: Mapping[str, Any], entries: int, chars: int) -> GoInterpreter:
        today = date.fromisoformat(names.get("strftime_now", datetime.now().strftime)("%Y-%m-%d"))

        def day(ago: int) -> Callable[..., str]:
            return lambda *_: (today - timedelta(ago)).isoformat()

        functions = {**FUNCTIONS, **{name: day(ago) for name, ago in _DAYS_AGO.items()}}
        steps = min(MOST_STEPS, LEAST_STEPS + STEPS_AN_ENTRY * entries + chars)
        return GoInterpreter(self._program.defined, functions, steps)

    def _thinking(self, names: Mapping[str, Any]) -> dict[str, Any]:
        """As in Ollama, a model whose template writes reasoning reasons unless it is told not to."""
        switch = names.get("enable_thinking", names.get("thinking", "Thinking" in self._names or None))
        effort = names.get("reasoning_effort") or "medium"
        level = _LEVELS.get(effort, effort) if switch else ""
        return {"Think": bool(switch), "IsThinkSet": switch is not None, "ThinkLevel": level}

    def _collated(self, turns: Sequence[Turn]) -> Iterator[Turn]:
        """Neighbours of one role are joined, unless that would lose a call or a result."""

        def kind(entry: tuple[int, Turn]) -> object:
            number, turn = entry
            return number if turn["role"] == "tool" or "tool_calls" in turn else turn["role"]

        for _, entries in groupby(enumerate(turns), kind):
            numbers, run = zip(*entries, strict=True)
            turn = {**run[0], "content": "\n\n".join(each["content"] for each in run)}
            is_earlier_reply = turn["role"] == "assistant" and numbers[-1] < len(turns) - 1
            if is_earlier_reply and "Thinking" in self._names and (found := _THOUGHT.match(turn["content"])):
                turn |= {"content": turn["content"][found.end() :], "reasoning_content": found[1].strip()}
            if self._parts_calls and turn["content"] and (calls := turn.pop("tool_calls", None)):
                yield turn
                turn = {"role": "assistant", "content": "", "tool_calls": calls}
            yield turn


def _exchanges(turns: Sequence[Turn]) -> Iterator[dict[str, str]]:
    fields = {"system": "System", "user": "Prompt", "assistant": "Response"}
    order = list(fields.values())
    exchange = dict.fromkeys(order, "")
    for turn in turns:
        if name := fields.get(turn["role"]):
            if any(exchange[each] for each in order[order.index(name) :]):
                yield exchange
                exchange = dict.fromkeys(order, "")
            exchange[name] = turn["content"]
    yield exchange


def _up_to_response(nodes: GoNodes) -> tuple[GoNodes, bool]:
    """Without all that follows the first action that reads `.Response`; and whether there is one."""
    for number, node in enumerate(nodes):
        if cut := _cut(node):
            return (*nodes[:number], cut), True
    return nodes, False


def _cut(node: GoNode) -> GoNode | None:
    if isinstance(node, GoPipeline):
        operands = (each for command in node.commands for each in command.operands)
        return node if GoPath(".", ("Response",)) in operands else None
    if not isinstance(node, GoBlock):
        return None
    for number, (condition, body) in enumerate(node.branches):
        kept, found = _up_to_response(body)
        if found:
            return GoBlock(node.keyword, (*node.branches[:number], (condition, kept)), ())
    kept, found = _up_to_response(node.otherwise)
    return replace(node, otherwise=kept) if found else None
