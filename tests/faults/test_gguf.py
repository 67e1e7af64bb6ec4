"""A Q4_K_M file on real processes: recovery and receipts."""

from operator import itemgetter

import pytest

from tests.support.faults.faults import FAULTS
from tests.support.faults.rig import Rig
from tests.support.gguf.tiny import WIDE, tiny_gguf
from tests.support.receipts import verdict


@pytest.fixture(scope="module")
def rig(model, tmp_path_factory):
    """It asks for `model` to be skipped where the other fault tests are."""
    with Rig(tiny_gguf(tmp_path_factory.mktemp("gguf") / "model.gguf", types="Q4_K_M", **WIDE)) as rig:
        rig.staff(gateway=1, batcher=1, stage=3, sampler=1)
        yield rig


def test_a_receipt_verifies_and_an_altered_reply_does_not(rig, tmp_path, capsys):
    request = {"model": rig.model, "prompt": "one two", "max_tokens": 24, "ignore_eos": True, "receipt": True}
    status, response = rig.gateways()[0].request("/v1/completions", request)
    assert status == 200, response
    saved, file = {"request": request, "response": response}, tmp_path / "reply.json"
    status, said = verdict(file, capsys, saved)
    assert status == 0, said
    response["choices"][0]["text"] += " not"
    assert verdict(file, capsys, saved)[0] == 1


def test_a_killed_stage_changes_no_stream(rig):
    before = rig.epochs()
    rig.survive(FAULTS["stage killed"], itemgetter(0))
    assert rig.epochs().isdisjoint(before)
