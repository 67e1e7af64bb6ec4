"""Whether a stored output head is only a copy of the embedding."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from baton.model.weights import Tensor

WEIGHTS_AT_ONCE = 1 << 20


def same_values(first: Tensor, second: Tensor) -> bool:
    """Of two matrices of one shape, in any dtypes."""
    rows, width = first.shape
    step = max(1, WEIGHTS_AT_ONCE // width)
    blocks = ((start, min(step, rows - start)) for start in range(0, rows, step))
    return all(np.array_equal(_values(first.rows(*block)), _values(second.rows(*block))) for block in blocks)


def _values(tensor: Tensor) -> NDArray[Any]:
    stored = tensor.read()
    return (stored.astype(np.uint32) << 16).view(np.float32) if tensor.dtype == "bf16" else stored
