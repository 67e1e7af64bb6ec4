"""What a model is, and whether Baton runs it, from its config or its header alone.

A GGUF header is slow to read, so the answer is remembered until the model's files or Baton's code change.
"""

import json
import math
import os
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import cache, lru_cache
from pathlib import Path
from typing import Any, Literal

import baton.model
from baton.host.cache import recall, remember
from baton.library.identify import identify
from baton.model.checkpoint.base import Checkpoint
from baton.model.checkpoint.file_names import ADAPTER_CONFIG
from baton.model.checkpoint.reader import open_checkpoint
from baton.model.checkpoint.sources import gguf_source
from baton.model.checkpoint.stores.entry import LocalModel
from baton.model.errors import ModelError
from baton.model.spec import weights_of


@dataclass(frozen=True)
class ModelSummary:
    """What is not known of a model that Baton refuses is empty, or 0."""

    model: LocalModel
    format: Literal["gguf", "safetensors", ""] = ""
    family: str = ""  # as its own files name it, such as llama
    precision: str = ""  # as it is stored, such as BF16 or Q4_K_M
    parameters: int = 0
    context: int = 0  # tokens
    width: int = 0  # of its vectors if it embeds, and else of its residual stream
    kind: Literal["generate", "embedding", "score", ""] = ""
    reads_images: bool = False
    refusal: str | None = None  # why Baton does not run it


def describe_model(name: str, revision: str | None = None) -> ModelSummary:
    """Of a name, an address or a path. Raises `ModelError` where that is no model on this machine."""
    return summarise(identify(name, revision))


def summarise(model: LocalModel) -> ModelSummary:
    if model.problem:
        return ModelSummary(model, refusal=model.problem)
    try:
        return _lasting_summary(model)
    except _Passing as passing:
        return passing.summary


class _Passing(Exception):
    """Carries a summary that may not hold for as long as the model's files do, and so is not kept."""

    def __init__(self, summary: ModelSummary) -> None:
        self.summary = summary


@lru_cache(maxsize=4096)
def _lasting_summary(model: LocalModel) -> ModelSummary:
    key, state = os.fspath(model.path), f"{model.name}:{model.digest}:{_code_version()}"
    if (known := recall("model-summaries", key)) and known["state"] == state:
        return ModelSummary(model, **json.loads(known["facts"]))
    facts: dict[str, Any] = {}
    lasts = not _is_adapter(model)  # whose base may come and go
    try:
        checkpoint = look_at(model, facts.update)
        facts = _checkpoint_facts(checkpoint) | facts
        if "precision" not in facts:
            facts["precision"] = "LoRA" if _is_adapter(model) else _stored_precision(checkpoint)
    except Exception as error:  # whatever is wrong with one model's files must leave the others listed
        reason = str(error) if isinstance(error, ModelError) else f"{model.name} cannot be read: {error!r}."
        facts["refusal"] = reason.replace(model.address, model.name).replace(
            f"{model.path}:", f"{model.name}:"
        )
        lasts = lasts and type(error) is ModelError and not isinstance(error.__cause__, OSError)
    if not lasts:
        raise _Passing(ModelSummary(model, **facts))
    remember("model-summaries", key, {"state": state, "facts": json.dumps(facts)})
    return ModelSummary(model, **facts)


def look_at(model: LocalModel, note: Callable[[dict[str, Any]], None] = lambda _: None) -> Checkpoint:
    """Opens it with no weights hashed. `note` is told what is known even of a model that is then refused."""
    if os.path.isdir(model.path):
        note({"format": "safetensors"})
        # Only at its address does the hub's adapter never take its base for a path.
        name = model.address if model.store == "hub" and _is_adapter(model) else model.path
        return open_checkpoint(name, offline=True)
    from baton.model.checkpoint.gguf.checkpoint import GgufCheckpoint  # the `gguf` package is slow to import
    from baton.model.checkpoint.gguf.files import GgufFiles

    files = GgufFiles(model.name, *gguf_source(model))
    family = str(files.metadata.get("general.architecture", ""))[:80]
    largest = max(files.tensors.values(), key=lambda each: each.nbytes).ggml_type
    note({"format": "gguf", "family": family, "precision": _file_type(files.metadata) or largest})
    return GgufCheckpoint(files)


def _is_adapter(model: LocalModel) -> bool:
    return model.path / ADAPTER_CONFIG in model.files


def _file_type(metadata: Mapping[str, Any]) -> str | None:
    from gguf import LlamaFileType

    named = (each.name for each in LlamaFileType if each == metadata.get("general.file_type"))
    return next((name.partition("_")[2] for name in named), None)  # which begins ALL_ or MOSTLY_


def _stored_precision(checkpoint: Checkpoint) -> str:
    """By a shard's header, since a config need not say, and may be wrong."""
    coding = checkpoint.spec.coding
    return (coding.kind if coding else checkpoint.embedding().dtype).upper()


def _checkpoint_facts(checkpoint: Checkpoint) -> dict[str, Any]:
    spec, pooling = checkpoint.spec, checkpoint.pooling
    config = checkpoint.read_object("config.json") or {}
    weights = weights_of(block for layer in spec.layers for block in layer)
    tables = 1 if spec.tied_head or pooling else 2
    return {
        "family": str(config.get("model_type") or spec.architecture)[:80],
        "parameters": tables * spec.vocab * spec.hidden
        + sum(math.prod(each.shape) * (each.experts or 1) for each in weights),
        "context": pooling.max_tokens if pooling else spec.context,
        "width": pooling.dimensions(spec.hidden) if pooling else spec.hidden,
        "kind": pooling.kind if pooling else "generate",
        "reads_images": checkpoint.tower is not None,
    }


@cache
def _code_version() -> int:
    """When the code that reads models was last written. A version number would miss a checkout's updates."""
    folders = (Path(baton.model.__file__).parent, Path(__file__).parent)
    return max(file.stat().st_ctime_ns for folder in folders for file in folder.rglob("*.py"))
