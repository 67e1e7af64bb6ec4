"""Random GGUF models that embed or score, as llama.cpp's converter lays out `tiny_embedder`'s."""

import json
import tempfile

import gguf
import numpy as np

from tests.support.embedders import LONGEST, tiny_embedder
from tests.support.gguf.conversion import converted_metadata, converted_tensors
from tests.support.gguf.tiny import read_tensors, write_rounded
from tests.support.gguf.vocabulary import CONTROL, NORMAL, UNKNOWN, tiny_vocabulary

EMBEDDER_ARCHITECTURES = {"nomic": "nomic-bert", "gemma": "gemma-embedding", "qwen3": "qwen3"}
POOLING_TYPES = {"bert": 1, "nomic": 1, "gemma": 1, "xlm-roberta": 2, "qwen3": 3}
# llama.cpp has only the tanh form of GELU, and no key for Gemma's scale.
LLAMA_CPP_OPTIONS = {"nomic": {}, "qwen3": {}, "gemma": {"query_pre_attn_scalar": 16}}
HEAD_NAMES = {
    "pooler.dense": "cls",
    "classifier.dense": "cls",
    "classifier.out_proj": "cls.output",
    "classifier": "cls.output",
}


def embedder_original(folder, kind, **options):
    """The safetensors checkpoint that `embedder_gguf` converts, given the same options."""
    own = LLAMA_CPP_OPTIONS.get(kind, {"hidden_act": "gelu_pytorch_tanh"})
    return tiny_embedder(folder, kind, **own | options)


def embedder_gguf(path, kind="bert", types="F32", metadata=None, edit=None, **options):
    """Write a model to the file `path` and return its path. The arguments are as `tiny_gguf`'s."""
    architecture = EMBEDDER_ARCHITECTURES.get(kind, "bert")
    with tempfile.TemporaryDirectory() as scratch:
        folder = embedder_original(scratch, kind, **options)
        config, model = (
            json.loads((folder / f"{each}.json").read_text()) for each in ("config", "tokenizer")
        )
        tensors = read_tensors(folder / "model.safetensors")
        dense = {each.parent.name[0]: read_tensors(each) for each in folder.glob("*_Dense/*.safetensors")}
    own = converted_metadata(config) | {"pooling_type": POOLING_TYPES.get(kind), "context_length": LONGEST}
    if kind in ("gemma", "qwen3"):
        tensors = converted_tensors(config, {f"model.{name}": tensors[name] for name in tensors})
        tensors |= {f"dense_{number}.weight": each["linear.weight"] for number, each in dense.items()}
        added = {
            "add_bos_token": kind == "gemma",
            "add_eos_token": True,
            "eos_token_id": 2 * (kind == "gemma"),
        }
        text = tiny_vocabulary(config["vocab_size"]) | _prefixed(added)
    else:
        tensors = _encoder_tensors(architecture, tensors, skipped_positions=2 * ("roberta" in kind))
        own |= {"attention.causal": False, "attention.layer_norm_epsilon": config["layer_norm_eps"]}
        own["rope.freq_base"] = float(config["rotary_emb_base"]) if kind == "nomic" else None
        text = _prefixed((_unigrams if "roberta" in kind else _word_pieces)(model["model"]["vocab"]))
    keys = {"general.architecture": architecture} | {f"{architecture}.{key}": own[key] for key in own}
    if edit:
        edit(tensors)
    return write_rounded(path, keys | text | (metadata or {}), tensors, types)


def _prefixed(keys):
    return {f"tokenizer.ggml.{key}": value for key, value in keys.items()}


def _encoder_tensors(architecture, tensors, skipped_positions):
    """With a cross-encoder's pooler, which the converter drops from BERT."""
    numbers = {name: number for number, name in gguf.MODEL_ARCH_NAMES.items()}
    names, converted = gguf.get_tensor_name_map(numbers[architecture], 8), {}
    for name, values in tensors.items():
        stem, _, kind = name.removeprefix("bert.").removeprefix("roberta.").rpartition(".")
        if (stem != "pooler.dense" or "classifier.weight" in tensors) and kind != "position_ids":
            own = HEAD_NAMES.get(stem) or names.get_name(stem)
            converted[f"{own}.{kind}"] = values[skipped_positions:] if own == "position_embd" else values
    return converted


def _word_pieces(ids):
    pieces = [each[2:] if each[:2] == "##" else "▁" * (ids[each] > 4) + each for each in ids]
    roles = {"bos_token_id": 2, "eos_token_id": 3, "seperator_token_id": 3, "unknown_token_id": 1}
    added = {"add_bos_token": True, "add_eos_token": True, "add_sep_token": False}
    types = [CONTROL] * 5 + [NORMAL] * (len(pieces) - 5)
    return {"model": "bert", "tokens": pieces, "token_type": types} | roles | added


def _unigrams(scored):
    roles = {"bos_token_id": 0, "eos_token_id": 2, "seperator_token_id": 2, "unknown_token_id": 3}
    flags = (
        "add_bos_token",
        "add_eos_token",
        "add_sep_token",
        "add_space_prefix",
        "remove_extra_whitespaces",
    )
    return {
        "model": "t5",
        "tokens": [piece for piece, _ in scored],
        "scores": [float(np.float32(score)) for _, score in scored],
        "token_type": [CONTROL] * 3 + [UNKNOWN] + [NORMAL] * (len(scored) - 5) + [CONTROL],
        **roles,
        **dict.fromkeys(flags, True),
    }
