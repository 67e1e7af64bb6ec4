"""The servers of one model. Each starts when a case first asks for it, and idles while another is timed."""

import os
import shlex
import shutil
import tempfile
from collections.abc import Sequence
from concurrent.futures import ProcessPoolExecutor
from contextlib import ExitStack
from dataclasses import dataclass
from functools import cached_property
from multiprocessing import get_context
from pathlib import Path
from typing import Any

import uvloop
from huggingface_hub import scan_cache_dir

from baton.cli.bench.load import TargetServer, Workload, run_load
from baton.cli.bench.summary import RunSummary, summarise
from baton.cli.serve.private_redis import find_redis
from baton.host.hardware import count_cores, usable_cores
from baton.model.checkpoint.reader import open_checkpoint
from baton.protocol.errors import SetupError
from ops.bench.suite.cases import growth
from ops.bench.suite.models import Model
from ops.bench.suite.peer import Peer
from tests.support.servers import BATON, Endpoint, Program, free_port, wait_for

START_SECONDS = 900
STATUS_SECONDS = 1.2
WARM_UP = Workload(1, 32, 4)
# These models' control tokens. They have no text, so one at the start of a reply would be counted without
# having been timed. Under ignore_eos the peer already bans some; this makes both sides ban the same ones.
NO_CONTROL_TOKENS = {"logit_bias": {str(token): -100 for token in range(19)}}
DRAFT = Model("135m", "int8")
# The quickest of the settings tried on the speculation cases; docs/results/performance.md lists them.
PEER_LOOKUP = "--spec-type ngram-map-k --spec-ngram-map-k-size-n 2 --spec-ngram-map-k-size-m 15"
PEER_DRAFT = "--spec-type draft-simple --spec-draft-n-max 7"
# With checkpoints, llama-server cuts a prompt into more batches if the model has sliding or recurrent layers.
PEER_NO_CACHE = "--no-cache-prompt --cache-ram 0 --ctx-checkpoints 0"


@dataclass(frozen=True)
class Side:
    name: str
    flags: str
    target: TargetServer
    programs: Sequence[Program] = ()

    @property
    def endpoint(self) -> Endpoint:
        return Endpoint(int(self.target.url.rpartition(":")[2]), self.target.model)

    def pipelines(self) -> list[dict[str, Any]]:
        """From Baton's /v1/mesh, which lags behind the batcher by up to STATUS_SECONDS."""
        return self.endpoint.mesh()["pipelines"]

    def time(self, load: Workload) -> RunSummary:
        """The figures of a run that did exactly the work asked for."""
        found = summarise(uvloop.run(run_load(self.target, load)))
        if found.failures:
            raise SetupError(f"{self.name} failed requests: {found.failures}")
        did = (found.prompt_tokens - found.cached_tokens, found.output_tokens)
        count = load.clients * load.requests
        if did != (asked := (count * load.prompt_tokens, count * load.max_tokens)):
            raise SetupError(f"{self.name} computed {did} tokens in and out, where {asked} were asked for")
        return found


@dataclass(frozen=True)
class Launch:
    """A server's command, which lacks only its port."""

    name: str
    flags: str
    argv: list[str]
    env: dict[str, str]

    def start(self, port: int) -> Program:
        return Program([*self.argv, "--port", str(port)], self.env)


@dataclass(frozen=True)
class Loaded:
    side: Side
    peak_bytes: int  # every process's own peak, summed, from a start with an empty cache


