"""Fetches an image from a host that the operator lists.

A URL is parsed once, and the same object is checked and then requested. Its path and query may be secret, so
no message has them.
"""

import asyncio
import re
import string
import time
from collections.abc import Callable, Collection
from io import BytesIO
from urllib.parse import quote as percent_encode

import aiohttp
from aiohttp.http import HttpProcessingError
from yarl import URL

from baton.gateway.errors import quote
from baton.gateway.images.spec import MAX_FILE_BYTES, TOO_LONG, BadImage

FETCH_SECONDS = 30.0  # for one image, with its redirects
REQUEST_SECONDS = 120.0  # after which no more of a request's images are fetched
MAX_REDIRECTS = 5
MAX_URL_CHARS = 16_384
NOT_ALLOWED, NOT_FETCHED = "image_url_not_allowed", "image_not_fetched"

_SCHEME = re.compile(r"\s{0,64}(?!data:)[a-z][a-z0-9+.-]{0,32}:", re.IGNORECASE)
_HOST = re.compile(r"[a-z0-9_.-]+|\[[0-9a-f:.]+\]")
_REDIRECTS = (301, 302, 303, 307, 308)
_HEADERS = {
    "User-Agent": "Baton",
    "Accept": "image/png, image/jpeg, image/webp, image/gif, */*;q=0.1",
    "Accept-Encoding": "identity",
}
_INLINE = "Send the image itself, in base64"


def is_url(source: str) -> bool:
    """Other than a data URL."""
    return _SCHEME.match(source) is not None


async def fetch(address: str, hosts: Collection[str], keep: Callable[[int], None], began: float) -> bytes:
    """Raises `BadImage`. `keep` is told of the bytes as they come, and may refuse them.

    `began` is when the request's first image was taken up, by `time.monotonic`.
    """
    url = _allowed(address, None, hosts)
    if time.monotonic() > began + REQUEST_SECONDS:
        raise _failure(url, f"the request's earlier images took over {REQUEST_SECONDS:g} s")
    try:
        async with (
            asyncio.timeout(FETCH_SECONDS),
            aiohttp.ClientSession(
                headers=_HEADERS, cookie_jar=aiohttp.DummyCookieJar(), trust_env=False, auto_decompress=False
            ) as session,
        ):
            for _ in range(MAX_REDIRECTS + 1):
                async with session.get(url, allow_redirects=False) as response:
                    if response.status not in _REDIRECTS or "Location" not in response.headers:
                        return await _body(response, keep)
                    url = _allowed(response.headers["Location"], url, hosts)
        reason = f"it redirects more than {MAX_REDIRECTS} times"
    except TimeoutError:
        reason = f"it took over {FETCH_SECONDS:g} s"
    except aiohttp.ClientSSLError:
        reason = "its TLS certificate or handshake failed"
    except aiohttp.ClientConnectorError:
        reason = "the host could not be reached"
    except (aiohttp.ClientError, HttpProcessingError, OSError, ValueError):
        reason = "the answer was cut short, or is not HTTP"
    raise _failure(url, reason)


def _allowed(address: str, base: URL | None, hosts: Collection[str]) -> URL:
    """`base` is the URL that redirects to this one."""
    subject = "redirects to" if base else "is"
    if len(address) > MAX_URL_CHARS:
        raise BadImage(f"{subject} a URL of over {MAX_URL_CHARS} characters", NOT_ALLOWED)
    try:  # what is already escaped stays as it is, or a signed URL would no longer match its signature
        url = URL(percent_encode(address.strip(), string.punctuation, errors="surrogateescape"), encoded=True)
        url = base.join(url) if base else url
        host, port = (url.host_subcomponent or "").lower(), url.port
    except ValueError:
        raise BadImage(f"{subject} a URL that is not valid", NOT_ALLOWED) from None
    if url.scheme not in ("http", "https"):
        raise BadImage(
            f"{subject} a path or a URL that is not HTTP, which the server never opens. {_INLINE}",
            NOT_ALLOWED,
        )
    if not (_HOST.fullmatch(host) and any(_covers(listed, host, port) for listed in hosts)):
        listing = f"the hosts that --fetch-images lists{'' if hosts else ', and it lists none'}"
        place = quote(url.raw_authority.rpartition("@")[2])
        raise BadImage(
            f"{subject} a URL on {place}. The server fetches only from {listing}. {_INLINE}", NOT_ALLOWED
        )
    if "@" in url.raw_authority:
        raise BadImage(f"{subject} a URL with a user name or a password in it. {_INLINE}", NOT_ALLOWED)
    return url


def _covers(listed: str, host: str, port: int | None) -> bool:
    return any(
        place.endswith(listed[1:]) if listed.startswith("*.") else place == listed
        for place in (host, f"{host}:{port}")
    )


async def _body(response: aiohttp.ClientResponse, keep: Callable[[int], None]) -> bytes:
    if response.status != 200:
        raise _failure(response.url, f"it answered with status {response.status}")
    if (response.content_length or 0) > MAX_FILE_BYTES:
        raise BadImage(*TOO_LONG)
    file = BytesIO()  # which hands its buffer over with no copy
    async for chunk in response.content.iter_any():
        if file.tell() + len(chunk) > MAX_FILE_BYTES:
            raise BadImage(*TOO_LONG)
        keep(len(chunk))
        file.write(chunk)
    return file.getvalue()


def _failure(url: URL, reason: str) -> BadImage:
    return BadImage(f"could not be fetched from {quote(url.raw_host)}: {reason}", NOT_FETCHED)
