"""What the builders of all kinds of block share."""

from abc import ABC, abstractmethod
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Generic

from baton.backends.interface import Runtime
from baton.backends.native.packing import Packer, norm
from baton.kernels import _native
from baton.model.blocks import Block, Body, BodyT, RmsNorm
from baton.model.weights import BlockTensors, Linear, widen

Matrices = Iterator[_native.Matrix]


@dataclass(frozen=True)
class LayerTarget:
    """Where a layer's blocks go."""

    stack: _native.Stack
    packer: Packer
    index: int
    is_last: bool  # of the model's layers that read other rows, and in its last stage
    runtime: Runtime
    attentions: dict[int, _native.Block]  # of the stage's layers so far, for those that borrow from one

    def lender(self, body: Body) -> _native.Block | None:
        return None if (layer := body.lender()) is None else self.attentions[layer]


class BlockBuilder(ABC, Generic[BodyT]):
    def __init__(self, stored: BlockTensors) -> None:
        self.stored = stored
        self.block: Block[BodyT] = stored.block
        self.body = self.block.body
        before, after = self.norm("norm", self.block.before), self.norm("after_norm", self.block.after)
        (scale,) = self.vector("residual_scale") or [1.0]
        self.path = _native.ResidualPath(before, after, self.block.gain, scale)
        if self.block.sum_norm:
            weight = widen(stored.tensors["sum_norm"].read())
            self.path.sum = _native.Norm(weight, self.block.sum_norm.eps, self.vector("sum_norm.bias"))

    @abstractmethod
    def matrices(self) -> list[list[Linear]]:
        """The parts of each matrix that --quant rounds. Their order is part of the format of packed files."""

    @abstractmethod
    def add(self, to: LayerTarget, packed: Matrices) -> None:
        """Adds the block to the stack. It takes its own matrices from `packed`."""

    def linears(self, *matrices: str) -> list[list[Linear]]:
        """Each matrix is its roles, with spaces between. Those that the block lacks are passed over."""
        present = ([role for role in each.split() if role in self.stored.tensors] for each in matrices)
        return [list(map(self.stored.linear, roles)) for roles in present if roles]

    def unrounded(self, to: LayerTarget, roles: str) -> _native.Matrix:
        return to.packer.pack(f"layer-{to.index}-{roles.split()[0]}", "none", self.linears(roles))[0]

    def norm(self, role: str, kind: RmsNorm | None) -> _native.Norm:
        """An empty one, where the block has none."""
        weight = self.stored.tensors.get(role)
        return norm(weight, kind) if weight and kind else _native.Norm()

    def vector(self, role: str) -> list[float]:
        weight = self.stored.tensors.get(role)
        return widen(weight.read()).tolist() if weight else []
