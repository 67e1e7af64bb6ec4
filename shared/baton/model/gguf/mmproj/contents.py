"""A tower's keys and tensors under the names of llama.cpp's mmproj files, wherever they are kept.

Ollama's older files have the tower within the model's own file, under other names. SmolVLM's first mmproj
files have the names of each MLP's two matrices exchanged.
"""

import re
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from baton.model.fields import BadField
from baton.model.gguf.header import ARCHITECTURE, GgufEntry

PATCH, SECOND_FRAME, POSITIONS = "v.patch_embd.weight", "v.patch_embd.weight.1", "v.position_embd.weight"
# The names of a tower's tensors, without those for audio, and Ollama's second copy of Gemma 4's clips.
IMAGE_TENSOR = re.compile(r"(?!mm\.a\.|v\.clamp_data)(v|mm)\.")
# The projector type of a tower within a model's file, by the model's architecture.
EMBEDDED_KINDS = {"qwen35": "qwen3vl_merger", "qwen35moe": "qwen3vl_merger", "gemma4": "gemma4v"}
OLLAMA_KEYS = {"shortest_edge": "image_min_pixels", "longest_edge": "image_max_pixels"}
OLLAMA_NAMES = {
    "v.pos_embed.": "v.position_embd.",
    "v.patch_embed.": "v.patch_embd.",
    "v.merger.norm.": "v.post_ln.",
    "v.merger.linear_fc1.": "mm.0.",
    "v.merger.linear_fc2.": "mm.2.",
    ".mlp.linear_fc1.": ".ffn_up.",
    ".mlp.linear_fc2.": ".ffn_down.",
    ".norm1.": ".ln1.",
    ".norm2.": ".ln2.",
}
EXCHANGED = {".ffn_up.": ".ffn_down.", ".ffn_down.": ".ffn_up."}


@dataclass(frozen=True)
class MmprojContents:
    kind: str  # the projector type, which names the tower's family
    prefix: str  # of its keys in the file
    keys: Mapping[str, Any]  # without that
    tensors: Mapping[str, GgufEntry]  # each entry keeps the name that it has in the file

    def size(self, name: str, axis: int) -> int:
        """Raises `BadField` where there is no such tensor, or no such axis."""
        if (entry := self.tensors.get(name)) is None:
            raise BadField(f"the tensor {name} is missing.")
        if not -len(entry.shape) <= axis < len(entry.shape):
            raise BadField(f"{entry.name} has shape {list(entry.shape)}, which has too few dimensions.")
        return entry.shape[axis]


def tower_contents(metadata: Mapping[str, Any], stored: Mapping[str, GgufEntry]) -> MmprojContents:
    """Of an mmproj file, or a model's file with a tower in it. Raises `BadField` for any other."""
    architecture = str(metadata.get(ARCHITECTURE))
    tensors = {name: entry for name, entry in stored.items() if IMAGE_TENSOR.match(name)}
    if not any(name.startswith("v.") for name in tensors):
        raise BadField("it holds no image tower.")
    prefix = f"{architecture}.vision."
    keys = {key.removeprefix(prefix): metadata[key] for key in metadata if key.startswith(prefix)}
    if architecture != "clip":
        keys = {OLLAMA_KEYS.get(key, key): value for key, value in keys.items()}
        kind = EMBEDDED_KINDS.get(architecture, architecture)
        return MmprojContents(kind, prefix, keys, _renamed(tensors, OLLAMA_NAMES))
    kind = str(metadata.get("clip.projector_type") or keys.get("projector_type") or "mlp")  # as LLaVA's
    up, down = (tensors.get(f"v.blk.0.ffn_{role}.weight") for role in ("up", "down"))
    if up and down and down.shape[-1] == keys.get("embedding_length") != up.shape[-1]:
        tensors = _renamed(tensors, EXCHANGED)
    return MmprojContents(kind, prefix, keys, tensors)


def _renamed(tensors: Mapping[str, GgufEntry], parts: Mapping[str, str]) -> dict[str, GgufEntry]:
    pattern = re.compile("|".join(map(re.escape, parts)))
    return {pattern.sub(lambda found: parts[found[0]], name): entry for name, entry in tensors.items()}
