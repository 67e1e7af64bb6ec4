"""The blocks that a model's layers are made of. They are plain data, with no tensors and no I/O.

A block reads the residual stream and adds to it: `x += gain * after(body(before(x)))`. Each kind of body
declares its weights, the state that it keeps for a sequence, and its cost. Memory budgets, placement, the
planner and the checks on a checkpoint all sum those declarations. Each back end has a table from kind of body
to code.
"""

from dataclasses import dataclass
from typing import Generic, Literal, Protocol, TypeVar


@dataclass(frozen=True)
class Weight:
    shape: tuple[int, ...]  # a matrix is [outputs, inputs]
    rounded: bool = False  # whether --quant applies to it
    experts: int = 0  # how many experts each have one of these; 0 if there is just the one
    chosen: int = 0  # how many of those experts one row reads
    looked_up: bool = False  # a table, of which a row reads only its token's entry


@dataclass(frozen=True)
class PagedState:
    """A KV cache: for each position, so many vectors of one width."""

    vectors: int
    width: int
    query_heads: int  # that read it
    window: int = 0  # how many positions a row sees, itself included; 0 is all

    def visible(self, context: float) -> float:
        return min(context, self.window or context)


@dataclass(frozen=True)
class RecurrentState:
    """What one slot holds: a convolution's last inputs, and a matrix for each head if there are heads."""

    widths: tuple[int, ...]  # of the projections that the convolution reads, side by side
    taps: int
    heads: int = 0
    key_dim: int = 0
    value_dim: int = 0

    @property
    def channels(self) -> int:
        return sum(self.widths)


class Body(Protocol):
    def weights(self) -> dict[str, Weight]:
        """By role. The bias of the matrix `role` is `role.bias`."""
        ...

    def state(self) -> PagedState | None:
        return None

    def recurrent_state(self) -> RecurrentState | None:
        return None

    def lender(self) -> int | None:
        """An earlier layer whose work this body reads. No stage may begin between the two."""
        return None

    def flops(self, context: float) -> float:
        """For one row, beside the products with its weights. A multiply-add counts as two."""
        return 0

    def activations(self) -> int:
        """The most floats that one row holds while the block runs."""
        ...


def projections(shapes: dict[str, tuple[int, int]], biased: tuple[str, ...] = ()) -> dict[str, Weight]:
    matrices = {role: Weight(shape, rounded=True) for role, shape in shapes.items()}
    return matrices | {f"{role}.bias": Weight(shapes[role][:1]) for role in biased}


def vectors(size: int, **present: object) -> dict[str, Weight]:
    return {role: Weight((size,)) for role, is_present in present.items() if is_present}


@dataclass(frozen=True)
class RmsNorm:
    size: int
    eps: float
    offset: float = 0.0  # added to each stored weight


@dataclass(frozen=True)
class LayerNorm:
    """It takes away the mean first, and has a bias."""

    size: int
    eps: float


@dataclass(frozen=True)
class Rope:
    """Rotary embedding, with any scaling already applied. It turns a head's first channels, two a pair."""

    frequencies: tuple[float, ...]  # radians a position, one for each pair; the same bits on any host
    magnitude: float = 1.0  # multiplies cos and sin (YaRN)
    interleaved: bool = False  # a pair is two neighbours, rather than one channel from each half


@dataclass(frozen=True)
class QueryGrowth:
    """Multiplies a query by 1 + beta * ln(1 + position // period)."""

    beta: float
    period: int


@dataclass(frozen=True)
class Attention(Body):
    """Causal grouped-query attention."""

    hidden: int
    heads: int
    kv_heads: int
    head_dim: int
    scale: float = 1.0  # multiplies the scores
    rope: Rope | None = None
    window: int = 0
    head_norm: RmsNorm | None = None  # of each query and each key, before rope
    biased: tuple[str, ...] = ()  # the roles that have a bias
    value_norm: RmsNorm | None = None  # of each value; it has no weights
    value_from_key: bool = False  # a value is the key's projection, before the key's norm and rope
    sinks: bool = False  # each head has a score that joins its softmax, unscaled and with no value
    growth: QueryGrowth | None = None
    kv_layer: int | None = None  # it makes no keys or values, and reads those of this earlier layer
    gate: Literal["channel", "head"] | None = None  # sigmoid(gate(x)) multiplies each of these in the result

    @property
    def projected(self) -> tuple[str, ...]:
        """The roles that read the block's input."""
        return ("query", "key", "value")[: 1 if self.kv_layer is not None else 3 - self.value_from_key]

    def weights(self) -> dict[str, Weight]:
        queries, keys = self.heads * self.head_dim, self.kv_heads * self.head_dim
        shapes = {role: (queries if role == "query" else keys, self.hidden) for role in self.projected}
        if self.gate:
            shapes["gate"] = queries if self.gate == "channel" else self.heads, self.hidden
        return (
            projections(shapes | {"output": (self.hidden, queries)}, self.biased)
            | vectors(self.head_dim, query_norm=self.head_norm, key_norm=self.head_norm and "key" in shapes)
            | vectors(self.heads, sinks=self.sinks)
        )

    @property
    def cache(self) -> PagedState:
        """What it reads, which is its own or its lender's."""
        return PagedState(2 * self.kv_heads, self.head_dim, self.heads, self.window)

    def state(self) -> PagedState | None:
        return self.cache if self.kv_layer is None else None

    def lender(self) -> int | None:
        return self.kv_layer

    def flops(self, context: float) -> float:
        return 4 * self.heads * self.head_dim * self.cache.visible(context)

    def activations(self) -> int:
        return (4 * (self.heads + 2 * self.kv_heads) + bool(self.gate) * self.heads) * self.head_dim


