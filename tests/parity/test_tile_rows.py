"""The text layers' side of images, on both back ends. Random rows stand in for a tower's."""

import functools
import random
from dataclasses import replace
from itertools import pairwise

import numpy as np
import pytest
import torch
from transformers.modeling_outputs import BaseModelOutputWithPooling

from baton.backends.interface import Span
from baton.model.checkpoint.reader import open_checkpoint
from baton.protocol.images import ImageTile
from baton.protocol.state import StateUse
from tests.support.direct import forward, load, rows_between
from tests.support.reference import is_close, reference_model
from tests.support.tiny import tiny_checkpoint

BIDIRECTIONAL = {"use_bidirectional_attention": "vision", "pad_token_id": 7}
ROPE = {"rope_type": "default", "rope_theta": 100.0, "partial_rotary_factor": 0.5}
CASES = {
    "qwen3_5": {"family": "qwen3_5", "head_dim": 32, "rope_parameters": ROPE | {"mrope_section": [5, 2, 1]}},
    "gemma4-causal": {"family": "gemma4", "use_bidirectional_attention": None},
    "gemma4": BIDIRECTIONAL | {"family": "gemma4"},  # with shared KV and per-layer embeddings
    "gemma4_unified": BIDIRECTIONAL | {"family": "gemma4_unified"},
}
LENGTH, PAGES = 300, 19
TEXT = np.random.default_rng(0).integers(8, 259, size=LENGTH).tolist()


def random_images(*tiles, seed=0):
    """Each tile is its position, columns and rows."""
    rng, fixed = np.random.default_rng(seed), {"digest": bytes(32), "width": 1, "height": 1}
    placed = (ImageTile(position=at, columns=columns, rows=rows, **fixed) for at, columns, rows in tiles)
    return {tile: rng.normal(size=(tile.tokens, 64)).astype(np.float32) for tile in placed}


# One is longer than the window, one is a single row, and one lies across the end of a segment.
IMAGES = random_images((3, 8, 5), (44, 1, 1), (60, 2, 3), (245, 3, 7))


@pytest.fixture(scope="module")
def models(tmp_path_factory, exact):
    return functools.cache(
        lambda case: tiny_checkpoint(tmp_path_factory.mktemp(case), **CASES[case], **exact)
    )


def reserved(model, sequences=1, **runtime):
    stages, _ = load(model, **runtime)
    for stage in stages:
        stage.reserve(PAGES * sequences, state_slots=sequences)
    return stages


def span_of(images, start, end, wanted=None, number=0):
    pages, count = range(number * PAGES, (number + 1) * PAGES), end - start
    wanted = count if wanted is None else wanted
    return Span(start, count, pages, wanted, state=StateUse(slot=number), images=tuple(images))


def run(stages, images, *bounds):
    """The residual from the first bound to the last, in a step between each two."""
    steps = (
        forward(stages, [span_of(images, start, end)], TEXT[start:end], rows_between(images, start, end))
        for start, end in pairwise(bounds)
    )
    return np.concatenate(list(steps))


@functools.cache
def expected_logprobs(folder):
    model, tokens, kinds = reference_model(folder), torch.tensor([TEXT]), torch.zeros(1, LENGTH, dtype=int)
    for tile in IMAGES:
        tokens[0, tile.position : tile.end], kinds[0, tile.position : tile.end] = 259, 1
    model.config.image_token_id = 259
    encoded = BaseModelOutputWithPooling(pooler_output=list(map(torch.tensor, IMAGES.values())))
    inputs = {"mm_encoder_outputs": {"image": encoded}, "mm_token_type_ids": kinds, "use_cache": False}
    if model.config.model_type == "qwen3_5":
        merged = model.config.vision_config.spatial_merge_size
        inputs["image_grid_thw"] = torch.tensor([[1, t.rows * merged, t.columns * merged] for t in IMAGES])
    if model.config.model_type == "gemma4_unified":
        # Left to itself it lets full layers see whole tiles too, unlike its own masks for generating.
        empty = torch.empty(1, LENGTH, 0)
        inputs["attention_mask"] = model.create_masks_for_generate(
            model.config, empty, None, None, None, kinds
        )
    with torch.inference_mode():
        return model(tokens, **inputs).logits[0].log_softmax(-1).numpy()


@pytest.mark.parametrize("case", CASES)
def test_rows_in_and_after_tiles_match_transformers(case, models, runtime):
    stages, head = load(models(case), cuts=(1,), **runtime)
    for stage in stages:
        stage.reserve(PAGES)
    residual = run(stages, IMAGES, 0, 50, 270, 298, 299, LENGTH)
    logprobs = torch.tensor(head.logits(residual)).log_softmax(-1).numpy()
    errors = np.abs(logprobs - expected_logprobs(models(case)))
    assert is_close(errors), (errors.max(), errors.mean())


