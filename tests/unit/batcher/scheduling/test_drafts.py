"""How many draft tokens the batcher checks, given the timings that it has seen."""

from types import SimpleNamespace

import pytest

from baton.batcher.scheduling.batch import ScheduledBatch, ScheduledRows
from baton.batcher.scheduling.cost import CostModel
from baton.batcher.scheduling.drafts import add_draft_tokens, draft_terms, in_pieces
from baton.roofline.work import StepSize

STEP = 0.03  # seconds, for one row
OFFERED = (0.8, 0.64, 0.5, 0.4)


def checked(prompt, row, held_up, steps=24):
    """The draft tokens in each step of a reply. A row costs `row` steps, and step `held_up` a second more."""
    cost, counts = CostModel(), []
    cost.observe(StepSize().plus(0, prompt, 1), STEP * (1 + row * prompt) + (held_up == 0))
    for step in range(1, steps + 1):
        size = StepSize().plus(prompt + step, 1, 1)
        least, _ = draft_terms(size, cost)
        draft = [(0, each) for each in OFFERED if each > least]
        part = ScheduledRows(SimpleNamespace(draft=draft, tokens=range(prompt + step)), 1, decoding=True)
        batch = ScheduledBatch([part], size)
        add_draft_tokens(batch, [part], cost, 512, float("inf"))
        cost.observe(batch.size, STEP * (1 + row * part.drafted) + (held_up == step))
        counts.append(part.drafted)
    return counts


@pytest.mark.parametrize("held_up", range(4))
@pytest.mark.parametrize("prompt", [5, 12, 40, 300])
def test_one_slow_step_does_not_end_drafting(prompt, held_up):
    assert min(checked(prompt, 0.05, held_up)[6:]) >= 3


def test_rows_that_are_really_dear_are_tried_only_now_and_then():
    assert sum(map(bool, checked(40, 1.0, None, steps=200))) <= 20


def test_time_is_not_cheap_while_only_a_prompt_has_been_timed():
    cost = CostModel()
    cost.observe(StepSize().plus(0, 300, 1), STEP * 300 / 4)
    assert draft_terms(StepSize().plus(300, 1, 1), cost)[1] >= 0.5 / STEP


def test_a_draft_is_cut_into_pieces_only_where_its_rows_are_no_longer_free():
    whole = [max(1, rows / 4) for rows in range(1, 25)]
    assert in_pieces(whole, 1) == (tuple(whole), ())
    seconds, pieces = in_pieces(whole, 4)
    assert pieces[:5] == (1,) * 5 and (pieces[7], pieces[23]) == (2, 6)
    assert seconds[23] < whole[23] / 2 and all(cut <= each for cut, each in zip(seconds, whole, strict=True))
