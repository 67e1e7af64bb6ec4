"""Random GGUF models that can be served, of any family and type, with `tiny_checkpoint`'s tokenizer."""

import json
import tempfile

import gguf
import numpy as np

from tests.support.gguf.blocks import encoded, fitting_type
from tests.support.gguf.conversion import (
    GGUF_ARCHITECTURES,
    PUBLISHED_OPTIONS,
    converted_metadata,
    converted_tensors,
)
from tests.support.gguf.vocabulary import tiny_vocabulary
from tests.support.gguf.writer import write_gguf
from tests.support.tiny import tiny_checkpoint

# Sizes at which every matrix of a dense family can be of a K type.
WIDE = {"hidden_size": 256, "intermediate_size": 256, "num_hidden_layers": 2}
FINER = ("attn_v.", "ffn_down", "output.weight")  # parts of the names that Q4_K_M keeps as Q6_K
UNROUNDED = ("norm", "ffn_gate_inp", "conv.conv", "conv1d", ".bias", "position_embd", "token_types")


def tiny_original(folder, family="llama", **options):
    """The safetensors checkpoint that `tiny_gguf` converts, given the same options."""
    return tiny_checkpoint(folder, family, **PUBLISHED_OPTIONS.get(family, {}) | options)


def tiny_gguf(path, family="llama", types="F32", metadata=None, edit=None, **options):
    """Write a model to the file `path` and return its path. Options are `tiny_checkpoint`'s.

    `types` is the matrices' type, or Q4_K_M for a mix. Where its blocks do not divide a row, a type with
    shorter ones stands in: pass `**WIDE` for K types. F32 and BF16 hold the values of `tiny_original`, the
    types that the `gguf` package can round to hold them rounded, and the others hold random blocks.

    `metadata` sets keys, or with None drops them. `edit` changes the dict of float32 tensors in place.
    """
    with tempfile.TemporaryDirectory() as scratch:
        folder = tiny_original(scratch, family, **options)
        config = json.loads((folder / "config.json").read_text())
        tensors = converted_tensors(config, read_tensors(folder / "model.safetensors"))
        text = tiny_vocabulary(config["vocab_size"]) if options.get("tokenizer", True) else {}
    architecture, own = GGUF_ARCHITECTURES[family], converted_metadata(config)
    if family == "lfm2":  # whose config only implies it
        own["feed_forward_length"] = len(tensors["blk.0.ffn_up.weight"])
    keys = {"general.architecture": architecture} | {f"{architecture}.{key}": own[key] for key in own}
    if edit:
        edit(tensors)
    return write_rounded(path, keys | text | (metadata or {}), tensors, types, options.get("seed", 0))


def write_rounded(path, keys, tensors, types, seed=0):
    """With the matrices in `types`, and without the keys that are None."""
    stored = {}
    for name, values in tensors.items():
        ggml_type = _type_of(name, values, types)
        blocks = encoded(np.ascontiguousarray(values), ggml_type, f"{seed}:{name}")
        stored[name] = ggml_type, blocks
    return write_gguf(path, {key: value for key, value in keys.items() if value is not None}, stored)


def _type_of(name, values, types):
    if values.ndim < 2 or name.endswith(("ssm_a", "ssm_d")) or any(part in name for part in UNROUNDED):
        return "F32"
    if types == "Q4_K_M":
        types = "Q6_K" if any(part in name for part in FINER) and "attn_output" not in name else "Q4_K"
    return fitting_type(types, values.shape[-1])


def read_tensors(path):
    data = path.read_bytes()
    start = 8 + int.from_bytes(data[:8], "little")
    tensors = {}
    for name, entry in json.loads(data[8:start]).items():
        if name != "__metadata__":
            stored = np.frombuffer(data, np.uint8, offset=start)[slice(*entry["data_offsets"])]
            tensors[name] = gguf.dequantize(stored, gguf.GGMLQuantizationType[entry["dtype"]]).reshape(
                entry["shape"]
            )
    return tensors
