"""Opens a model by its name, in whichever format its files have.

The readers of GGUF and of adapters are imported where they are needed, which keeps other starts quick.
"""

import os
from functools import partial
from pathlib import Path

from baton.model.checkpoint.base import Checkpoint
from baton.model.checkpoint.file_names import is_adapter
from baton.model.checkpoint.folder import FolderSource
from baton.model.checkpoint.safetensors import SafetensorsCheckpoint
from baton.model.checkpoint.sources import locate
from baton.model.errors import ModelError


def open_checkpoint(
    name_or_path: str | os.PathLike[str],
    revision: str | None = None,
    *,
    offline: bool = False,
    mmproj: Path | None = None,
) -> Checkpoint:
    """If it is `offline`, whatever would ask the hub raises `ModelError`, also for an adapter's base.

    `mmproj` is a GGUF model's tower, in place of any that lies beside it.
    """
    name = os.fspath(name_or_path)
    source, first = locate(name, revision, offline=offline)
    if first is not None:
        from baton.model.checkpoint.gguf.checkpoint import GgufCheckpoint
        from baton.model.checkpoint.gguf.files import GgufFiles

        if not (mmproj or isinstance(source, FolderSource) or source.is_downloaded(first)):
            from baton.model.checkpoint.gguf.fetching import fetch_mmproj

            fetch_mmproj(source, first)
        return GgufCheckpoint(GgufFiles(name, source, first), mmproj)
    if mmproj:
        raise ModelError(f"--mmproj is for a GGUF model, and {name} is in safetensors. Drop it.")
    if is_adapter(source.names()):
        from baton.model.checkpoint.adapter import AdapterCheckpoint

        return AdapterCheckpoint(name, source, partial(open_checkpoint, offline=offline), offline=offline)
    return SafetensorsCheckpoint(name, source)
