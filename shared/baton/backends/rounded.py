"""What either back end loads under a K-quant. It needs the kernels, which do the rounding."""

from baton.backends.rounding import ModelRounder
from baton.model.checkpoint.base import Checkpoint
from baton.model.spec import WeightBytes
from baton.model.towers.checkpoint import TowerCheckpoint
from baton.model.weights import BlockTensors, Linear, Tensor


class RoundedCheckpoint(Checkpoint):
    """Another checkpoint as a K-quant rounds it. The quant is named beside its fingerprint, not in it."""

    def __init__(self, stored: Checkpoint, quant: str, threads: int) -> None:
        self.name, self.commit, self.spec = stored.name, stored.commit, stored.spec
        self.is_multimodal = stored.is_multimodal
        self._stored, self._rounder = stored, ModelRounder(stored.spec, quant, threads)

    def read(self, name: str) -> bytes | None:
        return self._stored.read(name)

    def open_tower(self) -> TowerCheckpoint | None:
        return self._stored.open_tower()

    def check_unchanged(self) -> None:
        self._stored.check_unchanged()

    @property
    def fingerprint(self) -> str:
        return self._stored.fingerprint

    @property
    def ties_head(self) -> bool:
        return self.spec.tied_head and self._stored.ties_head

    def weight_bytes(self, quant: str = "none") -> WeightBytes:
        return self._stored.weight_bytes(quant)

    def _layer(self, index: int) -> list[BlockTensors]:
        return self._rounder.layer(index, self._stored.layer(index))

    def embedding(self) -> Tensor:
        return self.head() if self.ties_head else self._rounder.embedding(self._stored.embedding())

    def final_norm(self) -> Tensor:
        return self._stored.final_norm()

    def dense(self) -> list[Linear]:
        return self._stored.dense()

    def head(self) -> Tensor:
        return self._rounder.head(self._stored.head(), self.final_norm())
