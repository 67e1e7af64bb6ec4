"""GGUF models on the hub, through the real client library, which is pointed at a small hub on loopback."""

from pathlib import Path

import huggingface_hub
import numpy as np
import pytest
from huggingface_hub import constants

from baton.cli.plan.models import find_model
from baton.cli.verify.command import _local_model
from baton.model.checkpoint.gguf.files import find_gguf
from baton.model.checkpoint.hub import cached_models
from baton.model.checkpoint.reader import open_checkpoint
from baton.model.errors import ModelChanged, ModelError
from baton.verify.verdicts import CannotTell
from baton.worker.reopening import open_like, versions_of
from tests.support.adapters import factors, write_adapter
from tests.support.gguf.tiny import tiny_gguf
from tests.support.gguf.writer import split_gguf
from tests.support.hub import NEWER, REVISION, digest, small_hub, use_hub
from tests.support.tiny import tiny_checkpoint

pytestmark = pytest.mark.usefixtures("empty_cache")
Q4, Q8 = "Tiny-Q4_K_M.gguf", "Tiny-Q8_0.gguf"
PARTS = [f"BF16/Tiny-BF16-0000{number}-of-00002.gguf" for number in (1, 2)]


@pytest.fixture(scope="module")
def published(tmp_path_factory):
    folder = tmp_path_factory.mktemp("published")
    tiny_gguf(folder / Q4, types="Q4_K_M", num_hidden_layers=1)
    split_gguf(tiny_gguf(folder / Q8, types="Q8_0", num_hidden_layers=1), folder / "BF16/Tiny-BF16.gguf", 2)
    files = {name: (folder / name).read_bytes() for name in (Q4, Q8, *PARTS)}
    return files | {"config.json": b"{}", "mmproj-Tiny-Q4_K_M.gguf": b"GGUF"}


@pytest.fixture(scope="module")
def server():
    with small_hub() as server:
        yield server


@pytest.fixture
def hub(server, published, tmp_path, monkeypatch):
    use_hub(monkeypatch, server, tmp_path / "hub")
    server.files, server.newer_files = dict(published), published | {Q4: published[Q8]}
    yield server
    huggingface_hub.HfFileSystem.clear_instance_cache()


def downloads(hub):
    return [path.split("/", 5)[5] for method, path in hub.requests if method == "GET" and "/resolve/" in path]


def opened(name, revision=None):
    files = find_gguf(name, revision)
    return files.commit, files.digests()


def fill(commit, files):
    """As a program that keeps no file list does."""
    stored = {f"snapshots/{commit}/{name}": data for name, data in files.items()}
    for name, data in (stored | {"refs/main": commit.encode()}).items():
        path = Path(constants.HF_HUB_CACHE, "models--owner--tiny", name)
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(data)


@pytest.mark.parametrize(
    ("name", "expected"),
    [
        ("owner/tiny:q8_0", [Q8]),
        (f"hf.co/owner/tiny:{Q8}", [Q8]),
        ("owner/tiny:BF16", PARTS),
        ("owner/tiny", ["config.json", Q4]),
    ],
)
def test_only_the_chosen_model_is_downloaded_and_then_needs_no_hub(hub, name, expected):
    first = opened(name)
    assert first == (REVISION, [digest(hub.files[each]) for each in expected if each != "config.json"])
    assert downloads(hub) == expected
    hub.requests.clear()
    assert opened(name) == first
    assert not hub.requests


def test_a_repository_with_no_config_and_one_model_needs_no_tag_and_then_no_hub(hub):
    hub.files = {"model.gguf": hub.files[Q8]}
    first = opened("owner/tiny")
    hub.go_offline()
    assert opened("owner/tiny") == first == (REVISION, [digest(hub.files["model.gguf"])])


def test_a_model_that_was_fetched_by_its_tag_is_the_default_offline(hub):
    first = opened("owner/tiny:Q4_K_M")
    hub.go_offline()
    assert opened("owner/tiny") == opened("owner/tiny:q4_k_m") == first
    with pytest.raises(ModelError, match="Cannot download"):
        opened("owner/tiny:Q8_0")


@pytest.mark.parametrize(
    ("name", "dropped", "complaint"),
    [
        ("owner/tiny", Q4, "none is Q4_K_M. Name one, as in owner/tiny:BF16. It has BF16, Q8_0."),
        ("owner/tiny:F16", None, "no GGUF model that matches F16.*BF16, Q4_K_M, Q8_0"),
        ("owner/tiny:BF16", PARTS[1], "00002-of-00002.gguf is missing"),
        (f"owner/tiny:{PARTS[1]}", None, "part 2 of 2. Name the first part"),
        ("owner/gated:Q8_0", None, "is gated"),
        ("owner/typo:Q8_0", None, "Check the spelling"),
    ],
)
def test_a_name_that_chooses_no_whole_model_downloads_none(hub, name, dropped, complaint):
    hub.files.pop(dropped, None)
    with pytest.raises(ModelError, match=complaint):
        open_checkpoint(name)
    assert set(downloads(hub)) <= {"config.json"}


