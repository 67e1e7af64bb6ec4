"""Measures how lean Baton is: memory, a model larger than any worker, time to ready, and idle CPU.

From the repository's root, on Linux: python -m ops.bench.lean [MODEL]
tests/integration/cli/test_lean.py holds the two memory figures to their bounds.
"""

import argparse
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import psutil

from baton.model.checkpoint.reader import open_checkpoint
from baton.worker.options import DEFAULT_MODEL
from ops.bench.support.pages import table
from tests.support.servers import Server, serve
from tests.support.tiny import tiny_checkpoint

MB = 1e6
CLIENTS, PROMPT, REPLY = 4, 64, 16
IDLE_SECONDS = 20
# 16 layers of 45 MB: large enough that a quarter of it outweighs a Python process.
LARGE = {
    "num_hidden_layers": 16,
    "hidden_size": 1024,
    "intermediate_size": 6400,
    "num_attention_heads": 16,
    "num_key_value_heads": 4,
}


def weight_bytes(model: str) -> int:
    spec = open_checkpoint(model).spec
    sizes = spec.weight_bytes()
    return sizes.total - (sizes.head if spec.tied_head else 0)


def exercise(server: Server) -> None:
    """Generates, so that every weight has been read."""

    def complete(client: int) -> None:
        prompt = [3 + (client + index) % 256 for index in range(PROMPT)]
        body = {"model": server.model, "prompt": prompt, "max_tokens": REPLY, "ignore_eos": True}
        status, reply = server.request("/v1/completions", body)
        if status != 200:
            raise RuntimeError(f"the server answered {status}: {reply}")

    with ThreadPoolExecutor(CLIENTS) as pool:
        list(pool.map(complete, range(CLIENTS)))


def total_memory(server: Server) -> int:
    """Resident bytes, summed over every process. Pages that processes share count once for each."""
    exercise(server)
    return sum(process.memory_info().rss for process in server.processes())


def peak_bytes(process: psutil.Process) -> int:
    status = Path(f"/proc/{process.pid}/status").read_text()
    return int(status.partition("VmHWM:")[2].split()[0]) * 1024


def four_stage_peak(folder: Path) -> tuple[int, int]:
    """The most bytes that any one process ever held, and those of the random checkpoint that it served."""
    model = str(tiny_checkpoint(folder, shards=8, **LARGE))
    with serve(model, "--stages", "4", "--draft", "off") as server:
        exercise(server)
        return max(map(peak_bytes, server.processes())), weight_bytes(model)


def idle_cores(server: Server) -> float:
    processes = server.processes()

    def seconds() -> float:
        return sum(times.user + times.system for times in (process.cpu_times() for process in processes))

    before = seconds()
    time.sleep(IDLE_SECONDS)
    return (seconds() - before) / IDLE_SECONDS


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model", nargs="?", default=DEFAULT_MODEL)
    model = parser.parse_args().model

    with serve(model):  # so that the timed start finds the model cached
        pass
    start = time.monotonic()
    with serve(model) as server:
        rows = [
            ["Time to ready, from a cached model", f"{time.monotonic() - start:.1f} s"],
            ["Memory of all processes", f"{total_memory(server) / MB:,.0f} MB"],
            ["CPU when idle", f"{idle_cores(server):.1%} of a core"],
        ]
    with tempfile.TemporaryDirectory() as folder:
        peak, weights = four_stage_peak(Path(folder))
    title = f"The largest process, with a {weights / MB:,.0f} MB random checkpoint on four stages"
    print(table(["Measure", "Result"], [*rows, [title, f"{peak / MB:,.0f} MB"]]))


if __name__ == "__main__":
    main()
