"""The sampling fields as JSON spells them, and Ollama's `options`, which a model's `params` also are."""

from dataclasses import replace
from typing import Annotated, Any

from pydantic import BeforeValidator, Field

from baton.gateway.json_body import JsonBody
from baton.gateway.request import Request
from baton.model.fields import Integer
from baton.protocol.defaults import MAX_STOP_CHARS, MAX_STOPS, NO_LIMIT, RequestDefaults, one_or_many

USUAL_WINDOW = 64  # llama.cpp's and Ollama's `repeat_last_n`, which clients send without meaning it

PredictLimit = Annotated[Integer, Field(ge=-2)]  # -2, "until the context is full", is no limit either
Penalty = Annotated[float, Field(ge=0.001, le=100)]
Stops = Annotated[
    list[Annotated[str, Field(max_length=MAX_STOP_CHARS)]], Field(max_length=MAX_STOPS, fail_fast=True)
]
StopOrStops = Annotated[Stops, BeforeValidator(one_or_many, json_schema_input_type=str | list[str])]

# The values at which these do nothing.
_PENALTIES = {"repetition_penalty": 1.0, "presence_penalty": 0.0, "frequency_penalty": 0.0}
_LACKING = {"mirostat": 0, "typical_p": 1, "tfs_z": 1}
_OLLAMA_NAMES = {"repetition_penalty": "repeat_penalty", "max_tokens": "num_predict"}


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


class OllamaOptions(SamplingFields):
    """Those that only say how to compute, such as `num_ctx` and `num_gpu`, are kept aside and not read."""

    stop: StopOrStops | None = None
    num_predict: PredictLimit | None = None

    def sampling(self) -> dict[str, Any]:
        return super().sampling() | (_PENALTIES if self._other("repeat_last_n") == 0 else {})

    def settings(self) -> dict[str, Any]:
        """As `sampling`, with the stop strings and the length."""
        settings = self.sampling()
        if self.stop is not None:
            settings["stop"] = tuple(filter(None, self.stop))
        if self.num_predict is not None:
            settings["max_tokens"] = max(self.num_predict, NO_LIMIT)
        return settings

    def applied_to(self, request: Request) -> Request:
        return replace(request, **self.settings(), default_stop=self.stop is None)

    @property
    def penalises(self) -> bool:
        return any(self.sampling().get(name, idle) != idle for name, idle in _PENALTIES.items())

    def unapplied(self) -> dict[str, str]:
        """Those that would change the answer and that Baton lacks, each with what to do."""
        lacking = {
            name: f"Leave it out, or set it to {idle}."
            for name, idle in _LACKING.items()
            if self._other(name) not in (None, idle)
        }
        if self.penalises and self._other("repeat_last_n") not in (None, NO_LIMIT, USUAL_WINDOW):
            lacking["repeat_last_n"] = "Leave it out: a penalty covers the whole sequence."
        return lacking

    def _other(self, name: str) -> object:
        return (self.model_extra or {}).get(name)


def ollama_parameters(defaults: RequestDefaults) -> dict[str, Any]:
    """Those of the defaults that Ollama has as parameters, by its names."""
    named = {_OLLAMA_NAMES.get(name, name): value for name, value in defaults.given.items()}
    return {name: value for name, value in named.items() if name in OllamaOptions.model_fields}
