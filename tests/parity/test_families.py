"""Each case of `family_cases` against transformers, on both back ends. Run with -s to see the errors."""

import functools
from itertools import pairwise

import numpy as np
import pytest
import torch

from baton.backends.interface import Span
from baton.backends.torch import cache
from baton.protocol.sampling import Sampling
from tests.parity.family_cases import CASES, FAMILIES, SEEDS, case_checkpoint
from tests.parity.hybrid_cases import EVERY_EXPERT
from tests.support.checkpoints.configs import HYBRIDS
from tests.support.direct import forward, generate, load
from tests.support.reference import PROMPT, compare, is_close, reference_logprobs, reference_model


@pytest.mark.parametrize("case", CASES)
def test_a_tiny_model_matches_transformers(case, runtime, precision, tmp_path):
    compare(case_checkpoint(tmp_path, case, **precision), runtime, PROMPT, generated=12)


LONG = np.random.default_rng(0).integers(320, size=2048).tolist()
PREFILLED = 2000


@pytest.fixture(scope="module")
def long_case(exact, tmp_path_factory):
    """A family's checkpoint and transformers' log-probabilities, made once for both back ends."""

    @functools.cache
    def make(family):
        options = exact | {"max_position_embeddings": len(LONG)}
        if family == "qwen3_next":  # where rounding the KV cache tips the router in one of these rows
            options |= EVERY_EXPERT[family]
        folder = case_checkpoint(tmp_path_factory.mktemp("long"), family, **options)
        return folder, reference_logprobs(folder, LONG)

    return make


def long_errors(folder, expected, runtime):
    """Of each row, when most are prefilled in chunks and the last are decoded one by one."""
    stages, head = load(folder, **runtime)
    pages, starts = range(len(LONG) // 16), [*range(0, PREFILLED, 300), *range(PREFILLED, len(LONG))]
    stages[0].reserve(len(pages))
    rows = [
        forward(stages, [Span(start, end - start, pages, end - start)], LONG[start:end])
        for start, end in pairwise([*starts, len(LONG)])
    ]
    logprobs = torch.tensor(head.logits(np.concatenate(rows))).log_softmax(-1).numpy()
    errors = np.abs(logprobs - expected)
    print(f"\nerror: worst {errors.max():.4f} mean {errors.mean():.5f}, last {errors[PREFILLED:].mean():.5f}")
    return errors


@pytest.mark.parametrize("family", HYBRIDS)
def test_a_recurrent_state_does_not_drift_in_2000_tokens(family, runtime, long_case):
    errors = long_errors(*long_case(family), runtime)
    assert is_close(errors) and is_close(errors[PREFILLED:])


@pytest.mark.parametrize("case", SEEDS)
def test_only_the_rounding_of_the_cache_makes_a_case_need_another_seed(case, tmp_path, monkeypatch):
    monkeypatch.setattr(cache, "CACHE_DTYPE", torch.float32)
    folder = case_checkpoint(tmp_path, case, seed=0)
    assert compare(folder, {"backend": "torch", "device": "cpu"}, PROMPT, generated=12) < 0.001


@pytest.mark.parametrize("original_format", [True, False])
@pytest.mark.parametrize("case", [*FAMILIES, "gemma4-experts", *HYBRIDS])
def test_a_model_saved_by_transformers_gives_the_same_output(case, original_format, tmp_path):
    published = case_checkpoint(tmp_path / "published", case, dtype="f32")
    reference_model(published).save_pretrained(tmp_path / "saved", save_original_format=original_format)
    first, second = (
        generate(*load(folder), PROMPT[:50], Sampling(max_tokens=4, logprobs=3))
        for folder in (published, tmp_path / "saved")
    )
    assert first == second
