"""Replies that Baton 0.1.0 gave under grammars and prompts that have changed since. They still verify."""

import json
from pathlib import Path

import pytest

from baton.cli.verify.command import verify
from baton.cli.verify.settings import VerifySettings
from tests.integration.test_verify import dated_checkpoint, receipt_in
from tests.unit.gateway.families import CODER, LLAMA

SAVED = Path(__file__).with_name("receipts-v1.jsonl")
TEMPLATES = {"qwen3-coder": CODER, "llama3": LLAMA}


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return dated_checkpoint(tmp_path_factory.mktemp("model"))


def checked(saved, folder, tmp_path, capsys):
    file, template = tmp_path / "reply.json", tmp_path / "template.jinja"
    file.write_text(json.dumps(saved))
    template.write_text(TEMPLATES.get(saved["template"], ""))
    flags = {"chat_template": template} if saved["template"] in TEMPLATES else {}
    return verify(VerifySettings(file=file, model=str(folder), threads=1, **flags)), capsys.readouterr().out


@pytest.mark.parametrize("number", range(12))
def test_it_verifies_as_version_1_and_says_what_was_ignored(folder, tmp_path, capsys, number):
    saved = json.loads(SAVED.read_text().splitlines()[number])
    status, said = checked(saved, folder, tmp_path, capsys)
    assert status == 0, said
    assert ("ignored    all or part of 'format'" in said) == ("format" in saved["request"])
    receipt_in(saved)["version"] = 2
    assert checked(saved, folder, tmp_path, capsys)[0] != 0
