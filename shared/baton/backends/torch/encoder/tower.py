"""A vision tower in plain PyTorch. A piece runs a few patches at a time, so memory is linear in patches."""

from collections.abc import Callable
from functools import partial

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor
from torch.nn import functional

from baton.backends.footprint import BIDIRECTIONAL_QUERIES
from baton.backends.interface import Runtime
from baton.backends.torch.linear import TorchLinear
from baton.backends.torch.ops import TorchLayerNorm, TorchNorm, load, open_device
from baton.model.blocks import LayerNorm, RmsNorm
from baton.model.towers.checkpoint import TowerCheckpoint
from baton.model.towers.encoding import PiecewiseEncoding
from baton.model.towers.patches import PositionTables, TilePatches
from baton.model.vision import GridRope, PatchAttention, PatchMerger, TowerSpec
from baton.model.weights import BlockTensors, GgmlTensor, widen

Operation = Callable[[Tensor], Tensor]

TANH_GELU = partial(functional.gelu, approximate="tanh")
ACTIVATIONS: dict[str, Operation] = {
    "silu": functional.silu,
    "gelu": TANH_GELU,
    "ungated_gelu": functional.gelu,
    "ungated_gelu_tanh": TANH_GELU,
}


class TorchRoles:
    """Makes operations of a block's tensors."""

    def __init__(self, stored: BlockTensors, device: torch.device, quant: str) -> None:
        self.stored, self.block, self.device, self._quant = stored, stored.block, device, quant

    def linear(self, role: str) -> Operation:
        stored = self.stored.linear(role)
        is_rounded = self.block.weights()[role].rounded and not isinstance(stored.weight, GgmlTensor)
        linear = TorchLinear(stored, self.device, self._quant if is_rounded else "none")
        if (clip := self.stored.tensors.get(f"{role}.clip")) is None:
            return linear
        least_in, most_in, least_out, most_out = widen(clip.read()).tolist()
        return lambda x: linear(x.clamp(least_in, most_in)).clamp(least_out, most_out)

    def norm(self, role: str, norm: LayerNorm | RmsNorm | None) -> Operation:
        """An RMS norm whose role the block lacks has no weights."""
        if isinstance(norm, LayerNorm):
            return TorchLayerNorm(norm, self.stored.linear(role), self.device)
        return TorchNorm(norm, self.stored.tensors.get(role), self.device) if norm else lambda x: x

    def around(self) -> tuple[Operation, Operation]:
        """The norms before and after a `TowerBlock`'s body."""
        before = getattr(self.block, "layer_norm", None) or self.block.before
        return self.norm("norm", before), self.norm("after_norm", self.block.after)


def _turned(x: Tensor, rope: GridRope, columns: Tensor, rows: Tensor) -> Tensor:
    """`x` is [patches, heads, head_dim]."""
    frequencies = torch.tensor(rope.frequencies, dtype=torch.float32, device=x.device)
    angles = (
        torch.stack((columns, rows) if rope.split else (rows, columns), 1)[:, None, :, None] * frequencies
    )
    members = 3 if rope.split else 2  # the dimension of a pair's two channels; the other is that of the axes
    first, second = torch.unflatten(x, 2, (2, 2, -1)).unbind(members)
    cos, sin = angles.cos(), angles.sin()
    return torch.stack([first * cos - second * sin, second * cos + first * sin], members).flatten(2)


class TorchTowerLayer:
    def __init__(self, attention: TorchRoles, mlp: TorchRoles) -> None:
        body: PatchAttention = attention.block.body
        self.body = body
        self._before, self._after = attention.around()
        self._inputs = [
            (attention.linear(role), attention.norm(f"{role}_norm", norm))
            for role, norm in {
                "query": body.head_norm,
                "key": body.head_norm,
                "value": body.value_norm,
            }.items()
        ]
        self._output = attention.linear("output")
        self._before_mlp, self._after_mlp = mlp.around()
        self._up, self._down = mlp.linear("up"), mlp.linear("down")
        self._gate = mlp.linear("gate") if "gate" in mlp.stored.tensors else None
        self._activation = ACTIVATIONS[mlp.block.body.activation]

    def project(self, residual: Tensor, columns: Tensor, rows: Tensor) -> list[Tensor]:
        """Queries, keys and values, each [heads, patches, head_dim]."""
        x, body = self._before(residual), self.body
        made = [norm(linear(x).view(len(x), -1, body.head_dim)) for linear, norm in self._inputs]
        if body.grid_rope:
            made[:2] = (_turned(each, body.grid_rope, columns, rows) for each in made[:2])
        return [each.transpose(0, 1) for each in made]

    def finish(self, residual: Tensor, queries: Tensor, keys: Tensor, values: Tensor) -> Tensor:
        body = self.body
        # The queries that share a key head become more rows of it, which every fused kernel takes.
        grouped = queries.reshape(1, body.kv_heads, -1, body.head_dim)
        mixed = functional.scaled_dot_product_attention(grouped, keys[None], values[None], scale=body.scale)
        residual = residual + self._after(
            self._output(mixed.reshape(queries.shape).transpose(0, 1).flatten(1))
        )
        x = self._before_mlp(residual)
        wide = self._activation(self._gate(x)) * self._up(x) if self._gate else self._activation(self._up(x))
        return residual + self._after_mlp(self._down(wide))


