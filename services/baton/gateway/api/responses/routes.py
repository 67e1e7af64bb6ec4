"""The Responses API's routes."""

import re
from collections import defaultdict
from collections.abc import AsyncIterator
from contextlib import AbstractContextManager, AsyncExitStack
from dataclasses import replace
from functools import partial

import structlog
from aiohttp import web

from baton.bus.backoff import Backoff
from baton.bus.records import StoreFull
from baton.gateway.access.active_requests import ActiveRequests
from baton.gateway.access.admission import MAX_SOCKETS, AdmissionLane, AdmissionQueue, Reservation
from baton.gateway.access.keys import ApiKey
from baton.gateway.api.responses.background import BackgroundResponses, EventReader
from baton.gateway.api.responses.history import TurnInput, read_turn
from baton.gateway.api.responses.requests import ResponseBody
from baton.gateway.api.responses.transcript import error_event, failure, last_event, lifecycle, opening_of
from baton.gateway.api.responses.writer import TranscriptWriter
from baton.gateway.errors import ApiError, ContextExceeded, MeshError, quote
from baton.gateway.http.error_log import warn_of_hosted_tools
from baton.gateway.http.events import named_event, stream_events
from baton.gateway.http.reply_body import deliver, json_response
from baton.gateway.http.request_body import KEY, read_body
from baton.gateway.json_body import Json
from baton.gateway.limits import count_of
from baton.gateway.request import ReplyStamp
from baton.gateway.run.engine import Engine, RequestOutput
from baton.gateway.run.images import as_offered
from baton.gateway.stored.responses.layout import ending_fields, opening_fields
from baton.gateway.stored.responses.packing import from_lines, thaw
from baton.gateway.stored.responses.store import ResponseState, ResponseStore
from baton.gateway.stored.storage import StorageOptions

DEFAULT_PAGE, MAX_PAGE = 20, 100
OVERFLOW_ADVICE = {  # by `truncation`
    "disabled": 'Or set `truncation` to "auto", which drops the oldest turns.',
    "auto": "`truncation` has dropped all that it may: system messages, tools and the last turn stay.",
}


