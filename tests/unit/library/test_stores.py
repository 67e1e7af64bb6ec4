"""Models in Ollama's store, LM Studio's and the hub's cache, by their names."""

import json
import os
import shutil
from unittest.mock import Mock

import pytest

from baton.cli.plan.models import find_model
from baton.cli.verify.command import _local_model
from baton.library import describe
from baton.library.describe import describe_model, summarise
from baton.model.checkpoint.hub import HubSnapshot
from baton.model.checkpoint.reader import open_checkpoint
from baton.model.checkpoint.stores import ollama
from baton.model.checkpoint.stores.local import find_local, local_models
from baton.model.errors import ModelError
from baton.sampler.drafting import siblings
from tests.support.adapters import factors, stored_tensors, write_adapter
from tests.support.commands import command
from tests.support.embedders import tiny_embedder
from tests.support.gguf.writer import split_gguf
from tests.support.hub import REVISION
from tests.support.stores import hub_model, lm_studio_model, ollama_model, state_of
from tests.support.tiny import tiny_checkpoint

Q4 = "pub/Tiny-GGUF/Tiny-Q4_K_M.gguf"


def servable_models():
    return [each for each in map(summarise, local_models()) if each.refusal is None]


def names():
    return sorted(model.name for model in local_models())


@pytest.mark.parametrize(
    ("made", "listed", "others"),
    [
        ("llama3.2", "llama3.2:latest", ["llama3.2", "LLaMA3.2", "registry.ollama.ai/library/llama3.2"]),
        ("llama3.2:3b", "llama3.2:3b", ["library/llama3.2:3b", "ollama:llama3.2:3b"]),
        ("user/model:tag", "user/model:tag", ["registry.ollama.ai/user/model:tag"]),
        ("user/model", "user/model:latest", ["user/model"]),
        ("hf.co/owner/Repo-GGUF:Q8_0", "hf.co/owner/Repo-GGUF:Q8_0", ["hf.co/owner/repo-gguf:q8_0"]),
        ("host:5000/team/model:v1", "host:5000/team/model:v1", []),
    ],
)
def test_an_ollama_model_opens_in_place_by_each_of_its_names(tmp_path, weights, hub, made, listed, others):
    ollama_model(tmp_path / "ollama", made, weights, system="Be brief.")
    before = state_of(tmp_path / "ollama")
    assert names() == [listed]
    for name in (listed, *others):
        assert find_local(name).name == listed
        assert open_checkpoint(name).fingerprint == open_checkpoint(weights).fingerprint
    assert find_model(listed).spec == open_checkpoint(_local_model(listed, None)).spec
    assert (state_of(tmp_path / "ollama"), hub.requests) == (before, [])


def test_a_bare_name_means_latest_and_no_other_tag(tmp_path, weights):
    ollama_model(tmp_path / "ollama", "tiny:3b", weights)
    assert find_local("tiny") is find_local("tiny:latest") is find_local("tiny:3") is None


def test_lm_studios_models_have_the_hubs_names_and_its_own(tmp_path, weights, hub):
    store = tmp_path / "lmstudio"
    q4, q8 = (lm_studio_model(store, name, weights) for name in (Q4, Q4.replace("Q4_K_M", "Q8_0")))
    lm_studio_model(store, "pub/Tiny-GGUF/mmproj-Tiny-F16.gguf", weights)
    lm_studio_model(store, "pub/Tiny-GGUF/downloading_Tiny-Q6_K.gguf.part", weights)
    split_gguf(weights, store / "pub/Tiny-GGUF/Tiny-Q5_K_M.gguf", 2)
    next(store.rglob("*00002-of-00002.gguf")).unlink()
    assert names() == ["pub/Tiny-GGUF:Q4_K_M", "pub/Tiny-GGUF:Q8_0"]
    meanings = {"tiny": q4, "pub/Tiny-GGUF": q4, Q4: q4, "tiny@q8_0": q8, "pub/tiny-gguf:q8_0": q8}
    for name, file in meanings.items():
        assert find_local(name).path == file
        assert open_checkpoint(name).spec == open_checkpoint(weights).spec
    with pytest.raises(ModelError, match=r"is not whole.*00002-of-00002"):
        open_checkpoint("tiny@q5_k_m")
    assert hub.requests == []


def test_the_usual_folders_are_searched_and_lm_studios_may_be_moved(tmp_path, weights, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path))
    monkeypatch.setattr(ollama, "USUAL_STORES", ollama.USUAL_STORES[:1])  # the others are the machine's own
    monkeypatch.delenv("OLLAMA_MODELS")
    monkeypatch.delenv("LMSTUDIO_MODELS")
    ollama_model(tmp_path / ".ollama/models", "tiny", weights)
    lm_studio_model(tmp_path / ".lmstudio/models", "a/b/b-Q8_0.gguf", weights)
    lm_studio_model(tmp_path / "big disk", "c/d/d-Q8_0.gguf", weights)
    settings = json.dumps({"downloadsFolder": str(tmp_path / "big disk")})
    (tmp_path / ".lmstudio/settings.json").write_text(settings, encoding="utf-8-sig")
    assert names() == ["a/b:Q8_0", "c/d:Q8_0", "tiny:latest"]


