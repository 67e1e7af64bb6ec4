"""A tower among a safetensors checkpoint's tensors."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from baton.model.blocks import Body
from baton.model.config.tensor_names import Take, find_tensors
from baton.model.errors import ModelError
from baton.model.spec import ModelSpec
from baton.model.towers.checkpoint import TowerCheckpoint
from baton.model.towers.family import TowerFamily
from baton.model.vision import TowerBlock, TowerSpec
from baton.model.weights import BlockTensors, DType, RowView, Tensor

# Older checkpoints store what follows from the config, and quantised ones scales, which `take` applies.
UNNAMED = ("inv_freq", "position_ids", "_scale", "_scale_inv")


@dataclass(frozen=True)
class TowerFiles:
    names: Mapping[str, str]  # from each tensor's usual name to its stored one
    take: Take  # by the usual name
    digests: Callable[[], list[str]]


@dataclass(frozen=True)
class Zeros(RowView):
    """Stands in for a stored tensor, where only its name matters."""

    shape: tuple[int, ...]
    dtype: DType = "f32"

    def read(self) -> NDArray[np.float32]:
        return np.zeros(self.shape, np.float32)

    def rows(self, first: int, count: int) -> Tensor:
        return Zeros((count, *self.shape[1:]))


def lacking_tensor(model: str, name: str) -> ModelError:
    return ModelError(f"{model} lacks the tower's tensor {name}, which config.json calls for.")


class SafetensorsTower(TowerCheckpoint):
    """Raises `ModelError` unless the names of the tensors are those that the config calls for."""

    def __init__(
        self, name: str, family: TowerFamily, spec: TowerSpec, text: ModelSpec, files: TowerFiles
    ) -> None:
        super().__init__(name, spec, text)
        self.family, self.files = family, files
        if not files.names:
            raise ModelError(f"{name} is a copy with no tower: it has only the text model's weights.")
        self._check_names()

    def digests(self) -> list[str]:
        return self.files.digests()

    def embedding(self) -> BlockTensors:
        return self._block(TowerBlock(self.spec.embedding, None), "", self.files.take)

    def layer(self, index: int) -> list[BlockTensors]:
        prefix = self.family.LAYER_PREFIX.format(index)
        blocks: tuple[TowerBlock[Body], ...] = self.spec.layers[index]
        return [self._block(each, prefix, self.files.take) for each in blocks]

    def merger(self) -> BlockTensors:
        return self._block(TowerBlock(self.spec.merger, None), "", self.files.take)

    def _block(self, block: TowerBlock[Body], prefix: str, take_whole: Take) -> BlockTensors:
        def take(name: str, shape: tuple[int, ...]) -> Tensor:
            return take_whole(prefix + name, shape)

        naming = self.family.NAMINGS[type(block.body)]
        return find_tensors(block, [naming], (), take, self.family.arranged_tensors(block, take))

    def _check_names(self) -> None:
        """No shard is opened, since a tower must cost nothing until the first image."""
        used = set()

        def note(name: str, shape: tuple[int, ...]) -> Tensor:
            used.add(name)
            return Zeros(shape)

        self._block(TowerBlock(self.spec.embedding, None), "", note)
        self._block(TowerBlock(self.spec.merger, None), "", note)
        for index, (attention, mlp) in enumerate(self.spec.layers):
            self._block(attention, self.family.LAYER_PREFIX.format(index), note)
            self._block(mlp, self.family.LAYER_PREFIX.format(index), note)
        names = self.files.names
        if lacking := used - names.keys():
            raise lacking_tensor(self.name, min(lacking))
        for name in sorted(names.keys() - used):
            if not name.endswith(UNNAMED) or name.endswith("std_scale"):
                raise ModelError(
                    f"{self.name} has the tensor {names[name]}, which config.json does not call for. "
                    "Ignoring it would change the tower; check that both belong together."
                )
