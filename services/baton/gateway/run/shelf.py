"""The models that a gateway may load on demand, as they were when it last looked at this machine's stores.

A client's name is only ever compared with these, so it can lead to no path and no download.
"""

import asyncio
import time
from collections.abc import Sequence
from dataclasses import dataclass, field

from baton.gateway.options import ANY_MODEL, GatewayOptions
from baton.model.checkpoint.model_name import ModelName, usual_name
from baton.model.checkpoint.stores.entry import Folders, LocalModel
from baton.model.checkpoint.stores.local import all_models, find_local

REST_FACTOR = 10  # a look from the event loop is followed by a rest this many times as long


@dataclass(frozen=True)
class _Look:
    stored: Sequence[LocalModel] = ()
    served_as: dict[str, str] = field(default_factory=dict)  # by usual name
    present: frozenset[str] = frozenset()  # the names that are served and whole


class ModelShelf:
    def __init__(self, options: GatewayOptions) -> None:
        self._at_start = [usual_name(each.model) for each in options.models]
        self._tabled = [usual_name(each.model) for each in options.on_demand_model if each.model != ANY_MODEL]
        self._serves_any = options.on_demand
        self._look = _Look()
        self._not_before = 0.0

    def names(self) -> frozenset[str]:
        """Those that a client is shown."""
        return self._look.present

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

    def _scan(self) -> _Look:
        stored = all_models(Folders())
        served_as = {each.name: each.name for each in stored if self._serves_any}
        present = set()
        for name in (*self._tabled, *self._at_start):  # so that no model is loaded again under another name
            if ModelName.parse(name).path:
                present.add(name)
            elif found := find_local(name, stored):
                served_as[found.name] = name
        present |= {served_as[each.name] for each in stored if each.name in served_as and not each.problem}
        return _Look(stored, served_as, frozenset(present))
