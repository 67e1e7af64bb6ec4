"""Files as people save them and clients write them, decoded in this process."""

import base64
from io import BytesIO
from urllib.parse import quote

import numpy as np
import pytest
from PIL import Image, ImageOps

from baton.gateway.images import decoding
from baton.gateway.images.decoding import cut, measure
from baton.gateway.images.files import file_of
from baton.gateway.images.spec import MAX_FILE_BYTES, BadImage, Cuts
from tests.support.image_files import exif, jpeg_claiming, noise, png_chunk, raw_png, sample_files, saved

PHOTO = noise(45, 31)
PNG = saved(PHOTO) + b"\0" * (1 - len(saved(PHOTO)) % 3 + 3)  # so that its base64 has padding
DIGITS = base64.b64encode(PNG).decode()


def pixels(data):
    width, height = size = measure(data)
    [tile] = cut(data, Cuts(Image.Resampling.BICUBIC, (), (((0, 0, *size), size),)))
    return np.frombuffer(tile, np.uint8).reshape(height, width, 3)


def on_white(image):
    return Image.alpha_composite(Image.new("RGBA", image.size, "white"), image.convert("RGBA")).convert("RGB")


@pytest.mark.parametrize("name", sample_files())
@pytest.mark.parametrize("tail", [b"", b"\r\n", b"\0\0\0\x18ftypmp42" * 99], ids=["clean", "line", "video"])
def test_a_file_gives_its_first_frame_upright_and_on_white_whatever_follows_it(name, tail):
    data = sample_files()[name]
    expected = on_white(ImageOps.exif_transpose(Image.open(BytesIO(data))))
    assert np.array_equal(pixels(data + tail), expected)


def test_every_grey_at_every_opacity_is_blended_as_transformers_does():
    grey, alpha = np.indices((256, 256), np.uint8)
    image = Image.fromarray(np.dstack([grey, grey, grey, alpha]))
    assert np.array_equal(result := pixels(saved(image)), on_white(image))
    assert (result[0, 0, 0], result[0, 255, 0]) == (255, 0)  # black text on a clear black ground shows


@pytest.mark.parametrize("orientation", range(10))
def test_each_orientation_is_undone_even_where_a_png_gives_it_last(orientation):
    expected = ImageOps.exif_transpose(Image.open(BytesIO(saved(PHOTO, exif=exif(orientation)))))
    rows = [row.tobytes() for row in np.array(PHOTO)]
    last = raw_png(PHOTO.size, 8, 2, rows, after=png_chunk(b"eXIf", exif(orientation)[6:]))
    for data in (last, saved(PHOTO, "WEBP", lossless=True, exif=exif(orientation))):
        assert np.array_equal(pixels(data), expected)


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("kind", ["JPEG", "PNG", "WEBP"])
@pytest.mark.parametrize("tags", [b"Exif\0\0nonsense", exif(6)[:18]])
def test_damaged_exif_is_passed_over(kind, tags):
    assert np.array_equal(pixels(saved(PHOTO, kind, exif=tags)), pixels(saved(PHOTO, kind)))


@pytest.mark.parametrize(("colour_type", "channels"), [(0, 1), (2, 3), (4, 2), (6, 4)])
def test_16_bits_are_scaled(colour_type, channels):
    samples = np.repeat(np.arange(256)[:, None] * 257, channels, axis=1)
    if channels % 2 == 0:
        samples[:, -1] = 2**16 - 1
    data = raw_png((256, 1), 16, colour_type, [samples.astype(">u2").tobytes()])
    assert pixels(data).tolist() == [[[value] * 3 for value in range(256)]]


@pytest.mark.parametrize(
    ("depth", "colour_type", "row", "clear", "shown"),
    [
        (16, 0, "1234 3412", "1234", 0x34),
        (16, 2, "123412341234 341234123412", "123412341234", 0x34),
        (8, 0, "12 34", "0012", 0x34),
        (4, 0, "13", "0001", 0x33),
        (2, 0, "60", "0001", 0xAA),
    ],
)
def test_a_clear_colour_is_matched_at_the_files_depth(depth, colour_type, row, clear, shown):
    data = raw_png((2, 1), depth, colour_type, [bytes.fromhex(row)], png_chunk(b"tRNS", bytes.fromhex(clear)))
    assert pixels(data).tolist() == [[[255] * 3, [shown] * 3]]


