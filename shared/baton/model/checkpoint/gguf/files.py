"""The files of one GGUF model: a single file, or a split set, whose first part has the metadata.

Opening reads the headers alone. A tensor's bytes are read when they are asked for, and no others with them.
"""

import math
from collections.abc import Mapping
from dataclasses import dataclass
from functools import cache
from typing import TYPE_CHECKING, Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

from baton.model.checkpoint.pinned import PinnedFile
from baton.model.checkpoint.shard import STORED_DTYPES, StoredBytes, StoredTensor
from baton.model.checkpoint.sources import Source, locate
from baton.model.checkpoint.stores.ollama import SMALL_LAYERS
from baton.model.errors import ModelError
from baton.model.ggml import COMPACT_TYPES, GgmlMatrix, decode, row_bytes
from baton.model.gguf.header import GgufEntry, GgufHeader, read_header
from baton.model.gguf.names import part_names
from baton.model.weights import Tensor

if TYPE_CHECKING:
    from baton.model.checkpoint.gguf.preview import HubPreview

OLLAMA_FILES = tuple(f"ollama/{kind}" for kind in SMALL_LAYERS)
TOWER = "an mmproj file, which holds an image or audio tower and no language model. Name the model's own file"
# By `general.type` or `general.architecture`.
NOT_MODELS = {
    "mmproj": TOWER,
    "projector": TOWER,
    "clip": TOWER,
    "adapter": "a LoRA adapter in GGUF. Name the adapter's PEFT folder, or a model with the adapter merged",
    "imatrix": "an importance matrix, which only guides quantisation. Name the model's own file",
    "controlvector": "a control vector. Name the model's own file",
}


GgufSource: TypeAlias = "Source | HubPreview"


@dataclass(frozen=True)
class _GgufPart:
    name: str
    where: str
    file: PinnedFile
    header: GgufHeader

    def split(self, key: str) -> int:
        """0 in a file that is not split."""
        value = self.header.metadata.get(f"split.{key}", 0)
        if type(value) is not int or value < 0:
            raise ModelError(f"{self.where} is damaged: its split.{key} is not a count. Download it again.")
        return value


class _PairedCodes(StoredBytes):
    """Blocks of MXFP4 with their codes in the order of safetensors, read in GGUF's."""

    def read(self, start: int, count: int) -> NDArray[np.uint8]:
        blocks = super().read(start, count).reshape(-1, 17)  # a scale, then 32 codes
        early, late = blocks[:, 1:9].copy(), blocks[:, 9:].copy()
        blocks[:, 1::2], blocks[:, 2::2] = early & 0x0F | late << 4, early >> 4 | late & 0xF0
        return blocks.ravel()


