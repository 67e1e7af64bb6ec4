"""Compares Baton with llama.cpp on random weights with the shapes of other families.

It runs on Linux. The files that it makes take under 46 GB, and are kept for the next run. The exit status
is 1 if a case could not be measured.
"""

import argparse
from collections.abc import Sequence
from dataclasses import replace
from functools import partial

from baton.cli.bench.load import Workload
from ops.bench.families import snapshots
from ops.bench.families.agreement import LEAST_SHARED, LEAST_SHARED_BY_HYBRIDS, agreed
from ops.bench.families.files import FamilyPeer, make_files
from ops.bench.families.shapes import FamilyModel, all_models
from ops.bench.suite.cases.speeds import CROWD, DECODE, PREFILL, against_peer
from ops.bench.suite.command import main
from ops.bench.suite.models import Model
from ops.bench.suite.report import peer_table
from ops.bench.suite.results import Result
from ops.bench.suite.rounds import Case, Effort
from ops.bench.suite.servers import Servers
from ops.bench.suite.tables import Tables, fill_tables, tables_parser

TABLES: Tables = {"families": peer_table, "hybrids": peer_table, snapshots.TABLE: snapshots.snapshot_table}


def make_parser() -> argparse.ArgumentParser:
    return tables_parser("python -m ops.bench.families", __doc__, "gemma4, decode or '*-int4/prefill'")


def model_cases(model: FamilyModel) -> list[Case]:
    def speed(title: str, load: Workload, servers: Servers, effort: Effort) -> Result:
        result = against_peer(title, load, servers, effort)
        return replace(result, table="hybrids" if model.is_hybrid else "families")

    cases = [
        Case(model, "decode", partial(speed, "Decode", DECODE)),
        Case(model, "prefill", partial(speed, "Prefill", PREFILL)),
        *([Case(model, "clients", partial(speed, "16 clients", CROWD))] if model.is_hybrid else []),
        *(snapshots.cases(model) if model.key == "qwen35-int8" else []),
    ]
    return agreed(cases, LEAST_SHARED_BY_HYBRIDS if model.is_hybrid else LEAST_SHARED)


def compare(arguments: argparse.Namespace) -> None:
    peer = FamilyPeer(arguments.cache)
    models = all_models(peer.cache)

    def prepare(cases: Sequence[Case]) -> None:
        peer.program("llama-server")
        make_files([model for model in models if any(case.model == model for case in cases)], peer)

    def servers_of(model: Model) -> Servers:
        return Servers(model, peer, arguments.baton_flags, arguments.peer_flags, peer.cache / "packed")

    known = [case for model in models for case in model_cases(model)]
    fill_tables(arguments, "families.md", known, TABLES, prepare, servers_of)


if __name__ == "__main__":
    main(make_parser(), compare)
