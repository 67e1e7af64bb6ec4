"""Parses the language of Go's `text/template` into a tree. What it does not know, it refuses by name."""

import ast
import re
from collections.abc import Collection, Iterator
from dataclasses import dataclass, field
from typing import NoReturn

from baton.gateway.errors import quote

MAX_CHARS = 256 * 1024
MAX_NESTING = 48  # of blocks and brackets together

_SPACE = " \t\r\n"
_OPENING = re.compile(r"\{\{(?P<trim>-[ \t\r\n])?(?P<comment>/\*(?s:.*?)(?:\*/|\Z))?")
_TOKEN = re.compile(
    r"""[ \t\r\n]-\}\}(?P<trim>)
    | \}\}(?P<close>)
    | [ \t\r\n]+?(?=[ \t\r\n]-\}\})(?P<gap>) | [ \t\r\n]+(?P<space>)
    | (?P<string>"(?:[^"\\\n]|\\[abfnrtv\\"]|\\x[0-7][0-9a-fA-F]|\\u[0-9a-fA-F]{4})*"|`[^`]*`)
    | (?P<number>[-+]?(?:0|[1-9][0-9]{0,17})(?:\.[0-9]+)?)(?![\w.])
    | (?P<path>(?:\$\w*|\))(?:\.\w+)*|(?:\.[^\W\d]\w*)+|\.)
    | (?P<word>[^\W\d]\w*)
    | (?P<sign>:=|[=,|(])""",
    re.VERBOSE,
)
_CONSTANTS = {"true": True, "false": False, "nil": None}


class GoSyntaxError(Exception):
    """The text says where, and what."""


@dataclass(frozen=True, slots=True)
class GoConstant:
    value: object


@dataclass(frozen=True, slots=True)
class GoPath:
    start: "str | GoPipeline"  # a variable's name, or `.`
    fields: tuple[str, ...]


@dataclass(frozen=True, slots=True)
class GoCommand:
    function: str  # empty where it is only its one operand
    operands: tuple[GoConstant | GoPath, ...]


@dataclass(frozen=True, slots=True)
class GoPipeline:
    commands: tuple[GoCommand, ...]
    variables: tuple[str, ...] = ()
    declares: bool = False  # the variables are new


@dataclass(frozen=True, slots=True)
class GoBlock:
    keyword: str  # `if`, `with` or `range`
    # An `else if` or `else with` is one more, so that a long chain of them nests no deeper.
    branches: tuple[tuple[GoPipeline, "GoNodes"], ...]
    otherwise: "GoNodes"


@dataclass(frozen=True, slots=True)
class GoJump:
    keyword: str  # `break` or `continue`


@dataclass(frozen=True, slots=True)
class GoInclude:
    name: str
    argument: GoPipeline


GoNode = str | GoPipeline | GoBlock | GoJump | GoInclude
GoNodes = tuple[GoNode, ...]


@dataclass(frozen=True, slots=True)
class GoProgram:
    body: GoNodes
    defined: dict[str, GoNodes] = field(default_factory=dict)
    names: frozenset[str] = frozenset()  # of the fields and functions that it uses


def parse(source: str, functions: Collection[str]) -> GoProgram:
    if len(source) > MAX_CHARS:
        raise GoSyntaxError(f"it has {len(source)} characters, and the limit is {MAX_CHARS}")
    return _GoParser(source, functions).program()


def _tokens(source: str) -> Iterator[tuple[str, str, int]]:
    """Each one's kind, text and offset. An action is its tokens and then a `close`."""
    at, trims = 0, False
    while True:
        opening = _OPENING.search(source, at)
        text = source[at : opening.start() if opening else None]
        text = text.lstrip(_SPACE) if trims else text
        if text := text.rstrip(_SPACE) if opening and opening["trim"] else text:
            yield "text", text, at
        if not opening:
            yield "end", "", len(source)
            return
        at, kind = opening.end(), ""
        while kind not in ("trim", "close"):
            if not (token := _TOKEN.match(source, at)):
                yield "unknown", source[at : at + 20].partition("}}")[0], at
                return
            kind = token.lastgroup or ""
            if token[kind]:
                yield kind, token[0], at
            at = token.end()
        trims = kind == "trim"
        if not opening["comment"]:
            yield "close", "}}", at


