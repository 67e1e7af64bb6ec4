"""A whole tile's rows cannot be parted, so where they would hold others up, they are cut by layer instead.

A *slice* is all those rows in a range of layers. It counts as the rows of prefill that make the same share of
the work. Until the last slice the rows stay the sequence's next, so it keeps their pages and their window,
and no other sequence passes over them. Slices run after a step's chunks, so they may read what those store,
and their own rows can be read from the next step on.
"""

from bisect import bisect_right
from math import ceil

from baton.batcher.scheduling.batch import ScheduledBatch, ScheduledSlice
from baton.batcher.scheduling.cost import CostModel
from baton.batcher.scheduling.limits import SchedulerLimits
from baton.batcher.scheduling.sequence import ScheduledSequence, SlicedTile
from baton.protocol.messages import LayerSlice
from baton.roofline.work import StepSize


def add_slice(
    batch: ScheduledBatch,
    sequence: ScheduledSequence,
    limits: SchedulerLimits,
    cost: CostModel,
    rows: int,
    seconds: float,
    *,
    is_due: bool,
) -> bool:
    """Add a slice that is worth up to `rows` rows, or the least one if it `is_due`. `seconds` caps the step.

    Returns whether the sequence's next rows go in slices, even if this step has no room for one.
    """
    start, stops = sequence.scheduled, limits.tower.slice_stops if limits.tower else ()
    tile = sequence.tiles and sequence.tiles.unbroken(start + 1)
    if not tile or len(stops) < 2 or sequence.state or sequence.wanted(count := tile.end - start):
        return False
    is_awaited = batch.has_others or seconds < limits.quiet_seconds  # a lower cap is for those who may come
    overruns = is_awaited and cost.predict(batch.with_rows(sequence, count)) + batch.tower_seconds > seconds
    if not (sequence.half_done or (overruns and rows < count)):
        return False
    own, layers = sequence.half_done or SlicedTile(start), stops[-1]
    # A step's rows are spread over the stages, but the slices of all steps in flight meet at one.
    worth = count * limits.depth / layers  # rows, for a layer
    first = bisect_right(stops, own.layer)
    last = bisect_right(stops, own.layer + rows / worth) - 1
    if is_due:
        last = max(first, last) if overruns else len(stops) - 1
    if rows <= 0 or last < first or sequence.covered < tile.end:
        return True
    part, size = range(own.layer, stops[last]), StepSize().plus(start, count, 0)
    forecast, counted = cost.predict(size) * len(part) / layers, min(rows, ceil(worth * len(part)))
    batch.slices.append(ScheduledSlice(sequence, own, size, part, part.stop == layers, forecast))
    batch.tower_seconds += limits.depth * forecast
    batch.tower_rows += counted
    batch.prefill_rows += counted
    batch.admission_cost += 0 if sequence.announced else sequence.cost
    sequence.sliced, own.layer, own.rows = own, part.stop, count * part.stop // layers
    return True


def hand_over(own: ScheduledSlice) -> LayerSlice:
    """Give a slice to its step, once that has all its chunks."""
    if own.is_last:
        own.sequence.fill(own.size.rows)
    chunk = own.sequence.advance(own.size.rows, 0, 0, 0, partly=not own.is_last)
    return LayerSlice(chunk=chunk, start=own.layers.start, stop=own.layers.stop)
