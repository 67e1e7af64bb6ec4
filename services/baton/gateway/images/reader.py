"""Reads a request's images, and remembers them, so that the next turn decodes nothing.

A known image is read sooner, so what is known is shared only within a scope, as cached pages are. Sizes and
digests are small, and are kept for long. Pixels are needed only until their tiles are encoded.

What is wrong with one image is returned in its place, as a 400, since a conversation may go on without it.
"""

import asyncio
import hashlib
import time
from collections import defaultdict
from collections.abc import Awaitable, Callable, Collection, Hashable, Sequence
from dataclasses import replace
from functools import partial
from typing import Any, TypeVar, cast
from weakref import WeakValueDictionary

from baton.gateway.access.admission import Reservation
from baton.gateway.errors import ApiError
from baton.gateway.image_input import ImageInput
from baton.gateway.images.cache import LruCache
from baton.gateway.images.fetching import fetch, is_url
from baton.gateway.images.layout import lay_out
from baton.gateway.images.pool import DecoderPool
from baton.gateway.images.process import pieces_of
from baton.gateway.images.spec import MAX_IMAGES, MAX_REQUEST_PIXELS, TOO_LARGE, BadImage, Cuts, Size
from baton.gateway.images.tiles import ImageFile, MeasuredImage, ReadImage
from baton.host.tasks import cancel
from baton.model.vision import TowerSpec
from baton.protocol.images import digest_pixels

KEPT_FACTS = 8 * MAX_IMAGES  # for each key or cache group; an image has two
KEPT_PIXEL_BYTES = 2**27
AT_ONCE = 4  # of one request's images

T = TypeVar("T")
R = TypeVar("R")


