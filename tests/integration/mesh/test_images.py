"""Images through the real services: the reply is the plain run's, and a fault harms only its own request."""

import asyncio
import threading
from collections import Counter
from dataclasses import replace
from functools import cache, partial
from types import SimpleNamespace
from unittest.mock import patch

import numpy as np
import pytest

from baton import kernels
from baton.backends.interface import Runtime
from baton.batcher.cache.pools import PagePools
from baton.batcher.scheduling.cost import TowerCost
from baton.bus import connect
from baton.gateway.errors import MeshError, NotFiniteError, UnrunnableError
from baton.gateway.mesh import pixels
from baton.gateway.mesh.client import MeshClient
from baton.gateway.mesh.interface import Job, JobTile, RoutingTerms
from baton.model.checkpoint.reader import open_checkpoint
from baton.model.errors import ModelError
from baton.protocol.sampling import Sampling
from baton.stage import service as stage
from baton.stage import tower_loading
from baton.stage.layer_slices import SliceRunner
from tests.support.image_jobs import RandomImage, image_job, plain_with_images
from tests.support.image_world import slice_tiles
from tests.support.jobs import text
from tests.support.mesh import empty_mesh, running_mesh, unpriced_drafts
from tests.support.tiny import tiny_vision_checkpoint

TEXT = Job(text(20, 0), Sampling(max_tokens=12, logprobs=2))
# A hybrid with M-RoPE; sliding layers with whole tiles; and plain layers.
SHAPES = {"qwen3_5": ((7, 6), (3, 5)), "gemma4_large": ((9, 7), (4, 5)), "smolvlm": ((3, 3), (3, 3))}

# The services share this process. If a pause of it ended their leases, tiles would be encoded again.
steady_mesh = partial(running_mesh, lease_seconds=30)

pytestmark = pytest.mark.skipif(not kernels.available(), reason="only the native back end is bit-exact")


@pytest.fixture(scope="module")
def models(tmp_path_factory):
    return cache(lambda kind: tiny_vision_checkpoint(tmp_path_factory.mktemp(kind), kind))


@pytest.fixture
async def memory():
    bus = await connect("memory")
    yield bus
    await bus.close()


class WatchedTower:
    """Stands between the stage and the real tower, and calls `before` ahead of each piece."""

    def __init__(self, monkeypatch):
        self.counts, self.before, self.load = Counter(), lambda stop: None, tower_loading.load_tower
        self.has_begun = threading.Event()
        monkeypatch.setattr(tower_loading, "load_tower", self._loaded)

    def _loaded(self, *arguments):
        self.counts["loads"] += 1
        self.tower = self.load(*arguments)
        return self

    def start(self, array):
        self.counts["tiles"] += 1
        self.has_begun.set()
        return WatchedEncoding(self, self.tower.start(array))


class WatchedEncoding:
    def __init__(self, watch, encoding):
        self._watch, self._encoding = watch, encoding

    def advance(self, stop):
        self._watch.counts["pieces"] += 1
        self._watch.before(stop)
        self._encoding.advance(stop)

    @property
    def rows(self):
        return self._encoding.rows


@pytest.fixture
def tower(monkeypatch):
    """A tiny tower is so quick that it would never be cut, so the batcher is told that it is slow."""
    observe = TowerCost.observe

    def slowly(self, spec, tile, start, stop, seconds):
        observe(self, spec, tile, start, stop, spec.flops(tile.width, tile.height, start, stop) / 4e6)

    monkeypatch.setattr(TowerCost, "observe", slowly)
    return WatchedTower(monkeypatch)


@pytest.fixture
def slices(monkeypatch):
    """Whole tiles go in slices. This notes where each stage's part starts, and calls `before` ahead of it."""
    watch, run = SimpleNamespace(starts=[], before=lambda: None), SliceRunner._forward

    def watched(self, own, part):
        watch.starts.append(part.start)
        watch.before()
        return run(self, own, part)

    slice_tiles(monkeypatch, 19)
    monkeypatch.setattr(SliceRunner, "_forward", watched)
    return watch


