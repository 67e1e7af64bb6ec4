"""The files of a safetensors repository that Baton reads. Some name others, such as an index its shards."""

import contextlib
from collections.abc import Callable, Collection
from typing import Any

from baton.model.checkpoint.file_names import (
    ADAPTER_CONFIG,
    ADAPTER_WEIGHTS,
    INDEX,
    QUANT_CONFIG,
    SINGLE_SHARD,
    TEXT_FILES,
    further_text_files,
    is_adapter,
)
from baton.model.checkpoint.folder import FolderSource
from baton.model.checkpoint.text_names import text_shards
from baton.model.config.pooling_files import MODULES, POOLING_FILES, PoolingFiles
from baton.model.errors import ModelError
from baton.model.fields import read_bytes, read_object
from baton.model.tokenizer.declared import CONFIG
from baton.model.tokenizer.word_pieces import WORD_PIECES

# With no list of the hub's, that one of these is not cached does not show that the model has none.
TELLING_FILES = (*TEXT_FILES, MODULES)


def needed_files(
    folder: FolderSource, listing: Collection[str] | None, may_lack: Callable[[str], bool]
) -> list[str]:
    """The weights come last. With no `listing` of the hub's, `may_lack` says what need not be there."""
    names = listing or folder.names()

    def exists(name: str) -> bool:
        return name in listing if listing else folder.has(name)

    further = further_text_files(_object(folder, "config.json"), _object(folder, CONFIG), exists)
    if is_adapter(names):
        return [ADAPTER_CONFIG, *filter(exists, (*TEXT_FILES, *further)), ADAPTER_WEIGHTS]
    text = [name for name in TELLING_FILES if exists(name) or not (listing or may_lack(name))]
    further += [WORD_PIECES] * (not exists("tokenizer.json"))
    others = [*filter(exists, (QUANT_CONFIG, *further, *POOLING_FILES)), *_module_files(folder)]
    weights = [SINGLE_SHARD]
    if not folder.has(SINGLE_SHARD) and SINGLE_SHARD not in names and INDEX in names:
        weights = [INDEX]
        with contextlib.suppress(KeyError, TypeError, AttributeError):
            weights += sorted(map(str, text_shards(_object(folder, INDEX)["weight_map"])))
    return list(dict.fromkeys([*text, *others, *weights]))


def image_files(folder: FolderSource, names: Collection[str]) -> list[str]:
    """Those among `names` that only images need. A model is whole without them."""
    config = _object(folder, "config.json")
    if not (is_adapter(names) or "vision_config" in config):
        return []
    # Imported here, which keeps a text model's start quick.
    from baton.model.towers.known import tower_files
    from baton.model.towers.processor import PROCESSOR_FILES

    wanted = list(PROCESSOR_FILES)
    with contextlib.suppress(TypeError, AttributeError):  # of a damaged index
        if not is_adapter(names):
            wanted = tower_files(config, _object(folder, INDEX).get("weight_map") or {})
    return [name for name in wanted if name in names]


def lacks_by_kind(folder: FolderSource, name: str) -> bool:
    """Whether models of its architecture do without `generation_config.json`, or without `modules.json`."""
    named = str(_object(folder, "config.json").get("architectures") or "CausalLM")
    generates = "CausalLM" in named or "Generation" in named
    return (generates or "SequenceClassification" in named) if name == MODULES else not generates


def _module_files(folder: FolderSource) -> list[str]:
    """Those of sentence-transformers' pooling and dense layers."""

    def read(name: str) -> bytes | None:
        return read_bytes(path) if (path := folder.file(name)) else None

    with contextlib.suppress(ModelError):
        return PoolingFiles(str(folder.path), read).names()
    return []


def _object(folder: FolderSource, name: str) -> dict[str, Any]:
    with contextlib.suppress(ModelError):
        return read_object(path) if (path := folder.file(name)) else {}
    return {}
