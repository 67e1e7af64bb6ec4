"""Turns a tower's keys and shapes into the configs that its family reads.

The format keeps few of a processor's settings. For the others the published models' values stand in, and not
llama.cpp's own, so that an image gets the tokens that transformers gives it.
"""

import math
import re
from abc import abstractmethod
from collections.abc import Sequence
from typing import Annotated, Any, ClassVar

from pydantic import Field, ValidationError

from baton.model.config.family import BoundedCount
from baton.model.errors import ModelError
from baton.model.fields import BadField, Count, JsonFields, Positive, Whole, reading
from baton.model.gguf.architectures.keys import as_written, source
from baton.model.gguf.mmproj.contents import PATCH, POSITIONS, MmprojContents
from baton.model.spec import ModelSpec
from baton.model.towers.known import describe_tower
from baton.model.vision import TowerSpec
from baton.protocol.images import CHANNELS

Rgb = Annotated[list[float], Field(min_length=CHANNELS, max_length=CHANNELS)]
Json = dict[str, Any]
CONFIG_FILE = re.compile(r": (vision_config in )?(preprocessor_)?config\.json")  # which a GGUF model lacks
MLP = "v.blk.0.ffn_up.weight"


class MmprojKeys(JsonFields):
    MODEL_TYPE: ClassVar[str]
    TEXT: ClassVar[tuple[str, ...]]  # the architectures of the models that it goes with
    IMAGE_TOKEN: ClassVar[str]
    OUTPUT: ClassVar[str]  # the merger's last matrix

    block_count: Annotated[Whole, Field(le=1024)]
    embedding_length: Count
    patch_size: BoundedCount
    heads: Whole = source("attention.head_count")
    eps: Positive = source("attention.layer_norm_epsilon", 1e-6)
    image_mean: Rgb | None = None
    image_std: Rgb | None = None

    @abstractmethod
    def config(self, file: MmprojContents) -> Json:
        """The tower's part of a `config.json`."""

    def processor(self, file: MmprojContents) -> Json:
        return {name: value for name in ("image_mean", "image_std") if (value := getattr(self, name))}


class SmolVlmKeys(MmprojKeys):
    MODEL_TYPE, TEXT, IMAGE_TOKEN, OUTPUT = "idefics3", ("llama",), "<image>", "mm.model.fc.weight"
    PUBLISHED_TILES: ClassVar[int] = 4  # along an image's longer side

    image_size: Count
    scale_factor: BoundedCount = source("projector.scale_factor")
    preproc_image_size: Count | None = None

    def config(self, file: MmprojContents) -> Json:
        vision = {
            "num_hidden_layers": self.block_count,
            "hidden_size": self.embedding_length,
            "intermediate_size": file.size(MLP, 0),
            "num_attention_heads": self.heads,
            "patch_size": self.patch_size,
            "image_size": self.image_size,
            "layer_norm_eps": self.eps,
        }
        return {"vision_config": vision, "scale_factor": self.scale_factor}

    def processor(self, file: MmprojContents) -> Json:
        return super().processor(file) | {
            "size": {"longest_edge": self.preproc_image_size or self.PUBLISHED_TILES * self.image_size},
            "max_image_size": {"longest_edge": self.image_size},
        }


class QwenKeys(MmprojKeys):
    """Its `eps` is the text model's, which the converter copies. The tower's own is fixed."""

    MODEL_TYPE, TEXT, IMAGE_TOKEN, OUTPUT = "qwen3_5", ("qwen35", "qwen35moe"), "<|image_pad|>", "mm.2.weight"

    spatial_merge_size: BoundedCount = 2
    image_min_pixels: Count = 256**2
    image_max_pixels: Count = 4096**2
    image_mean: Rgb | None = [0.5] * CHANNELS
    image_std: Rgb | None = [0.5] * CHANNELS

    def config(self, file: MmprojContents) -> Json:
        vision = {
            "depth": self.block_count,
            "hidden_size": self.embedding_length,
            "intermediate_size": file.size(MLP, 0),
            "num_heads": self.heads,
            "patch_size": self.patch_size,
            "spatial_merge_size": self.spatial_merge_size,
            "num_position_embeddings": file.size(POSITIONS, 0),
            "out_hidden_size": file.size(self.OUTPUT, 0),
        }
        return {"vision_config": vision}

    def processor(self, file: MmprojContents) -> Json:
        return super().processor(file) | {
            "size": {"shortest_edge": self.image_min_pixels, "longest_edge": self.image_max_pixels},
        }


