"""A stage and a sampler driven by hand, with every draft checked and no clock, so that counts are exact."""

from dataclasses import dataclass, field
from itertools import count

import pytest

from baton import kernels
from baton.model.checkpoint.reader import open_checkpoint
from baton.protocol.messages import Admission, Chunk, Step
from baton.protocol.sampling import Sampling
from baton.protocol.tokens import pack
from baton.sampler.core import Sampler
from baton.sampler.drafting import draft_model
from baton.sampler.drafting.draft_model import DraftModel, DraftRecord, RoundCost
from baton.stage.core import forward
from baton.worker.page_tables import WorkerPageTables
from tests.support import direct
from tests.support.tiny import tiny_checkpoint

HIDDEN, CONTEXT, PAGES, MOST = 64, 512, 32, 6
PROMPT = tuple(range(40, 80))
GREEDY = Sampling(max_tokens=40, logprobs=2)
SAMPLINGS = {
    "greedy": GREEDY,
    "sampled": Sampling(max_tokens=40, logprobs=2, temperature=0.9, seed=3, top_p=0.9),
    "penalised": Sampling(max_tokens=40, logprobs=0, frequency_penalty=0.8, repetition_penalty=1.4),
}

pytestmark = pytest.mark.skipif(not kernels.available(), reason="only the native back end is bit-exact")


@dataclass
class Run:
    tokens: list = field(default_factory=list)
    finish: str | None = None
    accepted: int = 0
    rejected: int = 0
    last_miss: int = -1  # a step
    draft_rows: list = field(default_factory=list)  # that the draft model computed, in each step


class Counted:
    """Layers that note the rows of each pass, and tell the time by them."""

    def __init__(self, layers):
        self._layers, self.rows = layers, []

    def forward(self, spans, inputs):
        self.rows.append(len(inputs))
        return self._layers.forward(spans, inputs)

    def clock(self):
        return len(self.rows) * 0.005 + sum(self.rows) * 0.0003


class Pipeline:
    def __init__(
        self, model, draft=None, *, draft_quant="none", backend="native", draft_pages=PAGES, acceptance=0.7
    ):
        (self.layers,), self.head = direct.load(model, backend=backend)
        self.layers.reserve(PAGES)
        self.draft = Counted(None)
        self._plain, self._slots, drafter = direct.load(model, backend=backend), count(), None
        if draft:
            (layers,), head = direct.load(draft, backend=backend, quant=draft_quant)
            layers.reserve(draft_pages)
            self.draft = Counted(layers)
            drafter = DraftModel(
                self.draft, head, open_checkpoint(draft).spec, draft_pages, 320, self.draft.clock, acceptance
            )
        self.sampler = Sampler(self.head, HIDDEN, CONTEXT, lambda: 0.0, drafter)

    def plain(self, sampling, prompt=PROMPT):
        return direct.generate(*self._plain, prompt, sampling)

    def run(self, sampling, prompt=PROMPT, *, prediction=(), pages=range(8), cached=0, rate=lambda step: 0):
        """`cached` positions are in the stage's pages already. `rate` gives each step's price of time."""
        slot, run, history, draft = next(self._slots), Run(), list(prompt), ()
        admission = Admission(
            slot=slot,
            gateway="a" * 16,
            ticket=slot,
            sampling=sampling,
            tokens=pack(prompt),
            prompt_length=len(prompt),
            prediction=pack(prediction),
        )
        for number in range(sampling.max_tokens):
            chunk = Chunk(
                slot=slot,
                position=cached,
                tokens=(*history[cached:], *draft),
                pages=tuple(pages),
                wanted=1 + len(draft),
                drafted=len(draft),
                propose=MOST,
            )
            admitted = () if number else (admission,)
            step = Step(number=number, chunks=(chunk,), admitted=admitted, token_rate=rate(number))
            residual = forward(self.layers, WorkerPageTables(), step, first=True, carried=HIDDEN)
            before = sum(self.draft.rows)
            sampled = self.sampler.sample(step.model_copy(update={"residual": residual}))
            run.draft_rows.append(sum(self.draft.rows) - before)
            (outcome,), ((progress,),) = sampled.outcomes, sampled.progress.values()
            assert len(outcome.draft) <= MOST
            assert list(outcome.acceptance) == sorted(outcome.acceptance, reverse=True)
            run.tokens += progress.tokens
            run.accepted += len(outcome.tokens) - 1
            run.rejected += len(draft) + 1 - len(outcome.tokens)
            if len(outcome.tokens) <= len(draft):
                run.last_miss = number
            if outcome.finished:
                run.finish = progress.finish
                assert len(self.sampler) == 0
                return run
            history += outcome.tokens
            cached, draft = len(history) - 1, outcome.draft
        raise AssertionError("the sequence did not finish")


