"""Spans whose page lists begin alike read those pages together, and get the bits that each gets alone."""

import random

import numpy as np
import pytest

from baton.backends.interface import Span
from baton.model.spec import PAGE_TOKENS
from tests.support.direct import forward, load
from tests.support.tiny import tiny_checkpoint

CONTEXT = 1200
PAGES = CONTEXT // PAGE_TOKENS
MODELS = {
    "plain": ({}, {}),
    "window": ({"family": "mistral", "sliding_window": 300}, {}),
    "many heads to a KV head": ({"num_attention_heads": 16, "num_key_value_heads": 1}, {}),
    "sparse": ({}, {"sparse": 528}),
    "int8 cache": ({}, {"kv_quant": "int8"}),
}


@pytest.fixture(scope="module", params=MODELS)
def stages(request, tmp_path_factory):
    options, runtime = MODELS[request.param]
    model = tiny_checkpoint(tmp_path_factory.mktemp("tiny"), max_position_embeddings=CONTEXT, **options)
    return load(model, threads=2, **runtime)[0]


def alone(stages, text, wanted):
    stages[0].reserve(PAGES)
    return forward(stages, [Span(0, len(text), range(PAGES), wanted)], text)


def family_of_sequences(rng, size):
    """Each is (text, pages, tokens in borrowed pages), and branches from an earlier one."""
    free = rng.sample(range(size * PAGES), size * PAGES)
    family = []
    for _ in range(size):
        text, pages, _ = rng.choice(family) if family else ([], [], 0)
        kept = min(rng.choice([0, 15, 16, 17, 32, 40, 48, 64, 64, 64]), max(0, len(text) - 12) // PAGE_TOKENS)
        own = rng.choice([13, 20, 258, 700]) if family else 1040
        text = (text[: kept * PAGE_TOKENS] + rng.choices(range(320), k=own))[:CONTEXT]
        pages = pages[:kept] + [free.pop() for _ in range(kept, -(-len(text) // PAGE_TOKENS))]
        family.append((text, pages, kept * PAGE_TOKENS))
    return family


@pytest.mark.parametrize("seed", range(2))
def test_nested_prefixes_with_guesses_give_the_bits_of_each_sequence_alone(stages, seed):
    rng = random.Random(seed)
    family = family_of_sequences(rng, 14)
    counts = [rng.choice([1, 1, 2, 5, 8, 12]) for _ in family]
    wanted = [rng.choice([count, count, 1, 0]) for count in counts]
    expected = [alone(stages, text, each) for (text, _, _), each in zip(family, wanted, strict=True)]

    stages[0].reserve(len(family) * PAGES)
    spans, tokens = [], []
    for (text, pages, borrowed), count, each in zip(family, counts, wanted, strict=True):
        end = len(text) - count
        forward(stages, [Span(borrowed, end - borrowed, pages, 0)], text[borrowed:end])
        spans.append(Span(end, count, pages, each))
        tokens += text[end:]
    assert forward(stages, spans, tokens).tobytes() == np.concatenate(expected).tobytes()


def test_more_sharers_than_one_task_holds_and_a_prefix_written_in_the_same_step(stages):
    prefix = random.Random(0).choices(range(320), k=768)
    shared = list(range(len(prefix) // PAGE_TOKENS))
    endings = [[token] * (1 + token % 3) for token in range(40)]
    stages[0].reserve(len(shared) + len(endings))
    spans = [Span(768, len(each), [*shared, len(shared) + i], len(each)) for i, each in enumerate(endings)]
    # The writer comes last, so nothing depends on the order of spans.
    tokens = [token for ending in endings for token in ending]
    together = forward(stages, [*spans, Span(0, 768, shared, 0)], tokens + prefix)

    alone(stages, prefix, 0)
    apart = [forward(stages, [Span(768, len(each), range(PAGES), len(each))], each) for each in endings]
    assert together.tobytes() == np.concatenate(apart).tobytes()


def test_lists_that_differ_in_one_page_are_not_taken_for_the_same(stages):
    stages[0].reserve(40)
    text = random.Random(1).choices(range(320), k=544)
    forward(stages, [Span(0, 544, range(34), 0)], text)
    lists = [[*range(odd), 33, *range(odd + 1, 32), 34 + i] for i, odd in enumerate([0, 15, 16, 30, 31])]
    spans = [Span(512, 1, pages, 1) for pages in lists]
    apart = [forward(stages, [span], [7]) for span in spans]
    assert len({rows.tobytes() for rows in apart}) == len(spans)
    assert forward(stages, spans, [7] * len(spans)).tobytes() == np.concatenate(apart).tobytes()
