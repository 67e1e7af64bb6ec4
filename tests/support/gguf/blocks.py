"""Weights in GGUF's block types, for tiny models. Their bits are the same on every machine."""

import hashlib

import gguf
import numpy as np

Type = gguf.GGMLQuantizationType
# For the types that `gguf` cannot round to: where in a block its float16 scale lies, and its scale of minima.
SCALES_AT = {
    "Q2_K": (80, 82),
    "Q3_K": (108,),
    "Q4_K": (0, 2),
    "Q5_K": (0, 2),
    "Q6_K": (208,),
    **dict.fromkeys(("IQ4_NL", "IQ4_XS", "IQ2_XXS", "IQ2_XS", "IQ2_S", "IQ3_XXS", "IQ3_S"), (0,)),
}
MEAN_CODES = {"Q2_K": 1.5, "Q4_K": 7.5, "Q5_K": 15.5}  # so a scale of minima this much larger centres a block
NARROW_TYPES = {"Q4_K": "Q5_0", "Q5_K": "Q5_1", "IQ4_XS": "IQ4_NL"}  # where 256 does not divide a row


def fitting_type(ggml_type, inputs):
    """The type itself, or one with shorter blocks where its own do not divide a row."""
    candidates = ggml_type, NARROW_TYPES.get(ggml_type, "Q8_0"), "F16"
    return next(each for each in candidates if inputs % gguf.GGML_QUANT_SIZES[Type[each]][0] == 0)


def encoded(values, ggml_type, key):
    """`values` rounded, or for a type in `SCALES_AT` random blocks of the same spread, which `key` seeds."""
    if ggml_type not in SCALES_AT:
        return gguf.quantize(values, Type[ggml_type])
    weights, size = gguf.GGML_QUANT_SIZES[Type[ggml_type]]
    noise = hashlib.shake_128(key.encode()).digest(values.size // weights * size)
    blocks = np.frombuffer(noise, np.uint8).reshape(-1, size).copy()

    def set_scales(scale):
        for start, gain in zip(SCALES_AT[ggml_type], (1, MEAN_CODES.get(ggml_type)), strict=False):
            blocks[:, start : start + 2] = np.array([scale * gain], "<f2").view(np.uint8)

    set_scales(1)
    unit = gguf.dequantize(blocks[:256], Type[ggml_type]).std(dtype=np.float64)
    set_scales(float(f"{values.std(dtype=np.float64) / unit:.2g}"))
    return blocks.reshape(*values.shape[:-1], -1)
