"""Qwen3.5's tower, which 3.6 and 3.8 keep: an image at its own size, with rope over rows and columns."""

import math
from typing import Any, Literal

from pydantic import Field

from baton.model.blocks import Body, LayerNorm, Mlp
from baton.model.config.family import BoundedCount
from baton.model.config.tensor_names import Take, projections
from baton.model.fields import BadField, Count
from baton.model.towers.family import (
    GridRopeFields,
    OuterFields,
    PatchSide,
    PlainActivation,
    TowerFamily,
    check_same,
    head_width,
    patch_matrix,
    plain_layer,
)
from baton.model.towers.processor import ProcessorFields
from baton.model.vision import (
    ImageProcessor,
    OwnSize,
    PatchAttention,
    PatchEmbedding,
    PatchMerger,
    TowerBlock,
    TowerLayer,
)
from baton.model.weights import Tensor
from baton.protocol.images import CHANNELS


class Qwen35Tower(TowerFamily):
    TYPES, IMAGE_TOKEN = ("qwen3_5", "qwen3_5_moe"), 248056
    PROCESSORS = ("Qwen2VL", "Qwen2_5_VL", "Qwen3VL")
    PROCESSOR_DEFAULTS = {
        "size": {"shortest_edge": 56**2, "longest_edge": 1280 * 28**2},
        "image_mean": [0.48145466, 0.4578275, 0.40821073],
        "image_std": [0.26862954, 0.26130258, 0.27577711],
    }
    PREFIXES, LAYER_PREFIX = ("visual.",), "visual.blocks.{}."
    NAMINGS = {
        PatchEmbedding: {
            "visual.patch_embed.proj.bias": "patch.bias",
            "visual.pos_embed.weight": "positions",
        },
        PatchAttention: projections(norm="norm1", output="attn.proj")
        | {"attn.qkv.weight": "query key value", "attn.qkv.bias": "query.bias key.bias value.bias"},
        Mlp: projections(norm="norm2", up="mlp.linear_fc1", down="mlp.linear_fc2"),
        PatchMerger: projections(
            norm="visual.merger.norm", up="visual.merger.linear_fc1", output="visual.merger.linear_fc2"
        ),
    }
    RENAMED = {"language_model.visual.": "visual."}  # as some releases of transformers save it

    depth: BoundedCount = 27
    hidden_size: Count = 1152
    hidden_act: PlainActivation = "gelu_pytorch_tanh"
    intermediate_size: Count = 4304
    num_heads: Count = 16
    in_channels: Literal[3] = 3
    patch_size: PatchSide = 16
    spatial_merge_size: PatchSide = 2
    temporal_patch_size: PatchSide = 2
    out_hidden_size: Count = 3584
    num_position_embeddings: Count = 2304
    rope_parameters: GridRopeFields = GridRopeFields()
    deepstack_visual_indexes: list[Any] = Field(default_factory=list)

    @property
    def norm(self) -> LayerNorm:
        return LayerNorm(self.hidden_size, 1e-6)

    def embedding(self, processor: ProcessorFields) -> PatchEmbedding:
        if (side := math.isqrt(self.num_position_embeddings)) ** 2 != self.num_position_embeddings:
            raise BadField.wrong("num_position_embeddings", self.num_position_embeddings, "a square")
        return PatchEmbedding(self.hidden_size, self.patch_size, *processor.levels(), "grid", side)

    def layers(self) -> tuple[TowerLayer, ...]:
        if self.deepstack_visual_indexes:
            advice = "Only the tower's last layer may reach the text model."
            raise BadField.unsupported("deepstack_visual_indexes", self.deepstack_visual_indexes, advice)
        rope = self.rope_parameters.rope(head_width(self.hidden_size, self.num_heads), 10000.0)
        layer = plain_layer(self.norm, self.num_heads, self.intermediate_size, self.hidden_act, rope)
        return (layer,) * self.depth

    def merger(self, outer: OuterFields, outputs: int) -> PatchMerger:
        if self.out_hidden_size != outputs:
            raise BadField.wrong(
                "out_hidden_size", self.out_hidden_size, f"the text model's width ({outputs})"
            )
        hidden, merge = self.hidden_size, self.spatial_merge_size
        return PatchMerger(
            hidden, outputs, merge, self.norm, width=hidden * merge**2, biased=("up", "output")
        )

    def processor(self, fields: ProcessorFields) -> ImageProcessor:
        fields.require_resizing()
        check_same(
            {
                "patch_size": (fields.patch_size, self.patch_size),
                "merge_size": (fields.merge_size, self.spatial_merge_size),
                "temporal_patch_size": (fields.temporal_patch_size, self.temporal_patch_size),
            }
        )
        least = fields.min_pixels or fields.size.shortest_edge
        most = fields.max_pixels or fields.size.longest_edge
        token = (self.patch_size * self.spatial_merge_size) ** 2
        if not least or not most or most < max(least, token):
            expected = f"a shortest_edge, and a longest_edge that is no less than it or {token}"
            raise BadField.wrong("size", {"shortest_edge": least, "longest_edge": most}, expected)
        around = "<|vision_start|>", "<|vision_end|>"
        return ImageProcessor(OwnSize(least, most), fields.resample, "<|image_pad|>", around)

    def published_processor(self) -> dict[str, Any]:
        return {
            "size": {"shortest_edge": 256**2, "longest_edge": 4096**2},
            "image_mean": 0.5,
            "image_std": 0.5,
        }

    def arranged_tensors(self, block: TowerBlock[Body], take: Take) -> dict[str, Tensor]:
        if not isinstance(body := block.body, PatchEmbedding):
            return {}
        shape = body.hidden, CHANNELS, self.temporal_patch_size, body.patch, body.patch
        return {"patch": patch_matrix(take("visual.patch_embed.proj.weight", shape), body)}
