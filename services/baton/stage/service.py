"""The stage service: it holds whichever layers the batcher gives it, and keeps them from epoch to epoch."""

import asyncio
import time
from itertools import count

import structlog

from baton.backends.interface import Layers
from baton.backends.load import check_kv_quant, fingerprint, load_layers, load_pooler
from baton.bus.interface import Bus, StreamWrite
from baton.model.checkpoint.base import Checkpoint
from baton.model.checkpoint.reader import open_checkpoint
from baton.protocol.codec import encode
from baton.protocol.errors import ProtocolError
from baton.protocol.keys import BusKeys
from baton.protocol.leases import FileVersions, Placement, Role
from baton.protocol.messages import Step
from baton.stage.core import forward
from baton.stage.layer_slices import SliceRunner
from baton.stage.options import StageOptions
from baton.stage.pooling import RowGatherer
from baton.stage.tiles import TileEncoder
from baton.stage.tower_loading import TowerLoader
from baton.worker.page_tables import WorkerPageTables
from baton.worker.reopening import identify_tower, open_like
from baton.worker.runtime import measure_hardware, runtime_of
from baton.worker.shell import Handler, WorkerIdentity, run_worker
from baton.worker.timing import Stopwatch

log = structlog.get_logger()


async def run(bus: Bus, options: StageOptions, stop: asyncio.Event) -> None:
    await run_worker(bus, options, stop, lambda: _StageWorker(options))


class _StageWorker:
    name: Role = "stage"

    def __init__(self, options: StageOptions) -> None:
        self._options, self._runtime, self.rank = options, runtime_of(options), options.rank
        self._source = open_checkpoint(options.model, options.revision, mmproj=options.mmproj)
        check_kv_quant(self._source.spec, self._source.name, options.kv_quant)
        self._held: dict[range, Layers] = {}  # one entry at most
        self._tower: TowerLoader | None = None  # while it is a first stage
        self._hardware = measure_hardware(self._runtime, options.memory)
        self.identity = self._identify(self._source)

    def _identify(self, source: Checkpoint) -> WorkerIdentity:
        versions = FileVersions(revision=self._options.revision, commit=source.commit)
        tower, _ = identify_tower(source)
        return WorkerIdentity(
            source.fingerprint, fingerprint(source, self._runtime), versions, self._hardware, tower
        )

    def reopen(self, leader: FileVersions | None) -> None:
        source = open_like(self._options.model, self._options.revision, leader, self._options.mmproj)
        if source.fingerprint != self._source.fingerprint:
            self._held.clear()
            log.info("the model has other weights", checkpoint=source.fingerprint[:12])
        self._source, self.identity, self._tower = source, self._identify(source), None

    def _encoder(self, placement: Placement, hop: int) -> TileEncoder | None:
        if hop or not (placement.tower and placement.tile_room):  # the KV cache may want the tower's memory
            self._tower = None
            return None
        if placement.tower != self.identity.tower or not self._source.tower:
            raise ProtocolError("the placement is for another image tower")
        self._tower = self._tower or TowerLoader(self._source, self._runtime)
        return TileEncoder(self._source.tower.spec, self._tower, time.perf_counter)

    def begin(self, placement: Placement, hop: int, keys: BusKeys) -> Handler:
        assigned = range(placement.stages[hop].start, placement.stages[hop].stop)
        if not assigned or assigned.stop > len(self._source.spec.layers):
            raise ProtocolError(f"this stage was given layers {assigned.start} to {assigned.stop - 1}")
        encoder = self._encoder(placement, hop)
        if assigned not in self._held:
            self._held.clear()  # before loading: there may not be room for both
            self._held[assigned] = load_layers(self._source, assigned, self._runtime)
            log.info("layers loaded", first=assigned.start, last=assigned.stop - 1)
        self._held[assigned].reserve(placement.pages, placement.window_pages or None, placement.state_slots)
        onward, carried = keys.steps(placement.epoch, hop + 1), self._source.spec.carried
        tables, entry_ids, stopwatch = WorkerPageTables(), count(1), Stopwatch(self._held[assigned])
        pools = self._source.spec.pooling is not None and hop == len(placement.stages) - 1
        gatherer = RowGatherer(load_pooler(self._source, self._runtime)) if pools else None
        slices = SliceRunner(self._held[assigned], assigned, tables, carried, encoder, time.perf_counter)

        def handle(step: Step) -> list[StreamWrite]:
            stopwatch.start()
            if step.tower and encoder:
                step = encoder.obey(step, step.tower)
            residual = forward(
                self._held[assigned],
                tables,
                step,
                first=hop == 0,
                carried=carried,
                gatherer=gatherer,
                encoder=encoder,
            )
            if step.layer_slices or slices.waiting:
                step = slices.run(step)
            busy, kernels = stopwatch.stop(step)
            handed = encode(step, residual=residual, busy=busy, kernels=kernels)
            return [StreamWrite(onward, handed, next(entry_ids))]

        return handle
