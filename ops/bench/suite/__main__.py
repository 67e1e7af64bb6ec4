"""Compares Baton with llama.cpp and OpenVINO GenAI on this machine (Linux), for docs/results.

Each result is printed and stored as it comes. The exit status is 1 if a case could not be measured.
"""

import argparse
import time
from collections.abc import Sequence
from dataclasses import replace
from itertools import groupby
from pathlib import Path

from baton.model.errors import ModelError
from baton.protocol.errors import SetupError
from ops.bench.suite import peer
from ops.bench.suite.cases.catalog import all_cases
from ops.bench.suite.command import common_parser, describe_run, main, select
from ops.bench.suite.noise import Noise
from ops.bench.suite.openvino import side as openvino
from ops.bench.suite.report import write_report
from ops.bench.suite.results import merge_result, read_results
from ops.bench.suite.rounds import Case, Effort
from ops.bench.suite.servers import Servers


def make_parser() -> argparse.ArgumentParser:
    parser = common_parser("ops/bench/run", __doc__)
    add = parser.add_argument
    add(
        "--only",
        nargs="+",
        default=["*"],
        metavar="CASE",
        help="such as 360m-bf16, decode or '1.7b-*/prefill'",
    )
    add("--skip", nargs="+", default=[], metavar="CASE", help="cases to leave out, named in the same way")
    add(
        "--seconds",
        type=float,
        default=30,
        help="cut a case's rounds to fit this time; one always runs (default: 30)",
    )
    add("--short", action="store_true", help="use smaller loads, which the tables mark as short")
    add("--prepare", action="store_true", help="only build the peers and make the files that are kept")
    add("--no-save", action="store_true", help="only print the results")
    add("--report", action="store_true", help="only rewrite the tables and plots from the stored results")
    return parser


def prepare(cases: Sequence[Case], llama: peer.Peer) -> None:
    for model in dict.fromkeys(case.model for case in cases if case.needs_peer):
        llama.program("llama-server")
        llama.gguf(model)
    if any(case.name in ("prefill", "clients") for case in cases):
        openvino.environment(llama)


def measure(cases: Sequence[Case], arguments: argparse.Namespace, stored: Path) -> list[str]:
    """Runs the cases, and returns those that failed."""
    run, llama, failed = describe_run(), peer.Peer(arguments.cache), []
    effort = Effort(arguments.rounds, arguments.seconds, arguments.short)
    print(f"{run['cpu']}, {run['threads']} cores, {run['kernel_set']} kernels", flush=True)
    for model, own in groupby(cases, lambda case: case.model):
        with Servers(model, llama, arguments.baton_flags, arguments.peer_flags) as servers:
            for case in own:
                noise, start = Noise(), time.monotonic()
                try:
                    result = case.run(servers, effort)
                except (SetupError, ModelError) as error:
                    print(f"{case.key:<32}FAILED: {error}", flush=True)
                    failed.append(case.key)
                    continue
                result = replace(result, run=run | {"foreign_cores": round(noise.cores(), 3)} | result.run)
                print(f"{case.key:<32}{result}; took {time.monotonic() - start:.0f} s", flush=True)
                if not arguments.no_save:
                    merge_result(stored, case.key, result)
    return failed


def compare(arguments: argparse.Namespace) -> None:
    stored, failed = arguments.docs / "performance.json", []
    cases = select(all_cases(), arguments.only, arguments.skip)
    if arguments.list:
        print(*(case.key for case in cases), sep="\n")
        return
    if not arguments.no_save:
        arguments.docs.mkdir(parents=True, exist_ok=True)
        read_results(stored)  # a damaged file is better found before the timings
    if not arguments.report:
        prepare(cases, peer.Peer(arguments.cache))
        if arguments.prepare:
            return
        failed = measure(cases, arguments, stored)
    if not arguments.no_save:
        results = read_results(stored)
        write_report({c.key: results[c.key] for c in all_cases() if c.key in results}, arguments.docs)
    if failed:
        raise SetupError(f"not measured, so any stored figures are from before: {' '.join(failed)}")


if __name__ == "__main__":
    main(make_parser(), compare)
