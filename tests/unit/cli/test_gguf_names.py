"""The commands, given GGUF models."""

import os

import pytest

from baton.cli.config.flags import UsageError
from baton.cli.main import parse
from baton.cli.plan.models import find_model
from baton.model.checkpoint.gguf.files import find_gguf
from tests.support.gguf.tiny import WIDE, tiny_gguf


@pytest.fixture(autouse=True)
def afresh(monkeypatch, tmp_path):
    monkeypatch.chdir(tmp_path)
    for name in [name for name in os.environ if name.startswith("BATON_") and name != "BATON_CACHE"]:
        monkeypatch.delenv(name)
    (tmp_path / "etc/models").mkdir(parents=True)
    for name in ("a,b-Q8_0.gguf", "small.gguf"):
        (tmp_path / "etc/models" / name).touch()


def models(*argv):
    return parse(["serve", *argv])[1].models


def test_a_config_file_names_files_and_tagged_folders_beside_itself(tmp_path):
    (tmp_path / "etc/b.toml").write_text(
        'models = [{model = "models:Q8_0", draft = "models/small.gguf"}, "models/small.gguf", "o/m:Q4_K_M"]'
    )
    served = models("--config", "etc/b.toml")
    assert [each.model for each in served] == ["etc/models:Q8_0", "etc/models/small.gguf", "o/m:Q4_K_M"]
    assert (served[0].draft, served[1].alias) == ("etc/models/small.gguf", ["models/small.gguf"])


def test_a_variable_may_name_a_file_with_a_comma(monkeypatch):
    monkeypatch.setenv("BATON_MODEL", "etc/models/a,b-Q8_0.gguf")
    assert [each.model for each in models()] == ["etc/models/a,b-Q8_0.gguf"]


def test_two_tags_are_two_models_and_two_spellings_are_one():
    assert len(models("o/m:Q8_0", "o/m:Q4_K_M")) == 2
    for names in (["o/m:Q8_0", "hf.co/O/m:q8_0"], ["etc/models/small.gguf", "./etc/models/small.gguf"]):
        with pytest.raises(UsageError, match="named twice"):
            models(*names)


@pytest.mark.parametrize(
    ("family", "types", "precision"),
    [("llama", "Q4_K_M", "mostly Q4_K ("), ("qwen3_moe", "Q8_0", "mostly Q8_0 ("), ("llama", "BF16", "bf16")],
)
def test_the_planner_counts_a_files_matrices_as_they_are_stored(family, types, precision):
    tiny_gguf("m.gguf", family, types, **WIDE)
    model, entries = find_model("m.gguf"), find_gguf("m.gguf").tensors.values()
    assert model.stored.name.startswith(precision)
    stored = sum(each.nbytes for each in entries if len(each.shape) > 1)
    assert sum(model.layer_bytes(model.stored)) == pytest.approx(stored)
