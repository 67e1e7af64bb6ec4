"""A tile's rows on the native kernels: their pinned bits, which the pixels alone decide."""

import hashlib
from dataclasses import replace
from types import SimpleNamespace

import numpy as np
import pytest

from baton.backends.interface import Runtime
from baton.backends.native import tower as native
from baton.backends.torch.encoder.tower import TorchTower
from baton.kernels import ARITHMETIC_VERSION, kernel_sets
from baton.model.errors import ModelError
from baton.model.ggml import GgmlMatrix
from tests.kernels.made_up_tower import ArrayTensor, MadeUpTower, encode, noise, tower_spec
from tests.support.gguf.blocks import encoded

DIGESTS = {
    1: {
        ("smolvlm", "f16", "none"): "840f93b21c5e6a45",
        ("smolvlm", "bf16", "int8"): "76f566220963081a",
        ("qwen", "bf16", "none"): "d9ce8c455d7ff8fe",
        ("gemma", "f32", "none"): "2041506ad61370c3",
        ("clipped", "bf16", "none"): "396b21ebab889d7a",
        ("clipped", "f16", "int8"): "7935495a5debd061",
        ("unified", "bf16", "int8"): "f3d04a1efbd4bbea",
    }
}[ARITHMETIC_VERSION]
# Of tokens. Each is more than a segment of patches and a strip of queries, and ends inside both.
GRIDS = {"smolvlm": (3, 3), "qwen": (7, 5), "gemma": (3, 5), "clipped": (5, 3), "unified": (11, 10)}


def plain(made, pixels):
    return encode(TorchTower(made, Runtime(backend="torch")), pixels)


@pytest.mark.parametrize(("kind", "dtype", "quant"), DIGESTS)
def test_a_seeded_tower_gives_the_committed_bits_on_any_set_threads_and_pieces(kind, dtype, quant):
    made = MadeUpTower(tower_spec(kind), dtype)
    pixels = noise(made.spec, *GRIDS[kind])
    whole = encode(made.native(quant=quant), pixels)
    assert hashlib.sha256(whole.tobytes()).hexdigest()[:16] == DIGESTS[kind, dtype, quant]
    for index, isa in enumerate(kernel_sets()):
        tower = made.native(quant=quant, isa=isa, threads=1 + index % 3)
        assert encode(tower, pixels, [1, 13, 2, 5 + index]).tobytes() == whole.tobytes(), isa


@pytest.mark.parametrize(
    ("kind", "dim", "grid"),
    [("smolvlm", 64, (8, 8)), ("smolvlm", 7, (1, 1)), ("qwen", 72, (17, 9)), ("qwen", 4, (1, 30))]
    + [(kind, 72, GRIDS[kind]) for kind in ("gemma", "clipped", "unified")],
)
def test_it_agrees_with_torch(kind, dim, grid):
    made = MadeUpTower(tower_spec(kind, heads=4, dim=dim))
    pixels = noise(made.spec, *grid)
    np.testing.assert_allclose(encode(made.native(threads=2), pixels), plain(made, pixels), atol=2e-4)


@pytest.mark.parametrize("dtype", ["f16", "bf16"])
def test_products_of_several_sheets_and_chunks_change_no_bit(dtype):
    """A token at a time is too few rows for a wide product."""
    made = MadeUpTower(tower_spec("qwen", hidden=136, dim=8, width=1570, layers=1), dtype)
    tower, pixels = made.native(threads=2), noise(made.spec, 15, 10)
    assert made.spec.patches(*pixels.shape[1::-1]) > native.RUN_PATCHES
    assert encode(tower, pixels).tobytes() == encode(tower, pixels, [1]).tobytes()


def test_tiles_that_take_turns_do_not_disturb_each_other():
    spec = tower_spec("qwen")
    tower, tiles = MadeUpTower(spec).native(), [noise(spec, 4, 3), noise(spec, 2, 6, seed=1)]
    encodings = list(map(tower.start, tiles))
    for stop in range(0, spec.passes * 12 * spec.granule + 1, 3 * spec.granule):
        for encoding in encodings:
            encoding.advance(stop)
    assert [each.rows.tobytes() for each in encodings] == [encode(tower, each).tobytes() for each in tiles]


def in_blocks(role, tensor):
    if not (ggml_type := {"query": "Q4_K", "key": "Q8_0", "gate": "Q6_K", "down": "Q5_0"}.get(role)):
        return tensor
    outputs, inputs = tensor.shape
    blocks = encoded(tensor.read(), ggml_type, role).ravel()
    source = SimpleNamespace(read=lambda start, count: blocks[start : start + count])
    return GgmlMatrix(ggml_type, source, inputs, range(outputs))


@pytest.mark.parametrize("kind", ["gemma", "clipped"])
def test_a_tower_may_mix_ggufs_blocks_with_plain_weights(kind):
    made = MadeUpTower(tower_spec(kind, hidden=256, dim=8, width=288, layers=1), "f16", in_blocks)
    pixels = noise(made.spec, 3, 2)
    whole = encode(made.native(), pixels)
    assert np.abs(whole - plain(made, pixels)).mean() < 0.03 * whole.std()
    assert encode(made.native(threads=2), pixels, [1]).tobytes() == whole.tobytes()


@pytest.mark.parametrize("quant", ["none", "int8"])
@pytest.mark.parametrize(
    ("kind", "role", "gain"),
    [("qwen", "key.bias", 1e18), ("qwen", "query.bias", 1e20), ("clipped", "patch", 1e25)],
)
def test_an_overflow_spoils_every_row(kind, role, gain, quant):
    """Neither a softmax nor a clip may hide it."""

    def grown(name, tensor):
        return replace(tensor, values=tensor.values * np.float32(gain)) if name == role else tensor

    made = MadeUpTower(tower_spec(kind), edit=grown)
    assert not np.isfinite(encode(made.native(quant=quant), noise(made.spec, 2, 2))).all(1).any()


def test_a_clip_that_leaves_out_zero_does_not_reach_the_padding():
    def raised(role, tensor):
        return ArrayTensor(np.float32([0.25, 2, 0.125, 3])) if role.endswith(".clip") else tensor

    made = MadeUpTower(tower_spec("clipped"), edit=raised)
    pixels = noise(made.spec, 2, 2)
    np.testing.assert_allclose(encode(made.native(), pixels), plain(made, pixels), atol=2e-4)


def test_two_towers_of_one_text_model_keep_their_packed_weights_apart(tmp_path, monkeypatch):
    monkeypatch.setenv("BATON_CACHE", str(tmp_path))
    spec = tower_spec("clipped", layers=1)
    pixels = noise(spec, 2, 1)
    for made in [MadeUpTower(spec, dtype) for dtype in ("f32", "bf16", "f32")]:
        stored = encode(made.native(quant="int8", keep_packed=True), pixels)
        assert stored.tobytes() == encode(made.native(quant="int8"), pixels).tobytes()
    (folder,) = (tmp_path / "packed").iterdir()
    assert len(list(folder.glob("tower-*-0-down.int8"))) == 2


def test_a_head_that_is_too_wide_is_refused_before_a_weight_is_read():
    made = MadeUpTower(tower_spec("qwen", dim=516), edit=lambda role, _: pytest.fail(role))
    with pytest.raises(ModelError, match=r"image tower of made-up has 516 channels.*--backend torch"):
        made.native()
