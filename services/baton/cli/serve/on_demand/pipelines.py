"""The services of one model loaded on demand: starts them, judges them by the roster, stops them."""

import asyncio
from collections.abc import Mapping
from typing import Any, Protocol

from baton.cli.config.flags import UsageError
from baton.cli.config.settings import ServiceSettings
from baton.model.errors import ModelError
from baton.protocol.errors import SetupError
from baton.protocol.leases import Roster
from baton.worker.options import PipelineOptions

MOST_RESTARTS = 5  # of its services, with no ready pipeline in between
# How long a batcher that has all its workers may form no pipeline: if it has said why, and has never had one;
# and otherwise, when it may be waiting for files to be opened again.
REFUSAL_SECONDS, STALL_SECONDS = 4.0, 30.0
UNKNOWN = "the server's log has the cause."


class RunningService(Protocol):
    """A supervised process, or a task of this one."""

    task: asyncio.Task[Any]  # ends if it is given up
    endings: list[str]  # how each of its lives has ended

    async def stop(self) -> None: ...


class ServiceLauncher(Protocol):
    async def __call__(self, name: str, settings: ServiceSettings, ready: asyncio.Event) -> RunningService:
        """Until `ready` is set, a service that fails by itself is given up."""


def reason_of(error: BaseException | None) -> str:
    """For a model's callers."""
    if isinstance(error, MemoryError):
        return "the machine has run out of memory."
    return str(error) if isinstance(error, SetupError | ModelError | UsageError) else UNKNOWN


class ModelServices:
    def __init__(self, services: Mapping[str, ServiceSettings]) -> None:
        self._settings = services
        self._pools = {each.pipeline for each in services.values() if isinstance(each, PipelineOptions)}
        self._ready = asyncio.Event()
        self._stalled_at: float | None = None
        self.running: list[RunningService] = []

    async def start(self, launch: ServiceLauncher) -> None:
        for name, settings in self._settings.items():
            self.running.append(await launch(name, settings, self._ready))

    async def stop(self) -> None:
        """What ended a service has been told by `fault`."""
        await asyncio.gather(*(each.stop() for each in self.running), return_exceptions=True)
        self.running.clear()

    def is_ready(self, roster: Roster) -> bool:
        return any(each.state == "ready" for each in roster.batchers if each.pipeline in self._pools)

    def is_working(self, roster: Roster) -> bool:
        return any(each.load.sequences for each in roster.batchers if each.pipeline in self._pools)

    def has_batcher(self, roster: Roster) -> bool:
        return any(each.pipeline in self._pools for each in roster.batchers)

    def fault(self, roster: Roster, now: float) -> str | None:
        """Why to give the model up. Any other fault is mended as for any pipeline. Call it at every beat."""
        for task in (each.task for each in self.running if each.task.done()):
            return reason_of(None if task.cancelled() else task.exception())
        if self.is_ready(roster):
            self._ready.set()
            self._stalled_at = None
            for each in self.running:
                each.endings.clear()
            return None
        if len(endings := max((each.endings for each in self.running), key=len, default=[])) >= MOST_RESTARTS:
            return f"it has failed {len(endings)} times in a row, and the last time {endings[-1]}"
        batchers = [each for each in roster.batchers if each.pipeline in self._pools]
        members = len(batchers) + sum(each.pipeline in self._pools for each in roster.workers)
        if members < len(self._settings) or any(each.state != "forming" for each in batchers):
            self._stalled_at = None
            return None
        self._stalled_at = self._stalled_at or now
        reason = batchers[0].reason
        is_refused = not self._ready.is_set() and not reason.startswith("waiting for workers")
        return reason if now - self._stalled_at > (REFUSAL_SECONDS if is_refused else STALL_SECONDS) else None
