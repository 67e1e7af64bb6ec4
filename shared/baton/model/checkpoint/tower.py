"""Finds a tower in safetensors shards. None is downloaded until one of its tensors is asked for."""

import json
from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass
from functools import lru_cache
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
from baton.model.lora.changes import TensorChange
from baton.model.lora.matching import stray
from baton.model.lora.merged import LowRank
from baton.model.quants import Coding
from baton.model.tensor_views import Computed
from baton.model.towers.family import TowerFamily
from baton.model.towers.known import describe_tower, tower_family
from baton.model.towers.processor import PREPROCESSOR, find_processor
from baton.model.towers.stored import SafetensorsTower, TowerFiles, lacking_tensor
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


def finite_bound(stored: Tensor) -> Tensor:
    """One of a clipped matrix's bounds, with the largest float in place of an infinity."""
    if isinstance(stored, StoredTensor):
        stored = StoredBound(**vars(stored))
    return Computed(stored, stored.shape, lambda value: value.clip(-LARGEST, LARGEST))


@dataclass(frozen=True)
class TowerAdapter:
    """What a LoRA adapter brings to its base's tower."""

    name: str
    read_object: Callable[[str], dict[str, Any] | None]  # its own small files
    changes: Mapping[str, TensorChange]  # by the tensors' names in training
    digest: Callable[[], str]

    def merged(self, family: TowerFamily, base: TowerFiles) -> TowerFiles:
        known = {
            usual: each for usual, each in family.tensor_names(self.changes).items() if usual in base.names
        }
        if strays := self.changes.keys() - known.values():
            raise stray(self.name, min(strays))
        changes = {usual: self.changes[each] for usual, each in known.items()}
        factors = lru_cache(maxsize=1)(LowRank.factors)  # a matrix is read in many pieces

        def take(name: str, shape: tuple[int, ...]) -> Tensor:
            stored = base.take(name, shape)
            return changes[name].apply(stored, f"{self.name}: {name}", factors) if name in changes else stored

        def digests() -> list[str]:
            settings = {name: each.settings for name, each in changes.items()}
            return [*base.digests(), self.digest(), json.dumps(settings, sort_keys=True)]

        return TowerFiles(base.names, take, digests) if changes else base


def open_stored_tower(
    checkpoint: Checkpoint, config: dict[str, Any], access: ShardAccess, adapter: TowerAdapter | None
) -> SafetensorsTower:
    owner, file, processor = checkpoint.name, PREPROCESSOR, dict[str, Any]()
    for each in (adapter, checkpoint):
        if each and not processor and tower_family(config):
            owner, (file, processor) = each.name, find_processor(each.read_object)
    family, spec = describe_tower(config, processor, checkpoint.spec, checkpoint.name, f"{owner}: {file}")
    files = _files(checkpoint.name, family, checkpoint.spec.coding, access)
    files = adapter.merged(family, files) if adapter else files
    tower = SafetensorsTower((adapter or checkpoint).name, family, spec, checkpoint.spec, files)
    if checkpoint.commit is None:  # a folder's headers are at hand
        tower.find_tensors()
    return tower


def _files(model: str, family: TowerFamily, coding: Coding | None, access: ShardAccess) -> TowerFiles:
    shards = access.by_tensor()
    names = family.tensor_names(shards)
    needed = sorted({shards[stored] for stored in names.values()})
    if missing := [each for each in needed if not access.source.has(each)]:
        raise ModelError(f"{model}: the tower's shard {missing[0]} is missing. Download the model again.")

    def locate(name: str) -> tuple[Shard, str]:
        if name not in names:
            raise lacking_tensor(model, name)
        return access.open(shards[names[name]]), names[name]

    def take(name: str, shape: tuple[int, ...]) -> Tensor:
        shard, stored = locate(name)
        if not shape:  # one of a clipped matrix's bounds
            return finite_bound(shard.tensor(stored, shape))
        coded = coding and find_coded(coding, name, shape, names, locate)
        return coded or shard.tensor(stored, shape)

    def digests() -> list[str]:
        # The shards' digests do not say which weights share a scale.
        return [*sorted(map(access.digest, needed)), *([str(coding.tile)] if coding and coding.tile else [])]

    return TowerFiles(names, take, digests)
