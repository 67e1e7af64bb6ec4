"""Removes what is Baton's of a model: its packed copies, and the files that Baton itself downloaded."""

import shlex
from dataclasses import dataclass, field

from baton.library.errors import ForeignModel, ModelInUse, UnknownModel
from baton.library.identify import identify
from baton.library.listing import holdings
from baton.library.packed import PackedCopies, all_packed, packed_of
from baton.library.usage import forget_use, last_use, unused
from baton.model.checkpoint.model_name import ModelName
from baton.model.checkpoint.stores.entry import Folders, LocalModel
from baton.model.checkpoint.stores.local import find_local
from baton.model.errors import ModelError

OWNERS = {
    "ollama": "Its files are Ollama's, and `ollama rm {}` deletes them.",
    "lmstudio": "Its files are LM Studio's, in {1}.",
    "path": "Its files are your own.",
}


@dataclass
class Removal:
    name: str
    freed: int = 0  # bytes
    is_gone: bool = False  # as it is not where its weights were another's to delete
    kept: list[str] = field(default_factory=list)  # a sentence for each thing that stays, with the reason


def remove_model(name: str, revision: str | None = None) -> Removal:
    """Raises `UnknownModel`, `ModelInUse`, or `ForeignModel` where there was nothing of Baton's."""
    if copies := next((each for each in all_packed() if each.name == name), None):
        if copies.are_in_use():
            raise ModelInUse(f"A server is using {name}. Stop it, or let it unload the model.")
        return Removal(name, _free(copies), is_gone=True)
    model = _find(name, revision)
    with unused(model):
        removal, was_listed = Removal(model.name), model.store == "path" and last_use(model)
        _remove_packed(model, removal)
        if model.store == "hub":
            _remove_downloads(model, removal)
        else:
            shown = shlex.quote(model.aliases[0] if model.aliases else model.name)
            removal.kept.append(OWNERS[model.store].format(shown, model.path.parent))
        if removal.is_gone or was_listed:
            forget_use(model)
    if not (removal.freed or removal.is_gone or was_listed):
        raise ForeignModel(" ".join([f"Nothing of {model.name} is Baton's to delete.", *removal.kept]))
    return removal


def _find(name: str, revision: str | None) -> LocalModel:
    try:
        return identify(name, revision)
    except UnknownModel:
        from baton.library.hub_files import leftovers  # the hub's library is slow to import

        if model := leftovers(ModelName.parse(name).place):
            return model
        raise


def _remove_packed(model: LocalModel, removal: Removal) -> None:
    models, unclaimed = holdings(Folders())
    if not (copies := packed_of(model, may_hash=bool(unclaimed))):
        return
    sharers = (each.summary.model for each in models if each.packed == copies)
    if others := [each.name for each in sharers if each.path != model.path]:
        removal.kept.append(
            f"Its packed copies are shared with {', '.join(others)}, and `baton rm {copies.name}` frees them."
        )
    elif copies.are_in_use():
        removal.kept.append(
            f"A server is using its packed copies. Later, `baton rm {copies.name}` frees them."
        )
    else:
        removal.freed += _free(copies)


def _free(copies: PackedCopies) -> int:
    size = copies.bytes
    copies.delete()
    return size


def _remove_downloads(model: LocalModel, removal: Removal) -> None:
    from baton.library.hub_files import delete_downloads  # the hub's library is slow to import

    try:
        freed, foreign, entry = delete_downloads(model)
    except OSError as error:
        raise ModelError(f"Cannot delete {error.filename}: {error.strerror}.") from error
    removal.freed += freed
    removal.is_gone = not set(model.weights) <= set(foreign)
    if foreign:
        which = f"{len(foreign)} of its files are" if removal.is_gone else "Its files are"
        removal.kept.append(
            f"{which} kept in the hub's cache, which other programs share: Baton has no record of "
            f"downloading them, or weights that need them. `hf cache rm model/{entry}` deletes all of that "
            "repository."
        )
    if removal.is_gone and (heir := find_local(model.name)) and heir.commit:
        removal.kept.append(f"{model.name} now means an earlier commit, which is here too.")
