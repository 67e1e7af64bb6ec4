"""Both back ends' `Head` against the definition of sampling, on logits of the test's choosing."""

import math
import sys
from dataclasses import replace

import numpy as np
import pytest
import torch
from safetensors.numpy import load_file, save_file

from baton.backends.interface import Pick, Runtime
from baton.backends.load import load_head
from baton.model.checkpoint.reader import open_checkpoint
from baton.protocol.sampling import Sampling
from tests.support.tiny import tiny_checkpoint

PROBABILITIES = np.array([0.05, 0.4, 0.1, 0.02, 0.25, 0.15, 0.03])
LOGITS = np.log(PROBABILITIES)
ROW = np.ones((1, 64), np.float32)


@pytest.fixture
def head_with(runtime, tmp_path):
    """A head that gives these logits for a residual of ones."""

    def build(logits):
        options = {"num_hidden_layers": 1, "vocab_size": len(logits), "rms_norm_eps": 1e-20}
        folder = tiny_checkpoint(tmp_path, dtype="f32", tokenizer=False, **options)
        tensors = {name: array.copy() for name, array in load_file(folder / "model.safetensors").items()}
        tensors["model.norm.weight"][:] = 1
        tensors["lm_head.weight"][:] = 0
        tensors["lm_head.weight"][:, 0] = logits
        save_file(tensors, folder / "model.safetensors")
        return load_head(open_checkpoint(folder), Runtime(**runtime))

    return build


def ask(prompt=(0,), output=(), given=None, **settings):
    return Pick(
        Sampling(max_tokens=1, **settings), np.array([*prompt, *output], np.int32), len(prompt), given
    )


def answers(head, picks):
    return [token.id for token in head.pick(ROW.repeat(len(picks), axis=0), picks)]


def chi_square_tail(counts, probabilities):
    """The chance of a fit this bad or worse."""
    expected = probabilities / probabilities.sum() * counts.sum()
    statistic = ((counts - expected) ** 2 / expected).sum()
    return float(torch.special.gammaincc(torch.tensor((len(counts) - 1) / 2), torch.tensor(statistic / 2)))


