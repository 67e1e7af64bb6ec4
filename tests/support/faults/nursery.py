"""Starts Baton services by forking a process that has already imported them, which takes milliseconds.

    python -m tests.support.faults.nursery [FOLDER]

Each line of input is an order in JSON, and is answered with a process id. The child runs the `baton` command
itself. With a folder, the services are tapped, and share one self-check of the kernels. When the input ends,
so does every child.
"""

import ctypes
import importlib
import json
import os
import signal
import sys
from pathlib import Path

CLONE_NEWNET = 0x40000000


def become(order):
    signal.signal(signal.SIGCHLD, signal.SIG_DFL)
    os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
    with open(order["log"], "ab") as log:
        os.dup2(log.fileno(), 1)
        os.dup2(log.fileno(), 2)
    if order["cpus"]:
        os.sched_setaffinity(0, order["cpus"])
    if order["island"]:
        with open(f"/run/netns/{order['island']}") as namespace:
            if ctypes.CDLL(None, use_errno=True).setns(namespace.fileno(), CLONE_NEWNET):
                raise OSError(ctypes.get_errno(), "setns")
    sys.argv[1:] = order["argv"]
    importlib.import_module("baton.cli.main").main()


def main():
    if sys.argv[1:]:
        importlib.import_module("tests.support.faults.tap").install(Path(sys.argv[1]))
    os.environ.update(importlib.import_module("baton.cli.main").LEAN)
    services = [f"{role}.service" for role in ("gateway", "batcher", "stage", "sampler")]
    for module in (
        "cli.serve.runner",
        "bus.redis.client",
        "backends.native.layers",
        "backends.native.head",
        *services,
    ):
        importlib.import_module(f"baton.{module}")
    if sys.argv[1:]:  # a benchmark's workers make their own check, since it is part of their start
        importlib.import_module("baton.kernels.engine").trusted_kernel_set(None)
    signal.signal(signal.SIGCHLD, signal.SIG_IGN)  # no zombies
    for line in sys.stdin:
        if (child := os.fork()) == 0:
            become(json.loads(line))
        print(child, flush=True)
    if os.getpgrp() == os.getpid():
        os.killpg(0, signal.SIGKILL)


if __name__ == "__main__":
    main()
