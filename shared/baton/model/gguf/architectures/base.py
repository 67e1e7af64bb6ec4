"""The base of every GGUF architecture: it turns metadata into the config that a family reads.

The family then makes the blocks. What a config cannot say is mended in them afterwards: which biases are
stored, norms that include their 1, and rope scaling that is kept in a tensor. A key of the architecture that
no field reads is refused by name, unless it is 0, false or known to change nothing.
"""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, ClassVar

from pydantic import Field

from baton.model.blocks import Attention, Block, Body, Experts, LatentAttention, Mlp, RmsNorm, Rope
from baton.model.config.family import MOST, Family
from baton.model.config.tensor_names import Naming
from baton.model.encoder import BidirectionalAttention, Dense, Pooling, PoolingMode
from baton.model.fields import BadField, Whole
from baton.model.gguf.architectures.keys import RopeKeys, source
from baton.model.gguf.architectures.namings import EMBEDDING, FUSED_QKV, HEAD, NAMINGS
from baton.model.gguf.header import GgufEntry
from baton.model.recurrent import Mamba2, ShortConv
from baton.model.spec import ModelSpec, TileRules

DIVISORS, LONG_DIVISORS, SHORT_DIVISORS = (
    f"rope_{name}.weight" for name in ("freqs", "factors_long", "factors_short")
)
STILL = 1e29  # a divisor from here on stands for a pair that does not turn
LEAST_DIVISOR = 1e-6

POOLING_MODES: dict[int, PoolingMode] = {1: "mean", 2: "cls", 3: "lasttoken"}  # by `pooling_type`

OwnNames = Mapping[type[Body], Naming]


@dataclass(frozen=True)
class GgufContents:
    """What an architecture may learn from the tensors."""

    entries: Mapping[str, GgufEntry]
    values: Callable[[str], Sequence[float]]  # reads a small one
    tokenizer: object = None  # `tokenizer.ggml.model`


TOWER_KEYS = ("vision.", "audio.", "mm.")  # how those for other media begin


