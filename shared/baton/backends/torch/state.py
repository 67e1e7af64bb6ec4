"""What blocks are built with beside their tensors, and what they share while a step runs."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

import torch
from torch import Tensor

from baton.backends.torch.cache import TorchCache
from baton.backends.torch.metadata import AttentionMetadata
from baton.backends.torch.slots.batches import StateBatch
from baton.backends.torch.slots.store import TorchSlots
from baton.model.blocks import RecurrentState


@dataclass(frozen=True)
class BlockOptions:
    device: torch.device
    quant: str
    layer: int
    sparse: int
    caches: Mapping[int, TorchCache]  # of the stage's layers that keep one
    slots: Mapping[int, TorchSlots]  # of its recurrent layers


@dataclass
class TorchStep:
    metadata: AttentionMetadata
    batches: Mapping[RecurrentState, Sequence[StateBatch]]
    residual: Tensor  # as it stands before the block that is running
    embedded: Tensor  # the residual as it entered the first layer, for layers with embeddings of their own
    entries: Mapping[int, Tensor]  # for each of those layers, its table's entry for each row
    table_entries: Tensor | None = None  # in the first stage of an encoder with an input embedding
    # For each layer with an indexer and each group of spans, the keys that rows chose: [spans, count, keys].
    choices: dict[int, list[Tensor]] = field(default_factory=dict)
