"""The names of the files that make up a model."""

from collections.abc import Callable, Collection, Mapping
from typing import Any

from baton.model.tokenizer.declared import ADDED, DECODER
from baton.model.tokenizer.ranks import RANKS, takes_ranks
from baton.model.tokenizer.tekken import TEKKEN

SINGLE_SHARD = "model.safetensors"
INDEX = "model.safetensors.index.json"
ADAPTER_CONFIG = "adapter_config.json"
ADAPTER_WEIGHTS = "adapter_model.safetensors"
QUANT_CONFIG = "hf_quant_config.json"  # where NVIDIA's ModelOpt says how it stored the weights
TEMPLATE = "chat_template.jinja"
TEMPLATE_CONFIGS = ("chat_template.json", "processor_config.json")  # where a processor keeps its template
NAMED_TEMPLATES = {name: f"additional_chat_templates/{name}.jinja" for name in ("default", "tool_use")}
# These and `further_text_files` decide how text becomes tokens, and which settings a request gets by default.
TEXT_FILES = (
    "config.json",
    "generation_config.json",
    "tokenizer.json",
    "tokenizer_config.json",
    "special_tokens_map.json",
    TEMPLATE,
)


def is_adapter(names: Collection[str]) -> bool:
    """Whether a folder or repository with these files has an adapter and no weights of its own."""
    return ADAPTER_CONFIG in names and SINGLE_SHARD not in names and INDEX not in names


def further_text_files(config: Mapping[str, Any], has_file: Callable[[str], object]) -> list[str]:
    """Those that count, where the model has them, given its `tokenizer_config.json`."""
    names = list(NAMED_TEMPLATES.values())
    if DECODER not in config:
        names.append(ADDED)
    if not has_file(TEMPLATE) and not config.get("chat_template"):
        names += TEMPLATE_CONFIGS
    if not has_file("tokenizer.json"):
        names += [RANKS, TEKKEN] if takes_ranks(config) else [TEKKEN]
    return names
