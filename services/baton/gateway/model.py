"""A served model as the gateway knows it: names, limits, vocabulary, chat template and defaults."""

import json
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field
from fnmatch import fnmatchcase
from functools import cached_property
from pathlib import Path
from typing import Any

from pydantic import BaseModel, ConfigDict, Field, ValidationError

from baton.gateway.errors import StartError, quote
from baton.gateway.template import ChatTemplate, configured_template, read_template, read_text
from baton.gateway.tools.habits import Habits, study
from baton.gateway.vocabulary import Vocabulary
from baton.model.declared import Declared, read_declared
from baton.model.errors import ModelError
from baton.model.tokenizer import Tokenizer, read_tokenizer
from baton.protocol.leases import Edition

Files = Callable[[str], Path | None]


class Defaults(BaseModel):
    """The sampling settings of `generation_config.json`."""

    model_config = ConfigDict(frozen=True, allow_inf_nan=False)

    temperature: float = Field(1.0, ge=0)
    top_k: int = Field(0, ge=-1)
    top_p: float = Field(1.0, ge=0, le=1)
    min_p: float = Field(0.0, ge=0, le=1)
    repetition_penalty: float = Field(1.0, gt=0)


@dataclass(frozen=True)
class Model:
    name: str
    aliases: tuple[str, ...]
    quant: str
    vocab: int  # the model's ids; the tokenizer may have fewer or more
    context: int
    vocabulary: Vocabulary
    template: ChatTemplate | str  # or the reason that there is none
    named_tokens: Mapping[str, str]
    eos: tuple[int, ...]
    defaults: Defaults
    edition: Edition = field(default_factory=Edition)  # the files that it was read from
    tool_template: ChatTemplate | None = None  # the one named `tool_use`

    @cached_property
    def habits(self) -> Habits:
        """Only of a model that has a template."""
        assert isinstance(self.template, ChatTemplate)
        return study(self.template, self.named_tokens, self.vocabulary.added)

    @cached_property
    def _tool_habits(self) -> Habits:
        assert self.tool_template
        return study(self.tool_template, self.named_tokens, self.vocabulary.added)

    def chat(self, with_tools: bool) -> tuple[ChatTemplate, Habits]:
        """What writes a conversation that has tools, or has none. Only of a model that has a template."""
        if with_tools and self.tool_template:
            return self.tool_template, self._tool_habits
        assert isinstance(self.template, ChatTemplate)
        return self.template, self.habits

    def has_alias(self, name: str) -> bool:
        return any(name == alias or fnmatchcase(name, alias) for alias in self.aliases)


def load_model(
    files: Files,
    *,
    name: str,
    vocab: int,
    context: int,
    aliases: Iterable[str] = (),
    quant: str = "none",
    template: ChatTemplate | None = None,
) -> Model:
    """Blocks on the checkpoint's small files. `template` replaces the model's own."""
    config = _read_json(files("tokenizer_config.json"))
    declared = read_declared(lambda name: _read_json(files(name)))
    named = declared.names
    tokenizer = _read_tokenizer(files("tokenizer.json"), name, declared, vocab)

    generation = _read_json(files("generation_config.json"))
    eos: list[object] = [tokenizer.id_of(named["eos_token"])] if "eos_token" in named else []
    for source in (generation, _read_json(files("config.json"))):
        ids = source.get("eos_token_id")
        eos += ids if isinstance(ids, list) else [ids]

    return Model(
        name=name,
        aliases=tuple(aliases),
        quant=quant,
        vocab=vocab,
        context=context,
        vocabulary=Vocabulary(tokenizer),
        template=template or _own_template(files, config),
        named_tokens=named,
        eos=tuple(sorted({i for i in eos if isinstance(i, int) and 0 <= i < vocab})),
        defaults=_defaults(generation),
    )


def _own_template(files: Files, config: Mapping[str, Any]) -> ChatTemplate | str:
    try:
        path = files("chat_template.jinja")
        template = read_template(path) if path else configured_template(config, "tokenizer_config.json")
    except StartError as error:  # raw completions still work
        return str(error)
    return template or "This model has no chat template."


def _defaults(generation: Mapping[str, Any]) -> Defaults:
    settings = {key: value for key, value in generation.items() if value is not None}
    if settings.get("do_sample") is False:
        settings["temperature"] = 0.0
    try:
        return Defaults.model_validate(settings)
    except ValidationError as error:
        first = error.errors()[0]
        raise StartError(
            f"generation_config.json: `{first['loc'][0]}` is {quote(first['input'])}. {first['msg']}."
        ) from error


def _read_tokenizer(path: Path | None, name: str, declared: Declared, vocab: int) -> Tokenizer:
    if path is None:
        raise StartError(f"{name} has no tokenizer.json. transformers' `save_pretrained` writes one.")
    try:
        return read_tokenizer(path, declared, vocab)
    except ModelError as error:
        raise StartError(str(error)) from error


def _read_json(path: Path | None) -> dict[str, Any]:
    try:
        value = json.loads(read_text(path)) if path else {}
    except ValueError as error:
        raise StartError(f"{path} is not valid JSON: {error}") from error
    if not isinstance(value, dict):
        raise StartError(f"{path} must hold a JSON object.")
    return value
