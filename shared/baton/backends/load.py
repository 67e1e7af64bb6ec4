"""From a checkpoint and a choice of back end to something that computes.

A back end is imported only when it is loaded, so a native worker never pays for torch.
"""

from dataclasses import replace
from importlib.util import find_spec
from typing import get_args

import structlog

from baton import kernels
from baton.backends.interface import Head, Layers, Pooler, Runtime, Tower
from baton.model.blocks import LatentAttention
from baton.model.checkpoint.base import Checkpoint
from baton.model.errors import ModelError
from baton.model.quants import K_QUANTS, KV_INT8_WORD, QUANTS, KvQuant
from baton.model.sparse import check_budget
from baton.model.spec import ModelSpec
from baton.model.vision import tower_quant

BACKENDS = ("native", "torch")


def resolve(runtime: Runtime) -> Runtime:
    """The runtime that will be used here: checked, and on torch where the kernels were not built."""
    if runtime.backend not in BACKENDS:
        raise ModelError(f"--backend {runtime.backend!r} is unknown; choose from {', '.join(BACKENDS)}.")
    if runtime.quant not in QUANTS:
        raise ModelError(f"--quant {runtime.quant!r} is not supported; choose from {', '.join(QUANTS)}.")
    if runtime.quant in K_QUANTS and not kernels.available():
        raise ModelError(
            f"The native kernels were not built, and {runtime.quant} needs them to round the weights, on any "
            f"back end. Choose int8 or int4 instead. {kernels.remedy()}"
        )
    if runtime.threads < 1:
        raise ModelError(f"--threads is {runtime.threads}; it must be at least 1.")
    try:
        check_budget(runtime.sparse)
    except ValueError as error:
        raise ModelError(f"--sparse-attention is {runtime.sparse}; {error}.") from None
    if runtime.kv_quant != "none":
        _check_rounded_cache(runtime)
    if runtime.backend == "torch":
        if find_spec("torch") is None:
            raise ModelError(
                "--backend torch needs PyTorch, which is not installed. "
                "Run `pip install torch`, or use --backend native."
            )
        return replace(runtime, isa=None)
    if runtime.device != "cpu":
        raise ModelError(
            f"The native back end runs on the CPU; add --backend torch to use {runtime.device!r}."
        )
    if not kernels.available():
        if find_spec("torch") is None:
            raise ModelError(
                "The native kernels were not built, and PyTorch, which would stand in for them, is not "
                f"installed. {kernels.remedy()}"
            )
        structlog.get_logger().warning(
            "The native kernels were not built, so Baton runs on the torch back end: it is slower on a CPU, "
            f"and its output is not bit-exact. {kernels.remedy()}"
        )
        return replace(runtime, backend="torch", isa=None)
    if runtime.isa is not None and runtime.isa not in (usable := kernels.kernel_sets()):
        raise ModelError(f"BATON_ISA is {runtime.isa!r}, but this CPU runs only {', '.join(usable)}.")
    return runtime


def _check_rounded_cache(runtime: Runtime) -> None:
    flag = f"--kv-quant {runtime.kv_quant}"
    if runtime.kv_quant not in (choices := get_args(KvQuant)):
        raise ModelError(f"{flag} is not supported; choose from {', '.join(choices)}.")
    if runtime.sparse:
        raise ModelError(f"{flag} does not work with --sparse-attention; leave one of them out.")
    if runtime.backend == "torch":
        raise ModelError(f"The torch back end has no {flag}; leave it out, or use --backend native on a CPU.")
    if not kernels.available():
        raise ModelError(f"The native kernels were not built, and {flag} needs them. {kernels.remedy()}")


def check_kv_quant(spec: ModelSpec, name: str, kv_quant: str) -> None:
    if kv_quant != "none" and not spec.causal:
        raise ModelError(
            f"{name} is an encoder, with no cache for --kv-quant {kv_quant} to round; leave it out."
        )
    bodies = (block.body for layer in spec.layers for block in layer)
    if kv_quant != "none" and any(isinstance(body, LatentAttention) for body in bodies):
        raise ModelError(
            f"{name} has latent attention, whose cache --kv-quant {kv_quant} cannot round; leave it out."
        )


