"""Prepares a request that may have images: measures them, lays out its prompts, and decodes those that stay.

An image that cannot be read is a 400 in what is being answered: the newest user message, or the results that
end the conversation. Elsewhere it is left out, with a warning, so that the conversation can go on.
"""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from datetime import datetime
from functools import partial
from itertools import takewhile
from typing import Self, TypeVar

from baton.gateway.access.admission import Reservation
from baton.gateway.chat.model import ServedModel
from baton.gateway.chat.prepare import PreparedRequest, encode_request, prepare_request
from baton.gateway.chat.prompts.truncation import shortened
from baton.gateway.chat.sight import PlacedImage
from baton.gateway.errors import ApiError, quote
from baton.gateway.image_input import ImageInput
from baton.gateway.images.reader import ImageReader
from baton.gateway.images.spec import MAX_IMAGES, TOO_LARGE
from baton.gateway.images.tiles import MeasuredImage, ReadImage
from baton.gateway.mesh.interface import JobTile, ModelAvailability
from baton.gateway.request import Conversation, Message, MessageImage, Prompt, RawText, Request
from baton.gateway.run.catalog import ModelCatalog
from baton.gateway.stored.stream_layout import StreamHeader

MOST_WARNINGS = 16

T = TypeVar("T")


@dataclass(eq=False)
class RequestImages:
    """For one request. `scope` is its cache's."""

    reader: ImageReader
    model: ServedModel
    reservation: Reservation
    scope: str
    offer: ModelAvailability | None = None
    _faults: dict[MessageImage, ApiError] = field(default_factory=dict, init=False)
    _newest_results: set[MessageImage] = field(default_factory=set, init=False)

    @classmethod
    def of(
        cls,
        reader: ImageReader,
        catalog: ModelCatalog,
        model: ServedModel,
        request: Request,
        reservation: Reservation,
    ) -> Self:
        model, offer = as_offered(catalog, model)
        return cls(reader, model, reservation, reservation.key.scope(request.cache_salt), offer)

    async def prepare(
        self, request: Request, context: int, spare_seed: int, now: datetime | None = None
    ) -> PreparedRequest:
        """As `prepare_request`, with the tiles in the jobs."""
        request, measured = await self._measure(request)
        if measured and self.offer:
            context, most = min(context, self.offer.image_context), self.offer.tile_tokens
            measured = self._readable(list(measured), [_encodable(each, most) for each in measured.values()])
        while True:
            prepare = partial(prepare_request, self.model, request, context, spare_seed, now, measured)
            prepared = await self.reservation.process(prepare)
            if not (prepared.images or self._faults):
                return prepared
            kept = list(dict.fromkeys(each.image for each in prepared.placed))
            read = self._readable(kept, await self.reader.decode([measured[image] for image in kept]))
            if len(read) == len(kept):
                return replace(_with_tiles(prepared, read), warnings=self._warnings())
            measured = {image: each for image, each in measured.items() if image not in self._faults}

    async def encode(self, request: Request, context: int, limit: int) -> tuple[int, ...] | None:
        """As `encode_request`. Only the images' headers are read."""
        request, measured = await self._measure(request)
        return await self.reservation.process(encode_request, self.model, request, context, limit, measured)

    def restore(self, head: StreamHeader) -> PreparedRequest:
        """A stored stream's request. An image is read again only if a tile of it must be encoded."""

        async def pixels(number: int, index: int) -> bytes:
            assert self.model.tower
            saved, limit = head.images[number], head.max_image_tokens
            given = ImageInput(saved.source, saved.param, saved.low_detail)
            measured = await self.reader.measure(
                [given], self.model.tower, self.reservation, self.scope, limit
            )
            (read,) = await self.reader.decode(measured)
            if isinstance(read, ApiError):
                raise read
            return await read.tiles[index].pixels()

        return head.to_prepared().with_tiles(head.tiles(pixels))

    async def _measure(self, request: Request) -> tuple[Request, dict[MessageImage, MeasuredImage]]:
        """Also gives the request, less the turns that truncation drops for their number of images."""
        if not self.model.tower or not await self.reservation.process(images_of, request):
            return request, {}
        request = await self.reservation.process(_within_count, request)
        images = await self.reservation.process(images_of, request)
        self._newest_results = await self.reservation.process(set, _in_newest_results(request))
        missing = [image for image in images if not image.source]
        self._readable(missing, list(map(_no_source, missing)))
        images = [image for image in images if image.source]
        given = [
            ImageInput(image.file or image.source, image.param, image.detail == "low", image.may_shrink)
            for image in images
        ]
        measured = await self.reader.measure(
            given, self.model.tower, self.reservation, self.scope, self.model.max_image_tokens
        )
        return request, self._readable(images, measured)

    def _readable(
        self, images: Sequence[MessageImage], found: Sequence[T | ApiError]
    ) -> dict[MessageImage, T]:
        readable = {}
        for image, each in zip(images, found, strict=True):
            if not isinstance(each, ApiError):
                readable[image] = each
            elif image.need or image in self._newest_results:
                raise each
            else:
                self._faults[image] = each
        return readable

    def _warnings(self) -> tuple[str, ...]:
        faults = list(self._faults.values())[-MOST_WARNINGS:]
        return tuple(f"An image was left out. {fault}" for fault in faults)


