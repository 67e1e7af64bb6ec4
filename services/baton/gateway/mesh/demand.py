"""Which models a gateway's requests want of the loader, and which of those requests may run. No I/O or clock.

A *use* waits until the loader's lease says that its model is ready, and is then granted. Each of the loader's
turns is applied here whole before this gateway's lease repeats its number. So once the loader reads that
number, no use that it has not counted can begin on a model that it has closed, and every use that waited for
a model that it has opened has begun.
"""

import math
from collections.abc import Callable, Collection
from dataclasses import dataclass, field
from typing import Any

from baton.protocol.leases import LoaderLease, ModelDemand, ModelResidence

NO_LOADER = (
    "models are loaded on demand by `baton serve --on-demand`, and none is running with this gateway's "
    "--bus and --namespace"
)


@dataclass(eq=False)
class ModelUse:
    """One request's hold on a model. Times are Unix time."""

    model: str
    since: float
    wake: Callable[[], None] = lambda: None  # called when it is granted, or has failed
    images: bool = False
    granted: bool = False
    failure: str | None = None
    load_seconds: float = 0.0  # for which it waited


@dataclass
class _Wish:
    keep_alive: float
    used_at: float
    waiting: list[ModelUse] = field(default_factory=list)  # in order of arrival
    running: int = 0

    @property
    def is_idle(self) -> bool:
        return not (self.waiting or self.running)


class DemandLedger:
    def __init__(self) -> None:
        self.on_news: Callable[[], None] = lambda: None  # the lease has changed, and the loader waits for it
        self.loader: LoaderLease | None = None  # the latest seen
        self._lost_at: float | None = None  # since when that one has been out of reach
        self._residents: dict[str, ModelResidence] = {}
        self._available: Collection[str] = ()
        self._wishes: dict[str, _Wish] = {}

    @property
    def has_loader(self) -> bool:
        return self.loader is not None and self._lost_at is None

    def residence(self, model: str) -> ModelResidence | None:
        return self._residents.get(model)

    def is_wanted(self, model: str) -> bool:
        return model in self._wishes and not self._wishes[model].is_idle

    def is_open(self, model: str) -> bool:
        """Whether a use would be granted at once."""
        resident = self.residence(model)
        return bool(self.has_loader and resident and resident.state == "ready" and model in self._available)

    def is_text_only(self, model: str) -> bool:
        """Whether its images must first be given memory."""
        return bool((resident := self.residence(model)) and resident.is_text_only)

    def expiry(self, model: str, now: float) -> float:
        """When a loaded model goes if no more requests come. The loader's lease may be a beat behind."""
        wish, resident = self._wishes.get(model), self._residents[model]
        if wish and (not wish.is_idle or wish.used_at >= resident.used_at):
            return (wish.used_at if wish.is_idle else now) + wish.keep_alive
        return resident.used_at + _seconds(resident.keep_alive)

    def open(self, use: ModelUse, keep_alive: float | None, default: float) -> None:
        """With no `keep_alive`, one that an earlier request gave stays in force until it has run out."""
        wish = self._wishes.setdefault(use.model, _Wish(default, use.since))
        if keep_alive is not None:
            wish.keep_alive = keep_alive
        elif wish.is_idle and wish.used_at + wish.keep_alive <= use.since:
            wish.keep_alive = default
        wish.used_at = use.since
        wish.waiting.append(use)
        self._settle(use.model, use.since)
        if not use.granted:
            self.on_news()

    def add_images(self, use: ModelUse, now: float) -> None:
        """A granted use waits again. It lets go of its model meanwhile, or two might wait for each other."""
        wish = self._wishes[use.model]
        wish.running -= 1
        use.granted, use.images, use.since = False, True, now
        wish.waiting.append(use)
        self._settle(use.model, now)
        self.on_news()

    def close(self, use: ModelUse, now: float) -> None:
        if use.failure:
            return
        wish = self._wishes[use.model]
        wish.used_at = now
        if use.granted:
            wish.running -= 1
        else:
            wish.waiting.remove(use)
        if wish.is_idle and (not wish.keep_alive or any(map(_is_pending, self._residents.values()))):
            self.on_news()

    def release(self, model: str, now: float) -> None:
        """Let a model go as soon as it is idle."""
        wish = self._wishes.setdefault(model, _Wish(0, now))
        wish.keep_alive, wish.used_at = 0, now
        self.on_news()

    def follow(self, loader: LoaderLease | None, available: Collection[str], now: float) -> None:
        """Take the loader's lease as it is now, and the models that have a ready pipeline."""
        self._available = available
        if loader is None:
            self._lost_at = self._lost_at or now
            return
        if not self.loader or (loader.id, loader.turn) != (self.loader.id, self.loader.turn):
            self.on_news()
        self.loader, self._lost_at = loader, None
        self._residents = {each.model: each for each in loader.models}
        for model, wish in list(self._wishes.items()):
            self._settle(model, now)
            if wish.is_idle and model not in self._residents:
                del self._wishes[model]

    def give_up(self, now: float, patience: float, reason: str = NO_LOADER) -> None:
        """Fail the uses that have had no loader for `patience` seconds. Call it regularly."""
        for wish in self._wishes.values() if self._lost_at else ():
            for use in list(wish.waiting):
                if now - max(use.since, self._lost_at or 0) >= patience:
                    self._fail(wish, use, reason)

    def lease_fields(self) -> dict[str, Any]:
        demands = tuple(
            ModelDemand(
                model=model,
                running=wish.running,
                images=any(use.images for use in wish.waiting),
                waiting_since=wish.waiting[0].since if wish.waiting else None,
                used_at=wish.used_at,
                keep_alive=wish.keep_alive if math.isfinite(wish.keep_alive) else None,
            )
            for model, wish in self._wishes.items()
        )
        return {"loader": self.loader.id, "turn": self.loader.turn, "demands": demands} if self.loader else {}

    def _settle(self, model: str, now: float) -> None:
        wish, resident = self._wishes[model], self.residence(model)
        for use in list(wish.waiting):
            if self.is_open(model) and not (use.images and self.is_text_only(model)):
                wish.waiting.remove(use)
                wish.running += 1
                use.granted = True
                use.load_seconds += max(0.0, now - use.since)
                use.wake()
            elif self.loader is None:
                self._fail(wish, use, NO_LOADER)
            elif resident and resident.state == "failed" and use.since < resident.retry_at:
                self._fail(wish, use, resident.reason)

    def _fail(self, wish: _Wish, use: ModelUse, reason: str) -> None:
        wish.waiting.remove(use)
        use.failure = reason
        use.wake()


def _seconds(keep_alive: float | None) -> float:
    return math.inf if keep_alive is None else keep_alive


def _is_pending(resident: ModelResidence) -> bool:
    return resident.state in ("waiting", "closed")