@pytest.mark.parametrize("varying", ["seed", "choice", "position"])
@pytest.mark.parametrize("temperature", [0.7, 1.5])
def test_tokens_follow_the_distribution(head_with, varying, temperature):
    draws = [
        {"prompt": np.zeros(i % 500 + 1, int).tolist(), "seed": i // 500}
        if varying == "position"
        else {varying: i}
        for i in range(6000)
    ]
    counts = np.bincount(answers(head_with(LOGITS), [ask(temperature=temperature, **draw) for draw in draws]))
    assert chi_square_tail(counts, PROBABILITIES ** (1 / temperature)) > 1e-3
    assert chi_square_tail(counts, PROBABILITIES ** (1.15 / temperature)) < 1e-3


@pytest.mark.parametrize(
    ("settings", "kept"),
    [
        ({"top_k": 3}, [1, 4, 5]),
        ({"top_k": 1000}, [0, 1, 2, 3, 4, 5, 6]),
        ({"top_p": 0.64}, [1, 4]),
        ({"top_p": 0.66}, [1, 4, 5]),
        ({"top_k": 3, "top_p": 0.8}, [1, 4]),  # 0.65 of the top three's 0.8
        ({"min_p": 0.24}, [1, 2, 4, 5]),
        ({"min_p": 0.24, "top_p": 0.7}, [1, 4, 5]),  # top-p first: it sees the mass that min-p drops
        ({"min_p": 0.24, "temperature": 0.5}, [1, 4]),
        ({"top_p": 0.66, "temperature": 0.5}, [1, 4]),
        ({"top_k": 2, "temperature": 1e30}, [1, 4]),
        ({"temperature": 1e30}, [0, 1, 2, 3, 4, 5, 6]),
    ],
)
def test_filters_keep_the_right_tokens_in_proportion(head_with, settings, kept):
    settings = {"temperature": 1} | settings
    counts = np.bincount(answers(head_with(LOGITS), [ask(seed=i, **settings) for i in range(1500)]))
    assert np.flatnonzero(counts).tolist() == kept
    assert chi_square_tail(counts[kept], PROBABILITIES[kept] ** (1 / settings["temperature"])) > 1e-3


@pytest.mark.parametrize(
    ("settings", "kept"),
    [
        ({"temperature": 0}, {1}),
        ({"temperature": 1, "top_k": 1}, {1}),
        ({"temperature": 1, "top_k": 2}, {1, 3}),
        ({"temperature": 1, "top_p": 0}, {1}),
        ({"temperature": 1, "top_p": 0.5}, {1, 3}),
        ({"temperature": 1, "min_p": 1}, {1, 3, 4}),
        ({"temperature": 1e-300}, {1, 3, 4}),
    ],
)
def test_ties_go_to_the_lowest_id(head_with, settings, kept):
    assert set(answers(head_with([0, 5, 1, 5, 5]), [ask(seed=i, **settings) for i in range(100)])) == kept


def test_the_noise_is_the_documented_hash(head_with):
    golden, mask = 0x9E3779B97F4A7C15, 2**64 - 1

    def mix(bits):
        bits &= mask
        for shift, multiplier in ((30, 0xBF58476D1CE4E5B9), (27, 0x94D049BB133111EB)):
            bits = (bits ^ bits >> shift) * multiplier & mask
        return bits ^ bits >> 31

    def winner(pick):
        key = mix(
            mix(mix(pick.sampling.seed + golden) + pick.sampling.choice + golden) + len(pick.history) + golden
        )
        uniform = [((mix(key + (i + 1) * golden) >> 12) + 0.5) / 2**52 for i in range(len(logits))]
        return np.argmax(np.exp(logits / 0.9) / -np.log1p(-np.array(uniform)))

    logits = np.sin(np.arange(75.0))
    seeds = [0, 1, 2**63, mask, *(mix(i) for i in range(60))]
    picks = [ask([0] * (i + 1), seed=seed, choice=i % 3, temperature=0.9) for i, seed in enumerate(seeds)]
    assert answers(head_with(logits), picks) == [winner(pick) for pick in picks]


@pytest.mark.parametrize(
    ("logits", "question", "token"),
    [
        ([4, 3, 0], {"logit_bias": ((2, 4.5),)}, 2),
        ([4, 3, 0], {"logit_bias": ((0, -100),)}, 1),
        ([4, 3, 0], {"prompt": [0], "repetition_penalty": 1.5}, 1),
        ([4, 3, 0], {"prompt": [2], "output": [0], "repetition_penalty": 1.5}, 1),
        ([4, 3, 0], {"prompt": [0, 0], "output": [0], "repetition_penalty": 1.25}, 0),  # once a token
        ([-3, -4, -9], {"prompt": [0], "repetition_penalty": 1.5}, 1),
        ([0, 3, 0], {"prompt": [0], "logit_bias": ((0, 4),), "repetition_penalty": 1.5}, 1),  # bias first
        ([4, 3, 0], {"prompt": [0, 0], "frequency_penalty": 2, "presence_penalty": 2}, 0),
        ([4, 3, 0], {"output": [0], "frequency_penalty": 0.6}, 0),
        ([4, 3, 0], {"output": [0, 0], "frequency_penalty": 0.6}, 1),
        ([4, 3, 0], {"output": [0, 0], "presence_penalty": 0.6}, 0),
        ([4, 3, 0], {"output": [0], "presence_penalty": 1.1}, 1),
        ([4, 3, 0], {"output": [1], "presence_penalty": -1.1}, 1),
        ([8, 3, 0], {"output": [0], "repetition_penalty": 2, "presence_penalty": 1.5}, 1),  # 8 / 2 - 1.5
        ([4, 3, 0], {"prompt": [0, 2], "output": [2], "repetition_penalty": 1.5, "penalty_window": 2}, 0),
        ([4, 3, 0], {"prompt": [0, 2], "output": [2], "repetition_penalty": 1.5, "penalty_window": 3}, 1),
        ([4, 3, 0], {"prompt": [2, 2], "output": [0, 0], "frequency_penalty": 0.6, "penalty_window": 1}, 0),
        ([4, 3, 0], {"prompt": [0], "presence_penalty": 1.1, "penalty_window": 9}, 1),
    ],
)
def test_bias_and_penalties_move_the_greedy_token(head_with, logits, question, token):
    assert answers(head_with(logits), [ask(**question)]) == [token]


# Scores saturate at 1e30, which a temperature of 1e20 still leaves far apart.
@pytest.mark.parametrize("temperature", [0, 5e-324, 1e-300, 1, 1e20])
def test_extreme_settings_give_the_limit(head_with, temperature):
    largest = sys.float_info.max
    questions = [
        {"prompt": [1, 2], "repetition_penalty": 5e-324},
        {"prompt": [0, 1, 2, 3], "repetition_penalty": largest, "top_k": 2, "logit_bias": ((0, -9),)},
        {"output": [1, 1], "frequency_penalty": -largest},
        {"output": [0, 0, 2, 2, 3, 3], "frequency_penalty": largest, "presence_penalty": largest},
        {"logit_bias": ((1, largest), (0, -largest))},
    ]
    picks = [ask(temperature=temperature, logprobs=4, **question) for question in questions]
    tokens = head_with([4, 3, 0, -2]).pick(ROW.repeat(len(picks), axis=0), picks)
    assert tokens.pop(1).id in (1, 2)
    assert [token.id for token in tokens] == [1] * 4


def test_logprobs_come_from_the_raw_logits(head_with):
    settings = {"temperature": 0.1, "top_k": 1, "logit_bias": ((3, 50),), "repetition_penalty": 2}
    picks = [ask([1, 1], logprobs=3, **settings), ask(given=6, logprobs=0), ask(), ask(logprobs=20)]
    chosen, scored, plain, every = head_with(LOGITS).pick(ROW.repeat(4, axis=0), picks)
    assert (chosen.position, chosen.id, chosen.logprob) == (2, 3, pytest.approx(LOGITS[3], abs=1e-5))
    assert chosen.top == tuple((i, pytest.approx(LOGITS[i], abs=1e-5)) for i in (1, 4, 5))
    assert (scored.id, scored.logprob, scored.top) == (6, pytest.approx(LOGITS[6], abs=1e-5), ())
    assert (plain.id, plain.logprob, plain.top) == (1, None, ())
    assert [i for i, _ in every.top] == [1, 4, 5, 2, 0, 6, 3]


def test_tied_top_logprobs_are_in_id_order(head_with):
    (token,) = head_with([1, 5, 1, 5, 1]).pick(ROW, [ask(logprobs=3)])
    assert [i for i, _ in token.top] == [1, 3, 0]


def test_logprobs_are_finite_for_the_widest_logits(head_with):
    picks = [ask(logprobs=3, temperature=t) for t in (0, 1)]
    for token in head_with([9e37, -9e37, 0]).pick(ROW.repeat(2, axis=0), picks):
        assert token.id == 0
        assert all(map(math.isfinite, [token.logprob, *(value for _, value in token.top)]))


@pytest.mark.parametrize(
    "question", [{"given": 7}, {"logit_bias": ((7, 1),)}, {"prompt": [7], "repetition_penalty": 2}]
)
def test_a_token_outside_the_vocabulary_is_refused(head_with, question):
    with pytest.raises(ValueError):
        head_with(LOGITS).pick(ROW, [ask(**question)])


@pytest.mark.parametrize(
    "settings",
    [
        {},
        {"top_k": 5},
        {"top_k": 1},
        {"top_p": 0.0},
        {"min_p": 1.0},
        {"logit_bias": ((1, 1e300), (3, -1e300))},
    ],
)
@pytest.mark.parametrize("temperature", [0, 1, 1e300])
def test_a_mask_holds_against_every_setting_and_leaves_log_probabilities_raw(
    head_with, settings, temperature
):
    picks = [ask(seed=seed, temperature=temperature, logprobs=1, **settings) for seed in range(60)]
    tokens = head_with(LOGITS).pick(
        ROW.repeat(60, axis=0), [replace(p, mask=bytes([0b1001000])) for p in picks]
    )
    drawn = temperature and settings in ({}, {"top_k": 5})
    assert {6} <= {token.id for token in tokens} <= {3, 6}
    assert not drawn or 3 in {token.id for token in tokens}
    for token in tokens:
        assert token.logprob == pytest.approx(LOGITS[token.id], abs=1e-4) and token.top[0][0] == 1


@pytest.mark.parametrize("mask", [b"", b"\0", b"\x81", b"\1\0"])
def test_a_mask_that_is_empty_or_does_not_fit_is_refused(head_with, mask):
    with pytest.raises(ValueError, match="mask"):
        head_with(LOGITS).pick(ROW, [replace(ask(), mask=mask)])
