"""`baton pull`, through the real client library, from a small hub on loopback."""

import json
from types import SimpleNamespace

import pytest
from huggingface_hub import scan_cache_dir

from baton.library import pull
from baton.library.describe import describe_model
from baton.library.pull import pull_model
from baton.library.usage import in_use
from baton.model.checkpoint.reader import open_checkpoint
from baton.model.checkpoint.stores.local import local_models
from baton.model.errors import ModelError
from tests.support.adapters import factors, stored_tensors, write_adapter
from tests.support.commands import command
from tests.support.embedders import tiny_embedder
from tests.support.hub import NEWER, REVISION, break_off, published
from tests.support.stores import hub_model, ollama_model
from tests.support.tiny import tiny_checkpoint


def fetched(hub):
    paths = (path for method, path in hub.requests if method != "HEAD" and "/resolve/" in path)
    return {path.split("/", 5)[5] for path in paths}


def test_only_the_files_that_baton_reads_come_and_the_verdict_comes_before_the_weights(hub, folder, tmp_path):
    hub.files |= dict.fromkeys(
        ["README.md", "pytorch_model.bin", "consolidated.safetensors", "onnx/a.onnx"], b"x"
    )
    events = []
    assert pull_model("o/m", progress=lambda each: events.append((each, fetched(hub)))) == "o/m"
    verdict, so_far = events[0]
    assert "Baton runs o/m" in verdict.status
    assert "so it fits" in verdict.status
    assert not any(name.endswith(".safetensors") for name in so_far)
    assert fetched(hub) == set(published(folder))
    assert events[-1][0].completed == events[-1][0].total == len(hub.files[events[-1][0].status])
    hub.requests.clear()
    assert open_checkpoint("o/m").fingerprint == open_checkpoint(folder).fingerprint
    assert open_checkpoint("local://o/m").text_digest == open_checkpoint(folder).text_digest
    assert (hub.requests, scan_cache_dir(tmp_path / "hub").warnings) == ([], [])


@pytest.mark.parametrize("kind", ["bert", "gemma"])
def test_an_embedding_model_comes_with_its_sentence_transformers_files(hub, tmp_path, kind):
    original = open_checkpoint(folder := tiny_embedder(tmp_path / kind, kind))
    hub.files = published(folder) | {"2_Dense/pytorch_model.bin": b"x"}
    pulled = open_checkpoint(f"local://{pull_model('o/m')}")
    pulled.find_tensors()
    assert (pulled.fingerprint, pulled.text_digest) == (original.fingerprint, original.text_digest)
    assert (describe_model("o/m").kind, pulled.pooling) == ("embedding", original.pooling)
    assert "2_Dense/pytorch_model.bin" not in fetched(hub)


def test_a_tag_brings_one_gguf_file(hub, weights):
    hub.files = {weights.name: weights.read_bytes(), "Tiny-Q4_K_M.gguf": b"GGUF"}
    status, said = command("pull", "hf.co/o/m:q8_0")
    assert (status, fetched(hub)) == (0, {weights.name})
    assert said.count("100%") == 1
    assert "`baton serve o/m:Q8_0`" in said
    assert open_checkpoint("local://o/m:Q8_0").fingerprint == open_checkpoint(weights).fingerprint


def test_a_model_that_baton_does_not_run_is_refused_before_its_weights(hub, tmp_path):
    config = json.loads(hub.files["config.json"]) | {"architectures": ["Whisper"], "model_type": "whisper"}
    hub.files["config.json"] = json.dumps(config).encode()
    status, said = command("pull", "o/m")
    assert (status, "'Whisper'" in said) == (1, True)
    assert not any(name.endswith(".safetensors") for name in fetched(hub))
    assert (command("rm", "o/m")[0], list((tmp_path / "hub").glob("models--*"))) == (0, [])


@pytest.mark.parametrize(("share", "words"), [(0.9, "only with --quant int8"), (0.1, "does not fit")])
def test_it_says_when_a_model_will_not_fit_in_memory(folder, monkeypatch, share, words):
    memory = round(share * open_checkpoint(folder).weight_bytes().total)
    monkeypatch.setattr(pull, "total_memory", lambda: memory)
    assert words in command("pull", "o/m")[1]


def test_too_little_disk_stops_it_before_the_weights(hub, monkeypatch):
    monkeypatch.setattr(pull, "shutil", SimpleNamespace(disk_usage=lambda _: SimpleNamespace(free=1000)))
    with pytest.raises(ModelError, match=r"more of disk, .* has 1\.0 KB free"):
        pull_model("o/m")
    assert not any(name.endswith(".safetensors") for name in fetched(hub))


