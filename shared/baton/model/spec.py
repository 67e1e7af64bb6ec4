"""A model as data: an embedding, layers of blocks, a final norm, and an output head or a pooling."""

import math
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property

from baton.model.blocks import (
    Block,
    Body,
    LayerEmbedding,
    PagedState,
    RecurrentState,
    RmsNorm,
    Weight,
)
from baton.model.encoder import BidirectionalAttention, InputEmbedding, Pooling
from baton.model.grades import layer_grades, rounded_shapes
from baton.model.quants import (
    K_QUANTS,
    TOP_GRADE,
    Coding,
    Place,
    StorageShares,
    graded_bytes,
    head_quant,
    matrix_bytes,
)

PAGE_TOKENS = 16

Layer = tuple[Block[Body], ...]  # a pipeline is cut into stages between layers
Storage = Mapping[Place, StorageShares]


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

    @classmethod
    def of(cls, layers: Sequence[Sequence[tuple[Weight, float]]], embedding: int, head: int) -> "WeightBytes":
        """From each layer's weights, with the bytes of one copy of each."""

        def summed(share: Callable[[Weight], float]) -> tuple[int, ...]:
            return tuple(round(sum(whole * share(each) for each, whole in layer)) for layer in layers)

        return cls(
            layers=summed(lambda each: each.experts or 1),
            active=summed(lambda each: 1 / each.shape[0] if each.looked_up else each.chosen or 1),
            mapped=summed(lambda each: each.experts or each.looked_up),
            tables=summed(lambda each: each.looked_up),
            embedding=embedding,
            head=head,
        )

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
class TileRules:
    """How the layers treat the rows of an image's tile. By default they are like any other rows.

    None of it changes text alone, so it is in the tower's fingerprint rather than the model's.
    """

    # Interleaved M-RoPE: how many of a rope's pairs turn by time, by a tile's rows and by its columns. They
    # take turns from the first pair on, and time has any that are left over.
    rope_sections: tuple[int, int, int] | None = None
    whole: bool = False  # in sliding layers a row also sees the later rows of its tile
    table_token: int = 0  # whose entry those rows take in the layers' own embeddings

    def rope_axes(self, pairs: int) -> list[int]:
        """For each pair of a rope: 0 for time, 1 for rows and 2 for columns."""
        sections = self.rope_sections or (pairs, 0, 0)
        return [pair % 3 if pair // 3 < sections[pair % 3] else 0 for pair in range(pairs)]


@dataclass(frozen=True)
class ModelSpec:
    architecture: str
    hidden: int
    vocab: int
    context: int
    layers: tuple[Layer, ...]
    final_norm: RmsNorm | None
    tied_head: bool = False
    embedding_gain: float = 1.0
    logit_gain: float = 1.0
    stored_bytes: int = 2  # of one unrounded weight, by the config's word
    logit_cap: float = 0.0  # logits become cap * tanh(logit / cap); 0 is no cap
    coding: Coding | None = None  # of a checkpoint that is stored quantised
    pooling: Pooling | None = None  # in place of the output head, in a model that embeds or scores
    tile_rules: TileRules = field(default=TileRules(), compare=False)

    def pooled(self, pooling: Pooling) -> "ModelSpec":
        return replace(self, pooling=pooling, context=pooling.max_tokens, tied_head=False)

    @cached_property
    def causal(self) -> bool:
        """Otherwise a row sees later ones too. A sequence then runs whole in one step, with no KV cache."""
        bodies = (block.body for layer in self.layers for block in layer)
        return not any(isinstance(body, BidirectionalAttention) for body in bodies)

    @cached_property
    def input_embedding(self) -> InputEmbedding | None:
        return body if isinstance(body := self.layers[0][0].body, InputEmbedding) else None

    @cached_property
    def window(self) -> int:
        """The widest window of any layer, or 0 if none slides."""
        return max((state.window for layer in self.layers for state in states_of(layer)), default=0)

    @cached_property
    def whole_tiles(self) -> bool:
        """Whether a row sees later rows of its tile. A span may then start inside one, but not end there."""
        return self.tile_rules.whole and self.window > 0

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
        """Under a K-quant, the grade of each projection and of each table."""
        keeps_experts = self.coding is not None and self.coding.kind == "mxfp4"
        return layer_grades(self.layers, K_QUANTS.index(quant), self.table_grade(quant), keeps_experts)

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

        table = self.vocab, self.hidden
        if quant in K_QUANTS:
            embedding = graded_bytes([table], self.table_grade(quant), self.stored_bytes)
            head = graded_bytes([table], TOP_GRADE, self.stored_bytes)
        else:
            embedding = math.prod(table) * self.stored_bytes
            head = matrix_bytes(table, head_quant(quant), self.stored_bytes)
        if self.pooling:
            head = sum(each.inputs * each.outputs for each in self.pooling.dense) * self.stored_bytes
        return WeightBytes.of(layers, embedding, head)


def weights_of(blocks: Iterable[Block[Body]]) -> list[Weight]:
    return [weight for block in blocks for weight in block.weights().values()]


def states_of(blocks: Iterable[Block[Body]]) -> list[PagedState]:
    return [state for block in blocks if (state := block.body.state())]


def recurrent_states_of(blocks: Iterable[Block[Body]]) -> list[RecurrentState]:
    return [state for block in blocks if (state := block.body.recurrent_state())]