@dataclass(frozen=True)
class Indexer:
    """Trained sparse attention: a row attends to the `chosen` positions with the highest scores.

    A score is the sum over heads of weight * relu(query . key). The queries come from the normed low-rank
    query, and the weights and the one key from the block's input. The key passes a LayerNorm, and is cached.
    """

    heads: int
    head_dim: int
    chosen: int
    rope: Rope
    eps: float


@dataclass(frozen=True)
class LatentAttention(Body):
    """Attention that caches, for all heads, one normed low-rank vector and one key that rope turns.

    A head's query is `key_dim` channels and then `rope_dim`. `kv_up` has each head's key rows, then its value
    rows. The cache is never expanded: the key rows are applied to the query, the value rows to the result.
    """

    hidden: int
    heads: int
    kv_rank: int
    query_rank: int  # 0 where queries are projected directly
    rope_dim: int
    key_dim: int
    value_dim: int
    window: int = 0  # only the planner takes one
    scale: float = 1.0
    rope: Rope | None = None
    eps: float = 1e-6  # of the two low-rank vectors' norms
    indexer: Indexer | None = None
    indexer_layer: int | None = None  # it has no indexer weights, and takes the choice of this earlier layer

    @property
    def own_indexer(self) -> Indexer | None:
        return self.indexer if self.indexer_layer is None else None

    def weights(self) -> dict[str, Weight]:
        shapes = {
            "query_down": (self.query_rank, self.hidden),
            "query": (self.heads * (self.key_dim + self.rope_dim), self.query_rank or self.hidden),
            "kv_down": (self.kv_rank + self.rope_dim, self.hidden),
            "kv_up": (self.heads * (self.key_dim + self.value_dim), self.kv_rank),
            "output": (self.hidden, self.heads * self.value_dim),
        }
        weights = projections({role: shape for role, shape in shapes.items() if shape[0]})
        weights |= vectors(self.query_rank, query_norm=self.query_rank)
        weights |= vectors(self.kv_rank, kv_norm=True)
        if index := self.own_indexer:
            queries, key = (index.heads * index.head_dim, self.query_rank), (index.head_dim, self.hidden)
            weights |= projections({"index_query": queries, "index_key": key})
            weights |= dict.fromkeys(("index_norm", "index_norm.bias"), Weight((index.head_dim,)))
            weights["index_weights"] = Weight((index.heads, self.hidden))
        return weights

    def state(self) -> PagedState:
        index_key = self.own_indexer.head_dim if self.own_indexer else 0
        return PagedState(1, self.kv_rank + self.rope_dim + index_key, self.heads, self.window)

    def lender(self) -> int | None:
        return self.indexer_layer

    def flops(self, context: float) -> float:
        seen = min(context, self.indexer.chosen) if self.indexer else self.state().visible(context)
        choosing = self.own_indexer.heads * self.own_indexer.head_dim * context if self.own_indexer else 0
        return 2 * (self.heads * (2 * self.kv_rank + self.rope_dim) * seen + choosing)

    def activations(self) -> int:
        return 4 * (self.heads + 1) * (self.kv_rank + self.rope_dim)


@dataclass(frozen=True)
class Mlp(Body):
    """down(activation(gate(x)) * up(x))

    `gelu` is the tanh form. `clamped` is gate * sigmoid(1.702 * gate) * (up + 1), with gate at most `limit`
    and up within it on both sides. `relu2` has no gate: it is down(relu(up(x)) ** 2). Nor have the
    `ungated` ones, which are down(gelu(up(x))), in the exact form or the tanh form.
    """

    hidden: int
    width: int
    biased: tuple[str, ...] = ()
    activation: Literal["silu", "gelu", "clamped", "relu2", "ungated_gelu", "ungated_gelu_tanh"] = "silu"
    limit: float = 0.0

    def weights(self) -> dict[str, Weight]:
        is_gated = self.activation in ("silu", "gelu", "clamped")
        wide = dict.fromkeys(("gate", "up") if is_gated else ("up",), (self.width, self.hidden))
        return projections(wide | {"down": (self.hidden, self.width)}, self.biased)

    def activations(self) -> int:
        return 4 * self.width


