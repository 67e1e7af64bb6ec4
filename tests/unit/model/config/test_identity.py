"""Whatever a description says that changes the output must change the fingerprint."""

from dataclasses import fields

from baton.model import blocks, encoder, recurrent
from baton.model.quants import Coding
from baton.model.spec import ModelSpec

REVIEWED = {
    ModelSpec: "architecture hidden vocab context layers final_norm tied_head embedding_gain logit_gain "
    "stored_bytes logit_cap coding pooling tile_rules",
    Coding: "kind tile by_output",
    blocks.Block: "body before gain after scaled sum_norm",
    blocks.LayerNorm: "size eps",
    blocks.RmsNorm: "size eps offset",
    blocks.Rope: "frequencies magnitude interleaved",
    blocks.QueryGrowth: "beta period",
    blocks.Attention: "hidden heads kv_heads head_dim scale rope window head_norm biased value_norm "
    "value_from_key sinks growth kv_layer gate",
    blocks.Indexer: "heads head_dim chosen rope eps",
    blocks.LatentAttention: "hidden heads kv_rank query_rank rope_dim key_dim value_dim window scale rope "
    "eps indexer indexer_layer",
    blocks.Mlp: "hidden width biased activation limit",
    blocks.SigmoidRouting: "groups kept_groups biased eps",
    blocks.Experts: "expert count chosen renormalise sigmoid router_bias router_gain routed_gain "
    "expert_gains shared branch_norm shared_gate outer",
    blocks.LayerEmbedding: "hidden width vocab layer eps",
    encoder.InputEmbedding: "hidden positions types padding_token",
    encoder.BidirectionalAttention: "hidden heads kv_heads head_dim scale rope radius head_norm biased",
    encoder.Dense: "inputs outputs biased activation",
    encoder.Pooling: "kind modes max_tokens dense normalises include_prompt lower_case prompts "
    "default_prompt default_dimensions always_unit",
    recurrent.ShortConv: "hidden taps biased",
    recurrent.GatedDeltaNet: "hidden key_heads value_heads key_dim value_dim taps norm tiled",
    recurrent.Mamba2: "hidden key_heads value_heads key_dim value_dim taps norm biased step_limits",
}


def test_each_field_of_a_description_has_been_reviewed():
    """Before you list a new field, see that every back end honours it or refuses it, and that the flat form
    in `identity.py` holds it if one of those families can set it. A field that is listed keeps its name."""
    assert {kind: " ".join(each.name for each in fields(kind)) for kind in REVIEWED} == REVIEWED
