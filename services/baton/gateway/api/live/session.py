"""A live socket, from its opening to its close. It runs one reply at a time, and drafts beside it.

A submit is a request like any other, and ends in exactly one `done` or `error`.
"""

import asyncio
import time
from collections.abc import Coroutine
from contextlib import closing, suppress
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, Literal

import orjson
from aiohttp import WebSocketError, WSCloseCode, WSMsgType, web

from baton.gateway.access.active_requests import ActiveRequests
from baton.gateway.access.admission import AdmissionQueue, Reservation
from baton.gateway.access.keys import TokenBucket, revocation
from baton.gateway.access.log_entry import own_entry
from baton.gateway.api.live import handshake
from baton.gateway.api.live.meter import SocketMeter
from baton.gateway.api.live.prefill import TypingPrefiller, bind_model
from baton.gateway.api.openai.generate import chunks, start
from baton.gateway.api.openai.replies import ChatReply, error_body
from baton.gateway.api.openai.requests import ChatBody
from baton.gateway.errors import ApiError
from baton.gateway.http import events
from baton.gateway.http.cross_site import CrossSiteGuard
from baton.gateway.http.error_log import report
from baton.gateway.http.reply_body import WRITE_BYTES, unless_stalled
from baton.gateway.http.request_body import KEY, MAX_BODY_BYTES, BodyText
from baton.gateway.json_body import Json, JsonBody, validate
from baton.gateway.run.engine import Engine, RequestOutput
from baton.host.tasks import cancel

PING_SECONDS = 30.0  # of silence; the pong may take half as long
IDLE_SECONDS = 900.0
CLOSING_SECONDS = 1.0
# A socket that sends more than this is read more slowly.
MESSAGES_A_MINUTE = 6000
BYTES_A_MINUTE = 2**29

DONE = {"type": "done"}
PONG = {"type": "pong"}  # a page cannot send the protocol's own pings

Socket = web.WebSocketResponse[Literal[False]]
CloseReason = tuple[WSCloseCode, str]


class LiveMessage(JsonBody):
    type: Literal["draft", "submit", "cancel", "ping"]
    request: Any = None  # validated in its turn, which a draft may never get


@dataclass(frozen=True)
class LiveRoute:
    engine: Engine
    queue: AdmissionQueue
    active: ActiveRequests
    guard: CrossSiteGuard

    def table(self) -> list[web.RouteDef]:
        return [web.get(handshake.PATH, self._open, allow_head=False)]

    async def _open(self, request: web.Request) -> web.StreamResponse:
        self.guard.check_origin(request)  # with keys too, since CORS does not cover sockets
        handshake.check_protocols(request)
        socket: Socket = web.WebSocketResponse(
            protocols=[handshake.PROTOCOL],
            heartbeat=PING_SECONDS,
            timeout=CLOSING_SECONDS,
            max_msg_size=MAX_BODY_BYTES + 1,
            writer_limit=WRITE_BYTES,
            compress=False,
            decode_text=False,
        )
        queue, transport = self.queue, request.transport
        if not (transport and socket.can_prepare(request)):
            raise ApiError(f"{handshake.PATH} is a WebSocket. For plain HTTP, use /v1/chat/completions.")
        with queue.occupy(request[KEY], queue.sockets, requests=1), suppress(ConnectionError):
            await socket.prepare(request)
            with queue.occupy(request[KEY], queue.arrivals) as reservation:
                meter = SocketMeter(transport, reservation)
                with closing(meter):
                    code, reason = await LiveSession(self, request, socket, reservation, meter).run()
            await socket.close(code=code, message=reason.encode(), drain=False)
            if transport.get_write_buffer_size():  # closing would wait for ever on a peer that reads nothing
                transport.abort()
        return socket


