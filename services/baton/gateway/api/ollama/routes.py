"""Ollama's routes that generate. A stream opens once the mesh has the request; a later failure is a line."""

import time
from dataclasses import dataclass
from functools import partial

from aiohttp import web

from baton.gateway.access.admission import AdmissionQueue, Reservation
from baton.gateway.api.ollama.errors import resolve
from baton.gateway.api.ollama.lines import stream_lines
from baton.gateway.api.ollama.replies import ContinuableReply, GenerateReply, OllamaChatReply, OllamaReply
from baton.gateway.api.ollama.requests import GenerateBody, OllamaChatBody, PromptedBody
from baton.gateway.http.reply_body import json_response, send_json
from baton.gateway.http.request_body import KEY, read_body
from baton.gateway.request import ReplyStamp
from baton.gateway.run.engine import Engine


@dataclass(frozen=True)
class OllamaRoutes:
    engine: Engine
    queue: AdmissionQueue

    def table(self) -> list[web.RouteDef]:
        return [
            web.post("/api/chat", partial(self._generate, OllamaChatBody)),
            web.post("/api/generate", partial(self._generate, GenerateBody)),
        ]

    async def _generate(
        self, schema: type[OllamaChatBody | GenerateBody], request: web.Request
    ) -> web.StreamResponse:
        began = time.monotonic()
        async with self.queue.admit(request[KEY]) as reservation:
            body = await read_body(request, schema, reservation)
            model = resolve(self.engine.catalog, body.model)
            stamp = ReplyStamp.new("ollama-", body.model or model)
            reply = _shape(body)(stamp.model, began)
            if body.is_empty:
                return json_response(reply.idle(await self._load_or_unload(model, body, reservation)))
            asked = await reservation.process(body.to_request)
            async with self.engine.start(model, stamp, asked, reservation) as output:
                if body.stream:
                    return await stream_lines(request, stamp.id, reply.lines(output), reply.empty)
                [choice] = await output.collect()
            return await send_json(request, reply.whole(output, choice), {"X-Request-Id": stamp.id})

    async def _load_or_unload(self, model: str, body: PromptedBody, reservation: Reservation) -> str:
        if body.keep_alive == 0:
            await self.engine.catalog.unload(model)
            return "unload"
        reservation.join(reservation.key.choose_tier(body.speed))
        async with self.engine.catalog.using(model, body.keep_alive):
            self.engine.catalog.check_offered(model)
            return "load"


def _shape(body: OllamaChatBody | GenerateBody) -> type[OllamaReply]:
    if isinstance(body, OllamaChatBody):
        return OllamaChatReply
    return ContinuableReply if body.is_templated else GenerateReply
