"""The memory that images get, and that text does not pay for."""

from dataclasses import replace

import pytest

from baton.batcher.forming.formation import CheckpointSummary
from baton.batcher.forming.loan import with_loan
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
OWN = {"tower", "why_no_tower", "tile_room", "most_tile_room", "tile_tokens", "image_context"}


def formed(gibs, tower=TOWER, *, is_lent=False, **options):
    def form(model):
        return form_published("gpt-oss-20b", "none", gibs, tower=model.tower, **options)

    return with_loan(form, CheckpointSummary(None, "c", {}, None, tower), is_lent=is_lent)


@pytest.mark.parametrize("gibs", [7, 16, 64])
def test_a_tower_changes_no_placement_until_an_image_needs_room(gibs):
    assert formed(gibs).model_dump(exclude=OWN) == formed(gibs, "").model_dump(exclude=OWN)


def test_a_roomy_stage_has_room_for_any_image_from_the_start():
    assert formed(64).tile_room > 3 * GB


def test_a_loan_to_images_changes_no_limit_that_clients_are_told():
    whole, lent = formed(16), formed(16, is_lent=True)
    assert whole.tile_room < lent.tile_room and whole.pages > lent.pages
    assert lent.context < whole.context == lent.offered_context
    for each in (whole, lent):
        assert (each.image_context, each.most_tile_room) == (lent.context, lent.tile_room)
        assert 0 <= lent.tile_room - TOWER.spec.encoding_bytes(32 * each.tile_tokens, 32) < GB // 1000


def test_a_cache_of_a_stated_size_gives_way_too():
    first = form_published("phi-4", "none", 32, tower=TOWER, kv_memory=4 * GB)
    tower = replace(TOWER, reserved=first.most_tile_room)
    assert 0 < form_published("phi-4", "none", 32, tower=tower, kv_memory=4 * GB).pages < first.pages / 2


def test_a_tower_that_cannot_fit_leaves_the_text_model_and_says_why():
    placement = formed(16, replace(TOWER, weights={"none": 9 * GB}))
    assert not placement.tower and "no room for the image tower's 9,000 MB" in placement.why_no_tower


def test_a_job_pauses_where_a_lent_cache_ends_and_then_asks_for_the_whole_one():
    ledger = JobLedger("0" * 16, lambda: None)
    ledger.set_pipelines([ReadyPipeline("m", "e", "f", 9, PipelineLoad(), lowered_to=4)])
    job = Job((1, 2), Sampling(max_tokens=7))
    request = ledger.open(RequestState("r", RoutingTerms("m", "f"), "standard", [job], ledger))
    ((_, orders),) = ledger.take_orders()
    assert orders.submits[0].end == 4
    tokens = tuple(Token(position=position, id=5) for position in (2, 3))
    ledger.apply(SequenceProgress(ticket=0, tokens=tokens, finish="length"))
    ((_, orders),) = ledger.take_orders()
    assert (orders.submits[0].end, request.unread_tokens, request.failure) == (9, 2, None)