def _as_served(checkpoint: Checkpoint, runtime: Runtime) -> Checkpoint:
    if runtime.quant in K_QUANTS:
        from baton.backends.rounded import RoundedCheckpoint

        return RoundedCheckpoint(checkpoint, runtime.quant, runtime.threads)
    return checkpoint


def load_layers(checkpoint: Checkpoint, layers: range, runtime: Runtime) -> Layers:
    runtime = resolve(runtime)
    check_kv_quant(checkpoint.spec, checkpoint.name, runtime.kv_quant)
    if not checkpoint.spec.causal and runtime.sparse:
        raise ModelError(f"{checkpoint.name} is an encoder, which has no --sparse-attention; leave it out.")
    count = len(checkpoint.spec.layers)
    if layers.step != 1 or not 0 <= layers.start < layers.stop <= count:
        raise ModelError(
            f"{checkpoint.name} has layers 0 to {count - 1}; "
            f"a stage cannot hold {layers.start} to {layers.stop - 1}."
        )
    if bound := {layers.start, layers.stop} - {*checkpoint.spec.cuts, count}:
        raise ModelError(
            f"Layer {min(bound)} of {checkpoint.name} shares the work of an earlier layer, "
            "so a stage cannot begin there."
        )
    if runtime.backend == "native":
        from baton.backends.native.layers import NativeLayers
        from baton.backends.native.limits import check_limits

        check_limits(checkpoint.spec, checkpoint.name)
        return NativeLayers(_as_served(checkpoint, runtime), layers, runtime)
    from baton.backends.torch.layers import TorchLayers

    return TorchLayers(_as_served(checkpoint, runtime), layers, runtime)


def load_head(checkpoint: Checkpoint, runtime: Runtime, quant: str | None = None) -> Head:
    """`quant` gives a native head another precision than goes with the runtime's."""
    if checkpoint.pooling:
        raise ModelError(
            f"{checkpoint.name} embeds or scores texts, and has no output head to generate with."
        )
    runtime = resolve(runtime)
    if runtime.backend == "native":
        from baton.backends.native.head import NativeHead

        return NativeHead(_as_served(checkpoint, runtime), runtime, quant)
    from baton.backends.torch.head import TorchHead

    return TorchHead(_as_served(checkpoint, runtime), runtime)


def load_pooler(checkpoint: Checkpoint, runtime: Runtime) -> Pooler:
    if not checkpoint.pooling:
        raise ModelError(f"{checkpoint.name} generates text, and has no pooling to embed with.")
    runtime = resolve(runtime)
    if runtime.backend == "native":
        from baton.backends.native.pooler import NativePooler

        return NativePooler(checkpoint, checkpoint.pooling, runtime)
    from baton.backends.torch.encoder.pooler import TorchPooler

    return TorchPooler(checkpoint, checkpoint.pooling, runtime)


def load_tower(checkpoint: Checkpoint, runtime: Runtime) -> Tower:
    if checkpoint.tower is None:
        raise ModelError(checkpoint.why_no_tower)
    runtime = replace(resolve(runtime), quant=tower_quant(runtime.quant))
    if runtime.backend == "native":
        from baton.backends.native.tower import NativeTower

        return NativeTower(checkpoint.tower, checkpoint, runtime)
    from baton.backends.torch.encoder.tower import TorchTower

    return TorchTower(checkpoint.tower, runtime)


def fingerprint(checkpoint: Checkpoint, runtime: Runtime) -> str:
    """What decides a pipeline's output, as one readable word. Threads and kernel sets change no bit."""
    backend = runtime.backend if kernels.available() else "torch"
    lossy = f"{runtime.quant}-s{runtime.sparse}" if runtime.sparse else runtime.quant
    if runtime.kv_quant == "int8":
        lossy += f"-{KV_INT8_WORD}"
    return f"baton-{backend}-{lossy}-a{kernels.ARITHMETIC_VERSION}-{checkpoint.fingerprint[:12]}"
