"""A vision tower on the native kernels, with compute threads of its own."""

from functools import partial

import numpy as np
from numpy.typing import NDArray

from baton.backends.interface import Runtime
from baton.backends.native.limits import check_tower_limits
from baton.backends.native.packing import Packer, norm
from baton.kernels import _native
from baton.kernels.engine import start_engine
from baton.model.blocks import LayerNorm, RmsNorm
from baton.model.checkpoint.base import Checkpoint
from baton.model.towers.checkpoint import TowerCheckpoint
from baton.model.towers.encoding import PiecewiseEncoding
from baton.model.towers.patches import PositionTables, TilePatches
from baton.model.vision import GridRope, PatchAttention, PatchEmbedding, PatchMerger
from baton.model.weights import BlockTensors, GgmlTensor, widen

RUN_PATCHES = 512  # that go through a pass together, which bounds the scratch space


class NativeRoles:
    """Makes the engine's values of a block's tensors. The names of its packed files begin with `name`."""

    def __init__(self, packer: Packer, quant: str, name: str, stored: BlockTensors) -> None:
        self._packer, self._quant, self._name = packer, quant, name
        self.stored, self.block = stored, stored.block

    def matrix(self, *roles: str) -> _native.Matrix:
        """Of projections of one input. Those that the block lacks are passed over."""
        first, *others = (role for role in roles if role in self.stored.tensors)
        if not (bounds := self.vector(f"{first}.clip")):
            return self._packed(first, *others)
        return self._packed(first).clipped(bounds, self.matrix(*others) if others else None)

    def _packed(self, *roles: str) -> _native.Matrix:
        parts = list(map(self.stored.linear, roles))
        is_stored_so = any(isinstance(part.weight, GgmlTensor) for part in parts)
        quant = self._quant if self.block.weights()[roles[0]].rounded and not is_stored_so else "none"
        return self._packer.pack("-".join((self._name, *roles)), quant, [parts])[0]

    def vector(self, role: str) -> list[float]:
        weight = self.stored.tensors.get(role)
        return widen(weight.read()).tolist() if weight else []

    def norm(self, role: str, kind: LayerNorm | RmsNorm | None) -> _native.Norm:
        """An RMS norm whose role the block lacks has no weights."""
        if kind is None:
            return _native.Norm()
        if isinstance(kind, LayerNorm):
            return _native.Norm(
                widen(self.stored.tensors[role].read()), kind.eps, self.vector(f"{role}.bias")
            )
        weight = self.stored.tensors.get(role)
        return norm(weight, kind) if weight else _native.Norm(np.ones(kind.size, np.float32), kind.eps)

    def path(self) -> _native.ResidualPath:
        """Of a `TowerBlock`."""
        before = self.norm("norm", getattr(self.block, "layer_norm", None) or self.block.before)
        return _native.ResidualPath(before, self.norm("after_norm", self.block.after), 1, 1)


def _embedding(roles: NativeRoles) -> _native.PatchEmbedding:
    body: PatchEmbedding = roles.block.body
    return _native.PatchEmbedding(
        roles.matrix("patch"),
        roles.norm("pixel_norm", body.pixel_norm),
        roles.norm("patch_norm", body.patch_norm),
        roles.norm("sum_norm", body.sum_norm),
    )


def _layer(attention: NativeRoles, mlp: NativeRoles) -> _native.TowerLayer:
    body: PatchAttention = attention.block.body
    rope = body.grid_rope or GridRope(())
    norms = {"query_norm": body.head_norm, "key_norm": body.head_norm, "value_norm": body.value_norm}
    return _native.TowerLayer(
        attention.matrix("query", "key", "value"),
        attention.matrix("output"),
        mlp.matrix("gate", "up"),
        mlp.matrix("down"),
        attention.path(),
        _native.BidirectionalShape(body.heads, body.kv_heads, body.head_dim, 0, body.scale),
        _native.GridRope(rope.frequencies, rope.split),
        [attention.norm(role, kind) for role, kind in norms.items()],
        mlp.path(),
        _native.Activation[mlp.block.body.activation],
    )


def _merger(roles: NativeRoles) -> _native.PatchMerger:
    body: PatchMerger = roles.block.body
    return _native.PatchMerger(
        up=roles.matrix("up") if body.width else None,
        output=roles.matrix("output"),
        patches=body.merge**2,
        norm=roles.norm("norm", body.norm),
        pool_gain=body.pool_gain,
        shift=roles.vector("shift"),
        scale=roles.vector("scale"),
        rms_norm=roles.norm("rms_norm", body.rms_norm),
    )


class NativeTower:
    def __init__(self, tower: TowerCheckpoint, text: Checkpoint, runtime: Runtime) -> None:
        """Its packed files lie among those of the `text` model, so that they are listed and freed with it."""
        self.spec = spec = tower.spec
        check_tower_limits(spec, tower.name)
        self._engine = start_engine(runtime.threads, runtime.isa)
        packer = Packer(self._engine, text, keep=runtime.keep_packed, keep_plain=runtime.keep_plain)
        roles, name = partial(NativeRoles, packer, runtime.quant), f"tower-{tower.fingerprint[:32]}"
        embedding = roles(name, tower.embedding())
        layers = [
            _layer(*(roles(f"{name}-{index}", block) for block in tower.layer(index)))
            for index in range(len(spec.layers))
        ]
        self.tables = PositionTables(spec, embedding.stored.tensors)
        self.steps = _native.Tower(
            self._engine, _embedding(embedding), layers, _merger(roles(name, tower.merger()))
        )

    def start(self, pixels: NDArray[np.uint8]) -> "NativeTileEncoding":
        return NativeTileEncoding(self, TilePatches(self.spec, pixels))


class NativeTileEncoding(PiecewiseEncoding):
    def __init__(self, tower: NativeTower, tile: TilePatches) -> None:
        super().__init__(tile, RUN_PATCHES)
        self._tower = tower
        self._state: _native.TileState | None = _native.TileState(tower.steps, len(tile))

    def _release(self) -> None:
        self._state = None

    def _run(self, index: int, run: range) -> None:
        tower, tile, state = self._tower, self._tile, self._state
        assert state is not None
        if index:
            tower.steps.finish(state, index - 1, run.start, len(run))
        else:
            tower.steps.embed(state, run.start, tile.values(run), tower.tables.entries(tile, run))
        if index < len(tower.spec.layers):
            tower.steps.project(state, index, run.start, np.stack(tile.places(run), 1, dtype=np.int32))
        else:
            granule = tower.spec.granule
            tower.steps.merge(state, run.start, self._rows[run.start // granule : run.stop // granule])
