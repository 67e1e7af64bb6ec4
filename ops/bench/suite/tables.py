"""The run of a command that owns the tables of a page: its cases, a model at a time."""

import argparse
import math
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from itertools import groupby

from baton.model.errors import ModelError
from baton.protocol.errors import SetupError
from ops.bench.suite.command import common_parser, describe_run, select
from ops.bench.suite.models import Model
from ops.bench.suite.noise import Noise
from ops.bench.suite.report import machine_note
from ops.bench.suite.results import Result, merge_result, read_results
from ops.bench.suite.rounds import Case, Effort
from ops.bench.suite.servers import Servers
from ops.bench.support.pages import write_regions

Tables = Mapping[str, Callable[[Iterable[Result]], str]]  # by the name of its region, what makes each


def tables_parser(program: str, description: str | None, examples: str) -> argparse.ArgumentParser:
    parser = common_parser(program, description)
    add = parser.add_argument
    add("cases", nargs="*", default=["*"], metavar="CASE", help=f"such as {examples}")
    add("--prepare", action="store_true", help="only build llama.cpp and make the files that are kept")
    add("--write", action="store_true", help="store the results, and rewrite their tables")
    return parser


def regions(results: Mapping[str, Result], tables: Tables) -> dict[str, str]:
    """The tables that have any results."""
    found = {}
    for name, make_table in tables.items():
        if own := {key: result for key, result in results.items() if result.table == name}:
            found[name] = f"{make_table(own.values())}\n\n{machine_note(own)}"
    return found


def fill_tables(
    arguments: argparse.Namespace,
    page: str,
    known: Sequence[Case],
    tables: Tables,
    prepare: Callable[[Sequence[Case]], None],
    servers_of: Callable[[Model], Servers],
) -> None:
    stored, cases = arguments.docs / "performance.json", select(known, arguments.cases, [])
    if arguments.list:
        print(*(case.key for case in cases), sep="\n")
        return
    if arguments.write:
        read_results(stored)  # a damaged file is better found before the timings
    prepare(cases)
    if arguments.prepare:
        return

    results, failed = {}, []
    for key, result in _measure(cases, servers_of, Effort(arguments.rounds, math.inf)):
        if isinstance(result, Result):
            print(f"{key:<28}{result}", flush=True)
            results[key] = result
            if arguments.write:
                merge_result(stored, key, result)
        else:
            print(f"{key:<28}FAILED: {result}", flush=True)
            failed.append(key)
    print("", *regions(results, tables).values(), sep="\n\n")
    if arguments.write:
        kept = read_results(stored)
        own = {case.key: kept[case.key] for case in known if case.key in kept}
        write_regions(arguments.docs / page, regions(own, tables))
    if failed:
        raise SetupError(f"not measured, so any stored figures are from before: {' '.join(failed)}")


def _measure(
    cases: Sequence[Case], servers_of: Callable[[Model], Servers], effort: Effort
) -> Iterator[tuple[str, Result | Exception]]:
    run = describe_run()
    for model, own in groupby(cases, lambda case: case.model):
        with servers_of(model) as servers:
            for case in own:
                noise = Noise()
                try:
                    result = case.run(servers, effort)
                except (SetupError, ModelError) as error:
                    yield case.key, error
                else:
                    yield case.key, replace(result, run=run | {"foreign_cores": round(noise.cores(), 3)})
