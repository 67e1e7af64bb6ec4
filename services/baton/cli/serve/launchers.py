"""Starts a service for `baton serve`: as a supervised process, or on the memory bus as a task."""

import asyncio
import os
import sys
from dataclasses import dataclass, replace

from baton.bus import Bus
from baton.cli.config.settings import (
    GatewaySettings,
    ServeSettings,
    ServiceSettings,
    to_environment,
    variable,
)
from baton.cli.config.variables import LAST_WORDS
from baton.cli.serve.children import ChildCommand, ProcessGroup
from baton.cli.serve.runner import ServiceTask, service_of
from baton.cli.serve.supervisor import Supervisor
from baton.protocol.keys import new_id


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

    async def on_demand(self, name: str, settings: ServiceSettings, ready: asyncio.Event) -> Supervisor:
        """The child downloads nothing, and leaves the reason if it fails."""
        command = self._command(name, settings)
        own = {"HF_HUB_OFFLINE": "1", LAST_WORDS: str(self.group.folder / f"{new_id()}.txt")}
        command = replace(command, environment={**command.environment, **own}, needed_by="its pipeline")
        return await self._supervise(command, ready)

    async def _supervise(self, command: ChildCommand, ready: asyncio.Event) -> Supervisor:
        supervisor = Supervisor(self.group, await self.group.start(command), ready)
        self.supervisors.append(supervisor)
        supervisor.task.add_done_callback(lambda _: self.supervisors.remove(supervisor))
        return supervisor

    def _command(self, name: str, settings: ServiceSettings) -> ChildCommand:
        """A child gets its own settings and no others: a stage never holds the API key."""
        ours = {variable(field) for field in (*ServeSettings.model_fields, *GatewaySettings.model_fields)}
        inherited = {key: value for key, value in os.environ.items() if key.upper() not in ours}
        # -P keeps a file in the working folder from shadowing a module.
        argv = [sys.executable, "-P", "-m", "baton.cli", settings.role]
        return ChildCommand(
            name, argv, inherited | to_environment(settings.model_copy(update={"bus": self.url}))
        )
