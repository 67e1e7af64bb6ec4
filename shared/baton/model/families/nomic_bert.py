"""nomic-embed-text: BERT's norms, with rope for its table of positions, a SiLU gate, and no biases.

The published config has the keys of its remote code, which outrank transformers' own here.
"""

import re
from functools import cached_property
from typing import Any

from pydantic import AliasChoices, Field

from baton.model.blocks import Body, Mlp, Rope
from baton.model.config.encoder_family import EncoderFamily
from baton.model.config.family import BoundedCount, rope_width
from baton.model.config.rope import read_rope
from baton.model.config.tensor_names import projections
from baton.model.encoder import BidirectionalAttention, InputEmbedding
from baton.model.fields import Count, Positive

PUBLISHED_ATTENTION = {"attn.Wqkv.weight": "query key value"} | projections(
    output="attn.out_proj", sum_norm="norm1"
)
PUBLISHED_MLP = projections(up="mlp.fc11", gate="mlp.fc12", down="mlp.fc2", sum_norm="norm2")
# What transformers saves with save_original_format=False.
RESAVED_ATTENTION = projections(
    **{role: f"self_attn.{role[0]}_proj" for role in ("query", "key", "value", "output")},
    sum_norm="post_attention_layernorm",
)
RESAVED_MLP = projections(
    **{role: f"mlp.{role}_proj" for role in ("gate", "up", "down")}, sum_norm="post_mlp_layernorm"
)


def _either(published: str, usual: str) -> Any:
    return Field(validation_alias=AliasChoices(published, usual))


class NomicBert(EncoderFamily):
    TYPE, ARCHITECTURE = "nomic_bert", "NomicBertModel"
    OTHER_ARCHITECTURES = ("NomicBertForPreTraining", "NomicBertForMaskedLM")
    KNOWN_CODE = ("modeling_hf_nomic_bert.NomicBertModel",)
    DEFAULTS = {
        "vocab_size": 30528,
        "hidden_size": 768,
        "num_hidden_layers": 12,
        "num_attention_heads": 12,
        "intermediate_size": 3072,
        "max_position_embeddings": 2048,
        "layer_norm_eps": 1e-12,
    }

    STEM, LAYER_PREFIX, EMBEDDING_NORM = "nomic_bert.", "encoder.layers.{}.", "emb_ln"
    NAMINGS = {
        InputEmbedding: [{}],
        BidirectionalAttention: [PUBLISHED_ATTENTION, RESAVED_ATTENTION],
        Mlp: [PUBLISHED_MLP, RESAVED_MLP],
    }
    FIXED_OPTIONS = {
        "hidden_act": EncoderFamily.FIXED_OPTIONS["hidden_act"],
        "activation_function": (("swiglu",), "The activation must be swiglu."),
        "causal": ((False,), "Baton runs this family only as an encoder."),
        "moe_every_n_layers": ((0,), "Baton has no encoder with experts."),
        "rotary_emb_fraction": ((1,), "Rope must cover the whole head."),
        "rotary_emb_interleaved": ((False,), "Rope must pair the two halves of a head."),
        "rotary_emb_scale_base": ((), "Rope must not decay with distance."),
        **dict.fromkeys(
            ("prenorm", "parallel_block", "use_rms_norm"), ((False,), "A LayerNorm must follow each block.")
        ),
        **dict.fromkeys(
            ("qkv_proj_bias", "mlp_fc1_bias", "mlp_fc2_bias"), ((False,), "Projections must have no bias.")
        ),
    }

    hidden_size: Count = _either("n_embd", "hidden_size")
    intermediate_size: Count = _either("n_inner", "intermediate_size")
    num_hidden_layers: BoundedCount = _either("n_layer", "num_hidden_layers")
    num_attention_heads: Count = _either("n_head", "num_attention_heads")
    layer_norm_eps: Positive = _either("layer_norm_epsilon", "layer_norm_eps")
    n_positions: Count | None = None
    max_trained_positions: Count | None = None
    rotary_emb_base: Any = 1000.0
    rotary_scaling_factor: Positive | None = None

    @property
    def longest(self) -> int:
        """A dynamic rope is the plain one up to the trained length, and Baton goes no further with it."""
        if self.rotary_scaling_factor or self.rope_fields().rope_type == "dynamic":
            return self.max_trained_positions or self.max_position_embeddings
        return self.n_positions or self.max_position_embeddings

    @cached_property
    def rope_and_context(self) -> tuple[Rope, int]:
        given = {"rope_theta": self.rope_theta or self.rotary_emb_base}
        fields = self.rope_fields(given | self.rope_parameters | self.rope_scaling)
        if fields.rope_type == "dynamic":
            fields = fields.model_copy(update={"rope_type": "default"})
        return read_rope(fields, self.longest, rope_width(self.head_size))

    def input_embedding(self) -> InputEmbedding:
        return InputEmbedding(self.hidden_size, types=self.type_vocab_size)

    def mixer(self, layer: int) -> Body:
        return self.bidirectional(self.rope_and_context[0])

    def usual_name(self, name: str) -> str:
        name = super().usual_name(name).removeprefix("bert.")
        return re.sub(r"^layers\.", "encoder.layers.", name).replace("embeddings.LayerNorm", "emb_ln")
