"""An error as a reply in its dialect's shape, and words for the errors that aiohttp raises."""

import re
from collections.abc import Container

from aiohttp import web

from baton.gateway.api import openapi
from baton.gateway.api.anthropic import errors as anthropic
from baton.gateway.api.ollama import errors as ollama
from baton.gateway.api.openai.replies import error_body
from baton.gateway.errors import ApiError, quote
from baton.gateway.http.reply_body import json_response

LOOK_ALIKES = ("/v1/responses/compact",)  # routes of OpenAI's that Baton lacks, but that fit a pattern here


def error_reply(error: ApiError, path: str, headers: Container[str]) -> web.Response:
    shape = anthropic.error_body if anthropic.speaks_anthropic(path, headers) else error_body
    body = ollama.error_body(error) if ollama.speaks_ollama(path) else shape(error)
    response = json_response(body, error.status)
    if error.status == 401:
        response.headers["WWW-Authenticate"] = "Bearer"
    elif error.status in (429, 503):
        response.headers["Retry-After"] = str(error.retry_after)
    elif error.status == 408:
        response.force_close()
    return response


def explained(request: web.Request, failure: web.HTTPException) -> ApiError:
    if isinstance(failure, web.HTTPMethodNotAllowed) and request.path not in LOOK_ALIKES:
        allowed = ", ".join(sorted(failure.allowed_methods))
        message = f"{quote(request.path)} takes {allowed}, not {request.method}."
        return ApiError(message, status=405, code="method_not_allowed")
    if failure.status in (404, 405):
        return ApiError(_no_route(request), status=404, code="not_found")
    return ApiError(f"{failure.reason}.", status=failure.status)


def _no_route(request: web.Request) -> str:
    """The base URL is blamed only where another one would have reached a route."""
    path, routes = request.path, {resource.canonical for resource in request.app.router.resources()}
    said = f"There is no route {quote(path)}"
    if (tidy := re.sub("/+", "/", path).rstrip("/")) in routes:
        return f"{said}. Did you mean {quote(tidy)}?"
    if (meant := "/api/" + tidy.rpartition("/api/")[2]) in routes:
        return f"{said}. Did you mean {quote(meant)}? An Ollama client's host has no path."
    if tidy.startswith(ollama.LACKING):
        return f"{said}: Baton does not make, copy or upload models. {ollama.INSTEAD}"
    if (meant := "/v1/" + tidy.rpartition("/v1/")[2].lstrip("/")) in routes:
        return (
            f"{said}. Did you mean {quote(meant)}? "
            "An OpenAI client's base URL ends in /v1, and an Anthropic client's does not."
        )
    return f"{said}: Baton does not serve it. {openapi.PATH} lists the routes that it has."
