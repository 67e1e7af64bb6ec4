"""The bytes of a model's weights as Baton holds them, and of those that one token reads.

How tightly bf16 packs depends on the values, so those weights are packed here and counted.
"""

import os
from collections.abc import Callable
from dataclasses import dataclass
from functools import cache
from unittest.mock import patch

from baton.backends.interface import Runtime
from baton.backends.load import load_head, load_layers
from baton.backends.native.fused import FusedMatrix
from baton.host.hardware import usable_cores
from baton.model.checkpoint.reader import open_checkpoint
from ops.bench.suite.models import Model
from ops.bench.suite.servers import Servers


@dataclass(frozen=True)
class PackedSizes:
    held: int
    read: int  # by one row: every layer, less the experts not chosen, and the head


def _matrix_bytes(load: Callable[[], object]) -> int:
    with patch.object(FusedMatrix, "matrix", autospec=True, side_effect=FusedMatrix.matrix) as made:
        load()
    return sum(len(call.args[1]) for call in made.call_args_list)


@cache
def packed_sizes(model: Model) -> PackedSizes:
    checkpoint = open_checkpoint(model.checkpoint)
    spec, runtime = checkpoint.spec, Runtime(threads=usable_cores())
    sizes = spec.weight_bytes(model.quant)
    layers, head = sum(sizes.layers), sizes.head
    if model.format == "bf16":
        layers = _matrix_bytes(lambda: load_layers(checkpoint, range(len(spec.layers)), runtime))
        head = _matrix_bytes(lambda: load_head(checkpoint, runtime))
    held = layers + head + (0 if spec.tied_head else sizes.embedding)
    return PackedSizes(held, layers * sum(sizes.active) // sum(sizes.layers) + head)


def served_sizes(servers: Servers) -> PackedSizes:
    with patch.dict(os.environ, servers.environment()):  # so that what is stored goes with the servers
        return packed_sizes(servers.model)
