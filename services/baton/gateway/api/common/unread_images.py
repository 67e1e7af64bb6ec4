"""Finds images that a client has put where its dialect has none. Ignored, they would go unseen."""

from collections.abc import Mapping, Sequence
from typing import Any

from baton.gateway.api.common.content_parts import newest_question
from baton.gateway.json_body import JsonBody

IMAGE_FIELDS = ("image", "images", "image_url", "image_urls", "image_data")
IMAGE_SETTINGS = ("mm_processor_kwargs", "media_io_kwargs")

# A message's role, and those of its fields that nothing reads.
Unread = tuple[str, Mapping[str, Any] | None]


def unread_image(body: JsonBody, messages: Sequence[Unread] = (), listed_in: str = "messages") -> str | None:
    """The first such field of a body, or of its newest user message."""
    places: dict[str, Mapping[str, Any] | None] = {"": body.model_extra}
    if (newest := newest_question([role for role, _ in messages])) is not None:
        places[f"{listed_in}[{newest}]."] = messages[newest][1]
    found = (path + name for path, fields in places.items() for name in IMAGE_FIELDS if _has(fields, name))
    return next(found, None)


def _has(fields: Mapping[str, Any] | None, name: str) -> bool:
    value = (fields or {}).get(name)
    return any(value) if isinstance(value, list) else bool(value)


def unread_setting(body: JsonBody) -> str | None:
    """The first of another server's settings for images."""
    return next(filter((body.model_extra or {}).get, IMAGE_SETTINGS), None)