@dataclass(eq=False)
class LiveSession:
    route: LiveRoute
    request: web.Request
    socket: Socket
    reservation: Reservation  # of the message that is arriving
    meter: SocketMeter

    def __post_init__(self) -> None:
        route, refuse = self.route, partial(self._refuse, draft=True)
        self._drafts = TypingPrefiller(route.engine, route.queue, self.reservation.key, refuse, self._spawn)
        self._reply: asyncio.Task[None] | None = None  # until it has no more to send than its ending
        self._tasks: set[asyncio.Task[Any]] = set()
        self._last_active = time.monotonic()

    async def run(self) -> CloseReason:
        ends = (self._read, self._idle, self._drain, self._overflow, self._revoked)
        endings = [asyncio.create_task(end()) for end in ends]
        try:
            done, _ = await asyncio.wait(endings, return_when=asyncio.FIRST_COMPLETED)
            return done.pop().result()
        finally:
            await asyncio.shield(self._stop(endings))  # a hang-up may cancel this at any point

    def _spawn(self, work: Coroutine[Any, Any, None]) -> asyncio.Task[None]:
        task = asyncio.create_task(work)
        task.add_done_callback(partial(events.hang_up_if_failed, self.request))
        return task

    async def _stop(self, endings: list[asyncio.Task[CloseReason]]) -> None:
        await cancel(*endings, *self._tasks)
        await self._drafts.stop()

    async def _idle(self) -> CloseReason:
        while (quiet := 0 if self._reply else time.monotonic() - self._last_active) < IDLE_SECONDS:
            await asyncio.sleep(IDLE_SECONDS - quiet)
        return WSCloseCode.OK, f"The socket was idle for {IDLE_SECONDS:g} s."

    async def _drain(self) -> CloseReason:
        await self.route.active.draining.wait()
        while self._tasks:
            await asyncio.wait(self._tasks)
        return WSCloseCode.GOING_AWAY, "The server is shutting down."

    async def _overflow(self) -> CloseReason:
        await self.meter.overflow.wait()
        reason = "The server is busy: too many large messages are arriving."
        report(ApiError(reason, status=429, code="queue_full"), self.reservation.key)
        return WSCloseCode.TRY_AGAIN_LATER, reason

    async def _revoked(self) -> CloseReason:
        await self.reservation.key.revoked.wait()
        await cancel(*self._tasks)
        await self._refuse(refusal := revocation())
        return WSCloseCode.POLICY_VIOLATION, refusal.message

    async def _read(self) -> CloseReason:
        messages, volume = TokenBucket(MESSAGES_A_MINUTE), TokenBucket(BYTES_A_MINUTE)
        with suppress(ConnectionError):
            while (frame := await self.socket.receive()).type in (WSMsgType.TEXT, WSMsgType.BINARY):
                self._last_active = now = time.monotonic()
                messages.spend(1, now)
                volume.spend(len(frame.data), now)
                try:
                    await self._take(frame.data)
                except Exception as failure:
                    await self._refuse(failure)
                del frame  # or an idle socket would keep its last message
                await asyncio.sleep(max(messages.wait(now), volume.wait(now)))
            if isinstance(frame.data, WebSocketError):  # aiohttp has closed the socket
                report(_bad_frame(frame.data), self.reservation.key)
        return WSCloseCode.OK, ""

    async def _take(self, data: bytes) -> None:
        try:
            message, parsed_size = await self.reservation.off_loop(len(data), _parse, data)
        finally:
            self.meter.release(len(data))
        if message.type == "draft":
            self._drafts.offer(message.request, len(data), parsed_size)
        elif message.type == "ping":
            await self._end(PONG)
        elif message.type == "submit":
            self.route.active.check_open()
            if self._reply:
                raise ApiError(
                    "A reply is running on this socket. Wait for its end, or cancel it.",
                    status=409,
                    code="reply_in_progress",
                )
            await self._drafts.stop()
            self._reply = self._spawn(self._answer(message.request, len(data), parsed_size))
            self._tasks.add(self._reply)
            self._reply.add_done_callback(self._tasks.discard)
        else:
            await self._drafts.stop()
            if reply := self._reply:
                self._reply = None
                await cancel(reply)
                await self._end(DONE)

    async def _answer(self, value: object, size: int, parsed_size: int) -> None:
        ending: Json = DONE
        bind_model(value)
        with own_entry("SUBMIT", self.reservation.key):
            try:
                async with self.route.queue.admit(self.reservation.key) as reservation:
                    reservation.hold(bytes=size)
                    reservation.keep(parsed_size)
                    body = await reservation.off_loop(size, validate, value, ChatBody)
                    async with start(self.route.engine, body, ChatReply, reservation) as output:
                        await self._stream(output)
            except ConnectionError:
                pass  # the reader sees it too, and ends the session
            except Exception as failure:
                error = report(failure, self.reservation.key)
                if error.status == 503 and self.route.active.draining.is_set():
                    error = replace(error, code="shutting_down")  # the next gateway may serve it
                ending = _error(error)
        self._reply, self._last_active = None, time.monotonic()
        await self._end(ending)

    async def _stream(self, output: RequestOutput) -> None:
        reply, sent = ChatReply(output), time.monotonic()

        async def keep_alive() -> None:
            nonlocal sent
            while True:
                await asyncio.sleep(sent + events.KEEP_ALIVE_SECONDS - time.monotonic())
                if time.monotonic() >= sent + events.KEEP_ALIVE_SECONDS:
                    sent = time.monotonic()
                    await self._end(reply.keep_alive())

        watcher = self._spawn(keep_alive())
        try:
            async for batch in chunks(output, reply):
                for _, chunk in batch:
                    await self._send(chunk)
                sent = time.monotonic()
        finally:
            watcher.cancel()

    async def _refuse(self, failure: Exception, *, draft: bool = False) -> None:
        await self._end(_error(report(failure, self.reservation.key)) | ({"draft": True} if draft else {}))

    async def _end(self, message: Json) -> None:
        with suppress(ConnectionError):
            await self._send(message)

    async def _send(self, message: Json) -> None:
        async with unless_stalled(self.request):
            await self.socket.send_frame(orjson.dumps(message), WSMsgType.TEXT)


def _parse(data: bytes) -> tuple[LiveMessage, int]:
    """The message, and at most how many bytes it takes in memory."""
    text = BodyText(data)
    return validate(text.parse(), LiveMessage), text.parsed_size


def _bad_frame(error: WebSocketError) -> ApiError:
    if error.code == WSCloseCode.MESSAGE_TOO_BIG:
        message = f"A message is over the limit of {MAX_BODY_BYTES // 2**20} MiB."
        return ApiError(message, status=413, code="request_too_large")
    return ApiError("A frame is malformed.", code="invalid_frame")


def _error(error: ApiError) -> Json:
    wait = {"retry_after": error.retry_after} if error.status in (429, 503) else {}
    return {"type": "error", "error": error_body(error)["error"] | {"status": error.status} | wait}
