"""The base of every tower's family. Its fields are the keys of `vision_config` that it reads.

As for text models, an option that would change the arithmetic and is not implemented is refused by name.
"""

from abc import abstractmethod
from collections.abc import Collection, Mapping
from typing import Annotated, Any, ClassVar, Literal

from pydantic import Field

from baton.model.blocks import Body, LayerNorm, Mlp
from baton.model.config.family import QKV
from baton.model.config.rope import RopeFields, attention_scale, read_rope
from baton.model.config.tensor_names import Naming, Take
from baton.model.fields import BadField, Count, JsonFields, Positive, Whole
from baton.model.tensor_views import Computed
from baton.model.towers.processor import ProcessorFields
from baton.model.vision import (
    GridRope,
    ImageProcessor,
    PatchAttention,
    PatchEmbedding,
    PatchMerger,
    TowerBlock,
    TowerLayer,
)
from baton.model.weights import Tensor
from baton.protocol.images import CHANNELS

MOST_PIXELS = 256  # along a patch's side
PatchSide = Annotated[Count, Field(le=MOST_PIXELS)]
PlainActivation = Literal["gelu", "gelu_pytorch_tanh", "gelu_new"]


class OuterFields(JsonFields):
    """The keys at the top of `config.json` that bear on a tower."""

    vision_config: dict[str, Any] | None = None
    image_token_id: Whole | None = None
    scale_factor: PatchSide = 2


class GridRopeFields(JsonFields):
    rope_type: Literal["default", "axial"] = "axial"
    rope_theta: Annotated[Positive, Field(gt=1)] | None = None

    def rope(self, head_dim: int, usual_theta: float, split: bool = False) -> GridRope:
        if head_dim % 4:
            raise BadField.wrong("the width of a head", head_dim, "a multiple of 4")
        fields = RopeFields(rope_theta=self.rope_theta or usual_theta, original_max_position_embeddings=1)
        return GridRope(read_rope(fields, 1, head_dim // 2)[0].frequencies, split)


class TowerFamily(JsonFields):
    TYPES: ClassVar[tuple[str, ...]]  # `model_type` at the top of the config
    IMAGE_TOKEN: ClassVar[int]  # transformers' value for a config that names none

    PROCESSORS: ClassVar[tuple[str, ...]]  # how `image_processor_type` may begin
    PROCESSOR_DEFAULTS: ClassVar[dict[str, Any]]  # transformers' values for keys that the file leaves out

    # Tensors' names, less any `model.` before them.
    PREFIXES: ClassVar[tuple[str, ...]]  # of all the tower's
    LAYER_PREFIX: ClassVar[str] = ""
    NAMINGS: ClassVar[dict[type[Body], Naming]]  # those of attention and MLPs follow the layer's prefix
    RENAMED: ClassVar[dict[str, str]] = {}  # how a name may begin instead

    @abstractmethod
    def embedding(self, processor: ProcessorFields) -> PatchEmbedding: ...

    @abstractmethod
    def layers(self) -> tuple[TowerLayer, ...]: ...

    @abstractmethod
    def merger(self, outer: OuterFields, outputs: int) -> PatchMerger:
        """`outputs` is the text model's width."""

    @abstractmethod
    def processor(self, fields: ProcessorFields) -> ImageProcessor: ...

    def published_processor(self) -> dict[str, Any]:
        """For a model with no processor file, as fine-tuned ones often are: what its maker's has."""
        return {}

    def arranged_tensors(self, block: TowerBlock[Body], take: Take) -> dict[str, Tensor]:
        """By role, those that are not stored as the block declares them. `take` has a naming's names."""
        return {}

    @classmethod
    def tensor_names(cls, stored: Collection[str]) -> dict[str, str]:
        """From the usual name of each of the tower's tensors to the stored one."""
        names = {}
        for each in stored:
            name = each.removeprefix("model.")
            for other, usual in cls.RENAMED.items():
                name = usual + name.removeprefix(other) if name.startswith(other) else name
            if name.startswith(cls.PREFIXES):
                names[name] = each
        return names


def check_same(values: Mapping[str, tuple[int | None, int]]) -> None:
    """By key, what a processor's file says, and what the model's config does."""
    for key, (given, expected) in values.items():
        if given not in (None, expected):
            raise BadField.wrong(key, given, f"{expected}, as config.json has it")


def plain_layer(
    norm: LayerNorm, heads: int, width: int, activation: PlainActivation, rope: GridRope | None = None
) -> TowerLayer:
    """A vision transformer's usual one: a LayerNorm before each body, and a bias in each matrix."""
    hidden, dim = norm.size, head_width(norm.size, heads)
    biased = (*QKV, "output")
    attention = PatchAttention(hidden, heads, heads, dim, attention_scale(dim), biased=biased, grid_rope=rope)
    mlp = Mlp(hidden, width, ("up", "down"), "ungated_gelu" if activation == "gelu" else "ungated_gelu_tanh")
    return TowerBlock(attention, None, layer_norm=norm), TowerBlock(mlp, None, layer_norm=norm)


def head_width(hidden: int, heads: int) -> int:
    if hidden % heads:
        raise BadField.wrong("hidden_size", hidden, f"a multiple of the number of heads ({heads})")
    return hidden // heads


def patch_matrix(kernel: Tensor, embedding: PatchEmbedding) -> Tensor:
    """Of a convolution's [hidden, channels, any frames, rows, columns]. A still image is in every frame."""
    frames = (embedding.hidden, CHANNELS, -1, embedding.patch**2)
    shape = embedding.hidden, embedding.inputs
    return Computed(kernel, shape, lambda values: values.reshape(frames).sum(2).swapaxes(1, 2).ravel())
