"""One turn's whole input: what earlier responses hold, and then what the request brings."""

import re
from collections.abc import Awaitable, Callable
from dataclasses import dataclass, replace

import orjson

from baton.gateway.access.admission import Reservation
from baton.gateway.api.common.hosted_tools import refuse_if_alone
from baton.gateway.api.responses.requests import ResponseBody
from baton.gateway.api.responses.settings import updated
from baton.gateway.api.responses.stored_images import (
    image_bytes,
    image_sources,
    with_newest_images,
    without_images,
)
from baton.gateway.api.responses.transcript import item_id
from baton.gateway.errors import ApiError, quote
from baton.gateway.json_body import Json
from baton.gateway.request import Request
from baton.gateway.stored.responses.layout import StoredInput
from baton.gateway.stored.responses.packing import from_lines, to_lines
from baton.gateway.stored.responses.store import ResponseStore

MAX_INPUT_BYTES = 8 * 2**20  # of a stored response, with its settings and without its images
MAX_STORED_IMAGE_BYTES = 48 * 2**20  # as base64
MAX_REFERRED = 1024  # responses whose items one request may name
COPIES = 4  # of stored text, which a running turn keeps as lines and as messages
IMAGE_COPIES = 2  # base64 takes a byte a character in both
OUTPUT_ID = re.compile(r"[a-z]+_([0-9a-f]{24})[0-9a-f]{4,}")


@dataclass(frozen=True)
class TurnInput:
    request: Request
    settings: Json  # what the response echoes
    items: StoredInput  # where the response is to be stored
    size: int  # of all that it was made from


async def read_turn(
    body: ResponseBody,
    name: str,
    store: ResponseStore,
    reservation: Reservation,
    sees: Callable[[], Awaitable[bool]],
) -> TurnInput:
    """`sees` tells whether the model reads images. It may have to open the model."""
    has_images = body.store and await reservation.process(lambda: any(map(image_sources, body.items)))
    is_blind = has_images and not await sees()
    previous = body.previous_response_id
    past = await _previous(previous, store, reservation) if previous else StoredInput()
    referred = await _referred(body.items, store, reservation)
    size = reservation.held["bytes"]
    stored = len(past.earlier) + len(past.new) + sum(map(len, referred.values()))
    least_images = max(0, len(past.earlier) - MAX_INPUT_BYTES)
    reservation.keep(COPIES * (stored - least_images) + IMAGE_COPIES * least_images)

    def translate() -> TurnInput:
        earlier, new = from_lines(past.earlier), from_lines(past.new)
        for item in body.items:
            new.append(orjson.loads(referred[item["id"]]) if item["type"] == "item_reference" else item)
        asked = updated(body, [*earlier, *new])
        may_call_others = asked.tool_choice.type == "none" or not all(tool.hosted for tool in asked.tools)
        refuse_if_alone([tool.type for tool in body.tools if tool.hosted], others=may_call_others)
        request, settings = asked.to_request([*earlier, *new]), asked.echo()
        if not body.store:
            return TurnInput(request, settings, StoredInput(), size)
        seen = {item["id"] for item in earlier}
        for index, item in enumerate(new):  # pages of input items are found by id
            if not item["id"] or item["id"] in seen:
                new[index] = item | {"id": item_id("item", name, len(earlier) + index)}
            seen.add(item["id"])
        new = list(map(without_images, new)) if is_blind else new
        items, images = _within_room(past, earlier, new, body.truncation == "auto")
        if len(items.earlier) + len(items.new) - images + len(orjson.dumps(settings)) > MAX_INPUT_BYTES:
            raise ApiError(
                f"A stored response's input is limited to {MAX_INPUT_BYTES // 2**20} MiB. "
                "Shorten it, or set `store` to false.",
                param="input",
            )
        return TurnInput(request, settings, items, size)

    return await reservation.off_loop(size, translate)


def _within_room(
    past: StoredInput, earlier: list[Json], new: list[Json], truncates: bool
) -> tuple[StoredInput, int]:
    """The input to be stored, and the bytes of its images."""
    own = sum(map(image_bytes, new))
    if (size := own + sum(map(image_bytes, earlier))) <= MAX_STORED_IMAGE_BYTES:
        return replace(past, new=to_lines(new)), size
    if not truncates or own > MAX_STORED_IMAGE_BYTES:
        advice = "Send fewer" if own > MAX_STORED_IMAGE_BYTES else 'Set `truncation` to "auto"'
        raise ApiError(
            f"A stored response's images are limited to {MAX_STORED_IMAGE_BYTES // 2**20} MiB of base64, "
            f"with those of the responses before it. {advice}, or set `store` to false.",
            param="input",
        )
    # The whole input is stored anew, so it leaves room for many turns.
    kept = with_newest_images(earlier, MAX_STORED_IMAGE_BYTES // 2 - own)
    return StoredInput(to_lines([*kept, *new])), own + sum(map(image_bytes, kept))


async def _previous(name: str, store: ResponseStore, reservation: Reservation) -> StoredInput:
    """Its input, and as the first of the new items its output."""
    param = "previous_response_id"
    output = await store.output(name, reservation)
    if output is None and await store.state(name, reservation.key.tenant):
        raise ApiError(f"The response {quote(name)} has not ended. Wait for it, or cancel it.", param=param)
    if output is None or not (items := await store.input(name, reservation)):
        raise store.missing(
            "Previous response", name, status=400, param=param, code="previous_response_not_found"
        )
    return replace(items, new=output)


async def _referred(items: list[Json], store: ResponseStore, reservation: Reservation) -> dict[str, bytes]:
    """The output items that references name, by id."""
    found: dict[str, bytes] = {}
    read = 0
    for wanted in (item["id"] for item in items if item["type"] == "item_reference"):
        if wanted not in found and (match := OUTPUT_ID.fullmatch(wanted)):
            if (read := read + 1) > MAX_REFERRED:
                raise ApiError(f"`input` refers to items of over {MAX_REFERRED} responses.", param="input")
            if lines := await store.output(f"resp_{match[1]}", reservation):
                found |= await reservation.off_loop(len(lines), _by_id, lines)
        if wanted not in found:
            raise store.missing("Item", wanted, param="input")
        reservation.hold(bytes=len(found[wanted]))  # a short reference can stand for a long item
    return found


def _by_id(lines: bytes) -> dict[str, bytes]:
    return {orjson.loads(line)["id"]: line for line in lines.splitlines()}
