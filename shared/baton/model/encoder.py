"""What models that embed or score a text add to the blocks. All is plain data, like them."""

from dataclasses import dataclass, field
from typing import Literal

from baton.model.blocks import Body, RmsNorm, Rope, Weight, projections, vectors

PoolingMode = Literal["cls", "max", "mean", "mean_sqrt_len_tokens", "weightedmean", "lasttoken"]
DenseActivation = Literal["identity", "tanh", "sigmoid"]


@dataclass(frozen=True)
class InputEmbedding(Body):
    """A row's entry in a table of positions, plus its entry in a table of token types.

    It is the first block of the first layer, so it adds to the token's embedding. A pair's second text has
    type 1, if there is one.
    """

    hidden: int
    positions: int = 0  # the rows of each table, or 0 where there is no such table
    types: int = 0
    # In RoBERTa this token takes the position of its own number, and the others count on from there.
    padding_token: int | None = None

    def weights(self) -> dict[str, Weight]:
        tables = {"positions": self.positions, "types": self.types}
        return {role: Weight((rows, self.hidden)) for role, rows in tables.items() if rows}

    def activations(self) -> int:
        return self.hidden


@dataclass(frozen=True)
class BidirectionalAttention(Body):
    """Grouped-query attention in both directions. A sequence comes whole in one step, and has no cache."""

    hidden: int
    heads: int
    kv_heads: int
    head_dim: int
    scale: float = 1.0  # multiplies the scores
    rope: Rope | None = None
    radius: int = 0  # how many positions a row sees on each side of its own; 0 is all
    head_norm: RmsNorm | None = None  # of each query and each key, before rope
    biased: tuple[str, ...] = ()  # the roles that have a bias

    def weights(self) -> dict[str, Weight]:
        queries, keys = self.heads * self.head_dim, (self.kv_heads * self.head_dim, self.hidden)
        shapes = {
            "query": (queries, self.hidden),
            "key": keys,
            "value": keys,
            "output": (self.hidden, queries),
        }
        norms = vectors(self.head_dim, query_norm=self.head_norm, key_norm=self.head_norm)
        return projections(shapes, self.biased) | norms

    def flops(self, context: float) -> float:
        return (
            4 * self.heads * self.head_dim * (min(context, 2 * self.radius + 1) if self.radius else context)
        )

    def activations(self) -> int:
        return 4 * (self.heads + 2 * self.kv_heads) * self.head_dim


@dataclass(frozen=True)
class Dense:
    """activation(matrix @ x + bias). `--quant` never rounds it."""

    inputs: int
    outputs: int
    biased: bool = True
    activation: DenseActivation = "identity"


@dataclass(frozen=True)
class Pooling:
    """How a text's rows, after any final norm, become its vector or its score; and how it becomes tokens."""

    kind: Literal["embedding", "score"]
    modes: tuple[PoolingMode, ...]  # their results lie side by side
    max_tokens: int  # of a text or a pair, with its special tokens
    dense: tuple[Dense, ...] = ()  # a score's last one has one output, and any sigmoid
    normalises: bool = False  # the vector is last scaled to length 1
    include_prompt: bool = True  # otherwise a prompt's tokens are attended to, but not pooled
    lower_case: bool = False  # texts are, before they become tokens
    prompts: tuple[tuple[str, str], ...] = ()  # by name: what may go before a text
    default_prompt: str = ""  # the text of the one that is used where none is named
    default_dimensions: int = 0  # to which the vector is cut, after it is normalised; 0 is all
    # Ollama's runner normalises it, so even the route that does not gives length 1. No fingerprint has this.
    always_unit: bool = field(default=False, compare=False)

    def dimensions(self, hidden: int) -> int:
        """Of the whole vector."""
        return self.dense[-1].outputs if self.dense else len(self.modes) * hidden

    def wanted(self, tokens: int, *, causal: bool) -> int:
        """How many of a text's rows it reads: the last ones in a causal model, and otherwise the first."""
        reads_one = self.modes == ("lasttoken",) if causal else self.modes == ("cls",) and self.include_prompt
        return 1 if reads_one else tokens
