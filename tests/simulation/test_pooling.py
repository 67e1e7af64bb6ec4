"""Sequences that end in a vector, through the real scheduler, stage core, sampler core and ledger."""

from collections import Counter
from dataclasses import replace

import numpy as np
import pytest

from baton.batcher.scheduling.limits import SchedulerLimits
from baton.batcher.scheduling.scheduler import Scheduler
from baton.batcher.scheduling.sequence import ScheduledSequence
from baton.gateway.mesh.interface import Job, PooledRows
from baton.protocol.messages import BatcherOrders, SequenceOutcome, StepResult, Submit
from baton.protocol.sampling import Sampling
from baton.protocol.tokens import pack
from baton.sampler.vectors import VectorRouter
from baton.stage.pooling import RowGatherer
from tests.support.fake_model import POISON, VOCAB, digest
from tests.support.world import GATEWAY, World

SEEDS = 14
NOTHING = Sampling(max_tokens=0)


class FakePooler:
    """A vector is the digest of the rows that it was given, and how many of them it was to skip."""

    def pool(self, rows, counts, skipped=()):
        texts = np.split(rows[:, 1].astype(int), np.cumsum(counts)[:-1])
        skipped = skipped or [0] * len(counts)
        return np.float32([(digest(own.tolist()), skip) for own, skip in zip(texts, skipped, strict=True)])


def expected_vector(job):
    ends = range(len(job.prompt) - job.pooled.wanted + 1, len(job.prompt) + 1)
    return np.float32([digest([digest(job.prompt[:end]) for end in ends]), job.pooled.skipped]).tobytes()


class PoolingWorld(World):
    def __init__(self, seed, causal, **kinds):
        self.causal = causal
        super().__init__(seed, **kinds)
        self.jobs += [self._random_job() for _ in range(8)]
        self.outputs, self.finishes = [[] for _ in self.jobs], [None] * len(self.jobs)
        self.trickles, self.lateness = False, 0
        self.jobs = [replace(job, sampling=NOTHING, pooled=job.pooled or PooledRows(1)) for job in self.jobs]

    def _random_job(self):
        rng = self.random
        if (others := [job for job in self.jobs if job.pooled]) and rng.random() < 0.3:
            return rng.choice(others)  # which the prefix cache would answer
        prompt = tuple(rng.choices(range(VOCAB), k=rng.randint(1, rng.choice([5, self.limits.context]))))
        wanted = rng.choice([1, len(prompt)])
        return Job(prompt, NOTHING, pooled=PooledRows(wanted, rng.randrange(wanted)))

    def _sample(self):
        """These runs are too short for many of the usual cancels."""
        index = self.random.randrange(len(self.jobs))
        if (
            self.links[-1]
            and self.random.random() < 0.05
            and any(r.unfinished for r in self.requests[index:][:1])
        ):
            self.cancelled.add(index)
            self.requests[index].stop(0)
        return super()._sample()

    def _open_epoch(self):
        self.limits = replace(self.limits, pools=True, causal=self.causal)
        super()._open_epoch()
        self.sampler, self.gatherer = VectorRouter(2), RowGatherer(FakePooler())

    def _start(self, step):
        assert self.causal or all(chunk.pools and chunk.position == 0 for chunk in step.chunks)
        super()._start(step)


def check(world):
    for index, (job, request) in enumerate(zip(world.jobs, world.requests, strict=True)):
        if POISON in job.prompt and index not in world.cancelled:
            assert "running this request alone" in request.failure
        elif index not in world.cancelled:
            assert request._vectors == {0: expected_vector(job)}
    load = world.scheduler.load()
    assert (load.sequences, load.pages_used, load.pages_cached, load.cached_tokens) == (0, 0, 0, 0)
    assert load.window_pages_used == load.state_slots_used == len(world.sampler) == len(world.gatherer) == 0


@pytest.mark.parametrize(
    ("causal", "kinds"),
    [(False, {}), (True, {}), (True, {"slides": True}), (True, {"recurs": True})],
    ids=["encoder", "decoder", "sliding", "recurrent"],
)
def test_every_interleaving_gives_the_plain_vectors_and_leaves_nothing_behind(causal, kinds):
    seen = Counter()
    for seed in range(SEEDS):
        try:
            check(world := PoolingWorld(seed, causal, **kinds).run())
        except Exception as error:
            error.add_note(f"seed {seed}")
            raise
        seen.update(
            preemptions=world.preemptions,
            cancels=len(world.cancelled),
            replays=world.epochs - 1,
            trials=world.trials,
        )
    assert min(seen.values()) > 0, seen


