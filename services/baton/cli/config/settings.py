"""The settings of each command: the services' own options, and those that only the command line reads.

A command has its own class, so it neither lists nor trips over settings that it does not use.
"""

import json
from collections.abc import Sequence
from pathlib import Path
from typing import Annotated, ClassVar, Literal, Self

from pydantic import BaseModel, BeforeValidator, Field, PrivateAttr, SecretStr
from pydantic_core import to_jsonable_python
from pydantic_settings import BaseSettings, SettingsConfigDict

from baton.batcher.options import BatcherOptions
from baton.gateway.options import DEFAULT_HOST, DEFAULT_PORT, DataDir, GatewayOptions, OtherModel, as_keys
from baton.sampler.options import SamplerOptions
from baton.stage.options import StageOptions
from baton.worker.options import NamespaceOptions, Options, ServiceOptions, Size

PREFIX = "BATON_"

LogLevel = Literal["debug", "info", "warning", "error"]


class Settings(BaseSettings, Options):
    model_config = SettingsConfigDict(env_prefix=PREFIX, env_ignore_empty=True, enable_decoding=False)

    log_level: LogLevel = Field("info", description="the least level that is logged")
    log_format: Literal["text", "json"] = Field("text", description="the form of log lines")


class BusSettings(Settings, NamespaceOptions):
    bus: str = Field(
        "auto",
        repr=False,
        description="a redis://, rediss:// or unix:// URL; `serve` also takes memory and auto",
    )


class ServiceSettings(BusSettings, ServiceOptions):
    role: ClassVar[str]  # the service's command, and its package


class GatewaySettings(ServiceSettings, GatewayOptions):
    role = "gateway"


class BatcherSettings(ServiceSettings, BatcherOptions):
    role = "batcher"


class StageSettings(ServiceSettings, StageOptions):
    role = "stage"


class SamplerSettings(ServiceSettings, SamplerOptions):
    role = "sampler"


class ServeSettings(ServiceSettings, SamplerOptions, StageOptions, BatcherOptions, GatewayOptions):
    """The settings of the server and of one model. The first model's also lead to the others'."""

    # `serve` decides these for its services, so here they are not settings.
    rank: ClassVar[int]  # type: ignore[misc]
    other_model: ClassVar[list[OtherModel]]  # type: ignore[misc]
    on_demand_model: ClassVar[list[OtherModel]]  # type: ignore[misc]

    replicas: int = Field(1, ge=1, le=256, description="how many pipelines serve each model")
    on_demand_memory: Size | None = Field(
        None,
        title="SIZE",
        description="the memory that models loaded on demand may take together (default: what is free)",
    )
    config: Path | None = Field(
        None,
        title="FILE",
        description="a TOML file of these settings, with a [[models]] table for each model",
    )
    _source: str = PrivateAttr("")
    _is_named: bool = PrivateAttr(True)  # its model is loaded at start
    _others: tuple["ServeSettings", ...] = PrivateAttr(())
    _on_demand: tuple["ServeSettings", ...] = PrivateAttr(())

    @property
    def source(self) -> str:
        """Where a file describes this model, for messages; empty without a file."""
        return self._source

    @property
    def models(self) -> tuple["ServeSettings", ...]:
        """Those that are loaded at start."""
        return (self, *self._others) if self._is_named else ()

    @property
    def on_demand_models(self) -> tuple["ServeSettings", ...]:
        """With --on-demand, the first is named `ANY_MODEL`, and stands for those that have no table."""
        return self._on_demand

    def with_source(self, source: str) -> Self:
        copy = self.model_copy()
        copy._source = source
        return copy

    @staticmethod
    def leading(models: Sequence["ServeSettings"], on_demand: Sequence["ServeSettings"]) -> "ServeSettings":
        """The first model's, which lead to the others'."""
        first = [*models, *on_demand][0].model_copy()
        first._is_named, first._others, first._on_demand = bool(models), tuple(models[1:]), tuple(on_demand)
        return first


# What models on one server cannot differ in. In a table, `on_demand` is about that model alone.
SERVER_WIDE = frozenset(
    {*GatewaySettings.model_fields, "pipeline", "on_demand_memory"} - {*OtherModel.model_fields, "on_demand"}
)


def _first_key(value: object) -> object:
    """A client may share its variable with a gateway that has several keys."""
    keys = as_keys(value)
    return keys[0] if isinstance(keys, list) else keys


class ClientSettings(Settings):
    url: str | None = Field(
        None, repr=False, description="the URL of the server, in place of --host and --port"
    )
    host: str = Field(DEFAULT_HOST, min_length=1, description="the server's address")
    port: int = Field(DEFAULT_PORT, ge=1, le=65535, description="the server's port")
    api_key: Annotated[SecretStr | None, BeforeValidator(_first_key)] = Field(
        None, repr=False, description="the server's key"
    )
    data_dir: DataDir


class StatusSettings(ClientSettings):
    output: Literal["table", "json"] = Field("table", description="the form of the report")


class HealthSettings(BusSettings):
    role: Literal["gateway", "batcher", "stage", "sampler"] = Field(
        "gateway", description="the service to check"
    )
    port: int = Field(DEFAULT_PORT, ge=1, le=65535, description="the gateway's port")
    host: str = Field(DEFAULT_HOST, min_length=1, description="the gateway's address")
    live: bool = Field(False, description="fail only where a restart could help: for a liveness probe")


def variable(field: str) -> str:
    return PREFIX + field.upper()


def _plain(value: object) -> object:
    return value.get_secret_value() if isinstance(value, SecretStr) else to_jsonable_python(value)


def to_environment(settings: Settings) -> dict[str, str]:
    """The variables from which another process reads these same settings, secrets included."""
    environment = {}
    for field, value in settings:
        if field == "model" and isinstance(settings, GatewaySettings) and not settings.has_model:
            continue
        if isinstance(value, list | dict | BaseModel) and value != []:
            environment[variable(field)] = json.dumps(value, default=_plain)
        elif value not in (None, []):
            environment[variable(field)] = str(value)
    return environment
