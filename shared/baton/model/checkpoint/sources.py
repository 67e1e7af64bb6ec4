"""Where a model's files come from: a folder, or one commit of a hub repository."""

import os
import re
from pathlib import Path
from typing import TYPE_CHECKING, TypeAlias

from baton.model.checkpoint.folder import FolderSource
from baton.model.checkpoint.model_name import HUB_NAME, ModelName
from baton.model.errors import ModelError
from baton.model.gguf.names import choose, is_gguf_model

if TYPE_CHECKING:
    from baton.model.checkpoint.hub import HubSnapshot

REVISION = re.compile(r"\w[\w.+-]*(/\w[\w.+-]*)*", re.ASCII)
GGUF_MAGICS = (b"GGUF", b"lmgg", b"fmgg", b"tjgg")  # with its forerunners', which the header's reader names


Source: TypeAlias = "FolderSource | HubSnapshot"


def locate(name: str, revision: str | None = None) -> tuple[Source, str | None]:
    """A model's source and, for a GGUF model, the name of its first file there."""
    parsed = ModelName.parse(name)
    if (path := parsed.path) and is_gguf_file(path):
        _refuse_revision(name, revision, "file")
        return FolderSource(path.parent), path.name
    source = open_source(name, revision)
    names = source.model_names()
    return source, choose(names, parsed.tag, parsed.place) if parsed.tag or is_gguf_model(names) else None


def is_gguf_file(path: Path) -> bool:
    """By its suffix or, since Ollama's files have none, by its first bytes."""
    if not os.path.isfile(path):
        return False
    if path.suffix.lower() == ".gguf":
        return True
    try:
        with path.open("rb") as file:
            return file.read(4) in GGUF_MAGICS
    except OSError as error:
        raise ModelError(f"Cannot read {path}: {error.strerror}.") from error


def open_source(name: str, revision: str | None = None) -> Source:
    """Of a folder or a repository."""
    parsed = ModelName.parse(name)
    if path := parsed.path:
        if not path.is_dir():
            raise ModelError(
                f"{name} is a file, and not a GGUF file. Give the folder that holds config.json and the "
                "weights."
            )
        _refuse_revision(name, revision, "folder")
        return FolderSource(path)
    if _is_meant_as_file(parsed.place):
        raise ModelError(f"There is no file {name}. For one on the hub, write owner/model:FILE.gguf.")
    if not HUB_NAME.fullmatch(parsed.place):
        raise ModelError(
            f"{name!r} is neither a folder that exists nor a hub name such as owner/model or "
            "owner/model:Q4_K_M. Check the spelling."
        )
    if revision is not None and not REVISION.fullmatch(revision):
        raise ModelError(f"--revision {revision!r} is not a branch, a tag or a commit hash.")
    # Imported here, so that a process that serves a folder does not load the hub's library.
    from baton.model.checkpoint.hub import HubRepository

    return HubRepository(parsed.place, parsed.tag).snapshot(revision)


def _is_meant_as_file(place: str) -> bool:
    """A repository's name may end in .gguf too, but its owner is no folder here."""
    is_repository = HUB_NAME.fullmatch(place) and not os.path.isdir(os.path.dirname(place) or os.curdir)
    return place.lower().endswith(".gguf") and not is_repository


def _refuse_revision(name: str, revision: str | None, kind: str) -> None:
    if revision is not None:
        raise ModelError(f"--revision {revision} is for a hub model, and {name} is a {kind}. Drop it.")
