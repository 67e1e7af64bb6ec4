"""From an image's file to log-probabilities, against transformers' processors and models."""

import functools
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
import pytest
import torch
from tokenizers import Tokenizer
from transformers import AutoTokenizer, Idefics3Processor
from transformers.models.idefics3.image_processing_pil_idefics3 import Idefics3ImageProcessorPil

from baton.backends.interface import Runtime, Span
from baton.backends.load import load_head, load_layers, load_tower
from baton.model.checkpoint.reader import open_checkpoint
from baton.model.spec import TileRules
from baton.protocol.sampling import Sampling
from tests.support.checkpoints.towers import KINDS
from tests.support.direct import encode, forward, generate, load, rows_between
from tests.support.image_reference import laid_out, logprobs_with_images, mottled, reference_rows
from tests.support.reference import WORST, is_close
from tests.support.tiny import tiny_vision_checkpoint

SMOL_VLM = "HuggingFaceTB/SmolVLM-256M-Instruct"
IMAGES = [mottled(75, 41), mottled(26, 90, seed=1)]
PIECES = ["<|im_start|>user\nHere is one: ", IMAGES[0], " and another ", IMAGES[1], " How do the two differ?"]
CASES = {kind: {"kind": kind} for kind in KINDS} | {
    # As in the 2.2B, a tile's side is no multiple of a patch's.
    "smolvlm": {"kind": "smolvlm", "vision": {"image_size": 26}},
    "qwen3_5_moe": {"kind": "qwen3_5_moe", "vision": {"hidden_act": "gelu", "temporal_patch_size": 1}},
    "gemma4_large": {"kind": "gemma4_large", "processor": {"do_normalize": True, "image_std": [1, 0.8, 1.2]}},
}


@dataclass(frozen=True)
class Example:
    folder: Path
    tokens: list
    pixels: dict
    rows: np.ndarray  # these two are transformers'
    logprobs: np.ndarray


def tokenizer_of(folder):
    tokenizer = Tokenizer.from_file(str(folder / "tokenizer.json"))
    return lambda text: tokenizer.encode(text, add_special_tokens=False).ids


@pytest.fixture(scope="module")
def examples(tmp_path_factory, exact):
    @functools.cache
    def example(case):
        folder = tiny_vision_checkpoint(tmp_path_factory.mktemp(case), **CASES[case], **exact)
        tokens, pixels = laid_out(open_checkpoint(folder).tower.spec, tokenizer_of(folder), PIECES)
        expected = logprobs_with_images(folder, tokens, len(tokens), IMAGES)
        return Example(folder, tokens, pixels, reference_rows(folder, IMAGES), expected)

    return example


