"""Decides which models to load and which to unload, from what gateways want. No I/O or clock.

    waiting ─▶ loading ─▶ ready ⇄ closed ─▶ unloading ─▶ gone        any of the first four ─▶ failed

- The models that hold memory on a device never claim more than its room between them.
- Each change of state is a *turn*, which every gateway repeats once it has acted on it. A model is closed
  only when all have seen it ready, so those who waited for it run. It is unloaded only when all have seen it
  closed and run nothing on it, so a busy one never is.
- Models get memory in the order in which they were asked for. Idle ones give way first, the least recently
  used first. If that is not enough, busy ones are closed, so that the wait ends when their requests do.
- A model gets memory for images only once a request has some. It waits for that in the same line, and stays
  loaded meanwhile.
"""

import math
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Literal, NamedTuple

from baton.protocol.leases import GatewayLease, ModelDemand, ModelResidence, ResidenceState

PATIENCE_SECONDS = 5.0  # for a busy model to fall idle by itself, before it is closed
ABSENCE_SECONDS = 5.0  # for which a gateway's last lease counts: Redis may have started again
RETRY_SECONDS = 3.0  # for which a failure is the answer


class MemoryClaim(NamedTuple):
    device: str
    bytes: int
    room: int  # for all the models that are loaded on demand on that device
    images: int = 0  # bytes more, from its first image on


class LoaderOrder(NamedTuple):
    """`size` is answered by `sized`, `start` by `loaded`, either by `failed`, and `stop` by `stopped`."""

    verb: Literal["size", "start", "stop"]
    model: str


@dataclass(eq=False)
class _Resident:
    model: str
    since: float  # when it was asked for, or its images were
    state: ResidenceState = "waiting"
    turn: int = 0  # at which it took that state
    reason: str = ""
    claim: MemoryClaim | None = None
    holds: bool = False  # it has been started, and has not yet stopped
    asked_at: float = -math.inf  # the time of the demand that `keep_alive` is from
    used_at: float = 0.0
    keep_alive: float | None = None
    retry_at: float = 0.0
    is_busy: bool = False
    is_awaited: bool = False
    wants_images: bool = False
    has_images: bool = False  # their memory

    @property
    def bytes(self) -> int:
        return self.claim.bytes + self.claim.images * self.has_images if self.claim else 0

    @property
    def is_text_only(self) -> bool:
        return bool(self.claim and self.claim.images and not self.has_images)

    @property
    def wanted_bytes(self) -> int:
        """With the images that wait, if any do."""
        return self.bytes + (self.claim.images if self.claim and self.is_growing else 0)

    @property
    def is_growing(self) -> bool:
        return self.wants_images and self.is_text_only

    @property
    def is_in_line(self) -> bool:
        return self.state == "waiting" or (self.state == "ready" and self.is_growing)

    def has_expired(self, now: float) -> bool:
        is_idle = not (self.is_busy or self.is_awaited)
        return is_idle and self.keep_alive is not None and now >= self.used_at + self.keep_alive


