"""Each drafter over the whole mesh: guesses are accepted, guesses are rejected, and no bit changes."""

import asyncio
import time
from dataclasses import replace

import pytest

from baton import kernels
from baton.backends.footprint import page_bytes
from baton.bus import connect
from baton.gateway.mesh.interface import Job
from baton.model.checkpoint.reader import open_checkpoint
from baton.protocol.sampling import Sampling
from baton.sampler.core import Sampler
from baton.worker import shell
from baton.worker.pieces import cut_into_pieces
from tests.support.mesh import empty_mesh
from tests.support.tiny import tiny_checkpoint

FEW = ((10, 14.0), (11, 14.0), (12, 14.0))  # makes text that repeats itself, though not for long
SETTINGS = [
    {},
    {"temperature": 0.9, "seed": 1, "top_p": 0.95},
    {"presence_penalty": 0.4, "frequency_penalty": 0.1, "repetition_penalty": 1.1},
    {"temperature": 0.7, "seed": 2, "frequency_penalty": 0.1, "score_prompt": True},
]
SHAPES = {
    "one stage": {},
    "3 stages, 3 steps in flight": {"stages": 3, "depth": 3},
    "preemption": {"pages": 10},
    "sampler replaced": {"stages": 2, "replace_sampler": True},
}

pytestmark = [
    pytest.mark.skipif(not kernels.available(), reason="only the native back end is bit-exact"),
    pytest.mark.usefixtures("free_drafts"),
]


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    return tiny_checkpoint(tmp_path_factory.mktemp("model"))


def jobs_for(drafter):
    bias = FEW if drafter == "lookup" else ()
    return [
        Job(tuple(range(20 + n, 40 + 2 * n)), Sampling(max_tokens=70, logprobs=2, logit_bias=bias, **each))
        for n, each in enumerate(SETTINGS)
    ]


def edited(job, tokens):
    """The job, with its own output as its prediction but for a replacement, an insertion and a deletion."""
    ids = [token.id for token in tokens if token.position >= len(job.prompt)]
    return replace(job, prediction=(*ids[:12], 5, *ids[13:30], 6, 7, *ids[30:50], *ids[54:], 8, 9))


async def run(model, jobs, *, draft=None, stages=1, pages=None, replace_sampler=False, **batcher):
    """The outputs, and the pipeline's counts."""
    if pages:
        spec = open_checkpoint(str(model)).spec
        batcher["kv_memory"] = pages * sum(page_bytes(spec))
    drafting = {"draft": str(draft), "draft_quant": "int4"} if draft else {}
    bus = await connect("memory")
    async with empty_mesh(bus, model) as mesh:
        mesh.start("batcher", stages=stages, **batcher)
        mesh.start("sampler", **drafting)
        for rank in range(stages):
            mesh.start(f"stage{rank}", rank=rank)
        first = (await mesh.ready())["pipelines"][0]["epoch"]

        async def on_update(tokens):
            if replace_sampler and "sampler" in mesh.services and len(tokens[0]) > 10:
                await mesh.stop("sampler")
                mesh.start("sampler2", **drafting)

        def unhurried(self, step, sample=Sampler.sample):
            """Or the first sampler could pass every wrong guess before it is stopped."""
            if replace_sampler and "sampler2" not in mesh.services:
                time.sleep(0.1)
            return sample(self, step)

        with pytest.MonkeyPatch.context() as patch:
            patch.setattr(Sampler, "sample", unhurried)
            outputs = await mesh.generate(jobs, on_update)
        counts = await mesh.at_rest()
    await bus.close()
    assert (counts["epoch"] != first) == replace_sampler
    assert bool(counts["preemptions"]) == bool(pages)
    return outputs, counts


@pytest.fixture(scope="module", params=["lookup", "prediction", "draft model"])
def case(request, model):
    """A drafter's jobs, its draft model, and the output with speculation off."""
    jobs = jobs_for(request.param)
    plain, counts = asyncio.run(run(model, jobs, speculate="off"))
    assert counts["drafted"] == 0
    if request.param == "prediction":
        jobs = [edited(job, tokens) for job, (tokens, _) in zip(jobs, plain, strict=True)]
    return jobs, model if request.param == "draft model" else None, plain


@pytest.mark.parametrize("shape", SHAPES)
async def test_output_equals_that_without_speculation(model, case, shape):
    jobs, draft, plain = case
    outputs, counts = await run(model, jobs, draft=draft, **SHAPES[shape])
    assert outputs == plain
    assert 5 <= counts["accepted"] < counts["drafted"]


@pytest.mark.parametrize("drafter", ["lookup", "prediction", "grammar"])
async def test_recurrent_state_takes_back_the_guesses_that_are_rejected(tmp_path, drafter):
    model, jobs = tiny_checkpoint(tmp_path, "qwen3_5_text"), jobs_for(drafter)[:2]
    if drafter == "grammar":  # the text is forced in stretches, but not how it is cut into tokens
        grammar = "start: /([0-9] the keeper counts the ships )+/"
        terms = {"grammar": grammar, "stop_tokens": (2,), "logit_bias": ((2, -100.0),)}
        jobs = [replace(job, sampling=job.sampling.model_copy(update=terms)) for job in jobs]
    plain, _ = await run(model, jobs, speculate="off")
    if drafter == "prediction":
        jobs = [edited(job, tokens) for job, (tokens, _) in zip(jobs, plain, strict=True)]
    outputs, counts = await run(model, jobs, stages=2, depth=2)
    assert outputs == plain
    assert 5 <= counts["accepted"] < counts["drafted"]


@pytest.mark.parametrize("family", ["llama", "gemma3_text"])
async def test_a_lone_draft_goes_down_a_chain_in_pieces(tmp_path, monkeypatch, family):
    model, jobs, cut = tiny_checkpoint(tmp_path, family), jobs_for("prediction")[1:2], []
    plain, _ = await run(model, jobs, speculate="off")
    monkeypatch.setattr(shell, "cut_into_pieces", lambda step: cut.append(step) or cut_into_pieces(step))
    outputs, counts = await run(model, [edited(jobs[0], plain[0][0])], stages=3, depth=3)
    assert outputs == plain
    assert 5 <= counts["accepted"] < counts["drafted"]
    assert {bool(step.follows) for step in cut if step.pieces > 1} == {False, True}


async def test_a_wholly_wrong_prediction_and_draft_model_change_nothing(model, tmp_path):
    jobs = jobs_for("prediction")
    plain, _ = await run(model, jobs, speculate="off")
    wrong = [replace(job, prediction=tuple(range(320))) for job in jobs]
    outputs, counts = await run(model, wrong, draft=tiny_checkpoint(tmp_path, "qwen2", seed=1))
    assert outputs == plain
    assert counts["accepted"] < counts["drafted"] / 2
