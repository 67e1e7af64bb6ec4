"""How many rows a model with recurrent layers computes. The simulation checks what those rows read."""

import cProfile
import gc
import random
from collections import Counter
from itertools import count
from types import FunctionType, ModuleType

import pytest

from baton.batcher.scheduling.limits import SchedulerLimits
from baton.batcher.scheduling.scheduler import Scheduler
from baton.model.spec import PAGE_TOKENS
from baton.protocol.messages import SequenceOutcome, StepResult, Submit
from baton.protocol.sampling import Sampling
from baton.protocol.state import MAX_TENTATIVE_ROWS
from baton.protocol.tokens import pack

GATEWAY, REPLY = "0" * 16, 1
KINDS = {"slots": {}, "slots and windows": {"window": 128, "window_pages": 400}}
kinds = pytest.mark.parametrize("kind", KINDS.values(), ids=KINDS)


def text(length, seed=0):
    return random.Random(seed).choices(range(2, 100), k=length)


class Pipeline:
    """A scheduler whose every token is REPLY, and which is offered all the drafts that it allows."""

    def __init__(self, row_seconds=0.0, **limits):
        defaults = {"pages": 9999, "context": 40000, "step_rows": 512, "depth": 1, "state_slots": 24}
        self.scheduler = Scheduler(SchedulerLimits(vocab=100, **defaults | limits))
        self.row_seconds, self.random = row_seconds, random.Random(0)
        self.tickets, self.in_flight, self.chunks = count(), [], []
        self.prefilled = Counter()  # rows, by ticket

    def submit(self, tokens, max_tokens=1, grammar="", **fields):
        ticket, length = next(self.tickets), len(tokens)
        own = {"request": str(ticket), "prompt_length": length, "report_from": length} | fields
        sampling = Sampling(max_tokens=max_tokens, grammar=grammar)
        self.scheduler.submit(GATEWAY, [Submit(ticket=ticket, sampling=sampling, tokens=pack(tokens), **own)])
        return ticket

    def step(self, times=1):
        for _ in range(times):
            self.in_flight += iter(self.scheduler.schedule, None)
            step, outcomes = self.in_flight.pop(0), []
            for chunk in step.chunks:
                sequence = self.scheduler.running.sequences[chunk.slot]
                self.prefilled[sequence.ticket] += 0 if sequence.decoding else len(chunk.tokens)
                if chunk.wanted:
                    outcomes.append(self._outcome(chunk, sequence))
            self.chunks += step.chunks
            seconds = 0.01 + self.row_seconds * sum(len(chunk.tokens) for chunk in step.chunks)
            self.scheduler.apply(StepResult(number=step.number, outcomes=outcomes, busy=(seconds,)))

    def _outcome(self, chunk, sequence):
        if chunk.position + len(chunk.tokens) < len(sequence.tokens):  # scored
            return SequenceOutcome(slot=chunk.slot, tokens=(), finished=False)
        new = 1 + self.random.choice([chunk.drafted, self.random.randint(0, chunk.drafted)])
        draft = {"draft": (REPLY,) * chunk.propose, "acceptance": (1.0,) * chunk.propose}
        finished = len(sequence.tokens) + new == sequence.end
        return SequenceOutcome(slot=chunk.slot, tokens=(REPLY,) * new, finished=finished, **draft)

    def finish(self):
        """The rows of prefill so far."""
        while self.scheduler.load().sequences or self.in_flight:
            self.step()
        return self.prefilled.total()

    def rows(self, tokens, max_tokens=1, **fields):
        """Runs a request, and gives the rows of its prefill."""
        ticket = self.submit(tokens, max_tokens, **fields)
        self.finish()
        return self.prefilled[ticket]


@pytest.mark.parametrize("speculate", [False, True], ids=["plain", "drafts"])
@pytest.mark.parametrize("template", ["keeps the reply", "trims the reply", "drops the reasoning"])
@pytest.mark.parametrize("limits", [{"state_slots": 6}, KINDS["slots and windows"]], ids=KINDS)
def test_each_turn_of_a_chat_computes_its_new_tokens_and_at_most_64_more(limits, template, speculate):
    for alignment in range(PAGE_TOKENS):
        pipeline, prompt = Pipeline(speculate=speculate, **limits), text(2000 + alignment)
        pipeline.rows(prompt, reply := 70)
        for turn in range(1, 10):
            same = {
                "keeps the reply": [*prompt, *[REPLY] * reply],
                "trims the reply": [*prompt, *[REPLY] * (reply - turn)],
                "drops the reasoning": prompt[:-turn],
            }[template]
            prompt, reply = same + text(30 + 7 * turn, turn), 20 + 3 * turn
            assert pipeline.rows(prompt, reply) <= len(prompt) - len(same) + 64, (alignment, turn)
        assert (pipeline.scheduler.load().accepted > 100) == speculate


