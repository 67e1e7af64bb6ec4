"""`GET /openapi.json`. Request bodies are the JSON schemas of the models that parse them."""

import re
from dataclasses import dataclass
from functools import cache
from importlib.metadata import version
from typing import Any, Literal

from aiohttp import web
from pydantic import BaseModel, Field
from pydantic.json_schema import GenerateJsonSchema, models_json_schema

from baton.gateway.api.anthropic.requests import CountBody, MessagesBody
from baton.gateway.api.batches.bodies import BatchBody
from baton.gateway.api.batches.uploads import FORM, LEAST_SECONDS, MOST_SECONDS
from baton.gateway.api.embeddings.requests import EmbeddingsBody, RerankBody
from baton.gateway.api.embeddings.routes import RERANK_PATHS
from baton.gateway.api.ollama.embed import OllamaEmbedBody, OllamaEmbeddingsBody
from baton.gateway.api.ollama.errors import speaks_ollama
from baton.gateway.api.ollama.library import PullBody
from baton.gateway.api.ollama.lines import LINES
from baton.gateway.api.ollama.models import NamingBody
from baton.gateway.api.ollama.requests import GenerateBody, OllamaChatBody
from baton.gateway.api.openai.requests import ChatBody, CompletionBody
from baton.gateway.api.responses.requests import ResponseBody
from baton.gateway.api.tokenize import DetokenizeBody, TokenizeBody
from baton.gateway.api.usage.query import FILTERS as USAGE_FILTERS

PATH = "/openapi.json"
JSON, EVENTS = "application/json", "text/event-stream"
BOUNDS = {"ge": "minimum", "le": "maximum", "gt": "exclusiveMinimum", "lt": "exclusiveMaximum"}
EITHER = (JSON, EVENTS)  # as `stream` says


class Problem(BaseModel):
    message: str
    type: str
    param: str | None = None
    code: str | None = None


class Failure(BaseModel):
    """Anthropic's routes add `"type": "error"` beside `error`, and give no `param` or `code`."""

    error: Problem


class OllamaFailure(BaseModel):
    error: str


class FileForm(BaseModel):
    purpose: Literal["batch"]
    file: bytes
    anchor: Literal["created_at"] | None = Field(None, alias="expires_after[anchor]")
    seconds: int | None = Field(None, alias="expires_after[seconds]", ge=LEAST_SECONDS, le=MOST_SECONDS)


@dataclass(frozen=True)
class Operation:
    summary: str
    body: type[BaseModel] | None = None
    replies: tuple[str, ...] = (JSON,)  # media types; none for a WebSocket
    options: tuple[tuple[str, str], ...] = ()  # optional parameters: "query" or "header", and the name
    needs_key: bool = True
    description: str = ""


