"""Pooling and the dense layers after it, on the native kernels."""

from collections.abc import Sequence

import numpy as np

from baton.backends.checks import checked_skips
from baton.backends.interface import Floats, Runtime
from baton.backends.native.packing import Packer, norm
from baton.kernels import _native
from baton.kernels.engine import start_engine
from baton.model.checkpoint.base import Checkpoint
from baton.model.encoder import Pooling


class NativePooler:
    def __init__(self, checkpoint: Checkpoint, pooling: Pooling, runtime: Runtime) -> None:
        self._spec = spec = checkpoint.spec
        self._dimensions = pooling.dimensions(spec.hidden)
        engine = start_engine(runtime.threads, runtime.isa)
        packer = Packer(engine, checkpoint, keep=False)
        matrices = packer.pack("dense", "none", [[each] for each in checkpoint.dense()])
        dense = [
            _native.Dense(matrix, _native.DenseActivation[layer.activation])
            for matrix, layer in zip(matrices, pooling.dense, strict=True)
        ]
        final_norm = norm(checkpoint.final_norm(), spec.final_norm) if spec.final_norm else _native.Norm()
        modes = [_native.PoolingMode[mode] for mode in pooling.modes]
        self._pooler = _native.Pooler(engine, spec.hidden, final_norm, modes, dense)

    def pool(self, rows: Floats, counts: Sequence[int], skipped: Sequence[int] = ()) -> Floats:
        skipped = checked_skips(self._spec, rows, counts, skipped)
        out = np.empty((len(counts), self._dimensions), np.float32)
        self._pooler.pool(rows, counts, skipped, out)
        return out
