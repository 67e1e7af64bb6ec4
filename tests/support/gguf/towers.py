"""A tiny vision checkpoint as a GGUF model and its mmproj file, laid out as llama.cpp's converter does it.

Nothing here comes from Baton's code. The `gguf` package names the tensors.
"""

import json
import math
import re
from functools import cache
from pathlib import Path

import gguf
import numpy as np

from tests.support.gguf.blocks import encoded, fitting_type
from tests.support.gguf.conversion import GGUF_ARCHITECTURES, converted_metadata, converted_tensors
from tests.support.gguf.tiny import read_tensors, write_rounded
from tests.support.gguf.vocabulary import CONTROL, NORMAL, tiny_vocabulary
from tests.support.gguf.writer import read_gguf, write_gguf
from tests.support.tiny import tiny_vision_checkpoint

TEXT_PREFIX = re.compile(r"model\.(language|text)_model\.")
PROJECTORS = {
    **dict.fromkeys(("smolvlm", "idefics3"), "idefics3"),
    **dict.fromkeys(("qwen3_5", "qwen3_5_moe"), "qwen3vl_merger"),
    "gemma4": "gemma4v",
    "gemma4_unified": "gemma4uv",
}
# A GGUF key, and the keys of `vision_config` that it copies.
COPIED = {
    "block_count": "num_hidden_layers depth",
    "embedding_length": "hidden_size mm_embed_dim",
    "feed_forward_length": "intermediate_size",
    "attention.head_count": "num_attention_heads num_heads",
    "patch_size": "patch_size",
    "image_size": "image_size",
    "spatial_merge_size": "spatial_merge_size",
}
# What the converter renames before it looks a name up, and the names that the `gguf` package lacks.
RENAMED = {"model.visual.": "visual.", "model.vision_tower.encoder.": "vision_model.model.", ".linear.": "."}
OWN_NAMES = {
    "visual.patch_embed.proj": "v.patch_embd",
    "visual.pos_embed": "v.position_embd",
    "visual.merger.norm": "v.post_ln",
    "visual.merger.linear_fc1": "mm.0",
    "visual.merger.linear_fc2": "mm.2",
    "model.vision_embedder.patch_dense": "v.patch_embd",
    "model.vision_embedder.pos_embedding": "v.position_embd",
    "model.vision_embedder.patch_ln1": "v.patch_norm.1",
    "model.vision_embedder.patch_ln2": "v.patch_norm.2",
    "model.vision_embedder.pos_norm": "v.patch_norm.3",
}
ENDINGS = (".weight", ".bias", ".input_min", ".input_max", ".output_min", ".output_max")
# The parts of names that Ollama's files have in place of llama.cpp's, in Qwen3.5's tower.
OLLAMA_QWEN = {
    "v.position_embd": "v.pos_embed",
    "v.patch_embd": "v.patch_embed",
    "v.post_ln": "v.merger.norm",
    "mm.0": "v.merger.linear_fc1",
    "mm.2": "v.merger.linear_fc2",
    "ffn_up": "mlp.linear_fc1",
    "ffn_down": "mlp.linear_fc2",
    ".ln": ".norm",
}


def published_original(folder, kind, **options):
    """A `tiny_vision_checkpoint` that has the published models' value wherever GGUF has no key."""
    if kind.startswith("qwen"):
        options["processor"] = {"size": {"shortest_edge": 256**2, "longest_edge": 4096**2}}
    elif kind.startswith("gemma"):
        options["processor"] = {"max_soft_tokens": 280, "image_mean": [0.0] * 3, "image_std": [1.0] * 3}
    return tiny_vision_checkpoint(folder, kind, **options)


def convert_text(original, path, types="BF16", metadata=None):
    """Writes its text model to `path`. `metadata` sets keys, or with None drops them."""
    config = _json(original, "config.json")["text_config"]
    stored = read_tensors(original / "model.safetensors")
    tensors = {TEXT_PREFIX.sub("model.", name): each for name, each in stored.items() if _is_text(name)}
    architecture, own = GGUF_ARCHITECTURES[config["model_type"]], converted_metadata(config)
    if sections := config.get("rope_parameters", {}).get("mrope_section"):
        own["rope.dimension_sections"] = [*sections, 0]
    keys = {"general.architecture": architecture} | {f"{architecture}.{key}": own[key] for key in own}
    keys |= vocabulary_of(original) | (metadata or {})
    return write_rounded(path, keys, converted_tensors(config, tensors), types)


def vocabulary_of(original):
    tokenizer = _json(original, "tokenizer.json")
    pieces, added = tokenizer["model"]["vocab"], {each["content"] for each in tokenizer["added_tokens"]}
    files = (_json(original, name) for name in ("tokenizer_config.json", "chat_template.json"))
    return tiny_vocabulary(len(pieces)) | {
        "tokenizer.ggml.tokens": list(pieces),
        "tokenizer.ggml.token_type": [CONTROL if each in added else NORMAL for each in pieces],
        "tokenizer.ggml.merges": [
            each if isinstance(each, str) else " ".join(each) for each in tokenizer["model"]["merges"]
        ],
        "tokenizer.chat_template": next(each["chat_template"] for each in files if each.get("chat_template")),
    }


