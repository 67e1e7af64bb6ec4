"""A text's vector has the bits of its plain run, whatever else the mesh does."""

import asyncio
import random

import pytest
from safetensors.numpy import load_file, save_file

from baton.backends.interface import Runtime
from baton.gateway.errors import NotFiniteError
from baton.gateway.mesh.interface import Job, PooledRows, RoutingTerms
from baton.model.checkpoint.reader import open_checkpoint
from baton.protocol.keys import new_id
from baton.protocol.sampling import Sampling
from tests.support.embedders import embed_directly, tiny_embedder, write_modules
from tests.support.mesh import running_mesh

DECODER_MEAN = "qwen3 by its mean"


def workload(folder, kind, count=12):
    """Jobs of mixed length, some with a common start, and the plain run's vectors."""
    tiny_embedder(folder, kind.split()[0])
    if kind == DECODER_MEAN:
        write_modules(folder)
    spec, rng = open_checkpoint(str(folder)).spec, random.Random(0)
    start = rng.choices(range(4, 256), k=40)
    texts = [
        [*start[: rng.choice([0, 40])], *rng.choices(range(4, 256), k=rng.randint(2, 80))]
        for _ in range(count)
    ]
    seconds = [rng.randrange(len(text)) * kind.endswith("score") for text in texts]
    jobs = [
        Job(
            tuple(text),
            Sampling(max_tokens=0),
            pooled=PooledRows(spec.pooling.wanted(len(text), causal=spec.causal), second=second),
        )
        for text, second in zip(texts, seconds, strict=True)
    ]
    return jobs, [each.tobytes() for each in embed_directly(folder, texts, seconds)]


async def pooled(mesh, jobs, tier="standard", on_update=None):
    vectors = {}
    async with mesh.link.generate(new_id(), RoutingTerms(mesh.model), jobs, tier) as generation:
        async for updates in generation:
            assert vectors.keys().isdisjoint(update.job for update in updates)
            vectors |= {update.job: update.vector for update in updates}
            if on_update:
                await on_update(len(vectors))
    return [vectors[index] for index in range(len(jobs))]


@pytest.mark.parametrize(
    ("kind", "bus_url", "threads", "options"),
    [
        ("bert", "redis", 2, {}),
        ("bert-score", "memory", 1, {"stages": 3, "depth": 3, "max_step_rows": 7}),
        ("gemma", "redis", 1, {"stages": 2, "max_step_rows": 200}),
        ("qwen3", "memory", 2, {"stages": 2, "depth": 2, "max_step_rows": 24}),
        (DECODER_MEAN, "redis", 1, {"max_step_rows": 24}),
    ],
    indirect=["bus_url"],
)
async def test_vectors_are_the_same_in_any_batch_order_split_and_bus(bus, tmp_path, kind, threads, options):
    jobs, expected = workload(tmp_path, kind)
    async with running_mesh(bus, tmp_path, Runtime(threads=threads), **options) as mesh:
        found = await asyncio.gather(
            pooled(mesh, jobs), pooled(mesh, jobs[::-1], "flex"), pooled(mesh, jobs[:3], "fast")
        )
        assert found == [expected, expected[::-1], expected[:3]]
        pipeline = await mesh.at_rest()
        assert pipeline["cached_tokens"] == pipeline["pages_cached"] == pipeline["pages_used"] == 0


@pytest.mark.parametrize("bus_url", ["redis"], indirect=True)
@pytest.mark.parametrize(("kind", "victim"), [("bert", "stage1"), (DECODER_MEAN, "sampler")])
async def test_vectors_are_the_same_when_a_worker_is_replaced_in_mid_request(bus, tmp_path, kind, victim):
    jobs, expected = workload(tmp_path, kind)
    async with running_mesh(bus, tmp_path, stages=2, max_step_rows=48) as mesh:

        async def replace_once(done):
            if victim in mesh.services:
                await mesh.stop(victim)
                mesh.start(f"{victim} again", **({"rank": 1} if victim == "stage1" else {}))

        assert await pooled(mesh, jobs * 8, on_update=replace_once) == expected * 8
        await mesh.until(lambda status: status["gateways"] and status["pipelines"][0]["recoveries"])


@pytest.mark.parametrize("bus_url", ["memory"], indirect=True)
async def test_replicas_share_a_request_and_give_the_same_vectors(bus, tmp_path):
    jobs, expected = workload(tmp_path, "nomic")
    async with running_mesh(bus, tmp_path) as mesh:
        for name in ("batcher", "sampler", "stage"):
            mesh.start(f"{name} of another", pipeline="other")
        await mesh.until(lambda _: len(mesh.link._ledger.pipelines) == 2)
        assert await pooled(mesh, jobs) == expected
        await mesh.until(lambda status: all(each["steps"] for each in status["pipelines"]))


@pytest.mark.parametrize("bus_url", ["memory"], indirect=True)
async def test_a_text_that_overflows_fails_its_own_request_and_no_other(bus, tmp_path):
    jobs, expected = workload(tmp_path, "bert", count=4)
    tensors = {name: array.copy() for name, array in load_file(tmp_path / "model.safetensors").items()}
    next(array for name, array in tensors.items() if "word_embeddings" in name)[300] = 3e38
    save_file(tensors, tmp_path / "model.safetensors")
    async with running_mesh(bus, tmp_path) as mesh:
        spoilt = Job((5, 300, 5), Sampling(max_tokens=0), pooled=PooledRows(3))
        failure, found = await asyncio.gather(
            pooled(mesh, [spoilt]), pooled(mesh, jobs), return_exceptions=True
        )
        assert isinstance(failure, NotFiniteError) and found == expected
