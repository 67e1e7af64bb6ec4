"""What each service says about itself while it lives, and the roster that these leases add up to.

Leases state facts, not events: whoever reads the latest roster knows all it needs, in any starting order.
Workers and batchers with one `pipeline` name are a pool, from which each batcher takes workers.
"""

from dataclasses import dataclass, field
from functools import cached_property
from typing import Annotated, Literal

from pydantic import Field

from baton.protocol.histograms import Histogram
from baton.protocol.messages import Id, Proportion, Seconds, Serial
from baton.protocol.sampling import BusRecord, Count, Lane, Many, Tier

LEASE_SECONDS = 1.5  # how long a worker or a batcher may be silent, by default

Positive = Annotated[int, Field(gt=0, lt=2**31)]
Role = Literal["stage", "sampler"]


class Cgroup(BusRecord):
    """A memory limit that all the processes under it share."""

    id: Serial  # the same for all of them, and for no others on the machine
    limit: Serial


class WorkerHardware(BusRecord):
    """What a worker computes on. Workers with the same `machine` share its cores, devices and memory."""

    machine: str
    device: str
    cpus: Many[Count]  # the logical CPUs that it may run on
    cpus_per_core: Positive
    threads: Positive
    memory: Serial  # bytes free on its device before it loaded any weights
    limit: Serial | None = None  # bytes that are its own, where an operator says so
    cgroups: Many[Cgroup] = ()  # the limits over it, if it computes on the CPU
    process: Serial = 0  # bytes that the process itself held before it loaded any weights
    draft: Serial = 0  # bytes of a sampler's draft model
    draft_page: Serial = 0  # and of one page of that model's KV cache
    draft_name: str = ""
    draft_optional: bool = False  # nobody asked for it, so it is used only if there is memory to spare
    speed: Annotated[float, Field(gt=0)] = 1.0  # billions of weights a second, in a product of a few rows
    maps: bool = True  # on the native back end, its experts and tables are mapped from files


class FileVersions(BusRecord):
    """Which of a model's files a service has read, beyond the weights that a fingerprint names."""

    text_digest: str = ""  # of the config, the tokenizer, the chat template and the defaults
    revision: str | None = None  # as --revision gave it
    commit: Annotated[str, Field(pattern=r"^[0-9a-f]{40}$")] | None = None  # None for a folder


class StageAssignment(BusRecord):
    worker: Id
    start: Count
    stop: Count  # one past the last layer


class Placement(BusRecord):
    """One epoch of a pipeline."""

    epoch: Id
    stages: Annotated[Many[StageAssignment], Field(min_length=1)]
    sampler: Id
    fingerprint: str
    pages: Positive
    context: Positive
    depth: Positive
    window_pages: Count = 0  # of the sliding layers, which number theirs apart; 0 if no layer slides
    state_slots: Count = 0  # of the recurrent layers, for sequences and snapshots; 0 if there are none
    paged: bool = False  # the stages cannot hold all their mapped weights, and read some from disk
    drafts: bool = True  # the sampler may load its draft model
    one_host: bool = False  # all the workers are on one, so the stages download the whole model there
    weight_bytes: Serial = 0  # over all the workers, with no draft model
    task: Literal["generate", "embedding", "score"] = "generate"
    causal: bool = True  # if not, no KV is kept, and `pages` only bounds what runs at once
    tower: str = ""  # the fingerprint of the first stage's image tower, if the pipeline reads images
    why_no_tower: str = ""
    tile_room: Serial = 0  # bytes that the KV cache and the tower's weights leave of that stage's room
    most_tile_room: Serial = 0  # and that a later epoch would leave, for an image that needs them
    tile_tokens: Count = 0  # the most of one tile that those hold
    image_context: Count = 0  # of a sequence with images
    lowered_from: Count = 0  # the context that a text can have back, while images have some of the cache

    @property
    def offered_context(self) -> int:
        return self.lowered_from or self.context

    @property
    def workers(self) -> list[str]:
        """In the order that a step visits them."""
        return [*(stage.worker for stage in self.stages), self.sampler]


