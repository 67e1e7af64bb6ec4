"""The images in stored items. They are kept as they were sent, and only for a model that reads them."""

from collections.abc import Iterator, Sequence

from baton.gateway.api.common.content_parts import ContentPart, joined, read_part
from baton.gateway.json_body import Json
from baton.gateway.request import MessageImage, left_out

DETAILS = ("auto", "low", "high", "original")  # that the SDK reads back
_PART_FIELDS = {"message": "content", "function_call_output": "output", "custom_tool_call_output": "output"}


def stored_parts(parts: Sequence[ContentPart]) -> list[Json]:
    """Only beside an image does it matter whether a text is quoted."""
    marks = any(part.lines for part in parts)
    return [
        _stored(line) | ({"quoted": True} if marks and part.quoted and isinstance(line, str) else {})
        for part in parts
        for line in part.lines or (part.text,)
    ]


def restored_parts(stored: str | Sequence[Json]) -> Iterator[ContentPart]:
    return map(read_part, [stored] if isinstance(stored, str) else stored)


def screenshot_in(item: Json) -> str:
    """The URL in a computer's output, or nothing, as where it was stored as a marker."""
    output = item.get("output")
    is_shot = isinstance(output, dict) and output.get("type") in ("computer_screenshot", "input_image")
    url = item["output"].get("image_url") if is_shot else None
    return url if isinstance(url, str) and url != left_out("data") else ""


def image_sources(item: Json) -> list[str]:
    if field := _PART_FIELDS.get(item["type"]):
        parts = () if isinstance(item[field], str) else item[field]
        return [part["image_url"] or "" for part in parts if part["type"] == "input_image"]
    return [url] if (url := screenshot_in(item)) else []


def image_bytes(item: Json) -> int:
    return sum(map(len, image_sources(item)))


def without_images(item: Json) -> Json:
    """With a marker for each."""
    if not image_sources(item):
        return item
    if not (field := _PART_FIELDS.get(item["type"])):
        return item | {"output": item["output"] | {"image_url": left_out("data")}}
    parts = [ContentPart(part.text) for part in restored_parts(item[field])]
    return item | {field: stored_parts(parts) if field == "content" else joined(parts)}


def with_newest_images(items: Sequence[Json], most_bytes: int) -> list[Json]:
    kept = []
    for item in reversed(items):
        most_bytes -= image_bytes(item)
        kept.append(item if most_bytes >= 0 else without_images(item))
    return kept[::-1]


def _stored(line: str | MessageImage) -> Json:
    if isinstance(line, str):
        return {"type": "input_text", "text": line}
    detail = line.detail if line.detail in DETAILS else "auto"
    return {"type": "input_image", "image_url": line.source or None, "detail": detail}
