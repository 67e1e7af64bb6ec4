"""How a mesh forms, refuses, cancels and re-forms, with the real services in one process."""

import asyncio
import math
import threading

import pytest
from structlog.testing import capture_logs

from baton import kernels
from baton.backends.footprint import page_bytes
from baton.backends.interface import Runtime
from baton.bus import connect
from baton.bus.interface import START
from baton.gateway.errors import MeshError
from baton.gateway.mesh.client import MeshClient
from baton.gateway.mesh.interface import Job, RoutingTerms
from baton.model.checkpoint.reader import open_checkpoint
from baton.model.errors import ModelError
from baton.protocol.errors import SetupError
from baton.protocol.keys import BusKeys
from baton.protocol.sampling import Sampling
from baton.sampler.core import Sampler
from baton.stage.core import forward
from tests.support.mesh import empty_mesh, running_mesh
from tests.support.tiny import tiny_checkpoint

SHORT = Job((5, 6, 7), Sampling(max_tokens=4))
ENDLESS = Job((5, 6, 7), Sampling(max_tokens=60_000))


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return tiny_checkpoint(tmp_path_factory.mktemp("tiny"), max_position_embeddings=65536)


@pytest.fixture
async def memory():
    return await connect("memory")


def is_empty(status):
    return status["running"] == status["waiting"] == status["pipelines"][0]["pages_used"] == 0


async def test_services_start_in_any_order_and_the_status_says_what_is_missing(bus, folder):
    async with empty_mesh(bus, folder) as mesh:
        with pytest.raises(MeshError, match="no batcher is running"):
            mesh.link.availability(mesh.model)
        mesh.start("late", rank=1)
        mesh.start("batcher", stages=2)
        await mesh.until(lambda status: "1 of 2 stages, 0 of 1 sampler" in status["reason"])
        mesh.start("sampler")
        mesh.start("early", rank=0)
        status = await mesh.ready()
        assert [(worker["role"], worker["layers"]) for worker in status["workers"]] == [
            ("batcher", None),
            ("stage", [0, 2]),
            ("stage", [2, 4]),
            ("sampler", None),
        ]
        [(tokens, finish)] = await mesh.generate([SHORT])
        assert ([token.position for token in tokens], finish) == ([3, 4, 5, 6], "length")


@pytest.mark.skipif(not kernels.available(), reason="only the native back end is bit-exact")
@pytest.mark.parametrize("victim", ["stage1", "sampler", "batcher"])
async def test_a_service_restarted_in_mid_stream_changes_nothing(bus, folder, victim):
    jobs = [Job((9, 8, 7, 6), Sampling(max_tokens=120, temperature=1, seed=s, logprobs=1)) for s in (1, 2)]
    async with running_mesh(bus, folder, stages=2) as mesh:
        undisturbed, restarts = await mesh.generate(jobs), []

        async def restart(tokens):
            if len(tokens[0]) > 10 and not restarts:
                restarts.append(len(tokens[0]))
                await mesh.stop(victim)
                mesh.start(victim, **({"stages": 2} if victim == "batcher" else {}))

        before = (await mesh.ready())["pipelines"][0]["epoch"]
        assert await mesh.generate(jobs, restart) == undisturbed
        after = (await mesh.link.describe())["pipelines"][0]
        assert after["epoch"] != before


async def test_the_status_is_ready_only_by_a_pipeline_that_it_shows(memory, folder, monkeypatch):
    async with running_mesh(memory, folder, lease_seconds=30) as mesh:
        first = (await mesh.ready())["pipelines"][0]["epoch"]
        with monkeypatch.context() as behind:
            behind.setattr(mesh.link, "_set_roster", lambda *_, **__: None)
            await mesh.stop("stage0")
            forming = await mesh.until(lambda status: status["pipelines"][0]["epoch"] != first)
            mesh.start("stage0", lease_seconds=30)
            formed = await mesh.until(lambda status: status["pipelines"][0]["state"] == "ready")
            assert mesh.link.is_ready(), "the gateway has not heard"
        for status in (forming, formed):
            assert not status["ready"] and "no longer listed" in status["reason"]
        assert (await mesh.ready())["pipelines"][0]["epoch"] == formed["pipelines"][0]["epoch"] != first


def layout(status):
    return [each["layers"] for each in status["workers"] if each["role"] == "stage" and each["layers"]]


async def test_two_batchers_make_two_replicas_of_one_pool_and_share_the_load(bus, folder):
    async with empty_mesh(bus, folder) as mesh:
        for name in ("stage1", "stage2", "stage3", "sampler1", "sampler2", "batcher1", "batcher2"):
            mesh.start(name)
        await mesh.until(lambda _: len(mesh.link._ledger.pipelines) == 2)
        async with mesh.link.generate("r", RoutingTerms(mesh.model), [ENDLESS] * 4):
            status = await mesh.until(lambda status: [p["sequences"] for p in status["pipelines"]] == [2, 2])
        assert [each["state"] for each in status["workers"]].count("spare") == 1
        assert len({each["name"] for each in status["pipelines"]}) == 2


