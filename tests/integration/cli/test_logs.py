"""A log that cannot be written loses lines and nothing else; one that can misses none."""

import fcntl
import json
import os
import subprocess
import sys
import tempfile
import threading
import time
from contextlib import ExitStack
from http.server import BaseHTTPRequestHandler, HTTPServer

import psutil
import pytest
from huggingface_hub import constants, hf_hub_download
from structlog.testing import capture_logs

from baton.cli.config.output import MOST_BYTES, NonBlockingOutput
from baton.model.checkpoint.downloads import progress
from tests.support.redis_server import local_program
from tests.support.servers import BATON, Endpoint, environment, free_port, wait_for
from tests.support.tiny import tiny_checkpoint

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="uses /dev/full and the size of a pipe")

# A command that writes in every way there is, to a log and to standard output.
NOISY = """
import logging, warnings, structlog
from baton.cli import main
from baton.cli.config.settings import GatewaySettings

def run(argv, on_imported):
    main.configure_logs(GatewaySettings(log_format="json"))
    for n in range(int(argv[0])):
        structlog.get_logger().info("own", n=n, text="\\ud800" + "x" * 1000)
        logging.getLogger("library").warning("foreign")
    warnings.warn("warned")
    print("printed", flush=True)
    structlog.get_logger().info("last")
    return 7

main.run = run
main.main()
"""


def pipe(stack):
    reader, writer = os.pipe()
    stack.callback(os.close, writer)
    return stack.enter_context(open(reader, "rb", buffering=0)), writer


def broken(kind, stack):
    """What to put before a command, and the descriptor for its output."""
    if kind == "closed descriptor":
        return ["sh", "-c", 'exec "$@" >&- 2>&-', "-"], None
    if kind == "full disk":
        return [], stack.enter_context(open("/dev/full", "wb"))
    if kind == "file that may not grow":
        return ["sh", "-c", 'ulimit -f 0; exec "$@"', "-"], stack.enter_context(tempfile.TemporaryFile())
    reader, writer = pipe(stack)
    if kind == "closed pipe":
        reader.close()
    else:
        os.write(writer, bytes(fcntl.fcntl(writer, fcntl.F_GETPIPE_SZ)))
    return [], writer


@pytest.mark.parametrize(
    "kind", ["closed descriptor", "full disk", "file that may not grow", "closed pipe", "stalled pipe"]
)
def test_no_way_of_logging_raises_or_blocks(kind):
    with ExitStack() as stack:
        prefix, output = broken(kind, stack)
        argv = [*prefix, sys.executable, "-c", NOISY, "2000"]
        assert (
            subprocess.run(argv, env=environment(), stdout=output, stderr=output, timeout=60).returncode == 7
        )


def test_a_pipe_that_is_read_gets_every_line_in_order_to_the_last():
    argv = [sys.executable, "-c", NOISY, "500"]
    done = subprocess.run(argv, env=environment(), capture_output=True, text=True, timeout=60)
    events = [json.loads(line) for line in done.stderr.splitlines() if "warned" not in line]
    assert [each["event"] for each in events] == ["own", "foreign"] * 500 + ["last"]
    assert [each["n"] for each in events[:-1:2]] == list(range(500))
    assert "warned" in done.stderr and done.stdout == "printed\n"


@pytest.mark.parametrize("blocking", [True, False])
def test_a_stalled_reader_costs_bounded_memory_and_is_told_what_it_lost(blocking):
    with ExitStack() as stack:
        (reader, writer), lost, line = pipe(stack), [], b"x" * 999 + b"\n"
        os.set_blocking(writer, blocking)
        output = NonBlockingOutput(writer, lambda lines: (lost.append(lines), output.write(b"end\n")))
        for _ in range(5000):
            output.write(line)
        read = b""
        while not read.endswith(b"end\n"):
            read += reader.read(MOST_BYTES)
        assert len(read) <= MOST_BYTES + fcntl.fcntl(writer, fcntl.F_GETPIPE_SZ) + 4
        assert read == line * (5000 - lost[0]) + b"end\n"


@pytest.mark.skipif(not local_program(), reason="needs redis-server or valkey-server")
@pytest.mark.parametrize("kind", ["full disk", "stalled pipe"])
def test_a_server_that_cannot_log_answers_restarts_a_worker_and_stops(kind, tmp_path):
    gateway = Endpoint(free_port(), tiny_checkpoint(tmp_path))
    body = {"model": gateway.model, "prompt": "the", "max_tokens": 4, "temperature": 0}
    with ExitStack() as stack:
        _, output = broken(kind, stack)
        argv = [*BATON, "serve", gateway.model, "--port", str(gateway.port)]
        server = stack.enter_context(subprocess.Popen(argv, env=environment(), stdout=output, stderr=output))
        stack.callback(server.kill)
        wait_for(gateway.is_healthy, 120)
        status, first = gateway.request("/v1/completions", body)
        assert status == 200
        (stage,) = [each["pid"] for each in gateway.mesh()["workers"] if each["role"] == "stage"]
        time.sleep(0.3)  # for the supervisor to see that it is ready
        psutil.Process(stage).kill()
        assert gateway.request("/v1/completions", body)[1]["choices"] == first["choices"]
        server.terminate()
        assert server.wait(60) == 0


def test_a_download_logs_its_name_bytes_and_total(tmp_path, monkeypatch):
    data = bytes(3000)

    class Hub(BaseHTTPRequestHandler):
        def do_HEAD(self):
            self.send_response(200)
            for name, value in {"X-Repo-Commit": "a" * 40, "ETag": "b", "Content-Length": len(data)}.items():
                self.send_header(name, str(value))
            self.end_headers()

        def do_GET(self):
            self.do_HEAD()
            self.wfile.write(data)

    monkeypatch.setattr(constants, "DOWNLOAD_CHUNK_SIZE", 1000)
    monkeypatch.setattr(constants, "HF_HUB_OFFLINE", False)
    monkeypatch.setattr(sys.stderr, "isatty", lambda: False)
    with HTTPServer(("127.0.0.1", 0), Hub) as hub:
        threading.Thread(target=hub.serve_forever, args=[0.01], daemon=True).start()
        for seconds, expected in [(0, [0, 1000, 2000, 3000]), (1000, [0, 3000])]:
            monkeypatch.setattr(progress, "LINE_SECONDS", seconds)
            where = {"endpoint": f"http://127.0.0.1:{hub.server_port}", "cache_dir": tmp_path / str(seconds)}
            with capture_logs() as logs:
                hf_hub_download(
                    "a/b", "w.bin", token=False, tqdm_class=progress.progress_class("a/b"), **where
                )
            assert [each["bytes"] for each in logs] == expected
            assert {(each["model"], each["file"][-5:], each["total"]) for each in logs} == {
                ("a/b", "w.bin", 3000)
            }
        hub.shutdown()
