"""From a roster to a placement. No I/O."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from itertools import accumulate, count, pairwise

from baton.backends.footprint import activation_bytes, slot_bytes
from baton.batcher.cache.pages import pages_for
from baton.batcher.cache.pools import PagePools
from baton.batcher.forming.optional_draft import (
    has_room_to_draft,
    least_pages_beside_draft,
    without_optional_draft,
)
from baton.batcher.forming.placement import (
    KV_SHARE,
    PAGED_KV_SHARE,
    depth,
    draft_shares,
    pages_that_fit,
    place,
    split_layers,
    usable_memory,
)
from baton.batcher.forming.tower import TowerSummary, with_tower
from baton.batcher.options import BatcherOptions
from baton.model.quants import kv_quant_in, quant_in
from baton.model.sparse import budget_in
from baton.model.spec import PAGE_TOKENS, ModelSpec, WeightBytes
from baton.protocol.errors import SetupError
from baton.protocol.leases import BatcherLease, FileVersions, Placement, Roster, StageAssignment, WorkerLease

PAGED_CONTEXT = 16384  # the limit while experts are paged, unless --max-context or --kv-memory sets it
POOLED_STEPS = 8  # whose rows a model that pools has pages for, beside its longest text


class PipelineIncomplete(Exception):
    """The workers that are there do not make a pipeline. The text says what is missing."""


@dataclass(frozen=True)
class CheckpointSummary:
    """What the batcher knows of a checkpoint."""

    spec: ModelSpec
    fingerprint: str
    sizes: Mapping[str, WeightBytes]  # for each --quant, which the workers choose
    versions: FileVersions
    tower: TowerSummary | str = ""  # or why it has none


def too_many_stages(stages: int, name: str, spec: ModelSpec) -> str | None:
    """Why a model cannot be split so far, if it cannot."""
    if stages <= (most := len(spec.cuts)):
        return None
    bound = "" if most == len(spec.layers) else ", some of which share KV or an indexer's choice"
    return (
        f"--stages is {stages}, but {name} has {len(spec.layers)} layers{bound}, "
        f"so only {most} layers can begin a stage: use at most {most} stages"
    )


def check_options(options: BatcherOptions, spec: ModelSpec) -> None:
    if refusal := too_many_stages(options.stages, options.model, spec):
        raise SetupError(refusal)
    pools = PagePools(spec, full_context(options, spec), torch=True)  # the least of any fp16 cache
    if options.kv_memory is not None and options.kv_memory < (least := pools.size(1)):
        slot = " and one sequence's recurrent state" if spec.recurrent else ""
        raise SetupError(
            f"--kv-memory is {options.kv_memory} bytes, less than one page of {PAGE_TOKENS} tokens{slot} "
            f"({least} bytes); a full context takes {pools.size(pools.context_pages)} bytes"
        )


def full_context(options: BatcherOptions, spec: ModelSpec) -> int:
    """The context limit, given enough KV memory."""
    return min(spec.context, options.max_context or spec.context)


def _pools(spec: ModelSpec, context: int, holder: WorkerLease | Placement) -> PagePools:
    sparse, kv_quant = budget_in(holder.fingerprint), kv_quant_in(holder.fingerprint)
    return PagePools(spec, context, torch=_is_torch(holder), sparse=sparse, kv_quant=kv_quant)


def context_advice(options: BatcherOptions, spec: ModelSpec, placement: Placement) -> str:
    """What would raise a context limit that was lowered."""
    pools = _pools(spec, full_context(options, spec), placement)
    if options.kv_memory and pools.pages_in(options.kv_memory) * PAGE_TOKENS <= placement.context:
        return "raise --kv-memory"
    if placement.paged and placement.context >= _paged_context(options, spec):
        return "give --max-context, which leaves less memory for the experts"
    return "add a stage or memory, or use --quant"


@dataclass
class EpochHistory:
    """What a batcher has learnt from its earlier epochs."""

    placement: Placement | None = None  # the latest
    timed_out: set[str] = field(default_factory=set)  # workers that missed a step's deadline


def form(
    roster: Roster,
    batcher: BatcherLease,
    options: BatcherOptions,
    model: CheckpointSummary,
    epoch: str,
    history: EpochHistory,
    *,
    settle: bool,
) -> Placement:
    """With `settle`, a pool that has served may use fewer stages than asked. Raises `PipelineIncomplete`."""
    taken = {
        worker
        for other, placement in roster.placements.items()
        if other != batcher.id
        for worker in placement.workers
    }
    offered = [each for each in roster.workers if each.pipeline == options.pipeline and each.id not in taken]
    own = set(history.placement.workers if history.placement else ())
    suitable = sorted(
        (each for each in offered if not batcher.mismatch(each)),
        key=lambda each: (
            each.id in history.timed_out,
            each.id not in own,
            isinstance(model.tower, TowerSummary) and each.tower != model.tower.fingerprint,
            each.hop is None,
            each.rank,
            each.id,
        ),
    )
    samplers = [each for each in suitable if each.role == "sampler"]
    if last := history.placement:
        samplers.sort(key=lambda each: each.fingerprint != last.fingerprint)
    stages = [each for each in suitable if each.role == "stage"]
    if own & taken:  # another batcher has inherited the pipeline, so this one is a stand-by
        history.placement, own = None, set()
    is_alone = not any(each.id in taken for each in roster.workers if each.pipeline == options.pipeline)
    settle &= history.placement is not None or (is_alone and any(each.hop is not None for each in suitable))
    reasons = [
        f"waiting for workers: {len(stages)} of {options.stages} stages, {len(samplers[:1])} of 1 sampler"
    ]
    for offering in samplers:
        sampler = without_optional_draft(offering)
        alike = [each for each in stages if each.fingerprint == sampler.fingerprint]
        fewest = min(options.stages, len(alike)) if settle else options.stages
        stage_sets = list(_stage_sets(alike, fewest, len(model.spec.cuts)))
        sizes = _sizes(model, alike, sampler)
        native = not _is_torch(sampler)
        may_page = native and sizes.experts > 0
        promised = history.placement.offered_context if history.placement else 0
        # Sooner than page with a context that strands requests in flight, it waits for a lost stage.
        awaits = history.placement is not None and len(alike) < len(history.placement.stages)
        for attempt in _attempts(options, model.spec, may_page, promised):
            lowered = options.model_copy(update={"max_context": attempt.context})
            # Every stage that joins holds weights that would otherwise be read from disk.
            for chosen in sorted(stage_sets, key=len, reverse=attempt.paged):
                memory = _usable_memory(chosen, sampler, roster, lowered, model)
                placement = _try_placement(chosen, sampler, memory, lowered, model, epoch, attempt)
                if placement and not (awaits and placement.paged and placement.context < promised):
                    if sampler is offering:
                        return placement
                    return _with_draft(placement, chosen, offering, roster, lowered, model, attempt)
        if stage_sets:
            room = sum(_usable_memory(alike, sampler, roster, lowered, model))
            weights = sum(sizes.resident(native=native, paged=may_page)) + sizes.embedding
            slot = sum(slot_bytes(model.spec))
            state = f", a sequence's {slot / 1e6:,.1f} MB of recurrent state" if slot else ""
            reasons = [
                f"the stages have {room / 1e6:,.0f} MB between them, too little for the KV cache{state} and "
                f"{weights / 1e6:,.0f} MB of layers; add one, or use --quant"
            ]

    if len(fingerprints := sorted({worker.fingerprint for worker in suitable})) > 1:
        reasons.append(
            f"they differ in precision, KV cache, sparse budget or back end "
            f"(fingerprints {', '.join(fingerprints)})"
        )
    reasons += [
        f"the {worker.role} on {worker.host} (pid {worker.pid}) is refused: {refusal}"
        for worker in offered
        if (refusal := roster.refusal(worker))
    ]
    reasons += [f"a service is refused: {reason}" for reason in sorted(set(roster.unreadable.values()))]
    raise PipelineIncomplete("; ".join(reasons))


@dataclass(frozen=True)
class _Attempt:
    least_pages: int  # that must fit
    context: int  # to leave activations for
    paged: bool  # of the experts, only those that one row reads must fit


def _sizes(model: CheckpointSummary, stages: Sequence[WorkerLease], sampler: WorkerLease) -> WeightBytes:
    sizes = model.sizes[quant_in(sampler.fingerprint)]
    return sizes if all(each.hardware.maps for each in stages) else sizes.unmapped()


def _paged_context(options: BatcherOptions, spec: ModelSpec) -> int:
    full = full_context(options, spec)
    return full if options.max_context or options.kv_memory else min(full, PAGED_CONTEXT)


def _attempts(options: BatcherOptions, spec: ModelSpec, may_page: bool, promised: int) -> Iterator[_Attempt]:
    """The best first. A shorter context would strand requests that were promised the last epoch's."""
    full, paged = full_context(options, spec), _paged_context(options, spec)
    least = pages_for(paged) if may_page else 1  # or more memory could give less context
    yield from (each for each in _halved(full, paged=False) if each.least_pages >= least)
    if may_page:
        yield from _halved(max(paged, min(full, promised)), paged=True)


