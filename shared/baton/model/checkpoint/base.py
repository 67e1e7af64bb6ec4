"""A model's files, opened: its description, its identity and its tensors by role, whatever the format.

A checkpoint gives each file's bytes as it first saw them, or raises `ModelChanged`.
"""

import hashlib
from abc import ABC, abstractmethod
from functools import cached_property
from typing import Any

from baton.model.checkpoint.file_names import TEXT_FILES, further_text_files
from baton.model.config.pooling_files import POOLING_FILES
from baton.model.encoder import Pooling
from baton.model.errors import ModelError
from baton.model.fields import parse_object
from baton.model.spec import ModelSpec, WeightBytes
from baton.model.tokenizer.declared import CONFIG
from baton.model.tokenizer.word_pieces import WORD_PIECES
from baton.model.towers.checkpoint import TowerCheckpoint
from baton.model.weights import BlockTensors, Linear, Tensor


class Checkpoint(ABC):
    name: str  # as the user gave it
    commit: str | None  # of a hub model
    spec: ModelSpec
    is_multimodal: bool = False
    keeps_all_tokens: bool = True  # of its original tokenizer, even those past the model's rows

    @property
    def pooling(self) -> Pooling | None:
        """None for a model that generates."""
        return self.spec.pooling

    @property
    def tower(self) -> TowerCheckpoint | None:
        """None for a model that reads no images. Asking reads no weights."""
        return self._tower if isinstance(self._tower, TowerCheckpoint) else None

    @property
    def why_no_tower(self) -> str:
        """Whole sentences, or nothing where there is a tower."""
        return self._tower if isinstance(self._tower, str) else ""

    @cached_property
    def _tower(self) -> TowerCheckpoint | str:
        try:
            return self.open_tower() or f"{self.name} reads only text."
        except ModelError as error:
            return str(error)

    def open_tower(self) -> TowerCheckpoint | None:
        """Raises `ModelError` for a tower that Baton cannot run, which never stops the text model."""
        return None

    @abstractmethod
    def read(self, name: str) -> bytes | None:
        """One of the model's small files, such as its tokenizer, or None where it has none."""

    def read_object(self, name: str) -> dict[str, Any] | None:
        return None if (data := self.read(name)) is None else parse_object(data, f"{self.name}: {name}")

    @abstractmethod
    def check_unchanged(self) -> None:
        """Raises `ModelChanged` unless the small files that were read are still the same."""

    @cached_property
    def text_digest(self) -> str:
        """A SHA-256 of the config, the tokenizer, the chat template and the defaults."""
        digests = [hashlib.sha256(self.read(name) or b"").digest() for name in TEXT_FILES]
        model, config = (self.read_object(name) or {} for name in ("config.json", CONFIG))
        further = further_text_files(model, config, self.has)
        if self.pooling:
            further += [*POOLING_FILES, *[WORD_PIECES] * (not self.has("tokenizer.json"))]
        for name in further:
            if data := self.read(name):
                digests.append(name.encode() + hashlib.sha256(data).digest())
        return hashlib.sha256(b"".join(digests)).hexdigest()

    def has(self, name: str) -> bool:
        return self.read(name) is not None

    def find_tensors(self) -> None:
        """Asking for a tensor downloads its shard and checks its shape, and reads none of its weights."""
        for index in range(len(self.spec.layers)):
            self.layer(index)
        self.embedding()
        if self.spec.final_norm:
            self.final_norm()
        if self.pooling:
            self.dense()
        else:
            self.head()

    @property
    def is_downloaded(self) -> bool:
        """Whether every tensor can be read with no network."""
        return True

    @property
    @abstractmethod
    def fingerprint(self) -> str:
        """A SHA-256 of the description and the weights, wherever they are kept."""

    @property
    @abstractmethod
    def ties_head(self) -> bool:
        """Whether the embedding is also the head."""

    @abstractmethod
    def weight_bytes(self, quant: str = "none") -> WeightBytes: ...

    def layer(self, index: int) -> list[BlockTensors]:
        """The layer's blocks, with a tensor of the right shape for each weight that they declare."""
        if not 0 <= index < (count := len(self.spec.layers)):
            raise ModelError(f"{self.name} has layers 0 to {count - 1}; there is no layer {index}.")
        return self._layer(index)

    @abstractmethod
    def _layer(self, index: int) -> list[BlockTensors]: ...

    @abstractmethod
    def embedding(self) -> Tensor: ...

    @abstractmethod
    def final_norm(self) -> Tensor: ...

    @abstractmethod
    def head(self) -> Tensor: ...

    def dense(self) -> list[Linear]:
        """One for each of the pooling's dense layers."""
        return []
