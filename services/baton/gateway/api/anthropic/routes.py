"""Anthropic's routes. A stream opens once the mesh has taken the request; a later failure is an event."""

from dataclasses import dataclass
from typing import cast

from aiohttp import web

from baton.gateway.access.admission import AdmissionQueue
from baton.gateway.api.anthropic.errors import error_body
from baton.gateway.api.anthropic.replies import message_events, whole_message
from baton.gateway.api.anthropic.requests import CountBody, MessagesBody
from baton.gateway.api.common.hosted_tools import skip_warnings
from baton.gateway.http.error_log import warn_of_hosted_tools
from baton.gateway.http.events import named_event, stream_events
from baton.gateway.http.reply_body import json_response
from baton.gateway.http.request_body import KEY, read_body
from baton.gateway.limits import count_of
from baton.gateway.request import Conversation, ReplyStamp, Request
from baton.gateway.run.engine import Engine

PING = named_event({"type": "ping"})


@dataclass(frozen=True)
class AnthropicRoutes:
    engine: Engine
    queue: AdmissionQueue

    def table(self) -> list[web.RouteDef]:
        return [web.post("/v1/messages", self._messages), web.post("/v1/messages/count_tokens", self._count)]

    async def _messages(self, request: web.Request) -> web.StreamResponse:
        async with self.queue.admit(request[KEY]) as reservation:
            body = await read_body(request, MessagesBody, reservation)
            model = self.engine.catalog.resolve(body.model)
            asked, skipped = await reservation.process(_translate, body)
            warn_of_hosted_tools(skipped, reservation.key)
            stamp = ReplyStamp.new("msg_", body.model or model, warnings=skip_warnings(skipped))
            headers = {"Request-Id": stamp.id}
            async with self.engine.start(model, stamp, asked, reservation) as output:
                if body.stream:
                    return await stream_events(
                        request,
                        stamp.id,
                        (b"".join(map(named_event, events)) async for events in message_events(output)),
                        keep_alive=lambda: PING,
                        failed=lambda error: named_event(error_body(error)),
                        headers=headers,
                    )
                [reply] = await output.collect()
        response = json_response(whole_message(output, reply))
        response.headers.update(headers | {"X-Request-Id": stamp.id})
        return response

    async def _count(self, request: web.Request) -> web.Response:
        async with self.queue.admit(request[KEY]) as reservation:
            body = await read_body(request, CountBody, reservation)
            model = await self.engine.catalog.model(self.engine.catalog.resolve(body.model))
            asked = await reservation.process(body.to_request)
            tokens = await self.engine.encode(model, asked, reservation, model.context)
        return json_response({"input_tokens": count_of(tokens)})


def _translate(body: MessagesBody) -> tuple[Request, list[str]]:
    """The request, and the types of the tools that it skips."""
    asked = body.to_request()
    body.refuse_hosted(cast(Conversation, asked.prompts[0]).tools)
    return asked, body.skipped_tools()
