"""`--kv-quant int8` computes what arithmetic.md says, with the same bits on every kernel set."""

import hashlib
import random

import numpy as np
import pytest
from safetensors.numpy import load_file, save_file

from baton.backends.interface import Span
from baton.kernels import kernel_sets
from baton.model.errors import ModelError
from tests.support.direct import forward, load, with_wrong_guesses
from tests.support.tiny import tiny_checkpoint

LENGTH, PAGES = 300, range(19)
TEXT = [(11 * i * i + 3) % 317 for i in range(LENGTH)]


def reserved(folder, **runtime):
    stages, _ = load(folder, **{"kv_quant": "int8"} | runtime)
    for stage in stages:
        stage.reserve(len(PAGES))
    return stages


def prefill(stages, text=TEXT, pages=PAGES):
    return forward(stages, [Span(0, LENGTH, pages, LENGTH)], text)


def rounded(x, levels):
    """Each row as it is stored. Its levels are chosen in float32, or a near tie could fall the other way."""
    peak = np.abs(x).max(-1, keepdims=True)
    return np.rint(np.float32(x) * (levels / np.float32(peak))) * peak / levels


def by_definition(query, keys, values):
    """One head's results [positions, channels], in float64."""
    padding = (0, 0), (0, -keys.shape[1] % 16)
    query, keys = np.pad(query, padding), np.pad(keys, padding)
    width = keys.shape[1]
    block, transform = width & -width, np.ones((1, 1))
    while len(transform) < block:
        transform = np.kron([[1, 1], [1, -1]], transform)
    transform = np.kron(np.eye(width // block), transform)
    scores = rounded(query @ transform, 32767) @ rounded(keys @ transform, 127).T / block
    scales, results = np.abs(values).max(-1) / 127, []
    levels = rounded(values, 127) / scales[:, None]
    for row, own in enumerate(scores):
        weights = np.exp(own[: row + 1] - own[: row + 1].max())
        segments = np.split(weights * scales[: row + 1], range(256, row + 1, 256))
        words = np.concatenate([rounded(each, 32767) for each in segments])
        results.append(words @ levels[: row + 1] / weights.sum())
    return np.array(results)


def unrounded(query, keys, values):
    scores = np.where(np.tri(len(keys)), query @ keys.T, -np.inf)
    weights = np.exp(scores - scores.max(-1, keepdims=True))
    return weights @ values / weights.sum(-1, keepdims=True)


@pytest.mark.parametrize(("heads", "dim"), [(1, 16), (2, 40), (3, 64), (1, 512)])
def test_a_layer_follows_the_definition(tmp_path, heads, dim):
    # With inputs of ±1 and weights on a grid, a norm changes nothing and every projection is exact.
    hidden, rng = heads * dim, np.random.default_rng(dim)
    shape = {"hidden_size": hidden, "num_attention_heads": heads, "num_key_value_heads": 1}
    plain = {"num_hidden_layers": 1, "no_rope_layers": [0], "rms_norm_eps": 1e-12}
    folder = tiny_checkpoint(tmp_path, "smollm3", dtype="f32", tokenizer=False, **shape, **plain)
    rows = rng.choice([-1.0, 1.0], (LENGTH, hidden))
    q, k, v = (rng.integers(-32, 33, (size, hidden)) / 256 for size in (hidden, dim, dim))
    k[3] *= 8  # an outlier
    tensors = load_file(folder / "model.safetensors")
    changes = {
        f"self_attn.{name}_proj": each for name, each in zip("qkvo", (q, k, v, np.eye(hidden)), strict=True)
    }
    changes |= {"input_layernorm": np.ones(hidden), "mlp.down_proj": np.zeros((hidden, 160))}
    tensors |= {f"model.layers.0.{name}.weight": np.float32(each) for name, each in changes.items()}
    tensors["model.embed_tokens.weight"] = np.float32(np.resize(rows, (320, hidden)))
    save_file(tensors, folder / "model.safetensors")

    found = prefill(reserved(folder), range(LENGTH)) - rows
    queries = np.split(rows @ q.T / np.sqrt(dim), heads, 1)
    defined, exact = (
        np.hstack([attend(each, rows @ k.T, rows @ v.T) for each in queries])
        for attend in (by_definition, unrounded)
    )
    cost = np.linalg.norm(defined - exact)
    assert np.linalg.norm(found - defined) < cost / 100
    assert cost < np.linalg.norm(exact) / 25


# Between them: windows, sinks, shared KV, values from keys, gates, and heads of several widths.
DIGESTS = {
    "llama": "bd7a0da12a259689",
    "gemma4_text": "5c5a6408cdff9329",
    "gpt_oss": "03e08023325740bf",
    "qwen3_5_text": "324535a5c3b26cee",
}


@pytest.mark.parametrize("family", DIGESTS)
def test_a_seeded_model_gives_the_committed_bits(tmp_path, family):
    folder = tiny_checkpoint(tmp_path, family, seed=1, tokenizer=False)
    for isa in kernel_sets():
        assert hashlib.sha256(prefill(reserved(folder, isa=isa))).hexdigest()[:16] == DIGESTS[family], isa


def test_rejected_guesses_and_a_pages_earlier_users_leave_no_trace(tmp_path):
    folder = tiny_checkpoint(tmp_path, tokenizer=False)
    expected, stages = prefill(reserved(folder)), reserved(folder, threads=2)
    prefill(stages, TEXT[::-1])
    rng = random.Random(1)
    pages = rng.sample(PAGES, len(PAGES))
    assert with_wrong_guesses(stages, TEXT, pages, rng).tobytes() == expected.tobytes()


@pytest.mark.parametrize(
    ("family", "runtime", "complaint"),
    [
        ("deepseek_v3", {}, "has latent attention, whose cache --kv-quant int8 cannot round"),
        ("llama", {"sparse": 128}, "--kv-quant int8 does not work with --sparse-attention"),
        ("llama", {"backend": "torch"}, "The torch back end has no --kv-quant int8"),
        ("llama", {"kv_quant": "int4"}, "--kv-quant int4 is not supported; choose from none, int8"),
    ],
)
def test_what_it_cannot_do_is_refused_by_name(tmp_path, family, runtime, complaint):
    with pytest.raises(ModelError, match=complaint):
        reserved(tiny_checkpoint(tmp_path, family, tokenizer=False), **runtime)
