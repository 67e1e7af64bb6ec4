"""Matrices that stay compact on a device, and their products.

A matrix is held in its stored dtype, codes or GGUF blocks, or in the block format that `--quant` names. MXFP4
codes are kept whatever `--quant` is. A few rows at a time are widened for a product, which runs in float32 on
a CPU and for codes and GGUF blocks, and otherwise in the stored dtype.
"""

from collections.abc import Iterator, Sequence
from functools import cache

import torch
from torch import Tensor
from torch.nn import functional

from baton.backends.torch.ggml import FORMATS, BlockFormat, is_compact
from baton.backends.torch.ops import DTYPES, load, move
from baton.backends.torch.rounding import FP4_LEVELS, round_rows, widen_rows
from baton.model import weights
from baton.model.quants import K_QUANTS

WIDENED_WEIGHTS = 1 << 19  # how many a CPU converts to float32 at a time: about what its cache holds
WIDENED_ON_DEVICE = 1 << 25
CPU = torch.device("cpu")


def is_rounded(stored: weights.Tensor, quant: str) -> bool:
    return quant not in ("none", *K_QUANTS) and not weights.is_mxfp4(stored)


def row_blocks(stored: weights.Tensor) -> Iterator[weights.Tensor]:
    """A matrix in pieces that are small enough to widen."""
    return weights.row_runs(stored, WIDENED_WEIGHTS)


class TorchMatrix:
    """`parts` are alike, and are stacked by rows."""

    def __init__(self, parts: Sequence[weights.Tensor], device: torch.device, quant: str) -> None:
        first = parts[0]
        self.outputs, self.inputs = sum(part.shape[0] for part in parts), first.shape[1]
        self.dtype = torch.float32 if device.type == "cpu" else DTYPES[first.dtype]
        self._quant, self._coding, self._group = "none", "", 0
        self._format: BlockFormat | None = None
        compact = [part for part in parts if is_compact(part)]
        held: list[tuple[Tensor, ...]]
        if is_rounded(first, quant):  # on the CPU, so that every device gets the same weights
            self._quant = quant
            held = [round_rows(load(each, CPU).float(), quant) for part in parts for each in row_blocks(part)]
        elif coded := [part for part in parts if isinstance(part, weights.CodedTensor)]:
            self._coding, self._group = coded[0].coding, coded[0].group
            held = list(map(_stored_codes, coded))
        elif len(compact) == len(parts) and len({part.ggml_type for part in compact}) == 1:
            self._format = FORMATS[compact[0].ggml_type]
            held = [(self._format.read(part),) for part in compact]
        else:
            held = [(load(part, CPU),) for part in parts]
        joined = (each[0] if len(each) == 1 else torch.cat(each) for each in zip(*held, strict=True))
        self.weight, *scales = (move(each, device) for each in joined)
        self.scales = scales[0] if scales else None

    def pieces(self, unit: int = 1) -> Iterator[Tensor]:
        """Its rows in `dtype`, a multiple of `unit` at a time."""
        if self.weight.dtype == self.dtype:
            return iter([self.weight])
        most = WIDENED_WEIGHTS if self.weight.is_cpu else WIDENED_ON_DEVICE
        step = unit * max(1, most // (unit * self.inputs))
        return (self.widened(slice(first, first + step)) for first in range(0, self.outputs, step))

    def widened(self, outputs: slice | Tensor) -> Tensor:
        """Some of its rows, in `dtype`."""
        if self._format:
            return self._format.widen(self.weight[outputs])
        if self.scales is None:
            return self.weight[outputs].to(self.dtype)
        codes, scales = self.weight[outputs], self.scales[outputs]
        if not self._coding:
            return widen_rows(codes, scales, self._quant)[:, : self.inputs].to(self.dtype)
        if self._coding == "mxfp4":
            scales = _byte_values("e8m0", codes.device)[scales.int()]
        values = _byte_values(self._coding, codes.device)[codes.int()].flatten(1)
        return values * scales.repeat_interleave(self._group, dim=1)[:, : self.inputs]


def _stored_codes(stored: weights.CodedTensor) -> tuple[Tensor, Tensor]:
    codes, scales = torch.tensor(stored.codes()), torch.tensor(stored.scales())
    if stored.coding == "mxfp4":  # a power of two is its exponent
        scales = (scales.view(torch.int32) >> 23).to(torch.uint8)
    return codes, scales


@cache
def _byte_values(coding: str, device: torch.device) -> Tensor:
    """What each byte stands for. A table serves the devices that have no 8-bit floats too."""
    byte = torch.arange(256)
    if coding == "fp8":
        return byte.to(torch.uint8).view(torch.float8_e4m3fn).float().to(device)
    if coding == "e8m0":
        return torch.exp2(byte.double() - 127).float().to(device)
    magnitudes = torch.tensor(FP4_LEVELS) / 2
    return torch.cat([magnitudes, -magnitudes])[torch.stack([byte & 15, byte >> 4], dim=1)].to(device)


def _joined(pieces: list[Tensor], dim: int) -> Tensor:
    return (pieces[0] if len(pieces) == 1 else torch.cat(pieces, dim)).float()


class TorchLinear:
    def __init__(self, stored: weights.Linear, device: torch.device, quant: str = "none") -> None:
        self.matrix = TorchMatrix([stored.weight], device, quant)
        self._bias = None if stored.bias is None else load(stored.bias, device).float()

    def __call__(self, x: Tensor) -> Tensor:
        x = x.to(self.matrix.dtype)
        y = _joined([functional.linear(x, piece) for piece in self.matrix.pieces()], -1)
        return y if self._bias is None else y + self._bias


class TorchHeadLinear:
    """A matrix for each head: [outputs, inputs], or [inputs, outputs] if it is `transposed`."""

    def __init__(
        self, heads: Sequence[weights.Tensor], device: torch.device, quant: str, transposed: bool = False
    ) -> None:
        self._matrix = TorchMatrix(heads, device, quant)
        self._rows, self._transposed = heads[0].shape[0], transposed

    def __call__(self, x: Tensor) -> Tensor:
        """On [rows, heads, inputs]."""
        x, results = x.to(self._matrix.dtype).transpose(0, 1), []
        for piece in self._matrix.pieces(self._rows):
            heads = torch.unflatten(piece, 0, (-1, self._rows))
            results.append(x[: len(heads)] @ (heads if self._transposed else heads.mT))
            x = x[len(heads) :]
        return _joined(results, 0).transpose(0, 1)
