"""The playground at `/`: static files that hold no secret, so they are served without a key.

The page is a client of the public API like any other. Only the files found at start are served, from memory,
so no path from a request ever reaches the file system.
"""

import gzip
import hashlib
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

from aiohttp import hdrs, web

STATIC = Path(__file__).parent / "static"
TYPES = {
    ".html": "text/html",
    ".css": "text/css",
    ".js": "text/javascript",
    ".mjs": "text/javascript",
    ".svg": "image/svg+xml",
    ".woff2": "font/woff2",
}
COMPRESS_FROM = 2048  # bytes
POLICY = (
    "default-src 'none'",
    "script-src 'self'",
    "style-src 'self'",
    "img-src 'self' blob:",  # the user's own images; only the page's scripts can make such an address
    "font-src 'self'",
    "connect-src 'self'",
    "base-uri 'none'",
    "form-action 'none'",
    "frame-ancestors 'none'",
    # With these two, the browser refuses every call that would parse a string as HTML.
    "require-trusted-types-for 'script'",
    "trusted-types 'none'",
)
HEADERS = {
    "Content-Security-Policy": "; ".join(POLICY),
    "X-Content-Type-Options": "nosniff",
    "Referrer-Policy": "no-referrer",
    "X-DNS-Prefetch-Control": "off",  # or a link in a reply would tell its name server of the reader
    "Vary": "Accept-Encoding",
    "Cache-Control": "no-cache",  # an upgrade must not leave a browser with modules of two versions
}

_FILES = {
    "/" if file.name == "index.html" else f"/playground/{file.relative_to(STATIC).as_posix()}": file
    for file in STATIC.rglob("*")
    if file.suffix in TYPES and file.is_file()
}
PATHS = tuple(_FILES)


@dataclass(frozen=True)
class StaticFile:
    body: bytes
    kind: str

    @cached_property
    def tag(self) -> str:
        return hashlib.sha256(self.body).hexdigest()[:16]

    @cached_property
    def compressed(self) -> bytes:
        return gzip.compress(self.body, compresslevel=6, mtime=0)

    def answer(self, request: web.Request) -> web.Response:
        headers, body = HEADERS | {"ETag": f'W/"{self.tag}"'}, self.body  # weak: it stands for both encodings
        if any(known.value == self.tag for known in request.if_none_match or ()):
            return web.Response(status=304, headers=headers)
        if len(body) >= COMPRESS_FROM and "gzip" in request.headers.get(hdrs.ACCEPT_ENCODING, ""):
            headers, body = headers | {"Content-Encoding": "gzip"}, self.compressed
        return web.Response(body=body, content_type=self.kind, charset="utf-8", headers=headers)


def table() -> list[web.RouteDef]:
    found = {path: StaticFile(file.read_bytes(), TYPES[file.suffix]) for path, file in _FILES.items()}

    async def serve(request: web.Request) -> web.Response:
        if request.path not in found:
            raise web.HTTPNotFound
        return found[request.path].answer(request)

    # One pattern, so that the metrics have one route for all the files.
    return [web.get("/", serve), web.get("/playground/{file:.+}", serve)]
