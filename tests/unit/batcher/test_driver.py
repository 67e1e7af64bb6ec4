"""When a step is overdue, and when flex work pauses for another pipeline."""

import asyncio
import time
from types import SimpleNamespace

import pytest

from baton.batcher import driver as driver_module
from baton.batcher.driver import EpochDriver
from baton.bus.interface import StreamWrite
from baton.bus.memory import MemoryBus
from baton.host.tasks import cancel
from baton.protocol.codec import encode
from baton.protocol.keys import BusKeys
from baton.protocol.messages import BatcherOrders, StepResult
from tests.support.gateway.rig import until
from tests.unit.batcher.scheduling.test_scheduler import Bench
from tests.unit.batcher.scheduling.test_windows import GATEWAY, Pipeline, text


@pytest.mark.parametrize(("paged_bytes", "deadline"), [(0, 10), (60 * 10**9, 610)])
async def test_a_step_has_time_to_read_paged_experts_from_disk(paged_bytes, deadline):
    pipeline = Pipeline()
    pipeline.hit(text(100))  # so steps are known to be quick
    pipeline.submit(text(100, 1))
    bus, keys, epoch = MemoryBus(), BusKeys("test"), "e" * 16
    await bus.create(keys.epoch(epoch, 1), 60)
    await bus.exchange([StreamWrite(keys.requests(epoch), encode(BatcherOrders(gateway=GATEWAY)))])
    driver = EpochDriver(bus, keys, epoch, pipeline.scheduler, profile=False, paged_bytes=paged_bytes)
    task = asyncio.create_task(driver.run())
    async with asyncio.timeout(10):
        while not pipeline.scheduler.sizes_in_flight():
            await asyncio.sleep(0.01)
    now = time.monotonic()
    await cancel(task)
    assert not driver.is_late(now + deadline - 2, 1) and driver.is_late(now + deadline + 2, 1)


@pytest.mark.parametrize("ending", ["its time comes", "the neighbour is done"])
async def test_flex_work_pauses_after_a_step_while_a_neighbour_has_a_stream(monkeypatch, ending):
    clock, turns = SimpleNamespace(now=0.0), []
    monkeypatch.setattr(driver_module, "time", SimpleNamespace(monotonic=lambda: clock.now))
    monkeypatch.setattr(driver_module, "POLL_SECONDS", 0.001)
    bench, bus, keys, epoch = Bench(), MemoryBus(), BusKeys("test"), "e" * 16
    bench.submit(4000, tier="flex")
    await bus.create(keys.epoch(epoch, 1), 60)
    await bus.exchange([StreamWrite(keys.requests(epoch), encode(BatcherOrders(gateway=GATEWAY)))])
    options = {"profile": False, "paged_bytes": 0, "on_turn": lambda: turns.append(clock.now)}
    driver = EpochDriver(bus, keys, epoch, bench.scheduler, **options)
    await driver.set_neighbours(present=True, urgent=True)
    task = asyncio.create_task(driver.run())
    await until(bench.scheduler.sizes_in_flight)
    result = StepResult(number=1, outcomes=(), busy=(1.0,))
    clock.now = 1.0
    await bus.exchange([StreamWrite(keys.results(epoch), encode(result), 1)])
    await until(lambda: 1.0 in turns)
    clock.now = 10.9
    await until(lambda: turns.count(10.9) > 1)
    assert not bench.scheduler.sizes_in_flight()
    if ending == "its time comes":
        clock.now = 11.1
    else:
        await driver.set_neighbours(present=True, urgent=False)
    await until(bench.scheduler.sizes_in_flight)
    await cancel(task)
