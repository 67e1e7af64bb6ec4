"""Opens a model by its name, in whichever format its files have."""

import os

from baton.model.checkpoint.base import Checkpoint
from baton.model.checkpoint.safetensors import SafetensorsCheckpoint
from baton.model.checkpoint.sources import open_source


def open_checkpoint(name_or_folder: str | os.PathLike[str], revision: str | None = None) -> Checkpoint:
    name = os.fspath(name_or_folder)
    return SafetensorsCheckpoint(name, open_source(name, revision))
