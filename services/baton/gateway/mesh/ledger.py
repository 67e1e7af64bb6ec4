"""Where each of a gateway's jobs is submitted, and what must be sent for that to hold. No I/O, no clock.

A job is submitted to an epoch. When that epoch ends, or tokens may have been lost on the way here, the job is
submitted again under a new ticket with its tokens so far. Every job ends in a finish or a failure.
"""

import sys
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from itertools import count, groupby

from baton.gateway.errors import GrammarError, NotFiniteError, UnrunnableError
from baton.gateway.mesh.affinity import PrefixAffinity, chain, preference
from baton.gateway.mesh.interface import ModelAvailability
from baton.gateway.mesh.state import JobState, RequestState
from baton.protocol.leases import PipelineLoad
from baton.protocol.messages import BatcherOrders, PixelRequest, SequenceProgress, Submit

MOST_STRIKES = 3  # failed epochs in which a job ran alone
MOST_FAILURES = 16  # failed epochs of any kind with no token between: a job might kill a batcher unannounced
AS_QUICK = 1.2  # pipelines whose measured speeds are within this factor count as equal
MOST_DETOUR = 8  # sequences more than another's that a pipeline may have, and still get what it has cached
BUNDLE_COST = 2**16  # tokens, of the requests that travel in one message
MOST_HASHED = 2**17  # tokens of one request that are compared with the prefixes sent before
MOST_UNREAD_BYTES = 64 * 2**20  # of tokens that wait for their clients, over all requests
TOO_SLOW = (
    f"The client reads too slowly: the server keeps {MOST_UNREAD_BYTES // 2**20} MiB for unread tokens, "
    "and this request held the most."
)
NOT_FINITE = (
    "The model computed a value that is not finite (NaN or infinity), so it has no answer. "
    "Its weights may be damaged, or its activations overflow on this input."
)


@dataclass(frozen=True, slots=True)
class ReadyPipeline:
    model: str
    epoch: str
    fingerprint: str
    context: int
    load: PipelineLoad
    tower: str = ""
    why_no_tower: str = ""
    image_context: int = sys.maxsize
    tile_tokens: int = sys.maxsize
    lowered_to: int = 0  # what its cache holds while images have some of it. A job pauses there

    def takes(self, job: JobState) -> bool:
        terms = job.request.terms
        if (self.model, self.fingerprint) != (terms.model, terms.fingerprint):
            return False
        if not job.images:
            return job.length <= self.context
        fits = all(each.tile.tokens <= self.tile_tokens for each in job.images)
        return self.tower == terms.tower and fits and job.length <= min(self.context, self.image_context)

    def holds(self, job: JobState) -> bool:
        """Whether its next token needs no larger cache."""
        return job.fits(self.lowered_to or self.context)


@dataclass(frozen=True, slots=True)
class PixelsWanted:
    job: JobState
    epoch: str  # the request's tile number means another tile in any other
    ticket: int
    request: PixelRequest


@dataclass
class _Unsent:
    submits: dict[int, Submit] = field(default_factory=dict)  # by ticket
    cancels: list[int] = field(default_factory=list)


def _bundles(submits: Iterable[Submit]) -> Iterator[list[Submit]]:
    bundle: list[Submit] = []
    cost = 0
    for _, group in groupby(submits, key=lambda submit: submit.request):
        request = list(group)
        own = sum(submit.cost for submit in request)
        if bundle and cost + own > BUNDLE_COST:
            yield bundle
            bundle, cost = [], 0
        bundle += request
        cost += own
    if bundle:
        yield bundle


