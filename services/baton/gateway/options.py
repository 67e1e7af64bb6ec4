"""What a gateway is started with."""

from dataclasses import dataclass, field
from pathlib import Path


@dataclass(frozen=True)
class ModelOptions:
    name: str
    aliases: tuple[str, ...] = ()  # shell patterns
    chat_template: Path | None = None
    max_context: int | None = None
    quant: str = "none"
    revision: str | None = None


@dataclass(frozen=True)
class GatewayOptions:
    namespace: str
    model: str | None = None  # aliases, the template, `quant` and `revision` belong to this one
    host: str = "127.0.0.1"
    port: int = 8000
    api_keys: tuple[str, ...] = field(default=(), repr=False)
    aliases: tuple[str, ...] = ()  # shell patterns
    origins: tuple[str, ...] = ()  # of other sites, whose pages may use the API
    max_context: int | None = None
    chat_template: Path | None = None
    quant: str = "none"
    revision: str | None = None
    keys_file: Path | None = None
    max_queue: int = 256
    drain_seconds: float = 20
    recovery_seconds: float = 60
    resume_seconds: float = 600
    response_seconds: float = 30 * 86400
    response_store: str = field(default="bus", repr=False)  # or "disk", or a Redis URL
    response_space: int | None = None  # bytes
    data_dir: Path | None = None
    allow_host: tuple[str, ...] = ()
    no_api_key: bool = False
    others: tuple[ModelOptions, ...] = ()  # models beside `model`, which must be ready too

    @property
    def models(self) -> tuple[ModelOptions, ...]:
        if not self.model:
            return self.others
        first = ModelOptions(
            self.model, self.aliases, self.chat_template, self.max_context, self.quant, self.revision
        )
        return (first, *self.others)

    def announced(self, name: str) -> ModelOptions:
        """For a model that a batcher has named, which may be one of this gateway's own."""
        revision = None if self.model else self.revision
        other = ModelOptions(name, max_context=self.max_context, quant=self.quant, revision=revision)
        return next((each for each in self.models if each.name == name), other)