class ResponsesRoutes:
    def __init__(
        self, engine: Engine, queue: AdmissionQueue, active: ActiveRequests, storage: StorageOptions
    ) -> None:
        self._store = ResponseStore(engine.records, storage)
        self._engine = replace(engine, records=self._store.journals)
        self._queue = queue
        self._readers = AdmissionLane("stored-response", MAX_SOCKETS)
        self._background = BackgroundResponses(self._engine, self._store, queue, active)
        self._store_faults = defaultdict[ApiKey, Backoff](partial(Backoff, "a response was not stored"))

    def install(self, app: web.Application) -> None:
        app.cleanup_ctx.append(self._lifespan)
        app.add_routes(
            [
                web.post("/v1/responses", self._create),
                web.post("/v1/responses/input_tokens", self._count),
                web.get("/v1/responses/{id}", self._retrieve, allow_head=False),
                web.delete("/v1/responses/{id}", self._delete),
                web.post("/v1/responses/{id}/cancel", self._cancel),
                web.get("/v1/responses/{id}/input_items", self._input_items, allow_head=False),
            ]
        )

    async def _lifespan(self, app: web.Application) -> AsyncIterator[None]:
        async with self._store.opened():
            yield
            await self._background.close()

    async def _create(self, request: web.Request) -> web.StreamResponse:
        async with AsyncExitStack() as held:
            reservation = await held.enter_async_context(self._queue.admit(request[KEY]))
            body = await read_body(request, ResponseBody, reservation)
            model = self._engine.catalog.resolve(body.model)
            stamp = ReplyStamp.new("resp_", body.model or model)
            if body.previous_response_id:
                await self._background.revive(body.previous_response_id, reservation.key)
            turn = await read_turn(body, stamp.id, self._store, reservation, partial(self._sees, model))
            warn_of_hosted_tools(body.skipped(), reservation.key)
            try:
                output = await held.enter_async_context(
                    self._engine.start(model, stamp, turn.request, reservation, resumable=body.background)
                )
            except ContextExceeded as error:
                advice = OVERFLOW_ADVICE[body.truncation]
                message = f"Your input exceeds the context window of this model. {error} {advice}"
                overflow = ApiError(message, param="input", code=error.code)
                if body.background or not body.stream:
                    raise overflow from None
                # Codex compacts on this code in `response.failed`. It takes a 400 as its own fault.
                writer = await reservation.off_loop(
                    turn.size, TranscriptWriter, opening_of(stamp, turn.settings)
                )
                return await _stream(request, writer, _begin_and_fail(writer, overflow))
            opening = opening_of(stamp, turn.settings, output)
            writer = await reservation.off_loop(turn.size, TranscriptWriter, opening)
            if not body.background:
                if body.stream:
                    return await _stream(request, writer, self._events(output, writer, turn))
                await writer.collect(output)
                response = await self._finish(output, writer, turn)
                return await _send(request, reservation, turn.size + writer.size, response)
            with self._reading(request) as reader:  # refused now, if at all, and not once the work has begun
                await self._background.start(held, output, writer, turn.items)
                if body.stream:
                    return await self._follow(request, reader, writer.opening, -1)
                return await _send(request, reader, turn.size, writer.opening)

    async def _count(self, request: web.Request) -> web.Response:
        async with self._queue.admit(request[KEY]) as reservation:
            body = await read_body(request, ResponseBody, reservation)
            catalog = self._engine.catalog
            model = await catalog.model(catalog.resolve(body.model))
            context, unstored = catalog.context(model), body.model_copy(update={"store": False})
            turn = await read_turn(unstored, "", self._store, reservation, partial(self._sees, model.name))
            tokens = await self._engine.encode(model, turn.request, reservation, context)
        return json_response({"object": "response.input_tokens", "input_tokens": count_of(tokens)})

    async def _sees(self, name: str) -> bool:
        catalog = self._engine.catalog
        model, _ = as_offered(catalog, await catalog.model(name))
        return model.tower is not None

    async def _events(
        self, output: RequestOutput, writer: TranscriptWriter, turn: TurnInput
    ) -> AsyncIterator[bytes]:
        yield b"".join(writer.first_events().values())
        async for events in writer.events(output):
            yield b"".join(events.values())
        event = last_event(await self._finish(output, writer, turn), writer.number())
        yield await output.reservation.off_loop(turn.size + writer.size, named_event, event)

    async def _finish(self, output: RequestOutput, writer: TranscriptWriter, turn: TurnInput) -> Json:
        """It is stored before the client hears of its end, so that the next request finds it."""
        opening, key = writer.opening, output.reservation.key

        def end() -> tuple[Json, dict[str, bytes]]:
            ending = writer.ending(output)
            if not opening["store"]:
                return ending, {}
            return ending, opening_fields(key.tenant, opening) | ending_fields(ending)

        ending, fields = await output.reservation.off_loop(turn.size + writer.size, end)
        try:
            if fields:
                await self._store.save(opening["id"], key.tenant, turn.items, fields)
        except (StoreFull, MeshError) as error:
            with structlog.contextvars.bound_contextvars(key=key.name, model=output.model.name):
                self._store_faults[key].failed(error)
            warnings = [*thaw(opening.get("warnings", ())), f"The response was not stored: {error}."]
            ending |= {"store": False, "warnings": warnings}
        return opening | ending

    async def _retrieve(self, request: web.Request) -> web.StreamResponse:
        stream = _query(request, "stream", "true|false|1|0", "false", "true or false") in ("true", "1")
        after = int(_query(request, "starting_after", "-1|[0-9]{1,10}", "-1", "a sequence number"))
        with self._reading(request) as reservation:
            name = request.match_info["id"]
            state = self._found(name, await self._background.revive(name, reservation.key))
            if not stream:
                return await self._send_stored(request, reservation, name)
            _need_background(state, "streamed again")
            opening = (await self._store.response(name, reservation))[0]
            return await self._follow(request, reservation, opening, after)

    async def _follow(
        self, request: web.Request, reservation: Reservation, opening: Json, after: int
    ) -> web.StreamResponse:
        reader = EventReader(self._store, self._background, reservation, opening, after)
        return await stream_events(
            request,
            opening["id"],
            reader,
            keep_alive=reader.keep_alive,
            failed=lambda error: named_event(error_event(error, reader.last)),
        )

    async def _cancel(self, request: web.Request) -> web.StreamResponse:
        with self._reading(request) as reservation:
            name, tenant = request.match_info["id"], reservation.key.tenant
            _need_background(self._found(name, await self._store.state(name, tenant)), "cancelled")
            await self._store.cut_short(name, tenant, {"status": "cancelled"})
            self._background.stop(name)
            return await self._send_stored(request, reservation, name)

    async def _delete(self, request: web.Request) -> web.Response:
        with self._reading(request) as reservation:
            name = request.match_info["id"]
            self._found(name, await self._store.state(name, reservation.key.tenant))
            await self._store.delete(name)
            self._background.stop(name)
            return json_response({"id": name, "object": "response", "deleted": True})

    async def _input_items(self, request: web.Request) -> web.StreamResponse:
        order = _query(request, "order", "asc|desc", "desc", "asc or desc")
        limit = _query(request, "limit", f"[1-9][0-9]?|{MAX_PAGE}", str(DEFAULT_PAGE), f"1 to {MAX_PAGE}")
        with self._reading(request) as reservation:
            name = request.match_info["id"]
            self._found(name, await self._store.state(name, reservation.key.tenant))
            if not (items := await self._store.input(name, reservation)):
                raise self._store.missing("Response", name)
            page = partial(_page, items.earlier, order, request.query.get("after"), int(limit))
            return await deliver(request, await reservation.off_loop(len(items.earlier), page), paid=True)

    async def _send_stored(
        self, request: web.Request, reservation: Reservation, name: str
    ) -> web.StreamResponse:
        opening, ending = await self._store.response(name, reservation)
        return await _send(request, reservation, reservation.held["bytes"], opening | ending)

    def _found(self, name: str, state: ResponseState | None) -> ResponseState:
        if state is None:
            raise self._store.missing("Response", name)
        return state

    def _reading(self, request: web.Request) -> AbstractContextManager[Reservation]:
        """Polling and cancelling cost a key none of its rates."""
        return self._queue.occupy(request[KEY], self._readers, requests=1)


