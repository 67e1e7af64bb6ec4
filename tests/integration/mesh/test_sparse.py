"""Sparse attention changes the output, says so, and is exact for its budget however the mesh is run."""

import random
from dataclasses import replace

import pytest

from baton import kernels
from baton.backends.interface import Runtime
from baton.backends.load import fingerprint, resolve
from baton.bus import connect
from baton.cli.config.flags import UsageError, read_settings
from baton.cli.config.settings import ServeSettings
from baton.gateway.mesh.interface import Job
from baton.model.checkpoint.reader import open_checkpoint
from baton.model.errors import ModelError
from baton.model.sparse import budget_in
from baton.protocol.sampling import Sampling
from baton.sampler.drafting import weights
from tests.support import direct
from tests.support.mesh import empty_mesh, running_mesh
from tests.support.servers import serve
from tests.support.tiny import tiny_checkpoint

BUDGET = 128
SPARSE = Runtime(sparse=BUDGET)
TEXT = tuple(random.Random(0).choices(range(3, 320), k=300))
JOBS = [
    Job(TEXT, Sampling(max_tokens=100, logprobs=2)),
    Job((*TEXT[:250], 7, 8, 9), Sampling(max_tokens=100, logprobs=2, temperature=1.0, seed=1)),
    Job(TEXT[::-3], Sampling(max_tokens=100, logprobs=2)),  # outgrows the budget while it generates
]

pytestmark = pytest.mark.skipif(not kernels.available(), reason="only the native back end is bit-exact")


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    return tiny_checkpoint(tmp_path_factory.mktemp("model"))


@pytest.fixture(scope="module")
def plain(model):
    loaded = direct.load(model, sparse=BUDGET)
    return [(direct.generate(*loaded, job.prompt, job.sampling), "length") for job in JOBS]


@pytest.fixture
async def bus():
    bus = await connect("memory")
    yield bus
    await bus.close()


async def counts(mesh, name):
    """The pipeline's counts, once it has reported some of `name`."""
    return (await mesh.until(lambda now: any(each[name] for each in now["pipelines"])))["pipelines"][0]


def test_the_output_leaves_the_dense_one_only_past_the_budget(model):
    scored = Sampling(max_tokens=0, logprobs=0, score_prompt=True)
    dense, sparse = (direct.generate(*direct.load(model, sparse=s), TEXT, scored) for s in (0, BUDGET))
    assert sparse[:BUDGET] == dense[:BUDGET]
    assert all(ours != theirs for ours, theirs in zip(sparse[BUDGET:], dense[BUDGET:], strict=True))


@pytest.mark.parametrize(
    ("runtime", "batcher"),
    [
        ({}, {}),
        ({}, {"max_step_rows": 7}),
        ({"threads": 2}, {"max_step_rows": 41, "stages": 4, "depth": 3}),
        ({"isa": "scalar"}, {"stages": 2}),
    ],
    ids=str,
)
async def test_chunks_stages_threads_and_kernel_sets_change_no_bit(bus, model, plain, runtime, batcher):
    async with running_mesh(bus, model, replace(SPARSE, **runtime), **batcher) as mesh:
        assert await mesh.generate(JOBS) == plain


async def test_a_cache_hit_equals_a_miss_even_on_generated_pages(bus, model, plain):
    tokens, _ = plain[0]
    longer = Job((*TEXT, *(t.id for t in tokens[:70])), Sampling(max_tokens=30, logprobs=2))
    async with running_mesh(bus, model, SPARSE) as mesh:
        assert await mesh.generate(JOBS[:1]) == plain[:1]
        assert await mesh.generate([longer]) == [(tokens[70:], "length")]
        assert (await counts(mesh, "cached_tokens"))["cached_tokens"] == 368


async def test_preemption_and_recycled_pages_change_no_bit(bus, model, plain):
    # 32 pages: four layers' keys and values, and two layers' bounds.
    memory = 32 * (4 * 2048 + 2 * 128)
    async with running_mesh(bus, model, SPARSE, kv_memory=memory) as mesh:
        assert await mesh.generate(JOBS) == plain
        assert (await counts(mesh, "preemptions"))["pages"] == 32


@pytest.mark.parametrize("drafter", ["prediction", "draft model"])
async def test_rejected_guesses_leave_no_trace(bus, model, plain, drafter, monkeypatch, free_drafts):
    loaded, load = [], weights.load_layers
    monkeypatch.setattr(weights, "load_layers", lambda *args: loaded.append(args[-1]) or load(*args))
    jobs, drafting = JOBS, {"draft": str(model)}
    if drafter == "prediction":
        guesses = [tuple(5 if t.position % 13 == 0 else t.id for t in tokens) for tokens, _ in plain]
        jobs, drafting = [replace(job, prediction=own) for job, own in zip(JOBS, guesses, strict=True)], {}
    async with empty_mesh(bus, model, SPARSE) as mesh:
        mesh.start("batcher")
        mesh.start("sampler", **drafting)
        mesh.start("stage")
        await mesh.ready()
        assert await mesh.generate(jobs) == plain
        await mesh.until(
            lambda now: any(5 <= each["accepted"] < each["drafted"] for each in now["pipelines"])
        )
    assert [runtime.sparse for runtime in loaded] == [0] * len(drafting)


async def test_a_replay_after_a_stage_is_lost_changes_no_bit(bus, model, plain):
    async with running_mesh(bus, model, SPARSE, stages=2) as mesh:
        first = (await mesh.ready())["pipelines"][0]["epoch"]

        async def on_update(tokens):
            if "stage1" in mesh.services and len(tokens[0]) > 20:
                await mesh.stop("stage1")
                mesh.start("spare", rank=1)

        assert await mesh.generate(JOBS, on_update) == plain
        assert (await mesh.ready())["pipelines"][0]["epoch"] != first


async def test_a_dense_worker_cannot_join_a_sparse_pipeline(bus, model):
    async with running_mesh(bus, model, SPARSE) as mesh:
        mesh.start("dense", runtime=Runtime())
        await mesh.until(lambda now: any("-s128-" in each.get("reason", "") for each in now["workers"]))


def test_each_budget_has_a_fingerprint_that_names_it(model):
    budgets = [0, 128, 1024]
    assert [budget_in(fingerprint(open_checkpoint(model), Runtime(sparse=s))) for s in budgets] == budgets


def test_the_flag_reaches_the_stages_and_shows_to_clients(model, plain):
    with serve(str(model), "--sparse-attention", str(BUDGET), "--stages", "2") as server:
        (listed,) = server.client.models.list()
        reply = server.client.completions.create(
            model=listed.id, prompt=list(TEXT), max_tokens=5, temperature=0, logprobs=2
        )
    assert listed.sparse_attention == BUDGET
    assert reply.system_fingerprint.startswith("baton-native-none-s128-")
    assert reply.choices[0].logprobs.token_logprobs == [token.logprob for token in plain[0][0][:5]]


@pytest.mark.parametrize("budget", [-128, 112, 1000, 2**40])
def test_an_impossible_budget_is_refused(budget):
    complaint = rf"--sparse-attention .*{budget}.*multiple of 16 tokens from 128"
    with pytest.raises(UsageError, match=complaint):
        read_settings(ServeSettings, {"sparse_attention": str(budget)})
    with pytest.raises(ModelError, match=complaint):
        resolve(Runtime(sparse=budget))
