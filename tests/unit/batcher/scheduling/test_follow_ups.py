"""When the batcher leaves the tokens' path, and what a step says of pages. The simulation checks output."""

import pytest

from baton.protocol.codec import encode
from baton.protocol.errors import ProtocolError
from baton.protocol.messages import Chunk, FollowUpTiming, Halt, SequenceOutcome, Step, StepResult
from baton.worker.page_tables import WorkerPageTables
from tests.unit.batcher.scheduling.test_scheduler import GATEWAY, Bench


def decoding(*tiers, **limits):
    bench = Bench(**limits)
    for tier in tiers:
        bench.submit(10, tier=tier, request=tier)
    for _ in range(4):
        bench.step()
    return bench


def followed(step, steps, **changes):
    """The result of a step and of so many follow-ups, each with one token."""
    (chunk,) = step.chunks
    fields = {"tokens": (2,) * (1 + steps), "followed_to": chunk.position + steps} | changes
    timing = FollowUpTiming(rows=1, attended=20, busy=(0.02,), drafting=0, elapsed=0.021)
    outcome = SequenceOutcome(slot=chunk.slot, finished=False, **fields)
    return StepResult(number=step.number, outcomes=(outcome,), busy=(0.02,), follow_ups=(timing,) * steps)


@pytest.mark.parametrize(
    ("tiers", "limits", "allowed"),
    [
        (["standard"], {}, True),
        (["standard"], {"depth": 3}, True),
        (["flex"] * 3, {}, True),
        (["standard", "flex"], {}, False),
        (["standard"] * 3, {"depth": 3}, False),  # they are in different steps
        (["standard"] * 3, {"step_rows": 4}, False),  # one waits
    ],
)
def test_a_step_may_be_followed_up_only_while_there_is_nothing_to_decide(tiers, limits, allowed):
    step = decoding(*tiers, **limits).scheduler.schedule()
    assert {chunk.until > 0 for chunk in step.chunks} == {allowed}


@pytest.mark.parametrize("order", ["submit", "cancel"])
def test_an_order_halts_the_follow_ups_once_and_is_in_the_very_next_step(order):
    bench = decoding("standard", depth=3)
    scheduler = bench.scheduler
    step = scheduler.schedule()
    assert scheduler.halt() is None
    bench.submit(5) if order == "submit" else scheduler.cancel(GATEWAY, 0)
    assert [scheduler.halt(), scheduler.halt(), scheduler.schedule()] == [
        Halt(number=step.number),
        None,
        None,
    ]
    scheduler.apply(followed(step, 7))
    after = scheduler.schedule()
    assert after.number == step.number + 8
    if order == "submit":
        assert [each.position for each in after.chunks] == [step.chunks[0].position + 8, 0]
    else:
        assert (after.chunks, after.released) == ((), (0,))


def test_follow_ups_count_as_steps_and_their_tokens_not_as_drafts():
    scheduler = decoding("standard").scheduler
    scheduler.apply(followed(scheduler.schedule(), 7))
    load = scheduler.load()
    assert (load.steps, load.tiers["standard"].tokens, load.drafted, load.accepted) == (12, 12, 0, 0)
    assert load.tiers["standard"].seconds == pytest.approx(12 * 0.02)


@pytest.mark.parametrize(
    ("limits", "changes"), [({"plan_ahead": 0}, {}), ({}, {"followed_to": 900}), ({}, {"tokens": (2,) * 900})]
)
def test_follow_ups_beyond_what_was_allowed_end_the_epoch(limits, changes):
    scheduler = decoding("standard", **limits).scheduler
    with pytest.raises(ProtocolError, match=r"did not allow|does not fit"):
        scheduler.apply(followed(scheduler.schedule(), 2, **changes))


def test_a_decode_step_is_no_larger_for_a_long_context():
    sizes = []
    for length in (400, 8000):
        bench = Bench(step_rows=8192)
        bench.submit(length)
        sizes.append([len(encode(bench.step())) for _ in range(4)][-1])
    assert sizes[1] <= sizes[0] + 8 < 200


@pytest.mark.parametrize(
    "change", [{"pages": (9,), "pages_kept": 3}, {"window_pages": (9,), "window_kept": 3}]
)
def test_a_change_that_leaves_a_gap_in_a_workers_table_is_refused(change):
    tables, rows = WorkerPageTables(), {"slot": 0, "position": 0, "tokens": (1,), "wanted": 1}
    tables.apply(Step(number=1, chunks=(Chunk(**rows, pages=(1, 2), window_pages=(3, 4)),)))
    with pytest.raises(ValueError, match="cannot keep 3"):
        tables.apply(Step(number=2, chunks=(Chunk(**rows, **change),)))