@cache
def crowd(model, kind):
    """Jobs that share and nearly share four images, and the plain run's outputs."""
    large, small = SHAPES[kind]
    one, twin, two, other = (RandomImage(*shape, n) for n, shape in enumerate((large, large, small, small)))
    opening, question = text(15, 1), text(6, 2)  # the first page holds one row of the image
    jobs = [
        TEXT,
        image_job(model, opening, one, question, max_tokens=24),
        image_job(model, opening, one, question, temperature=1.0, seed=1, choice=1),
        image_job(model, opening, twin, question),
        image_job(model, opening, one, question, two, text(1, 3)),
        image_job(model, opening, one, question, other, text(1, 3), score_prompt=True),
        image_job(model, two, two, text(40, 4), one, question, temperature=0.8, seed=2),
    ]
    jobs.append(replace(jobs[1], images=()))  # an image token with no tile is like any other
    return jobs, plain_with_images(model, jobs)


@pytest.mark.parametrize("kind", SHAPES)
async def test_a_crowd_gets_the_plain_replies_and_encodes_each_image_once(models, memory, tower, kind):
    jobs, expected = crowd(models(kind), kind)
    assert len({tuple(tokens) for tokens, _ in expected}) == len(jobs)
    async with steady_mesh(memory, models(kind)) as mesh:
        assert await mesh.generate([TEXT]) == expected[:1] and not tower.counts
        assert await mesh.generate(jobs) == expected
        assert await mesh.generate(jobs) == expected
        assert (tower.counts["loads"], tower.counts["tiles"]) == (1, 4)

        first, image = jobs[1], jobs[1].images[0].pixels.image
        said, reads = tuple(token.id for token in expected[1][0]), image.reads
        turns = [
            replace(first, prompt=(*first.prompt, *said, *text(5, 5))),
            image_job(models(kind), text(3, 6), image, text(2, 7)),  # only the tile is cached
        ]
        assert await mesh.generate(turns) == plain_with_images(models(kind), turns)
        assert mesh.cached[0] >= first.images[0].tile.end and (tower.counts["tiles"], image.reads) == (
            4,
            reads,
        )

        assert await mesh.generate([first], scope="b") == [expected[1]]
        assert (mesh.cached, tower.counts["tiles"], image.reads) == ([0], 5, reads + 1)


async def kill(mesh, name, **options):
    task, _ = mesh.services.pop(name)
    task.cancel()
    await asyncio.wait([task])
    mesh.start(name, **options)


@pytest.mark.parametrize("kind", SHAPES)
async def test_splits_small_steps_preemption_and_drafts_change_nothing(
    models, redis_url, tower, slices, kind
):
    jobs, expected = crowd(models(kind), kind)
    bus = await connect(redis_url)
    async with empty_mesh(bus, models(kind), Runtime(threads=2)) as mesh:
        mesh.patches.enter_context(unpriced_drafts())
        if kind == "gemma4_large":  # just enough for a window and the largest tile
            mesh.patches.enter_context(patch.object(PagePools, "window_pages", return_value=7))
        kv_memory = mesh.small_cache(14, 4)
        mesh.start("batcher", stages=2, depth=2, max_step_rows=19, kv_memory=kv_memory, lease_seconds=30)
        mesh.start("sampler", draft=mesh.model, draft_quant="int4", lease_seconds=30)
        for rank in range(2):
            mesh.start(f"stage{rank}", rank=rank, lease_seconds=30)
        await mesh.ready()
        slow = asyncio.create_task(mesh.generate(jobs, scope="b", tier="flex"))
        await asyncio.to_thread(tower.has_begun.wait, 30)
        assert await mesh.generate(jobs) == expected == await slow
        counts = await mesh.at_rest()
    await bus.close()
    assert counts["accepted"] and counts["preemptions"] and tower.counts["pieces"] > 3 * tower.counts["tiles"]
    assert any(slices.starts) == (kind == "gemma4_large")


