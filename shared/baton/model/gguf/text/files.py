"""The small files that a folder of safetensors would have, made from a GGUF's metadata.

Their bytes go into the text digest, so they depend on nothing but the metadata.
"""

import orjson

from baton.model.fields import reading
from baton.model.gguf.text.document import tokenizer_document
from baton.model.gguf.text.keys import Metadata, read_value
from baton.model.gguf.text.settings import TEMPLATE_KEY, generation_config, tokenizer_config
from baton.model.gguf.text.tokens import read_tokens

_OBJECTS = {
    "tokenizer.json": tokenizer_document,
    "tokenizer_config.json": tokenizer_config,
    "generation_config.json": generation_config,
}
_TEMPLATE_KEYS = {
    "chat_template.jinja": TEMPLATE_KEY,
    "additional_chat_templates/tool_use.jinja": TEMPLATE_KEY + ".tool_use",
}


def text_file(metadata: Metadata, name: str, where: str) -> bytes | None:
    """None for a file that the model would not have, and for `config.json`. `where` names it in errors."""
    with reading(where):
        if name in _OBJECTS:
            return orjson.dumps(_OBJECTS[name](metadata, read_tokens(metadata)))
        source = read_value(metadata, _TEMPLATE_KEYS[name], str) if name in _TEMPLATE_KEYS else None
        return source.encode() if source else None