class Gemma4Keys(MmprojKeys):
    MODEL_TYPE, TEXT, IMAGE_TOKEN, OUTPUT = "gemma4", ("gemma4",), "<|image|>", "mm.input_projection.weight"

    scale_factor: BoundedCount = source("projector.scale_factor", 3)

    def config(self, file: MmprojContents) -> Json:
        head_dim = file.size("v.blk.0.attn_q_norm.weight", 0)
        vision = {
            "num_hidden_layers": self.block_count,
            "hidden_size": self.embedding_length,
            "intermediate_size": file.size(MLP, 0),
            "num_attention_heads": self.heads,
            "num_key_value_heads": file.size("v.blk.0.attn_k.weight", 0) // head_dim,
            "head_dim": head_dim,
            "patch_size": self.patch_size,
            "pooling_kernel_size": self.scale_factor,
            "position_embedding_size": file.size(POSITIONS, 1),
            "rms_norm_eps": self.eps,
            "use_clipped_linears": "v.blk.0.attn_q.input_min" in file.tensors,
            "standardize": "v.std_bias" in file.tensors,
        }
        return {"vision_config": vision}

    def processor(self, file: MmprojContents) -> Json:
        return super().processor(file) | {"do_normalize": True}


class Gemma4UnifiedKeys(Gemma4Keys):
    MODEL_TYPE = "gemma4_unified"

    def config(self, file: MmprojContents) -> Json:
        vision = {
            "patch_size": self.patch_size,
            "pooling_kernel_size": math.isqrt(file.size(PATCH, -1) // CHANNELS) // self.patch_size,
            "mm_embed_dim": self.embedding_length,
            "mm_posemb_size": file.size(POSITIONS, 1),
            "output_proj_dims": file.size(self.OUTPUT, -1),
            "rms_norm_eps": self.eps,
        }
        return {"vision_config": vision}


KINDS: dict[str, type[MmprojKeys]] = {
    "idefics3": SmolVlmKeys,
    "qwen3vl_merger": QwenKeys,
    "gemma4v": Gemma4Keys,
    "gemma4uv": Gemma4UnifiedKeys,
}


def kind_of(file: MmprojContents) -> type[MmprojKeys]:
    """Raises `BadField` for a tower that Baton does not run."""
    if file.kind not in KINDS:
        raise BadField(
            f"its image tower is of the type {file.kind[:100]!r}, and Baton runs only those of Qwen3.5, "
            "Gemma 4 and SmolVLM."
        )
    return KINDS[file.kind]


def describe_mmproj(
    file: MmprojContents, architecture: str, text: ModelSpec, tokens: Sequence[str], where: str
) -> TowerSpec:
    """As the tower of a model with this `general.architecture`, description and vocabulary."""
    with reading(where):
        kind = kind_of(file)
        if architecture not in kind.TEXT:
            raise BadField(
                f"Baton runs a tower of the type {file.kind} only with a {' or '.join(kind.TEXT)} model, "
                f"and this one is {architecture}."
            )
        if (outputs := file.size(kind.OUTPUT, 0)) != text.hidden:
            raise BadField(
                f"it is the tower of another model, of width {outputs:,}; this one's is {text.hidden:,}."
            )
        if kind is QwenKeys and not text.tile_rules.rope_sections:
            raise BadField(
                f"the model's {architecture}.rope.dimension_sections is not a list of three counts."
            )
        if kind.IMAGE_TOKEN not in tokens:
            raise BadField(
                f"it is the tower of another model, since this one has no token {kind.IMAGE_TOKEN}."
            )
        try:
            keys = kind.model_validate({key: _written(value) for key, value in file.keys.items()})
        except ValidationError as error:
            first = error.errors()[0]
            problem = "is missing" if first["type"] == "missing" else f"is wrong. {first['msg']}"
            raise BadField(f"{file.prefix}{first['loc'][0]} {problem}.") from None
        config = {"model_type": kind.MODEL_TYPE, "image_token_id": tokens.index(kind.IMAGE_TOKEN)}
        config |= keys.config(file)
        processor = keys.processor(file)
    try:
        return describe_tower(config, processor, text, where)[1]
    except ModelError as error:
        raise ModelError(CONFIG_FILE.sub("", str(error))) from None


def _written(value: object) -> object:
    return list(map(as_written, value)) if isinstance(value, list) else as_written(value)