class JobLedger:
    def __init__(self, gateway: str, on_orders: Callable[[], None]) -> None:
        self.pipelines: Sequence[ReadyPipeline] = ()
        self.unread: Counter[str] = Counter()  # bytes, by tenant
        self.pixel_requests: list[PixelsWanted] = []  # the caller empties it
        self._gateway = gateway
        self._on_orders = on_orders
        self._requests: dict[RequestState, None] = {}  # in order of arrival
        self._tickets = count()
        self._submitted: dict[int, JobState] = {}  # by ticket
        self._own: Counter[str] = Counter()  # submitted jobs, by epoch
        self._others: dict[str, int] = {}  # other gateways' sequences, by epoch, as last reported
        self._fast_sent: Counter[str] = Counter()  # fast jobs submitted since those reports, by epoch
        self._affinity = PrefixAffinity()
        self._unsent: defaultdict[str, _Unsent] = defaultdict(_Unsent)  # by epoch

    def availability(self, model: str) -> ModelAvailability | None:
        """Of several fingerprints, new requests get that of the eldest pipeline."""
        pipelines = [pipeline for pipeline in self.pipelines if pipeline.model == model]
        if not pipelines:
            return None
        alike = [each for each in pipelines if each.fingerprint == pipelines[0].fingerprint]
        reader = max(alike, key=lambda each: (bool(each.tower), each.tile_tokens, each.image_context))
        context = max(each.context for each in alike)
        images = reader.tower, reader.why_no_tower, reader.image_context, reader.tile_tokens
        return ModelAvailability(reader.fingerprint, context, *images)

    def open(self, request: RequestState) -> RequestState:
        self._requests[request] = None
        for job in list(request.unfinished.values()):
            if job.has_work:
                self.submit(job)
            else:
                request.deliver(job.index, [], "length")
        return request

    def close(self, request: RequestState) -> None:
        del self._requests[request]
        request.drop()

    def abandon(self, failure: str) -> None:
        for request in self._requests:
            request.abandon(failure)

    def set_pipelines(self, pipelines: Sequence[ReadyPipeline], *, interrupted: bool = False) -> None:
        """Take the pipelines that there are now. `interrupted`: tokens from any may have been lost."""
        self.pipelines = pipelines
        self._fast_sent.clear()
        self._others = {each.epoch: max(0, each.load.sequences - self._own[each.epoch]) for each in pipelines}
        for job in self._active_jobs():
            if job.epoch in self._others and not interrupted:
                continue
            if job.epoch and not interrupted:
                job.failures += 1
                job.strikes += job.isolated
            self.withdraw(job)
            self.submit(job)

    def apply(self, progress: SequenceProgress) -> None:
        job = self._submitted.get(progress.ticket)
        if job is None:
            return
        if progress.refusal:
            job.request.abandon(progress.refusal, UnrunnableError)
        elif progress.not_finite:
            job.request.abandon(NOT_FINITE, NotFiniteError)
        elif progress.fault:
            reason = f"The reply's format could not be enforced: {progress.fault}. Simplify the format."
            job.request.abandon(reason, GrammarError)
        elif progress.pixels and job.epoch:
            self.pixel_requests.append(PixelsWanted(job, job.epoch, progress.ticket, progress.pixels))
        elif progress.tier:
            job.request.tier = progress.tier
        elif progress.cached:
            job.request.cached_tokens[job.index] = progress.cached
        elif progress.isolated is not None:
            job.isolated = progress.isolated
        elif not job.accept(progress):
            self.withdraw(job)
            self.submit(job)
        elif job.index not in job.request.unfinished:
            self.withdraw(job, finished=True)
        elif progress.finish and job.is_cut:
            self.withdraw(job, finished=True)
            self.submit(job)
        if self.unread.total() > MOST_UNREAD_BYTES:
            self._drop_slowest()

    def take_orders(self) -> list[tuple[str, BatcherOrders]]:
        """Each with its epoch. A request is never split, and a large one goes by itself."""
        unsent, self._unsent = self._unsent, defaultdict(_Unsent)
        orders = []
        for epoch, each in unsent.items():
            if each.cancels:
                orders.append((epoch, BatcherOrders(gateway=self._gateway, cancels=tuple(each.cancels))))
            for submits in _bundles(each.submits.values()):
                orders.append((epoch, BatcherOrders(gateway=self._gateway, submits=tuple(submits))))
        return orders

    def fail(self, orders: BatcherOrders, failure: str) -> None:
        """These orders cannot be sent."""
        for submit in orders.submits:
            if job := self._submitted.get(submit.ticket):
                job.request.abandon(failure)

    def stranded(self) -> set[RequestState]:
        """The requests with a job that no pipeline has."""
        return {job.request for job in self._active_jobs() if job.epoch is None}

    def overdue(self, now: float, patience: float, *, outage: bool) -> set[RequestState]:
        """The requests with a job that has had no pipeline for `patience` seconds. Call it regularly."""
        late = set()
        for job in self._active_jobs():
            if job.epoch is None or outage:
                job.stranded_at = now if job.stranded_at is None else job.stranded_at
                if now - job.stranded_at >= patience:
                    late.add(job.request)
        return late

    def _active_jobs(self) -> list[JobState]:
        return [job for each in self._requests if not each.paused for job in each.unfinished.values()]

    def _drop_slowest(self) -> None:
        """The tenant with the most unread loses the request with the most."""
        ((tenant, _),) = self.unread.most_common(1)
        own = (request for request in self._requests if request.terms.tenant == tenant)
        max(own, key=lambda request: request.unread_bytes).drop(TOO_SLOW)

    def submit(self, job: JobState) -> None:
        """Submit a job to a pipeline that can continue it, if there is one."""
        request = job.request
        if job.index not in request.unfinished:  # a sibling has just failed the request
            return
        if job.strikes >= MOST_STRIKES:
            reason = f"the pipeline failed {MOST_STRIKES} times while running this request alone"
            request.abandon(reason, UnrunnableError)
        elif job.failures >= MOST_FAILURES:
            request.abandon(f"the pipeline failed {MOST_FAILURES} times in a row while it held this request")
        elif pipelines := [each for each in self.pipelines if each.takes(job)]:
            pipeline = self._choose(job, [each for each in pipelines if each.holds(job)] or pipelines)
            end = (pipeline.holds(job) and pipeline.lowered_to) or pipeline.context
            submit = job.to_submit(next(self._tickets), epoch := pipeline.epoch, end)
            self._submitted[submit.ticket] = job
            self._own[epoch] += 1
            self._unsent[epoch].submits[submit.ticket] = submit
            self._on_orders()

    def _choose(self, job: JobState, pipelines: list[ReadyPipeline]) -> ReadyPipeline:
        """The least loaded, where each block of a cached prefix makes up for one sequence.

        For the fast tier, that is among the quickest with room, and one not yet measured comes first.
        """
        if len(pipelines) == 1:
            return pipelines[0]
        hashes = chain(job.request.terms.scope, job.opening(MOST_HASHED // len(job.request.unfinished)))

        def effective_load(pipeline: ReadyPipeline) -> tuple[int, int, int]:
            held = self._affinity.blocks(pipeline.epoch, hashes)
            credit = 0 if pipeline.load.waiting else min(held, MOST_DETOUR)
            load = self._others[pipeline.epoch] + self._own[pipeline.epoch]
            return load - credit, -held, preference(pipeline.epoch, hashes)

        fast = job.request.tier == "fast"
        if fast and (free := [p for p in pipelines if p.load.fast_slots > self._fast_sent[p.epoch]]):
            quickest = min(each.load.token_seconds for each in free)
            pipelines = [each for each in free if each.load.token_seconds <= quickest * AS_QUICK]
        pipeline = min(pipelines, key=effective_load)
        self._fast_sent[pipeline.epoch] += fast
        self._affinity.note(pipeline.epoch, hashes)
        return pipeline

    def withdraw(self, job: JobState, *, finished: bool = False) -> None:
        """Forget a job's ticket, so that whatever still comes for it is dropped."""
        if job.ticket is None or job.epoch is None:
            return
        del self._submitted[job.ticket]
        self._own -= Counter([job.epoch])
        if not finished and not self._unsent[job.epoch].submits.pop(job.ticket, None):
            self._unsent[job.epoch].cancels.append(job.ticket)
            self._on_orders()
        job.ticket = job.epoch = None
