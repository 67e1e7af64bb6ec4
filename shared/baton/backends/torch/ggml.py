"""GGUF's block formats in plain PyTorch, on any device. The values equal the `gguf` package's, bit for bit.

A block has groups of weights. A weight is `(scale * step) * level + offset * depth`: the block has the scale
and the offset, each group a step and a depth, and each weight a level. Simple formats leave some of them out.
"""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import cache
from typing import TypeGuard

import torch
from torch import Tensor

from baton.backends.torch.rounding import FP4_LEVELS
from baton.model import weights

IQ4_LEVELS = (-127, -104, -83, -65, -49, -35, -22, -10, 1, 13, 25, 38, 53, 69, 89, 113)
MXFP4_LEVELS = (*FP4_LEVELS, *(-level for level in FP4_LEVELS))
MXFP4_SCALES = tuple(2.0 ** (byte - 128) for byte in range(256))  # halved, as the levels are doubled

Field = Callable[[Tensor], Tensor]  # from the bytes of blocks, so many numbers for each


@cache
def _constant(values: tuple[float, ...], dtype: torch.dtype, device: torch.device) -> Tensor:
    """Kept, since a copy to a GPU waits for all the work queued there."""
    return torch.tensor(values, dtype=dtype, device=device)


@dataclass(frozen=True)
class PackedBits:
    """Numbers of `width` bits. Each `run` of bytes has the first ones in its lowest bits, and so on up."""

    start: int
    stop: int
    width: int
    run: int

    def __call__(self, blocks: Tensor) -> Tensor:
        runs = blocks[:, self.start : self.stop].reshape(len(blocks), -1, 1, self.run)
        shifts = _constant(tuple(range(0, 8, self.width)), torch.uint8, blocks.device)
        return (runs >> shifts[:, None]).flatten(1) & (1 << self.width) - 1


def _integers(low: PackedBits, high: PackedBits | None = None, zero: int = 0) -> Field:
    def field(blocks: Tensor) -> Tensor:
        codes = low(blocks) if high is None else low(blocks) | high(blocks) << low.width
        return codes.view(torch.int8) - zero if zero else codes

    return field


def _viewed(start: int, stop: int, dtype: torch.dtype) -> Field:
    return lambda blocks: blocks[:, start:stop].view(dtype)


def _half(start: int) -> Field:
    return _viewed(start, start + 2, torch.float16)


def _looked_up(values: tuple[float, ...], codes: Field) -> Field:
    return lambda blocks: _constant(values, torch.float32, blocks.device)[codes(blocks).int()]


def _six_bits(which: int) -> Field:
    """The steps (0) or depths (1) of Q4_K and Q5_K. The last four have their top bits above the first's."""

    def field(blocks: Tensor) -> Tensor:
        first, last = blocks[:, 4 + 4 * which : 8 + 4 * which], blocks[:, 12:16] >> 4 * which & 15
        return torch.cat([first & 63, last | first >> 6 << 4], dim=1)

    return field


@dataclass(frozen=True)
class BlockFormat:
    length: int  # weights
    size: int  # bytes
    scale: Field
    levels: Field
    offset: Field | None = None
    steps: Field | None = None
    depths: Field | None = None  # which count downwards

    def widen(self, rows: Tensor) -> Tensor:
        """Bytes [rows, whole blocks] as float32 [rows, weights]."""
        blocks = rows.reshape(-1, self.size)
        scales = self.scale(blocks).float()
        if self.steps:
            scales = scales * self.steps(blocks)
        values = self.levels(blocks).float().view(*scales.shape, -1).mul_(scales[..., None])
        if self.offset:
            offsets = self.offset(blocks).float()
            values += (-offsets * self.depths(blocks) if self.depths else offsets)[..., None]
        return values.view(len(rows), -1)

    def read(self, stored: weights.GgmlTensor) -> Tensor:
        """Its bytes, on the CPU. A value that is not finite is refused."""
        rows = torch.tensor(stored.blocks())
        blocks = rows.view(-1, self.size)
        factors = [field(blocks).float() for field in (self.scale, self.offset) if field]
        if not all((each * max(FP4_LEVELS)).isfinite().all() for each in factors):  # no fp16 can overflow
            stored.read()  # which raises, and names the file
        return rows


def _nibbles(start: int) -> PackedBits:
    """Those of a small block."""
    return PackedBits(start, start + 16, 4, 16)


FORMATS: Mapping[str, BlockFormat] = {
    "Q8_0": BlockFormat(32, 34, _half(0), _viewed(2, 34, torch.int8)),
    "Q4_0": BlockFormat(32, 18, _half(0), _integers(_nibbles(2), zero=8)),
    "Q4_1": BlockFormat(32, 20, _half(0), _nibbles(4), _half(2)),
    "Q5_0": BlockFormat(32, 22, _half(0), _integers(_nibbles(6), PackedBits(2, 6, 1, 1), zero=16)),
    "Q5_1": BlockFormat(32, 24, _half(0), _integers(_nibbles(8), PackedBits(4, 8, 1, 1)), _half(2)),
    "IQ4_NL": BlockFormat(32, 18, _half(0), _looked_up(IQ4_LEVELS, _nibbles(2))),
    "MXFP4": BlockFormat(
        32, 17, _looked_up(MXFP4_SCALES, _viewed(0, 1, torch.uint8)), _looked_up(MXFP4_LEVELS, _nibbles(1))
    ),
    "Q2_K": BlockFormat(
        256,
        84,
        _half(80),
        PackedBits(16, 80, 2, 32),
        _half(82),
        steps=lambda blocks: blocks[:, :16] & 15,
        depths=lambda blocks: blocks[:, :16] >> 4,
    ),
    "Q3_K": BlockFormat(
        256,
        110,
        _half(108),
        _integers(PackedBits(32, 96, 2, 32), PackedBits(0, 32, 1, 32), zero=4),
        steps=_integers(PackedBits(96, 104, 4, 8), PackedBits(104, 108, 2, 4), zero=32),
    ),
    "Q4_K": BlockFormat(256, 144, _half(0), PackedBits(16, 144, 4, 32), _half(2), _six_bits(0), _six_bits(1)),
    "Q5_K": BlockFormat(
        256,
        176,
        _half(0),
        _integers(PackedBits(48, 176, 4, 32), PackedBits(16, 48, 1, 32)),
        _half(2),
        _six_bits(0),
        _six_bits(1),
    ),
    "Q6_K": BlockFormat(
        256,
        210,
        _half(208),
        _integers(PackedBits(0, 128, 4, 64), PackedBits(128, 192, 2, 32), zero=32),
        steps=_viewed(192, 208, torch.int8),
    ),
    "IQ4_XS": BlockFormat(
        256,
        136,
        _half(0),
        _looked_up(IQ4_LEVELS, PackedBits(8, 136, 4, 16)),
        steps=_integers(PackedBits(4, 8, 4, 1), PackedBits(2, 4, 2, 1), zero=32),
    ),
}


def is_compact(stored: weights.Tensor) -> TypeGuard[weights.GgmlTensor]:
    return isinstance(stored, weights.GgmlTensor) and stored.ggml_type in FORMATS
