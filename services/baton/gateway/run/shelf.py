"""The models that a gateway may load on demand, as they were when it last looked at this machine's stores.

A client's name is only ever compared with these, so it can lead to no path and no download.
"""

import asyncio
import time
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, field

from baton.gateway.options import ANY_MODEL, GatewayOptions
from baton.library.describe import ModelSummary, summarise
from baton.library.identify import identify
from baton.model.checkpoint.model_name import ModelName, usual_name
from baton.model.checkpoint.stores.entry import Folders, LocalModel
from baton.model.checkpoint.stores.local import all_models, find_local
from baton.model.errors import ModelError

REST_FACTOR = 10  # a look from the event loop is followed by a rest this many times as long


@dataclass(frozen=True)
class _Look:
    stored: Sequence[LocalModel] = ()
    served_as: dict[str, str] = field(default_factory=dict)  # by usual name
    whole: dict[str, LocalModel] = field(default_factory=dict)  # by the name under which each is served


class ModelShelf:
    def __init__(self, options: GatewayOptions) -> None:
        self._at_start = [usual_name(each.model) for each in options.models]
        self._tabled = [usual_name(each.model) for each in options.on_demand_model if each.model != ANY_MODEL]
        self._serves_any = options.on_demand
        self._look = _Look()
        self._not_before = 0.0
        self._summaries: dict[str, ModelSummary] = {}  # by the name under which each is served
        self._summarising = asyncio.Lock()

    def names(self) -> list[str]:
        """Those that a client is shown: they are whole, and not known to be refused."""
        return [name for name in self._look.whole if not ((known := self.summary(name)) and known.refusal)]

    def summary(self, name: str) -> ModelSummary | None:
        """If its files are as they were at the last `refresh`."""
        known, model = self._summaries.get(name), self._look.whole.get(name)
        return known if known and model and known.model.digest == model.digest else None

    def task(self, name: str) -> str | None:
        return known.kind or None if (known := self.summary(name)) else None

    def match(self, asked: str) -> str | None:
        """The name under which a model is served, even if loading it will fail. It reads no file."""
        if asked in self._tabled:
            return asked
        stored = find_local(asked, self._look.stored)
        return self._look.served_as.get(stored.name) if stored else None

    def glance(self) -> None:
        """Look again without leaving the event loop, unless that would take much of its time."""
        if (began := time.monotonic()) >= self._not_before:
            self._look = self._scan()
            self._not_before = began + REST_FACTOR * (time.monotonic() - began)

    async def rescan(self) -> None:
        self._look = await asyncio.to_thread(self._scan)

    async def refresh(self) -> None:
        """Look again, and read the header of each model that is new."""
        async with self._summarising:
            await self.rescan()
            whole = self._look.whole
            self._summaries = await asyncio.to_thread(
                lambda: {name: summarise(whole[name]) for name in whole}
            )

    def _scan(self) -> _Look:
        stored = all_models(Folders())
        served_as = {each.name: each.name for each in stored if self._serves_any}
        whole = {}
        for name in (*self._tabled, *self._at_start):  # so that no model is loaded again under another name
            if ModelName.parse(name).path:
                with suppress(ModelError):
                    whole[name] = identify(name)
            elif found := find_local(name, stored):
                served_as[found.name] = name
        whole |= {
            served_as[each.name]: each for each in stored if each.name in served_as and not each.problem
        }
        return _Look(stored, served_as, whole)
