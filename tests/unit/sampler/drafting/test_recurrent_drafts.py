"""A draft model with recurrent layers, driven as the sampler drives it. Each row is held to a cold run's."""

import random
from dataclasses import dataclass, field
from itertools import count

import numpy as np
import pytest

from baton import kernels
from baton.backends.interface import Span
from baton.model.checkpoint.reader import open_checkpoint
from baton.model.spec import PAGE_TOKENS
from baton.protocol.messages import Admission, Chunk
from baton.protocol.sampling import Sampling
from baton.protocol.state import MAX_TENTATIVE_ROWS
from baton.protocol.tokens import pack
from baton.sampler.drafting import draft_model, proposer
from baton.sampler.drafting.draft_model import DraftModel
from baton.sampler.drafting.draft_slots import (
    MAX_SEQUENCES,
    PROMPT_TAIL,
    STATE_SLOTS,
    DraftSlot,
    DraftSlotPool,
)
from baton.sampler.sequence import SampledSequence
from tests.support import direct
from tests.support.tiny import tiny_checkpoint

CONTEXT, PAGES, VOCAB, MOST = 1024, 1024, 320, 23

pytestmark = pytest.mark.skipif(not kernels.available(), reason="only the native back end is bit-exact")


def text(length, seed=0):
    return random.Random(seed).choices(range(3, VOCAB), k=length)


@dataclass
class Running:
    slot: int
    sequence: SampledSequence
    pages: list = field(default_factory=list)
    draft: tuple = ()

    @property
    def tokens(self):
        return self.sequence.tokens[: self.sequence.length].tolist()


