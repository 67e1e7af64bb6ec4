"""A gateway's part in loading on demand: a request's hold on its model, and the wait for the loader."""

import asyncio
import math
import time
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

from baton.gateway.chat.loading import open_model
from baton.gateway.chat.model import ServedModel
from baton.gateway.errors import ApiError, quote
from baton.gateway.mesh.demand import DemandLedger, ModelUse
from baton.gateway.options import GatewayOptions
from baton.gateway.run.shelf import ModelShelf
from baton.library.usage import note_use
from baton.model.checkpoint.model_name import LOCAL, usual_name
from baton.protocol.leases import FileVersions
from baton.worker.reopening import offline_name

UNLOAD_SECONDS = 10.0  # for which a caller waits to see an idle model go
POLL_SECONDS = 0.02
NOTE_SECONDS = 60.0  # between the notes of a model's use


class OnDemandModels:
    def __init__(self, options: GatewayOptions) -> None:
        self.demands, self.shelf = DemandLedger(), ModelShelf(options)
        self.aliases = {usual_name(each.model): each.aliases for each in options.on_demand_model}
        self._options = options
        self._contexts: dict[str, int] = {}  # as each model was last loaded
        self._noted_at: dict[str, float] = {}

    def describe(self, name: str) -> tuple[int | None, str]:
        """The context and the precision of a model that is not loaded."""
        options, summary = self._options.announced(name), self.shelf.summary(name)
        limits = (summary.context if summary else None, options.max_context, self._contexts.get(name))
        return min(filter(None, limits), default=None), options.quant

    def reads_images(self, name: str) -> bool | None:
        """Of a model that has not been opened. None if its files have not been looked at either."""
        summary = self.shelf.summary(name)
        return summary.reads_images or bool(self._options.announced(name).mmproj) if summary else None

    def note_use(self, name: str, context: int) -> None:
        """For `baton list`, and for `describe`."""
        self._contexts[name] = context
        if time.monotonic() - self._noted_at.get(name, -math.inf) >= NOTE_SECONDS:
            self._noted_at[name] = time.monotonic()
            revision = self._options.announced(name).revision
            asyncio.get_running_loop().run_in_executor(None, note_use, self._address(name), revision)

    def open(self, name: str, wanted: FileVersions | None) -> ServedModel:
        """The text side, with no download."""
        address = offline_name(self._address(name))
        return open_model(self._options.announced(name).model_copy(update={"model": address}), wanted)

    def _address(self, name: str) -> str:
        """A name is a path only if the operator has given it."""
        return name if name in self.aliases else LOCAL + name

    @asynccontextmanager
    async def wanting(
        self, name: str, keep_alive: float | None
    ) -> AsyncIterator[tuple[ModelUse, asyncio.Event]]:
        """The use, and an event that is set once it is granted or has failed."""
        settled = asyncio.Event()
        use = ModelUse(name, time.time(), settled.set)
        given = None if keep_alive is None else _seconds(keep_alive)
        self.demands.open(use, given, _seconds(self._options.announced(name).keep_alive))
        try:
            yield use, settled
        finally:
            self.demands.close(use, time.time())

    async def add_images(self, use: ModelUse) -> None:
        """Waits until the model of a use that is granted has memory for images."""
        settled = asyncio.Event()
        use.wake = settled.set
        self.demands.add_images(use, time.time())
        await settled.wait()
        if use.failure:
            raise cannot_load(use.model, use.failure)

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
