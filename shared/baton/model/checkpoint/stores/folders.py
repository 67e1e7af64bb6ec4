"""Models in plain folders: LM Studio's, which are `PUBLISHER/MODEL/FILE.gguf`, and a user's own."""

import contextlib
import os
import re
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

from baton.model.checkpoint.folder import FolderSource
from baton.model.checkpoint.stores.entry import Folders, LocalModel, at_path, read_small
from baton.model.errors import ModelError
from baton.model.fields import parse_object
from baton.model.gguf.mmproj.pairing import published_mmprojs
from baton.model.gguf.names import DEFAULT_TAG, models_among, part_names, tags_of

HOMES = ("~/.lmstudio", "~/.cache/lm-studio")
HOME_POINTER = "~/.lmstudio-home-pointer"


def models_in(folder: Path, *, is_repository: bool = False) -> Iterator[LocalModel]:
    """Each is named by its path, and in a repository has its mmproj. What cannot be read is passed over."""
    names: list[str] = []
    with contextlib.suppress(ModelError, OSError):
        names = FolderSource(folder).model_names()
        if shards := [folder / name for name in names if name.endswith(".safetensors")]:
            yield at_path(str(folder), "path", folder, shards)
    for first in models_among(names):
        model = LocalModel(str(folder / first), "path", folder / first)
        towers = (folder / name for name in published_mmprojs(names, first) if is_repository)
        parts, mmproj = (
            (folder / name for name in part_names(first)),
            next(filter(os.path.isfile, towers), None),
        )
        try:
            yield at_path(model.name, "path", model.path, parts, mmproj)
        except OSError as error:
            yield replace(model, problem=f"{model.name} is not whole: {error.filename}: {error.strerror}.")


def lm_studio_stores() -> list[Path]:
    if chosen := os.environ.get("LMSTUDIO_MODELS"):
        return [_expanded(chosen)]
    homes, stores = list(map(_expanded, HOMES)), []
    with contextlib.suppress(ModelError, ValueError):
        homes.insert(0, _expanded(os.fsdecode(read_small(_expanded(HOME_POINTER), 1)).strip() or HOMES[0]))
    for home in homes:
        with contextlib.suppress(ModelError, ValueError):
            moved = parse_object(read_small(home / "settings.json", 16), home).get("downloadsFolder")
            if moved and isinstance(moved, str):
                stores.append(_expanded(moved))
        stores.append(home / "models")
    return list(dict.fromkeys(filter(os.path.isdir, stores)))


def _expanded(path: str) -> Path:
    return Path(os.path.expanduser(path)).absolute()


def lm_studio_models(folders: Folders) -> Iterator[LocalModel]:
    for store in lm_studio_stores():
        for publisher in folders.entries(store):
            yield from (each for path in folders.entries(publisher) for each in _repository(path, folders))


def _repository(folder: Path, folders: Folders) -> Iterator[LocalModel]:
    """Named as on the hub, whence they came, and also as LM Studio's server names them."""
    repository, key = f"{folder.parent.name}/{folder.name}", re.sub(r"[-_.]gguf$", "", folder.name.lower())
    held = models_in(folder, is_repository=True) if folders.entries(folder) else ()
    found = [each for each in held if each.name.isprintable()]
    files = {each.path.relative_to(folder).as_posix(): each for each in found if each.path != folder}
    tags = tags_of(list(files))
    default = DEFAULT_TAG if DEFAULT_TAG in tags else next(iter(tags), None)
    for (file, model), tag in zip(files.items(), tags, strict=True):
        aliases = [f"{repository}/{file}", f"{repository}:{file}", f"{key}@{tag}", *[key] * (tag == default)]
        if tag == DEFAULT_TAG:  # what the bare name means on the hub
            aliases.append(repository)
        yield replace(model, name=f"{repository}:{tag}", store="lmstudio", aliases=tuple(aliases))
    for model in found:
        if model.path == folder:
            problem = f"LM Studio's {repository} is a model for MLX. Baton serves LM Studio's GGUF files."
            yield replace(model, name=repository, store="lmstudio", aliases=(key,), problem=problem)
