"""A model for the simulation, which checks all that it reads.

The fake KV cache records the scope and the text for which each slot was written, and checks on every read
that they are the reader's, in a full layer and, if the world has a window, in a sliding one. The fake model's
output is a hash of all the tokens that it reads, so one wrong slot also changes the text.
If the world has state slots, each records the scope and the text that its state has taken in, likewise.
A row in a tile reads as a token made from the tile's pixels, so those too are part of the text.
"""

from concurrent.futures import Future
from dataclasses import replace
from functools import lru_cache
from itertools import chain
from operator import itemgetter
from types import SimpleNamespace

import numpy as np

from baton.backends.checks import check_step
from baton.model.spec import PAGE_TOKENS
from baton.protocol.sampling import Token
from baton.sampler.acceptance import NO_DRAFT

VOCAB = 50
POISON = VOCAB  # a token that kills the first stage; the model never chooses it


def digest(tokens):
    return hash(tuple(tokens)) % 65521  # exact in float32


def choose(state, sampling, position):
    return hash((state, sampling.seed, position)) % VOCAB


def tile_tokens(pixel_digest, count):
    return [VOCAB + 1 + (int.from_bytes(pixel_digest[:2]) + row) % 60000 for row in range(count)]


def as_read(tokens, tiles):
    """The text as the layers see it."""
    text = list(tokens)
    for tile in tiles:
        text[tile.position : tile.end] = tile_tokens(tile.digest, tile.tokens)
    return tuple(text[: len(tokens)])


def expected(job):
    """A job's tokens and finish, with no batching and no cache."""
    tokens, sampling = list(as_read(job.prompt, [each.tile for each in job.images])), job.sampling
    scored = range(1, len(tokens)) if sampling.score_prompt else ()
    output = [Token(position=p, id=job.prompt[p], logprob=-digest(tokens[:p])) for p in scored]
    for _ in range(sampling.max_tokens):
        state, position = digest(tokens), len(tokens)
        tokens.append(choose(state, sampling, position))
        output.append(Token(position=position, id=tokens[-1], logprob=-state))
        if tokens[-1] in sampling.stop_tokens:
            return output, "stop"
    return output, "length"


@lru_cache(4096)  # most steps add one token to a text that was stamped just before
def stamps(scope, tokens):
    """What the KV of each position must hold: its token, and a hash of the scope and all the text so far."""
    if not tokens:
        return []
    before = stamps(scope, tokens[:-1])
    return [*before, (tokens[-1], hash(before[-1] if before else (ord(scope), 0)))]


