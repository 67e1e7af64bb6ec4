"""Measures what a second replica gains, and what a chain of stages costs and gains over slow links.

From the repository's root, on Linux with two cores or more: python -m ops.bench.scaling
"""

import argparse
import os
import sys
import time
from pathlib import Path
from statistics import median

from ops.bench.suite.models import CHECKPOINTS
from ops.bench.suite.streams import fresh_salt
from ops.bench.support.delay import delayed
from ops.bench.support.pages import median_and_range, publish, table
from tests.support.faults.cluster import Cluster
from tests.support.faults.streams import Stream

CLIENTS, PROMPT = 16, 8
FLAGS = {
    "gateway": ("--quant", "int8"),
    "batcher": ("--quant", "int8", "--kv-memory", "256MiB", "--speculate", "off"),
    "stage": ("--quant", "int8", "--threads", "1"),
    "sampler": ("--quant", "int8", "--threads", "1", "--draft", "off"),
}


def cores() -> list[int]:
    """One usable logical CPU of each physical core; or, where that gives only one, each logical CPU."""
    usable = sorted(os.sched_getaffinity(0))
    siblings = "/sys/devices/system/cpu/cpu{}/topology/thread_siblings_list"
    apart = list({Path(siblings.format(cpu)).read_text(): cpu for cpu in usable}.values())
    if len(apart) < 2:
        print("This machine has one physical core, so two replicas will share it.", file=sys.stderr)
    return apart if len(apart) > 1 else usable


def rate(cluster: Cluster, clients: int, tokens: int) -> float:
    """Generated tokens a second, from the first request to the last token."""
    start = time.monotonic()
    bodies = [
        {"prompt": list(range(100 + client, 100 + client + PROMPT)), "max_tokens": tokens, "temperature": 0}
        for client in range(clients)
    ]
    for stream in [Stream(cluster.gateways(), body | fresh_salt()) for body in bodies]:
        if isinstance(outcome := stream.outcome(), str):
            raise RuntimeError(outcome)
    return clients * tokens / (time.monotonic() - start)


def replicas(rounds: int, tokens: int) -> str:
    """Two deployments take turns, so that a drift in the machine's speed falls on both."""
    model, cpus = CHECKPOINTS["360m"], cores()
    with Cluster(model, stages=1, flags=FLAGS) as one, Cluster(model, stages=1, flags=FLAGS) as two:
        for count, cluster in enumerate((one, two), 1):
            cluster.start("gateway")
            for cpu in cpus[:count]:
                for role in ("batcher", "stage", "sampler"):
                    cluster.start(role, "--pipeline", f"core{cpu}", cpus=[cpu])
            cluster.settle(count)
            rate(cluster, CLIENTS * count, 2)
        pairs = [(rate(one, CLIENTS, tokens), rate(two, 2 * CLIENTS, tokens)) for _ in range(rounds)]
    ratio = median(both / alone for alone, both in pairs)
    rows = [
        [count, count * CLIENTS, median_and_range(rates)]
        for count, rates in enumerate(zip(*pairs, strict=True), 1)
    ]
    text = table(["Replicas", "Clients", "Tokens/s"], rows)
    return f"{text}\n\nTwo replicas give {ratio:.2f}× the throughput of one."


def chain(stages: int, delays: list[int], tokens: int) -> list[list[str]]:
    cpus, rows = cores(), []
    with Cluster(CHECKPOINTS["135m"], stages=stages, flags=FLAGS) as cluster, delayed(cluster.port) as link:
        cluster.start("gateway")
        cluster.start("batcher", "--stages", stages)
        cluster.start("sampler", cpus=[cpus[(stages - 1) % len(cpus)]])
        for rank in range(stages):
            cluster.start("stage", "--rank", rank, cpus=[cpus[rank % len(cpus)]], redis_port=link.port)
        cluster.settle()
        rate(cluster, CLIENTS, 2)
        for delay in delays:
            link.seconds = delay / 1000
            alone, together = rate(cluster, 1, tokens), rate(cluster, CLIENTS, tokens)
            used = str(min(stages, len(cpus)))
            rows.append([str(stages), used, str(delay), f"{1000 / alone:.1f}", f"{together:.0f}"])
    return rows


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--smoke", action="store_true", help="a few tokens only; leaves the docs alone")
    smoke = parser.parse_args().smoke
    text = replicas(*((1, 2) if smoke else (5, 32)))
    publish("scaling.md", "replicas", text, write=not smoke)
    rows = chain(4, [10], 4) if smoke else [row for n in (1, 2, 4) for row in chain(n, [0, 1, 10], 32)]
    header = ["Stages", "Cores", "Delay each way, ms", "One stream, ms a token", "16 streams, tokens/s"]
    publish("scaling.md", "links", table(header, rows), write=not smoke)


if __name__ == "__main__":
    main()
