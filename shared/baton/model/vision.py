"""A vision tower as data: a patch embedding, layers of blocks, a merger, and how images are scaled for it.

A tile is cut into square patches. Each square of `merge` x `merge` patches becomes one token. Patches are
numbered token by token, and row by row within a token, so a token's patches are always neighbours.

Encoding makes one more pass over the patches than there are layers. Pass p finishes layer p - 1 for a patch,
which reads every patch's key and value, and then makes its query, key and value for layer p. The first pass
begins with the embedding, and the last ends with the merger. One patch in one pass is a *tower row*, and a
count of those is all of an encoding's progress.
"""

import math
import re
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import Literal

from baton.model.blocks import Block, Body, BodyT, LayerNorm, Mlp, RmsNorm, Weight, projections, vectors
from baton.model.encoder import BidirectionalAttention
from baton.model.quants import matrix_bytes
from baton.protocol.images import CHANNELS

Rgb = tuple[float, float, float]


@dataclass(frozen=True)
class OwnSize:
    """One tile, whose sides are the nearest multiples of a token's, scaled if its area is out of bounds."""

    min_pixels: int
    max_pixels: int


@dataclass(frozen=True)
class TokenBudget:
    """One tile, scaled up or down to the most tokens that fit."""

    tokens: int


@dataclass(frozen=True)
class SquareTiles:
    """A grid of square tiles, and then the whole image as one more."""

    side: int
    longest_edge: int  # to which the image is first scaled; 0 leaves it as it is
    splits: bool = True  # otherwise there is only the whole image


@dataclass(frozen=True)
class ImageProcessor:
    """How an image becomes tiles, and which texts stand around them in a prompt."""

    sizing: OwnSize | TokenBudget | SquareTiles
    resample: int  # as Pillow numbers its filters
    placeholder: str  # the image token's text, which a chat template writes once for an image
    around: tuple[str, str] = ("", "")  # what the maker's template itself writes before and after that
    opening: str = ""  # before each tile
    closing: str = ""  # after the last
    part_label: str = ""  # follows a grid tile's opening; it has {row} and {column}, which count from 1
    whole_label: str = ""  # follows the opening of the whole image

    @property
    def marker_pattern(self) -> str:
        """A regular expression for any one of these texts."""
        texts = (
            self.placeholder,
            *self.around,
            self.opening,
            self.closing,
            self.part_label,
            self.whole_label,
        )
        patterns = (
            re.escape(each.replace("{row}", "\0").replace("{column}", "\0")) for each in texts if each
        )
        return "|".join(dict.fromkeys(each.replace("\0", "[0-9]+") for each in patterns))


def layer_norms(**norms: LayerNorm | None) -> dict[str, Weight]:
    present = {role: Weight((norm.size,)) for role, norm in norms.items() if norm}
    return present | {f"{role}.bias": each for role, each in present.items()}


@dataclass(frozen=True)
class PatchEmbedding(Body):
    """sum_norm(patch_norm(patch(pixel_norm(values))) + position), where any norm may be absent.

    A patch's values run by row, then column, then channel. Each is byte * gain + shift, for its channel.
    `grid` positions are a square table, row by row, which is stretched bilinearly from corner to corner of
    the tile. `axes` positions are an entry of `columns` plus one of `rows`.
    """

    hidden: int
    patch: int  # its side, in pixels
    gains: Rgb
    shifts: Rgb
    positions: Literal["grid", "axes"]
    side: int  # of the grid, or the length of each axis
    biased: bool = True
    pixel_norm: LayerNorm | None = None
    patch_norm: LayerNorm | None = None
    sum_norm: LayerNorm | None = None

    @property
    def inputs(self) -> int:
        return self.patch**2 * CHANNELS

    def weights(self) -> dict[str, Weight]:
        tables = {"positions": self.side**2}
        if self.positions == "axes":
            tables = {"columns": self.side, "rows": self.side}
        return (
            {"patch": Weight((self.hidden, self.inputs))}
            | vectors(self.hidden, **{"patch.bias": self.biased})
            | {role: Weight((rows, self.hidden), looked_up=True) for role, rows in tables.items()}
            | layer_norms(pixel_norm=self.pixel_norm, patch_norm=self.patch_norm, sum_norm=self.sum_norm)
        )

    def activations(self) -> int:
        return self.inputs + 2 * self.hidden


@dataclass(frozen=True)
class GridRope:
    """Rope over a whole head. Half of its pairs turn by the patch's row, and half by its column.

    The first half of the pairs turn by the row, and a pair is one channel from each half of the head. With
    `split`, each half of the head is paired within itself instead, and the first turns by the column.
    """

    frequencies: tuple[float, ...]  # radians a patch, for one axis's head_dim / 4 pairs
    split: bool = False


@dataclass(frozen=True)
class PatchAttention(BidirectionalAttention):
    """Every patch of a tile sees every other. It has neither `rope` nor `radius`."""

    grid_rope: GridRope | None = None  # after any head norm
    value_norm: RmsNorm | None = None  # of each value; it has no weights


@dataclass(frozen=True)
class TowerBlock(Block[BodyT]):
    """With `clipped`, each matrix has a `ROLE.clip`: the least and the most input, then output."""

    layer_norm: LayerNorm | None = None  # in place of `before`; its roles are `norm` and `norm.bias`
    clipped: bool = False

    def weights(self) -> dict[str, Weight]:
        weights = super().weights()
        clips = {f"{role}.clip": Weight((4,)) for role, each in weights.items() if each.rounded}
        return weights | layer_norms(norm=self.layer_norm) | (clips if self.clipped else {})


TowerLayer = tuple[TowerBlock[PatchAttention], TowerBlock[Mlp]]


