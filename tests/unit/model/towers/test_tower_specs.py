"""Published towers' descriptions, and the sums that the batcher takes from one."""

import math
from dataclasses import replace

import pytest
import torch
import transformers
from hypothesis import given, seed, settings
from hypothesis import strategies as st

from baton.model.describe import describe
from baton.model.errors import ModelError
from baton.model.towers.known import describe_tower
from baton.model.vision import OwnSize, SquareTiles, TokenBudget
from tests.support.checkpoints.configs import text_config
from tests.support.checkpoints.towers import KINDS

TEXT = replace(describe(text_config("llama", "bf16", {}), "")[1], hidden=2560, vocab=262144)
LARGE = {"hidden_size": 1152, "intermediate_size": 4304, "num_hidden_layers": 27, "num_attention_heads": 16}
# Each one's `model_type`, its `vision_config`, and how its maker's processor scales an image.
PUBLISHED = {
    "Qwen3.5-4B": (
        "qwen3_5",
        {"depth": 24, "hidden_size": 1024, "intermediate_size": 4096, "out_hidden_size": 2560},
        OwnSize(65536, 16777216),
    ),
    "gemma-4-E4B": ("gemma4", {"use_clipped_linears": True}, TokenBudget(280)),
    "gemma-4-31B": (
        "gemma4",
        LARGE | {"head_dim": 72, "num_key_value_heads": 16, "standardize": True},
        TokenBudget(280),
    ),
    "gemma-4-12B": ("gemma4_unified", {"model_patch_size": 48, "num_soft_tokens": 280}, TokenBudget(280)),
    "SmolVLM-2.2B": ("idefics3", LARGE | {"image_size": 384, "patch_size": 14}, SquareTiles(384, 1536)),
}


def spec_of(name):
    kind, vision, _ = PUBLISHED[name]
    return describe_tower({"model_type": kind, "vision_config": vision, "scale_factor": 3}, {}, TEXT, name)[1]


@pytest.mark.parametrize("name", PUBLISHED)
def test_a_published_tower_has_as_many_weights_as_in_transformers_and_needs_no_processor_file(name):
    (kind, vision, sizing), spec = PUBLISHED[name], spec_of(name)
    text = {"hidden_size": TEXT.hidden, "num_hidden_layers": 1}
    config = transformers.AutoConfig.for_model(kind, vision_config=vision, text_config=text, scale_factor=3)
    with torch.device("meta"):
        tensors = transformers.AutoModel.from_config(config).state_dict()
    own = {
        name: each for name, each in tensors.items() if not name.startswith(("language_model", "text_model"))
    }
    frames = {"visual.patch_embed.proj.weight": 2}  # which Baton holds as their sum
    assert spec.weight_bytes() == 2 * sum(each.numel() // frames.get(name, 1) for name, each in own.items())
    assert spec.processor.sizing == sizing


def test_the_pieces_of_an_encoding_sum_to_its_arithmetic():
    spec, size = spec_of("Qwen3.5-4B"), (96, 70)
    assert (spec.grid(*size), spec.patches(*size), spec.work(*size)) == ((3, 2), 24, 25 * 24)
    assert list(spec.pieces(*size, 20, 52)) == [(0, range(20, 24)), (1, range(24)), (2, range(4))]
    layer = 4 * 1024**2 + 2 * 1024 * 4096 + 2 * 1024 * 24
    whole = 2 * (24 * (768 * 1024 + 24 * layer) + 6 * 4096 * (4096 + 2560))
    assert sum(spec.flops(*size, start, start + 20) for start in range(0, 600, 20)) == whole


@pytest.mark.parametrize("size", [(47, 480), (48 * 281, 48), (48 * 17, 48 * 17)])
def test_a_tile_with_no_token_or_too_many_is_refused(size):
    with pytest.raises(ValueError, match="the tower takes from 1 to 280"):
        spec_of("gemma-4-E4B").check_tile(*size)


ODD = st.sampled_from(
    [None, True, -1, 0, 1, 3, 2**31, 0.5, math.nan, math.inf, "", "gelu", [], [1, 1, 1], {}]
)


@seed(0)
@settings(max_examples=200, deadline=None, database=None)
@given(st.sampled_from(sorted(KINDS)), st.data())
def test_any_value_of_a_setting_gives_a_tower_or_an_error_that_names_its_file(kind, data):
    model_type, tiny, _ = KINDS[kind]
    tiny = tiny(dict(tiny.VISION))
    config = {"model_type": model_type} | tiny.config({"vocab_size": TEXT.vocab, "hidden_size": TEXT.hidden})
    processor = tiny.processor()
    values = data.draw(st.sampled_from([config, config["vision_config"], processor]))
    values[data.draw(st.sampled_from(sorted(values)))] = data.draw(ODD)
    try:
        spec = describe_tower(config, processor, TEXT, "o/m", "o/m: preprocessor_config.json")[1]
    except ModelError as error:
        assert "config.json: " in str(error) or "which Baton does not run" in str(error)
    else:
        spec.check_tile(spec.token_side, spec.token_side)
        assert all(map(math.isfinite, (*spec.embedding.gains, *spec.embedding.shifts)))
