"""The text model's tensors in a checkpoint that may also hold towers for other media."""

import re
from collections.abc import Collection, Mapping

# How a multimodal checkpoint begins a name, and how a text model alone would. The first that fits counts.
PREFIXES = {
    "language_model.model.": "model.",
    "language_model.lm_head.": "lm_head.",
    "language_model.": "model.",
    "model.language_model.": "model.",
    "model.text_model.": "model.",
    "lm_head.": "lm_head.",
}


def is_nested_text(name: str) -> bool:
    return "language_model." in name or name.startswith("model.text_model.")


def text_names(stored: Collection[str]) -> dict[str, str]:
    """From each name as a text model alone would have it to the stored one. The towers' are left out."""
    is_nested = any(map(is_nested_text, stored))
    if not is_nested or any(name.startswith("model.layers.") for name in stored):
        return {re.sub(r"^backbone\.", "model.", name): name for name in stored}  # as Nemotron-H begins them
    fitted = ((name, next(filter(name.startswith, PREFIXES), None)) for name in stored)
    return {PREFIXES[prefix] + name.removeprefix(prefix): name for name, prefix in fitted if prefix}


def text_shards(index: Mapping[str, str]) -> set[str]:
    return {index[name] for name in text_names(index).values()}