class GgufFiles:
    def __init__(self, name: str, source: GgufSource, first: str) -> None:
        self.name = name  # as the user gave it
        self.commit: str | None = source.commit
        self.source, self.first = source, first
        self._parts = self._open_parts(first)
        self.metadata: Mapping[str, Any] = self._parts[0].header.metadata
        self._homes = self._gather()
        self.tensors: Mapping[str, GgufEntry] = {
            name: part.header.tensors[name] for name, part in self._homes.items()
        }
        self.check_kind()
        # The other layers of a model in Ollama's store.
        layers = {name: source.pinned(name) for name in OLLAMA_FILES if source.is_ollama}
        self.layers = {name: file for name, file in layers.items() if file}

    def tensor(self, name: str) -> Tensor:
        """One in blocks is a matrix of all its rows, whatever its number of dimensions."""
        if name not in self.tensors:
            raise ModelError(f"{self.name} lacks the tensor {name}, which its metadata calls for.")
        entry, file = self.tensors[name], self._homes[name].file
        if entry.ggml_type in STORED_DTYPES:
            return StoredTensor(file, name, entry.offset, STORED_DTYPES[entry.ggml_type], entry.shape)
        if entry.ggml_type not in COMPACT_TYPES and not _can_decode(entry.ggml_type):
            raise ModelError(
                f"{self.name}: {name} is stored as {entry.ggml_type}, which Baton does not read. "
                "Use another quantisation, such as Q4_K_M."
            )
        rows = range(math.prod(entry.shape[:-1]))
        stored = (_PairedCodes if entry.pairs_neighbours else StoredBytes)(file, name, entry.offset)
        return GgmlMatrix(entry.ggml_type, stored, entry.shape[-1], rows)

    def digests(self) -> list[str]:
        """Each part's SHA-256."""
        return [part.file.digest for part in self._parts]

    def check_unchanged(self) -> None:
        """Raises `ModelChanged` unless every file still holds the bytes that it had."""
        for file in (*(part.file for part in self._parts), *self.layers.values()):
            with file.open():
                pass

    def _open_parts(self, first: str) -> list[_GgufPart]:
        names = part_names(first)
        if first != names[0]:  # told by the name, since the part may be a long download
            raise self._later_part(names.index(first), len(names), names[0])
        if len(names) > 1 and (missing := [name for name in names if not self.source.has(name)]):
            raise self._missing(missing[0])
        head = self._open_part(first)
        count = max(1, head.split("count"))
        if head.split("no"):
            raise self._later_part(head.split("no"), count, f"NAME-00001-of-{count:05}.gguf")
        if count == 1:
            return [head]
        if count != len(names):
            raise ModelError(
                f"{head.where} is the first of {count} parts, which are found by their names. "
                f"Put them side by side, as NAME-00001-of-{count:05}.gguf and so on."
            )
        return [head, *map(self._open_part, names[1:])]

    def _open_part(self, name: str) -> _GgufPart:
        if (file := self.source.pinned(name)) is None:
            raise self._missing(name)
        with file.open() as stream:
            return _GgufPart(name, str(file.path), file, read_header(stream, str(file.path)))

    def _gather(self) -> dict[str, _GgufPart]:
        """The part that has each tensor."""
        head, count = self._parts[0], len(self._parts)
        homes: dict[str, _GgufPart] = {}
        for index, part in enumerate(self._parts):
            if index and (part.split("no"), part.split("count")) != (index, count):
                said = f"part {part.split('no') + 1} of {max(1, part.split('count'))}"
                raise self._mixed(f"{part.name} says that it is {said}")
            if part.split("tensors.count") != head.split("tensors.count"):
                raise self._mixed(f"{head.name} and {part.name} count the set's tensors differently")
            if repeated := homes.keys() & part.header.tensors.keys():
                raise self._mixed(f"{homes[min(repeated)].name} and {part.name} both have {min(repeated)}")
            homes |= dict.fromkeys(part.header.tensors, part)
        if count > 1 and len(homes) != (expected := head.split("tensors.count")):
            raise self._mixed(f"they have {len(homes):,} tensors, and the first calls for {expected:,}")
        return homes

    def check_kind(self) -> None:
        for key in ("general.type", "general.architecture"):
            if isinstance(kind := self.metadata.get(key), str) and kind in NOT_MODELS:
                raise ModelError(f"{self.name} is {NOT_MODELS[kind]}.")
        if not self.tensors:
            held = "only a vocabulary" if "tokenizer.ggml.tokens" in self.metadata else "only metadata"
            raise ModelError(f"{self.name} holds {held}, and no weights. Name the model's own file.")

    def _later_part(self, index: int, count: int, first: str) -> ModelError:
        return ModelError(f"{self.name} is part {index + 1} of {count}. Name the first part, {first}.")

    def _missing(self, name: str) -> ModelError:
        return ModelError(f"{self.name}: {name} is missing. Every part must lie beside the first.")

    def _mixed(self, cause: str) -> ModelError:
        return ModelError(f"{self.name}: the parts are not of one set: {cause}. Download them again.")


@cache
def _can_decode(ggml_type: str) -> bool:
    """The `gguf` package names more types than it decodes, and has no list of which."""
    try:
        decode(ggml_type, np.zeros((1, row_bytes(ggml_type, 256)), np.uint8))
    except NotImplementedError:
        return False
    return True


def find_gguf(name: str, revision: str | None = None) -> GgufFiles | None:
    """None where the name is that of a model in another format."""
    source, first = locate(name, revision)
    return None if first is None else GgufFiles(name, source, first)
