"""What a model's processor makes of an image of some size: its tiles, and the texts around them. Pure.

The sizes are transformers', down to the order of the floating-point operations, since a pixel more or less
can add a row of tokens.
"""

import math
from dataclasses import dataclass

from baton.gateway.images.spec import Box, Cuts, Size
from baton.model.vision import OwnSize, SquareTiles, TokenBudget, TowerSpec

LOW_DETAIL_PIXELS = 512 * 512  # for a model that takes images at their own size
TRAINED_BUDGETS = (70, 140, 280, 560, 1120)  # Gemma 4's
LONGEST_TILED_EDGE = 4096


@dataclass(frozen=True, slots=True)
class TileShape:
    width: int  # in pixels
    height: int
    columns: int  # in tokens
    rows: int

    @property
    def tokens(self) -> int:
        return self.columns * self.rows


@dataclass(frozen=True, slots=True)
class ImageLayout:
    parts: tuple[str | TileShape, ...]  # in the prompt's order; no two texts are neighbours
    cuts: Cuts


def lay_out(
    tower: TowerSpec, size: Size, max_tokens: int | None = None, low_detail: bool = False
) -> ImageLayout:
    """`size` is the upright image's. `max_tokens` is for all its tiles, but leaves it at least one."""
    processor, side = tower.processor, tower.token_side
    most = min(max_tokens or tower.max_tokens, tower.max_tokens)
    match processor.sizing:
        case SquareTiles() as sizing:
            tiles = 1 if low_detail else max_tokens and max(1, max_tokens // tower.max_tokens)
            return _square_tiles(tower, _tiled_sizes(sizing, size, tiles), sizing.side)
        case TokenBudget(tokens):
            most = min(most, TRAINED_BUDGETS[0]) if low_detail else most
            budgets = (tokens, *(each for each in reversed(TRAINED_BUDGETS) if each < tokens), most)
            fillings = (_filling(size, side, budget) for budget in budgets)
            scaled = next(each for each in fillings if _shape(tower, each).tokens <= most)
        case OwnSize(least, largest):
            most = min(most, LOW_DETAIL_PIXELS // side**2) if low_detail else most
            largest = largest if most == tower.max_tokens else most * side**2
            scaled = _within(_own_size(size, side, min(least, largest), largest), side, most)
    parts = (processor.opening, _shape(tower, scaled), processor.closing)
    return ImageLayout(
        tuple(filter(None, parts)), Cuts(processor.resample, (scaled,), (_whole(scaled, scaled),))
    )


def _own_size(size: Size, side: int, least: int, largest: int) -> Size:
    """`least` and `largest` are areas."""
    columns, rows = (round(each / side) for each in size)
    if columns * rows * side**2 > largest:
        shrink = math.sqrt(math.prod(size) / largest)
        columns, rows = (math.floor(each / shrink / side) for each in size)
    elif columns * rows * side**2 < least:
        grow = math.sqrt(least / math.prod(size))
        columns, rows = (math.ceil(each * grow / side) for each in size)
    return max(columns, 1) * side, max(rows, 1) * side


def _within(size: Size, side: int, tokens: int) -> Size:
    """Rounding up can leave an image over its limit. Its longer side then gives way."""
    short = min(min(size) // side, math.isqrt(tokens))
    long = min(max(size) // side, tokens // short)
    return (long * side, short * side) if size[0] >= size[1] else (short * side, long * side)


def _filling(size: Size, side: int, tokens: int) -> Size:
    scale = math.sqrt(tokens * side**2 / math.prod(size))
    columns, rows = (math.floor(scale * each / side) for each in size)
    if not (columns and rows):
        strip = min(max(size) // min(size), tokens)
        columns, rows = (strip, 1) if size[0] >= size[1] else (1, strip)
    return columns * side, rows * side


def _tiled_sizes(sizing: SquareTiles, size: Size, most_tiles: int | None) -> tuple[Size, ...]:
    """The sizes that the image goes through. The last is whole tiles."""
    edge, side = sizing.longest_edge, sizing.side
    while True:
        first = _with_longest_edge(size, edge) if edge else size
        covered = _stretched(first, math.ceil(max(first) / side) * side)
        columns, rows = (math.ceil(max(each, 1) / side) if sizing.splits else 1 for each in covered)
        if columns * rows == 1 or most_tiles is None or columns * rows + 1 <= most_tiles:
            return first, (columns * side, rows * side)
        edge = (max(columns, rows) - 1) * side


def _with_longest_edge(size: Size, edge: int) -> Size:
    """The other side is made even."""
    short = min(_stretched(size, edge))
    short = max(1, short + short % 2)
    width, height = (edge, short) if size[0] >= size[1] else (short, edge)
    if edge > LONGEST_TILED_EDGE:
        width, height = _stretched((width, height), LONGEST_TILED_EDGE)
    return max(width, 1), max(height, 1)


def _stretched(size: Size, edge: int) -> Size:
    """The longer side becomes `edge`, and the other is rounded down."""
    aspect = size[0] / size[1]
    return (edge, int(edge / aspect)) if aspect >= 1 else (int(edge * aspect), edge)


def _square_tiles(tower: TowerSpec, sizes: tuple[Size, ...], side: int) -> ImageLayout:
    processor, square = tower.processor, (side, side)
    shape, (width, height) = _shape(tower, square), sizes[-1]
    parts: list[str | TileShape] = []
    tiles: list[tuple[Box, Size]] = []
    if is_split := sizes[-1] != square:
        for top in range(0, height, side):
            for left in range(0, width, side):
                label = processor.part_label.format(row=top // side + 1, column=left // side + 1)
                parts += ["\n" * (top > 0 and left == 0) + processor.opening + label, shape]
                tiles.append(((left, top, left + side, top + side), square))
    parts += ["\n\n" * is_split + processor.opening + processor.whole_label, shape, processor.closing]
    cuts = Cuts(processor.resample, sizes, (*tiles, _whole(sizes[-1], square)))
    return ImageLayout(tuple(filter(None, parts)), cuts)


def _whole(size: Size, scaled: Size) -> tuple[Box, Size]:
    return (0, 0, *size), scaled


def _shape(tower: TowerSpec, size: Size) -> TileShape:
    return TileShape(*size, *tower.grid(*size))
