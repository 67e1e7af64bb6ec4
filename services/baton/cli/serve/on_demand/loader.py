"""The shell of loading on demand: it holds the loader's lease, and carries out the planner's orders."""

import asyncio
import time
from collections.abc import Coroutine
from functools import partial
from typing import Any

import structlog

from baton.bus import Bus
from baton.bus.leases import LeaseHolder, new_incarnation
from baton.cli.serve.on_demand.pipelines import UNKNOWN, ModelServices, ServiceLauncher, reason_of
from baton.cli.serve.on_demand.residency import LoaderOrder, ResidencyPlanner
from baton.cli.serve.on_demand.sizing import ModelSizer
from baton.host.heap import release_memory
from baton.host.tasks import ComputeThread, cancel
from baton.model.checkpoint.model_name import LOCAL
from baton.protocol.keys import BusKeys
from baton.protocol.leases import LoaderLease, Roster

LEASE_SECONDS = 4.0  # as a gateway's: reading a model's tokenizer can hold the event loop

log = structlog.get_logger()


class ModelLoader:
    def __init__(self, bus: Bus, keys: BusKeys, sizer: ModelSizer, launch: ServiceLauncher) -> None:
        self._sizer, self._launch = sizer, launch
        self._lease = LoaderLease(**new_incarnation(), model="", started=time.time())
        self._planner = ResidencyPlanner(self._lease.id)
        self._holder = LeaseHolder(bus, keys, LEASE_SECONDS, self._describe)
        self._sized: dict[str, ModelServices] = {}
        self._started: dict[str, ModelServices] = {}
        self._stopping: dict[str, asyncio.Task[None]] = {}
        self._tasks: set[asyncio.Task[None]] = set()

    async def start(self) -> asyncio.Task[None]:
        """Takes the lease, so that a gateway which starts next finds it. The task never ends."""
        await self._holder.renew()
        self._tasks.add(task := asyncio.create_task(self._follow()))
        return task

    async def stop(self) -> None:
        await cancel(*self._tasks)
        await asyncio.gather(*(each.stop() for each in self._started.values()))
        await self._holder.leave()

    def _describe(self) -> LoaderLease:
        planner = self._planner
        return self._lease.model_copy(update={"turn": planner.turn, "models": planner.residences()})

    async def _follow(self) -> None:
        while True:
            roster = (await self._holder.heartbeat()).roster
            turn = self._planner.turn
            self._judge(roster)
            working = [model for model, each in self._started.items() if each.is_working(roster)]
            free = self._sizer.free() if self._sized else {}
            for order in self._planner.step(roster.gateways, working, free, time.time()):
                await self._carry_out(order)
            waiting = {each.model for each in self._planner.residences() if each.state == "waiting"}
            self._sized = {model: each for model, each in self._sized.items() if model in waiting}
            if self._planner.turn != turn:
                self._holder.announce()

    def _judge(self, roster: Roster) -> None:
        for model, services in list(self._started.items()):
            if stopping := self._stopping.get(model):
                # While its batcher's lease lasts, a gateway would take the model for somebody else's.
                if stopping.done() and not services.has_batcher(roster):
                    del self._started[model], self._stopping[model]
                    self._planner.stopped(model)
            elif reason := services.fault(roster, time.monotonic()):
                self._fail(model, reason)
            elif services.is_ready(roster):
                self._planner.loaded(model, time.time())

    async def _carry_out(self, order: LoaderOrder) -> None:
        model = order.model
        if order.verb == "size":
            self._spawn(self._size(model))
        elif order.verb == "stop":
            self._stopping[model] = self._spawn(self._unload(model))
        else:
            log.info("loading a model", model=model)
            services = self._started[model] = self._sized.pop(model)
            try:
                await services.start(self._launch)
            except Exception as error:
                self._fail(model, reason_of(error), error)
            for each in services.running:
                each.task.add_done_callback(lambda _: self._holder.announce())

    def _spawn(self, work: Coroutine[Any, Any, None]) -> asyncio.Task[None]:
        self._tasks.add(task := asyncio.create_task(work))
        task.add_done_callback(self._tasks.discard)
        task.add_done_callback(lambda _: self._holder.announce())
        return task

    async def _size(self, model: str) -> None:
        thread = ComputeThread("sizing")  # it may hash the weights, which must not hold up a stop
        try:
            claim, services = await thread.run(partial(self._sizer.size, model))
        except Exception as error:  # whatever is wrong with one model's files
            self._fail(model, reason_of(error), error)
        else:
            self._sized[model] = ModelServices(services)
            self._planner.sized(model, claim)
        finally:
            await thread.close()

    async def _unload(self, model: str) -> None:
        await self._started[model].stop()
        await asyncio.to_thread(release_memory)
        log.info("unloaded a model", model=model)

    def _fail(self, model: str, reason: str, error: Exception | None = None) -> None:
        log.warning("cannot load a model", model=model, reason=reason, exc_info=reason == UNKNOWN and error)
        self._planner.failed(model, reason.replace(LOCAL, ""), time.time())
