"""The bodies of `/api/chat` and `/api/generate`, and their translation to the internal request.

A field that Ollama does not have is ignored, as Ollama ignores it. `speed` and `cache_salt` are Baton's own.
"""

import re
from collections.abc import Sequence
from dataclasses import replace
from typing import Annotated, Any, Literal

from pydantic import BeforeValidator, Field, field_validator

from baton.gateway.api.common.generation_body import MAX_SALT_CHARS
from baton.gateway.api.common.openai_body import TopCount
from baton.gateway.api.common.route_body import ModelName
from baton.gateway.api.common.unread_images import Unread, unread_image
from baton.gateway.api.ollama.keep_alive import KeepAlive
from baton.gateway.api.ollama.messages import OllamaMessage, OllamaTool, raw_prompt, to_messages, with_images
from baton.gateway.api.openai.constraints import ANY_OBJECT
from baton.gateway.chat.efforts import EFFORTS
from baton.gateway.chat.prompts.conversation import MAX_TOOLS
from baton.gateway.chat.sampling_fields import OllamaOptions
from baton.gateway.errors import ApiError, unsupported
from baton.gateway.json_body import JsonBody
from baton.gateway.limits import MAX_MESSAGES
from baton.gateway.request import Conversation, Infill, JsonSchema, Message, Prompt, Request
from baton.model.fields import Integer
from baton.protocol.defaults import NO_LIMIT

_BARE_TEMPLATE = re.compile(r"\{\{-?\s*\.Prompt\s*-?\}\}")  # how some clients ask for `raw`

EmptyObject = BeforeValidator(lambda value: {} if value == [] else value)  # as PHP and Lua write one


class OllamaBody(JsonBody):
    """What every route that runs a model takes."""

    model: ModelName | None = None
    keep_alive: KeepAlive | None = None

    @field_validator("keep_alive", mode="before")
    @classmethod
    def _empty_is_absent(cls, value: object) -> object:
        return None if value == "" else value


class PromptedBody(OllamaBody):
    stream: bool = True
    options: Annotated[OllamaOptions, EmptyObject] = OllamaOptions()
    format: dict[str, Any] = {}  # noqa: RUF012
    think: bool | str | None = None
    logprobs: bool = False
    top_logprobs: TopCount = 0
    render_only: bool = Field(False, alias="_debug_render_only")
    speed: Literal["standard", "fast"] | None = None
    cache_salt: Annotated[str, Field(min_length=1, max_length=MAX_SALT_CHARS)] | None = None

    @field_validator("format", mode="before", json_schema_input_type=Literal["", "json"] | dict[str, Any])
    @classmethod
    def _word_or_schema(cls, value: object) -> object:
        if not isinstance(value, dict) and value not in ("", "json"):
            raise ValueError('Input should be "json" or a JSON schema')
        return ANY_OBJECT if value == "json" else value or {}

    @field_validator("think", mode="plain", json_schema_input_type=bool | Literal[EFFORTS] | None)
    @classmethod
    def _switch_or_level(cls, value: object) -> object:
        if not isinstance(value, bool) and value not in EFFORTS:
            raise ValueError(f"Input should be true, false, or one of {', '.join(EFFORTS)}")
        return value != "none" and value

    def _conversation(self, messages: tuple[Message, ...], **settings: Any) -> Conversation:
        thinking = None if self.think is None else bool(self.think)
        effort = self.think if isinstance(self.think, str) else None
        return Conversation(messages, thinking=thinking, effort=effort, **settings)

    def _request(self, prompt: Prompt, messages: Sequence[Unread] = ()) -> Request:
        if name := unread_image(self, messages):
            place = "its message's `images`" if messages else "`images`"
            raise unsupported(name, f"Put each image in {place}.")
        if self.render_only:
            raise unsupported("_debug_render_only", "Use /tokenize and /detokenize.")
        for name, advice in self.options.unapplied().items():
            raise unsupported(f"options.{name}", advice)
        request = Request(
            (prompt,),
            constraint=JsonSchema(self.format, "format") if self.format else None,
            logprobs=self.top_logprobs if self.logprobs else None,
            tier=self.speed,
            cache_salt=self.cache_salt,
            keep_alive=self.keep_alive,
            asked_as=self.model,
        )
        request = self.options.applied_to(request)
        return replace(request, max_tokens=NO_LIMIT) if request.max_tokens == 0 else request  # as in Ollama


class OllamaChatBody(PromptedBody):
    messages: list[OllamaMessage] = Field([], max_length=MAX_MESSAGES, fail_fast=True)
    tools: list[OllamaTool] = Field([], max_length=MAX_TOOLS, fail_fast=True)

    @property
    def is_empty(self) -> bool:
        return not self.messages

    def to_request(self) -> Request:
        messages = tuple(to_messages(self.messages))
        if len(messages) > 1 and messages[-1] == Message("assistant"):  # an empty prefill
            messages = messages[:-1]
        continues = messages[-1].role == "assistant" and not messages[-1].calls
        tools = tuple(tool.to_tool() for tool in self.tools)
        conversation = self._conversation(messages, continue_final=continues, tools=tools)
        return self._request(conversation, [(each.role, each.model_extra) for each in self.messages])


class GenerateBody(PromptedBody):
    prompt: str = ""
    suffix: str = ""
    system: str = ""
    template: str = ""
    context: list[Integer] = Field([], fail_fast=True)
    raw: bool = False
    images: list[str] = Field([], fail_fast=True)

    @property
    def is_empty(self) -> bool:
        return not (self.prompt or self.suffix or any(self.images))

    @property
    def is_templated(self) -> bool:
        return not (self.raw or self.suffix or self.template)

    def to_request(self) -> Request:
        if self.template and not _BARE_TEMPLATE.fullmatch(self.template):
            raise unsupported("template", "Write the whole prompt, and set `raw`.")
        if self.is_templated:
            system = (Message("system", self.system),) if self.system else ()
            messages = (*system, with_images("user", self.prompt, self.images, "images", True))
            return self._request(
                self._conversation(messages, context=tuple(self.context), or_bare=not system)
            )
        needing = {"system": self.system, "context": self.context, "images": self.suffix and any(self.images)}
        if param := next((name for name, given in needing.items() if given), None):
            other = "suffix" if self.suffix else "raw" if self.raw else "template"
            raise ApiError(f"`{param}` needs the chat template, so it cannot go with `{other}`.", param=param)
        if self.suffix:
            return self._request(Infill(self.prompt, self.suffix))
        return self._request(raw_prompt(self.prompt, self.images))
