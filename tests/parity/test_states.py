"""What `StateUse` promises, on both back ends: any legal use of slots gives the rows of the plain run."""

from collections import Counter
from dataclasses import dataclass, field
from random import Random

import numpy as np
import pytest

from baton.backends.interface import Span
from baton.backends.torch.slots import batches
from baton.model.checkpoint.reader import open_checkpoint
from baton.protocol.state import MAX_TENTATIVE_ROWS, StateUse
from tests.parity.hybrid_cases import EVERY_EXPERT
from tests.support.direct import forward, load
from tests.support.tiny import tiny_checkpoint

FAMILIES = ("qwen3_5_text", "lfm3", "nemotron_h")  # one for each kind of recurrent layer
LANES, LANE_PAGES, SLOTS, VOCAB = 4, 10, 12, 320
LONGEST = 16 * LANE_PAGES


@pytest.fixture(scope="module", params=FAMILIES)
def model(request, tmp_path_factory, exact):
    folder = tmp_path_factory.mktemp("model")
    return tiny_checkpoint(folder, request.param, tokenizer=False, **EVERY_EXPERT[request.param], **exact)


@pytest.fixture
def stages(model, runtime):
    """One for each layer, so some hold no KV, and some no state at all."""
    stages, _ = load(model, cuts=open_checkpoint(model).spec.cuts[1:], **runtime)
    for stage in stages:
        stage.reserve(LANES * LANE_PAGES, state_slots=SLOTS)
    return stages


@pytest.fixture
def assert_plain(model, runtime):
    """Asserts that rows are the last of those that the tokens give in one step, alone and in one stage."""
    whole, _ = load(model, **runtime)
    whole[0].reserve(LANE_PAGES)

    def check(rows, tokens):
        expected = forward(whole, [Span(0, len(tokens), range(LANE_PAGES), len(rows))], tokens)
        assert np.isfinite(expected).all()
        if runtime["backend"] == "native":
            np.testing.assert_array_equal(rows.view(np.uint32), expected.view(np.uint32))
        else:
            np.testing.assert_allclose(rows, expected, atol=0.01)

    return check


def pages_of(lane):
    return range(lane * LANE_PAGES, (lane + 1) * LANE_PAGES)


def fill_with_nan(stages, slot):
    """The lasting state and every tentative row, in each stage but the first, which takes only tokens."""
    span = Span(0, 32, pages_of(0), 0, state=StateUse(slot=slot, tentative=MAX_TENTATIVE_ROWS))
    for stage in stages[1:]:
        stage.forward([span], np.full((32, 64), np.nan, np.float32))


@dataclass
class Lane:
    """One sequence after another on the same pages, so that its snapshots always have their KV."""

    pages: range
    slot: int
    tokens: list[int] = field(default_factory=list)
    settled: int = 0
    snapshots: dict[int, int] = field(default_factory=dict)  # the slot, by position


class RandomSchedule:
    """Draws legal uses of slots, and counts the kinds that it drew."""

    def __init__(self, seed):
        self.random, self.seen = Random(seed), Counter()
        self.lanes = [Lane(pages_of(number), number) for number in range(LANES)]
        self.free = list(range(LANES, SLOTS))

    def step(self):
        """For each sequence in it, its span and all its tokens."""
        released = []
        lanes = self.random.sample(self.lanes, self.random.randint(1, LANES))
        step = [(self._span(lane, released), list(lane.tokens)) for lane in lanes]
        self.free += released
        self.random.shuffle(self.free)
        return step

    def _span(self, lane, released):
        random, source, waiting = self.random, None, len(lane.tokens) - lane.settled
        if len(lane.tokens) >= LONGEST or random.random() < 0.15:
            source, waiting = self._restart(lane, released), 0
        start, kept = lane.settled, random.choice([waiting, random.randint(0, waiting)])
        position = start + kept
        count = min(random.choice([1, 1, 1, 2, 3, 5, 8, 17, random.randint(1, 100)]), LONGEST - position)
        most = min(kept + count, MAX_TENTATIVE_ROWS)
        tentative = random.choice([0, most, min(most, count - 1), random.randint(0, most)])
        lane.tokens[position:] = random.choices(range(VOCAB), k=count)
        lane.settled = position + count - tentative

        reached = range(start + 1, lane.settled + 1)
        positions = sorted(
            random.sample(reached, min(random.choice([0, 1, 3]), len(reached), len(self.free)))
        )
        snapshots = tuple((each, self.free.pop()) for each in positions)
        evicted = [each for each in lane.snapshots if random.random() < 0.2]
        released += map(lane.snapshots.pop, evicted)
        lane.snapshots |= snapshots

        kinds = {
            "all kept": kept == waiting > 0,
            "some kept": 0 < kept < waiting,
            "none kept": kept == 0 < waiting,
            "a full slot kept": kept == MAX_TENTATIVE_ROWS,
            "kept rows that stay tentative": tentative > count,
            "kept rows of which some settle": start < lane.settled < position,
            "kept rows from position 0": start == 0 < kept,
            "a snapshot among kept rows": any(each <= position for each in positions),
            "several snapshots": len(positions) > 1,
            "from a snapshot": source is not None,
            "from a snapshot, settling nothing": source is not None and not reached,
            "a long run": count > 64,
        }
        self.seen.update({kind: int(is_seen) for kind, is_seen in kinds.items()})
        use = StateUse(slot=lane.slot, source=source, kept=kept, tentative=tentative, snapshots=snapshots)
        return Span(position, count, lane.pages, random.choice([count, count, 1, 0]), state=use)

    def _restart(self, lane, released):
        """In another slot if one is free, from position 0 or from the snapshot that it returns."""
        start = self.random.choice([0, *(each for each in lane.snapshots if each < LONGEST)])
        released += map(lane.snapshots.pop, [each for each in lane.snapshots if each > start])
        if self.free:
            released.append(lane.slot)
            lane.slot = self.free.pop()
        lane.settled = start
        return lane.snapshots.get(start)


