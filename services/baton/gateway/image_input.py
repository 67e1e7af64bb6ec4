"""An image as a client gives it, in any dialect."""

from dataclasses import dataclass, field

IMAGE_TYPES = ("image", "image_url", "input_image", "computer_screenshot")  # of a part


@dataclass(frozen=True, slots=True)
class ImageInput:
    source: str | bytes = field(repr=False)  # a data URL, bare base64 or a URL to fetch; or else the file
    param: str  # the request's field, by which errors name the image
    low_detail: bool = False
    may_shrink: bool = True  # otherwise one that the model would scale down is refused
