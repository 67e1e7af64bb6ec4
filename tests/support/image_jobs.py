"""Jobs with random images for the tiny models, and the outputs that a mesh must match."""

from dataclasses import dataclass, field

import numpy as np

from baton.gateway.mesh.interface import Job, JobTile
from baton.model.checkpoint.reader import open_checkpoint
from baton.protocol.images import ImageTile, digest_pixels
from baton.protocol.sampling import Sampling
from tests.support import direct


@dataclass(eq=False)
class RandomImage:
    """A source of one tile's pixels, which counts how often it is read."""

    columns: int
    rows: int
    seed: int
    reads: int = field(default=0, init=False)

    def array(self, side):
        shape = self.rows * side, self.columns * side, 3
        return np.random.default_rng(self.seed).integers(0, 256, shape, np.uint8)


@dataclass(frozen=True)
class _Pixels:
    image: RandomImage
    array: np.ndarray

    async def __call__(self):
        self.image.reads += 1
        return self.array.tobytes()


def image_job(model, *parts, **sampling):
    """Each part is a run of tokens or a `RandomImage`."""
    spec, prompt, tiles = open_checkpoint(str(model)).tower.spec, [], []
    for part in parts:
        if not isinstance(part, RandomImage):
            prompt += part
            continue
        array = part.array(spec.token_side)
        height, width, _ = array.shape
        sizes = {"width": width, "height": height, "columns": part.columns, "rows": part.rows}
        tile = ImageTile(digest=digest_pixels(width, height, array.tobytes()), position=len(prompt), **sizes)
        tiles.append(JobTile(tile, _Pixels(part, array)))
        prompt += [spec.image_token] * tile.tokens
    return Job(tuple(prompt), Sampling(**{"max_tokens": 8, "logprobs": 2} | sampling), images=tuple(tiles))


def plain_with_images(model, jobs, **runtime):
    stages, head = direct.load(str(model), **runtime)
    outputs = []
    for job in jobs:
        pixels = {each.tile.position: each.pixels.array for each in job.images}
        images = direct.encode(str(model), pixels, **runtime) if pixels else None
        outputs.append((direct.generate(stages, head, job.prompt, job.sampling, images=images), "length"))
    return outputs
