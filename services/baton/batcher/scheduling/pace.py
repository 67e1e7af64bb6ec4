"""How many standard streams decode beside the fast ones, read off the measured cost of a step.

Each row that is added slows the fast streams and narrows their lead, and raises the total throughput. Rows
are added until the fast streams would miss an aim. Where the total then misses its own, they go on until both
miss by the same share.
"""

from collections.abc import Sequence

from baton.batcher.scheduling.cost import CostModel
from baton.batcher.scheduling.sequence import ScheduledSequence
from baton.roofline.work import StepSize

OWN_SPEED = 0.8  # of a fast stream, against its speed with no standard ones
LEAD = 4.0  # its speed over a standard stream's
TOTAL = 0.6  # the throughput, against that of the standard streams alone
MARGIN = 1.05  # over each aim, for the cost model's errors


def paced_rows(
    above: StepSize, fast_streams: int, crowd: Sequence[ScheduledSequence], cost: CostModel, depth: int
) -> float:
    """The mean number of rows a step for the decoding `crowd`, in steps that hold `above` already."""
    alone, streams = cost.predict(above), len(crowd) / depth
    if not (alone and crowd):
        return 0.0
    position, most = sum(each.scheduled for each in crowd) // len(crowd), -(-len(crowd) // depth)

    def seconds(before: StepSize, rows: int) -> float:
        return cost.predict(
            StepSize(before.rows + rows, before.attended + rows * (position + 1), before.wanted + rows)
        )

    crowd_rate = most / seconds(StepSize(), most)
    # A crowd that hardly slows a step is hardly held back: the fast streams would gain nothing by it.
    lead = min(MARGIN * LEAD, (seconds(above, most) / alone / MARGIN) ** 2)
    # With no crowd they would have follow-ups, which save the batcher's work and one of `depth` + 2 hops.
    # However slow the links, a step with no added row must meet the aim, or `slack` would start below 0.
    idle = max(alone - cost.hop_seconds * 2 / (depth + 3), alone * MARGIN**2 * OWN_SPEED)

    def slack(rows: int) -> float:
        """How far the fast streams are over their aims, less how near the total is to its own."""
        step = seconds(above, rows)
        fast = idle / step / (MARGIN * OWN_SPEED)
        if rows:
            fast = min(fast, streams / rows / lead)
        total = (fast_streams + rows) / step / crowd_rate / (MARGIN * TOTAL)
        return fast - min(1.0, total)

    before = slack(0)
    for rows in range(1, most + 1):
        if (after := slack(rows)) < 0:
            return rows - 1 + before / (before - after)
        before = after
    return float(most)
