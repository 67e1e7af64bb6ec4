"""A sparse row's bits depend on the tokens before it and the budget, and on nothing else."""

import random

import numpy as np
import pytest

from baton.backends.interface import Runtime, Span
from baton.backends.native.layers import NativeLayers
from baton.kernels import kernel_sets
from baton.model.checkpoint.reader import open_checkpoint
from baton.model.spec import PAGE_TOKENS
from tests.support.direct import forward, load, with_wrong_guesses
from tests.support.tiny import tiny_checkpoint

LENGTH, BUDGET = 640, 288  # a budget of two segments
PAGES = range(LENGTH // PAGE_TOKENS)
TEXT = random.Random(0).choices(range(320), k=LENGTH)


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    return tiny_checkpoint(tmp_path_factory.mktemp("tiny"), max_position_embeddings=LENGTH)


def reserved(model, **runtime):
    stages, _ = load(model, **{"sparse": BUDGET} | runtime)
    for stage in stages:
        stage.reserve(len(PAGES))
    return stages


def prefill(stages, text=TEXT, chunk=LENGTH, pages=PAGES):
    parts = [(start, text[start : start + chunk]) for start in range(0, len(text), chunk)]
    return np.concatenate(
        [forward(stages, [Span(start, len(part), pages, len(part))], part) for start, part in parts]
    )


@pytest.fixture(scope="module")
def expected(model):
    return prefill(reserved(model))


@pytest.mark.parametrize(
    ("chunk", "threads", "cuts"), [(1, 1, ()), (5, 2, (1,)), (23, 3, (3,)), (290, 2, ())]
)
def test_chunks_threads_and_stages_change_no_bit(model, expected, chunk, threads, cuts):
    assert prefill(reserved(model, threads=threads, cuts=cuts), chunk=chunk).tobytes() == expected.tobytes()


@pytest.mark.parametrize("isa", kernel_sets())
def test_kernel_sets_agree(model, expected, isa):
    assert prefill(reserved(model, isa=isa)).tobytes() == expected.tobytes()


def test_rows_within_the_budget_are_dense_and_no_later_row_is(model, expected):
    dense = prefill(reserved(model, sparse=0))
    assert (expected == dense).all(axis=1).tolist() == [True] * BUDGET + [False] * (LENGTH - BUDGET)
    assert prefill(reserved(model, sparse=LENGTH)).tobytes() == dense.tobytes()


def test_rejected_guesses_leave_no_trace(model, expected):
    assert with_wrong_guesses(reserved(model), TEXT, PAGES, random.Random(1)).tobytes() == expected.tobytes()


def test_recycled_pages_leave_no_trace(model, expected):
    stages = reserved(model)
    prefill(stages, TEXT[::-1])
    shuffled = random.Random(2).sample(PAGES, len(PAGES))
    assert prefill(stages, chunk=7, pages=shuffled).tobytes() == expected.tobytes()


def test_equal_bounds_go_to_the_earliest_pages(model):
    stage = NativeLayers(open_checkpoint(model), range(2, 3), Runtime(sparse=128))
    stage.reserve(13)
    # A row of zeros has a query of zeros: every bound is 0, and it averages the values that it reads.
    rows = np.random.default_rng(0).standard_normal((16 * 12 + 1, 64), np.float32)
    rows[-1] = 0

    def last_row(changed_page):
        changed = rows.copy()
        changed[16 * changed_page : 16 * changed_page + 16] *= -1
        return stage.forward([Span(0, len(rows), range(13), 1)], changed)[-1].tobytes()

    unchanged = last_row(13)
    assert [page for page in range(12) if last_row(page) != unchanged] == [0, 1, 2, 3, 9, 10, 11]


@pytest.mark.parametrize("budget", [-128, 112, 130])
def test_the_engine_itself_refuses_a_bad_budget(model, budget):
    with pytest.raises(ValueError, match="multiple of 16, and at least 128"):
        NativeLayers(open_checkpoint(model), range(4), Runtime(sparse=budget))
