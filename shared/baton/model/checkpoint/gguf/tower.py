"""A tower in GGUF: an mmproj file, or a part of the model's own file.

Opening checks every tensor's name and shape. A matrix in blocks stays in them. The converters store whatever
reads a patch's values channel by channel, and that is put back in the order of the pixels.
"""

import math
from collections.abc import Iterator, Mapping
from functools import cached_property

from baton.model.blocks import Block, Body, Mlp
from baton.model.checkpoint.gguf.files import GgufFiles
from baton.model.checkpoint.gguf.layout import StoredWeight, held_bytes, shaped
from baton.model.checkpoint.model_name import usual_name
from baton.model.checkpoint.shard import STORED_DTYPES
from baton.model.checkpoint.tower import finite_bound
from baton.model.errors import ModelError
from baton.model.fields import reading
from baton.model.gguf.mmproj.contents import PATCH, POSITIONS, SECOND_FRAME, tower_contents
from baton.model.gguf.mmproj.describe import describe_mmproj, kind_of
from baton.model.gguf.text.keys import PREFIX, read_list
from baton.model.spec import ModelSpec
from baton.model.tensor_views import Computed, Joined
from baton.model.towers.checkpoint import TowerCheckpoint
from baton.model.towers.family import patch_matrix
from baton.model.towers.gemma4 import BOUNDS
from baton.model.vision import TowerBlock
from baton.model.weights import BlockTensors, Tensor, widen
from baton.protocol.images import CHANNELS

# For each role, its tensor's name. That of `ROLE.bias` ends in `.bias` in place of `.weight`.
EMBEDDING_NAMES = {
    "patch": PATCH,
    **dict.fromkeys(("positions", "columns", "rows"), POSITIONS),
    "pixel_norm": "v.patch_norm.1.weight",
    "patch_norm": "v.patch_norm.2.weight",
    "sum_norm": "v.patch_norm.3.weight",
}
ATTENTION_NAMES = {
    "norm": "ln1.weight",
    "after_norm": "attn_post_norm.weight",
    **{role: f"attn_{role[0]}.weight" for role in ("query", "key", "value")},
    **{role: f"attn_{role[0]}_norm.weight" for role in ("query_norm", "key_norm")},
    "output": "attn_out.weight",
}
MLP_NAMES = {
    "norm": "ln2.weight",
    "after_norm": "ffn_post_norm.weight",
    **{role: f"ffn_{role}.weight" for role in ("gate", "up", "down")},
}
MERGER_NAMES = {
    "norm": "v.post_ln.weight",
    "shift": "v.std_bias",
    "scale": "v.std_scale",
    "up": "mm.0.weight",
}
FUSED = ("query", "key", "value")  # whose rows `attn_qkv` has, in this order
LAYER_GAIN = ".out_scale.weight"  # which some files of Gemma 4 have; transformers has no such step


