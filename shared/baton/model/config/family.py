"""The base of every family: the keys that decoders share, and the blocks that Llama makes of them.

A family is a subclass. Its fields are the further keys of `config.json` that it reads, and it overrides the
methods where its blocks differ. An option that would change the arithmetic and is not implemented is refused
by name, never ignored.
"""

from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Annotated, Any, ClassVar, Literal

from pydantic import Field

from baton.model.blocks import Attention, Block, Body, Experts, Mlp, RmsNorm, Rope, SigmoidRouting
from baton.model.config import tensor_names
from baton.model.config.rope import RopeConfig, attention_scale, read_rope
from baton.model.fields import BadField, Count, Integer, JsonFields, Positive, Whole
from baton.model.spec import Layer, ModelSpec, TileRules
from baton.model.weights import Tensor

MOST = 4096  # layers, experts in a layer, and channels in a head
BoundedCount = Annotated[Count, Field(le=MOST)]
QKV = ("query", "key", "value")


class DecoderFields(JsonFields):
    """The keys that set any decoder's size."""

    num_hidden_layers: BoundedCount
    hidden_size: Count
    intermediate_size: Count
    vocab_size: Count
    num_attention_heads: Count
    num_key_value_heads: Count | None = None
    head_dim: BoundedCount | None = None
    rms_norm_eps: Positive = 1e-6
    tie_word_embeddings: bool = False
    dtype: Any = None
    torch_dtype: Any = None

    @property
    def kv_heads(self) -> int:
        if self.num_attention_heads % (kv_heads := self.num_key_value_heads or self.num_attention_heads):
            expected = f"a divisor of num_attention_heads ({self.num_attention_heads})"
            raise BadField.wrong("num_key_value_heads", kv_heads, expected)
        return kv_heads

    @property
    def head_size(self) -> int:
        return self.head_dim or self.hidden_size // self.num_attention_heads

    @property
    def norm(self) -> RmsNorm:
        return RmsNorm(self.hidden_size, self.rms_norm_eps)

    def entry(self, key: str, entries: Sequence[str], layer: int) -> str:
        """Of a list that has one for each layer."""
        if len(entries) != (count := self.num_hidden_layers):
            raise BadField.wrong(key, entries, f"a list of {count} entries, one a layer")
        return entries[layer]

    def assemble(self, architecture: str, context: int, layers: Sequence[Layer]) -> ModelSpec:
        width = 4 if (self.dtype or self.torch_dtype) == "float32" else 2
        hidden, vocab, tied = self.hidden_size, self.vocab_size, self.tie_word_embeddings
        return ModelSpec(
            architecture, hidden, vocab, context, tuple(layers), self.norm, tied, stored_bytes=width
        )


class WindowFields(DecoderFields):
    """For families with sliding layers."""

    sliding_window: Integer = 0
    layer_types: list[Literal["full_attention", "sliding_attention"]] | None = None

    def window(self, layer: int, usually_slides: bool = True) -> int:
        """`layer_types` outranks the family's usual pattern."""
        if not 0 <= self.sliding_window < 2**31:
            raise BadField.wrong("sliding_window", self.sliding_window, "a number of tokens, or 0 for none")
        if self.layer_types is None:
            return self.sliding_window if usually_slides else 0
        slides = self.entry("layer_types", self.layer_types, layer) == "sliding_attention"
        return self.sliding_window if slides else 0


class ExpertFields(DecoderFields):
    """For families with experts. The count has two spellings."""

    num_local_experts: Annotated[Whole, Field(le=MOST)] | None = None
    num_experts: Annotated[Whole, Field(le=MOST)] | None = None
    num_experts_per_tok: Count | None = None

    def expert_count(self, default: int) -> int:
        return next(each for each in (self.num_local_experts, self.num_experts, default) if each is not None)

    def experts(self, count: int, width: int, renormalise: bool = True) -> Experts:
        if (chosen := self.num_experts_per_tok) is None or not 0 < chosen <= count:
            raise BadField.wrong("num_experts_per_tok", chosen, f"from 1 to the number of experts ({count})")
        return Experts(Mlp(self.hidden_size, width), count, chosen, renormalise)


class GroupedExpertFields(ExpertFields):
    """For families with DeepSeek's router."""

    n_routed_experts: BoundedCount
    moe_intermediate_size: Count
    n_group: Count = 1
    topk_group: Count = 1
    norm_topk_prob: bool = False
    routed_scaling_factor: Positive = 1.0

    def grouped_experts(self) -> Experts:
        width, groups, kept = self.moe_intermediate_size, self.n_group, self.topk_group
        experts = self.experts(self.expert_count(self.n_routed_experts), width, self.norm_topk_prob)
        size, left_over = divmod(experts.count, groups)
        if left_over or size < 2:
            raise BadField.wrong(
                "n_group", groups, f"a number of equal groups of 2 or more of the {experts.count} experts"
            )
        if not experts.chosen <= kept * size <= experts.count:
            raise BadField.wrong(
                "topk_group", kept, f"from {-(-experts.chosen // size)} to n_group ({groups})"
            )
        return replace(experts, sigmoid=SigmoidRouting(groups, kept), routed_gain=self.routed_scaling_factor)