class GgufArchitecture(RopeKeys):
    NAME: ClassVar[str]  # `general.architecture`
    FAMILY: ClassVar[type[Family]]

    FINAL_NORM: ClassVar[str] = "output_norm.weight"
    FEED_FORWARD_NORM: ClassVar[str] = "ffn_norm.weight"
    # For each kind of body, names that replace or join the usual ones.
    OWN_NAMES: ClassVar[OwnNames] = {}
    # Whether the rows of each query and key are stored in the order in which rope pairs neighbours.
    PAIRS_NEIGHBOURS: ClassVar[bool] = False
    # Otherwise it generates, unless the file has a `pooling_type`.
    ALWAYS_POOLS: ClassVar[bool] = False
    # Keys that change nothing for text. M-RoPE has one position on all its axes there.
    INERT_KEYS: ClassVar[tuple[str, ...]] = (
        "vocab_size",
        "normalize_embeddings",  # Ollama's, which it reads only for an encoder
        "tensor_data_layout",
        "rope.scaling.finetuned",
        "rope.dimension_sections",
        "rope.section_order",
        "deepstack_mapping",
        "attention.layer_norm_epsilon",  # the converter copies it from any config, beside the RMS norm's
    )
    # Keys that must have these values.
    FIXED_KEYS: ClassVar[dict[str, object]] = {"attention.causal": True, "rope.scaling.yarn_ext_factor": 1.0}

    contents: Any = Field(exclude=True)  # a `GgufContents`
    pooling_type: Whole = source("pooling_type", 0)

    def family(self) -> type[Family]:
        return self.FAMILY

    def options(self) -> dict[str, Any]:
        """The config's keys that are worked out, rather than copied."""
        return {"head_dim": self.head_dim, "rope_parameters": self.rope()}

    def config(self) -> dict[str, Any]:
        self._refuse_unread()
        fields, family = type(self).model_fields, self.family()
        return {
            "model_type": family.TYPE,
            "architectures": [family.ARCHITECTURE],
            "vocab_size": self.vocab,
            "dtype": "float32" if self.entries[EMBEDDING].ggml_type == "F32" else "bfloat16",
            "tie_word_embeddings": HEAD not in self.entries,
            "num_hidden_layers": len(self.layers),
            **{name: getattr(self, name) for name, field in fields.items() if not field.exclude},
            "num_key_value_heads": self.num_key_value_heads or self.num_attention_heads,
            **self.options(),
        }

    def _refuse_unread(self) -> None:
        for name, value in (self.model_extra or {}).items():
            is_idle = value == self.FIXED_KEYS[name] if name in self.FIXED_KEYS else not value
            if not is_idle and name not in self.INERT_KEYS and not name.startswith(TOWER_KEYS):
                advice = "It may change the model's output, and Baton does not implement it."
                raise BadField.unsupported(f"{self.NAME}.{name[:100]}", value, advice)

    @property
    def entries(self) -> Mapping[str, GgufEntry]:
        contents: GgufContents = self.contents
        return contents.entries

    @property
    def vocab(self) -> int:
        if (embedding := self.entries.get(EMBEDDING)) is None:
            raise BadField(f"the tensor {EMBEDDING} is missing, so it is not a whole language model.")
        return embedding.shape[0]

    def stores(self, layer: int, name: str) -> bool:
        """Whole, or as a part of a fused tensor."""
        return any(f"blk.{layer}.{each}" in self.entries for each in (name, FUSED_QKV.get(name, name)))

    def naming(self, body: Body) -> Naming:
        norm = {self.FEED_FORWARD_NORM: "norm"} if isinstance(body, Mlp | Experts) else {}
        return {**norm, **NAMINGS[type(body)], **self.OWN_NAMES.get(type(body), {})}

    def ignored_tensors(self, body: Body) -> tuple[str, ...]:
        """How the names begin, within its layer, of tensors that are stored for this body and never used."""
        return ()

    def pooling(self) -> Pooling | None:
        """None for a model that generates."""
        if not (self.pooling_type or self.ALWAYS_POOLS):
            return None
        if not self.pooling_type:
            raise BadField(
                "pooling_type is missing or 0, so the file does not say how a text's rows become its vector. "
                "Convert the model again, with the modules.json of sentence-transformers in its folder."
            )
        if self.pooling_type not in POOLING_MODES:
            advice = "Baton has 1 (mean), 2 (first token) and 3 (last token), and reranks only with BERT."
            raise BadField.unsupported("pooling_type", self.pooling_type, advice)
        modes, dense = (POOLING_MODES[self.pooling_type],), tuple(self.dense().values())
        pooling = Pooling("embedding", modes, self.max_position_embeddings, dense, normalises=True)
        return replace(pooling, always_unit=self.always_unit())

    def always_unit(self) -> bool:
        """Whether Ollama gives a vector of length 1 even on its older route."""
        return True

    def dense(self) -> dict[str, Dense]:
        """The layers after the pooling, in their order, by the stem of their tensors' names."""
        return {}

    def mend(self, spec: ModelSpec) -> ModelSpec:
        """The family's description, as this file means it."""
        divisors = self._divisors()
        layers = tuple(
            tuple(self._mended(block, index, divisors) for block in layer)
            for index, layer in enumerate(spec.layers)
        )
        return replace(spec, layers=layers, final_norm=_plain(spec.final_norm), tile_rules=self.tile_rules())

    def tile_rules(self) -> TileRules:
        return TileRules()

    def mend_block(self, block: Block[Body], layer: int) -> Block[Body]:
        """For what is peculiar to an architecture."""
        return block

    def _mended(self, block: Block[Body], layer: int, divisors: Sequence[float]) -> Block[Body]:
        body = block.body
        if isinstance(body, Attention | BidirectionalAttention | Mlp | ShortConv | Mamba2):
            stored = [roles for name, roles in self.naming(body).items() if self.stores(layer, name)]
            roles = " ".join(stored).split()
            body = replace(body, biased=tuple(role for role in body.weights() if f"{role}.bias" in roles))
        if isinstance(body, Attention | BidirectionalAttention):
            body = replace(body, head_norm=_plain(body.head_norm))
        if isinstance(body, Attention | LatentAttention) and body.rope and self.scales_rope(body.window):
            body = replace(body, rope=self._scaled(body.rope, divisors))
        if isinstance(body, BidirectionalAttention) and body.rope and self.scales_rope(body.radius):
            body = replace(body, rope=self._scaled(body.rope, divisors))
        block = replace(block, body=body, before=_plain(block.before), after=_plain(block.after))
        return self.mend_block(block, layer)

    def scales_rope(self, window: int) -> bool:
        """Whether the file's rope scaling applies to a layer with this window."""
        return True

    @property
    def _divisors_name(self) -> str | None:
        """LongRoPE goes by the model's context, as it does for safetensors."""
        is_long = self.max_position_embeddings > (self.original_context or self.max_position_embeddings)
        if DIVISORS in self.entries:
            return DIVISORS
        if self.rope_type == "longrope" or self.entries.keys() & {LONG_DIVISORS, SHORT_DIVISORS}:
            return LONG_DIVISORS if is_long else SHORT_DIVISORS
        return None

    def _divisors(self) -> Sequence[float]:
        if (name := self._divisors_name) is None:
            return ()
        entry = self.entries.get(name)
        if entry is None or len(entry.shape) != 1 or not 0 < entry.shape[0] <= MOST:
            raise BadField.wrong(
                f"the shape of {name}", entry and list(entry.shape), "one number a rope pair"
            )
        divisors: Sequence[float] = self.contents.values(name)
        if min(divisors) < LEAST_DIVISOR:
            raise BadField.wrong(f"a value of {name}", min(divisors), f"at least {LEAST_DIVISOR:g}")
        return divisors

    def _scaled(self, rope: Rope, divisors: Sequence[float]) -> Rope:
        pairs = len(rope.frequencies)
        if divisors and len(divisors) != pairs:
            raise BadField.wrong(
                f"the length of {self._divisors_name}", len(divisors), f"{pairs}, one a pair"
            )
        scaled = zip(rope.frequencies, divisors or [1.0] * pairs, strict=True)
        frequencies = tuple(each / divisor if divisor < STILL else 0.0 for each, divisor in scaled)
        return replace(rope, frequencies=frequencies, magnitude=rope.magnitude * self.rope_gain)


def _plain(norm: RmsNorm | None) -> RmsNorm | None:
    return norm and replace(norm, offset=0.0)
