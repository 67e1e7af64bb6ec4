"""Compares Baton with llama.cpp on SmolLM3-3B, and on random weights with the shapes of other families.

It runs on Linux. The files that it makes take about 46 GB, and are kept for the next run. The exit status
is 1 if a case could not be measured.
"""

import argparse
import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from functools import partial
from itertools import groupby

from baton.cli.bench.load import Workload
from baton.model.errors import ModelError
from baton.protocol.errors import SetupError
from ops.bench.families import snapshots
from ops.bench.families.agreement import TOP, check_agreement
from ops.bench.families.files import FamilyPeer, make_files
from ops.bench.families.shapes import FamilyModel, all_models
from ops.bench.suite.cases.catalog import CROWD, DECODE, PREFILL, against_peer
from ops.bench.suite.command import common_parser, describe_run, main, select
from ops.bench.suite.noise import Noise
from ops.bench.suite.report import machine_note, peer_table
from ops.bench.suite.results import Result, merge_result, read_results
from ops.bench.suite.rounds import Case, Effort
from ops.bench.suite.servers import Servers
from ops.bench.support.pages import write_regions

TABLES = {"families": peer_table, "hybrids": peer_table, snapshots.TABLE: snapshots.snapshot_table}


def make_parser() -> argparse.ArgumentParser:
    parser = common_parser("python -m ops.bench.families", __doc__)
    add = parser.add_argument
    add("cases", nargs="*", default=["*"], metavar="CASE", help="such as gemma4, decode or '*-int4/prefill'")
    add("--prepare", action="store_true", help="only build llama.cpp and make the model files")
    add("--write", action="store_true", help="store the results, and rewrite their tables in performance.md")
    return parser


def model_cases(model: FamilyModel) -> list[Case]:
    def speed(title: str, load: Workload, servers: Servers, effort: Effort) -> Result:
        result = against_peer(title, load, servers, effort)
        return replace(result, table="hybrids" if model.is_hybrid else "families")

    return [
        Case(model, "decode", partial(speed, "Decode", DECODE)),
        Case(model, "prefill", partial(speed, "Prefill", PREFILL)),
        *([Case(model, "clients", partial(speed, "16 clients", CROWD))] if model.is_hybrid else []),
        *(snapshots.cases(model) if model.key == "qwen35-int8" else []),
    ]


def measure(
    model: FamilyModel, cases: Sequence[Case], peer: FamilyPeer, arguments: argparse.Namespace
) -> Iterator[tuple[str, Result | SetupError]]:
    """The cases of one model, each by its key."""
    run, packed = describe_run(), model.work / "packed"
    with Servers(model, peer, arguments.baton_flags, arguments.peer_flags, packed) as servers:
        shared = check_agreement(servers.baton, servers.peer_alone, model)
        note = {"note": f"{shared:.0%} of the top {TOP} tokens shared"}
        for case in cases:
            noise = Noise()
            try:
                result = case.run(servers, Effort(arguments.rounds, math.inf))
            except SetupError as error:
                yield case.key, error
                continue
            foreign = {"foreign_cores": round(noise.cores(), 3)}
            yield case.key, replace(result, details=result.details | note, run=run | foreign)


def regions(results: Mapping[str, Result]) -> dict[str, str]:
    """The tables that have any results."""
    found = {}
    for name, make_table in TABLES.items():
        if own := {key: result for key, result in results.items() if result.table == name}:
            found[name] = f"{make_table(own.values())}\n\n{machine_note(own)}"
    return found


def compare(arguments: argparse.Namespace) -> None:
    peer, stored = FamilyPeer(arguments.cache), arguments.docs / "performance.json"
    known = [case for model in all_models(peer.cache) for case in model_cases(model)]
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
                if isinstance(result, SetupError):
                    print(f"{key:<26}FAILED: {result}", flush=True)
                    failed.append(key)
                    continue
                print(f"{key:<26}{result}", flush=True)
                results[key] = result
                if arguments.write:
                    merge_result(stored, key, result)
        except (SetupError, ModelError) as error:
            print(f"{model.key:<26}FAILED: {error}", flush=True)
            failed.append(model.key)
    print("", *regions(results).values(), sep="\n\n")
    if arguments.write:
        kept = read_results(stored)
        tables = regions({case.key: kept[case.key] for case in known if case.key in kept})
        write_regions(arguments.docs / "performance.md", tables)
    if failed:
        raise SetupError(f"not measured, so any stored figures are from before: {' '.join(failed)}")


if __name__ == "__main__":
    main(make_parser(), compare)
