"""What a served file costs besides compute: memory, and the wait for a second start."""

import time
from collections import Counter
from collections.abc import Iterable
from functools import partial

import psutil

from baton.batcher.cache.pools import PagePools
from baton.cli.bench.load import FIRST_ID, Workload
from baton.model.checkpoint.reader import open_checkpoint
from baton.protocol.errors import SetupError
from ops.bench.suite.report import marked, number
from ops.bench.suite.results import Result, Series
from ops.bench.suite.rounds import PAUSE_SECONDS, Effort, alternate
from ops.bench.suite.servers import STATUS_SECONDS, Launch, Servers, Side, wait_healthy
from ops.bench.support.pages import median_and_range, table
from tests.support.servers import Endpoint, free_port

LOAD = Workload(1, 480, 16)
# llama.cpp fills its whole KV cache as it starts, so it gets no more of one than the load needs.
PEER_CONTEXT = ["-np", "1", "-c", "512"]


def resident_bytes(processes: Iterable[psutil.Process]) -> int:
    """Pages that the processes share count once.

    Their proportional sizes alone would leave out the share of any other program that maps the same file.
    """
    shares: Counter[str] = Counter()
    largest: Counter[str] = Counter()
    for process in processes:
        for each in process.memory_maps():
            shares[each.path] += each.pss
            largest[each.path] = max(largest[each.path], each.rss)
    return (shares | largest).total()


def _after_load(side: Side) -> Series:
    side.time(LOAD)
    held = resident_bytes(process for program in side.programs for process in program.processes())
    return Series(side.name, [held / 1e6], side.flags)


def memory(servers: Servers, effort: Effort) -> Result:
    """Baton's is of a first start, so that it includes whatever repacking leaves behind."""
    model, loaded = servers.model, servers.loaded
    ours, other = map(_after_load, (loaded.side, servers.launched(servers.peer_launch(PEER_CONTEXT))))
    time.sleep(STATUS_SECONDS)
    (pipeline,), spec = loaded.side.pipelines(), open_checkpoint(model.served).spec
    file = servers.peer.gguf(model).stat().st_size
    kv = PagePools(spec, spec.context).size(pipeline["pages_used"] + pipeline["pages_cached"])
    note = (
        f"the file has {file / 1e6:,.0f} MB, and the KV {kv / 1e6:,.0f}; peak {loaded.peak_bytes / 1e6:,.0f}"
    )
    details = {"file_bytes": file, "kv_bytes": kv, "peak_bytes": loaded.peak_bytes, "note": note}
    return Result("gguf-memory", model.title, "Memory", "MB", ours, other, details)


def _seconds_to_answer(launch: Launch, model: str) -> float:
    endpoint = Endpoint(free_port(), model)
    body = {"model": model, "prompt": [FIRST_ID] * 4, "max_tokens": 1, "ignore_eos": True}
    time.sleep(PAUSE_SECONDS)
    start = time.monotonic()
    with launch.start(endpoint.port) as program:
        wait_healthy(launch.name, endpoint, [program])
        status, reply = endpoint.request("/v1/completions", body)
        if status != 200:
            raise SetupError(f"{launch.name} answered {status}: {str(reply)[:300]}")
        return time.monotonic() - start


def second_start(servers: Servers, effort: Effort) -> Result:
    _ = servers.loaded  # the first start, which also leaves the file in the system's cache
    launches = servers.baton_launch("Baton", []), servers.peer_launch(PEER_CONTEXT)
    samples = alternate(
        [partial(_seconds_to_answer, each, servers.model.served) for each in launches], effort
    )
    ours, other = (Series(each.name, own, each.flags) for each, own in zip(launches, samples, strict=True))
    return Result("gguf-start", servers.model.title, "Second start", "s", ours, other)


def memory_table(results: Iterable[Result]) -> str:
    rows = []
    for r in results:
        file, kv, peak = (r.details[f"{name}_bytes"] / 1e6 for name in ("file", "kv", "peak"))
        rows.append([r.model, *map(number, (file, kv, r.ours.value, peak, r.other.value))])
    return table(["Model", "File, MB", "KV, MB", "Baton, MB", "Baton's peak, MB", "llama.cpp, MB"], rows)


def start_table(results: Iterable[Result]) -> str:
    rows = []
    for r in results:
        ours, other = (median_and_range(side.samples, number) for side in (r.ours, r.other))
        rows.append([r.model, marked(ours, r), other, len(r.ours.samples)])
    return table(["Model", "Baton, s", "llama.cpp, s", "Rounds"], rows)
