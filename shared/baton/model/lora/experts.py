"""A LoRA on stacked experts, which PEFT makes for `target_parameters`.

All the experts of one parameter share a pair of tensors. lora_A has each expert's rows in turn, and lora_B
has their columns interleaved. The tensors' names do not say which parameter that is; their shapes do.
"""

import re
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from typing import Any

from numpy.typing import NDArray

from baton.model.blocks import Weight
from baton.model.config.tensor_names import Alternating, ByInputs, Naming
from baton.model.errors import ModelError
from baton.model.lora.merged import LowRank
from baton.model.lora.options import MERGE_FIRST, AdapterOptions
from baton.model.weights import Tensor

STACKED_FACTOR = re.compile(r"(.*\.experts)(?:\.base_layer)*\.lora_[AB]\.weight")
# Earlier releases of PEFT swap the inputs and outputs of experts, unless those are stored [inputs, outputs].
RIGHT_WAY_ROUND = (0, 19, 1)
SWAPS_BY_INPUTS = (0, 19, 0)  # and this one swaps those

Read = Callable[[Any], NDArray[Any]]  # of a tensor


@dataclass(frozen=True)
class ExpertColumns:
    """One expert's part of some rows of a lora_B."""

    stored: Tensor
    outputs: range
    columns: range
    read_whole: Read

    @property
    def shape(self) -> tuple[int, ...]:
        return len(self.outputs), len(self.columns)

    def read(self) -> NDArray[Any]:
        rows, columns = (slice(each.start, each.stop, each.step) for each in (self.outputs, self.columns))
        return self.read_whole(self.stored)[rows, columns]


@dataclass(frozen=True)
class ExpertChange:
    """To one role of every expert."""

    where: str
    a: Tensor
    b: Tensor
    outputs: range  # the role's rows of `b`
    experts: int
    scale: float

    def of(self, expert: int, read_whole: Read) -> LowRank:
        """Each expert needs all of lora_B to be read, so `read_whole` should cache."""
        rank = self.a.shape[0] // self.experts
        left = ExpertColumns(self.b, self.outputs, range(expert, self.b.shape[1], self.experts), read_whole)
        return LowRank(self.where, left, self.a.rows(expert * rank, rank), self.scale)


@dataclass(frozen=True)
class StackedFactors:
    where: str
    module: str  # as the model that was trained named it
    a: Tensor
    b: Tensor

    def changes(
        self, parameters: Naming, weights: Mapping[str, Weight], options: AdapterOptions
    ) -> Iterator[tuple[str, ExpertChange]]:
        """By role. `parameters` are those that the module may have."""
        fitting = [each for each in parameters.items() if self._fits(*each, weights, options)]
        if len(fitting) != 1:
            self._check_release(options, is_by_inputs=False)
            raise ModelError(
                f"{self.where} has factors of shapes {list(self.a.shape)} and {list(self.b.shape)}, which do "
                "not fit exactly one of target_parameters at its rank. Check that adapter_config.json and "
                "the base model belong with these weights."
            )
        ((name, listed),) = fitting
        self._check_release(options, isinstance(listed, ByInputs))
        roles, outputs, scale = listed.split(), range(self.b.shape[0]), options.scale(f"{self.module}.{name}")
        for position, role in enumerate(roles):
            size = len(outputs) // len(roles)
            own = (
                outputs[position::2] if isinstance(listed, Alternating) else outputs[position * size :][:size]
            )
            yield role, ExpertChange(self.where, self.a, self.b, own, weights[role].experts, scale)

    def _fits(self, name: str, listed: str, weights: Mapping[str, Weight], options: AdapterOptions) -> bool:
        parameter, parts = (
            f"{self.module}.{name}",
            [weights[each] for each in listed.split() if each in weights],
        )
        if not parts or len(parts[0].shape) != 2 or not options.targets_parameter(parameter):
            return False
        outputs, inputs = sum(each.shape[0] for each in parts), parts[0].shape[1]
        ranks = parts[0].experts * options.rank(parameter)
        return (self.a.shape, self.b.shape) == ((ranks, inputs), (outputs, ranks))

    def _check_release(self, options: AdapterOptions, is_by_inputs: bool) -> None:
        release = tuple(map(int, re.findall(r"[0-9]{1,9}", options.peft_version)[:3]))
        if release < RIGHT_WAY_ROUND and (not is_by_inputs or release == SWAPS_BY_INPUTS):
            raise ModelError(
                f"{self.where}: target_parameters on these experts needs a peft_version of 0.19.1 or later, "
                f"since earlier ones laid the tensors out in other ways. {MERGE_FIRST}"
            )


def read_stacks(tensors: Mapping[str, Tensor], where: str) -> dict[str, StackedFactors]:
    """Of those that fit `STACKED_FACTOR`, by the name of each lora_A."""
    stacks = {}
    for name in tensors:
        if found := STACKED_FACTOR.fullmatch(name):
            a, b = (f"{name.rpartition('.lora_')[0]}.lora_{part}.weight" for part in "AB")
            if a not in tensors or b not in tensors:
                raise ModelError(
                    f"{where}: {found[1]} needs one lora_A and one lora_B. Save the adapter again."
                )
            stacks[a] = StackedFactors(f"{where}: {found[1]}", found[1], tensors[a], tensors[b])
    return stacks
