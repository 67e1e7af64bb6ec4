"""The settings of `baton verify`."""

from pathlib import Path

from pydantic import Field

from baton.cli.config.settings import Settings
from baton.verify.options import VerifyOptions
from baton.worker.options import Mmproj, Revision


class VerifySettings(Settings, VerifyOptions):
    file: Path | None = Field(None, description='JSON that holds {"request": ..., "response": ...}')
    model: str | None = Field(
        None, min_length=1, description="a hub name, a folder or a GGUF file (default: the request's)"
    )
    revision: Revision = None
    mmproj: Mmproj = None