def test_the_simulation_catches_a_row_that_is_taken_from_the_prefix_cache(monkeypatch):
    monkeypatch.setattr(ScheduledSequence, "reusable", property(lambda self: self.report_from - 1))
    with pytest.raises(AssertionError):
        for seed in range(SEEDS):
            check(PoolingWorld(seed, causal=False).run())


class EncoderPipeline:
    """A scheduler whose steps come back at once."""

    def __init__(self, **limits):
        sizes = {"pages": 4096, "context": 256, "vocab": 10, "step_rows": 512, "depth": 1} | limits
        self.scheduler = Scheduler(SchedulerLimits(pools=True, causal=False, **sizes))
        self.submits, self.most_pages = [], 0

    def add(self, count, length, **terms):
        first = len(self.submits)
        common = {"sampling": NOTHING, "tokens": pack([1] * length), "prompt_length": length, **terms}
        self.submits += (
            Submit(ticket=ticket, request=str(ticket), report_from=1, pooled=True, **common)
            for ticket in range(first, first + count)
        )
        self.scheduler.submit(GATEWAY, self.submits[first:])

    def step(self):
        """The sequences that it finishes."""
        step = self.scheduler.schedule()
        self.most_pages = max(self.most_pages, self.scheduler.load().pages_used)
        outcomes = tuple(SequenceOutcome(slot=each.slot, tokens=(), finished=True) for each in step.chunks)
        rows = sum(len(chunk.tokens) for chunk in step.chunks)
        self.scheduler.apply(StepResult(number=step.number, outcomes=outcomes, busy=(0.001 + rows / 1e4,)))
        return [self.submits[each.ticket] for each in step.admitted]


def test_a_large_request_fills_its_steps_holds_few_pages_and_lets_another_tenant_by():
    pipeline = EncoderPipeline()
    pipeline.add(500, 100, tenant="a")
    assert [len(pipeline.step()) for _ in range(5)] == [5] * 5
    pipeline.add(1, 100, tenant="b")
    assert "b" in {each.tenant for each in pipeline.step()}
    assert pipeline.most_pages < 2 * 512 / 16


@pytest.mark.parametrize(
    ("texts", "tier", "steps"), [(50, "standard", 2), (6, "standard", 1), (50, "fast", 1)]
)
def test_a_backlog_has_one_more_step_queued_unless_fast_requests_are_about(texts, tier, steps):
    pipeline = EncoderPipeline(fast_slots=50)
    pipeline.add(texts, 100, tier=tier)
    assert len(list(iter(pipeline.scheduler.schedule, None))) == steps


def test_a_text_that_is_longer_than_a_step_runs_whole_and_alone():
    pipeline = EncoderPipeline(step_rows=16)
    for length in (4, 200, 4, 4):
        pipeline.add(1, length)
    assert [[each.prompt_length for each in pipeline.step()] for _ in range(3)] == [[4], [200], [4, 4]]


@pytest.mark.parametrize(
    ("upper", "lower", "share"), [("fast", "standard", 0.25), ("standard", "flex", 1 / 64)]
)
def test_a_lower_tier_goes_second_and_gets_its_share_of_the_rows(upper, lower, share):
    pipeline = EncoderPipeline(fast_slots=1000)
    pipeline.add(300, 200, tier=lower)
    pipeline.add(1000, 50, tier=upper)
    assert {each.tier for each in pipeline.step()} == {upper}
    rows = Counter()
    while rows[upper] < 45_000:
        for each in pipeline.step():
            rows[each.tier] += each.prompt_length
    assert rows[lower] / rows.total() == pytest.approx(share, rel=0.2)


@pytest.mark.parametrize(
    ("pools", "fields", "reason"),
    [
        (True, {"sampling": Sampling(max_tokens=1)}, "gives vectors, not tokens"),
        (False, {"pooled": True}, "gives tokens, not vectors"),
        (True, {"pooled": True, "skipped": 3}, "nothing left"),
        (True, {"pooled": True, "second": 3}, "nothing left"),
        (True, {"pooled": True, "sampling": Sampling(max_tokens=1)}, "nothing left"),
    ],
)
def test_a_sequence_that_does_not_fit_the_model_never_reaches_the_workers(pools, fields, reason):
    scheduler = Scheduler(SchedulerLimits(pages=4, context=64, vocab=10, step_rows=8, depth=1, pools=pools))
    plain = {"sampling": NOTHING, "tokens": pack([1, 2, 3]), "prompt_length": 3, "report_from": 1}
    submit = Submit(ticket=0, request="r", **plain | fields)
    valid, ((_, refusal),) = scheduler.validate(BatcherOrders(gateway=GATEWAY, submits=(submit,)))
    assert not valid and reason in refusal.refusal
