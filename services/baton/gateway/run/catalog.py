"""The models that a gateway serves: its own, those that batchers announce, and those loaded on demand.

A model's tokenizer and template are those of the files which its batcher announces, and are loaded off the
loop when those change. A failure is kept for a while, and told to that model's requests alone.
"""

import asyncio
import math
import time
from collections.abc import AsyncIterator, Callable, Mapping, Sequence
from contextlib import asynccontextmanager, suppress
from fnmatch import fnmatchcase
from typing import Any, NamedTuple

import structlog

from baton.gateway.chat.model import ServedModel
from baton.gateway.errors import ApiError, MeshError, quote
from baton.gateway.mesh.demand import NO_LOADER, ModelUse
from baton.gateway.mesh.interface import Mesh, ModelAvailability
from baton.gateway.run.model_load import RETRY_SECONDS, LoadFailure, ModelLoad, try_load
from baton.gateway.run.on_demand import OnDemandModels, cannot_load
from baton.host.heap import release_memory
from baton.model.quants import kv_quant_in, quant_in
from baton.model.sparse import budget_in
from baton.protocol.leases import BatcherLease, FileVersions

WATCH_SECONDS = 0.5
# The text side of a model that no batcher runs, read to count tokens, is kept this long, for this many.
SPARE_SECONDS, MOST_SPARE = 5.0, 2
MOST_NAMED = 32  # models in a message
NO_MODEL = "no batcher is running, so there is no model to serve"

log = structlog.get_logger()


class ModelFacts(NamedTuple):
    context: int | None
    quant: str | None
    sparse_budget: int | None  # tokens; None where attention is dense
    kv_quant: str | None = None
    task: str | None = None  # generate, embedding or score
    vision: bool | None = None  # whether it reads images


class RunningModel(NamedTuple):
    name: str
    bytes: int  # set aside for it if it was loaded on demand, and otherwise its weights
    context: int
    expires_at: float | None  # Unix time; None if it stays


