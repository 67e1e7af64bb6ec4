"""Made-up images. Each seed gives other pixels, so no cache knows them."""

import base64
import io
from dataclasses import dataclass

import numpy as np
from PIL import Image

BLOTCHES = (24, 32)  # rows and columns of colours, which are blended
GRAIN = 6  # levels either way. With it a 12-megapixel JPEG is as large as a phone's


@dataclass(frozen=True)
class Picture:
    title: str
    width: int
    height: int

    def url(self, seed: int) -> str:
        chance = np.random.default_rng(seed)
        colours = chance.integers(GRAIN, 256 - GRAIN, (*BLOTCHES, 3), np.uint8)
        smooth = np.asarray(
            Image.fromarray(colours).resize((self.width, self.height), Image.Resampling.BILINEAR)
        )
        grain = chance.integers(0, 2 * GRAIN + 1, (self.height, self.width, 1), np.uint8)
        file = io.BytesIO()
        Image.fromarray(smooth - GRAIN + grain).save(file, "JPEG", quality=92)
        return f"data:image/jpeg;base64,{base64.b64encode(file.getvalue()).decode()}"


# SmolVLM scales every image's longer side to four tiles, so none has fewer tiles than a strip.
PICTURES = {"photo": Picture("Photo", 4032, 3024), "strip": Picture("Strip", 512, 128)}
