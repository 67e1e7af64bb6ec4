"""Placements on made-up workers."""

from baton.batcher.forming import formation
from baton.batcher.options import BatcherOptions
from baton.model.describe import describe
from baton.protocol.leases import BatcherLease, FileVersions, PipelineLoad, Roster, WorkerLease
from tests.support.hardware import hardware
from tests.unit.model.families.published import MODELS


def roster_of(workers, sampler, backend="native", tower=""):
    common = {"model": "m", "host": "h", "pid": 1, "pipeline": "main", "checkpoint": "c"}
    leases = tuple(
        WorkerLease(
            **common,
            id=f"{index:016x}",
            role="stage" if index else "sampler",
            rank=0,
            fingerprint=f"baton-{backend}-none-a1-c",
            hardware=each,
            tower=tower,
        )
        for index, each in enumerate((sampler, *workers))
    )
    batcher = BatcherLease(
        **common, id="b" * 16, started=0, state="forming", reason="", placement=None, load=PipelineLoad()
    )
    return Roster(leases, (batcher,))


def form(spec, sizes, workers, sampler, backend="native", last=None, tower="", **options):
    """`last` is the placement of the epoch before."""
    roster = roster_of(workers, sampler, backend, tower and tower.fingerprint)
    return formation.form(
        roster,
        roster.batchers[0],
        BatcherOptions(model="m", **options),
        formation.CheckpointSummary(spec, "c", {"none": sizes}, FileVersions(), tower),
        "e" * 16,
        formation.EpochHistory(last),
        settle=last is not None,
    )


def machines(*gibs):
    return [hardware(machine=str(index), memory=int(each * 2**30)) for index, each in enumerate(gibs)]


def published_spec(name):
    return describe(MODELS[name][0], name)[1]


def form_published(name, quant, *gibs, **options):
    """With a stage on each machine of so much free memory, and the sampler on the last."""
    spec, workers = published_spec(name), machines(*gibs)
    return form(spec, spec.weight_bytes(quant), workers, workers[-1], **options)
