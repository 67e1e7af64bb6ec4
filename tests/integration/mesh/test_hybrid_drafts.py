"""A draft model with recurrent layers in a mesh, and `baton verify`'s pass over such a model."""

import pytest

from baton import kernels
from baton.backends.footprint import slot_bytes
from baton.backends.interface import Runtime
from baton.bus import connect
from baton.gateway.mesh.interface import Job
from baton.model.checkpoint.reader import open_checkpoint
from baton.protocol.sampling import Sampling
from baton.sampler.drafting import proposer
from baton.sampler.drafting.draft_slots import MAX_SEQUENCES, STATE_SLOTS
from baton.sampler.options import SamplerOptions
from baton.sampler.service import _SamplerWorker
from baton.verify.recompute import STEP_ROWS, Recomputer
from tests.support.jobs import plain, text
from tests.support.mesh import empty_mesh
from tests.support.tiny import tiny_checkpoint

pytestmark = pytest.mark.skipif(not kernels.available(), reason="only the native back end is bit-exact")


def job(prompt, seed=0, max_tokens=40, **sampling):
    return Job(prompt, Sampling(max_tokens=max_tokens, temperature=1.0, seed=seed, logprobs=2, **sampling))


@pytest.fixture(scope="module")
def hybrid(tmp_path_factory):
    return tiny_checkpoint(tmp_path_factory.mktemp("hybrid"), "qwen3_5_text", max_position_embeddings=2048)


@pytest.mark.parametrize("target", ["itself", "llama"])
async def test_a_hybrid_drafts_for_a_crowd_and_its_next_turns(
    hybrid, tmp_path, monkeypatch, target, free_drafts
):
    monkeypatch.setattr(proposer.CopyDrafter, "draft", lambda *_: proposer.Draft())
    model = hybrid if target == "itself" else tiny_checkpoint(tmp_path)
    first = [job(text(70, 0) + text(9, n % 3), n % 7) for n in range(MAX_SEQUENCES + 3)]
    expected = plain(model, first)
    replies = ([token.id for token in tokens] for tokens, _ in expected[:3])
    second = [job((*each.prompt, *reply, 7, 8)) for each, reply in zip(first, replies, strict=False)]
    async with empty_mesh(await connect("memory"), model) as mesh:
        mesh.start("batcher")
        mesh.start("sampler", draft=str(hybrid), draft_quant="none")
        mesh.start("stage")
        await mesh.ready()
        assert await mesh.generate(first) == expected
        assert await mesh.generate(second) == plain(model, second)
        status = await mesh.until(lambda now: any(each["drafted"] > 20 for each in now["pipelines"]))
    (pipeline,) = status["pipelines"]
    assert (pipeline["accepted"] == pipeline["drafted"]) == (target == "itself")


def test_a_sampler_declares_its_draft_models_slots(hybrid):
    spec = open_checkpoint(str(hybrid)).spec
    worker = _SamplerWorker(SamplerOptions(model=str(hybrid), draft=str(hybrid), threads=1))
    slots = worker.identity.hardware.draft - spec.weight_bytes("int8").total
    assert slots == STATE_SLOTS * sum(slot_bytes(spec)) > 0


@pytest.mark.parametrize("family", ["qwen3_5_text", "lfm3"])
def test_verify_starts_each_choice_from_its_prompts_state(tmp_path, monkeypatch, family):
    model = tiny_checkpoint(tmp_path, family, max_position_embeddings=2048)
    recomputer, rows = Recomputer(open_checkpoint(str(model)), Runtime()), []
    forward = recomputer._layers.forward
    monkeypatch.setattr(
        recomputer._layers, "forward", lambda *args: rows.append(len(args[1])) or forward(*args)
    )
    for length in (STEP_ROWS + 40, STEP_ROWS + 1, 21, 1):
        prompt = text(length, length)
        jobs = [job(prompt, 1), job(prompt, 2), job(prompt, 3, score_prompt=True), job(prompt, 4, 1)]
        counts = []
        for each, (tokens, finish) in zip(jobs, plain(model, jobs), strict=True):
            claimed = [token.id for token in tokens if token.position >= length]
            assert recomputer.run(each, claimed) == (tokens, finish)
            counts.append(sum(rows))
            rows.clear()
        assert counts == [length + 39, 40, length + 39, 1]
