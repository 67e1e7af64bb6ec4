"""Steps of a `tokenizer.json` that several kinds of vocabulary have."""

from typing import Any

Json = dict[str, Any]


def split_step(pattern: str) -> Json:
    return {"type": "Split", "pattern": {"Regex": pattern}, "behavior": "Isolated", "invert": False}


def replace_step(old: str, new: str, kind: str = "String") -> Json:
    return {"type": "Replace", "pattern": {kind: old}, "content": new}


def character_decoder(pads_start: bool) -> Json:
    """For pieces that have U+2581 for a space."""
    steps: list[Json] = [replace_step("▁", " "), {"type": "ByteFallback"}, {"type": "Fuse"}]
    if pads_start:
        steps.append({"type": "Strip", "content": " ", "start": 1, "stop": 0})
    return {"type": "Sequence", "decoders": steps}
