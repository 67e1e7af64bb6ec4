"""Times the first token of a model that is not loaded, and churns four models through memory for two.

From the repository's root: python -m ops.bench.on_demand
It exits 1 if an answer differs from that of the model served alone, or a process is left behind.
"""

import argparse
import sys
import tempfile
import time
from pathlib import Path

from baton.library.identify import identify
from baton.model.checkpoint.reader import open_checkpoint
from baton.worker.options import DEFAULT_MODEL
from ops.bench.support.pages import median_and_range, publish, table
from tests.support.on_demand import answer, answer_all, at_rest, holdings, random_requests
from tests.support.servers import SMOL, serve

PAGE = "on-demand.md"
STARTS = ((), ("--quant", "int8"), ("--packed-cache", "on"), ("--bus", "memory"))
# Any two of these fit in `MEMORY`, and no three.
MODELS = {
    "small": (SMOL, "none"),
    "small-int8": (SMOL, "int8"),
    "large-int8": (DEFAULT_MODEL, "int8"),
    "large-int4": (DEFAULT_MODEL, "int4"),
}
MEMORY, CONTEXT, CLIENTS = "1600MB", 512, 4
SETTLE_SECONDS = 1.5  # for the gateway to let go of a tokenizer


def first_tokens(flags: tuple[str, ...], rounds: int) -> list[float]:
    """Seconds, in a server that has never had the model. An earlier server has packed it."""
    hello = {"model": DEFAULT_MODEL, "messages": [{"role": "user", "content": "Hello"}], "max_tokens": 1}
    seconds = []
    for _ in range(1 + rounds):
        with serve("--on-demand", *flags) as server:
            began = time.perf_counter()
            answer(server, ("/v1/chat/completions", hello))
            seconds.append(time.perf_counter() - began)
    return seconds[1:]


def time_starts(rounds: int) -> str:
    rows = []
    for flags in STARTS:
        name = f"`{' '.join(flags)}`" if flags else "None"
        rows.append([name, median_and_range(first_tokens(flags, rounds), "{:.2f}".format)])
    return f"{table(['Other flags', 'First token, s'], rows)}\n\nThe median and range of {rounds} servers."


def churn(folder: Path, count: int, seed: int) -> tuple[str, bool]:
    """The report, and whether all went well."""
    quants, text = {}, f'max_context = {CONTEXT}\ndraft = "off"\n'
    for name, (model, quant) in MODELS.items():
        (folder / name).mkdir()
        for file in identify(model).path.iterdir():
            (folder / name / file.name).symlink_to(file)
        quants[str(folder / name)] = quant
        text += f'[[models]]\nmodel = "{folder / name}"\nquant = "{quant}"\non_demand = true\n'
    (folder / "baton.toml").write_text(text)
    requests, plain = list(random_requests(seed, list(quants), count)), {}
    for model, quant in quants.items():
        with serve(model, "--quant", quant, "--speculate", "off") as alone:
            plain |= {i: answer(alone, each) for i, each in enumerate(requests) if each[1]["model"] == model}

    with serve(f"--config={folder / 'baton.toml'}", "--on-demand-memory", MEMORY) as server:
        rests, answers, most, seconds = {"At start": holdings(server)}, [], 0, 0.0
        for part in range(4):
            some = requests[count * part // 4 : count * (part + 1) // 4]
            began = time.perf_counter()
            given, held = answer_all(server, some, CLIENTS)
            answers, most, seconds = answers + given, max(most, held), seconds + time.perf_counter() - began
            at_rest(server)
            time.sleep(SETTLE_SECONDS)
            rests[f"After {len(answers)} requests"] = holdings(server)
        loads = server.log().count("loading a model")
    right = sum(given == plain[index] for index, given in enumerate(answers))
    rows = [
        [when, len(each.pids), f"{each.bytes / 1e6:,.0f}", each.threads, each.files]
        for when, each in rests.items()
    ]
    report = (
        f"{right} of {count} answers equal those of the model served alone. They took {seconds:,.0f} s from "
        f"{CLIENTS} clients, with {loads} loads, and at most {most} models were in memory. Seed {seed}.\n\n"
        + table(["With no model loaded", "Processes", "Resident, MB", "Threads", "Open files"], rows)
    )
    return report, right == count and most <= 2 and len({each.pids for each in rests.values()}) == 1


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", choices=("start", "churn"))
    parser.add_argument("--rounds", type=int, default=5)
    parser.add_argument("--requests", type=int, default=200)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--smoke", action="store_true", help="leave the docs alone")
    options, passed = parser.parse_args(), True
    for model in (SMOL, DEFAULT_MODEL):
        open_checkpoint(model).find_tensors()  # which downloads it
    if options.only != "churn":
        publish(PAGE, "start", time_starts(options.rounds), write=not options.smoke)
    if options.only != "start":
        with tempfile.TemporaryDirectory() as folder:
            report, passed = churn(Path(folder), options.requests, options.seed)
        publish(PAGE, "churn", report, write=not options.smoke)
    return int(not passed)


if __name__ == "__main__":
    sys.exit(main())
