"""Whether `refine` and `delegate` give better answers: `python -m ops.bench.strategies` writes the tables.

Accuracy is taken with many requests at once, since load changes no reply. Latency is taken one request at a
time, each with an empty prefix cache, and every such reply must equal the one that was scored.
"""

import argparse
import asyncio
import json
import math
import secrets
import time
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from statistics import mean, median
from typing import Any

import aiohttp
from scipy.stats import binomtest

from baton.protocol.errors import SetupError
from ops.bench.suite.models import CHECKPOINTS
from ops.bench.support.pages import RESULTS, table, write_regions
from ops.bench.support.problems import Problem, generate
from tests.support.servers import serve

Json = dict[str, Any]

VERSION = 1
LARGE, SMALL = CHECKPOINTS["360m"], CHECKPOINTS["135m"]
SEED = 2  # the strategies' instructions and the difficulty were chosen on seed 1
AT_ONCE = 48
Z = 1.96
ARMS: dict[str, Json] = {
    "plain": {},
    "vote": {"n": 5, "temperature": 0.7},
    "refine": {"refine": {"drafts": 4, "rounds": 1, "draft_tokens": 64, "workspace_tokens": 64}},
    "delegate": {"delegate": {"model": SMALL, "subtasks": 3, "plan_tokens": 96, "subtask_tokens": 64}},
    "small": {"model": SMALL},
}
COMPARISONS = (*((arm, "plain") for arm in list(ARMS)[1:]), ("refine", "vote"))


async def ask(http: aiohttp.ClientSession, arm: str, number: int, problem: Problem) -> tuple[Json, float]:
    """What is kept of a reply, and its seconds."""
    body = {"model": LARGE, "temperature": 0, "seed": number, "max_tokens": 96} | ARMS[arm]
    body |= {"messages": [{"role": "user", "content": problem.text}], "cache_salt": secrets.token_hex(8)}
    began = time.perf_counter()
    async with http.post("/v1/chat/completions", json=body) as response:
        reply = await response.json()
    seconds = time.perf_counter() - began
    if "error" in reply:
        raise SetupError(f"{arm} failed on problem {number}: {reply['error']['message']}")
    usage = reply["usage"]
    answers = [problem.read(choice["message"]["content"]) for choice in reply["choices"]]
    kept = {
        "answer": vote(answers, len(problem.parts)),
        "cut": all(choice["finish_reason"] == "length" for choice in reply["choices"]),
        "split": any(step["step"] == "subtasks" for step in usage.get("steps", [])),
        "tokens": [usage["prompt_tokens"], usage["completion_tokens"]],
    }
    return kept, seconds


def vote(answers: Sequence[tuple[int, ...]], parts: int) -> list[int]:
    """Part by part, among the replies that answer every part. The earliest wins a tie."""
    whole = [answer for answer in answers if len(answer) == parts]
    return [Counter(column).most_common(1)[0][0] for column in zip(*whole, strict=True)]


def wilson(right: int, count: int) -> tuple[float, float]:
    return binomtest(right, count).proportion_ci(method="wilson")


def paired(wins: int, losses: int, count: int) -> tuple[float, float]:
    """Agresti and Min's interval for a difference of paired proportions: half a case more in each cell."""
    won, lost, total = wins + 0.5, losses + 0.5, count + 2
    half = Z * math.sqrt(won + lost - (won - lost) ** 2 / total) / total
    return (won - lost) / total - half, (won - lost) / total + half


async def score(http: aiohttp.ClientSession, problems: Sequence[Problem], results: Json, path: Path) -> None:
    slots = asyncio.Semaphore(AT_ONCE)

    async def one(arm: str, number: int) -> None:
        async with slots:
            results["replies"][f"{arm} {number}"], _ = await ask(http, arm, number, problems[number])
        save(results, path)

    wanted = ((arm, number) for arm in ARMS for number in range(len(problems)))
    await asyncio.gather(*(one(arm, n) for arm, n in wanted if f"{arm} {n}" not in results["replies"]))


