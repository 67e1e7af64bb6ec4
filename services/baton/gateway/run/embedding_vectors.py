"""Lengths and cosines of vectors. Products are exact and added in order, so any machine agrees."""

from collections.abc import Iterator

import numpy as np
from numpy.typing import NDArray

BLOCK_FLOATS = 2**18  # that are widened at once
SHORTEST_LENGTH = 1e-12  # so that a vector of zeros is left as it is

Vectors = NDArray[np.float32]


def normalised(vectors: Vectors) -> Vectors:
    """Each row, in place."""
    for block in _blocks(vectors):
        block[:] = block / np.maximum(np.sqrt(_dots(block, block)), SHORTEST_LENGTH)[:, None]
    return vectors


def cosines(vectors: Vectors) -> Vectors:
    """Of the first row with each of the others. It normalises them in place."""
    blocks = _blocks(normalised(vectors))
    return np.concatenate([_dots(block, vectors[:1]) for block in blocks])[1:].astype(np.float32)


def _dots(left: Vectors, right: Vectors) -> NDArray[np.float64]:
    return np.add.accumulate(np.multiply(left, right, dtype=np.float64), axis=1)[:, -1]


def _blocks(vectors: Vectors) -> Iterator[Vectors]:
    rows = max(1, BLOCK_FLOATS // vectors.shape[1])
    return (vectors[start : start + rows] for start in range(0, len(vectors), rows))
