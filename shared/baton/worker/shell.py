"""The shell that a stage and a sampler share: hold a lease, follow the batcher's placement, pass steps on.

The event loop holds the lease, and one other thread reads each step, computes it and writes it on, so a long
step cannot cost a lease. A step that fails costs the epoch, not the process: the lease says so, and
the batcher opens another. A worker whose files differ from its batcher's, or from what they were, opens the
model again while it is in no epoch.
"""

import asyncio
import time
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Protocol

import structlog

from baton.bus.channel import BlockingChannel
from baton.bus.interface import BlockingConnection, Bus, Writes
from baton.bus.leases import LeaseHolder, new_incarnation
from baton.host.tasks import ComputeThread, cancel, run_until
from baton.model.checkpoint.model_name import usual_name
from baton.model.errors import ModelChanged
from baton.protocol.codec import decode
from baton.protocol.errors import ProtocolError, SetupError
from baton.protocol.keys import BusKeys
from baton.protocol.leases import FileVersions, Placement, Role, Roster, WorkerHardware, WorkerLease
from baton.protocol.messages import Halt, Step
from baton.worker.options import WorkerOptions
from baton.worker.pieces import cut_into_pieces
from baton.worker.reopening import Reopener
from baton.worker.timing import StepMeter

HUNG_SECONDS = 10.0  # a step may go on this long after its epoch, and as long again as it had by then

log = structlog.get_logger()

Handler = Callable[[Step], Writes]


@dataclass(frozen=True)
class WorkerIdentity:
    """What a worker has opened. These are fields of its lease."""

    checkpoint: str  # the files' fingerprint
    fingerprint: str
    versions: FileVersions
    hardware: WorkerHardware
    tower: str = ""


class WorkerRole(Protocol):
    """What a worker does. It is built, and called, on the compute thread."""

    name: Role
    rank: int
    identity: WorkerIdentity

    def reopen(self, leader: FileVersions | None) -> None:
        """Open the model again, at the leader's commit if possible. A `ModelError` changes nothing."""

    def begin(self, placement: Placement, hop: int, keys: BusKeys) -> Handler:
        """Load what the placement asks of this worker, forget earlier epochs, and return what handles a step.

        Raises `ProtocolError` for a placement that does not fit this worker.
        """


async def run_worker(
    bus: Bus, options: WorkerOptions, stop: asyncio.Event, build: Callable[[], WorkerRole]
) -> None:
    """Serve until `stop` is set. A failure to load, or a step that hangs, ends the worker and is raised."""
    thread = ComputeThread("worker")

    async def serve() -> None:
        await _WorkerShell(bus, options, thread, await thread.run(build)).follow()

    try:
        await run_until(stop, serve())
    finally:
        await thread.close()


