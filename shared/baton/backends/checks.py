"""Whether a call fits the model and the KV cache. Each check raises `ValueError`, and changes nothing."""

from collections.abc import Sequence
from itertools import pairwise

import numpy as np

from baton.backends.interface import Floats, Ints, Pick, Span
from baton.backends.tiles import tile_rows, tiles_in
from baton.model.spec import PAGE_TOKENS, ModelSpec
from baton.protocol.state import MAX_TENTATIVE_ROWS


def check_step(
    spec: ModelSpec,
    spans: Sequence[Span],
    inputs: Ints | Floats,
    embeds: bool,
    pages: int,
    window_pages: int,
    state_slots: int,
    image_rows: Floats | None = None,
) -> None:
    has_images = image_rows is not None
    for span in spans:
        end = span.position + span.count
        if not 0 <= span.position < end <= spec.context:
            raise ValueError(
                f"positions {span.position} to {end - 1} are outside a context of {spec.context}"
            )
        if not 0 <= span.wanted <= span.count:
            raise ValueError(f"a span of {span.count} rows cannot give {span.wanted}")
        if span.images:
            has_images = True
            _check_tiles(spec, span)
        if not spec.causal:
            if span.position or not 0 <= span.second_text <= span.count:
                raise ValueError("a span of an encoder must be a whole text, or a whole pair")
            continue
        if len(span.pages) * PAGE_TOKENS < end:
            raise ValueError(f"{len(span.pages)} pages cannot hold {end} positions")
        if min(span.pages) < 0 or max(span.pages) >= pages:
            raise ValueError(f"a span names a page outside the cache, which has {pages}")
        if spec.window:
            _check_window(span, spec.window, window_pages)
    if spec.recurrent:
        _check_states(spans, state_slots)
    if has_images:
        _check_image_rows(spec, image_rows, len(tile_rows(spans)) if embeds else 0)
    rows = sum(span.count for span in spans)
    if not embeds:
        _check_floats(inputs, (rows, spec.carried))
        if spec.carried > spec.hidden:  # each row ends with its token, which indexes a table
            _check_tokens(spec, inputs[:, -1].tolist())
    elif inputs.dtype != np.int32 or inputs.shape != (rows,):
        raise ValueError(f"expected {rows} int32 token ids, not {inputs.dtype} {inputs.shape}")
    elif rows:
        _check_tokens(spec, [int(inputs.min()), int(inputs.max())])


def check_part(spec: ModelSpec, layers: range, part: range) -> None:
    if not layers.start <= part.start < part.stop <= layers.stop:
        raise ValueError(f"layers {part.start} to {part.stop - 1} are not among those that are held")
    if not {part.start, part.stop} <= {*spec.cuts, len(spec.layers)}:
        raise ValueError(f"layers {part.start} to {part.stop - 1} share their KV with others")
    if spec.recurrent:
        raise ValueError("a recurrent state takes its rows in all layers at once")


def _check_tiles(spec: ModelSpec, span: Span) -> None:
    """Those that hold its rows. Earlier ones had their turn."""
    tiles = tiles_in(span)
    if any(tile.end > later.position for tile, later in pairwise(tiles)):
        raise ValueError("a sequence's tiles overlap, or are out of order")
    if spec.whole_tiles and tiles and (end := span.position + span.count) < tiles[-1].end:
        raise ValueError(f"a span cannot end at {end}, inside a tile whose rows see up to {tiles[-1].end}")


def _check_image_rows(spec: ModelSpec, image_rows: Floats | None, count: int) -> None:
    if image_rows is None:
        if count:
            raise ValueError(f"{count} rows lie in tiles, but the step has no image rows")
    elif image_rows.dtype != np.float32 or image_rows.shape != (count, spec.hidden):
        found = f"{image_rows.dtype} {image_rows.shape}"
        raise ValueError(f"expected float32 image rows of {(count, spec.hidden)}, not {found}")


