"""Everything that takes room on this machine: each model with its packed copies, and copies of no model."""

import contextlib
from dataclasses import dataclass

from baton.library.describe import ModelSummary, summarise
from baton.library.identify import identify
from baton.library.packed import PackedCopies, all_packed, packed_of
from baton.library.usage import last_use, served_paths
from baton.model.checkpoint.stores.entry import Folders, LocalModel
from baton.model.checkpoint.stores.local import all_models
from baton.model.errors import ModelError


@dataclass(frozen=True)
class Holding:
    summary: ModelSummary
    packed: PackedCopies | None
    last_use: float | None  # seconds since 1970


def known_models(folders: Folders) -> list[LocalModel]:
    """Those of the stores, and the user's own that have been served by their paths."""
    models = all_models(folders)
    stored = {model.path for model in models}
    for path in served_paths():
        with contextlib.suppress(ModelError):
            if (model := identify(path)).path not in stored:
                models.append(model)
    return models


def holdings(folders: Folders) -> tuple[list[Holding], list[PackedCopies]]:
    """The models by name, and the packed copies that are none of theirs."""
    copies, found = all_packed(), []
    for model in sorted(known_models(folders), key=lambda each: each.name.casefold()):
        summary = summarise(model)
        packed = packed_of(model) if copies and summary.refusal is None else None
        found.append(Holding(summary, packed, last_use(model)))
    claimed = {each.packed for each in found}
    return found, [each for each in copies if each not in claimed and each.bytes]
