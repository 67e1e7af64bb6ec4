"""The torch back end's scan over many rows, against the recurrence row by row in float64."""

import pytest
import torch
from torch.nn import functional

from baton.backends.torch.recurrent.scan import scan

pytestmark = pytest.mark.parametrize("rule", ["delta", "plain"])


def random_inputs(rule, rows, rate=1.0):
    """Three pieces, with six heads over two key heads. Keys are alike, as those of a repeated token are."""
    generator = torch.Generator().manual_seed(0)

    def normal(*shape):
        return torch.randn(3, *shape, generator=generator)

    return {
        "matrices": normal(6, 16, 12),
        "query": functional.normalize(normal(rows, 2, 16), dim=-1),
        "key": functional.normalize(normal(1, 2, 16) + 0.2 * normal(rows, 2, 16), dim=-1),
        "value": normal(rows, 6, 12),
        "decay": -rate * (3 * normal(rows, 6, 1)).exp(),
        "strength": (2 + 3 * normal(rows, 6, 1)).sigmoid() if rule == "delta" else None,
        "padding": torch.arange(rows) >= torch.tensor([[rows], [rows // 2], [0]]),
    }


def by_rows(matrices, query, key, value, decay, strength, padding):
    matrices, results = matrices.double(), torch.zeros(value.shape, dtype=torch.float64)
    query, key = (each.double().repeat_interleave(3, dim=2) for each in (query, key))
    for piece, row in (~padding).nonzero().tolist():
        state, write = matrices[piece] * decay[piece, row, :, :, None].double().exp(), value[piece, row]
        if strength is not None:
            write = strength[piece, row] * (write - torch.einsum("hk,hkv->hv", key[piece, row], state))
        matrices[piece] = state + key[piece, row, :, :, None] * write[:, None]
        results[piece, row] = torch.einsum("hk,hkv->hv", query[piece, row], matrices[piece])
    return results.float(), matrices.float()


@pytest.mark.parametrize("rate", [0.0, 1e-3, 1.0, 1e3])
@pytest.mark.parametrize("rows", [1, 2, 256])
def test_the_scan_is_accurate_however_fast_the_state_fades(rule, rows, rate):
    inputs = random_inputs(rule, rows, rate)
    results, matrices = by_rows(**inputs)
    real = ~inputs["padding"]
    torch.testing.assert_close(scan(**inputs)[real], results[real], atol=2e-5, rtol=2e-5)
    torch.testing.assert_close(inputs["matrices"], matrices, atol=2e-5, rtol=2e-5)


@pytest.mark.parametrize("name", ["query", "key", "value", "decay"])
@pytest.mark.parametrize("value", [torch.nan, -3e38])
def test_a_row_that_overflows_spoils_the_later_rows_and_the_state_of_its_piece_alone(rule, name, value):
    inputs = random_inputs(rule, 8)
    results, _ = by_rows(**inputs)
    inputs[name][:, 5, 1, 0] = value  # which is padding in all but the first piece
    spoilt = scan(**inputs)
    assert spoilt[0, 5:].isnan().all()
    torch.testing.assert_close(spoilt[0, :5], results[0, :5])
    torch.testing.assert_close(spoilt[1, :4], results[1, :4])
    later = scan(**random_inputs(rule, 2) | {"matrices": inputs["matrices"]})
    assert later[0].isnan().all()
    assert later[1:].isfinite().all()
