"""Gemma 4's tower, which pools squares of patches, and the 12B's embedder, which has no layers."""

import math
from dataclasses import replace
from typing import Literal

from baton.model.blocks import Body, LayerNorm, Mlp, RmsNorm
from baton.model.config.family import BoundedCount
from baton.model.config.tensor_names import Take, projections
from baton.model.fields import BadField, Count, Positive
from baton.model.tensor_views import Joined, every_other
from baton.model.towers.family import GridRopeFields, OuterFields, PatchSide, TowerFamily, check_same
from baton.model.towers.processor import ProcessorFields
from baton.model.vision import (
    ImageProcessor,
    PatchAttention,
    PatchEmbedding,
    PatchMerger,
    TokenBudget,
    TowerBlock,
    TowerLayer,
)
from baton.model.weights import Tensor

MATRICES = {
    "query": "self_attn.q_proj",
    "key": "self_attn.k_proj",
    "value": "self_attn.v_proj",
    "output": "self_attn.o_proj",
    **{role: f"mlp.{role}_proj" for role in ("gate", "up", "down")},
}
LINEARS = {f"{name}.linear.weight": role for role, name in MATRICES.items()}
BOUNDS = ("input_min", "input_max", "output_min", "output_max")
OUTPUT = {"embed_vision.embedding_projection.weight": "output"}


class GemmaImages(TowerFamily):
    """What the two share."""

    IMAGE_TOKEN = 258880
    PROCESSORS = ("Gemma4",)
    PROCESSOR_DEFAULTS = {"do_normalize": False, "image_mean": 0.0, "image_std": 1.0}

    patch_size: PatchSide = 16
    pooling_kernel_size: PatchSide = 3
    rms_norm_eps: Positive = 1e-6

    def processor(self, fields: ProcessorFields) -> ImageProcessor:
        fields.require_resizing()
        check_same(
            {
                "patch_size": (fields.patch_size, self.patch_size),
                "pooling_kernel_size": (fields.pooling_kernel_size, self.pooling_kernel_size),
            }
        )
        budget = TokenBudget(fields.max_soft_tokens)
        return ImageProcessor(budget, fields.resample, "<|image|>", opening="<|image>", closing="<image|>")


