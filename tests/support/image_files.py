"""Small image files of every kind that the gateway reads, damaged copies, and towers to cut them for."""

import base64
import random
import struct
import zlib
from functools import cache
from io import BytesIO

import numpy as np
from PIL import ExifTags, Image

from baton.model.vision import ImageProcessor, PatchEmbedding, PatchMerger, TowerSpec

PNG_SIGNATURE = b"\x89PNG\r\n\x1a\n"


def tower_for(sizing, merge=2, resample=Image.Resampling.BICUBIC, **markers):
    """It has no layers, which the gateway does not look at."""
    embedding = PatchEmbedding(8, 16, (1, 1, 1), (0, 0, 0), "grid", 4)
    processor = ImageProcessor(sizing, int(resample), "<image>", **markers)
    return TowerSpec(embedding, (), PatchMerger(8, 8, merge), 0, processor)


def noise(width, height, mode="RGB", seed=0):
    data = np.random.default_rng(seed).bytes(width * height * len(mode))
    return Image.frombytes(mode, (width, height), data)


def saved(image, kind="PNG", **options):
    image.save(file := BytesIO(), kind, **options)
    return file.getvalue()


def data_url(data, label="image/png"):
    return f"data:{label};base64,{base64.b64encode(data).decode()}"


def exif(orientation):
    tags = Image.Exif()
    tags[ExifTags.Base.Orientation] = orientation
    return tags.tobytes()


def png_chunk(kind, data):
    return struct.pack(">I", len(data)) + kind + data + struct.pack(">I", zlib.crc32(kind + data))


def raw_png(size, depth, colour_type, rows, before=b"", after=b""):
    """For what Pillow does not write. `before` and `after` are chunks around the pixels."""
    header = png_chunk(b"IHDR", struct.pack(">IIBBBBB", *size, depth, colour_type, 0, 0, 0))
    pixels = png_chunk(b"IDAT", zlib.compress(b"".join(b"\0" + row for row in rows), 1))
    return PNG_SIGNATURE + header + before + pixels + after + png_chunk(b"IEND", b"")


def jpeg_claiming(width, height, mode="RGB", progressive=False):
    data = saved(noise(8, 8).convert(mode), "JPEG", progressive=progressive)
    at = data.index(b"\xff\xc2" if progressive else b"\xff\xc0") + 5
    return data[:at] + struct.pack(">HH", height, width) + data[at + 4 :]


@cache
def sample_files():
    photo, clear, second = noise(45, 31), noise(45, 31, "RGBA"), noise(45, 31, seed=1)
    frames = {"save_all": True, "append_images": [second]}
    return {
        "png": saved(photo),
        "png-alpha": saved(clear),
        "png-grey-alpha": saved(clear.convert("LA")),
        "png-palette": saved(photo.quantize(16), transparency=3),
        "png-palette-alpha": saved(clear.quantize(16)),
        "png-1-bit": saved(photo.convert("1")),
        "png-clear-colour": saved(photo, transparency=photo.getpixel((2, 2))),
        "png-animated": saved(photo, **frames),
        "png-turned": saved(photo, exif=exif(8)),
        "jpeg": saved(photo, "JPEG"),
        "jpeg-progressive": saved(photo, "JPEG", progressive=True),
        "jpeg-grey": saved(photo.convert("L"), "JPEG"),
        "jpeg-cmyk": saved(photo.convert("CMYK"), "JPEG"),
        "jpeg-mpo": saved(photo, "MPO", exif=exif(6), **frames),
        "webp": saved(photo, "WEBP", exif=exif(5)),
        "webp-alpha": saved(clear, "WEBP", lossless=True),
        "webp-animated": saved(photo, "WEBP", **frames),
        "gif": saved(photo.quantize(16), "GIF", transparency=2),
        "gif-animated": saved(photo, "GIF", disposal=2, **frames),
    }


def mutated(seed):
    """One of the samples, with up to four kinds of damage. Half of it falls on the header."""
    chance, samples = random.Random(seed), list(sample_files().values())
    data = bytearray(chance.choice(samples))
    for _ in range(chance.randint(1, 4)):
        at = chance.randrange(max(1, min(len(data), chance.choice([200, len(data)]))))
        span = chance.choice([1, 2, 4, 40])
        match chance.randrange(8):
            case 0:
                del data[at:]
            case 1:
                del data[at : at + span]
            case 2:
                data[at:at] = chance.choice(samples)[at : at + 10 * span]
            case 3 | 4:
                data[at : at + span] = chance.choice([b"\0", b"\x1f", b"\x7f", b"\xff"]) * span
            case _:
                data[at : at + span] = chance.randbytes(span)
    return _with_checksums(data) if data.startswith(PNG_SIGNATURE) and chance.random() < 0.7 else bytes(data)


def _with_checksums(png):
    """Or most damage to a PNG would get no further than its checksum."""
    at = len(PNG_SIGNATURE)
    while (end := at + 12 + int.from_bytes(png[at : at + 4])) <= len(png):
        png[at:end] = png_chunk(bytes(png[at + 4 : at + 8]), bytes(png[at + 8 : end - 4]))
        at = end
    return bytes(png)


async def read(reader, inputs, tower, reservation, scope="", max_tokens=None):
    return await reader.decode(await reader.measure(inputs, tower, reservation, scope, max_tokens))
