"""OpenAI's request bodies, and their translation to the internal request.

An unknown field is ignored, unless it is known to change the answer on other servers: then it is refused.
"""

from collections.abc import Mapping
from typing import Annotated, Any, Literal

from pydantic import Field, PlainValidator, field_validator

from baton.gateway.cost import MAX_SEQUENCES
from baton.gateway.errors import ApiError
from baton.gateway.openai.constraints import Constrained
from baton.gateway.openai.messages import Content, MessageBody, text_of
from baton.gateway.openai.prompt import ChatPrompt
from baton.gateway.request import Infill, Prompt, RawText, Request
from baton.gateway.strategies.options import STRATEGIES, Delegate, Refine
from baton.gateway.wire import Body, Integer
from baton.protocol.sampling import MAX_TOP_LOGPROBS, Tier

MAX_CHOICES = 128
MAX_MESSAGES = 16_384
MAX_STOPS = 256
MAX_STOP_CHARS = 1024
MAX_BIASES = 4096
MAX_SALT_CHARS = 1024
DEFAULT_COMPLETION_TOKENS = 16

# What each `service_tier` asks for; "auto" leaves it to the key.
ASKED_TIERS: Mapping[str, Tier] = {
    "default": "standard",
    "scale": "standard",
    "flex": "flex",
    "priority": "fast",
    "fast": "fast",
}

# Each field that is refused by a body that does not declare it, with the values at which it does nothing.
# Empty values do nothing too.
UNSUPPORTED: Mapping[str, tuple[object, ...]] = {
    "allowed_token_ids": (),
    "audio": (),
    "bad_words": (),
    "chat_template": (),
    "chat_template_kwargs": (),
    "continue_final_message": (False,),
    "documents": (),
    "dry_multiplier": (0,),
    "dynatemp_range": (0,),
    "function_call": ("none", "auto"),
    "functions": (),
    "grammar": (),
    "guided_choice": (),
    "guided_grammar": (),
    "guided_json": (),
    "guided_regex": (),
    "include_stop_str_in_output": (False,),
    "json_schema": (),
    "length_penalty": (1,),
    "logits_processors": (),
    "min_tokens": (0,),
    "mirostat": (0,),
    "modalities": (["text"],),
    "n_predict": (-1,),
    "no_repeat_ngram_size": (0,),
    "prompt_embeds": (),
    "prompt_logprobs": (),
    "reasoning_effort": ("none",),
    "regex": (),
    "repeat_penalty": (1,),
    "response_format": ({"type": "text"},),
    "skip_special_tokens": (True,),
    "structured_outputs": (),
    "suffix": (),
    "tfs_z": (1,),
    "tool_choice": ("none", "auto"),
    "tools": (),
    "top_a": (0,),
    "truncate_prompt_tokens": (),
    "typical_p": (1,),
    "use_beam_search": (False,),
    "verbosity": ("medium",),
    "xtc_probability": (0,),
}


def refuse_unsupported(body: Body, fields: Mapping[str, tuple[object, ...]]) -> None:
    for name, value in (body.model_extra or {}).items():
        if name in STRATEGIES:  # even an empty object asks for one
            message = f"`{name}` works only on /v1/chat/completions and /v1/chat/live. Leave it out."
            raise ApiError(message, param=name, code="unsupported_parameter")
        if name in fields and value not in ("", [], {}, *fields[name]):
            raise _unsupported(name)


def _unsupported(name: str) -> ApiError:
    return ApiError(
        f"`{name}` is not supported, and ignoring it would change the answer. Leave it out.",
        param=name,
        code="unsupported_parameter",
    )


def _prompts(value: object) -> list[str | tuple[int, ...]]:
    items: list[Any] = value if isinstance(value, list) and value and type(value[0]) is not int else [value]
    if len(items) > MAX_SEQUENCES:
        raise ValueError(f"Input should hold at most {MAX_SEQUENCES} prompts")
    for item in items:
        if not isinstance(item, str) and not (isinstance(item, list) and set(map(type, item)) <= {int}):
            raise ValueError("Input should be a string, a list of token ids, or a list of either")
    return [item if isinstance(item, str) else tuple(item) for item in items]


Messages = Annotated[list[MessageBody], Field(min_length=1, max_length=MAX_MESSAGES, fail_fast=True)]
ModelName = Annotated[str, Field(max_length=4096)]
TopCount = Annotated[Integer, Field(ge=0, le=MAX_TOP_LOGPROBS)]


class StreamOptions(Body):
    include_usage: bool = False
    continuous_usage_stats: bool = False
    include_draft_stats: bool = False


class Prediction(Body):
    type: Literal["content"]
    content: Annotated[str, PlainValidator(lambda value: text_of(value, between=""), Content)]


