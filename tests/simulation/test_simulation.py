from collections import Counter

import pytest

from baton.batcher.cache import turns
from baton.batcher.cache.prefixes import PrefixCache
from baton.batcher.cache.slots import SlotTable
from baton.batcher.cache.snapshots import SnapshotPool
from baton.batcher.cache.windows import WindowCache
from baton.batcher.scheduling.running import RunningSet
from baton.batcher.scheduling.scheduler import Scheduler
from baton.batcher.scheduling.sequence import ScheduledSequence
from baton.model.spec import PAGE_TOKENS
from tests.support.fake_model import POISON, expected
from tests.support.world import World

SEEDS = 1600


def check(world):
    for index, job in enumerate(world.jobs):
        tokens, finish = expected(job)
        if index in world.cancelled:
            assert world.outputs[index] == tokens[: len(world.outputs[index])]
        elif POISON in job.prompt:
            assert "running this request alone" in world.requests[index].failure
        else:
            assert (world.outputs[index], world.finishes[index]) == (tokens, finish)
    load = world.scheduler.load()
    assert (load.running, load.waiting, load.pages_used, len(world.sampler)) == (0, 0, 0, 0)
    assert load.window_pages_used == load.state_slots_used == 0
    assert all(len(tables) == len(world.scheduler.running.finished) for tables in world.tables)


def checked(seed, **kinds):
    try:
        check(world := World(seed, **kinds).run())
    except Exception as error:
        error.add_note(f"seed {seed}")
        raise
    return world


