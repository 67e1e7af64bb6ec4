"""The gateway's record of its requests: the only state in the mesh that cannot be rebuilt. No I/O.

A `JobState` holds a job's prompt and tokens so far, which is all that any pipeline of the same fingerprint
needs to continue it. Tokens are taken in position order only, so the client sees no gap and no repeat.
"""

from array import array
from collections import Counter, deque
from collections.abc import Callable, Sequence
from typing import Protocol

from baton.gateway.errors import MeshError
from baton.gateway.mesh.interface import Job, JobTile, JobUpdate, RoutingTerms
from baton.protocol.images import with_digests
from baton.protocol.messages import SequenceProgress, Submit
from baton.protocol.sampling import Finish, Tier, Token
from baton.protocol.tokens import TOKEN_BYTES, pack, unpack

BYTES_A_TOKEN, BYTES_AN_ALTERNATIVE = 640, 112  # in memory, while they are unread
BATCH_BYTES = 2**18  # handed to the reader at a time; it makes several times as much of them
SUSPECT_AFTER = 2  # failed epochs without a token


class TokenObserver(Protocol):
    def generated(self, index: int, tier: Tier, tokens: int) -> None: ...

    def replayed(self) -> None:
        """A job has been submitted again."""


class JobRouter(Protocol):
    """The ledger, as its requests see it."""

    unread: Counter[str]  # bytes, by tenant

    def submit(self, job: "JobState") -> None: ...

    def withdraw(self, job: "JobState") -> None: ...


def _size(token: Token) -> int:
    return BYTES_A_TOKEN + BYTES_AN_ALTERNATIVE * len(token.top)


class JobState:
    def __init__(
        self, request: "RequestState", index: int, spec: Job, prompt: bytes, prediction: bytes
    ) -> None:
        self.request = request
        self.index = index
        self._spec = spec
        self._prompt, self._prediction = prompt, prediction  # packed, and shared with other jobs
        self._tiles = tuple(each.tile for each in spec.images)
        self._generated = array("I", spec.generated)
        scores_prompt = spec.sampling.score_prompt and not spec.generated
        self._next = 1 if scores_prompt else len(spec.prompt) + len(spec.generated)  # position
        if spec.pooled:
            self._next = len(spec.prompt) - spec.pooled.wanted + 1
        self.ticket: int | None = None  # with `epoch`: where it is submitted, if anywhere
        self.epoch: str | None = None
        self._end = self.length  # of that submission
        # Since its last token: epochs that failed under it, and those of them in which it ran alone.
        self.failures = self.strikes = 0
        self.isolated = self.was_submitted = False
        self.stranded_at: float | None = None  # since when no pipeline could take it

    @property
    def length(self) -> int:
        """The most tokens that it can come to."""
        return len(self._spec.prompt) + self._spec.sampling.max_tokens

    @property
    def images(self) -> tuple[JobTile, ...]:
        return self._spec.images

    def opening(self, most: int) -> "array[int]":
        """Its first tokens, as far as a pipeline may have them cached."""
        most = 0 if self._spec.pooled else most
        tokens = with_digests(unpack(self._prompt[: most * TOKEN_BYTES]), self._tiles)
        return tokens + self._generated[: most - len(tokens)]

    @property
    def has_work(self) -> bool:
        return self._next < self.length or self._spec.pooled is not None

    @property
    def is_cut(self) -> bool:
        """Whether it has filled a cache that has lent some to images, and must go on in a whole one."""
        return self._next == self._end < self.length

    def fits(self, context: int) -> bool:
        """Whether a context has room for all of it, or at least for its next token."""
        return context >= self.length or context > len(self._spec.prompt) + len(self._generated)

    def to_submit(self, ticket: int, epoch: str, context: int) -> Submit:
        sampling, self._end = self._spec.sampling, min(self.length, context)
        if self._end < self.length:
            sampling = sampling.model_copy(update={"max_tokens": self._end - len(self._spec.prompt)})
        self.ticket, self.epoch, self.stranded_at = ticket, epoch, None
        self.isolated = False
        if self.was_submitted and self.request.observer:
            self.request.observer.replayed()
        self.was_submitted = True
        if not self._generated:
            self.request.cached_tokens.pop(self.index, None)
        terms, pooled = self.request.terms, self._spec.pooled
        return Submit(
            ticket=ticket,
            request=self.request.id,
            sampling=sampling,
            tokens=self._prompt + self._generated.tobytes(),
            prompt_length=len(self._spec.prompt),
            report_from=self._next,
            tenant=terms.tenant,
            scope=terms.scope,
            tier="idle" if terms.idle else self.request.tier,
            prediction=self._prediction,
            images=self._tiles,
            alone=self.failures >= SUSPECT_AFTER,
            pooled=pooled is not None,
            skipped=pooled.skipped if pooled else 0,
            second=pooled.second if pooled else 0,
        )

    def accept(self, progress: SequenceProgress) -> bool:
        """Pass on the tokens that are new. False: some before them are missing, and none were taken."""
        if progress.vector:
            self.request.deliver_vector(self.index, progress.vector)
            return True
        tokens = [token for token in progress.tokens if token.position >= self._next]
        if any(token.position != position for position, token in enumerate(tokens, self._next)):
            return False
        if tokens:
            self._next += len(tokens)
            generated = [token.id for token in tokens if token.position >= len(self._spec.prompt)]
            self._generated.extend(generated)
            if generated and self.request.observer:
                self.request.observer.generated(self.index, self.request.tier, len(generated))
            self.failures = self.strikes = 0
            self.isolated = False
            if progress.drafted:
                drafted, accepted = self.request.draft_counts
                self.request.draft_counts = drafted + progress.drafted, accepted + len(tokens) - 1
            is_cut = progress.finish == "length" and self.is_cut
            self.request.deliver(self.index, tokens, None if is_cut else progress.finish)
        return True