class ModelCatalog:
    def __init__(
        self,
        mesh: Mesh,
        own: Sequence[ServedModel],
        load: Callable[[str, FileVersions | None], ServedModel],
        on_demand: OnDemandModels | None = None,
    ) -> None:
        self.mesh = mesh
        self._own = {model.name: model for model in own}  # the default first
        self._load = load
        self._on_demand = on_demand
        self._loads: dict[str, ModelLoad] = {}
        self._leaders: dict[str, BatcherLease] = {}  # the latest seen of each model

    def names(self) -> list[str]:
        """Its own first."""
        local = self._on_demand.shelf.names() if self._on_demand else ()
        return list(dict.fromkeys([*self._own, *sorted({*self._announced(), *local})]))

    def aliases(self) -> tuple[str, ...]:
        names = self.names()
        return tuple(alias for name, aliases in self._aliases().items() if name in names for alias in aliases)

    def listed(self) -> list[str]:
        """What a client is shown: the models, and the aliases that are not patterns."""
        aliases = (alias for alias in self.aliases() if not set(alias) & set("*?["))
        return list(dict.fromkeys([*self.names(), *aliases]))

    async def refresh(self) -> None:
        """See which models are on this machine now."""
        if self._on_demand:
            await self._on_demand.shelf.refresh()

    def resolve(self, asked: str | None) -> str:
        """The model that a request means."""
        if self._own and (not asked or asked in self._own):
            return asked or next(iter(self._own))
        if asked and (name := self._match(asked)):
            return name
        if self._on_demand:  # it may have been pulled a moment ago
            self._on_demand.shelf.glance()
            if asked and (name := self._match(asked)):
                return name
        for name, aliases in self._aliases().items():
            if asked and any(fnmatchcase(asked, alias) for alias in aliases):
                return name
        names = self.names()
        if not names and not self._on_demand:
            raise MeshError(NO_MODEL)
        if not asked and len(names) == 1:
            return names[0]
        if not asked:
            choice = f"Choose from: {_some(names)}." if names else "Fetch one with `baton pull`."
            raise ApiError(f"`model` is required. {choice}", param="model")
        raise self._not_found(asked)

    @asynccontextmanager
    async def using(self, name: str, keep_alive: float | None = None) -> AsyncIterator[ModelUse]:
        """Waits until a model is loaded, and keeps it so. To wait for one while holding another can deadlock.

        `keep_alive` is the seconds for which it may then idle: for ever if it is negative or infinite.
        """
        if not (on_demand := self._loader_of(name)):
            yield ModelUse(name, time.time(), granted=True)
            return
        if not on_demand.demands.is_open(name):
            on_demand.shelf.glance()
            if not (on_demand.shelf.match(name) or on_demand.demands.residence(name)):
                raise self._not_found(name)
        async with on_demand.wanting(name, keep_alive) as (use, settled):
            try:
                if not use.failure:
                    await self.model(name)  # while the workers start
            except ApiError:
                on_demand.demands.release(name, time.time())
                raise
            await settled.wait()
            if use.failure:
                raise cannot_load(name, use.failure)
            on_demand.note_use(name, self.mesh.offer(name).context)
            yield use

    def is_text_only(self, name: str) -> bool:
        """Whether a model that was loaded on demand has yet to be given memory for images."""
        return bool(self._on_demand and self._on_demand.demands.is_text_only(name))

    async def add_images(self, use: ModelUse) -> None:
        """Before images are submitted under a use. The model may be loaded again meanwhile."""
        if (on_demand := self._loader_of(use.model)) and self.is_text_only(use.model):
            await on_demand.add_images(use)

    async def unload(self, name: str) -> None:
        """Waits for an idle model to go. A busy one goes when it is idle, and one named at start stays."""
        if on_demand := self._loader_of(name):
            await on_demand.unload(name)

    def running(self) -> list[RunningModel]:
        """The models that are loaded."""
        running, demands = [], self._on_demand.demands if self._on_demand else None
        for name in self._announced():
            ready = [each.placement for each in self.mesh.batchers(name) if each.state == "ready"]
            size, expiry = sum(each.weight_bytes for each in ready if each), math.inf
            if demands and (resident := demands.residence(name)):
                if resident.state not in ("ready", "closed"):
                    continue
                size, expiry = resident.bytes, demands.expiry(name, time.time())
            with suppress(MeshError):
                context = self.mesh.availability(name).context
                running.append(RunningModel(name, size, context, expiry if expiry < math.inf else None))
        return running

    async def model(self, name: str, fingerprint: str | None = None) -> ServedModel:
        """The text side, which needs no worker. With a `fingerprint`, only if it still has those weights."""
        held = self._hold(name)
        if fingerprint and (leader := self._leaders.get(name)) and not leader.has_weights(fingerprint):
            message = f"The weights of {quote(name)} have been replaced since this reply began. Ask again."
            raise ApiError(message, status=409, code="model_replaced")
        while isinstance(held, ModelLoad):
            held.asked_at = time.monotonic()
            loaded = await asyncio.shield(held.task)
            if isinstance(loaded, LoadFailure):
                message = f"This gateway cannot load the model {quote(name)}: {loaded.reason}"
                pause = 1 if self._loader_of(name) else int(RETRY_SECONDS)
                raise ApiError(message, status=503, code="model_unavailable", retry_after=pause)
            # A batcher may have come meanwhile, with other files.
            held = loaded if held.versions or (again := self._hold(name)) is held else again
        return held

    def check_offered(self, name: str) -> None:
        """Raises `MeshError` for a model that no pipeline serves, unless a request would load it."""
        if not self._loader_of(name):
            self.mesh.offer(name)

    def fingerprint(self, model: ServedModel) -> str:
        """What a request prepared with `model` runs on. Raises `MeshError` if that is another model now."""
        fingerprint, leader = self.mesh.offer(model.name).fingerprint, self._leader(model.name)
        if leader and not (
            leader.has_weights(fingerprint) and leader.versions.text_digest == model.versions.text_digest
        ):
            raise MeshError("the model is being updated; send the request again")
        return fingerprint

    def context(self, model: ServedModel) -> int:
        """The limit in force: the model's own until a pipeline states a lower one."""
        available = self.offer(model.name)
        return min(model.context, available.context) if available else model.context

    def facts(self, name: str) -> ModelFacts:
        """As far as they are known without waiting."""
        available, own, load = self.offer(name), self._own.get(name), self._loads.get(name)
        model = own or (load.outcome if load else None)
        context, task = None, self._on_demand.shelf.task(name) if self._on_demand else None
        vision = self._on_demand.reads_images(name) if self._on_demand else None
        if isinstance(model, ServedModel):
            context, task = self.context(model), model.pooling.kind if model.pooling else "generate"
            vision = model.tower is not None and not (available and available.why_no_tower)
        if not available and (on_demand := self._loader_of(name)):
            return ModelFacts(*on_demand.describe(name), None, task=task, vision=vision)
        if not available:
            return ModelFacts(context, own.quant if own else None, None, task=task, vision=vision)
        fingerprint = available.fingerprint
        return ModelFacts(
            context or available.context,
            quant_in(fingerprint),
            budget_in(fingerprint) or None,
            kv_quant_in(fingerprint),
            task,
            vision,
        )

    def check_health(self) -> None:
        """Raises `MeshError` unless some pipeline can generate; given several models, unless each can.

        A model that is loaded on demand does not count, and the loader does.
        """
        if self._on_demand and not self._on_demand.demands.has_loader:
            raise MeshError(NO_LOADER)
        if self._on_demand and not self._own:
            if not self.mesh.is_ready():
                raise MeshError("the bus does not carry this gateway's requests")
            return
        several = len(self._own) > 1 or self._on_demand is not None
        names, reasons = list(self._own) if several else self.names(), {}
        for name in names:
            try:
                self.mesh.availability(name)
                self._check_loaded(name)
            except MeshError as error:
                reasons[name] = str(error)
        if not names:
            raise MeshError(NO_MODEL)
        if len(names) == 1 and reasons:
            raise MeshError(reasons[names[0]])
        if len(reasons) >= (1 if several else len(names)):
            raise MeshError("; ".join(f"{name}: {reason}" for name, reason in reasons.items()))

    async def describe(self) -> dict[str, Any]:
        """The mesh's status, which is ready only when the health check passes."""
        status = await self.mesh.describe()
        if status.get("ready"):
            try:
                self.check_health()
            except MeshError as error:
                return status | {"ready": False, "reason": str(error)}
        return status

    async def watch(self) -> None:
        """Load models as they appear or change, ahead of their first request. It never ends."""
        while True:
            try:
                if self._review():
                    await asyncio.to_thread(release_memory)
            except Exception:
                log.exception("cannot review the models; trying again", after_seconds=RETRY_SECONDS)
                await asyncio.sleep(RETRY_SECONDS)
            await asyncio.sleep(WATCH_SECONDS)

    def _announced(self) -> list[str]:
        """Its own first. A model whose batcher has gone stays for as long as requests wait for it."""
        others = {*self.mesh.models(), *filter(self.offer, self._loads)}
        return list(dict.fromkeys([*self._own, *sorted(others)]))

    def _aliases(self) -> Mapping[str, Sequence[str]]:
        own = {name: model.aliases for name, model in self._own.items()}
        return own | self._on_demand.aliases if self._on_demand else own

    def _match(self, asked: str) -> str | None:
        """By a model's name, or an alias that is spelt out. Either beats another model's pattern."""
        names, aliases = self.names(), self._aliases()
        spellings = (asked, asked.removesuffix(":latest"))  # which Ollama's clients add to a bare name
        for spelling in spellings:
            if spelling in names:
                return spelling
            if name := next((name for name, each in aliases.items() if spelling in each), None):
                return name
        return self._on_demand.shelf.match(asked) if self._on_demand else None

    def _not_found(self, asked: str) -> ApiError:
        known = [*self.names(), *self.aliases()]
        advice = f"This server answers to: {_some(known)}." if known else "This machine has no models."
        advice += " `baton pull` on the server fetches another." if self._on_demand else ""
        message = f"The model {quote(asked)} is not served here. {advice}"
        return ApiError(message, status=404, param="model", code="model_not_found")

    def _loader_of(self, name: str) -> OnDemandModels | None:
        """None for a model that somebody else runs."""
        on_demand = self._on_demand
        if on_demand is None or name in self._own:
            return None
        is_others = not on_demand.demands.residence(name) and name in self.mesh.models()
        return None if is_others else on_demand

    def _review(self) -> bool:
        """Whether it has let go of a model's text side."""
        names = self._announced()
        held = [each for each in map(self._hold, names) if isinstance(each, ModelLoad)]
        for each in held:  # it goes when its pipeline does
            each.asked_at = -math.inf
        failed = [each.versions for each in held if each.versions and isinstance(each.outcome, LoadFailure)]
        self.mesh.report_missing([versions.text_digest for versions in failed])
        self._leaders = {name: leader for name, leader in self._leaders.items() if name in names}
        wanted = self._on_demand.demands.is_wanted if self._on_demand else lambda _: False
        spare = [
            (load.asked_at, name)
            for name, load in self._loads.items()
            if load.outcome and name not in names and not wanted(name)
        ]
        recent = [each for each in sorted(spare)[-MOST_SPARE:] if time.monotonic() - each[0] < SPARE_SECONDS]
        dropped = [name for asked_at, name in spare if (asked_at, name) not in recent]
        for name in dropped:
            del self._loads[name]
        return bool(dropped)

    def _check_loaded(self, name: str) -> None:
        held = self._hold(name)
        outcome = held if isinstance(held, ServedModel) else held.outcome
        if outcome is None:
            raise MeshError("this gateway is loading the model's tokenizer")
        if isinstance(outcome, LoadFailure):
            raise MeshError(f"this gateway cannot load the model: {outcome.reason}")

    def _leader(self, name: str) -> BatcherLease | None:
        """The batcher that a new request would go to, or else the last that was."""
        if batchers := self.mesh.batchers(name):
            ready = (each for each in batchers if each.state == "ready")
            self._leaders[name] = next(ready, batchers[0])
        elif self._loader_of(name):  # the next will open the files anew
            self._leaders.pop(name, None)
        return self._leaders.get(name)

    def offer(self, name: str) -> ModelAvailability | None:
        try:
            return self.mesh.offer(name)
        except MeshError:
            return None

    def _hold(self, name: str) -> ServedModel | ModelLoad:
        """The model as its leading batcher has it, or its load, which this starts if it is due."""
        versions = leader.versions if (leader := self._leader(name)) else None
        if (own := self._own.get(name)) and versions in (None, own.versions):
            return own
        load = self._loads.get(name)
        outcome = load.outcome if load else None
        is_due = isinstance(outcome, LoadFailure) and time.monotonic() >= outcome.retry_at
        if load is None or not load.may_give(versions) or is_due:
            load = self._loads[name] = ModelLoad(
                versions, asyncio.create_task(self._try_load(name, versions))
            )
        return load

    async def _try_load(self, name: str, versions: FileVersions | None) -> ServedModel | LoadFailure:
        load = on_demand.open if (on_demand := self._loader_of(name)) else self._load
        model = await try_load(load, name, versions)
        if name in self._own and isinstance(model, ServedModel):
            self._own[name] = model
        return model


def _some(names: Sequence[str]) -> str:
    more = f" and {len(names) - MOST_NAMED} more" if len(names) > MOST_NAMED else ""
    return ", ".join(names[:MOST_NAMED]) + more
