"""The tensors of a checkpoint that is stored quantised. Codes and scales are both random."""

import math
import re

from tests.support.checkpoints.shards import RandomTensor

# As DeepSeek, llm-compressor and Ministral 3 write FP8. `fp8-ue8m0` has blocks whose scales are exponents.
CODINGS = ("mxfp4", "fp8-block", "fp8-ue8m0", "fp8-channel", "fp8-tensor")
TILE = [48, 32]  # so that tiny matrices have partial tiles at their edges
PROJECTION = re.compile(
    r"layers\.\d+\.(self_attn|linear_attn|conv|mamba|mixer|mlp|shared_mlp|feed_forward|block_sparse_moe)\."
    r"(.*\.)?(\w*(_proj|_mqa|_qkvz?|_z)|w[123k]|wq_b|(?<=shared_mlp\.)\w+)\.weight"
)
CODE_SPREAD, NIBBLE_SPREAD = 128, 2.9  # the deviations of the codes' values


def _is_projection(name):
    return bool(PROJECTION.search(name)) and "weights_proj" not in name


def quantization_config(coding, tensors):
    if coding == "mxfp4":
        plain = ["model.layers.*.self_attn", "model.layers.*.mlp.router", "model.embed_tokens", "lm_head"]
        return {"quant_method": "mxfp4", "modules_to_not_convert": plain}
    matrices = (each.name for each in tensors if len(each.shape) > 1 and not _is_projection(each.name))
    plain = [name.removesuffix(".weight") for name in matrices]
    if coding == "fp8-channel":
        weights = {"type": "float", "num_bits": 8, "strategy": "channel", "symmetric": True, "dynamic": False}
        return {
            "quant_method": "compressed-tensors",
            "format": "float-quantized",
            "quantization_status": "compressed",
            "config_groups": {"group_0": {"targets": ["Linear"], "weights": weights}},
            "ignore": plain,
        }
    blocks = {"activation_scheme": "dynamic", "fmt": "e4m3", "weight_block_size": TILE}
    return {"quant_method": "fp8", "modules_to_not_convert": plain} | {
        "fp8-block": blocks,
        "fp8-ue8m0": blocks | {"scale_fmt": "ue8m0"},
        "fp8-tensor": {"activation_scheme": "static", "weight_block_size": None},
    }[coding]


def coded(coding, tensors, quantization):
    for tensor in tensors:
        if coding == "mxfp4" and tensor.name.endswith(("experts.gate_up_proj", "experts.down_proj")):
            count, inputs, outputs = tensor.shape
            blocks = count, outputs, inputs // 32
            yield RandomTensor(f"{tensor.name}_blocks", (*blocks, 16), 128, 128 / math.sqrt(3), "nibbles")
            yield _exponents(f"{tensor.name}_scales", blocks, tensor.deviation / NIBBLE_SPREAD)
        elif coding != "mxfp4" and _is_projection(tensor.name):
            yield tensor._replace(deviation=CODE_SPREAD, dtype="fp8")
            yield from _fp8_scales(coding, tensor, quantization.get("weight_block_size"))
        else:
            yield tensor


def _exponents(name, shape, usual):
    """Of two or three powers of two near `usual`."""
    return RandomTensor(name, shape, 126 + math.frexp(usual)[1] + 0.75, 0.55, "exponents")


def _fp8_scales(coding, tensor, tile):
    name, usual = tensor.name, tensor.deviation / CODE_SPREAD
    if coding == "fp8-channel":
        yield RandomTensor(f"{name}_scale", (tensor.shape[0], 1), usual, usual / 4)
    elif coding == "fp8-tensor":
        yield RandomTensor(f"{name}_scale_inv", (), usual, usual / 4)
        yield RandomTensor(name.removesuffix("weight") + "activation_scale", (), 1, 0.2)
    else:
        shape = tuple(-(-size // step) for size, step in zip(tensor.shape, tile, strict=True))
        floats = RandomTensor(f"{name}_scale_inv", shape, usual, usual / 4, "f32")
        yield _exponents(floats.name, shape, usual) if coding == "fp8-ue8m0" else floats
