"""Which template writes an Ollama model's prompts: its GGUF's, its `template` layer, or one of Baton's."""

import re
from collections.abc import Mapping
from pathlib import Path

from baton.gateway.chat.ollama.go_template import GoTemplate
from baton.gateway.chat.ollama.layers import CONFIG, TEMPLATE
from baton.gateway.chat.reasoning_markers import find_markers
from baton.gateway.chat.template import ChatTemplate
from baton.gateway.errors import StartError, quote
from baton.model.tokenizer.reader import ModelFiles
from baton.text.decoding import decode_text

FOLDER = Path(__file__).with_name("renderers")
# For each of Ollama's built-in renderers: the files that make its template, and the variant that they read.
RENDERERS: Mapping[str, tuple[tuple[str, ...], str]] = {
    "qwen3.5": (("python_words", "xml_calls", "qwen35"), ""),
    "qwen3.8": (("json_words", "xml_calls", "qwen35"), "3.8"),
    "ornith": (("python_words", "xml_calls", "qwen35"), "ornith"),
    "qwen3-coder": (("json_words", "xml_calls", "qwen3_coder"), ""),
    "nemotron-3-nano": (("python_words", "xml_calls", "nemotron3"), ""),
    "nemotron-3.5-nano": (("python_words", "xml_calls", "nemotron3"), "3.5"),
    "gemma4-small": (("gemma4",), ""),
    "gemma4-large": (("gemma4",), "large"),
    "glm-4.7": (("glm47",), ""),
    "lfm2": (("lfm2",), ""),
    "lfm2-thinking": (("lfm2_thinking", "lfm2"), ""),
    "deepseek3.1": (("deepseek31",), ""),
}

_BARE = re.compile(r"\s*(\{\{-?\s*\.Prompt\s*-?\}\})?\s*")  # what Ollama shows for a model that has none
_LARGE_GEMMA = re.compile(r"\b(12|26|31)b\b", re.IGNORECASE)
_LARGE_GEMMA_BILLIONS = 12


def choose_template(files: ModelFiles, own: ChatTemplate | str) -> ChatTemplate | str:
    """`own` is the checkpoint's, or the reason that it has none. Raises `StartError` for a refusal."""
    config = files.read_object(CONFIG) or {}
    jinja = own if isinstance(own, ChatTemplate) else None
    if renderer := config.get("renderer"):  # it imitates the maker's template, and hides any layer
        return jinja or supplied_template(
            _gemma_size(files.name, config) if renderer == "gemma4" else str(renderer)
        )
    source = decode_text(files.read(TEMPLATE) or b"", TEMPLATE)
    if not source.strip() or (jinja and _BARE.fullmatch(source)):
        return own
    layer = GoTemplate(source, "this model's `template` layer")
    if jinja and _reasons(jinja) and not _reasons(layer):
        return jinja
    if jinja and not layer.reads_tools and (for_tools := jinja.for_tools or jinja).reads_tools:
        layer.for_tools = for_tools
    return layer


def supplied_template(renderer: str) -> ChatTemplate:
    if renderer not in RENDERERS:
        raise StartError(
            f"This model has no chat template. It names Ollama's built-in renderer {quote(renderer)}, "
            "which Baton does not have. Its maker's repository has the template, as `chat_template.jinja`."
        )
    names, variant = RENDERERS[renderer]
    parts = ((FOLDER / f"{name}.jinja").read_text("utf-8") for name in names)
    return ChatTemplate(f"{{%- set variant = {variant!r} -%}}\n{''.join(parts)}", f"Baton's {renderer}")


def _reasons(template: ChatTemplate) -> bool:
    return template.reads_thinking or any(
        each in template.source for each in find_markers(template.source, ())
    )


def _gemma_size(name: str, config: Mapping[str, object]) -> str:
    """The larger models learnt an empty thought where they are not to reason."""
    count = re.fullmatch(r"([0-9]{1,4})(\.[0-9]+)?B", str(config.get("model_type")))  # such as 25.8B
    is_large = _LARGE_GEMMA.search(name) or (count and int(count[1]) >= _LARGE_GEMMA_BILLIONS)
    return "gemma4-large" if is_large else "gemma4-small"
