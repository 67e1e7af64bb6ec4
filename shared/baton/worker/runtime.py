"""From a worker's options to how it computes on this machine."""

from baton.backends.interface import Runtime
from baton.backends.load import resolve
from baton.backends.speed import measure_speed
from baton.host.hardware import usable_cores, worker_hardware
from baton.protocol.leases import WorkerHardware
from baton.worker.options import WorkerOptions


def runtime_of(options: WorkerOptions) -> Runtime:
    return resolve(
        Runtime(
            backend=options.backend,
            device=options.device,
            threads=options.threads or usable_cores(),
            quant=options.quant,
            isa=options.isa,
            sparse=options.sparse_attention,
            kv_quant=options.kv_quant,
            keep_packed=options.packed_cache != "off",
            keep_plain=options.packed_cache == "all",
        )
    )


def measure_hardware(runtime: Runtime, memory: int | None) -> WorkerHardware:
    hardware = worker_hardware(runtime.device, runtime.threads, measure_speed(runtime), memory)
    return hardware.model_copy(update={"maps": runtime.keep_packed})