class Lease(BusRecord):
    id: Id  # the incarnation: new at every start
    model: str
    host: str
    pid: Count


class WorkerActivity(BusRecord):
    """The steps of a worker's life."""

    load: Proportion = 0.0  # the share of the last second that went on them
    seconds: Histogram = Histogram()
    rows: Histogram = Histogram()


class WorkerLease(Lease):
    kind: Literal["worker"] = "worker"
    role: Role
    pipeline: str
    rank: int
    checkpoint: str  # fingerprint of the files alone
    versions: FileVersions = FileVersions()  # a stage reads no text, so it has no digest of any
    fingerprint: str
    hardware: WorkerHardware
    tower: str = ""  # the fingerprint of a stage's image tower, which it need not have loaded
    state: Literal["spare", "loading", "ready", "failed"] = "spare"
    epoch: Id | None = None  # the one that `state` speaks of
    reason: str = ""
    hop: Count | None = None  # its position in the last pipeline for which it loaded weights
    step_age: Count = 0  # whole seconds that it has spent on the step in hand
    activity: WorkerActivity = WorkerActivity()


class TierUsage(BusRecord):
    """What one tier has had of a pipeline."""

    tokens: Serial = 0  # generated
    prompt_tokens: Serial = 0  # computed in prefill
    seconds: Seconds = 0.0  # of its workers' compute


class PipelineLoad(BusRecord):
    running: Count = 0  # requests
    waiting: Count = 0
    sequences: Count = 0  # running or waiting
    pages_used: Count = 0  # by sequences
    pages_cached: Count = 0  # kept for reuse, until they are needed
    window_pages_used: Count = 0  # the same two, of the sliding layers' pages
    window_pages_cached: Count = 0
    state_slots_used: Count = 0  # by sequences
    state_slots_cached: Count = 0  # by snapshots
    steps: Serial = 0
    preemptions: Serial = 0
    fast_slots: Count = 0  # free
    token_seconds: Seconds = 0.0  # a step of one row, as measured; 0 until it has been
    # Over the batcher's life.
    tiers: dict[Lane, TierUsage] = Field(default_factory=dict)
    drafted: Serial = 0
    accepted: Serial = 0
    cached_tokens: Serial = 0
    recoveries: Serial = 0  # times that it served again after a fault, its predecessor's end included
    hops: Histogram = Histogram()  # seconds from one service to the next


class BatcherLease(Lease):
    kind: Literal["batcher"] = "batcher"
    pipeline: str
    started: float  # Unix time
    checkpoint: str
    versions: FileVersions = FileVersions()
    state: Literal["forming", "loading", "ready"]
    reason: str
    placement: Placement | None
    load: PipelineLoad
    has_flex: bool = False  # sequences of that tier
    has_urgent: bool = False  # and of those above it, to which flex work on the same cores gives way

    def has_weights(self, fingerprint: str) -> bool:
        return self.checkpoint.startswith(fingerprint.rpartition("-")[2])

    def mismatch(self, worker: WorkerLease) -> str | None:
        """How a worker's files differ from this batcher's."""
        if worker.checkpoint != self.checkpoint:
            theirs, ours = (
                each.checkpoint[:12]
                + (f" of commit {commit[:12]}" if (commit := each.versions.commit) else "")
                for each in (worker, self)
            )
            if worker.model == self.model:
                return f"its copy of {self.model} has the weights {theirs}, and the batcher's has {ours}"
            return f"it has another checkpoint, {worker.model}, and the pipeline serves {self.model}"
        if worker.versions.text_digest not in ("", self.versions.text_digest):
            return f"its {worker.model} has another config, tokenizer or template than the batcher's"
        return None


class GatewayActivity(BusRecord):
    """What a gateway's clients have had of it."""

    queued: dict[Tier, Count] = Field(default_factory=dict)  # requests without a first token
    # Over the gateway's life.
    responses: dict[str, dict[str, Serial]] = Field(default_factory=dict)  # by route, then status
    first_token: dict[Tier, Histogram] = Field(default_factory=dict)
    inter_token: dict[Tier, Histogram] = Field(default_factory=dict)
    replays: Serial = 0  # sequences that it submitted again
    abandoned: Serial = 0  # requests that the mesh could not finish