def _halved(context: int, *, paged: bool) -> Iterator[_Attempt]:
    pages = pages_for(context)
    yield _Attempt(pages, context, paged)
    while pages > 1:
        yield _Attempt(pages // 2, min(context, pages * PAGE_TOKENS), paged)
        pages //= 2


def _stage_sets(stages: list[WorkerLease], least: int, most: int) -> Iterator[list[WorkerLease]]:
    """Stages to try, in pipeline order: the fewest first, and the preferred before the roomiest."""
    roomiest = sorted(stages, key=lambda each: -(each.hardware.limit or each.hardware.memory))
    for size in range(max(1, least), min(len(stages), most) + 1):
        for chosen in (stages[:size], roomiest[:size]):
            # Those that hold weights keep their positions.
            vacant = (hop for hop in count() if all(each.hop != hop for each in chosen))
            hops = {each.id: next(vacant) if each.hop is None else each.hop for each in chosen}
            yield sorted(chosen, key=lambda each: (each.rank, hops[each.id]))


def _is_torch(computing: WorkerLease | Placement) -> bool:
    return "-torch-" in computing.fingerprint


def _usable_memory(
    stages: list[WorkerLease],
    sampler: WorkerLease,
    roster: Roster,
    options: BatcherOptions,
    model: CheckpointSummary,
) -> list[int]:
    torch, context = _is_torch(sampler), full_context(options, model.spec)
    gpu = any(each.hardware.device != "cpu" for each in (*stages, sampler))
    rows = options.most_rows(model.spec, context)
    activations = partial(activation_bytes, model.spec, rows, torch=torch, gpu=gpu)
    sampling = activations(context if sampler.hardware.draft else 0)
    return usable_memory(
        [stage.hardware for stage in stages],
        sampler.hardware,
        model.sizes[quant_in(sampler.fingerprint)].head + sampling,
        activations(context),
        [each.hardware for each in roster.workers if each.role == "stage" and each not in stages],
    )


def _try_placement(
    stages: list[WorkerLease],
    sampler: WorkerLease,
    memory: list[int],
    options: BatcherOptions,
    model: CheckpointSummary,
    epoch: str,
    attempt: _Attempt,
) -> Placement | None:
    spec, sizes = model.spec, _sizes(model, stages, sampler)
    hardware = [stage.hardware for stage in stages]
    torch, pools = _is_torch(sampler), _pools(spec, attempt.context, sampler)
    weights_before = [0, *accumulate(sizes.resident(native=not torch, paged=attempt.paged))]
    draft_pages = draft_shares(hardware, sampler.hardware)
    # `check_options` passes the smallest page, which may be a little short of this one.
    pages = options.kv_memory and max(1, pools.pages_in(options.kv_memory))
    least = min(pages or attempt.least_pages, attempt.least_pages)
    # What is placed is runs of layers, inside which no stage may begin.
    bounds = [*spec.cuts, len(spec.layers)]
    layer_costs = sizes.layers if attempt.paged else sizes.active
    costs = [sum(layer_costs[start:stop]) for start, stop in pairwise(bounds)]

    tower = model.tower.burden(stages[0]) if isinstance(model.tower, TowerSummary) else 0

    def layers_of(runs: range) -> range:
        return range(bounds[runs.start], bounds[runs.stop])

    def spare(stage: int, layers: range) -> int:
        weights = weights_before[layers.stop] - weights_before[layers.start]
        return memory[stage] - weights - (0 if stage else sizes.embedding + tower)

    def fits(stage: int, runs: range) -> bool:  # pages take memory only when used
        layers = layers_of(runs)
        return spare(stage, layers) >= pools.size(least, layers) + least * draft_pages[stage]

    if attempt.paged:  # the disk sets the pace, so every stage holds the same share of its weights
        burdens = [0 if stage else sizes.embedding for stage in range(len(stages))]
        placed = split_layers(costs, [max(1, each) for each in memory], burdens, fits)
    else:
        placed = place(costs, sizes.head, hardware, sampler.hardware, fits)
    if placed is None:
        return None
    ranges = list(map(layers_of, placed))
    spares = [spare(*each) for each in enumerate(ranges)]

    def pages_in(stage: int, room: int) -> int:
        return pools.pages_in(room, ranges[stage], draft_pages[stage])

    wanted, share = (pools.context_pages, PAGED_KV_SHARE) if attempt.paged else (pools.wanted_pages, KV_SHARE)
    pages = pages or pages_that_fit(spares, pages_in, wanted, share)
    if spec.pooling and spec.causal and not options.kv_memory:  # it caches nothing
        pages = min(pages, pools.context_pages + POOLED_STEPS * pages_for(options.step_rows(spec)))
    for stage, own in enumerate(hardware):
        # A hard limit, or room that images have been promised, neither of which --kv-memory can lift.
        if own.cgroups or own.device != "cpu" or (tower and not stage):
            pages = min(pages, pages_in(stage, spares[stage]))
    placement = Placement(
        epoch=epoch,
        stages=tuple(
            StageAssignment(worker=stage.id, start=layers.start, stop=layers.stop)
            for stage, layers in zip(stages, ranges, strict=True)
        ),
        sampler=sampler.id,
        fingerprint=sampler.fingerprint,
        pages=pages,
        context=min(attempt.context, pages * PAGE_TOKENS),
        depth=depth(hardware),
        window_pages=pools.window_pages(pages),
        state_slots=pools.state_slots(pages),
        paged=attempt.paged,
        weight_bytes=sizes.total,
        task=spec.pooling.kind if spec.pooling else "generate",
        causal=spec.causal,
        one_host=len({(each.host, each.hardware.machine) for each in (*stages, sampler)}) == 1,
    )
    cache = pools.size(pages, ranges[0]) + pages * draft_pages[0]
    return with_tower(placement, stages[0], model.tower, spares[0], cache)


def _with_draft(
    plain: Placement,
    stages: list[WorkerLease],
    sampler: WorkerLease,
    roster: Roster,
    options: BatcherOptions,
    model: CheckpointSummary,
    attempt: _Attempt,
) -> Placement:
    """The placement with the sampler's optional draft model, if `plain` can spare the memory."""
    head = model.sizes[quant_in(sampler.fingerprint)].head
    if not plain.paged and has_room_to_draft([each.hardware for each in stages], sampler.hardware, head):
        least = least_pages_beside_draft(plain, is_stated=bool(options.kv_memory))
        memory = _usable_memory(stages, sampler, roster, options, model)
        attempt = replace(attempt, least_pages=least)
        drafting = _try_placement(stages, sampler, memory, options, model, plain.epoch, attempt)
        if drafting and drafting.pages >= least:
            return drafting
    return plain.model_copy(update={"drafts": False})
