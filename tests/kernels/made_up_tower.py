"""Towers of seeded weights with no files behind them, in sizes that reach every padded edge."""

import zlib
from dataclasses import dataclass
from types import SimpleNamespace

import numpy as np

from baton.backends.interface import Runtime
from baton.backends.native.tower import NativeTower
from baton.model.blocks import LayerNorm, Mlp, RmsNorm
from baton.model.towers.checkpoint import TowerCheckpoint
from baton.model.vision import (
    GridRope,
    ImageProcessor,
    PatchAttention,
    PatchEmbedding,
    PatchMerger,
    TokenBudget,
    TowerBlock,
    TowerSpec,
)
from baton.model.weights import BlockTensors, RowView

LEVELS = (0.0078, 0.0081, 0.0075), (-1.0, -0.9, -1.1)


def tower_spec(kind, *, hidden=72, heads=2, dim=72, width=136, layers=2, patch=4, outputs=50):
    """Each kind has the steps of the family that it is named for."""
    layer_norm, rms_norm, head_norm = LayerNorm(hidden, 1e-6), RmsNorm(hidden, 1e-6), RmsNorm(dim, 1e-6)
    frequencies = tuple(1 / (1 + i * i) for i in range(dim // 4))
    if kind == "unified":
        norms = LayerNorm(3 * patch**2, 1e-5), layer_norm, layer_norm
        embedding = PatchEmbedding(hidden, patch, *LEVELS, "axes", 256, True, *norms)
        layer, layers, merger = (), 0, PatchMerger(hidden, outputs, 1, rms_norm=rms_norm)
    elif kind in ("gemma", "clipped"):
        embedding = PatchEmbedding(hidden, patch, *LEVELS, "axes", 256, biased=False)
        own = {"head_norm": head_norm, "value_norm": head_norm, "grid_rope": GridRope(frequencies, True)}
        bodies = PatchAttention(hidden, heads, heads // 2, dim, **own), Mlp(hidden, width, activation="gelu")
        layer = tuple(
            TowerBlock(each, rms_norm, after=rms_norm, clipped=kind == "clipped") for each in bodies
        )
        merger = PatchMerger(hidden, outputs, 3, pool_gain=8.5, standardised=True, rms_norm=rms_norm)
    else:
        embedding = PatchEmbedding(hidden, patch, *LEVELS, "grid", 32)
        own = {"biased": ("query", "key", "value", "output"), "scale": 0.125}
        attention = PatchAttention(
            hidden, heads, heads, dim, **own, grid_rope=GridRope(frequencies) if kind == "qwen" else None
        )
        mlp = Mlp(hidden, width, ("up", "down"), "ungated_gelu_tanh")
        layer = tuple(TowerBlock(each, None, layer_norm=layer_norm) for each in (attention, mlp))
        merger = PatchMerger(hidden, outputs, 4)
        if kind == "qwen":
            merger = PatchMerger(hidden, outputs, 2, layer_norm, width=4 * hidden, biased=("up", "output"))
    return TowerSpec(
        embedding, (layer,) * layers, merger, 0, ImageProcessor(TokenBudget(1 << 14), 3, "<image>")
    )


@dataclass(frozen=True)
class ArrayTensor(RowView):
    values: np.ndarray
    dtype: str = "f32"

    @property
    def shape(self):
        return self.values.shape

    def read(self):
        if self.dtype == "bf16":
            return (self.values.view(np.uint32) >> 16).astype(np.uint16)
        return self.values.astype(np.float16 if self.dtype == "f16" else np.float32)

    def rows(self, first, count):
        return ArrayTensor(self.values[first : first + count], self.dtype)


class MadeUpTower(TowerCheckpoint):
    """`edit(role, tensor)` may put another tensor in the place of any."""

    def __init__(self, spec, dtype="f32", edit=lambda role, tensor: tensor):
        super().__init__("made-up", spec, SimpleNamespace(tile_rules={}))
        self._dtype, self._edit = dtype, edit

    def digests(self):
        return [self._dtype]

    def embedding(self):
        return self._tensors(TowerBlock(self.spec.embedding, None), "embedding")

    def layer(self, index):
        return [self._tensors(block, index) for block in self.spec.layers[index]]

    def merger(self):
        return self._tensors(TowerBlock(self.spec.merger, None), "merger")

    def _tensors(self, block, place):
        tensors = {}
        for role, weight in block.weights().items():
            seeded = np.random.RandomState(zlib.crc32(f"{place} {role}".encode()))
            values = seeded.uniform(-1, 1, weight.shape)
            if role.endswith(".clip"):
                values = values / 4 + [-1.5, 1.5, -1.5, 1.5]
            elif len(weight.shape) == 2:
                values *= 2 / np.sqrt(weight.shape[1])
            else:
                values = values / 4 + (not role.endswith("bias"))
            tensors[role] = self._edit(role, ArrayTensor(values.astype(np.float32), self._dtype))
        return BlockTensors(block, tensors)

    def native(self, **runtime):
        text = SimpleNamespace(name="made-up", fingerprint="0" * 64, spec=self.spec)
        return NativeTower(self, text, Runtime(**{"threads": 1, "keep_packed": False} | runtime))


def noise(spec, columns, rows, seed=0):
    """The pixels of so many tokens, and a few more that are not read."""
    shape = rows * spec.token_side + 1, columns * spec.token_side + 2, 3
    return np.random.RandomState(seed).randint(0, 256, shape, np.uint8)


def encode(tower, pixels, granules=None):
    """In pieces of so many granules, in turn and over again, or else whole."""
    spec, encoding, done, turn = tower.spec, tower.start(pixels), 0, 0
    work = spec.work(pixels.shape[1], pixels.shape[0])
    while done < work:
        done = min(work, done + granules[turn % len(granules)] * spec.granule) if granules else work
        encoding.advance(done)
        turn += 1
    return encoding.rows
