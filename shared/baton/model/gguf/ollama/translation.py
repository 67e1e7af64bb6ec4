"""A file's metadata and tensors under other names, and the edits that give them those names.

An edit never guesses: where a value is not of the type that it expects, it leaves it for the reader of the
architecture to refuse. Arrays stay undecoded until someone asks for them.
"""

import math
import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

from baton.model.gguf.header import ARCHITECTURE, GgufEntry


@dataclass(frozen=True)
class TensorOrigin:
    name: str  # in the file
    rows: Sequence[int] | None = None  # those of a weight that it takes, or the entries of a bias


@dataclass(frozen=True)
class _Given:
    value: object


class EditedMetadata(Mapping[str, Any]):
    def __init__(self, stored: Mapping[str, Any]) -> None:
        self._stored = stored
        self._homes: dict[str, str | _Given] = {key: key for key in stored}

    def __getitem__(self, key: str) -> Any:
        home = self._homes[key]
        return home.value if isinstance(home, _Given) else self._stored[home]

    def __contains__(self, key: object) -> bool:
        return key in self._homes

    def __iter__(self) -> Iterator[str]:
        return iter(self._homes)

    def __len__(self) -> int:
        return len(self._homes)

    def __setitem__(self, key: str, value: object) -> None:
        self._homes[key] = _Given(value)

    def drop(self, key: str) -> None:
        self._homes.pop(key, None)

    def move(self, old: str, new: str) -> None:
        """A key that is there already keeps its value."""
        if old in self._homes:
            self._homes.setdefault(new, self._homes.pop(old))


class Translation:
    """Its methods name a key without the architecture that it begins with."""

    def __init__(self, metadata: Mapping[str, Any], tensors: Mapping[str, GgufEntry]) -> None:
        self.metadata, self.tensors = EditedMetadata(metadata), dict(tensors)
        self.origins = {name: TensorOrigin(name) for name in tensors}
        name = metadata.get(ARCHITECTURE)
        self.architecture = name if isinstance(name, str) else ""
        # llama.cpp's converter names every model. Ollama's names none, and scores every kind of vocabulary.
        own = all(f"tokenizer.ggml.{key}" in metadata for key in ("pre", "scores"))
        self.by_ollama = own and "general.name" not in metadata
        self.has_towers = False

    def become(self, architecture: str) -> None:
        old = f"{self.architecture}."
        for key in [each for each in self.metadata if each.startswith(old)]:
            self.metadata.move(key, f"{architecture}.{key.removeprefix(old)}")
        self.architecture = self.metadata[ARCHITECTURE] = architecture

    def get(self, key: str) -> Any:
        return self.metadata.get(self._whole(key))

    def count(self, key: str) -> int:
        """0 unless the key is a whole number."""
        return value if type(value := self.get(key)) is int else 0

    def set(self, key: str, value: object) -> None:
        self.metadata[self._whole(key)] = value

    def fill(self, key: str, value: object) -> None:
        """Where the key is missing or 0, and the value is neither."""
        if value and not self.get(key):
            self.set(key, value)

    def drop(self, *keys: str) -> None:
        for key in keys:
            self.metadata.drop(self._whole(key))

    def move(self, old: str, new: str) -> None:
        self.metadata.move(self._whole(old), self._whole(new))

    def _whole(self, key: str) -> str:
        return f"{self.architecture}.{key}"

    def named(self, name: str) -> list[GgufEntry]:
        """The tensors of this name, in any layer or outside them."""
        pattern = re.compile(rf"(blk\.\d+\.)?{re.escape(name)}")
        return [entry for each, entry in self.tensors.items() if pattern.fullmatch(each)]

    def size(self, name: str, axis: int) -> int:
        """Of the first such tensor, counting from its last axis, which is -1. 0 if there is none."""
        return next((each.shape[axis] for each in self.named(name) if len(each.shape) >= -axis), 0)

    def rename(self, old: str, new: str) -> None:
        """In every layer. Where the new name is taken the old one stays, and so is refused."""
        for entry in self.named(old):
            if (name := entry.name.removesuffix(old) + new) not in self.tensors:
                self.tensors[name] = replace(self.tensors.pop(entry.name), name=name)
                self.origins[name] = self.origins.pop(entry.name)

    def hide(self, *starts: str) -> bool:
        """The tensors whose names begin so. Tells whether there were any."""
        hidden = [name for name in self.tensors if name.startswith(starts)]
        for name in hidden:
            del self.tensors[name], self.origins[name]
        return bool(hidden)

    def unweave(self, old: str, first: str, second: str) -> None:
        """Parts each stack of experts whose outputs are those of two others, taken by turns."""
        for entry in self.named(old):
            axis = len(entry.shape) - (1 if old.endswith(".bias") else 2)
            if axis < 0 or entry.shape[axis] % 2:
                continue
            shape = tuple(size // 2 if each == axis else size for each, size in enumerate(entry.shape))
            outputs, stored = math.prod(entry.shape[: axis + 1]), self.origins[entry.name].name
            self.hide(entry.name)
            for start, half in enumerate((first, second)):
                name = entry.name.removesuffix(old) + half
                self.tensors[name] = replace(entry, name=name, shape=shape, nbytes=entry.nbytes // 2)
                self.origins[name] = TensorOrigin(stored, range(start, outputs, 2))
