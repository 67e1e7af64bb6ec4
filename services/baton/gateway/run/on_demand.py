"""The models that a gateway serves on demand: their names, and the wait until the loader has one ready.

A client's name is only ever compared with the names in a list. What is opened is the name from that list.
"""

import asyncio
import math
import time
from collections.abc import AsyncIterator, Callable, Mapping, Sequence
from contextlib import asynccontextmanager
from dataclasses import dataclass
from typing import Protocol

from baton.gateway.errors import ApiError, quote
from baton.gateway.mesh.demand import DemandLedger, ModelUse
from baton.gateway.options import ServedModelOptions

UNLOAD_SECONDS = 10.0  # for which a caller waits to see an idle model go
POLL_SECONDS = 0.02


class ModelShelf(Protocol):
    """The models on this machine, as they were last seen."""

    def names(self) -> list[str]: ...

    def match(self, asked: str) -> str | None:
        """The name under which a client's model is served. It reads no file."""

    def glance(self) -> None:
        """Look again without leaving the event loop, unless that would take much of its time."""

    async def refresh(self) -> None: ...

    def note_use(self, name: str) -> None: ...


@dataclass(frozen=True)
class OnDemandModels:
    demands: DemandLedger
    shelf: ModelShelf
    options_of: Callable[[str], ServedModelOptions]
    aliases: Mapping[str, Sequence[str]]  # by model
    keep_alive: float

    @asynccontextmanager
    async def wanting(
        self, name: str, keep_alive: float | None
    ) -> AsyncIterator[tuple[ModelUse, asyncio.Event]]:
        """The use, and an event that is set once it is granted or has failed."""
        settled = asyncio.Event()
        use = ModelUse(name, time.time(), settled.set)
        given = None if keep_alive is None else _seconds(keep_alive)
        self.demands.open(use, given, _seconds(self.keep_alive))
        try:
            yield use, settled
        finally:
            self.demands.close(use, time.time())

    async def unload(self, name: str) -> None:
        self.demands.release(name, time.time())
        deadline = time.monotonic() + UNLOAD_SECONDS
        while time.monotonic() < deadline and not self.demands.is_wanted(name):
            resident = self.demands.residence(name)
            if resident is None or resident.state not in ("ready", "closed", "unloading"):
                return
            await asyncio.sleep(POLL_SECONDS)


def cannot_load(name: str, reason: str) -> ApiError:
    return ApiError(f"The model {quote(name)} cannot be loaded: {reason}", 503, code="model_unavailable")


def _seconds(keep_alive: float) -> float:
    return math.inf if keep_alive < 0 else keep_alive
