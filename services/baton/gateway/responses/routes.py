"""The Responses API's routes."""

import re
import secrets
import time
from collections.abc import AsyncIterator, Iterator
from contextlib import AsyncExitStack, contextmanager
from dataclasses import replace

import orjson
import structlog
from aiohttp import web

from baton.gateway.admission import MAX_SOCKETS, Lane, Place, Queue
from baton.gateway.engine import Engine, Output
from baton.gateway.errors import ApiError, ContextExceeded, quote
from baton.gateway.events import named_event, stream_events
from baton.gateway.openai.replies import Json
from baton.gateway.port import MeshError
from baton.gateway.request import Stamp
from baton.gateway.responses.background import Background, Follower
from baton.gateway.responses.history import Turn, prepare
from baton.gateway.responses.requests import ResponseBody
from baton.gateway.responses.storage import Storage
from baton.gateway.responses.store import Head, Store
from baton.gateway.responses.transcript import (
    Transcript,
    error_event,
    failure,
    last_event,
    lifecycle,
    opening_of,
)
from baton.gateway.traffic import Traffic
from baton.gateway.wire import KEY, json_response, read_body

DEFAULT_PAGE, MAX_PAGE = 20, 100

log = structlog.get_logger()


class ResponsesRoutes:
    def __init__(self, engine: Engine, queue: Queue, traffic: Traffic, storage: Storage | float) -> None:
        self._store = Store(engine.records, storage.seconds if isinstance(storage, Storage) else storage)
        self._engine = replace(engine, records=self._store.tokens)
        self._queue = queue
        self._readers = Lane("stored-response", MAX_SOCKETS)
        self._background = Background(self._engine, self._store, queue, traffic)

    def install(self, app: web.Application) -> None:
        app.on_cleanup.append(lambda _: self._background.close())
        app.add_routes(
            [
                web.post("/v1/responses", self._create),
                web.get("/v1/responses/{id}", self._retrieve, allow_head=False),
                web.delete("/v1/responses/{id}", self._delete),
                web.post("/v1/responses/{id}/cancel", self._cancel),
                web.get("/v1/responses/{id}/input_items", self._input_items, allow_head=False),
            ]
        )

    async def _create(self, request: web.Request) -> web.StreamResponse:
        async with AsyncExitStack() as held:
            place = held.enter_context(self._queue.admit(request[KEY]))
            body = await read_body(request, ResponseBody, place)
            model = self._engine.catalog.resolve(body.model)
            stamp = Stamp(
                id=f"resp_{secrets.token_hex(12)}", model=body.model or model, created=int(time.time())
            )
            turn = await prepare(body, stamp.id, self._store, place)
            if skipped := body.skipped():
                log.warning("hosted tools are skipped", tools=quote(skipped))
            try:
                output = await held.enter_async_context(
                    self._engine.start(model, stamp, turn.request, place, resumable=body.background)
                )
            except ContextExceeded as error:
                message = f"Your input exceeds the context window of this model. {error}"
                overflow = ApiError(message, param="input", code=error.code)
                if body.background or not body.stream:
                    raise overflow from None
                # Codex compacts on this code in `response.failed`. It takes a 400 as its own fault.
                return await _stream(request, Transcript(opening_of(stamp, turn.settings)), _raise(overflow))
            opening = opening_of(stamp, turn.settings, output)
            if not body.background:
                transcript = Transcript(opening)
                if body.stream:
                    return await _stream(request, transcript, self._events(output, transcript, turn, place))
                for delta in await output.collect():
                    list(transcript.advance(output, delta))
                return _reply(await self._finish(output, transcript, turn, place))
            head = Head(tenant=place.key.tenant, opening=orjson.dumps(opening), items=turn.items)
            if body.stream:  # refused now, if at all, and not once the work has begun
                with self._reading(request):
                    await self._background.start(held, output, head, opening)
                    return await self._follow(request, opening, -1)
            await self._background.start(held, output, head, opening)
            return _reply(opening)

    async def _events(
        self, output: Output, transcript: Transcript, turn: Turn, place: Place
    ) -> AsyncIterator[list[Json]]:
        async for deltas in output:
            yield [event for delta in deltas for event in transcript.advance(output, delta)]
        response = await self._finish(output, transcript, turn, place)
        yield [last_event(response, transcript.number())]

    async def _finish(self, output: Output, transcript: Transcript, turn: Turn, place: Place) -> Json:
        """It is stored before the client hears of its end, so that the next request finds it."""
        opening, ending = transcript.opening, transcript.ending(output)
        if opening["store"]:
            head = Head(
                tenant=place.key.tenant,
                opening=orjson.dumps(opening),
                items=turn.items,
                ending=orjson.dumps(ending),
            )
            try:
                await self._store.save(opening["id"], head)
            except MeshError:
                log.warning("a response was not stored, since the bus refused it or is away")
                ending["store"] = False
        return opening | ending

    async def _retrieve(self, request: web.Request) -> web.StreamResponse:
        stream = _query(request, "stream", "true|false|1|0", "false", "true or false") in ("true", "1")
        after = int(_query(request, "starting_after", "-1|[0-9]{1,10}", "-1", "a sequence number"))
        with self._reading(request) as name:
            stored = await self._background.current(name, request[KEY])
            if not stream:
                return _reply(stored.response)
            _need_background(stored.opening, "streamed again")
            return await self._follow(request, stored.opening, after)

    async def _follow(self, request: web.Request, opening: Json, after: int) -> web.StreamResponse:
        follower = Follower(self._store, self._background, request[KEY], opening, after)
        return await stream_events(
            request,
            opening["id"],
            follower,
            keep_alive=follower.keep_alive,
            failed=lambda error: named_event(error_event(error, max(0, follower.last))),
        )

    async def _cancel(self, request: web.Request) -> web.Response:
        with self._reading(request) as name:
            tenant = request[KEY].tenant
            _need_background((await self._store.get(name, tenant)).opening, "cancelled")
            await self._store.end(name, {"status": "cancelled"})
            self._background.stop(name)
            return _reply((await self._store.get(name, tenant)).response)

    async def _delete(self, request: web.Request) -> web.Response:
        with self._reading(request) as name:
            await self._store.get(name, request[KEY].tenant)
            await self._store.delete(name, request[KEY].tenant)
            self._background.stop(name)
            return json_response({"id": name, "object": "response", "deleted": True})

    async def _input_items(self, request: web.Request) -> web.Response:
        order = _query(request, "order", "asc|desc", "desc", "asc or desc")
        limit = int(
            _query(request, "limit", f"[1-9][0-9]?|{MAX_PAGE}", str(DEFAULT_PAGE), f"1 to {MAX_PAGE}")
        )
        with self._reading(request) as name:
            items = (await self._store.get(name, request[KEY].tenant)).items()[:: 1 if order == "asc" else -1]
        if after := request.query.get("after"):
            ids = [item["id"] for item in items]
            if after not in ids:
                raise ApiError(f"`after` is {quote(after)}, which is not one of the items.", param="after")
            items = items[ids.index(after) + 1 :]
        page = items[:limit]
        ends = {"first_id": page[0]["id"] if page else "", "last_id": page[-1]["id"] if page else ""}
        return json_response({"object": "list", "data": page, "has_more": len(items) > limit, **ends})

    @contextmanager
    def _reading(self, request: web.Request) -> Iterator[str]:
        """Polling and cancelling cost a key none of its rates. Gives the id in the path."""
        with self._queue.occupy(request[KEY], self._readers, requests=1):
            yield request.match_info.get("id", "")


