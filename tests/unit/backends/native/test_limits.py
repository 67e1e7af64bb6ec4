"""A size that the native kernels have no room for is refused from the config, and the largest one runs."""

import math

import numpy as np
import pytest

from baton.backends.interface import Runtime, Span
from baton.backends.load import BACKENDS, load_layers
from baton.model.checkpoint.reader import open_checkpoint
from baton.model.errors import ModelError
from tests.support.tiny import edit_json, tiny_checkpoint

ONE_HEAD = {"num_attention_heads": 1, "num_key_value_heads": 1}
MAMBA = {"hybrid_override_pattern": "M", "n_groups": 1, "mamba_num_heads": 1, "mamba_head_dim": 2}
DELTA_NET = {"linear_num_key_heads": 1, "linear_num_value_heads": 1, "linear_key_head_dim": 2}


def write(folder, family, sizes):
    return tiny_checkpoint(folder, family, tokenizer=False, num_hidden_layers=1, **sizes)


def runs(folder, backend):
    layers = load_layers(open_checkpoint(folder), range(1), Runtime(backend=backend, threads=1))
    layers.reserve(3)
    return np.isfinite(layers.forward([Span(0, 40, range(3), 40)], np.arange(40, dtype=np.int32))).all()


@pytest.mark.parametrize(
    ("family", "sizes", "key", "most", "beyond"),
    [
        ("llama", ONE_HEAD, "head_dim", 512, 514),
        ("llama", {"head_dim": 2, "num_key_value_heads": 1}, "num_attention_heads", 96, 97),
        ("deepseek_v3", {}, "kv_lora_rank", 512, 513),
        ("deepseek_v3", {}, "qk_rope_head_dim", 512, 514),
        ("deepseek_v32", {}, "index_head_dim", 512, 513),
        ("lfm2", {}, "conv_L_cache", 32, 33),
        ("nemotron_h", MAMBA, "conv_kernel", 32, 33),
        ("nemotron_h", MAMBA, "mamba_num_heads", 1024, 1025),
        ("nemotron_h", MAMBA, "mamba_head_dim", 1024, 1025),
        ("nemotron_h", MAMBA, "ssm_state_size", 1024, 1025),
        ("qwen3_5_text", DELTA_NET, "linear_conv_kernel_dim", 32, 33),
        ("qwen3_5_text", DELTA_NET, "linear_num_value_heads", 1024, 1025),
        ("qwen3_5_text", DELTA_NET, "linear_key_head_dim", 1024, 1025),
        ("qwen3_5_text", DELTA_NET, "linear_value_head_dim", 1024, 1025),
    ],
)
def test_a_size_beyond_its_limit_is_refused_unread_and_runs_on_torch(
    tmp_path, family, sizes, key, most, beyond
):
    assert runs(write(tmp_path / "most", family, sizes | {key: most}), "native")
    folder = write(tmp_path / "beyond", family, sizes | {key: beyond})
    assert runs(folder, "torch")
    (folder / "model.safetensors").write_bytes(b"")
    with pytest.raises(ModelError, match=f"Layer 0 .* has {beyond:,} .* most {most:,}. Use --backend torch"):
        runs(folder, "native")


@pytest.mark.parametrize(
    ("family", "sizes", "complaint"),
    [
        ("nemotron_h", {"hybrid_override_pattern": "*", "head_dim": 33}, "33 channels .* an even number"),
        ("llama", {"rope_scaling": {"type": "linear", "factor": 2.0**-11}}, "2,048.0 radians .* most 1,024"),
    ],
)
def test_an_odd_head_and_a_fast_rope_are_left_to_torch(tmp_path, family, sizes, complaint):
    assert runs(write(tmp_path, family, sizes), "torch")
    with pytest.raises(ModelError, match=f"{complaint}. Use --backend torch"):
        runs(tmp_path, "native")


@pytest.mark.parametrize("backend", BACKENDS)
def test_the_widest_limits_of_a_step_give_numbers_and_wider_ones_are_refused(tmp_path, backend):
    assert runs(write(tmp_path, "nemotron_h", {"time_step_limit": [1000, 1e30]}), backend)
    for limits in ([1001, math.inf], [1e300, math.inf], [0, 1e300], [math.inf, math.inf]):
        edit_json(tmp_path / "config.json", time_step_limit=limits)
        with pytest.raises(ModelError, match=r"time_step_limit is .* from 0 to 1,000, .* 1e\+30 or infinity"):
            runs(tmp_path, backend)
