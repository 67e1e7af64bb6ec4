"""Recurrent layers over the whole mesh, with very few slots and in unusual models: no bit changes."""

import asyncio

import pytest

from baton import kernels
from baton.backends.footprint import page_bytes, slot_bytes
from baton.backends.interface import Runtime
from baton.bus import connect
from baton.gateway.mesh.interface import Job
from baton.model.checkpoint.reader import open_checkpoint
from baton.protocol.sampling import Sampling
from tests.support.jobs import plain, text
from tests.support.mesh import empty_mesh, running_mesh
from tests.support.tiny import tiny_checkpoint

pytestmark = pytest.mark.skipif(not kernels.available(), reason="only the native back end is bit-exact")


def job(prompt, max_tokens=12, seed=0):
    return Job(prompt, Sampling(max_tokens=max_tokens, temperature=1.0, seed=seed, logprobs=2))


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    return tiny_checkpoint(tmp_path_factory.mktemp("model"), "granitemoehybrid")


@pytest.mark.parametrize("slots", [1, 2, 3])
async def test_sequences_that_take_each_others_slots_change_no_bit(model, slots):
    jobs = [job(text(40, 0) + text(5, seed), 60, seed) for seed in range(3)]
    async with empty_mesh(await connect("memory"), model) as mesh:
        mesh.start("batcher", kv_memory=mesh.small_cache(64, slots), lease_seconds=30)
        mesh.start("sampler", lease_seconds=30)
        mesh.start("stage", lease_seconds=30)
        await mesh.ready()
        urgent, later = job(text(50, 9)), []

        async def interrupt(tokens):
            if not later and any(tokens):
                later.append(asyncio.create_task(mesh.generate([urgent])))

        assert await mesh.generate(jobs, interrupt, tier="flex") == plain(model, jobs)
        assert await later[0] == plain(model, [urgent])
        counts = await mesh.at_rest()
    assert counts["state_slots"] == slots and counts["preemptions"] > 0


async def test_the_least_kv_memory_serves_one_page(model):
    spec, jobs = open_checkpoint(str(model)).spec, [job(text(4, seed)) for seed in range(2)]
    least = sum(page_bytes(spec)) + sum(slot_bytes(spec))
    async with running_mesh(await connect("memory"), model, kv_memory=least) as mesh:
        assert await mesh.generate(jobs) == plain(model, jobs)
        counts = await mesh.at_rest()
    assert (counts["pages"], counts["state_slots"]) == (1, 1)


@pytest.mark.parametrize(("pattern", "stages"), [("M-*E", 4), ("M-M", 1), ("*-", 1)])
async def test_a_stage_or_a_whole_model_may_lack_any_kind_of_state(tmp_path, pattern, stages):
    """In the pattern, M is a recurrent layer and * an attention layer. The others keep nothing."""
    model = tiny_checkpoint(tmp_path, "nemotron_h", hybrid_override_pattern=pattern)
    jobs = [job(text(70, 0), seed=seed) for seed in range(2)]
    async with running_mesh(await connect("memory"), model, stages=stages, lease_seconds=30) as mesh:
        assert await mesh.generate(jobs) == plain(model, jobs)
        assert await mesh.generate(jobs) == plain(model, jobs) and mesh.cached == [64, 64]
        assert bool((await mesh.at_rest())["state_slots"]) == ("M" in pattern)


async def test_a_sparse_budget_applies_to_the_attention_layers_and_is_exact(tmp_path):
    model, jobs = tiny_checkpoint(tmp_path, "qwen3_5_text"), [job(text(300, 0))]
    jobs.append(job(jobs[0].prompt[:290] + text(30, 1)))
    expected = plain(model, jobs, sparse=128)
    assert expected[0] != plain(model, jobs[:1])[0]
    options = {"stages": 2, "max_step_rows": 41, "lease_seconds": 30}
    async with running_mesh(await connect("memory"), model, Runtime(sparse=128), **options) as mesh:
        assert [(await mesh.generate([each]))[0] for each in jobs] == expected
        assert mesh.cached == [288]
