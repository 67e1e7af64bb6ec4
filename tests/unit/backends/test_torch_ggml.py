"""The torch back end holds GGUF's blocks as they are stored, and computes with the values that they store."""

from dataclasses import dataclass

import numpy as np
import pytest
import torch

from baton.backends.torch.ggml import FORMATS
from baton.backends.torch.layer_embedding import TorchLayerTable
from baton.backends.torch.linear import TorchHeadLinear, TorchLinear, TorchMatrix
from baton.backends.torch.rounding import round_rows, widen_rows
from baton.model.blocks import Block, LayerEmbedding
from baton.model.errors import ModelError
from baton.model.ggml import COMPACT_TYPES, GgmlMatrix, decode, row_bytes
from baton.model.quants import K_QUANTS
from baton.model.weights import BlockTensors, Linear


@dataclass
class HeldBytes:
    data: np.ndarray
    where: str = "test.gguf: the tensor t"

    def read(self, start, count):
        return self.data.ravel()[start : start + count].copy()


@pytest.fixture
def device(request):
    return torch.device(request.config.getoption("device"))


def random_blocks(ggml_type, count, largest):
    """Random bytes, less the blocks that have a value above `largest`."""
    blocks = np.random.default_rng(0).integers(0, 256, (40 * count, row_bytes(ggml_type, 256)), np.uint8)
    if ggml_type in FORMATS:
        blocks = blocks.reshape(-1, FORMATS[ggml_type].size)
    kept = blocks[(np.abs(decode(ggml_type, blocks)) <= largest).all(axis=1)]
    return kept.ravel()[: count * row_bytes(ggml_type, 256)]


def random_matrix(ggml_type, outputs=12, inputs=512, largest=100.0):
    blocks = random_blocks(ggml_type, outputs * inputs // 256, largest)
    return GgmlMatrix(ggml_type, HeldBytes(blocks), inputs, range(outputs))


@pytest.mark.parametrize("ggml_type", COMPACT_TYPES)
def test_a_matrix_keeps_its_stored_size_and_widens_to_the_very_bits_of_gguf(ggml_type, device):
    stored = random_matrix(ggml_type, outputs=24, largest=np.finfo(np.float32).max)
    matrix = TorchMatrix([stored], device, "none")
    assert matrix.weight.nbytes == stored.blocks().nbytes
    assert torch.cat(list(matrix.pieces())).cpu().numpy().tobytes() == stored.read().tobytes()
    for tokens in ([3], [23, 0, 23]):
        rows = matrix.widened(torch.tensor(tokens, dtype=torch.int32, device=device))
        assert rows.cpu().numpy().tobytes() == stored.read()[tokens].tobytes()


@pytest.mark.parametrize("ggml_type", COMPACT_TYPES)
def test_a_scale_that_is_not_finite_is_refused_at_load(ggml_type, device):
    """Each byte of a block is spoilt in turn, and loading must fail just where the values do."""
    size, refused = FORMATS[ggml_type].size, 0
    for at in {0, 1, 2, 3, *range(size - 4, size)}:
        stored = random_matrix(ggml_type, outputs=1, inputs=256)
        stored.stored.data[at] = 0xFF
        if np.isfinite(decode(ggml_type, stored.blocks())).all():
            TorchMatrix([stored], device, "none")
            continue
        refused += 1
        with pytest.raises(ModelError, match=r"test\.gguf: the tensor t .* not finite"):
            TorchMatrix([stored], device, "none")
    assert refused == 1 + bool(FORMATS[ggml_type].offset)


def test_another_type_is_held_as_float32(device):
    stored = random_matrix("TQ2_0")
    assert np.array_equal(TorchMatrix([stored], device, "none").weight.cpu(), stored.read())


def test_products_are_those_of_the_stored_values_a_few_rows_at_a_time(device, monkeypatch):
    for limit in ("WIDENED_WEIGHTS", "WIDENED_ON_DEVICE"):
        monkeypatch.setattr(f"baton.backends.torch.linear.{limit}", 5 * 512)
    stored, x = random_matrix("Q4_K"), np.random.default_rng(1).standard_normal((2, 3, 512), np.float32)
    values, given = stored.read().astype(np.float64), torch.tensor(x, device=device)
    linear = TorchLinear(Linear(stored), device)
    assert [len(piece) for piece in linear.matrix.pieces()] == [5, 5, 2]
    np.testing.assert_allclose(linear(given).cpu(), x @ values.T, atol=2e-3)

    heads, values = [stored.rows(first, 4) for first in (0, 4, 8)], values.reshape(3, 4, 512)
    forward = TorchHeadLinear(heads, device, "none")(given)
    np.testing.assert_allclose(forward.cpu(), np.einsum("rhi,hoi->rho", x, values), atol=2e-3)
    backward = TorchHeadLinear(heads, device, "none", transposed=True)(given[..., :4])
    np.testing.assert_allclose(backward.cpu(), np.einsum("rho,hoi->rhi", x[..., :4], values), atol=2e-3)


def test_a_k_quant_keeps_the_blocks_and_any_other_rounds_their_values(device):
    stored = random_matrix("Q6_K")
    for quant in K_QUANTS:
        assert np.array_equal(TorchMatrix([stored], device, quant).weight.cpu(), stored.blocks())
    expected = widen_rows(*round_rows(torch.tensor(stored.read()), "int4"), "int4")
    assert torch.equal(TorchMatrix([stored], device, "int4").widened(slice(None)).cpu(), expected)


@pytest.mark.parametrize(("ggml_type", "width", "kept"), [("Q8_0", 256, 512), ("Q6_K", 192, 768)])
def test_a_stage_keeps_only_the_blocks_that_hold_its_columns_of_a_table(ggml_type, width, kept, device):
    stored = random_matrix(ggml_type, inputs=4 * width)
    blocks = [
        BlockTensors(Block(LayerEmbedding(64, width, 12, layer, 1e-6), None), {"table": stored})
        for layer in (1, 2)
    ]
    table = TorchLayerTable(blocks, device)
    assert table._table.nbytes == 12 * row_bytes(ggml_type, kept)
    entries = table.entries(torch.tensor([7, 2], device=device))
    for layer in (1, 2):
        assert np.array_equal(entries[layer].cpu(), stored.read()[[7, 2], layer * width :][:, :width])
    for layer in (0, 3):
        alone = BlockTensors(Block(LayerEmbedding(64, width, 12, layer, 1e-6), None), {"table": stored})
        entry = TorchLayerTable([alone], device).entries(torch.tensor([5], device=device))[layer]
        assert np.array_equal(entry.cpu(), stored.read()[[5], layer * width :][:, :width])
