"""From a file to tiles, with Pillow. The steps and their order are transformers', so the bytes are too."""

from collections.abc import Iterator
from contextlib import contextmanager, suppress
from io import BytesIO

from PIL import ExifTags, Image

from baton.gateway.images.files import format_of
from baton.gateway.images.spec import (
    MAX_JPEG_PIXELS,
    MAX_PIXELS,
    MAX_SIDE,
    MEMORY,
    TOO_COSTLY,
    TOO_LARGE,
    BadImage,
    Box,
    Cuts,
    Size,
)

PNG_DEPTH_AT = 24  # the byte of a file that gives its bits for each sample
_ROOM = MEMORY - 200 * 10**6  # beside the program and the file

# By EXIF's orientation. From 5 on, width and height change places.
_UPRIGHT = {
    2: Image.Transpose.FLIP_LEFT_RIGHT,
    3: Image.Transpose.ROTATE_180,
    4: Image.Transpose.FLIP_TOP_BOTTOM,
    5: Image.Transpose.TRANSPOSE,
    6: Image.Transpose.ROTATE_270,
    7: Image.Transpose.TRANSVERSE,
    8: Image.Transpose.ROTATE_90,
}
_LIMITS = (
    f"{MAX_SIDE} pixels a side, and {MAX_JPEG_PIXELS // 10**6} megapixels for JPEG or "
    f"{MAX_PIXELS // 10**6} for other formats. Scale it down"
)


def measure(data: bytes) -> Size:
    """When upright."""
    with _opened(data) as image:
        return (image.height, image.width) if _orientation(image, data) >= 5 else image.size


def cut(data: bytes, cuts: Cuts) -> list[bytes]:
    """Each tile as RGB [height, width, 3]. Of an animation, the first frame counts."""
    with _opened(data) as file:
        orientation = _orientation(file, data)
        if file.width * file.height > MAX_PIXELS:
            file.draft(None, (file.width // 2, file.height // 2))
        image = _as_rgb(_in_8_bits(file, data[PNG_DEPTH_AT]) if file.format == "PNG" else file)
        if orientation in _UPRIGHT:
            image = image.transpose(_UPRIGHT[orientation])
            file.close()  # which frees its pixels
        for size in cuts.sizes:
            image = _scaled(image, size, cuts.resample)
        return [_scaled(_part(image, box), size, cuts.resample).tobytes() for box, size in cuts.tiles]


@contextmanager
def _opened(data: bytes) -> Iterator[Image.Image]:
    kind = format_of(data)
    try:
        with Image.open(BytesIO(data), formats=[kind]) as image:
            width, height = image.size
            if width * height > (MAX_JPEG_PIXELS if kind == "JPEG" else MAX_PIXELS) or (
                max(width, height) > MAX_SIDE
            ):
                raise BadImage(f"is {width} by {height} pixels. The limits are {_LIMITS}", TOO_LARGE)
            # libjpeg holds two bytes a sample of a progressive file, and running out looks like damage.
            if image.info.get("progressive") and width * height * (2 * len(image.getbands()) + 1) > _ROOM:
                raise BadImage(*TOO_COSTLY)
            yield image
    except BadImage:
        raise
    except Image.DecompressionBombError:
        raise BadImage(f"has too many pixels. The limits are {_LIMITS}", TOO_LARGE) from None
    except MemoryError:
        raise BadImage(*TOO_COSTLY) from None
    except Exception:  # Pillow's parsers raise all kinds
        raise BadImage(f"is a {kind} file that is damaged or cut short. Save or send it again") from None


def _orientation(image: Image.Image, data: bytes) -> int:
    # A PNG's EXIF may follow its pixels, so Pillow decodes them all to look for it.
    if image.format == "PNG" and "exif" not in image.info and (b"eXIf" in data or b"type exif" in data):
        image.load()
    with suppress(Exception):  # viewers show a photo with damaged EXIF as it is stored
        if (value := Image.Image.getexif(image).get(ExifTags.Base.Orientation)) in _UPRIGHT:
            return int(value)
    return 1


def _in_8_bits(png: Image.Image, depth: int) -> Image.Image:
    """Pillow would clip 16-bit greys, and it leaves the transparent colour at the file's own depth."""
    clear = png.info.get("transparency")
    if png.mode == "I;16":
        greys = [255 if value == clear else value >> 8 for value in range(2**16)]
        scaled = png.convert("I").point(greys, "L")
        scaled.info.pop("transparency", None)
        return scaled
    if depth == 16 and isinstance(clear, tuple):
        png.info["transparency"] = tuple(value >> 8 for value in clear)
    elif png.mode == "L" and isinstance(clear, int) and clear < 2**depth:
        png.info["transparency"] = clear * 255 // (2**depth - 1)
    return png


def _as_rgb(image: Image.Image) -> Image.Image:
    """What is transparent lies on white."""
    if not image.has_transparency_data:
        return image if image.mode == "RGB" else image.convert("RGB")
    layer = image if image.mode == "RGBA" else image.convert("RGBA")
    ground = Image.new("RGB", image.size, "white")
    ground.paste(layer, mask=layer)
    return ground


def _part(image: Image.Image, box: Box) -> Image.Image:
    return image if tuple(box) == (0, 0, *image.size) else image.crop(box)


def _scaled(image: Image.Image, size: Size, resample: int) -> Image.Image:
    return image if image.size == tuple(size) else image.resize(size, resample)
