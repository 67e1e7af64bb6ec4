"""An image processor's settings, from `processor_config.json` or the older `preprocessor_config.json`."""

from collections.abc import Callable
from typing import Annotated, Any, Literal

from pydantic import Field

from baton.model.fields import BadField, Count, JsonFields, Positive
from baton.model.vision import Rgb
from baton.protocol.images import CHANNELS

PROCESSOR, PREPROCESSOR = "processor_config.json", "preprocessor_config.json"
PROCESSOR_FILES = (PROCESSOR, PREPROCESSOR)

Level = Annotated[float, Field(gt=-1e6, lt=1e6)]
Spread = Annotated[float, Field(gt=1e-6, lt=1e6)]


class Edges(JsonFields):
    """In Qwen's processor they are areas."""

    shortest_edge: Count | None = None
    longest_edge: Count | None = None


class ProcessorFields(JsonFields):
    image_processor_type: str | None = None
    resample: Literal[0, 1, 2, 3, 4, 5] = 3
    do_resize: bool = True
    do_rescale: bool = True
    rescale_factor: Annotated[Positive, Field(le=1e3)] = 1 / 255
    do_normalize: bool = True
    image_mean: Level | list[Level] = 0.5
    image_std: Spread | list[Spread] = 0.5
    size: Edges = Edges()
    patch_size: Count | None = None
    # Qwen's
    min_pixels: Count | None = None
    max_pixels: Count | None = None
    merge_size: Count | None = None
    temporal_patch_size: Count | None = None
    # Gemma's
    max_soft_tokens: Count = 280
    pooling_kernel_size: Count | None = None
    # SmolVLM's
    do_image_splitting: bool = True
    max_image_size: Edges = Edges()

    def levels(self, gain: float = 1.0, shift: float = 0.0) -> tuple[Rgb, Rgb]:
        """Each channel's gain and shift, for a model that applies these two to the processor's values."""
        rescale = self.rescale_factor if self.do_rescale else 1.0
        means = self._by_channel("image_mean") if self.do_normalize else [0.0] * CHANNELS
        spreads = self._by_channel("image_std") if self.do_normalize else [1.0] * CHANNELS
        gains = [gain * rescale / spread for spread in spreads]
        shifts = [shift - gain * mean / spread for mean, spread in zip(means, spreads, strict=True)]
        return (gains[0], gains[1], gains[2]), (shifts[0], shifts[1], shifts[2])

    def require_resizing(self) -> None:
        if not self.do_resize:
            raise BadField.unsupported("do_resize", False, "An image must be scaled to whole tokens.")

    def _by_channel(self, key: str) -> list[float]:
        values = value if isinstance(value := getattr(self, key), list) else [value] * CHANNELS
        if len(values) != CHANNELS:
            raise BadField.wrong(key, value, "a number, or one each for red, green and blue")
        return values


def find_processor(read: Callable[[str], dict[str, Any] | None]) -> tuple[str, dict[str, Any]]:
    """The file that counts, and its settings for images. They are empty where the model has neither."""
    if isinstance(nested := (read(PROCESSOR) or {}).get("image_processor"), dict):
        return PROCESSOR, nested
    values = read(PREPROCESSOR) or {}
    return PREPROCESSOR, nested if isinstance(nested := values.get("image_processor"), dict) else values
