"""A checkpoint in one GGUF file, or in a split set.

Opening reads the header, and checks every tensor's name and shape against the metadata. The small files of a
safetensors folder are made from the metadata when they are asked for.
"""

import hashlib
import json
import math
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import cached_property
from pathlib import Path

import structlog

from baton.model.blocks import Weight
from baton.model.checkpoint.base import Checkpoint
from baton.model.checkpoint.gguf.files import GgufFiles
from baton.model.checkpoint.gguf.layout import BlockLayout, StoredWeight, held_bytes, is_widened, shaped
from baton.model.checkpoint.gguf.mmproj import find_tower
from baton.model.checkpoint.model_name import usual_name
from baton.model.checkpoint.shard import STORED_DTYPES
from baton.model.config.identity import named_identity
from baton.model.encoder import Dense
from baton.model.errors import ModelError
from baton.model.fields import reading
from baton.model.ggml import GgmlMatrix
from baton.model.gguf.architectures.base import DIVISORS, LONG_DIVISORS, SHORT_DIVISORS, GgufContents
from baton.model.gguf.architectures.known import describe_gguf
from baton.model.gguf.architectures.namings import EMBEDDING, HEAD
from baton.model.gguf.header import GgufEntry
from baton.model.gguf.ollama.vocabulary import text_metadata
from baton.model.gguf.ollama.weights import translated
from baton.model.gguf.text.files import text_file
from baton.model.gguf.text.keys import Metadata
from baton.model.quants import K_QUANTS, Coding
from baton.model.spec import WeightBytes
from baton.model.tensor_views import Computed, Strided
from baton.model.towers.checkpoint import TowerCheckpoint
from baton.model.weights import BlockTensors, Linear, Tensor, widen

TOKEN_IDS = ("bos_token_id", "eos_token_id")  # which a config has too