def convert_tower(original, path, types="BF16", metadata=None, edit=None):
    """Writes its mmproj file. `edit` changes the dict of float32 tensors in place."""
    keys, tensors = _tower_keys(original) | (metadata or {}), _tower_tensors(original)
    if edit:
        edit(tensors)
    stored = {}
    for name, values in tensors.items():
        is_rounded = values.ndim == 2 and not name.startswith(("v.patch_embd", "v.position_embd"))
        ggml_type = fitting_type(types, values.shape[-1]) if is_rounded else "F32"
        stored[name] = ggml_type, encoded(np.ascontiguousarray(values), ggml_type, name)
    return write_gguf(path, {key: value for key, value in keys.items() if value is not None}, stored)


def embed_tower(model, original, path):
    """A copy of `model` with the tower in it, as Ollama converts Qwen3.5 and Gemma 4."""
    (metadata, tensors), tower = read_gguf(model), _tower_tensors(original)
    architecture, keys = metadata["general.architecture"], _tower_keys(original)
    metadata |= {key.replace("clip", architecture): keys[key] for key in keys if "clip.vision." in key}
    if architecture == "gemma4":
        tower |= dict.fromkeys(("v.clamp_data", "a.conv1d.0.weight", "mm.a.fc.bias"), np.zeros(4, "f4"))
        return write_gguf(path, metadata, tensors | tower)
    frames = np.stack([tower["v.patch_embd.weight"], tower.pop("v.patch_embd.weight.1")], 2)
    tower["v.patch_embd.weight"] = frames.reshape(-1, *frames.shape[2:])
    for name, values in tower.items():
        parts = zip("qkv", np.split(values, 3), strict=True) if "qkv" in name else [("", values)]
        tensors |= {_replaced(name, OLLAMA_QWEN | {"qkv": letter}): part for letter, part in parts}
    return write_gguf(path, metadata, tensors)


def _tower_keys(original):
    config = _json(original, "config.json")
    vision, kind = config["vision_config"], PROJECTORS[config["model_type"]]
    processor = _json(original, "preprocessor_config.json")
    processor |= _json(original, "processor_config.json").get("image_processor", {})
    own = {"block_count": 0, "attention.head_count": 0, "attention.layer_norm_epsilon": 1e-6}
    own |= {key: vision[name] for key, names in COPIED.items() for name in names.split() if name in vision}
    own |= {"projection_dim": config["text_config"]["hidden_size"]}
    own |= {key: processor[key] for key in ("image_mean", "image_std")}
    if kind == "idefics3":
        own["projector.scale_factor"] = config["scale_factor"]
        own["preproc_image_size"] = processor["size"]["longest_edge"]
    named = "clip.vision.projector_type" if kind.startswith("gemma") else "clip.projector_type"
    keys = {"general.architecture": "clip", "general.type": "mmproj", named: kind}
    return keys | {f"clip.vision.{key}": value for key, value in own.items()}


def _tower_tensors(original):
    tensors = {}
    for stored, values in read_tensors(original / "model.safetensors").items():
        if _is_text(stored):
            continue
        name = _gguf_name(stored)
        if values.ndim == 5:
            tensors[f"{name}.1"], values = values[:, :, 1], values[:, :, 0]
        elif stored.endswith("pos_embedding"):
            values = values.swapaxes(0, 1)
        elif re.search(r"input_proj.weight|patch_dense.weight|patch_ln1", stored):  # channel by channel
            side = math.isqrt(values.shape[-1] // 3)
            planes = np.moveaxis(values.reshape(*values.shape[:-1], side, side, 3), -1, -3)
            values = planes if "input_proj" in stored else planes.reshape(values.shape)
        tensors[name] = np.ascontiguousarray(values)
    return tensors


def _gguf_name(stored):
    name = _replaced(stored, RENAMED) + ".weight" * stored.endswith(("_table", "pos_embedding"))
    stem, _, ending = name.rpartition(".")
    return f"{OWN_NAMES[stem]}.{ending}" if stem in OWN_NAMES else _name_map().get_name(name, ENDINGS)


@cache
def _name_map():
    return gguf.get_tensor_name_map(gguf.MODEL_ARCH.MMPROJ, 4)


def _replaced(name, parts):
    for old, new in parts.items():
        name = name.replace(old, new)
    return name


def _is_text(name):
    return bool(TEXT_PREFIX.match(name)) or name.startswith(("lm_head.", "mtp."))


def _json(folder, name):
    return json.loads(path.read_text()) if (path := Path(folder, name)).exists() else {}
