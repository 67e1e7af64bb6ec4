"""Takes a conversation's images through its chat template, and finds their tiles among the prompt's tokens.

Until the turns are final, an image is a secret mark in its message's text. A template that takes a list of
parts then gets one, as from transformers, and writes a placeholder for each image. Where it takes only text,
or has no place for an image in a result or a system message, the mark rides through it instead.
"""

import re
import secrets
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from types import MappingProxyType

from baton.gateway.chat.template import ChatTemplate, TemplateFailure
from baton.gateway.chat.vocabulary import Vocabulary
from baton.gateway.errors import ApiError
from baton.gateway.image_input import ImageInput
from baton.gateway.images.layout import TileShape
from baton.gateway.images.tiles import MeasuredImage
from baton.gateway.json_body import Json
from baton.gateway.request import Message, MessageImage, MixedContent, left_out
from baton.model.vision import TowerSpec

MeasuredImages = Mapping[MessageImage, MeasuredImage]  # those of a request that the model is to see
NO_IMAGES: MeasuredImages = MappingProxyType({})

_DIGITS = 7  # of an image's number, which counts from 1. A mark with 0 only parts two texts


@dataclass(frozen=True, slots=True)
class PlacedImage:
    image: MessageImage
    input: ImageInput  # with what was fetched, in place of a URL
    positions: tuple[int, ...]  # of each tile's first token


class ImageSlots:
    """For one writing of one prompt: `marked` and `written`, or else `raw`; and then `filled`."""

    def __init__(self, tower: TowerSpec, vocabulary: Vocabulary, measured: MeasuredImages) -> None:
        self._tower, self._vocabulary, self._measured = tower, vocabulary, measured
        self._secret = str(10**19 + secrets.randbelow(9 * 10**19))  # digits pass a template's filters
        self._marks = re.compile(rf"{self._secret}([0-9]{{{_DIGITS}}})")
        self._images: list[MessageImage] = []
        self._order: list[MessageImage] = []  # in the prompt

    def marked(self, message: Message) -> Message:
        if not any(part in self._measured for part in message.parts if isinstance(part, MessageImage)):
            return message
        return replace(message, content=self._mark(0).join(map(self._as_text, message.parts)))

    def written(self, template: ChatTemplate, write: Callable[[list[Json]], str], turns: list[Json]) -> str:
        """The prompt's text, with one image token for each tile. Raises `TemplateFailure`."""
        if template.takes_parts and any(turn["role"] != "user" and self._has_marks(turn) for turn in turns):
            with suppress(TemplateFailure):
                return self._written(write, turns, ("user", "tool", "system"))
        return self._written(write, turns, ("user",) if template.takes_parts else ())

    def raw(self, parts: MixedContent) -> str:
        """As `written`, for a prompt that goes through no template."""
        self._order = [part for part in parts if isinstance(part, MessageImage)]
        around = self._tower.processor.around
        return "".join(part if isinstance(part, str) else self._text_of(part).join(around) for part in parts)

    def filled(self, tokens: Sequence[int], start: int) -> tuple[tuple[int, ...], tuple[PlacedImage, ...]]:
        """With each image token from `start` on made a whole tile."""
        token, filled, placed = self._tower.image_token, list(tokens[:start]), []
        sizes = [_tile_tokens(self._measured[image]) for image in self._order]
        if tokens[start:].count(token) != sum(map(len, sizes)):
            raise ApiError("The model's tokenizer does not keep its image token whole.", param="messages")
        for image, tiles in zip(self._order, sizes, strict=True):
            positions = []
            for size in tiles:
                found = tokens.index(token, start)
                filled += tokens[start:found]
                positions.append(len(filled))
                filled += [token] * size
                start = found + 1
            placed.append(PlacedImage(image, self._measured[image].input, tuple(positions)))
        if placed and start == len(tokens):
            raise ApiError("The prompt ends with an image. Add text after it.", param="messages")
        return (*filled, *tokens[start:]), tuple(placed)

    def _mark(self, number: int) -> str:
        return f"{self._secret}{number:0{_DIGITS}}"

    def _as_text(self, part: str | MessageImage) -> str:
        if isinstance(part, str):
            return self._vocabulary.shield(part)  # now, while its end can be seen
        if part not in self._measured:
            return left_out("image")
        self._images.append(part)
        return self._mark(len(self._images))

    def _text_of(self, image: MessageImage) -> str:
        placeholder = self._tower.processor.placeholder
        return "".join(each if isinstance(each, str) else placeholder for each in self._measured[image].parts)

    def _has_marks(self, turn: Json) -> bool:
        return isinstance(turn["content"], str) and self._secret in turn["content"]

    def _parts(self, content: str, listed: list[int]) -> Iterator[Json]:
        for index, piece in enumerate(self._marks.split(content)):
            if index % 2 and (number := int(piece)):
                listed.append(number)
                yield {"type": "image"}
            elif piece and not index % 2:
                yield {"type": "text", "text": piece}

    def _written(self, write: Callable[[list[Json]], str], turns: list[Json], roles: Sequence[str]) -> str:
        """The turns of these `roles` have their images as parts."""
        listed: list[int] = []

        def given(turn: Json) -> Json:
            if not self._has_marks(turn):
                return turn
            if turn["role"] in roles:
                return turn | {"content": list(self._parts(turn["content"], listed))}
            return turn | {"content": turn["content"].replace(self._mark(0), "")}

        processor, text = self._tower.processor, write(list(map(given, turns)))
        places = re.compile(f"{self._marks.pattern}|{re.escape(processor.placeholder)}")
        found, unplaced = places.findall(text), iter(listed)
        numbers = [int(mark) if mark else next(unplaced, 0) for mark in found]
        if sorted(numbers) != list(range(1, len(self._images) + 1)):
            raise TemplateFailure(
                f"it must write {processor.placeholder} once for each image, and wrote {len(found)} for "
                f"{len(self._images)}. Start the server with a --chat-template that does."
            )
        self._order = [self._images[number - 1] for number in numbers]
        images = iter(self._order)

        def tiles(place: re.Match[str]) -> str:
            written = self._text_of(next(images))
            return written.join(processor.around) if place[1] else written

        return places.sub(tiles, text)


def _tile_tokens(image: MeasuredImage) -> list[int]:
    return [part.tokens for part in image.parts if isinstance(part, TileShape)]
