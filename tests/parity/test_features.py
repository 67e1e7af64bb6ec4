"""The comparison with transformers notices each special feature: with any one dropped, it fails."""

import copy
import re
import shutil
from dataclasses import fields, is_dataclass, replace

import numpy as np
import pytest
import torch
from safetensors.torch import load_file, save_file

from baton.backends.interface import Runtime
from baton.backends.load import load_head, load_layers
from baton.model.blocks import (
    Attention,
    Block,
    Experts,
    Indexer,
    LatentAttention,
    Mlp,
    RmsNorm,
    Rope,
    SigmoidRouting,
)
from baton.model.checkpoint.reader import open_checkpoint
from baton.model.recurrent import GatedDeltaNet, Mamba2, ShortConv
from baton.model.spec import ModelSpec
from baton.model.weights import BlockTensors
from tests.parity.family_cases import case_checkpoint
from tests.support.checkpoints.configs import FAMILY_OPTIONS, FULL, SLIDING, YARN
from tests.support.reference import PROMPT, WORST, is_close, reference_logprobs, whole_logprobs
from tests.support.tiny import edit_json


def in_spec(kind, where=lambda _: True, **changes):
    """Changes every `kind` within the model's description. A function is given the field's old value."""

    def changed(part):
        if isinstance(part, tuple):
            return tuple(map(changed, part))
        if not is_dataclass(part):
            return part
        values = {field.name: changed(getattr(part, field.name)) for field in fields(part)}
        if isinstance(part, kind) and where(part):
            values |= {name: new(values[name]) if callable(new) else new for name, new in changes.items()}
        return replace(part, **values)

    def with_its_tensors(block, tensors):
        roles = block.weights()
        return BlockTensors(block, {k: v for k, v in tensors.items() if re.sub(r"^\d+\.", "", k) in roles})

    def drop(folder):
        whole = open_checkpoint(folder)
        checkpoint = copy.copy(whole)
        checkpoint.spec = changed(whole.spec)
        checkpoint.layer = lambda index: [
            with_its_tensors(changed(each.block), each.tensors) for each in whole.layer(index)
        ]
        return checkpoint

    return drop


def in_tensors(pattern, change):
    """Changes the stored tensors whose names match. A number fills them."""

    def drop(folder):
        tensors = load_file(folder / "model.safetensors")
        for name in filter(re.compile(pattern).search, list(tensors)):
            old = tensors[name]
            tensors[name] = change(old).contiguous() if callable(change) else old.new_full(old.shape, change)
        save_file(tensors, folder / "changed")  # the old file is still mapped
        (folder / "changed").replace(folder / "model.safetensors")
        return open_checkpoint(folder)

    return drop


def in_config(**changes):
    def drop(folder):
        edit_json(folder / "config.json", **changes)
        return open_checkpoint(folder)

    return drop


def first_everywhere(scales):
    return scales.flatten()[0].expand(scales.shape)


def other_pairs(rope):
    return replace(rope, interleaved=not rope.interleaved)


def without_oldest_tap(taps):
    return taps.index_fill(2, torch.tensor(0), 0)


def other_order(parts, *order):
    """Of a fused matrix's equal parts."""
    return lambda fused: torch.unflatten(fused, 0, (parts, -1))[list(order)].flatten(0, 1)


