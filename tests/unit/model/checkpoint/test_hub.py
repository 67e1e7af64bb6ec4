"""Hub models, through the real client library and a small hub on loopback."""

import os
import re
import shutil
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import pytest

from baton.model.checkpoint.reader import open_checkpoint
from tests.support.hub import NEWER, REVISION, digest, small_hub
from tests.support.ranks import write_ranks, write_tekken
from tests.support.servers import BATON, ROOT
from tests.support.tiny import edit_json, tiny_checkpoint

pytestmark = pytest.mark.usefixtures("empty_cache")
WORKER = """
import sys
from baton.model.checkpoint.reader import open_checkpoint
from baton.model.errors import ModelError
try:
    checkpoint = open_checkpoint(*sys.argv[1:])
    checkpoint.layer(0)[1].tensors["up"].read()
    assert checkpoint.text_digest
    assert checkpoint.file("tokenizer.json") and not checkpoint.file("chat_template.jinja")
    print(checkpoint.fingerprint, *{"huggingface_hub.hf_api", "torch", "transformers"} & set(sys.modules))
except ModelError as error:
    print(error)
"""
BATCHER = """
import sys
from baton.model.checkpoint.reader import open_checkpoint
checkpoint = open_checkpoint(sys.argv[1])
print(checkpoint.fingerprint, checkpoint.text_digest)
"""


@pytest.fixture
def hub(tmp_path):
    with small_hub() as server:
        server.folder = tiny_checkpoint(tmp_path / "model", shards=3)
        server.files = {path.name: path.read_bytes() for path in server.folder.iterdir()}
        server.newer = tiny_checkpoint(tmp_path / "newer", shards=3, seed=1)
        server.newer_files = {path.name: path.read_bytes() for path in server.newer.iterdir()}
        yield server


def environment(hub, **variables):
    others = {key: value for key, value in os.environ.items() if not key.startswith(("HF_", "HUGGING"))}
    return others | {
        "HF_ENDPOINT": f"http://127.0.0.1:{hub.server_port}",
        "HF_HOME": str(hub.folder.parent / "home"),
        "HF_HUB_DISABLE_TELEMETRY": "1",
        "no_proxy": "127.0.0.1",
        **variables,
    }