async def _stream(
    request: web.Request, writer: TranscriptWriter, events: AsyncIterator[bytes]
) -> web.StreamResponse:
    opening = writer.opening

    def failed(error: ApiError) -> bytes:
        said = named_event(error_event(error, writer.number()))
        return said + named_event(last_event(opening | failure(error) | {"store": False}, writer.number()))

    def keep_alive() -> bytes:
        return named_event(lifecycle("in_progress", opening, writer.number()))

    return await stream_events(request, opening["id"], events, keep_alive=keep_alive, failed=failed)


async def _begin_and_fail(writer: TranscriptWriter, error: ApiError) -> AsyncIterator[bytes]:
    yield b"".join(writer.first_events().values())
    raise error


async def _send(
    request: web.Request, reservation: Reservation, size: int, response: Json
) -> web.StreamResponse:
    """While the reservation is held, so that a reader who stalls is charged for the reply."""
    reply = await reservation.off_loop(size, json_response, response)
    reply.headers["X-Request-Id"] = response["id"]
    return await deliver(request, reply, paid=True)


def _page(lines: bytes, order: str, after: str | None, limit: int) -> web.Response:
    items = from_lines(lines)[:: 1 if order == "asc" else -1]
    if after:
        ids = [item["id"] for item in items]
        if after not in ids:
            raise ApiError(f"`after` is {quote(after)}, which is not one of the items.", param="after")
        items = items[ids.index(after) + 1 :]
    page = items[:limit]
    ends = {"first_id": page[0]["id"] if page else "", "last_id": page[-1]["id"] if page else ""}
    return json_response({"object": "list", "data": page, "has_more": len(items) > limit, **ends})


def _need_background(state: ResponseState, action: str) -> None:
    if not state.background:
        raise ApiError(f"Only a response that was created with `background` can be {action}.")


def _query(request: web.Request, name: str, pattern: str, default: str, expected: str) -> str:
    value = request.query.get(name, default)
    if not re.fullmatch(pattern, value.lower()):
        raise ApiError(f"`{name}` must be {expected}; got {quote(value)}.", param=name)
    return value.lower()
