"""What sliding layers cost, and which requests still hit. The simulation checks what their rows read."""

import random
from itertools import count

import pytest

from baton.batcher.cache.pages import pages_for, pages_in_window
from baton.batcher.cache.pools import PagePools
from baton.batcher.scheduling.limits import SchedulerLimits
from baton.batcher.scheduling.scheduler import Scheduler
from baton.model.spec import PAGE_TOKENS
from baton.protocol.messages import SequenceOutcome, StepResult, Submit
from baton.protocol.sampling import Sampling
from baton.protocol.tokens import pack
from tests.support.forming import form_published, published_spec
from tests.support.windows import SHAPES, needed_bytes

GATEWAY, REPLY = "0" * 16, 1


def text(length, seed=0):
    return random.Random(seed).choices(range(2, 100), k=length)


class Pipeline:
    """A scheduler with the pools of a real model, or of `limits`. Every token generated is REPLY."""

    def __init__(self, model="gemma-4-31b", memory=1 << 40, depth=1, **limits):
        spec = SHAPES[model]
        self.pools = pools = PagePools(spec, spec.context)
        pages = pools.pages_in(memory)
        sizes = {
            "pages": pages,
            "context": min(spec.context, pages * PAGE_TOKENS),
            "window": spec.window,
            "window_pages": pools.window_pages(pages),
            "window_lead": pools.lead(512),
        }
        self.scheduler = Scheduler(SchedulerLimits(vocab=100, step_rows=512, depth=depth, **sizes | limits))
        self.tickets, self.in_flight, self.steps = count(), [], []
        self.unfinished = 0

    def submit(self, tokens, max_tokens=1, **fields):
        sampling, length = Sampling(max_tokens=max_tokens), len(tokens)
        own = {"sampling": sampling, "tokens": pack(tokens), "prompt_length": length, "report_from": length}
        self.scheduler.submit(GATEWAY, [Submit(ticket=next(self.tickets), request="r", **own, **fields)])
        self.unfinished += 1

    def step(self):
        while step := self.scheduler.schedule():
            self.in_flight.append(step)
        self.steps.append(step := self.in_flight.pop(0))
        running, outcomes = self.scheduler.running.sequences, []
        for chunk in (each for each in step.chunks if each.wanted):
            finished = chunk.position + len(chunk.tokens) + 1 == running[chunk.slot].end
            outcomes.append(SequenceOutcome(slot=chunk.slot, tokens=(REPLY,), finished=finished))
            self.unfinished -= finished
        self.scheduler.apply(StepResult(number=step.number, outcomes=outcomes, busy=(0.01,)))

    def finish(self):
        """The chunks that it takes."""
        first = len(self.steps)
        while self.unfinished:
            self.step()
        return [chunk for step in self.steps[first:] for chunk in step.chunks]

    def hit(self, tokens, max_tokens=1):
        """Runs a request, and gives the position of its first row."""
        self.submit(tokens, max_tokens)
        return self.finish()[0].position


def highest_window_page(chunks):
    return max(page for each in chunks for page in each.window_pages)


def served(name, gib):
    """With the limits that a published model gets in int4, on a machine with so much free memory."""
    spec, formed = published_spec(name), form_published(name, "int4", gib)
    sizes = formed.model_dump(include={"pages", "context", "window_pages"})
    return Pipeline(window=spec.window, window_lead=PagePools(spec, formed.context).lead(512), **sizes)