@pytest.mark.parametrize("options", [{}, {"kv_quant": "int8"}, {"sparse": 128}, {"quant": "int8"}], ids=str)
@pytest.mark.parametrize("case", ["qwen3_5", "gemma4-causal", "gemma4"])
def test_no_chunk_crowd_split_or_thread_changes_a_bit(case, options, models):
    model, rng = models(case), random.Random(0)
    spec = open_checkpoint(model).spec
    crowd = [IMAGES, random_images((0, 9, 9), (81, 4, 1), (250, 5, 10), seed=1), {}]
    plain = reserved(model, **options)
    alone = [run(plain, images, 0, LENGTH) for images in crowd]
    stages = reserved(model, len(crowd), cuts=spec.cuts[1:3], threads=3, **options)

    def next_span(number, start):
        end = min(start + rng.choice((1, 1, 3, 8, 20, 70)), LENGTH)
        if spec.whole_tiles:
            end = next((tile.end for tile in crowd[number] if tile.position < end < tile.end), end)
        return span_of(crowd[number], start, end, rng.randint(0, end - start), number)

    done = [0] * len(crowd)
    while spans := {n: next_span(n, start) for n, start in enumerate(done) if start < LENGTH}:
        tokens, image_rows, expected = [], [np.empty((0, 64), np.float32)], []
        for number, span in spans.items():
            end = done[number] = span.position + span.count
            tokens += TEXT[span.position : end]
            if (rows := rows_between(crowd[number], span.position, end)) is not None:
                image_rows.append(rows)
            expected.append(alone[number][end - span.wanted : end])
        together = forward(stages, list(spans.values()), tokens, np.concatenate(image_rows))
        assert together.tobytes() == np.concatenate(expected).tobytes()


@pytest.mark.parametrize("options", [{}, {"kv_quant": "int8"}, {"quant": "int8"}], ids=str)
@pytest.mark.parametrize("case", ["gemma4", "gemma4_unified"])
def test_rows_that_pass_the_layers_in_slices_leave_the_same_kv(case, options, models, runtime):
    if "kv_quant" in options and runtime["backend"] == "torch":
        pytest.skip("only the native back end rounds its KV")
    model = models(case)
    spec, plain = open_checkpoint(model).spec, reserved(model, **runtime | options)
    (stage,), parts = reserved(model, 2, **runtime | options), [*pairwise((*spec.cuts, len(spec.layers)))]
    run([stage], IMAGES, 0, 3)
    rows, image_rows = np.array(TEXT[3:43], np.int32), rows_between(IMAGES, 3, 43)
    for at, part in enumerate(parts):
        rows, image_rows = stage.forward([span_of(IMAGES, 3, 43, 0)], rows, image_rows, range(*part)), None
        forward([stage], [span_of({}, at, at + 1, number=1)], TEXT[:1])
    assert len(parts) > 1 and rows.shape == (0, spec.hidden)
    assert run([stage], IMAGES, 43, LENGTH).tobytes() == run(plain, IMAGES, 0, 3, 43, LENGTH)[43:].tobytes()


def test_a_slice_keeps_to_its_stage_and_to_the_cuts(models, runtime):
    spec = open_checkpoint(model := models("gemma4")).spec
    _, stage = reserved(model, cuts=(1,), **runtime)
    rows, layers = np.zeros((3, spec.carried), np.float32), len(spec.layers)
    for part, cause in ((range(layers), "not among"), (range(layers - 1, layers), "share their KV")):
        with pytest.raises(ValueError, match=cause):
            stage.forward([span_of({}, 0, 3)], rows, None, part)


@pytest.mark.parametrize("hit", [16, 32, 64, 256])
def test_a_span_may_start_inside_a_tile_whose_first_pages_are_shared(hit, models, runtime):
    stages = reserved(models("gemma4"), 2, **runtime)
    whole = run(stages, IMAGES, 0, LENGTH)
    pages = [*range(hit // 16), *range(PAGES + hit // 16, 2 * PAGES)]
    first = max(0, hit + 1 - open_checkpoint(models("gemma4")).spec.window) // 16
    span = replace(span_of(IMAGES, hit, LENGTH), pages=pages, window_pages=pages[first:], window_start=first)
    rest = forward(stages, [span], TEXT[hit:], rows_between(IMAGES, hit, LENGTH))
    np.testing.assert_allclose(rest, whole[hit:], rtol=0, atol=0.01 * (runtime["backend"] == "torch"))


@pytest.mark.parametrize(("case", "first"), [("gemma4", 60), ("gemma4-causal", 64), ("qwen3_5", 64)])
def test_an_image_row_that_is_not_finite_spoils_just_the_rows_that_see_it(case, first, models, runtime):
    images = random_images((60, 2, 3))
    next(iter(images.values()))[4, 0] = np.inf
    residual = run(reserved(models(case), **runtime), images, 0, 70)
    assert np.isfinite(residual).all(axis=1).tolist() == [position < first for position in range(70)]


ROWS = rows_between(IMAGES, 0, 43)


@pytest.mark.parametrize(
    ("images", "end", "image_rows", "cause"),
    [
        (IMAGES, 42, ROWS[:-1], "cannot end at 42, inside a tile whose rows see up to 43"),
        (IMAGES, 43, None, "40 rows lie in tiles, but the step has no image rows"),
        (IMAGES, 43, ROWS[1:], r"image rows of \(40, 64\), not float32 \(39, 64\)"),
        (IMAGES, 43, ROWS.astype(np.float64), "not float64"),
        ({}, 43, ROWS, r"image rows of \(0, 64\)"),
        (random_images((3, 4, 5), (22, 4, 5)), 43, ROWS, "overlap, or are out of order"),
        (random_images((23, 4, 5), (3, 4, 5)), 43, ROWS, "overlap, or are out of order"),
    ],
)
def test_a_step_that_does_not_fit_its_tiles_is_refused(images, end, image_rows, cause, models, runtime):
    with pytest.raises(ValueError, match=cause):
        forward(reserved(models("gemma4"), **runtime), [span_of(images, 0, end)], TEXT[:end], image_rows)
