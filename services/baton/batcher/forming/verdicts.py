"""From a later roster to a verdict on a placement, or on the batcher's files. No I/O."""

from baton.batcher.options import BatcherOptions
from baton.protocol.leases import BatcherLease, Placement, Roster


def could_grow(placement: Placement, roster: Roster, options: BatcherOptions) -> bool:
    """Whether a pipeline lacks stages, or pages its experts while a stage of its pool is unused."""
    used = {worker for each in (placement, *roster.placements.values()) for worker in each.workers}
    offered = {
        each.id for each in roster.workers if (each.pipeline, each.role) == (options.pipeline, "stage")
    }
    return len(placement.stages) < options.stages or (placement.paged and bool(offered - used))


def is_growth(old: Placement, new: Placement) -> bool:
    has_more = len(new.stages) > len(old.stages)
    return (has_more or not new.paged) and new.context >= old.context if old.paged else has_more


def has_mismatched_workers(roster: Roster, batcher: BatcherLease) -> bool:
    """Whether a worker of the batcher's pool has other files."""
    return any(each.pipeline == batcher.pipeline and batcher.mismatch(each) for each in roster.workers)


def has_disputed_files(roster: Roster, batcher: BatcherLease) -> bool:
    """Whether a gateway cannot find the batcher's files, or a replica has others by the same name."""
    text = batcher.versions.text_digest
    return any(text in gateway.missing for gateway in roster.gateways) or any(
        (each.model, each.versions.revision) == (batcher.model, batcher.versions.revision)
        and (each.checkpoint, each.versions.text_digest) != (batcher.checkpoint, text)
        for each in roster.batchers
        if each.id != batcher.id
    )


def is_loaded(placement: Placement, roster: Roster) -> bool:
    ready = {
        worker.id for worker in roster.workers if (worker.state, worker.epoch) == ("ready", placement.epoch)
    }
    return ready.issuperset(placement.workers)


def fault(placement: Placement, roster: Roster, batcher: BatcherLease, *, serving: bool) -> str | None:
    """Why an epoch cannot go on, if it cannot."""
    if placement not in roster.placements.values():
        return "another batcher has taken one of the workers"
    workers = {worker.id: worker for worker in roster.workers}
    for hop, member in enumerate(placement.workers):
        name = "the sampler" if member == placement.sampler else f"stage {hop}"
        worker = workers.get(member)
        if worker is None:
            return f"{name} has gone"
        if mismatch := batcher.mismatch(worker):
            return f"{name} has opened other files: {mismatch}"
        if (worker.state, worker.epoch) == ("failed", placement.epoch):
            return f"{name} failed: {worker.reason}"
        if serving and (worker.state, worker.epoch) != ("ready", placement.epoch):
            return f"{name} left the epoch"
    return None