def test_a_jpeg_past_the_limit_for_other_formats_is_decoded_at_half_size(monkeypatch):
    monkeypatch.setattr(decoding, "MAX_PIXELS", 2000)
    data = saved(Image.radial_gradient("L").resize((81, 61)), "JPEG", exif=exif(6))
    cuts = Cuts(Image.Resampling.BICUBIC, ((16, 32),), (((0, 0, 16, 32), (16, 32)),))
    halved = Image.open(BytesIO(data))
    halved.draft(None, (40, 30))
    assert (measure(data), halved.size) == ((61, 81), (41, 31))
    assert cut(data, cuts) == [ImageOps.exif_transpose(halved).convert("RGB").resize((16, 32)).tobytes()]


@pytest.mark.parametrize(
    "source",
    [
        DIGITS,
        DIGITS.rstrip("="),
        base64.urlsafe_b64encode(PNG).decode(),
        base64.encodebytes(PNG).decode().replace("\n", "\r\n"),
        f"data:image/jpeg;base64,{DIGITS}",
        f" DATA:image/png;name=a.png;charset=utf-8; BASE64, {DIGITS}\n",
        f"data:;base64,{quote(DIGITS, safe='')}",
        f"data:image/jpeg;base64,data:image/png;base64,{DIGITS}",
        f"data:image/png,{quote(PNG)}",
    ],
    ids=range(9),
)
def test_base64_is_read_as_clients_write_it(source):
    assert DIGITS.endswith("=")
    assert file_of(source.encode()) == PNG


@pytest.mark.parametrize(
    ("source", "words"),
    [
        ("", "is empty"),
        ("data:image/png;base64,", "is empty"),
        ("/home/me/photo.png", "never opens a path"),
        (f"{DIGITS[:50]}…{DIGITS[-20:]}", "not valid base64"),
        (f"data:image/png;base64,{DIGITS.encode()}", "`.decode()`"),
        (base64.b64encode(DIGITS.encode()).decode(), "twice over"),
        ("data:image/svg+xml;utf8,<svg xmlns='http://www.w3.org/2000/svg'/>", "SVG"),
    ],
    ids=range(7),
)
def test_a_text_that_is_no_image_is_told_why(source, words):
    with pytest.raises(BadImage) as raised:
        measure(file_of(source.encode()))
    assert words in raised.value.reason


@pytest.mark.parametrize(
    ("data", "words", "code"),
    [
        (b"\0\0\0\x18ftypheic\0\0\0\0mif1heic", "HEIC file. Convert", "invalid_image"),
        (b"\0\0\0\x1cftypavif", "AVIF", "invalid_image"),
        (b"\0\0\0\x14ftypqt  ", "video", "invalid_image"),
        (b"%PDF-1.7\n", "each page", "invalid_image"),
        (b'\xef\xbb\xbf<?xml version="1.0"?>\n<!-- a -->\n<svg/>', "SVG", "invalid_image"),
        (b"\n<!DOCTYPE html><svg/>", "web page", "invalid_image"),
        (saved(PHOTO, "TIFF"), "TIFF", "invalid_image"),
        (saved(PHOTO, "BMP"), "BMP", "invalid_image"),
        (saved(PHOTO, "EPS"), "not a PNG, JPEG, WebP or GIF", "invalid_image"),
        *(
            (saved(PHOTO, kind)[:-300], "cut short", "invalid_image")
            for kind in ("PNG", "JPEG", "WEBP", "GIF")
        ),
        (raw_png((8250, 8250), 8, 0, []), "8250 by 8250", "image_too_large"),
        (raw_png((1, 65536), 8, 0, []), "65535 pixels a side", "image_too_large"),
        (raw_png((2**20, 2**20), 8, 0, []), "too many pixels", "image_too_large"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_file_that_cannot_be_read_is_told_what_to_do(data, words, code):
    with pytest.raises(BadImage) as raised:
        pixels(data)
    assert words in raised.value.reason
    assert raised.value.code == code


def test_the_limits_are_above_a_phones_photo(monkeypatch):
    monkeypatch.setattr(Image, "MAX_IMAGE_PIXELS", None)
    assert measure(jpeg_claiming(16320, 12240)) == (16320, 12240)
    assert measure(raw_png((9248, 6936), 8, 2, [])) == (9248, 6936)
    for mode, progressive in (("RGB", True), ("CMYK", False)):
        assert measure(jpeg_claiming(19000, 14300, mode, progressive)) == (19000, 14300)
    costly = jpeg_claiming(19000, 14300, "CMYK", progressive=True)
    for data in (jpeg_claiming(20000, 14000), costly, PNG.ljust(MAX_FILE_BYTES + 1)):
        with pytest.raises(BadImage) as raised:
            measure(data)
        assert raised.value.code == "image_too_large"
