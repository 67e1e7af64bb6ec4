"""What a fingerprint hashes of a model's description. Receipts and packed weights depend on every byte of it.

It is the description's fields by name, less those at their defaults, so a new field with a default changes no
fingerprint. Eight architectures have a flat form instead, which is fixed: a new option for one of them must
be added to that form wherever it is not at its default.
"""

import math
from dataclasses import fields, is_dataclass, replace
from typing import Any

from baton.model.blocks import Attention, Experts
from baton.model.config.family import Family
from baton.model.spec import ModelSpec

FLAT = ("llama", "mistral", "mixtral", "qwen2", "qwen3", "qwen3_moe", "granite", "granitemoe")
FLAT_DEFAULTS = {
    "experts_chosen": 0,
    "renormalise": True,
    "embedding_gain": 1,
    "residual_gain": 1,
    "logit_gain": 1,
}
FLAT_BIASES = {
    "query": "q",
    "key": "k",
    "value": "v",
    "output": "o",
    "gate": "gate",
    "up": "up",
    "down": "down",
}


def identity(family: Family, spec: ModelSpec) -> list[Any]:
    """As JSON. The shards' digests say how the weights are stored, so the config's word is left out.

    They do not say which weights share a scale.
    """
    described = _flat(family, spec) if family.TYPE in FLAT else [named_identity(spec)]
    if spec.pooling and family.TYPE in FLAT:
        described.append(by_name(spec.pooling))
    return [*described, {"tile": spec.coding.tile}] if spec.coding and spec.coding.tile else described


def named_identity(spec: ModelSpec) -> Any:
    return by_name(replace(spec, stored_bytes=2, coding=None))


def by_name(value: Any) -> Any:
    if isinstance(value, tuple):
        return list(map(by_name, value))
    if value == math.inf:  # which JSON lacks
        return "infinity"
    if not is_dataclass(value):
        return value
    given = [(each, getattr(value, each.name)) for each in fields(value) if each.compare]
    named = {each.name: by_name(item) for each, item in given if item != each.default}
    return {type(value).__name__: named}


def _flat(family: Family, spec: ModelSpec) -> list[Any]:
    blocks = [block for layer in spec.layers for block in layer]
    attentions = [block.body for block in blocks if isinstance(block.body, Attention)]
    attention, rope = attentions[0], attentions[0].rope
    shape = {
        "architecture": spec.architecture,
        "layers": len(spec.layers),
        "hidden": spec.hidden,
        "heads": attention.heads,
        "kv_heads": attention.kv_heads,
        "head_dim": attention.head_dim,
        "ffn": family.intermediate_size,  # even where no block has that width
        "vocab": spec.vocab,
        "context": spec.context,
        "norm_eps": spec.final_norm and spec.final_norm.eps,
        "rope": rope and {"frequencies": rope.frequencies, "magnitude": rope.magnitude},
        "attention_scale": attention.scale,
        "windows": [each.window for each in attentions],
        "tied_head": spec.tied_head,
        "experts_chosen": max(
            block.body.chosen if isinstance(block.body, Experts) else 0 for block in blocks
        ),
        "renormalise": dict(family)["norm_topk_prob"] if family.TYPE == "qwen3_moe" else True,
        "embedding_gain": spec.embedding_gain,
        "residual_gain": blocks[0].gain,
        "logit_gain": spec.logit_gain,
    }
    roles = {role for block in blocks for role in block.weights()}
    biased = sorted(f"{name}_proj" for role, name in FLAT_BIASES.items() if f"{role}.bias" in roles)
    return [{key: value for key, value in shape.items() if value != FLAT_DEFAULTS.get(key)}, biased]
