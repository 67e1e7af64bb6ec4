"""How fast a worker computes, for the placement of layers: one product of a few rows, as in a decode step."""

import time
from collections.abc import Callable

import numpy as np

from baton.backends.interface import Runtime
from baton.backends.load import resolve

OUTPUTS, INPUTS, ROWS = 8192, 2048, 4  # 32 MiB of 16-bit weights
ROUNDS = 4


def measure_speed(runtime: Runtime) -> float:
    """Billions of weights a second, at best."""
    runtime = resolve(runtime)
    product = _native_product(runtime) if runtime.backend == "native" else _torch_product(runtime)
    seconds = []
    for _ in range(ROUNDS):
        start = time.perf_counter()
        product()
        seconds.append(time.perf_counter() - start)
        if sum(seconds) > 0.2:
            break
    return float(f"{OUTPUTS * INPUTS / min(seconds) / 1e9:.3g}")


def _native_product(runtime: Runtime) -> Callable[[], object]:
    from baton.kernels import _native
    from baton.kernels.engine import start_engine

    packed = _native.allocate(_native.packed_bytes(_native.Format.f16, OUTPUTS, INPUTS))
    packed.fill(0x3C)
    matrix = _native.Matrix(packed, _native.Format.f16, OUTPUTS, INPUTS)
    norm = _native.Norm(np.ones(INPUTS, np.float32), 1e-5)
    head = _native.Head(start_engine(runtime.threads, runtime.isa), norm, matrix, 1.0, 0.0)
    rows, out = np.ones((ROWS, INPUTS), np.float32), np.empty((ROWS, OUTPUTS), np.float32)
    return lambda: head.logits(rows, out)


def _torch_product(runtime: Runtime) -> Callable[[], object]:
    import torch

    from baton.backends.torch.ops import open_device

    device = open_device(runtime.device, runtime.threads)
    weights, rows = torch.ones(OUTPUTS, INPUTS, device=device), torch.ones(ROWS, INPUTS, device=device)
    return lambda: torch.nn.functional.linear(rows, weights)[0, 0].item()
