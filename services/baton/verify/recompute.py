"""What the model would choose at each position of a claimed reply, from one pass over all of it."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from functools import cached_property
from itertools import islice

import numpy as np

from baton.backends.interface import Floats, Ints, Pick, Runtime, Span, Tower
from baton.backends.load import load_head, load_layers, load_tower
from baton.backends.tiles import tiles_in
from baton.gateway.mesh.interface import Job
from baton.model.checkpoint.base import Checkpoint
from baton.model.spec import PAGE_TOKENS
from baton.protocol.images import CHANNELS, ImageTile
from baton.protocol.sampling import Finish, Token
from baton.protocol.state import StateUse
from baton.sampler.core import PICK_ROWS
from baton.sampler.grammar.compiler import GrammarCache
from baton.sampler.grammar.guide import GrammarFault, GrammarGuide
from baton.verify.verdicts import CannotTell, Mismatch

STEP_ROWS = 512  # bounds the activations held, but for the rest of a tile; no bit depends on it
REPLY_SLOT, PROMPT_SLOT = _SLOTS = range(2)  # of recurrent layers


Tiles = tuple[ImageTile, ...]


class Recomputer:
    def __init__(self, checkpoint: Checkpoint, runtime: Runtime) -> None:
        self._checkpoint, self._runtime = checkpoint, runtime
        self._layers = load_layers(checkpoint, range(len(checkpoint.spec.layers)), runtime)
        self._head = load_head(checkpoint, runtime)
        self._grammars = GrammarCache(checkpoint)
        self._pages = range(0)
        self._window = checkpoint.spec.window
        self._ring = 0  # pages, that any step's rows can see
        # The prompt whose KV is in the pages, and whose state is in `PROMPT_SLOT`.
        self._held: tuple[tuple[int, ...], Tiles] | None = None
        self._encoded: tuple[bytes, Floats] | None = None  # the latest tile's digest and rows

    def run(
        self, job: Job, claimed: Sequence[int], pixels: Mapping[bytes, bytes] | None = None
    ) -> tuple[list[Token], Finish | None]:
        """Any scored prompt tokens, then the model's own, up to the first that is not as claimed.

        The finish is None where the model would go on. `pixels` has those of the job's tiles, by digest.
        """
        prompt, sampling = job.prompt, job.sampling
        history = np.array([*prompt, *claimed[: sampling.max_tokens]], np.int32)
        sequence = _PickSequence(job, history, self._guide(job))
        pending = iter(sequence)
        tokens: list[Token] = []
        for residual in self._forward(job, history, pixels or {}):
            for row in range(0, len(residual), PICK_ROWS):
                rows = residual[row : row + PICK_ROWS]
                picks = list(islice(pending, len(rows)))
                for token in self._head.pick(rows[: len(picks)], picks) if picks else ():
                    if token is None:
                        raise CannotTell("The model computes a value that is not finite within this reply.")
                    tokens.append(token)
                    if token.id != history[token.position]:
                        return tokens, None
        next(pending, None)  # which judges the last token
        if sequence.fault:
            raise Mismatch(f"The request's grammar fails within this reply: {sequence.fault}.")
        return tokens, sequence.finish

    def _guide(self, job: Job) -> GrammarGuide | None:
        sampling = job.sampling
        if not (sampling.grammar and sampling.max_tokens):
            return None
        try:
            return self._grammars.start(sampling.grammar, sampling.stop_tokens, ()).result()
        except GrammarFault as fault:
            raise Mismatch(f"The request's grammar allows no reply: {fault}.") from fault

    def _forward(self, job: Job, history: Ints, pixels: Mapping[bytes, bytes]) -> Iterator[Floats]:
        """The residuals of the rows that the job picks from. Choices share their prompt's work."""
        prompt, tiles = job.prompt, tuple(each.tile for each in job.images)
        first = 0 if job.sampling.score_prompt else len(prompt) - 1
        uncut = tiles if self._checkpoint.spec.whole_tiles else ()
        self._reserve(len(history), STEP_ROWS + max((tile.tokens for tile in uncut), default=0))
        begin = end = first if (prompt, tiles) == self._held else 0
        self._held = None
        while (start := end) < len(history) - 1:
            end = min(start + STEP_ROWS, len(history) - 1)
            end = next((tile.end for tile in uncut if tile.position < end < tile.end), end)
            shared = len(prompt) - 1  # each choice runs the prompt's last row again
            state = StateUse(
                slot=REPLY_SLOT,
                source=PROMPT_SLOT if 0 < begin == start else None,
                snapshots=((shared, PROMPT_SLOT),) if start < shared <= end else (),
            )
            wanted = max(0, end - max(start, first))
            span = Span(start, end - start, self._pages, wanted, state=state, images=tiles)
            span = self._with_window(span, len(prompt))
            residual = self._layers.forward([span], history[start:end], self._image_rows(span, pixels))
            self._held = (prompt, tiles) if end >= shared else None
            yield residual

    def _reserve(self, length: int, step_rows: int) -> None:
        ring = (self._window + step_rows) // PAGE_TOKENS + 2
        if length > len(self._pages) * PAGE_TOKENS or ring > self._ring:
            self._pages, self._ring, self._held = range(-(-length // PAGE_TOKENS)), ring, None
            self._layers.reserve(len(self._pages), 2 * ring if self._window else None, len(_SLOTS))

    def _image_rows(self, span: Span, pixels: Mapping[bytes, bytes]) -> Floats | None:
        start, end = span.position, span.position + span.count
        parts = [
            self._encode(tile, pixels[tile.digest])[max(0, start - tile.position) : end - tile.position]
            for tile in tiles_in(span)
        ]
        return np.concatenate(parts) if parts else None

    def _encode(self, tile: ImageTile, pixels: bytes) -> Floats:
        if not self._encoded or self._encoded[0] != tile.digest:
            assert self._checkpoint.tower
            encoding = self._tower.start(np.frombuffer(pixels, np.uint8).reshape(tile.height, -1, CHANNELS))
            encoding.advance(self._checkpoint.tower.spec.work(tile.width, tile.height))
            self._encoded = tile.digest, encoding.rows
        return self._encoded[1]

    @cached_property
    def _tower(self) -> Tower:
        return load_tower(self._checkpoint, self._runtime)

    def _with_window(self, span: Span, prompt_length: int) -> Span:
        """Sliding layers go round one ring of pages for the prompt, which lasts, and one for the reply."""
        if not self._window:
            return span
        first = max(0, span.position + 1 - self._window) // PAGE_TOKENS
        indices = range(first, -(-(span.position + span.count) // PAGE_TOKENS))
        pages = [each % self._ring + self._ring * (each * PAGE_TOKENS >= prompt_length) for each in indices]
        return replace(span, window_pages=pages, window_start=first)


class _PickSequence:
    """A pick for each known position, until the sequence would end."""

    def __init__(self, job: Job, history: Ints, guide: GrammarGuide | None) -> None:
        self._job, self._history, self._guide = job, history, guide
        self.finish: Finish | None = None
        self.fault: str | None = None

    def __iter__(self) -> Iterator[Pick]:
        sampling, history, guide = self._job.sampling, self._history, self._guide
        start = len(self._job.prompt)
        end = start + sampling.max_tokens
        for position in range(1, start) if sampling.score_prompt else ():
            yield Pick(sampling, history[:position], start, int(history[position]))
        for position in range(start, len(history)):
            if guide and guide.complete:
                break
            yield Pick(sampling, history[:position], start, mask=guide.mask if guide else None)
            if (token := int(history[position])) in sampling.stop_tokens:
                self.finish = guide.ending if guide else "stop"
                return
            if guide and position + 1 < end:
                try:
                    guide.advance(token)
                except GrammarFault as fault:
                    self.fault = str(fault)
                    return
        self.finish = "stop" if guide and guide.complete else "length" if len(history) == end else None
