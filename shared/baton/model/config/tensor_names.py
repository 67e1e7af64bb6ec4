"""Where a safetensors checkpoint keeps each weight of a block.

A naming maps a tensor's name within its layer to the role that it holds. A tensor with several roles holds
their rows one after another. For experts, `{}` in a name is the expert's number, and a name without it is one
tensor that stacks them all. Roles that a block does not declare, such as an absent bias, are passed over.
"""

import math
from collections.abc import Callable, Collection, Mapping, Sequence
from itertools import accumulate

from baton.model.blocks import Attention, Block, Body
from baton.model.recurrent import GatedDeltaNet
from baton.model.tensor_views import Joined, Transposed, every_other
from baton.model.weights import BlockTensors, Tensor

Naming = Mapping[str, str]
Take = Callable[[str, tuple[int, ...]], Tensor]  # the tensor of this name, which must have this shape


class Alternating(str):
    """Two roles, whose rows take turns."""


class ByHead(str):
    """Roles whose rows lie head by head: the first head's of each role, then the second's, and so on."""


class ByInputs(str):
    """A role whose matrix is stored [inputs, outputs]."""


class AlternatingByInputs(Alternating, ByInputs):
    """Two roles, whose columns take turns."""


def projections(**roles: str) -> dict[str, str]:
    return {f"{name}.weight": role for role, name in roles.items()} | {
        f"{name}.bias": f"{role}.bias" for role, name in roles.items()
    }


ATTENTION = {
    "input_layernorm.weight": "norm",
    **projections(query="self_attn.q_proj", key="self_attn.k_proj", value="self_attn.v_proj"),
    **projections(output="self_attn.o_proj"),
    "self_attn.q_norm.weight": "query_norm",
    "self_attn.k_norm.weight": "key_norm",
}
MLP_NORM = {"post_attention_layernorm.weight": "norm"}
MLP = MLP_NORM | projections(gate="mlp.gate_proj", up="mlp.up_proj", down="mlp.down_proj")
SEPARATE_EXPERTS = MLP_NORM | {
    "mlp.gate.weight": "router",
    "mlp.experts.{}.gate_proj.weight": "gate",
    "mlp.experts.{}.up_proj.weight": "up",
    "mlp.experts.{}.down_proj.weight": "down",
}
# What transformers saves with save_original_format=False.
STACKED_EXPERTS = MLP_NORM | {
    "mlp.gate.weight": "router",
    "mlp.experts.gate_up_proj": "gate up",
    "mlp.experts.down_proj": "down",
}


def best_naming(namings: Sequence[Naming], is_stored: Callable[[str], bool]) -> Naming:
    """The one with the most names that are stored, or of equals the first."""
    return max(namings, key=lambda each: sum(is_stored(name.format(0)) for name in each))


def find_tensors(
    block: Block[Body],
    namings: Sequence[Naming],
    stored: Collection[str],
    take: Take,
    outer: Mapping[str, Tensor] | None = None,
) -> BlockTensors:
    """By the naming that best fits the `stored` names. `outer` are found already."""
    naming = best_naming(namings, stored.__contains__)
    weights, tensors = block.weights(), dict(outer or {})
    if unnamed := weights.keys() - tensors.keys() - set(" ".join(naming.values()).split()):
        raise LookupError(f"the family's naming has no tensor for {', '.join(sorted(unnamed))}")
    for name, listed in naming.items():
        if not (roles := [role for role in listed.split() if role in weights]):
            continue
        experts, shapes = weights[roles[0]].experts, [weights[role].shape for role in roles]
        shape = (sum(each[0] for each in shapes), *shapes[0][1:])
        if isinstance(listed, ByInputs):
            shape = shape[::-1]
        stacked = take(name, (experts, *shape)) if experts and "{}" not in name else None
        for expert in range(experts or 1):
            whole = (
                stacked.part(expert * math.prod(shape), shape)
                if stacked
                else take(name.format(expert), shape)
            )
            for role, part in zip(roles, _parts(whole, listed, shapes, block.body), strict=True):
                tensors[f"{expert}.{role}" if experts else role] = part
    return BlockTensors(block, tensors)


def _parts(whole: Tensor, listed: str, shapes: Sequence[tuple[int, ...]], body: Body) -> list[Tensor]:
    if isinstance(listed, ByInputs):
        whole = Transposed.of(whole)
    if isinstance(listed, Alternating):
        return [every_other(whole, 0), every_other(whole, 1)]
    if isinstance(listed, ByHead):
        assert isinstance(body, Attention | GatedDeltaNet)
        heads = body.heads if isinstance(body, Attention) else body.key_heads
        pieces = _one_after_another(whole, [(each[0] // heads, *each[1:]) for each in shapes] * heads)
        return [Joined.of(pieces[role :: len(shapes)]) for role in range(len(shapes))]
    return _one_after_another(whole, shapes)


def _one_after_another(whole: Tensor, shapes: Sequence[tuple[int, ...]]) -> list[Tensor]:
    starts = accumulate(map(math.prod, shapes), initial=0)
    return [whole.part(start, shape) for shape, start in zip(shapes, starts, strict=False)]
