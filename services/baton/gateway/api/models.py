"""`/v1/models`, which OpenAI and Anthropic both have. The request's dialect decides the reply's shape."""

from datetime import UTC, datetime

from aiohttp import web

from baton.gateway.api.anthropic.errors import speaks_anthropic
from baton.gateway.http.reply_body import json_response
from baton.gateway.json_body import Json
from baton.gateway.run.catalog import ModelCatalog


class ModelRoutes:
    def __init__(self, catalog: ModelCatalog) -> None:
        self._catalog = catalog
        self._started = datetime.now(UTC)

    def table(self) -> list[web.RouteDef]:
        return [web.get("/v1/models", self._list), web.get("/v1/models/{name:.+}", self._describe)]

    async def _list(self, request: web.Request) -> web.Response:
        await self._catalog.refresh()
        names = self._catalog.listed()
        cards = [self._card(request, name) for name in names]
        if not speaks_anthropic(request.path, request.headers):
            return json_response({"object": "list", "data": cards})
        first, last = (names[0], names[-1]) if names else (None, None)
        return json_response({"data": cards, "has_more": False, "first_id": first, "last_id": last})

    async def _describe(self, request: web.Request) -> web.Response:
        await self._catalog.refresh()
        return json_response(self._card(request, request.match_info["name"]))

    def _card(self, request: web.Request, name: str) -> Json:
        model = self._catalog.resolve(name)
        facts = self._catalog.facts(model)
        if speaks_anthropic(request.path, request.headers):
            return {
                "id": name,
                "type": "model",
                "display_name": model,
                "created_at": self._started.strftime("%Y-%m-%dT%H:%M:%SZ"),
                "lifecycle": "active",
                "max_input_tokens": facts.context,
                "max_tokens": facts.context,
                "vision": facts.vision,
            }
        return {
            "id": name,
            "object": "model",
            "created": int(self._started.timestamp()),
            "owned_by": "baton",
            "root": model,  # which an alias stands for
            "task": facts.task,
            "vision": facts.vision,
            "max_model_len": facts.context,
            "quant": facts.quant,
            "kv_quant": facts.kv_quant,
            "sparse_attention": facts.sparse_budget,
        }
