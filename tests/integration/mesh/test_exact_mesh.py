"""The exactness promise over the whole mesh: however it is run, the output equals the plain run's.

A feature that must not change the output joins with one line: in `VARIANTS` if it is a way to run, in
`JOBS` if it is something to ask for, in `MODELS` if it is a kind of model.
"""

import asyncio
import random
from collections import ChainMap
from dataclasses import dataclass, field, replace
from pathlib import Path

import pytest
import uvloop

from baton import kernels
from baton.backends.interface import Runtime
from baton.bus import connect
from baton.gateway.mesh.interface import Job
from baton.gateway.request import JsonSchema
from baton.model.checkpoint.reader import open_checkpoint
from baton.protocol.sampling import Sampling
from baton.sampler.grammar.compiler import GrammarCache
from tests.parity.family_cases import GEMMA_EXPERTS
from tests.support import direct
from tests.support.adapters import factors, write_adapter
from tests.support.gguf.tiny import WIDE, tiny_gguf
from tests.support.grammars import lark
from tests.support.mesh import empty_mesh, unpriced_drafts
from tests.support.tiny import tiny_checkpoint


def job(prompt_length, **sampling):
    prompt = random.Random(prompt_length).choices(range(3, 320), k=prompt_length)
    return Job(tuple(prompt), Sampling(**{"max_tokens": 40, "logprobs": 3, **sampling}))


SCHEMA = {
    "type": "object",
    "properties": {
        "the name": {"type": "string", "maxLength": 6},
        "sizes": {"items": {"enum": [1, 22]}, "type": "array"},
    },
    "required": ["the name", "sizes"],
    "additionalProperties": False,
}
JSON = lark(JsonSchema(SCHEMA, "schema"))
CALLS = f"start: /[a-z]{{0,4}}/ (<[1]> call)+\ncall{JSON.removeprefix('start')}"

# Nothing guesses these, so they keep pace with each other until a small cache has to preempt one.
RIVALS = [job(length, max_tokens=100, temperature=5.0, seed=length) for length in (2, 18)]
JOBS = [
    *RIVALS,
    job(1, max_tokens=20),
    job(16, max_tokens=20),
    job(75, logprobs=None),
    job(17, temperature=1.0, seed=1),
    job(17, temperature=1.0, seed=1, choice=1),
    job(31, temperature=0.7, seed=2, top_k=40, top_p=0.9, min_p=0.02),
    job(20, presence_penalty=0.5, frequency_penalty=0.7, repetition_penalty=1.3),
    job(
        9,
        temperature=1.2,
        seed=3,
        repetition_penalty=1.5,
        penalty_window=6,
        logit_bias=((5, 4.0), (6, -100.0)),
    ),
    job(12, temperature=1.0, seed=4, stop_tokens=tuple(range(3, 60))),
    job(75, temperature=1.0, seed=6),  # these three share pages with others
    job(70, temperature=1.0, seed=7),
    Job(job(75).prompt[:48], job(1).sampling),
    job(70, score_prompt=True, temperature=0.9, seed=5),
    job(33, score_prompt=True, max_tokens=0),
    job(32, grammar=JSON, stop_tokens=(2,), temperature=1.0, seed=8, top_k=40, score_prompt=True),
    job(14, grammar=CALLS, stop_tokens=(2,), repetition_penalty=1.2),
]
# These pass a segment of attention, and many windows. The last two branch from the first's prompt.
LONG_JOBS = [job(330, max_tokens=20), job(200, max_tokens=70, temperature=1.0, seed=9)]
LONG_JOBS += [Job((*LONG_JOBS[0].prompt[:shared], 7, 8), job(1).sampling) for shared in (100, 322)]


@dataclass
class Variant:
    crowd: bool = True
    redis: bool = False
    runtime: dict = field(default_factory=dict)
    batcher: dict = field(default_factory=dict)
    pages: int | None = None  # so few that sequences are preempted
    slots: int = 4  # of recurrent state, beside those pages
    predicted: bool = False  # each job is given its plain output, with some tokens wrong
    again: bool = False  # the jobs have run before, so their prompts are cached
    drafted: bool = False  # the model's own int4 copy guesses
    draft: Path | None = None  # or this one does, at its stored values
    killed: str | None = None  # this worker is lost in mid-reply, and another takes its place


