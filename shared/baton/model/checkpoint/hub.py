"""A hub model's files. All come from one commit, and a cached model needs no network.

`huggingface_hub` downloads, locks and looks up the files. Its API client is slow to import, so it is named
only as `huggingface_hub.NAME`, which loads it at the first question to the hub.
"""

import contextlib
import os
import re
from collections.abc import Callable, Iterable, Iterator
from functools import cached_property
from pathlib import Path
from typing import IO, NamedTuple

import huggingface_hub
import structlog
from huggingface_hub import constants, errors, hf_hub_download, scan_cache_dir, try_to_load_from_cache

from baton.host.cache import recall, remember, remembered
from baton.model.checkpoint.downloads.failures import NoSuchHubFile, explained
from baton.model.checkpoint.downloads.ledger import recorded
from baton.model.checkpoint.downloads.needed import TELLING_FILES, lacks_by_kind, needed_files
from baton.model.checkpoint.downloads.progress import progress_class
from baton.model.checkpoint.downloads.transfer import transfer
from baton.model.checkpoint.file_names import ADAPTER_CONFIG, TEMPLATE
from baton.model.checkpoint.folder import FolderSource
from baton.model.checkpoint.pinned import PinnedFile
from baton.model.config.pooling_files import MODULES
from baton.model.errors import ModelError
from baton.model.fields import read_object
from baton.model.gguf.names import choose, gguf_names, is_gguf_model, models_among, part_names, tags_of
from baton.model.tokenizer.declared import CONFIG
from baton.model.tokenizer.ranks import RANKS
from baton.model.tokenizer.tekken import TEKKEN
from baton.model.tokenizer.word_pieces import WORD_PIECES

COMMIT = re.compile(r"[0-9a-f]{40}")
SHA256 = re.compile(r"[0-9a-f]{64}")
HUB_TIMEOUT_S = 10


class HubFile(NamedTuple):
    digest: str  # its SHA-256, except of a small file
    size: int


def cached_models() -> list[str]:
    """With a tag for each GGUF model. This walks the whole cache, so an ordinary start does not call it."""
    names: set[str] = set()
    with contextlib.suppress(errors.CacheNotFound, OSError, ValueError):
        for each in scan_cache_dir(constants.HF_HUB_CACHE).repos:
            if each.repo_type == "model":
                files = [name for held in each.revisions for name in _gguf_under(held.snapshot_path)]
                names |= {each.repo_id, *(f"{each.repo_id}:{tag}" for tag in tags_of(models_among(files)))}
    return sorted(names)


def cached_commit(model: str, revision: str) -> str | None:
    """The commit that the cache has for a revision, if it has the model's or the adapter's config there."""
    with contextlib.suppress(OSError, ValueError):
        if commit := _named_commit(model, revision):
            for name in ("config.json", ADAPTER_CONFIG):
                if isinstance(try_to_load_from_cache(model, name, revision=commit), str):
                    return commit
    return None


def _named_commit(model: str, revision: str) -> str | None:
    with contextlib.suppress(OSError, ValueError):
        commit = revision if COMMIT.fullmatch(revision) else _read_ref(_entry(model) / "refs" / revision)
        return commit if COMMIT.fullmatch(commit) else None
    return None


def _gguf_under(snapshot: Path) -> list[str]:
    return gguf_names(path.relative_to(snapshot).as_posix() for path in snapshot.rglob("*"))


def _entry(model: str) -> Path:
    return Path(constants.HF_HUB_CACHE, f"models--{model.replace('/', '--')}")


def _read_ref(path: Path) -> str:
    """People who copy a cache to a machine with no network write refs by hand, with a line ending."""
    return path.read_text().strip()


