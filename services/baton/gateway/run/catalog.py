"""The models that a gateway serves: its own, and those that batchers announce.

A model's tokenizer and template are those of the files which its batcher announces, and are loaded off the
loop when those change. A failure is kept for a while, and told to that model's requests alone.
"""

import asyncio
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import structlog

from baton.gateway.chat.model import ServedModel
from baton.gateway.errors import ApiError, MeshError, quote
from baton.gateway.mesh.interface import Mesh, ModelAvailability
from baton.model.errors import ModelError
from baton.model.quants import kv_quant_in, quant_in
from baton.model.sparse import budget_in
from baton.protocol.errors import SetupError
from baton.protocol.leases import BatcherLease, FileVersions

RETRY_SECONDS = 10.0
WATCH_SECONDS = 0.5
NO_MODEL = "no batcher is running, so there is no model to serve"

log = structlog.get_logger()


class ModelFacts(NamedTuple):
    context: int | None
    quant: str | None
    sparse_budget: int | None  # tokens; None where attention is dense
    kv_quant: str | None = None


@dataclass(frozen=True)
class _Failure:
    reason: str
    retry_at: float = field(default_factory=lambda: time.monotonic() + RETRY_SECONDS)


@dataclass(frozen=True)
class _Load:
    versions: FileVersions | None
    task: asyncio.Task[ServedModel | _Failure]

    @property
    def outcome(self) -> ServedModel | _Failure | None:
        return self.task.result() if self.task.done() else None


class ModelCatalog:
    def __init__(
        self, mesh: Mesh, own: Sequence[ServedModel], load: Callable[[str, FileVersions | None], ServedModel]
    ) -> None:
        self.mesh = mesh
        self._own = {model.name: model for model in own}  # the default first
        self._load = load
        self._loads: dict[str, _Load] = {}
        self._leaders: dict[str, BatcherLease] = {}  # the latest seen of each model

    def names(self) -> list[str]:
        """Its own first. A model whose batcher has gone stays for as long as requests wait for it."""
        others = {*self.mesh.models(), *filter(self._offer, self._loads)}
        return list(dict.fromkeys([*self._own, *sorted(others)]))

    def aliases(self) -> tuple[str, ...]:
        return tuple(alias for model in self._own.values() for alias in model.aliases)

    def listed(self) -> list[str]:
        """What a client is shown: the models, and the aliases that are not patterns."""
        aliases = (alias for alias in self.aliases() if not set(alias) & set("*?["))
        return list(dict.fromkeys([*self.names(), *aliases]))

    def resolve(self, asked: str | None) -> str:
        """The model that a request means."""
        if self._own and (not asked or asked in self._own):
            return asked or next(iter(self._own))
        names = self.names()
        if not names:
            raise MeshError(NO_MODEL)
        if not asked:
            if len(names) > 1:
                raise ApiError(f"`model` is required. Choose from: {', '.join(names)}.", param="model")
            return names[0]
        if asked in names:
            return asked
        # An alias that is spelt out beats another model's pattern.
        matching = [model for model in self._own.values() if model.has_alias(asked)]
        if matching:
            return next((model for model in matching if asked in model.aliases), matching[0]).name
        known = ", ".join([*names, *self.aliases()])
        raise ApiError(
            f"The model {quote(asked)} is not served here. This server answers to: {known}.",
            status=404,
            param="model",
            code="model_not_found",
        )

    async def model(self, name: str, fingerprint: str | None = None) -> ServedModel:
        """With a `fingerprint`, only if the model still has those weights."""
        held = self._hold(name)
        if fingerprint and (leader := self._leaders.get(name)) and not leader.has_weights(fingerprint):
            message = f"The weights of {quote(name)} have been replaced since this reply began. Ask again."
            raise ApiError(message, status=409, code="model_replaced")
        loaded = held if isinstance(held, ServedModel) else await asyncio.shield(held.task)
        if isinstance(loaded, _Failure):
            message = f"This gateway cannot load the model {quote(name)}: {loaded.reason}"
            raise ApiError(message, status=503, code="model_unavailable", retry_after=int(RETRY_SECONDS))
        return loaded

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
        available = self._offer(model.name)
        return min(model.context, available.context) if available else model.context

    def facts(self, name: str) -> ModelFacts:
        """As far as they are known without waiting."""
        available, own, load = self._offer(name), self._own.get(name), self._loads.get(name)
        model = own or (load.outcome if load else None)
        context = self.context(model) if isinstance(model, ServedModel) else None
        if not available:
            return ModelFacts(context, own.quant if own else None, None)
        fingerprint = available.fingerprint
        return ModelFacts(
            context or available.context,
            quant_in(fingerprint),
            budget_in(fingerprint) or None,
            kv_quant_in(fingerprint),
        )

    def check_health(self) -> None:
        """Raises `MeshError` unless some pipeline can generate; given several models, unless each can."""
        several = len(self._own) > 1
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
                self._review()
            except Exception:
                log.exception("cannot review the models; trying again", after_seconds=RETRY_SECONDS)
                await asyncio.sleep(RETRY_SECONDS)
            await asyncio.sleep(WATCH_SECONDS)

    def _review(self) -> None:
        names = self.names()
        held = [each for each in map(self._hold, names) if isinstance(each, _Load)]
        failed = [each.versions for each in held if each.versions and isinstance(each.outcome, _Failure)]
        self.mesh.report_missing([versions.text_digest for versions in failed])
        self._loads = {name: load for name, load in self._loads.items() if name in names or not load.outcome}
        self._leaders = {name: leader for name, leader in self._leaders.items() if name in names}

    def _check_loaded(self, name: str) -> None:
        held = self._hold(name)
        outcome = held if isinstance(held, ServedModel) else held.outcome
        if outcome is None:
            raise MeshError("this gateway is loading the model's tokenizer")
        if isinstance(outcome, _Failure):
            raise MeshError(f"this gateway cannot load the model: {outcome.reason}")

    def _leader(self, name: str) -> BatcherLease | None:
        """The batcher that a new request would go to, or else the last that was."""
        if batchers := self.mesh.batchers(name):
            ready = (each for each in batchers if each.state == "ready")
            self._leaders[name] = next(ready, batchers[0])
        return self._leaders.get(name)

    def _offer(self, name: str) -> ModelAvailability | None:
        try:
            return self.mesh.offer(name)
        except MeshError:
            return None

    def _hold(self, name: str) -> ServedModel | _Load:
        """The model as its leading batcher has it, or its load, which this starts if it is due."""
        versions = leader.versions if (leader := self._leader(name)) else None
        if (own := self._own.get(name)) and versions in (None, own.versions):
            return own
        load = self._loads.get(name)
        outcome = load.outcome if load else None
        is_due = isinstance(outcome, _Failure) and time.monotonic() >= outcome.retry_at
        if load is None or load.versions != versions or is_due:
            load = self._loads[name] = _Load(versions, asyncio.create_task(self._try_load(name, versions)))
        return load

    async def _try_load(self, name: str, versions: FileVersions | None) -> ServedModel | _Failure:
        try:
            model = await asyncio.to_thread(self._load, name, versions)
        except (SetupError, ModelError) as error:
            log.warning("cannot load a model", model=name, reason=str(error))
            return _Failure(str(error))
        except Exception:
            log.exception("cannot load a model", model=name)
            return _Failure("its log has the cause.")
        if name in self._own:
            self._own[name] = model
        return model
