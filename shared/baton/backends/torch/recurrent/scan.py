"""The recurrence of Gated DeltaNet and Mamba-2 over a few rows at once, as products of matrices.

Row t turns a head's matrix S into exp(decay_t) * S + outer(key_t, write_t), and gives query_t @ S. In Mamba-2
a row writes its value. Under the delta rule it writes strength * (value - key @ S), with S already decayed.

Unrolled, S after row t is the first S and the outer products of rows 0 to t, each faded by the decays that
came after it. Under the delta rule each write then depends linearly on those before it: a triangular system.
"""

import torch
from torch import Tensor

from baton.backends.torch.ops import QUERY_LIMIT, overflows


def scan(
    matrices: Tensor,
    query: Tensor,
    key: Tensor,
    value: Tensor,
    decay: Tensor,
    strength: Tensor | None,
    padding: Tensor,
) -> Tensor:
    """The rows' results, shaped as `value`. It advances `matrices`, [pieces, heads, key_dim, value_dim].

    The others are [pieces, rows, heads, width], where `query` and `key` may have fewer heads, and `decay` and
    `strength` have a width of 1. `strength` chooses the delta rule. Rows marked in `padding` change nothing.
    """
    given = [query, key, value, decay, *([] if strength is None else [strength])]
    # A product would carry NaN to earlier rows too. So a row that overflowed runs as padding, and is marked.
    overflowed = overflows(torch.cat([each.flatten(2).flatten(0, 1) for each in given], dim=1), QUERY_LIMIT)
    spoilt = (overflowed.view_as(padding) & ~padding).cumsum(1) > 0
    idle, groups = (spoilt | padding)[:, :, None, None], key.shape[2]
    # Each becomes [pieces, key heads, heads that share one, rows, width].
    grouped = [torch.unflatten(each.masked_fill(idle, 0).transpose(1, 2), 1, (groups, -1)) for each in given]
    advance = _one_row if padding.shape[1] == 1 else _many_rows
    result = advance(torch.unflatten(matrices, 1, (groups, -1)), *grouped)
    matrices[:, :, 0].masked_fill_(spoilt[:, -1, None, None], torch.nan)  # which every later result reads
    return result.flatten(1, 2).transpose(1, 2).masked_fill(spoilt[:, :, None, None], torch.nan)


def _one_row(
    matrices: Tensor, query: Tensor, key: Tensor, value: Tensor, decay: Tensor, strength: Tensor | None = None
) -> Tensor:
    matrices *= decay.exp()
    matrices.addcmul_(key.mT, value if strength is None else strength * (value - key @ matrices))
    return query @ matrices


def _many_rows(
    matrices: Tensor, query: Tensor, key: Tensor, value: Tensor, decay: Tensor, strength: Tensor | None = None
) -> Tensor:
    # fades[t, s] is what is left at row t of row s's write. Differences of running sums would lose digits.
    fades = decay.expand(*decay.shape[:-1], decay.shape[-2]).tril(-1).cumsum_(-2).exp_().tril_()
    left = decay.cumsum(-2).exp_()  # of the first S, at each row
    writes = value
    if strength is not None:
        overlaps = (key @ key.mT * fades).mul_(strength)  # only what is below the diagonal is read
        targets = strength * (value - left * (key @ matrices))
        writes = torch.linalg.solve_triangular(overlaps, targets, upper=False, unitriangular=True)
    result: Tensor = (query @ key.mT * fades).tril_() @ writes
    result.addcmul_(left, query @ matrices)
    matrices *= left[..., -1:, :]
    matrices += key.mT @ (writes * fades[..., -1, :, None])
    return result
