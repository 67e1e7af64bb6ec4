"""Deletes from the hub's cache what Baton put there, and nothing that another model still needs.

A snapshot's file is a link to a blob of its repository, which may itself link to a blob that repositories
share. Each goes only if Baton made it, and nothing links to it any longer.
"""

import contextlib
import os
import shutil
from collections.abc import Iterable
from pathlib import Path

from baton.model.checkpoint.downloads.ledger import chain_of, disown, is_own
from baton.model.checkpoint.downloads.transfer import PARTIAL
from baton.model.checkpoint.hub import HubRepository
from baton.model.checkpoint.model_name import HUB_NAME
from baton.model.checkpoint.stores.entry import Folders, LocalModel
from baton.model.checkpoint.stores.hub_cache import WEIGHTS, entry_of, hub_models, remains_of, repository_of


def leftovers(repository: str) -> LocalModel | None:
    """What a pull that was refused or broke off has left, where the repository has no whole model here."""
    if not HUB_NAME.fullmatch(repository) or not os.path.isdir((found := HubRepository(repository)).path):
        return None
    return (
        remains_of(found) if all(each.problem for each in hub_models(Folders(), repository.__eq__)) else None
    )


def delete_downloads(model: LocalModel) -> tuple[int, list[Path], str]:
    """The bytes freed, the model's files that stay for another program, and its repository's name."""
    entry = entry_of(model)
    name = repository_of(entry)
    others = [each for each in hub_models(Folders(), name.__eq__) if each.digest != model.digest]
    foreign = [each for each in model.files if not (each.name.endswith(PARTIAL) or is_own(each))]
    if not model.problem and set(model.weights) <= set(foreign):  # without its small files it would be broken
        return 0, foreign, name
    links = _files(entry / "snapshots")
    spared = _beside_foreign_weights(entry)
    foreign += [each for each in model.files if each in spared and each not in foreign]
    links = [each for each in links if each not in spared]
    if whole := [each for each in others if not each.problem]:
        needed, own = {file for each in whole for file in each.files}, {*map(os.path.realpath, model.files)}
        links = [each for each in links if each not in needed and os.path.realpath(each) in own]
    chains = [chain_of(each) for each in links if is_own(each)]
    freed = sum(_delete(chain[0]) for chain in chains)
    for depth, folders in ((1, [entry / "snapshots"]), (2, entry.parent.glob("*--*/blobs"))):
        if blobs := {chain[depth] for chain in chains if len(chain) > depth}:
            linked = {each for folder in folders for link in _files(folder) for each in chain_of(link)[1:]}
            freed += sum(map(_delete, filter(is_own, blobs - linked)))
    partials = [each for each in model.files if each.name.endswith(PARTIAL)]
    freed += sum(map(_delete, partials))
    if chains or partials:
        _tidy(entry)
    if not model.problem and any(each.digest == model.digest for each in hub_models(Folders(), name.__eq__)):
        foreign = list(model.files)  # another program has the same ones under another commit
    return freed, foreign, name


def _beside_foreign_weights(entry: Path) -> set[Path]:
    """A program that finds a config or a tokenizer in the cache takes it, and fetches only its weights."""
    spared: set[Path] = set()
    for snapshot in Folders().entries(entry / "snapshots"):
        files = set(_files(snapshot))
        weights = {each for each in files if each.suffix.lower() in WEIGHTS}
        if not all(map(is_own, weights)):
            spared |= files - weights
    return spared


def _files(folder: Path) -> list[Path]:
    """With links, even those that lead nowhere."""
    return [Path(parent, name) for parent, _, names in os.walk(folder) for name in names]


def _delete(path: Path) -> int:
    size = 0 if path.is_symlink() else path.stat().st_size
    path.unlink()
    disown(path)
    return size


def _tidy(entry: Path) -> None:
    """The hub's tools take an empty snapshot, or a name for one that is gone, to be damage."""
    emptied = [each for each in Folders().entries(entry / "snapshots") if not _files(each)]
    _remove_folders(emptied)
    for ref in _files(entry / "refs"):
        with contextlib.suppress(ValueError):
            if entry / "snapshots" / ref.read_text().strip() in emptied:
                _move_back(entry, ref)
    if not _files(entry / "snapshots") and not _files(entry / "blobs"):
        _remove_folders([entry])


def _move_back(entry: Path, ref: Path) -> None:
    """A pull moves a branch, by which other programs find their own files when they are offline."""
    past = HubRepository(repository_of(entry)).past_commits(ref.relative_to(entry / "refs").as_posix())
    if held := [path for commit in past if (path := entry / "snapshots" / commit).is_dir()]:
        ref.write_text(max(held, key=os.path.getmtime).name)
    else:
        ref.unlink()


def _remove_folders(folders: Iterable[Path]) -> None:
    for folder in folders:
        if not folder.is_symlink() and folder.is_dir():
            shutil.rmtree(folder)
