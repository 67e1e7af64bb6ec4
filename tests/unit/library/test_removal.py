"""`baton list` and `baton rm`: what takes room, and whose it is to delete."""

import gc
import json
import os
import shutil

import numpy as np
import pytest
from huggingface_hub import hf_hub_download, scan_cache_dir

from baton.backends.native.store import PackedStore
from baton.host.cache import cache_folder
from baton.library.pull import pull_model
from baton.library.usage import in_use, note_use
from baton.model.checkpoint.downloads.ledger import own
from baton.model.checkpoint.reader import open_checkpoint
from tests.support.commands import command
from tests.support.hub import NEWER, break_off, published
from tests.support.stores import hub_model, lm_studio_model, ollama_model, state_of

PACKED = 5000 + 2 * 28  # a part, with its seal and the seal's copy


def pack(name):
    """As a server does, which leaves nothing but the digests and the part. Returns the part's mapping."""
    checkpoint = open_checkpoint(name)
    checkpoint.find_tensors()
    return PackedStore(checkpoint.fingerprint).fetch("layer-0.int4", 5000, lambda: [np.ones(5000, np.uint8)])


@pytest.fixture
def listed():
    return lambda: {row["name"]: row for row in json.loads(command("list", "--output", "json")[1])}


def files_under(folder):
    return {path for path in folder.rglob("*") if not path.is_dir() and ".locks" not in path.parts}


def test_the_list_has_each_models_precision_size_and_last_use(tmp_path, folder, weights, listed, hub):
    assert listed() == {}
    hub_model(tmp_path / "hub", "o/m", folder)
    ollama_model(tmp_path / "ollama", "tiny", weights)
    ollama_model(tmp_path / "ollama", "cloud")
    ollama_model(tmp_path / "ollama", "junk", b"not a model")
    shutil.copytree(folder, tmp_path / "lmstudio/mlx/Tiny-MLX")
    pack("o/m")
    note_use("o/m")
    rows = listed()
    model, tiny = rows["o/m"], rows["tiny:latest"]
    assert model["bytes"] == sum(map(len, published(folder).values())) + PACKED
    assert (model["precision"], model["packed"], bool(model["last_use"])) == ("BF16", ["int4"], True)
    assert (tiny["precision"], tiny["packed_bytes"], tiny["last_use"]) == ("Q8_0", 0, None)
    assert {name for name in rows if rows[name]["refusal"]} == {"cloud:latest", "junk:latest", "mlx/Tiny-MLX"}
    table = command("list")[1]
    assert "5.1 KB (int4)" in table
    assert "cloud:latest *" in table
    assert "as a cloud model has none" in table
    assert hub.requests == []


def test_listing_hashes_no_model(tmp_path, weights, folder, listed, monkeypatch):
    hub_model(tmp_path / "hub", "o/gguf", weights.parent)
    ollama_model(tmp_path / "ollama", "tiny", weights)
    pack(folder)
    monkeypatch.delattr("hashlib.file_digest")
    assert [row["precision"] for row in listed().values()] == ["Q8_0", "Q8_0", None]


@pytest.mark.parametrize("download", [pull_model, lambda name: open_checkpoint(name).text_digest])
def test_what_baton_downloaded_goes_with_its_packed_copies(tmp_path, listed, download):
    download("o/m")
    pack("o/m")
    assert listed()["o/m"]["packed_bytes"] == PACKED
    status, said = command("rm", "o/m")
    assert (status, "Removed o/m" in said, "kept" in said) == (0, True, False)
    assert (listed(), list((tmp_path / "hub").glob("models--*")), os.listdir(cache_folder("packed"))) == (
        {},
        [],
        [],
    )
    assert "There is no model 'o/m'" in command("rm", "o/m")[1]


