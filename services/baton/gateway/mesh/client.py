"""The gateway's side of the mesh: the shell that carries the ledger's orders out and the tokens back."""

import asyncio
import contextlib
import time
from collections.abc import AsyncIterator, Sequence
from dataclasses import replace
from functools import partial
from typing import Any, Self

import structlog

from baton.bus.channel import Channel
from baton.bus.interface import START, Bus, BusError, StreamWrite
from baton.bus.leases import HEARTBEAT_SECONDS, STREAM_SECONDS, LeaseHolder, new_incarnation, read_roster
from baton.gateway.errors import MeshError, UnrunnableError
from baton.gateway.mesh import status
from baton.gateway.mesh.counters import GatewayCounters, TokenTimer
from baton.gateway.mesh.demand import NO_LOADER, DemandLedger
from baton.gateway.mesh.generation import MeshGeneration
from baton.gateway.mesh.interface import Generation, Job, JobTile, ModelAvailability, RoutingTerms
from baton.gateway.mesh.ledger import JobLedger
from baton.gateway.mesh.pixels import PixelSender
from baton.gateway.mesh.state import RequestState
from baton.host.tasks import cancel
from baton.protocol.codec import decode, encode
from baton.protocol.errors import ProtocolError
from baton.protocol.keys import BusKeys
from baton.protocol.leases import BatcherLease, GatewayLease, Roster
from baton.protocol.messages import BatcherOrders, Delivery
from baton.protocol.sampling import Sampling, Tier

LEASE_SECONDS = 4.0  # longer than a worker's, since parsing a large body can hold the event loop
INLINE_TOKENS = 2**13  # more than these are packed on a thread, since this loop renews the lease

log = structlog.get_logger()


