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
PROCESSOR_TEMPLATE = "chat_template.json"
TEMPLATE_CONFIGS = (PROCESSOR_TEMPLATE, "processor_config.json")  # where a processor keeps its template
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


def prefers_processor_template(model: Mapping[str, Any]) -> bool:
    """By its `config.json`. Such a model's tokenizer may keep a template that writes no images."""
    return model.get("model_type") in ("idefics3", "smolvlm")


def further_text_files(
    model: Mapping[str, Any], config: Mapping[str, Any], has_file: Callable[[str], object]
) -> list[str]:
    """Those that count, where the model has them, given its `config.json` and `tokenizer_config.json`."""
    names = list(NAMED_TEMPLATES.values())
    if DECODER not in config:
        names.append(ADDED)
    if prefers_processor_template(model) or not (has_file(TEMPLATE) or config.get("chat_template")):
        names += TEMPLATE_CONFIGS
    if not has_file("tokenizer.json"):
        names += [RANKS, TEKKEN] if takes_ranks(config) else [TEKKEN]
    return names
