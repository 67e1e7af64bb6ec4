"""One socket's drafts. One is being computed, one waits, and a newer one replaces the one that waits.

A draft only fills the prefix cache, so dropping one is always safe. That is what happens to it when the
queue is full or the mesh is away; only a draft that is invalid is answered.
"""

import asyncio
import secrets
import time
from collections.abc import Awaitable, Callable, Coroutine
from contextlib import ExitStack, suppress
from dataclasses import dataclass
from typing import Any

import structlog

from baton.gateway.access.admission import AdmissionQueue, Reservation
from baton.gateway.access.keys import ApiKey
from baton.gateway.api.openai.requests import ChatBody
from baton.gateway.errors import QUOTE_CHARS, ApiError, MeshError, as_api_error
from baton.gateway.json_body import validate
from baton.gateway.mesh.interface import JobTile, RoutingTerms
from baton.gateway.run.engine import Engine
from baton.host.tasks import cancel
from baton.model.spec import PAGE_TOKENS
from baton.protocol.images import ImageTile

DRAFT_SECONDS = 0.1  # the least rest after a draft
REST_FACTOR = 4  # and the rest is this many times as long as tokenizing it took


@dataclass(frozen=True, slots=True)
class TypedPrefix:
    """The full pages of a prompt that a request could take from the cache."""

    model: str = ""
    scope: str = ""
    tokens: tuple[int, ...] = ()
    tiles: tuple[ImageTile, ...] = ()

    def beyond(self, other: "TypedPrefix") -> int:
        """How many of its tokens are in pages that `other` lacks."""
        same = 0
        if (self.model, self.scope) == (other.model, other.scope):
            # Two images of one size have the same tokens.
            end = min((tile.position for tile in {*self.tiles} ^ {*other.tiles}), default=len(self.tokens))
            while same + PAGE_TOKENS <= min(end, len(self.tokens)) and self._page(same) == other._page(same):
                same += PAGE_TOKENS
        return len(self.tokens) - same

    def _page(self, start: int) -> tuple[int, ...]:
        return self.tokens[start : start + PAGE_TOKENS]


def bind_model(request: object) -> None:
    """Name a request's model in this task's log lines, before the request is known to be valid."""
    model = request.get("model") if isinstance(request, dict) else None
    structlog.contextvars.bind_contextvars(model=model[:QUOTE_CHARS] if isinstance(model, str) else None)


@dataclass(eq=False)
class TypingPrefiller:
    engine: Engine
    queue: AdmissionQueue
    key: ApiKey
    refuse: Callable[[Exception], Awaitable[None]]
    spawn: Callable[[Coroutine[Any, Any, None]], asyncio.Task[None]]  # its task's failure ends the socket

    def __post_init__(self) -> None:
        self._waiting: tuple[object, Reservation] | None = None  # a request, not yet validated
        self._room = ExitStack()  # holds its reservation
        self._sent = TypedPrefix()
        self._rest_until = 0.0
        self._preparing: asyncio.Task[None] | None = None
        self._warming: asyncio.Task[None] | None = None

    def offer(self, request: object, size: int, parsed_size: int) -> None:
        self._drop_waiting()
        with suppress(ApiError), ExitStack() as room:
            reservation = room.enter_context(self.queue.occupy(self.key, self.queue.drafts, bytes=size))
            reservation.keep(parsed_size)
            self._waiting, self._room = (request, reservation), room.pop_all()
            if not self._preparing or self._preparing.done():
                self._preparing = self.spawn(self._work())

    async def stop(self) -> None:
        """Cancel every draft so far. What they have computed stays cached."""
        self._drop_waiting()
        await cancel(self._preparing, self._warming)
        self._sent = TypedPrefix()

    def _drop_waiting(self) -> None:
        self._waiting = None
        self._room.close()

    async def _work(self) -> None:
        key, clock = self.key, self.queue.clock
        while self._waiting:
            rest = self._rest_until - time.monotonic()
            await asyncio.sleep(max(rest, key.drafts.wait(clock()), key.draft_tokens.wait(clock())))
            if not self._waiting:
                return
            (request, reservation), self._waiting = self._waiting, None
            key.drafts.spend(1, clock())
            began = time.monotonic()
            try:
                with self._room.pop_all():
                    await self._prepare(request, reservation)
            except Exception as failure:
                if as_api_error(failure).status != 503:
                    await self.refuse(failure)
            finally:
                now = time.monotonic()
                self._rest_until = now + max(DRAFT_SECONDS, REST_FACTOR * (now - began))

    async def _prepare(self, value: object, reservation: Reservation) -> None:
        bind_model(value)
        body = await reservation.process(validate, value, ChatBody)
        name = self.engine.catalog.resolve(body.model)
        request = await reservation.process(body.to_request)
        self.key.choose_tier(request.tier)
        _, prepared = await self.engine.prepare(name, request, reservation)
        prompt, images = prepared.jobs[0].prompt, prepared.jobs[0].images
        if images and self.engine.catalog.is_text_only(name):  # a draft takes no other model's memory
            return
        rows = (len(prompt) - 1) // PAGE_TOKENS * PAGE_TOKENS  # a prompt's last token is never cached
        images = tuple(each for each in images if each.tile.position <= rows)
        tiles = tuple(each.tile for each in images)
        prefix = TypedPrefix(name, self.key.scope(request.cache_salt), prompt[:rows], tiles)
        new = prefix.beyond(self._sent)
        if new or (prefix != self._sent and self._warming and not self._warming.done()):
            await cancel(self._warming)
            self.key.draft_tokens.spend(new, self.queue.clock())
            self._sent = prefix
            if rows:
                end = max(rows, tiles[-1].end if tiles else 0) + 1  # a prompt cannot end in a tile
                self._warming = self.spawn(self._warm(prefix, prompt[:end], images))

    async def _warm(self, prefix: TypedPrefix, prompt: tuple[int, ...], images: tuple[JobTile, ...]) -> None:
        name, mesh = f"draft-{secrets.token_hex(12)}", self.engine.catalog.mesh
        terms = RoutingTerms(prefix.model, tenant=self.key.tenant, scope=prefix.scope)
        try:
            with self.queue.occupy(self.key, self.queue.drafts, requests=1, tokens=len(prompt)):
                await mesh.warm(name, terms, prompt, images)
        except (ApiError, MeshError):
            self._sent = TypedPrefix()
