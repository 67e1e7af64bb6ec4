"""Finds the base's weight for each of an adapter's changes, and refuses a change that has none.

An adapter names modules as transformers holds them, which is not always as the base stores them. A family's
namings list both, so two names that have the same roles are one tensor.
"""

from collections.abc import Container, Mapping
from dataclasses import dataclass, field

from baton.model.blocks import Block, Body
from baton.model.config.family import Family
from baton.model.config.tensor_names import best_naming
from baton.model.errors import ModelError
from baton.model.lora.changes import TensorChange
from baton.model.lora.experts import ExpertChange, StackedFactors
from baton.model.lora.options import AdapterOptions
from baton.model.spec import ModelSpec


@dataclass(frozen=True)
class BaseLayout:
    family: Family
    spec: ModelSpec
    names: Container[str]  # of its text model's tensors

    def stored(self, layer: int, block: Block[Body]) -> dict[str, str]:
        """From each name that the base has for a block's tensors, to their roles."""
        prefix = self.family.LAYER_PREFIX.format(layer)
        naming = best_naming(self.family.NAMINGS[type(block.body)], lambda name: prefix + name in self.names)
        return {prefix + name: roles for name, roles in naming.items()}

    def possible(self, layer: int, block: Block[Body]) -> dict[str, str]:
        """The same for every naming."""
        prefix, namings = self.family.LAYER_PREFIX.format(layer), self.family.NAMINGS[type(block.body)]
        return {prefix + name: roles for naming in namings for name, roles in naming.items()}


@dataclass(frozen=True)
class MatchedChanges:
    by_name: dict[str, TensorChange] = field(default_factory=dict)
    by_role: dict[tuple[int, int, str], ExpertChange] = field(default_factory=dict)  # layer, block and role


def match(
    changes: Mapping[str, TensorChange],
    stacks: Mapping[str, StackedFactors],
    base: BaseLayout,
    options: AdapterOptions,
    where: str,
) -> MatchedChanges:
    """Both are keyed by names as a text model alone has them."""
    family, matched = base.family, MatchedChanges()
    strays: dict[str, TensorChange] = {}
    for name, change in changes.items():
        is_known = name in base.names or name in (family.EMBEDDING, family.HEAD)
        (matched.by_name if is_known else strays)[name] = change
    unplaced = dict(stacks)
    for layer, blocks in enumerate(base.spec.layers):
        prefix, ignored = family.LAYER_PREFIX.format(layer), family.ignored_tensors(layer)
        for name in [name for name in strays if name.startswith(prefix)]:
            if any(part in name for part in ignored):
                del strays[name]
        for position, block in enumerate(blocks):
            possible, weights = base.possible(layer, block), block.weights()
            stored = {roles: name for name, roles in base.stored(layer, block).items() if name in base.names}
            for name in strays.keys() & possible.keys():
                if own := stored.get(possible[name]):
                    matched.by_name[own] = strays.pop(name)
            for name in [name for name in unplaced if name.startswith(prefix)]:
                module = name.rpartition(".experts.")[0] + ".experts."
                held = {
                    each.removeprefix(module): possible[each] for each in possible if each.startswith(module)
                }
                if parameters := {each: roles for each, roles in held.items() if "." not in each}:
                    for role, expert_change in unplaced.pop(name).changes(parameters, weights, options):
                        matched.by_role[layer, position, role] = expert_change
    if strays or unplaced:
        name = min([*strays, *unplaced])
        if name in strays and strays[name].added:
            raise ModelError(f"{where}: lora_bias cannot be merged, since the base has no {name}.")
        raise stray(where, name)
    return matched


def stray(where: str, name: str) -> ModelError:
    return ModelError(
        f"{where} changes the tensor {name}, which its base does not have. Check that "
        "base_model_name_or_path names the model that it was trained on."
    )
