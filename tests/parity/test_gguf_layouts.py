"""The torch back end on the blocks that a GGUF file arranges in its own way."""

import numpy as np
import pytest

from tests.support.gguf.compare import logits
from tests.support.gguf.tiny import tiny_gguf, tiny_original


@pytest.mark.parametrize("family", ["qwen3_5_text", "deepseek_v3"])
def test_tiled_heads_and_split_latent_matrices_give_the_logits_of_the_original(tmp_path, family):
    converted = logits(tiny_gguf(tmp_path / "model.gguf", family, "BF16"), backend="torch")
    assert np.abs(converted - logits(tiny_original(tmp_path, family), backend="torch")).max() < 0.01