def test_other_programs_files_and_the_users_own_stay_and_their_packed_copies_go(tmp_path, folder, weights):
    stores = [
        ("tiny", "`ollama rm tiny:latest`", lambda: ollama_model(tmp_path / "ollama", "tiny", weights)),
        (
            "a/b:Q8_0",
            "LM Studio's",
            lambda: lm_studio_model(tmp_path / "lmstudio", "a/b/b-Q8_0.gguf", weights),
        ),
        ("o/m", "`hf cache rm model/o/m`", lambda: hub_model(tmp_path / "hub", "o/m", folder)),
        (tmp_path / "mine", "your own", lambda: shutil.copytree(folder, tmp_path / "mine")),
    ]
    for name, reason, make in stores:
        root = tmp_path / make().relative_to(tmp_path).parts[0]
        before = state_of(root)
        pack(name)
        status, said = command("rm", name)
        assert (status, "Freed 5.1 KB" in said, reason in said) == (0, True, True)
        status, said = command("rm", name)
        assert (status, "is Baton's to delete" in said, reason in said) == (1, True, True)
        assert (state_of(root), os.listdir(cache_folder("packed"))) == (before, [])
        shutil.rmtree(root)


def test_a_file_that_another_program_fetched_stays(tmp_path, hub):
    hub.files["README.md"] = b"text"
    theirs = [hf_hub_download("o/m", "tokenizer.json")]
    pull_model("o/m")
    theirs.append(hf_hub_download("o/m", "README.md"))
    os.unlink(hf_hub_download("o/m", "config.json"))
    theirs.append(hf_hub_download("o/m", "config.json"))  # a link of its own to Baton's blob
    status, said = command("rm", "o/m")
    assert (status, "2 of its files are kept" in said) == (0, True)
    entry = tmp_path / "hub/models--o--m"
    assert set(map(str, files_under(entry / "snapshots"))) == set(theirs)
    assert set(map(str, files_under(entry / "blobs"))) == set(map(os.path.realpath, theirs))
    assert scan_cache_dir(tmp_path / "hub").warnings == []


@pytest.mark.parametrize(
    ("changed", "status", "words"),
    [("generation_config.json", 0, "o/m now means an earlier commit"), ("README.md", 1, "files are kept")],
)
def test_another_programs_model_is_as_it_was_after_an_update_is_removed(
    tmp_path, hub, changed, status, words
):
    theirs = {hf_hub_download("o/m", name) for name in hub.files}
    before = files_under(tmp_path / "hub")
    hub.newer_files[changed], hub.main = b'{"temperature": 0.5}', NEWER
    pull_model("o/m")
    ended, said = command("rm", "o/m")
    assert (ended, words in said, files_under(tmp_path / "hub")) == (status, True, before)
    assert {hf_hub_download("o/m", name, local_files_only=True) for name in hub.files} == theirs


@pytest.mark.parametrize("is_served", [True, False])
def test_small_files_stay_beside_another_programs_weights(tmp_path, hub, is_served):
    small = {name: data for name, data in hub.files.items() if not name.endswith(".safetensors")}
    theirs = small | {"pytorch_model.bin": bytes(100_000)}
    hub.files = hub.files | theirs if is_served else theirs
    assert command("pull", "o/m")[0] == (not is_served)
    hf_hub_download("o/m", "pytorch_model.bin")
    status, said = command("rm", "o/m")
    assert (status, "files are kept" in said) == (not is_served, True)
    assert published(tmp_path / "hub/models--o--m/snapshots" / hub.main) == theirs


@pytest.mark.parametrize("tag", ["", ":Q8_0"])
def test_a_model_that_is_served_by_its_path_in_the_cache_is_not_removed(hub, weights, listed, tag):
    hub.files = {weights.name: weights.read_bytes()} if tag else hub.files
    name = pull_model(f"o/m{tag}")
    with in_use(listed()[name]["path"]):
        assert "A server is running" in command("rm", name)[1]


def test_a_blob_that_repositories_share_goes_with_the_last_link_to_it(tmp_path):
    pull_model("o/m")
    first, second = (link.resolve() for link in sorted((tmp_path / "hub").rglob("*.safetensors")))
    shared = tmp_path / "hub/blobs/ab"
    for folder in (shared, other := tmp_path / "hub/models--o--other/blobs"):
        folder.mkdir(parents=True)
    for blob in (first, second):  # as the hub's library leaves the files that it fetches in chunks
        blob.symlink_to(os.path.relpath(blob.rename(shared / blob.name), blob.parent))
        own(blob)
        own(shared / blob.name)
    (other / "blob").symlink_to(os.path.relpath(shared / first.name, other))
    assert command("rm", "o/m")[0] == 0
    assert os.listdir(shared) == [first.name]


