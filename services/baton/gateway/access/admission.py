"""The queue: what is held for requests that have no first token yet, and who may add to it.

A request is in the lane of arrivals until its tier is known, and then in that tier's lane. A lane has its own
limits and its own threads, so no tier is refused or kept waiting here because of another.
Each tier has a second lane for texts to embed or rerank, so indexing never shuts chat out.
Live sockets, and the drafts that are typed on them, have a lane each.

Beside the lanes is one quota of memory, for what a request keeps until it ends: its parsed body, its prompts,
and its reply until that is sent.
"""

import asyncio
import time
from collections import Counter
from collections.abc import AsyncIterator, Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import asynccontextmanager, closing, contextmanager
from typing import TypeVar, TypeVarTuple

from baton.gateway.access.keys import ApiKey
from baton.gateway.access.quota import Quota
from baton.gateway.access.rates import LocalRates, RateClaim
from baton.gateway.access.token_account import TokenAccount
from baton.gateway.errors import ApiError
from baton.gateway.limits import MAX_REQUEST_TOKENS, MAX_SEQUENCES
from baton.gateway.mesh.interface import Job
from baton.host.heap import trim_heap
from baton.protocol.sampling import TIERS, Tier

MAX_QUEUED_BYTES = 128 * 2**20
MAX_KEPT_BYTES = 256 * 2**20
FREE_BYTES = 2**16  # that each request keeps outside that quota, so that a small one is never refused by it
MAX_SOCKETS = 1024
SEQUENCES_A_REQUEST = 16
INLINE_BYTES = 4096  # below this, a hop to another thread costs more than the work
BULK_BYTES = 2**18  # above this, one piece of work at a time: each holds the GIL, and many times its size

T = TypeVar("T")
Args = TypeVarTuple("Args")


class AdmissionQueue:
    def __init__(
        self,
        max_queue: int = 256,
        clock: Callable[[], float] = time.monotonic,
        rates: LocalRates | None = None,
    ) -> None:
        self.clock = clock
        self.rates = rates or LocalRates(clock)
        self.arrivals = AdmissionLane("arriving", max_queue)
        self.tiers = {tier: AdmissionLane(tier, max_queue) for tier in TIERS}
        self.pooled = {tier: AdmissionLane(f"{tier} embedding", max_queue) for tier in TIERS}
        self.sockets = AdmissionLane("WebSocket", MAX_SOCKETS)
        self.drafts = AdmissionLane("draft", MAX_SOCKETS)
        self.memory = Quota("memory for requests and replies", {"bytes": MAX_KEPT_BYTES})

    @property
    def total(self) -> Counter[str]:
        lanes = (*self.tiers.values(), *self.pooled.values(), self.sockets, self.drafts)
        return sum((lane.total for lane in lanes), self.arrivals.total)

    @asynccontextmanager
    async def admit(self, key: ApiKey, *, pooled: bool = False) -> AsyncIterator["Reservation"]:
        """Raises a 429 over the key's rates, or where the queue is full.

        A request to embed or rerank is `pooled`. It waits as its texts and not as a request, because some
        clients send each part of a document by itself, all at once.
        """
        with self.occupy(key, self.arrivals, **{"sequences" if pooled else "requests": 1}) as reservation:
            if not await self.rates.take(key, RateClaim(requests=1, tokens=0)):
                raise key.over_rate(self.clock())
            reservation.account.refusable, reservation.is_pooled = True, pooled
            yield reservation

    @contextmanager
    def occupy(self, key: ApiKey, lane: "AdmissionLane", **amounts: int) -> Iterator["Reservation"]:
        """A reservation that the key's rates cannot refuse. Raises a 429 where the lane is full."""
        reservation = Reservation(self, key, lane)
        reservation.hold(**amounts)
        with self.rates.follow(key), closing(reservation.account), closing(reservation.memory):
            try:
                yield reservation
            finally:
                reservation.release(**reservation.held)


class AdmissionLane(Quota):
    def __init__(self, name: str, max_queue: int) -> None:
        limits = {
            "requests": max_queue,
            "sequences": max(MAX_SEQUENCES, SEQUENCES_A_REQUEST * max_queue),
            "tokens": MAX_REQUEST_TOKENS,
            "bytes": MAX_QUEUED_BYTES,
        }
        super().__init__(f"queue of {name} requests", limits)
        self.threads = ThreadPoolExecutor(thread_name_prefix=name)  # started only as they are needed
        self.bulk_thread = ThreadPoolExecutor(1, thread_name_prefix=f"{name}-bulk")


