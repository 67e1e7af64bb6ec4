"""OpenVINO GenAI as a peer: its pinned environment in the cache, and a process that holds one model.

It is a library, so its figures leave out the HTTP, streaming and sampling that the servers pay for.
"""

import json
import random
import subprocess
import sys
from contextlib import ExitStack
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from baton.cli.bench.load import FIRST_ID, LoadRun, TimedReply, Workload
from baton.cli.bench.summary import RunSummary, summarise
from baton.protocol.errors import SetupError
from ops.bench.suite.models import Model
from ops.bench.suite.peer import Peer

NAME, RELEASE = "OpenVINO GenAI", "2026.4.1"
# How its errors begin for a type or an architecture that it lacks, and for Granite's keys.
REFUSALS = ("Unsupported", "unordered_map::at")
# All that it needs but openvino-telemetry, which would report each import over the network.
PACKAGES = (
    f"openvino=={RELEASE}",
    f"openvino-genai=={RELEASE}.0",
    f"openvino-tokenizers=={RELEASE}.0",
    "numpy==2.4.6",
)
# A whole load fits in one batch, and the cache, in GB, never has to grow.
SCHEDULER = {"enable_prefix_caching": False, "max_num_batched_tokens": 1024, "cache_size": 1}
UNKNOWN_TYPE = "Unsupported quantization type"


@dataclass(frozen=True)
class Refusal:
    reason: str  # in the library's words


@dataclass(frozen=True)
class OpenVinoSide:
    process: subprocess.Popen[str]
    log: Path
    model: Model
    name: str = NAME

    @property
    def flags(self) -> str:
        settings = (f"{name}={value}" for name, value in SCHEDULER.items())
        return " ".join([self.model.peer_format, RELEASE, *settings])

    def read(self) -> dict[str, Any]:
        if not (line := self.process.stdout.readline()):
            raise SetupError(f"{NAME} ended; its output is in {self.log}.")
        return json.loads(line)

    def time(self, load: Workload) -> RunSummary:
        """Every reply is taken to arrive whole, when the last one ends."""
        ids = range(FIRST_ID, self.model.prompt_vocab)
        prompts = [random.choices(ids, k=load.prompt_tokens) for _ in range(load.clients)]
        print(
            json.dumps({"prompts": prompts, "tokens": load.max_tokens}), file=self.process.stdin, flush=True
        )
        found = self.read()
        if found["tokens"] != [load.max_tokens] * load.clients:
            raise SetupError(f"{NAME} made {found['tokens']} tokens, where {load.max_tokens} were asked for")
        reply = TimedReply([found["seconds"]], load.prompt_tokens, load.max_tokens)
        return summarise(LoadRun(load, [reply] * load.clients, found["seconds"]))


def environment(peer: Peer) -> Path:
    """The folder, made if need be."""
    folder = peer.cache / f"openvino-{RELEASE}"
    stamp, wanted = folder / "baton.stamp", " ".join(PACKAGES)
    if not stamp.exists() or stamp.read_text() != wanted:
        peer.run(f"making an environment for {NAME}", [sys.executable, "-m", "venv", "--clear", folder])
        peer.run(
            f"installing {NAME}", [folder / "bin/python", "-m", "pip", "install", "--no-deps", *PACKAGES]
        )
        stamp.write_text(wanted)
    return folder


def open_model(peer: Peer, model: Model, stack: ExitStack) -> OpenVinoSide | Refusal:
    """On llama.cpp's file. If it lacks only the type BF16, it gets the same weights in F16."""
    side = _open_file(peer, model, stack)
    if side == Refusal(UNKNOWN_TYPE) and model.format == "bf16":
        return _open_file(peer, replace(model, format="f16"), stack)
    return side


def _open_file(peer: Peer, model: Model, stack: ExitStack) -> OpenVinoSide | Refusal:
    folder, path = environment(peer), peer.gguf(model)
    refused, log = folder / f"{path.name}.refused", folder / "runner.log"
    if not refused.exists():  # kept, since it reads all the weights before it refuses them
        argv = [
            folder / "bin/python",
            "-I",
            Path(__file__).with_name("runner.py"),
            path,
            json.dumps(SCHEDULER),
        ]
        with log.open("w") as errors:
            process = subprocess.Popen(
                argv, stdin=subprocess.PIPE, stdout=subprocess.PIPE, stderr=errors, text=True
            )
        stack.enter_context(process)
        stack.callback(process.kill)
        side = OpenVinoSide(process, log, model)
        if (reason := side.read().get("refused")) is None:
            return side
        if not reason.startswith(REFUSALS):
            raise SetupError(f"{NAME} failed on {path.name}: {reason}")
        refused.write_text(reason)
    return Refusal(refused.read_text())