def test_the_hubs_cache_lists_whole_models_and_other_commits(tmp_path, folder, weights, hub):
    cache = tmp_path / "hub"
    hub_model(cache, "o/whole", folder)
    hub_model(cache, "o/whole", folder, "d" * 40, None)  # the same files
    hub_model(cache, "o/whole", tiny_checkpoint(tmp_path / "other", seed=1), "e" * 40, "v2")
    hub_model(cache, "o/gguf", weights.parent)
    max(hub_model(cache, "o/half", folder).glob("*.safetensors")).unlink()
    assert names() == ["o/gguf:Q8_0", "o/whole", "o/whole@v2"]
    assert find_local("o/gguf").name == find_local("hf.co/o/gguf:q8_0").name == "o/gguf:Q8_0"
    assert find_local("https://huggingface.co/o/whole").name == "o/whole"
    assert find_local("o/whole:latest").name == find_local(f"o/whole@{'d' * 12}").name == "o/whole"
    assert open_checkpoint("o/whole@v2").commit == "e" * 40
    assert hub.requests == []


@pytest.mark.parametrize("lost", ["modules.json", "1_Pooling/config.json"])
def test_with_no_list_of_its_files_an_encoder_is_whole_only_if_its_pooling_is_known(tmp_path, lost):
    snapshot = hub_model(tmp_path / "hub", "o/m", tiny_embedder(tmp_path / "encoder"))
    shutil.rmtree(snapshot.parents[1] / "trees")
    assert describe_model("local://o/m").kind == "embedding"
    (snapshot / lost).unlink()
    assert names() == []


def test_a_path_and_the_hubs_cache_keep_their_names_before_other_programs(
    tmp_path, folder, weights, monkeypatch
):
    for name in ("o/model", "hf.co/o/gguf:Q8_0", "here"):
        ollama_model(tmp_path / "ollama", name, weights)
    assert open_checkpoint("o/model").commit is None
    assert open_checkpoint("o/model", "main").commit == REVISION  # which also puts its config in the cache
    assert open_checkpoint("o/model").commit == REVISION
    hub_model(tmp_path / "hub", "o/gguf", weights.parent)
    assert open_checkpoint("hf.co/o/gguf:Q8_0").commit
    assert open_checkpoint("ollama:hf.co/o/gguf:Q8_0").commit is None
    assert names() == ["here:latest", "o/gguf:Q8_0", "o/model:latest", "ollama:hf.co/o/gguf:Q8_0"]
    monkeypatch.chdir(tmp_path)
    shutil.copytree(folder, "here")
    assert open_checkpoint("here").spec == open_checkpoint(folder).spec


def test_an_address_is_never_a_path_and_never_asks_the_hub(tmp_path, folder, weights, hub, monkeypatch):
    ollama_model(tmp_path / "ollama", "tiny", weights)
    lm_studio_model(tmp_path / "lmstudio", Q4, weights)
    hub_model(tmp_path / "hub", "o/model", weights.parent)
    monkeypatch.chdir(tmp_path)
    models = local_models()
    assert len(models) == 3
    for model in models:
        for decoy in (model.name, model.address):
            shutil.copytree(folder, decoy)
        assert open_checkpoint(model.address).fingerprint == open_checkpoint(weights).fingerprint
    for name in (folder, weights, "o/absent", "../ollama", ""):
        assert find_local(str(name)) is None
        with pytest.raises(ModelError, match="is not on this machine"):
            open_checkpoint(f"local://{name}")
    assert hub.requests == []


def test_an_adapter_at_an_address_takes_its_base_from_the_cache_alone(tmp_path, hub, monkeypatch):
    base, module = tiny_checkpoint(tmp_path / "o/base"), "model.layers.0.self_attn.q_proj"
    tensors, _ = factors(module, stored_tensors(base)[f"{module}.weight"].shape)
    adapter = write_adapter(tmp_path / "adapter", "o/base", tensors, target_modules=["q_proj"])
    hub_model(tmp_path / "hub", "o/adapter", adapter)
    monkeypatch.chdir(tmp_path)
    with pytest.raises(ModelError, match="o/base is not on this machine"):
        open_checkpoint("local://o/adapter")
    assert servable_models() == []
    hub_model(tmp_path / "hub", "o/base", base)
    assert open_checkpoint("local://o/adapter").fingerprint == open_checkpoint(adapter).fingerprint
    assert (len(servable_models()), hub.requests) == (2, [])