class GgufCheckpoint(Checkpoint):
    keeps_all_tokens = False

    def __init__(self, files: GgufFiles, mmproj: Path | None = None) -> None:
        self._mmproj = mmproj
        self.name, self.commit, self._files = files.name, files.commit, files
        self._small: dict[str, bytes | None] = {}
        self._view = view = translated(files.metadata, files.tensors)
        self.is_multimodal = view.has_towers
        contents = GgufContents(view.tensors, self._values, view.metadata.get("tokenizer.ggml.model"))
        described = describe_gguf(view.metadata, contents, self.name)
        self.spec, self._config, self._architecture = described.spec, described.config, described.architecture
        if (pooling := self.spec.pooling) and 0 < (longest := self._ollama_context()) < pooling.max_tokens:
            self.spec = self.spec.pooled(replace(pooling, max_tokens=longest))
        self._layouts = [
            [BlockLayout(self._architecture, block, index) for block in layer]
            for index, layer in enumerate(self.spec.layers)
        ]
        self.entries = self._check_tensors()
        if {each.ggml_type for name, each in self.entries.items() if "_exps.weight" in name} == {"MXFP4"}:
            self.spec = replace(
                self.spec, coding=Coding("mxfp4")
            )  # so that no --quant counts them as rounded
        self._has_warned = False
        if mmproj and not self.tower:  # the operator has asked for it
            raise ModelError(self.why_no_tower)

    def open_tower(self) -> TowerCheckpoint | None:
        if self.pooling:
            raise ModelError(f"{usual_name(self.name)} gives vectors, and takes no images.")
        if files := find_tower(self._files, self._view.architecture, self._mmproj):
            # Imported here, which keeps a text model's start quick.
            from baton.model.checkpoint.gguf.tower import GgufTower

            return GgufTower(files, self._files, self._view.architecture, self.spec)
        return None

    def _ollama_context(self) -> int:
        """Where Ollama cuts a text that it embeds, or 0."""
        longest = (self.read_object("ollama/params") or {}).get("num_ctx")
        return longest if type(longest) is int else 0

    def _values(self, name: str) -> Sequence[float]:
        return list(widen(self._tensor(name).read()).ravel().tolist())

    def _tensor(self, name: str) -> Tensor:
        """By llama.cpp's name for it, and with llama.cpp's rows."""
        origin = self._view.origins[name]
        stored, rows = self._files.tensor(origin.name), origin.rows
        if rows is None:
            return stored
        if name.endswith(".bias"):
            return Computed(stored, (len(rows),), lambda values: values[rows])
        if isinstance(stored, GgmlMatrix):
            return replace(stored, outputs=rows)
        return Strided(stored.part(0, (math.prod(stored.shape[:-1]), stored.shape[-1])), rows)

    def _check_tensors(self) -> dict[str, GgufEntry]:
        """Those that hold the model's weights."""
        entries, used = self._view.tensors, {}
        for wanted in self._wanted():
            if (entry := entries.get(wanted.name)) is None:
                raise ModelError(f"{self.name} lacks the tensor {wanted.name}, which its metadata calls for.")
            wanted.check(entry, self.name)
            used[wanted.name] = entry
        predictors = range(len(self._layouts), self._architecture.block_count)
        ignored = (
            *(DIVISORS, LONG_DIVISORS, SHORT_DIVISORS),
            *[HEAD] * bool(self.pooling),
            *(f"blk.{layer}." for layer in predictors),
            *(start for layer in self._layouts for block in layer for start in block.ignored()),
        )
        for name in entries:
            if name not in used and not name.startswith(ignored):
                raise ModelError(
                    f"{self.name} has the tensor {name}, which its metadata does not call for. Ignoring it "
                    "would change the model, so Baton does not run this file."
                )
        return used

    def _wanted(self) -> Iterator[StoredWeight]:
        for name in (EMBEDDING, self._head_name):
            yield StoredWeight(name, (self.spec.vocab, self.spec.hidden), ())
        if self.spec.final_norm:
            yield StoredWeight(self._architecture.FINAL_NORM, (self.spec.hidden,), ())
        for name, dense in self._architecture.dense().items():
            yield StoredWeight(f"{name}.weight", (dense.outputs, dense.inputs), ())
            if dense.biased:
                yield StoredWeight(f"{name}.bias", (dense.outputs,), ())
        for layer in self._layouts:
            for block in layer:
                yield from block.stored()

    def read(self, name: str) -> bytes | None:
        metadata = self._view.metadata
        if name == "config.json":
            ids = {key: metadata.get(f"tokenizer.ggml.{key}") for key in TOKEN_IDS}
            given = {key: value for key, value in ids.items() if type(value) is int}
            return json.dumps(self._config | given, indent=2).encode()
        if layer := self._files.layers.get(name):
            with layer.open() as file:
                return file.read()
        if name not in self._small:
            self._small[name] = text_file(self._text_metadata, name, self.name)
        return self._small[name]

    @cached_property
    def text_digest(self) -> str:
        own = super().text_digest
        layers = {name: hashlib.sha256(self.read(name) or b"").hexdigest() for name in self._files.layers}
        return hashlib.sha256(json.dumps([own, layers]).encode()).hexdigest() if layers else own

    @cached_property
    def _text_metadata(self) -> Metadata:
        with reading(self.name):
            return text_metadata(self._view, self.spec.vocab)

    def check_unchanged(self) -> None:
        self._files.check_unchanged()

    @cached_property
    def fingerprint(self) -> str:
        digests = self._files.digests()
        self.check_unchanged()  # hashing takes long enough for another model to arrive
        hashed = json.dumps(["gguf", named_identity(self.spec), digests], sort_keys=True)
        return hashlib.sha256(hashed.encode()).hexdigest()

    @property
    def ties_head(self) -> bool:
        return self.spec.tied_head

    @property
    def _head_name(self) -> str:
        return EMBEDDING if self.ties_head or self.pooling else HEAD

    def weight_bytes(self, quant: str = "none") -> WeightBytes:
        """Only a K-quant rounds the embedding and the layers' tables."""
        stored = self._stored_bytes
        if quant == "none":
            return stored
        rounded = self.spec.weight_bytes(quant)
        if quant in K_QUANTS:
            return rounded
        changes = [own - usual for own, usual in zip(stored.tables, rounded.tables, strict=True)]
        return replace(
            rounded,
            layers=tuple(map(sum, zip(rounded.layers, changes, strict=True))),
            mapped=tuple(map(sum, zip(rounded.mapped, changes, strict=True))),
            tables=stored.tables,
            embedding=stored.embedding,
        )

    @cached_property
    def _stored_bytes(self) -> WeightBytes:
        layers = [[each for block in layer for each in self._sizes(block)] for layer in self._layouts]
        embedding, head = (held_bytes(self.entries[name]) for name in (EMBEDDING, self._head_name))
        if self.pooling:
            head = sum(held_bytes(self.entries[f"{name}.weight"]) for name in self._architecture.dense())
        return WeightBytes.of(layers, embedding, head)

    def _sizes(self, block: BlockLayout) -> Iterator[tuple[Weight, float]]:
        """Each weight and its bytes, at the mean rate of the tensors that hold it."""
        held, counts = Counter[str](), Counter[str]()
        for each in block.stored():
            for role in each.roles:
                entry = self.entries[each.name]
                wide = 0 if entry.ggml_type in STORED_DTYPES else block.transposed_share(each)
                held[role] += round((1 - wide) * held_bytes(entry) + wide * 4 * math.prod(each.shape))
                counts[role] += math.prod(each.shape)
        for role, weight in block.weights.items():
            yield weight, math.prod(weight.shape) * held[role] / counts[role]

    def _layer(self, index: int) -> list[BlockTensors]:
        self._warn_of_widening()
        return [block.tensors(self._tensor) for block in self._layouts[index]]

    def _warn_of_widening(self) -> None:
        if self._has_warned:
            return
        self._has_warned = True
        if wide := [each for each in self.entries.values() if is_widened(each)]:
            types = ", ".join(sorted({each.ggml_type for each in wide}))
            stored, held = sum(each.nbytes for each in wide), sum(map(held_bytes, wide))
            structlog.get_logger().warning(
                f"{len(wide)} tensors are stored as {types}, for which Baton has no kernel. Unless --quant "
                f"rounds them, it holds them as float32: {held / 1e6:,.0f} MB in place of "
                f"{stored / 1e6:,.0f} MB, in memory and in the packed cache on disk. Decoding has "
                f"{held / stored:.1f} times their bytes to read. A type such as Q4_K_M avoids this",
                model=self.name,
            )

    def embedding(self) -> Tensor:
        return self._table(EMBEDDING)

    def final_norm(self) -> Tensor:
        return shaped(self._tensor(self._architecture.FINAL_NORM), (self.spec.hidden,), is_matrix=False)

    def head(self) -> Tensor:
        return self._table(self._head_name)

    def dense(self) -> list[Linear]:
        def linear(name: str, layer: Dense) -> Linear:
            weight = shaped(self._tensor(f"{name}.weight"), (layer.outputs, layer.inputs), is_matrix=True)
            if not layer.biased:
                return Linear(weight)
            return Linear(weight, shaped(self._tensor(f"{name}.bias"), (layer.outputs,), is_matrix=False))

        return [linear(*each) for each in self._architecture.dense().items()]

    def _table(self, name: str) -> Tensor:
        return shaped(self._tensor(name), (self.spec.vocab, self.spec.hidden), is_matrix=True)
