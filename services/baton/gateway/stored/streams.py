"""Writes resumable streams' records to the bus, within a budget, and finds them again.

Tokens follow from the head alone, so gateways that write the same record agree, and tokens that are
missing from it cost only the time to generate them again. So when room is short, tokens are left out first.
The record then says so, since a back end that is not exact cannot generate them again.
"""

import asyncio
import re
import time
from collections import Counter, defaultdict
from collections.abc import AsyncIterator, Sequence
from contextlib import asynccontextmanager, suppress
from itertools import islice

from baton.bus.backoff import Backoff
from baton.bus.interface import Bus, BusError
from baton.bus.records import RecordAccount, RecordBudget, RecordStore, StoreFull, size_of
from baton.gateway.errors import ApiError, MeshError, quote
from baton.gateway.mesh.interface import JobUpdate
from baton.gateway.stored.stream_layout import CACHED, HEAD, PARTIAL, TIER, StreamHeader, is_run, to_runs
from baton.host.tasks import cancel
from baton.protocol.keys import BusKeys
from baton.protocol.sampling import TIERS, Tier

MAX_RECORD_BYTES = 8 * 2**20  # beside its images
MAX_RECORD_IMAGE_BYTES = 32 * 2**20
RECORD_SPACE = 96 * 2**20  # for all records on a bus, and again for the copies that one gateway has open
REDIS_SHARE = 1 / 8
TOKENS_PART = 0.25  # half of a key's part, so that tokens leave room for its next heads
MAX_RESUMABLE_SEQUENCES = 256  # an event's id has a number for each, and must fit a header
RUNS_A_WRITE = 1024  # Redis serves nobody else during one
INLINE_SCORES = 512  # to encode on the event loop
RENEW_SECONDS = 1.0
BUS_SECONDS = 2.0


def no_room(what: str, reason: StoreFull, advice: str) -> ApiError:
    return ApiError(
        f"{what} cannot be kept: {reason}. {advice}", status=429, code="store_full", retry_after=60
    )


class StreamJournal:
    """Writes one record, and keeps a copy to write again if the store loses it."""

    def __init__(
        self, streams: "StreamStore", key: str, head: StreamHeader, fields: dict[str, bytes], *, stored: bool
    ) -> None:
        self.fields = fields
        self.size = size_of(fields)
        self._image_bytes = head.image_bytes
        self._streams = streams
        self._key = key
        self._account = RecordAccount(streams.budget, head.tenant)
        self._unsaved: dict[str, bytes] = {}
        self._stored = stored
        self._retry_at = 0.0
        self._writing = asyncio.Lock()

    @property
    def text_size(self) -> int:
        return self.size - self._image_bytes

    @property
    def tier(self) -> Tier | None:
        """The one really used, where that is not the one asked for."""
        return next((tier for tier in TIERS if self.fields.get(TIER) == tier.encode()), None)

    @property
    def is_partial(self) -> bool:
        """It has lacked room for some tokens, and takes no more."""
        return PARTIAL in self.fields

    def note_tier(self, tier: Tier) -> None:
        """It is stored with the next tokens."""
        self.fields[TIER] = self._unsaved[TIER] = tier.encode()

    def cached(self, choice: int) -> int:
        count = self.fields.get(CACHED.format(choice), b"")
        return int(count) if re.fullmatch(rb"[0-9]{1,10}", count) else 0

    def note_cached(self, choice: int, tokens: int) -> None:
        """It is stored with the next tokens, so that a resumed stream reports the same usage."""
        if tokens != self.cached(choice):
            name = CACHED.format(choice)
            self.fields[name] = self._unsaved[name] = b"%d" % tokens

    async def add(self, updates: Sequence[JobUpdate]) -> None:
        """Only while it is `kept`."""
        if not self.is_partial:
            scores = sum(len(u.tokens) * (1 + len(u.tokens[-1].top)) for u in updates if u.tokens)
            runs = to_runs(updates) if scores <= INLINE_SCORES else await asyncio.to_thread(to_runs, updates)
            size = size_of(runs)
            if self.text_size + size <= MAX_RECORD_BYTES and self._hold(size, TOKENS_PART):
                self.size += size
                self.fields |= runs
                self._unsaved |= runs
            else:
                self.fields[PARTIAL] = self._unsaved[PARTIAL] = b""
        if self._unsaved:
            with suppress(StoreFull):
                await self._save()

    @asynccontextmanager
    async def kept(self) -> AsyncIterator[None]:
        """Keeps the record stored, also while no token comes. Raises a 429 where it has no room."""
        if not self._hold(self.size, self._account.part):
            raise self._streams.refusal(self._account.refusal(RECORD_SPACE))
        renewing = None
        try:
            try:
                await self._save()
            except StoreFull as reason:
                raise self._streams.refusal(reason) from None
            renewing = asyncio.create_task(self._renew())
            yield
        finally:
            self._streams.open[self._account.tenant] -= self.size
            await cancel(renewing)

    def _hold(self, size: int, part: float | None) -> bool:
        """Count bytes of this gateway's copy, if they fit."""
        held, account = self._streams.open, self._account._replace(part=part)
        if fits := account.allows(size, held[account.tenant], held.total(), RECORD_SPACE):
            held[account.tenant] += size
        return fits

    async def _renew(self) -> None:
        while True:
            await asyncio.sleep(min(RENEW_SECONDS, self._streams.seconds / 3))
            try:
                await self._save()
            except Exception as error:
                self._streams.faults.failed(repr(error))

    async def _save(self) -> None:
        """A store that is away does not end the stream: a later save writes the whole record."""
        records, seconds = self._streams.records, self._streams.seconds
        async with self._writing:
            if time.monotonic() < self._retry_at:
                return
            news, self._unsaved = self._unsaved, {}
            stored, self._stored = self._stored, False
            try:
                async with asyncio.timeout(BUS_SECONDS):
                    if not (stored and await self._write(news)):
                        head = {HEAD: self.fields[HEAD]}
                        await records.store(self._key, head, seconds, create=True, account=self._account)
                        if rest := {name: data for name, data in self.fields.items() if name != HEAD}:
                            await self._write(rest)
                self._stored = True
            except (BusError, TimeoutError) as error:
                self._streams.faults.failed(str(error) or "no reply in time")
            except StoreFull:
                self._retry_at = time.monotonic() + RENEW_SECONDS
                raise

    async def _write(self, fields: dict[str, bytes]) -> bool:
        """False: the record is lost. Notes are few and small, and are never refused."""

        async def write(some: dict[str, bytes], part: float | None) -> bool:
            account = self._account._replace(part=part)
            return await self._streams.records.store(self._key, some, self._streams.seconds, account=account)

        notes = {name: data for name, data in fields.items() if not is_run(name)}
        if (notes or not fields) and not await write(notes, None):
            return False
        runs = (pair for pair in fields.items() if is_run(pair[0]))
        try:
            while some := dict(islice(runs, RUNS_A_WRITE)):
                if not await write(some, TOKENS_PART):
                    return False
        except StoreFull:
            self.fields[PARTIAL] = b""
            return await write({PARTIAL: b""}, None)
        return True


