"""`/tokenize` and `/detokenize`, in vLLM's shapes. They need no worker."""

from dataclasses import dataclass

from aiohttp import web
from pydantic import Field

from baton.gateway.access.admission import AdmissionQueue
from baton.gateway.api.common.fields import Route
from baton.gateway.api.common.route_body import ModelName, RouteBody
from baton.gateway.api.openai.requests import ChatPrompt, Messages
from baton.gateway.chat.model import ServedModel
from baton.gateway.chat.prompts.encoding import check_ids
from baton.gateway.errors import ApiError
from baton.gateway.http.reply_body import json_response
from baton.gateway.http.request_body import KEY, read_body
from baton.gateway.images.reader import ImageReader
from baton.gateway.limits import MAX_COUNTED_TOKENS
from baton.gateway.request import Conversation, RawText, Request
from baton.gateway.run.catalog import ModelCatalog
from baton.gateway.run.images import RequestImages


class TokenizeBody(RouteBody, ChatPrompt):
    route = Route.TOKENIZE

    model: ModelName | None = None
    prompt: str | None = None
    add_special_tokens: bool = True
    messages: Messages | None = None
    return_token_strs: bool = False

    def to_prompt(self) -> Conversation | RawText:
        if self.prompt is not None and self.messages is None:
            return RawText(self.prompt, self.add_special_tokens)
        if self.messages is not None and self.prompt is None:
            return self.conversation(self.messages)
        raise ApiError("Give either `prompt` or `messages`.", param="prompt")


class DetokenizeBody(RouteBody):
    route = Route.DETOKENIZE

    model: ModelName | None = None
    tokens: list[int] = Field(max_length=MAX_COUNTED_TOKENS, fail_fast=True)
    skip_special_tokens: bool = False


@dataclass(frozen=True)
class TokenizeRoutes:
    catalog: ModelCatalog
    queue: AdmissionQueue
    images: ImageReader

    def table(self) -> list[web.RouteDef]:
        return [web.post("/tokenize", self._tokenize), web.post("/detokenize", self._detokenize)]

    async def _tokenize(self, request: web.Request) -> web.Response:
        async with self.queue.admit(request[KEY]) as reservation:
            body = await read_body(request, TokenizeBody, reservation)
            model = await self._model(body.model)
            context = self.catalog.context(model)
            asked = Request((await reservation.process(body.to_prompt),), asked_as=body.model)
            images = RequestImages.of(self.images, self.catalog, model, asked, reservation)
            tokens = await images.encode(asked, context, MAX_COUNTED_TOKENS)
            size = reservation.held["bytes"] + len(tokens or ())  # a small file can be many tokens
            return await reservation.off_loop(size, _listed, body, model, tokens, context)

    async def _detokenize(self, request: web.Request) -> web.Response:
        async with self.queue.admit(request[KEY]) as reservation:
            body = await read_body(request, DetokenizeBody, reservation)
            model = await self._model(body.model)
            check_ids(model, body.tokens, "tokens")
            skipped = model.vocabulary.special_ids if body.skip_special_tokens else ()
            kept = (token for token in body.tokens if token not in skipped)
            text = await reservation.process(lambda: model.vocabulary.decode(list(kept)))
            return json_response({"prompt": text})

    async def _model(self, asked: str | None) -> ServedModel:
        return await self.catalog.model(self.catalog.resolve(asked))


def _listed(
    body: TokenizeBody, model: ServedModel, tokens: tuple[int, ...] | None, context: int
) -> web.Response:
    if tokens is None or len(tokens) > MAX_COUNTED_TOKENS:
        raise ApiError(f"The text is over the limit of {MAX_COUNTED_TOKENS} tokens. Send it in parts.")
    pieces = list(map(model.vocabulary.piece, tokens)) if body.return_token_strs else None
    return json_response(
        {"count": len(tokens), "max_model_len": context, "tokens": tokens, "token_strs": pieces}
    )
