"""The batcher service: it forms a pipeline from the workers that are there, and watches over it.

Whatever goes wrong, the answer is the same: the epoch ends, its streams are deleted, and another is formed.
The batcher keeps no sequence from one epoch to the next; gateways submit their sequences again.

A model's files may be updated between two services' starts. When another service has other files, the batcher
opens the model again, and serves what it finds from the next epoch on.
"""

import asyncio
import contextlib
import math
import time
from dataclasses import dataclass
from functools import partial

import structlog

from baton.batcher.cache.pools import PagePools
from baton.batcher.cache.tiles import TowerLimits
from baton.batcher.driver import EpochDriver
from baton.batcher.forming import formation, verdicts
from baton.batcher.forming.loan import with_loan
from baton.batcher.forming.neighbours import NeighbourWatch
from baton.batcher.forming.tower import TowerSummary
from baton.batcher.options import BatcherOptions
from baton.batcher.scheduling.accounts import TierAccounts
from baton.batcher.scheduling.cost import CostModel
from baton.batcher.scheduling.image_gate import LENDING, RECALLING, ImageGate
from baton.batcher.scheduling.limits import SchedulerLimits
from baton.batcher.scheduling.scheduler import Scheduler
from baton.bus.interface import Bus, BusError
from baton.bus.leases import STREAM_SECONDS, Heartbeat, LeaseHolder, new_incarnation
from baton.host.tasks import ComputeThread, cancel, run_until
from baton.model.checkpoint.model_name import usual_name
from baton.model.checkpoint.reader import open_checkpoint
from baton.model.quants import QUANTS, quant_in
from baton.protocol.keys import BusKeys, new_id
from baton.protocol.leases import BatcherLease, PipelineLoad, Placement, Roster
from baton.worker.reopening import Reopener, identify_tower, versions_of

SETTLE_SECONDS = 3.0  # for a lost stage to come back, before the others take its layers
GROW_SECONDS = 30.0  # for a busy pipeline to fall idle, before it takes a new stage or model anyway
FOLLOW_SECONDS = 10.0  # for workers to move to the batcher's commit, before it looks for a newer one
MAX_BACKOFF_SECONDS = 5
GROWN = "a stage has come, so the layers are shared out again"
CRASHED = "the batcher failed; its log has the cause"
UPDATED = "the model's files have been updated"

log = structlog.get_logger()


async def run(bus: Bus, options: BatcherOptions, stop: asyncio.Event) -> None:
    """Serve until `stop` is set. Raises `SetupError` or `ModelError` if it cannot start."""

    async def serve() -> None:
        thread = ComputeThread("batcher")
        try:
            model = await thread.run(partial(_read_model, options))
            await _Batcher(bus, options, model, thread).run()
        finally:
            await thread.close()

    await run_until(stop, serve())


def _read_model(options: BatcherOptions) -> formation.CheckpointSummary:
    checkpoint = open_checkpoint(options.model, options.revision, mmproj=options.mmproj)
    formation.check_options(options, checkpoint.spec)
    versions = versions_of(checkpoint, options.revision)
    sizes = {quant: checkpoint.weight_bytes(quant) for quant in QUANTS}
    tower: TowerSummary | str
    fingerprint, tower = identify_tower(checkpoint)
    if fingerprint and (own := checkpoint.tower):
        tower = TowerSummary(own.spec, fingerprint, {quant: own.weight_bytes(quant) for quant in QUANTS})
    return formation.CheckpointSummary(checkpoint.spec, checkpoint.fingerprint, sizes, versions, tower)


@dataclass
class _Epoch:
    placement: Placement
    driver: EpochDriver
    task: asyncio.Task[str] | None = None  # from when the workers are ready; ends with a fault
    could_grow_since: float | None = None

    def may_pause(self, wanted_since: float) -> bool:
        return time.monotonic() - wanted_since > GROW_SECONDS or not self.driver.scheduler.load().sequences


