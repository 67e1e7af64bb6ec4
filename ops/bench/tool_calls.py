"""Holds constrained tool calls against those that the same model writes with no grammar, and times them.

From the repository's root: python -m ops.bench.tool_calls
It exits 1 if a grammar let an invalid call through, or changed a valid one that had only listed keys.
"""

import argparse
import json
import re
import sys
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from statistics import median
from typing import Any

from jsonschema import Draft202012Validator

from ops.bench.support.mcp_tools import SERVERS, TEXT, Json, record
from ops.bench.support.pages import publish, table
from tests.support.servers import SMOL, Server, serve

MODELS = ("ibm-granite/granite-3.1-1b-a400m-instruct", "HuggingFaceTB/SmolLM2-1.7B-Instruct")
CHAT = "/v1/chat/completions"
GREEDY = {"temperature": 0, "max_tokens": 160}
AT_ONCE = 8
ROUNDS = 15
COLUMNS = (
    "Requests",
    "Valid free calls",
    "Same",
    "Had an unlisted key",
    "Constrained calls",
    "Valid",
    "Cut short",
)

Call = tuple[Any, Any]


def post(server: Server, path: str, body: Json) -> Json:
    status, reply = server.request(path, {"model": server.model} | body, timeout=1800)
    if status != 200:
        raise RuntimeError(reply)
    return dict(reply)


def free_text(server: Server, chat: Json) -> str:
    """From the chat's own prompt, as a completion, which has no grammar."""
    prompt = post(server, "/tokenize", chat)["tokens"]
    reply = post(server, "/v1/completions", {"prompt": prompt, "skip_special_tokens": False} | GREEDY)
    return str(reply["choices"][0]["text"])


def distinct(pairs: list[tuple[str, Any]]) -> Json:
    if len(dict(pairs)) < len(pairs):
        raise ValueError("a key comes twice")
    return dict(pairs)


def first_call(text: str) -> Call | None:
    """Read by the standard library, and not by Baton."""
    if not (marker := re.search(r"<\|?tool_call\|?>\s*\[?\s*", text)):
        return None
    try:
        call = json.JSONDecoder(object_pairs_hook=distinct).raw_decode(text, marker.end())[0]
    except ValueError:
        return None
    return (call.get("name"), call.get("arguments")) if isinstance(call, dict) else None


def is_valid(call: Call | None, tools: list[Json]) -> bool:
    schemas = [
        each["function"]["parameters"] for each in tools if call and each["function"]["name"] == call[0]
    ]
    checker = Draft202012Validator.FORMAT_CHECKER
    return bool(
        call and schemas and Draft202012Validator(schemas[0], format_checker=checker).is_valid(call[1])
    )


def closed(tool: Json) -> Json:
    parameters = tool["function"]["parameters"] | {"additionalProperties": False}
    return {"function": tool["function"] | {"parameters": parameters}}


def compare(server: Server, request: str, tools: list[Json]) -> Counter[str]:
    chat = {"messages": [{"role": "user", "content": request}], "tools": tools}
    free = first_call(text := free_text(server, chat))
    counts = Counter({"Requests": 1, "Valid free calls": is_valid(free, tools)})
    for choice in ("auto", "required"):
        reply = post(server, CHAT, chat | GREEDY | {"tool_choice": choice})["choices"][0]
        made = [each["function"] for each in reply["message"].get("tool_calls") or ()]
        if reply["finish_reason"] == "length" and made and not made[-1]["arguments"].endswith("}"):
            counts["Cut short"] += 1
            print("cut:", choice, made.pop(), file=sys.stderr)
        calls = [(each["name"], json.loads(each["arguments"])) for each in made]
        counts.update({"Constrained calls": len(calls), "Valid": sum(is_valid(c, tools) for c in calls)})
        if choice == "auto" and is_valid(free, tools):
            counts["Same"] += calls[:1] == [free]
            counts["Had an unlisted key"] += not is_valid(free, list(map(closed, tools)))
        if choice == "auto" and (not calls or (is_valid(free, tools) and calls[0] != free)):
            print("free:", repr(text), "\nconstrained:", calls, file=sys.stderr)
    return counts


