"""The gateway's settings. `baton.worker.options` has the shared ones, and says how a field becomes a flag."""

import json
import os
import re
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import Annotated

from pydantic import AfterValidator, BeforeValidator, Field, FilePath, SecretStr

from baton.bus import SCHEMES
from baton.model.checkpoint.model_name import usual_name
from baton.protocol.defaults import RequestDefaults
from baton.worker.options import ModelOptions, ServiceOptions, Size

DEFAULT_HOST, DEFAULT_PORT = "127.0.0.1", 8000
ANY_MODEL = "*"  # as the name of an on-demand model: every one that has no settings of its own
RESPONSE_SECONDS = 30 * 86400  # the default, and the most
IMAGE_HOST = re.compile(r"((\*\.)?[\w-]+(\.[\w-]+)*|\[[0-9a-f:.]+\])(:[0-9]{1,5})?")


def as_list(value: object) -> object:
    """A variable holds a list as a JSON array, or with commas between the items."""
    if not isinstance(value, str):
        return value
    with suppress(ValueError, RecursionError):
        if isinstance(items := json.loads(value), list):
            return items
    return [item.strip() for item in value.split(",") if item.strip()]


def as_keys(value: object) -> object:
    keys = as_list(value)
    if not isinstance(keys, list):
        return keys
    if isinstance(value, str) and not keys:
        raise ValueError("it names no key")
    for key in keys:
        if isinstance(key, str) and not (key and all("!" <= char <= "~" and char != "," for char in key)):
            raise ValueError("a key must be printable ASCII with no spaces or commas, and not empty")
    return keys


def _as_model(value: object) -> object:
    """A name alone, or a JSON object."""
    if not isinstance(value, str):
        return value
    return json.loads(value) if value.lstrip().startswith("{") else {"model": value}


def _from_json(value: object) -> object:
    try:
        return json.loads(value) if isinstance(value, str) else value
    except (ValueError, RecursionError):
        raise ValueError("it must be a JSON object") from None


def _check_store(store: str) -> str:
    if store not in ("bus", "disk") and not store.startswith(SCHEMES):
        raise ValueError("it must be bus, disk or a URL that starts with redis://, rediss:// or unix://")
    return store


def _check_hosts(hosts: list[str]) -> list[str]:
    """A flag too may hold several, with commas between them."""
    found = [each.strip().lower() for listed in hosts for each in listed.split(",") if each.strip()]
    for host in found:
        if not IMAGE_HOST.fullmatch(host):
            raise ValueError(
                f"{host!r} is not a host such as example.com, *.example.com, 10.0.0.5:8080 or [::1]"
            )
    return found


def _data_dir() -> Path | None:
    """None for a user who has no home."""
    folder = os.path.expanduser(os.environ.get("XDG_DATA_HOME") or "~/.local/share")
    return None if folder.startswith("~") else Path(folder) / "baton"


DataDir = Annotated[
    Path | None,
    Field(
        default_factory=_data_dir,
        description="the folder for a server's own key and what it stores (default: ~/.local/share/baton)",
    ),
]
Names = Annotated[list[str], BeforeValidator(as_list)]
ImageHosts = Annotated[Names, AfterValidator(_check_hosts)]
ImageTokens = Annotated[int, Field(ge=1, lt=2**31)]
Defaults = Annotated[RequestDefaults | None, BeforeValidator(_from_json), Field(title="JSON")]


class ServedModelOptions(ModelOptions):
    """The settings that a gateway has once for each model."""

    alias: Names = Field([], description="another name for the model, such as 'claude-*'; may be repeated")
    chat_template: FilePath | None = Field(None, description="a Jinja file to use as the chat template")
    max_image_tokens: ImageTokens | None = Field(
        None, title="N", description="scale images down to at most this many tokens; changes the output"
    )
    model_defaults: Defaults = Field(None, description="what this model's requests get if they leave it out")
    alias_defaults: Annotated[dict[str, RequestDefaults] | None, BeforeValidator(_from_json)] = Field(
        None, title="JSON", description="more aliases, each with defaults of its own"
    )
    keep_alive: float = Field(
        300,
        allow_inf_nan=False,
        title="SECONDS",
        description="how long a model that was loaded on demand may idle; negative is for ever",
    )

    @property
    def aliases(self) -> tuple[str, ...]:
        return tuple(dict.fromkeys([*self.alias, *(self.alias_defaults or ())]))

    def with_shared(self, defaults: RequestDefaults | None) -> "ServedModelOptions":
        """With the whole server's defaults beneath its own."""
        own = self.model_defaults or RequestDefaults()
        return self.model_copy(update={"model_defaults": own.over(defaults)}) if defaults else self


