"""What a draft model is expected to gain, from the sizes of the two models alone. No I/O.

Time is counted in bytes, since a CPU's step of a few rows takes as long as reading its weights. These figures
only choose the model. How much it then drafts follows from timings.
"""

import math
from dataclasses import dataclass

from baton.model.quants import BF16_SHARE, QUANT_BLOCK, QUANT_BLOCK_BYTES
from baton.model.spec import ModelSpec, WeightBytes

PASS_BYTES = 10e6  # a pass's time outside the products
ROW_BYTES = 0.12  # the arithmetic of one more row, for each weight
LONGEST_DRAFT = 8

COPY_ACCEPTANCE = 0.91  # of a model's own copy, before rounding
SIBLING_ACCEPTANCE = 0.81  # and of a sibling of its size
HALVING_LOSS = 0.03  # each time that a sibling is half as large
INT4_BITS, INT4_LOSS = 4.5, 0.045  # each bit fewer doubles it
STRANGER_LOSS = 0.08  # for a name that differs in more than its size, as a base model's from a chat model's


@dataclass(frozen=True)
class TokenCost:
    """What one token reads of a model."""

    weights: float
    bytes: float
    chosen: float = 0.0  # the bytes of its experts, among those
    experts: float = 0.0  # and of all experts

    @classmethod
    def of(cls, spec: ModelSpec, sizes: WeightBytes) -> "TokenCost":
        int8 = spec.weight_bytes("int8")
        weights = (sum(int8.active) + int8.head) * QUANT_BLOCK / QUANT_BLOCK_BYTES["int8"]
        chosen = sum(sizes.active) - (sum(sizes.layers) - sum(sizes.mapped)) if sizes.experts else 0
        read = sum(sizes.active) + sizes.head
        share = BF16_SHARE if round(8 * read / weights) == 16 else 1.0
        return cls(weights, share * read, share * chosen, share * sizes.experts)

    def step(self, rows: int) -> float:
        """Each row chooses its own experts, so several read more of them."""
        read = self.experts * (1 - (1 - self.chosen / self.experts) ** rows) if self.experts else 0.0
        return PASS_BYTES + self.bytes - self.chosen + read + (rows - 1) * ROW_BYTES * self.weights


def copy_acceptance(copy: TokenCost) -> float:
    return COPY_ACCEPTANCE - _rounding_loss(copy)


def sibling_acceptance(target: TokenCost, sibling: TokenCost, *, alike: bool) -> float:
    halvings = abs(math.log2(target.weights / sibling.weights))
    loss = HALVING_LOSS * halvings + _rounding_loss(sibling) + (0 if alike else STRANGER_LOSS)
    return max(0.0, SIBLING_ACCEPTANCE - loss)


def _rounding_loss(model: TokenCost) -> float:
    return INT4_LOSS * math.exp2(INT4_BITS - 8 * model.bytes / model.weights)


def speedup(target: TokenCost, draft: TokenCost, acceptance: float) -> float:
    """Of one stream, with drafts of the best fixed length."""
    return target.step(1) * max(
        sum(acceptance**token for token in range(length + 1))
        / (target.step(length + 1) + length * draft.step(1))
        for length in range(LONGEST_DRAFT + 1)
    )