class Rig:
    """Stands for the batcher and the target, and lies between the draft model and its back end."""

    def __init__(self, model, pages=PAGES):
        (self._layers,), self._head = direct.load(model)
        (self._cold,), _ = direct.load(model)
        self._layers.reserve(pages, state_slots=STATE_SLOTS)
        self._cold.reserve(CONTEXT // PAGE_TOKENS)
        drafter = DraftModel(self, self, open_checkpoint(model).spec, pages, VOCAB, lambda: 0.0, 0.7)
        self._proposer, self._slots = proposer.DraftProposer(drafter), count()
        self._free, self._tree = list(range(PAGES)), {}
        self.rows = self.checked = self.sources = 0

    def forward(self, spans, inputs):
        self.rows += len(inputs)
        self.sources += sum(span.state.source is not None for span in spans)
        return self._layers.forward(spans, inputs)

    def pick(self, residual, picks):
        for row, pick in zip(residual, picks, strict=True):
            span = Span(0, len(pick.history), range(CONTEXT // PAGE_TOKENS), 1)
            assert np.array_equal(row, self._cold.forward([span], pick.history)[0])
            self.checked += 1
        return self._head.pick(residual, picks)

    def admit(self, prompt):
        slot, sampling = next(self._slots), Sampling(max_tokens=CONTEXT - len(prompt))
        names = {"slot": slot, "gateway": "a" * 16, "ticket": slot}
        admission = Admission(**names, sampling=sampling, tokens=pack(prompt), prompt_length=len(prompt))
        return Running(slot, SampledSequence(admission, CONTEXT))

    def release(self, each):
        self._proposer.release(each.slot)

    def extend(self, each, tokens):
        """A page that is full is exchanged for any earlier one with its text, as the batcher may do."""
        sequence = each.sequence
        sequence.tokens[sequence.length : sequence.length + len(tokens)] = tokens
        sequence.length += len(tokens)
        while len(each.pages) * PAGE_TOKENS < sequence.length + MOST:
            each.pages.append(self._free.pop())
        for index in range((sequence.length - 1) // PAGE_TOKENS):
            own = each.pages[index]
            each.pages[index] = self._tree.setdefault(tuple(each.tokens[: (index + 1) * PAGE_TOKENS]), own)
            self._free += [own] * (own != each.pages[index])

    def propose(self, crowd, most=2, **step):
        """Returns the rows that it took."""
        before = self.rows
        chunks = [
            Chunk(slot=each.slot, position=0, tokens=(0,), pages=tuple(each.pages), wanted=1, propose=most)
            for each in crowd
        ]
        wanted = [(chunk, each.sequence) for chunk, each in zip(chunks, crowd, strict=True)]
        drafts = self._proposer.propose(wanted, 0.0, 0.0, **step)
        for each in crowd:
            each.draft = drafts[each.slot].tokens
        return self.rows - before

    def first_draft(self, prompt):
        """A sequence that has caught up, with one more token for each step, and the rows that this took."""
        each, rows = self.admit(prompt), 0
        while not each.draft:
            self.extend(each, [5])
            rows += self.propose([each], most=1)
        return each, rows


@pytest.fixture(autouse=True)
def eager(monkeypatch):
    """Every draft is the model's, and as long as it may be."""
    monkeypatch.setattr(proposer, "MIN_ACCEPTANCE", 0.0)
    monkeypatch.setattr(proposer.CopyDrafter, "draft", lambda *_: proposer.Draft())
    monkeypatch.setattr(DraftModel, "_time", lambda *_: 0.0)


@pytest.fixture(scope="module")
def model(request, tmp_path_factory):
    family = getattr(request, "param", "qwen3_5_text")
    return str(tiny_checkpoint(tmp_path_factory.mktemp(family), family, max_position_embeddings=CONTEXT))


@pytest.mark.parametrize(
    ("model", "pages"),
    [("qwen3_5_text", PAGES), ("nemotron_h", PAGES), ("lfm3", 24)],
    indirect=["model"],
)
def test_every_row_equals_a_cold_runs_after_any_history(model, pages, monkeypatch):
    monkeypatch.setattr(draft_model, "CATCH_UP_ROWS", 40)
    rig, rng, crowd, texts = Rig(model, pages), random.Random(1), [], [text(50), text(7, 1)]
    for most in [4] * 90 + [MAX_SEQUENCES + 2] * 40:
        if len(crowd) < most and rng.random() < 0.6:
            known = rng.choice(texts)
            crowd.append((rig.admit(known[: rng.randint(1, min(90, len(known)))]), known))
        for each, known in crowd:
            length = each.sequence.length
            repeated = known[length : length + rng.randint(1, 20)] if each.tokens == known[:length] else []
            rig.extend(each, repeated or [*each.draft[: rng.randint(0, 20)], rng.randrange(3, VOCAB)])
            each.draft = ()
        rig.propose([each for each, _ in crowd if rng.random() < 0.8], rng.choice([1, 2, 3, 3, 5, MOST]))
        for entry in [entry for entry in crowd if entry[0].sequence.length > 110 or rng.random() < 0.03]:
            rig.release(entry[0])
            crowd.remove(entry)
            texts.append(entry[0].tokens)
    assert rig.checked > 500 and rig.sources > 10


def test_the_model_rests_beside_anothers_prompt(model):
    rig = Rig(model)
    level, behind = rig.first_draft(text(20))[0], rig.admit(text(40, 1))
    for each in (level, behind):
        rig.extend(each, [5])
    assert rig.propose([level, behind], most=1, has_prompt=True) == 0
    assert not level.draft and not behind.draft
    assert rig.propose([level, behind], most=1) > 0
    assert level.draft


def test_a_draft_ends_where_its_rows_could_not_be_taken_back(model):
    rig = Rig(model)
    each, _ = rig.first_draft(text(20))
    for accepted in (0, MAX_TENTATIVE_ROWS + 1, 9):
        rig.extend(each, [*each.draft[:accepted], 1])
        rows = rig.propose([each], MOST)
        assert len(each.draft) == MAX_TENTATIVE_ROWS + 1
        assert rows <= MAX_TENTATIVE_ROWS + 2


def test_the_next_turn_starts_near_the_end_of_the_reply_or_of_the_prompt(model):
    rig, prompt = Rig(model), text(609)
    each, rows = rig.first_draft(prompt)
    assert rows > len(prompt)
    for seed in range(30):
        rig.extend(each, text(10, seed))
        rig.propose([each], most=1)
    rig.release(each)
    assert rig.first_draft(each.tokens + text(30, 1))[1] <= 31 + PAGE_TOKENS
    assert rig.first_draft(prompt[:-3] + text(30, 2))[1] <= 31 + PAGE_TOKENS + PROMPT_TAIL


def test_choices_share_their_prompt_and_so_do_later_requests_on_one_system_prompt(model):
    rig, system = Rig(model), text(600)
    choices, rows = [rig.admit(system + text(100, 1)) for _ in range(4)], 0
    while not all(each.draft for each in choices):
        for number, each in enumerate(choices):
            rig.extend(each, [3 + number])
        rows += rig.propose(choices, most=1)
    assert rows < 1.3 * 700
    assert rig.first_draft(system + text(100, 2))[1] > 600
    assert rig.first_draft(system + text(100, 3))[1] <= 100 + PAGE_TOKENS


def test_a_reply_whose_pages_are_exchanged_for_undrafted_ones_goes_back_only_a_page(model):
    rig, prompt, reply = Rig(model), text(200), text(160, 1)
    rig.extend(rig.admit(prompt), [5, *reply])
    each, rows = rig.first_draft(prompt)[0], 0
    for token in reply:
        rig.extend(each, [token])
        rows += rig.propose([each], most=1)
    assert 1.5 * len(reply) < rows <= 2 * len(reply) + PAGE_TOKENS


def test_sequences_beyond_the_slots_go_without_until_one_is_free(model):
    rig = Rig(model)
    crowd = [rig.admit(text(20, seed)) for seed in range(MAX_SEQUENCES + 3)]
    for step in range(6):
        for each in crowd:
            rig.extend(each, [5])
        rows = rig.propose(crowd[::-1] if step % 2 else crowd, most=1)
        assert [bool(each.draft) for each in crowd] == [True] * MAX_SEQUENCES + [False] * 3
        assert rows == MAX_SEQUENCES * (1 if step else 21)
    rig.release(crowd.pop(0))
    for each in crowd:
        rig.extend(each, [5])
    rig.propose(crowd, most=1)
    assert [bool(each.draft) for each in crowd] == [True] * MAX_SEQUENCES + [False] * 2


def test_a_snapshot_is_of_no_use_once_a_page_before_it_is_written_for_another_text(model):
    rig, prompt = Rig(model), text(100)
    first, _ = rig.first_draft(prompt)
    rig.release(first)
    other = rig.admit(text(5, 1))
    other.pages = first.pages[:2]
    rig.extend(other, [5])
    rig.propose([other], most=1)
    rig.release(other)
    assert rig.first_draft(prompt)[1] == len(prompt) + 1


def test_a_round_evicts_no_snapshot_that_it_reads_or_writes():
    pool = DraftSlotPool()
    slots = [pool.add(key) for key in range(STATE_SLOTS)]
    assert sorted(slots) == list(range(STATE_SLOTS))
    pool.drop(0)
    assert pool.add(-1) is None and pool.claim() is None
    pool.begin_round()
    assert pool.find(0) == slots[0]
    assert pool.add(-1) == slots[1] and pool.find(1) is None


def test_a_sequence_starts_again_if_its_snapshot_is_evicted_before_it_runs():
    pool = DraftSlotPool()
    slot = DraftSlot(pool, 40, hashes=[101, 102])
    assert slot.claim() and pool.add(102) is not None
    assert slot.resume(0, 32) == 32
    pool.begin_round()
    for key in range(STATE_SLOTS - 1):
        pool.add(key)
    assert slot.resume(32, 32) == 0
    use = slot.use(0, 41, 41)
    assert (use.source, use.kept, use.tentative) == (None, 0, 0)