async def test_layers_go_where_there_is_memory_for_them(memory, folder):
    checkpoint = open_checkpoint(str(folder))
    sizes = checkpoint.spec.weight_bytes()
    layer = sizes.layers[0] + page_bytes(checkpoint.spec)[0]
    async with empty_mesh(memory, folder) as mesh:
        mesh.start("batcher", max_context=16)
        mesh.start("sampler")
        mesh.start("small", rank=0, memory=sizes.embedding + layer)
        await mesh.until(lambda status: "too little for the KV cache" in status["reason"])
        mesh.start("large", rank=1, memory=3 * layer)
        assert layout(await mesh.ready()) == [[0, 1], [1, 4]]


async def test_experts_that_do_not_fit_are_paged_with_a_warning(memory, tmp_path):
    model = tiny_checkpoint(tmp_path, "mixtral")
    sizes = open_checkpoint(str(model)).spec.weight_bytes()
    async with empty_mesh(memory, model) as mesh:
        with capture_logs() as logs:
            mesh.start("batcher")
            mesh.start("sampler")
            mesh.start("stage", memory=sizes.embedding + sum(sizes.layers) - 1)
            await mesh.ready()
        assert any("read from disk" in each["event"] for each in logs if each["log_level"] == "warning")
        [(tokens, _)] = await mesh.generate([Job((5,) * 9, Sampling(max_tokens=8))])
        assert len(tokens) == 8


async def test_a_worker_of_another_precision_is_refused_with_the_reason(memory, folder):
    async with running_mesh(memory, folder) as mesh:
        mesh.start("rounded", runtime=Runtime(quant="int8"))
        status = await mesh.until(
            lambda status: any(each["state"] == "refused" for each in status["workers"])
        )
        assert any(
            "its fingerprint is baton-native-int8" in each.get("reason", "") for each in status["workers"]
        )


async def test_a_hung_step_moves_to_a_spare_and_its_worker_stops(memory, folder, monkeypatch):
    monkeypatch.setattr("baton.batcher.driver.GRACE_SECONDS", 1.0)
    monkeypatch.setattr("baton.worker.shell.HUNG_SECONDS", 0.0)
    async with running_mesh(memory, folder) as mesh:
        mesh.start("spare")
        undisturbed, release, hung = await mesh.generate([SHORT]), threading.Event(), []

        def hang_once(*arguments, **options):
            if not hung:
                hung.append(True)
                release.wait(30)
            return forward(*arguments, **options)

        monkeypatch.setattr("baton.stage.service.forward", hang_once)
        assert await mesh.generate([SHORT]) == undisturbed
        task = mesh.services.pop("stage0")[0]
        await mesh.until(lambda status: len(status["workers"]) == 3)
        release.set()
        with pytest.raises(SetupError, match="a step has hung"):
            await task


async def test_a_new_request_waits_only_for_the_follow_up_that_is_being_computed(bus, folder, monkeypatch):
    monkeypatch.setattr("baton.sampler.follow_ups.FOLLOW_UP_SECONDS", math.inf)
    first, steps = Job((8, 9), Sampling(max_tokens=12)), []
    held, release = threading.Event(), threading.Event()

    def hold_a_follow_up(layers, tables, step, **options):
        steps.append((bool(step.follows), len(step.chunks)))
        if step.follows:
            held.set()
            release.wait(30)
        return forward(layers, tables, step, **options)

    async with running_mesh(bus, folder, speculate="off") as mesh:
        alone = [await mesh.generate([each]) for each in (first, SHORT)]
        halts = BusKeys(mesh.namespace).halts((await mesh.ready())["pipelines"][0]["epoch"])
        monkeypatch.setattr("baton.stage.service.forward", hold_a_follow_up)
        replies = [asyncio.create_task(mesh.generate([first]))]
        await mesh.until(lambda _: held.is_set())
        replies.append(asyncio.create_task(mesh.generate([SHORT])))
        assert (await bus.exchange(after={halts: START}, wait=30)).entries
        release.set()
        assert await asyncio.gather(*replies) == alone
    # Its prompt, a decode, the follow-up that was held, one that is halted, and then both sequences.
    assert steps[:5] == [(False, 1), (False, 1), (True, 1), (True, 0), (False, 2)]
    assert (True, 2) in steps


async def test_leaving_a_generation_cancels_it_and_frees_its_pages(bus, folder):
    async with running_mesh(bus, folder) as mesh:
        async with mesh.link.generate("r", RoutingTerms(mesh.model), [ENDLESS, ENDLESS]):
            await mesh.until(lambda status: status["running"] == 1 and status["pipelines"][0]["pages_used"])
        assert (await mesh.until(is_empty))["pipelines"][0]["steps"] < 60_000