class OtherModel(ServedModelOptions):
    """A value of `--other-model`, which must name its model."""

    model: str = Field(min_length=1)


class GatewayOptions(ServedModelOptions, ServiceOptions):
    host: str = Field(DEFAULT_HOST, min_length=1, description="the address to listen on")
    port: int = Field(DEFAULT_PORT, ge=0, le=65535, description="the port to listen on; 0 takes a free one")
    api_key: Annotated[list[SecretStr], BeforeValidator(as_keys)] = Field(
        [], repr=False, description="a key that clients may send; may be repeated"
    )
    keys_file: FilePath | None = Field(None, description="a file of API keys and their rate limits")
    no_api_key: bool = Field(False, description="serve anyone who can reach the port, even beyond loopback")
    data_dir: DataDir
    access_log: Path | None = Field(
        None, title="FILE", description="a file that gets a line of JSON for each request; - is stdout"
    )
    allow_host: Names = Field(
        [], description="another name for this server, such as a proxy's; may be repeated"
    )
    allow_origin: Names = Field([], description="a site whose pages may use the API; may be repeated")
    fetch_images: ImageHosts = Field(
        [], title="HOSTS", description="the hosts from which image URLs may be fetched; may be repeated"
    )
    max_queue: int = Field(256, ge=0, le=10**6, description="how many requests may wait in each tier")
    drain_seconds: float = Field(20, ge=0, le=86400, description="how long replies may go on after SIGTERM")
    recovery_seconds: float = Field(60, gt=0, le=86400, description="how long a request waits for a pipeline")
    resume_seconds: float = Field(600, ge=1, le=7 * 86400, description="how long a stream can be resumed")
    response_seconds: float = Field(
        RESPONSE_SECONDS, ge=10, le=RESPONSE_SECONDS, description="how long a response is stored"
    )
    response_store: Annotated[str, AfterValidator(_check_store)] = Field(
        "bus",
        repr=False,
        title="bus|disk|URL",
        description="where responses, usage, files and batches are stored; a URL names another Redis than "
        "the bus (default: bus; for `serve`, disk unless it has a Redis URL as --bus, and --namespace)",
    )
    response_space: Size | None = Field(
        None,
        title="SIZE",
        description="the room for stored responses (default: 8GiB on disk, 160MiB in Redis)",
    )
    file_seconds: float = Field(
        RESPONSE_SECONDS,
        ge=10,
        le=RESPONSE_SECONDS,
        description="how long files and ended batches are stored",
    )
    file_space: Size | None = Field(
        None,
        title="SIZE",
        description="the room for files and batches (default: 8GiB on disk, 512MiB in Redis)",
    )
    on_demand: bool = Field(False, description="serve any model on this machine, from its first request on")
    defaults: Defaults = Field(None, description="what any model's requests get if they leave it out")
    allow_pull: bool = Field(False, description="let clients download and delete models, under /api")
    other_model: Annotated[
        list[Annotated[OtherModel, BeforeValidator(_as_model)]], BeforeValidator(as_list)
    ] = Field([], description="one more model that must be ready: a name or a JSON object; may be repeated")
    on_demand_model: Annotated[
        list[Annotated[OtherModel, BeforeValidator(_as_model)]], BeforeValidator(as_list)
    ] = Field([], description="a model that is loaded on demand, with its settings as JSON; may be repeated")

    @property
    def has_model(self) -> bool:
        """A gateway that was given no `--model` does not take the default one."""
        return "model" in self.model_fields_set

    @property
    def models(self) -> Sequence[ServedModelOptions]:
        """The models that must be ready. The first is the default."""
        models = [self, *self.other_model] if self.has_model else self.other_model
        return [each.with_shared(self.defaults) for each in models]

    @property
    def loads_on_demand(self) -> bool:
        return self.on_demand or bool(self.on_demand_model)

    def announced(self, name: str) -> ServedModelOptions:
        """For a model that a batcher has named or that is loaded on demand, which may be one of its own."""
        named = {usual_name(each.model): each for each in self.on_demand_model}
        if found := next((each for each in self.models if usual_name(each.model) == name), None):
            return found
        revision, mmproj = (None, None) if self.has_model else (self.revision, self.mmproj)
        other = named.get(ANY_MODEL) or OtherModel.model_construct(
            model=name,
            revision=revision,
            mmproj=mmproj,
            quant=self.quant,
            max_context=self.max_context,
            max_image_tokens=self.max_image_tokens,
            keep_alive=self.keep_alive,
        )
        return (named.get(name) or other.model_copy(update={"model": name})).with_shared(self.defaults)