OTHER_KERNELS = next(iter(kernels.kernel_sets()[1:]), None)
VARIANTS = {
    "crowd": Variant(),
    "one row a step": Variant(batcher={"max_step_rows": 1}),
    "7 rows a step": Variant(batcher={"max_step_rows": 7}),
    "48 rows a step": Variant(batcher={"max_step_rows": 48}),
    "3 stages alone": Variant(crowd=False, batcher={"stages": 3}),
    "3 stages, 3 steps in flight": Variant(batcher={"stages": 3, "depth": 3}),
    "2 threads": Variant(runtime={"threads": 2}),
    "redis": Variant(redis=True),
    "preemption": Variant(pages=9),
    "prediction": Variant(predicted=True),
    "cached": Variant(again=True),
    "draft model": Variant(drafted=True),
    "killed stage": Variant(killed="stage1", batcher={"stages": 2}),
    "all at once": Variant(
        predicted=True,
        redis=True,
        pages=12,
        runtime={"threads": 2},
        batcher={"stages": 3, "depth": 3, "max_step_rows": 19},
    ),
    **{isa: Variant(runtime={"isa": isa}) for isa in kernels.kernel_sets()[1:]},  # the rest use the first
}
# Between them these have every way to run, and take a third of the time.
COMBINED = {
    "all at once": VARIANTS["all at once"],
    "cached, on other kernels": Variant(again=True, runtime={"isa": OTHER_KERNELS}),
    "draft model, killed stage": Variant(drafted=True, killed="stage0", batcher={"stages": 2}),
}

K_WIDE = WIDE | {"num_hidden_layers": 3}  # a layer for each stage
MODELS = {
    "llama": {"family": "llama"},
    "mistral": {"family": "mistral"},  # a sliding window
    "qwen2-int4": {"family": "qwen2", "quant": "int4"},
    "granitemoe-int8": {"family": "granitemoe", "quant": "int8"},
    "qwen3_moe-mxfp4": {"family": "qwen3_moe", "mlp_only_layers": [1], "quant": "mxfp4"},
    "smollm3-int8": {"family": "smollm3", "quant": "int8"},  # layers with no rope
    "gemma4_text": {"family": "gemma4_text"},  # shared KV, and embeddings for each layer
    "gpt_oss-mxfp4": {"family": "gpt_oss", "coding": "mxfp4"},
    "glm_moe_dsa-fp8": {
        "family": "glm_moe_dsa",
        "coding": "fp8-block",
    },  # an indexer, and a layer that shares it
}
# These run only in the `COMBINED` ways. All but the last three are made of blocks that `MODELS` have.
RELATED_MODELS = {
    "llama-int8": {"family": "llama", "quant": "int8"},
    "mixtral": {"family": "mixtral"},
    "llama-Q4_K_M": {"family": "llama", "types": "Q4_K_M", **K_WIDE},  # a GGUF file
    "gemma3_text": {"family": "gemma3_text"},
    "gemma3-int4": {"family": "gemma3", "quant": "int4"},
    "gemma4-experts-int8": {"family": "gemma4", "quant": "int8", **GEMMA_EXPERTS},
    "gemma4_unified-mxfp4": {"family": "gemma4_unified", "quant": "mxfp4", "global_head_dim": 512},
    "gpt_oss-mxfp4-int8": {"family": "gpt_oss", "coding": "mxfp4", "quant": "int8"},
    "glm4_moe-fp8": {"family": "glm4_moe", "coding": "fp8-channel"},
    "glm4_moe_lite-int4": {"family": "glm4_moe_lite", "quant": "int4"},
    "deepseek_v3-fp8-int8": {"family": "deepseek_v3", "coding": "fp8-block", "quant": "int8"},
    "deepseek_v32-int8": {"family": "deepseek_v32", "quant": "int8"},
    "kimi_k2-mxfp4": {"family": "kimi_k2", "quant": "mxfp4"},
    "kimi_k25": {"family": "kimi_k25"},
    "phi3-int8": {"family": "phi3", "quant": "int8"},
    "ministral": {"family": "ministral"},
    "ministral3-int4": {"family": "ministral3", "quant": "int4"},
    "mistral3-fp8": {"family": "mistral3", "coding": "fp8-tensor"},
    "qwen3_5_moe_text": {"family": "qwen3_5_moe_text"},
    "lfm3-int8": {"family": "lfm3", "quant": "int8"},  # recurrent state beside sliding windows
    "nemotron_h-int4": {"family": "nemotron_h", "quant": "int4"},
}
# These differ from others only in how their weights are made, so they run only the long prompts.
DERIVED_MODELS = {
    "qwen3-q4k": {"family": "qwen3", "quant": "q4k", **K_WIDE},
    "llama-lora": {"family": "llama", "adapted": ("self_attn.q_proj", "self_attn.o_proj")},
}