class HubSnapshot:
    """One commit of a hub repository. A file that is not cached is downloaded, or known not to exist."""

    is_ollama = False

    def __init__(self, repository: "HubRepository", commit: str) -> None:
        self.commit = commit
        self._repository = repository
        self.path = repository.path / "snapshots" / commit
        self.offline = repository.offline
        self._folder = FolderSource(self.path)
        self._key = f"{repository.name}@{commit}"

    def names(self) -> list[str]:
        """The model's files, downloaded or not."""
        return sorted(self._folder.names() if self._listing is None else self._listing)

    def model_names(self) -> list[str]:
        return self._cached_names() if self._listing is None else self.names()

    def has(self, name: str) -> bool:
        """Downloaded or not."""
        return self._folder.has(name) or name in (self._listing or ())

    def is_downloaded(self, name: str) -> bool:
        return self._folder.has(name)

    def open_remote(self, name: str) -> contextlib.AbstractContextManager[IO[bytes]]:
        """The file on the hub, of which only what is read is fetched."""
        return self._repository.open_remote(name, self.commit)

    def file(self, name: str) -> Path | None:
        if path := self._folder.file(name):
            return path
        if self._listing is not None:
            return self._repository.download(name, self.commit) if name in self._listing else None
        if name in TELLING_FILES and not self._may_lack(name):
            raise ModelError(
                f"The cached copy of {self._repository.name} has no {name}, and the hub cannot be reached to "
                f"say whether the model has one. Start once with the network, or, if it has none, create the "
                f"empty file {self._repository.path / '.no_exist' / self.commit / name}."
            )
        return None

    def pinned(self, name: str) -> PinnedFile | None:
        file = self._folder.pinned(name) if self.file(name) else None
        if file and file.digest != self.digest(name):
            raise ModelError(
                f"{file.path} is not the file that the hub has: its SHA-256 differs. "
                f"Delete {file.path.resolve()}, and it is downloaded again."
            )
        return file

    def digest(self, name: str) -> str | None:
        if self._listing and (digest := self._listing.get(name)):
            return digest
        return self._folder.digest(name) if self.file(name) else None

    def remote_tensors(self, shard: str) -> list[str] | None:
        """The names in a shard that is not downloaded, from its header alone. None for any other."""
        if self._folder.file(shard) or shard not in (self._listing or ()):
            return None
        key = f"{self._key}/{shard}"
        return list(remembered("listings", key, lambda: self._repository.fetch_header(shard, self.commit)))

    def known_names(self) -> list[str]:
        """Its files, as far as they are known with no network."""
        return sorted(self._cached_listing() or self._cached_names())

    def needed(self) -> list[str]:
        """The files that Baton reads, as far as those that are downloaded tell. The weights come last."""
        listing = self._cached_listing()
        names = listing or self._cached_names()
        if self._repository.tag or is_gguf_model(names):
            return part_names(choose(names, self._repository.tag, self._repository.name))
        return needed_files(self._folder, listing, self._may_lack)

    def is_whole(self) -> bool:
        """Whether it can be served with no network."""
        with contextlib.suppress(ModelError):
            return all(map(self._folder.has, self.needed()))
        return False

    def _cached_names(self) -> list[str]:
        path = self._folder.path
        return sorted({*self._folder.names(), *_gguf_under(path)}) if os.path.isdir(path) else []

    def _may_lack(self, name: str) -> bool:
        """With no file list. Most models lack two files, and a download of a whole model marks neither."""
        found = try_to_load_from_cache(self._repository.name, name, revision=self.commit)
        if found is huggingface_hub._CACHED_NO_EXIST:
            return True
        if name in ("tokenizer.json", CONFIG, "special_tokens_map.json") and self._has_only_tekken():
            return True
        if name == "special_tokens_map.json":  # of which tokenizer_config.json is the later form
            with contextlib.suppress(ModelError):
                ending = "sep_token" if lacks_by_kind(self._folder, "generation_config.json") else "eos_token"
                return bool({"eos_token", ending} & read_object(self._folder.path / CONFIG).keys())
        if name in ("generation_config.json", MODULES):
            return lacks_by_kind(self._folder, name)
        if name == "tokenizer.json":
            return self._folder.has(RANKS) or self._folder.has(WORD_PIECES)
        return name == TEMPLATE  # the template is then in that file too, or chats are refused

    def _has_only_tekken(self) -> bool:
        return bool(self._folder.file(TEKKEN)) and not self._folder.file("tokenizer.json")

    def _cached_listing(self) -> dict[str, str] | None:
        """The one that `hf download` leaves, whose digests the library does not give, or else Baton's own."""
        with contextlib.suppress(ModelError, KeyError, TypeError, AttributeError):
            tree = read_object(self._repository.path / "trees" / f"{self.commit}.json")
            if tree["format_version"] == 1:
                return {name: entry.get("lfs_sha256") or "" for name, entry in tree["files"].items()}
        return recall("listings", self._key)

    @cached_property
    def _listing(self) -> dict[str, str] | None:
        """Each file's SHA-256, or "" where the hub keeps none. None offline, in another program's cache."""
        try:
            return self._cached_listing() or remembered(
                "listings", self._key, lambda: self._repository.fetch_listing(self.commit)[1]
            )
        except ModelError:
            if not any(self._folder.path.glob("*.safetensors")) and not _gguf_under(self._folder.path):
                raise
            return None


