"""A checkpoint of a `config.json` and safetensors shards.

Opening reads the config and the index alone. A shard is downloaded and read when one of its tensors is first
asked for, and every tensor is checked against the config.
"""

import hashlib
import json
from collections.abc import Callable, Collection
from dataclasses import replace
from functools import cached_property
from pathlib import Path, PurePosixPath
from typing import TYPE_CHECKING, Any

import structlog

from baton.host.cache import remembered
from baton.model.checkpoint.base import Checkpoint
from baton.model.checkpoint.coded_tensors import ACTIVATION_SCALES, find_coded
from baton.model.checkpoint.file_names import (
    INDEX,
    QUANT_CONFIG,
    SINGLE_SHARD,
)
from baton.model.checkpoint.shard import Shard
from baton.model.checkpoint.sources import Source
from baton.model.checkpoint.storage import storage_of
from baton.model.checkpoint.text_names import text_names, text_shards
from baton.model.config.family import Family
from baton.model.config.identity import identity
from baton.model.config.pooling_files import PoolingFiles
from baton.model.config.quantization import check_modelopt
from baton.model.config.tensor_names import find_tensors
from baton.model.describe import describe, is_multimodal
from baton.model.encoder import Dense
from baton.model.errors import ModelChanged, ModelError
from baton.model.fields import BadField, JsonFields, read_bytes, reading
from baton.model.gguf.names import models_among
from baton.model.spec import Storage, WeightBytes
from baton.model.weights import BlockTensors, Linear, Tensor, same_values

if TYPE_CHECKING:
    from baton.model.checkpoint.tower import TowerAdapter
    from baton.model.towers.stored import SafetensorsTower


class ShardIndex(JsonFields):
    weight_map: dict[str, Any]