@pytest.mark.parametrize("kind", ["qwen3_5", "gemma4_large"])
async def test_a_stage_that_is_killed_in_mid_encoding_and_in_mid_reply_changes_nothing(
    models, memory, tower, kind
):
    jobs, expected = crowd(models(kind), kind)
    reached, go_on = threading.Event(), threading.Event()

    def hold(stop):
        if tower.counts["pieces"] == 3:
            reached.set()
            go_on.wait(30)

    async def kill_in_reply(tokens):
        if len(tokens[0]) > 2 and not epochs[1:]:
            epochs.append((await mesh.ready())["pipelines"][0]["epoch"])
            await kill(mesh, "stage1", rank=1)

    tower.before = hold
    job = replace(jobs[1], sampling=Sampling(max_tokens=300))
    async with steady_mesh(memory, models(kind), stages=2) as mesh:
        epochs = [(await mesh.ready())["pipelines"][0]["epoch"]]
        reply = asyncio.create_task(mesh.generate([job, jobs[4]], kill_in_reply))
        assert await asyncio.to_thread(reached.wait, 30)
        killing = asyncio.create_task(kill(mesh, "stage0"))
        await mesh.until(lambda status: not status["ready"])
        go_on.set()
        await killing
        assert await reply == [*plain_with_images(mesh.model, [job]), expected[4]]
        assert len({*epochs, (await mesh.ready())["pipelines"][0]["epoch"]}) == 3
    assert tower.counts["loads"] == 2, "a stage that stays first keeps its tower"


@pytest.mark.parametrize("victim", [0, 1])
async def test_a_stage_that_is_killed_between_slices_changes_nothing(models, memory, slices, victim):
    jobs, expected = crowd(model := models("gemma4_large"), "gemma4_large")
    reached, go_on = threading.Event(), threading.Event()

    def hold():
        if slices.starts[-1]:
            reached.set()
            go_on.wait(30)

    slices.before = hold
    async with steady_mesh(memory, model, stages=2) as mesh:
        reply = asyncio.create_task(mesh.generate(jobs))
        assert await asyncio.to_thread(reached.wait, 30)
        killing = asyncio.create_task(kill(mesh, f"stage{victim}", rank=victim))
        await mesh.until(lambda status: not status["ready"])
        slices.starts.clear()
        slices.before = lambda: None
        go_on.set()
        await killing
        assert await reply == expected
    assert set(slices.starts) == set(open_checkpoint(model).spec.cuts)


def with_source(job, source):
    return replace(job, images=(JobTile(job.images[0].tile, source),))


async def test_a_fault_of_the_tower_or_of_the_pixels_fails_only_its_own_request(
    models, memory, tower, monkeypatch
):
    model = models("smolvlm")
    job = image_job(model, text(20, 1), RandomImage(3, 3, 0), text(20, 2))
    expected, load, may_load = plain_with_images(model, [TEXT, job]), tower.load, threading.Event()

    def fail_to_load(*_):
        may_load.wait(30)
        raise ModelError("a tensor is missing")

    def run_out(stop):
        raise MemoryError("no room")

    async def other_pixels():
        return bytes(job.images[0].tile.pixel_bytes)

    async def no_pixels():
        raise OSError("/a/path")

    async with steady_mesh(memory, model) as mesh:
        epoch, tower.load = (await mesh.ready())["pipelines"][0]["epoch"], fail_to_load
        waiting = asyncio.create_task(mesh.generate([job]))
        assert await mesh.generate([TEXT]) == expected[:1] and not waiting.done()
        may_load.set()
        with pytest.raises(UnrunnableError, match="tower could not be loaded: a tensor is missing"):
            await waiting
        tower.load, tower.before = load, run_out
        with pytest.raises(UnrunnableError, match="could not be encoded: MemoryError: no room"):
            await mesh.generate([job])
        tower.before = lambda stop: None
        with monkeypatch.context() as scoped, pytest.raises(NotFiniteError):
            scoped.setattr(WatchedEncoding, "rows", np.full((9, 64), np.inf, np.float32))
            await mesh.generate([job])
        monkeypatch.setattr(pixels, "READ_SECONDS", 0.05)
        sources = {
            other_pixels: "not those",
            no_pixels: "log has the cause$",
            asyncio.Event().wait: "not come",
        }
        for source, reason in sources.items():
            with pytest.raises(MeshError, match=reason):
                await mesh.generate([with_source(job, source)])
        assert await mesh.generate([TEXT, job]) == expected
        assert (await mesh.ready())["pipelines"][0]["epoch"] == epoch