class FakeLayers:
    """The residual is [token, digest of the tokens so far]."""

    def __init__(self, limits, last):
        self.cache = [[None] * PAGE_TOKENS for _ in range(limits.pages)]
        self.window_cache = [[None] * PAGE_TOKENS for _ in range(limits.window_pages)]
        self.window = limits.window
        # For each slot, the stamps of the rows in its lasting state, and of its tentative rows.
        self.states = [(None, [])] * limits.state_slots
        self.limits = limits
        self.last = last
        self.stamps = []  # for each span in the next call, from position 0

    def forward(self, spans, inputs, image_rows=None):
        if any(span.images for span in spans):
            inputs = self._with_tiles(spans, inputs, image_rows)
        tokens = iter(inputs.tolist() if inputs.ndim == 1 else inputs[:, 0].astype(int).tolist())
        written = set()
        for own, span in zip(self.stamps, spans, strict=True):
            for position in range(span.position, span.position + span.count):
                page, offset = place = span.pages[position // PAGE_TOKENS], position % PAGE_TOKENS
                assert place not in written, "two rows of a step write one slot"
                written.add(place)
                self.cache[page][offset] = (next(tokens), own[position][1])
        if self.window:
            self._slide(spans)
        if self.states:
            self._recur(spans)
        rows = []
        for own, span in zip(self.stamps, spans, strict=True):
            read = list(chain(*map(self.cache.__getitem__, span.pages)))[: len(own)]
            assert read == own, "a sequence read KV that is not of its text"
            seen = tuple(map(itemgetter(0), read))
            kept = span.wanted if self.last else span.count
            rows += [(seen[end], digest(seen[: end + 1])) for end in range(len(seen) - kept, len(seen))]
        return np.array(rows, np.float32).reshape(-1, 2)

    def _with_tiles(self, spans, inputs, image_rows):
        inside = []
        for span in spans:
            end = span.position + span.count
            is_broken = any(tile.position < end < tile.end for tile in span.images)
            assert not (is_broken and self.limits.tower.whole_tiles), "a span ends inside a tile"
            inside += [any(t.position <= p < t.end for t in span.images) for p in range(span.position, end)]
        if inputs.ndim == 1 and any(inside):
            inputs[inside] = image_rows[:, 0]
        return inputs

    def _recur(self, spans):
        limits, rows = self.limits, sum(span.count for span in spans)
        spec = SimpleNamespace(
            context=limits.context, window=self.window, recurrent=True, causal=True, carried=1, hidden=1
        )
        pools = limits.pages, limits.window_pages, limits.state_slots
        check_step(
            spec, [replace(span, images=()) for span in spans], np.zeros((rows, 1), np.float32), False, *pools
        )
        for own, span in zip(self.stamps, spans, strict=True):
            use = span.state
            lasting, tentative = self.states[use.slot if use.source is None else use.source]
            assert use.source is None or not tentative, "a sequence read a running state as a snapshot"
            lasting = [] if span.position == use.kept else lasting
            assert lasting == own[: span.position - use.kept], "a sequence read a state of another text"
            assert lasting + tentative[: use.kept] == own[: span.position], "it kept rows of another text"
            settled = len(own) - use.tentative
            self.states[use.slot] = own[:settled], own[settled:]
            for position, slot in use.snapshots:
                self.states[slot] = own[:position], []

    def _slide(self, spans):
        def place(span, position):
            index = position // PAGE_TOKENS - span.window_start
            assert 0 <= index < len(span.window_pages), "a span lacks a page of its window"
            return span.window_pages[index], position % PAGE_TOKENS

        written = set()
        for own, span in zip(self.stamps, spans, strict=True):
            for position in range(span.position, len(own)):
                page, offset = place(span, position)
                assert (page, offset) not in written, "two rows of a step write one slot of a window"
                written.add((page, offset))
                self.window_cache[page][offset] = own[position]
        for own, span in zip(self.stamps, spans, strict=True):
            first = max(0, span.position + 1 - self.window)
            place(span, first)  # the last position's page was found above, so those between are there too
            held = list(chain(*map(self.window_cache.__getitem__, span.window_pages)))
            read = held[first - span.window_start * PAGE_TOKENS :][: len(own) - first]
            assert read == own[first:], "a window read KV of another text"


class FakeHead:
    def __init__(self, *, has_images=False):
        self.has_images = has_images  # of which the sampler knows nothing

    def pick(self, residual, picks):
        tokens = []
        for (_, state), pick in zip(residual.astype(int).tolist(), picks, strict=True):
            is_read = self.has_images or state == digest(pick.history.tolist())
            assert is_read, "the sampler and the stages disagree on the text"
            position = len(pick.history)
            chosen = choose(state, pick.sampling, position) if pick.given is None else pick.given
            tokens.append(Token(position=position, id=chosen, logprob=-state))
        return tokens


class SlowGrammars:
    """Guides that allow any token, and that are often not ready, so that the sampler defers rows."""

    mask, complete, is_quick, ending = b"any", False, True, "stop"

    def __init__(self, rng):
        self.random = rng

    def start(self, *_):
        return Future()

    catch_up = start

    def wait(self, pending, seconds, *, for_all):
        for future in pending:
            if not future.done() and self.random.random() < 0.3:
                future.set_result(self)

    def masks_after(self, draft):
        return [self.mask] * len(draft)

    def forced(self, most, min_acceptance):
        return NO_DRAFT

    def trim(self, draft):
        return draft

    def take(self, token):
        return self.random.random() < 0.9
