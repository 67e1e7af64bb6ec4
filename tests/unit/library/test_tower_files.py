"""A tower's files come with their model, count towards it, and go with it."""

import json

import pytest

from baton.library import pull
from baton.library.describe import describe_model
from baton.library.pull import pull_model
from baton.library.removal import remove_model
from baton.model.checkpoint.reader import open_checkpoint
from baton.model.checkpoint.stores.local import find_local, local_models
from baton.text.sizes import size
from tests.support.commands import command
from tests.support.gguf.towers import convert_text, convert_tower, published_original
from tests.support.hub import published
from tests.support.stores import hub_model, lm_studio_model, ollama_model
from tests.support.tiny import tiny_vision_checkpoint

Q4, Q8, TOWER = "T-Q4_0.gguf", "T-Q8_0.gguf", "mmproj-BF16.gguf"


@pytest.fixture(scope="module")
def repository(tmp_path_factory):
    original = published_original(tmp_path_factory.mktemp("original"), "smolvlm", num_hidden_layers=1)
    folder = tmp_path_factory.mktemp("repository")
    for types in ("Q4_0", "Q8_0"):
        convert_text(original, folder / f"T-{types}.gguf", types, {"general.name": "T"})
    for types in ("F32", "BF16"):
        convert_tower(original, folder / f"mmproj-{types}.gguf", types, {"general.name": "T"})
    convert_tower(original, folder / "other/tower", metadata={"clip.projector_type": "gemma3"})
    return folder


def cached(tmp_path):
    return {path.name for path in (tmp_path / "hub").glob("*/snapshots/*/*")}


def test_two_quantisations_share_one_mmproj_until_the_last_goes(hub, repository, tmp_path):
    hub.files = published(repository)
    assert "which reads images" in command("pull", "o/m:Q4_0")[1]
    assert open_checkpoint("o/m:Q8_0").tower  # served with no pull
    assert cached(tmp_path) == {Q4, Q8, TOWER}
    rows = json.loads(command("list", "--output", "json")[1])
    sizes = [len(hub.files[each]) + len(hub.files[TOWER]) for each in (Q4, Q8)]
    assert [(row["name"], row["bytes"], row["images"]) for row in rows] == [
        ("o/m:Q4_0", sizes[0], True),
        ("o/m:Q8_0", sizes[1], True),
    ]
    assert remove_model("o/m:Q4_0").freed == len(hub.files[Q4])
    assert open_checkpoint("local://o/m:Q8_0").tower
    assert (remove_model("o/m:Q8_0").freed, cached(tmp_path)) == (sizes[1], set())


@pytest.mark.parametrize(("share", "ending"), [(2, "more."), (0.5, "more, which does not fit.")])
def test_a_pull_says_whether_the_tower_fits_too(hub, repository, monkeypatch, share, ending):
    hub.files, checkpoint = published(repository), open_checkpoint(repository / Q4)
    text, tower = checkpoint.weight_bytes().on(native=True).total, checkpoint.tower.weight_bytes()
    monkeypatch.setattr(pull, "total_memory", lambda: round((text + share * tower) / pull.MEMORY_SHARE))
    assert f"its tower takes {size(tower)} {ending}" in command("pull", "o/m:Q4_0")[1]


def test_serving_a_tag_fetches_its_mmproj_and_then_needs_no_hub(hub, repository, tmp_path):
    hub.files = published(repository)
    fingerprint = open_checkpoint("o/m:Q4_0").tower.fingerprint
    assert cached(tmp_path) == {Q4, TOWER}
    hub.requests.clear()
    assert (open_checkpoint("o/m:Q4_0").tower.fingerprint, hub.requests) == (fingerprint, [])


