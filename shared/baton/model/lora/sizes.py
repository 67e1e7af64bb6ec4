"""The memory that a base model's weights take once an adapter is merged into them."""

import math
from collections.abc import Callable, Container, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import NoReturn

from baton.model.blocks import Block, Body, Weight
from baton.model.config.family import Family
from baton.model.config.tensor_names import best_naming
from baton.model.spec import ModelSpec, WeightBytes
from baton.model.weights import DType

DTYPE_BYTES: Mapping[DType, int] = {"bf16": 2, "f16": 2, "f32": 4}


@dataclass(frozen=True)
class MergedSizes:
    spec: ModelSpec
    family: Family
    names: Container[str]  # of the base's tensors
    changed: Mapping[str, DType]  # what each changed one becomes
    is_coded: Callable[[str], bool]
    fused: Sequence[Sequence[str]]  # the roles that the native back end holds in one format

    def grown(
        self, base: WeightBytes, quant: str, vocab: int, embedding: DType | None, head: DType | None
    ) -> WeightBytes:
        """`base` has `vocab` tokens. The last two are the dtypes of the tables, if they are changed."""

        def table(size: int, dtype: DType | None) -> int:
            if dtype is None:
                return size * self.spec.vocab // vocab
            return self.spec.vocab * self.spec.hidden * DTYPE_BYTES[dtype]

        def on(native: bool) -> WeightBytes:
            held = base.on(native=native)
            layers = [list(self._growth(index, quant, native)) for index in range(len(held.layers))]

            def summed(sizes: Sequence[int], share: Callable[[Weight], float]) -> tuple[int, ...]:
                pairs = zip(sizes, layers, strict=True)
                return tuple(
                    size + round(sum(more * share(each) for each, more in own)) for size, own in pairs
                )

            return replace(
                held,
                layers=summed(held.layers, lambda _: 1),
                active=summed(held.active, _read_share),
                mapped=summed(held.mapped, lambda each: bool(each.experts or each.looked_up)),
                tables=summed(held.tables, lambda each: each.looked_up),
                embedding=table(held.embedding, embedding),
                head=table(held.head, head if quant == "none" else None),
                widened=None,
            )

        compact, native = on(native=False), on(native=True)
        return compact if native == compact else replace(compact, widened=native)

    def _growth(self, layer: int, quant: str, native: bool) -> Iterator[tuple[Weight, float]]:
        """The further bytes of each changed weight, or of each expert's."""
        for block in self.spec.layers[layer]:
            named = self._named(layer, block)
            for role, weight in block.weights().items():
                if weight.rounded and quant != "none":
                    continue
                together = [each for roles in self.fused if native and role in roles for each in roles]
                for expert in range(weight.experts or 1):
                    names = {named[each].format(expert) for each in (role, *together) if each in named}
                    if dtypes := [self.changed[name] for name in names if name in self.changed]:
                        is_alike = len(dtypes) == len(names) and len(set(dtypes)) == 1
                        size = math.prod(weight.shape) * DTYPE_BYTES[dtypes[0] if is_alike else "f32"]
                        yield weight, size - self._stored(weight, named[role].format(expert))

    def _named(self, layer: int, block: Block[Body]) -> dict[str, str]:
        """The tensor that holds each role."""
        prefix, weights = self.family.LAYER_PREFIX.format(layer), block.weights()
        naming = best_naming(self.family.NAMINGS[type(block.body)], lambda name: prefix + name in self.names)
        inner = {role: prefix + name for name, roles in naming.items() for role in roles.split()}
        outer = self.family.outer_tensors(block.body, NamedTensor)
        named = inner | {role: each.name for role, each in outer.items() if isinstance(each, NamedTensor)}
        return {role: name for role, name in named.items() if role in weights}

    def _stored(self, weight: Weight, name: str) -> int:
        coding = self.spec.coding
        kept = coding and weight.rounded and self.is_coded(name) and coding.kept_bytes(weight.shape, "none")
        return kept or math.prod(weight.shape) * self.spec.stored_bytes


@dataclass(frozen=True)
class NamedTensor:
    """Stands in for a tensor of which only the name is wanted."""

    name: str
    shape: tuple[int, ...]
    dtype: DType = "f32"

    def read(self) -> NoReturn:
        raise LookupError(f"{self.name} is not open")

    def part(self, start: int, shape: tuple[int, ...]) -> "NamedTensor":
        return self

    def rows(self, first: int, count: int) -> "NamedTensor":
        return self


def _read_share(weight: Weight) -> float:
    """What one row reads of a weight, or of all experts' ones."""
    if weight.looked_up:
        return 1 / weight.shape[0]
    return weight.chosen / weight.experts if weight.experts else 1
