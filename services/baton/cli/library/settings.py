"""The settings of `baton pull`, `list` and `rm`. `baton ps` has those of `baton status`."""

from typing import Literal

from pydantic import Field

from baton.cli.config.settings import LogLevel, Settings
from baton.worker.options import Revision


class PullSettings(Settings):
    model: str | None = Field(None, min_length=1, description="owner/model, or owner/model:Q4_K_M")
    revision: Revision = Field(None, title="REV", description="a branch, a tag or a commit (default: main)")
    log_level: LogLevel = Field("warning", description="the least level that is logged")


class ListSettings(Settings):
    output: Literal["table", "json"] = Field("table", description="the form of the list")


class RemoveSettings(Settings):
    """The field is not `model`, since BATON_MODEL names one to serve, and must not name one to delete."""

    name: str | None = Field(None, min_length=1, description="a name that `baton list` shows, or a path")