class HubRepository:
    """A hub model's entry in the cache, and the calls that fill it. A tag chooses one of its GGUF models."""

    def __init__(self, name: str, tag: str | None = None, *, offline: bool = False) -> None:
        """Whatever would ask the hub raises `ModelError` in one that is `offline`."""
        self.name, self.tag, self.offline = name, tag, offline
        self.path = _entry(name)

    def revisions(self) -> dict[str, list[str]]:
        """The branches and tags that name each commit here."""
        used = recall("commits", str(self.path)) or {}
        named = {key.partition(":")[0]: commit for key, commit in used.items()}
        for ref in filter(os.path.isfile, (self.path / "refs").rglob("*")):
            with contextlib.suppress(OSError, ValueError):
                named[ref.relative_to(self.path / "refs").as_posix()] = _read_ref(ref)
        return {commit: sorted(key for key in named if named[key] == commit) for commit in named.values()}

    def snapshot(self, revision: str | None) -> HubSnapshot:
        """At the commit that the cache has for a revision, or the hub's where it has none."""
        if revision and COMMIT.fullmatch(revision):
            return HubSnapshot(self, revision)
        if self.tag:
            return HubSnapshot(self, self._tagged_commit(revision or "main"))
        if revision is None:
            return HubSnapshot(self, self._main_commit())
        commit = cached_commit(self.name, revision) or self.whole_commit(revision)
        return HubSnapshot(self, commit or self._hub_commit(revision))

    def whole_commit(self, revision: str) -> str | None:
        """One that needs no download: what the revision names in the cache, or else what it named before.

        A program that fetches one other file moves the name, and that must not displace a whole model.
        """
        used = recall("commits", str(self.path)) or {}
        return self._first_whole(
            [_named_commit(self.name, revision), used.get(self._use(revision)), *self.past_commits(revision)]
        )

    def past_commits(self, revision: str) -> list[str]:
        """Those that Baton has known a branch or a tag to name."""
        used = recall("commits", str(self.path)) or {}
        return [commit for key, commit in used.items() if key.partition(":")[0] == revision]

    def _main_commit(self) -> str:
        commit = self.whole_commit("main")
        if commit is None and _named_commit(self.name, "main") and (older := self._offline_commit()):
            return older
        return self._remember("main", commit or cached_commit(self.name, "main") or self._hub_commit("main"))

    def _tagged_commit(self, revision: str) -> str:
        """Repositories gain files one by one, so a model that is not here is sought at the hub's commit."""
        commit = self.whole_commit(revision)
        if commit is None and revision == "main" and (older := self._offline_commit()):
            return older
        if commit is None:
            commit, listing = self.fetch_listing(revision)
            remember("listings", f"{self.name}@{commit}", listing)
        return self._remember(revision, commit)

    def _offline_commit(self) -> str | None:
        """An older whole one, if the hub cannot be reached. Not remembered: it may never have been main."""
        if older := self._first_whole(self._unnamed_commits()):
            try:
                self.fetch_listing("main")
            except ModelError as error:
                structlog.get_logger().warning(
                    "the cached main is not whole, so an older snapshot is used; --revision chooses one",
                    model=self.name,
                    commit=older,
                    reason=str(error),
                )
                return older
        return None

    def _use(self, revision: str) -> str:
        return f"{revision}:{self.tag.casefold()}" if self.tag else revision

    def _remember(self, revision: str, commit: str) -> str:
        used = recall("commits", str(self.path)) or {}
        if used.get(self._use(revision)) != commit:
            remember("commits", str(self.path), used | {self._use(revision): commit})
        return commit

    def _first_whole(self, commits: Iterable[str | None]) -> str | None:
        return next((each for each in commits if each and HubSnapshot(self, each).is_whole()), None)

    def _unnamed_commits(self) -> list[str]:
        """The cached ones that no branch or tag names, latest first."""
        with contextlib.suppress(OSError, ValueError):
            named = {_read_ref(ref) for ref in (self.path / "refs").rglob("*") if ref.is_file()}
            paths = sorted((self.path / "snapshots").iterdir(), key=os.path.getmtime, reverse=True)
            return [path.name for path in paths if COMMIT.fullmatch(path.name) and path.name not in named]
        return []

    def _hub_commit(self, revision: str) -> str:
        try:
            return self.download("config.json", revision).parent.name
        except NoSuchHubFile:
            # The listing will let the caller say what the repository holds instead.
            return self.fetch_listing(revision)[0]

    def fetch_listing(self, revision: str) -> tuple[str, dict[str, str]]:
        """The commit and its listing."""
        commit, files = self.fetch_files(revision)
        return commit, {name: file.digest for name, file in files.items()}

    def fetch_files(self, revision: str) -> tuple[str, dict[str, HubFile]]:
        with self._explained("the file list", revision):
            info = huggingface_hub.model_info(
                self.name, revision=revision, files_metadata=True, timeout=HUB_TIMEOUT_S
            )
        files = {
            file.rfilename: HubFile(file.lfs.sha256, file.lfs.size)
            if file.lfs
            else HubFile("", file.size or 0)
            for file in info.siblings or ()
        }
        return info.sha or revision, files

    def fetch_file(self, name: str, commit: str) -> HubFile:
        with self._explained(name, commit):
            url = huggingface_hub.hf_hub_url(self.name, name, revision=commit)
            found = huggingface_hub.get_hf_file_metadata(url, timeout=HUB_TIMEOUT_S)
        return HubFile(found.etag or "", found.size or 0)

    def fetch_header(self, shard: str, revision: str) -> dict[str, str]:
        """Each tensor's dtype."""
        with self._explained(f"the header of {shard}", revision):
            header = huggingface_hub.parse_safetensors_file_metadata(self.name, shard, revision=revision)
        return {name: tensor.dtype for name, tensor in header.tensors.items()}

    @contextlib.contextmanager
    def open_remote(self, name: str, revision: str) -> Iterator[IO[bytes]]:
        with (
            self._explained(f"the header of {name}", revision),
            huggingface_hub.HfFileSystem().open(f"{self.name}/{name}", revision=revision) as file,
        ):
            yield file

    def download(self, name: str, revision: str) -> Path:
        def fetch() -> Path:
            return Path(hf_hub_download(self.name, name, revision=revision, tqdm_class=progress))

        progress = progress_class(self.name)
        with self._explained(name, revision):
            return recorded(self.path, name, fetch)

    def blob(self, file: HubFile) -> Path | None:
        """Where a large file's bytes belong."""
        return self.path / "blobs" / file.digest if SHA256.fullmatch(file.digest) and file.size else None

    def download_resumably(
        self, name: str, commit: str, file: HubFile, report: Callable[[int], object]
    ) -> None:
        """`report` gets the bytes so far."""
        if blob := self.blob(file):
            url = huggingface_hub.hf_hub_url(self.name, name, revision=commit)
            transfer(url, blob, file.size, report, lambda: self._explained(name, commit))
        self.download(name, commit)  # which then only links to the blob

    def adopt(self, revision: str, commit: str) -> None:
        """Makes a branch or a tag mean this commit. A model that only the former one has still opens."""
        if COMMIT.fullmatch(revision):
            return
        if (former := _named_commit(self.name, revision)) != commit:
            if former:
                HubRepository(self.name, former)._remember(revision, former)
            with self._explained(f"the name {revision}", revision):
                (self.path / "refs" / revision).parent.mkdir(parents=True, exist_ok=True)
                (self.path / "refs" / revision).write_text(commit)
        self._remember(revision, commit)

    def _explained(self, what: str, revision: str) -> contextlib.AbstractContextManager[None]:
        if self.offline:
            raise ModelError(f"The cached {self.name} lacks {what}. Run `baton pull {self.name}`.")
        return explained(self.name, what, revision)
