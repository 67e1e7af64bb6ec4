"""A model's `system`, `params` and `messages` layers. A parameter that matters is applied, or logged."""

from dataclasses import dataclass, field
from typing import Annotated, Any, Literal

import orjson
import structlog
from pydantic import BaseModel, BeforeValidator, Field, TypeAdapter, ValidationError

from baton.gateway.chat.sampling_fields import OllamaOptions
from baton.gateway.errors import StartError, quote
from baton.gateway.limits import MAX_MESSAGES
from baton.gateway.request import Message, ToolCall
from baton.model.tokenizer.reader import ModelFiles
from baton.protocol.defaults import NO_LIMIT, RequestDefaults
from baton.text.decoding import decode_text

CONFIG, TEMPLATE, SYSTEM, PARAMS, MESSAGES = (
    f"ollama/{layer}" for layer in ("config", "template", "system", "params", "messages")
)
# What Ollama takes where `params` is silent, whatever the GGUF says. Many `params` count on these.
OLLAMA_DEFAULTS = RequestDefaults(
    temperature=0.8, top_k=40, top_p=0.9, min_p=0.0, repetition_penalty=1.0, penalty_window=64
)

# Those that say how to compute, or tune what is logged by another name.
_HARMLESS = frozenset(
    {
        *("num_batch", "num_gpu", "main_gpu", "num_thread", "num_keep", "num_gqa", "draft_num_predict"),
        *("use_mmap", "use_mlock", "low_vram", "numa", "f16_kv", "vocab_only", "logits_all"),
        *("mirostat", "mirostat_tau", "mirostat_eta", "typical_p", "tfs_z", "penalize_newline"),
    }
)


class _ExampleFunction(BaseModel):
    name: str
    arguments: dict[str, Any] = {}


class _ExampleCall(BaseModel):
    id: str = ""
    function: _ExampleFunction


class _ExampleTurn(BaseModel):
    role: Annotated[Literal["system", "user", "assistant", "tool"], BeforeValidator(lambda r: str(r).lower())]
    content: str = ""
    thinking: str = ""
    tool_calls: list[_ExampleCall] = []
    tool_name: str | None = None
    tool_call_id: str | None = None

    def to_message(self) -> Message:
        calls = (
            ToolCall(each.id, each.function.name, orjson.dumps(each.function.arguments).decode())
            for each in self.tool_calls
        )
        return Message(
            self.role, self.content, self.tool_name, self.thinking, tuple(calls), self.tool_call_id
        )


_EXAMPLES: TypeAdapter[list[_ExampleTurn] | None] = TypeAdapter(
    Annotated[list[_ExampleTurn], Field(max_length=MAX_MESSAGES, fail_fast=True)] | None
)


@dataclass(frozen=True)
class OllamaLayers:
    defaults: RequestDefaults = field(default_factory=RequestDefaults)
    examples: tuple[Message, ...] = ()


def read_layers(files: ModelFiles) -> OllamaLayers:
    """Of a model that is not from Ollama's store, nothing."""
    layers = {name: files.read(name) for name in (CONFIG, SYSTEM, PARAMS, MESSAGES)}
    if all(data is None for data in layers.values()):
        return OllamaLayers()
    settings = _settings(files) | {"system": decode_text(layers[SYSTEM] or b"", SYSTEM) or None}
    defaults = RequestDefaults.model_validate(settings).over(OLLAMA_DEFAULTS)
    return OllamaLayers(defaults, _examples(layers[MESSAGES] or b"[]"))


def _settings(files: ModelFiles) -> dict[str, Any]:
    """A value that a request could not have either is left out, and logged."""
    params = files.read_object(PARAMS) or {}
    refused = [name for name, value in params.items() if not _is_valid(name, value)]
    options = OllamaOptions.model_validate({name: params[name] for name in params if name not in refused})
    known = {*OllamaOptions.model_fields, *_HARMLESS, "num_ctx"}
    unapplied = [*refused, *options.unapplied(), *(name for name in params if name not in known)]
    log = structlog.get_logger().bind(model=files.name)
    if unapplied:
        log.warning(
            "`params` has settings that Baton does not apply, so replies may differ from Ollama's",
            settings=[f"{name[:64]} {quote(params[name])}" for name in unapplied[:32]],
        )
    if "num_ctx" in params:
        log.info(
            "the model's `num_ctx` is not applied; --max-context sets a limit", num_ctx=params["num_ctx"]
        )
    settings = options.settings()
    return settings | ({"max_tokens": NO_LIMIT} if settings.get("max_tokens") == 0 else {})


def _is_valid(name: str, value: object) -> bool:
    try:
        OllamaOptions.model_validate({name: value})
    except ValidationError:
        return False
    return True


def _examples(data: bytes) -> tuple[Message, ...]:
    try:
        turns = _EXAMPLES.validate_json(data)
    except ValidationError as error:
        first = error.errors()[0]
        where = "".join(f"[{part!r}]" for part in first["loc"])
        raise StartError(f"The model's layer `messages`{where} is invalid. {first['msg']}.") from None
    return tuple(turn.to_message() for turn in turns or ())
