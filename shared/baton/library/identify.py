"""The model on this machine that a name or a path means. Nothing here asks the network."""

import contextlib
import os
from pathlib import Path

from baton.library.errors import UnknownModel
from baton.model.checkpoint.downloads.needed import image_files, needed_files
from baton.model.checkpoint.folder import FolderSource
from baton.model.checkpoint.model_name import ModelName, usual_name
from baton.model.checkpoint.sources import locate
from baton.model.checkpoint.stores.entry import LocalModel, at_path
from baton.model.checkpoint.stores.local import find_stored
from baton.model.checkpoint.stores.mmproj import find_mmproj
from baton.model.errors import ModelError
from baton.model.gguf.names import part_names


def identify(name: str, revision: str | None = None) -> LocalModel:
    """It may be one with a `problem`."""
    parsed = ModelName.parse(name)
    if parsed.path:
        return _at_path(name)
    asked = usual_name(name)
    if revision is not None:
        place, tag = ModelName.parse(asked)
        asked = f"{place.partition('@')[0]}@{revision}" + (f":{tag}" if tag else "")
    model = find_stored(asked) or find_stored(":".join(filter(None, parsed)) if revision is None else asked)
    if model is None:
        raise UnknownModel(f"There is no model {asked!r} on this machine. `baton list` shows those that are.")
    return model


def _at_path(name: str) -> LocalModel:
    source, first = locate(name)
    assert isinstance(source, FolderSource)
    path = Path(os.path.abspath(source.path / (first or "")))
    names = part_names(first) if first else needed_files(source, None, lambda _: True)
    names += [] if first else image_files(source, source.names())
    files, mmproj = (source.path / each for each in names if source.has(each)), None
    with contextlib.suppress(ModelError):
        mmproj = find_mmproj(path) if first else None
    try:
        return at_path(str(path), "path", path, files, mmproj)
    except OSError as error:
        raise ModelError(f"Cannot read {error.filename}: {error.strerror}.") from error
