"""The hub's cache. A repository's whole models are listed, once for each distinct set of files.

One at a commit other than `main`'s is `OWNER/REPO@REVISION`. Telling whether a model is whole reads several
files, so the answer is kept for as long as the repository's folders are unchanged.
"""

import contextlib
import hashlib
import os
from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import lru_cache
from pathlib import Path

from huggingface_hub import constants

from baton.model.checkpoint.downloads.ledger import chain_of
from baton.model.checkpoint.downloads.needed import image_files
from baton.model.checkpoint.downloads.transfer import PARTIAL
from baton.model.checkpoint.folder import FolderSource
from baton.model.checkpoint.hub import COMMIT, HubRepository, HubSnapshot
from baton.model.checkpoint.model_name import HUB_NAME
from baton.model.checkpoint.stores.entry import Folders, LocalModel, at_path
from baton.model.errors import ModelError
from baton.model.gguf.mmproj.pairing import published_mmprojs
from baton.model.gguf.names import choose, is_gguf_model, models_among, tags_of

WEIGHTS = (".safetensors", ".gguf", ".bin", ".pt", ".pth", ".ckpt", ".onnx", ".incomplete")
SHORT_COMMIT = 12  # digits


def repository_of(entry: Path) -> str:
    return entry.name.removeprefix("models--").replace("--", "/")


def entry_of(model: LocalModel) -> Path:
    """Its repository's folder."""
    cache = Path(constants.HF_HUB_CACHE)
    return cache / model.path.relative_to(cache).parts[0]


def snapshot_of(model: LocalModel, revision: str | None = None) -> tuple[HubSnapshot, str | None]:
    """One that never asks the hub and, for a GGUF model, the name of its first file."""
    folder = entry_of(model) / "snapshots" / str(model.commit)
    first = None if model.path == folder else model.path.relative_to(folder).as_posix()
    repository = HubRepository(repository_of(entry_of(model)), first, offline=True)
    if not (commit := repository.whole_commit(revision) if revision else folder.name):
        raise ModelError(f"The revision {revision} of {model.name} is not on this machine.")
    return HubSnapshot(repository, commit), first


def hub_models(folders: Folders, wanted: Callable[[str], bool] = bool) -> Iterator[LocalModel]:
    """Of the repositories whose names are `wanted`."""
    for entry in folders.entries(Path(constants.HF_HUB_CACHE)):
        name = repository_of(entry)
        is_model = entry.name.startswith("models--") and HUB_NAME.fullmatch(name)
        if is_model and wanted(name) and folders.entries(entry):
            with contextlib.suppress(ModelError, OSError):  # such as a file that went meanwhile
                yield from _repository(entry, tuple(_states(entry)))


def _states(folder: Path | str) -> Iterator[tuple[str, int, int]]:
    """Each name in it, with a change time and a size. A link is never written, so it needs neither."""
    yield os.fspath(folder), os.stat(folder).st_ctime_ns, 0
    with contextlib.suppress(PermissionError), os.scandir(folder) as entries:
        for each in entries:
            if each.is_dir(follow_symlinks=False):
                yield from _states(each.path)
            elif each.is_symlink():
                yield each.name, 0, 0
            else:
                yield each.name, each.stat().st_ctime_ns, each.stat().st_size


@lru_cache(maxsize=4096)
def _repository(entry: Path, states: object) -> tuple[LocalModel, ...]:
    repository = HubRepository(repository_of(entry), offline=True)
    revisions = repository.revisions()
    commits = [path for path in Folders().entries(entry / "snapshots") if COMMIT.fullmatch(path.name)]
    found = [
        model
        for path in sorted(commits, key=os.path.getmtime, reverse=True)
        for model in _snapshot(repository, path.name, revisions.get(path.name, []))
    ]
    distinct: dict[str, LocalModel] = {}
    for model in sorted(found, key=lambda each: "@" in each.name):
        if (same := distinct.setdefault(model.digest, model)) is not model:
            distinct[model.digest] = replace(same, aliases=(*same.aliases, model.name, *model.aliases))
    return (*distinct.values(), *_partial(repository)) if distinct else tuple(_unusable(repository))


def _snapshot(repository: HubRepository, commit: str, revisions: list[str]) -> Iterator[LocalModel]:
    snapshot = HubSnapshot(repository, commit)
    names = snapshot.known_names()
    firsts = models_among(names)
    default = None  # the first file of what the bare name means
    if is_gguf_model(names):
        with contextlib.suppress(ModelError):
            default = choose(names, None, repository.name)
    tags = dict(zip(firsts, tags_of(firsts), strict=True))
    for first in [None] * (not is_gguf_model(names)) + list(filter(snapshot.is_downloaded, firsts)):
        tagged = HubRepository(repository.name, first, offline=True)
        if not (whole := HubSnapshot(tagged, commit)).is_whole():
            continue
        named = [each for each in revisions if each != "main"]
        places = [f"{repository.name}@{each}" for each in (*named, commit[:SHORT_COMMIT], commit)]
        if HubRepository(repository.name, first and tags[first], offline=True).whole_commit("main") == commit:
            places = [repository.name, f"hf.co/{repository.name}", f"{repository.name}@main", *places]
        endings = [f":{tags[first]}", f":{first}"] + [""] * (first == default) if first else [""]
        name, *aliases = (place + ending for place in places for ending in endings)
        wanted = whole.needed() + ([] if first else image_files(FolderSource(snapshot.path), names))
        files = [snapshot.path / each for each in wanted if snapshot.is_downloaded(each)]
        towers = filter(snapshot.is_downloaded, published_mmprojs(names, first) if first else ())
        mmproj = next((snapshot.path / each for each in towers), None)
        model = at_path(name, "hub", snapshot.path / (first or ""), files, mmproj)
        blobs = sorted((path.name, os.path.realpath(path), size) for path, size in model.files.items())
        digest = hashlib.sha256(ascii(blobs).encode()).hexdigest()
        if name.isprintable():
            yield replace(model, aliases=tuple(aliases), commit=commit, digest=digest)


def _partial(repository: HubRepository) -> Iterator[LocalModel]:
    """What is left of a pull that broke off, in a repository that has a whole model too."""
    if files := sorted(repository.path.glob(f"blobs/*{PARTIAL}")):
        model = at_path(f"{repository.name}:partial", "hub", repository.path, files)
        yield replace(model, problem=f"A pull from {repository.name} broke off. The same command resumes it.")


def _unusable(repository: HubRepository) -> Iterator[LocalModel]:
    """A repository with no whole model, if it has weights at all. Many hold only a config or a tokenizer."""
    if any(path.suffix.lower() in WEIGHTS for path in repository.path.rglob("*")):
        yield remains_of(repository)


def remains_of(repository: HubRepository) -> LocalModel:
    """All that the cache has of a repository with no whole model."""
    name, entry = repository.name, repository.path
    held = filter(os.path.isfile, [*entry.glob("blobs/*"), *entry.glob("snapshots/**/*")])
    problem = f"{name} has no whole model in safetensors or GGUF in the hub's cache. Try `baton pull {name}`."
    return replace(at_path(name, "hub", entry, {chain_of(path)[-1] for path in held}), problem=problem)
