"""Writes LoRA adapters as PEFT saves them, and the checkpoint that merging one in float64 gives."""

import json
import shutil
import zlib

import numpy as np
from safetensors.numpy import save_file

from baton.model.checkpoint.pinned import PinnedFile
from baton.model.checkpoint.shard import Shard
from baton.model.weights import widen
from tests.support.checkpoints.shards import _uniform

RANK, ALPHA = 4, 6
SCALE = ALPHA / RANK


def noise(name, *shape):
    """The same bits on every machine."""
    return _uniform(zlib.crc32(name.encode()), 0, int(np.prod(shape))).reshape(shape) * np.float32(0.1)


def stored_tensors(model):
    shard = Shard(PinnedFile(model / "model.safetensors"))
    tensors = {name: shard.tensor(name, entry.shape) for name, entry in shard.entries.items()}
    return {name: widen(tensor.read()).astype(np.float64) for name, tensor in tensors.items()}


def factors(module, shape, rank=RANK):
    """A module's two tensors, and their product."""
    a, b = noise(f"{module}.A", rank, shape[1]), noise(f"{module}.B", shape[0], rank)
    if "embed_tokens" in module:
        pair = {f"{module}.lora_embedding_A": b.T, f"{module}.lora_embedding_B": a.T}
    else:
        pair = {f"{module}.lora_A.weight": a, f"{module}.lora_B.weight": b}
    return pair, b.astype(np.float64) @ a


def write_adapter(folder, base, tensors, **options):
    folder.mkdir(parents=True, exist_ok=True)
    config = {"peft_type": "LORA", "task_type": "CAUSAL_LM", "peft_version": "0.22.0", "r": RANK}
    config |= {"base_model_name_or_path": str(base), "lora_alpha": ALPHA, "revision": None} | options
    (folder / "adapter_config.json").write_text(json.dumps(config, indent=2))
    saved = {
        f"base_model.model.{name}": np.array(each, np.float32, order="C") for name, each in tensors.items()
    }
    save_file(saved, folder / "adapter_model.safetensors")
    return folder


def write_merged(folder, base, tensors):
    """A copy of `base` that has these tensors, in float32."""
    shutil.copytree(base, folder)
    save_file({name: each.astype(np.float32) for name, each in tensors.items()}, folder / "model.safetensors")
    return folder
