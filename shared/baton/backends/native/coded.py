"""Packs weights that are stored as FP8 or MXFP4, with no value changed. native/format.h has the layouts."""

import numpy as np
from numpy.typing import NDArray

from baton.backends.interface import Floats
from baton.kernels import _native
from baton.model.quants import QUANT_BLOCK
from baton.model.weights import CodedTensor

PANEL = 16  # outputs in a block
Bytes = NDArray[np.uint8]


def has_block_scales(weight: CodedTensor) -> bool:
    """Whether all the FP8 weights of each packed block have one scale."""
    scales = weight.scales()
    leaders = scales[np.arange(len(scales)) // PANEL * PANEL]
    return (scales.shape[1] == 1 or weight.group % QUANT_BLOCK == 0) and np.array_equal(scales, leaders)


def coded_format(weight: CodedTensor) -> _native.Format:
    """The one whose products round nothing. FP8 scales must follow the blocks or the outputs to be kept."""
    if weight.coding == "mxfp4":
        return _native.Format.fp4
    return (
        _native.Format.fp8
        if weight.group >= weight.shape[1] or has_block_scales(weight)
        else _native.Format.f32
    )


def output_gains(weight: CodedTensor) -> Floats | None:
    """The scales of FP8 weights, where they are kept by output and not in the blocks."""
    return None if has_block_scales(weight) else weight.scales()[:, 0]


def pack_fp8(weight: CodedTensor, to: Bytes, *, scaled: bool) -> None:
    codes = _by_panel(weight.codes(), QUANT_BLOCK)
    panels, _, count, _ = codes.shape
    blocks, scales = to.reshape(panels, count, -1), np.ones((panels, count, 1), np.float32)
    blocks[..., :-4] = codes.transpose(0, 2, 3, 1).reshape(panels, count, -1)
    if scaled:
        leaders = weight.scales()[::PANEL]
        scales[: len(leaders), :, 0] = leaders[:, np.arange(count) * QUANT_BLOCK // weight.group]
    blocks[..., -4:] = (scales * 256).view(np.uint8)


def pack_mxfp4(weight: CodedTensor, to: Bytes) -> None:
    words = _by_panel(weight.codes(), QUANT_BLOCK // 2).view(np.uint32)  # eight weights each
    panels, _, count, _ = words.shape
    blocks = to.reshape(panels, count, -1)
    # The kernels take an exponent of 1 as a scale of 0, and have none below it.
    exponents = _by_panel((weight.scales().view(np.uint32) >> 23).astype(np.uint8), 1)
    blocks[..., :PANEL] = np.maximum(exponents[..., 0], 1).transpose(0, 2, 1)
    paired = _spread_nibbles(words & 0xFFFF) | _spread_nibbles(words >> 16) << 4
    blocks[..., PANEL:] = paired.transpose(0, 2, 3, 1).reshape(panels, count, -1).view(np.uint8)


def _by_panel(rows: Bytes, block: int) -> Bytes:
    """[panels, 16, blocks, block], padded with zeros."""
    whole = np.pad(rows, ((0, -len(rows) % QUANT_BLOCK), (0, -rows.shape[1] % block)))
    return whole.reshape(len(whole) // PANEL, PANEL, -1, block)


def _spread_nibbles(halves: NDArray[np.integer]) -> NDArray[np.integer]:
    """Each of the low four nibbles into a byte of its own."""
    halves = (halves | halves << 8) & 0x00FF00FF
    return (halves | halves << 4) & 0x0F0F0F0F
