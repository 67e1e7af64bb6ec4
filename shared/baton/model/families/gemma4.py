"""Gemma 4: wider heads in its full layers, and by size per-layer embeddings, shared KV or experts."""

from dataclasses import replace
from functools import cached_property
from typing import Annotated, Any

from pydantic import Field

from baton.model.blocks import Attention, Block, Body, Experts, LayerEmbedding, Mlp, Rope
from baton.model.config.family import MOST, Multimodal, rope_width
from baton.model.config.rope import FULL, SLIDING, USUAL_KINDS, attention_scale, read_rope
from baton.model.config.tensor_names import Take
from baton.model.families.gemma3 import GEMMA_ATTENTION, GEMMA_MLP, GEMMA_NORMS, Gemma
from baton.model.fields import BadField, Count, JsonFields, Whole
from baton.model.spec import Layer, TileRules
from baton.model.weights import Tensor

SCALAR = {"layer_scalar": "residual_scale"}
BESIDE_EXPERTS = {
    **GEMMA_NORMS,
    **SCALAR,
    **{f"mlp.{role}_proj.weight": f"shared.{role}" for role in ("gate", "up", "down")},
    "router.scale": "router_norm",
    "router.proj.weight": "router",
    "router.per_expert_scale": "expert_gains",
    "pre_feedforward_layernorm_2.weight": "routed_norm",
    "post_feedforward_layernorm_1.weight": "shared_after",
    "post_feedforward_layernorm_2.weight": "routed_after",
}
STACKED = {"experts.gate_up_proj": "gate up", "experts.down_proj": "down"}
SEPARATE = {f"experts.{{}}.{role}_proj.weight": role for role in ("gate", "up", "down")}
PER_LAYER = SCALAR | {
    "per_layer_input_gate.weight": "gate",
    "per_layer_projection.weight": "down",
    "post_per_layer_input_norm.weight": "after_norm",
}
USUAL_ROPES: dict[str, dict[str, Any]] = {
    SLIDING: {"rope_theta": 10000.0},
    FULL: {"rope_type": "proportional", "partial_rotary_factor": 0.25, "rope_theta": 1e6},
}


class LayerOverrides(JsonFields):
    head_dim: Count | None = None
    num_key_value_heads: Count | None = None