class Servers(ExitStack):
    def __init__(
        self,
        model: Model,
        peer: Peer,
        baton_flags: Sequence[str],
        peer_flags: Sequence[str],
        packed: Path | None = None,
    ) -> None:
        """`packed` is a cache for Baton that is kept. Without it, Baton starts with an empty one."""
        super().__init__()
        self.model, self.peer = model, peer
        self._peer_flags = peer_flags
        self._baton_flags = baton_flags
        peer.cache.mkdir(parents=True, exist_ok=True)
        if packed is None:  # beside the GGUF files, since /tmp may be in memory
            packed = Path(self.enter_context(tempfile.TemporaryDirectory(dir=peer.cache, prefix="packed-")))
        self._cache = packed

    @cached_property
    def loaded(self) -> Loaded:
        side = self._serve("Baton", [])
        (program,) = side.programs
        statuses = [Path(f"/proc/{process.pid}/status").read_text() for process in program.processes()]
        peak = sum(int(status.partition("VmHWM:")[2].split()[0]) * 1024 for status in statuses)
        return Loaded(side, peak)

    @property
    def baton(self) -> Side:
        return self.loaded.side

    @cached_property
    def peer_alone(self) -> Side:
        """One slot that has the whole context: the peer's best for one stream."""
        return self._llama(["-np", "1", "-c", "4608"])

    @cached_property
    def peer_crowd(self) -> Side:
        return self._llama(["-np", "16", "-c", "16384"])

    @cached_property
    def peer_caching(self) -> Side:
        """Its default cache and checkpoints. One slot is its best, since slots share no prefix."""
        return self._llama(["-np", "1", "-c", "4608"], caches=True)

    @cached_property
    def default(self) -> Side:
        """Baton with no flags, on a machine that also has the suite's smallest model."""
        open_checkpoint(DRAFT.checkpoint).find_tensors()
        return self._without_flags({})

    @cached_property
    def default_alone(self) -> Side:
        """The same, with no other model in the hub's cache."""
        open_checkpoint(self.model.served).find_tensors()
        (own,) = (each.repo_path for each in scan_cache_dir().repos if each.repo_id == self.model.served)
        hub = Path(self.enter_context(tempfile.TemporaryDirectory()))
        (hub / own.name).symlink_to(own)
        return self._without_flags({"HF_HUB_CACHE": str(hub)})

    @cached_property
    def peer_default(self) -> Side:
        return self.launched(self._peer_command([self.peer.gguf(self.model)], []))

    @cached_property
    def looking_up(self) -> Side:
        """Speculation with no draft model: lookup, and a request's `prediction`."""
        return self._serve("Baton with lookup", ["--draft", "off"], speculate=True)

    @cached_property
    def drafting(self) -> Side:
        _ = self.loaded
        flags = ["--draft", DRAFT.checkpoint, "--draft-quant", DRAFT.quant]
        return self._serve("Baton with a draft model", flags, speculate=True)

    @cached_property
    def peer_looking_up(self) -> Side:
        return self._llama(["-np", "1", "-c", "2048", *PEER_LOOKUP.split()])

    @cached_property
    def peer_drafting(self) -> Side:
        return self._llama(["-np", "1", "-c", "2048", *PEER_DRAFT.split()], DRAFT)

    @cached_property
    def context(self) -> growth.Growth:
        """The back end alone, in a new process so that its memory is all that is counted."""
        with ProcessPoolExecutor(1, get_context("spawn")) as pool:
            return pool.submit(growth.measure, self._cache / "random", usable_cores()).result()

    def two_stages(self) -> Side:
        _ = self.loaded  # which must be the first to find the cache empty
        return self._serve("two stages", ["--stages", "2"])

    def sparse(self, budget: int) -> Side:
        _ = self.loaded
        return self._serve("sparse", ["--sparse-attention", str(budget)])

    def pinned(self, stages: int) -> Side:
        """A one-thread stage on each of `stages` cores, and the sampler on the last. The rest float."""
        _ = self.loaded
        cpus = _separate_cores(stages)
        if not shutil.which("taskset"):
            raise SetupError("pinning needs taskset, from util-linux.")
        socket = Path(self.enter_context(tempfile.TemporaryDirectory())) / "redis.sock"
        redis = [
            _redis(),
            "--port",
            "0",
            "--unixsocket",
            str(socket),
            "--save",
            "",
            "--dir",
            str(socket.parent),
        ]
        programs = [self._start(redis, {"LC_ALL": "C"})]
        wait_for(socket.exists, what="Redis")
        port = free_port()
        shared = {"MODEL": self.model.checkpoint, "QUANT": self.model.quant, "BUS": f"unix://{socket}"}
        env = {f"BATON_{name}": value for name, value in shared.items()} | self.environment()

        def worker(cpu: int, *arguments: str) -> list[str]:
            return ["taskset", "-c", str(cpu), *BATON, *arguments, "--threads", "1"]

        commands = [
            [*BATON, "batcher", "--stages", str(stages), "--speculate", "off"],
            *(worker(cpu, "stage", "--rank", str(rank)) for rank, cpu in enumerate(cpus)),
            worker(cpus[-1], "sampler", "--draft", "off"),
            [*BATON, "gateway", "--port", str(port)],
        ]
        programs += [self._start(command, env) for command in commands]
        flags = f"--quant {self.model.quant} --threads 1; stages on CPUs {cpus}, the sampler on {cpus[-1]}"
        return self._ready(f"{stages} pinned", flags, port, programs)

    def keep_only(self, *names: str) -> None:
        """Frees the memory of the other properties' servers, which start again if they are asked for."""
        for name, held in list(vars(self).items()):
            side = held.side if isinstance(held, Loaded) else held
            if isinstance(side, Side) and name not in names:
                delattr(self, name)
                for program in side.programs:
                    program.__exit__(None, None, None)

    def environment(self) -> dict[str, str]:
        return {"BATON_CACHE": str(self._cache)}

    def baton_launch(self, name: str, own: list[str], speculate: bool = False) -> Launch:
        _redis()  # without one, `serve` would take the memory bus
        flags = ["--quant", self.model.quant, "--threads", str(usable_cores()), *own, *self._baton_flags]
        if not speculate:
            flags = ["--speculate", "off", "--draft", "off", *flags]
        argv = [*BATON, "serve", self.model.served, *flags]
        return Launch(name, shlex.join(flags), argv, self.environment())

    def peer_launch(self, own: list[str], draft: Model | None = None, caches: bool = False) -> Launch:
        flags = ["-t", str(usable_cores()), *own, "-fa", "on", *([] if caches else PEER_NO_CACHE.split())]
        return self._peer_command([self.peer.gguf(each) for each in (self.model, draft) if each], flags)

    def peer_long_launch(self, cache: str, file: Path) -> Launch:
        """One slot that keeps its prompt, in the kind of KV cache that the flags of `cache` choose."""
        return self._peer_command(
            [file], ["-t", str(usable_cores()), "-np", "1", "-c", "4608", *cache.split()]
        )

    def launched(self, launch: Launch, stack: ExitStack | None = None) -> Side:
        """It is stopped with `stack`, or else with the model's other servers."""
        program = launch.start(port := free_port())
        (stack or self).callback(program.__exit__, None, None, None)
        return self._ready(launch.name, launch.flags, port, [program])

    def _peer_command(self, files: Sequence[Path], own: list[str]) -> Launch:
        """`files` are the model's and then any draft model's."""
        flags = [*own, *self._peer_flags]
        named = [word for pair in zip(("-m", "-md"), map(str, files), strict=False) for word in pair]
        argv = [str(self.peer.program("llama-server")), "--host", "127.0.0.1", *named, *flags]
        return Launch("llama.cpp", f"{self.model.peer_format} {shlex.join(flags)}".rstrip(), argv, {})

    def _without_flags(self, variables: dict[str, str]) -> Side:
        _redis()
        argv = [*BATON, "serve", self.model.served, *self._baton_flags]
        return self.launched(
            Launch("Baton", shlex.join(self._baton_flags), argv, self.environment() | variables)
        )

    def _serve(self, name: str, own: list[str], speculate: bool = False) -> Side:
        return self.launched(self.baton_launch(name, own, speculate))

    def _llama(self, own: list[str], draft: Model | None = None, caches: bool = False) -> Side:
        return self.launched(self.peer_launch(own, draft, caches))

    def _start(self, argv: list[str], env: dict[str, str]) -> Program:
        program = Program(argv, env)
        self.callback(program.__exit__, None, None, None)
        return program

    def _ready(self, name: str, flags: str, port: int, programs: list[Program]) -> Side:
        endpoint = Endpoint(port, self.model.served)
        wait_healthy(name, endpoint, programs)
        os.sync()  # or a new cache file would be written out during a timing
        target = TargetServer(
            endpoint.url, endpoint.model, extra=NO_CONTROL_TOKENS, vocab=self.model.prompt_vocab, timeout=1800
        )
        side = Side(name, flags, target, programs)
        side.time(WARM_UP)
        return side


def wait_healthy(name: str, endpoint: Endpoint, programs: Sequence[Program]) -> None:
    def is_ready() -> bool:
        for program in programs:
            if program.process.poll() is not None:
                raise SetupError(f"{name} did not start:\n{program.log()[-1500:].rstrip()}")
        return bool(endpoint.is_healthy())

    wait_for(is_ready, START_SECONDS, name)


def _redis() -> str:
    if (found := find_redis()) is None:
        raise SetupError("the comparison runs on the Redis mesh: install redis-server.")
    return found


def _separate_cores(count: int) -> list[int]:
    """Logical CPUs of which no two are threads of one core."""
    chosen: list[int] = []
    for cpu in sorted(os.sched_getaffinity(0)):
        if len(chosen) < count and count_cores([*chosen, cpu], Path("/")) > len(chosen):
            chosen.append(cpu)
    if len(chosen) < count:
        raise SetupError(f"this case needs {count} cores, and only {len(chosen)} can be used.")
    return chosen
