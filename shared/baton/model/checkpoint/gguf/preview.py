"""A hub model's GGUF files, read where they are. The planner needs their headers, and no download."""

import contextlib
from collections.abc import Iterator
from io import BufferedReader
from pathlib import Path
from typing import cast

from baton.model.checkpoint.hub import HubSnapshot
from baton.model.checkpoint.pinned import PinnedFile


class RemoteFile(PinnedFile):
    """Its commit pins it."""

    def __init__(self, snapshot: HubSnapshot, name: str) -> None:
        self.path = Path(name)
        self._snapshot, self._name = snapshot, name
        self._digest = None

    @property
    def digest(self) -> str:
        return self._snapshot.digest(self._name) or ""

    @contextlib.contextmanager
    def open(self) -> Iterator[BufferedReader]:
        with self._snapshot.open_remote(self._name) as file:
            yield cast(BufferedReader, file)


class HubPreview:
    is_ollama = False

    def __init__(self, snapshot: HubSnapshot) -> None:
        self._snapshot = snapshot
        self.commit = snapshot.commit

    def has(self, name: str) -> bool:
        return self._snapshot.has(name)

    def known_names(self) -> list[str]:
        return self._snapshot.known_names()

    def is_downloaded(self, name: str) -> bool:
        """Any file can be read as if it were."""
        return self.has(name)

    def pinned(self, name: str) -> PinnedFile | None:
        if self._snapshot.is_downloaded(name):
            return self._snapshot.pinned(name)
        return RemoteFile(self._snapshot, name) if self.has(name) else None