def as_offered(catalog: ModelCatalog, model: ServedModel) -> tuple[ServedModel, ModelAvailability | None]:
    """With no tower, if its pipeline cannot run the one that this gateway knows of; and that offer."""
    offer = catalog.offer(model.name) if model.tower else None
    return model.without_tower(offer.why_no_tower) if offer and offer.why_no_tower else model, offer


def check_tower(catalog: ModelCatalog, model: ServedModel, fingerprint: str) -> None:
    """Raises a 409 unless the model still has the tower on which a reply began."""
    if not model.tower or ((available := catalog.offer(model.name)) and available.tower != fingerprint):
        message = f"The image tower of {quote(model.name)} has changed since this reply began. Ask again."
        raise ApiError(message, status=409, code="model_replaced")


def with_files(request: Request, prepared: PreparedRequest) -> Request:
    """With what was fetched for `prepared`, so that every later request made from it sees the same images."""
    fetched = {
        each.image: replace(each.image, file=file)
        for each in prepared.placed
        if isinstance(file := each.input.source, bytes)
    }

    def filled(message: Message) -> Message:
        parts = (part if isinstance(part, str) else fetched.get(part, part) for part in message.parts)
        return replace(message, parts=tuple(parts)) if message.parts else message

    prompts = (
        replace(p, messages=tuple(map(filled, p.messages))) if isinstance(p, Conversation) else p
        for p in request.prompts
    )
    return replace(request, prompts=tuple(prompts)) if fetched else request


def images_of(request: Request) -> list[MessageImage]:
    """Each once, though several prompts may have it."""
    prompts = (prompt for prompt in request.prompts if isinstance(prompt, Conversation | RawText))
    return list(dict.fromkeys(image for prompt in prompts for image in prompt.images))


def _in_newest_results(request: Request) -> Iterator[MessageImage]:
    for prompt in request.prompts:
        if isinstance(prompt, Conversation):
            said = prompt.messages[:-1] if prompt.continue_final else prompt.messages
            for message in takewhile(lambda each: each.role == "tool", reversed(said)):
                yield from (part for part in message.parts if isinstance(part, MessageImage))


def _within_count(request: Request) -> Request:
    def cut(prompt: Prompt) -> Prompt:
        if not (isinstance(prompt, Conversation) and prompt.truncate):
            return prompt
        sizes = dict.fromkeys(prompt.images, 2**20)  # so that the steps are of images, and not of text
        return shortened(prompt, lambda chat: len(chat.images) <= MAX_IMAGES, 2**18 * MAX_IMAGES, sizes)

    return replace(request, prompts=tuple(map(cut, request.prompts)))


def _encodable(image: MeasuredImage, most: int) -> MeasuredImage | ApiError:
    """`most` is the tokens of the largest tile that the pipeline has memory for."""
    tokens = max(part.tokens for part in image.parts if not isinstance(part, str))
    if tokens <= most:
        return image
    return ApiError(
        f"The image in `{image.input.param}` takes {tokens:,} tokens in one piece, and the server has memory "
        f"to encode {most:,}. Send a smaller image, or start the server with --max-image-tokens {most}.",
        param=image.input.param,
        code=TOO_LARGE,
    )


def _no_source(image: MessageImage) -> ApiError:
    return ApiError(
        f"The image in `{image.param}` has neither data nor a URL. Send its data, since this server keeps no "
        "images under a file's id.",
        param=image.param,
        code="invalid_image",
    )


def _with_tiles(prepared: PreparedRequest, read: Mapping[MessageImage, ReadImage]) -> PreparedRequest:
    def tiles(placed: Sequence[PlacedImage]) -> tuple[JobTile, ...]:
        pairs = (zip(read[each.image].tiles, each.positions, strict=True) for each in placed)
        return tuple(JobTile(tile.at(position), tile.pixels) for pair in pairs for tile, position in pair)

    return prepared.with_tiles(list(map(tiles, prepared.images)))