async def test_a_stopped_job_gets_no_more_updates_and_the_others_finish(memory, folder):
    async with running_mesh(memory, folder) as mesh:
        later = []
        async with mesh.link.generate(
            "r", RoutingTerms(mesh.model), [ENDLESS, Job((4,), Sampling(max_tokens=30))]
        ) as generation:
            batches = aiter(generation)
            await anext(batches)
            await asyncio.sleep(0.005)
            generation.stop(0)
            later += [update async for updates in batches for update in updates]
        assert {update.job for update in later} == {1}
        assert later[-1].finish == "length"


async def test_a_gateway_that_loses_its_lease_loses_its_sequences(memory, folder):
    async with (
        running_mesh(memory, folder) as mesh,
        MeshClient(memory, mesh.namespace) as other,
        other.generate("r", RoutingTerms(mesh.model), [ENDLESS]),
    ):
        await mesh.until(lambda status: status["running"] == 1)
        for task in other._tasks:  # as a crash would: it sends no cancel
            task.cancel()
        await memory.release(f"{mesh.namespace}:leases", other._lease.id)
        assert (await mesh.until(is_empty))["pipelines"][0]["steps"] < 60_000


async def test_jobs_with_nothing_to_compute_finish_at_once(memory, folder):
    jobs = [Job((5, 6), Sampling(max_tokens=0)), Job((5,), Sampling(max_tokens=0, score_prompt=True))]
    async with running_mesh(memory, folder) as mesh:
        assert await mesh.generate(jobs) == [([], "length"), ([], "length")]


async def test_the_batcher_refuses_an_id_outside_the_vocabulary_and_carries_on(memory, folder):
    async with running_mesh(memory, folder) as mesh:
        epoch = (await mesh.ready())["pipelines"][0]["epoch"]
        with pytest.raises(MeshError, match="token id 320 is outside the vocabulary of 320"):
            await mesh.generate([Job((320,), Sampling(max_tokens=1))])
        assert (await mesh.generate([SHORT]))[0][1] == "length"
        assert (await mesh.ready())["pipelines"][0]["epoch"] == epoch


async def test_a_request_that_fails_every_step_ends_with_an_error(memory, folder, monkeypatch):
    async with running_mesh(memory, folder) as mesh:
        with monkeypatch.context() as patch:
            patch.setattr(Sampler, "sample", lambda *_: 1 / 0)
            with pytest.raises(MeshError, match="failed 3 times while running this request alone"):
                await mesh.generate([SHORT])
        await mesh.ready()
        assert (await mesh.generate([SHORT]))[0][1] == "length"


async def test_a_request_whose_pipeline_never_returns_ends_with_the_reason(memory, folder):
    async with empty_mesh(memory, folder, patience=0.1) as mesh:
        for name in ("batcher", "sampler", "stage"):
            mesh.start(name)
        await mesh.ready()
        async with mesh.link.generate("r", RoutingTerms(mesh.model), [ENDLESS]) as generation:
            await mesh.stop("stage")
            with pytest.raises(MeshError, match=r"gave up after 0\.1 s.*0 of 1 stages"):
                async for _ in generation:
                    pass


async def test_little_kv_memory_lowers_the_context_and_all_of_it_can_be_used(memory, folder):
    spec = open_checkpoint(str(folder)).spec
    async with running_mesh(memory, folder, kv_memory=3 * sum(page_bytes(spec)) + 1) as mesh:
        assert mesh.link.availability(mesh.model).context == 48
        outputs = await mesh.generate([Job((5,) * 40, Sampling(max_tokens=8))] * 3)
        assert [len(tokens) for tokens, _ in outputs] == [8, 8, 8]
        with pytest.raises(MeshError, match="needs 49 tokens"):
            await mesh.generate([Job((5,) * 40, Sampling(max_tokens=9))])


async def test_a_worker_with_another_checkpoint_is_named_and_not_used(memory, folder, tmp_path):
    async with empty_mesh(memory, folder) as mesh:
        mesh.start("batcher")
        mesh.start("sampler")
        mesh.start("stage", model=str(tiny_checkpoint(tmp_path, seed=1)))
        assert not (await mesh.until(lambda status: "has another checkpoint" in status["reason"]))["ready"]


@pytest.mark.parametrize(
    ("name", "options", "message"),
    [
        ("batcher", {"stages": 5}, "has 4 layers"),
        ("batcher", {"kv_memory": 100}, "less than one page"),
    ],
)
async def test_a_mistake_in_the_options_is_raised_at_start(memory, folder, name, options, message):
    async with empty_mesh(memory, folder) as mesh:
        mesh.start(name, **options)
        with pytest.raises(SetupError, match=message):
            await mesh.services.pop(name)[0]


@pytest.mark.parametrize("name", ["batcher", "stage", "sampler"])
async def test_a_folder_without_a_model_is_raised_at_start(memory, tmp_path, name):
    async with empty_mesh(memory, tmp_path) as mesh:
        mesh.start(name)
        with pytest.raises(ModelError):
            await mesh.services.pop(name)[0]