@pytest.mark.parametrize("takes_ranges", [True, False])
def test_a_pull_that_was_stopped_goes_on_from_there(hub, folder, takes_ranges):
    came, events = break_off(hub), []
    assert local_models() == []
    hub.takes_ranges = takes_ranges
    pull_model("o/m", progress=events.append)
    assert next(each.completed for each in events if each.total) == came > 0
    open_checkpoint("local://o/m").find_tensors()  # which checks each shard's SHA-256


def test_a_connection_that_keeps_breaking_repeats_no_byte_and_one_that_brings_nothing_ends(hub):
    hub.most_bytes = 0
    with pytest.raises(ModelError, match=r"Cannot download model-00001"):
        pull_model("o/m")
    shards = sum(len(data) for name, data in hub.files.items() if name.endswith(".safetensors"))
    hub.most_bytes, hub.sent = shards // 8, 0
    pull_model("o/m")
    assert shards <= hub.sent < shards + 3000  # and the list of files
    open_checkpoint("local://o/m").find_tensors()


def test_damaged_bytes_never_reach_the_cache(hub, tmp_path):
    break_off(hub)
    (partial,) = (tmp_path / "hub").rglob("*.incomplete")
    partial.write_bytes(b"damage")
    with pytest.raises(ModelError, match="arrived damaged"):
        pull_model("o/m")
    pull_model("o/m")
    open_checkpoint("local://o/m").find_tensors()


def test_a_revision_leaves_main_alone_and_pulling_again_updates(hub, tmp_path):
    hub.newer_files = published(tiny_checkpoint(tmp_path / "newer", seed=1))
    assert (pull_model("o/m"), pull_model("o/m", "v2")) == ("o/m", "o/m@v2")
    assert (open_checkpoint("o/m").commit, open_checkpoint("o/m", "v2").commit) == (REVISION, NEWER)
    hub.main, hub.requests = NEWER, []
    assert (pull_model("o/m"), fetched(hub)) == ("o/m", set())
    assert open_checkpoint("o/m").commit == NEWER
    assert {each.name for each in local_models()} == {"o/m", f"o/m@{REVISION[:12]}"}


def test_updating_one_gguf_model_leaves_another_of_the_repository_its_name(hub, weights, tmp_path):
    hub_model(tmp_path / "hub", "o/m", weights.parent)
    hub.files = {"Tiny-Q4_0.gguf": weights.read_bytes()}
    pull_model("o/m:Q4_0")
    assert {each.name for each in local_models()} == {"o/m:Q4_0", "o/m:Q8_0"}


def test_an_adapter_brings_its_base_but_never_from_a_path(hub, tmp_path):
    base, module = tiny_checkpoint(tmp_path / "base"), "model.layers.0.self_attn.q_proj"
    tensors, _ = factors(module, stored_tensors(base)[f"{module}.weight"].shape)
    options = {"target_modules": ["q_proj"], "revision": "v2"}
    hub.files = published(write_adapter(tmp_path / "adapter", "o/base", tensors, **options))
    hub.newer_files = published(base)
    assert pull_model("o/adapter") == "o/adapter"
    assert {each.name for each in local_models()} == {"o/adapter", "o/base@v2"}
    with in_use("o/adapter"):
        assert "A server is running" in command("rm", "o/base@v2")[1]
    hub.files = published(write_adapter(tmp_path / "adapter", base, tensors, **options))
    with pytest.raises(ModelError, match="names no base on the hub"):
        pull_model("o/other")


def test_only_a_hub_name_is_pulled(hub, folder, weights, tmp_path, monkeypatch):
    others = [
        "llama3.2",
        "llama3.2:3b",
        "registry.ollama.ai/library/x",
        "https://ollama.com/x",
        folder,
        "../a",
    ]
    for name in others:
        status, said = command("pull", name)
        assert (status, "does not download from Ollama's registry" in said) == (1, True)
    ollama_model(tmp_path / "ollama", "llama3.2", weights)
    assert "is on this machine already" in command("pull", "llama3.2")[1]
    assert "is not a branch" in command("pull", "o/m", "--revision", "../x")[1]
    assert hub.requests == []
    assert "Ollama's registry" in command("pull", "typo/model:7b")[1]
    monkeypatch.chdir(tmp_path)
    (tmp_path / "o/m").mkdir(parents=True)
    assert pull_model("o/m:latest") == "o/m"
