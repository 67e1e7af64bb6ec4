"""Opens a model by its name, in whichever format its files have.

The readers of GGUF and of adapters are imported where they are needed, which keeps other starts quick.
"""

import os

from baton.model.checkpoint.base import Checkpoint
from baton.model.checkpoint.file_names import is_adapter
from baton.model.checkpoint.safetensors import SafetensorsCheckpoint
from baton.model.checkpoint.sources import locate


def open_checkpoint(
    name_or_path: str | os.PathLike[str], revision: str | None = None, *, base_is_here: bool = False
) -> Checkpoint:
    """With `base_is_here`, an adapter whose base is not on this machine is refused, with no download."""
    name = os.fspath(name_or_path)
    source, first = locate(name, revision)
    if first is not None:
        from baton.model.checkpoint.gguf.checkpoint import GgufCheckpoint
        from baton.model.checkpoint.gguf.files import GgufFiles

        return GgufCheckpoint(GgufFiles(name, source, first))
    if is_adapter(source.names()):
        from baton.model.checkpoint.adapter import AdapterCheckpoint

        return AdapterCheckpoint(name, source, open_checkpoint, base_is_here=base_is_here)
    return SafetensorsCheckpoint(name, source)
