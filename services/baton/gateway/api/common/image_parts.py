"""Where each client puts an image's data in a part. Nothing is decoded or fetched here."""

from collections.abc import Mapping
from typing import Any

from baton.gateway.request import MessageImage

_NESTS = ("image", "image_url", "source")  # chat has its fields under `image_url`, Anthropic under `source`
_SOURCES = ("data", "url", "image_url", "image")


def image_in(part: Mapping[str, Any]) -> MessageImage:
    """A part that has neither data nor a URL gives an image with no source."""
    fields = dict(part)
    for key in _NESTS:
        if isinstance(inner := part.get(key), dict):
            fields |= inner
    sources = (each for key in _SOURCES if isinstance(each := fields.get(key), str) and each)
    detail, rules = fields.get("detail"), fields.get("transformations")
    keeps_size = isinstance(rules, dict) and rules.get("oversized_image") == "error"
    return MessageImage(
        next(sources, ""), detail if isinstance(detail, str) else "auto", may_shrink=not keeps_size
    )
