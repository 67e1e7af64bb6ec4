"""A K-quant's mix: which matrices get more bits, within the bytes that llama.cpp's mix of that name takes.

Packed files and receipts depend on every rule and constant here, so another mix needs another `--quant`.
"""

from collections.abc import Iterator, Mapping, Sequence
from types import UnionType
from typing import NamedTuple

from baton.model.blocks import Attention, Block, Body, Experts, LatentAttention, Mlp, Weight
from baton.model.encoder import BidirectionalAttention
from baton.model.quants import TOP_GRADE, Place, graded_bytes, k_type

Layers = Sequence[Sequence[Block[Body]]]
WITH_VALUES = Attention | BidirectionalAttention

# By role, what the same relative error adds to the KL. Any other role has 5.
WORTH = {"value": 16, "kv_down": 16, "kv_up": 16, "down": 10, "up": 8, "gate": 7}


def layer_grades(layers: Layers, lowest: int, table: int, keeps_experts: bool) -> dict[Place, int]:
    """The grade of each projection and of each table. Experts share theirs by role."""
    tables = (place for place, _, weight in _placed(layers) if weight.looked_up)
    return _share_grades(_claims(layers, keeps_experts), lowest) | dict.fromkeys(tables, table)


class GradeClaim(NamedTuple):
    """A matrix's claim to more bits, or that of one matrix of each of a layer's experts."""

    shapes: tuple[tuple[int, ...], ...]  # in which it is rounded
    held: int  # copies
    read: int  # copies that one row reads
    worth: int  # what its error costs the model, against that of others
    funds: bool  # llama.cpp's mix gives it the top grade, so those bytes are there to spend

    def cost(self, low: int, high: int) -> int:
        return graded_bytes(self.shapes, high, 0) - graded_bytes(self.shapes, low, 0)

    def loss(self, grade: int) -> int:
        return self.worth * max(each.loss if (each := k_type(n, grade)) else 0 for _, n in self.shapes)


def _share_grades(claims: Mapping[Place, GradeClaim], lowest: int) -> dict[Place, int]:
    """Raises first the matrices that gain the most for each byte that a row reads.

    Neither the bytes that are held nor those that are read grow by more than the claims fund.
    """
    held = sum(claim.held * claim.cost(lowest, TOP_GRADE) for claim in claims.values() if claim.funds)
    read = sum(claim.read * claim.cost(lowest, TOP_GRADE) for claim in claims.values() if claim.funds)
    steps = [
        ((claim.loss(grade + 1) - claim.loss(grade)) / (claim.read * size), place, grade, size)
        for place, claim in claims.items()
        for grade in range(lowest, TOP_GRADE)
        if (size := claim.cost(grade, grade + 1))
    ]
    grades = dict.fromkeys(claims, lowest)
    for _, place, grade, size in sorted(steps):
        claim = claims[place]
        if grades[place] == grade and claim.held * size <= held and claim.read * size <= read:
            grades[place] += 1
            held, read = held - claim.held * size, read - claim.read * size
    return grades


def _placed(layers: Layers) -> Iterator[tuple[Place, Body, Weight]]:
    for index, layer in enumerate(layers):
        for position, block in enumerate(layer):
            for role, weight in block.weights().items():
                yield (index, position, role), block.body, weight


def _claims(layers: Layers, keeps_experts: bool) -> dict[Place, GradeClaim]:
    def holding(kind: type | UnionType) -> list[int]:
        return [
            index for index, layer in enumerate(layers) if any(isinstance(each.body, kind) for each in layer)
        ]

    values, downs = _favoured(holding(WITH_VALUES)), _favoured(holding(Mlp | Experts))
    claims = {}
    for place, body, weight in _placed(layers):
        if not weight.rounded:
            continue
        index, role = place[0], place[2].removeprefix("shared.")
        worth, funds = (
            WORTH.get(role, 5),
            isinstance(body, WITH_VALUES) and role == "value" and index in values,
        )
        if isinstance(body, Mlp | Experts):
            funds = role == "down" and index in downs
            # The first layers write a few huge activations, and the last take them back.
            if 12 * (len(layers) - 1 - index) < len(layers):
                worth *= 4
            elif role == "down" and 8 * index < len(layers):
                worth *= 2
        shapes = () if keeps_experts and weight.experts else rounded_shapes(body, role, weight)
        claims[place] = GradeClaim(shapes, weight.experts or 1, weight.chosen or 1, worth, funds)
    return claims


def _favoured(layers: Sequence[int]) -> set[int]:
    """Those to which llama.cpp's mixes give more bits: an eighth at each end, and every third between."""
    early, late = len(layers) // 8, len(layers) * 7 // 8
    return {*layers[:early], *layers[early + 2 : late : 3], *layers[late:]}


def rounded_shapes(body: Body, role: str, weight: Weight) -> tuple[tuple[int, ...], ...]:
    """Blocks lie along a product's sum, which for latent attention's key rows runs over a head's channels."""
    if isinstance(body, LatentAttention) and role == "kv_up":
        return (body.heads * body.kv_rank, body.key_dim), (body.heads * body.value_dim, body.kv_rank)
    return (weight.shape,)