def test_looking_at_an_adapters_folder_never_downloads_its_base(tmp_path, hub):
    base, module = tiny_checkpoint(tmp_path / "base"), "model.layers.0.self_attn.q_proj"
    tensors, _ = factors(module, stored_tensors(base)[f"{module}.weight"].shape)
    adapter = str(write_adapter(tmp_path / "adapter", "o/base", tensors, target_modules=["q_proj"]))
    refusal = describe_model(adapter).refusal
    assert hub.requests == []
    assert "baton pull o/base" in refusal
    hub_model(tmp_path / "hub", "o/base", base)
    beside = str(write_adapter(tmp_path / "beside", "../base", tensors, target_modules=["q_proj"]))
    assert (describe_model(adapter).refusal, describe_model(beside).refusal, hub.requests) == (None, None, [])


def rewrite(change):
    def damage(manifest):
        document = json.loads(manifest.read_text())
        change(document)
        manifest.write_text(json.dumps(document))

    return damage


def blob_of(manifest, index):
    digest = json.loads(manifest.read_text())["layers"][index]["digest"]
    return manifest.parents[4] / "blobs" / digest.replace(":", "-")


def make_a_pipe(manifest):
    manifest.unlink()
    os.mkfifo(manifest)


def add_layer(kind):
    return rewrite(
        lambda each: each["layers"].append(each["layers"][0] | {"mediaType": ollama.MEDIA_TYPE + kind})
    )


@pytest.mark.parametrize(
    ("damage", "cause"),
    [
        (rewrite(lambda each: each.update(layers=None)), "cloud model"),
        (add_layer("tensor"), "MLX"),
        (add_layer("adapter"), "ADAPTER layer"),
        (add_layer("model"), "several layers of weights"),
        (lambda manifest: blob_of(manifest, 0).unlink(), "model layer.*missing or not whole"),
        (lambda manifest: os.truncate(blob_of(manifest, 0), 3), "model layer.*missing or not whole"),
        (lambda manifest: blob_of(manifest, 1).unlink(), "system layer.*missing"),
        (lambda manifest: manifest.write_text('{"layers": ['), "not valid JSON"),
        (lambda manifest: manifest.write_bytes(b"\xff\0\xfe"), "not UTF-8"),
        (rewrite(lambda each: each.update(layers=[3])), "no list of layers"),
        (rewrite(lambda each: each["layers"][1].update(digest="sha256:../../../secret")), "lacks a SHA-256"),
        (rewrite(lambda each: each["config"].update(digest="/secret")), "lacks a SHA-256"),
        (make_a_pipe, "not a file"),
    ],
)
def test_an_ollama_model_that_cannot_be_served_says_why_and_harms_no_other(tmp_path, weights, damage, cause):
    ollama_model(tmp_path / "ollama", "good", weights)
    damage(ollama_model(tmp_path / "ollama", "bad", b"GGUF and more", system="Be brief."))
    assert names() == ["good:latest"]
    with pytest.raises(ModelError, match=f"bad:latest cannot be served.*{cause}"):
        open_checkpoint("bad")
    assert describe_model("bad").refusal


def test_a_folder_that_cannot_be_read_is_named_and_harms_no_other(tmp_path, weights, monkeypatch):
    ollama_model(tmp_path / "ollama", "good", weights)
    closed, listdir = ollama_model(tmp_path / "ollama", "user/bad", weights).parents[1], os.listdir

    def refusing(path):  # as root, no mode would stop the test
        if path == closed:
            raise PermissionError(13, "Permission denied")
        return listdir(path)

    monkeypatch.setattr(os, "listdir", refusing)
    status, said = command("list")
    assert (status, names()) == (0, ["good:latest"])
    assert f"cannot read {closed}: Permission denied" in said


def test_listing_again_reads_only_what_has_changed(tmp_path, folder, weights, monkeypatch):
    hub_model(tmp_path / "hub", "o/first", folder)
    ollama_model(tmp_path / "ollama", "tiny", weights)
    assert len(servable_models()) == 2
    monkeypatch.setattr("baton.library.describe.open_checkpoint", opened := Mock(wraps=open_checkpoint))
    whole, checked = HubSnapshot.is_whole, set()
    monkeypatch.setattr(HubSnapshot, "is_whole", lambda each: checked.add(each.path) or whole(each))
    second = hub_model(tmp_path / "hub", "o/second", folder)
    describe._lasting_summary.cache_clear()  # as in another process
    assert len(servable_models()) == 3
    assert (checked, opened.call_count) == ({second}, 1)


def test_any_stores_model_may_draft(tmp_path, weights):
    ollama_model(tmp_path / "ollama", "tiny", weights, system="Be brief.")
    (sibling,) = siblings.local_models("o/large", open_checkpoint(weights).spec.vocab)
    assert (sibling.name, sibling.size) == ("tiny:latest", weights.stat().st_size)
    assert open_checkpoint(sibling.path).fingerprint == open_checkpoint(weights).fingerprint