class _WorkerShell:
    def __init__(self, bus: Bus, options: WorkerOptions, thread: ComputeThread, role: WorkerRole) -> None:
        self._bus = bus
        self._keys = BusKeys(options.namespace)
        self._thread = thread
        self._role = role
        self._lease = WorkerLease(
            **new_incarnation(),
            model=usual_name(options.model),
            role=role.name,
            pipeline=options.pipeline,
            rank=role.rank,
            **vars(role.identity),
        )
        self._holder = LeaseHolder(bus, self._keys, options.lease_seconds, self._describe)
        self._step_began: float | None = None  # written by the compute thread
        self._meter = StepMeter(time.monotonic())
        self._left_at = 0.0  # when the last epoch ended
        self._mismatches: set[str] = set()
        self._reopener = Reopener[None](thread, self._holder.announce)
        self._outdated: WorkerIdentity | None = None  # whose files turned out to have changed

    async def follow(self) -> None:
        serving: asyncio.Task[None] | None = None
        try:
            while True:
                roster = (await self._holder.heartbeat()).roster
                if serving and serving.done():
                    serving.result()
                self._check_step()
                self._lease = self._lease.model_copy(update=vars(self._role.identity))
                self._log_mismatches(roster)
                placement = roster.placement_for(self._lease.id)
                self._reopener.poll(None if placement else self._reopening(roster))
                epoch = placement.epoch if placement else None
                if epoch != self._lease.epoch:
                    await cancel(serving)
                    if self._lease.state == "ready":
                        self._left_at = time.monotonic()
                    self._report(state="loading" if placement else "spare", epoch=epoch, reason="")
                    serving = asyncio.create_task(self._serve(placement)) if placement else None
        finally:
            await cancel(serving)
            await self._holder.leave()

    def _describe(self) -> WorkerLease:
        began, now = self._step_began, time.monotonic()
        age = now - began if began else 0.0
        activity = {"step_age": int(age), "activity": self._meter.read(now, age)}
        return self._lease.model_copy(update=activity | vars(self._role.identity))

    def _reopening(self, roster: Roster) -> Callable[[], None] | None:
        pool = roster.pool(self._lease)
        is_refused = bool(pool) and all(batcher.mismatch(self._lease) for batcher in pool)
        if not is_refused and self._outdated is not self._role.identity:
            return None
        leader = next((each.versions for each in pool if each.model == self._lease.model), None)
        return partial(self._role.reopen, leader)

    def _report(self, **changes: str | int | None) -> None:
        self._lease = self._lease.model_copy(update=changes)
        self._holder.announce()

    def _check_step(self) -> None:
        """A thread cannot be stopped, so only a new process mends a step that never ends."""
        began, now = self._step_began, time.monotonic()
        if began and began < self._left_at and now - self._left_at > HUNG_SECONDS + self._left_at - began:
            raise SetupError(f"a step has hung for {now - began:.0f} s, so this worker stops; start it again")

    def _log_mismatches(self, roster: Roster) -> None:
        mismatches = {f"a service cannot be used: {reason}" for reason in roster.unreadable.values()}
        if refusal := roster.refusal(self._lease):
            mismatches.add(f"this worker is refused: {refusal}")
        for mismatch in mismatches - self._mismatches:
            log.warning("a mismatch in the mesh", reason=mismatch)
        self._mismatches = mismatches

    async def _serve(self, placement: Placement) -> None:
        hop = placement.workers.index(self._lease.id)
        try:
            if (hop == len(placement.stages)) != (self._lease.role == "sampler"):
                raise ProtocolError("the placement gives this worker another role")
            handle = await self._thread.run(partial(self._begin, placement, hop))
        except (ProtocolError, MemoryError, ModelChanged) as error:
            self._fail(error)
            return
        self._report(state="ready", hop=hop)
        connection = self._bus.blocking_connection()
        try:
            await self._thread.run(partial(self._relay, connection, placement.epoch, hop, handle))
        except Exception as error:
            self._fail(error)
        finally:
            connection.interrupt()

    def _begin(self, placement: Placement, hop: int) -> Handler:
        """On the compute thread, where the model may just have been opened again."""
        if placement.fingerprint != self._role.identity.fingerprint:
            raise ProtocolError("the placement is for another fingerprint")
        try:
            return self._role.begin(placement, hop, self._keys)
        except ModelChanged:
            self._outdated = self._role.identity
            raise

    def _fail(self, error: Exception) -> None:
        reason = f"{type(error).__name__}: {error}"[:500]
        log.warning("the epoch failed here", epoch=self._lease.epoch, reason=reason)
        self._report(state="failed", reason=reason)

    def _relay(self, connection: BlockingConnection, epoch: str, hop: int, handle: Handler) -> None:
        """On the compute thread: handle steps until one fails or the connection is interrupted."""
        steps, halts = self._keys.steps(epoch, hop), None if hop else self._keys.halts(epoch)
        channel = BlockingChannel(connection, numbered=steps, plain=halts)
        writes: Writes = ()
        halt: Halt | None = None
        try:
            while True:
                entries, writes = channel.receive(writes), ()
                for entry in entries:
                    if entry.stream == halts:
                        halt = decode(entry.data, Halt)
                for entry in entries:
                    if entry.stream == halts:
                        continue
                    step = decode(entry.data, Step).unless_halted(halt)
                    for piece in [step] if hop else cut_into_pieces(step):
                        if writes:  # the next worker must not wait for this one's backlog
                            channel.send(writes)
                        writes = self._compute(handle, piece)
        finally:
            self._step_began = None
            connection.close()

    def _compute(self, handle: Handler, step: Step) -> Writes:
        self._step_began = began = time.monotonic()
        for each in step.admitted:
            log.debug("sequence admitted", request=each.request, slot=each.slot, step=step.number)
        writes = handle(step)
        self._step_began = None
        rows = sum(len(chunk.tokens) for chunk in step.chunks)
        if rows or step.layer_slices or (step.tower and step.tower.pieces):
            self._meter.count(rows, time.monotonic() - began)
        return writes