class Gemma4Tower(GemmaImages):
    TYPES = ("gemma4",)
    PREFIXES, LAYER_PREFIX = ("vision_tower.", "embed_vision."), "vision_tower.encoder.layers.{}."
    NAMINGS = {
        PatchEmbedding: {"vision_tower.patch_embedder.input_proj.weight": "patch"},
        PatchAttention: LINEARS
        | projections(norm="input_layernorm", after_norm="post_attention_layernorm")
        | projections(query_norm="self_attn.q_norm", key_norm="self_attn.k_norm"),
        Mlp: LINEARS | projections(norm="pre_feedforward_layernorm", after_norm="post_feedforward_layernorm"),
        PatchMerger: OUTPUT | {"vision_tower.std_bias": "shift", "vision_tower.std_scale": "scale"},
    }

    hidden_size: Count = 768
    intermediate_size: Count = 3072
    num_hidden_layers: BoundedCount = 16
    num_attention_heads: Count = 12
    num_key_value_heads: Count = 12
    head_dim: BoundedCount = 64
    hidden_activation: Literal["gelu_pytorch_tanh"] = "gelu_pytorch_tanh"
    attention_bias: Literal[False] = False
    rope_parameters: GridRopeFields = GridRopeFields()
    position_embedding_size: Count = 10240
    use_clipped_linears: bool = False
    standardize: bool = False

    @property
    def norm(self) -> RmsNorm:
        return RmsNorm(self.hidden_size, self.rms_norm_eps)

    def embedding(self, processor: ProcessorFields) -> PatchEmbedding:
        levels, side = processor.levels(2.0, -1.0), self.position_embedding_size
        return PatchEmbedding(self.hidden_size, self.patch_size, *levels, "axes", side, biased=False)

    def layers(self) -> tuple[TowerLayer, ...]:
        heads, kv_heads, norm = self.num_attention_heads, self.num_key_value_heads, self.norm
        if heads % kv_heads:
            raise BadField.wrong(
                "num_key_value_heads", kv_heads, f"a divisor of num_attention_heads ({heads})"
            )
        head_norm, rope = (
            replace(norm, size=self.head_dim),
            self.rope_parameters.rope(self.head_dim, 100.0, True),
        )
        attention = PatchAttention(
            self.hidden_size,
            heads,
            kv_heads,
            self.head_dim,
            head_norm=head_norm,
            grid_rope=rope,
            value_norm=head_norm,
        )
        mlp, clipped = (
            Mlp(self.hidden_size, self.intermediate_size, activation="gelu"),
            self.use_clipped_linears,
        )
        layer = (
            TowerBlock(attention, norm, after=norm, clipped=clipped),
            TowerBlock(mlp, norm, after=norm, clipped=clipped),
        )
        return (layer,) * self.num_hidden_layers

    def merger(self, outer: OuterFields, outputs: int) -> PatchMerger:
        return PatchMerger(
            self.hidden_size,
            outputs,
            self.pooling_kernel_size,
            pool_gain=math.sqrt(self.hidden_size),
            standardised=self.standardize,
            rms_norm=self.norm,
        )

    def arranged_tensors(self, block: TowerBlock[Body], take: Take) -> dict[str, Tensor]:
        if isinstance(body := block.body, PatchEmbedding):
            shape = body.side, body.hidden
            both = take("vision_tower.patch_embedder.position_embedding_table", (2, *shape))
            return {"columns": both.part(0, shape), "rows": both.part(body.side * body.hidden, shape)}
        return {
            f"{role}.clip": Joined(tuple(take(f"{name}.{bound}", ()).part(0, (1,)) for bound in BOUNDS))
            for role, name in MATRICES.items()
            if f"{role}.clip" in block.weights()
        }


class Gemma4UnifiedTower(GemmaImages):
    """One patch is a whole token."""

    TYPES = ("gemma4_unified",)
    PREFIXES = ("embed_vision.",)
    NAMINGS = {
        PatchEmbedding: projections(patch="embed_vision.patch_dense", pixel_norm="embed_vision.patch_ln1")
        | projections(patch_norm="embed_vision.patch_ln2", sum_norm="embed_vision.pos_norm"),
        PatchMerger: OUTPUT,
    }
    RENAMED = {"vision_embedder.": "embed_vision.", "embed_vision.multimodal_embedder.": "embed_vision."}

    mm_embed_dim: Count = 3840
    mm_posemb_size: Count = 1120
    output_proj_dims: Count = 3840

    def embedding(self, processor: ProcessorFields) -> PatchEmbedding:
        hidden, patch = self.mm_embed_dim, self.patch_size * self.pooling_kernel_size
        plain, norm = (
            PatchEmbedding(hidden, patch, *processor.levels(), "axes", self.mm_posemb_size),
            LayerNorm(hidden, 1e-5),
        )
        return replace(plain, pixel_norm=replace(norm, size=plain.inputs), patch_norm=norm, sum_norm=norm)

    def layers(self) -> tuple[TowerLayer, ...]:
        return ()

    def merger(self, outer: OuterFields, outputs: int) -> PatchMerger:
        if (hidden := self.mm_embed_dim) != self.output_proj_dims:
            raise BadField.wrong("output_proj_dims", self.output_proj_dims, f"mm_embed_dim ({hidden})")
        return PatchMerger(hidden, outputs, 1, rms_norm=RmsNorm(hidden, self.rms_norm_eps))

    def arranged_tensors(self, block: TowerBlock[Body], take: Take) -> dict[str, Tensor]:
        if not isinstance(body := block.body, PatchEmbedding):
            return {}
        stored = take("embed_vision.pos_embedding", (body.side, 2, body.hidden))
        both = stored.part(0, (2 * body.side, body.hidden))
        return {"columns": every_other(both, 0), "rows": every_other(both, 1)}
