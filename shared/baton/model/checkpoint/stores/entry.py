"""One model of a store, and the reading of folders that belong to other programs."""

import hashlib
import os
import stat
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Literal

from baton.model.checkpoint.model_name import LOCAL
from baton.model.errors import ModelError
from baton.model.fields import read_bytes

StoreName = Literal["hub", "ollama", "lmstudio", "path"]  # the last is a user's own folder or file


@dataclass(frozen=True)
class LocalModel:
    name: str  # its usual one
    store: StoreName
    path: Path  # a folder of safetensors, the first GGUF file, or Ollama's manifest
    files: Mapping[Path, int] = field(default_factory=dict, hash=False)  # those that Baton reads, with sizes
    modified: float = 0.0  # seconds since 1970
    digest: str = ""  # 64 hex digits that change with its files; for Ollama, the id that Ollama shows
    aliases: tuple[str, ...] = ()
    problem: str | None = None  # why it cannot be opened, as a sentence that names it
    commit: str | None = None  # of a hub model
    mmproj: Path | None = None  # the one among its files that has a GGUF model's tower

    @property
    def bytes(self) -> int:
        return sum(self.files.values())

    @property
    def address(self) -> str:
        """What opens it with no network, and is never taken for a path."""
        return LOCAL + self.name

    @property
    def unchecked(self) -> str:
        """What opens it quickly, to look at it: a hub model's files are not hashed to check them first."""
        return self.address if self.store == "ollama" else os.fspath(self.path)

    @property
    def weights(self) -> list[Path]:
        """Without an mmproj. Where no file's name tells, as in Ollama's store, they are the largest file."""
        files = [file for file in self.files if file != self.mmproj]
        named = [file for file in files if file.suffix.lower() in (".safetensors", ".gguf")]
        return named or sorted(files, key=self.files.__getitem__)[-1:]


def at_path(
    name: str, store: StoreName, path: Path, files: Iterable[Path], mmproj: Path | None = None
) -> LocalModel:
    """Raises `OSError` if one of its files is not there."""
    found = {file: file.stat() for file in (*files, *filter(None, [mmproj]))}
    states = [(str(file), each.st_size, each.st_mtime_ns) for file, each in found.items()]
    digest = hashlib.sha256(ascii(sorted(states)).encode()).hexdigest()
    modified = max((each.st_mtime for each in found.values()), default=0.0)
    sizes = {file: each.st_size for file, each in found.items()}
    return LocalModel(name, store, path, sizes, modified, digest, mmproj=mmproj)


class Folders:
    """Walks stores. A folder that is absent is empty, and so is one that cannot be read, which is noted."""

    def __init__(self) -> None:
        self.unreadable: dict[Path, str] = {}

    def entries(self, folder: Path) -> list[Path]:
        """Without hidden ones, or those whose names a terminal or a log could not show."""
        try:
            names = sorted(os.listdir(folder))
        except (FileNotFoundError, NotADirectoryError):
            return []
        except OSError as error:
            self.unreadable[folder] = error.strerror or str(error)
            return []
        return [folder / name for name in names if name.isprintable() and not name.startswith(".")]


def read_small(path: Path, most_mib: int) -> bytes:
    """A pipe or a huge file in a store must not hold up the others' listing."""
    try:
        status = path.stat()
    except OSError as error:
        raise ModelError(f"Cannot read {path}: {error.strerror}.") from error
    if not stat.S_ISREG(status.st_mode) or status.st_size > most_mib << 20:
        raise ModelError(f"{path} is not a file of at most {most_mib} MiB.")
    return read_bytes(path)
