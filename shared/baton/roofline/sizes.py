"""A model as the planner sees it: sums over what its blocks declare.

Norms and biases are left out. They are under a thousandth of the weights.
"""

import math
from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import chain, pairwise

from baton.model.blocks import Block, Body
from baton.model.errors import ModelError
from baton.model.quants import BF16_SHARE, K_QUANTS, QUANT_BLOCK, QUANT_BLOCK_BYTES, QUANTS
from baton.model.spec import ModelSpec, recurrent_states_of, states_of, weights_of

WEIGHT_BYTES = {"f32": 4.0, "bf16": 2.0, "fp8": 1.0} | {
    name: size / QUANT_BLOCK for name, size in QUANT_BLOCK_BYTES.items()
}


@dataclass(frozen=True)
class Precision:
    """The format of each kind of weight."""

    dense: str
    experts: str
    head: str
    embedding: str  # and any other table
    fp8_bytes: float = WEIGHT_BYTES["fp8"]  # more, where a checkpoint's own scales are kept
    sizes: tuple[tuple[str, float], ...] = ()  # the mean bytes a weight of each format that mixes types

    @classmethod
    def of(cls, name: str) -> "Precision":
        """As `baton serve --quant` rounds: the head keeps 8 bits, and an embedding of its own 16."""
        if name in ("f32", "bf16"):
            return cls(name, name, name, name)
        return cls(name, name, "fp8" if name == "fp8" else "int8", "bf16")

    def bytes(self, weight_format: str) -> float:
        if self.sizes:
            return dict(self.sizes)[weight_format]
        return self.fp8_bytes if weight_format == "fp8" else WEIGHT_BYTES[weight_format]

    def packed(self) -> "Precision":
        """With the sizes that the native back end reads, which is less for bf16."""
        formats = {self.dense, self.experts, self.head, self.embedding}
        sizes = {each: self.bytes(each) * (BF16_SHARE if each == "bf16" else 1) for each in formats}
        return replace(self, sizes=tuple(sizes.items()))

    @property
    def name(self) -> str:
        return self.dense if self.dense == self.experts else f"{self.dense} with {self.experts} experts"


@dataclass(frozen=True)
class MatrixCount:
    """How many weights some blocks' matrices have."""

    dense: int  # that every row uses: attention, a plain MLP, the router and shared experts
    routed: int  # of all the routed experts
    chosen: int  # of those that one row chooses
    tables: int  # of which a row only looks up its token's entry

    @classmethod
    def of(cls, blocks: Iterable[Block[Body]]) -> "MatrixCount":
        matrices = [(math.prod(each.shape), each) for each in weights_of(blocks) if len(each.shape) > 1]
        return cls(
            dense=sum(size for size, each in matrices if not (each.experts or each.looked_up)),
            routed=sum(size * each.experts for size, each in matrices),
            chosen=sum(size * each.chosen for size, each in matrices),
            tables=sum(size for size, each in matrices if each.looked_up),
        )

    def bytes(self, precision: Precision, routed_share: float = 1) -> float:
        return self.dense * precision.bytes(precision.dense) + self.routed * routed_share * precision.bytes(
            precision.experts
        )


