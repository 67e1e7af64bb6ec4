"""The models on this machine that might draft for another: in its stores, and beside the model's path.

Only names, sizes and configs are read. Opening one asks nothing of the hub.
Whatever cannot be read is passed over.
"""

import os
import re
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

from baton.model.checkpoint.file_names import is_adapter
from baton.model.checkpoint.folder import FolderSource
from baton.model.checkpoint.model_name import ModelName
from baton.model.checkpoint.stores import local
from baton.model.checkpoint.stores.entry import Folders
from baton.model.checkpoint.stores.folders import models_in
from baton.model.errors import ModelError
from baton.model.fields import read_object
from baton.model.gguf.names import LABEL, PART

PADDING = 0.05  # how far the rows of two models with one tokenizer may differ in number
_SIZE = re.compile(r"(?<![a-z0-9])[ae]?(\d+x)?\d+(\.\d+)?[mb](?![a-z0-9])|gguf", re.I)


class Sibling(NamedTuple):
    name: str  # as a user would give it
    path: str  # what opens it
    size: int  # of its weights' files


def family_words(name: str) -> set[str]:
    """The words of a model's name, less its owner or folder, its size and its precision."""
    parsed = ModelName.parse(name)
    last = Path(parsed.place).name
    last = last.removesuffix(":latest")
    last = part["stem"] if (part := PART.fullmatch(last)) else last
    return set(re.findall(r"[a-z0-9]+", LABEL.sub("", _SIZE.sub("", last)).lower()))


def is_near(rows: int, vocab: int) -> bool:
    return abs(rows - vocab) <= PADDING * vocab


def local_models(beside: str, vocab: int) -> Iterator[Sibling]:
    """Without those whose config shows a vocabulary far from `vocab`."""
    found = local.local_models()
    if path := ModelName.parse(beside).path:
        for folder in (path.parent, *filter(os.path.isdir, Folders().entries(path.parent))):
            found += [model for model in models_in(folder) if not model.problem]
    for model in found:
        if not os.path.isdir(model.path) or _may_have(FolderSource(model.path), vocab):
            yield Sibling(model.name, model.unchecked, sum(model.files[each] for each in model.weights))


def _may_have(folder: FolderSource, vocab: int) -> bool:
    try:
        if is_adapter(folder.names()):
            return False
        config = read_object(folder.path / "config.json")
    except ModelError:
        return False
    text = config.get("text_config")
    rows = (text if isinstance(text, dict) else config).get("vocab_size")
    return not isinstance(rows, int) or is_near(rows, vocab)
