"""The HTTP application: the routes, who may use them and until when."""

import structlog
from aiohttp import web
from aiohttp.typedefs import Handler

from baton.gateway.access.active_requests import ActiveRequests
from baton.gateway.access.admission import AdmissionQueue
from baton.gateway.access.keys import ApiKey, Keyring
from baton.gateway.api import openapi, playground
from baton.gateway.api.anthropic.routes import AnthropicRoutes
from baton.gateway.api.batches.routes import BatchRoutes
from baton.gateway.api.embeddings.routes import EmbeddingRoutes
from baton.gateway.api.error_replies import error_reply, explained
from baton.gateway.api.live import handshake
from baton.gateway.api.live.session import LiveRoute
from baton.gateway.api.metrics import scrape
from baton.gateway.api.models import ModelRoutes
from baton.gateway.api.ollama.embed import OllamaEmbedRoutes
from baton.gateway.api.ollama.library import OllamaLibraryRoutes
from baton.gateway.api.ollama.models import OllamaModelRoutes
from baton.gateway.api.ollama.routes import OllamaRoutes
from baton.gateway.api.openai.routes import OpenAiRoutes
from baton.gateway.api.responses.routes import ResponsesRoutes
from baton.gateway.api.tokenize import TokenizeRoutes
from baton.gateway.api.usage.routes import UsageRoutes
from baton.gateway.errors import ApiError, MeshError, as_api_error
from baton.gateway.http.access_log import PROBE_PATHS
from baton.gateway.http.cors import Cors, is_preflight
from baton.gateway.http.cross_site import CrossSiteGuard
from baton.gateway.http.error_log import report
from baton.gateway.http.reply_body import QUEUE, deliver, json_response, limit_unsent
from baton.gateway.http.request_body import KEY
from baton.gateway.mesh.counters import GatewayCounters
from baton.gateway.mesh.status import without_counts
from baton.gateway.run.engine import Engine
from baton.gateway.stored.storage import StorageOptions

OPEN_PATHS = (*playground.PATHS, openapi.PATH, *PROBE_PATHS)
STATUS_PATHS = ("/health/live", "/v1/mesh", "/metrics")
PATHS_WHILE_DRAINING = (*STATUS_PATHS, *playground.PATHS)
# Probes and scrapes would drown the counts, and keep an idle gateway's lease changing.
UNCOUNTED_PATHS = ("/health", *STATUS_PATHS)
LAST_WORDS_SECONDS = 1.0  # in which a stream or a socket tells its client that the key is revoked


