"""The sampling fields as JSON spells them, and Ollama's `options`, which a model's `params` also are."""

from dataclasses import replace
from typing import Annotated, Any

from pydantic import BeforeValidator, Field

from baton.gateway.json_body import JsonBody
from baton.gateway.request import Request
from baton.model.fields import Integer
from baton.protocol.defaults import MAX_STOP_CHARS, MAX_STOPS, NO_LIMIT, RequestDefaults, one_or_many

PredictLimit = Annotated[Integer, Field(ge=-2)]  # -2, "until the context is full", is no limit either
Penalty = Annotated[float, Field(ge=0.001, le=100)]
Stops = Annotated[
    list[Annotated[str, Field(max_length=MAX_STOP_CHARS)]], Field(max_length=MAX_STOPS, fail_fast=True)
]
StopOrStops = Annotated[Stops, BeforeValidator(one_or_many, json_schema_input_type=str | list[str])]

# The values at which these do nothing.
IDLE_PENALTIES = {"repetition_penalty": 1.0, "presence_penalty": 0.0, "frequency_penalty": 0.0}
_LACKING = {"mirostat": 0, "typical_p": 1, "tfs_z": 1}
_OLLAMA_NAMES = {
    "repetition_penalty": "repeat_penalty",
    "max_tokens": "num_predict",
    "penalty_window": "repeat_last_n",
}


class SamplingFields(JsonBody):
    seed: Integer | None = Field(default=None, ge=-(2**63), lt=2**64)
    temperature: float | None = Field(default=None, ge=0, le=100)
    top_k: Integer | None = Field(default=None, ge=-1)
    top_p: float | None = Field(default=None, ge=0, le=1)
    min_p: float | None = Field(default=None, ge=0, le=1)
    repetition_penalty: Penalty | None = None
    repeat_penalty: Penalty | None = None  # llama.cpp's name for it
    presence_penalty: float | None = Field(default=None, ge=-2, le=2)
    frequency_penalty: float | None = Field(default=None, ge=-2, le=2)

    def sampling(self) -> dict[str, Any]:
        """Those that are given, by the names that `Request` and `RequestDefaults` share."""
        settings = {name: getattr(self, name) for name in SamplingFields.model_fields}
        other_name = settings.pop("repeat_penalty")
        settings["repetition_penalty"] = self.repetition_penalty or other_name
        return {name: value for name, value in settings.items() if value is not None}


class CommonOptions(SamplingFields):
    """Those of Ollama's options that the other dialects take too."""

    stop: StopOrStops | None = None
    num_predict: PredictLimit | None = None


class OllamaOptions(CommonOptions):
    """Those that only say how to compute, such as `num_ctx` and `num_gpu`, are kept aside and not read."""

    repeat_last_n: Integer | None = Field(default=None, ge=NO_LIMIT, lt=2**31)

    def settings(self) -> dict[str, Any]:
        """As `sampling`, with the stop strings, the length and the penalties' window."""
        settings = self.sampling() | (IDLE_PENALTIES if self.repeat_last_n == 0 else {})
        if self.stop is not None:
            settings["stop"] = tuple(filter(None, self.stop))
        if self.num_predict is not None:
            settings["max_tokens"] = max(self.num_predict, NO_LIMIT)
        if self.repeat_last_n:
            settings["penalty_window"] = self.repeat_last_n
        return settings

    def applied_to(self, request: Request) -> Request:
        return replace(request, **self.settings(), default_stop=self.stop is None)

    def unapplied(self) -> dict[str, str]:
        """Those that would change the answer and that Baton lacks, each with what to do."""
        given = self.model_extra or {}
        return {
            name: f"Leave it out, or set it to {idle}."
            for name, idle in _LACKING.items()
            if given.get(name) not in (None, idle)
        }


def ollama_parameters(defaults: RequestDefaults) -> dict[str, Any]:
    """Those of the defaults that Ollama has as parameters, by its names."""
    named = {_OLLAMA_NAMES.get(name, name): value for name, value in defaults.given.items()}
    return {name: value for name, value in named.items() if name in OllamaOptions.model_fields}
