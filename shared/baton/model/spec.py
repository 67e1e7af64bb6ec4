"""A model as data: an embedding, layers of blocks, a final norm and an output head."""

import math
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from types import UnionType

from baton.model.blocks import (
    Attention,
    Block,
    Body,
    Experts,
    LatentAttention,
    LayerEmbedding,
    Mlp,
    PagedState,
    RecurrentState,
    RmsNorm,
    Weight,
)
from baton.model.quants import (
    K_QUANTS,
    TOP_GRADE,
    Coding,
    GradeClaim,
    Place,
    StorageShares,
    graded_bytes,
    head_quant,
    matrix_bytes,
    share_grades,
)

PAGE_TOKENS = 16

Layer = tuple[Block[Body], ...]  # a pipeline is cut into stages between layers
Storage = Mapping[Place, StorageShares]

# By role, what the same relative error adds to the KL. Any other role has 5.
WORTH = {"value": 16, "kv_down": 16, "kv_up": 16, "down": 10, "up": 8, "gate": 7}


@dataclass(frozen=True)
class WeightBytes:
    """What a model's weights take in memory, at one precision."""

    layers: tuple[int, ...]
    active: tuple[int, ...]  # what one row reads of each layer: the chosen experts, and a row of a table
    mapped: tuple[int, ...]  # each layer's experts and tables, which the native back end maps from disk
    tables: tuple[int, ...]  # the tables among those
    embedding: int
    head: int
    widened: "WeightBytes | None" = None  # on the native back end, if it holds some FP8 weights in float32

    def on(self, *, native: bool) -> "WeightBytes":
        return self.widened if native and self.widened else self

    def unmapped(self) -> "WeightBytes":
        """For workers that keep no packed weights on disk, and so hold all in memory."""
        none = (0,) * len(self.layers)
        return replace(self, mapped=none, tables=none, widened=self.widened and self.widened.unmapped())

    @property
    def total(self) -> int:
        """The stages hold the embedding and the sampler the head, so a tied head counts twice."""
        return sum(self.layers) + self.embedding + self.head

    @property
    def experts(self) -> int:
        return sum(self.on(native=True).mapped) - sum(self.tables)

    def resident(self, *, native: bool, paged: bool) -> tuple[int, ...]:
        """What each layer needs in memory. Natively that is no table, and if `paged` one row's experts."""
        if not native:
            return self.layers
        held = self.on(native=True)
        if paged:
            return held.active
        return tuple(whole - table for whole, table in zip(held.layers, held.tables, strict=True))