def worker(hub, name="owner/tiny", *revision, script=WORKER, **variables):
    argv = [sys.executable, "-c", script, name, *revision]
    done = subprocess.run(argv, env=environment(hub, **variables), capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    return done.stdout.splitlines()[-1]


def test_workers_download_only_their_shard_once_and_then_need_no_hub(hub):
    expected = open_checkpoint(hub.folder).fingerprint
    with ThreadPoolExecutor() as pool:
        assert [said.split()[0] for said in pool.map(worker, [hub] * 3)] == [expected] * 3
    shards = [path for method, path in hub.requests if method == "GET" and path.endswith(".safetensors")]
    assert shards == [f"/owner/tiny/resolve/{REVISION}/model-00001-of-00003.safetensors"]

    hub.requests.clear()
    assert worker(hub) == expected
    assert not hub.requests


def fill(hub, commit, folder):
    """As a program that keeps no file list does. Gives the snapshot."""
    repository = hub.folder.parent / "home/hub/models--owner--tiny"
    (repository / "refs").mkdir(parents=True, exist_ok=True)
    (repository / "refs/main").write_text(commit)
    return shutil.copytree(folder, repository / "snapshots" / commit, dirs_exist_ok=True)


def fetch_only_the_newer_config(hub):
    for path in fill(hub, NEWER, hub.newer).iterdir():
        if path.name != "config.json":
            path.unlink()


def offline(hub, *arguments):
    return worker(hub, *arguments, HF_HUB_OFFLINE="1")


def test_a_cache_that_another_program_filled_works_offline(hub):
    fill(hub, REVISION, hub.folder)
    assert offline(hub).split()[0] == open_checkpoint(hub.folder).fingerprint


@pytest.mark.parametrize("name", ["owner--tiny", "owner/" + "tiny" * 99], ids=["hyphens", "long"])
def test_a_name_that_the_hub_forbids_opens_no_cached_model(hub, name):
    fill(hub, REVISION, hub.folder)
    assert "nor a hub name" in offline(hub, name, REVISION)


def test_the_name_of_a_xet_blob_is_not_taken_for_a_digest(hub):
    snapshot = fill(hub, REVISION, hub.folder)
    blobs, store = snapshot.parents[1] / "blobs", snapshot.parents[2] / "blobs/ee"
    blobs.mkdir(), store.mkdir(parents=True)
    for shard in list(snapshot.glob("*.safetensors")):
        sha256, xet = digest(shard.read_bytes()), digest(shard.name.encode())
        shard.rename(store / xet)
        (blobs / sha256).symlink_to(f"../../blobs/ee/{xet}")
        shard.symlink_to(f"../../blobs/{sha256}")
    assert offline(hub).split()[0] == worker(hub).split()[0] == open_checkpoint(hub.folder).fingerprint


def test_a_cached_shard_that_is_not_the_hubs_is_refused(hub):
    fill(hub, REVISION, hub.newer)
    assert "00001-of-00003.safetensors is not the file that the hub has" in worker(hub)


def test_offline_a_missing_file_is_an_error_unless_the_cache_says_that_there_is_none(hub):
    snapshot = fill(hub, REVISION, hub.folder)
    (snapshot / "generation_config.json").unlink()
    mark = snapshot.parents[1] / ".no_exist" / REVISION / "generation_config.json"
    said = offline(hub)
    assert "has no generation_config.json" in said and str(mark) in said
    mark.parent.mkdir(parents=True)
    mark.touch()
    assert offline(hub).split()[0] == open_checkpoint(hub.folder).fingerprint


def test_an_older_whole_snapshot_stands_in_only_while_offline(hub):
    fill(hub, REVISION, hub.folder)
    fetch_only_the_newer_config(hub)
    assert offline(hub).split()[0] == open_checkpoint(hub.folder).fingerprint
    assert worker(hub).split()[0] == open_checkpoint(hub.newer).fingerprint


def test_a_ref_that_was_written_by_hand_works_offline(hub):
    snapshot = fill(hub, REVISION, hub.folder)
    (snapshot.parents[1] / "refs/main").write_text(f"{REVISION}\r\n")
    assert offline(hub).split()[0] == open_checkpoint(hub.folder).fingerprint


def test_another_branch_never_stands_in_for_main(hub):
    snapshot = fill(hub, REVISION, hub.folder)
    (snapshot.parents[1] / "refs/experiment").write_text(REVISION)
    fetch_only_the_newer_config(hub)
    assert "Cannot download" in offline(hub)


def test_a_model_is_updated_only_by_a_whole_download(hub):
    fill(hub, REVISION, hub.folder)
    before = worker(hub).split()[0]
    fetch_only_the_newer_config(hub)
    hub.requests.clear()
    assert worker(hub) == before
    assert not hub.requests
    fill(hub, NEWER, hub.newer)
    assert worker(hub).split()[0] == open_checkpoint(hub.newer).fingerprint != before


def test_a_revision_is_a_tag_or_a_commit_and_leaves_main_alone(hub):
    newer = open_checkpoint(hub.newer).fingerprint
    assert worker(hub, "owner/tiny", "v2").split()[0] == newer
    assert offline(hub, "owner/tiny", "v2") == offline(hub, "owner/tiny", NEWER) == newer
    assert worker(hub).split()[0] == open_checkpoint(hub.folder).fingerprint


def test_a_revision_that_cannot_be_honoured_is_named(hub):
    assert "has no revision v9" in worker(hub, "owner/tiny", "v9")
    assert "--revision '../x' is not" in worker(hub, "owner/tiny", "../x")
    assert "--revision v2 is for a hub model" in worker(hub, str(hub.folder), "v2")


@pytest.mark.parametrize(
    ("name", "variables", "complaint"),
    [
        ("owner/gated", {}, "is gated"),
        ("owner/typo", {}, "Check the spelling"),
        ("owner/two--dashes", {}, "Check the spelling"),
        ("owner/tiny", {"HF_HUB_OFFLINE": "1"}, "Cannot download config.json"),
    ],
)
def test_a_model_that_cannot_be_fetched_is_explained(hub, name, variables, complaint):
    assert complaint in worker(hub, name, **variables)


def publish(hub, folder):
    paths = [path for path in folder.rglob("*") if path.is_file()]
    hub.files = {path.relative_to(folder).as_posix(): path.read_bytes() for path in paths}
    return open_checkpoint(folder)


def cached(hub):
    snapshot = hub.folder.parent / "home/hub/models--owner--tiny/snapshots" / REVISION
    return {path.relative_to(snapshot).as_posix() for path in snapshot.rglob("*") if path.is_file()}


def test_a_tied_model_with_no_head_is_identified_without_its_weights(hub, tmp_path):
    local = publish(hub, tiny_checkpoint(tmp_path / "tied", tie_word_embeddings=True))
    assert worker(hub, script=BATCHER).split()[0] == local.fingerprint
    assert "model.safetensors" not in cached(hub)
    assert worker(hub, script=BATCHER, HF_HUB_OFFLINE="1").split()[0] == local.fingerprint


def test_plain_matrices_under_an_fp8_config_are_counted_without_the_weights(hub, tmp_path):
    plain = open_checkpoint(folder := tiny_checkpoint(tmp_path / "merged")).weight_bytes().total
    edit_json(folder / "config.json", quantization_config={"quant_method": "fp8"})
    by_config = publish(hub, folder).spec.weight_bytes().total
    script = f"{BATCHER}print(checkpoint.weight_bytes().total)"
    worker(hub, script=BATCHER)  # which caches the small files, and not the shard's header
    assert int(worker(hub, script=script, HF_HUB_OFFLINE="1")) == by_config < plain
    assert int(worker(hub, script=script)) == plain
    assert "model.safetensors" not in cached(hub)


@pytest.mark.parametrize("shards", [1, 3])
def test_a_trained_head_under_a_tied_flag_is_found_on_the_hub(hub, tmp_path, shards):
    folder = tiny_checkpoint(tmp_path / "trained", shards=shards)
    untied = open_checkpoint(folder).fingerprint
    edit_json(folder / "config.json", tie_word_embeddings=True)
    publish(hub, folder)
    assert worker(hub, script=BATCHER).split()[0] == untied
    assert "model-00002-of-00003.safetensors" not in cached(hub)


@pytest.mark.parametrize("listed_in_config", [False, True])
def test_the_further_text_files_are_downloaded_where_they_count(hub, listed_in_config):
    (hub.folder / "additional_chat_templates").mkdir()
    (hub.folder / "additional_chat_templates/tool_use.jinja").write_text("{{ messages }}")
    edit_json(hub.folder / "added_tokens.json", **{"<new>": 320})
    if listed_in_config:
        edit_json(hub.folder / "tokenizer_config.json", added_tokens_decoder={})
    local = publish(hub, hub.folder)
    assert worker(hub, script=BATCHER).split() == [local.fingerprint, local.text_digest]
    assert "additional_chat_templates/tool_use.jinja" in cached(hub)
    assert ("added_tokens.json" in cached(hub)) != listed_in_config


def test_a_tiktoken_vocabulary_is_downloaded_and_stands_for_the_tokenizer_offline(hub):
    local = publish(hub, write_ranks(hub.folder))
    assert worker(hub, script=BATCHER).split()[1] == local.text_digest
    assert "tiktoken.model" in cached(hub)
    shutil.rmtree(hub.folder.parent / "home")
    fill(hub, NEWER, hub.folder)
    assert worker(hub, script=BATCHER, HF_HUB_OFFLINE="1").split()[1] == local.text_digest


def test_a_tekken_vocabulary_stands_for_all_tokenizer_files_and_copies_of_the_weights_are_left(hub):
    write_tekken(hub.folder)
    local = publish(hub, hub.folder)
    hub.files |= dict.fromkeys(
        ("consolidated.safetensors", "original/model.safetensors", "metal/model.bin"), b"0"
    )
    script = BATCHER.replace("print(", "checkpoint.layer(0), checkpoint.head()\nprint(")
    assert worker(hub, script=script).split() == [local.fingerprint, local.text_digest]
    assert "tekken.json" in cached(hub)
    assert not [path for _, path in hub.requests if re.search("consolidated|original|metal", path)]
    shutil.rmtree(hub.folder.parent / "home")
    fill(hub, NEWER, hub.folder)
    assert worker(hub, script=BATCHER, HF_HUB_OFFLINE="1").split()[1] == local.text_digest


def test_other_vocabularies_beside_a_tokenizer_are_neither_downloaded_nor_counted(hub):
    hub.files |= {"tekken.json": b"{}", "tiktoken.model": b"0"}
    assert worker(hub, script=BATCHER).split()[1] == open_checkpoint(hub.folder).text_digest
    assert not {"tekken.json", "tiktoken.model"} & set(cached(hub))


def test_nvfp4_is_refused_before_a_weight_is_downloaded_and_the_planner_says_so(hub):
    hub.files["hf_quant_config.json"] = b'{"quantization": {"quant_algo": "NVFP4"}}'
    assert "ModelOpt's 'NVFP4'" in worker(hub)
    assert "'NVFP4'" in command(hub, "plan", "owner/tiny", "--hardware", "h100", "--quant", "bf16")
    assert not [path for _, path in hub.requests if "safetensors" in path]


def command(hub, *arguments, **variables):
    """All that a `baton` command prints."""
    done = subprocess.run(
        [*BATON, *arguments], env=environment(hub, **variables), capture_output=True, text=True
    )
    return done.stdout + done.stderr


@pytest.mark.parametrize("revision", [(), ("--revision", "v2")])
def test_a_model_that_a_receipt_names_is_opened_only_if_it_is_cached(hub, tmp_path, revision):
    receipt = (ROOT / "tests/compatibility/receipt-v1.json").read_text()
    (saved := tmp_path / "saved.json").write_text(receipt.replace('"tiny"', '"owner/tiny"'))
    assert "is not on this machine" in command(hub, "verify", saved, *revision)
    assert not hub.requests
    fill(hub, REVISION, hub.folder)
    assert "is not on this machine" not in command(hub, "verify", saved, *revision)
    assert hub.requests


def test_the_planner_suggests_cached_models_and_an_empty_variable_counts_as_unset(hub):
    fill(hub, REVISION, hub.folder)
    assert "Did you mean owner/tiny?" in command(hub, "plan", "tiny", "--hardware", "h100", HF_HUB_CACHE="")
