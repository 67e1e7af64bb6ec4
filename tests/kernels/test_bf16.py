"""bf16 weights in 12 bits: every value comes back, and products have the bits of float32 weights."""

import numpy as np
import pytest

from baton.backends.native.fused import padded
from baton.backends.native.store import PackedStore
from baton.kernels import _native, kernel_sets
from baton.model.checkpoint.reader import open_checkpoint
from baton.protocol.sampling import Sampling
from tests.support.direct import generate, load
from tests.support.tiny import tiny_checkpoint

BF16, F32 = _native.Format.bf16, _native.Format.f32
ENGINES = [_native.Engine(name, 2) for name in kernel_sets()]


def normal(outputs, inputs, seed=0):
    values = np.random.default_rng(seed).standard_normal((outputs, inputs), np.float32) / 50
    return (values.view(np.uint32) >> 16).astype(np.uint16)


def packed(bits, format=BF16, rows_at_once=64):
    room = np.full(_native.packed_bytes(format, *bits.shape), 0xA5, np.uint8)
    for first in range(0, len(bits), rows_at_once):
        rows = bits[first : first + rows_at_once].view(np.uint8)
        used = _native.pack(ENGINES[0], rows, BF16, *bits.shape, format, room, first)
    return room[:used]


def product(bits, format, x, engine):
    out = np.empty((len(x), padded(len(bits))), np.float32)
    _native.Matrix(packed(bits, format), format, *bits.shape).multiply(engine, x, out)
    return out[:, : len(bits)]


def bits_a_weight(bits):
    return 8 * len(packed(bits)) / bits.size


def by_block(blocks):
    """A matrix with a block for each 512 values."""
    return np.asarray(blocks, np.uint16).reshape(-1, 2, 16, 32).transpose(1, 2, 0, 3).reshape(32, -1)


SIZES = np.arange(0x7F80)  # of all finite values
SIGNS = np.random.default_rng(1).integers(2, size=512) << 15
EVERY_VALUE = np.resize(np.concatenate([SIZES, SIZES[::-1] | 0x8000]), 2**16)
MATRICES = {
    "every value, beside its neighbours": by_block(EVERY_VALUE),
    "every value, beside any others": by_block(np.random.default_rng(2).permutation(EVERY_VALUE)),
    "every base, with a range that just fits or just does not": by_block(
        [
            np.linspace(base << 8, min(0x7F7F, (base + 8 << 8) - fits), 512).astype(int) | SIGNS
            for base in range(128)
            for fits in (0, 1)
        ]
    ),
    "padded edges": normal(101, 77),
}


@pytest.mark.parametrize("name", MATRICES)
def test_every_weight_comes_back(name):
    bits = np.ascontiguousarray(MATRICES[name])
    matrix = _native.Matrix(packed(bits), BF16, *bits.shape)
    rows = np.array([matrix.row(output) for output in range(len(bits))], np.float32)
    assert np.array_equal(rows.view(np.uint32), bits.astype(np.uint32) << 16)


@pytest.mark.parametrize("rows", [1, 8])
@pytest.mark.parametrize("name", MATRICES)
def test_the_kernels_read_every_weight(name, rows):
    """Each block is multiplied alone, so that no large weight hides a small one."""
    whole = MATRICES[name]
    blocks = np.vstack([whole[:32, start : start + 32] for start in range(0, whole.shape[1] - 31, 32)])
    expected = (blocks.astype(np.uint32) << 16).view(np.float32).T
    for engine in ENGINES:
        found = [product(blocks, BF16, x, engine) for x in np.split(np.eye(32, dtype=np.float32), 32 // rows)]
        assert np.array_equal(np.vstack(found), expected)


@pytest.mark.parametrize("rows", [*range(1, 10), 33, 100])
def test_products_have_the_bits_of_float32_weights(rows):
    bits = normal(330, 2200)
    bits[::41, ::170] = 0  # so that plain blocks lie among the coded ones
    x = np.random.default_rng(3).standard_normal((rows, 2200), np.float32)
    expected = product(bits, F32, x, ENGINES[0]).tobytes()
    for engine in ENGINES[: 1 if rows > 9 else None]:
        assert product(bits, BF16, x, engine).tobytes() == expected


def test_normal_weights_take_little_over_12_bits_and_the_worst_little_over_16():
    bits = normal(256, 2048)
    assert 12 < bits_a_weight(bits) < 12.3
    bits[:, ::2] = 0
    assert 16 < bits_a_weight(bits) < 16.03


def test_the_bytes_do_not_depend_on_how_many_rows_are_packed_at_once():
    bits = normal(200, 100)
    assert packed(bits, rows_at_once=32).tobytes() == packed(bits, rows_at_once=200).tobytes()


def test_rows_are_not_packed_before_the_earlier_ones():
    bits, room = normal(64, 64), np.zeros(_native.packed_bytes(BF16, 64, 64), np.uint8)
    with pytest.raises(ValueError, match="earlier rows"):
        _native.pack(ENGINES[0], bits[32:].view(np.uint8), BF16, 64, 64, BF16, room, 32)


def test_mapped_experts_give_the_same_bits_and_replace_a_file_of_plain_blocks(tmp_path, empty_cache):
    folder = tiny_checkpoint(tmp_path / "model", "mixtral", tokenizer=False)

    def output(**runtime):
        return generate(*load(folder, **runtime), range(20), Sampling(max_tokens=4, logprobs=2))

    plain = np.zeros(10_000, np.uint8)
    store = PackedStore(open_checkpoint(folder).fingerprint)
    store.fetch("layer-0.none", len(plain), lambda: [plain], lazy=True)
    assert output() == output() == output(keep_packed=False)
    (file,) = tmp_path.glob("cache/packed/*/layer-0.none")
    assert any(file.read_bytes()[: len(plain)])