async def clock(http: aiohttp.ClientSession, problems: Sequence[Problem], results: Json) -> None:
    for arm in ARMS:
        await ask(http, arm, 0, problems[0])
    results["seconds"] = {arm: [] for arm in ARMS}
    for number, problem in enumerate(problems):
        for arm in ARMS:
            kept, seconds = await ask(http, arm, number, problem)
            if kept != (scored := results["replies"][f"{arm} {number}"]):
                raise SetupError(f"{arm} gave {kept} alone, and {scored} under load, on problem {number}")
            results["seconds"][arm].append(round(seconds, 3))


def save(results: Json, path: Path) -> None:
    """A line for each reply."""
    partial = path.with_suffix(".partial")
    partial.write_text(json.dumps(results).replace('}, "', '},\n"') + "\n")
    partial.replace(path)


def tables(problems: Sequence[Problem], results: Json) -> dict[str, str]:
    count = len(problems)
    replies = {arm: [results["replies"][f"{arm} {number}"] for number in range(count)] for arm in ARMS}
    right = {
        arm: [tuple(reply["answer"]) == p.answer for reply, p in zip(replies[arm], problems, strict=True)]
        for arm in ARMS
    }
    kinds = [[n for n, p in enumerate(problems) if len(p.parts) == parts] for parts in (1, 2)]
    head = ["Arm", f"Right, of {count}", "95% interval"]
    head += [f"One part, of {len(kinds[0])}", f"Two parts, of {len(kinds[1])}"]
    head += ["Cut short", "Prompt tokens", "Output tokens", "Seconds"]
    arms = []
    for arm, marks in right.items():
        low, high = wilson(sum(marks), count)
        seconds = results["seconds"].get(arm)
        cells = (
            arm,
            f"{sum(marks)} ({mean(marks):.0%})",
            f"{low:.0%} to {high:.0%}",
            *(sum(marks[number] for number in kind) for kind in kinds),
            sum(reply["cut"] for reply in replies[arm]),
            *(f"{mean(reply['tokens'][side] for reply in replies[arm]):.0f}" for side in (0, 1)),
            f"{median(seconds):.2f}" if seconds else "not timed",
        )
        arms.append(cells)
    split = [sum(replies["delegate"][number]["split"] for number in kind) for kind in kinds]
    note = f"`delegate` split {split[0]} of the one-part problems and {split[1]} of the two-part ones."
    pairs = []
    for arm, other in COMPARISONS:
        outcomes = Counter(zip(right[arm], right[other], strict=True))
        wins, losses = outcomes[True, False], outcomes[False, True]
        low, high = paired(wins, losses, count)
        figures = f"{100 * (wins - losses) / count:+.1f}", f"{100 * low:+.1f} to {100 * high:+.1f}"
        pairs.append((f"{arm} against {other}", wins, losses, *figures))
    return {
        "arms": f"{table(head, arms)}\n\n{note}",
        "pairs": table(["Comparison", "Won", "Lost", "Difference, in points", "95% interval"], pairs),
    }


@contextmanager
def address(url: str | None) -> Iterator[str]:
    if url:
        yield url
    else:
        with serve(LARGE, SMALL, "--quant", "int8", "--draft", "off") as server:
            yield server.url


async def measure(url: str, problems: Sequence[Problem], timed: int, results: Json, path: Path) -> None:
    async with aiohttp.ClientSession(url, timeout=aiohttp.ClientTimeout(total=1800)) as http:
        await score(http, problems, results, path)
        if timed:
            await clock(http, problems[:timed], results)
            save(results, path)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--url", help="a server that has both models in int8 (default: start one)")
    parser.add_argument("--problems", type=int, default=120)
    parser.add_argument("--timed", type=int, default=12, help="how many of them to time; 0 for none")
    parser.add_argument("--resume", action="store_true", help="keep the replies that are saved")
    options = parser.parse_args()
    path = RESULTS / "strategies.json"
    method = {"version": VERSION, "seed": SEED, "arms": ARMS}
    results = json.loads(path.read_text()) if options.resume else method | {"seconds": {}, "replies": {}}
    if not method.items() <= results.items():
        raise SetupError(f"{path} was made with other settings. Run without --resume.")
    problems = generate(options.problems, SEED)
    with address(options.url) as url:
        asyncio.run(measure(url, problems, options.timed, results, path))
    texts = tables(problems, results)
    write_regions(RESULTS / "quality.md", texts)
    print(*texts.values(), sep="\n\n")


if __name__ == "__main__":
    main()
