"""Compares Baton with llama.cpp on SmolLM3-3B, and on the layer shapes of Gemma 4, gpt-oss and DeepSeek V3.

It runs on Linux. The files that it makes take about 36 GB, and are kept for the next run. The exit status
is 1 if a case could not be measured.
"""

import argparse
import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from functools import partial
from itertools import groupby
from pathlib import Path

from baton.model.errors import ModelError
from baton.protocol.errors import SetupError
from ops.bench.families.agreement import TOP, check_agreement
from ops.bench.families.files import FamilyPeer, make_files
from ops.bench.families.shapes import FamilyModel, all_models
from ops.bench.suite.cases.catalog import DECODE, PREFILL, against_peer
from ops.bench.suite.command import common_parser, describe_run, main, select
from ops.bench.suite.noise import Noise
from ops.bench.suite.report import machine_note, peer_table
from ops.bench.suite.results import Result, merge_result, read_results
from ops.bench.suite.rounds import Case, Effort
from ops.bench.suite.servers import Servers
from ops.bench.support.pages import write_regions

# With checkpoints, llama-server cuts the prompt of a model with sliding layers into several batches.
PEER_FLAGS = ("--ctx-checkpoints", "0")


def make_parser() -> argparse.ArgumentParser:
    parser = common_parser("python -m ops.bench.families", __doc__)
    add = parser.add_argument
    add("cases", nargs="*", default=["*"], metavar="CASE", help="such as gemma4, decode or '*-int4/prefill'")
    add("--prepare", action="store_true", help="only build llama.cpp and make the model files")
    add("--write", action="store_true", help="store the results, and rewrite their tables in performance.md")
    return parser


def all_cases(work: Path) -> list[Case]:
    return [
        Case(model, title.lower(), partial(against_peer, title, load))
        for model in all_models(work)
        for title, load in (("Decode", DECODE), ("Prefill", PREFILL))
    ]


def measure(
    model: FamilyModel, cases: Sequence[Case], peer: FamilyPeer, arguments: argparse.Namespace
) -> Iterator[tuple[str, Result]]:
    """The cases of one model, each by its key."""
    run, peer_flags = describe_run(), [*PEER_FLAGS, *arguments.peer_flags]
    with Servers(model, peer, arguments.baton_flags, peer_flags, packed=model.work / "packed") as servers:
        shared = check_agreement(servers.baton, servers.peer_alone, model.prompt_vocab)
        details = {"note": f"{shared:.0%} of the top {TOP} tokens shared"}
        for case in cases:
            noise = Noise()
            result = case.run(servers, Effort(arguments.rounds, math.inf))
            foreign = {"foreign_cores": round(noise.cores(), 3)}
            yield case.key, replace(result, table="families", details=details, run=run | foreign)


def report(results: Mapping[str, Result]) -> str:
    return f"{peer_table(results.values())}\n\n{machine_note(results)}"


def compare(arguments: argparse.Namespace) -> None:
    peer, stored = FamilyPeer(arguments.cache), arguments.docs / "performance.json"
    known = all_cases(peer.cache)
    cases = select(known, arguments.cases, [])
    if arguments.list:
        print(*(case.key for case in cases), sep="\n")
        return
    if arguments.write:
        read_results(stored)  # a damaged file is better found before the timings
    by_model = {model: list(own) for model, own in groupby(cases, lambda case: case.model)}
    models = [model for model in all_models(peer.cache) if model in by_model]
    peer.program("llama-server")
    make_files(models, peer)
    if arguments.prepare:
        return

    results, failed = {}, []
    for model in models:
        try:
            for key, result in measure(model, by_model[model], peer, arguments):
                print(f"{key:<24}{result}", flush=True)
                results[key] = result
                if arguments.write:
                    merge_result(stored, key, result)
        except (SetupError, ModelError) as error:
            print(f"{model.key:<24}FAILED: {error}", flush=True)
            failed.append(model.key)
    print(f"\n{report(results)}")
    if arguments.write:
        kept = read_results(stored)
        table = report({case.key: kept[case.key] for case in known if case.key in kept})
        write_regions(arguments.docs / "performance.md", {"families": table})
    if failed:
        raise SetupError(f"not measured, so any stored figures are from before: {' '.join(failed)}")


if __name__ == "__main__":
    main(make_parser(), compare)