def ids(tokens):
    return tuple(token.id for token in tokens)


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    return str(tiny_checkpoint(tmp_path_factory.mktemp("model")))


@pytest.mark.parametrize("name", SAMPLINGS)
def test_a_model_that_drafts_for_itself_is_always_right(model, name):
    """So it has the target's noise, penalties and KV."""
    pipeline = Pipeline(model, model)
    run = pipeline.run(SAMPLINGS[name])
    assert run.tokens == pipeline.plain(SAMPLINGS[name])
    assert run.accepted >= 20 and run.rejected == 0


@pytest.mark.parametrize("name", SAMPLINGS)
def test_a_rough_draft_model_changes_nothing(model, name):
    pipeline = Pipeline(model, model, draft_quant="int4")
    run = pipeline.run(SAMPLINGS[name])
    assert run.tokens == pipeline.plain(SAMPLINGS[name])
    assert run.accepted and run.rejected


@pytest.mark.parametrize("shape", [{"vocab_size": 288}, {"vocab_size": 640}, {"max_position_embeddings": 50}])
def test_a_draft_model_may_have_another_padding_or_a_shorter_context(model, tmp_path, shape):
    pipeline = Pipeline(model, str(tiny_checkpoint(tmp_path, seed=1, **shape)))
    sampling = GREEDY.model_copy(update={"logit_bias": ((319, 6.0),), "repetition_penalty": 1.1})
    run = pipeline.run(sampling)
    assert run.tokens == pipeline.plain(sampling)
    assert run.rejected


def test_the_draft_model_rests_while_time_is_dear_and_then_catches_up(model):
    pipeline = Pipeline(model, model)
    pipeline.run(GREEDY)
    pipeline.draft.rows.clear()
    prompt = PROMPT[::-1]
    run = pipeline.run(GREEDY, prompt, rate=lambda step: 1000 if step < 10 else 0)
    assert pipeline.draft.rows[0] == len(prompt) + 11
    assert run.accepted >= 15 and run.last_miss <= 10  # lookup's, meanwhile


LONG, ALL = tuple(3 + 7 * n % 311 for n in range(300)), range(PAGES)


def test_a_prompt_is_drafted_after_its_first_token_and_a_part_in_each_step(model, monkeypatch):
    monkeypatch.setattr(draft_model, "CATCH_UP_SECONDS", 0.0)
    pipeline, sampling = Pipeline(model, model), SAMPLINGS["penalised"].model_copy(update={"max_tokens": 90})
    pipeline.run(GREEDY)
    run = pipeline.run(sampling, LONG, pages=ALL, rate=lambda step: 50)
    assert run.tokens == pipeline.plain(sampling, LONG)
    assert run.draft_rows[0] == 0 and 100 < run.draft_rows[1] < 140  # two steps' time
    assert run.accepted >= 60 and run.last_miss <= 2  # lookup's, meanwhile


def test_a_prompt_is_not_drafted_for_a_short_reply_until_enough_replies_have_shared_it(model):
    pipeline, short = Pipeline(model, model), SAMPLINGS["penalised"].model_copy(update={"max_tokens": 6})
    pipeline.run(GREEDY)
    drafted = [sum(pipeline.run(short, LONG, pages=ALL, rate=lambda step: 50).draft_rows) for _ in range(6)]
    assert drafted[0] == 0 and len(LONG) < sum(drafted) < len(LONG) + 100