@dataclass(frozen=True)
class PatchMerger(Body):
    """Makes one row of the text model from a token's patches, by the steps that it has, in this order."""

    hidden: int
    outputs: int
    merge: int  # a token is so many patches wide and high
    norm: LayerNorm | None = None  # of each patch
    pool_gain: float = 0.0  # the patches' mean times this; at 0 they lie side by side instead
    standardised: bool = False  # (x - shift) * scale
    rms_norm: RmsNorm | None = None  # it has no weights
    width: int = 0  # gelu(up(x)), in the exact form, has so many outputs
    biased: tuple[str, ...] = ()  # of `up`, and of `output`, which is the last step

    @property
    def joined(self) -> int:
        """The floats of a token, once its patches are one."""
        return self.hidden if self.pool_gain else self.hidden * self.merge**2

    def weights(self) -> dict[str, Weight]:
        shapes = {"up": (self.width, self.joined)} if self.width else {}
        shapes["output"] = self.outputs, self.width or self.joined
        standard = vectors(self.joined, shift=self.standardised, scale=self.standardised)
        return layer_norms(norm=self.norm) | standard | projections(shapes, self.biased)

    def activations(self) -> int:
        return self.joined + self.width + self.outputs


def tower_quant(quant: str) -> str:
    """What a choice of `--quant` gives a tower's projections."""
    return "none" if quant == "none" else "int8"


@dataclass(frozen=True)
class TowerSpec:
    """Its methods take a tile's sides in pixels. Pixels past the last whole token are not read."""

    embedding: PatchEmbedding
    layers: tuple[TowerLayer, ...]
    merger: PatchMerger
    image_token: int
    processor: ImageProcessor
    stored_bytes: int = 2  # of one unrounded weight

    @property
    def hidden(self) -> int:
        return self.embedding.hidden

    @property
    def token_side(self) -> int:
        """In pixels."""
        return self.embedding.patch * self.merger.merge

    @property
    def granule(self) -> int:
        """A token's patches. A piece of an encoding may end at any multiple of so many tower rows."""
        return self.merger.merge**2

    @property
    def passes(self) -> int:
        return len(self.layers) + 1

    @property
    def max_tokens(self) -> int:
        """Of one tile."""
        sizing = self.processor.sizing
        if isinstance(sizing, OwnSize):
            return sizing.max_pixels // self.token_side**2
        return sizing.tokens if isinstance(sizing, TokenBudget) else (sizing.side // self.token_side) ** 2

    def grid(self, width: int, height: int) -> tuple[int, int]:
        """The columns and rows of tokens."""
        return width // self.token_side, height // self.token_side

    def patches(self, width: int, height: int) -> int:
        return math.prod(self.grid(width, height)) * self.granule

    def work(self, width: int, height: int) -> int:
        """In tower rows."""
        return self.passes * self.patches(width, height)

    def check_tile(self, width: int, height: int) -> None:
        """Raises `ValueError` for a size that the tower cannot encode."""
        columns, rows = self.grid(width, height)
        if min(columns, rows) < 1 or columns * rows > self.max_tokens:
            raise ValueError(
                f"a tile of {width} x {height} pixels has {columns} x {rows} tokens; "
                f"the tower takes from 1 to {self.max_tokens}"
            )
        longest = max(columns, rows) * self.merger.merge
        if self.embedding.positions == "axes" and longest > self.embedding.side:
            raise ValueError(f"a tile is {longest} patches long; the tower takes {self.embedding.side}")

    def pieces(self, width: int, height: int, start: int, stop: int) -> Iterator[tuple[int, range]]:
        """Tower rows `start` to `stop` - 1, as each pass that they touch, with its patches among them."""
        patches = self.patches(width, height)
        for index in range(start // patches, -(-stop // patches)):
            if run := range(max(start - index * patches, 0), min(stop - index * patches, patches)):
                yield index, run

    def flops(self, width: int, height: int, start: int, stop: int) -> float:
        """Of tower rows `start` to `stop` - 1. A multiply-add counts as two."""
        patches, total = self.patches(width, height), 0.0
        for index, run in self.pieces(width, height, start, stop):
            attending = self.layers[index - 1][0].body.flops(patches) if index else 0
            total += len(run) * (2 * self._products[index] + attending)
        return total

    def weight_bytes(self, quant: str = "none") -> int:
        blocks = (block for layer in self.layers for block in layer)
        parts = (self.embedding.weights(), *(each.weights() for each in blocks), self.merger.weights())
        return sum(
            matrix_bytes(weight.shape, tower_quant(quant), self.stored_bytes)
            if weight.rounded
            else math.prod(weight.shape) * self.stored_bytes
            for part in parts
            for weight in part.values()
        )

    def encoding_bytes(self, width: int, height: int) -> int:
        """What an encoding holds between pieces: residuals, queries, and two layers' keys and values."""
        bodies = [attention.body for attention, _ in self.layers]
        heads = max(((each.heads + 4 * each.kv_heads) * each.head_dim for each in bodies), default=0)
        patches = self.patches(width, height)
        floats = patches * (self.hidden + heads) + patches // self.granule * self.merger.outputs
        return 4 * floats + width * height * CHANNELS

    @cached_property
    def _products(self) -> list[float]:
        """For each pass, the multiply-adds of one patch with the matrices."""

        def size(body: Body, *roles: str) -> int:
            rounded = {role: each for role, each in body.weights().items() if each.rounded}
            return sum(math.prod(rounded[role].shape) for role in roles or rounded)

        products: list[float] = [self.hidden * self.embedding.inputs]
        for attention, mlp in self.layers:
            products[-1] += size(attention.body, "query", "key", "value")
            products.append(size(attention.body, "output") + size(mlp.body))
        products[-1] += size(self.merger) / self.granule
        return products
