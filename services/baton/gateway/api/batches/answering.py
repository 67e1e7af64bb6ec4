"""Answers one line of a batch, as its route would in the flex tier. What may pass is waited out."""

import asyncio
import random
import time
from contextlib import suppress

from baton.bus.backoff import Backoff
from baton.gateway.access.admission import AdmissionQueue, Reservation
from baton.gateway.api.batches.jsonl import as_utf8
from baton.gateway.api.batches.pacing import KeyPace
from baton.gateway.api.batches.results import error_line, origin_of, output_line
from baton.gateway.api.embeddings.requests import EmbeddingsBody
from baton.gateway.api.embeddings.routes import embeddings_reply
from baton.gateway.api.openai.generate import whole_reply
from baton.gateway.api.openai.replies import ChatReply, CompletionReply
from baton.gateway.api.openai.requests import ChatBody, CompletionBody
from baton.gateway.errors import ApiError, MeshError, UnrunnableError, as_api_error
from baton.gateway.http.error_log import report
from baton.gateway.http.request_body import ParsedSize, parse_json
from baton.gateway.json_body import validate
from baton.gateway.mesh.demand import NO_LOADER
from baton.gateway.run.engine import Engine
from baton.gateway.stored.batches.layout import BatchFault, BatchHeader, Endpoint, LineResult, PlannedLine

LineBody = ChatBody | CompletionBody | EmbeddingsBody
SCHEMAS: dict[Endpoint, type[LineBody]] = {
    "/v1/chat/completions": ChatBody,
    "/v1/completions": CompletionBody,
    "/v1/embeddings": EmbeddingsBody,
}
FIRST_PAUSE_SECONDS, LONGEST_PAUSE_SECONDS = 0.1, 2.0
SUSPECT_TRIES = 2  # for a failure that is probably the line's own
LOAD_SECONDS = 120.0  # for which a model may fail to load before its lines do
HOLD_SECONDS = 2.0
BYTES_A_TOKEN, OPEN_REPLY_TOKENS = 3, 2048  # to guess what a line will cost


class LineAnswerer:
    """For one run of a batch. `queue` is the batches' own, so they fill no lane that a client needs."""

    def __init__(
        self, engine: Engine, queue: AdmissionQueue, pace: KeyPace, head: BatchHeader, encoding: str
    ) -> None:
        self._engine, self._queue, self._pace = engine, queue, pace
        self._head, self._encoding = head, encoding
        self._unloadable: dict[str, float] = {}  # since when, by model
        self._waits = Backoff("a batch's lines wait")

    async def answer(self, line: PlannedLine, data: bytes) -> LineResult | None:
        """None if its model is no longer served here."""
        pause, suspicions = FIRST_PAUSE_SECONDS, 0
        while True:
            try:
                result = await self._attempt(line, data)
            except Exception as failure:
                if line.model not in self._engine.catalog.names():
                    return None
                error = as_api_error(failure)
                if isinstance(failure, UnrunnableError) or error.code == "internal":
                    is_final = (suspicions := suspicions + 1) == SUSPECT_TRIES
                else:
                    is_final = not self._may_pass(error, line.model)
                if is_final:
                    return error_line(self._head, line, BatchFault.of(report(failure, self._pace.key)))
                if error.status == 503:
                    self._waits.failed(error)
            else:
                self._unloadable.pop(line.model, None)
                return result
            # Lines that crowded each other out must not all come back together.
            await asyncio.sleep(pause * random.uniform(0.5, 1))
            pause = min(2 * pause, LONGEST_PAUSE_SECONDS)

    def _may_pass(self, error: ApiError, model: str) -> bool:
        if error.code == "model_unavailable" and NO_LOADER not in error.message:
            now = time.monotonic()
            return now - self._unloadable.setdefault(model, now) < LOAD_SECONDS
        # A key that is removed, or loses the flex tier, stops its batch and fails no line.
        return error.status in (401, 429, 503) or error.code == "tier_not_allowed"

    async def _attempt(self, line: PlannedLine, data: bytes) -> LineResult:
        queue, key = self._queue, self._pace.key
        self._engine.catalog.check_offered(line.model)  # or a prompt would be held to another context
        with queue.occupy(key, queue.arrivals, requests=1, bytes=len(data)) as reservation:
            body, size = await reservation.process(self._parse, line, data)
            reservation.keep(size)
            prompt = len(data) // BYTES_A_TOKEN
            if isinstance(body, ChatBody):  # an image has far more bytes than tokens
                prompt = min(prompt, self._engine.catalog.facts(line.model).context or prompt)
            async with self._pace.within_rates(prompt + _reply_tokens(body)):
                return await self._run(line, body, reservation)

    async def _run(self, line: PlannedLine, body: LineBody, reservation: Reservation) -> LineResult:
        origin = origin_of(self._head, line)
        if isinstance(body, EmbeddingsBody):
            reservation.is_pooled = True
            reply = await embeddings_reply(self._engine.embedder, body, reservation, origin)
        else:
            shape = ChatReply if isinstance(body, ChatBody) else CompletionReply
            reply = await whole_reply(self._engine, body, shape, reservation, origin)
        return await output_line(self._head, line, reply)

    def _parse(self, line: PlannedLine, data: bytes) -> tuple[LineBody, int]:
        """The body, and the memory that it takes."""
        text, size = as_utf8(data, self._encoding), ParsedSize()
        size.add(text)
        request = parse_json(text)
        assert isinstance(request, dict)
        body = request["body"] | {"service_tier": "flex", "speed": None}
        parsed: LineBody = validate(
            body | {"model": body.get("model") or line.model}, SCHEMAS[self._head.endpoint]
        )
        return parsed, size.bytes


class ModelKeeper:
    """Keeps a model that was loaded on demand between a batch's lines, whatever its keep-alive.

    It does so with short holds that overlap. One long hold would never let the loader swap the model out,
    while the lines waited for that swap to be over.
    """

    def __init__(self, engine: Engine) -> None:
        self.model = ""
        self._catalog = engine.catalog

    async def keep(self) -> None:
        """Never ends."""
        async with asyncio.TaskGroup() as holds:
            while True:
                settled = asyncio.Event()
                holds.create_task(self._hold(settled))
                await settled.wait()
                await asyncio.sleep(HOLD_SECONDS / 2)

    async def _hold(self, settled: asyncio.Event) -> None:
        with suppress(ApiError, MeshError):  # the lines meet the same failure
            async with self._catalog.using(self.model):
                settled.set()
                await asyncio.sleep(HOLD_SECONDS)
        settled.set()


def _reply_tokens(body: LineBody) -> int:
    if isinstance(body, EmbeddingsBody):
        return 0
    limit = body.max_completion_tokens or body.max_tokens or 0
    return body.n * (limit if limit > 0 else OPEN_REPLY_TOKENS)
