"""A tower's files, opened: its description, its identity and its tensors by role, whatever the format."""

import hashlib
import json
from abc import ABC, abstractmethod
from dataclasses import replace
from functools import cached_property

from baton.model.config.identity import by_name
from baton.model.spec import ModelSpec
from baton.model.vision import TowerSpec
from baton.model.weights import BlockTensors


class TowerCheckpoint(ABC):
    """Making one reads no weights. Each tensor has the shape and the order that its block declares."""

    def __init__(self, name: str, spec: TowerSpec, text: ModelSpec) -> None:
        self.name, self.spec, self._text = name, spec, text

    @cached_property
    def fingerprint(self) -> str:
        """A SHA-256 of the description, of how the text layers treat a tile, and of the weights."""
        described = by_name(replace(self.spec, stored_bytes=2))
        hashed = json.dumps([described, by_name(self._text.tile_rules), self.digests()], sort_keys=True)
        return hashlib.sha256(hashed.encode()).hexdigest()

    @abstractmethod
    def digests(self) -> list[str]:
        """Of the files that hold the weights, and of anything else that decides their values."""

    def weight_bytes(self, quant: str = "none") -> int:
        return self.spec.weight_bytes(quant)

    def find_tensors(self) -> None:
        """Downloads their files and checks their shapes, and reads no weights."""
        self.embedding()
        for index in range(len(self.spec.layers)):
            self.layer(index)
        self.merger()

    @abstractmethod
    def embedding(self) -> BlockTensors: ...

    @abstractmethod
    def layer(self, index: int) -> list[BlockTensors]:
        """Its attention, then its MLP."""

    @abstractmethod
    def merger(self) -> BlockTensors: ...
