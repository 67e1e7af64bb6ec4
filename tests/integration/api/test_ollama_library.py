"""A model's life through Ollama's Python client: pulled from a small hub, loaded, unloaded and deleted."""

from datetime import UTC, datetime, timedelta
from pathlib import Path

import ollama
import pytest

from tests.support.embedders import tiny_embedder
from tests.support.gguf.tiny import tiny_gguf
from tests.support.hub import small_hub
from tests.support.servers import serve
from tests.support.stores import ollama_model, state_of, store_variables

PULLED, THEIRS = "owner/embedder", "theirs:1b"


def test_a_model_is_pulled_loaded_unloaded_and_deleted(tmp_path):
    gguf = tiny_gguf(tmp_path / "tiny.gguf")
    ollama_model(tmp_path / "ollama", THEIRS, gguf, system="Be brief.", params={"top_k": 3})
    theirs = state_of(tmp_path / "ollama")
    with small_hub() as hub:
        folder = tiny_embedder(tmp_path / "embedder")
        files = filter(Path.is_file, folder.rglob("*"))
        hub.files = {file.relative_to(folder).as_posix(): file.read_bytes() for file in files}
        env = store_variables(tmp_path) | {"HF_ENDPOINT": f"http://127.0.0.1:{hub.server_port}"}
        with serve("--on-demand", "--allow-pull", "--bus", "memory", env=env) as server:
            client = ollama.Client(server.url)

            def names(listing):
                return [each.model for each in listing().models]

            shown = client.show(THEIRS)
            assert shown.details.format == "gguf"
            assert ["top_k", "3"] in [line.split() for line in shown.parameters.splitlines()]
            with pytest.raises(ollama.ResponseError, match=r"not found.*404"):
                client.embed(PULLED, "a")
            assert (names(client.list), names(client.ps), hub.requests) == ([THEIRS], [], [])

            progress = list(client.pull(f"hf.co/{PULLED}:latest", stream=True))
            size = len(hub.files["model.safetensors"])
            assert (size, size) in [(each.completed, each.total) for each in progress]
            assert (progress[-1].status, names(client.list)) == ("success", [PULLED, THEIRS])

            first = client.embed(PULLED, "a", keep_alive="1h")
            assert first.total_duration > first.load_duration > 10**6
            assert client.pull(PULLED).status == "success"  # which changes nothing, and so unloads nothing
            [running] = client.ps().models
            assert abs(running.expires_at - datetime.now(UTC) - timedelta(hours=1)) < timedelta(minutes=2)
            assert client.chat(PULLED, keep_alive=0).done_reason == "unload"
            assert names(client.ps) == []
            assert client.generate(THEIRS, keep_alive=-1).done_reason == "load"
            assert [(each.model, each.expires_at.year > 2200) for each in client.ps().models] == [
                (THEIRS, True)
            ]
            assert client.embed(PULLED, "a").embeddings == first.embeddings

            assert client.delete(PULLED).status == "success"
            assert names(client.ps) == [THEIRS]
            with pytest.raises(ollama.ResponseError, match=r"`ollama rm theirs:1b`.*409"):
                client.delete(THEIRS)
            assert names(client.list) == [THEIRS]
    assert not list((tmp_path / "hub").rglob("*.safetensors"))
    assert state_of(tmp_path / "ollama") == theirs