@dataclass(frozen=True)
class SizedModel:
    name: str
    source: str
    spec: ModelSpec
    stored: Precision | None = None  # None: a format that the planner does not know
    max_context: int | None = None
    doubts: tuple[str, ...] = ()  # what was not confirmed
    refusal: str | None = None  # why Baton would not serve it

    def __post_init__(self) -> None:
        if self.spec.pooling:
            raise ModelError(
                f"{self.name} embeds or scores texts, and the planner is for models that generate."
            )

    def precision(self, quant: str) -> Precision | None:
        """Under Baton's own formats, experts that are stored as MXFP4 stay so."""
        if quant == "none":
            return self.stored
        keeps_experts = quant in QUANTS and self.stored is not None and self.stored.experts == "mxfp4"
        if quant in K_QUANTS:
            return self._mixed(quant, keeps_experts)
        return replace(Precision.of(quant), experts="mxfp4") if keeps_experts else Precision.of(quant)

    def _mixed(self, quant: str, keeps_experts: bool) -> Precision:
        """Each kind of weight has the mean size that the K-quant's mix gives it."""
        held, count = self.spec.weight_bytes(quant), self.weights

        def mean(size: int, weights: int) -> tuple[str, float]:
            return f"{quant} ({8 * size / weights:.2f} bits)", size / weights

        dense = mean(sum(held.layers) - sum(held.mapped), count.dense)
        experts = mean(held.experts, count.routed) if count.routed else dense
        if keeps_experts:
            experts = "mxfp4", WEIGHT_BYTES["mxfp4"]
        head, embedding = mean(held.head, self.head), mean(held.embedding, self.head)
        # A dict keeps the last of equal names, and those of the layers matter most.
        return Precision(dense[0], experts[0], head[0], embedding[0], sizes=(embedding, head, dense, experts))

    @cached_property
    def weights(self) -> MatrixCount:
        return MatrixCount.of(chain(*self.spec.layers))

    @cached_property
    def _layer_weights(self) -> list[MatrixCount]:
        return list(map(MatrixCount.of, self.spec.layers))

    @cached_property
    def _bodies(self) -> Counter[Body]:
        return Counter(block.body for block in chain(*self.spec.layers))

    @cached_property
    def runs(self) -> list[range]:
        """The shortest runs of layers that a stage may hold. Layers that share KV stay together."""
        return [range(*ends) for ends in pairwise((*self.spec.cuts, len(self.spec.layers)))]

    def longest_stage(self, stages: int) -> int:
        """In layers."""
        return max(-(-len(self.spec.layers) // stages), *map(len, self.runs))

    @property
    def head(self) -> int:
        return self.spec.vocab * self.spec.hidden

    @property
    def embedding(self) -> int:
        return 0 if self.spec.tied_head else self.head

    @property
    def parameters(self) -> int:
        return self.weights.dense + self.weights.routed + self.weights.tables + self.head + self.embedding

    @property
    def active_parameters(self) -> int:
        """The weights that one token multiplies by. An embedding is only looked up."""
        return self.weights.dense + self.weights.chosen + self.head

    def touched_share(self, rows: float) -> float:
        """The share of the experts that at least one row chooses, if rows choose evenly and apart."""
        return float(1 - (1 - self.weights.chosen / (self.weights.routed or 1)) ** rows)

    def layer_kv_bytes(self, context: float, bits: int, scale_bytes: int = 0) -> list[float]:
        """What each layer keeps of a sequence, with `scale_bytes` beside each vector."""
        return [
            sum(
                each.vectors * (each.width * bits / 8 + scale_bytes) * each.visible(context) for each in layer
            )
            for layer in map(states_of, self.spec.layers)
        ]

    def layer_state_bytes(self, rows: int) -> list[int]:
        """A sequence's recurrent state in each layer, with the inputs of `rows` rows. It is float32."""
        return [
            sum(
                4 * (each.heads * each.key_dim * each.value_dim + (each.taps - 1 + rows) * each.channels)
                for each in recurrent_states_of(layer)
            )
            for layer in self.spec.layers
        ]

    def attention_flops(self, context: float) -> float:
        return sum(count * body.flops(context) for body, count in self._bodies.items())

    def read_bytes(self, precision: Precision, rows: float) -> float:
        """The weights that a step of so many rows reads."""
        return self.weights.bytes(precision, self.touched_share(rows)) + self.head * precision.bytes(
            precision.head
        )

    def layer_bytes(self, precision: Precision) -> list[float]:
        """What each layer keeps in memory. The first has the embedding too, and the last the head."""
        sizes = [
            layer.bytes(precision) + layer.tables * precision.bytes(precision.embedding)
            for layer in self._layer_weights
        ]
        sizes[0] += self.embedding * precision.bytes(precision.embedding)
        sizes[-1] += self.head * precision.bytes(precision.head)
        return sizes