def fidelity(model: str) -> Counter[str]:
    """Each request is sent with its own server's tools, and with its one tool."""
    counts: Counter[str] = Counter()
    with serve(model, "--quant", "int8", "--draft", "off") as server, ThreadPoolExecutor(AT_ONCE) as pool:
        for tasks in SERVERS.values():
            cases = [(request, [each.tool for each in tasks]) for task in tasks for request in task.requests]
            cases += [(request, [task.tool]) for task in tasks for request in task.requests]
            for each in pool.map(lambda case: compare(server, *case), cases):
                counts.update(each)
    return counts


def costs() -> str:
    with serve(SMOL, "--quant", "int8", "--speculate", "off", "--draft", "off") as server:

        def timed(path: str, body: Json) -> tuple[float, Json]:
            began = time.perf_counter()
            reply = post(server, path, body)
            return time.perf_counter() - began, reply["usage"]

        tools = [task.tool for task in SERVERS["file system"]]
        chat = {"messages": [{"role": "user", "content": "Write a story. " * 100}], "tools": tools}
        timed(CHAT, chat | {"max_tokens": 1})
        repeat, narrowed = (
            timed(CHAT, chat | {"max_tokens": 1, "tool_choice": choice})[1]["prompt_tokens_details"][
                "cached_tokens"
            ]
            for choice in ("auto", "none")
        )
        ratios, waits = [], []
        plain = {"prompt": post(server, "/tokenize", chat)["tokens"], "ignore_eos": True, "temperature": 0}
        named = {"tool_choice": {"type": "function", "function": {"name": "write_file"}}} | GREEDY
        for number in range(ROUNDS + 1):
            seconds, usage = timed(CHAT, chat | named)
            ratios.append(
                timed("/v1/completions", plain | {"max_tokens": usage["completion_tokens"]})[0] / seconds
            )
            # Only the grammar is new in the second of these, and nothing is in the third.
            wide = record(**{f"option_{number}_{each}": TEXT for each in range(40)})
            body = chat | {"tools": [{"function": {"name": "wide", "parameters": wide}}], "max_tokens": 1}
            post(
                server,
                "/v1/completions",
                {"prompt": post(server, "/tokenize", body)["tokens"], "max_tokens": 1},
            )
            waits.append(timed(CHAT, body)[0] - timed(CHAT, body)[0])
    rows = [
        [
            f"Speed of a call of {usage['completion_tokens']} tokens, against as many with no grammar",
            f"{median(ratios[1:]):.2f}×",
        ],
        ["Compiling a new tool of 40 optional properties", f"{median(waits[1:]):.2f} s"],
        ['Cached tokens with `tool_choice: "none"`, and on a plain repeat', f"{narrowed:,} and {repeat:,}"],
    ]
    return table(["Measure", "Result"], rows)


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", choices=("fidelity", "costs"))
    parser.add_argument("--smoke", action="store_true", help="leave the docs alone")
    options = parser.parse_args()
    if options.only != "fidelity":
        publish("quality.md", "costs", costs(), write=not options.smoke)
    if options.only == "costs":
        return 0
    results = {model: fidelity(model) for model in MODELS}
    rows = [
        [model.partition("/")[2], *(counts[each] for each in COLUMNS)] for model, counts in results.items()
    ]
    publish("quality.md", "fidelity", table(["Model", *COLUMNS], rows), write=not options.smoke)
    total = sum(results.values(), Counter[str]())
    changed = total["Valid free calls"] - total["Same"] - total["Had an unlisted key"]
    return int(bool(changed) or total["Valid"] < total["Constrained calls"])


if __name__ == "__main__":
    sys.exit(main())
