"""One layer's state slots, in float32. What a slot held before its sequence wrote it reaches no result."""

import torch
from torch import Tensor

from baton.backends.torch.slots.batches import StateBatch
from baton.model.blocks import RecurrentState
from baton.protocol.state import MAX_TENTATIVE_ROWS


class TorchSlots:
    def __init__(self, state: RecurrentState, device: torch.device) -> None:
        self.state, self._device = state, device
        self.reserve(0)

    def reserve(self, slots: int) -> None:
        state = self.state
        self._tails, self._matrices, self._tentative = (
            torch.empty(shape, dtype=torch.float32, device=self._device)
            for shape in (
                (slots, state.taps - 1, state.channels),
                (slots, state.heads, state.key_dim, state.value_dim),
                (slots * MAX_TENTATIVE_ROWS, state.channels + 2 * state.heads),
            )
        )

    def read(self, batch: StateBatch, inputs: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """Copies of each piece's rows, of the convolution's inputs before them, and of its matrices.

        `inputs` has the step's rows: each is its channels, and then two numbers for each head.
        """
        rows = inputs.new_zeros(batch.padding.numel(), inputs.shape[1])
        rows[batch.new.inside] = inputs[batch.new.outside]
        if batch.kept:
            rows[batch.kept.inside] = self._tentative[batch.kept.outside]
        tails, matrices = (each.index_select(0, batch.sources) for each in (self._tails, self._matrices))
        if len(batch.fresh):
            for each in (tails, matrices):
                each.index_fill_(0, batch.fresh, 0)
        return rows.view(*batch.padding.shape, -1), tails, matrices

    def hold(self, batch: StateBatch, rows: Tensor) -> None:
        """Keeps tentative rows, as `read` gave them."""
        self._tentative[batch.held.outside] = rows.flatten(0, 1)[batch.held.inside]

    def settle(self, batch: StateBatch, window: Tensor, matrices: Tensor) -> None:
        """Moves the lasting state on. `window` has each piece's earlier inputs, and then its own."""
        tails = window.gather(1, batch.tails.expand(-1, -1, window.shape[2]))
        for stored, new in ((self._tails, tails), (self._matrices, matrices)):
            stored.index_copy_(0, batch.slots, new)
            if batch.snapshots:
                stored.index_copy_(0, batch.snapshots.outside, new[batch.snapshots.inside])
