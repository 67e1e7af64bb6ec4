"""A program that compiles one grammar or checks one value. It reads a job and prints the result, in JSON.

It limits its own time and memory, so that no schema can harm the gateway.
"""

import contextlib
import json
import resource
import sys
import threading
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from typing import Any

from baton.gateway.grammars.arguments import ANY_OBJECT, read_json, tool_arguments
from baton.gateway.grammars.order import MEMORY, SECONDS, AnswerOrder, Check, Fault, Grammar, Order
from baton.gateway.grammars.probe import NO_TEXT, WALK_BYTES, Probe
from baton.gateway.grammars.reply import Reply
from baton.gateway.grammars.rules import MAX_GRAMMAR_BYTES, TooComplex, Unenforceable
from baton.gateway.grammars.scalars import Lexicon
from baton.gateway.grammars.schema import Schema
from baton.gateway.grammars.values import Values
from baton.gateway.tools.formats import FORMATS

STACK = 2**22  # under a sampler's, which must survive whatever passes here
PLACE_CHARS = 200

_MARGIN = r"/[ \r\n]{1,2}/?"  # around an answer in JSON


class _Refusal(Exception):
    def __init__(self, tool: str, cause: Unenforceable) -> None:
        self.fault = Fault(reason=str(cause), tool=tool)
        self.is_too_complex = isinstance(cause, TooComplex)


def compile_reply(order: Order) -> Grammar | Fault:
    """One that is too much is written frugally, and then the tools that are not strict give way."""
    attempts = [(False, False), (True, False)]
    attempts += [(True, True)] * any(not tool["strict"] for tool in order["tools"])
    for frugal, yielding in attempts:
        try:
            grammar = _write(order, Lexicon(frugal), yielding)
        except _Refusal as refusal:
            if frugal or not refusal.is_too_complex:
                return refusal.fault
            continue
        if (size := len(grammar["lark"].encode(errors="replace"))) > MAX_GRAMMAR_BYTES:
            reason = f"its grammar has {size} bytes, and the limit is {MAX_GRAMMAR_BYTES}"
        elif not (reason := Probe(order["vocab"]).fault(grammar["lark"], walk=WALK_BYTES)):
            return grammar
    return Fault(reason=reason, tool=None)


def _write(order: Order, lexicon: Lexicon, yielding: bool) -> Grammar:
    grammar, answer, rules = Grammar(lark="", kinds={}, loose=[]), None, {}
    if order["answer"]:
        with _blaming(""):
            answer, loose = _answer(lexicon, order["answer"])
        grammar["loose"] += [""] * loose
    elements = order["format"] is not None and FORMATS[order["format"]].elements
    for tool in order["tools"]:
        name, schema = tool["name"], ANY_OBJECT if yielding and not tool["strict"] else tool["schema"]
        with _blaming(name):
            arguments = tool_arguments(lexicon, schema, tool["strict"], elements)
        rules[name], grammar["kinds"][name] = arguments.rule, arguments.kinds
        grammar["loose"] += [name] * (arguments.loose and tool["strict"])
    grammar["lark"] = lexicon.rules.lark(Reply(lexicon.rules, order, answer, rules).start())
    return grammar


def _answer(lexicon: Lexicon, order: AnswerOrder) -> tuple[str, bool]:
    if order["kind"] == "terminal":
        return lexicon.rules.rule(order["text"]), False
    schema = Schema(read_json(order["text"]), lenient=False)
    values = Values(lexicon, schema, order["kind"] == "ordered")
    if not values.possible((schema.root,)):
        raise Unenforceable(NO_TEXT)
    rule = values.rule((schema.root,))
    values.finish()
    if values.loose:
        schema.validator(schema.root)  # it must not fail only when the reply is written
    return lexicon.rules.rule(f"{_MARGIN} {rule} {_MARGIN}"), values.loose


@contextlib.contextmanager
def _blaming(tool: str) -> Iterator[None]:
    try:
        yield
    except Unenforceable as error:
        raise _Refusal(tool, error) from None
    except RecursionError:
        raise _Refusal(tool, TooComplex()) from None


def check_value(check: Check) -> str:
    """Why the value is not valid, or nothing."""
    schema = Schema(read_json(check["schema"]), lenient=False)
    try:
        error = next(schema.validator(schema.root).iter_errors(read_json(check["value"])), None)
    except (Unenforceable, ValueError, RecursionError) as failure:
        return f"it could not be checked ({str(failure)[:PLACE_CHARS]})"
    if error is None:
        return ""
    place = "".join(f"/{step}" for step in error.instance_path)[:PLACE_CHARS]
    return f"the value{f' at {place}' * bool(place)} breaks `{error.schema_path[-1]}`"


def run(job: dict[str, Any]) -> Grammar | Fault | str:
    return compile_reply(job["order"]) if "order" in job else check_value(job["check"])


def main() -> None:
    for limit, most in (
        (resource.RLIMIT_CPU, (SECONDS, SECONDS + 1)),  # the first has a signal of its own
        (resource.RLIMIT_AS, (MEMORY, MEMORY)),
        (resource.RLIMIT_CORE, (0, 0)),
    ):
        with contextlib.suppress(ValueError, OSError):  # already lower, or not on this system
            resource.setrlimit(limit, most)
    threading.stack_size(STACK)
    sys.setrecursionlimit(3000)
    with ThreadPoolExecutor(1) as pool:
        print(json.dumps(pool.submit(run, json.loads(sys.stdin.buffer.read())).result()))


if __name__ == "__main__":
    main()
