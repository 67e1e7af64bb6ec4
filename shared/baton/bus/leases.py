"""Holding a lease, and seeing everyone else's.

One round trip renews a lease, keeps the holder's streams from expiring and fetches the roster. Between
renewals the holder sleeps on the table, so a change that is announced reaches everyone at once.
"""

import asyncio
import contextlib
import math
import os
import socket
import time
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import structlog

from baton.bus.backoff import Backoff
from baton.bus.faults import RedisRefused
from baton.bus.interface import START, Bus, BusError, LeaseClaim, LeaseTable
from baton.protocol.codec import decode, encode
from baton.protocol.errors import ProtocolError
from baton.protocol.keys import BusKeys, new_id
from baton.protocol.leases import BatcherLease, GatewayLease, Lease, LoaderLease, Roster, WorkerLease

HEARTBEAT_SECONDS = 0.5
STREAM_SECONDS = 30.0  # how long a stream outlives an owner that crashed
RENEW_SECONDS = 1.0  # past the lease's own length, a renewal is given up and tried on a new connection
LEAVE_SECONDS = 2.0

log = structlog.get_logger()


def new_incarnation() -> dict[str, Any]:
    """The fields by which a lease names one start of a service."""
    return {"id": new_id(), "host": socket.gethostname(), "pid": os.getpid()}


class RosterParser:
    """Turns one table after another into a roster, and decodes only the leases whose bytes have changed."""

    def __init__(self) -> None:
        self._data: Mapping[str, bytes] = {}
        self._decoded: dict[str, Lease | str] = {}  # by holder: the lease, or why it is unreadable
        self._roster = Roster()

    def parse(self, table: LeaseTable) -> Roster:
        if table.leases != self._data:
            self._decoded = {
                holder: self._decoded[holder] if self._data.get(holder) == data else _decode(data)
                for holder, data in sorted(table.leases.items())
            }
            self._data, self._roster = table.leases, _roster_of(self._decoded)
        return self._roster


def _decode(data: bytes) -> Lease | str:
    try:
        return decode(data, WorkerLease, BatcherLease, GatewayLease, LoaderLease)
    except ProtocolError as error:
        return str(error)


def _roster_of(decoded: Mapping[str, Lease | str]) -> Roster:
    leases = decoded.values()
    return Roster(
        workers=tuple(lease for lease in leases if isinstance(lease, WorkerLease)),
        batchers=tuple(lease for lease in leases if isinstance(lease, BatcherLease)),
        gateways=tuple(lease for lease in leases if isinstance(lease, GatewayLease)),
        unreadable={holder: reason for holder, reason in decoded.items() if isinstance(reason, str)},
        loaders=tuple(lease for lease in leases if isinstance(lease, LoaderLease)),
    )


async def read_roster(bus: Bus, keys: BusKeys) -> Roster:
    return RosterParser().parse(await bus.leases(keys.leases))


@dataclass(frozen=True)
class Heartbeat:
    roster: Roster
    interrupted: bool  # since the last heartbeat, others may have seen this lease gone, or entries be lost


class LeaseHolder:
    """One service's lease. `describe` gives its current text, and `streams` the streams that it owns."""

    def __init__(
        self,
        bus: Bus,
        keys: BusKeys,
        seconds: float,
        describe: Callable[[], Lease],
        streams: Callable[[], Sequence[str]] = tuple,
    ) -> None:
        self._bus = bus
        self._table = keys.leases
        self._seconds = seconds
        self._describe = describe
        self._streams = streams
        self._changed = asyncio.Event()
        self._seen = LeaseTable({}, START)
        self._parser = RosterParser()
        self._held_until = math.inf  # at least
        self._watching = Backoff("cannot watch the leases")
        self.outage: str | None = None  # why the bus cannot be used, while it cannot

    def announce(self) -> None:
        """The lease has changed in a way that others wait for."""
        self._changed.set()

    async def renew(self) -> Heartbeat:
        """Raises `BusError`."""
        notify, lease = self._changed.is_set(), self._describe()
        self._changed.clear()
        began = time.monotonic()
        # A batcher that wakes must not claim its old workers, or it would end its successor's epoch as well.
        is_stale = isinstance(lease, BatcherLease) and (began > self._held_until or self.outage is not None)
        if is_stale:
            lease = lease.model_copy(
                update={"state": "forming", "reason": "its lease lapsed", "placement": None}
            )
        data, streams = encode(lease), self._streams()
        claim = LeaseClaim(self._table, lease.id, data, self._seconds, notify, streams, STREAM_SECONDS)
        renewal = await self._bus.renew(claim)
        self._seen, self._held_until = renewal.table, began + self._seconds
        return Heartbeat(
            self._parser.parse(renewal.table), is_stale or renewal.lapsed or bool(renewal.missing)
        )

    async def heartbeat(self) -> Heartbeat:
        """Wait for a change, here or elsewhere, or until renewal is due; then renew. Outlasts an outage."""
        backoff = Backoff("lost the bus")
        while True:
            try:
                if self._seen.leases and self.outage is None and not self._changed.is_set():
                    await self._wait()
                async with asyncio.timeout(self._seconds + RENEW_SECONDS):
                    heartbeat = await self.renew()
            except (BusError, TimeoutError) as error:
                self.outage = str(error) or "no reply in time"
                await asyncio.sleep(backoff.failed(self.outage))
                continue
            if self.outage is None:
                return heartbeat
            log.info("the bus is back")
            self.outage = None
            return Heartbeat(heartbeat.roster, interrupted=True)  # the reply that said so may have been lost

    async def leave(self) -> None:
        """Give up the lease and delete the streams. If the bus is away, they expire by themselves."""
        with contextlib.suppress(BusError, TimeoutError):
            async with asyncio.timeout(LEAVE_SECONDS):
                await self._bus.release(self._table, self._describe().id)
                await self._bus.delete(self._streams())

    async def _wait(self) -> None:
        waits = [
            asyncio.ensure_future(self._bus.watch(self._table, self._seen.version, HEARTBEAT_SECONDS)),
            asyncio.ensure_future(self._changed.wait()),
        ]
        try:
            await asyncio.wait(waits, timeout=2 * HEARTBEAT_SECONDS, return_when=asyncio.FIRST_COMPLETED)
        finally:
            for wait in waits:
                wait.cancel()
            watched, _ = await asyncio.gather(*waits, return_exceptions=True)
        # The renewal reports a broken bus, but it may succeed where every watch is refused at once.
        if isinstance(watched, RedisRefused):
            await asyncio.sleep(self._watching.failed(watched))
        elif isinstance(watched, Exception) and not isinstance(watched, BusError):
            raise watched