class StreamStore:
    """Resumable streams' records on the bus."""

    def __init__(self, bus: Bus, keys: BusKeys, seconds: float) -> None:
        self.bus, self.keys, self.seconds = bus, keys, seconds
        self.records: RecordStore = bus
        self.budget = RecordBudget(keys.ledger("streams"), RECORD_SPACE, REDIS_SHARE)
        self.open: Counter[str] = Counter()  # the bytes of its journals' copies, by tenant
        self.faults = Backoff("a stream's record cannot be written, and will be tried again")
        self._loading: defaultdict[str, asyncio.Lock] = defaultdict(asyncio.Lock)  # by tenant

    def begin(self, head: StreamHeader) -> StreamJournal:
        """Blocks on a large head, and writes nothing yet."""
        if (sequences := len(head.prompts) * head.n) > MAX_RESUMABLE_SEQUENCES:
            raise ApiError(
                f"A resumable stream holds at most {MAX_RESUMABLE_SEQUENCES} sequences, "
                f"and the prompts times `n` make {sequences}. Split the request.",
                param="n",
            )
        if head.image_bytes > MAX_RECORD_IMAGE_BYTES:
            raise ApiError(
                f"The images pass the limit of {MAX_RECORD_IMAGE_BYTES // 2**20} MiB for a resumable stream "
                "or a background response, which must keep them. Send smaller ones, or an ordinary request.",
                param=max(head.images, key=lambda image: len(image.source)).param,
            )
        journal = StreamJournal(self, self.key(head.stamp.id), head, {HEAD: head.pack()}, stored=False)
        if journal.text_size > MAX_RECORD_BYTES:
            raise ApiError(
                f"The prompts pass a resumable stream's limit of {MAX_RECORD_BYTES // 2**20} MiB. "
                "Split the request.",
                param="prompt",
            )
        return journal

    async def find(self, name: str, tenant: str) -> tuple[StreamHeader, StreamJournal]:
        key = self.key(name)

        def read(fields: dict[str, bytes]) -> tuple[StreamHeader, StreamJournal] | None:
            head = StreamHeader.unpack(fields.get(HEAD, b""))
            if not (head and head.tenant == tenant and head.stamp.id == name):
                return None
            return head, StreamJournal(self, key, head, fields, stored=True)

        async with self._loading[tenant]:  # a record is in no budget until its size is known
            try:
                async with asyncio.timeout(2 * BUS_SECONDS):
                    fields = await self.records.recall(key)
            except (BusError, TimeoutError) as error:
                raise MeshError("the bus cannot be reached") from error
            if found := await asyncio.to_thread(read, fields):
                return found
        raise ApiError(
            "There is no such stream for this API key. A stream is kept only if it was asked for with "
            f"`X-Baton-Resumable: 1`, and for {self.seconds:g} s after it was last read.",
            status=404,
            code="stream_not_found",
        )

    def refusal(self, reason: StoreFull) -> ApiError:
        advice = f"Leave `X-Baton-Resumable` out, or wait: records expire after {self.seconds:g} s."
        return no_room("A resumable stream's record", reason, advice)

    def key(self, name: str) -> str:
        if not (match := re.fullmatch(r"[a-z]{1,16}-([0-9a-f]{24})", name)):
            raise ApiError(f"{quote(name)} is not a completion id. Use the `id` of the stream's chunks.")
        return self.keys.record(match[1])