class ModelDemand(BusRecord):
    """What a gateway wants of a model that is loaded on demand. Times are Unix time."""

    model: str
    running: Count = 0  # requests that have been let in
    images: bool = False  # one that waits has images
    waiting_since: float | None = None  # of the first of those that wait for it
    used_at: float = 0.0  # when a request last began or ended
    keep_alive: Seconds | None = None  # how long it may then idle; None is for ever


class GatewayLease(Lease):
    kind: Literal["gateway"] = "gateway"
    activity: GatewayActivity = GatewayActivity()
    missing: Many[str] = ()  # text digests that batchers announce, and for which it has no files
    loader: Id | None = None  # the one that its demands are for
    turn: Serial = 0  # the latest of that loader's turns that it has acted on
    demands: Many[ModelDemand] = ()


ResidenceState = Literal["waiting", "loading", "ready", "closed", "unloading", "failed"]


class ModelResidence(BusRecord):
    """What a loader is doing with a model. One that is closed still runs, and takes no new requests."""

    model: str
    state: ResidenceState
    reason: str = ""
    bytes: Serial = 0  # set aside for it
    is_text_only: bool = False  # images would take memory that is not yet set aside
    used_at: float = 0.0  # with `keep_alive`, as in the latest demand
    keep_alive: Seconds | None = None
    retry_at: float = 0.0  # a request that comes sooner is told of a failure, and a later one tries again


class LoaderLease(Lease):
    """Of a `baton serve` that loads models on demand."""

    kind: Literal["loader"] = "loader"
    started: float  # Unix time
    turn: Serial = 0  # counts the changes of its models' states
    models: Many[ModelResidence] = ()


@dataclass(frozen=True)
class Roster:
    workers: tuple[WorkerLease, ...] = ()
    batchers: tuple[BatcherLease, ...] = ()
    gateways: tuple[GatewayLease, ...] = ()
    unreadable: dict[str, str] = field(default_factory=dict)  # holder to reason
    loaders: tuple[LoaderLease, ...] = ()

    @cached_property
    def placements(self) -> dict[str, Placement]:
        """By batcher. Of two placements that name one worker, that in service stands, or else the elder's."""
        placements, taken = {}, set[str]()
        for batcher in sorted(self.batchers, key=lambda each: (each.state != "ready", each.started, each.id)):
            if batcher.placement and taken.isdisjoint(batcher.placement.workers):
                placements[batcher.id] = batcher.placement
                taken.update(batcher.placement.workers)
        return placements

    def placement_for(self, worker: str) -> Placement | None:
        return next((each for each in self.placements.values() if worker in each.workers), None)

    def is_replaced(self, model: str, fingerprint: str) -> bool:
        """Whether all of a model's batchers have other weights than those that a fingerprint names."""
        batchers = [batcher for batcher in self.batchers if batcher.model == model]
        return bool(batchers) and not any(batcher.has_weights(fingerprint) for batcher in batchers)

    def pool(self, worker: WorkerLease) -> list[BatcherLease]:
        """The batchers that may take a worker, the eldest first."""
        pool = (batcher for batcher in self.batchers if batcher.pipeline == worker.pipeline)
        return sorted(pool, key=lambda batcher: (batcher.started, batcher.id))

    def refusal(self, worker: WorkerLease) -> str | None:
        """Why the batchers of a worker's pool will not use it, even as a spare."""
        pool = self.pool(worker)
        alike = [batcher for batcher in pool if not batcher.mismatch(worker)]
        if pool and not alike:
            return pool[0].mismatch(worker)
        fingerprints = {
            batcher.placement.fingerprint if batcher.placement else worker.fingerprint for batcher in alike
        }
        if fingerprints and worker.fingerprint not in fingerprints:
            return f"its fingerprint is {worker.fingerprint}, and the pipeline's is {min(fingerprints)}"
        return None
