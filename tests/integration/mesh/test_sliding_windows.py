"""Texts many windows long, whose sliding layers reuse their pages: the output equals the plain run's."""

import pytest

from baton import kernels
from baton.backends.interface import Runtime
from baton.bus import connect
from baton.gateway.mesh.interface import Job
from baton.model.checkpoint.reader import open_checkpoint
from baton.protocol.sampling import Sampling
from baton.verify.recompute import Recomputer
from tests.support.jobs import plain, text
from tests.support.mesh import empty_mesh
from tests.support.tiny import tiny_checkpoint

pytestmark = pytest.mark.skipif(not kernels.available(), reason="only the native back end is bit-exact")


def job(prompt, max_tokens=24, seed=0):
    return Job(prompt, Sampling(max_tokens=max_tokens, temperature=1.0, seed=seed, logprobs=2))


@pytest.mark.parametrize(("family", "sparse"), [("gemma4_text", 0), ("gpt_oss", 128), ("mistral", 0)])
async def test_rows_that_run_again_for_want_of_a_window_change_no_bit(tmp_path, family, sparse):
    model = tiny_checkpoint(tmp_path, family, max_position_embeddings=1024)
    system = text(200, 0)
    jobs = [job(system + text(500, seed)) for seed in (1, 2, 3)]
    expected = plain(model, jobs, sparse=sparse)
    jobs.append(job((*jobs[0].prompt, *(token.id for token in expected[0][0]), *text(9, 4))))
    expected += plain(model, jobs[-1:], sparse=sparse)
    async with empty_mesh(await connect("memory"), model, Runtime(sparse=sparse)) as mesh:
        mesh.start("batcher", stages=2, depth=2, max_step_rows=75)
        mesh.start("sampler", draft=str(model))
        mesh.start("stage0", rank=0)
        mesh.start("stage1", rank=1)
        await mesh.ready()
        outputs, cached = [], []
        for each in jobs:
            outputs += await mesh.generate([each])
            cached += mesh.cached
    assert outputs == expected
    assert cached == [0, 0, 192, 720]


def test_verify_keeps_a_prompts_window_for_each_of_its_long_replies(tmp_path):
    model = tiny_checkpoint(tmp_path, "gpt_oss", max_position_embeddings=2048)
    jobs = [job(text(650, 0), 620, seed) for seed in (1, 2)]
    recomputer = Recomputer(open_checkpoint(str(model)), Runtime())
    for each, (tokens, finish) in zip(jobs, plain(model, jobs), strict=True):
        assert recomputer.run(each, [token.id for token in tokens]) == (tokens, finish)
