"""Ollama's store. `manifests/HOST/NAMESPACE/MODEL/TAG` lists a model's layers, each a `blobs/sha256-HEX`."""

import hashlib
import os
import re
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

from baton.model.checkpoint.folder import FolderSource
from baton.model.checkpoint.stores.entry import Folders, LocalModel, read_small
from baton.model.errors import ModelError
from baton.model.fields import parse_object

# The user's own, and those of the Linux service as Ollama's script and as distributions install it.
USUAL_STORES = (
    "~/.ollama/models",
    "/usr/share/ollama/.ollama/models",
    "/var/lib/ollama/.ollama/models",
    "/var/lib/ollama",
)
REGISTRY, LIBRARY, LATEST = "registry.ollama.ai", "library", "latest"
MEDIA_TYPE = "application/vnd.ollama.image."
SMALL_LAYERS = ("template", "system", "params", "messages", "config")
PROJECTOR = "projector"
MOST_MIB = 16  # of a manifest or a small layer

_DIGEST = re.compile(r"sha256[:-]([0-9a-fA-F]{64})")


class OllamaLayer(NamedTuple):
    kind: str
    path: Path
    size: int


class OllamaSource(FolderSource):
    """The GGUF files as `weights` and `projector`, and the small layers as `ollama/template` and so on."""

    is_ollama = True

    def __init__(self, manifest: Path) -> None:
        super().__init__(manifest)
        layers = _layers(read_small(manifest, MOST_MIB), manifest)
        self._files = {
            "weights" if kind == "model" else f"ollama/{kind}": path for kind, path, _ in _needed(layers)
        }
        if projector := _projector(layers):
            self._files[PROJECTOR] = projector

    def names(self) -> list[str]:
        return sorted(self._files)

    def file(self, name: str) -> Path | None:
        return self._files.get(name)


def ollama_stores() -> list[Path]:
    chosen = os.environ.get("OLLAMA_MODELS", "").strip().strip("\"'")
    return [Path(os.path.expanduser(each)).absolute() for each in ([chosen] if chosen else USUAL_STORES)]


def ollama_models(folders: Folders) -> Iterator[LocalModel]:
    for store in ollama_stores():
        paths = [store / "manifests"]
        for _ in ("host", "namespace", "model", "tag"):
            paths = [entry for path in paths for entry in folders.entries(path)]
        yield from map(_model, paths)


def _model(manifest: Path) -> LocalModel:
    name, *aliases = _names(*manifest.parts[-4:])
    model = LocalModel(name, "ollama", manifest, aliases=tuple(aliases))
    try:
        data = read_small(manifest, MOST_MIB)
        layers = _layers(data, manifest)
        model = replace(
            model,
            files={each.path: each.size for each in layers},
            modified=manifest.stat().st_mtime,
            digest=hashlib.sha256(data).hexdigest(),
            mmproj=_projector(layers),
        )
        _needed(layers)
    except (ModelError, OSError) as error:
        return replace(model, problem=f"Ollama's {name} cannot be served. {error}")
    return model


def _names(host: str, namespace: str, model: str, tag: str) -> list[str]:
    """All that Ollama takes for it, beginning with the one that it shows."""
    stems = [f"{host}/{namespace}/{model}"]
    if host.lower() == REGISTRY:
        stems = [model] * (namespace.lower() == LIBRARY) + [f"{namespace}/{model}", *stems]
    return [f"{stem}:{tag}" for stem in stems] + stems * (tag.lower() == LATEST)


def _layers(data: bytes, manifest: Path) -> list[OllamaLayer]:
    values = parse_object(data, manifest)
    listed, config = values.get("layers") or [], values.get("config") or {}
    damaged = f"Its manifest, {manifest}, is damaged"
    if not isinstance(listed, list) or not all(isinstance(each, dict) for each in (config, *listed)):
        raise ModelError(f"{damaged}: it has no list of layers.")
    layers = []
    for each in [config | {"mediaType": "config"}] * bool(config.get("digest")) + listed:
        kind = str(each.get("mediaType")).removeprefix(MEDIA_TYPE)
        digest, size = _DIGEST.fullmatch(str(each.get("digest"))), each.get("size")
        if not digest or type(size) is not int or size < 0:
            raise ModelError(f"{damaged}: a layer lacks a SHA-256 digest or a size.")
        blob = manifest.parents[4] / "blobs" / f"sha256-{digest[1]}"
        layers.append(OllamaLayer("template" if kind == "prompt" else kind, blob, size))  # its older name
    return layers


def _projector(layers: list[OllamaLayer]) -> Path | None:
    """Of several, Ollama takes the first. Text does not need it, so it may be missing."""
    return next((each.path for each in layers if each.kind == PROJECTOR), None)


def _needed(layers: list[OllamaLayer]) -> list[OllamaLayer]:
    """Those that decide a reply, once it is sure that they are all there and that Baton can honour them."""
    kinds = [each.kind for each in layers]
    if "adapter" in kinds:
        raise ModelError(
            "It has an ADAPTER layer, which Baton does not merge. Serve the adapter's PEFT folder, or a "
            "model with the adapter merged."
        )
    if kinds.count("model") > 1:
        raise ModelError("It has several layers of weights, and Baton reads one GGUF file.")
    if "tensor" in kinds:
        raise ModelError("It is in Ollama's format for MLX, and has no GGUF file. Pull a tag that has one.")
    if "model" not in kinds:
        raise ModelError("It has no weights on this machine, as a cloud model has none.")
    last = {each.kind: each for each in layers}  # as in Ollama
    needed = [last[kind] for kind in ("model", *SMALL_LAYERS) if kind in last]
    for kind, path, size in needed:
        if kind != "model" and size > MOST_MIB << 20:
            raise ModelError(f"Its {kind} layer is larger than the limit of {MOST_MIB} MiB.")
        if not os.path.isfile(path) or path.stat().st_size != size:
            raise ModelError(f"Its {kind} layer, {path}, is missing or not whole. Pull it again with Ollama.")
    return needed
