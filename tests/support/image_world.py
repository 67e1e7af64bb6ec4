"""The pipeline in a box, with images: the real planner, tile store and slicing, and a fake tower.

The tower's rows are made from the pixels that reached it, so one wrong byte changes the text. Its room is a
few tiles, slices are a few bytes, and a gateway answers late, twice or never.
"""

from collections import Counter, deque
from dataclasses import replace
from functools import cache

import numpy as np

from baton.batcher.cache.pages import pages_for, pages_in_window
from baton.batcher.cache.tiles import TowerLimits
from baton.batcher.scheduling import builder
from baton.batcher.scheduling.layer_slices import add_slice
from baton.gateway.mesh.interface import JobTile
from baton.gateway.mesh.pixels import slices
from baton.model.blocks import Mlp
from baton.model.errors import ModelError
from baton.model.vision import (
    ImageProcessor,
    PatchAttention,
    PatchEmbedding,
    PatchMerger,
    TokenBudget,
    TowerBlock,
    TowerSpec,
)
from baton.protocol.images import ImageTile, digest_pixels
from baton.protocol.messages import PixelSlice
from baton.stage.layer_slices import SliceRunner
from baton.stage.tiles import TileEncoder
from tests.support.fake_model import FakeLayers, as_read, stamps, tile_tokens
from tests.support.world import World

IMAGE_TOKEN, MOST_TOKENS, STAGE_LAYERS = 7, 40, 3
GOOD, OVERFLOWS, RAISES, UNREADABLE = range(4)  # an image's first byte


@cache
def fake_spec(patch=1, merge=1, hidden=2, layers=2, tokens=MOST_TOKENS):
    layer = (
        TowerBlock(PatchAttention(hidden, 1, 1, hidden, 1.0), None),
        TowerBlock(Mlp(hidden, 4 * hidden), None),
    )
    return TowerSpec(
        PatchEmbedding(hidden, patch, (1, 1, 1), (0, 0, 0), "grid", 4),
        (layer,) * layers,
        PatchMerger(hidden, 2, merge),
        IMAGE_TOKEN,
        ImageProcessor(TokenBudget(tokens), 0, "<image>"),
    )


def slice_tiles(monkeypatch, most_rows):
    """A small model's tile would fit any cap, so those of more than `most_rows` are taken to pass it."""

    def overrun(batch, sequence, limits, cost, rows, seconds, **options):
        return add_slice(batch, sequence, limits, cost, min(rows, most_rows), -1.0, **options)

    monkeypatch.setattr(builder, "add_slice", overrun)


class FakeEncoding:
    def __init__(self, world, pixels):
        self._world, self._pixels, self._done = world, pixels, 0

    def advance(self, stop):
        height, width, _ = self._pixels.shape
        assert self._done < stop <= fake_spec().work(width, height), "a piece does not go on from the last"
        self._world.tower_clock += self._world.flop_seconds * fake_spec().flops(
            width, height, self._done, stop
        )
        self._world.seen["pieces"] += bool(self._done)
        self._done = stop
        if self._pixels[0, 0, 0] == RAISES:
            raise MemoryError("no room")

    @property
    def rows(self):
        height, width, _ = self._pixels.shape
        tokens = tile_tokens(digest_pixels(width, height, self._pixels.tobytes()), width * height)
        return np.array([(each, np.inf if self._pixels[0, 0, 0] else 0) for each in tokens], np.float32)


class FakeStack:
    """A stage of several layers, each with its own KV, so that a slice which is left out is missed."""

    def __init__(self, world, hop):
        self._world, self.last = world, hop == world.stage_count - 1
        self.held = range(hop * STAGE_LAYERS, (hop + 1) * STAGE_LAYERS)
        self._layers = {
            each: FakeLayers(world.limits, self.last and each == self.held[-1]) for each in self.held
        }
        self.stamps, self.slice_stamps = [], {}

    def forward(self, spans, inputs, image_rows=None, part=None):
        own = self.stamps
        if part:
            (span,) = spans
            own = [self.slice_stamps[span.position, span.pages]]
            self._world.tower_clock += self._world.row_seconds * span.count * len(part) / STAGE_LAYERS
        for index in part or self.held:
            self._layers[index].stamps = own
            inputs = self._layers[index].forward(spans, inputs, image_rows)
        return inputs