def test_one_revision_goes_and_what_it_shares_with_another_stays(hub, tmp_path, listed):
    hub.newer_files["generation_config.json"] = b'{"temperature": 0.5}'
    pull_model("o/m")
    pull_model("o/m", "v2")
    assert command("rm", "o/m")[0] == 0
    assert (list(listed()), scan_cache_dir(tmp_path / "hub").warnings) == (["o/m@v2"], [])
    open_checkpoint("local://o/m@v2").find_tensors()
    hub.main = NEWER
    pull_model("o/m")
    assert (command("rm", "o/m")[0], listed(), list((tmp_path / "hub").glob("models--*"))) == (0, {}, [])


def test_a_pull_that_broke_off_is_listed_and_can_be_removed(hub, weights, listed):
    hub.files = {"Tiny-Q8_0.gguf": weights.read_bytes(), "Tiny-Q4_0.gguf": weights.read_bytes() + b"0"}
    pull_model("o/m:Q8_0")
    break_off(hub, "o/m:Q4_0")
    assert set(listed()) == {"o/m:Q8_0", "o/m:partial"}
    assert "There is no model" in command("rm", "o/m:Q4_0")[1]
    assert (command("rm", "o/m:partial")[0], list(listed())) == (0, ["o/m:Q8_0"])


def test_all_of_a_half_pulled_model_goes(hub, tmp_path, listed):
    break_off(hub)
    assert "baton pull o/m" in listed()["o/m"]["refusal"]
    assert (command("rm", "o/m")[0], list((tmp_path / "hub").glob("models--*"))) == (0, [])


def test_packed_copies_that_another_model_shares_stay(tmp_path, weights, listed):
    for name in ("one", "two"):
        ollama_model(tmp_path / "ollama", name, weights, system=name)
    pack("one")
    status, said = command("rm", "two")
    assert (status, "shared with one:latest" in said, listed()["one:latest"]["packed_bytes"]) == (
        1,
        True,
        PACKED,
    )
    assert command("rm", said.split("`baton rm ")[1].split("`")[0])[0] == 0
    assert listed()["one:latest"]["packed_bytes"] == 0


def test_a_running_model_and_packed_copies_that_are_mapped_come_to_no_harm(tmp_path, listed):
    with in_use("o/m"):  # before it is downloaded, as when a server starts
        open_checkpoint("o/m").text_digest  # noqa: B018
        mapped = pack("o/m")
        before = files_under(tmp_path / "hub")
        status, said = command("rm", "o/m")
        assert (status, "A server is running o/m" in said, files_under(tmp_path / "hub")) == (1, True, before)
    assert listed()["o/m"]["last_use"]
    assert "A server is using its packed copies" in command("rm", "o/m")[1]
    (name,) = listed()
    assert (command("rm", name)[0], listed()[name]["bytes"]) == (1, PACKED)
    del mapped
    gc.collect()
    assert (command("rm", name)[0], listed()) == (0, {})


def test_a_folder_is_listed_once_served_and_its_copies_are_found_after_a_move(tmp_path, folder, listed):
    mine = shutil.copytree(folder, tmp_path / "mine")
    pack(mine)
    note_use(str(mine))
    assert listed()[str(mine)]["packed_bytes"] == PACKED
    moved = mine.rename(tmp_path / "moved")
    assert [row["store"] for row in listed().values()] == ["cache"]
    assert (command("rm", moved)[0], listed(), published(moved)) == (0, {}, published(folder))


def test_rm_never_takes_its_model_from_the_servers_variable(monkeypatch):
    monkeypatch.setenv("BATON_MODEL", pull_model("o/m"))
    assert command("rm")[0] == 2