async def test_a_gateway_that_gives_no_pixels_holds_up_no_other_with_the_same_image(models, memory):
    model, asked = models("smolvlm"), asyncio.Event()
    job = image_job(model, text(3, 1), RandomImage(3, 3, 0), text(2, 2))

    async def never():
        asked.set()
        await asyncio.Event().wait()

    async with (
        steady_mesh(memory, model) as mesh,
        MeshClient(memory, mesh.namespace) as other,
        other.generate("r", RoutingTerms(mesh.model), [with_source(job, never)]),
    ):
        await asked.wait()
        assert await mesh.generate([job]) == plain_with_images(model, [job])


async def test_images_run_only_where_the_tower_is_the_one_asked_for(models, memory, monkeypatch):
    model = models("smolvlm")
    job = image_job(model, text(3, 1), RandomImage(3, 3, 0), text(2, 2))
    async with steady_mesh(memory, model) as mesh:
        own = open_checkpoint(mesh.model).tower.fingerprint
        assert mesh.link.offer(mesh.model).tower == own

        async def ask_for(tower):
            async with (
                MeshClient(memory, mesh.namespace, patience=0.05) as link,
                link.generate("r", RoutingTerms(mesh.model, tower=tower), [job]) as generation,
            ):
                await anext(aiter(generation))

        with pytest.raises(MeshError, match=r"none has this request's .* image tower"):
            await ask_for("other")
        monkeypatch.setattr(stage, "identify_tower", lambda _: ("", ""))
        await kill(mesh, "stage0")
        await mesh.until(lambda status: status["ready"] and not status["pipelines"][0]["tower"])
        with pytest.raises(UnrunnableError, match="The first stage has no image tower"):
            await mesh.generate([job])
        with pytest.raises(MeshError, match=r"gave up .* The first stage has no image tower"):
            await ask_for(own)  # as one that was running does
        assert await mesh.generate([TEXT]) == plain_with_images(model, [TEXT])


async def test_images_borrow_from_a_cache_that_had_it_all_and_a_long_text_takes_it_back(memory, tmp_path):
    model = tiny_vision_checkpoint(tmp_path, "smolvlm", max_position_embeddings=8192)
    checkpoint = open_checkpoint(str(model))
    job, sizes = image_job(model, text(3, 1), RandomImage(3, 3, 0), text(2, 2)), checkpoint.weight_bytes()
    room = sum(sizes.layers) + sizes.embedding + PagePools(checkpoint.spec, 8192).size(32)
    async with empty_mesh(memory, model) as mesh:
        mesh.start("batcher")
        mesh.start("sampler")
        mesh.start("stage", memory=room)
        await mesh.ready()
        offer = mesh.link.offer(mesh.model)
        assert offer.image_context < offer.context == 512
        long = Job(text(offer.image_context - 4, 0), Sampling(max_tokens=9, logprobs=2))
        assert await mesh.generate([job]) == plain_with_images(model, [job])
        assert (await mesh.ready())["pipelines"][0]["context"] == offer.image_context
        assert mesh.link.offer(mesh.model) == offer
        assert await mesh.generate([job, long]) == plain_with_images(model, [job, long])
        with pytest.raises(UnrunnableError, match="a very long request"):
            await mesh.generate([job])
