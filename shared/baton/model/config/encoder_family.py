"""The base of BERT and its kin: a norm after each residual sum, and attention in both directions."""

from dataclasses import replace
from typing import Any, ClassVar

from pydantic import Field

from baton.model.blocks import Block, Body, LayerNorm, Rope
from baton.model.config import tensor_names
from baton.model.config.family import Family
from baton.model.config.rope import attention_scale
from baton.model.encoder import BidirectionalAttention, InputEmbedding, Pooling
from baton.model.fields import BadField, Positive, Whole
from baton.model.spec import Layer, ModelSpec
from baton.model.weights import Tensor

OLD_NORM_NAMES = {"LayerNorm.gamma": "LayerNorm.weight", "LayerNorm.beta": "LayerNorm.bias"}


class EncoderFamily(Family):
    EMBEDDING = "embeddings.word_embeddings.weight"
    EMBEDDING_NORM: ClassVar[str]
    STEM: ClassVar[str]  # begins the encoder's tensors in a checkpoint with a head

    layer_norm_eps: Positive = 1e-12
    type_vocab_size: Whole = 2
    architectures: list[Any] = Field(default_factory=list)

    def spec(self) -> ModelSpec:
        if self.hidden_size % self.num_attention_heads and not self.head_dim:
            expected = f"a divisor of hidden_size ({self.hidden_size})"
            raise BadField.wrong("num_attention_heads", self.num_attention_heads, expected)
        spec = replace(super().spec(), final_norm=None, tied_head=False, context=self.longest)
        if not (self.dtype or self.torch_dtype):  # as were all that are older than these keys
            spec = replace(spec, stored_bytes=4)
        return spec.pooled(self.pooling())

    @property
    def longest(self) -> int:
        """The most tokens that it can run."""
        return self.max_position_embeddings

    def pooling(self) -> Pooling:
        """Where no other file says."""
        return Pooling("embedding", ("mean",), self.longest)

    def layer(self, layer: int) -> Layer:
        bodies = [self.input_embedding()] * (layer == 0) + [self.mixer(layer), self.feed_forward(layer)]
        norm = LayerNorm(self.hidden_size, self.layer_norm_eps)
        return tuple(Block(body, None, sum_norm=norm) for body in bodies)

    def input_embedding(self) -> InputEmbedding:
        raise NotImplementedError

    def bidirectional(self, rope: Rope | None = None, biased: tuple[str, ...] = ()) -> BidirectionalAttention:
        heads, dim = self.num_attention_heads, self.head_size
        return BidirectionalAttention(
            self.hidden_size, heads, heads, dim, attention_scale(dim), rope, biased=biased
        )

    def usual_name(self, name: str) -> str:
        name = name.removeprefix(self.STEM)
        for old, new in OLD_NORM_NAMES.items():
            name = name.replace(old, new)
        return name

    def outer_tensors(self, body: Body, take: tensor_names.Take) -> dict[str, Tensor]:
        if not isinstance(body, InputEmbedding):
            return {}
        tables = {"positions": "position_embeddings", "types": "token_type_embeddings"}
        norm = tensor_names.projections(sum_norm=self.EMBEDDING_NORM)
        return {role: take(name, (body.hidden,)) for name, role in norm.items()} | {
            role: take(f"embeddings.{tables[role]}.weight", weight.shape)
            for role, weight in body.weights().items()
        }