@kinds
@pytest.mark.parametrize("slots", [3, 8, 24])
@pytest.mark.parametrize("tail", [0, 30])
@pytest.mark.parametrize(("depth", "gap"), [(1, 0), (3, 0), (1, 1), (2, 2)])
def test_eight_requests_on_one_prompt_compute_it_once(kind, slots, tail, depth, gap):
    pipeline = Pipeline(state_slots=slots, depth=depth, step_rows=128, **kind)
    for seed in range(1, 9):
        pipeline.submit(text(2007) + text(tail, seed), 40)
        pipeline.step(gap)
    assert pipeline.finish() <= 2007 + tail + 7 * (tail + PAGE_TOKENS)


@kinds
@pytest.mark.parametrize("row_seconds", [0.0, 0.004, 0.011])
def test_tenants_and_tiers_that_take_turns_on_one_prompt_compute_it_once(kind, row_seconds):
    pipeline = Pipeline(row_seconds, **kind)
    pipeline.submit(text(9, 99), 200)
    pipeline.step(3)
    for seed in range(1, 9):
        pipeline.submit(text(2000) + text(20, seed), 4, tenant=str(seed), tier=["standard", "flex"][seed > 6])
    assert pipeline.finish() <= 9 + 2000 + 8 * 20 + 2 * PAGE_TOKENS


def test_more_choices_than_slots_compute_their_prompt_once():
    pipeline = Pipeline(state_slots=8)
    for _ in range(40):
        pipeline.submit(text(2001), 40, request="r")
    assert pipeline.finish() == 2000 + 40
    assert sorted(notice.cached for _, notice in pipeline.scheduler.notices) == [2000] * 39


@kinds
@pytest.mark.parametrize("tier", ["flex", "idle"])
def test_a_fast_request_takes_over_a_prompt_from_a_lower_tier(kind, tier):
    pipeline = Pipeline(step_rows=128, **kind)
    slow = pipeline.submit(text(2001), tier=tier)
    pipeline.step(5)
    fast = pipeline.submit(text(2001), tier="fast")
    assert pipeline.finish() == 2002
    assert (pipeline.prefilled[slow], pipeline.prefilled[fast]) == (640 + 1, 2001 - 640)


@kinds
def test_the_others_go_on_from_where_a_cancelled_sequence_was(kind):
    pipeline = Pipeline(step_rows=128, **kind)
    first, *_ = (pipeline.submit(text(2001)) for _ in range(3))
    pipeline.step(7)
    pipeline.scheduler.cancel(GATEWAY, first)
    assert pipeline.finish() == 2000 + 2


@pytest.mark.parametrize("steps", [5, 150], ids=["in prefill", "decoding"])
def test_a_preempted_sequence_goes_on_from_its_last_page(steps):
    pipeline = Pipeline(state_slots=3, step_rows=128)
    pipeline.submit(text(9, 1), 400)
    flex = pipeline.submit(text(2000), 300, tier="flex")
    pipeline.step(steps)
    pipeline.submit(text(9, 2), tier="fast")
    pipeline.finish()
    assert pipeline.scheduler.load().preemptions == 1
    assert pipeline.prefilled[flex] <= 2000 + PAGE_TOKENS


def test_a_long_prompt_finishes_in_one_slot_though_fast_requests_keep_taking_it():
    pipeline = Pipeline(state_slots=1, step_rows=128)
    long = pipeline.submit(text(2000))
    for seed in range(1, 7):
        pipeline.step(4)
        pipeline.submit(text(9, seed), tier="fast")
    pipeline.finish()
    assert 2000 < pipeline.prefilled[long] < 2 * 2000
    assert pipeline.scheduler.load().preemptions == 2


def test_a_sequence_goes_on_in_its_snapshots_slot_when_there_is_no_other():
    pipeline = Pipeline(state_slots=2)
    pipeline.submit(text(2000), 9)
    pipeline.step(4)
    assert pipeline.rows(text(2000)) == PAGE_TOKENS
    assert [chunk.state.source for chunk in pipeline.chunks if chunk.position == 1984] == [None]


