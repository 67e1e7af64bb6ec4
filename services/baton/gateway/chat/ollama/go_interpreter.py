"""Runs a parsed Go template. It can reach only the values that it is given, and has a budget of steps."""

from collections.abc import Callable, Iterable, Mapping
from typing import Any

from baton.gateway.chat.ollama.go_syntax import (
    MAX_NESTING,
    GoBlock,
    GoCommand,
    GoConstant,
    GoInclude,
    GoJump,
    GoNodes,
    GoPath,
    GoPipeline,
)
from baton.gateway.chat.ollama.go_values import GoSlice, field_of, printed
from baton.gateway.chat.template import TemplateFailure
from baton.gateway.errors import quote

CHARS_A_STEP = 64
LOGIC = ("and", "or")


class GoInterpreter:
    """All the runs of one interpreter add to its `text`, and share its budget."""

    def __init__(
        self, defined: Mapping[str, GoNodes], functions: Mapping[str, Callable[..., Any]], steps: int
    ) -> None:
        self._defined, self._functions = defined, functions
        self._budget = self._left = steps
        self._written: list[str] = []
        self._scopes: list[dict[str, Any]] = []

    @property
    def text(self) -> str:
        return "".join(self._written)

    def run(self, nodes: GoNodes, value: Any) -> None:
        if len(self._scopes) > 2 * MAX_NESTING:
            raise TemplateFailure(f"its templates include each other more than {MAX_NESTING} deep")
        self._scopes.append({"$": value})
        self._nodes(nodes, value)
        self._scopes.pop()

    def _nodes(self, nodes: GoNodes, dot: Any) -> GoJump | None:
        for node in nodes:
            match node:
                case str():
                    self._write(node)
                case GoPipeline():
                    value = self._bound(node, dot)
                    if not node.variables:
                        self._write("<no value>" if value is None else printed(value))
                case GoBlock():
                    self._scopes.append({})
                    jump = self._range(node, dot) if node.keyword == "range" else self._branch(node, dot)
                    self._scopes.pop()
                    if jump:
                        return jump
                case GoInclude(name=name):
                    if name not in self._defined:
                        raise TemplateFailure(f"it includes {quote(name)}, which it does not define")
                    self.run(self._defined[name], self._bound(node.argument, dot))
                case GoJump():
                    return node
        return None

    def _branch(self, block: GoBlock, dot: Any) -> GoJump | None:
        for condition, body in block.branches:
            if value := self._bound(condition, dot):
                return self._nodes(body, value if block.keyword == "with" else dot)
        return self._nodes(block.otherwise, dot)

    def _range(self, block: GoBlock, dot: Any) -> GoJump | None:
        ((head, body),) = block.branches
        is_empty = True
        for pair in _entries(self._value(head, dot)):
            is_empty = False
            self._spend(1)
            for name, value in zip(reversed(head.variables), reversed(pair), strict=False):
                self._set(name, value, head.declares)
            self._scopes.append({})
            jump = self._nodes(body, pair[1])
            self._scopes.pop()
            if jump and jump.keyword == "break":
                break
        return self._nodes(block.otherwise, dot) if is_empty else None

    def _bound(self, pipeline: GoPipeline, dot: Any) -> Any:
        """Its value, which its variable takes."""
        value = self._value(pipeline, dot)
        for name in pipeline.variables:
            self._set(name, value, pipeline.declares)
        return value

    def _value(self, pipeline: GoPipeline, dot: Any) -> Any:
        piped: tuple[Any, ...] = ()
        for command in pipeline.commands:
            piped = (self._command(command, dot, piped),)
        return piped[0]

    def _command(self, command: GoCommand, dot: Any, piped: tuple[Any, ...]) -> Any:
        name = command.function
        self._spend(1 + len(command.operands))
        if not name:
            return self._operand(command.operands[0], dot)
        value = None
        if name in LOGIC:
            for operand in command.operands:
                if bool(value := self._operand(operand, dot)) == (name == "or"):
                    return value
            return piped[0] if piped else value
        operands = [*(self._operand(each, dot) for each in command.operands), *piped]
        # Ahead of the call, so that no text is made that the budget does not cover.
        self._spend(sum(len(each) for each in operands if isinstance(each, str)) // CHARS_A_STEP)
        try:
            value = self._functions[name](*operands)
        except (TypeError, IndexError):
            raise TemplateFailure(f"it gives `{name}` the wrong number or kind of values") from None
        self._spend(len(value) // CHARS_A_STEP if isinstance(value, str) else 0)
        return value

    def _operand(self, operand: GoConstant | GoPath, dot: Any) -> Any:
        if isinstance(operand, GoConstant):
            return operand.value
        if isinstance(operand.start, GoPipeline):
            value = self._bound(operand.start, dot)
        else:
            value = dot if operand.start == "." else self._scope_of(operand.start)[operand.start]
        for name in operand.fields:
            value = field_of(value, name)
        return value

    def _set(self, name: str, value: Any, declares: bool) -> None:
        (self._scopes[-1] if declares else self._scope_of(name))[name] = value

    def _scope_of(self, name: str) -> dict[str, Any]:
        for scope in self._scopes[::-1]:
            if name in scope:
                return scope
        raise TemplateFailure(f"the variable {quote(name)} is not defined")

    def _write(self, text: str) -> None:
        self._spend(1 + len(text) // CHARS_A_STEP)
        self._written.append(text)

    def _spend(self, steps: int) -> None:
        self._left -= steps
        if self._left < 0:
            raise TemplateFailure(f"it takes more than its limit of {self._budget} steps")


def _entries(value: Any) -> Iterable[tuple[Any, Any]]:
    if isinstance(value, dict):
        return ((key, value[key]) for key in sorted(value))
    if value is None or isinstance(value, GoSlice | list):
        return enumerate(value or ())
    if type(value) is int:
        return enumerate(range(value))
    raise TemplateFailure("it ranges over a value that is no list, map or number")