pytestmark = pytest.mark.skipif(not kernels.available(), reason="only the native back end is bit-exact")


async def run(folder, quant, variant, url="memory", jobs=JOBS):
    options = {"stages": 1} | variant.batcher
    # All the services share this process. If a pause of it ended their leases, the cache would be emptied.
    lease = {} if variant.killed else {"lease_seconds": 30}
    bus = await connect(url)
    try:
        async with empty_mesh(bus, folder, Runtime(quant=quant, **variant.runtime)) as mesh:
            if variant.pages:
                options["kv_memory"] = mesh.small_cache(variant.pages, variant.slots)
            mesh.start("batcher", **options, **lease)
            draft = {"draft": str(folder), "draft_quant": "int4"} if variant.drafted else {}
            if variant.draft:
                draft = {"draft": str(variant.draft), "draft_quant": "none"}
            mesh.start("sampler", **draft, **lease)
            for rank in range(options["stages"]):
                mesh.start(f"stage{rank}", rank=rank, **lease)
            if variant.drafted:
                mesh.patches.enter_context(unpriced_drafts())
            return await outputs_of(mesh, variant, jobs)
    finally:
        await bus.close()


async def outputs_of(mesh, variant, jobs):
    """It also checks that what the variant is about did happen."""
    epoch = (await mesh.ready())["pipelines"][0]["epoch"]
    if not variant.crowd:
        return [(await mesh.generate([each], scope=f"{n:x}"))[0] for n, each in enumerate(jobs)]

    async def kill(tokens):
        if variant.killed in mesh.services and len(tokens[0]) > 5:
            task, _ = mesh.services.pop(variant.killed)
            task.cancel()
            await asyncio.wait([task])
            mesh.start("spare", rank=int(variant.killed.removeprefix("stage")))

    outputs = await mesh.generate(jobs, kill)
    if variant.again:
        assert await mesh.generate(jobs) == outputs
        assert mesh.cached == [0 if j.sampling.score_prompt else (len(j.prompt) - 1) & -16 for j in jobs]
    if variant.pages:
        await mesh.until(lambda status: status["pipelines"][0]["preemptions"] > 0)
    if variant.killed:
        assert (await mesh.ready())["pipelines"][0]["epoch"] != epoch
    if variant.drafted:
        await mesh.until(lambda status: any(0 < p["accepted"] < p["drafted"] for p in status["pipelines"]))
    return outputs


@pytest.fixture(scope="module")
def model(request, tmp_path_factory):
    """A checkpoint's folder or file, and its precision."""
    options = dict((MODELS | RELATED_MODELS | DERIVED_MODELS)[request.param])
    quant, adapted = options.pop("quant", "none"), options.pop("adapted", ())
    folder = tmp_path_factory.mktemp(request.param)
    if "types" in options:
        return tiny_gguf(folder / "model.gguf", **options), quant
    base = tiny_checkpoint(folder, **options)
    pairs = [factors(f"model.layers.1.{module}", (64, 64))[0] for module in adapted]
    if pairs:
        return write_adapter(tmp_path_factory.mktemp("adapter"), base, dict(ChainMap(*pairs))), quant
    return base, quant


@pytest.fixture(scope="module")
def plain(model):
    """Each job alone, in one chunk, on one stage and one thread, with no guesses and nothing cached."""
    return uvloop.run(run(*model, Variant(crowd=False, batcher={"speculate": "off"})))