def _check_window(span: Span, window: int, pages: int) -> None:
    own, start = span.window_table
    first, end = max(0, span.position + 1 - window), span.position + span.count
    if not 0 <= start * PAGE_TOKENS <= first or (start + len(own)) * PAGE_TOKENS < end:
        raise ValueError(f"{len(own)} pages from page {start} cannot hold positions {first} to {end - 1}")
    if min(own) < 0 or max(own) >= pages:
        raise ValueError(f"a span names a page outside the sliding layers' cache, which has {pages}")


def _check_states(spans: Sequence[Span], slots: int) -> None:
    written: list[int] = []
    for span in spans:
        use = span.state
        start, settled = span.position - use.kept, span.position + span.count - use.tentative
        if not 0 <= start <= settled or max(use.kept, use.tentative) > MAX_TENTATIVE_ROWS:
            rows = f"{span.count} rows at {span.position}"
            raise ValueError(f"{rows} cannot keep {use.kept} and leave {use.tentative} tentative")
        if use.source is not None and use.kept:
            raise ValueError("a snapshot has no tentative rows to keep")
        positions = [position for position, _ in use.snapshots]
        if positions != sorted({each for each in positions if start < each <= settled}):
            raise ValueError(f"a state that goes from {start} to {settled} has no snapshots at {positions}")
        written += (use.slot, *(slot for _, slot in use.snapshots))
    named = [*written, *{span.state.source for span in spans if span.state.source is not None}]
    if max(named, default=-1) >= slots:
        raise ValueError(f"a span names a state slot outside the cache, which has {slots}")
    if len(set(named)) < len(named):
        raise ValueError("a step writes a state slot that it also names elsewhere")


def check_residual(spec: ModelSpec, residual: Ints | Floats, rows: int) -> None:
    _check_floats(residual, (rows, spec.hidden))


def checked_skips(spec: ModelSpec, rows: Floats, counts: Sequence[int], skipped: Sequence[int]) -> list[int]:
    """For each text that is pooled, how many rows to leave out."""
    check_residual(spec, rows, sum(counts))
    if min(counts, default=1) < 1 or min(skipped, default=0) < 0:
        raise ValueError("a text has no row to pool")
    return [min(skip, count - 1) for skip, count in zip(skipped or [0] * len(counts), counts, strict=True)]


def _check_floats(residual: Ints | Floats, shape: tuple[int, int]) -> None:
    if residual.dtype != np.float32 or residual.shape != shape:
        raise ValueError(f"expected a float32 residual of {shape}, not {residual.dtype} {residual.shape}")


def check_picks(spec: ModelSpec, residual: Floats, picks: Sequence[Pick]) -> None:
    check_residual(spec, residual, len(picks))
    for pick in picks:
        if pick.prompt_length < 0:
            raise ValueError(f"a prompt cannot have {pick.prompt_length} tokens")
        _check_tokens(spec, [token for token, _ in pick.sampling.logit_bias])
        if pick.given is not None:
            _check_tokens(spec, [pick.given])
        if pick.mask is not None:
            _check_mask(spec, pick.mask)
        if pick.sampling.penalises and len(pick.history):  # nothing else reads the history
            _check_tokens(spec, [int(pick.history.min()), int(pick.history.max())])


def _check_mask(spec: ModelSpec, mask: bytes) -> None:
    if len(mask) != -(-spec.vocab // 8) or mask[-1] >> ((spec.vocab - 1) % 8 + 1):
        raise ValueError(f"a mask does not fit a vocabulary of {spec.vocab}")
    if mask == bytes(len(mask)):
        raise ValueError("a mask allows no token")


def _check_tokens(spec: ModelSpec, tokens: Sequence[int]) -> None:
    for token in tokens:
        if not 0 <= token < spec.vocab:
            raise ValueError(f"token {token} is outside a vocabulary of {spec.vocab}")