def errors_of(example, images, checkpoint, runtime):
    """Of every log-probability in the prompt."""
    count, runtime = len(example.tokens), Runtime(**runtime)
    layers = load_layers(checkpoint, range(len(checkpoint.spec.layers)), runtime)
    layers.reserve(len(pages := range(-(-count // 16))))
    span = Span(0, count, pages, count, images=tuple(images))
    residual = forward([layers], [span], example.tokens, rows_between(images, 0, count))
    logits = torch.tensor(load_head(checkpoint, runtime).logits(residual))
    return np.abs(logits.log_softmax(-1).numpy() - example.logprobs)


@pytest.mark.parametrize("case", CASES)
def test_a_prompt_with_two_images_matches_transformers(case, examples, runtime):
    example = examples(case)
    images = encode(example.folder, example.pixels, **runtime)
    np.testing.assert_allclose(np.concatenate(list(images.values())), example.rows, atol=1e-3)
    errors = errors_of(example, images, open_checkpoint(example.folder), runtime)
    print(f"\nerror: worst {errors.max():.4f} mean {errors.mean():.5f}")
    assert is_close(errors)


@pytest.mark.parametrize("case", ["qwen3_5", "gemma4_large", "gemma4_unified"])
def test_the_comparison_notices_plain_positions_or_a_causal_mask_in_the_text_layers(case, examples):
    example, checkpoint = examples(case), open_checkpoint(examples(case).folder)
    checkpoint.spec = replace(checkpoint.spec, tile_rules=TileRules())
    assert errors_of(example, encode(example.folder, example.pixels), checkpoint, {}).max() > 5 * WORST


@pytest.mark.parametrize("case", ["qwen3_5", "gemma4"])
def test_the_comparison_notices_the_other_layout_of_a_towers_rope(case, examples, monkeypatch):
    example, checkpoint = examples(case), open_checkpoint(examples(case).folder)
    tower = checkpoint.tower
    attention, mlp = tower.spec.layers[0]
    rope = replace(attention.body.grid_rope, split=not attention.body.grid_rope.split)
    layer = replace(attention, body=replace(attention.body, grid_rope=rope)), mlp
    tower.spec = replace(tower.spec, layers=(layer, *tower.spec.layers[1:]))
    monkeypatch.setattr("tests.support.direct.open_checkpoint", lambda _: checkpoint)
    assert errors_of(example, encode(example.folder, example.pixels), checkpoint, {}).max() > 5 * WORST


@pytest.mark.parametrize("case", ["smolvlm", "qwen3_5", "gemma4_large", "gemma4_unified"])
def test_torch_encodes_two_tiles_in_turns_of_short_pieces_as_it_does_each_at_once(case, examples, device):
    example, runtime = examples(case), {"backend": "torch", "device": device}
    checkpoint, pixels = open_checkpoint(example.folder), dict(list(example.pixels.items())[-2:])
    tower, spec = load_tower(checkpoint, Runtime(**runtime)), checkpoint.tower.spec
    encodings = {tower.start(each): spec.work(*each.shape[1::-1]) for each in pixels.values()}
    for stop in range(0, max(encodings.values()), 7 * spec.granule):
        for encoding, work in encodings.items():
            encoding.advance(min(stop, work - spec.granule))
    wholes = encode(example.folder, pixels, **runtime).values()
    for (encoding, work), whole in zip(encodings.items(), wholes, strict=True):
        with pytest.raises(ValueError, match="tower rows"):
            _ = encoding.rows
        for stop in (0, work + spec.granule):
            with pytest.raises(ValueError, match="a piece ends at"):
                encoding.advance(stop)
        encoding.advance(work)
        np.testing.assert_allclose(encoding.rows, whole, atol=1e-4)


def test_any_quant_rounds_a_towers_projections_to_int8(examples, runtime):
    example = examples("qwen3_5")
    first, second = (
        np.concatenate(list(encode(example.folder, example.pixels, **runtime, quant=quant).values()))
        for quant in ("int8", "q4k")
    )
    np.testing.assert_array_equal(first, second)
    assert 1e-3 < np.abs(first - example.rows).mean() < 0.05


def test_smolvlm_answers_about_an_image_as_it_does_in_transformers():
    """With one tile. `python -m ops.bench.image_parity` takes whole images through a server."""
    checkpoint, image = open_checkpoint(SMOL_VLM), mottled(300, 200)
    checkpoint.tower.find_tensors()
    for name in ("tokenizer_config.json", "special_tokens_map.json", "generation_config.json"):
        checkpoint.file(name)
    folder = checkpoint.file("tokenizer.json").parent
    before, after = "<|im_start|>User:", "What colours are these?<end_of_utterance>\nAssistant:"
    prompt, pixels = laid_out(checkpoint.tower.spec, tokenizer_of(folder), [before, image, after], 64)
    scaler = Idefics3ImageProcessorPil.from_pretrained(folder, do_image_splitting=False)
    processor = Idefics3Processor(scaler, AutoTokenizer.from_pretrained(folder), image_seq_len=64)
    assert [prompt] == processor(text=f"{before}<image>{after}", images=[image])["input_ids"]

    sampling = Sampling(max_tokens=8, logprobs=5)
    reply = generate(*load(SMOL_VLM), prompt, sampling, images=encode(SMOL_VLM, pixels))
    tokens = prompt + [token.id for token in reply[:-1]]
    expected = logprobs_with_images(folder, tokens, len(prompt), [image], do_image_splitting=False)[-8:]
    assert [token.id for token in reply] == expected.argmax(-1).tolist()
    errors = [
        abs(value - row[i]) for token, row in zip(reply, expected, strict=True) for i, value in token.top
    ]
    assert is_close(np.array(errors))
