"""Finds a tower in safetensors shards. None is downloaded until one of its tensors is asked for."""

from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from baton.model.checkpoint.base import Checkpoint
from baton.model.checkpoint.coded_tensors import find_coded
from baton.model.checkpoint.file_names import SINGLE_SHARD
from baton.model.checkpoint.pinned import PinnedFile
from baton.model.checkpoint.shard import ARRAY_DTYPES, Shard, StoredBytes, StoredTensor
from baton.model.checkpoint.sources import Source
from baton.model.errors import ModelError
from baton.model.tensor_views import Computed
from baton.model.towers.known import describe_tower, tower_family
from baton.model.towers.processor import PREPROCESSOR, find_processor
from baton.model.towers.stored import SafetensorsTower, TowerFiles
from baton.model.weights import Tensor

LARGEST = np.finfo(np.float32).max


@dataclass(frozen=True)
class ShardAccess:
    source: Source
    index: Mapping[str, str] | None  # each tensor's shard, or None where there is one shard
    open: Callable[[str], Shard]
    digest: Callable[[str], str]

    def by_tensor(self) -> Mapping[str, str]:
        return self.index or dict.fromkeys(self._in_single_shard(), SINGLE_SHARD)

    def _in_single_shard(self) -> Collection[str]:
        if remote := self.source.remote_tensors(SINGLE_SHARD):
            return remote
        return Shard(PinnedFile(self.source.path / SINGLE_SHARD)).entries


class StoredBound(StoredTensor):
    """Unlike a weight, it may be infinite."""

    def read(self) -> NDArray[Any]:
        return (
            StoredBytes(self.file, self.name, self.offset).read(0, self.nbytes).view(ARRAY_DTYPES[self.dtype])
        )


def open_stored_tower(
    checkpoint: Checkpoint, config: dict[str, Any], access: ShardAccess
) -> SafetensorsTower:
    name, text = checkpoint.name, checkpoint.spec
    file, processor = find_processor(checkpoint.read_object) if tower_family(config) else (PREPROCESSOR, {})
    family, spec = describe_tower(config, processor, text, name, file)
    shards = access.by_tensor()
    names = family.tensor_names(shards)
    needed = sorted({shards[stored] for stored in names.values()})
    if missing := [each for each in needed if not access.source.has(each)]:
        raise ModelError(
            f"{name}: the shard {missing[0]}, which holds the tower, is missing. Download it again."
        )

    def locate(usual: str) -> tuple[Shard, str]:
        if usual not in names:
            raise ModelError(f"{name} lacks the tower's tensor {usual}, which config.json calls for.")
        return access.open(shards[names[usual]]), names[usual]

    def take(usual: str, shape: tuple[int, ...]) -> Tensor:
        shard, stored = locate(usual)
        if not shape:  # one of a clipped matrix's bounds
            bound = StoredBound(**vars(shard.tensor(stored, shape)))
            return Computed(bound, shape, lambda value: value.clip(-LARGEST, LARGEST))
        coded = text.coding and find_coded(text.coding, usual, shape, names, locate)
        return coded or shard.tensor(stored, shape)

    def digests() -> list[str]:
        tile = [str(text.coding.tile)] if text.coding and text.coding.tile else []
        return [*sorted(map(access.digest, needed)), *tile]

    tower = SafetensorsTower(name, family, spec, text, TowerFiles(names, take, digests))
    if checkpoint.commit is None:  # a folder's headers are at hand
        tower.find_tensors()
    return tower