class RequestState:
    """A request's jobs, and the updates that its handler has not yet read.

    Making one takes time in proportion to its prompts, and may be done on any thread.
    """

    def __init__(
        self, name: str, terms: RoutingTerms, tier: Tier, jobs: Sequence[Job], router: JobRouter
    ) -> None:
        self.id = name
        self.terms = terms
        self.cached_tokens: dict[int, int] = {}  # by job
        self.draft_counts = 0, 0
        self.tier = tier
        self.observer: TokenObserver | None = None
        self.failure: str | None = None
        self.paused = False
        self.unread_bytes = 0
        self._dropped_tokens = 0
        runs = {id(run): run for job in jobs for run in (job.prompt, job.prediction)}
        packed = {key: pack(run) for key, run in runs.items()}
        self.unfinished = {
            index: JobState(self, index, job, packed[id(job.prompt)], packed[id(job.prediction)])
            for index, job in enumerate(jobs)
        }
        self._starts = [len(job.prompt) for job in jobs]
        self._error = MeshError
        self._router = router
        self._unread: dict[int, tuple[deque[Token], Finish | None]] = {}
        self._vectors: dict[int, bytes] = {}  # unread, by job; their reader has set memory aside for them
        self._wake_reader: Callable[[], None] = lambda: None

    @property
    def unread_tokens(self) -> int:
        unread = ((index, token) for index, (tokens, _) in self._unread.items() for token in tokens)
        return self._dropped_tokens + sum(token.position >= self._starts[index] for index, token in unread)

    def cached(self, index: int) -> int:
        return self.cached_tokens.get(index, 0)

    def deliver(self, index: int, tokens: list[Token], finish: Finish | None) -> None:
        waiting = self._unread[index][0] if index in self._unread else deque()
        waiting += tokens
        self._unread[index] = (waiting, finish)
        if finish:
            del self.unfinished[index]
        self._count(sum(map(_size, tokens)))
        self._wake_reader()

    def deliver_vector(self, index: int, vector: bytes) -> None:
        self._vectors[index] = vector
        self.deliver(index, [], "stop")

    def suspend(self) -> None:
        """Take its jobs off their pipelines until `resume`."""
        self.paused = True
        for job in self.unfinished.values():
            self._router.withdraw(job)
            job.was_submitted = False  # going on is not a recovery

    def resume(self) -> None:
        self.paused = False
        for job in list(self.unfinished.values()):
            self._router.submit(job)

    def stop(self, index: int) -> None:
        if index in self._unread:
            self._count(-sum(map(_size, self._unread.pop(index)[0])))
        if job := self.unfinished.pop(index, None):
            self._router.withdraw(job)
        self._wake_reader()

    def abandon(self, failure: str | None = None, kind: type[MeshError] = MeshError) -> None:
        """Cancel whatever still runs. With a `failure`, the reader gets it after the tokens so far."""
        if self.unfinished:
            self.failure, self._error = failure, kind
        while self.unfinished:
            self._router.withdraw(self.unfinished.popitem()[1])
        self._wake_reader()

    def drop(self, failure: str | None = None) -> None:
        """As `abandon`, and the unread tokens go too."""
        self._dropped_tokens = self.unread_tokens
        self._unread.clear()
        self._count(-self.unread_bytes)
        self.failure = self.failure or failure
        self.abandon(self.failure)

    def _take_batch(self) -> list[JobUpdate]:
        """Jobs take turns: one that has more goes to the back."""
        updates, size = [], 0
        while self._unread and size < BATCH_BYTES:
            index = next(iter(self._unread))
            waiting, finish = self._unread.pop(index)
            tokens = []
            while waiting and size < BATCH_BYTES:
                tokens.append(waiting.popleft())
                size += _size(tokens[-1])
            if waiting:
                self._unread[index] = waiting, finish
            vector = self._vectors.pop(index, b"")
            updates.append(JobUpdate(index, tuple(tokens), None if waiting else finish, vector))
        self._count(-size)
        return updates

    def _count(self, size: int) -> None:
        self.unread_bytes += size
        unread, tenant = self._router.unread, self.terms.tenant
        if left := unread.pop(tenant, 0) + size:
            unread[tenant] = left
