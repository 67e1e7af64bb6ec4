"""A PEFT LoRA adapter as a model: its base, with the adapter merged into each tensor as that is read.

Opening reads the base's small files and the adapter's header. Nothing merged is written anywhere.
"""

import hashlib
import json
import os
from collections.abc import Callable
from dataclasses import replace
from functools import cached_property, lru_cache
from operator import methodcaller
from typing import TypeVar

from baton.model.checkpoint.base import Checkpoint
from baton.model.checkpoint.coded_tensors import has_scales
from baton.model.checkpoint.file_names import (
    ADAPTER_CONFIG,
    ADAPTER_WEIGHTS,
    NAMED_TEMPLATES,
    TEMPLATE,
    TEMPLATE_CONFIGS,
    is_adapter,
)
from baton.model.checkpoint.folder import FolderSource
from baton.model.checkpoint.model_name import LOCAL
from baton.model.checkpoint.safetensors import SafetensorsCheckpoint
from baton.model.checkpoint.shard import Shard
from baton.model.checkpoint.sources import Source, open_source, stored_model
from baton.model.checkpoint.storage import FUSED, FUSED_LATENT
from baton.model.checkpoint.text_names import is_nested_text, text_names
from baton.model.checkpoint.tower import TowerAdapter
from baton.model.errors import ModelChanged, ModelError
from baton.model.fields import parse_object, read_bytes, reading
from baton.model.lora.changes import TensorChange, read_changes, share_tied
from baton.model.lora.experts import STACKED_FACTOR, Read, read_stacks
from baton.model.lora.matching import BaseLayout, MatchedChanges, match, stray
from baton.model.lora.merged import LowRank, MergedMatrix
from baton.model.lora.options import read_options
from baton.model.lora.sizes import MergedSizes
from baton.model.spec import WeightBytes, weights_of
from baton.model.tokenizer.declared import ADDED, CONFIG
from baton.model.towers.checkpoint import TowerCheckpoint
from baton.model.towers.known import tower_family
from baton.model.weights import BlockTensors, Tensor

TEMPLATE_FILES = (TEMPLATE, *NAMED_TEMPLATES.values(), *TEMPLATE_CONFIGS)
UNCHANGED = TensorChange()

T = TypeVar("T")
OpenBase = Callable[[str, str | None], Checkpoint]


def _by_text_name(by_trained_name: dict[str, T]) -> dict[str, T]:
    return {name: by_trained_name[trained] for name, trained in text_names(by_trained_name).items()}