@kinds
def test_a_sequence_whose_snapshot_is_evicted_before_it_runs_goes_back(kind):
    pipeline, system = Pipeline(state_slots=3, **kind), text(320)
    pipeline.rows(system + text(9, 1))
    pipeline.submit(text(9, 2), 5)
    idle = pipeline.submit(system + text(40, 3), tier="idle")
    pipeline.step()
    waiting = pipeline.scheduler.running.sequences[2]
    assert (waiting.ticket, waiting.scheduled, pipeline.prefilled[idle]) == (idle, 320, 0)
    pipeline.scheduler.running.states.forget(waiting.state.source.node)
    pipeline.finish()
    assert pipeline.prefilled[idle] == 360


@kinds
@pytest.mark.parametrize("changed", [5, 40, 100, 300, 700, 1500])
def test_the_first_request_to_differ_computes_about_twice_as_much_as_changed(kind, changed):
    pipeline, prompt = Pipeline(state_slots=48, **kind), text(4000)
    for seed in range(1, 60):  # a pool that is full of older snapshots
        pipeline.rows(text(600, seed), 20)
    pipeline.rows(prompt, 50)
    assert pipeline.rows(prompt[:-changed] + text(changed, 98)) <= 2 * changed + 64
    assert pipeline.rows(prompt[:-changed] + text(changed, 99)) < changed + PAGE_TOKENS


def test_a_request_that_leaves_a_long_text_early_starts_from_an_interval():
    pipeline, whole = Pipeline(state_slots=64), text(8500)
    pipeline.rows(whole)
    assert pipeline.rows(whole[:3100] + text(30, 1)) == 3130 - 3072


@pytest.mark.parametrize("drops_reasoning", [False, True])
def test_a_long_chat_pushes_out_its_own_old_turns_and_not_what_others_need(drops_reasoning):
    pipeline, system, other = Pipeline(), text(2000, 98), text(500, 99)
    for seed in (1, 2, 3):
        pipeline.rows(system + text(200, seed))
    pipeline.rows(other, 40)
    prompt = text(100)
    for turn in range(1, 11):
        pipeline.rows(prompt, 60)
        prompt = (prompt[:-2] if drops_reasoning else [*prompt, *[REPLY] * 60]) + text(50, turn)
    assert pipeline.rows(system + text(200, 4)) == 200
    assert pipeline.rows([*other, *[REPLY] * 40, *text(20)]) < 20 + PAGE_TOKENS


def test_a_chat_keeps_its_last_turn_when_another_on_its_system_prompt_goes_on():
    pipeline, system = Pipeline(), text(2000)
    first, second = system + text(100, 1), system + text(100, 2)
    pipeline.rows(first, 60)
    for turn in range(3, 9):
        pipeline.rows(second, 60)
        second += [*[REPLY] * 60, *text(90, turn)]
    assert pipeline.rows([*first, *[REPLY] * 60, *text(20)]) <= 20 + PAGE_TOKENS


def missed_turns(pipeline, chats, template, *, together=False, turns=6):
    """Chats take turns. Counts the later turns that compute over 64 rows besides their new ones."""
    prompts = [text(2000 + chat, f"{template} {chat}") for chat in range(chats)]
    new, missed = [None] * chats, 0
    for turn in range(turns):
        tickets = []
        for prompt in prompts:
            tickets.append(pipeline.submit(prompt, 60))
            if not together:
                pipeline.finish()
        pipeline.finish()
        for chat, prompt in enumerate(prompts):
            missed += turn > 0 and pipeline.prefilled[tickets[chat]] > new[chat] + 64
            new[chat] = 75 + 7 * turn + chat
            same = prompt[:-4] if template == "drops the reasoning" else [*prompt, *[REPLY] * 60]
            prompts[chat] = same + text(new[chat], f"{turn} {chat}")
    return missed


templates = pytest.mark.parametrize("template", ["keeps the reply", "drops the reasoning"])


@templates
@pytest.mark.parametrize("together", [False, True], ids=["one by one", "together"])
@pytest.mark.parametrize(("chats", "slots"), [(2, 7), (16, 48)])
def test_chats_that_take_turns_all_hit_with_three_slots_each(template, together, chats, slots):
    assert missed_turns(Pipeline(state_slots=slots), chats, template, together=together) == 0


@templates
def test_most_turns_hit_when_there_are_more_chats_than_slots(template):
    assert missed_turns(Pipeline(state_slots=24), 26, template, turns=8) < 26 * 7 / 2


