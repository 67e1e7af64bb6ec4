"""Where a GGUF model's tower is: the file that --mmproj names, the model's own file, or an mmproj beside it.

Nothing here downloads, so a model that is in the cache never waits for the network.
"""

from pathlib import Path

from baton.model.checkpoint.folder import FolderSource
from baton.model.checkpoint.gguf.files import GgufFiles
from baton.model.checkpoint.model_name import usual_name
from baton.model.checkpoint.stores.mmproj import find_mmproj
from baton.model.checkpoint.stores.ollama import PROJECTOR, OllamaSource
from baton.model.errors import ModelError
from baton.model.gguf.mmproj.contents import EMBEDDED_KINDS
from baton.model.gguf.mmproj.pairing import published_mmprojs


class MmprojFiles(GgufFiles):
    def check_kind(self) -> None:
        """Any file may have a tower, and `tower_contents` tells."""


def find_tower(model: GgufFiles, architecture: str, named: Path | None) -> GgufFiles | None:
    """None for a model that has none. Raises `ModelError` where it has one that cannot be had."""
    files = _at_path(named) if named else _found(model)
    if files is None and architecture in EMBEDDED_KINDS:  # of which every published model has a tower
        raise ModelError(
            f"{usual_name(model.name)} has no mmproj file, which would hold its image tower. Put that beside "
            "it, or give it with --mmproj."
        )
    return files


def _at_path(path: Path) -> GgufFiles:
    if not path.is_file():
        raise ModelError(f"There is no file {path}.")
    return MmprojFiles(str(path), FolderSource(path.absolute().parent), path.name)


def _found(model: GgufFiles) -> GgufFiles | None:
    source, has_own = model.source, any(name.startswith("v.") for name in model.tensors)
    if isinstance(source, OllamaSource) and (blob := source.file(PROJECTOR)):
        if not blob.is_file():
            raise ModelError(
                f"The projector layer of {usual_name(model.name)} is missing. Pull it again with Ollama."
            )
        return MmprojFiles(f"The projector layer of {usual_name(model.name)}", source, PROJECTOR)
    if has_own or source.is_ollama:
        return model if has_own else None
    if isinstance(source, FolderSource):
        path = find_mmproj(source.path / model.first)
        return _at_path(path) if path else None
    names = published_mmprojs(source.known_names(), model.first)
    if name := next(filter(source.is_downloaded, names), None):
        return MmprojFiles(f"{name} of {usual_name(model.name)}", source, name)
    if names:
        raise ModelError(
            f"The image tower of {usual_name(model.name)}, {names[0]}, is not downloaded. "
            f"Run `baton pull {usual_name(model.name)}`, and load the model again."
        )
    return None