class AdapterCheckpoint(Checkpoint):
    def __init__(self, name: str, source: Source, open_base: OpenBase, *, offline: bool) -> None:
        self.name, self.commit, self._source = name, source.commit, source
        self._small: dict[str, bytes | None] = {}
        self._where = f"{name}: {ADAPTER_CONFIG}"
        values = parse_object(self._own(ADAPTER_CONFIG) or b"", self._where)
        self._options = read_options(values, self._where)
        tensors = self._read_tensors()
        self._base = self._open_base(open_base, offline)
        self.is_multimodal = self._base.is_multimodal
        tensors, self._of_towers = self._parted(tensors)
        plain = {each: tensor for each, tensor in tensors.items() if not STACKED_FACTOR.fullmatch(each)}
        with reading(self._where):
            self._changes = _by_text_name(read_changes(plain, self._options, name))
        self._stacks = _by_text_name(read_stacks(tensors, name))
        self._factors = lru_cache(maxsize=1)(LowRank.factors)  # a matrix is read in many pieces
        self._read_stack: Read = lru_cache(maxsize=2)(methodcaller("read"))  # an expert needs two stacks
        self.spec = replace(self._base.spec, vocab=self._vocab())

    def _open_base(self, open_base: OpenBase, offline: bool) -> SafetensorsCheckpoint:
        named = self._options.base_model_name_or_path
        where = f"base_model_name_or_path in its {ADAPTER_CONFIG}"
        advice = f"Set {where} to the folder or hub name of the model that it was trained on"
        if self.commit is not None:
            advice += f", in a copy made by `hf download {self.name} --local-dir FOLDER`"
        if not named:
            raise ModelError(f"{self.name} is an adapter that names no base model. {advice}.")
        path = os.path.expanduser(named)
        if isinstance(self._source, FolderSource) and os.path.exists(beside := self._source.path / path):
            path = os.fspath(beside)
        revision = None if os.path.exists(path) else self._options.revision or None
        if not isinstance(self._source, FolderSource) and self._source.offline:  # so its base must be too
            at = self._options.revision
            path, revision = f"{LOCAL}hub:{named}{f'@{at}' if at else ''}", None
        elif (stored := stored_model(path, revision)) and stored.store != "hub":
            revision = "main"  # another program's GGUF file has the name, but cannot be what is meant
        try:
            if not os.path.isfile(path) and is_adapter(open_source(path, revision, offline=offline).names()):
                raise ModelError("It is an adapter too, and Baton merges only one.")
            if not isinstance(base := open_base(path, revision), SafetensorsCheckpoint):
                raise ModelError("It is a GGUF model, and an adapter needs a safetensors one.")
            if base.pooling:
                raise ModelError(
                    "It embeds or scores, and Baton merges adapters only into models that generate."
                )
        except ModelError as error:
            reason = str(error)
            if "bitsandbytes" in reason:
                reason = "It is stored in a format of bitsandbytes, which Baton does not read."
                advice = f"Set {where} to the unquantised model, which is often the name less -bnb-4bit"
            elif revision:
                advice += f", and check revision ({revision!r}) there"
            message = f"{self.name} is an adapter whose base, {named}, cannot be used. {reason} {advice}."
            raise ModelError(message) from error
        return base

    def _read_tensors(self) -> dict[str, Tensor]:
        if (file := self._source.pinned(ADAPTER_WEIGHTS)) is None:
            advice = "Copy it from the folder that PEFT saved."
            if "adapter_model.bin" in self._source.names():
                advice = "adapter_model.bin is a pickle file, which can run code; convert it to safetensors."
            raise ModelError(f"{self.name} has no {ADAPTER_WEIGHTS}. {advice}")
        self._file, shard = file, Shard(file)
        for name, entry in shard.entries.items():
            if not entry.shape or not all(type(size) is int and size > 0 for size in entry.shape):
                raise ModelError(
                    f"{shard.path}: {name} has shape {list(entry.shape)}. Save the adapter again, with its "
                    "weights gathered from all devices."
                )
        return {
            name.removeprefix("base_model.model."): shard.tensor(name, entry.shape)
            for name, entry in shard.entries.items()
        }

    def _parted(self, tensors: dict[str, Tensor]) -> tuple[dict[str, Tensor], dict[str, Tensor]]:
        """The text model's, and the others, less any of a tower for audio, which is not served."""
        family = tower_family(self._base.read_object("config.json") or {})
        seeing = set(family.tensor_names(tensors).values() if family else ())
        kept = set(text_names(tensors.keys() - seeing).values())
        for name in sorted(tensors.keys() - kept - seeing):
            if not self.is_multimodal or is_nested_text(name):
                raise stray(self.name, name)
        if not kept and not seeing:
            raise ModelError(f"{self.name}: {ADAPTER_WEIGHTS} has no tensor for the text model.")
        others = {name: each for name, each in tensors.items() if name not in kept and "audio" not in name}
        return {name: tensors[name] for name in sorted(kept)}, others

    def open_tower(self) -> TowerCheckpoint | None:
        with reading(self._where):
            changes = read_changes(self._of_towers, self._options, self.name)
        return self._base.open_tower(
            TowerAdapter(self.name, self._own_object, changes, lambda: self._file.digest)
        )

    def _vocab(self) -> int:
        """Training may have resized the tables."""
        family, spec = self._base.family, self._base.spec
        saved = [self._changes.get(name, UNCHANGED).saved for name in (family.EMBEDDING, family.HEAD)]
        vocab = next((each.shape[0] for each in saved if each), spec.vocab)
        for weight in weights_of(block for layer in spec.layers for block in layer):
            if weight.looked_up and weight.shape[0] < vocab:
                raise ModelError(
                    f"{self.name} has {vocab} tokens, and its base's per-layer embeddings {weight.shape[0]}. "
                    "Baton does not resize those; merge the adapter with PEFT, and serve the result."
                )
        return vocab

    @cached_property
    def _layout(self) -> BaseLayout:
        """Not part of opening, because the base's names may have to be fetched."""
        return BaseLayout(self._base.family, self._base.spec, self._base.listed_names())

    @cached_property
    def _matched(self) -> MatchedChanges:
        with reading(self._where):
            return match(self._changes, self._stacks, self._layout, self._options, self.name)

    @cached_property
    def _table_changes(self) -> list[TensorChange]:
        """The embedding's and the head's."""
        family = self._base.family
        embedding, head = (
            self._matched.by_name.get(each, UNCHANGED) for each in (family.EMBEDDING, family.HEAD)
        )
        if (embedding, head) == (UNCHANGED, UNCHANGED) or not self._base.ties_head:
            return [embedding, head]
        return share_tied(embedding, head, self._options.ensure_weight_tying)

    def _own(self, name: str) -> bytes | None:
        if name not in self._small:
            self._small[name] = self._read_now(name)
        return self._small[name]

    def _read_now(self, name: str) -> bytes | None:
        return read_bytes(path) if (path := self._source.file(name)) else None

    def _own_object(self, name: str) -> dict[str, object]:
        return {} if (data := self._own(name)) is None else parse_object(data, f"{self.name}: {name}")

    @cached_property
    def _has_template(self) -> bool:
        return bool(self._own(TEMPLATE) or self._own_object(CONFIG).get("chat_template"))

    def read(self, name: str) -> bytes | None:
        """The adapter's own, or else the base's, unless that would outrank another file of the adapter."""
        if name == "config.json":
            return self._base.read(name)
        if (own := self._own(name)) is None:
            is_replaced = name in ("special_tokens_map.json", ADDED) and self._own(CONFIG) is not None
            is_hidden = is_replaced or (name in TEMPLATE_FILES and self._has_template)
            return None if is_hidden else self._base.read(name)
        is_bare = name == CONFIG and not self._has_template
        if is_bare and (template := (self._base.read_object(CONFIG) or {}).get("chat_template")):
            return json.dumps(self._own_object(CONFIG) | {"chat_template": template}).encode()
        return own

    def check_unchanged(self) -> None:
        self._base.check_unchanged()
        for name, data in self._small.items():
            if data != self._read_now(name):
                raise ModelChanged(f"{self.name}: {name} changed after it was read. Start again.")

    @property
    def is_downloaded(self) -> bool:
        return self._base.is_downloaded

    @cached_property
    def fingerprint(self) -> str:
        family, (embedding, head) = self._base.family, self._table_changes
        changes = self._matched.by_name | {family.EMBEDDING: embedding, family.HEAD: head}
        settings = {name: [bool(each.saved), *each.settings] for name, each in changes.items()}
        experts = [[*role, each.scale] for role, each in sorted(self._matched.by_role.items())]
        identity = ["lora", self._base.fingerprint, self._file.digest, settings, experts]
        hashed = json.dumps(identity, sort_keys=True)
        self.check_unchanged()
        return hashlib.sha256(hashed.encode()).hexdigest()

    @property
    def ties_head(self) -> bool:
        return self._base.ties_head and self._table_changes[0] == self._table_changes[1]

    def weight_bytes(self, quant: str = "none") -> WeightBytes:
        coding, names = self.spec.coding, self._layout.names
        sizes = MergedSizes(
            self._layout,
            self._matched,
            lambda name: coding is not None and has_scales(coding, name, names),
            (*FUSED, *FUSED_LATENT),
        )
        embedding, head = (None if each == UNCHANGED else each.dtype for each in self._table_changes)
        return sizes.grown(self._base.weight_bytes(quant), quant, self.spec.vocab, embedding, head)

    def _merged(self, name: str, base: Tensor, change: TensorChange) -> Tensor:
        return change.apply(base, f"{self.name}: {name}", self._factors)

    def _layer(self, index: int) -> list[BlockTensors]:
        changes = self._matched.by_name
        blocks = self._base.changed_layer(
            index, lambda name, tensor: self._merged(name, tensor, changes.get(name, UNCHANGED))
        )
        for (layer, position, role), change in self._matched.by_role.items():
            if layer == index:
                tensors = dict(blocks[position].tensors)
                for expert in range(change.experts):
                    own, low_rank = f"{expert}.{role}", change.of(expert, self._read_stack)
                    tensors[own] = MergedMatrix(tensors[own], low_rank, self._factors)
                blocks[position] = replace(blocks[position], tensors=tensors)
        return blocks

    def embedding(self) -> Tensor:
        return self._table(self._base.family.EMBEDDING, self._base.embedding, self._table_changes[0])

    def final_norm(self) -> Tensor:
        name = self._base.family.FINAL_NORM
        return self._merged(name, self._base.final_norm(), self._matched.by_name.get(name, UNCHANGED))

    def head(self) -> Tensor:
        return self._table(self._base.family.HEAD, self._base.head, self._table_changes[1])

    def _table(self, name: str, base: Callable[[], Tensor], change: TensorChange) -> Tensor:
        table, shape = change.saved or base(), (self.spec.vocab, self.spec.hidden)
        if table.shape != shape:
            raise ModelError(
                f"{self.name}: {name} has shape {list(table.shape)}, and the model needs {list(shape)}. An "
                "adapter with a resized vocabulary must save both the embedding and the head."
            )
        return self._merged(name, table, change)
