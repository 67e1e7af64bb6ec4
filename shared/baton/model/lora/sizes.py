"""The memory that a base model's weights take once an adapter is merged into them."""

import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import NoReturn

from baton.model.blocks import Block, Body, Weight
from baton.model.lora.matching import BaseLayout, MatchedChanges
from baton.model.quants import K_QUANTS, QUANT_BLOCK, matrix_bytes
from baton.model.spec import WeightBytes
from baton.model.weights import DType

DTYPE_BYTES: Mapping[DType, int] = {"bf16": 2, "f16": 2, "f32": 4}


@dataclass(frozen=True)
class MergedSizes:
    base: BaseLayout
    changes: MatchedChanges
    is_coded: Callable[[str], bool]  # a tensor of the base
    fused: Sequence[Sequence[str]]  # the roles that the native back end holds in one format

    def grown(
        self, sizes: WeightBytes, quant: str, vocab: int, embedding: DType | None, head: DType | None
    ) -> WeightBytes:
        """From the base's `sizes`. The last two are the dtypes of the tables, where those are changed."""

        def table(size: int, dtype: DType | None, *, is_head: bool) -> int:
            spec = self.base.spec
            if dtype is None or _is_rounded(Weight((vocab, spec.hidden), is_head, looked_up=True), quant):
                return size * vocab // spec.vocab
            return vocab * spec.hidden * DTYPE_BYTES[dtype]

        def on(native: bool) -> WeightBytes:
            held = sizes.on(native=native)
            layers = [list(self._growth(index, quant, native)) for index in range(len(held.layers))]

            def summed(before: Sequence[int], share: Callable[[Weight], float]) -> tuple[int, ...]:
                added = (sum(more * share(weight) for weight, more in layer) for layer in layers)
                return tuple(size + round(more) for size, more in zip(before, added, strict=True))

            return replace(
                held,
                layers=summed(held.layers, lambda _: 1),
                active=summed(held.active, _read_share),
                mapped=summed(held.mapped, lambda each: bool(each.experts or each.looked_up)),
                tables=summed(held.tables, lambda each: each.looked_up),
                embedding=table(held.embedding, embedding, is_head=False),
                head=table(held.head, head, is_head=True),
                widened=None,
            )

        compact, native = on(native=False), on(native=True)
        return compact if native == compact else replace(compact, widened=native)

    def _growth(self, layer: int, quant: str, native: bool) -> Iterator[tuple[Weight, int]]:
        """The further bytes of each changed weight, or of each expert's."""
        for position, block in enumerate(self.base.spec.layers[layer]):
            named = self._named(layer, block)
            for role, weight in block.weights().items():
                together = {role}.union(*(roles for roles in self.fused if native and role in roles))
                for expert in range(weight.experts or 1):
                    dtypes = {
                        self._dtype(named[each].format(expert), (layer, position, each))
                        for each in together & named.keys()
                    }
                    if dtypes != {None}:
                        dtype = dtypes.pop() if len(dtypes) == 1 else None
                        name = named[role].format(expert)
                        yield weight, self._more(weight, name, DTYPE_BYTES[dtype or "f32"], quant)

    def _dtype(self, name: str, role: tuple[int, int, str]) -> DType | None:
        """None for a weight that is not changed."""
        if role in self.changes.by_role:
            return "f32"
        return change.dtype if (change := self.changes.by_name.get(name)) else None

    def _more(self, weight: Weight, name: str, width: int, quant: str) -> int:
        spec = self.base.spec
        coding = spec.coding if weight.rounded and self.is_coded(name) else None
        kept, count = coding and coding.kept_bytes(weight.shape, quant), math.prod(weight.shape)
        if _is_rounded(weight, quant):
            return matrix_bytes(weight.shape, quant, width) - kept if kept else 0
        return count * width - (kept or count * spec.stored_bytes)

    def _named(self, layer: int, block: Block[Body]) -> dict[str, str]:
        """The tensor that holds each role."""
        inner = {
            role: name for name, roles in self.base.stored(layer, block).items() for role in roles.split()
        }
        outer = self.base.family.outer_tensors(block.body, NamedTensor)
        named = inner | {role: each.name for role, each in outer.items() if isinstance(each, NamedTensor)}
        return {role: named[role] for role in block.weights()}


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


def _is_rounded(weight: Weight, quant: str) -> bool:
    if quant in K_QUANTS:
        return (weight.rounded or weight.looked_up) and weight.shape[1] % QUANT_BLOCK == 0
    return weight.rounded and quant != "none"


def _read_share(weight: Weight) -> float:
    """What one row reads of a weight, or of all experts' ones."""
    if weight.looked_up:
        return 1 / weight.shape[0]
    return weight.chosen / weight.experts if weight.experts else 1
