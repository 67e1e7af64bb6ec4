"""All the models on this machine, and the one that a name means.

No name is taken for a path here, and nothing asks the network. Where two stores would give one name to their
models, the hub's cache has it before Ollama, and Ollama before LM Studio. The other is then `STORE:NAME`.
"""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace

from baton.model.checkpoint.model_name import HUB_ADDRESS
from baton.model.checkpoint.stores.entry import Folders, LocalModel
from baton.model.checkpoint.stores.folders import lm_studio_models
from baton.model.checkpoint.stores.ollama import LATEST, ollama_models


def local_models() -> list[LocalModel]:
    """Those that are whole. Baton may yet refuse one, once it reads its config or its header."""
    return [model for model in all_models(Folders()) if not model.problem]


def all_models(folders: Folders, repositories: Callable[[str], bool] = bool) -> list[LocalModel]:
    """With those that have a `problem`. `repositories` chooses among the hub's by name."""
    from baton.model.checkpoint.stores.hub_cache import hub_models  # whose library is slow to import

    return _named([*hub_models(folders, repositories), *ollama_models(folders), *lm_studio_models(folders)])


def find_local(name: str, models: Sequence[LocalModel] | None = None) -> LocalModel | None:
    """Among `models`, with no I/O, or else among `local_models()`."""
    if models is None:
        return None if (model := find_stored(name)) is None or model.problem else model
    if exact := next((model for model in models if model.name == name), None):
        return exact
    folded = name.casefold()
    bare = folded.removesuffix(f":{LATEST}")  # which Ollama's clients add to any bare name
    for asked in dict.fromkeys((folded, bare, HUB_ADDRESS.sub("hf.co/", bare))):
        for model in models:
            if asked in _keys(model):
                return model
    return None


def find_stored(name: str) -> LocalModel | None:
    """As `find_local`, but where nothing whole has the name, it may give a model with a `problem`."""
    return find_local(name, all_models(Folders(), lambda each: each.casefold() in name.casefold()))


def _keys(model: LocalModel) -> list[str]:
    return [each.casefold() for each in (model.name, *model.aliases)]


def _named(found: Iterable[LocalModel]) -> list[LocalModel]:
    """Whole ones first, each with a name that means no earlier one."""
    models: dict[str, LocalModel] = {}
    taken: set[str] = set()
    for model in sorted(found, key=lambda each: bool(each.problem)):
        plain = (model.name, *model.aliases)
        marked = [f"{model.store}:{each}" for each in plain]
        name = marked[0] if model.name.casefold() in taken else model.name
        if name.casefold() not in taken:  # as it is where two of Ollama's stores have one model
            models[name] = replace(model, name=name, aliases=(*plain, *marked))
            taken.update(_keys(models[name]))
    return list(models.values())
