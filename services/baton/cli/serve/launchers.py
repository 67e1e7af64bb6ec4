"""Starts a service for `baton serve`: as a supervised process, or on the memory bus as a task."""

import asyncio
import os
from dataclasses import dataclass, replace
from pathlib import Path

from baton.bus import Bus
from baton.cli.config.settings import (
    GatewaySettings,
    ServeSettings,
    ServiceSettings,
    to_environment,
    variable,
)
from baton.cli.config.variables import LAST_WORDS
from baton.cli.serve.children import PYTHON, ChildCommand, ProcessGroup
from baton.cli.serve.runner import ServiceTask, service_of
from baton.cli.serve.supervisor import Supervisor
from baton.protocol.keys import new_id

OFFLINE = {"HF_HUB_OFFLINE": "1"}


@dataclass(frozen=True)
class TaskLauncher:
    bus: Bus
    hurry: asyncio.Event

    async def on_demand(self, name: str, settings: ServiceSettings, ready: asyncio.Event) -> ServiceTask:
        return ServiceTask(settings, await asyncio.to_thread(service_of, settings), self.bus, self.hurry)


@dataclass(frozen=True)
class ProcessLauncher:
    group: ProcessGroup
    url: str  # of the bus
    supervisors: list[Supervisor]  # those that are still at work

    async def at_start(self, name: str, settings: ServiceSettings, ready: asyncio.Event) -> Supervisor:
        return await self._supervise(self._command(name, settings), ready)

    async def start_fork_server(self, ready: asyncio.Event) -> Supervisor:
        argv = [*PYTHON, "baton.cli.fork_server", str(self._socket)]
        return await self._supervise(ChildCommand("the fork server", argv, _inherited() | OFFLINE), ready)

    async def on_demand(self, name: str, settings: ServiceSettings, ready: asyncio.Event) -> Supervisor:
        """The child downloads nothing, and leaves the reason if it fails."""
        command = self._command(name, settings)
        environment = {**command.environment, **OFFLINE, LAST_WORDS: str(self.group.folder / new_id())}
        own = replace(command, environment=environment, needed_by="its pipeline", fork_server=self._socket)
        return await self._supervise(own, ready)

    @property
    def _socket(self) -> Path:
        return self.group.folder / "fork.sock"

    async def _supervise(self, command: ChildCommand, ready: asyncio.Event) -> Supervisor:
        supervisor = Supervisor(self.group, await self.group.start(command), ready)
        self.supervisors.append(supervisor)
        supervisor.task.add_done_callback(lambda _: self.supervisors.remove(supervisor))
        return supervisor

    def _command(self, name: str, settings: ServiceSettings) -> ChildCommand:
        own = to_environment(settings.model_copy(update={"bus": self.url}))
        return ChildCommand(name, [*PYTHON, "baton.cli", settings.role], _inherited() | own)


def _inherited() -> dict[str, str]:
    """A child gets its own settings and no others: a stage never holds the API key."""
    ours = {variable(field) for field in (*ServeSettings.model_fields, *GatewaySettings.model_fields)}
    return {key: value for key, value in os.environ.items() if key.upper() not in ours}
