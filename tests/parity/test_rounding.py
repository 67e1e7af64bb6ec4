"""The block formats: the native packer's error, and the torch back end's agreement with it."""

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

from baton.backends.interface import Span
from baton.backends.torch.linear import TorchMatrix
from baton.backends.torch.rounding import round_rows, widen_rows
from baton.kernels import _native
from baton.kernels.engine import start_engine
from baton.model.checkpoint.reader import open_checkpoint
from baton.model.quants import QUANT_BLOCK_BYTES, matrix_bytes
from tests.support.direct import forward, load
from tests.support.tiny import tiny_checkpoint

pytestmark = pytest.mark.parametrize("quant", QUANT_BLOCK_BYTES)

# The root-mean-square error that a plain, unsearched scale can reach, as a share of the block's peak: half
# the widest gap between levels.
ERROR = {"int8": 0.5 / 127, "int4": 0.5 / 7, "mxfp4": 2 / 8}
# The largest weight with a scale to match, and the error that the smallest scale leaves.
LARGEST = {"int8": 124 * 65504.0, "int4": 7 * 65504.0, "mxfp4": 2.0**60}
FLOOR = {"int8": 2.0**-18, "int4": 2.0**-22, "mxfp4": 2.0**-70}


def by_native(rows, quant):
    format = _native.Format[quant]
    packed = np.zeros(_native.packed_bytes(format, *rows.shape), np.uint8)
    _native.pack(
        start_engine(1, None), rows.view(np.uint8), _native.Format.f32, *rows.shape, format, packed, 0
    )
    matrix = _native.Matrix(packed, format, *rows.shape)
    return np.array([matrix.row(output)[: rows.shape[1]] for output in range(len(rows))], np.float32)


def by_torch(rows, quant):
    return widen_rows(*round_rows(torch.tensor(rows), quant), quant)[:, : rows.shape[1]].numpy()


def error(rounded, rows):
    return np.sqrt(np.square(rounded.astype(float) - rows).mean(axis=-1))


def test_torch_rounds_all_but_a_few_blocks_to_the_native_values(quant):
    rows = (np.random.default_rng(0).standard_t(5, (2000, 96)) * 0.02).astype(np.float32)[:, :75].copy()
    native, ours = by_native(rows, quant), by_torch(rows, quant)
    assert (native == ours).all(axis=-1).mean() > 0.99
    np.testing.assert_allclose(error(ours, rows), error(native, rows), rtol=0.05)


@st.composite
def awkward_blocks(draw):
    value = st.floats(-1, 1, width=32)
    block = np.array(draw(st.lists(value, min_size=32, max_size=32) | value.map(lambda each: [each] * 32)))
    block *= draw(st.sampled_from([0, 1e-4, 1, 1]))
    if draw(st.booleans()):
        block[draw(st.integers(0, 31))] = draw(st.sampled_from([-1, 1]))
    size = 2.0 ** draw(st.integers(-24, 18) | st.integers(-149, 127))
    return (block * size).astype(np.float32)[None]


@settings(derandomize=True, deadline=None, max_examples=200, database=None)
@given(block=awkward_blocks())
def test_an_awkward_block_is_rounded_within_the_formats_error(quant, block):
    peak = float(np.abs(block).max())
    for rounded in (by_native(block, quant), by_torch(block, quant)):
        assert np.isfinite(rounded).all()
        assert (rounded[block == 0] == 0).all()
        assert (np.sign(rounded) * np.sign(block) >= 0).all()
        assert error(rounded, block) <= (
            ERROR[quant] * peak + FLOOR[quant] if peak <= LARGEST[quant] else peak
        )


def test_weights_take_the_bytes_that_placement_counts(quant, device, tmp_path):
    stored = open_checkpoint(tiny_checkpoint(tmp_path, tokenizer=False)).layer(0)[1].linear("down")
    matrix = TorchMatrix([stored.weight], torch.device(device), quant)
    counted = matrix_bytes(stored.weight.shape, quant, 2)
    assert matrix.weight.nbytes + matrix.scales.nbytes == counted
    assert _native.packed_bytes(_native.Format[quant], *stored.weight.shape) == counted


# Every expert is chosen, so that no near-tie in the router can hide the comparison.
MODELS = {
    "qwen2": {},
    "granitemoe": {"num_experts_per_tok": 8},
    "gpt_oss": {"num_experts_per_tok": 6, "coding": "mxfp4"},
    "glm4_moe_lite": {"num_experts_per_tok": 8, "coding": "fp8-block"},
    "qwen3_next": {"num_experts_per_tok": 6},
    "lfm3": {},
    "nemotron_h": {"num_experts_per_tok": 8, "topk_group": 4, "moe_latent_size": 32},
}


@pytest.mark.parametrize("family", MODELS)
def test_the_back_ends_run_the_same_rounded_model(quant, family, device, precision, tmp_path):
    folder = tiny_checkpoint(tmp_path, family, tokenizer=False, **MODELS[family], **precision)

    def logits(**runtime):
        stages, head = load(folder, **runtime)
        stages[0].reserve(4)
        return head.logits(forward(stages, [Span(0, 64, range(4), 64)], range(0, 320, 5)))

    native = logits(quant=quant)
    ours, plain = (logits(quant=each, backend="torch", device=device) for each in (quant, "none"))
    apart, rounding = np.abs(native - ours).mean(), np.abs(ours - plain).mean()
    print(f"\nback ends apart {apart:.4f}, rounding {rounding:.4f}")
    # Only the native back end rounds activations, which costs about as much as int8 weights do.
    assert apart < 0.1
    assert 0.005 < rounding < (0.1 if quant == "int8" else 1.5)