class _Batcher:
    def __init__(
        self, bus: Bus, options: BatcherOptions, model: formation.CheckpointSummary, thread: ComputeThread
    ) -> None:
        self._bus = bus
        self._keys = BusKeys(options.namespace)
        self._options = options
        self._model = model
        self._lease = BatcherLease(
            **new_incarnation(),
            model=usual_name(options.model),
            pipeline=options.pipeline,
            started=time.time(),
            checkpoint=model.fingerprint,
            versions=model.versions,
            state="forming",
            reason="waiting for workers",
            placement=None,
            load=PipelineLoad(),
        )
        self._holder = LeaseHolder(bus, self._keys, options.lease_seconds, self._describe, self._streams)
        self._epoch: _Epoch | None = None
        self._gate = ImageGate()
        self._history = formation.EpochHistory()
        self._cost, self._accounts = CostModel(), TierAccounts()
        self._unformed_since = self._not_before = time.monotonic()
        self._failed_starts = 0  # epochs in a row that failed before any step returned
        self._missed_deadlines = 0  # and that ended at a step's deadline
        self._recovering = False
        self._neighbours = NeighbourWatch()
        self._reopener = Reopener[formation.CheckpointSummary](thread, self._holder.announce)
        self._update: formation.CheckpointSummary | None = None  # found, and not yet served
        self._update_since = self._agreed_at = time.monotonic()

    async def run(self) -> None:
        try:
            while True:
                heartbeat = await self._holder.heartbeat()
                with contextlib.suppress(BusError):  # the next heartbeat reports it, and ends the epoch
                    await self._reconcile(heartbeat)
        finally:
            await cancel(self._epoch.task if self._epoch else None)
            await self._holder.leave()

    def _describe(self) -> BatcherLease:
        if self._epoch is None:
            return self._lease.model_copy(update={"load": self._accounts.totals()})
        scheduler = self._epoch.driver.scheduler
        self._neighbours.told_urgent = scheduler.has_urgent
        work = {"load": scheduler.load(), "has_flex": scheduler.has_flex, "has_urgent": scheduler.has_urgent}
        return self._lease.model_copy(update={"placement": self._epoch.placement, **work})

    def _tell_neighbours(self) -> None:
        if self._epoch and self._neighbours.must_tell(
            self._epoch.driver.scheduler.has_urgent, time.monotonic()
        ):
            self._holder.announce()

    def _streams(self) -> list[str]:
        placement = self._epoch.placement if self._epoch else None
        return self._keys.epoch(placement.epoch, len(placement.stages)) if placement else []

    def _report(self, state: str, reason: str) -> None:
        if (state, reason) != (self._lease.state, self._lease.reason):
            self._lease = self._lease.model_copy(update={"state": state, "reason": reason})
            self._holder.announce()

    async def _reconcile(self, heartbeat: Heartbeat) -> None:
        roster = heartbeat.roster
        self._poll_update(roster)
        if self._epoch and (fault := self._fault(self._epoch, heartbeat)):
            await self._end_epoch(self._epoch, fault, roster)
        epoch = self._epoch
        if epoch is None and self._update:
            self._take_update(self._update)
        elif epoch is None:
            # Workers that have yet to renew, or that another batcher has just freed, are not a loss.
            stands_by = self._history.placement is None and any(
                each.placement for each in roster.batchers if each.pipeline == self._options.pipeline
            )
            if heartbeat.interrupted or stands_by:
                self._unformed_since = time.monotonic()
            await self._open_epoch(roster)
        elif epoch.task:
            epoch.driver.scheduler.cancel_absent({gateway.id for gateway in roster.gateways})
            neighbours = self._neighbours.see(roster, epoch.placement)
            urgent = any(each.has_urgent for each in neighbours)
            await epoch.driver.set_neighbours(present=bool(neighbours), urgent=urgent)
        elif verdicts.is_loaded(epoch.placement, roster):
            epoch.task = asyncio.create_task(epoch.driver.run())
            epoch.task.add_done_callback(self._on_driver_done)
            self._accounts.recoveries += self._recovering
            self._recovering = False
            self._report("ready", "")
            shape = epoch.placement.model_dump(include={"context", "depth"})
            if slots := epoch.placement.state_slots:
                shape["state_slots"] = slots
            log.info("pipeline ready", stages=len(epoch.placement.stages), **shape)

    def _on_driver_done(self, task: asyncio.Task[str]) -> None:
        if not task.cancelled() and (error := task.exception()):
            log.error("the batcher failed while it ran an epoch", exc_info=error)
        self._holder.announce()

    def _poll_update(self, roster: Roster) -> None:
        now = time.monotonic()
        if self._epoch or not verdicts.has_mismatched_workers(roster, self._lease):
            self._agreed_at = now
        patience = FOLLOW_SECONDS if self._model.versions.commit else 0
        doubts = now - self._agreed_at > patience or verdicts.has_disputed_files(roster, self._lease)
        found = self._reopener.poll(partial(_read_model, self._options) if doubts else None)
        if found:
            self._update_since = self._update_since if self._update else now
            self._update = None if found == self._model else found

    def _take_update(self, model: formation.CheckpointSummary) -> None:
        log.info(UPDATED, checkpoint=model.fingerprint[:12], commit=model.versions.commit)
        self._model, self._update, self._cost = model, None, CostModel()
        self._gate = ImageGate()
        self._lease = self._lease.model_copy(
            update={"checkpoint": model.fingerprint, "versions": model.versions}
        )
        self._unformed_since = time.monotonic()  # the workers have yet to follow
        self._holder.announce()

    def _fault(self, epoch: _Epoch, heartbeat: Heartbeat) -> str | None:
        if heartbeat.interrupted:
            return "the batcher's lease or streams were lost"
        if epoch.task and epoch.task.done():
            return CRASHED if epoch.task.cancelled() or epoch.task.exception() else epoch.task.result()
        roster, placement = heartbeat.roster, epoch.placement
        if fault := verdicts.fault(placement, roster, self._lease, serving=epoch.task is not None):
            return fault
        if epoch.driver.has_result:
            self._missed_deadlines = self._failed_starts = 0
        # Each miss in a row doubles the allowance, in case the machine has only become slow.
        if epoch.driver.is_late(time.monotonic(), 2**self._missed_deadlines):
            self._missed_deadlines += 1
            stuck = (each.id for each in roster.workers if each.step_age and each.id in placement.workers)
            self._history.timed_out = set(stuck)
            return "a step missed its deadline"
        if verdict := self._gate.watch(epoch.driver.scheduler, time.monotonic()):
            return verdict
        if self._update and epoch.may_pause(self._update_since):
            return UPDATED
        return GROWN if self._should_grow(epoch, roster) else None

    def _should_grow(self, epoch: _Epoch, roster: Roster) -> bool:
        """Whether a pipeline that lost stages, or is paged, should take new ones now. That costs a replay."""
        if not epoch.task or not verdicts.could_grow(epoch.placement, roster, self._options):
            return False
        try:
            placement = self._form(roster, settle=True)
        except formation.PipelineIncomplete:
            return False
        if not verdicts.is_growth(epoch.placement, placement):
            epoch.could_grow_since = None
            return False
        epoch.could_grow_since = epoch.could_grow_since or time.monotonic()
        return epoch.may_pause(epoch.could_grow_since)

    def _form(self, roster: Roster, *, settle: bool) -> Placement:
        terms = roster, self._lease, self._options
        form = partial(formation.form, *terms, epoch=new_id(), history=self._history, settle=settle)
        return with_loan(form, self._model, is_lent=self._gate.is_lent)

    async def _open_epoch(self, roster: Roster) -> None:
        options, spec, now = self._options, self._model.spec, time.monotonic()
        if now < self._not_before:
            return
        try:
            placement = self._form(roster, settle=now - self._unformed_since > SETTLE_SECONDS)
        except formation.PipelineIncomplete as missing:
            if str(missing) != self._lease.reason:
                log.info("no pipeline yet", reason=str(missing))
            self._report("forming", str(missing))
            return
        paged_bytes = self._model.sizes[quant_in(placement.fingerprint)].experts if placement.paged else 0
        if placement.paged:
            log.warning(
                "the model does not fit in memory, so its experts are read from disk as they are "
                "needed, which is slower; add a stage or memory, or use --quant",
                mapped_mb=paged_bytes // 10**6,
            )
        if not placement.lowered_from and placement.context < (
            wanted := formation.full_context(options, spec)
        ):
            log.warning(
                "the KV cache cannot hold a full context, so the limit is lowered; "
                + formation.context_advice(options, spec, placement),
                context=placement.context,
                wanted=wanted,
            )
        tower = self._model.tower
        limits = SchedulerLimits(
            pages=placement.pages,
            context=placement.context,
            lowered_from=placement.lowered_from,
            vocab=spec.vocab,
            step_rows=options.step_rows(spec),
            depth=placement.depth,
            fast_slots=options.fast_slots,
            standard_share=options.standard_share,
            speculate=options.speculate == "on",
            window=spec.window,
            window_pages=placement.window_pages,
            window_lead=PagePools(spec, placement.context).lead(options.step_rows(spec)),
            state_slots=placement.state_slots,
            pools=spec.pooling is not None,
            causal=spec.causal,
            tower=TowerLimits(
                tower.spec,
                placement.image_context,
                spec.whole_tiles,
                placement.tile_room,
                placement.most_tile_room,
                (*spec.cuts[1:], len(spec.layers)),
            )
            if placement.tower and isinstance(tower, TowerSummary)
            else None,
        )
        scheduler = Scheduler(limits, self._cost, self._accounts)
        driver = EpochDriver(
            self._bus,
            self._keys,
            placement.epoch,
            scheduler,
            profile=options.profile,
            paged_bytes=paged_bytes,
            gate=self._gate,
            on_turn=self._tell_neighbours,
        )
        if self._history.placement is None:  # workers that hold weights have lost another batcher
            self._recovering = any(w.hop is not None for w in roster.workers if w.id in placement.workers)
        self._epoch, self._history.placement = _Epoch(placement, driver), placement
        self._report("loading", "the workers are loading the model")
        await self._bus.create(self._streams(), STREAM_SECONDS)

    async def _end_epoch(self, epoch: _Epoch, reason: str, roster: Roster) -> None:
        log.info("epoch ended", epoch=epoch.placement.epoch, reason=reason)
        self._recovering |= epoch.task is not None and reason not in (GROWN, UPDATED, LENDING, RECALLING)
        await cancel(epoch.task)
        streams, self._epoch, now = self._streams(), None, time.monotonic()
        self._accounts.preemptions += epoch.driver.scheduler.running.preemptions
        members = [each for each in roster.workers if each.id in epoch.placement.workers]
        has_first = any(each.id == epoch.placement.stages[0].worker for each in members)
        self._gate.end_epoch(epoch.driver.scheduler, now, first_stage_died=not has_first)
        if reason == CRASHED or (not epoch.task and any(each.state == "failed" for each in members)):
            self._failed_starts += 1  # the same placement would most likely fail again at once
            self._not_before = now + min(self._failed_starts, MAX_BACKOFF_SECONDS)
        # With every member still there, no replacement is on its way.
        self._unformed_since = -math.inf if len(members) == len(epoch.placement.workers) else now
        self._report("forming", reason)
        await self._bus.delete(streams)
