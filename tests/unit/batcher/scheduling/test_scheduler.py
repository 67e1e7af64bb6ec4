"""Policy: who gets which rows. That the output is right under any schedule is the simulation's job."""

from collections import Counter

import pytest

from baton.batcher.cache.pages import PageAllocator
from baton.batcher.scheduling.builder import PREFILL_SHARE
from baton.batcher.scheduling.cost import CostModel
from baton.batcher.scheduling.limits import SchedulerLimits
from baton.batcher.scheduling.scheduler import Scheduler
from baton.protocol.errors import ProtocolError
from baton.protocol.messages import BatcherOrders, SequenceOutcome, StepResult, Submit
from baton.protocol.sampling import Sampling
from baton.protocol.tokens import pack
from baton.roofline.work import StepSize

GATEWAY = "0" * 16


class Bench:
    """A scheduler whose steps cost 20 ms plus `row_seconds` a row."""

    def __init__(self, row_seconds=0.0, **limits):
        defaults = {"pages": 4096, "context": 8192, "vocab": 10, "step_rows": 512, "depth": 1}
        self.scheduler = Scheduler(SchedulerLimits(**defaults | limits))
        self.row_seconds = row_seconds
        self.lengths = []  # of the prompts, by ticket

    def submit(self, length, max_tokens=100, request="r", **fields):
        self.lengths.append(length)
        submit = Submit(
            ticket=len(self.lengths) - 1,
            request=request,
            sampling=Sampling(max_tokens=max_tokens),
            tokens=pack((1,) * length),
            prompt_length=length,
            report_from=length,
            **{"scope": f"{len(self.lengths):x}"} | fields,
        )
        valid, refusals = self.scheduler.validate(BatcherOrders(gateway=GATEWAY, submits=[submit]))
        self.scheduler.notices += refusals
        self.scheduler.submit(GATEWAY, valid)

    def finish(self, step):
        outcomes = [
            SequenceOutcome(slot=c.slot, tokens=(2,), finished=False) for c in step.chunks if c.wanted
        ]
        seconds = 0.02 + self.row_seconds * sum(rows(step))
        self.scheduler.apply(StepResult(number=step.number, outcomes=outcomes, busy=(seconds,)))
        return step

    def step(self):
        return self.finish(self.scheduler.schedule())


def rows(step):
    return [len(chunk.tokens) for chunk in step.chunks]


def test_a_request_joins_the_next_step_behind_the_decodes():
    bench = Bench()
    bench.submit(10)
    assert rows(bench.step()) == [10]
    bench.submit(600)
    bench.submit(5)
    assert [rows(bench.step()) for _ in range(3)] == [[1, 511], [1, 89, 5], [1, 1, 1]]


def test_prefill_is_cut_to_the_time_cap_only_while_something_decodes():
    bench = Bench(row_seconds=0.004)
    bench.submit(1024)
    assert [rows(bench.step()) for _ in range(4)] == [[512], [512], [1], [1]]
    bench.submit(2000)
    for _ in range(4):
        assert 96 <= sum(rows(bench.step())) <= (0.5 - 0.02) / 0.004


def test_prefill_keeps_its_share_however_slow_a_row_is():
    bench = Bench(row_seconds=1.0)
    bench.submit(8)
    bench.step(), bench.step()
    bench.submit(200)
    assert rows(bench.step()) == [1, PREFILL_SHARE]


def test_a_deep_pipeline_splits_prompts_and_decodes_evenly():
    bench = Bench(depth=2)
    for _ in range(6):
        bench.submit(40)
    for expected in ([40] * 3, [1] * 3, [1] * 3):
        steps = [bench.scheduler.schedule(), bench.scheduler.schedule()]
        assert bench.scheduler.schedule() is None
        assert [rows(bench.finish(step)) for step in steps] == [expected, expected]


def test_the_youngest_is_preempted_and_comes_back_with_all_its_tokens():
    bench = Bench(pages=4, context=64)
    bench.submit(16, 48)
    bench.submit(16, 48)
    while not (step := bench.step()).released:
        pass
    assert (step.released, [chunk.slot for chunk in step.chunks]) == ((1,), [0])
    bench.scheduler.cancel(GATEWAY, 0)
    [admission] = bench.step().admitted
    assert (admission.ticket, admission.tokens) == (1, pack((1,) * 16 + (2,) * 17))


@pytest.mark.parametrize("limits", [{"step_rows": 8}, {"pages": 12, "context": 192}])
def test_a_tenant_that_holds_every_slot_or_page_makes_way_for_another(limits):
    bench = Bench(**limits)
    for _ in range(50):
        bench.submit(2, tenant="a")
    for _ in range(5):
        bench.step()
    bench.submit(2, tenant="b")
    assert 50 in [admission.ticket for _ in range(2) for admission in bench.step().admitted]
    preemptions = bench.scheduler.load().preemptions
    for _ in range(5):
        bench.step()
    assert bench.scheduler.load().preemptions == preemptions


def test_tenants_take_turns_at_prefill():
    bench = Bench()
    for tenant in "aaaaaaab":
        bench.submit(2000, tenant=tenant)
    assert [bench.step().chunks[0].slot for _ in range(4)] == [0, 1, 0, 1]


def test_sequences_that_arrive_together_compute_and_hold_their_prefix_once():
    bench = Bench()
    for _ in range(8):
        bench.submit(1000, scope="a")
    assert [rows(bench.step()) for _ in range(2)] == [[512], [488] + [8] * 3]
    assert rows(bench.step()) == [1] * 4 + [8] * 4
    assert bench.scheduler.load().pages_used == 62 + 8
    assert [each.cached for _, each in bench.scheduler.notices] == [992] * 7


