"""SmolVLM's tower, which is Idefics3's: SigLIP on square tiles, and one matrix for each square of patches."""

from typing import Any, Literal

from baton.model.blocks import Body, LayerNorm, Mlp
from baton.model.config.family import BoundedCount
from baton.model.config.tensor_names import Take, projections
from baton.model.fields import BadField, Count, Positive
from baton.model.towers.family import (
    OuterFields,
    PatchSide,
    PlainActivation,
    TowerFamily,
    check_same,
    patch_matrix,
    plain_layer,
)
from baton.model.towers.processor import ProcessorFields
from baton.model.vision import (
    ImageProcessor,
    PatchAttention,
    PatchEmbedding,
    PatchMerger,
    SquareTiles,
    TowerBlock,
    TowerLayer,
)
from baton.model.weights import Tensor
from baton.protocol.images import CHANNELS

AROUND = "<fake_token_around_image>"
PATCH = "vision_model.embeddings.patch_embedding"


class SmolVlmTower(TowerFamily):
    TYPES, IMAGE_TOKEN = ("idefics3", "smolvlm"), 128257
    PROCESSORS = ("Idefics3", "SmolVLM")
    PROCESSOR_DEFAULTS = {
        "resample": 1,
        "size": {"longest_edge": 4 * 364},
        "max_image_size": {"longest_edge": 364},
    }
    PREFIXES, LAYER_PREFIX = ("vision_model.", "connector."), "vision_model.encoder.layers.{}."
    NAMINGS = {
        PatchEmbedding: {
            f"{PATCH}.bias": "patch.bias",
            "vision_model.embeddings.position_embedding.weight": "positions",
        },
        PatchAttention: projections(
            query="self_attn.q_proj", key="self_attn.k_proj", value="self_attn.v_proj"
        )
        | projections(norm="layer_norm1", output="self_attn.out_proj"),
        Mlp: projections(norm="layer_norm2", up="mlp.fc1", down="mlp.fc2"),
        PatchMerger: projections(
            norm="vision_model.post_layernorm", output="connector.modality_projection.proj"
        ),
    }

    hidden_size: Count = 1152
    intermediate_size: Count = 3072
    num_hidden_layers: BoundedCount = 12
    num_attention_heads: Count = 16
    num_channels: Literal[3] = 3
    image_size: BoundedCount = 224
    patch_size: PatchSide = 32
    hidden_act: PlainActivation = "gelu_pytorch_tanh"
    layer_norm_eps: Positive = 1e-6

    @property
    def norm(self) -> LayerNorm:
        return LayerNorm(self.hidden_size, self.layer_norm_eps)

    @property
    def side(self) -> int:
        """Of a tile, in patches."""
        return self.image_size // self.patch_size

    def embedding(self, processor: ProcessorFields) -> PatchEmbedding:
        return PatchEmbedding(self.hidden_size, self.patch_size, *processor.levels(), "grid", self.side)

    def layers(self) -> tuple[TowerLayer, ...]:
        layer = plain_layer(self.norm, self.num_attention_heads, self.intermediate_size, self.hidden_act)
        return (layer,) * self.num_hidden_layers

    def merger(self, outer: OuterFields, outputs: int) -> PatchMerger:
        if not self.side or self.side % outer.scale_factor:
            expected = f"a divisor of the {self.side} patches along a tile's side"
            raise BadField.wrong("scale_factor", outer.scale_factor, expected)
        return PatchMerger(self.hidden_size, outputs, outer.scale_factor, self.norm)

    def processor(self, fields: ProcessorFields) -> ImageProcessor:
        check_same({"max_image_size.longest_edge": (fields.max_image_size.longest_edge, self.image_size)})
        if not (longest := fields.size.longest_edge or 0) and fields.do_resize:
            raise BadField.wrong("size.longest_edge", None, "a number of pixels")
        return ImageProcessor(
            SquareTiles(self.image_size, longest if fields.do_resize else 0, fields.do_image_splitting),
            fields.resample,
            "<image>",
            opening=AROUND,
            closing=AROUND,
            part_label="<row_{row}_col_{column}>",
            whole_label="<global-img>",
        )

    def published_processor(self) -> dict[str, Any]:
        side = self.image_size
        return {"size": {"longest_edge": 4 * side}, "max_image_size": {"longest_edge": side}}

    def arranged_tensors(self, block: TowerBlock[Body], take: Take) -> dict[str, Tensor]:
        if not isinstance(body := block.body, PatchEmbedding):
            return {}
        kernel = take(f"{PATCH}.weight", (body.hidden, CHANNELS, body.patch, body.patch))
        return {"patch": patch_matrix(kernel, body)}