def test_chats_that_have_ended_give_way_to_new_ones():
    pipeline = Pipeline()
    missed_turns(pipeline, 20, "keeps the reply")
    assert missed_turns(pipeline, 6, "drops the reasoning") <= 6  # at worst, each one's second turn


def busy_pipeline():
    """Its pool is full of other requests' snapshots."""
    pipeline = Pipeline(state_slots=48)
    for seed in range(60):
        pipeline.rows(text(600, f"other {seed}"), 20)
    return pipeline


def type_message(pipeline, before, message):
    return sum(
        pipeline.rows(before + message[:typed] + text(5, 1), tier="idle") for typed in range(10, 200, 20)
    )


@pytest.mark.parametrize("tier", ["standard", "flex"])
def test_a_request_leaves_the_snapshot_that_it_starts_from_to_others(tier):
    pipeline, system = busy_pipeline(), text(3000)
    for seed in (1, 2):
        pipeline.rows(system + text(200, seed), 20)
    for seed in (5, 6, 7):
        pipeline.rows(text(500, seed), 30)
    pipeline.rows(system + text(200, 2)[:100] + text(100, 3), 20, tier=tier)
    assert pipeline.rows(system + text(200, 4)) < 200 + PAGE_TOKENS


def test_a_system_prompt_is_kept_when_every_message_is_prefilled_while_typed():
    pipeline, system = busy_pipeline(), text(4000)
    for seed in range(2, 6):
        type_message(pipeline, system, text(200, seed))
        pipeline.rows(system + text(200, seed) + text(5, 1), 100)
        pipeline.rows(text(500, seed), 30)
    assert pipeline.rows(system + text(200, 9)) == 200


def test_typing_computes_a_prompt_once_in_a_pool_that_chats_have_filled():
    pipeline = Pipeline(state_slots=48)
    missed_turns(pipeline, 30, "keeps the reply", turns=3)
    for seed in range(14):
        pipeline.rows(text(500, seed), 30)
    assert type_message(pipeline, text(3000, 98), text(200, 99)) < 3500


def test_a_preempted_sequences_snapshot_outlasts_the_crowd_that_displaced_it():
    pipeline = busy_pipeline()
    flex = pipeline.submit(text(3000), 400, tier="flex")
    pipeline.step(150)
    for seed in range(1, 100):
        pipeline.submit(text(500, seed), 30)
    pipeline.finish()
    assert pipeline.scheduler.load().preemptions == 1
    assert pipeline.prefilled[flex] <= 3000 + PAGE_TOKENS


@pytest.mark.parametrize("greeting", [8, 20])
def test_another_chat_is_not_taken_for_the_next_turn_of_one_that_opened_briefly(greeting):
    pipeline, system = busy_pipeline(), text(2000)
    pipeline.rows(first := system + text(greeting, 1), 800)
    pipeline.rows(system + text(100, 2), 50)
    pipeline.rows(text(500, 3), 30)
    assert pipeline.rows([*first, *[REPLY] * 800, *text(30, 4)]) <= 30 + 64


def test_many_shared_prefixes_leave_room_for_chats():
    pipeline = Pipeline()
    for prefix in range(24):
        for seed in range(3):
            pipeline.rows(text(200, f"prefix {prefix}") + text(40, seed))
    assert missed_turns(pipeline, 3, "drops the reasoning") == 0


@pytest.mark.parametrize("slots", [7, 48])
@pytest.mark.parametrize("reply", [3, 100])
def test_the_turn_after_a_tool_loop_starts_where_the_loop_began(slots, reply):
    pipeline, first = Pipeline(state_slots=slots), text(3000)
    for seed in (96, 97, 98):
        pipeline.rows(first, reply)
        first = first[:-4] + text(1500, seed)
    prompt = first
    for call in range(1, 9):
        pipeline.rows(prompt, 100)
        prompt = [*prompt, *[REPLY] * 100, *text(300, call)]
    assert pipeline.rows(first[:-4] + text(50, 99)) <= 50 + 64


def test_a_prompts_end_outlasts_a_long_reply_among_other_requests():
    pipeline, prompt = Pipeline(state_slots=10), text(4000)
    pipeline.submit(prompt, 1500)
    for seed in range(1, 36):
        pipeline.step(40)
        pipeline.submit(text(500, seed), 30)
    pipeline.finish()
    assert pipeline.rows(prompt[:-4] + text(50, 99)) <= 50 + 64