GEMMA4_ROPES = FAMILY_OPTIONS["gemma4_text"]["rope_parameters"]
FEATURES = {
    "gemma3_text": {
        "norms of 1 + w": in_spec(RmsNorm, offset=0.0),
        "norms after blocks": in_spec(Block, after=None),
        "query and key norms": in_spec(Attention, head_norm=None),
        "the embedding's gain": in_spec(ModelSpec, embedding_gain=1.0),
        "the scores' own scale": in_config(query_pre_attn_scalar=16),
        "gelu": in_spec(Mlp, activation="silu"),
        "windows": in_spec(Attention, window=0),
        "the last position of a window": in_config(sliding_window=23),
        "the sliding layers' own rope": in_config(rope_local_base_freq=10000.0),
        "the full layers' scaled rope": in_config(rope_scaling=None),
    },
    "gemma4-single-wide": {
        "shared KV": in_config(num_kv_shared_layers=0),
        "the value norm": in_spec(Attention, value_norm=None),
        "the layer's scalar": in_spec(Block, scaled=False),
        "the logit cap": in_spec(ModelSpec, logit_cap=0.0),
        "proportional rope": in_config(
            rope_parameters=GEMMA4_ROPES | {FULL: GEMMA4_ROPES[FULL] | {"partial_rotary_factor": 1.0}}
        ),
        "the per-layer table": in_tensors("embed_tokens_per_layer", 0),
        "a layer's own columns of it": in_tensors("embed_tokens_per_layer", lambda table: table.roll(32, 1)),
        "the per-layer projection": in_tensors("per_layer_model_projection", 0),
        "that projection's norm": in_tensors("per_layer_projection_norm", 1),
    },
    "gemma4_text": {
        "the second half of a double-wide MLP": in_tensors(
            r"[45]\.mlp\.up_proj", lambda up: up.index_fill(0, torch.arange(160, 320), 0)
        ),
    },
    "gemma4-experts": {
        "the router's gain": in_spec(Experts, router_gain=1.0),
        "the experts' gains": in_spec(Experts, expert_gains=False),
        "the dense MLP beside them": in_tensors(r"mlp\.down_proj", 0),
        "the router's norm": in_tensors(r"router\.scale", 1),
        "the experts' own norm": in_tensors("pre_feedforward_layernorm_2", 1),
        "the norm after the dense MLP": in_tensors("post_feedforward_layernorm_1", 1),
        "the norm after the experts": in_tensors("post_feedforward_layernorm_2", 1),
    },
    "gpt_oss": {
        "sinks": in_spec(Attention, sinks=False),
        "the clamp": in_spec(Mlp, limit=1e9),
        "the gate's form": in_spec(Mlp, activation="silu"),
        "the experts' biases": in_spec(Mlp, biased=()),
        "the router's bias": in_spec(Experts, router_bias=False),
        "attention's biases": in_spec(Attention, biased=()),
        "windows": in_spec(Attention, window=0),
        "YaRN's magnitude": in_spec(Rope, magnitude=1.0),
        "YaRN's untruncated ramp": in_config(rope_scaling=YARN),
    },
    "gpt_oss-mxfp4": {
        "a scale for each block": in_tensors("_scales", first_everywhere),
        "the order of nibbles": in_tensors("_blocks", lambda codes: codes >> 4 | codes << 4),
    },
    "glm4_moe": {
        "rope on half a head": in_config(partial_rotary_factor=1.0),
        "query and key norms": in_spec(Attention, head_norm=None),
        "attention's biases": in_spec(Attention, biased=()),
    },
    "deepseek_v3": {
        "sigmoids": in_spec(Experts, sigmoid=None),
        "groups": in_spec(SigmoidRouting, groups=1, kept_groups=1),
        "the bias on the choice": in_tensors("e_score_correction_bias", 0),
        "normalised weights": in_spec(Experts, renormalise=False),
        "the routed experts' gain": in_spec(Experts, routed_gain=1.0),
        "the shared expert": in_spec(Experts, shared=None),
        "rope on neighbours": in_spec(LatentAttention, rope=other_pairs),
        "YaRN's scale of the scores": in_spec(LatentAttention, scale=32**-0.5),
        "the latent's norm": in_tensors("kv_a_layernorm", 1),
        "the low-rank query's norm": in_tensors("q_a_layernorm", 1),
    },
    "deepseek_v3-large-eps": {"the low-rank norms' own epsilon": in_spec(LatentAttention, eps=0.5)},
    "deepseek_v32": {
        "the indexer": in_spec(LatentAttention, indexer=None),
        "the last key of its budget": in_spec(Indexer, chosen=lambda chosen: chosen - 1),
        "its rope on halves": in_spec(Indexer, rope=other_pairs),
        "its key's norm": in_tensors(r"k_norm\.weight", 1),
        "that norm's bias": in_tensors(r"k_norm\.bias", 0),
        "its heads' weights": in_tensors("weights_proj", first_everywhere),
    },
    "glm_moe_dsa": {
        "the indexer's rope on neighbours": in_spec(Indexer, rope=other_pairs),
        "shared choices": in_spec(LatentAttention, LatentAttention.lender, indexer=None, indexer_layer=None),
    },
    "phi3": {
        "the long factors": in_config(
            rope_scaling={"type": "longrope"} | dict.fromkeys(("short_factor", "long_factor"), [1.0] * 6)
        ),
        "LongRoPE's magnitude": in_spec(Rope, magnitude=1.0),
        "the unturned channels": in_spec(Rope, frequencies=lambda some: (*some, 0.0, 0.0)),
        "the window": in_spec(Attention, window=0),
    },
    "ministral": {"layers that do not slide": in_config(layer_types=None)},
    "ministral3": {"growing queries": in_spec(Attention, growth=None)},
    "deepseek_v3-fp8-block": {"a scale for each tile": in_tensors("scale_inv", first_everywhere)},
    "glm4_moe-fp8-channel": {"a scale for each row": in_tensors("weight_scale", first_everywhere)},
    "mistral3-fp8-tensor": {"a scale for each matrix": in_tensors(r"[qkv]_proj.weight_scale_inv", 1 / 1024)},
    "qwen3_5_text": {
        "norms of 1 + w": in_spec(RmsNorm, offset=0.0),
        "the heads' norm of w alone": in_spec(GatedDeltaNet, norm=lambda norm: replace(norm, offset=1.0)),
        "that norm's weights": in_tensors(r"linear_attn\.norm", 1),
        "the attention gate": in_spec(Attention, gate=None),
        "query and key norms": in_spec(Attention, head_norm=None),
        "rope on a quarter of a head": in_spec(Rope, frequencies=lambda some: (*some, *[0.0] * 12)),
        "the convolution's oldest tap": in_tensors("conv1d", without_oldest_tap),
        "decay": in_tensors("A_log", -30),
        "the state": in_tensors("A_log", 30),
        "the slowest head's memory": in_tensors("A_log", lambda rates: rates.clamp(min=-3)),
        "a row's own step": in_tensors("in_proj_a", 0),
        "the step's bias": in_tensors("dt_bias", 0),
        "a row's own strength": in_tensors("in_proj_b", 0),
    },
    "qwen3_5_moe_text": {
        "the shared expert": in_tensors(r"shared_expert\.down_proj", 0),
        "its gate": in_spec(Experts, shared_gate=False),
        "normalised weights": in_spec(Experts, renormalise=False),
    },
    "qwen3_next": {
        "projections in the order of key heads": in_tensors("in_proj_qkvz", other_order(2, 1, 0)),
        "strengths before steps": in_tensors("in_proj_ba", other_order(4, 1, 0, 3, 2)),
    },
    "lfm2": {
        "the convolution's oldest tap": in_tensors(r"conv\.conv", without_oldest_tap),
        "the order of taps": in_tensors(r"conv\.conv", lambda taps: taps.flip(2)),
        "the order of the two gates": in_tensors("in_proj", other_order(3, 1, 0, 2)),
        "query and key norms": in_spec(Attention, head_norm=None),
    },
    "lfm2_moe": {
        "the convolution's bias": in_tensors(r"conv\.conv\.bias", 0),
        "its projections' biases": in_spec(ShortConv, biased=("conv",)),
        "sigmoids": in_spec(Experts, sigmoid=None),
        "the bias on the choice": in_spec(SigmoidRouting, biased=False),
        "normalised weights": in_spec(Experts, renormalise=False),
        "the routed experts' gain": in_spec(Experts, routed_gain=1.0),
    },
    "lfm3": {
        "the seventh tap": in_tensors(r"conv\.conv", without_oldest_tap),
        "norms after blocks": in_spec(Block, after=None),
        "the attention gate": in_spec(Attention, gate=None),
        "windows": in_spec(Attention, window=0),
        "the last position of a window": in_config(sliding_window=23),
        "each kind of layer's own rope": in_config(
            rope_parameters=dict.fromkeys((SLIDING, FULL), FAMILY_OPTIONS["lfm3"]["rope_parameters"][FULL])
        ),
    },
    "granitemoehybrid": {
        "attention without rope": in_config(position_embedding_type="rope"),
        "the shared MLP": in_spec(Experts, shared=None),
        "the blocks' gain": in_spec(Block, gain=1.0),
        "the convolution's bias": in_spec(Mamba2, biased=()),
        "its oldest tap": in_tensors(r"conv1d\.weight", without_oldest_tap),
        "decay": in_tensors("A_log", -30),
        "the state": in_tensors("A_log", 30),
        "the step's bias": in_tensors("dt_bias", 0),
        "the skip": in_tensors(r"\.D$", 0),
        "the gated norm's weights": in_tensors(r"mamba\.norm", 1),
    },
    "granite4-dense-rope": {"rope": in_spec(Attention, rope=None)},
    "nemotron_h": {
        "a norm for each group": in_spec(Mamba2, norm=lambda norm: replace(norm, size=2 * norm.size)),
        "groups of experts": in_spec(SigmoidRouting, groups=1, kept_groups=1),
        "the bias on the choice": in_spec(SigmoidRouting, biased=False),
        "the shared expert": in_spec(Experts, shared=None),
        "the sign that ReLU keeps": in_tensors("up_proj", torch.neg),
    },
    "nemotron_h-biases-limits": {
        "the least step": in_spec(Mamba2, step_limits=lambda limits: (0.0, limits[1])),
        "the greatest step": in_spec(Mamba2, step_limits=lambda limits: (limits[0], np.inf)),
        "the Mamba projections' biases": in_spec(Mamba2, biased=("conv",)),
        "the MLPs' biases": in_tensors(r"(up|down)_proj\.bias", 0),
        "the latent experts": in_tensors(r"fc1_latent_proj\.weight", 0),
        "the latent projections' biases": in_tensors(r"latent_proj\.bias", 0),
    },
}


def errors_of(checkpoint, runtime, expected):
    runtime = Runtime(**runtime)
    layers = load_layers(checkpoint, range(len(checkpoint.spec.layers)), runtime)
    return np.abs(whole_logprobs([layers], load_head(checkpoint, runtime), PROMPT) - expected)


@pytest.mark.parametrize("case", FEATURES)
def test_the_check_fails_without_any_one_feature(case, runtime, exact, tmp_path):
    folder = case_checkpoint(tmp_path / "whole", case, **exact)
    expected = reference_logprobs(folder, PROMPT)
    assert is_close(errors_of(open_checkpoint(folder), runtime, expected))
    for number, (feature, drop) in enumerate(FEATURES[case].items()):
        errors = errors_of(drop(shutil.copytree(folder, tmp_path / str(number))), runtime, expected)
        assert not is_close(errors), feature
        # One tipped near-tie would fail the check too, but it would not move so many rows.
        assert (errors.max(1) > WORST).mean() > 0.25, feature
