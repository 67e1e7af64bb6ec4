"""The plain run: one sequence straight through a back end, with no mesh. Other runs are compared with it."""

import numpy as np

from baton.backends.interface import Pick, Runtime, Span
from baton.backends.load import load_head, load_layers, load_tower
from baton.model.checkpoint.reader import open_checkpoint
from baton.model.spec import PAGE_TOKENS
from baton.protocol.images import ImageTile, digest_pixels


def load(model, cuts=(), **runtime):
    """A model's stages, split before each layer in `cuts`, and its head. Options are `Runtime`'s."""
    checkpoint, runtime = open_checkpoint(model), Runtime(**runtime)
    ranges = map(range, (0, *cuts), (*cuts, len(checkpoint.spec.layers)))
    return [load_layers(checkpoint, layers, runtime) for layers in ranges], load_head(checkpoint, runtime)


def encode(model, pixels, **runtime):
    """A sequence's `images`: each tile, in order, with its rows. `pixels` has each tile's by its position.

    They are uint8 [height, width, 3], as the processor leaves them. A tile is encoded in one piece.
    """
    checkpoint = open_checkpoint(model)
    tower, spec, images = load_tower(checkpoint, Runtime(**runtime)), checkpoint.tower.spec, {}
    for position, each in sorted(pixels.items()):
        height, width, _ = each.shape
        columns, rows = spec.grid(width, height)
        sizes = {"width": width, "height": height, "columns": columns, "rows": rows}
        encoding = tower.start(each)
        encoding.advance(spec.work(width, height))
        tile = ImageTile(digest=digest_pixels(width, height, each.tobytes()), position=position, **sizes)
        images[tile] = encoding.rows
    return images


def rows_between(images, start, end):
    """The rows of `images` at those positions, or None if there are none."""
    found = [
        row for tile, rows in images.items() for p, row in enumerate(rows, tile.position) if start <= p < end
    ]
    return np.array(found) if found else None


def forward(stages, spans, tokens, image_rows=None):
    """One step through every stage: the residual of the wanted rows."""
    rows = stages[0].forward(spans, np.asarray(tokens, np.int32), image_rows)
    for stage in stages[1:]:
        rows = stage.forward(spans, rows)
    return rows


def with_wrong_guesses(stages, text, pages, rng):
    """The residual of `text`, from steps that each end in random tokens, which the next overwrites."""
    kept, done = [], 0
    while done < len(text):
        right = text[done : done + rng.randint(1, 6)]
        tokens = (right + rng.choices(range(320), k=rng.randint(0, 20)))[: len(text) - done]
        kept.append(forward(stages, [Span(done, len(tokens), pages, len(tokens))], tokens)[: len(right)])
        done += len(right)
    return np.concatenate(kept)


def generate(layers, head, prompt, sampling, chunk=None, guide=None, images=None):
    """The scored prompt tokens, if asked for, then the generated ones, a stop token included.

    `layers` is one `Layers` or a list of them in order; their KV caches are replaced. `images` is what
    `encode` gives. A chunk that would end inside a tile takes the rest of it.
    """
    images = images or {}
    stages = layers if isinstance(layers, list | tuple) else [layers]
    history, tokens, done = list(prompt), [], 0
    limit = len(prompt) + sampling.max_tokens
    pages = range(-(-limit // PAGE_TOKENS))
    for stage in stages:
        stage.reserve(len(pages))
    while done < limit - 1:
        end = min(done + (chunk or limit), len(history), limit - 1)
        end = next((tile.end for tile in images if tile.position < end < tile.end), end)
        asked = [p for p in range(done + 1, end + 1) if sampling.score_prompt or p >= len(prompt)]
        span = Span(done, end - done, pages, len(asked), images=tuple(images))
        residual = forward(stages, [span], history[done:end], rows_between(images, done, end))
        done = end
        if not asked:
            continue
        known = np.array(history, np.int32)
        mask = guide.mask if guide else None
        picks = [
            Pick(sampling, known[:p], len(prompt), prompt[p] if p < len(prompt) else None, mask)
            for p in asked
        ]
        tokens += head.pick(residual, picks)
        if end == len(history):
            history.append(tokens[-1].id)
            if history[-1] in sampling.stop_tokens:
                break
            if guide:
                guide.advance(history[-1])
    return tokens
