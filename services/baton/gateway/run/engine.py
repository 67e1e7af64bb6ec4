"""What every dialect calls: run a request on the mesh and give back its output, with no HTTP in sight."""

import asyncio
import sys
import time
from collections.abc import AsyncIterator, Iterator, Sequence
from contextlib import AsyncExitStack, asynccontextmanager, contextmanager
from dataclasses import dataclass, field, replace
from datetime import datetime
from typing import Any

from baton.gateway.access.admission import Reservation
from baton.gateway.chat.choice import ChoiceDecoder
from baton.gateway.chat.model import ServedModel
from baton.gateway.chat.prepare import PreparedRequest
from baton.gateway.errors import ApiError, MeshError
from baton.gateway.grammar.client import ValueChecker, constrained
from baton.gateway.images.reader import ImageReader
from baton.gateway.limits import MAX_COUNTED_TOKENS
from baton.gateway.mesh.interface import Generation, Job, JobUpdate, RoutingTerms
from baton.gateway.request import Delta, ReplyOrigin, ReplyStamp, Request, Usage
from baton.gateway.run.accumulator import DeltaAccumulator
from baton.gateway.run.catalog import ModelCatalog
from baton.gateway.run.embedding import Embedder
from baton.gateway.run.images import RequestImages, check_tower
from baton.gateway.run.receipt import write_receipt
from baton.gateway.run.tally import ReplyTally, note_model
from baton.gateway.stored.stream_layout import StreamHeader, first_position, stored_updates
from baton.gateway.stored.streams import StreamJournal, StreamStore
from baton.gateway.stored.usage.counts import Series
from baton.gateway.stored.usage.meter import UsageMeter
from baton.protocol.sampling import Tier
from baton.protocol.tokens import TOKEN_BYTES
from baton.text.matching import count_predicted

BYTES_A_MATCH = 16  # rough, to judge the work of aligning one token with a prediction
BYTES_AN_ECHO = 16  # and of echoing one
# What a running request keeps in memory.
BYTES_A_SEQUENCE = 8192
BYTES_A_PROMPT_TOKEN = 16
BYTES_A_RECORD_BYTE = 12  # of a resumed stream, once decoded
BYTES_A_KEPT_TOKEN = 128  # for a receipt, or to compare with a prediction


