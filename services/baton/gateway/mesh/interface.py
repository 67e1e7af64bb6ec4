"""What the HTTP side of the gateway asks of the mesh."""

import sys
from collections.abc import AsyncIterator, Awaitable, Callable, Sequence
from contextlib import AbstractAsyncContextManager
from dataclasses import dataclass
from typing import Any, Protocol

from baton.protocol.images import ImageTile
from baton.protocol.leases import BatcherLease, Roster
from baton.protocol.sampling import Finish, Sampling, Tier, Token


@dataclass(frozen=True, slots=True)
class PooledRows:
    """Which of a prompt's rows make its vector."""

    wanted: int  # how many the model's pooling reads
    skipped: int = 0  # the first of those, which it leaves out
    second: int = 0  # where a pair's second segment begins


@dataclass(frozen=True, slots=True)
class JobTile:
    """A tile of a prompt. Its pixels are asked for only if it must be encoded, and may be asked for again."""

    tile: ImageTile
    pixels: Callable[[], Awaitable[bytes]]  # RGB [height, width, 3]. An exception fails the request


@dataclass(frozen=True, slots=True)
class Job:
    """One sequence to generate, or to pool. Prompt and `max_tokens` together fit the context."""

    prompt: tuple[int, ...]
    sampling: Sampling
    generated: tuple[int, ...] = ()  # tokens that the client has already; updates begin after them
    prediction: tuple[int, ...] = ()  # what the client expects the output to be
    pooled: PooledRows | None = None  # it generates nothing, and its one update has a vector
    images: tuple[JobTile, ...] = ()  # in order. None holds the prompt's last token


@dataclass(frozen=True, slots=True)
class RoutingTerms:
    """Where a request may run, and on whose account. `tenant` and `scope` are up to 32 hex digits."""

    model: str
    fingerprint: str = ""  # only pipelines that have it; empty for the one that the mesh offers now
    tenant: str = ""
    scope: str = ""  # cached pages are shared only within one
    idle: bool = False  # only on capacity that no tier wants
    tower: str = ""  # as `fingerprint`, of the image tower. It binds only jobs with images


@dataclass(frozen=True, slots=True)
class JobUpdate:
    """A job's next tokens, in position order with no gap or repeat. A stop token is included."""

    job: int  # index into the request's jobs
    tokens: tuple[Token, ...]
    finish: Finish | None  # set on the job's last update
    vector: bytes = b""  # of a pooled job: little-endian float32, not normalised


@dataclass(frozen=True, slots=True)
class ModelAvailability:
    """What a ready mesh offers."""

    fingerprint: str
    context: int  # tokens; lower than the model's where KV memory or a flag says so
    tower: str = ""  # the fingerprint of its image tower; empty if it reads no images
    why_no_tower: str = ""
    image_context: int = sys.maxsize  # of a job with images
    tile_tokens: int = sys.maxsize  # the most of one tile that there is memory to encode


class Generation(Protocol):
    """A request's jobs while they run."""

    tier: Tier  # the one really used; known by the first update. A recovery may turn fast into standard
    draft_counts: tuple[int, int]  # the draft tokens checked so far, and those accepted, over all jobs

    @property
    def unread_tokens(self) -> int:
        """Generated, and never handed to the reader because it had not come for them."""

    def cached(self, index: int) -> int:
        """How many of a job's prompt tokens came from the prefix cache; known by its first update."""

    def __aiter__(self) -> AsyncIterator[Sequence[JobUpdate]]:
        """Whatever has arrived, until every job has finished or been stopped. Raises `MeshError`."""

    async def pause(self, seconds: float) -> None:
        """Generate nothing for a while. No token changes. Raises `MeshError` if the request fails."""

    def stop(self, index: int) -> None:
        """Cancel one job; no later batch holds an update for it."""


class Mesh(Protocol):
    def models(self) -> list[str]:
        """The models that batchers announce."""

    def batchers(self, model: str) -> list[BatcherLease]:
        """Those that announce a model, the first in line for new requests first."""

    def report_missing(self, digests: Sequence[str]) -> None:
        """Tell the batchers which of their text digests this gateway has no files for."""

    def availability(self, model: str) -> ModelAvailability:
        """Raises `MeshError` with the reason while no pipeline can generate."""

    def offer(self, model: str) -> ModelAvailability:
        """What a new request gets: as `availability`, or its last value while a recovery is awaited."""

    def is_ready(self) -> bool:
        """Whether some pipeline can generate."""

    async def roster(self) -> Roster:
        """Every service's lease as it is now. While the bus is away, only this gateway's."""

    async def describe(self) -> dict[str, Any]:
        """The body of `GET /v1/mesh`."""

    def generate(
        self, request: str, terms: RoutingTerms, jobs: Sequence[Job], tier: Tier = "standard"
    ) -> AbstractAsyncContextManager[Generation]:
        """Start a request's jobs. Entering raises `MeshError` if it cannot; leaving cancels what runs."""

    async def warm(
        self, request: str, terms: RoutingTerms, prompt: tuple[int, ...], images: tuple[JobTile, ...] = ()
    ) -> None:
        """Put a prompt in the prefix cache, on idle capacity. If cancelled, what was computed stays."""
