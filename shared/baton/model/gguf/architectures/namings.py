"""Where a GGUF file keeps each weight of a block, after the layer's `blk.N.`.

These are namings as `config/tensor_names.py` defines them, but one lists every name that a role may have,
the usual one first. `stored_naming` narrows it to those of one layer.
"""

from collections.abc import Callable, Collection

from baton.model.blocks import Attention, Body, Experts, LatentAttention, LayerEmbedding, Mlp
from baton.model.config.mamba import INPUTS
from baton.model.config.tensor_names import ByHead, Naming, projections
from baton.model.encoder import BidirectionalAttention, InputEmbedding
from baton.model.recurrent import GatedDeltaNet, Mamba2, ShortConv

EMBEDDING, HEAD = "token_embd.weight", "output.weight"
ROUTER, CHOICE_BIAS = "ffn_gate_inp.weight", "exp_probs_b.bias"
DECAY = "ssm_a"  # holds -exp(decay_log)
KEY_UP, VALUE_UP = "attn_k_b.weight", "attn_v_b.weight"  # kv_up in two, with each head's keys transposed
RESIDUAL_SCALE = "layer_output_scale.weight"
# An attention's three projections may be one tensor, which has their rows one after another.
FUSED_QKV = {f"attn_{part}.{kind}": f"attn_qkv.{kind}" for part in "qkv" for kind in ("weight", "bias")}
MLP_ROLES = ("gate", "up", "down")


def fused(name: str, roles: str) -> dict[str, str]:
    return {f"{name}.weight": roles, f"{name}.bias": " ".join(f"{role}.bias" for role in roles.split())}


MIXER_NORMS = {"attn_norm.weight": "norm", "post_attention_norm.weight": "after_norm"}
AFTER_FEED_FORWARD = {"post_ffw_norm.weight": "after_norm", RESIDUAL_SCALE: "residual_scale"}
HEAD_RECURRENT = MIXER_NORMS | {
    **projections(conv="ssm_conv1d", output="ssm_out"),
    "ssm_dt.bias": "step_bias",
    DECAY: "decay_log",
    "ssm_norm.weight": "output_norm",
}
ATTENTION = (
    MIXER_NORMS
    | projections(query="attn_q", key="attn_k", value="attn_v", gate="attn_gate", output="attn_output")
    | {"attn_q_norm.weight": "query_norm", "attn_k_norm.weight": "key_norm", "attn_sinks.weight": "sinks"}
)
# The norm before an MLP or experts is not here, since each architecture names it.
NAMINGS: dict[type[Body], dict[str, str]] = {
    Attention: ATTENTION,
    BidirectionalAttention: ATTENTION,
    InputEmbedding: {},
    LatentAttention: MIXER_NORMS
    | {
        "attn_q_a.weight": "query_down",
        "attn_q_a_norm.weight": "query_norm",
        "attn_q_b.weight": "query",
        "attn_q.weight": "query",
        "attn_kv_a_mqa.weight": "kv_down",
        "attn_kv_a_norm.weight": "kv_norm",
        "attn_kv_b.weight": "kv_up",
        "attn_output.weight": "output",
        "indexer.attn_q_b.weight": "index_query",
        "indexer.attn_k.weight": "index_key",
        "indexer.k_norm.weight": "index_norm",
        "indexer.k_norm.bias": "index_norm.bias",
        "indexer.proj.weight": "index_weights",
    },
    ShortConv: MIXER_NORMS
    | fused("shortconv.in_proj", "input_gate output_gate input")
    | projections(conv="shortconv.conv", output="shortconv.out_proj"),
    GatedDeltaNet: HEAD_RECURRENT
    | {
        "attn_qkv.weight": "query key value",
        "attn_gate.weight": "gate",
        "attn_qkv_gate.weight": "query key value gate",
        "ssm_in.weight": ByHead("query key value gate"),
        "ssm_beta.weight": "strength",
        "ssm_alpha.weight": "step",
        "ssm_beta_alpha.weight": "strength step",
        "ssm_ba.weight": ByHead("strength step"),
    },
    Mamba2: HEAD_RECURRENT | fused("ssm_in", " ".join(INPUTS)) | {"ssm_d": "skip"},
    Mlp: AFTER_FEED_FORWARD | projections(gate="ffn_gate", up="ffn_up", down="ffn_down"),
    Experts: AFTER_FEED_FORWARD
    | projections(router="ffn_gate_inp", latent_down="ffn_latent_down", latent_up="ffn_latent_up")
    | projections(**{role: f"ffn_{role}_exps" for role in MLP_ROLES})
    | {"ffn_gate_up_exps.weight": "gate up"}
    | {f"ffn_{role}.{{}}.weight": role for role in MLP_ROLES}  # the first Mixtral files
    | {f"ffn_{role}_shexp.weight": f"shared.{role}" for role in MLP_ROLES}
    | {"ffn_gate_inp_shexp.weight": "shared_gate", CHOICE_BIAS: "choice_bias"},
    LayerEmbedding: {
        "inp_gate.weight": "gate",
        "proj.weight": "down",
        "post_norm.weight": "after_norm",
        RESIDUAL_SCALE: "residual_scale",
    },
}
# A `LayerEmbedding`'s roles that all layers keep together, outside any of them.
LAYER_TABLE, LAYER_PROJECTION = "per_layer_token_embd.weight", "per_layer_model_proj.weight"
LAYER_INPUT_NORM = "per_layer_proj_norm.weight"
# An `InputEmbedding`'s are outside the layers too.
TYPE_TABLE = "token_types.weight"
INPUT_NAMES = {"position_embd.weight": "positions", TYPE_TABLE: "types"} | projections(
    sum_norm="token_embd_norm"
)


def stored_naming(naming: Naming, roles: Collection[str], is_stored: Callable[[str], bool]) -> dict[str, str]:
    """One name for each of `roles`: the first that is stored, or else the usual one."""
    chosen, left = {}, set(roles)
    for name in sorted(naming, key=lambda each: not is_stored(each.format(0))):
        if (held := set(naming[name].split()).intersection(roles)) and held <= left:
            chosen[name] = naming[name]
            left -= held
    return chosen