class GgufTower(TowerCheckpoint):
    def __init__(self, files: GgufFiles, model: GgufFiles, architecture: str, text: ModelSpec) -> None:
        """The tower in `files`, for the `model` that has this architecture and description."""
        with reading(model.name):
            tokens = read_list(model.metadata, PREFIX + "tokens", str) or []
        with reading(name := usual_name(files.name)):
            contents = tower_contents(files.metadata, files.tensors)
        super().__init__(name, describe_mmproj(contents, architecture, text, tokens, name), text)
        self._files, self._entries = files, contents.tensors
        self._merger_names = MERGER_NAMES | {"output": kind_of(contents).OUTPUT}
        self._used: set[str] = set()
        self.find_tensors()
        for name in sorted(self._entries.keys() - self._used):
            if not (name.endswith(LAYER_GAIN) and widen(self._take(name, (1,)).read())[0] == 1):
                raise ModelError(
                    f"{self.name} has the tensor {self._entries[name].name}, which its metadata does not "
                    "call for. Ignoring it would change the tower, so Baton does not run this file."
                )

    def digests(self) -> list[str]:
        return ["gguf", *self._files.digests()]

    def weight_bytes(self, quant: str = "none") -> int:
        """Matrices in blocks stay as they are stored, whatever `quant` is."""
        is_rounded = any(self._entries[name].ggml_type not in STORED_DTYPES for name in self._used)
        return self._stored_bytes if quant == "none" or is_rounded else super().weight_bytes(quant)

    @cached_property
    def _stored_bytes(self) -> int:
        return sum(held_bytes(self._entries[name]) for name in self._used)

    def embedding(self) -> BlockTensors:
        body = self.spec.embedding
        tensors: dict[str, Tensor] = {}
        for role, weight in body.weights().items():
            name = _name(EMBEDDING_NAMES, role)
            if role == "patch":
                tensors[role] = patch_matrix(self._kernel(), body)
            elif role.startswith("pixel_norm"):
                stored = self._take(name, weight.shape)
                tensors[role] = Computed(
                    stored, weight.shape, lambda each: each.reshape(CHANNELS, -1).T.ravel()
                )
            elif role in ("columns", "rows"):
                both = self._take(name, (2, *weight.shape))
                tensors[role] = both.part((role == "rows") * math.prod(weight.shape), weight.shape)
            else:
                tensors[role] = self._take(name, weight.shape)
        return BlockTensors(TowerBlock(body, None), tensors)

    def layer(self, index: int) -> list[BlockTensors]:
        return [
            BlockTensors(block, dict(self._block(block, f"v.blk.{index}.")))
            for block in self.spec.layers[index]
        ]

    def merger(self) -> BlockTensors:
        weights, names = self.spec.merger.weights(), self._merger_names
        tensors = {role: self._take(_name(names, role), weight.shape) for role, weight in weights.items()}
        return BlockTensors(TowerBlock(self.spec.merger, None), tensors)

    def _block(self, block: Block[Body], prefix: str) -> Iterator[tuple[str, Tensor]]:
        names = MLP_NAMES if isinstance(block.body, Mlp) else ATTENTION_NAMES
        for role, weight in block.weights().items():
            stem, _, ending = role.partition(".")
            fused = f"{prefix}attn_qkv.{ending or 'weight'}"
            if ending == "clip":
                bounds = (prefix + _name(names, f"{stem}.{bound}") for bound in BOUNDS)
                yield role, Joined(tuple(finite_bound(self._take(each, (1,))) for each in bounds))
            elif stem in FUSED and fused in self._entries:
                whole = self._take(fused, (len(FUSED) * weight.shape[0], *weight.shape[1:]))
                yield role, whole.part(FUSED.index(stem) * math.prod(weight.shape), weight.shape)
            else:
                yield role, self._take(prefix + _name(names, role), weight.shape)

    def _kernel(self) -> Tensor:
        """The patches' matrix as a convolution has it. llama.cpp stores each of Qwen's two frames apart."""
        body, stored = self.spec.embedding, entry.shape if (entry := self._entries.get(PATCH)) else ()
        shape: tuple[int, ...] = (body.hidden, CHANNELS, body.patch, body.patch)
        if len(stored) == 2:
            shape = body.hidden, body.inputs
        elif len(stored) == 4 and stored[0] == body.hidden * CHANNELS:  # Ollama's, with all the frames
            shape = *stored[:2], body.patch, body.patch
        first = self._take(PATCH, shape)
        if SECOND_FRAME not in self._entries:
            return first
        second = self._take(SECOND_FRAME, shape)
        return Computed(first, shape, lambda values: values + widen(second.read()).ravel())

    def _take(self, name: str, shape: tuple[int, ...]) -> Tensor:
        if (entry := self._entries.get(name)) is None:
            raise ModelError(f"{self.name} lacks the tensor {name}, which its metadata calls for.")
        StoredWeight(name, shape, ()).check(entry, self.name)
        self._used.add(name)
        return shaped(self._files.tensor(entry.name), shape, is_matrix=len(shape) == 2)


def _name(names: Mapping[str, str], role: str) -> str:
    stem, _, ending = role.partition(".")
    return names[stem].removesuffix("weight") + ending if ending else names[stem]
