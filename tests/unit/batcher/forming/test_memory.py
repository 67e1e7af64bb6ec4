"""Memory budgets, from made-up cgroup trees to the plan."""

from dataclasses import replace

import pytest

from baton.backends.footprint import activation_bytes, page_bytes
from baton.batcher.forming import formation
from baton.batcher.forming.placement import services_bytes, usable_memory
from baton.batcher.options import BatcherOptions
from baton.host.cgroups import memory_cgroups
from baton.model.blocks import Attention, Block, Mlp, RmsNorm
from baton.model.spec import ModelSpec, WeightBytes
from baton.protocol.errors import SetupError
from baton.protocol.leases import Cgroup
from tests.support.forming import form
from tests.support.hardware import hardware
from tests.support.windows import SHAPES, needed_bytes

GIB = 1 << 30
ATTENTION = Attention(2048, 16, 8, 128)
V1, V2 = "4:memory:/a/b\n1:cpu:/\n0::/", "0::/a/b"


@pytest.mark.parametrize(
    ("member", "files", "limits"),
    [
        (V2, {"a/b/memory.max": "max"}, []),
        (V2, {"a/b/memory.max": "700\n"}, [700]),
        (V2, {"a/b/memory.max": "700", "a/memory.max": "300", "other/memory.max": "5"}, [700, 300]),
        (V2, {"a/b/memory.max": "700", "a/b/memory.high": "600"}, [600]),
        ("0::/", {"memory.max": "400"}, [400]),
        (V1, {"memory/a/b/memory.limit_in_bytes": "9223372036854771712"}, []),
        (V1, {"memory/a/memory.limit_in_bytes": "500"}, [500]),
        (V1, {"memory/memory.limit_in_bytes": "200"}, [200]),  # a container that shows only its own
        ("", {}, []),
    ],
)
def test_every_limit_over_the_process_is_found(tmp_path, member, files, limits):
    files = {f"sys/fs/cgroup/{name}": text for name, text in files.items()} | {"proc/self/cgroup": member}
    for name, text in files.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text)
    found = memory_cgroups(1000, tmp_path)
    assert [each.limit for each in found] == limits
    assert len({each.id for each in found}) == len(limits)


def inside(*cgroups, **more):
    return hardware(memory=10**6, cgroups=[Cgroup(id=i, limit=limit) for i, limit in cgroups], **more)


def test_stages_share_each_cgroup_that_they_have_in_common():
    apart, pod = hardware(machine="apart"), (9, 900)
    assert usable_memory([inside((1, 500)), inside((2, 700))], apart, head=0) == [500, 700]
    assert usable_memory([inside((1, 300), pod), inside((2, 700), pod)], apart, head=0) == [300, 450]
    assert usable_memory([inside(pod), inside(pod, machine="other")], apart, head=0) == [900, 900]
    assert usable_memory([inside(pod)], apart, head=0, others=[inside(pod), inside(pod)]) == [300]
    assert usable_memory([inside(pod, process=30)], apart, head=0, activations=70) == [800]


def test_a_stated_limit_comes_first_but_cannot_pass_the_cgroup():
    apart, pod = hardware(machine="apart"), (9, 900)
    assert usable_memory([inside(pod, limit=200), inside(pod)], apart, head=0) == [200, 700]
    assert usable_memory([inside(pod, limit=2000), inside(pod, limit=1000)], apart, head=0) == [600, 300]


def test_a_cgroup_with_the_sampler_keeps_room_for_it_and_the_other_services():
    pod = (9, 1000)
    assert usable_memory([inside(pod)], inside(pod, process=10, draft=40), head=100) == [1000 - 250 - 150]


def model_of(attentions, context=2048):
    norm = RmsNorm(2048, 1e-5)
    layers = tuple((Block(each, norm), Block(Mlp(2048, 8192), norm)) for each in attentions)
    return ModelSpec("m", 2048, 1000, context, layers, norm)