@dataclass(eq=False)
class RequestOutput:
    """A running request. Iterating gives each batch of deltas as it arrives, and raises `MeshError`.

    With a journal, each token and each finish makes a delta of its own, so that a choice's deltas are the
    same however its tokens were grouped on the way.
    """

    model: ServedModel
    prepared: PreparedRequest
    stamp: ReplyStamp
    reservation: Reservation
    tier: Tier  # the one that the latest deltas really ran in
    journal: StreamJournal | None = None
    load_seconds: float = 0.0  # for which it waited for its model

    def __post_init__(self) -> None:
        prepared, choices = self.prepared, range(len(self.prepared.jobs))
        self._choices = [ChoiceDecoder(self.model.vocabulary, prepared, i, self.stamp.id) for i in choices]
        self._next_positions = [first_position(job) for job in prepared.jobs]
        self._replayed: list[Delta] = []
        self._running = list(choices)  # the choice for each of the generation's jobs
        self.generation: Generation | None = None  # of the jobs that were left to run, if any
        self._keeps_tokens = prepared.receipt is not None or prepared.request.prediction is not None
        self._predicted: tuple[int, int] | None = None
        self._cached: dict[int, int] = {}  # tokens, for each choice that has begun
        self.first_token_at: float | None = None  # by `time.monotonic`
        self.tally: ReplyTally | None = None

    @property
    def is_finished(self) -> bool:
        return all(choice.finished for choice in self._choices)

    def generated_ids(self, index: int) -> Sequence[int]:
        return self._choices[index].ids

    @property
    def usage(self) -> Usage:
        n = self.prepared.request.n
        generated = sum(choice.generated for choice in self._choices)
        least: dict[int, int] = {}  # by prompt
        for index, tokens in self._cached.items():
            least[index // n] = min(tokens, least.get(index // n, tokens))
        prompts = sum(len(job.prompt) for job in self.prepared.jobs[::n])
        reasoned = sum(choice.reasoned for choice in self._choices)
        # What is cached depends on other requests, and a reply of a given origin must always be the same.
        cached = 0 if self.prepared.request.origin else sum(least.values())
        return Usage(prompts, generated, cached, self._predicted, reasoned)

    @property
    def draft_counts(self) -> tuple[int, int]:
        """Draft tokens checked and accepted. Unlike usage, they depend on load, and no record has them."""
        return self.generation.draft_counts if self.generation else (0, 0)

    @property
    def receipt_work(self) -> int:
        """For `Reservation.off_loop`."""
        if self.prepared.receipt is None:
            return 0
        usage = self.usage
        return TOKEN_BYTES * (usage.prompt_tokens + usage.completion_tokens)

    def receipt(self) -> dict[str, Any]:
        """The field that a finished reply gains, or nothing where no receipt was asked for."""
        if self.prepared.receipt is None:
            return {}
        receipt = write_receipt(self.prepared, self.stamp.fingerprint, self._choices, self.stamp.tower)
        return {"receipt": receipt.model_dump(mode="json")}

    def replay(self, updates: Sequence[JobUpdate]) -> list[Job]:
        """Take stored tokens before any others. Blocks, and gives the jobs that are left to run."""
        jobs = self.prepared.jobs
        generated: list[list[int]] = [[] for _ in jobs]
        for update in updates:
            self._replayed += self._advance(update)
            self._cached[update.job] = self.journal.cached(update.job) if self.journal else 0
            prompt = len(jobs[update.job].prompt)
            generated[update.job] += (token.id for token in update.tokens if token.position >= prompt)
        self._running = [index for index in self._running if not self._choices[index].finished]
        return [replace(jobs[index], generated=tuple(generated[index])) for index in self._running]

    async def __aiter__(self) -> AsyncIterator[list[Delta]]:
        checks = ValueChecker(self.prepared.parser_config.checks, self.reservation)
        if self._replayed:
            await checks.passed(self._replayed)
            await self._count_if(self.is_finished)
            yield self._replayed
            self._replayed = []
        if self.generation is not None:
            async for deltas in self._generate(self.generation):
                await checks.passed(deltas)
                await self._count_if(self.is_finished)
                yield deltas
        if self.prepared.request.prediction is not None:
            tokens = sum(len(job.prediction) for job in self.prepared.jobs) + self.usage.completion_tokens
            self._predicted = await self.reservation.off_loop(BYTES_A_MATCH * tokens, self._count_predicted)

    async def _count_if(self, is_finished: bool) -> None:
        """Before the last deltas are given, since some dialects make their ending from those."""
        if is_finished and self.tally:
            await self.tally.finish(self.usage, self.first_token_at)

    async def _generate(self, generation: Generation) -> AsyncIterator[list[Delta]]:
        account = self.reservation.account
        async for arrived in generation:
            self.first_token_at = self.first_token_at or time.monotonic()
            if generation.tier != self.tier:
                self.tier = generation.tier
                if self.journal:
                    self.journal.note_tier(self.tier)
            updates: list[JobUpdate] = []
            deltas: list[Delta] = []
            for update in arrived:
                job, index = update.job, self._running[update.job]
                choice = self._choices[index]
                if choice.finished:
                    continue
                self.reservation.start(job)
                if index not in self._cached:
                    self._cached[index] = generation.cached(job)
                    if self.journal:
                        self.journal.note_cached(index, self._cached[index])
                    if self.prepared.request.echo:
                        await self._read_echo(index)
                if self.journal:  # a prompt that was partly scored is scored again from its start
                    tokens = tuple(t for t in update.tokens if t.position >= self._next_positions[index])
                    updates.append(update := JobUpdate(index, tokens, update.finish))
                before = choice.generated
                deltas += self._advance(update)
                self._charge(choice.generated - before)
                if choice.finished and not update.finish:
                    generation.stop(job)
            if self.journal:
                await self.journal.add(updates)
            if deltas:
                yield deltas
            while (seconds := account.pause()) and not all(each.finished for each in self._choices):
                await generation.pause(seconds)

    async def collect(self) -> list[Delta]:
        """Each choice as one delta, with one piece for each call."""
        choices = [DeltaAccumulator(index) for index in range(len(self._choices))]
        async for deltas in self:
            self.reservation.keep(sum(choices[delta.index].add(delta) for delta in deltas))
        return [choice.whole() for choice in choices]

    async def _read_echo(self, index: int) -> None:
        tokens = len(self.prepared.jobs[index].prompt)
        text = await self.reservation.off_loop(BYTES_AN_ECHO * tokens, self._choices[index].read_echo)
        self.reservation.keep(sys.getsizeof(text) + TOKEN_BYTES * tokens)

    def _charge(self, tokens: int) -> None:
        self.reservation.account.spend(tokens)
        if self._keeps_tokens:
            self.reservation.keep(BYTES_A_KEPT_TOKEN * tokens)

    def _count_predicted(self) -> tuple[int, int]:
        counts = [count_predicted(self.prepared.jobs[0].prediction, choice.said) for choice in self._choices]
        return sum(accepted for accepted, _ in counts), sum(rejected for _, rejected in counts)

    def _advance(self, update: JobUpdate) -> Iterator[Delta]:
        choice = self._choices[update.job]
        self._next_positions[update.job] += len(update.tokens)
        parts = [update]
        if self.journal:
            parts = [JobUpdate(update.job, (token,), None) for token in update.tokens]
            parts += [JobUpdate(update.job, (), update.finish)] if update.finish else []
        for part in parts:
            if choice.finished:
                return
            delta = choice.advance(part)
            if delta.text or delta.scores or delta.finish or delta.reasoning or delta.calls:
                yield delta


def _footprint(prepared: PreparedRequest) -> int:
    """Bytes. Choices share their prompt, and all share the rest."""
    request, first = prepared.request, prepared.jobs[0]
    size = BYTES_A_SEQUENCE * len(prepared.jobs) + len(first.sampling.grammar)
    size += sum(map(len, prepared.parser_config.checks.values()))
    size += 3 * BYTES_A_PROMPT_TOKEN * len(first.prediction)
    for prompt, job in zip(request.prompts, prepared.jobs[:: request.n], strict=True):
        # Ids that the client gave were counted with the body.
        size += len(job.prompt) * (TOKEN_BYTES if prompt is job.prompt else BYTES_A_PROMPT_TOKEN)
    return size


@dataclass(frozen=True)
class Engine:
    """Entering a context raises `ApiError` or `MeshError` before any output; leaving cancels what runs."""

    catalog: ModelCatalog
    records: StreamStore
    meter: UsageMeter | None = None  # None: it counts nothing, as for the steps of a reply that is counted
    images: ImageReader = field(default_factory=ImageReader)

    @property
    def embedder(self) -> Embedder:
        return Embedder(self.catalog, self.meter)

    async def prepare(
        self, name: str, request: Request, reservation: Reservation
    ) -> tuple[ServedModel, PreparedRequest]:
        model = await self.catalog.model(name)
        context = self.catalog.context(model)
        origin = request.origin or ReplyOrigin()
        now = datetime.fromtimestamp(origin.created)
        images = RequestImages.of(self.images, self.catalog, model, request, reservation)
        return model, await images.prepare(request, context, origin.seed, now)

    async def encode(
        self, model: ServedModel, request: Request, reservation: Reservation, context: int
    ) -> tuple[int, ...] | None:
        """The tokens of a request's one prompt; None if it is far past `MAX_COUNTED_TOKENS`."""
        images = RequestImages.of(self.images, self.catalog, model, request, reservation)
        return await images.encode(request, context, MAX_COUNTED_TOKENS)

    def stamped(self, stamp: ReplyStamp, model: ServedModel, prepared: PreparedRequest) -> ReplyStamp:
        """With what the request is to run on, and with its warnings."""
        fingerprint = self.catalog.fingerprint(model)
        tower = self.catalog.mesh.offer(model.name).tower if prepared.images else ""
        # A strategy's earlier steps may have run on another.
        if stamp.fingerprint not in ("", fingerprint) or stamp.tower not in ("", tower):
            raise MeshError("the model is being updated; send the request again")
        warnings = tuple(dict.fromkeys((*stamp.warnings, *prepared.warnings)))
        return stamp.model_copy(update={"fingerprint": fingerprint, "tower": tower, "warnings": warnings})

    @asynccontextmanager
    async def start(
        self,
        name: str,
        stamp: ReplyStamp,
        request: Request,
        reservation: Reservation,
        *,
        resumable: bool = False,
    ) -> AsyncIterator[RequestOutput]:
        note_model(name)
        tier = reservation.key.choose_tier(request.tier)
        reservation.join(tier)
        async with self.catalog.using(name, request.keep_alive) as use:
            model, prepared = await self.prepare(name, request, reservation)
            prepared = await constrained(model, prepared, reservation)
            if prepared.images:
                await self.catalog.add_images(use)
            scope = reservation.key.scope(request.cache_salt)
            stamp = self.stamped(stamp, model, prepared)
            journal = None
            if resumable:
                journal = await reservation.process(
                    lambda: self.records.begin(
                        StreamHeader.of(reservation.key.tenant, scope, name, stamp, prepared, tier)
                    )
                )
            output = RequestOutput(model, prepared, stamp, reservation, tier, journal, use.load_seconds)
            async with self._run(output, prepared.jobs, scope):
                yield output

    @asynccontextmanager
    async def resume(
        self, head: StreamHeader, journal: StreamJournal, reservation: Reservation
    ) -> AsyncIterator[RequestOutput]:
        note_model(head.model)
        asked = reservation.key.choose_tier(head.tier)
        tier = journal.tier or asked
        reservation.join(tier)
        if journal.is_partial and "-torch-" in head.stamp.fingerprint:
            raise ApiError(
                "There was no room to keep all of this reply's tokens, and the torch back end may not give "
                "the same ones again. Send the request anew.",
                status=409,
                code="stream_incomplete",
            )
        reservation.hold(bytes=journal.size)
        reservation.keep(BYTES_A_RECORD_BYTE * journal.text_size + head.image_bytes)
        async with self.catalog.using(head.model) as use:
            model = await self.catalog.model(head.model, head.stamp.fingerprint)
            if head.images:
                await self.catalog.add_images(use)
                check_tower(self.catalog, model, head.stamp.tower)
            prepared = RequestImages(self.images, model, reservation, head.scope).restore(head)
            output = RequestOutput(model, prepared, head.stamp, reservation, tier, journal, use.load_seconds)
            jobs = await reservation.off_loop(
                journal.size, lambda: output.replay(stored_updates(prepared, journal.fields))
            )
            async with self._run(output, jobs, head.scope):
                yield output

    @asynccontextmanager
    async def _run(self, output: RequestOutput, jobs: Sequence[Job], scope: str) -> AsyncIterator[None]:
        stamp, reservation = output.stamp, output.reservation
        async with AsyncExitStack() as stack:
            if jobs:
                reservation.enqueue(jobs)
                reservation.keep(_footprint(output.prepared))
                while seconds := reservation.account.delay():
                    await asyncio.sleep(seconds)
                await reservation.account.prepay(output.usage.prompt_tokens, jobs)
                terms = RoutingTerms(
                    output.model.name, stamp.fingerprint, reservation.key.tenant, scope, tower=stamp.tower
                )
                running = self.catalog.mesh.generate(stamp.id, terms, jobs, output.tier)
                output.generation = generation = await stack.enter_async_context(running)
                stack.callback(lambda: reservation.account.spend(generation.unread_tokens))
            if output.journal:
                await stack.enter_async_context(output.journal.kept())
            with self.counting(output):
                yield

    @contextmanager
    def counting(self, output: RequestOutput) -> Iterator[None]:
        """A reply that has not finished when this ends is counted as far as it got."""
        if self.meter is None:
            yield
            return
        stamp, key = output.stamp, output.reservation.key
        series: Series | None = "batches" if output.prepared.request.origin else None
        series = "streams" if output.journal else series
        output.tally = tally = ReplyTally(self.meter, key, output.model.name, stamp.id, stamp.created, series)
        try:
            yield
        finally:
            if not tally.is_counted:
                usage, unread = output.usage, output.generation.unread_tokens if output.generation else 0
                usage = replace(usage, completion_tokens=usage.completion_tokens + unread)
                tally.break_off(usage, output.first_token_at)
