"""What recurrent layers ask of a torch device, at real sizes of state: memory as counted, and no waits."""

import json
import mmap
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest
import torch
from torch.profiler import ProfilerActivity, profile

from baton.backends.footprint import activation_bytes, slot_bytes
from baton.backends.interface import Runtime, Span
from baton.backends.torch.layers import TorchBlock, TorchLayers
from baton.backends.torch.slots.batches import state_batches
from baton.backends.torch.slots.store import TorchSlots
from baton.backends.torch.state import BlockOptions, TorchStep
from baton.model.blocks import RmsNorm
from baton.model.errors import ModelError
from baton.model.recurrent import GatedDeltaNet, Mamba2, ShortConv
from baton.model.weights import BlockTensors
from baton.protocol.state import StateUse
from tests.support.hybrids import spec_of

BODIES = {
    "convolution": ShortConv(1024, 7),
    "delta rule": GatedDeltaNet(32, 16, 48, 128, 128, 4, RmsNorm(128, 1e-6)),
    "mamba": Mamba2(32, 8, 128, 128, 64, 4, RmsNorm(1024, 1e-5)),
}
STEPS = {
    "prefill": [Span(0, 512, range(32), 1, state=StateUse(snapshots=((256, 1),)))],
    "decode": [Span(0, 1, [0], 1, state=StateUse(slot=n)) for n in range(40)],
    # Each sequence runs 17 rows, though the step has only one of them.
    "kept rows": [Span(16, 1, [0, 0], 1, state=StateUse(slot=n, kept=16)) for n in range(16)],
}


@pytest.fixture(scope="module", params=BODIES)
def spec(request):
    body = BODIES[request.param]
    return spec_of([[body]] * 2, body.hidden, 512)


def constant_block(spec):
    def constant(shape):
        return SimpleNamespace(dtype="f32", shape=shape, read=lambda: np.full(shape, 0.01, np.float32))

    (block,) = spec.layers[1]
    return BlockTensors(block, {role: constant(each.shape) for role, each in block.weights().items()})


@pytest.fixture
def stage(spec):
    """The second layer, which takes a residual."""
    checkpoint = SimpleNamespace(spec=spec, layer=lambda _: [constant_block(spec)])
    return TorchLayers(checkpoint, range(1, 2), Runtime(backend="torch", threads=1))


def peak_bytes(call, folder):
    """The most that torch holds during the call, beyond what it held before."""
    with profile(activities=[ProfilerActivity.CPU], profile_memory=True) as profiler:
        call()
    profiler.export_chrome_trace(str(folder / "trace.json"))
    events = json.loads((folder / "trace.json").read_text())["traceEvents"]
    changes = sorted((each["ts"], each["args"]["Bytes"]) for each in events if each.get("name") == "[memory]")
    return np.cumsum([change for _, change in changes]).max()


@pytest.mark.parametrize("step", STEPS)
def test_a_step_holds_no_more_than_its_activations_are_counted_at(spec, stage, step, tmp_path):
    rows = sum(span.count for span in STEPS[step])
    stage.reserve(32, state_slots=40)
    peak = peak_bytes(lambda: stage.forward(STEPS[step], np.ones((rows, spec.hidden), np.float32)), tmp_path)
    assert 4 * rows * spec.hidden < peak < activation_bytes(spec, rows, 512, torch=True, gpu=False)


def test_a_slot_takes_no_more_than_it_is_counted_at(spec, stage, tmp_path):
    peak = peak_bytes(lambda: stage.reserve(0, state_slots=3), tmp_path)
    assert 0.9 < peak / (3 * slot_bytes(spec)[1]) <= 1


@pytest.mark.skipif(not Path("/proc/self/statm").exists(), reason="reads Linux's count of resident pages")
def test_slots_take_memory_only_as_they_are_used(spec, stage):
    def resident():
        return int(Path("/proc/self/statm").read_text().split()[1]) * mmap.PAGESIZE

    before = resident()
    stage.reserve(0, state_slots=(1 << 30) // slot_bytes(spec)[1])
    assert resident() - before < 1 << 24


def test_slots_that_cannot_be_had_are_refused(stage):
    with pytest.raises(ValueError, match="cannot have -1 state slots"):
        stage.reserve(1, state_slots=-1)
    with pytest.raises(ModelError, match=f"{1 << 40} state slots do not fit on cpu. Lower --kv-memory"):
        stage.reserve(1, state_slots=1 << 40)


def test_a_block_reads_nothing_back_from_its_device_and_batches_a_decode_step(spec):
    """The meta device has no values, so whatever would make a GPU's host wait is an error there."""
    device, stored = torch.device("meta"), constant_block(spec)
    slots = TorchSlots(stored.block.body.recurrent_state(), device)
    slots.reserve(40)
    block = TorchBlock(stored, BlockOptions(device, "none", 1, 0, {}, {1: slots}))
    spans = [
        *STEPS["decode"][:16],
        Span(32, 90, range(8), 1, state=StateUse(slot=20, kept=3, tentative=4, snapshots=((48, 21),))),
    ]
    assert len(state_batches(spans[:16], slots.state, device)) == 1
    residual = torch.empty(106, spec.hidden, device=device)
    step = TorchStep(None, {slots.state: state_batches(spans, slots.state, device)}, residual, residual, {})
    assert block(step).shape == residual.shape