async def _stream(
    request: web.Request, transcript: Transcript, events: AsyncIterator[list[Json]]
) -> web.StreamResponse:
    opening = transcript.opening

    async def batches() -> AsyncIterator[bytes]:
        yield b"".join(map(named_event, transcript.begin()))
        async for batch in events:
            yield b"".join(map(named_event, batch))

    def failed(error: ApiError) -> bytes:
        said = named_event(error_event(error, transcript.number()))
        return said + named_event(last_event(opening | failure(error), transcript.number()))

    def keep_alive() -> bytes:
        return named_event(lifecycle("in_progress", opening, transcript.number()))

    return await stream_events(request, opening["id"], batches(), keep_alive=keep_alive, failed=failed)


async def _raise(error: ApiError) -> AsyncIterator[list[Json]]:
    yield []
    raise error


def _reply(response: Json) -> web.Response:
    reply = json_response(response)
    reply.headers["X-Request-Id"] = response["id"]
    return reply


def _need_background(opening: Json, action: str) -> None:
    if not opening["background"]:
        raise ApiError(f"Only a response that was created with `background` can be {action}.")


def _query(request: web.Request, name: str, pattern: str, default: str, expected: str) -> str:
    value = request.query.get(name, default)
    if not re.fullmatch(pattern, value.lower()):
        raise ApiError(f"`{name}` must be {expected}; got {quote(value)}.", param=name)
    return value.lower()
