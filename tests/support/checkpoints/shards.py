"""Writes random tensors into a safetensors file, plain or quantised.

A weight is a hash of the seed, its tensor's name and its index, scaled by exactly rounded operations, so the
bits are the same on every machine. Committed digests depend on them.
"""

import hashlib
import json
import math
from typing import NamedTuple

import numpy as np

DTYPES = {"bf16": ("BF16", 2), "f16": ("F16", 2), "f32": ("F32", 4)}
DTYPES |= {"fp8": ("F8_E4M3", 1), "nibbles": ("U8", 1), "exponents": ("U8", 1)}
BLOCK = 1 << 16  # weights made at a time


class RandomTensor(NamedTuple):
    name: str
    shape: tuple[int, ...]
    mean: float
    deviation: float
    dtype: str | None = None  # where it is not the checkpoint's
    evenly: bool = False  # the values rise through their range in equal steps, whatever the seed


def write_shard(path, tensors, seed, usual_dtype):
    header, end = {"__metadata__": {"format": "pt"}}, 0
    for name, shape, _, _, dtype, _ in tensors:
        stored, width = DTYPES[dtype or usual_dtype]
        start, end = end, end + math.prod(shape) * width
        header[name] = {"dtype": stored, "shape": shape, "data_offsets": [start, end]}
    text = json.dumps(header).encode()
    text += b" " * (-len(text) % 8)
    with path.open("wb") as file:
        file.write(len(text).to_bytes(8, "little") + text)
        for name, shape, mean, deviation, dtype, evenly in tensors:
            key = int.from_bytes(hashlib.sha256(f"{seed}:{name}".encode()).digest()[:4], "little")
            size = math.prod(shape)
            for start in range(0, size, BLOCK):
                stop = min(start + BLOCK, size)
                values = _steps(size)[start:stop] if evenly else _uniform(key, start, stop)
                values *= np.float32(deviation * math.sqrt(3))
                values += np.float32(mean)
                file.write(_stored(values, dtype or usual_dtype))


def _steps(size):
    """The middles of `size` equal parts of [-1, 1]."""
    return np.arange(1 - size, size, 2, dtype=np.float32) / np.float32(size)


def _uniform(key, start, stop):
    """Float32 in [-1, 1), from 24 bits of a 32-bit hash of each index."""
    bits = np.arange(start, stop, dtype=np.uint32)
    bits *= np.uint32(0x9E3779B1)
    bits += np.uint32(key)
    for shift, multiplier in ((16, 0x85EBCA6B), (13, 0xC2B2AE35)):
        bits ^= bits >> np.uint32(shift)
        bits *= np.uint32(multiplier)
    return (bits.view(np.int32) >> 8).astype(np.float32) * np.float32(2.0**-23)


def _stored(values, dtype):
    if dtype == "fp8":  # cut to three bits of mantissa; the smallest become subnormal codes
        bits = (values * np.float32(2.0**-120)).view(np.uint32)
        return ((bits >> 24 & 0x80) | (bits >> 20 & 0x7F)).astype(np.uint8)
    if dtype in ("nibbles", "exponents"):
        return np.clip(values, 0, 255).astype(np.uint8)
    if dtype == "bf16":
        return (values.view(np.uint32) >> np.uint32(16)).astype("<u2")
    return values.astype("<f2" if dtype == "f16" else "<f4")
