"""The settings of `baton chat`."""

import re
from typing import Any

from pydantic import Field

from baton.cli.config.settings import ClientSettings

# With no scheme: a host and a port, or a host that cannot be a model's name.
HOST = r"[^/]+:\d+|localhost|(\d+\.){3}\d+|\[.*\]"
SERVER = re.compile(rf"\w+://(?!(hf|huggingface)\.co/).*|({HOST})(/.*)?", re.I)


class ChatSettings(ClientSettings):
    model: str | None = Field(None, min_length=1, description="the model to talk to (default: the first)")
    system: str | None = Field(None, description="a system message")
    temperature: float | None = Field(None, ge=0, allow_inf_nan=False, description="0 is greedy")
    max_tokens: int | None = Field(None, ge=1, description="the longest reply")
    seed: int | None = Field(None, description="makes sampled replies repeatable")
    fast: bool = Field(False, description="ask for the fast tier")
    image: list[str] = Field(
        [], title="PATH", description="an image for the first message; may be repeated, and is no variable"
    )

    @classmethod
    def settings_customise_sources(cls, *_: Any, **sources: Any) -> tuple[Any, ...]:
        """A variable outlives the command that it was meant for, so none may name a file to upload."""
        return sources["init_settings"], lambda: sources["env_settings"]() | {"image": []}


def chat_argument(word: str) -> str:
    """The setting that the argument of `baton chat` gives."""
    if not SERVER.fullmatch(word):
        return "model"
    from baton.model.checkpoint.stores.local import find_local  # every command imports this module

    return "model" if find_local(word) else "url"  # a tag may look like a port
