"""Gives Baton and llama.cpp the same GGUF files, and compares their speed, quality, memory and start.

It runs on Linux. The files that it makes take about 30 GB, and are kept for the next run, as is llama.cpp's
side of the quality cases. The exit status is 1 if a case could not be measured.
"""

import argparse
import os
from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from unittest.mock import patch

from baton.cli.bench.load import Workload
from ops.bench.families.agreement import agreed
from ops.bench.gguf import footprint, quality
from ops.bench.gguf.models import TUNED_TYPES, GgufModel
from ops.bench.suite.cases.speeds import CROWD, DECODE, PREFILL, against_peer
from ops.bench.suite.command import main
from ops.bench.suite.models import Model
from ops.bench.suite.peer import Peer
from ops.bench.suite.report import peer_table
from ops.bench.suite.results import Result
from ops.bench.suite.rounds import Case, Effort
from ops.bench.suite.servers import Servers
from ops.bench.suite.tables import Tables, fill_tables, tables_parser

LOADS = {"decode": ("Decode", DECODE), "prefill": ("Prefill", PREFILL), "clients": ("16 clients", CROWD)}
LEAST_SHARED = 0.7  # of the likeliest tokens: the weights are the same, and only activations round otherwise
TABLES: Tables = {
    "gguf-speed": peer_table,
    "gguf-quality": quality.quality_table,
    "gguf-rounding": quality.quality_table,
    "gguf-memory": footprint.memory_table,
    "gguf-start": footprint.start_table,
}


def make_parser() -> argparse.ArgumentParser:
    return tables_parser("python -m ops.bench.gguf", __doc__, "360m, quality or '1.7b-q4_k_m*'")


def _speed(title: str, load: Workload, servers: Servers, effort: Effort) -> Result:
    return replace(against_peer(title, load, servers, effort), table="gguf-speed")


def _speeds(model: Model, *loads: str) -> list[Case]:
    return agreed([Case(model, name, partial(_speed, *LOADS[name])) for name in loads], LEAST_SHARED)


def _quality(servers: Servers, effort: Effort) -> Result:
    with patch.dict(os.environ, servers.environment()):  # so that the packed weights go with the servers
        return quality.measure(servers.model, servers.peer)


def all_cases(peer: Peer) -> list[Case]:
    """In the order in which they run and are shown."""
    file = partial(GgufModel, peer=peer)
    usual = file("1.7b", "q4_k_m")
    others = [file(size, each) for size, types in TUNED_TYPES.items() for each in types]
    scored: list[Model] = [usual, file("1.7b", "q5_k_s"), file("1.7b", "iq4_xs")]
    scored += [file("smollm3", "q4_k_m"), file("granite", "q4_k_m")]
    scored += [Model("1.7b", quant) for quant in ("q4k", "q5k", "q6k")]
    return [
        Case(usual, "memory", footprint.memory),
        Case(usual, "start", footprint.second_start),
        *_speeds(usual, *LOADS),
        *(case for model in others for case in _speeds(model, "decode", "prefill")),
        *(Case(model, "quality", _quality) for model in scored),
    ]


def compare(arguments: argparse.Namespace) -> None:
    peer = Peer(arguments.cache)

    def prepare(cases: Sequence[Case]) -> None:
        peer.program("llama-server")
        for case in cases:
            peer.gguf(case.model)
            if case.name == "quality":
                quality.peer_report(peer, case.model)

    def servers_of(model: Model) -> Servers:
        return Servers(model, peer, arguments.baton_flags, arguments.peer_flags)

    fill_tables(arguments, "gguf.md", all_cases(peer), TABLES, prepare, servers_of)


if __name__ == "__main__":
    main(make_parser(), compare)
