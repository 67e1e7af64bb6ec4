"""The models on this machine that might draft for another: in the hub's cache, and beside its own path.

Only names, sizes and configs are read. Each is given by its path, so opening it asks nothing of the hub.
Whatever cannot be read is passed over.
"""

import contextlib
import os
import re
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

from baton.model.checkpoint.file_names import is_adapter
from baton.model.checkpoint.folder import FolderSource
from baton.model.checkpoint.model_name import ModelName
from baton.model.errors import ModelError
from baton.model.fields import read_object
from baton.model.gguf.names import LABEL, PART, models_among, part_names

PADDING = 0.05  # how far the rows of two models with one tokenizer may differ in number
_SIZE = re.compile(r"(?<![a-z0-9])[ae]?(\d+x)?\d+(\.\d+)?[mb](?![a-z0-9])|gguf", re.I)


class LocalModel(NamedTuple):
    name: str  # as a user would give it
    path: str
    size: int  # of its weights' files


def family_words(name: str) -> set[str]:
    """The words of a model's name, less its owner or folder, its size and its precision."""
    parsed = ModelName.parse(name)
    last = Path(parsed.place).name
    last = part["stem"] if (part := PART.fullmatch(last)) else last
    return set(re.findall(r"[a-z0-9]+", LABEL.sub("", _SIZE.sub("", last)).lower()))


def is_near(rows: int, vocab: int) -> bool:
    return abs(rows - vocab) <= PADDING * vocab


def local_models(beside: str, vocab: int) -> Iterator[LocalModel]:
    """Without those whose config shows a vocabulary far from `vocab`."""
    from huggingface_hub.constants import HF_HUB_CACHE  # only a model that could use a draft pays for this

    for entry in _entries(Path(HF_HUB_CACHE)):
        if entry.name.startswith("models--"):
            repository = entry.name.removeprefix("models--").replace("--", "/")
            for snapshot in _entries(entry / "snapshots"):
                yield from _models_in(snapshot, vocab, repository)
    if path := ModelName.parse(beside).path:
        for folder in (path.parent, *filter(os.path.isdir, _entries(path.parent))):
            yield from _models_in(folder, vocab)


def _entries(folder: Path) -> list[Path]:
    with contextlib.suppress(OSError):
        return sorted(folder.iterdir())
    return []


def _models_in(folder: Path, vocab: int, repository: str | None = None) -> Iterator[LocalModel]:
    names: list[str] = []
    with contextlib.suppress(ModelError, OSError):
        names = FolderSource(folder).model_names()
        shards = [name for name in names if name.endswith(".safetensors")]
        if shards and not is_adapter(names) and _may_have(FolderSource(folder).file("config.json"), vocab):
            yield LocalModel(repository or str(folder), str(folder), _size(folder, shards))
    for first in models_among(names):
        with contextlib.suppress(OSError):
            path = str(folder / first)
            yield LocalModel(
                f"{repository}:{first}" if repository else path, path, _size(folder, part_names(first))
            )


def _size(folder: Path, names: list[str]) -> int:
    return sum((folder / name).stat().st_size for name in names)


def _may_have(path: Path | None, vocab: int) -> bool:
    if path is None:
        return False
    config = read_object(path)
    text = config.get("text_config")
    rows = (text if isinstance(text, dict) else config).get("vocab_size")
    return not isinstance(rows, int) or is_near(rows, vocab)