class Family(DecoderFields, RopeConfig):
    # `model_type` and `architectures` in the config.
    TYPE: ClassVar[str]
    ARCHITECTURE: ClassVar[str]
    OTHER_ARCHITECTURES: ClassVar[tuple[str, ...]] = ()
    KNOWN_CODE: ClassVar[tuple[str, ...]] = ()  # classes in an `auto_map` that do just what the family does
    DEFAULTS: ClassVar[dict[str, Any]]  # transformers' values for keys that are left out, rather than null

    LAYER_PREFIX: ClassVar[str] = "model.layers.{}."
    EMBEDDING: ClassVar[str] = "model.embed_tokens.weight"
    FINAL_NORM: ClassVar[str] = "model.norm.weight"
    HEAD: ClassVar[str] = "lm_head.weight"
    DENSE: ClassVar[tuple[str, ...]] = ()  # the layers after the pooling, in a cross-encoder
    # For each kind of body, the namings that checkpoints use, the published one first.
    NAMINGS: ClassVar[dict[type[Body], Sequence[tensor_names.Naming]]] = {
        Attention: [tensor_names.ATTENTION],
        Mlp: [tensor_names.MLP],
    }
    # Older checkpoints store the rope frequencies, which the config also gives.
    IGNORED_TENSORS: ClassVar[tuple[str, ...]] = ("rotary_emb",)  # parts of names
    # A layer after the last that has this tensor predicts further tokens, and is no part of the model.
    PREDICTOR_TENSOR: ClassVar[str | None] = None
    TAKES_MXFP4: ClassVar[bool] = False  # one of its namings is for experts that are stored so

    # Option: the values that Baton implements (beside null), and what to say of any other.
    FIXED_OPTIONS: ClassVar[dict[str, tuple[tuple[object, ...], str]]] = {
        "hidden_act": (("silu", "swish"), "The activation must be silu."),
        "attn_logit_softcapping": ((0,), "Baton has no softcapping."),
        "final_logit_softcapping": ((0,), "Baton has no softcapping."),
        "rope_interleaved": ((False,), "Rope must pair the two halves of a head."),
        "is_causal": ((True,), "Attention must be causal."),
        "use_bidirectional_attention": ((False,), "Attention must be causal."),
        "dual_chunk_attention_config": (({},), "Baton has no dual-chunk attention."),
        "clip_qkv": ((), "Baton does not clip queries, keys or values."),
    }

    @classmethod
    def for_pooling(cls, values: dict[str, Any]) -> type["Family"]:
        """The family that reads this config, where the model pools."""
        return cls

    def spec(self) -> ModelSpec:
        for key, (implemented, advice) in self.FIXED_OPTIONS.items():
            if (value := getattr(self, key, None)) not in (None, *implemented):
                raise BadField.unsupported(key, value, advice)
        layers = [self.layer(index) for index in range(self.num_hidden_layers)]
        context = self.rope_and_context[1] if self.has_rope else self.max_position_embeddings
        spec = self.assemble(self.ARCHITECTURE, context, layers)
        with suppress(BadField):  # which refuses only images, when the tower is opened
            spec = replace(spec, tile_rules=self.tile_rules())
        return spec

    def tile_rules(self) -> TileRules:
        return TileRules()

    def layer(self, layer: int) -> Layer:
        return Block(self.mixer(layer), self.norm), Block(self.feed_forward(layer), self.norm)

    def mixer(self, layer: int) -> Body:
        """The body that reads earlier tokens. In a hybrid, it is recurrent in some layers."""
        return self.attention(layer)

    def attention(self, layer: int) -> Attention:
        rope, dim = self.rope_and_context[0] if self.has_rope else None, self.head_size
        return Attention(
            self.hidden_size, self.num_attention_heads, self.kv_heads, dim, attention_scale(dim), rope
        )

    def feed_forward(self, layer: int) -> Body:
        return Mlp(self.hidden_size, self.intermediate_size)

    def usual_name(self, name: str) -> str:
        """Of a stored tensor in a model that pools. A decoder with no head has its tensors at the top."""
        return name if name.startswith(("model.", "lm_head.")) else f"model.{name}"

    def ignored_tensors(self, layer: int) -> tuple[str, ...]:
        return self.IGNORED_TENSORS

    def outer_tensors(self, body: Body, take: tensor_names.Take) -> dict[str, Tensor]:
        """By role, those of a body's weights that are stored outside its layer. `take` has whole names."""
        return {}

    @property
    def has_rope(self) -> bool:
        """Without it, the config's keys for rope are not read."""
        return True

    @cached_property
    def rope_and_context(self) -> tuple[Rope, int]:
        return read_rope(self.rope_fields(), self.max_position_embeddings, rope_width(self.head_size))


@dataclass(frozen=True)
class Multimodal:
    """A checkpoint that holds a text model, whose config is its `text_config`, and towers for other media."""

    TYPE: str
    ARCHITECTURE: str
    text_types: tuple[str, ...]  # the first is meant where the text config names none
    text_architecture: str | None = None  # what `architectures` may say instead, in a copy with no towers
    text_defaults: Mapping[str, Any] = field(default_factory=dict, compare=False)  # beside the family's own


def rope_width(channels: int, key: str = "head_dim") -> int:
    if not 0 < channels <= MOST or channels % 2:
        raise BadField.wrong(key, channels, f"an even number from 2 to {MOST}")
    return channels