def build_app(
    engine: Engine,
    keyring: Keyring,
    queue: AdmissionQueue,
    active: ActiveRequests,
    guard: CrossSiteGuard | None = None,
    counters: GatewayCounters | None = None,
    storage: StorageOptions | None = None,
    allow_pull: bool = False,
) -> web.Application:
    guard, storage = guard or CrossSiteGuard(), storage or StorageOptions()
    cors = Cors(guard.origins)

    async def health(request: web.Request) -> web.Response:
        try:
            engine.catalog.check_health()
        except MeshError:
            # The reason names hosts and paths.
            if request[KEY].digest if keyring.needs_key else guard.knows_host(request):
                raise
            raise MeshError("the server is not ready") from None
        return json_response({"status": "ok"})

    async def live(request: web.Request) -> web.Response:
        return json_response({"status": "ok"})

    async def mesh(request: web.Request) -> web.Response:
        status = await engine.catalog.describe()
        shown = status if keyring.sees_all(request[KEY]) else without_counts(status)
        return json_response(shown | {"draining": True} if active.draining.is_set() else shown)

    async def metrics(request: web.Request) -> web.Response:
        if not keyring.sees_all(request[KEY]):
            raise ApiError(
                "/metrics counts every key's requests, so it needs one with `admin = true` in the keys file.",
                status=403,
                code="admin_only",
            )
        return await scrape(engine.catalog.mesh)

    async def count(request: web.Request, response: web.StreamResponse) -> None:
        if counters and request.path not in UNCOUNTED_PATHS:
            resource = request.match_info.route.resource  # its pattern: a client cannot add labels
            counters.responses[resource.canonical if resource else "other"][str(response.status)] += 1

    async def close(app: web.Application) -> None:
        engine.images.close()

    def identify(request: web.Request) -> ApiKey:
        """Raises a 401 or a 403. An open path holds no secret, so any site may link to it."""
        if keyring.needs_key:
            try:
                return keyring.identify(
                    handshake.authorization(request), request.headers.get("x-api-key", "")
                )
            except ApiError:
                if request.path in OPEN_PATHS:
                    return keyring.anonymous
                raise
        if request.path not in PROBE_PATHS:  # a load balancer probes under a name of its own
            guard.check_host(request)
        if request.path not in OPEN_PATHS:
            guard.check_origin(request)
        return keyring.anonymous

    @web.middleware
    async def serve(request: web.Request, handler: Handler) -> web.StreamResponse:
        request[KEY] = keyring.anonymous
        if len(names := engine.catalog.names()) == 1:  # for a refusal that comes before the body is read
            structlog.contextvars.bind_contextvars(model=names[0])
        with active.count():
            try:
                if is_preflight(request):
                    return cors.preflight(request)
                request[KEY] = identify(request)
                structlog.contextvars.bind_contextvars(key=request[KEY].label)
                if request.path not in PATHS_WHILE_DRAINING:
                    active.check_open()
                async with request[KEY].until_revoked(lambda: LAST_WORDS_SECONDS * _has_begun(request)):
                    response = await handler(request)
            except Exception as failure:
                response = _refusal(request, failure)
                if _has_begun(request) and request.transport:  # a second reply would pass for more of it
                    request.transport.abort()
            if active.draining.is_set():
                response.force_close()
            try:
                return await deliver(request, response)
            except ApiError as failure:
                return _refusal(request, failure)

    app = web.Application(middlewares=[serve])
    app[QUEUE] = queue
    app.on_cleanup.append(close)
    app.on_response_prepare.extend([limit_unsent, cors.mark, count])
    app.add_routes([web.get("/health", health), web.get("/health/live", live), web.get("/v1/mesh", mesh)])
    app.add_routes([web.get("/metrics", metrics), web.get(openapi.PATH, openapi.serve)])
    engine = UsageRoutes(engine, keyring, queue, storage).install(app)
    app.add_routes(AnthropicRoutes(engine, queue).table())
    app.add_routes(OpenAiRoutes(engine, queue).table())
    app.add_routes(EmbeddingRoutes(engine.embedder, queue).table())
    app.add_routes(OllamaRoutes(engine, queue).table())
    app.add_routes(OllamaEmbedRoutes(engine.embedder, queue).table())
    app.add_routes(OllamaModelRoutes(engine.catalog, queue).table())
    app.add_routes(OllamaLibraryRoutes(engine.catalog, queue, keyring, allow_pull).table())
    app.add_routes(ModelRoutes(engine.catalog).table())
    ResponsesRoutes(engine, queue, active, storage).install(app)
    BatchRoutes(engine, queue, keyring, active, storage).install(app)
    app.add_routes(TokenizeRoutes(engine.catalog, queue, engine.images).table())
    app.add_routes(LiveRoute(engine, queue, active, guard).table())
    app.add_routes(playground.table())
    return app


def _has_begun(request: web.Request) -> bool:
    return request.writer.output_size > 0


def _refusal(request: web.Request, failure: Exception) -> web.Response:
    allowed = failure.headers.get("Allow") if isinstance(failure, web.HTTPException) else None
    if isinstance(failure, web.HTTPException):
        failure = explained(request, failure)
    # Probes poll through every start and recovery, which the mesh logs itself.
    error = as_api_error(failure) if request.path in PROBE_PATHS else report(failure, request[KEY])
    response = error_reply(error, request.path, request.headers)
    if allowed and error.status == 405:
        response.headers["Allow"] = allowed.replace(",", ", ")
    return response