VISION = "`vision` says whether a model reads images. It is null until that is known."
IMAGE_PLACES: dict[type[BaseModel] | None, str] = {
    body: f"A model whose `vision` is true in `/v1/models` reads the images in {place}."
    for bodies, place in (
        ((ChatBody, TokenizeBody), "`image_url` parts"),
        ((MessagesBody, CountBody), "`image` blocks"),
        ((ResponseBody,), "`input_image` parts"),
        ((OllamaChatBody, GenerateBody), "`images`"),
    )
    for body in bodies
}
RESUMABLE = (("header", "X-Baton-Resumable"),)
PAGED = (("query", "order"), ("query", "limit"), ("query", "after"))
OPERATIONS = {
    "POST /v1/chat/completions": Operation("OpenAI's chat completion", ChatBody, EITHER, RESUMABLE),
    "POST /v1/completions": Operation("OpenAI's text completion", CompletionBody, EITHER, RESUMABLE),
    "GET /v1/streams/{id}": Operation("Resume a stream", None, (EVENTS,), (("header", "Last-Event-ID"),)),
    "GET /v1/chat/live": Operation("A WebSocket for chat, with prefill while typing", None, ()),
    "POST /v1/messages": Operation("Anthropic's message", MessagesBody, EITHER),
    "POST /v1/messages/count_tokens": Operation("Count a message's input tokens", CountBody),
    "POST /v1/responses": Operation("OpenAI's response", ResponseBody, EITHER),
    "POST /v1/responses/input_tokens": Operation("Count a response's input tokens", ResponseBody),
    "GET /v1/responses/{id}": Operation(
        "Read or follow a stored response", None, EITHER, (("query", "stream"), ("query", "starting_after"))
    ),
    "DELETE /v1/responses/{id}": Operation("Delete a stored response"),
    "POST /v1/responses/{id}/cancel": Operation("Cancel a background response"),
    "GET /v1/responses/{id}/input_items": Operation("List a response's input", options=PAGED),
    "POST /v1/files": Operation("Upload a batch's input", FileForm),
    "GET /v1/files": Operation("List this key's files", options=(*PAGED, ("query", "purpose"))),
    "GET /v1/files/{id}": Operation("Describe a file"),
    "DELETE /v1/files/{id}": Operation("Delete a file"),
    "GET /v1/files/{id}/content": Operation("Download a file", None, ("application/octet-stream",)),
    "POST /v1/batches": Operation("Run a file of requests in the flex tier", BatchBody),
    "GET /v1/batches": Operation("List this key's batches", options=PAGED),
    "GET /v1/batches/{id}": Operation("Describe a batch"),
    "POST /v1/batches/{id}/cancel": Operation("Cancel a batch, and keep its finished lines"),
    "POST /v1/embeddings": Operation("OpenAI's embeddings", EmbeddingsBody),
    **{f"POST {path}": Operation("Rank documents against a query", RerankBody) for path in RERANK_PATHS},
    "GET /v1/models": Operation("List the models", description=VISION),
    "GET /v1/models/{name}": Operation("Describe a model", description=VISION),
    "POST /tokenize": Operation("Text or messages to tokens", TokenizeBody),
    "POST /detokenize": Operation("Tokens to text", DetokenizeBody),
    "POST /api/chat": Operation("Ollama's chat", OllamaChatBody, (LINES, JSON)),
    "POST /api/generate": Operation("Ollama's completion", GenerateBody, (LINES, JSON)),
    "POST /api/embed": Operation("Ollama's embeddings", OllamaEmbedBody),
    "POST /api/embeddings": Operation("Ollama's older embedding, of one text", OllamaEmbeddingsBody),
    "GET /api/tags": Operation("List the models, as Ollama does"),
    "GET /api/ps": Operation("List the models that are loaded"),
    "POST /api/show": Operation("Describe a model, as Ollama does", NamingBody),
    "GET /api/version": Operation("The release of Ollama whose API this is"),
    "POST /api/pull": Operation("Download a model, with --allow-pull", PullBody, (LINES, JSON)),
    "DELETE /api/delete": Operation("Delete a model, with --allow-pull", NamingBody),
    "GET /v1/usage": Operation(
        "Requests and tokens by key, model and day", options=tuple(("query", name) for name in USAGE_FILTERS)
    ),
    "GET /v1/mesh": Operation("The pipelines and their services"),
    "GET /metrics": Operation("Prometheus metrics, for an admin key", None, ("text/plain",)),
    "GET /health": Operation("Whether a pipeline can generate", needs_key=False),
    "GET /health/live": Operation("Whether the gateway runs", needs_key=False),
    "GET /": Operation("The playground", None, ("text/html",), needs_key=False),
    f"GET {PATH}": Operation("This document", needs_key=False),
}


class _Schemas(GenerateJsonSchema):
    def generate_inner(self, schema: Any) -> dict[str, Any]:
        """A bound that follows a validator, as on `Integer`, would keep pydantic's name for it."""
        found = super().generate_inner(schema)
        for name in BOUNDS.keys() & found.keys():
            found[BOUNDS[name]] = found.pop(name)
        return found


async def serve(request: web.Request) -> web.Response:
    return web.json_response(document())  # not orjson, since a seed's bound is over 64 bits


@cache
def document() -> dict[str, Any]:
    bodies = (each.body for each in OPERATIONS.values() if each.body)
    models: list[type[BaseModel]] = [Failure, OllamaFailure, *bodies]
    found, schemas = models_json_schema(
        [(model, "validation") for model in models],
        ref_template="#/components/schemas/{model}",
        schema_generator=_Schemas,
    )
    contents = {
        model: {FORM if model is FileForm else JSON: {"schema": found[model, "validation"]}}
        for model in models
    }
    paths: dict[str, dict[str, Any]] = {}
    for route, operation in OPERATIONS.items():
        method, path = route.lower().split()
        paths.setdefault(path, {})[method] = _describe(operation, path, contents)
    return {
        "openapi": "3.1.0",
        "info": {"title": "Baton", "version": version("baton")},
        "paths": paths,
        "security": [{"bearer": []}, {"header": []}],
        "components": {
            "schemas": schemas["$defs"],
            "securitySchemes": {
                "bearer": {"type": "http", "scheme": "bearer"},
                "header": {"type": "apiKey", "in": "header", "name": "x-api-key"},
            },
        },
    }


def _describe(operation: Operation, path: str, contents: dict[type[BaseModel], Any]) -> dict[str, Any]:
    parameters = [*(("path", name) for name in re.findall(r"{(\w+)}", path)), *operation.options]
    media = {kind: {"schema": {"type": "object" if kind == JSON else "string"}} for kind in operation.replies}
    success = {"200": {"description": "The reply", "content": media}}
    failure = OllamaFailure if speaks_ollama(path) else Failure
    described = {
        "summary": operation.summary,
        "parameters": [
            {"name": name, "in": where, "required": where == "path", "schema": {"type": "string"}}
            for where, name in parameters
        ],
        "responses": {
            **(success if media else {"101": {"description": "The socket is open"}}),
            "default": {"description": "A refusal or a failure", "content": contents[failure]},
        },
    }
    if note := operation.description or IMAGE_PLACES.get(operation.body):
        described["description"] = note
    if operation.body:
        described["requestBody"] = {"required": True, "content": contents[operation.body]}
    return described if operation.needs_key else described | {"security": []}