def test_a_dear_draft_model_is_tried_only_if_it_is_expected_to_be_right_often_enough(model):
    usual, close = (Pipeline(model, model, acceptance=each) for each in (0.7, 0.87))
    assert usual.run(GREEDY, rate=lambda _: 120).accepted < 5
    run = close.run(GREEDY, rate=lambda _: 120)
    assert run.accepted >= 20 and run.tokens == close.plain(GREEDY)


def test_a_model_that_disappoints_is_expected_to_do_as_usual_and_later_given_another_chance():
    record = DraftRecord.expecting(0.87)
    assert record.for_sequence().overall.of == [0.87]
    for turn in range(60):
        record.learn(0, turn % 2 == 0)
    expected = [record.for_sequence().overall.of[0] for _ in range(60)]
    assert expected[:10] == [0.7] * 10 and expected[-1] > 0.84


def test_a_crowd_does_not_make_a_round_look_cheap():
    cost = RoundCost(0.05, 0.2)
    for _ in range(2000):
        cost.decay(16)
    assert 0.034 < cost.seconds(1) < 0.036


def test_a_draft_model_with_few_pages_gives_them_to_the_latest_texts(model):
    pipeline, sampling = Pipeline(model, model, draft_pages=12), SAMPLINGS["penalised"]
    for turn in (0, 1, 2, 1, 0):
        prompt = tuple(token + turn for token in PROMPT)
        run = pipeline.run(sampling, prompt, pages=range(8 * turn, 8 * turn + 6))
        assert run.tokens == pipeline.plain(sampling, prompt)
        assert run.accepted >= 20 and run.rejected == 0
    assert not any(pipeline.run(sampling, LONG, pages=ALL).draft_rows)


def test_shared_pages_are_not_drafted_again_and_a_first_chunk_may_start_past_them(model):
    pipeline = Pipeline(model, model)
    pipeline.run(GREEDY)
    pipeline.draft.rows.clear()
    prompt = (*PROMPT[:32], 7, 8, 9)
    run = pipeline.run(GREEDY, prompt, pages=(0, 1, *range(10, 16)), cached=32)
    assert run.tokens == pipeline.plain(GREEDY, prompt)
    assert pipeline.draft.rows[0] == 5
    assert run.accepted >= 20 and run.rejected == 0


def test_shared_pages_that_the_draft_model_holds_for_another_text_are_drafted_again(model):
    pipeline = Pipeline(model, model)
    pipeline.run(GREEDY, PROMPT[::-1])
    pipeline.run(Sampling(max_tokens=1))  # fills the stage's pages, and asks for no draft
    pipeline.draft.rows.clear()
    run = pipeline.run(GREEDY, cached=32)
    assert run.tokens == pipeline.plain(GREEDY)
    assert pipeline.draft.rows[0] == len(PROMPT) + 2
    assert run.accepted >= 20 and run.rejected == 0


@pytest.mark.parametrize("length", range(10, 18))
@pytest.mark.parametrize("finish", ["length", "stop"])
def test_a_sequence_ends_in_the_middle_of_its_prediction(model, length, finish):
    pipeline, sampling = Pipeline(model), SAMPLINGS["penalised"]
    whole = ids(pipeline.plain(sampling))
    ending = {"max_tokens": length} if finish == "length" else {"stop_tokens": (whole[length - 1],)}
    sampling = sampling.model_copy(update=ending)
    run = pipeline.run(sampling, prediction=whole)
    assert (run.tokens, run.finish) == (pipeline.plain(sampling), finish)
    assert run.accepted >= 5


def test_the_torch_back_end_checks_and_makes_drafts(model):
    pytest.importorskip("torch")
    pipeline = Pipeline(model, model, draft_quant="int4", backend="torch")
    for sampling in SAMPLINGS.values():
        run, plain = pipeline.run(sampling), pipeline.plain(sampling)
        assert ids(run.tokens) == ids(plain)
        assert [t.logprob for t in run.tokens] == pytest.approx([t.logprob for t in plain], abs=0.02)
        assert run.accepted and run.rejected
