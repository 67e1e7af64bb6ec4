"""Downloads a hub model: first the small files, then a verdict on them, and only then the weights.

A name here is never a path, and never another host's.
"""

import contextlib
import shutil
from collections.abc import Callable
from dataclasses import dataclass

from baton.backends.native.limits import check_limits
from baton.host.cache import remember
from baton.host.hardware import total_memory
from baton.model.checkpoint.base import Checkpoint
from baton.model.checkpoint.downloads.failures import NoSuchHubModel
from baton.model.checkpoint.downloads.needed import image_files
from baton.model.checkpoint.downloads.transfer import lacking_bytes
from baton.model.checkpoint.file_names import ADAPTER_CONFIG, is_adapter
from baton.model.checkpoint.folder import FolderSource
from baton.model.checkpoint.hub import COMMIT, HubFile, HubRepository, HubSnapshot
from baton.model.checkpoint.model_name import HUB_ADDRESS, HUB_NAME, LOCAL
from baton.model.checkpoint.reader import open_checkpoint
from baton.model.checkpoint.safetensors import SafetensorsCheckpoint
from baton.model.checkpoint.sources import check_revision
from baton.model.checkpoint.stores.local import find_local
from baton.model.errors import ModelError
from baton.model.fields import read_object
from baton.model.gguf.mmproj.pairing import is_mmproj, published_mmprojs
from baton.model.gguf.names import is_gguf_model
from baton.model.tokenizer.reader import read_tokenizer
from baton.text.sizes import size

WEIGHTS = (".safetensors", ".gguf")
MEMORY_SHARE = 0.85  # for weights; the rest is for the KV cache, the processes and the system
ROUNDINGS = ("int8", "int4")
NOT_FROM_OLLAMA = (
    "Baton does not download from Ollama's registry. It serves what `ollama pull` has fetched, in place, and "
    "it pulls from the Hugging Face hub, by a name such as owner/model or owner/model:Q4_K_M."
)


@dataclass(frozen=True)
class PullProgress:
    """A sentence for the user or, with a `total`, how far the file that `status` names has come."""

    status: str
    digest: str = ""  # the file's SHA-256
    total: int = 0  # bytes
    completed: int = 0


Report = Callable[[PullProgress], object]


def pull_model(name: str, revision: str | None = None, progress: Report = lambda _: None) -> str:
    """Returns the model's name here. Whatever `progress` raises stops it, and it can be resumed."""
    place, _, tag = HUB_ADDRESS.sub("", name).partition(":")
    if "/" not in place or not HUB_NAME.fullmatch(place) or not tag.isprintable():
        if revision is None and (model := find_local(name)):
            progress(PullProgress(f"{model.name} is on this machine already, so nothing is downloaded."))
            return model.name
        raise ModelError(f"{name[:200]!r} is not a name on the hub. {NOT_FROM_OLLAMA}")
    check_revision(revision)
    repository = HubRepository(place, None if tag.lower() in ("", "latest") else tag)
    return _Pull(repository, revision or "main", progress).run()


