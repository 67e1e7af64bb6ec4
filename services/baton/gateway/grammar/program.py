"""A program that compiles one grammar or checks one value. It reads a job and prints the result, in JSON.

It limits its own time and memory, so that no schema can harm the gateway.
"""

import json
import sys
import threading
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from typing import Any

from baton.gateway.grammar.compiler import compile_reply
from baton.gateway.grammar.rules import Unenforceable
from baton.gateway.grammar.schema.clean import CleanSchema, read_json
from baton.gateway.grammar.spec import MEMORY, SECONDS, CompiledGrammar, CompileFailure, ValueCheck
from baton.host.confinement import limit_cpu, limit_memory

STACK = 2**22  # under a sampler's, which must survive whatever passes here
DETAIL_CHARS = 200


def check_value(check: ValueCheck) -> str:
    """Why the value is not valid, or nothing."""
    schema = CleanSchema(read_json(check["schema"]), lenient=False)
    try:
        error = next(schema.validator(schema.root).iter_errors(read_json(check["value"])), None)
    except (Unenforceable, ValueError, ArithmeticError, RecursionError) as failure:
        return f"it could not be checked ({str(failure)[:DETAIL_CHARS]})"
    if error is None:
        return ""
    where = "".join(f"/{step}" for step in error.instance_path)[:DETAIL_CHARS]
    return f"the value{f' at {where}' * bool(where)} breaks `{error.schema_path[-1]}`"


def run(job: dict[str, Any]) -> CompiledGrammar | CompileFailure | str:
    return compile_reply(job["reply"]) if "reply" in job else check_value(job["check"])


def main(work: Callable[[Any], object] = run, seconds: int = SECONDS, stack: int = STACK) -> None:
    limit_cpu(seconds)
    limit_memory(MEMORY)
    threading.stack_size(stack)
    sys.setrecursionlimit(3000)
    with ThreadPoolExecutor(1) as pool:
        print(json.dumps(pool.submit(work, json.loads(sys.stdin.buffer.read())).result()))


if __name__ == "__main__":
    main()