class ImageReader:
    """`hosts` are those from which URLs may be fetched."""

    def __init__(self, hosts: Collection[str] = ()) -> None:
        self._hosts = hosts
        self._pool = DecoderPool()
        self._facts: defaultdict[str, LruCache[Any]] = defaultdict(lambda: LruCache(KEPT_FACTS))
        self._pixels: LruCache[list[bytes]] = LruCache(KEPT_PIXEL_BYTES)
        self._locks: WeakValueDictionary[Hashable, asyncio.Lock] = WeakValueDictionary()

    async def measure(
        self,
        inputs: Sequence[ImageInput],
        tower: TowerSpec,
        reservation: Reservation,
        scope: str,
        max_tokens: int | None = None,
    ) -> list[MeasuredImage | ApiError]:
        """From the files' headers. `max_tokens` is for each image."""
        if len(inputs) > MAX_IMAGES:
            param = inputs[MAX_IMAGES].param
            message = f"The request has {len(inputs)} images, and from `{param}` on they are past the limit"
            raise ApiError(f"{message} of {MAX_IMAGES}.", param=param, code="too_many_images")
        pixels, began = 0, time.monotonic()

        async def measured(image: ImageInput) -> MeasuredImage | ApiError:
            nonlocal pixels
            try:
                file = await self._file(image, reservation, scope, began)
                width, height = size = await self._recall(file, None, partial(self._measure, file))
            except BadImage as fault:
                return _refusal(image, fault)
            if (pixels := pixels + width * height) > MAX_REQUEST_PIXELS:
                limit = f"takes the request past its limit of {MAX_REQUEST_PIXELS // 10**6} megapixels"
                raise _refusal(image, BadImage(f"{limit}. Send fewer images, or smaller ones", TOO_LARGE))
            layout = lay_out(tower, size, max_tokens, image.low_detail)
            if not image.may_shrink and (scaled := _shrunk(size, layout.cuts, tower.token_side)):
                sizes = f"is {width} by {height} pixels, and the model would see {scaled[0]} by {scaled[1]}"
                reason = f"{sizes}, which its `transformations` forbid. Scale it down"
                return _refusal(image, BadImage(reason, TOO_LARGE))
            return MeasuredImage(file, layout)

        return await _each(inputs, measured)

    async def decode(self, images: Sequence[MeasuredImage | ApiError]) -> list[ReadImage | ApiError]:
        async def decoded(image: MeasuredImage | ApiError) -> ReadImage | ApiError:
            if isinstance(image, ApiError):
                return image
            file, cuts = image.file, image.layout.cuts
            try:
                digests = await self._recall(file, cuts, partial(self._digest, file, cuts))
            except BadImage as fault:
                return _refusal(file.input, fault)
            return ReadImage.of(file.input, image.layout, digests, partial(self._tile, file, cuts))

        return await _each(images, decoded)

    def close(self) -> None:
        self._pool.close()

    async def _file(self, image: ImageInput, reservation: Reservation, scope: str, began: float) -> ImageFile:
        if isinstance(image.source, str) and is_url(image.source):
            image = replace(image, source=await fetch(image.source, self._hosts, reservation.keep, began))
        digest = await asyncio.to_thread(_digest_source, image.source)
        return ImageFile(image, reservation.key, scope, digest)

    async def _recall(self, file: ImageFile, cuts: Cuts | None, find: Callable[[], Awaitable[T]]) -> T:
        """What `find` gives or the `BadImage` that it raises, unless the scope has had that before."""
        facts, name = self._facts[file.key.scope(None)], (file.scope, file.digest, cuts)
        async with self._locks.setdefault(name, asyncio.Lock()):
            if (fact := facts.get(name)) is None:
                try:
                    fact = facts.put(name, await find())
                except BadImage as fault:  # whose traceback holds the file
                    fact = facts.put(name, BadImage(fault.reason, fault.code))
        if isinstance(fact, BadImage):
            raise BadImage(fact.reason, fact.code)
        return cast(T, fact)

    async def _measure(self, file: ImageFile) -> Size:
        return await self._pool.run(lambda process: process.measure(file.input.source), file.key)

    async def _digest(self, file: ImageFile, cuts: Cuts) -> list[bytes]:
        return await asyncio.to_thread(_digest_tiles, cuts, await self._cut(file, cuts))

    async def _tile(self, file: ImageFile, cuts: Cuts, index: int) -> bytes:
        name = (file.scope, file.digest, cuts)
        async with self._locks.setdefault(name, asyncio.Lock()):
            try:
                return (self._pixels.get(name) or await self._cut(file, cuts))[index]
            except BadImage as fault:
                raise _refusal(file.input, fault) from None

    async def _cut(self, file: ImageFile, cuts: Cuts) -> list[bytes]:
        tiles = await self._pool.run(lambda process: process.cut(file.input.source, cuts), file.key)
        return self._pixels.put((file.scope, file.digest, cuts), tiles, sum(map(len, tiles)))


def _shrunk(size: Size, cuts: Cuts, token_side: int) -> Size | None:
    """The size to which it is scaled down, if that is more than rounding to whole tokens."""
    smaller = (each for each in cuts.sizes if 2 * max(size[0] - each[0], size[1] - each[1]) > token_side)
    return next(smaller, None)


def _digest_source(source: str | bytes) -> bytes:
    digest = hashlib.sha256(b"text" if isinstance(source, str) else b"file")
    for piece in pieces_of(source):
        digest.update(piece)
    return digest.digest()


def _digest_tiles(cuts: Cuts, tiles: Sequence[bytes]) -> list[bytes]:
    return [digest_pixels(*size, pixels) for (_, size), pixels in zip(cuts.tiles, tiles, strict=True)]


def _refusal(image: ImageInput, fault: BadImage) -> ApiError:
    return ApiError(f"The image in `{image.param}` {fault.reason}.", param=image.param, code=fault.code)


async def _each(items: Sequence[T], work: Callable[[T], Awaitable[R]]) -> list[R]:
    """A few at a time, so that a long history takes turns with other requests."""
    waiting, results = enumerate(items), dict[int, R]()

    async def take_turns() -> None:
        for index, item in waiting:
            results[index] = await work(item)

    tasks = [asyncio.create_task(take_turns()) for _ in items[:AT_ONCE]]
    try:
        await asyncio.gather(*tasks)
    finally:
        await cancel(*tasks)
    return [results[index] for index in range(len(items))]
