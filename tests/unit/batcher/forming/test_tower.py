"""The memory that images get, and that text does not pay for."""

from dataclasses import replace

import pytest

from baton.batcher.forming.tower import TowerSummary
from baton.gateway.mesh.interface import Job, RoutingTerms
from baton.gateway.mesh.ledger import JobLedger, ReadyPipeline
from baton.gateway.mesh.state import RequestState
from baton.protocol.leases import PipelineLoad
from baton.protocol.messages import SequenceProgress
from baton.protocol.sampling import Sampling, Token
from tests.support.forming import form_published
from tests.support.image_world import fake_spec

GB = 10**9
TOWER = TowerSummary(fake_spec(patch=16, merge=2, hidden=1152, tokens=16384), "t", {"none": GB})
OWN = {"tower", "why_no_tower", "tile_room", "most_tile_room"}


def formed(gibs, tower=TOWER):
    return form_published("gpt-oss-20b", "none", gibs, tower=tower)


@pytest.mark.parametrize("gibs", [7, 16, 64])
def test_a_tower_changes_no_placement_until_an_image_needs_room(gibs):
    assert formed(gibs).model_dump(exclude=OWN) == formed(gibs, "").model_dump(exclude=OWN)


def test_a_roomy_stage_has_room_for_any_image_from_the_start():
    assert formed(64).tile_room > 3 * GB


def test_the_cache_gives_up_what_an_image_needs_and_at_most_half():
    first = formed(16)
    small, large = (formed(16, TOWER.reserving(size, first)) for size in (GB // 10, first.most_tile_room))
    assert first.tile_room < GB // 10 < small.tile_room < first.most_tile_room <= large.tile_room
    assert first.pages > small.pages > large.pages > 0
    assert large.most_tile_room == large.tile_room


def test_a_cache_of_a_stated_size_gives_way_too():
    first = form_published("phi-4", "none", 32, tower=TOWER, kv_memory=4 * GB)
    tower = TOWER.reserving(first.most_tile_room, first)
    assert 0 < form_published("phi-4", "none", 32, tower=tower, kv_memory=4 * GB).pages < first.pages / 2


def test_a_tower_that_cannot_fit_leaves_the_text_model_and_says_why():
    placement = formed(16, replace(TOWER, weights={"none": 9 * GB}))
    assert not placement.tower and "no room for the image tower's 9,000 MB" in placement.why_no_tower


def test_a_job_goes_on_in_a_lowered_context_and_fails_by_name_if_it_fills_that():
    ledger = JobLedger("0" * 16, lambda: None)
    ledger.set_pipelines([ReadyPipeline("m", "e", "f", 4, PipelineLoad(), lowered_from=9)])
    job = Job((1, 2), Sampling(max_tokens=7))
    request = ledger.open(RequestState("r", RoutingTerms("m", "f"), "standard", [job], ledger))
    ((_, orders),) = ledger.take_orders()
    assert orders.submits[0].sampling.max_tokens == 2
    tokens = tuple(Token(position=position, id=5) for position in (2, 3))
    ledger.apply(SequenceProgress(ticket=0, tokens=tokens, finish="length"))
    assert request.unread_tokens == 2 and "lowered to 4 tokens" in request.failure