class _Pull:
    def __init__(self, repository: HubRepository, revision: str, report: Report) -> None:
        self._repository, self._revision, self._report = repository, revision, report
        self._name = ":".join(filter(None, (repository.name, repository.tag)))
        try:
            commit, self._files = repository.fetch_files(revision)
        except NoSuchHubModel as error:
            missing = f"The hub has no model {repository.name}. Check the spelling"
            raise ModelError(f"{missing}; for a private model, set HF_TOKEN. {NOT_FROM_OLLAMA}") from error
        if not COMMIT.fullmatch(commit):
            raise ModelError(f"The hub names no commit for the revision {revision} of {repository.name}.")
        listing = {name: file.digest for name, file in self._files.items()}
        remember("listings", f"{repository.name}@{commit}", listing)
        self._snapshot = HubSnapshot(repository, commit)
        self._is_gguf = bool(repository.tag) or is_gguf_model(self._files)

    def run(self, as_base: bool = False) -> str:
        snapshot = self._snapshot
        weights = self._fetch_small_files()
        is_addition = not self._is_gguf and is_adapter(self._files)
        if is_addition and as_base:
            raise ModelError(f"{self._name} is an adapter too, and Baton merges only one.")
        checkpoint = None if is_addition else self._preview(weights[0])
        if absent := [name for name in weights if name not in self._files]:
            raise ModelError(
                f"{self._name} has no {absent[0]} on the hub, so it is not whole, or is in another format."
            )
        if checkpoint:
            self._report(PullProgress(self._verdict(checkpoint)))
        else:
            self._pull_base()
        wanted = dict.fromkeys([*self._tower_files(checkpoint, weights[0]), *weights])
        self._fetch_weights([name for name in wanted if not snapshot.is_downloaded(name)])
        self._repository.adopt(self._revision, snapshot.commit)
        tag = f":{weights[0]}" if self._is_gguf else ""
        if not (model := find_local(f"hub:{self._repository.name}@{snapshot.commit}{tag}")):
            raise ModelError(
                f"{self._name} was downloaded, but is not whole in the hub's cache. Pull it again."
            )
        if is_addition:
            open_checkpoint(LOCAL + model.name)  # only its weights tell whether it suits the base
        return model.name

    def _fetch_small_files(self) -> list[str]:
        """Returns the weights' names. One small file may name others."""
        snapshot, asked = self._snapshot, set[str]()
        while fresh := [name for name in snapshot.needed() if not _is_weights(name) and name not in asked]:
            asked.update(fresh)
            for name in fresh:
                snapshot.file(name)
        for name in self._image_files():
            if not _is_weights(name):
                snapshot.file(name)
        return list(filter(_is_weights, snapshot.needed()))

    def _tower_files(self, checkpoint: Checkpoint | None, first: str) -> list[str]:
        """The weights of a tower that Baton runs."""
        if not (checkpoint and checkpoint.tower):
            return []
        if self._is_gguf:
            return published_mmprojs(self._files, first)[:1]
        return list(filter(_is_weights, self._image_files()))

    def _image_files(self) -> list[str]:
        return [] if self._is_gguf else image_files(FolderSource(self._snapshot.path), self._files)

    def _pull_base(self) -> None:
        config = read_object(self._snapshot.path / ADAPTER_CONFIG)
        base, revision = config.get("base_model_name_or_path"), config.get("revision") or "main"
        if not (isinstance(base, str) and "/" in base and HUB_NAME.fullmatch(base)):
            raise ModelError(f"{self._name} is an adapter whose {ADAPTER_CONFIG} names no base on the hub.")
        check_revision(str(revision))
        self._report(PullProgress(f"{self._name} is an adapter of {base}, which comes first."))
        _Pull(HubRepository(base), str(revision), self._report).run(as_base=True)

    def _verdict(self, checkpoint: Checkpoint) -> str:
        """Raises `ModelError` where Baton does not run the model."""
        read_tokenizer(checkpoint, checkpoint.spec.vocab)
        remarks = [
            f"Baton runs {self._name}{', which reads images' * bool(checkpoint.tower)}.",
            _fit(checkpoint),
        ]
        if not checkpoint.tower and (checkpoint.is_multimodal or any(map(is_mmproj, self._files))):
            remarks.append(f"It takes no images. {checkpoint.why_no_tower}")
        try:
            check_limits(checkpoint.spec, self._name)
        except ModelError as error:
            remarks.append(str(error))
        return " ".join(remarks)

    def _preview(self, first: str) -> Checkpoint:
        if not self._is_gguf:
            return SafetensorsCheckpoint(self._name, self._snapshot)
        from baton.model.checkpoint.gguf.checkpoint import (
            GgufCheckpoint,  # the `gguf` package is slow to import
        )
        from baton.model.checkpoint.gguf.files import GgufFiles
        from baton.model.checkpoint.gguf.preview import HubPreview

        return GgufCheckpoint(GgufFiles(self._name, HubPreview(self._snapshot), first))

    def _fetch_weights(self, names: list[str]) -> None:
        if not names:
            return
        cache, files = self._repository.path.parent, {name: self._file(name) for name in names}
        lacking = sum(lacking_bytes(self._repository.blob(file), file.size) for file in files.values())
        with contextlib.suppress(OSError):
            cache.mkdir(parents=True, exist_ok=True)
            if lacking > (free := shutil.disk_usage(cache).free):
                raise ModelError(
                    f"{self._name} needs {size(lacking)} more of disk, and {cache} has {size(free)} free. "
                    "Free some with `baton rm`, or set HF_HUB_CACHE to a folder on another disk."
                )
        self._report(PullProgress(f"There is {size(lacking)} to download."))
        for name, file in files.items():
            self._fetch(name, file)

    def _file(self, name: str) -> HubFile:
        """Some mirrors list only names."""
        listed = self._files[name]
        return listed if listed.digest else self._repository.fetch_file(name, self._snapshot.commit)

    def _fetch(self, name: str, file: HubFile) -> None:
        def report(completed: int) -> None:
            self._report(PullProgress(name, file.digest, file.size, completed))

        self._repository.download_resumably(name, self._snapshot.commit, file, report)


def _is_weights(name: str) -> bool:
    return name.lower().endswith(WEIGHTS)


def _tower_fit(checkpoint: Checkpoint, quant: str, memory: int, text: int) -> str:
    if not checkpoint.tower:
        return ""
    tower = checkpoint.tower.weight_bytes(quant)
    verdict = "" if text + tower <= MEMORY_SHARE * memory else ", which does not fit"
    return f" From the first image on, its tower takes {size(tower)} more{verdict}."


def _fit(checkpoint: Checkpoint) -> str:
    memory = total_memory()
    sizes = {quant: checkpoint.weight_bytes(quant).on(native=True) for quant in ("none", *ROUNDINGS)}
    taken, here = f"Its weights take {size(sizes['none'].total)}", f"this machine's {size(memory)} of memory"
    fitting = next((quant for quant, each in sizes.items() if each.total <= MEMORY_SHARE * memory), None)
    if fitting:
        total = sizes[fitting].total
        rounded = "" if fitting == "none" else f" only with --quant {fitting}, at {size(total)}"
        return f"{taken}, so it fits in {here}{rounded}.{_tower_fit(checkpoint, fitting, memory, total)}"
    if sizes["none"].total - sizes["none"].experts <= MEMORY_SHARE * memory:
        return f"{taken}, so it does not fit in {here}. It runs slowly, with its experts read from disk."
    return (
        f"{taken}, so it does not fit in {here}, even with --quant {ROUNDINGS[-1]}. It needs more machines."
    )
