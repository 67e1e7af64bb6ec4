"""The packed copies in Baton's cache, and whose they are.

Their folder is named for the checkpoint's fingerprint, so models with the same weights share them.
"""

import contextlib
import fcntl
import os
import re
import shutil
from dataclasses import dataclass
from pathlib import Path

from baton.host.cache import cache_folder, recall, remember
from baton.library.describe import look_at
from baton.model.checkpoint.pinned import PinnedFile
from baton.model.checkpoint.stores.entry import Folders, LocalModel
from baton.model.errors import ModelError

FOLDER = re.compile(r"[0-9a-f]{32}")


@dataclass(frozen=True)
class PackedCopies:
    folder: Path

    @property
    def name(self) -> str:
        """By which `baton rm` takes them, apart from any model."""
        return f"packed:{self.folder.name[:12]}"

    @property
    def bytes(self) -> int:
        total = 0
        for file in Folders().entries(self.folder):
            with contextlib.suppress(OSError):
                total += file.lstat().st_size
        return total

    @property
    def precisions(self) -> list[str]:
        """The values of `--quant` for which there are some."""
        parts = (re.fullmatch(r"layer-\d+\.(\w+)", file.name) for file in Folders().entries(self.folder))
        return sorted({part[1] for part in parts if part})

    def are_in_use(self) -> bool:
        """A process holds a lock on each file that it has mapped, or is writing."""
        for path in Folders().entries(self.folder):
            with contextlib.suppress(OSError), path.open("rb") as file:
                try:
                    fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
                except BlockingIOError:
                    return True
        return False

    def delete(self) -> None:
        try:
            shutil.rmtree(self.folder)
        except OSError as error:
            raise ModelError(f"Cannot delete {self.folder}: {error.strerror or error}.") from error


def all_packed() -> list[PackedCopies]:
    folders = Folders().entries(cache_folder("packed"))
    return [PackedCopies(each) for each in folders if FOLDER.fullmatch(each.name) and os.path.isdir(each)]


def packed_of(model: LocalModel, *, may_hash: bool = False) -> PackedCopies | None:
    """A model that has been packed has been hashed too, so unless it `may_hash`, others are passed over."""
    key = f"fingerprint:{model.digest}"
    known = recall("model-summaries", key)
    with contextlib.suppress(ModelError, OSError):
        if not known and not model.problem and (may_hash or _is_hashed(model)):
            remember("model-summaries", key, known := {"fingerprint": look_at(model).fingerprint})
    folder = known and cache_folder("packed") / known["fingerprint"][:32]
    return PackedCopies(folder) if folder and os.path.isdir(folder) else None


def _is_hashed(model: LocalModel) -> bool:
    return bool(model.weights) and PinnedFile(max(model.weights, key=model.files.__getitem__)).is_hashed
