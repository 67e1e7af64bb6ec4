"""The files of a safetensors repository that Baton reads. Some name others, such as an index its shards."""

import contextlib
import json
from collections.abc import Callable, Collection, Iterator
from pathlib import PurePosixPath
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
from baton.model.errors import ModelError
from baton.model.fields import read_bytes, read_object
from baton.model.tokenizer.declared import CONFIG

MODULES = "modules.json"
SENTENCE_FILES = (MODULES, "sentence_bert_config.json", "config_sentence_transformers.json")


def needed_files(
    folder: FolderSource, listing: Collection[str] | None, may_lack: Callable[[str], bool]
) -> list[str]:
    """The weights come last. With no `listing` of the hub's, `may_lack` says what need not be there."""
    names = listing or folder.names()

    def exists(name: str) -> bool:
        return name in listing if listing else folder.has(name)

    further = further_text_files(_object(folder, CONFIG), exists)
    if is_adapter(names):
        return [ADAPTER_CONFIG, *filter(exists, (*TEXT_FILES, *further)), ADAPTER_WEIGHTS]
    text = [name for name in TEXT_FILES if exists(name) or not (listing or may_lack(name))]
    others = filter(exists, (QUANT_CONFIG, *further, *SENTENCE_FILES, *_module_files(folder)))
    weights = [SINGLE_SHARD]
    if not folder.has(SINGLE_SHARD) and SINGLE_SHARD not in names and INDEX in names:
        weights = [INDEX]
        with contextlib.suppress(KeyError, TypeError, AttributeError):
            weights += sorted(map(str, text_shards(_object(folder, INDEX)["weight_map"])))
    return list(dict.fromkeys([*text, *others, *weights]))


def generates(folder: FolderSource) -> bool:
    """As far as the name of its architecture tells. An encoder has no settings for generation."""
    named = str(_object(folder, "config.json").get("architectures") or "CausalLM")
    return "CausalLM" in named or "Generation" in named


def _module_files(folder: FolderSource) -> Iterator[str]:
    """Those of sentence-transformers' pooling and dense layers."""
    with contextlib.suppress(ModelError, ValueError, KeyError, TypeError, RecursionError):
        for module in json.loads(read_bytes(folder.path / MODULES)):
            path = PurePosixPath(module["path"])
            if path.parts and not path.is_absolute() and ".." not in path.parts:
                yield from (f"{path}/config.json", f"{path}/{SINGLE_SHARD}")


def _object(folder: FolderSource, name: str) -> dict[str, Any]:
    with contextlib.suppress(ModelError):
        return read_object(path) if (path := folder.file(name)) else {}
    return {}
