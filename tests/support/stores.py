"""Stores laid out as Ollama's, LM Studio's and the hub's cache are, for tests to fill."""

import hashlib
import json
import os
import shutil
from pathlib import Path

from huggingface_hub import constants

MEDIA_TYPE = "application/vnd.ollama.image."
CONFIG = {"model_format": "gguf", "architecture": "amd64", "os": "linux"}


def store_variables(folder):
    """The environment of a process whose only stores are under `folder`."""
    names = {"OLLAMA_MODELS": "ollama", "LMSTUDIO_MODELS": "lmstudio", "HF_HUB_CACHE": "hub"}
    return {variable: str(Path(folder, name)) for variable, name in names.items()}


def use_stores(monkeypatch, folder):
    """Gives this process and its children `folder/ollama`, `folder/lmstudio` and `folder/hub` as stores."""
    for variable, value in store_variables(folder).items():
        monkeypatch.setenv(variable, value)
    monkeypatch.setattr(constants, "HF_HUB_CACHE", os.environ["HF_HUB_CACHE"])


def ollama_model(store, name, weights=None, config=None, **layers):
    """Adds a model as `ollama create` would, and returns its manifest's path.

    `weights` is a GGUF file or bytes. Other layers, such as `system="Be brief."` or `params={"top_k": 1}`,
    are text, bytes or JSON. `config` adds keys, such as `renderer`.
    """
    place, _, tag = name.rpartition(":") if ":" in name.rpartition("/")[2] else (name, "", "latest")
    parts = place.split("/")
    manifest = Path(store, "manifests", *["registry.ollama.ai", "library"][: 3 - len(parts)], *parts, tag)
    layers = ({} if weights is None else {"model": weights}) | layers
    document = {
        "schemaVersion": 2,
        "mediaType": "application/vnd.docker.distribution.manifest.v2+json",
        "config": _blob(store, "application/vnd.docker.container.image.v1+json", CONFIG | (config or {})),
        "layers": [_blob(store, MEDIA_TYPE + kind, content) for kind, content in layers.items()],
    }
    manifest.parent.mkdir(parents=True, exist_ok=True)
    manifest.write_text(json.dumps(document))
    return manifest


def _blob(store, media_type, content):
    if isinstance(content, Path):
        content = content.read_bytes()
    elif not isinstance(content, bytes):
        content = (content if isinstance(content, str) else json.dumps(content)).encode()
    digest = hashlib.sha256(content).hexdigest()
    path = Path(store, "blobs", f"sha256-{digest}")
    path.parent.mkdir(parents=True, exist_ok=True)
    if not path.exists():
        path.write_bytes(content)
    return {"mediaType": media_type, "digest": f"sha256:{digest}", "size": len(content)}


def lm_studio_model(store, name, weights):
    """Copies a GGUF file to `PUBLISHER/MODEL/FILE.gguf`, and returns its path."""
    path = Path(store, name)
    path.parent.mkdir(parents=True, exist_ok=True)
    return shutil.copyfile(weights, path)


def hub_model(cache, name, folder, commit="c" * 40, revision="main"):
    """Caches a folder's files as `hf download` would, and returns the snapshot."""
    entry = Path(cache, f"models--{name.replace('/', '--')}")
    snapshot, tree = entry / "snapshots" / commit, {}
    for file in filter(Path.is_file, sorted(folder.rglob("*"))):
        data, link = file.read_bytes(), snapshot / file.relative_to(folder)
        blob = entry / "blobs" / hashlib.sha256(data).hexdigest()
        _write(blob, data)
        link.parent.mkdir(parents=True, exist_ok=True)
        link.symlink_to(os.path.relpath(blob, link.parent))
        tree[file.relative_to(folder).as_posix()] = {
            "size": len(data),
            "blob_id": "0",
            "lfs_sha256": blob.name,
        }
    _write(entry / "trees" / f"{commit}.json", json.dumps({"format_version": 1, "files": tree}).encode())
    if revision:
        _write(entry / "refs" / revision, commit.encode())
    return snapshot


def _write(path, data):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(data)


def state_of(folder):
    """Every file's bytes, and every file's and folder's times of change."""
    return {
        path: (path.is_file() and path.read_bytes(), path.lstat().st_mtime_ns, path.lstat().st_ctime_ns)
        for path in (folder, *folder.rglob("*"))
    }