class MemoryReservation:
    """One request's part of the quota of memory."""

    def __init__(self, quota: Quota, key: ApiKey) -> None:
        self._quota = quota
        self._key = key
        self._kept = -FREE_BYTES

    def keep(self, size: int) -> None:
        """Count `size` bytes more until the request ends. Raises a 429, or a 413 if no wait could help."""
        kept = self._kept + size
        if kept > MAX_KEPT_BYTES:
            raise ApiError(
                f"This request's body, prompts and reply need more than {MAX_KEPT_BYTES // 2**20} MiB of the "
                "server's memory, which is the limit. Split the request, or stream the reply.",
                status=413,
                code="request_too_large",
            )
        if kept > 0:
            self._quota.take(self._key, {"bytes": min(size, kept)})
        self._kept = kept

    def close(self) -> None:
        if self._kept > 0:
            self._quota.give_back(self._key, Counter(bytes=self._kept))
        self._kept = -FREE_BYTES


class Reservation:
    """One request's part of the queue, and its account with its key."""

    def __init__(self, queue: AdmissionQueue, key: ApiKey, lane: AdmissionLane) -> None:
        self.key = key
        self.held: Counter[str] = Counter()
        self.account = TokenAccount(key, queue.rates, queue.clock)
        self.memory = MemoryReservation(queue.memory, key)
        self.is_pooled = False
        self._queue = queue
        self._lane = lane
        self._unstarted: dict[int, int] = {}  # tokens, by job

    def hold(self, **amounts: int) -> None:
        """Raises a 429, and then holds nothing more."""
        self._lane.take(self.key, amounts)
        self.held.update(amounts)

    def release(self, **amounts: int) -> None:
        freed = Counter(amounts)
        self._lane.give_back(self.key, freed)
        self.held -= freed

    def join(self, tier: Tier) -> None:
        """Move to a tier's lane. Where that is full, raises a 429 that costs the key none of its rate."""
        lane = (self._queue.pooled if self.is_pooled else self._queue.tiers)[tier]
        if lane is self._lane:
            return
        try:
            lane.take(self.key, +self.held)
        except ApiError:
            self.key.requests.spend(-1, self._queue.clock())
            raise
        self._lane.give_back(self.key, self.held)
        self._lane = lane

    @contextmanager
    def beside(self, **amounts: int) -> Iterator["Reservation"]:
        """A reservation in the same lane and on the same account, for a step of this request's."""
        with self._queue.occupy(self.key, self._lane, **amounts) as reservation:
            reservation.account = self.account
            yield reservation

    async def off_loop(self, size: int, work: Callable[[*Args], T], *args: *Args) -> T:
        """Do work on `size` bytes of input without stalling other streams."""
        if size <= INLINE_BYTES:
            return work(*args)
        run = asyncio.get_running_loop().run_in_executor
        if size <= BULK_BYTES:
            return await run(self._lane.threads, work, *args)
        try:
            return await run(self._lane.bulk_thread, work, *args)
        finally:
            self._lane.bulk_thread.submit(trim_heap, 0)  # tokenizing takes many bytes for each token

    async def process(self, work: Callable[[*Args], T], *args: *Args) -> T:
        """As `off_loop`, for work on all the bytes that are held, such as the request's body."""
        return await self.off_loop(self.held["bytes"], work, *args)

    def enqueue(self, jobs: Sequence[Job]) -> None:
        sizes = [
            len(job.prompt) + len(job.generated) + len(job.prediction) + job.sampling.cost for job in jobs
        ]
        if (total := sum(sizes)) > MAX_REQUEST_TOKENS:  # a resumed request has grown, and must still fit
            sizes = [size * MAX_REQUEST_TOKENS // total for size in sizes]
        self.hold(sequences=len(jobs), tokens=sum(sizes))
        self._unstarted = dict(enumerate(sizes))

    def start(self, job: int) -> None:
        """The job has a token. The request's other jobs stay in the queue."""
        if (size := self._unstarted.pop(job, None)) is not None:
            self.release(requests=self.held["requests"], bytes=self.held["bytes"], sequences=1, tokens=size)

    def keep(self, size: int) -> None:
        self.memory.keep(size)