class SafetensorsCheckpoint(Checkpoint):
    def __init__(self, name: str, source: Source) -> None:
        self.name = name
        self._source = source
        self.commit = self._source.commit
        self._shards: dict[str, Shard] = {}
        self._small: dict[str, bytes | None] = {}
        config = self.read_object("config.json")
        if config is None:
            raise self._lacking("config.json")
        files = PoolingFiles(name, self.read)
        self._family, self.spec = describe(config, f"{name}: config.json", files.pools)
        if files.pools or self.spec.pooling:
            self.spec = self.spec.pooled(files.pooling(self.spec))
        self._dense_shards = files.dense_weights() if files.pools else []
        check_modelopt(self.read_object(QUANT_CONFIG) or {}, self.spec.coding, f"{name}: {QUANT_CONFIG}")
        self.is_multimodal = is_multimodal(config)
        # Unless its outer config says no, transformers ties a multimodal model that stores no head.
        self._may_tie = self.spec.tied_head or (
            self.is_multimodal and config.get("tie_word_embeddings") is None and not self.pooling
        )
        self._index = self._read_index()

    def file(self, name: str) -> Path | None:
        """One of the model's small files, such as its tokenizer, or None where it has none."""
        return self._source.file(name)

    def has(self, name: str) -> bool:
        return self.file(name) is not None

    def read(self, name: str) -> bytes | None:
        if name not in self._small:
            self._small[name] = read_bytes(path) if (path := self.file(name)) else None
        return self._small[name]

    def check_unchanged(self) -> None:
        for name, data in self._small.items():
            if data != (read_bytes(path) if (path := self.file(name)) else None):
                raise ModelChanged(f"{self.name}: {name} changed after it was read. Start again.")

    @property
    def is_downloaded(self) -> bool:
        shards = text_shards(self._index) if self._index else [SINGLE_SHARD]
        return all(map(self._source.is_downloaded, (*shards, *self._dense_shards)))

    @cached_property
    def fingerprint(self) -> str:
        shards = text_shards(self._index) if self._index else {SINGLE_SHARD}
        if missing := {name for name in shards if "/" not in name} - set(self._source.names()):
            raise self._missing_shard(min(missing))
        if self.commit is None:  # a folder may be in the middle of a copy, which the headers show
            for name in sorted(shards):
                self._shard(name)
        digests = [*sorted(map(self._digest, shards)), *map(self._digest, self._dense_shards)]
        spec = replace(self.spec, tied_head=self.ties_head)
        self.check_unchanged()  # hashing takes long enough for another model to arrive
        hashed = json.dumps([*identity(self._family, spec), digests], sort_keys=True)
        return hashlib.sha256(hashed.encode()).hexdigest()

    @cached_property
    def ties_head(self) -> bool:
        """A stored head with other values outranks the config."""
        if not self._may_tie:
            return False
        names = self.listed_names()
        embedding, head = self._family.EMBEDDING, self._family.HEAD
        if head not in names or embedding not in names:
            return True
        if not self.spec.tied_head:
            return False
        shards = [self._index[names[name]] if self._index else SINGLE_SHARD for name in (embedding, head)]

        def compare() -> dict[str, str]:
            # An index may still list a tied tensor that its writer dropped.
            stored = names[head] in self._shard(shards[1]).entries
            tied = not stored or same_values(self._table(embedding), self._table(head))
            return {"head": "tied" if tied else "own"}

        if remembered("digests", " ".join([head, *map(self._digest, shards)]), compare)["head"] == "tied":
            return True
        structlog.get_logger().warning(
            f"{head} differs from the embedding, so it is used; set tie_word_embeddings to false",
            model=self.name,
        )
        return False

    def weight_bytes(self, quant: str = "none") -> WeightBytes:
        """With each matrix of a quantised checkpoint counted as it is stored. No shard is downloaded."""
        return self.spec.weight_bytes(quant, self._storage)

    @cached_property
    def _storage(self) -> Storage:
        if self.spec.coding is None:
            return {}
        try:
            names = self.listed_names()
        except ModelError as error:
            if self.commit is None:
                raise
            # A batcher needs no shard, so it can start with no network on the small files alone.
            structlog.get_logger().warning(
                "the tensors' names cannot be read, so the memory budget takes none to be left unquantised",
                model=self.name,
                reason=str(error),
            )
            return {}
        return storage_of(self._family, self.spec, names)

    def open_tower(self, adapter: "TowerAdapter | None" = None) -> "SafetensorsTower | None":
        config = self.read_object("config.json") or {}
        if self.pooling or not self.is_multimodal or config.get("vision_config") is None:
            return None
        # Imported here, which keeps a text model's start quick.
        from baton.model.checkpoint.tower import ShardAccess, open_stored_tower

        with reading(f"{self.name}: config.json"):
            self._family.tile_rules()
        access = ShardAccess(self._source, self._index, self._shard, self._digest)
        return open_stored_tower(self, config, access, adapter)

    @property
    def family(self) -> Family:
        return self._family

    def _layer(self, index: int) -> list[BlockTensors]:
        return self.changed_layer(index, lambda _, tensor: tensor)

    def changed_layer(self, index: int, change: Callable[[str, Tensor], Tensor]) -> list[BlockTensors]:
        """`change` gets each stored tensor with its name, before it is cut into roles."""
        family, names = self._family, self._names
        prefix = family.LAYER_PREFIX.format(index)
        stored = {name.removeprefix(prefix) for name in names if name.startswith(prefix)}
        used = set()

        def locate(name: str) -> tuple[Shard, str]:
            used.add(name)
            return self._locate(name)

        def take_outer(name: str, shape: tuple[int, ...]) -> Tensor:
            coded = self.spec.coding and find_coded(self.spec.coding, name, shape, names, locate)
            shard, stored_name = locate(name)
            return change(name, coded or shard.tensor(stored_name, shape))

        def take(name: str, shape: tuple[int, ...]) -> Tensor:
            return take_outer(prefix + name, shape)

        blocks = [
            find_tensors(
                each,
                family.NAMINGS[type(each.body)],
                stored,
                take,
                family.outer_tensors(each.body, take_outer),
            )
            for each in self.spec.layers[index]
        ]
        self._refuse_strays(index, used)
        return blocks

    def _refuse_strays(self, index: int, used: set[str]) -> None:
        """The last layer also answers for any that follow it in the files."""
        family, count = self._family, len(self.spec.layers)
        prefixes, following = [family.LAYER_PREFIX.format(index)], family.LAYER_PREFIX.format(count)
        if index == count - 1 and f"{following}{family.PREDICTOR_TENSOR}" not in self._names:
            prefixes.append(following)
        ignored = family.ignored_tensors(index) + (ACTIVATION_SCALES if self.spec.coding else ())
        for name, stored_name in self._names.items():
            is_stray = name.startswith(tuple(prefixes)) and name not in used
            if is_stray and not any(part in name for part in ignored):
                raise ModelError(
                    f"{self.name} has the tensor {stored_name}, which config.json does not call for. "
                    "Ignoring it would change the model; check that both belong together."
                )

    def embedding(self) -> Tensor:
        # A writer that drops one of two tied tensors may keep either.
        names, embedding, head = self._names, self._family.EMBEDDING, self._family.HEAD
        return self._table(head if self._may_tie and embedding not in names and head in names else embedding)

    def final_norm(self) -> Tensor:
        return self._tensor(self._family.FINAL_NORM, (self.spec.hidden,))

    def head(self) -> Tensor:
        return self.embedding() if self.ties_head else self._table(self._family.HEAD)

    def dense(self) -> list[Linear]:
        def linear(index: int, layer: Dense) -> Linear:
            def take(part: str, *shape: int) -> Tensor:
                if self._dense_shards:
                    return self._shard(self._dense_shards[index]).tensor(f"linear.{part}", shape)
                return self._tensor(f"{self._family.DENSE[index]}.{part}", shape)

            weight = take("weight", layer.outputs, layer.inputs)
            return Linear(weight, take("bias", layer.outputs) if layer.biased else None)

        return [linear(*each) for each in enumerate(self.pooling.dense if self.pooling else ())]

    def _table(self, name: str) -> Tensor:
        return self._tensor(name, (self.spec.vocab, self.spec.hidden))

    def _read_index(self) -> dict[str, str] | None:
        """Each tensor's shard, or None where there is one shard."""
        if SINGLE_SHARD in self._source.names():
            return None
        values = self.read_object(INDEX)
        if values is None:
            raise self._lacking(f"{SINGLE_SHARD} or {INDEX}")
        with reading(f"{self.name}: {INDEX}"):
            shards = ShardIndex.model_validate(values).weight_map
            if not shards or not all(map(_is_inside, shards.values())):
                expected = "a map from tensor names to files in the model's own folder"
                raise BadField.wrong("weight_map", shards, expected)
        return shards

    @cached_property
    def _names(self) -> dict[str, str]:
        """The stored name of each of the text model's tensors."""
        return self._usual_names(self._index or self._shard(SINGLE_SHARD).entries)

    def _usual_names(self, stored: Collection[str]) -> dict[str, str]:
        names = text_names(stored)
        return (
            {self._family.usual_name(name): each for name, each in names.items()} if self.pooling else names
        )

    def listed_names(self) -> dict[str, str]:
        """As `_names`, but of a shard that is not downloaded it fetches only the header."""
        remote = None if self._index else self._source.remote_tensors(SINGLE_SHARD)
        return self._usual_names(remote) if remote else self._names

    def _locate(self, name: str) -> tuple[Shard, str]:
        stored_name = self._names.get(name, name)
        shard = self._index.get(stored_name) if self._index else SINGLE_SHARD
        if shard is None:
            raise ModelError(f"{self.name} lacks the tensor {name}, which config.json calls for.")
        return self._shard(shard), stored_name

    def _tensor(self, name: str, shape: tuple[int, ...]) -> Tensor:
        shard, stored_name = self._locate(name)
        return shard.tensor(stored_name, shape)

    def _shard(self, name: str) -> Shard:
        if name not in self._shards:
            file = self._source.pinned(name)
            if file is None:
                raise self._missing_shard(name)
            self._shards[name] = Shard(file)
        return self._shards[name]

    def _digest(self, shard: str) -> str:
        if (digest := self._source.digest(shard)) is None:
            raise self._missing_shard(shard)
        return digest

    def _missing_shard(self, name: str) -> ModelError:
        if name in self._dense_shards:
            return ModelError(f"{self.name}: {name} is missing. Baton reads no pickle file in its place.")
        return ModelError(f"{self.name}: the shard {name} is missing. Download the model again.")

    def _lacking(self, what: str) -> ModelError:
        names = self._source.names()
        suffixes = {PurePosixPath(name).suffix.lower() for name in names}
        if models := models_among(names):
            advice = f"For the GGUF model in it, name {self.name}:{models[0]}."
        elif ".safetensors" not in suffixes and suffixes & {".bin", ".pt", ".pth", ".ckpt"}:
            advice = "Its weights are pickle files, which can run code; convert them to safetensors."
        elif "snapshots" in names:
            advice = "It is a hub cache entry; give the model's hub name, or a folder under snapshots/."
        else:
            advice = "A model is a config.json with safetensors weights beside it, or a GGUF file."
        return ModelError(f"{self.name} has no {what}. {advice}")


def _is_inside(name: object) -> bool:
    return (
        isinstance(name, str) and "\0" not in name and not {"/", "//", ".."} & set(PurePosixPath(name).parts)
    )
