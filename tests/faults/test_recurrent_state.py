"""Recurrent state dies with its epoch, and prefill rebuilds it: no stream of a hybrid model changes."""

from operator import itemgetter

import pytest

from tests.support.faults.faults import FAULTS
from tests.support.faults.rig import DECODE, PREFILL, Rig
from tests.support.tiny import tiny_checkpoint


@pytest.fixture(scope="module")
def rig(model, tmp_path_factory):
    """It asks for `model` to be skipped where the other fault tests are."""
    with Rig(tiny_checkpoint(tmp_path_factory.mktemp("hybrid"), "qwen3_5_moe_text")) as rig:
        yield rig


@pytest.mark.parametrize(("role", "place"), [("stage", DECODE), ("sampler", PREFILL), ("batcher", DECODE)])
def test_a_killed_service_changes_no_stream(rig, role, place):
    rig.staff(gateway=1, batcher=2, stage=3, sampler=2)
    before = rig.epochs()
    rig.survive(FAULTS[f"{role} killed"], itemgetter(0), place)
    assert rig.epochs().isdisjoint(before)
    assert any(each["state_slots"] for each in rig.mesh()["pipelines"])
