"""One epoch's streams. Each turn is one round trip: send the steps that are ready, and wait for results or
orders."""

import asyncio
import time
from collections import deque
from collections.abc import Callable

import structlog

from baton.batcher.profile import StepProfile
from baton.batcher.scheduling.flex import TIME_SHARE
from baton.batcher.scheduling.image_gate import ImageGate
from baton.batcher.scheduling.scheduler import Notice, Scheduler
from baton.bus.channel import Channel
from baton.bus.interface import Bus, StreamWrite
from baton.protocol.codec import decode, encode
from baton.protocol.errors import ProtocolError
from baton.protocol.keys import BusKeys
from baton.protocol.messages import BatcherOrders, Delivery, PixelSlice, SequenceProgress, StepResult, Submit
from baton.protocol.tokens import TOKEN_BYTES

# A step is overdue after a fixed time plus a multiple of the most that it should cost.
GRACE_SECONDS, COST_MULTIPLE = 10.0, 4
FIRST_STEP_SECONDS = 60.0  # the cost that is assumed until a step has been timed
DISK_BYTES_PER_SECOND = 100e6  # a slow one's, for paged experts, which any step may have to read in full
INLINE_BYTES = 2**14  # larger orders are decoded on a thread, since this loop renews the lease
# How soon flex work that gives way notices that it need not, and a tile that its gateway has gone.
POLL_SECONDS = 0.1

log = structlog.get_logger()


class EpochDriver:
    def __init__(
        self,
        bus: Bus,
        keys: BusKeys,
        epoch: str,
        scheduler: Scheduler,
        *,
        profile: bool,
        paged_bytes: int,
        gate: ImageGate | None = None,
        on_turn: Callable[[], object] = lambda: None,
    ) -> None:
        """`on_turn` is called whenever sequences may have come or gone."""
        self.scheduler = scheduler
        self.has_result = False
        self._gate = gate or ImageGate()
        self._bus, self._keys = bus, keys
        self._disk_seconds = paged_bytes / DISK_BYTES_PER_SECOND
        self._results, self._first_stage = keys.results(epoch), keys.steps(epoch, 0)
        self._halts = keys.halts(epoch)
        self._channel = Channel(bus, numbered=self._results, plain=keys.requests(epoch))
        self._profile = StepProfile() if profile else None
        self._sent_at: deque[float] = deque()  # each step in flight
        self._returned_at = 0.0
        self._on_turn = on_turn
        self._paused_until = 0.0  # while flex work gives way to another pipeline

    async def run(self) -> str:
        """Returns the fault that ends it."""
        scheduler, profile = self.scheduler, self._profile
        writes: list[StreamWrite] = []
        channel, is_paused = self._channel, False
        try:
            while True:
                polls = is_paused or scheduler.awaits_pixels
                entries = await (channel.poll(writes, POLL_SECONDS) if polls else channel.receive(writes))
                writes, now = [], time.monotonic()
                for entry in entries:
                    if entry.stream != self._results:
                        await self._apply_orders(entry.data)
                        if self._gate.verdict:
                            return self._gate.verdict
                        continue
                    result = decode(entry.data, StepResult)
                    elapsed = now - self._sent_at.popleft() if self._sent_at else 0
                    if scheduler.gives_way:
                        self._paused_until = now + elapsed / TIME_SHARE
                    scheduler.apply(result, elapsed)
                    self.has_result, self._returned_at = True, now
                    for report in profile.returned(result, time.perf_counter()) if profile else ():
                        log.info("profile", **report)
                if halt := scheduler.halt():
                    writes.append(StreamWrite(self._halts, encode(halt)))
                self._on_turn()
                is_paused = scheduler.gives_way and now < self._paused_until
                while not is_paused and (step := scheduler.schedule()):
                    step = profile.sent(step, time.perf_counter()) if profile else step
                    writes.append(StreamWrite(self._first_stage, encode(step), step.number))
                    self._sent_at.append(time.monotonic())
                if scheduler.notices:  # ahead of the steps, whose tokens they describe
                    writes = self._take_notices() + writes
        except ProtocolError as error:
            return str(error)

    async def set_neighbours(self, *, present: bool, urgent: bool) -> None:
        """As the scheduler's. Follow-ups send `run` no result to wake on, so they are halted from here."""
        self.scheduler.set_neighbours(present=present, urgent=urgent)
        if halt := self.scheduler.halt():
            await self._bus.exchange([StreamWrite(self._halts, encode(halt))])

    def is_late(self, now: float, leniency: float) -> bool:
        """Whether the oldest step in flight has missed its deadline."""
        if not self._sent_at:
            return False
        scheduler = self.scheduler
        bounds = (*map(scheduler.cost.bound, scheduler.sizes_in_flight()), *scheduler.pieces_in_flight())
        allowed = GRACE_SECONDS + COST_MULTIPLE * sum(bound or FIRST_STEP_SECONDS for bound in bounds)
        return now - max(self._sent_at[0], self._returned_at) > leniency * (allowed + self._disk_seconds)

    def _decode_orders(self, data: bytes) -> tuple[BatcherOrders | PixelSlice, list[Submit], list[Notice]]:
        # Whoever sent unreadable orders waits for their tokens, and only a new epoch has them sent again.
        kinds: tuple[type[BatcherOrders | PixelSlice], ...] = BatcherOrders, PixelSlice
        orders = decode(data, *kinds)
        return (
            (orders, [], []) if isinstance(orders, PixelSlice) else (orders, *self.scheduler.validate(orders))
        )

    async def _apply_orders(self, data: bytes) -> None:
        small = len(data) <= INLINE_BYTES
        orders, valid, refusals = (
            self._decode_orders(data) if small else await asyncio.to_thread(self._decode_orders, data)
        )
        if isinstance(orders, PixelSlice):
            if self.scheduler.encoding:
                self.scheduler.encoding.cache.receive(orders)
            return
        valid, refused = self._gate.admit(valid, self.scheduler, time.monotonic())
        refusals += (
            (orders.gateway, SequenceProgress(ticket=own.ticket, refusal=why)) for own, why in refused
        )
        for each in valid:
            tokens = len(each.tokens) // TOKEN_BYTES
            log.debug("sequence queued", request=each.request, tier=each.tier, tokens=tokens)
        self.scheduler.notices += refusals
        self.scheduler.submit(orders.gateway, valid)
        for ticket in orders.cancels:
            self.scheduler.cancel(orders.gateway, ticket)

    def _take_notices(self) -> list[StreamWrite]:
        by_gateway: dict[str, list[SequenceProgress]] = {}
        for gateway, progress in self.scheduler.notices:
            by_gateway.setdefault(gateway, []).append(progress)
        self.scheduler.notices.clear()
        return [
            StreamWrite(self._keys.gateway(gateway), encode(Delivery(progress=tuple(progress))))
            for gateway, progress in by_gateway.items()
        ]