def predicted(each, tokens):
    guesses = [5 if t.position % 13 == 0 else t.id for t in tokens if t.position >= len(each.prompt)]
    return each if each in RIVALS else replace(each, prediction=tuple(guesses))


def pytest_generate_tests(metafunc):
    """Each model's tests run together, so that they share its plain run."""
    if "model" not in metafunc.fixturenames:
        return
    if "variant" not in metafunc.fixturenames:
        derived = {} if "plain" in metafunc.fixturenames else DERIVED_MODELS
        metafunc.parametrize("model", MODELS | RELATED_MODELS | derived, indirect=True, scope="module")
        return
    ways = dict.fromkeys(MODELS, VARIANTS) | dict.fromkeys(RELATED_MODELS, COMBINED)
    cases = [pytest.param(m, way, id=f"{m}-{name}") for m in ways for name, way in ways[m].items()]
    metafunc.parametrize(("model", "variant"), cases, indirect=["model"], scope="module")


async def test_output_equals_the_plain_run(variant, model, plain, request):
    url = request.getfixturevalue("redis_url") if variant.redis else "memory"
    jobs = JOBS
    if variant.predicted:
        jobs = [predicted(each, tokens) for each, (tokens, _) in zip(JOBS, plain, strict=True)]
    assert await run(*model, variant, url, jobs) == plain


async def test_a_gguf_draft_changes_nothing(tmp_path):
    folder, draft = tiny_checkpoint(tmp_path / "model"), tiny_gguf(tmp_path / "draft.gguf", types="Q4_1")
    unaided = await run(folder, "none", Variant(batcher={"speculate": "off"}))
    assert await run(folder, "none", Variant(drafted=True, draft=draft)) == unaided


@pytest.mark.parametrize("way", COMBINED)
async def test_an_int8_cache_equals_its_own_plain_run(tmp_path, way, redis_url):
    folder, rounded = tiny_checkpoint(tmp_path), {"kv_quant": "int8"}
    variant = replace(COMBINED[way], runtime=COMBINED[way].runtime | rounded)
    jobs = [*RIVALS, job(75), job(75, temperature=1.0, seed=6)]
    loaded = direct.load(folder, **rounded)
    expected = [(direct.generate(*loaded, each.prompt, each.sampling), "length") for each in jobs]
    if variant.predicted:
        jobs = [predicted(each, tokens) for each, (tokens, _) in zip(jobs, expected, strict=True)]
    assert await run(folder, "none", variant, redis_url if variant.redis else "memory", jobs) == expected


async def test_long_prompts_equal_the_back_end_called_directly(model):
    folder, quant = model
    loaded = direct.load(folder, backend="native", quant=quant)
    expected = [(direct.generate(*loaded, each.prompt, each.sampling), "length") for each in LONG_JOBS]
    variant = Variant(again=True, runtime={"threads": 2}, batcher={"stages": 2, "max_step_rows": 45})
    assert await run(folder, quant, variant, jobs=LONG_JOBS) == expected


def test_the_plain_run_equals_the_back_end_called_directly(model, plain):
    folder, quant = model
    loaded = direct.load(folder, backend="native", quant=quant)
    grammars = GrammarCache(open_checkpoint(str(folder)))
    for each, (tokens, _) in zip(JOBS, plain, strict=True):
        grammar, stops = each.sampling.grammar, each.sampling.stop_tokens
        guide = grammars.start(grammar, stops, ()).result() if grammar else None
        assert tokens == direct.generate(*loaded, each.prompt, each.sampling, guide=guide)


def test_the_plain_run_has_every_position_and_both_finishes(plain):
    for each, (tokens, finish) in zip(JOBS, plain, strict=True):
        first = 1 if each.sampling.score_prompt else len(each.prompt)
        assert [token.position for token in tokens] == list(range(first, first + len(tokens)))
        if finish == "stop":
            assert tokens[-1].id in each.sampling.stop_tokens
        else:
            assert first + len(tokens) == len(each.prompt) + each.sampling.max_tokens
    assert {finish for _, finish in plain} == {"stop", "length"}
