"""Where a model's files come from: a folder, one commit of a hub repository, or another program's store.

A name is a path if there is one. Next it is what the hub's cache has under it, then what Ollama or LM Studio
has, and last what the hub has. With a revision, it is never Ollama's or LM Studio's.
"""

import os
import re
from pathlib import Path
from typing import TYPE_CHECKING, TypeAlias

from baton.model.checkpoint.folder import FolderSource
from baton.model.checkpoint.model_name import HUB_NAME, LOCAL, ModelName, usual_name
from baton.model.checkpoint.stores.entry import LocalModel
from baton.model.checkpoint.stores.local import find_stored
from baton.model.checkpoint.stores.ollama import OllamaSource
from baton.model.errors import ModelError
from baton.model.gguf.names import choose, is_gguf_model

if TYPE_CHECKING:
    from baton.model.checkpoint.hub import HubSnapshot

REVISION = re.compile(r"\w[\w.+-]*(/\w[\w.+-]*)*", re.ASCII)
GGUF_MAGICS = (b"GGUF", b"lmgg", b"fmgg", b"tjgg")  # with its forerunners', which the header's reader names


Source: TypeAlias = "FolderSource | HubSnapshot"


def locate(name: str, revision: str | None = None, *, offline: bool = False) -> tuple[Source, str | None]:
    """A model's source and, for a GGUF model, the name of its first file there."""
    parsed = ModelName.parse(name)
    if (path := parsed.path) and is_gguf_file(path):
        _refuse_revision(name, revision, "file")
        return FolderSource(path.parent), path.name
    model = stored_model(name, revision)
    if model and not model.problem:
        return _in_store(model, revision)
    if model and (name.startswith(LOCAL) or "/" not in name):
        raise ModelError(model.problem)
    try:
        source = _open_source(name, revision, offline)
        names = source.model_names()
        return source, choose(names, parsed.tag, parsed.place) if parsed.tag or is_gguf_model(names) else None
    except ModelError as error:
        if model:  # whose name might have been the hub's too
            raise ModelError(model.problem) from error
        raise


def stored_model(name: str, revision: str | None = None) -> LocalModel | None:
    """What the name means in this machine's stores. None for a path, or a name that the hub answers for."""
    if name.startswith(LOCAL):
        if model := find_stored(usual_name(name)):
            return model
        raise ModelError(f"{usual_name(name)} is not on this machine. `baton list` shows what is.")
    parsed = ModelName.parse(name)
    if parsed.path or revision is not None:
        return None
    if not HUB_NAME.fullmatch(parsed.place):
        return find_stored(name)
    from baton.model.checkpoint.hub import HubRepository, cached_commit

    is_cached = not parsed.tag and cached_commit(parsed.place, "main")
    if is_cached or HubRepository(parsed.place, parsed.tag, offline=True).whole_commit("main"):
        return None
    return model if (model := find_stored(name)) and model.store != "hub" else None


def _in_store(model: LocalModel, revision: str | None) -> tuple[Source, str | None]:
    if model.store == "hub":
        from baton.model.checkpoint.stores.hub_cache import snapshot_of

        return snapshot_of(model, revision)
    _refuse_revision(model.name, revision, "model of another program")
    return gguf_source(model)


def gguf_source(model: LocalModel) -> tuple[FolderSource, str]:
    """A GGUF model's files as they lie, and the name of the first."""
    if model.store == "ollama":
        return OllamaSource(model.path), "weights"
    return FolderSource(model.path.parent), model.path.name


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


def open_source(name: str, revision: str | None = None, *, offline: bool = False) -> Source:
    """Of a folder, a repository, or a model in a store."""
    return (
        locate(name, revision)[0] if stored_model(name, revision) else _open_source(name, revision, offline)
    )


def _open_source(name: str, revision: str | None, offline: bool) -> Source:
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
            "owner/model:Q4_K_M, and no store here has it. Check the spelling, or see `baton list`."
        )
    check_revision(revision)
    # Imported here, so that a process that serves a folder does not load the hub's library.
    from baton.model.checkpoint.hub import HubRepository

    return HubRepository(parsed.place, parsed.tag, offline=offline).snapshot(revision)


def check_revision(revision: str | None) -> None:
    if revision is not None and not REVISION.fullmatch(revision):
        raise ModelError(f"--revision {revision!r} is not a branch, a tag or a commit hash.")


def _is_meant_as_file(place: str) -> bool:
    """A repository's name may end in .gguf too, but its owner is no folder here."""
    is_repository = HUB_NAME.fullmatch(place) and not os.path.isdir(os.path.dirname(place) or os.curdir)
    return place.lower().endswith(".gguf") and not is_repository


def _refuse_revision(name: str, revision: str | None, kind: str) -> None:
    if revision is not None:
        raise ModelError(f"--revision {revision} is for a hub model, and {name} is a {kind}. Drop it.")