STEPS = 50


def run_schedule(stages, assert_plain, seed):
    for slot in range(SLOTS):
        fill_with_nan(stages, slot)
    schedule = RandomSchedule(seed)
    for _ in range(STEPS):
        step = schedule.step()
        new = [token for span, tokens in step for token in tokens[span.position :]]
        rows = forward(stages, [span for span, _ in step], new)
        for span, tokens in step:
            own, rows = rows[: span.wanted], rows[span.wanted :]
            if span.wanted:
                assert_plain(own, tokens)
    assert [kind for kind, count in schedule.seen.items() if not count] == []


def test_a_random_schedule_gives_the_rows_of_the_plain_run(stages, assert_plain):
    run_schedule(stages, assert_plain, seed=0)


@pytest.mark.parametrize("runtime", [{"backend": "torch"}], ids=["torch"])
@pytest.mark.parametrize("model", ["nemotron_h"], indirect=True)
def test_torch_gives_the_same_in_small_batches(stages, assert_plain, monkeypatch):
    """A large model's pieces are shorter, and fewer of them run at once."""
    monkeypatch.setattr(batches, "BATCH_BYTES", (400_000, 400_000))
    run_schedule(stages, assert_plain, seed=1)


def test_sequences_start_from_one_snapshot_together_and_leave_it_as_it_was(stages, assert_plain):
    prefix = list(range(100, 132))
    forward(stages, [Span(0, 40, pages_of(0), 0, state=StateUse(snapshots=((32, 5),)))], [*prefix, *range(8)])
    for first in (0, 50):
        tails = [list(range(first + count, first + 2 * count)) for count in (1, 2, 9)]
        spans = [
            Span(32, len(tail), [0, 1, 20 + n], len(tail), state=StateUse(slot=n, source=5))
            for n, tail in enumerate(tails)
        ]
        rows = forward(stages, spans, np.concatenate(tails))
        for own, tail in zip(np.split(rows, [1, 3]), tails, strict=True):
            assert_plain(own, prefix + tail)


@pytest.mark.parametrize("value", [np.inf, np.nan])
def test_a_row_that_is_not_finite_spoils_no_earlier_row_or_neighbour_and_can_be_taken_back(
    stages, assert_plain, value
):
    def run(spans, tokens, spoilt=None):
        rows = forward(stages[:1], spans, tokens)
        if spoilt is not None:
            rows[spoilt, 7] = value
        for stage in stages[1:]:
            rows = stage.forward(spans, rows)
        return rows

    tokens = list(range(80))
    spans = [Span(0, 40, pages_of(n), 40, state=StateUse(slot=n, tentative=14)) for n in range(2)]
    rows = run(spans, tokens, spoilt=30)
    assert np.flatnonzero(~np.isfinite(rows).all(1)).tolist() == list(range(30, 40))
    assert_plain(rows[:30], tokens[:30])
    assert_plain(rows[40:], tokens[40:])
    assert_plain(
        run([Span(30, 3, pages_of(0), 3, state=StateUse(kept=4))], [7, 8, 9]), [*tokens[:30], 7, 8, 9]
    )


def test_a_refused_step_changes_no_slot(stages, assert_plain):
    forward(stages, [Span(0, 5, [0], 0)], range(5))
    spans = [Span(5, 1, [0], 1), Span(0, 1, [1], 1, state=StateUse(slot=SLOTS))]
    with pytest.raises(ValueError, match=f"outside the cache, which has {SLOTS}"):
        forward(stages, spans, [9, 9])
    assert_plain(forward(stages, spans[:1], [5]), list(range(6)))