@pytest.mark.parametrize("depth", [1, 3])
@pytest.mark.parametrize("model", SHAPES)
def test_8000_tokens_touch_little_more_memory_than_the_architecture_needs(model, depth):
    pipeline = Pipeline(model, depth=depth)
    pipeline.submit(text(7801), 200)
    chunks = pipeline.finish()
    pages = 1 + max(page for each in chunks for page in each.pages)
    window_pages = 1 + highest_window_page(chunks)
    touched = needed_bytes(SHAPES[model], pages * PAGE_TOKENS, window_pages * PAGE_TOKENS)
    assert 1 <= touched / needed_bytes(SHAPES[model], 8000) <= 1.2
    assert min(len(each.tokens) for each in chunks[: 7801 // 512]) >= 256 - PAGE_TOKENS


@pytest.mark.parametrize("model", SHAPES)
def test_8000_tokens_run_in_little_more_kv_memory_than_the_architecture_needs(model):
    memory = int(1.2 * needed_bytes(SHAPES[model], 8000))
    pipeline = Pipeline(model, memory)
    limits = pipeline.scheduler.limits
    reserved = needed_bytes(SHAPES[model], limits.pages * PAGE_TOKENS, limits.window_pages * PAGE_TOKENS)
    assert reserved <= memory and limits.context >= 8000
    pipeline.submit(text(limits.context - 50), 50)
    assert sum(len(each.tokens) for each in pipeline.finish()) == limits.context - 1


@pytest.mark.parametrize("plan_ahead", [0, 48])
def test_a_long_reply_holds_one_window_and_leaves_one_more_cached_for_its_prompt(plan_ahead):
    pipeline = Pipeline(plan_ahead=plan_ahead)
    pipeline.submit(text(3000), 3000)
    for _ in range(2900):
        pipeline.step()
    assert pipeline.scheduler.load().window_pages_used == pages_in_window(1024) + pages_for(plan_ahead)
    assert highest_window_page(pipeline.finish()) < pages_for(2 * 1024 + 256) + 2


@pytest.mark.parametrize("model", ["gemma-4-31b", "gpt-oss-20b"])
def test_the_next_turn_of_a_chat_hits_with_or_without_the_reasoning(model):
    pipeline, prompt = Pipeline(model), text(3010)
    assert pipeline.hit(prompt, 2000) == 0
    assert pipeline.hit([*prompt, *[REPLY] * 2000, *text(40, 1)]) == 5008
    # The template also drops the tokens that opened the reasoning.
    assert pipeline.hit([*prompt[:-5], *text(90, 2)]) == 2992


def test_the_end_of_a_reply_hits_when_the_pool_is_full_of_older_windows():
    pipeline, prompt = Pipeline("gpt-oss-20b", window_pages=60), text(200)
    for seed in range(1, 9):
        pipeline.hit(text(170, seed))
    pipeline.hit(prompt, 600)
    assert pipeline.hit([*prompt, *[REPLY] * 570, *text(9, 1)]) == 768


def test_a_system_prompt_hits_once_a_request_has_left_the_tree_there():
    pipeline, system = Pipeline(), text(2000)
    assert [pipeline.hit(system + text(3000, seed)) for seed in (1, 2, 3, 4)] == [0, 0, 2000, 2000]
    assert pipeline.scheduler.load().pages_cached == (2000 + 4 * 2992) // PAGE_TOKENS


def test_a_text_that_came_in_pieces_shorter_than_the_window_hits_at_every_page():
    pipeline, whole = Pipeline("mistral-7b"), text(12000)
    assert [pipeline.hit(whole[:end]) for end in (4000, 8000, 12000)] == [0, 4000, 8000]
    for end in (16, 1600, 4800, 9616):
        assert pipeline.hit(whole[:end] + text(30, 1)) == end


def test_a_request_that_leaves_a_long_text_goes_back_to_the_nearest_kept_window():
    pipeline, whole = Pipeline("gpt-oss-20b"), text(12000)
    pipeline.hit(whole)
    assert pipeline.hit(whole[:9000] + text(30, 1)) == 8192


def test_passed_pages_are_evicted_before_kept_windows():
    pipeline = Pipeline("gpt-oss-20b", window_pages=80)
    prompts = [text(600, seed) for seed in range(4)]  # 38 pages each, of which 10 are kept
    assert [pipeline.hit(each) for each in prompts * 2] == [0] * 4 + [592] * 4


@pytest.mark.parametrize("depth", [1, 3])
def test_sequences_that_arrive_together_compute_and_hold_their_window_once(depth):
    pipeline = Pipeline(depth=depth)
    for _ in range(8):
        pipeline.submit(text(5000), 4)
    chunks = pipeline.finish()
    assert sum(len(each.tokens) for each in chunks) == 4992 + 8 * (8 + 3)
    assert highest_window_page(chunks) < pages_for(1024 + 256) + 2 + 8


def test_a_latecomer_joins_a_prompt_where_it_has_got_to():
    pipeline = Pipeline()
    pipeline.submit(text(5000))
    for _ in range(8):
        pipeline.step()
    pipeline.submit(text(5000))
    pipeline.finish()
    assert sum(len(each.tokens) for step in pipeline.steps for each in step.chunks) == 5000 + 8


def test_the_rows_that_one_window_has_no_room_for_go_to_another_sequence():
    pipeline = Pipeline()
    pipeline.submit(text(5000, 1))
    pipeline.submit(text(5000, 2))
    pipeline.finish()
    assert [len(each.tokens) for each in pipeline.steps[8].chunks] == [256, 256]


def test_a_crowd_finishes_in_any_pool_that_holds_one_window():
    preemptions = 0
    for seed in range(30):
        rng = random.Random(seed)
        window = rng.choice([1, 16, 17, 40, 100])
        sizes = {"window": window, "window_pages": pages_in_window(window) + rng.choice([0, 2, 6, 12])}
        pipeline = Pipeline(depth=rng.randint(1, 3), pages=rng.choice([25, 99]), context=400, **sizes)
        for _ in range(10):
            tokens = text(rng.randint(0, 200), rng.randrange(2)) + text(rng.choice([1, 9, 90]), rng.random())
            terms = {"tenant": rng.choice("ab"), "tier": rng.choice(["fast", "standard", "flex"])}
            pipeline.submit(tokens, rng.randint(1, 60), alone=rng.random() < 0.1, **terms)
            pipeline.step()  # which fails if there is work and no step
        pipeline.finish()
        load = pipeline.scheduler.load()
        assert (load.pages_used, load.window_pages_used) == (0, 0)
        preemptions += load.preemptions
    assert preemptions > 30


@pytest.mark.parametrize(
    ("name", "gib", "users"),
    [("gemma-4-12B", 14, 4), ("gemma-4-12B", 16, 4), ("gemma-4-26B-A4B", 6.5, 2), ("gemma-4-31B", 60, 10)],
)
def test_chats_that_take_turns_all_hit_on_an_ordinary_machine(name, gib, users):
    pipeline, chats = served(name, gib), [text(2000, user) for user in range(users)]
    assert [pipeline.hit(each, 100) for each in chats] == [0] * users
    assert [pipeline.hit([*each, *[REPLY] * 100, *text(60)], 20) for each in chats] == [2096] * users


def test_a_chat_without_its_long_reasoning_hits_while_experts_are_paged():
    pipeline, prompt = served("gemma-4-26B-A4B", 6.5), text(2000)
    pipeline.hit(prompt, 1500)
    assert pipeline.hit(prompt + text(360, 1)) == 2000


def test_several_of_a_crowd_run_at_once_on_an_ordinary_machine():
    pipeline = served("gemma-4-12B", 14)
    for seed in range(8):
        pipeline.submit(text(1200, seed), 40)
    pipeline.finish()
    assert max(len(step.chunks) for step in pipeline.steps) >= 6
    assert pipeline.scheduler.limits.context > 2**17


@pytest.mark.parametrize(
    ("name", "gib", "question"),
    [("gemma-4-12B", 14, 128), ("gemma-4-31B", 60, 128), ("gemma-4-E2B", 14, 256)],
)
def test_a_second_question_about_a_document_hits(name, gib, question):
    pipeline, document = served(name, gib), text(6015)
    assert [pipeline.hit(document + text(question, seed), 400) for seed in (1, 2)] == [0, 6000]


@pytest.mark.parametrize("period", [8, 40])
def test_a_long_prompt_finishes_though_fast_requests_keep_evicting_its_window(period):
    pipeline = Pipeline(window_pages=pages_for(1024 + 256) + 8)
    pipeline.submit(text(12000))
    pipeline.step()
    (long,) = pipeline.scheduler.running.sequences.values()
    for step in range(1, 150):
        if step % period == 0 or not pipeline.unfinished:
            pipeline.submit(text(1500, step), tier="fast")
        pipeline.step()
    assert long.ended and 12000 + 1024 < long.computed < 2 * 12000


def test_a_sequence_that_lost_no_rows_is_displaced_again():
    pipeline = Pipeline(pages=pages_for(12000) + 20, context=12001)
    pipeline.submit(text(12000), tier="flex")
    for seed in (1, 2, 3):
        for _ in range(8):
            pipeline.step()
        pipeline.submit(text(500, seed), tier="fast")
    pipeline.finish()
    assert pipeline.scheduler.load().preemptions == 3


def test_a_waiter_that_has_no_run_is_not_looked_up_in_every_step(monkeypatch):
    pipeline, document = Pipeline(window_pages=130), text(3000)
    pipeline.hit(document)
    pipeline.submit(text(1100, 1), 60)
    pipeline.step()
    cache, walks = pipeline.scheduler.running.cache, []
    monkeypatch.setattr(cache, "known", lambda *key, known=cache.known: walks.append(key) or known(*key))
    pipeline.submit(document + text(300, 2))
    for _ in range(50):
        pipeline.step()
    assert pipeline.scheduler.load().sequences == 2 and len(pipeline.scheduler.running.sequences) == 1
    assert len(walks) == 2  # one for each pool
    assert pipeline.finish()[-1].tokens[-1] == text(300, 2)[-1]
