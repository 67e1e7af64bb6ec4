"""A process that has imported the batcher and the workers, and starts each as a fork of itself.

    python -m baton.cli.fork_server SOCKET

That takes milliseconds, where a new interpreter takes a second. It has one thread, and never opens a model.
Each connection is one child: a line of JSON with its arguments and variables comes in, and two lines go
back, the child's process id and later its exit status. It takes its children with it when it is stopped.
"""

import gc
import json
import os
import select
import signal
import socket
import sys
from contextlib import suppress
from importlib import import_module
from typing import NoReturn

from baton import kernels
from baton.cli import main as command_line
from baton.model.describe import known_multimodal

IMPORTED = (
    "baton.cli.serve.runner",
    "baton.bus.redis.client",
    "baton.library.usage",
    "baton.model.checkpoint.stores.hub_cache",
    "baton.model.checkpoint.gguf.checkpoint",
    *(f"baton.{role}.service" for role in ("batcher", "stage", "sampler")),
)
NATIVE = ("baton.backends.native.layers", "baton.backends.native.head")


def _warm() -> None:
    for module in (*IMPORTED, *NATIVE * kernels.available()):
        import_module(module)
    known_multimodal()  # which imports every family
    gc.freeze()  # or a child's collector would touch, and so copy, all these pages


def _become(request: bytes) -> NoReturn:
    try:
        order = json.loads(request)
        os.environ.update(order["environment"])
        sys.argv[1:] = order["arguments"]
        command_line.main()
    finally:
        os._exit(1)


def _tell(connection: socket.socket, number: int) -> None:
    with suppress(OSError):
        connection.sendall(b"%d\n" % number)


def serve(path: str) -> NoReturn:
    _warm()
    with suppress(FileNotFoundError):  # a predecessor's
        os.unlink(path)
    listener = socket.create_server(path, family=socket.AF_UNIX)
    signals, signalled = socket.socketpair()
    signalled.setblocking(False)
    signal.set_wakeup_fd(signalled.fileno(), warn_on_full_buffer=False)
    signal.signal(signal.SIGCHLD, lambda *_: None)
    children: dict[int, socket.socket] = {}

    def stop(*_: object) -> None:
        for pid in children:
            with suppress(ProcessLookupError):
                os.kill(pid, signal.SIGKILL)
        os._exit(0)

    signal.signal(signal.SIGTERM, stop)
    while True:
        readable, _, _ = select.select([listener, signals], [], [])
        if signals in readable:
            signals.recv(4096)
        while children and (ended := os.waitpid(-1, os.WNOHANG))[0]:
            with children.pop(ended[0]) as connection:
                _tell(connection, os.waitstatus_to_exitcode(ended[1]))
        if listener in readable:
            connection, _ = listener.accept()
            with connection.makefile("rb") as lines:
                request = lines.readline()
            if (pid := os.fork()) == 0:
                signal.set_wakeup_fd(-1)
                for number in (signal.SIGCHLD, signal.SIGTERM):
                    signal.signal(number, signal.SIG_DFL)
                for each in (listener, signals, signalled, connection, *children.values()):
                    each.close()
                _become(request)
            children[pid] = connection
            _tell(connection, pid)


if __name__ == "__main__":
    serve(sys.argv[1])
