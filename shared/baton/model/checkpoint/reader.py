"""Opens a model by its name, in whichever format its files have.

The readers of GGUF and of adapters are imported where they are needed, which keeps other starts quick.
"""

import os
from functools import partial

from baton.model.checkpoint.base import Checkpoint
from baton.model.checkpoint.file_names import is_adapter
from baton.model.checkpoint.safetensors import SafetensorsCheckpoint
from baton.model.checkpoint.sources import locate


def open_checkpoint(
    name_or_path: str | os.PathLike[str], revision: str | None = None, *, offline: bool = False
) -> Checkpoint:
    """If it is `offline`, whatever would ask the hub raises `ModelError`, also for an adapter's base."""
    name = os.fspath(name_or_path)
    source, first = locate(name, revision, offline=offline)
    if first is not None:
        from baton.model.checkpoint.gguf.checkpoint import GgufCheckpoint
        from baton.model.checkpoint.gguf.files import GgufFiles

        return GgufCheckpoint(GgufFiles(name, source, first))
    if is_adapter(source.names()):
        from baton.model.checkpoint.adapter import AdapterCheckpoint

        return AdapterCheckpoint(name, source, partial(open_checkpoint, offline=offline), offline=offline)
    return SafetensorsCheckpoint(name, source)