@dataclass(frozen=True)
class SigmoidRouting:
    """An expert's weight is the sigmoid of its logit, and it is chosen by that plus its `choice_bias`.

    The experts form equal groups, each scored by the sum of its best two. Only the best groups take part.
    """

    groups: int = 1
    kept_groups: int = 1
    biased: bool = True  # otherwise there is no `choice_bias`
    eps: float = 1e-20  # joins the sum by which the weights are renormalised


BRANCH_NORMS = ("router_norm", "routed_norm", "shared_after", "routed_after")


@dataclass(frozen=True)
class Experts(Body):
    """A row takes the weighted sum of the `chosen` experts that the router scores highest.

    With `branch_norm`, the block's own norm is for the shared expert alone. The router and the other experts
    read the residual through `router_norm` and `routed_norm`, and the two results pass `shared_after` and
    `routed_after` before they are added.

    With `outer`, that is the residual's width, and the routed experts work in a narrower one of their own.
    They read `latent_down` of the input, and their weighted sum passes `latent_up`. Those two have a bias if
    the shared expert has any.
    """

    expert: Mlp
    count: int
    chosen: int
    renormalise: bool = True  # their weights sum to 1; otherwise a softmax runs over all the experts
    sigmoid: SigmoidRouting | None = None  # in place of a softmax
    router_bias: bool = False
    router_gain: float = 1.0  # multiplies the router's logits
    routed_gain: float = 1.0  # multiplies every chosen expert's weight
    expert_gains: bool = False  # each expert has a stored factor for its weight
    shared: Mlp | None = None  # every row takes it, with the others' activation; its roles begin `shared.`
    branch_norm: RmsNorm | None = None
    shared_gate: bool = False  # sigmoid(shared_gate(x)) multiplies the shared expert's result
    outer: int = 0

    def weights(self) -> dict[str, Weight]:
        hidden = self.outer or self.expert.hidden
        weights = {"router": Weight((self.count, hidden))} | {
            role: Weight(each.shape, each.rounded, self.count, self.chosen)
            for role, each in self.expert.weights().items()
        }
        if self.router_bias:
            weights["router.bias"] = Weight((self.count,))
        if self.shared:
            weights |= {f"shared.{role}": each for role, each in self.shared.weights().items()}
        if self.branch_norm:
            weights |= dict.fromkeys(BRANCH_NORMS, Weight((hidden,)))
        if self.shared_gate:
            weights["shared_gate"] = Weight((1, hidden))
        if self.outer:
            shapes = {"latent_down": (self.expert.hidden, hidden), "latent_up": (hidden, self.expert.hidden)}
            weights |= projections(shapes, tuple(shapes) if self.shared and self.shared.biased else ())
        choice_bias = self.sigmoid and self.sigmoid.biased
        return weights | vectors(self.count, choice_bias=choice_bias, expert_gains=self.expert_gains)

    def activations(self) -> int:
        return self.chosen * self.expert.activations() + (self.shared.activations() if self.shared else 0)


@dataclass(frozen=True)
class LayerEmbedding(Body):
    """down(gelu(gate(x)) * own), where `own` is this layer's embedding of the row's token.

    own = (input_norm(projection(e) / sqrt(hidden)) + sqrt(width) * table[token]) / sqrt(2), where e is the
    residual as it entered the first layer. One stored table has the columns of all layers side by side, and
    the role `table` gives it whole.
    """

    hidden: int
    width: int
    vocab: int
    layer: int
    eps: float

    def weights(self) -> dict[str, Weight]:
        narrow = (self.width, self.hidden)
        return projections({"gate": narrow, "projection": narrow, "down": (self.hidden, self.width)}) | {
            "input_norm": Weight((self.width,)),
            "table": Weight((self.vocab, self.width), looked_up=True),
        }

    def activations(self) -> int:
        return 4 * self.width + self.hidden


BodyT = TypeVar("BodyT", bound=Body, covariant=True)


@dataclass(frozen=True)
class Block(Generic[BodyT]):
    body: BodyT
    before: RmsNorm | None
    gain: float = 1.0
    after: RmsNorm | None = None
    scaled: bool = False  # the stored `residual_scale` then multiplies the whole residual
    sum_norm: LayerNorm | None = None  # of the residual, after all else

    def weights(self) -> dict[str, Weight]:
        norms: dict[str, RmsNorm | LayerNorm | None] = {"norm": self.before, "after_norm": self.after}
        norms |= dict.fromkeys(("sum_norm", "sum_norm.bias"), self.sum_norm)
        weights = {role: Weight((norm.size,)) for role, norm in norms.items() if norm}
        return weights | vectors(1, residual_scale=self.scaled) | self.body.weights()
