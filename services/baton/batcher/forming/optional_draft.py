"""Whether there is memory for a draft model that nobody asked for.

The pipeline is placed as if there were none. The draft model then gets only what that placement can spare:
it never costs a stage, a token of context, or more than half of the KV cache.
"""

from collections.abc import Sequence

from baton.batcher.cache.pages import pages_for
from baton.protocol.leases import Placement, WorkerHardware, WorkerLease


def without_optional_draft(sampler: WorkerLease) -> WorkerLease:
    """The same object, unless it offers such a model."""
    if not sampler.hardware.draft_optional:
        return sampler
    hardware = sampler.hardware.model_copy(update={"draft": 0, "draft_page": 0})
    return sampler.model_copy(update={"hardware": hardware})


def has_room_to_draft(stages: Sequence[WorkerHardware], sampler: WorkerHardware, head: int) -> bool:
    """By the sampler's own limits, which no placement of stages looks at."""
    beside = [each for each in stages if (each.machine, each.device) == (sampler.machine, sampler.device)]
    # A sampler that is started again sees less free than the stages did, which have loaded since.
    free = max(each.memory for each in (sampler, *beside)) - sum(each.limit or 0 for each in beside)
    limits = [free, sampler.limit or free, *(each.limit - sampler.process for each in sampler.cgroups)]
    return head + sampler.draft <= min(limits)


def least_pages_beside_draft(plain: Placement, *, is_stated: bool) -> int:
    """Of the pages that a placement has without it. A size that an operator has stated stays whole."""
    return plain.pages if is_stated else max(pages_for(plain.context), plain.pages // 2)
