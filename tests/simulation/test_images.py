"""Images in the seeded simulation."""

from collections import Counter

import pytest

from baton.batcher.cache.tiles import TileCache, TileTable
from baton.batcher.scheduling import scheduler, sequence
from baton.batcher.scheduling.layer_slices import hand_over
from baton.protocol.images import ImageTile
from tests.support.fake_model import POISON, expected
from tests.support.image_world import GOOD, ImageWorld, slice_tiles

KINDS = {
    "full": ({}, 30),
    "sliding": ({"slides": True}, 12),
    "whole tiles": ({"slides": True, "whole": True}, 24),
    "recurrent": ({"recurs": True}, 8),
    "all": ({"slides": True, "recurs": True, "whole": True}, 6),
}


def checked(seed, **kinds):
    world = ImageWorld(seed, **kinds).run()
    for index, job in enumerate(world.jobs):
        (tokens, finish), output = expected(job), world.outputs[index]
        assert output == tokens[: len(output)], f"seed {seed}"
        if index in world.cancelled or POISON in job.prompt:
            continue
        if any(each.pixels[0] != GOOD for each in job.images) or (job.images and world.load_fails):
            assert world.requests[index].failure, f"seed {seed}"
            world.seen["failed"] += 1
        else:
            assert (output, world.finishes[index]) == (tokens, finish), f"seed {seed}"
    load = world.scheduler.load()
    assert (load.sequences, load.pages_used, load.window_pages_used, load.state_slots_used) == (0, 0, 0, 0)
    assert not world.scheduler.awaits_pixels
    assert all(tables.images.keys() <= {*world.scheduler.running.finished} for tables in world.tables)
    assert all(each.waiting.keys() <= {*world.scheduler.running.finished} for each in world.runners)
    return world


@pytest.mark.parametrize("kind", KINDS)
def test_every_interleaving_with_images_gives_the_plain_output(kind):
    (kinds, seeds), seen = KINDS[kind], Counter()
    for seed in range(seeds):
        world = checked(seed, **kinds)
        seen.update(world.seen, preemptions=world.preemptions, replays=world.epochs - 1)
    assert seen["preemptions"] or kind == "all"
    cut = "overlong" if kinds.get("whole") else "inside"
    assert all(seen[each] for each in ("pieces", "failed", "replays", cut)), seen


def test_every_interleaving_with_tiles_in_slices_gives_the_plain_output(monkeypatch):
    slice_tiles(monkeypatch, 4)
    seen = sum((checked(seed, slides=True, whole=True).seen for seed in range(24)), Counter())
    assert all(seen[each] for each in ("slices", "handed on", "forgotten", "inside")), seen


def shared_too_soon(own):
    own.sequence.fill(own.size.rows)
    return hand_over(own)


@pytest.mark.parametrize(
    ("owner", "name", "fault", "complaint"),
    [
        (sequence, "tiles_by_page", lambda _: {}, " read "),
        (ImageTile, "key", lambda tile, scope: (scope, b"", tile.width, tile.height), " read "),
        (TileTable, "unbroken", lambda *_: None, "ends inside a tile"),
        (scheduler, "hand_over", shared_too_soon, " read "),
        (TileCache, "trim", lambda *_: None, "more than its room"),
    ],
)
def test_the_simulation_catches_faulty_tiles(monkeypatch, owner, name, fault, complaint):
    monkeypatch.setattr(owner, name, fault)
    slice_tiles(monkeypatch, 4)
    with pytest.raises(AssertionError, match=complaint):
        for seed in range(200):
            ImageWorld(seed, slides=True, whole=True).run()
