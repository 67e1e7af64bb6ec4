"""The blocks of a decoder of no known family, judged by its config's keys, for the planner to size."""

from typing import Any

from pydantic import Field

from baton.model.blocks import Attention, Block, Body, LatentAttention, Mlp
from baton.model.config.family import ExpertFields, WindowFields
from baton.model.fields import BadField, Count, JsonFields, Whole
from baton.model.spec import Layer, ModelSpec

# How the keys of recurrent layers begin. Their sizes mean different things in each family.
RECURRENT = ("mamba", "ssm_", "state_size", "hybrid_override", "linear_conv", "linear_attn", "conv_L", "lru_")


class LatentFields(JsonFields):
    kv_lora_rank: Count
    q_lora_rank: Whole = 0
    qk_rope_head_dim: Count
    qk_nope_head_dim: Count
    v_head_dim: Count


class UnservedDecoder(WindowFields, ExpertFields):
    model_type: Any = None
    use_sliding_window: bool | None = None
    max_window_layers: Whole = 0
    kv_lora_rank: Whole = 0
    n_routed_experts: Whole = 0
    moe_intermediate_size: Count | None = None
    n_shared_experts: Whole = 0
    shared_expert_intermediate_size: Whole = 0
    shared_intermediate_size: Whole = 0
    first_k_dense_replace: Whole = 0
    decoder_sparse_step: Count = 1
    mlp_only_layers: list[int] = Field(default_factory=list)

    def spec(self) -> ModelSpec:
        return self.assemble("", 0, [self._layer(index) for index in range(self.num_hidden_layers)])

    def _layer(self, layer: int) -> Layer:
        return tuple(Block(body, self.norm) for body in (self._attention(layer), *self._feed_forward(layer)))

    def _attention(self, layer: int) -> Body:
        window = self.window(layer, usually_slides=layer >= self.max_window_layers)
        hidden, heads = self.hidden_size, self.num_attention_heads
        off_by_default = str(self.model_type).startswith("qwen")
        if self.use_sliding_window is False or (self.use_sliding_window is None and off_by_default):
            window = 0
        if not self.kv_lora_rank:
            return Attention(hidden, heads, self.kv_heads, self.head_size, window=window)
        latent = LatentFields.model_validate(dict(self))
        dims = latent.qk_rope_head_dim, latent.qk_nope_head_dim, latent.v_head_dim
        return LatentAttention(hidden, heads, latent.kv_lora_rank, latent.q_lora_rank, *dims, window)

    def _feed_forward(self, layer: int) -> list[Body]:
        count = self.n_routed_experts or self.num_local_experts or self.num_experts
        if not count and self.num_experts_per_tok:
            raise BadField(
                "it has num_experts_per_tok but none of n_routed_experts, num_local_experts, num_experts."
            )
        dense = layer < self.first_k_dense_replace or layer in self.mlp_only_layers
        if not count or dense or (layer + 1) % self.decoder_sparse_step:
            return [Mlp(self.hidden_size, self.intermediate_size)]
        width = self.moe_intermediate_size or self.intermediate_size
        shared = (
            width * self.n_shared_experts
            + self.shared_expert_intermediate_size
            + self.shared_intermediate_size
        )
        return [self.experts(count, width), *([Mlp(self.hidden_size, shared)] if shared else [])]


def read_unserved(values: dict[str, Any]) -> ModelSpec:
    for key, value in values.items():
        if key.startswith(RECURRENT):
            raise BadField.unsupported(key, value, "The planner does not know these recurrent layers.")
    if values.get("is_encoder_decoder"):
        raise BadField.unsupported("is_encoder_decoder", True, "The planner is for decoders.")
    chosen = {"num_experts_per_tok": values.get("num_experts_per_tok") or values.get("experts_per_token")}
    return UnservedDecoder.model_validate(values | chosen).spec()