def test_a_model_that_is_cached_without_its_mmproj_serves_text_until_it_is_pulled(hub, repository, tmp_path):
    hub.files = published(repository)
    assert open_checkpoint("o/m:Q4_0", mmproj=repository / TOWER).tower
    hub.requests.clear()
    assert "Run `baton pull o/m:Q4_0`" in open_checkpoint("o/m:Q4_0").why_no_tower
    assert (hub.requests, cached(tmp_path), describe_model("o/m:Q4_0").reads_images) == ([], {Q4}, False)
    assert describe_model(pull_model("o/m:Q4_0")).reads_images


@pytest.mark.parametrize("is_damaged", [False, True])
def test_a_tower_that_baton_cannot_run_is_not_downloaded(hub, repository, tmp_path, is_damaged):
    hub.files = published(repository)
    hub.files[TOWER] = b"GGUF" if is_damaged else hub.files["other/tower"]
    status, said = command("pull", "o/m:Q4_0")
    assert (status, "It takes no images." in said, "'gemma3'" in said) == (0, True, not is_damaged)
    assert open_checkpoint("o/m:Q8_0").tower is None
    assert cached(tmp_path) == {Q4, Q8}


def test_whichever_precision_another_program_has_cached_is_used(hub, repository, tmp_path):
    snapshot = hub_model(tmp_path / "hub", "o/m", repository)
    (snapshot / TOWER).unlink()
    assert find_local("o/m:Q4_0").mmproj == snapshot / "mmproj-F32.gguf"
    by_name, by_path = open_checkpoint("o/m:Q4_0"), open_checkpoint(snapshot / Q4)
    assert (by_name.tower.fingerprint, hub.requests) == (by_path.tower.fingerprint, [])


def test_lm_studios_and_ollamas_models_have_their_towers(repository, tmp_path):
    files = [
        lm_studio_model(tmp_path / "lmstudio", f"p/T-GGUF/{each}", repository / each) for each in (Q4, TOWER)
    ]
    ollama_model(tmp_path / "ollama", "t", repository / Q4, projector=repository / TOWER)
    ollama, studio = local_models()
    assert (list(studio.files), studio.weights) == (files, files[:1])
    assert [each.stat().st_size for each in ollama.weights] == [files[0].stat().st_size]
    assert all(describe_model(each.name).reads_images for each in (ollama, studio))


def test_in_a_users_folder_a_doubtful_file_is_named_and_not_taken(repository, tmp_path):
    for name, file in {"Q4_0/a.gguf": Q4, "mmproj-F16.gguf": TOWER, "b.gguf": "other/tower"}.items():
        lm_studio_model(tmp_path / "own", name, repository / file)
    model = str(tmp_path / "own/Q4_0/a.gguf")
    assert describe_model(model).model.mmproj == tmp_path / "own/mmproj-F16.gguf"  # by the name in its header
    (tmp_path / "own/b.gguf").write_bytes((repository / Q8).read_bytes())  # which has that name too
    assert "beside mmproj-F16.gguf, and no name shows" in open_checkpoint(model).why_no_tower
    assert not describe_model(model).reads_images


def test_a_pull_adds_a_processor_and_a_towers_shard_which_a_whole_model_may_lack(hub, tmp_path):
    folder = tiny_vision_checkpoint(tmp_path / "seeing", "smolvlm", shards=8, num_hidden_layers=1)
    hub.files = published(folder)
    model = find_local(pull_model("o/m"))
    assert {path.name for path in model.files} == cached(tmp_path) == set(hub.files)
    hub.requests.clear()
    assert open_checkpoint("local://o/m").tower.fingerprint == open_checkpoint(folder).tower.fingerprint
    index = json.loads(hub.files["model.safetensors.index.json"])["weight_map"]
    text = {index[name] for name in index if "text_model" in name or "lm_head" in name}
    lacking = set(index.values()) - text
    assert lacking
    for name in (*lacking, "preprocessor_config.json"):
        (model.path / name).unlink()
    checkpoint = open_checkpoint("local://o/m")
    checkpoint.find_tensors()
    assert ("baton pull" in checkpoint.why_no_tower, hub.requests) == (True, [])
    assert find_local(pull_model("o/m")).files == model.files