@pytest.mark.timeout(900)
@pytest.mark.parametrize(("slides", "seeds"), [(False, SEEDS), (True, SEEDS // 4)], ids=["full", "sliding"])
def test_every_interleaving_gives_the_plain_output_and_leaves_nothing_behind(slides, seeds):
    seen = Counter()
    for seed in range(seeds):
        world = checked(seed, slides=slides)
        load, pool = world.scheduler.load(), world.limits.window_pages or world.limits.pages
        seen.update(
            world.follow_ups,
            preemptions=world.preemptions,
            cancels=len(world.cancelled),
            replays=world.epochs - 1,
            trials=world.trials,
            accepted=load.accepted,
            rejected=load.drafted - load.accepted,
            shared=world.shared_windows if slides else world.shared,
            hits=load.cached_tokens > 0,
            evictions=load.tiers["standard"].prompt_tokens > 2 * PAGE_TOKENS * pool,
        )
    assert len(seen) == 15 and min(seen.values()) > seeds / 20, seen


@pytest.mark.parametrize("slides", [False, True], ids=["full", "sliding"])
def test_every_row_of_a_recurrent_layer_goes_on_from_the_state_of_its_own_text(monkeypatch, slides):
    seen, seeds = Counter(), SEEDS // 32
    for seed in range(seeds):
        if seed == seeds // 2:  # so that texts of a few pages have every kind of snapshot
            small = {"NEAR_PAGES": 0, "CHEAP_PAGES": 0, "FIRST_RUNG_PAGES": 1, "INTERVAL_PAGES": 2}
            for name, pages in small.items():
                monkeypatch.setattr(turns, name, pages)
        world = checked(seed, slides=slides, recurs=True)
        load = world.scheduler.load()
        seen.update(
            world.state_uses,
            followed=world.follow_ups["followed"],
            followed_drafts=world.follow_ups["followed_drafts"],
            preemptions=world.preemptions,
            replays=world.epochs - 1,
            rejected=load.drafted - load.accepted,
        )
    assert len(seen) == 8 and min(seen.values()) > seeds / 20, seen


PUBLISH = PrefixCache.publish


def sends_no_exchange(self, page_table, tokens, rows):
    sent = page_table.sent
    PUBLISH(self, page_table, tokens, rows)
    page_table.sent = sent


@pytest.mark.parametrize(
    ("owner", "name", "fault", "complaint"),
    [
        (Scheduler, "_is_followed_up", lambda _: False, "two steps have one number"),
        (PrefixCache, "publish", sends_no_exchange, "a page was freed while a step named it"),
    ],
)
def test_the_simulation_catches_faulty_follow_ups_and_page_changes(
    monkeypatch, owner, name, fault, complaint
):
    monkeypatch.setattr(owner, name, fault)
    with pytest.raises(AssertionError, match=complaint):
        for seed in range(SEEDS):
            World(seed).run()


class KeepsNoKV(RunningSet):
    """Goes on from where a preempted sequence was, as if its pages still held it."""

    def evict(self, sequence):
        scheduled = sequence.scheduled
        super().evict(sequence)
        if not sequence.ended:
            sequence.scheduled = scheduled


class LeaksPages(RunningSet):
    def evict(self, sequence):
        if not sequence.in_flight and len(sequence.pages) > len(sequence.page_table.nodes):
            sequence.pages.pop()
        super().evict(sequence)


class IgnoresScopes(RunningSet):
    def admit(self, step):
        share = type(self.cache).share

        def unscoped(page_table, *others):
            scope, page_table.scope = page_table.scope, ""
            share(self.cache, page_table, *others)
            page_table.scope = scope

        self.cache.share = unscoped
        super().admit(step)


class CachesWhatNeverRan(RunningSet):
    def evict(self, sequence):
        sequence.page_table.fill(0, sequence.capacity)
        super().evict(sequence)


FAULTY = {
    KeepsNoKV: " read ",
    LeaksPages: "not conserved",
    IgnoresScopes: " read ",
    CachesWhatNeverRan: " read ",
}


@pytest.mark.parametrize(("faulty", "complaint"), FAULTY.items())
def test_the_simulation_catches_a_faulty_scheduler(faulty, complaint):
    with pytest.raises(AssertionError, match=complaint):
        for seed in range(SEEDS):
            World(seed, faulty).run()


LET_GO, APPEND = WindowCache.let_go, WindowCache._append


def lets_go_early(self, table, position, may_end):
    LET_GO(self, table, min(position + 1, table.end), may_end=may_end)


def hits_without_a_window(self, nodes, most):
    return sum(node.filled == PAGE_TOKENS for node in nodes[:most])


def trusts_the_full_layers(self, table):
    APPEND(self, table)
    if node := table.held[-1].node:
        table.held[-1].filled = node.filled


@pytest.mark.parametrize(
    ("method", "fault", "complaint"),
    [
        ("let_go", lets_go_early, "lacks a page"),
        ("hit", hits_without_a_window, "a window read"),
        ("_append", trusts_the_full_layers, "a window read"),
        ("release", lambda *_: None, "not conserved"),
    ],
)
def test_the_simulation_catches_a_faulty_window_cache(monkeypatch, method, fault, complaint):
    monkeypatch.setattr(WindowCache, method, fault)
    with pytest.raises(AssertionError, match=complaint):
        for seed in range(SEEDS):
            World(seed, slides=True).run()


def hangs_a_page_early(self, first):
    for place in [each for each in self._unpublished if 1 < each <= len(self.nodes)]:
        if (each := self._unpublished.pop(place)) in self._pool:
            each.pages -= 1
            self._pool.hang(each, self.nodes[each.pages - 1])


@pytest.mark.parametrize(
    ("owner", "name", "fault", "complaint"),
    [
        (SlotTable, "publish", hangs_a_page_early, "a state of another text"),
        (SlotTable, "rows_ahead", lambda *_: 512, "two rows of a step"),
        (SlotTable, "release", lambda *_, returns: None, "slots are not conserved"),
        (SnapshotPool, "named", property(lambda _: set(), lambda *_: None), "names elsewhere"),
        (ScheduledSequence, "deferrable", False, "kept"),
    ],
)
def test_the_simulation_catches_a_faulty_slot_cache(monkeypatch, owner, name, fault, complaint):
    monkeypatch.setattr(owner, name, fault, raising=False)
    with pytest.raises((AssertionError, ValueError), match=complaint):
        for seed in range(SEEDS // 4):
            World(seed, recurs=True).run()
