"""How the memory of a model with recurrent layers divides between pages and state slots."""

from dataclasses import replace

import pytest

from baton.backends.footprint import page_bytes, slot_bytes
from baton.batcher.cache.pools import PagePools
from baton.batcher.forming import formation
from baton.batcher.options import BatcherOptions
from baton.model.spec import states_of
from baton.protocol.errors import SetupError
from baton.roofline.hardware import PRESETS
from baton.roofline.layout import Scenario
from baton.roofline.sizes import Precision, SizedModel
from tests.support import windows
from tests.support.forming import form, machines
from tests.support.hardware import hardware
from tests.support.hybrids import FULL, MAMBA, MLP, SHAPES, spec_of

MIB, GIB = 1 << 20, 1 << 30


def on_machine(spec, gib, quant="int8", **options):
    workers = machines(gib)
    return form(spec, spec.weight_bytes(quant), workers, workers[0], **options)


def reserved(spec, formed, layers=None):
    """The bytes that the stages take for a placement's pools."""
    pages, slots = page_bytes(spec), slot_bytes(spec)

    def size(layer):
        slides = any(state.window for state in states_of(spec.layers[layer]))
        return (
            pages[layer] * (formed.window_pages if slides else formed.pages)
            + slots[layer] * formed.state_slots
        )

    return sum(map(size, layers or range(len(spec.layers))))


@pytest.mark.parametrize("name", SHAPES)
@pytest.mark.parametrize("options", [{}, {"max_context": 1024}, {"max_context": 256}], ids=str)
def test_by_default_16_clients_run_with_snapshots_to_spare_and_the_context_is_whole(name, options):
    spec = SHAPES[name]
    formed = on_machine(spec, 60 if name == "qwen3.5-27b" else 7.5, **options)
    assert formed.state_slots >= 3 * 16
    assert formed.context == options.get("max_context", spec.context)


@pytest.mark.parametrize("name", SHAPES)
def test_the_pools_fill_the_kv_memory_and_none_shrinks_as_it_grows(name):
    spec, found = SHAPES[name], []
    slot = sum(slot_bytes(spec))
    for room in (200 * MIB, 300 * MIB, GIB, 3 * GIB, 10 * GIB):
        formed = on_machine(spec, 200, kv_memory=room)
        assert room - slot - 2 * sum(page_bytes(spec)) < reserved(spec, formed) <= room
        found.append((formed.context, formed.pages, formed.window_pages, formed.state_slots))
    assert all(list(each) == sorted(each) for each in zip(*found, strict=True))


@pytest.mark.parametrize(("name", "quant", "gib"), [("qwen3.5-0.8b", "int8", 2), ("qwen3.5-27b", "int4", 20)])
def test_with_little_memory_a_few_slots_come_before_a_long_context(name, quant, gib):
    spec = SHAPES[name]
    formed = on_machine(spec, gib, quant)
    assert 4 <= formed.state_slots < 16 and 8192 <= formed.context < 32768
    assert reserved(spec, formed) + spec.weight_bytes(quant).total < gib * GIB
    assert formation.context_advice(BatcherOptions(model="m"), spec, formed).startswith(
        "add a stage or memory"
    )


@pytest.mark.parametrize("name", SHAPES)
def test_the_least_kv_memory_is_one_slot_and_one_page(name):
    spec = SHAPES[name]
    least = sum(slot_bytes(spec)) + sum(page_bytes(spec))
    with pytest.raises(SetupError, match=rf"--kv-memory is {least - 1} .* recurrent state \({least} bytes\)"):
        formation.check_options(BatcherOptions(model="m", kv_memory=least - 1), spec)
    formation.check_options(BatcherOptions(model="m", kv_memory=least), spec)
    formed = on_machine(spec, 200, kv_memory=least)
    assert (formed.state_slots, formed.context) == (1, spec.context if name == "no attention" else 16)


def test_a_stage_with_room_for_the_weights_but_for_no_slot_says_so():
    spec = SHAPES["qwen3.5-27b"]
    sizes, sampler = spec.weight_bytes("int4"), hardware(machine="apart")
    weights = sum(sizes.layers) + sizes.embedding
    with pytest.raises(formation.PipelineIncomplete, match=r"188\.8 MB of recurrent state"):
        form(spec, sizes, [hardware(limit=weights + 170 * MIB)], sampler)
    assert form(spec, sizes, [hardware(limit=weights + 190 * MIB)], sampler).state_slots == 1


def test_a_stage_may_hold_only_recurrent_layers_only_attention_or_no_state_at_all():
    spec = spec_of([[MAMBA], [MLP], [FULL]], 2048, 2048)
    sizes = replace(spec.weight_bytes(), embedding=0)
    rooms = [10 * sum(slot_bytes(spec)), 0, GIB]
    stages = [hardware(limit=sum(each)) for each in zip(sizes.layers, rooms, strict=True)]
    formed = form(spec, sizes, stages, hardware(machine="apart"), stages=3)
    assert [each.start for each in formed.stages] == [0, 1, 2] and formed.state_slots == 10


def test_layers_move_off_a_stage_that_has_no_room_for_their_slots():
    spec = replace(SHAPES["qwen3.5-27b"], vocab=16)
    sizes, sampler = spec.weight_bytes("int4"), hardware(machine="apart")
    stages = [hardware(limit=sum(sizes.layers) // 2 + room) for room in (9 * GIB, 40 * GIB)]
    formed = form(spec, sizes, stages, sampler, stages=2)
    assert formed.context == spec.context and formed.state_slots >= 48 and formed.stages[0].stop < 32
    for stage, own in zip(formed.stages, stages, strict=True):
        layers = range(stage.start, stage.stop)
        assert sum(sizes.layers[stage.start : stage.stop]) + reserved(spec, formed, layers) <= own.limit


def test_a_model_with_no_recurrent_layer_has_no_slots():
    for spec in windows.SHAPES.values():
        assert PagePools(spec, spec.context).state_slots(10**5) == 0


@pytest.mark.parametrize("name", SHAPES)
def test_the_planner_counts_the_slot_that_the_back_ends_keep(name):
    spec = SHAPES[name]
    scenario = Scenario(SizedModel(name, "", spec), PRESETS["h100"], Precision.of("bf16"), 2048)
    assert scenario.slot_bytes == pytest.approx(slot_bytes(spec), rel=0.005)  # it leaves out the padding
