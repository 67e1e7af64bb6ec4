"""Where a model's files come from: a folder, or one commit of a hub repository."""

import os
import re
from pathlib import Path
from typing import TYPE_CHECKING, TypeAlias

from baton.model.checkpoint.folder import FolderSource
from baton.model.errors import ModelError

if TYPE_CHECKING:
    from baton.model.checkpoint.hub import HubSnapshot

# The cache writes the slash as two hyphens, so `owner--name` would open the entry of `owner/name`.
HUB_NAME = re.compile(r"(?!.*--)(\w[\w.-]{0,95}/)?\w[\w.-]{0,95}", re.ASCII)
REVISION = re.compile(r"\w[\w.+-]*(/\w[\w.+-]*)*", re.ASCII)


Source: TypeAlias = "FolderSource | HubSnapshot"


def open_source(name: str, revision: str | None = None) -> Source:
    path = Path(os.path.expanduser(name))
    if name and os.path.isdir(path):
        if revision is not None:
            raise ModelError(f"--revision {revision} is for a hub model, and {name} is a folder. Drop it.")
        return FolderSource(path.absolute())
    if os.path.isfile(path):
        if path.suffix.lower() == ".gguf":
            raise ModelError(f"{name} is a GGUF file. Use the model's safetensors checkpoint.")
        raise ModelError(f"{name} is a file. Give the folder that holds config.json and the weights.")
    if not HUB_NAME.fullmatch(name):
        raise ModelError(
            f"{name!r} is neither a folder that exists nor a hub name such as owner/model. "
            "Check the spelling."
        )
    if revision is not None and not REVISION.fullmatch(revision):
        raise ModelError(f"--revision {revision!r} is not a branch, a tag or a commit hash.")
    # Imported here, so that a process that serves a folder does not load the hub's library.
    from baton.model.checkpoint.hub import HubRepository

    return HubRepository(name).snapshot(revision)