class _GoParser:
    def __init__(self, source: str, functions: Collection[str]) -> None:
        self._source, self._functions = source, functions
        self._tokens = list(_tokens(source))
        self._at = 0
        self._variables = ["$"]
        self._loops = 0
        self._defined: dict[str, GoNodes] = {}
        self._names: set[str] = set()

    def program(self) -> GoProgram:
        body = self._nodes(0)
        if self._peek()[0] != "end":
            self._unexpected()
        return GoProgram(body, self._defined, frozenset(self._names))

    def _nodes(self, depth: int) -> GoNodes:
        """Up to an `else`, an `end` or the end of the text."""
        self._check_depth(depth)
        nodes: list[GoNode] = []
        while (token := self._peek())[0] != "end" and token not in (("word", "else"), ("word", "end")):
            kind, text = token
            if kind == "text":
                nodes.append(self._take())
            elif text in ("if", "with", "range"):
                nodes.append(self._block(depth))
            elif text in ("break", "continue") and self._loops:
                nodes.append(GoJump(self._take()))
                self._expect("}}")
            elif text == "define" and not depth:
                self._define()
            elif self._accept("template"):
                nodes.append(GoInclude(self._name(), self._action(depth)))
            else:
                nodes.append(self._action(depth))
        return tuple(nodes)

    def _block(self, depth: int) -> GoBlock:
        keyword, known = self._take(), len(self._variables)
        branches: list[tuple[GoPipeline, GoNodes]] = []
        otherwise: GoNodes = ()
        while True:
            condition = self._action(depth, 2 if keyword == "range" else 1)
            self._loops += keyword == "range"
            branches.append((condition, self._nodes(depth + 1)))
            self._loops -= keyword == "range"
            if not self._accept("else"):
                break
            if keyword == "range" or not self._accept(keyword):
                self._expect("}}")
                otherwise = self._nodes(depth + 1)
                break
        self._expect("end", "}}")
        del self._variables[known:]
        return GoBlock(keyword, tuple(branches), otherwise)

    def _define(self) -> None:
        self._take()
        name, outer, self._variables = self._name(), self._variables, ["$"]
        self._expect("}}")
        self._defined[name], self._variables = self._nodes(1), outer
        self._expect("end", "}}")

    def _name(self) -> str:
        return _unquoted(self._take()) if self._peek()[0] == "string" else self._unexpected()

    def _action(self, depth: int, most_variables: int = 1) -> GoPipeline:
        pipeline = self._pipeline(depth, most_variables)
        self._expect("}}")
        return pipeline

    def _pipeline(self, depth: int, most_variables: int = 1) -> GoPipeline:
        self._check_depth(depth)
        variables: list[str] = []
        declares = False
        if re.fullmatch(r"\$\w*", self._peek()[1]) and self._peek(1)[1] in (":=", "=", ","):
            variables.append(self._take())
            if most_variables > 1 and self._accept(","):
                variables.append(self._take() if self._peek()[1].startswith("$") else self._unexpected())
            if not (declares := self._accept(":=")):
                self._expect("=")
                for name in variables:
                    self._check_known(name)
        commands = [self._command(depth)]
        while self._accept("|"):
            if self._peek()[0] != "word":
                self._unexpected()
            commands.append(self._command(depth))
        self._variables += variables * declares
        return GoPipeline(tuple(commands), tuple(variables), declares)

    def _command(self, depth: int) -> GoCommand:
        kind, text = self._peek()
        if kind != "word" or text in _CONSTANTS:
            return GoCommand("", (self._operand(depth),))
        function, operands = self._function(), []
        while self._peek()[1] not in ("|", "}}") and not self._peek()[1].startswith(")"):
            operands.append(self._operand(depth))
        return GoCommand(function, tuple(operands))

    def _function(self) -> str:
        if (name := self._peek()[1]) not in self._functions:
            self._fail(f"Baton does not have {quote(name)}")
        self._names.add(name)
        return self._take()

    def _operand(self, depth: int) -> GoConstant | GoPath:
        kind, text = self._peek()
        if kind == "string":
            return GoConstant(_unquoted(self._take()))
        if kind == "number":
            return GoConstant(float(self._take()) if "." in text else int(self._take()))
        if kind == "word" and text in _CONSTANTS:
            return GoConstant(_CONSTANTS[self._take()])
        if kind == "word":
            return GoPath(GoPipeline((GoCommand(self._function(), ()),)), ())
        inner = self._pipeline(depth + 1) if self._accept("(") else None
        kind, text = self._peek()
        if kind != "path" or text.startswith(")") != bool(inner):
            self._unexpected()
        start, *fields = text.split(".")
        if start.startswith("$"):
            self._check_known(start)
        self._take()
        self._names.update(fields)
        return GoPath(inner or start or ".", tuple(filter(None, fields)))

    def _peek(self, ahead: int = 0) -> tuple[str, str]:
        return self._tokens[min(self._at + ahead, len(self._tokens) - 1)][:2]

    def _take(self) -> str:
        self._at += 1
        return self._tokens[self._at - 1][1]

    def _accept(self, text: str) -> bool:
        found = self._peek()[1] == text and self._peek()[0] != "text"
        self._at += found
        return found

    def _expect(self, *texts: str) -> None:
        for text in texts:
            if not self._accept(text):
                self._unexpected()

    def _check_known(self, variable: str) -> None:
        if variable not in self._variables:
            self._fail(f"the variable {quote(variable)} is not defined")

    def _check_depth(self, depth: int) -> None:
        if depth > MAX_NESTING:
            self._fail(f"it nests more than {MAX_NESTING} deep")

    def _unexpected(self) -> NoReturn:
        text = self._peek()[1]
        self._fail(f"Baton cannot read {quote(text)} there" if text else "it ends with something left open")

    def _fail(self, reason: str) -> NoReturn:
        offset = self._tokens[min(self._at, len(self._tokens) - 1)][2]
        line = self._source.count("\n", 0, offset) + 1
        raise GoSyntaxError(f"line {line}: {reason}")


def _unquoted(literal: str) -> str:
    """The escapes that the lexer lets through mean the same in Python."""
    if literal.startswith("`"):
        return literal[1:-1].replace("\r", "")
    return re.sub(r"\\(?:x..|u....|.)", lambda escape: ast.literal_eval(f'"{escape[0]}"'), literal[1:-1])
