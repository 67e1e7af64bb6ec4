"""Images and long texts take turns with the memory, and a tower that kills its stage is left alone."""

from baton.batcher.cache.tiles import TowerLimits
from baton.batcher.scheduling import image_gate
from baton.batcher.scheduling.image_gate import BUSY, CRASHING, LENDING, RECALLING, ImageGate
from baton.batcher.scheduling.limits import SchedulerLimits
from baton.batcher.scheduling.scheduler import Scheduler
from tests.simulation.test_encoding import GATEWAY, ICON, SPEC, submit, tile

IMAGE, TEXT, LONG = submit(0, 80, [tile(4, ICON)], tokens=9), submit(1, 20), submit(2, 300)
UNDER_WAY = IMAGE.model_copy(update={"ticket": 3, "tokens": IMAGE.tokens + bytes(4), "report_from": 81})


def epoch(*submits, is_lent):
    shape = {"context": 200, "lowered_from": 400} if is_lent else {"context": 400}
    tower = TowerLimits(SPEC, 200, free=10**9 * is_lent)
    scheduler = Scheduler(SchedulerLimits(pages=25, vocab=9, step_rows=64, depth=1, tower=tower, **shape))
    scheduler.submit(GATEWAY, submits)
    return scheduler


def test_a_long_text_waits_for_the_images_under_way_and_no_new_one_passes_it():
    gate, lent = ImageGate(), epoch(IMAGE, is_lent=True)
    assert gate.admit([LONG, TEXT], lent, 0) == ([TEXT], [])
    assert gate.admit([IMAGE, UNDER_WAY], lent, 1) == ([UNDER_WAY], [(IMAGE, BUSY)])
    assert gate.watch(lent, 2) is None
    lent.cancel(GATEWAY, IMAGE.ticket)
    assert gate.watch(lent, 3) == RECALLING and not gate.is_lent


def test_an_image_borrows_only_once_no_long_text_has_run_for_a_while():
    gate, whole = ImageGate(), epoch(LONG, TEXT, is_lent=False)
    assert gate.admit([IMAGE], whole, 0) == ([], [(IMAGE, BUSY)])
    whole.cancel(GATEWAY, LONG.ticket)
    assert gate.admit([IMAGE], whole, 1) == ([], [(IMAGE, BUSY)]) and not gate.verdict
    assert gate.admit([IMAGE], whole, image_gate.TEXT_SECONDS) == ([], [])
    assert gate.verdict == LENDING and gate.is_lent


def test_images_are_refused_for_a_while_after_loading_has_killed_the_stage_three_times():
    gate = ImageGate()
    for died in (True, False, True, True):
        scheduler = epoch(IMAGE, is_lent=True)
        assert gate.admit([IMAGE], scheduler, 0) == ([IMAGE], []) and scheduler.schedule().tower.load
        gate.end_epoch(scheduler, 0, first_stage_died=died)
    scheduler = epoch(is_lent=True)
    assert gate.admit([IMAGE, TEXT], scheduler, 1) == ([TEXT], [(IMAGE, CRASHING)])
    assert gate.admit([IMAGE], scheduler, image_gate.CRASH_SECONDS) == ([IMAGE], [])


def test_a_suspect_runs_before_the_tower_is_loaded():
    scheduler = epoch(IMAGE, TEXT.model_copy(update={"alone": True}), is_lent=True)
    step = scheduler.schedule()
    assert step.chunks and not step.tower.load
