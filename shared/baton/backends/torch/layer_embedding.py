"""The embeddings that some models give each layer: a stage's share of their table, and the block."""

import math
from collections.abc import Sequence

import torch
from torch import Tensor
from torch.nn import functional

from baton.backends.torch.ggml import FORMATS, is_compact
from baton.backends.torch.linear import CPU, TorchLinear, row_blocks
from baton.backends.torch.ops import DTYPES, TorchNorm, load, move
from baton.backends.torch.state import BlockOptions, TorchStep
from baton.model.blocks import LayerEmbedding, RmsNorm
from baton.model.weights import BlockTensors


class TorchLayerTable:
    """The columns that a stage's layers have in the stored table, which is read once for them all."""

    def __init__(self, blocks: Sequence[BlockTensors], device: torch.device) -> None:
        bodies: list[LayerEmbedding] = [each.block.body for each in blocks]
        stored, width = blocks[0].tensors["table"], bodies[0].width
        self._format = FORMATS[stored.ggml_type] if is_compact(stored) else None
        # Columns are kept in whole units, which are a format's blocks or single weights.
        unit, size = (self._format.length, self._format.size) if self._format else (1, 1)
        start, stop = bodies[0].layer * width // unit, -(-(bodies[-1].layer + 1) * width // unit)
        firsts = {body.layer: body.layer * width - start * unit for body in bodies}
        self._columns = {layer: slice(first, first + width) for layer, first in firsts.items()}
        dtype = torch.uint8 if self._format else DTYPES[stored.dtype]
        table, first = torch.empty(stored.shape[0], (stop - start) * size, dtype=dtype), 0
        for piece in row_blocks(stored):
            rows = self._format.read(piece) if self._format and is_compact(piece) else load(piece, CPU)
            table[first : first + len(rows)] = rows[:, start * size : stop * size]
            first += len(rows)
        self._table = move(table, device)

    def entries(self, tokens: Tensor) -> dict[int, Tensor]:
        """For each layer, [rows, width]."""
        rows = self._format.widen(self._table[tokens]) if self._format else self._table[tokens]
        return {layer: rows[:, columns] for layer, columns in self._columns.items()}


class TorchLayerEmbedding:
    def __init__(self, stored: BlockTensors, options: BlockOptions) -> None:
        body: LayerEmbedding = stored.block.body
        self._body = body
        self._gate, self._projection, self._down = (
            TorchLinear(stored.linear(role), options.device, options.quant)
            for role in ("gate", "projection", "down")
        )
        self._norm = TorchNorm(RmsNorm(body.width, body.eps), stored.tensors["input_norm"], options.device)

    def __call__(self, x: Tensor, step: TorchStep) -> Tensor:
        body = self._body
        projected = self._norm(self._projection(step.embedded) / math.sqrt(body.hidden))
        own = (projected + math.sqrt(body.width) * step.entries[body.layer].float()) / math.sqrt(2)
        return self._down(functional.gelu(self._gate(x), approximate="tanh") * own)
