"""A mesh whose sampler chooses its own draft model: whatever becomes of that, no output bit changes."""

import pytest
from structlog.testing import capture_logs

from baton import kernels
from baton.bus import connect
from baton.gateway.mesh.interface import Job
from baton.protocol.sampling import Sampling
from baton.sampler.drafting import choice, proposer
from tests.support.drafts import LARGE, SMALL, cached, tiny_auto
from tests.support.jobs import plain, text
from tests.support.mesh import empty_mesh
from tests.support.tiny import tiny_checkpoint

JOBS = [Job(text(30, n), Sampling(max_tokens=24, logprobs=2, temperature=0.7 * n, seed=n)) for n in range(2)]

pytestmark = pytest.mark.skipif(not kernels.available(), reason="only the native back end is bit-exact")


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    return tiny_checkpoint(tmp_path_factory.mktemp("models") / "large", **LARGE)


@pytest.fixture(autouse=True)
def hub(tmp_path, monkeypatch, free_drafts):
    monkeypatch.setattr(proposer.CopyDrafter, "draft", lambda *_: proposer.Draft())
    with tiny_auto(tmp_path):
        yield tmp_path


async def served(mesh, model):
    """The pipeline's status after the jobs."""
    await mesh.ready()
    assert await mesh.generate(JOBS) == plain(model, JOBS)
    return await mesh.at_rest()


async def test_a_sampler_drafts_with_a_copy_and_when_started_again_with_a_new_sibling(model, hub):
    async with empty_mesh(await connect("memory"), model) as mesh:
        for name in ("batcher", "stage", "sampler"):
            mesh.start(name)
        first = await served(mesh, model)
        assert first["draft"] == str(model) and first["accepted"] > 10
        cached(hub, "owner/small", **SMALL)
        await mesh.stop("sampler")
        mesh.start("sampler2")
        await mesh.until(lambda now: [each["draft"] for each in now["pipelines"]] == ["owner/small"])
        assert (await served(mesh, model))["drafted"] > first["drafted"]


@pytest.mark.parametrize("fault", ["cannot be spared", "not finite"])
async def test_a_draft_model_that_cannot_be_had_is_given_up(model, hub, monkeypatch, fault):
    if fault == "cannot be spared":
        monkeypatch.setattr(choice, "LEAST_AUTO_PAGES", 2**34)
        monkeypatch.setattr(choice, "MOST_AUTO_PAGES", 2**34)
    else:
        weights = cached(hub, "owner/small", **SMALL) / "model.safetensors"
        weights.write_bytes(weights.read_bytes()[:-64] + b"\xff" * 64)
    with capture_logs() as logs:
        async with empty_mesh(await connect("memory"), model) as mesh:
            for name in ("batcher", "stage", "sampler"):
                mesh.start(name)
            pipeline = await served(mesh, model)
    assert (pipeline["draft"], pipeline["drafted"], pipeline["recoveries"]) == (None, 0, 0)
    (said,) = (each for each in logs if each["event"] == "drafting without a model")
    assert fault in said["reason"]