def test_a_cancelled_prefill_serves_its_retry_and_no_other_scope():
    bench = Bench()
    bench.submit(600, scope="a")
    bench.step()
    bench.scheduler.cancel(GATEWAY, 0)
    bench.submit(600, scope="a")
    bench.submit(600, scope="b")
    assert [chunk.position for chunk in bench.step().chunks] == [512, 0]


def test_the_least_recently_used_prefix_is_evicted_from_its_end():
    bench = Bench(pages=12, context=192)

    def reused(scope, length=65):
        bench.submit(length, scope=scope)
        position = bench.step().chunks[0].position
        bench.scheduler.cancel(GATEWAY, len(bench.lengths) - 1)
        return position

    assert [reused(scope) for scope in "abac"] == [0, 0, 64, 0]
    assert [reused(scope) for scope in "ab"] == [64, 48]


def test_idle_work_runs_only_while_nothing_else_does():
    bench = Bench()
    bench.submit(100, tier="idle")
    bench.submit(4, max_tokens=1000, tier="flex")
    assert [len(bench.step().chunks) for _ in range(600)] == [1] * 600
    bench.scheduler.cancel(GATEWAY, 1)
    assert rows(bench.step()) == [100]


def test_a_suspect_runs_alone_until_its_next_token():
    bench = Bench(depth=2)
    bench.submit(4)
    bench.step()
    decode = bench.scheduler.schedule()
    bench.submit(40, alone=True)
    assert (rows(decode), bench.scheduler.schedule(), bench.scheduler.notices) == ([1], None, [])
    bench.finish(decode)
    assert [[chunk.slot for chunk in bench.step().chunks] for _ in range(4)] == [[1], [0], [0], [1]]
    assert [(each.ticket, each.isolated) for _, each in bench.scheduler.notices] == [
        (1, True),
        (1, False),
        (1, True),
    ]


def test_load_counts_requests_not_sequences():
    bench = Bench(step_rows=4)
    for request in "aabb":
        bench.submit(2, request=request)
    bench.step()
    assert (bench.scheduler.load().running, bench.scheduler.load().waiting) == (1, 1)


def test_a_sequence_past_the_context_is_refused_and_a_stray_result_is_an_error():
    bench = Bench(context=64)
    bench.submit(60, 5)
    assert "65 tokens" in bench.scheduler.notices[0][1].refusal
    assert bench.scheduler.schedule() is None
    with pytest.raises(ProtocolError):
        bench.scheduler.apply(StepResult(number=1, outcomes=(), busy=()))


def test_the_cost_model_learns_a_machine_and_decoding_does_not_erase_it():
    def seconds(work):
        return 0.03 + 0.002 * work.rows + 2e-7 * work.attended + 0.001 * work.wanted

    model = CostModel()
    steps = [StepSize().plus(position, 256, 0) for position in range(0, 8192, 256)] + [
        StepSize().plus(0, 20, 1)
    ]
    for work in steps + [StepSize().plus(position % 500, 1, 1) for position in range(3000)]:
        model.observe(work, seconds(work))
    for work in (StepSize().plus(0, 100, 1), StepSize().plus(6000, 400, 0), StepSize().plus(300, 1, 1)):
        assert model.predict(work) == pytest.approx(seconds(work), rel=0.1)


def test_the_lowest_free_page_goes_first():
    pages = PageAllocator(10**9)
    assert pages.allocate(5) == [0, 1, 2, 3, 4]
    pages.release([3, 1])
    assert pages.allocate(3) == [1, 3, 5]
    with pytest.raises(ValueError, match="not in use"):
        pages.release([6])
    with pytest.raises(ValueError, match="are free"):
        pages.allocate(10**9)


@pytest.mark.parametrize("depth", [1, 3])
def test_suspects_take_turns_with_the_others_and_are_blamed_only_for_their_own_steps(depth):
    bench, in_flight, blamed, tokens = Bench(depth=depth), [], set(), Counter()
    for _ in range(3):
        bench.submit(4)
    bench.submit(8000, alone=True)
    bench.submit(1000, alone=True)
    for _ in range(40):
        while step := bench.scheduler.schedule():
            for _, notice in bench.scheduler.notices:
                (blamed.add if notice.isolated else blamed.discard)(notice.ticket)
            bench.scheduler.notices.clear()
            in_flight.append(step)
            slots = {chunk.slot for each in in_flight for chunk in each.chunks}
            suspects = {slot for slot in slots if slot > 2 and not tokens[slot]}
            assert suspects == blamed and (not suspects or len(slots) == 1)
        for chunk in bench.finish(in_flight.pop(0)).chunks:
            tokens[chunk.slot] += chunk.wanted
            if chunk.wanted:
                blamed.discard(chunk.slot)
    assert min(tokens[slot] for slot in range(3)) >= 40 // (depth + 1) - 1
    assert tokens[4] > tokens[3]


def test_the_step_that_the_manual_works_through():
    bench = Bench(row_seconds=0.002)
    bench.submit(40, scope="a")
    (first,) = bench.step().chunks
    bench.submit(100, scope="b")
    for _ in range(8):
        bench.step()
    bench.submit(600, scope="a")
    chunks = bench.step().chunks
    table = [(chunk.position, len(chunk.tokens), chunk.wanted) for chunk in chunks]
    assert table == [(48, 1, 1), (107, 1, 1), (32, 238, 0)]
    assert chunks[2].pages[:2] == first.pages[:2]
    assert [bench.step().chunks[2].wanted for _ in range(2)] == [0, 1]