class Gemma4(Gemma):
    TYPE, ARCHITECTURE = "gemma4_text", "Gemma4ForCausalLM"
    DEFAULTS = Gemma.DEFAULTS | {
        "vocab_size": 262144,
        "num_hidden_layers": 30,
        "sliding_window": 512,
        "hidden_size_per_layer_input": 256,
    }
    NAMINGS = {
        Attention: [GEMMA_ATTENTION],
        Mlp: [GEMMA_MLP | SCALAR],
        Experts: [BESIDE_EXPERTS | STACKED, BESIDE_EXPERTS | SEPARATE],
        LayerEmbedding: [PER_LAYER],
    }
    FIXED_OPTIONS = Gemma.FIXED_OPTIONS | {
        "use_bidirectional_attention": ((False, "vision"), "Attention over text must be causal."),
        "rope_scaling": (({},), "Give each kind of layer its scaling in rope_parameters."),
    }

    global_head_dim: Count = 512
    num_global_key_value_heads: Count | None = None
    per_layer_config: dict[str, LayerOverrides] | None = None  # where given, it replaces those two
    attention_k_eq_v: bool = False
    num_kv_shared_layers: Whole = 0
    use_double_wide_mlp: bool = False
    hidden_size_per_layer_input: Whole = 0
    vocab_size_per_layer_input: Count = 262144
    enable_moe_block: bool = False
    num_experts: Annotated[Whole, Field(le=MOST)] | None = None
    top_k_experts: Whole | None = None
    moe_intermediate_size: Whole | None = None
    use_bidirectional_attention: Any = None
    pad_token_id: Any = 0

    def tile_rules(self) -> TileRules:
        token = self.pad_token_id if self.hidden_size_per_layer_input else 0
        if type(token) is not int or not 0 <= token < self.vocab_size:
            raise BadField.wrong("pad_token_id", token, f"a token below vocab_size ({self.vocab_size})")
        return TileRules(whole=self.use_bidirectional_attention == "vision", table_token=token)

    def layer(self, layer: int) -> Layer:
        blocks = list(super().layer(layer))
        if width := self.hidden_size_per_layer_input:
            if (vocab := self.vocab_size_per_layer_input) < self.vocab_size:
                expected = f"at least vocab_size ({self.vocab_size})"
                raise BadField.wrong("vocab_size_per_layer_input", vocab, expected)
            own = LayerEmbedding(self.hidden_size, width, vocab, layer, self.rms_norm_eps)
            blocks.append(Block(own, None, after=self.norm))
        return (*blocks[:-1], replace(blocks[-1], scaled=True))

    def attention(self, layer: int) -> Attention:
        kind, (kv_heads, dim), lender = self._kind(layer), self._heads(layer), self._lender(layer)
        if lender is not None and self._heads(lender) != (kv_heads, dim):
            advice = f"Layer {layer} reads the KV of layer {lender}, so their heads must be alike."
            raise BadField.unsupported("per_layer_config", self._heads(layer), advice)
        norm = replace(self.norm, size=dim)
        attention = Attention(
            self.hidden_size,
            self.num_attention_heads,
            kv_heads,
            dim,
            rope=self._ropes[kind, dim][0],
            window=self.window(layer) if kind == SLIDING else 0,
            head_norm=norm,
            value_norm=norm,
            value_from_key=self.attention_k_eq_v and kind == FULL,
            kv_layer=lender,
        )
        return replace(attention, biased=(*attention.projected, "output") if self.attention_bias else ())

    def feed_forward(self, layer: int) -> Body:
        is_wide = self.use_double_wide_mlp and self._lender(layer) is not None
        dense = Mlp(self.hidden_size, self.intermediate_size * (1 + is_wide), activation="gelu")
        if not self.enable_moe_block:
            return dense
        count, chosen, width = self.num_experts, self.top_k_experts, self.moe_intermediate_size
        if not count or not width:
            key = "moe_intermediate_size" if count else "num_experts"
            raise BadField.wrong(key, getattr(self, key), "at least 1 with enable_moe_block")
        if not chosen or chosen > count:
            raise BadField.wrong("top_k_experts", chosen, f"from 1 to the number of experts ({count})")
        return Experts(
            replace(dense, width=width),
            count,
            chosen,
            router_gain=attention_scale(self.hidden_size),
            expert_gains=True,
            shared=dense,
            branch_norm=self.norm,
        )

    def ignored_tensors(self, layer: int) -> tuple[str, ...]:
        unused = () if self._lender(layer) is None else ("self_attn.k_", "self_attn.v_")
        return self.IGNORED_TENSORS + unused

    def outer_tensors(self, body: Body, take: Take) -> dict[str, Tensor]:
        if not isinstance(body, LayerEmbedding):
            return {}
        width, together = body.width, self.num_hidden_layers * body.width
        projections = take("model.per_layer_model_projection.weight", (together, body.hidden))
        return {
            "table": take("model.embed_tokens_per_layer.weight", (body.vocab, together)),
            "projection": projections.rows(body.layer * width, width),
            "input_norm": take("model.per_layer_projection_norm.weight", (width,)),
        }

    @cached_property
    def rope_and_context(self) -> tuple[Rope, int]:
        return self._ropes[FULL, self._heads(self.num_hidden_layers - 1)[1]]

    @cached_property
    def _ropes(self) -> dict[tuple[str, int], tuple[Rope, int]]:
        """By kind of layer and width of head."""
        ropes, kinds = {}, (*USUAL_KINDS, "proportional")
        for kind, dim in {(self._kind(each), self._heads(each)[1]) for each in range(self.num_hidden_layers)}:
            fields = self.rope_fields(self.rope_table(kind) or USUAL_ROPES[kind])
            ropes[kind, dim] = read_rope(fields, self.max_position_embeddings, rope_width(dim), kinds)
        return ropes

    def _kind(self, layer: int) -> str:
        """The last layer is full, whatever the config says."""
        usual = SLIDING if (layer + 1) % 6 else FULL
        kind = usual if self.layer_types is None else self.entry("layer_types", self.layer_types, layer)
        return FULL if layer == self.num_hidden_layers - 1 else kind

    def _heads(self, layer: int) -> tuple[int, int]:
        """How many KV heads, and how wide."""
        own = LayerOverrides()
        if self.per_layer_config is not None:
            own = self._overrides.get(layer, own)
        elif self._kind(layer) == FULL:
            count = self.num_global_key_value_heads if self.attention_k_eq_v else None
            own = LayerOverrides(head_dim=self.global_head_dim, num_key_value_heads=count)
        if self.num_attention_heads % (count := own.num_key_value_heads or self.kv_heads):
            key = "num_global_key_value_heads" if self.per_layer_config is None else "num_key_value_heads"
            raise BadField.wrong(key, count, f"a divisor of num_attention_heads ({self.num_attention_heads})")
        return count, own.head_dim or self.head_size

    @cached_property
    def _overrides(self) -> dict[int, LayerOverrides]:
        given = self.per_layer_config or {}
        for key, own in given.items():
            if not (key.isdecimal() and len(key) < 10 and int(key) < self.num_hidden_layers):
                raise BadField.wrong("a key of per_layer_config", key, "the number of a layer")
            for other, value in (own.model_extra or {}).items():
                advice = "A layer may have its own head_dim and num_key_value_heads."
                raise BadField.unsupported(f"per_layer_config.{key}.{other}", value, advice)
        return {int(key): own for key, own in given.items()}

    def _lender(self, layer: int) -> int | None:
        """For a layer that shares KV, the last of its kind that makes its own."""
        if layer < (makers := self.num_hidden_layers - self.num_kv_shared_layers):
            return None
        for each in reversed(range(makers)):
            if self._kind(each) == self._kind(layer):
                return each
        expected = f"small enough to leave a {self._kind(layer)} layer that makes its own KV"
        raise BadField.wrong("num_kv_shared_layers", self.num_kv_shared_layers, expected)


class Gemma4Unified(Gemma4):
    """The 12B's own type, which has neither per-layer embeddings nor experts."""

    TYPE, ARCHITECTURE = "gemma4_unified_text", "Gemma4UnifiedForCausalLM"
    DEFAULTS = Gemma4.DEFAULTS | {
        "max_position_embeddings": 262144,
        "sliding_window": 1024,
        "hidden_size_per_layer_input": 0,
        "use_bidirectional_attention": "vision",
    }
    FIXED_OPTIONS = Gemma4.FIXED_OPTIONS | {
        "hidden_size_per_layer_input": ((0,), "Only gemma4_text has per-layer embeddings."),
        "enable_moe_block": ((False,), "Only gemma4_text has experts."),
    }


GEMMA4 = Multimodal("gemma4", "Gemma4ForConditionalGeneration", (Gemma4.TYPE,))
GEMMA4_UNIFIED = Multimodal("gemma4_unified", "Gemma4UnifiedForConditionalGeneration", (Gemma4Unified.TYPE,))
