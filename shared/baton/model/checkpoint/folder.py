"""A model's files in a folder. `HubSnapshot` has the same methods, for a model on the hub."""

import os
from pathlib import Path

from baton.model.checkpoint.pinned import PinnedFile
from baton.model.errors import ModelError
from baton.model.gguf.names import LABEL


class FolderSource:
    commit = None
    is_ollama = False

    def __init__(self, path: Path) -> None:
        self.path = path
        self._pinned: dict[str, PinnedFile] = {}

    def names(self) -> list[str]:
        try:
            return sorted(os.listdir(self.path))
        except OSError as error:
            raise ModelError(f"Cannot read {self.path}: {error.strerror}.") from error

    def model_names(self) -> list[str]:
        """As `names`, with what lies in folders that are named for a quantisation, such as Q8_0."""
        names = self.names()
        folders = [name for name in names if LABEL.fullmatch(name) and os.path.isdir(self.path / name)]
        return names + [f"{sub}/{name}" for sub in folders for name in FolderSource(self.path / sub).names()]

    def has(self, name: str) -> bool:
        return self.file(name) is not None

    def is_downloaded(self, name: str) -> bool:
        return self.has(name)

    def file(self, name: str) -> Path | None:
        """None where the model has no such file."""
        return self.path / name if os.path.isfile(self.path / name) else None

    def pinned(self, name: str) -> PinnedFile | None:
        """The file, held to the bytes whose SHA-256 `digest` gives."""
        if name not in self._pinned and (path := self.file(name)):
            self._pinned[name] = PinnedFile(path)
        return self._pinned.get(name)

    def digest(self, name: str) -> str | None:
        return file.digest if (file := self.pinned(name)) else None

    def remote_tensors(self, shard: str) -> list[str] | None:
        return None  # every shard is here
