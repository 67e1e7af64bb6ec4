import pytest

from tests.support.gguf.tiny import tiny_gguf
from tests.support.hub import published, small_hub, use_hub
from tests.support.stores import use_stores
from tests.support.tiny import tiny_checkpoint


@pytest.fixture(scope="package")
def weights(tmp_path_factory):
    return tiny_gguf(tmp_path_factory.mktemp("gguf") / "Tiny-Q8_0.gguf", types="Q8_0", num_hidden_layers=1)


@pytest.fixture(scope="package")
def folder(tmp_path_factory):
    return tiny_checkpoint(tmp_path_factory.mktemp("folder"), shards=2, num_hidden_layers=2)


@pytest.fixture(scope="package")
def server():
    with small_hub() as server:
        yield server


@pytest.fixture(autouse=True)
def hub(server, folder, tmp_path, monkeypatch, empty_cache):
    """Empty stores under `tmp_path`, and a hub on which every repository is `folder`."""
    use_stores(monkeypatch, tmp_path)
    use_hub(monkeypatch, server, tmp_path / "hub")
    server.files, server.newer_files = published(folder), published(folder)
    return server