class GenerationBody(Body):
    model: ModelName | None = None
    stream: bool = False
    stream_options: StreamOptions = StreamOptions()
    n: Integer = Field(1, ge=1, le=MAX_CHOICES)
    best_of: Integer | None = None
    seed: Integer | None = Field(None, ge=-(2**63), lt=2**64)
    temperature: float | None = Field(None, ge=0, le=100)
    top_k: Integer | None = Field(None, ge=-1)
    top_p: float | None = Field(None, ge=0, le=1)
    min_p: float | None = Field(None, ge=0, le=1)
    repetition_penalty: float | None = Field(None, ge=0.001, le=100)
    presence_penalty: float = Field(0.0, ge=-2, le=2)
    frequency_penalty: float = Field(0.0, ge=-2, le=2)
    logit_bias: dict[str, Annotated[float, Field(ge=-100, le=100)]] = {}  # noqa: RUF012
    stop: list[Annotated[str, Field(max_length=MAX_STOP_CHARS)]] = Field(
        [], max_length=MAX_STOPS, fail_fast=True
    )
    stop_token_ids: list[Integer] = Field([], max_length=MAX_STOPS, fail_fast=True)
    ignore_eos: bool = False
    service_tier: Literal["auto", "default", "flex", "scale", "priority", "fast"] = "auto"
    speed: Literal["standard", "fast"] | None = None
    prediction: Prediction | None = None
    cache_salt: str | None = Field(None, min_length=1, max_length=MAX_SALT_CHARS)
    receipt: bool = False

    @field_validator("stop", mode="before", json_schema_input_type=str | list[str])
    @classmethod
    def _one_or_many(cls, value: object) -> object:
        return [value] if isinstance(value, str) else value

    @field_validator("logit_bias", mode="before")
    @classmethod
    def _keyed_by_id(cls, value: object) -> object:
        if isinstance(value, dict):
            if len(value) > MAX_BIASES:
                raise ValueError(f"Input should have at most {MAX_BIASES} entries")
            if not all(key.isdecimal() and len(key) <= 10 for key in value):
                raise ValueError("Each key should be a token id")
        return value

    def _tier(self) -> Tier | None:
        tier = ASKED_TIERS.get(self.service_tier)
        if (self.speed, tier) in (("fast", "flex"), ("standard", "fast")):
            raise ApiError(
                f"`speed` is {self.speed!r}, and `service_tier` is {self.service_tier!r}. Leave one out.",
                param="speed",
            )
        return "fast" if self.speed == "fast" else tier or self.speed

    def _request(self, prompts: tuple[Prompt, ...], **settings: Any) -> Request:
        refuse_unsupported(self, UNSUPPORTED)
        if self.best_of not in (None, 1, self.n):
            raise _unsupported("best_of")
        return Request(
            prompts=prompts,
            n=self.n,
            seed=self.seed,
            temperature=self.temperature,
            top_k=self.top_k,
            top_p=self.top_p,
            min_p=self.min_p,
            repetition_penalty=self.repetition_penalty,
            presence_penalty=self.presence_penalty,
            frequency_penalty=self.frequency_penalty,
            logit_bias={int(key): bias for key, bias in self.logit_bias.items()},
            stop=tuple(stop for stop in self.stop if stop),
            stop_token_ids=tuple(self.stop_token_ids),
            ignore_eos=self.ignore_eos,
            tier=self._tier(),
            prediction=self.prediction.content if self.prediction else None,
            cache_salt=self.cache_salt,
            receipt=self.receipt,
            **settings,
        )


class ChatBody(GenerationBody, ChatPrompt, Constrained):
    messages: Messages
    max_tokens: Integer | None = Field(None, ge=1)
    max_completion_tokens: Integer | None = Field(None, ge=1)
    logprobs: bool | None = None
    top_logprobs: TopCount = 0
    refine: Refine | None = None
    delegate: Delegate | None = None

    def to_request(self) -> Request:
        refuse_unsupported(self, {"echo": (False,), "add_special_tokens": (False,)})
        if "web_search_options" in (self.model_extra or {}):  # even an empty object asks for a search
            raise _unsupported("web_search_options")
        if self.refine and self.delegate:
            message = "`refine` and `delegate` cannot be set together. Leave one out."
            raise ApiError(message, param="delegate", code="unsupported_parameter")
        if self.top_logprobs and not self.logprobs:
            raise ApiError("`top_logprobs` needs `logprobs` to be true.", param="top_logprobs")
        return self._request(
            (self.conversation(self.messages),),
            constraint=self.constraint(),
            max_tokens=self.max_completion_tokens or self.max_tokens,
            logprobs=self.top_logprobs if self.logprobs else None,
        )


class CompletionBody(GenerationBody, Constrained):
    prompt: Annotated[
        list[str | tuple[int, ...]], PlainValidator(_prompts, str | list[int] | list[str | list[int]])
    ]
    suffix: str = ""
    add_special_tokens: bool = True
    max_tokens: Integer = Field(DEFAULT_COMPLETION_TOKENS, ge=0)
    max_completion_tokens: Integer | None = Field(None, ge=0)
    logprobs: TopCount | None = None
    echo: bool = False

    @field_validator("logprobs", mode="before", json_schema_input_type=bool | TopCount | None)
    @classmethod
    def _switch_or_count(cls, value: object) -> object:
        return None if value is False else 0 if value is True else value

    def to_request(self) -> Request:
        refuse_unsupported(self, {"top_logprobs": (0,)})
        return self._request(
            tuple(map(self._prompt, self.prompt)),
            constraint=self.constraint(),
            max_tokens=self.max_tokens if self.max_completion_tokens is None else self.max_completion_tokens,
            logprobs=self.logprobs,
            echo=self.echo,
        )

    def _prompt(self, prompt: str | tuple[int, ...]) -> Prompt:
        if not self.suffix:
            return RawText(prompt, self.add_special_tokens) if isinstance(prompt, str) else prompt
        if self.echo or not isinstance(prompt, str):
            raise ApiError("`suffix` needs `prompt` to be text, and `echo` to be false.", param="suffix")
        return Infill(prompt, self.suffix)
