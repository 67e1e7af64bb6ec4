"""What a pipeline has done over all its epochs, and what each tier has had of it."""

from collections import Counter

from baton.batcher.scheduling.batch import ScheduledBatch, ScheduledPiece, ScheduledSlice
from baton.batcher.scheduling.cost import CostModel
from baton.batcher.scheduling.flex import MOST_OVERRUN, URGENT, FlexCredit
from baton.protocol.histograms import HOP_SECONDS, HistogramBuilder
from baton.protocol.leases import PipelineLoad, TierUsage
from baton.protocol.messages import StepResult, TowerReport
from baton.protocol.sampling import LANES, Lane
from baton.roofline.work import StepSize

NO_REPORT = TowerReport()


class TierAccounts:
    def __init__(self) -> None:
        self.tokens: Counter[Lane] = Counter()
        self.drafted = self.accepted = self.cached = self.recoveries = 0
        self.preemptions = 0  # in epochs that have ended
        self.hops = HistogramBuilder(HOP_SECONDS)
        self._prompt_tokens: Counter[Lane] = Counter()
        self._seconds = dict.fromkeys(LANES, 0.0)

    def settle(
        self, batch: ScheduledBatch, result: StepResult, elapsed: float, cost: CostModel, credit: FlexCredit
    ) -> None:
        """Share out a step's time, and tell the cost model. Pieces and slices are kept apart from rows."""
        report = result.encoded or NO_REPORT
        busy, hops = max(0.0, sum(result.busy) - report.seconds - sum(result.layer_slices)), len(result.busy)
        self._charge(batch, busy + sum(sum(each.busy) for each in result.follow_ups), cost)
        urgent_encoding = flex_encoding = 0.0
        cost.seconds += sum(report.pieces)
        apart: list[ScheduledPiece | ScheduledSlice] = [*batch.encodes, *batch.slices]
        for piece, seconds in zip(apart, report.pieces + result.layer_slices, strict=True):
            self._seconds[piece.sequence.tier] += seconds
            if piece.sequence.tier in URGENT:
                urgent_encoding += seconds
            else:
                flex_encoding += min(seconds, MOST_OVERRUN * (piece.seconds or seconds))
        for part, seconds in zip(batch.slices, result.layer_slices, strict=True):
            part.tile.seconds += seconds
            if part.is_last:  # together they are a step of the tile's rows
                self._prompt_tokens[part.sequence.tier] += part.size.rows
                cost.observe(part.size, part.tile.seconds)
        if batch.above_flex:
            credit.pay(batch.above_flex, batch.size, busy - result.drafting, flex_encoding)
        if urgent_encoding or (batch.parts and batch.parts[0].sequence.tier in URGENT):
            own = cost.predict(batch.above_flex) + result.drafting if batch.above_flex else busy
            credit.earn(own + urgent_encoding + sum(each.elapsed for each in result.follow_ups))
        outside = elapsed - busy - sum(each.elapsed for each in result.follow_ups)
        # A step that is not alone also waits behind another, and one with pixels is slower on the way.
        outside = outside if batch.is_alone and not (result.encoded or batch.slices) else 0
        self._observe(cost, batch.size, busy - result.drafting, outside, hops + 1, batch.pieces)
        for each in result.follow_ups:
            if each.rows:
                busy, size = sum(each.busy), StepSize(each.rows, each.attended, each.rows)
                self._observe(cost, size, busy - each.drafting, each.elapsed - busy, hops, each.pieces)
                self.drafted += each.rows - len(batch.parts)

    def _observe(
        self, cost: CostModel, size: StepSize, seconds: float, outside: float, hops: int, pieces: int
    ) -> None:
        if pieces > 1:  # they overlap, so only the mean piece's time in the workers is known
            size, seconds, outside = StepSize(*(-(-each // pieces) for each in size)), seconds / pieces, 0.0
        cost.observe(size, seconds, outside)
        if outside > 0 and hops:
            self.hops.observe(outside / hops, hops)

    def _charge(self, batch: ScheduledBatch, seconds: float, cost: CostModel) -> None:
        """A tier pays for what it added to a step, so the one that leads pays for reading the weights."""
        for part in batch.parts:
            self.drafted += part.drafted
            if not part.decoding:
                self._prompt_tokens[part.sequence.tier] += part.rows
        if len(batch.size_by_tier) == 1:
            self._seconds[next(iter(batch.size_by_tier))] += seconds
            return
        paid, whole = 0.0, cost.predict(batch.size)
        for tier, size in batch.size_by_tier.items():
            if size.rows:
                share = cost.predict(size) / whole if whole else size.rows / batch.size.rows
                reached = min(1.0, max(paid, share))
                self._seconds[tier] += (reached - paid) * seconds
                paid = reached

    def totals(self) -> PipelineLoad:
        """The part of the load that outlives an epoch."""
        tiers = {
            tier: TierUsage(tokens=self.tokens[tier], prompt_tokens=self._prompt_tokens[tier], seconds=spent)
            for tier, spent in self._seconds.items()
        }
        return PipelineLoad(
            tiers=tiers,
            drafted=self.drafted,
            accepted=self.accepted,
            cached_tokens=self.cached,
            preemptions=self.preemptions,
            recoveries=self.recoveries,
            hops=self.hops.read(),
        )