class ImageWorld(World):
    """It is also the stage's `TowerSource`, and its `Tower`."""

    def __init__(self, seed, *, whole=False, **kinds):
        self.whole, self.seen, self.tower_clock = whole, Counter(), 0.0
        self.pictures, self.answers = [], deque()
        super().__init__(seed, **kinds)

    def poll(self, *, may_wait):
        if self.load_fails and self.random.random() < 0.5:
            raise ModelError("it is damaged")
        self.is_loaded |= not self.load_fails and self.random.random() < 0.4
        return self if self.is_loaded else None

    def start(self, pixels):
        self.seen["encodings"] += 1
        return FakeEncoding(self, pixels)

    def _with_tower(self, limits):
        rng = self.random
        self.flop_seconds, self.slice_bytes = rng.choice([1e-9, 1e-5, 1e-4]), rng.choice([7, 50, 999])
        self.load_fails, self.is_loaded = rng.random() < 0.03, False
        tower = TowerLimits(
            fake_spec(),
            limits.context,
            self.whole,
            free=rng.choice([fake_spec().encoding_bytes(MOST_TOKENS, 1), 10**9]),
            least_spare=rng.choice([0, 0, 2000, 10**6]),
            cached_bytes=rng.choice([0, 500, 10**6]),
            least_bytes=1,
            ahead_bytes=rng.choice([1, 100, 10**6]),
            moving_bytes=rng.choice([20, 10**6]),
        )
        self.most_tokens = min(MOST_TOKENS, limits.context // 2)
        while self.whole and min(
            pages_in_window(limits.window + self.most_tokens - 1), pages_for(limits.context)
        ) > (limits.window_pages or limits.pages):
            self.most_tokens -= 1
        if self.whole:
            layers = self.stage_count * STAGE_LAYERS
            stops = (*(each for each in range(1, layers) if rng.random() < 0.8), layers)
            tower = replace(tower, slice_stops=stops)
        return replace(limits, tower=tower)

    def _picture(self, like=None):
        rng = self.random
        rows = rng.randint(1, min(4, self.most_tokens))
        size = like or (rng.randint(1, self.most_tokens // rows), rows)
        alike = [each for each in self.pictures if like in (None, each[0])]
        if alike and rng.random() < 0.5:
            return rng.choice(alike)
        kind = rng.choices([GOOD, OVERFLOWS, RAISES, UNREADABLE], [40, 1, 1, 1])[0]
        self.pictures.append((size, bytes([kind]) + rng.randbytes(3 * size[0] * size[1] - 1)))
        return self.pictures[-1]

    def _random_job(self):
        """A job that continues another has its images, or others of their sizes."""
        if not self.limits.tower:
            self.limits = self._with_tower(self.limits)
        job, rng = super()._random_job(), self.random
        if job.images:
            return job
        prompt, pictures = list(job.prompt), {}
        other = max(self.jobs, key=lambda each: _common(each.prompt, prompt), default=job)
        for each in other.images:
            size = each.tile.width, each.tile.height
            if each.tile.end < len(prompt) and each.tile.position < _common(other.prompt, prompt):
                pictures[each.tile.position] = (
                    self._picture(size) if rng.random() < 0.2 else (size, each.pixels)
                )
        start = max((position + w * h for position, ((w, h), _) in pictures.items()), default=0)
        while rng.random() < 0.7:
            start += rng.choice([0, 1, rng.randint(0, 30)])
            (width, height), _ = picture = self._picture()
            if start + width * height < len(prompt):
                pictures[start], start = picture, start + width * height
        tiles = []
        for position, ((width, height), pixels) in pictures.items():
            sizes = {"width": width, "height": height, "columns": width, "rows": height}
            tile = ImageTile(digest=digest_pixels(width, height, pixels), position=position, **sizes)
            prompt[position : tile.end] = [IMAGE_TOKEN] * tile.tokens
            tiles.append(JobTile(tile, pixels))
        return replace(job, prompt=tuple(prompt), images=tuple(tiles))

    def _events(self):
        return [*super()._events(), self._answer]

    def _open_epoch(self):
        super()._open_epoch()
        self.encoder = TileEncoder(fake_spec(), self, lambda: self.tower_clock)
        self.runners, self.slice_stamps = [], {}  # the latter by step
        for hop, tables in enumerate(self.tables if self.whole else ()):
            stack = self.stages[hop] = FakeStack(self, hop)
            encoder = None if hop else self.encoder
            self.runners.append(SliceRunner(stack, stack.held, tables, 2, encoder, lambda: self.tower_clock))

    def _start(self, step):
        super()._start(step)
        own = self.slice_stamps[step.number] = {}
        for each in step.layer_slices:
            chunk = each.chunk
            end = chunk.position + len(chunk.tokens)
            own[chunk.position, self.named[chunk.slot].pages] = self._stamps(chunk.slot)[:end]
            self.seen["slices"] += bool(each.start)

    def _after_rows(self, hop, step):
        if not self.whole:
            return step
        runner, self.stages[hop].slice_stamps = self.runners[hop], self.slice_stamps[step.number]
        self.seen["forgotten"] += any(slot in runner.waiting for slot in step.released)
        step = runner.run(step)
        self.seen["handed on"] += any(each.residual for each in step.layer_slices)
        return step

    def _answer(self):
        """The gateway sends one slice of any tile. Those of one transfer keep their order."""
        for each in self.ledger.pixel_requests:
            parts = deque(self._slices(each.job, each.request))
            self.answers.append((each.job, each.epoch, each.request.number, parts))
        self.ledger.pixel_requests.clear()
        if not self.answers:
            return False
        _, epoch, number, _ = self.random.choice(self.answers)
        job, _, _, parts = answer = next(each for each in self.answers if each[1:3] == (epoch, number))
        if not parts:
            self.answers.remove(answer)
        elif (part := parts.popleft()) is None:
            job.request.abandon("its pixels cannot be read")
        elif epoch == self.epoch:
            self.orders += [part] * self.random.choice([1, 1, 2])
        return True

    def _slices(self, job, request):
        pixels = job.images[request.index].pixels
        return [None] if pixels[0] == UNREADABLE else slices(request, pixels, self.slice_bytes)

    def _obey(self):
        if not (self.orders and isinstance(self.orders[0], PixelSlice)):
            return super()._obey()
        self.scheduler.encoding.cache.receive(self.orders.popleft())
        self.may_plan = True
        return True

    def _stamps(self, slot):
        scope, tokens = self.texts[slot]
        return stamps(scope, as_read(tokens, self.named.images.get(slot, ())))

    def _check_rows(self, step):
        tiles = [(each, tile) for each in step.chunks for tile in self.named.images.get(each.slot, ())]
        self.seen["inside"] += any(tile.position < each.position < tile.end for each, tile in tiles)
        ends = [each for each, tile in tiles if each.position + len(each.tokens) == tile.end and self.whole]
        if sum(len(each.tokens) for each in step.chunks) > self.limits.step_rows and ends:
            self.seen["overlong"] += 1
            step = step.model_copy(update={"chunks": [each for each in step.chunks if each not in ends]})
        super()._check_rows(step)

    def _stage(self, hop):
        has_run = super()._stage(hop)
        tower = self.limits.tower
        held = self.encoder._tiles.values()
        size = sum(
            tower.row_bytes(each.tile)
            if each.pixels is each.encoding is None
            else tower.encoding_bytes(each.tile)
            for each in held
        )
        assert size <= tower.room, "the first stage holds more than its room"
        return has_run


def _common(one, other):
    return next(
        (index for index, (a, b) in enumerate(zip(one, other, strict=False)) if a != b),
        min(len(one), len(other)),
    )