class ResidencyPlanner:
    def __init__(self, loader: str) -> None:
        self.turn = 0
        self._loader = loader
        self._residents: dict[str, _Resident] = {}
        self._gateways: dict[str, GatewayLease] = {}
        self._missed_at: dict[str, float] = {}  # by gateway
        self._seen = 0  # the turn that every gateway has acted on
        self._orders: list[LoaderOrder] = []

    def residences(self) -> tuple[ModelResidence, ...]:
        return tuple(
            ModelResidence(
                model=each.model,
                state=each.state,
                reason=each.reason,
                bytes=each.bytes if each.holds else 0,
                is_text_only=each.is_text_only,
                used_at=each.used_at,
                keep_alive=each.keep_alive,
                retry_at=each.retry_at,
            )
            for each in self._residents.values()
        )

    def sized(self, model: str, claim: MemoryClaim) -> None:
        self._residents[model].claim = claim

    def loaded(self, model: str, now: float) -> None:
        if (resident := self._residents[model]).state == "loading":
            resident.used_at = max(resident.used_at, now)
            self._move(resident, "ready")

    def failed(self, model: str, reason: str, now: float) -> None:
        if (resident := self._residents[model]).state not in ("unloading", "failed"):
            resident.retry_at = now + RETRY_SECONDS
            self._move(resident, "failed", reason)
            self._orders += [LoaderOrder("stop", model)] * resident.holds

    def stopped(self, model: str) -> None:
        resident = self._residents[model]
        resident.holds = False
        if resident.state == "unloading":
            self._forget(resident)

    def step(
        self, gateways: Sequence[GatewayLease], working: Collection[str], free: Mapping[str, int], now: float
    ) -> list[LoaderOrder]:
        """`working` has the models whose batchers hold sequences, and `free` a device's unused bytes."""
        self._follow(gateways, now)
        self._hear(working, now)
        leaving = {each for each in self._open() if each.has_expired(now)}
        for device in dict.fromkeys(each.claim.device for each in self._residents.values() if each.claim):
            leaving.update(self._make_room(device, free.get(device, math.inf), now))
        for each in self._open():
            if each in leaving and each.state == "ready":
                self._move(each, "closed")
            elif each in leaving and not each.is_busy:
                self._move(each, "unloading")
                self._orders.append(LoaderOrder("stop", each.model))
        # One that is draining stays closed until it is sure that another can go in its place.
        if all(each.turn <= self._seen for each in self._residents.values() if each.state == "closed"):
            for each in self._open():
                if each.state == "closed" and each not in leaving:
                    self._move(each, "ready")
        orders, self._orders = self._orders, []
        return orders

    def _follow(self, gateways: Sequence[GatewayLease], now: float) -> None:
        present = {each.id: each for each in gateways if each.loader == self._loader}
        self._gateways |= present
        self._missed_at = {
            each: self._missed_at.get(each, now) for each in self._gateways if each not in present
        }
        for gateway, missed_at in self._missed_at.items():
            if now - missed_at >= ABSENCE_SECONDS:
                for demand in self._gateways.pop(gateway).demands:
                    if demand.running and (resident := self._residents.get(demand.model)):
                        resident.used_at = max(resident.used_at, missed_at)
        self._seen = min((each.turn for each in self._gateways.values()), default=self.turn)

    def _hear(self, working: Collection[str], now: float) -> None:
        demands: dict[str, list[ModelDemand]] = {model: [] for model in self._residents}
        for gateway in self._gateways.values():
            for demand in gateway.demands:
                demands.setdefault(demand.model, []).append(demand)
        for model, heard in demands.items():
            waits = [each.waiting_since for each in heard if each.waiting_since is not None]
            running, resident = any(each.running for each in heard), self._residents.get(model)
            if resident is None:
                is_asked = running or bool(waits)
            else:
                is_asked = resident.state == "failed" and any(each >= resident.retry_at for each in waits)
            if is_asked and not (resident and resident.holds):
                resident = self._residents[model] = _Resident(model, now)
                self._move(resident, "waiting")
                self._orders.append(LoaderOrder("size", model))
            if resident is None:
                continue
            resident.is_busy, resident.is_awaited = running or model in working, bool(waits)
            was_in_line, resident.wants_images = resident.is_in_line, any(each.images for each in heard)
            if resident.is_in_line and not was_in_line:
                resident.since = now
                self._move(resident, "ready")  # its turn is its place in the line
            for each in heard:
                if each.used_at >= resident.asked_at:
                    resident.asked_at, resident.keep_alive = each.used_at, each.keep_alive
                    resident.used_at = max(resident.used_at, each.used_at)
            if resident.state == "waiting" and resident.claim and not (running or waits):
                self._forget(resident)

    def _open(self) -> list[_Resident]:
        """The loaded models whose state every gateway knows."""
        loaded = (each for each in self._residents.values() if each.state in ("ready", "closed"))
        return [each for each in loaded if each.turn <= self._seen]

    def _make_room(self, device: str, free: float, now: float) -> Iterator[_Resident]:
        """Starts or grows the models that fit, and gives those that must go for the others."""
        here = [each for each in self._residents.values() if each.claim and each.claim.device == device]
        held = sum(each.bytes for each in here if each.holds)
        affordable = held + free  # other programs may have taken part of the room
        staying = [each for each in here if each.state in ("loading", "ready", "closed")]
        ahead: dict[_Resident, int] = {}  # in the line, with the bytes that each is to have
        is_blocked = False
        for waiter in sorted((each for each in here if each.is_in_line), key=lambda each: each.turn):
            assert waiter.claim
            if waiter.holds and waiter not in staying:  # it must go, and will then wait as any other
                continue
            ahead[waiter] = waiter.wanted_bytes
            staying = [each for each in staying if each is not waiter]
            loaded = [each for each in staying if each.state in ("ready", "closed")]
            kept = sum(each.bytes for each in staying if each.is_busy or each not in loaded)
            room = min(waiter.claim.room, max(affordable, kept + sum(ahead.values())))
            if now - waiter.since < PATIENCE_SECONDS:
                loaded = [each for each in loaded if each.state == "closed" or not each.is_busy]
            lacking = sum(each.bytes for each in staying) + sum(ahead.values()) - room
            victims = None if is_blocked else _choose_victims(loaded, lacking)
            is_blocked = victims is None
            more = waiter.wanted_bytes - waiter.bytes * waiter.holds
            if victims == [] and held + more <= room:
                held += more
                self._grant(waiter)
            elif not (waiter.holds or waiter.reason):
                waiter.reason = f"it needs {more / 1e6:,.0f} MB, which other models hold"
            yield from victims or ()
            staying = [each for each in staying if each not in (victims or ())]

    def _grant(self, waiter: _Resident) -> None:
        if not waiter.holds:
            self._orders.append(LoaderOrder("start", waiter.model))
        self._move(waiter, "ready" if waiter.holds else "loading")
        waiter.holds, waiter.has_images = True, waiter.wants_images

    def _move(self, resident: _Resident, state: ResidenceState, reason: str = "") -> None:
        self.turn += 1
        resident.state, resident.turn, resident.reason = state, self.turn, reason

    def _forget(self, resident: _Resident) -> None:
        self.turn += 1
        del self._residents[resident.model]


def _choose_victims(loaded: Sequence[_Resident], lacking: float) -> list[_Resident] | None:
    """No more than it takes to free so many bytes. None if all of them would not."""

    def preference(each: _Resident) -> tuple[bool, bool, float]:
        is_closed = each.state == "closed"
        return each.is_busy, not is_closed, each.turn if is_closed else each.used_at

    victims = sorted(loaded, key=preference)
    excess = sum(each.bytes for each in victims) - lacking
    if excess < 0:
        return None
    for each in victims[::-1]:
        if each.bytes <= excess:
            victims.remove(each)
            excess -= each.bytes
    return victims
