"""Finds the mmproj file of a GGUF model that lies in a folder."""

import contextlib
import os
from collections.abc import Sequence
from functools import cache
from pathlib import Path

from baton.model.checkpoint.folder import FolderSource
from baton.model.checkpoint.stores.folders import lm_studio_stores
from baton.model.errors import ModelError
from baton.model.gguf.mmproj.pairing import is_mmproj, own_mmprojs, published_mmprojs, unclaimed_mmprojs
from baton.model.gguf.names import LABEL, gguf_names, listed

MOST_BASES = 8  # that are read of a header


def find_mmproj(model: Path) -> Path | None:
    """Raises `ModelError` where there are some, and nothing shows that one is the model's."""
    model = Path(os.path.abspath(model))
    if snapshot := next((each for each in model.parents if _is_snapshot(each)), None):
        root, names = snapshot, [path.relative_to(snapshot).as_posix() for path in snapshot.rglob("*")]
    else:
        root = model.parents[1] if LABEL.fullmatch(model.parent.name) else model.parent
        names = FolderSource(root).model_names()
    names = [name for name in gguf_names(names) if os.path.isfile(root / name)]
    if not any(map(is_mmproj, names)):
        return None
    first = model.relative_to(root).as_posix()
    if snapshot or root.parent.parent in lm_studio_stores():
        found = published_mmprojs(names, first)
    else:
        found = own_mmprojs(names, first, cache(lambda name: _header_names(root / name)))
    if not found and (others := unclaimed_mmprojs(names, first)):
        raise ModelError(
            f"{model.name} lies beside {listed(others)}, and no name shows that this is its own image tower. "
            "If it is, give it with --mmproj."
        )
    return root / found[0] if found else None


def _is_snapshot(folder: Path) -> bool:
    return folder.parent.name == "snapshots" and folder.parent.parent.name.startswith("models--")


def _header_names(path: Path) -> Sequence[str]:
    """None of a file that cannot be read."""
    from baton.model.gguf.header import read_header  # the `gguf` package is slow to import

    keys = ("general.name", *(f"general.base_model.{index}.name" for index in range(MOST_BASES)))
    with contextlib.suppress(ModelError, OSError), path.open("rb") as file:
        metadata = read_header(file, str(path)).metadata
        return [value if isinstance(value := metadata.get(key), str) else "" for key in keys]
    return []