@dataclass(frozen=True)
class ModelSpec:
    architecture: str
    hidden: int
    vocab: int
    context: int
    layers: tuple[Layer, ...]
    final_norm: RmsNorm
    tied_head: bool = False
    embedding_gain: float = 1.0
    logit_gain: float = 1.0
    stored_bytes: int = 2  # of one unrounded weight, by the config's word
    logit_cap: float = 0.0  # logits become cap * tanh(logit / cap); 0 is no cap
    coding: Coding | None = None  # of a checkpoint that is stored quantised

    @cached_property
    def window(self) -> int:
        """The widest window of any layer, or 0 if none slides."""
        return max((state.window for layer in self.layers for state in states_of(layer)), default=0)

    @cached_property
    def recurrent(self) -> bool:
        """Whether any layer keeps its state in slots."""
        return any(map(recurrent_states_of, self.layers))

    @cached_property
    def cuts(self) -> tuple[int, ...]:
        """The layers at which a stage may begin: 0, and any that parts no layer from its lender."""
        bound = {
            inner
            for index, layer in enumerate(self.layers)
            for block in layer
            if (lender := block.body.lender()) is not None
            for inner in range(lender + 1, index + 1)
        }
        return tuple(index for index in range(len(self.layers)) if index not in bound)

    @cached_property
    def carried(self) -> int:
        """The floats that one stage hands the next for a row.

        That is the residual. Where layers have embeddings of their own, the residual as it entered the first
        layer follows it, and then the token's id.
        """
        embeds = any(isinstance(block.body, LayerEmbedding) for layer in self.layers for block in layer)
        return 2 * self.hidden + 1 if embeds else self.hidden

    def grades(self, quant: str) -> dict[Place, int]:
        """Under a K-quant, the grade of each projection and of each table. Experts share theirs by role."""
        keeps_experts = self.coding is not None and self.coding.kind == "mxfp4"
        grades = share_grades(_claims(self.layers, keeps_experts), K_QUANTS.index(quant))
        tables = (place for place, _, weight in _placed(self.layers) if weight.looked_up)
        return grades | dict.fromkeys(tables, self.table_grade(quant))

    def table_grade(self, quant: str) -> int:
        """Of the embeddings, under a K-quant. A tied one is the head's matrix."""
        return TOP_GRADE if self.tied_head else K_QUANTS.index(quant)

    def weight_bytes(self, quant: str = "none", storage: Storage | None = None) -> WeightBytes:
        """`Checkpoint.weight_bytes` gives the `storage`. Without it, all that may be coded counts so."""
        compact = self._weight_bytes(quant, storage or {}, native=False)
        if not storage or quant != "none":  # so nothing is widened
            return compact
        native = self._weight_bytes(quant, storage, native=True)
        return compact if native == compact else replace(compact, widened=native)

    def _weight_bytes(self, quant: str, storage: Storage, native: bool) -> WeightBytes:
        grades = self.grades(quant) if quant in K_QUANTS else {}

        def size(place: Place, body: Body, weight: Weight) -> float:
            shares = storage.get(place)
            if place in grades:
                uncoded = graded_bytes(
                    rounded_shapes(body, place[2], weight), grades[place], self.stored_bytes
                )
            elif weight.rounded:
                uncoded = matrix_bytes(weight.shape, quant, self.stored_bytes)
            else:
                uncoded = math.prod(weight.shape) * self.stored_bytes
            if not weight.rounded:
                return uncoded
            if not self.coding or not (kept := self.coding.kept_bytes(weight.shape, quant)):
                return uncoded
            # Only experts are ever MXFP4.
            coded, plain, wide = shares or StorageShares(self.coding.kind == "fp8" or weight.experts > 0)
            if not (shares and native):
                plain, wide = 1 - coded, 0
            return (1 - plain - wide) * kept + plain * uncoded + wide * 4 * math.prod(weight.shape)

        layers = [
            [
                (weight, size((index, position, role), block.body, weight))
                for position, block in enumerate(layer)
                for role, weight in block.weights().items()
            ]
            for index, layer in enumerate(self.layers)
        ]

        def summed(share: Callable[[Weight], float]) -> tuple[int, ...]:
            return tuple(round(sum(whole * share(each) for each, whole in layer)) for layer in layers)

        table = self.vocab, self.hidden
        if quant in K_QUANTS:
            embedding = graded_bytes([table], self.table_grade(quant), self.stored_bytes)
            head = graded_bytes([table], TOP_GRADE, self.stored_bytes)
        else:
            embedding = math.prod(table) * self.stored_bytes
            head = matrix_bytes(table, head_quant(quant), self.stored_bytes)
        return WeightBytes(
            layers=summed(lambda each: each.experts or 1),
            active=summed(lambda each: 1 / each.shape[0] if each.looked_up else each.chosen or 1),
            mapped=summed(lambda each: each.experts or each.looked_up),
            tables=summed(lambda each: each.looked_up),
            embedding=embedding,
            head=head,
        )


def _placed(layers: Sequence[Layer]) -> Iterator[tuple[Place, Body, Weight]]:
    for index, layer in enumerate(layers):
        for position, block in enumerate(layer):
            for role, weight in block.weights().items():
                yield (index, position, role), block.body, weight


def _claims(layers: Sequence[Layer], keeps_experts: bool) -> dict[Place, GradeClaim]:
    def holding(kind: type | UnionType) -> list[int]:
        return [
            index for index, layer in enumerate(layers) if any(isinstance(each.body, kind) for each in layer)
        ]

    values, downs = _favoured(holding(Attention)), _favoured(holding(Mlp | Experts))
    claims = {}
    for place, body, weight in _placed(layers):
        if not weight.rounded:
            continue
        index, role = place[0], place[2].removeprefix("shared.")
        worth, funds = WORTH.get(role, 5), isinstance(body, Attention) and role == "value" and index in values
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


def weights_of(blocks: Iterable[Block[Body]]) -> list[Weight]:
    return [weight for block in blocks for weight in block.weights().values()]


def states_of(blocks: Iterable[Block[Body]]) -> list[PagedState]:
    return [state for block in blocks if (state := block.body.state())]


def recurrent_states_of(blocks: Iterable[Block[Body]]) -> list[RecurrentState]:
    return [state for block in blocks if (state := block.body.recurrent_state())]
