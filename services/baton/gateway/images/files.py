"""From the text that a client wrote to a file's bytes, and which format those have."""

import binascii
import re
from urllib.parse import unquote_to_bytes

from baton.gateway.images.spec import MAX_FILE_BYTES, TOO_LONG, BadImage

# A client may put its own prefix before a data URL that it was given.
_DATA_URL = re.compile(rb"(?:\s*data:([^,]{0,1024}),){1,2}", re.IGNORECASE)
_FROM_URL_SAFE = bytes.maketrans(b"-_", b"+/")
_READ = {
    "PNG": rb"\x89PNG\r\n\x1a\n",
    "JPEG": rb"\xff\xd8\xff",
    "WEBP": rb"RIFF....WEBP",
    "GIF": rb"GIF8[79]a",
}
_CONVERT = "Convert it to PNG or JPEG"
_REFUSED = {
    f"an AVIF file. {_CONVERT}": rb"....ftypavi[fs]",
    "a HEIC file. Convert it to JPEG": rb"....ftyp(hei[cxms]|hev[cxms]|m[is]f1)",
    "a video or a sound. Send a video's frames as PNG or JPEG": rb"....ftyp|\x1aE\xdf\xa3|RIFF",
    "a PDF. Send its text, or each page as PNG or JPEG": rb"%PDF-",
    f"a TIFF or a camera's raw file. {_CONVERT}": rb"II[*+]\x00|MM\x00[*+]",
    f"a BMP file. {_CONVERT}": rb"BM....\x00{4}",
    f"a JPEG XL or JPEG 2000 file. {_CONVERT}": rb"\xff\x0a|\x00\x00\x00\x0c(JXL |jP  )",
    "a web page. Send the image that is on it": rb"(?i)(\xef\xbb\xbf)?\s*<(!doctype html|html)",
    "an SVG drawing. Send it as text, or render it to PNG": rb"(\xef\xbb\xbf)?\s*(<[?!].*)?<svg",
    "in base64 twice over. Encode it once": rb"iVBORw0K|/9j/|UklGR|R0lGOD|data:",
}


def file_of(source: bytes) -> bytes:
    """Base64 may have either alphabet, line breaks, and no padding."""
    prefix = _DATA_URL.match(source)
    data = unquote_to_bytes(source[prefix.end() :]) if prefix else source
    if not prefix or prefix[1].strip().lower().endswith(b"base64"):
        data = _from_base64(data)
    return data


def _from_base64(text: bytes) -> bytes:
    if text.startswith(b"b'"):
        raise BadImage("is not valid base64: it is written as Python's bytes, b'…'. Call `.decode()` on them")
    digits = text.translate(_FROM_URL_SAFE, b" \t\r\n").rstrip(b"=")
    try:
        return binascii.a2b_base64(digits + b"=" * (-len(digits) % 4), strict_mode=True)
    except binascii.Error:
        raise BadImage(
            "is not valid base64. Send the whole file's bytes in base64; the server never opens a path"
        ) from None


def format_of(data: bytes) -> str:
    """Pillow's name for it. What the client calls it does not count. Raises `BadImage`."""
    if not data:
        raise BadImage("is empty")
    if len(data) > MAX_FILE_BYTES:
        raise BadImage(*TOO_LONG)
    head = data[:4096]
    for name, signature in _READ.items():
        if re.match(signature, head, re.DOTALL):
            return name
    for what, signature in _REFUSED.items():
        if re.match(signature, head, re.DOTALL):
            raise BadImage(f"is {what}")
    raise BadImage(f"is not a PNG, JPEG, WebP or GIF file. {_CONVERT}")
