"""The sampler service: the end of a step. It sends a follow-up or a result, and each gateway its tokens."""

import asyncio
import time
from dataclasses import replace
from itertools import count

import structlog

from baton.backends.interface import Head
from baton.backends.load import fingerprint, load_head
from baton.bus.interface import Bus, StreamWrite
from baton.model.checkpoint.base import Checkpoint
from baton.model.checkpoint.reader import open_checkpoint
from baton.protocol.codec import encode
from baton.protocol.keys import BusKeys
from baton.protocol.leases import FileVersions, Placement, Role
from baton.protocol.messages import Delivery, Step
from baton.sampler.core import Sampler
from baton.sampler.drafting.weights import DraftWeights
from baton.sampler.follow_ups import FollowUpPlanner
from baton.sampler.grammar.compiler import GrammarCache
from baton.sampler.options import SamplerOptions
from baton.sampler.vectors import VectorRouter
from baton.worker.pieces import PieceJoiner
from baton.worker.reopening import open_like, versions_of
from baton.worker.runtime import measure_hardware, runtime_of
from baton.worker.shell import Handler, WorkerIdentity, run_worker
from baton.worker.timing import Stopwatch

log = structlog.get_logger()


async def run(bus: Bus, options: SamplerOptions, stop: asyncio.Event) -> None:
    await run_worker(bus, options, stop, lambda: _SamplerWorker(options))


class _SamplerWorker:
    name: Role = "sampler"
    rank = 0

    def __init__(self, options: SamplerOptions) -> None:
        self._options, self._runtime = options, runtime_of(options)
        self._head: Head | None = None
        source = open_checkpoint(options.model, options.revision)
        self._hardware = measure_hardware(self._runtime, options.memory)
        self._adopt(source)

    def _adopt(self, source: Checkpoint) -> None:
        """`versions_of` reads the tokenizer now, so a grammar that comes later gets this model's."""
        options = self._options
        versions = versions_of(source, options.revision)
        draft = DraftWeights(source, options, self._runtime)
        hardware = draft.offer(self._hardware)
        self.identity = WorkerIdentity(
            source.fingerprint, fingerprint(source, self._runtime), versions, hardware
        )
        self._source, self._grammars, self._draft = source, GrammarCache(source), draft

    def reopen(self, leader: FileVersions | None) -> None:
        before = self.identity.checkpoint
        self._adopt(open_like(self._options.model, self._options.revision, leader))
        if self.identity.checkpoint != before:
            self._head = None
            log.info("the model has other weights", checkpoint=self.identity.checkpoint[:12])

    def _load(self, placement: Placement) -> Sampler | VectorRouter:
        spec = self._source.spec
        if spec.pooling:
            return VectorRouter(spec.pooling.dimensions(spec.hidden))
        if self._head is None:  # not sooner: the stages start to load only once this worker is announced
            self._head = load_head(self._source, self._runtime)
        draft = self._draft.begin(placement)
        self.identity = replace(self.identity, hardware=self._draft.offer(self._hardware))
        return Sampler(self._head, spec.hidden, placement.context, time.perf_counter, draft, self._grammars)

    def begin(self, placement: Placement, hop: int, keys: BusKeys) -> Handler:
        sampler = self._load(placement)
        first_stage, results = keys.steps(placement.epoch, 0), keys.results(placement.epoch)
        planner, result_ids, stopwatch = FollowUpPlanner(), count(1), Stopwatch(self._head)
        joiner = PieceJoiner()

        def handle(piece: Step) -> list[StreamWrite]:
            if (step := joiner.add(piece)) is None:
                return []
            stopwatch.start()
            sampled = sampler.sample(step)
            onward = planner.after(step, sampled, stopwatch.stop(step), time.perf_counter())
            if isinstance(onward, Step):  # either goes first, since the next step waits for it
                writes = [StreamWrite(first_stage, encode(onward), onward.number)]
            else:
                writes = [StreamWrite(results, encode(onward), next(result_ids))]
            for gateway, progress in sampled.progress.items():
                writes.append(StreamWrite(keys.gateway(gateway), encode(Delivery(progress=tuple(progress)))))
            return writes

        return handle