def test_safetensors_outrank_gguf_unless_there_is_a_tag(hub, tmp_path):
    folder = tiny_checkpoint(tmp_path / "both", num_hidden_layers=1)
    hub.files |= {path.name: path.read_bytes() for path in folder.iterdir()}
    assert opened("owner/tiny:Q8_0")[1] == [digest(hub.files[Q8])]
    assert open_checkpoint("owner/tiny").fingerprint == open_checkpoint(folder).fingerprint


def test_a_revision_is_honoured_offline_too_and_leaves_main_alone(hub):
    newer = (NEWER, [digest(hub.newer_files[Q4])])
    assert opened("owner/tiny:Q4_K_M", "v2") == newer
    assert opened("owner/tiny:Q4_K_M") == (REVISION, [digest(hub.files[Q4])])
    with pytest.raises(ModelError, match="has no revision v9"):
        opened("owner/tiny:Q4_K_M", "v9")
    hub.go_offline()
    assert opened("owner/tiny:Q4_K_M", "v2") == opened("owner/tiny", "v2") == newer
    assert opened("owner/tiny:Q4_K_M", NEWER) == newer


def test_a_file_that_was_added_later_is_found_and_displaces_no_other(hub):
    del hub.files[Q8]
    first = opened("owner/tiny:Q4_K_M")
    hub.main = NEWER
    assert opened("owner/tiny:Q8_0")[0] == NEWER
    assert opened("owner/tiny:Q4_K_M") == opened("owner/tiny") == first
    huggingface_hub.hf_hub_download("owner/tiny", Q4)
    assert opened("owner/tiny:Q4_K_M") == (NEWER, [digest(hub.newer_files[Q4])])


def test_a_service_follows_its_leaders_commit(hub):
    leader = versions_of(open_checkpoint("owner/tiny:Q4_K_M", "v2"), "v2")
    assert open_checkpoint("owner/tiny:Q4_K_M").commit == REVISION
    assert open_like("owner/tiny:Q4_K_M", None, leader).commit == NEWER


def test_a_cache_that_another_program_filled_works_offline(hub):
    fill(REVISION, {name: hub.files[name] for name in PARTS})
    fill(NEWER, {Q4: hub.newer_files[Q4]})
    hub.go_offline()
    assert opened("owner/tiny") == (NEWER, [digest(hub.newer_files[Q4])])
    assert opened("owner/tiny:BF16") == (REVISION, [digest(hub.files[name]) for name in PARTS])


def test_a_cached_file_that_is_not_the_hubs_is_refused(hub):
    fill(REVISION, {Q4: hub.files[Q8]})
    with pytest.raises(ModelError, match="is not the file that the hub has"):
        opened("owner/tiny:Q4_K_M")


def test_a_cached_file_that_changes_is_not_read(hub):
    files = find_gguf("owner/tiny:Q4_K_M")
    fill(REVISION, {Q4: hub.files[Q4][:-1] + b"\x55"})
    with pytest.raises(ModelChanged):
        files.tensor("token_embd.weight").read()


def test_the_planner_downloads_nothing_and_suggests_cached_models(hub):
    remote = find_model("owner/tiny:Q8_0")
    assert not downloads(hub)
    opened("owner/tiny:Q8_0")
    assert cached_models() == ["owner/tiny", "owner/tiny:Q8_0"]
    hub.go_offline()
    assert find_model("owner/tiny:Q8_0") == remote
    with pytest.raises(ModelError, match=r"Did you mean .*owner/tiny:Q8_0"):
        find_model("owner/tinny:Q8_0")


def test_the_planner_reads_a_split_set_and_its_rope_divisors_in_place(hub, tmp_path):
    def scale_rope(tensors):
        tensors["rope_freqs.weight"] = np.arange(1, 9, dtype=np.float32)

    whole = tiny_gguf(tmp_path / "whole", edit=scale_rope, num_hidden_layers=1)
    folder = split_gguf(whole, tmp_path / "F32/m.gguf", 2).parent
    hub.files = {f"F32/{path.name}": path.read_bytes() for path in folder.iterdir()}
    assert find_model("owner/tiny").spec == open_checkpoint(whole).spec
    assert not downloads(hub)


def test_an_adapter_outranks_its_gguf_copy_and_is_planned_as_its_base(hub, tmp_path):
    base = tiny_checkpoint(tmp_path / "base", num_hidden_layers=1)
    folder = write_adapter(tmp_path / "lora", base, factors("model.layers.0.mlp.up_proj", (160, 64))[0])
    hub.files = {path.name: path.read_bytes() for path in folder.iterdir()} | {"lora.gguf": b"GGUF"}
    assert find_model("owner/tiny").spec == open_checkpoint(base).spec
    assert "lora.gguf" not in downloads(hub)


def test_a_model_that_a_receipt_names_is_opened_only_if_it_is_cached(hub):
    opened("owner/tiny:Q8_0")
    hub.requests.clear()
    assert _local_model("owner/tiny:Q8_0", None) == "owner/tiny:Q8_0"
    for name in ("owner/tiny:Q4_K_M", "owner/tiny"):
        with pytest.raises(CannotTell, match="is not on this machine"):
            _local_model(name, None)
    assert not hub.requests