def weights(layers, size=GIB // 16, mapped=0):
    """One row reads a sixteenth of what is mapped."""
    return WeightBytes(
        (size,) * layers, (size - mapped * 15 // 16,) * layers, (mapped,) * layers, (0,) * layers, 0, 0
    )


def plan(stages, sampler, backend, context, **options):
    """The plan for 1.5 GiB of layers, the bytes of its KV cache, and those of one worker's activations."""
    spec = model_of([ATTENTION] * 24, context)
    formed = form(spec, weights(24), stages, sampler, backend, stages=len(stages), **options)
    activations = activation_bytes(
        spec, 512, formed.context, torch=backend == "torch", gpu=sampler.device != "cpu"
    )
    return formed, formed.pages * sum(page_bytes(spec)), activations


@pytest.mark.parametrize("options", [{}, {"kv_memory": 64 * GIB}], ids=str)
@pytest.mark.parametrize("context", [2048, 2**17])
def test_three_stages_in_one_container_plan_no_more_than_it_holds(context, options):
    worker = hardware(memory=64 * GIB, cgroups=[Cgroup(id=1, limit=4 * GIB)], process=GIB // 16)
    _, cache, activations = plan([worker] * 3, worker, "native", context, **options)
    held = 1.5 * GIB + 4 * worker.process + 3 * activations + services_bytes(4 * GIB)
    assert GIB / 4 < cache <= 4 * GIB - held


def test_torch_on_a_cpu_needs_no_room_for_a_gpus_workspaces():
    worker = hardware(memory=64 * GIB, cgroups=[Cgroup(id=1, limit=7 * GIB // 2)], process=GIB // 6)
    assert plan([worker], worker, "torch", 1024, max_step_rows=16)[0].context == 1024


@pytest.mark.parametrize("free", [4 * GIB, 12 * GIB])
def test_a_context_that_wants_all_of_a_gpu_is_lowered_to_leave_room_for_activations(free):
    gpu = hardware(device="cuda:0", memory=free)
    formed, cache, activations = plan([gpu], gpu, "torch", 2**17)
    assert 2048 <= formed.context < 2**17 and activations > GIB
    assert cache <= free - 1.5 * GIB - activations


def layers_of(formed):
    return [(stage.start, stage.stop) for stage in formed.stages]


def test_layers_that_share_kv_stay_on_one_stage():
    spec = model_of([ATTENTION] * 3 + [replace(ATTENTION, kv_layer=2)] * 5)
    worker = hardware(memory=64 * GIB)
    assert layers_of(form(spec, weights(8), [worker] * 2, worker, stages=2)) == [(0, 2), (2, 8)]
    assert layers_of(form(spec, weights(8), [worker] * 5, worker, stages=3)) == [(0, 1), (1, 2), (2, 8)]
    with pytest.raises(SetupError, match=r"share KV.*use at most 3 stages"):
        formation.check_options(BatcherOptions(model="m", stages=4), spec)
    with pytest.raises(formation.PipelineIncomplete, match="too little"):
        form(spec, weights(8), [hardware(limit=GIB // 4)] * 8, worker)


def test_a_stage_may_hold_only_sliding_layers_or_only_full_ones():
    spec = model_of([replace(ATTENTION, window=128), ATTENTION], 2**15)
    small, large = (hardware(limit=GIB // 16 + room) for room in (GIB // 32, GIB // 4))
    formed = form(spec, weights(2), [small, large], large, stages=2)
    assert layers_of(formed) == [(0, 1), (1, 2)] and formed.context == 2**15
    assert formed.window_pages * page_bytes(spec)[0] <= GIB // 32


@pytest.mark.parametrize("name", SHAPES)
@pytest.mark.parametrize("stated", [True, False])
def test_a_whole_context_of_a_sliding_model_fits_in_little_more_than_it_needs(name, stated):
    spec = SHAPES[name]
    room, count = int(1.2 * needed_bytes(spec, spec.context)), len(spec.layers)
    worker = hardware(limit=GIB * count // 16 + (64 * GIB if stated else room))
    formed = form(spec, weights(count), [worker], worker, kv_memory=room if stated else None)
    assert formed.context == spec.context
    assert needed_bytes(spec, 16 * formed.pages, 16 * formed.window_pages) <= room


def test_a_draft_models_cache_is_counted_for_every_page():
    spec, draft_page = SHAPES["mistral-7b"], 1 << 18
    worker = hardware(memory=34 * GIB)
    formed = form(spec, weights(32), [worker], hardware(memory=34 * GIB, draft_page=draft_page))
    held = needed_bytes(spec, 0, 16 * formed.window_pages) + formed.pages * draft_page
    assert formed.context == spec.context and formed.pages > formed.window_pages
    assert 15 * GIB < held <= 16 * GIB  # half of what the weights leave


@pytest.mark.parametrize("kv_memory", [None, GIB])
@pytest.mark.parametrize("where", ["memory", "cgroups", "apart"])
def test_a_draft_model_that_nobody_asked_for_takes_only_what_can_be_spared(where, kv_memory):
    spec, drafts = model_of([ATTENTION] * 24, 8192), []
    for size in range(2 * GIB, 10 * GIB, GIB // 2):
        room = {"memory": 64 * GIB, "cgroups": [Cgroup(id=1, limit=size + GIB)]}
        worker = hardware(**room) if where == "cgroups" else hardware(memory=size)
        stage = hardware(machine="apart", memory=64 * GIB) if where == "apart" else worker
        offering = worker.model_copy(update={"draft": 3 * GIB, "draft_optional": True})
        plain, formed = (
            form(spec, weights(24), [stage], each, kv_memory=kv_memory) for each in (worker, offering)
        )
        assert (formed.context, formed.stages) == (plain.context, plain.stages)
        assert formed.pages >= (plain.pages // 2 if formed.drafts and not kv_memory else plain.pages)
        if formed.drafts:
            held = 0 if where == "apart" else 1.5 * GIB + formed.pages * sum(page_bytes(spec))
            assert held + 3 * GIB <= size
        drafts.append(formed.drafts)
    assert drafts == sorted(drafts) and not drafts[0] and drafts[-1]


def test_a_sampler_that_is_started_again_beside_loaded_stages_drafts_again():
    spec, offer = model_of([ATTENTION] * 24), {"draft": GIB, "draft_optional": True}
    assert form(spec, weights(24), [hardware(memory=8 * GIB)], hardware(memory=GIB // 2, **offer)).drafts
    assert not form(spec, weights(24), [hardware(memory=8 * GIB)], hardware(limit=GIB // 2, **offer)).drafts


def test_experts_are_paged_only_where_they_cannot_all_be_held():
    spec, sizes = model_of([ATTENTION] * 8, 2**17), weights(8, GIB, mapped=GIB * 15 // 16)
    sampler, short = hardware(machine="apart"), hardware(limit=7 * GIB)
    paged = form(spec, sizes, [short], sampler)
    assert paged.paged and paged.context == formation.PAGED_CONTEXT
    assert paged.pages * sum(page_bytes(spec)) < GIB
    assert form(spec, sizes, [short], sampler, max_context=2**16).context == 2**16
    assert not form(spec, sizes, [short, short], sampler).paged  # a spare joins
    assert not form(spec, sizes, [hardware(limit=9 * GIB)], sampler).paged  # the context is lowered
    assert form(spec, sizes, [hardware(limit=8 * GIB + (1 << 22))], sampler).paged  # but not to 128 tokens
    unmapped = hardware(limit=7 * GIB, maps=False)
    for backend, worker in [("torch", short), ("native", hardware(limit=GIB // 2)), ("native", unmapped)]:
        with pytest.raises(formation.PipelineIncomplete, match="too little"):
            form(spec, sizes, [worker], sampler, backend)
