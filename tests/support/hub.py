"""A small hub on loopback, for the real client library. Every repository on it has the same two commits."""

import contextlib
import hashlib
import json
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import huggingface_hub
import pytest
from huggingface_hub import constants, hf_api

from baton.library.pull import pull_model

REVISION, NEWER = "ab" * 20, "cd" * 20
REFUSALS = {"gated": (403, "GatedRepo"), "typo": (404, "RepoNotFound")}


class Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        hub, path = self.server, self.path.partition("?")[0]
        hub.requests.append(("RANGE" if self.headers["Range"] else self.command, path))
        _, _, _, _, revision, name = (*path.split("/", 5), "")[:6]
        for word, (status, code) in REFUSALS.items():
            if word in path:
                return self.reply(status, b"", {"X-Error-Code": code})
        if path.startswith("/api/"):
            revision, _, folder = path.split("/", 6)[-1].partition("/")
        commit = {"main": hub.main, "v2": NEWER}.get(revision, revision)
        if commit not in (REVISION, NEWER):
            return self.reply(404, b"", {"X-Error-Code": "RevisionNotFound"})
        stored = hub.files if commit == REVISION else hub.newer_files
        if "/tree/" in path:
            names = [name for name in stored if name.rpartition("/")[0] == folder]
            tree = [{"type": "file", "path": name, "size": len(stored[name]), "oid": "0"} for name in names]
            return self.reply(200, json.dumps(tree).encode(), {})
        if path.startswith("/api/"):
            files = [
                {"rfilename": name, "lfs": {"size": len(data), "sha256": digest(data), "pointerSize": 130}}
                for name, data in stored.items()
            ]
            return self.reply(200, json.dumps({"id": "a/b", "sha": commit, "siblings": files}).encode(), {})
        if name not in stored:
            return self.reply(404, b"", {"X-Error-Code": "EntryNotFound", "X-Repo-Commit": commit})
        if (part := self.headers["Range"]) and hub.takes_ranges:
            first, last = map(int, part.removeprefix("bytes=").split("-"))
            return self.reply(206, stored[name][first : last + 1], {})
        return self.reply(200, stored[name], {"ETag": digest(stored[name]), "X-Repo-Commit": commit})

    do_HEAD = do_GET

    def reply(self, status, body, headers):
        self.send_response(status)
        for name, value in (headers | {"Content-Length": len(body)}).items():
            self.send_header(name, value)
        self.end_headers()
        if self.command == "GET":
            sent = body[: self.server.most_bytes] if status == 206 else body
            self.server.sent += len(sent)
            with contextlib.suppress(ConnectionError):  # the client may have had enough
                self.wfile.write(sent)

    def log_message(self, *_):
        pass


def digest(data):
    return hashlib.sha256(data).hexdigest()


def use_hub(monkeypatch, server, cache):
    """Points this process's client at a `small_hub`, which starts afresh but for its files."""
    address = f"http://127.0.0.1:{server.server_port}"
    settings = {
        "ENDPOINT": address,
        "HUGGINGFACE_CO_URL_TEMPLATE": address + "/{repo_id}/resolve/{revision}/{filename}",
        "HF_HUB_CACHE": str(cache),
        "HF_HUB_OFFLINE": False,
        "HF_HUB_DISABLE_IMPLICIT_TOKEN": True,
        "HF_HUB_DISABLE_TELEMETRY": True,
    }
    for name, value in settings.items():
        monkeypatch.setattr(constants, name, value)
    monkeypatch.setattr(hf_api.api, "endpoint", address)
    huggingface_hub.HfFileSystem.clear_instance_cache()
    server.main, server.requests = REVISION, []
    server.takes_ranges, server.most_bytes, server.sent = True, None, 0
    server.go_offline = lambda: monkeypatch.setattr(constants, "HF_HUB_OFFLINE", True)


def published(folder):
    """A folder's files, as a `small_hub` takes them."""
    files = filter(Path.is_file, sorted(folder.rglob("*")))
    return {file.relative_to(folder).as_posix(): file.read_bytes() for file in files}


def break_off(hub, name="o/m"):
    """Stops a pull in its first file of weights, and returns the bytes that came."""
    came = []

    def stop(progress):
        if progress.total:
            hub.most_bytes = 1000
        if progress.completed:
            came.append(progress.completed)
            raise KeyError("stop")

    with pytest.raises(KeyError, match="stop"):
        pull_model(name, progress=stop)
    hub.most_bytes, hub.sent = None, 0
    return came[0]


@contextlib.contextmanager
def small_hub():
    """Fill its `files` and `newer_files`, which are those of the two commits. The tag v2 names the newer."""
    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        server.files, server.newer_files, server.main, server.requests = {}, {}, REVISION, []
        server.takes_ranges, server.most_bytes, server.sent = (
            True,
            None,
            0,
        )  # a range breaks off after so many
        threading.Thread(target=server.serve_forever, args=(0.01,)).start()
        try:
            yield server
        finally:
            server.shutdown()
