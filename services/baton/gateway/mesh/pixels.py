"""Sends a batcher the pixels that it asks for, in slices, beside the orders and never in their way.

The batcher asks for a little of a tile at a time, which bounds what lies on the bus. So a tile is kept here
from its first request to its last. Whatever goes wrong fails the request that it belongs to.
"""

import asyncio
from collections.abc import Iterator

import structlog

from baton.bus.channel import Channel
from baton.bus.interface import Bus, StreamWrite
from baton.gateway.errors import ApiError, MeshError
from baton.gateway.mesh.interface import JobTile
from baton.gateway.mesh.ledger import PixelsWanted
from baton.gateway.mesh.state import JobState
from baton.host.tasks import cancel
from baton.protocol.codec import encode
from baton.protocol.images import digest_pixels
from baton.protocol.keys import BusKeys
from baton.protocol.messages import PixelRequest, PixelSlice

SLICE_BYTES = 2**19
READ_SECONDS = 60.0  # for a tile's source to give its pixels
KEEP_SECONDS = 5.0  # after which a tile that nobody asks more of is let go. It can be read again

log = structlog.get_logger()

_Transfer = tuple[str, int, int]  # an epoch, a ticket, and the batcher's number for a tile


def slices(request: PixelRequest, pixels: bytes, size: int = SLICE_BYTES) -> Iterator[PixelSlice]:
    for start in range(request.start, request.stop, size):
        yield PixelSlice(
            number=request.number, start=start, data=pixels[start : min(start + size, request.stop)]
        )


async def _read(source: JobTile) -> bytes:
    """Rows are cached by the digest, so no other pixels may go by it."""
    try:
        async with asyncio.timeout(READ_SECONDS):
            pixels = await source.pixels()
    except TimeoutError:
        raise MeshError(f"they did not come in {READ_SECONDS:g} s") from None
    tile = source.tile
    digest = await asyncio.to_thread(digest_pixels, tile.width, tile.height, pixels)
    if (len(pixels), digest) != (tile.pixel_bytes, tile.digest):
        raise MeshError("they are not those that the prompt was made of")
    return pixels


class PixelSender:
    def __init__(self, bus: Bus, keys: BusKeys) -> None:
        self._bus, self._keys = bus, keys
        self._requests: dict[_Transfer, asyncio.Queue[PixelRequest]] = {}
        self._tasks: set[asyncio.Task[None]] = set()

    def answer(self, wanted: PixelsWanted) -> None:
        job, request = wanted.job, wanted.request
        transfer = wanted.epoch, wanted.ticket, request.number
        if transfer not in self._requests:
            self._requests[transfer] = asyncio.Queue()
            task = asyncio.create_task(self._serve(job, request.index, transfer))
            self._tasks.add(task)
            task.add_done_callback(self._tasks.discard)
        self._requests[transfer].put_nowait(request)

    async def close(self) -> None:
        await cancel(*self._tasks)

    async def _serve(self, job: JobState, index: int, transfer: _Transfer) -> None:
        try:
            await self._send(job, await _read(job.images[index]), transfer)
        except Exception as error:
            if job.ticket != transfer[1]:  # it has ended, or will be asked again
                return
            is_told = isinstance(error, MeshError | ApiError)
            log.warning(
                "an image's pixels could not be sent",
                request=job.request.id,
                reason=str(error),
                exc_info=not is_told,
            )
            reason = str(error) if is_told else "the gateway's log has the cause"
            job.request.abandon(f"an image's pixels could not be sent to the model: {reason}")
        finally:
            del self._requests[transfer]

    async def _send(self, job: JobState, pixels: bytes, transfer: _Transfer) -> None:
        (epoch, ticket, _), requests = transfer, self._requests[transfer]
        stream, channel, sent = self._keys.requests(epoch), Channel(self._bus), 0
        while job.ticket == ticket and (sent < len(pixels) or not requests.empty()):
            try:
                async with asyncio.timeout(KEEP_SECONDS):
                    request = await requests.get()
            except TimeoutError:
                if requests.empty():
                    return
                continue
            for part in slices(request, pixels):
                await channel.send([StreamWrite(stream, encode(part))])
            sent = request.stop
