"""The time that flex work may take from the tiers above it, and how long its own steps last.

Their steps earn it *credit*, in seconds. It joins a step while it has some, and pays what it was measured to
add. Once it has none it *rests*, and the others' steps are followed up as if they were alone. So it is in
nearly every step where rows are free, and otherwise gets one large share between two runs of follow-ups.
"""

from baton.batcher.scheduling.cost import CostModel
from baton.protocol.sampling import Lane
from baton.roofline.work import StepSize

URGENT: tuple[Lane, ...] = ("fast", "standard")  # the tiers above it
TIME_SHARE = 0.1  # of the time that the higher tiers' steps take without it
MOST_CREDIT = 0.05  # seconds, so about the longest pause that it puts into a stream
MOST_OVERRUN = 2  # a step that took more than this many times its forecast was held up by something else
# A request that arrives waits for the step in hand. So it is short, but still repays reading the weights.
STEP_SECONDS, STEP_PROMPTS = 0.15, 3  # or as long as so many short prompts take, if that is more


class FlexCredit:
    def __init__(self, cost: CostModel) -> None:
        self._cost = cost
        self.seconds = 0.0

    def earn(self, seconds: float) -> None:
        """For a step of the higher tiers and its follow-ups, which took so long."""
        earned = TIME_SHARE * seconds
        self.seconds = min(self.seconds + earned, max(earned, MOST_CREDIT))

    def pay(self, above: StepSize, whole: StepSize, busy: float, encoding: float = 0.0) -> None:
        """For a step that it made `whole`, and that the workers took `busy` seconds for.

        It also pays the seconds of its `encoding`, and for a turn of the batcher's, which a follow-up
        would have saved.
        """
        cost = self._cost
        alone, turn = cost.predict(above), cost.hop_seconds
        added = min(busy + turn - alone, MOST_OVERRUN * (cost.predict(whole) - alone + turn))
        price = max(0.0, added) + encoding + turn
        self.seconds = max(self.seconds - price, -price)

    def forfeit(self) -> None:
        """It has had a step to itself, so a request that comes next owes it nothing."""
        self.seconds = 0.0

    def rows(self, above: StepSize, most: int) -> int:
        """How many rows beside `above` come cheapest, of the `most` that it has and about its credit."""
        cost, position = self._cost, above.attended // above.rows
        alone = cost.predict(above) - cost.hop_seconds
        best, best_price = 1, float("inf")
        for rows in sorted({min(most, 2**power) for power in range(most.bit_length() + 1)}):
            size = StepSize(above.rows + rows, above.attended + rows * position, above.wanted + rows)
            added = cost.predict(size) - alone
            if added <= best_price * rows:
                best, best_price = rows, added / rows
            if added > self.seconds:
                break
        return best