class MeshClient:
    """Implements `Mesh`. Use it as an async context manager, which raises if one of its loops fails."""

    def __init__(
        self,
        bus: Bus,
        namespace: str,
        patience: float = 60.0,
        counters: GatewayCounters | None = None,
        demands: DemandLedger | None = None,
    ) -> None:
        """`patience` is the seconds for which a job waits for a pipeline to come back."""
        self._bus = bus
        self._keys = BusKeys(namespace)
        self._patience = patience
        self._counters = counters or GatewayCounters()
        self._lease = GatewayLease(**new_incarnation(), model="")
        self._inbox = self._keys.gateway(self._lease.id)
        self._holder = LeaseHolder(bus, self._keys, LEASE_SECONDS, self._own_lease, lambda: [self._inbox])
        self._roster = Roster()
        self._demands = demands
        if demands:
            demands.on_news = self._holder.announce
        self._has_orders = asyncio.Event()
        self._ledger = JobLedger(self._lease.id, self._has_orders.set)
        self._pixels = PixelSender(bus, self._keys)
        self._last_available: dict[str, tuple[ModelAvailability, float]] = {}  # by model, with its time
        self._loops = asyncio.TaskGroup()
        self._tasks: list[asyncio.Task[None]] = []  # the receiver is last
        self._inbox_broken = False  # it cannot be made or read
        self._sending_since: float | None = None

    async def __aenter__(self) -> Self:
        await self._bus.create([self._inbox], STREAM_SECONDS)
        self._set_roster((await self._holder.renew()).roster)
        await self._loops.__aenter__()
        loops = (self._follow, self._send, self._keep_deadlines, self._receive)
        self._tasks = [self._loops.create_task(loop()) for loop in loops]
        return self

    async def __aexit__(self, *_: object) -> None:
        self._set_roster(Roster())
        self._last_available.clear()
        self._ledger.abandon("the server is shutting down")
        if self._demands:
            self._demands.give_up(time.time(), 0, "the server is shutting down")
        await cancel(*self._tasks)
        await self._pixels.close()
        with contextlib.suppress(BusError, TimeoutError):  # the lost lease cancels them too, a little later
            async with asyncio.timeout(HEARTBEAT_SECONDS):
                await self._bus.exchange([self._write(*each) for each in self._ledger.take_orders()])
        await self._holder.leave()
        await self._loops.__aexit__(None, None, None)  # raises what ended a loop, and no other exception

    def models(self) -> list[str]:
        """One whose batcher has gone stays for as long as requests would wait for it."""
        return sorted({*self._recently_available(), *(batcher.model for batcher in self._roster.batchers)})

    def batchers(self, model: str) -> list[BatcherLease]:
        return [batcher for batcher in status.by_age(self._roster) if batcher.model == model]

    def report_missing(self, digests: Sequence[str]) -> None:
        self._lease = self._lease.model_copy(update={"missing": tuple(digests)})

    def availability(self, model: str) -> ModelAvailability:
        available = None if self._outage() else self._ledger.availability(model)
        if available is None:
            raise MeshError(self._why_unready(model))
        return available

    def offer(self, model: str) -> ModelAvailability:
        return self._recently_available().get(model) or self.availability(model)

    def is_ready(self) -> bool:
        return (self._can_load() or bool(self._ledger.pipelines)) and not self._outage()

    async def roster(self) -> Roster:
        roster = Roster()
        with contextlib.suppress(BusError, TimeoutError):
            async with asyncio.timeout(LEASE_SECONDS):
                roster = await read_roster(self._bus, self._keys)
        gateways = {each.id: each for each in roster.gateways} | {self._lease.id: self._own_lease()}
        return replace(roster, gateways=tuple(gateways.values()))

    async def describe(self) -> dict[str, Any]:
        """Requests go by the last heartbeat's roster, which may be older than the one that is shown."""
        roster = await self.roster()
        shown = {pipeline.epoch for pipeline in status.ready_pipelines(roster)}
        if not self.is_ready():
            reason = self._why_unready(None)
        elif self._can_load() or any(pipeline.epoch in shown for pipeline in self._ledger.pipelines):
            reason = ""
        else:
            reason = "the pipelines that this gateway sends requests to are no longer listed"
        return {"ready": not reason, "reason": reason} | status.describe(roster)

    @contextlib.asynccontextmanager
    async def generate(
        self, request: str, terms: RoutingTerms, jobs: Sequence[Job], tier: Tier = "standard"
    ) -> AsyncIterator[Generation]:
        available = self.offer(terms.model)
        terms = replace(terms, fingerprint=terms.fingerprint or available.fingerprint)
        longest = max((len(job.prompt) + job.sampling.max_tokens for job in jobs), default=0)
        if terms.fingerprint == available.fingerprint and longest > available.context:
            raise MeshError(f"the request needs {longest} tokens, and the context holds {available.context}")
        # Left bound, so that whatever this request's task logs later names it too.
        structlog.contextvars.bind_contextvars(request=request)
        async with self._open(request, terms, tier, jobs) as state:
            state.observer = timer = TokenTimer(self._counters)
            try:
                yield state
            finally:
                self._log_end(state, timer, sum(len(job.prompt) for job in jobs))

    async def warm(
        self, request: str, terms: RoutingTerms, prompt: tuple[int, ...], images: tuple[JobTile, ...] = ()
    ) -> None:
        available = self.offer(terms.model)
        terms = replace(terms, fingerprint=available.fingerprint, idle=True)
        context = min(available.context, available.image_context) if images else available.context
        end = min(len(prompt), context - 1)
        for each in reversed(images):  # a prompt cannot end in a tile
            end = min(end, each.tile.position) if each.tile.end >= end else end
        kept = tuple(each for each in images if each.tile.end < end)
        job = Job(prompt[:end], Sampling(max_tokens=1), images=kept)
        async with self._open(request, terms, "flex", [job]) as state:
            async for _ in state:
                pass

    @contextlib.asynccontextmanager
    async def _open(
        self, name: str, terms: RoutingTerms, tier: Tier, jobs: Sequence[Job]
    ) -> AsyncIterator[MeshGeneration]:
        if any(job.images for job in jobs) and not terms.tower:
            available = self.offer(terms.model)
            if not available.tower:
                raise UnrunnableError(available.why_no_tower)
            terms = replace(terms, tower=available.tower)
        make = partial(MeshGeneration, name, terms, tier, jobs, self._ledger)
        tokens = sum(len(job.prompt) + len(job.generated) + len(job.prediction) for job in jobs)
        state = make() if tokens <= INLINE_TOKENS else await asyncio.to_thread(make)
        self._ledger.open(state)
        try:
            yield state
        finally:
            self._ledger.close(state)

    def _recently_available(self) -> dict[str, ModelAvailability]:
        since = time.monotonic() - self._patience
        return {model: available for model, (available, at) in self._last_available.items() if at >= since}

    def _can_load(self) -> bool:
        return self._demands is not None and self._demands.has_loader

    def _outage(self) -> str | None:
        """Why a request sent now would not reach a pipeline, or its tokens would not come back."""
        if self._holder.outage:
            return "the bus cannot be reached"
        if self._inbox_broken:
            return "the bus does not let this gateway read its tokens"
        if self._sending_since is not None and time.monotonic() - self._sending_since > LEASE_SECONDS:
            return "the bus does not take this gateway's requests"
        return None

    def _own_lease(self) -> GatewayLease:
        demands = self._demands.lease_fields() if self._demands else {}
        return self._lease.model_copy(update={"activity": self._counters.read(), **demands})

    def _log_end(self, state: RequestState, timer: TokenTimer, prompt_tokens: int) -> None:
        facts = {"request": state.id, "tier": state.tier, "prompt_tokens": prompt_tokens, **timer.report()}
        if state.failure:
            self._counters.abandoned += 1
            log.info("request abandoned", reason=state.failure, **facts)
        else:
            # A batch has one line for its thousands of requests.
            write = log.debug if "batch" in structlog.contextvars.get_contextvars() else log.info
            write("request cancelled" if state.unfinished else "request finished", **facts)

    def _why_unready(self, model: str | None) -> str:
        if outage := self._outage():
            return outage
        if not model and self._demands and not self._roster.batchers:
            return NO_LOADER
        return status.why_unready(self._roster, model)

    def _why_stranded(self, terms: RoutingTerms) -> str:
        available = None if self._outage() else self._ledger.availability(terms.model)
        if available is None:
            return self._why_unready(terms.model)
        if terms.tower and not available.tower:
            return f"none reads images. {available.why_no_tower}"
        return "none has this request's fingerprint, context and image tower"

    def _set_roster(self, roster: Roster, *, interrupted: bool = False) -> None:
        self._roster = roster
        self._ledger.set_pipelines(status.ready_pipelines(roster), interrupted=interrupted)
        for request in self._ledger.stranded():
            if roster.is_replaced(request.terms.model, request.terms.fingerprint):
                request.abandon("the model's weights were replaced while this request ran; send it again")
        for model in {pipeline.model for pipeline in self._ledger.pipelines}:
            if available := self._ledger.availability(model):
                self._last_available[model] = (available, time.monotonic())
        if self._demands:
            self._follow_loader(self._demands)

    def _follow_loader(self, demands: DemandLedger) -> None:
        before = [each.model for each in demands.loader.models] if demands.loader else []
        ready = {pipeline.model for pipeline in self._ledger.pipelines}
        demands.follow(status.loader_for(self._roster, self._lease.host), ready, time.time())
        for model in before:  # nobody waits for a pipeline that was stopped on purpose
            resident = demands.residence(model)
            if model not in ready and (not resident or resident.state not in ("ready", "closed")):
                self._last_available.pop(model, None)
        for request in self._ledger.stranded():
            if (resident := demands.residence(request.terms.model)) and resident.state == "failed":
                request.abandon(f"the model has failed: {resident.reason}")

    def _write(self, epoch: str, orders: BatcherOrders) -> StreamWrite:
        return StreamWrite(self._keys.requests(epoch), encode(orders))

    async def _send(self) -> None:
        """The bus's reply is the acknowledgement: what an epoch's stream has taken is lost only with it."""
        channel = Channel(self._bus)
        while True:
            await self._has_orders.wait()
            self._has_orders.clear()
            for epoch, orders in self._ledger.take_orders():
                write = partial(self._write, epoch, orders)
                small = sum(each.cost for each in orders.submits) <= INLINE_TOKENS
                writes = [write() if small else await asyncio.to_thread(write)]
                self._sending_since = time.monotonic()
                try:
                    await channel.send(writes)
                except ProtocolError as error:
                    log.warning("the bus refused a request", reason=str(error))
                    self._ledger.fail(orders, "the bus refused this request; the gateway's log has the cause")
                self._sending_since = None

    async def _receive(self) -> None:
        channel = Channel(self._bus, plain=self._inbox)
        while True:
            try:
                entries = await channel.receive()
            except ProtocolError as error:
                log.warning("cannot read the inbox", reason=str(error))
                self._inbox_broken = True
                return
            for index, entry in enumerate(entries):
                if index:  # each is at most one step's tokens
                    await asyncio.sleep(0)
                try:
                    delivery = decode(entry.data, Delivery)
                except ProtocolError as error:
                    log.warning("a message of tokens was unreadable", reason=str(error))
                    self._ledger.set_pipelines(self._ledger.pipelines, interrupted=True)
                    continue
                for progress in delivery.progress:
                    self._ledger.apply(progress)
                for wanted in self._ledger.pixel_requests:
                    self._pixels.answer(wanted)
                self._ledger.pixel_requests.clear()

    async def _follow(self) -> None:
        while True:
            beat = await self._holder.heartbeat()
            interrupted = beat.interrupted or self._inbox_broken
            if interrupted and not await self._renew_inbox():
                continue
            self._set_roster(beat.roster, interrupted=interrupted)

    async def _renew_inbox(self) -> bool:
        """It may be on another Redis by now, whose entry ids say nothing about those read before."""
        await cancel(self._tasks[-1])
        try:
            await self._bus.delete([self._inbox])
            await self._bus.create([self._inbox], STREAM_SECONDS)
            await self._bus.exchange(after={self._inbox: START})
        except BusError as error:
            if not self._inbox_broken:
                log.warning("cannot make the inbox; trying again at each beat", reason=str(error))
            self._inbox_broken = True
            return False
        self._inbox_broken = False
        self._tasks[-1] = self._loops.create_task(self._receive())
        return True

    async def _keep_deadlines(self) -> None:
        """On a clock of its own, because no roster arrives while the bus is away."""
        while True:
            await asyncio.sleep(min(1.0, self._patience / 4))
            outage = self._outage()
            if self._demands:
                if outage:
                    self._demands.follow(None, (), time.time())
                self._demands.give_up(time.time(), self._patience, outage or NO_LOADER)
            for request in self._ledger.overdue(time.monotonic(), self._patience, outage=bool(outage)):
                reason = self._why_stranded(request.terms)
                request.abandon(f"gave up after {self._patience:g} s without a pipeline: {reason}")