def test_a_system_prompt_outlasts_as_many_single_requests_as_there_are_slots():
    pipeline, system = Pipeline(), text(2000)
    for seed in (1, 2, 3):
        pipeline.rows(system + text(100, seed), 30)
    for burst in range(4, 8):
        for each in range(24):
            pipeline.rows(text(500, f"{burst} {each}"), 30)
        assert pipeline.rows(system + text(100, burst), 30) == 100


def test_the_work_of_scheduling_does_not_grow_with_the_pool():
    def calls(slots):
        pipeline = Pipeline(state_slots=slots, pages=20000)
        for seed in range(slots):
            pipeline.rows(text(150, seed))
        for seed in range(8):
            pipeline.submit(text(2000, f"long {seed}"), 20)
        with cProfile.Profile() as profile:
            pipeline.finish()
        return sum(each.callcount for each in profile.getstats())

    assert calls(1000) < 1.1 * calls(100)


def test_a_system_prompt_that_nobody_uses_any_more_gives_way():
    pipeline, system = Pipeline(state_slots=8), text(2000)
    assert [pipeline.rows(system + text(200, seed)) for seed in range(1, 9)][2:] == [200] * 6
    for seed in range(1, 60):
        pipeline.rows(text(300, seed))
    assert pipeline.rows(system + text(200, 9)) == 2200


def test_one_long_prompt_and_its_long_reply_touch_at_most_half_of_the_slots():
    pipeline = Pipeline(state_slots=40)
    pipeline.rows(text(30000), 1000)
    assert max(slot for chunk in pipeline.chunks for _, slot in chunk.state.snapshots) < 20


def test_a_reply_takes_one_snapshot_a_page_in_two_slots():
    pipeline = Pipeline()
    pipeline.rows(text(9), 1000)
    taken = [each for chunk in pipeline.chunks for each in chunk.state.snapshots]
    assert [position for position, _ in taken] == list(range(16, 1009, PAGE_TOKENS))
    assert {slot for _, slot in taken} == {1, 2}


@pytest.mark.parametrize("grammar", ["", "start: /.*/"])
def test_only_drafts_and_rows_that_may_be_deferred_are_tentative(grammar):
    pipeline = Pipeline(speculate=True, step_rows=64)
    pipeline.rows(text(100), 300, grammar=grammar)
    for chunk in pipeline.chunks:
        assert chunk.state.tentative == chunk.drafted + bool(grammar and chunk.wanted)
    assert max(chunk.state.tentative for chunk in pipeline.chunks) == MAX_TENTATIVE_ROWS
    assert max(chunk.propose for chunk in pipeline.chunks) == MAX_TENTATIVE_ROWS - bool(grammar)


def test_rows_that_are_still_to_be_reported_are_computed_and_their_snapshots_serve_others():
    pipeline, prompt = Pipeline(), text(2001)
    assert [pipeline.rows(prompt, report_from=1) for _ in range(2)] == [2001, 2001]
    assert 11 <= pipeline.rows(prompt, report_from=1991) <= 11 + PAGE_TOKENS
    assert pipeline.rows(prompt) == 1


def test_a_message_that_was_prefilled_while_typed_is_nearly_all_cached():
    pipeline, prompt = Pipeline(state_slots=4), text(2400)
    for typed in range(2000, 2400, 9):
        pipeline.rows(prompt[:typed] + text(5, 1), tier="idle")
    assert pipeline.rows(prompt + text(5, 1)) <= 9 + 5 + 2 * PAGE_TOKENS


def reachable(root):
    """The objects that `root` holds, and the references between them."""
    seen, stack, references = {id(root)}, [root], 0
    while stack:
        for each in gc.get_referents(stack.pop()):
            references += 1
            if id(each) not in seen and not isinstance(each, type | ModuleType | FunctionType):
                seen.add(id(each))
                stack.append(each)
    return references


@kinds
def test_1000_distinct_prompts_stay_within_the_pool_and_the_batcher_does_not_grow(kind):
    pipeline, sizes = Pipeline(pages=300, context=4000, **kind), []
    for seed in range(1000):
        pipeline.submit(text(150 + seed % 100, seed), 20)
        if seed % 4 == 3:
            pipeline.finish()
            load = pipeline.scheduler.load()
            assert load.state_slots_used == 0 < load.state_slots_cached <= 24
        if seed in (199, 999):
            sizes.append(reachable(pipeline.scheduler))
    named = {slot for chunk in pipeline.chunks for _, slot in ((0, chunk.state.slot), *chunk.state.snapshots)}
    assert named == set(range(24))
    assert sizes[1] <= 1.05 * sizes[0]
