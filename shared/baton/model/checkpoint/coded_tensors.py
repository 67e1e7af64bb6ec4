"""Where a quantised checkpoint keeps a matrix's codes and scales.

MXFP4 has `NAME_blocks` and `NAME_scales`. FP8 has `NAME`, and `NAME_scale_inv` or `NAME_scale`. A tensor's
own dtype says whether it is coded, since any matrix may be left unrounded.
"""

import math
from collections.abc import Callable, Container

from baton.model.checkpoint.shard import Shard
from baton.model.coded import CodedMatrix, ExponentScales, FloatScales, ScaleSource
from baton.model.errors import ModelError
from baton.model.quants import QUANT_BLOCK, Coding

Locate = Callable[[str], tuple[Shard, str]]  # a tensor's shard, and its name there

# Baton rounds neither activations nor the KV cache to FP8, so it has no use for their scales.
ACTIVATION_SCALES = ("input_scale", "activation_scale", ".q_scale", ".k_scale", ".v_scale", ".kv_scale")
EXPONENT_DTYPES = ("U8", "F8_E8M0")


def has_scales(coding: Coding, name: str, names: Container[str]) -> bool:
    """Whether a matrix is coded, for those who have only names. Loading refuses one where this misleads."""
    if coding.kind == "mxfp4":
        return name.endswith("_blocks")
    return f"{name}_scale" in names or f"{name}_scale_inv" in names


def find_coded(
    coding: Coding, name: str, shape: tuple[int, ...], names: Container[str], locate: Locate
) -> CodedMatrix | None:
    """A matrix, or a stack of them as one with all their rows. None if the tensor is not coded."""
    shard, stored = locate(name)
    if coding.kind == "mxfp4":
        return _mxfp4(name, shape, locate) if name.endswith("_blocks") else None
    if len(shape) < 2 or shard.entry(stored).dtype != "F8_E4M3":
        return None
    codes, matrix = shard.codes(stored, shape, "F8_E4M3"), (shape[-2], shape[-1])
    shard, stored = locate(f"{name}_scale" if f"{name}_scale" in names else f"{name}_scale_inv")
    entry = shard.entry(stored)
    tile = _tile(coding, shape, entry.shape, f"{shard.path}: {stored}")
    scales: ScaleSource
    if entry.dtype in EXPONENT_DTYPES:
        scales = ExponentScales(shard.codes(stored, entry.shape, *EXPONENT_DTYPES))
    else:
        scales = FloatScales(shard.tensor(stored, entry.shape))
    return CodedMatrix("fp8", codes, scales, matrix, tile, range(math.prod(shape[:-1])))


def _tile(coding: Coding, shape: tuple[int, ...], scales: tuple[int, ...], where: str) -> tuple[int, int]:
    """The outputs and inputs that share one of the scales, which have the shape `scales`."""
    stack, (outputs, inputs) = shape[:-2], shape[-2:]
    whole, row = (outputs, inputs), (1, inputs)
    tiles = {(): whole, (1,): whole, (1, 1): whole, (outputs,): row, (outputs, 1): row}
    if coding.tile:
        height, width = coding.tile
        tiles = {(-(-outputs // height), -(-inputs // width)): (height, min(width, inputs))}
    for each, tile in tiles.items():
        if scales == (*stack, *each):
            return tile
    expected = " or ".join(str([*stack, *each]) for each in tiles)
    raise ModelError(
        f"{where} has shape {list(scales)}, but config.json implies {expected}. "
        "Check that both belong to the same model."
    )


def _mxfp4(name: str, shape: tuple[int, ...], locate: Locate) -> CodedMatrix:
    shard, stored = locate(name)
    if shape[-1] % QUANT_BLOCK:
        raise ModelError(
            f"{shard.path}: {stored} cannot be MXFP4, whose blocks do not divide {shape[-1]} inputs."
        )
    blocks = (*shape[:-1], shape[-1] // QUANT_BLOCK)
    codes = shard.codes(stored, (*blocks, QUANT_BLOCK // 2), "U8")
    shard, stored = locate(name.removesuffix("_blocks") + "_scales")
    scales = ExponentScales(shard.codes(stored, blocks, *EXPONENT_DTYPES))
    outputs = range(math.prod(shape[:-1]))
    return CodedMatrix("mxfp4", codes, scales, (shape[-2], shape[-1]), (1, QUANT_BLOCK), outputs)