class TorchPatchEmbedding:
    def __init__(self, spec: TowerSpec, roles: TorchRoles) -> None:
        body, self._device = spec.embedding, roles.device
        self._tables, self._patch = PositionTables(spec, roles.stored.tensors), roles.linear("patch")
        self._pixel_norm = roles.norm("pixel_norm", body.pixel_norm)
        self._patch_norm = roles.norm("patch_norm", body.patch_norm)
        self._sum_norm = roles.norm("sum_norm", body.sum_norm)

    def __call__(self, tile: TilePatches, run: range) -> Tensor:
        values, entries = (
            torch.from_numpy(each).to(self._device)
            for each in (tile.values(run), self._tables.entries(tile, run))
        )
        return self._sum_norm(self._patch_norm(self._patch(self._pixel_norm(values))) + entries)


class TorchPatchMerger:
    def __init__(self, roles: TorchRoles) -> None:
        body: PatchMerger = roles.block.body
        self._body = body
        self._norm, self._rms_norm = roles.norm("norm", body.norm), roles.norm("rms_norm", body.rms_norm)
        self._standard = [
            load(roles.stored.tensors[role], roles.device).float()
            for role in ("shift", "scale")
            if body.standardised
        ]
        self._up, self._output = roles.linear("up") if body.width else None, roles.linear("output")

    def __call__(self, residual: Tensor) -> Tensor:
        body = self._body
        tokens = torch.unflatten(self._norm(residual), 0, (-1, body.merge**2))
        x = tokens.mean(1) * body.pool_gain if body.pool_gain else tokens.flatten(1)
        if self._standard:
            shift, scale = self._standard
            x = (x - shift) * scale
        x = self._rms_norm(x)
        return self._output(functional.gelu(self._up(x)) if self._up else x)


class TorchTower:
    def __init__(self, checkpoint: TowerCheckpoint, runtime: Runtime) -> None:
        self.spec, self.device = checkpoint.spec, open_device(runtime.device, runtime.threads)
        roles = partial(TorchRoles, device=self.device, quant=runtime.quant)
        self.embedding = TorchPatchEmbedding(self.spec, roles(checkpoint.embedding()))
        self.layers = [
            TorchTowerLayer(*map(roles, checkpoint.layer(index))) for index in range(len(self.spec.layers))
        ]
        self.merger = TorchPatchMerger(roles(checkpoint.merger()))

    def start(self, pixels: NDArray[np.uint8]) -> "TorchTileEncoding":
        return TorchTileEncoding(self, TilePatches(self.spec, pixels))


class TorchTileEncoding(PiecewiseEncoding):
    """Keys and values alternate between two buffers, since a pass reads one layer's and writes the next's."""

    def __init__(self, tower: TorchTower, tile: TilePatches) -> None:
        super().__init__(tile, BIDIRECTIONAL_QUERIES)
        self._tower = tower
        self._held: list[Tensor] = []  # the residuals, the queries, and [buffer, keys or values, ...]

    def advance(self, stop: int) -> None:
        with torch.inference_mode():
            super().advance(stop)
        if self._held:
            self._held[0][0, 0].item()  # waits for the device, since a piece's time sizes the next

    def _release(self) -> None:
        self._held = []

    def _run(self, index: int, run: range) -> None:
        tower, own = self._tower, slice(run.start, run.stop)
        if index:
            residuals, queries, pairs = self._held
            residual = tower.layers[index - 1].finish(
                residuals[own], queries[:, own], *pairs[(index - 1) % 2]
            )
        else:
            residual = tower.embedding(self._tile, run)
        if index == len(tower.layers):
            granule = tower.spec.granule
            self._rows[run.start // granule : run.stop // granule] = tower.merger(residual).cpu().numpy()
            return
        residuals, queries, pairs = self._held = self._held or self._buffers()
        columns, rows = (torch.from_numpy(each).to(tower.device) for each in self._tile.places(run))
        query, key, value = tower.layers[index].project(residual, columns, rows)
        residuals[own], queries[:, own] = residual, query
        pairs[index % 2, 0, :, own], pairs[index % 2, 1, :, own] = key, value

    def _buffers(self) -> list[Tensor]:
        body, patches = self._tower.layers[0].body, len(self._tile)
        shapes = (
            (patches, body.hidden),
            (body.heads, patches, body.head_dim),
            (2, 2, body.kv_heads, patches, body.head_dim),
        )
        return [torch.empty(shape, device=self._tower.device) for shape in shapes]
