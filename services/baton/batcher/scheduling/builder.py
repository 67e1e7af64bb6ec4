"""Which rows go into a step. Every size comes from the cost model, so the same rules suit any hardware.

The most urgent tier that has work leads. Its decodes go first; its prefill fills the step up to a time cap,
and always gets some rows. Lower tiers follow, in rotation, in the rows that stretch the step only a little,
or in those that their minimum share has earned them. `paced_rows` says how many standard streams decode, and
`FlexCredit` how far flex may stretch a step. Idle work never follows.

Where the model is not causal, a sequence's rows cannot be parted. A step's first sequence is then taken
whatever its length, and a lower tier saves its share up until that buys it a step of its own.

Encoding a tile is prefill too. A piece counts as the rows that would take as long, so the same caps and
shares hold. Where a tile's rows cannot be parted, a sequence whose turn it is gets them all: in every layer,
or in a slice of the layers if that would pass the cap.
"""

from bisect import bisect_right
from collections import Counter
from collections.abc import Iterable
from math import ceil, inf

from baton.batcher.scheduling.batch import ScheduledBatch
from baton.batcher.scheduling.cost import CostModel
from baton.batcher.scheduling.drafts import add_draft_tokens
from baton.batcher.scheduling.encoding import add_pieces
from baton.batcher.scheduling.fairness import PrefillRotation
from baton.batcher.scheduling.flex import MOST_CREDIT, STEP_PROMPTS, STEP_SECONDS, FlexCredit
from baton.batcher.scheduling.layer_slices import add_slice
from baton.batcher.scheduling.limits import SchedulerLimits
from baton.batcher.scheduling.pace import OWN_SPEED, paced_rows
from baton.batcher.scheduling.sequence import ScheduledSequence
from baton.model.spec import PAGE_TOKENS
from baton.protocol.sampling import LANES, Lane
from baton.roofline.work import StepSize

PREFILL_SHARE = 32  # rows that a leader's prefill gets whatever the cap; fewer mostly re-read the weights
ROW_TILE = 16  # a step that the cap cuts short is cut to a multiple of this
DECODE_SLOWDOWN = 3  # where decoding alone is slow, the cap is this many times its cost
FLEX_SHARE = 1 / 64
# A step cannot be interrupted, so while fast requests are about, none is much longer than a short prompt's.
SHORT_PROMPT = StepSize().plus(0, 64, 1)
SHORT_STEPS = 1.6
FAST_RECENT_SECONDS = 600.0  # of compute, after the last fast sequence
LEAST_ROW = 1 / 256  # of a decode: what a row is worth in encoding, however flat the timings look


def _unshared_rows(prefilling: list[ScheduledSequence]) -> int:
    """About how many rows are left to compute: a prefix that several wait for counts once."""
    shared, own = {}, 0
    for sequence in prefilling:
        sequence.skip_cached()
        nodes = sequence.page_table.nodes
        left = max(0, len(nodes) * PAGE_TOKENS - sequence.scheduled)
        if left:
            shared[nodes[sequence.scheduled // PAGE_TOKENS]] = left
        own += sequence.pending - left
    return own + sum(shared.values())


def _unbroken(batch: ScheduledBatch, sequence: ScheduledSequence, rows: int, *, is_due: bool) -> int:
    """So many rows, or the nearest number that does not end inside a tile which must be whole."""
    start = sequence.scheduled
    if rows <= 0 or not (tile := sequence.tiles and sequence.tiles.unbroken(start + rows)):
        return rows
    if tile.position > start:
        return tile.position - start
    if not is_due or sequence.covered < tile.end:
        return 0
    if tile.end - start > sequence.step_rows:  # into pages that another has begun, perhaps in this step
        page, nodes = start // PAGE_TOKENS, sequence.page_table.nodes
        others = (part.sequence.page_table.nodes for part in batch.parts if not part.decoding)
        if any(each[page : page + 1] == nodes[page : page + 1] for each in others):
            return 0
    return tile.end - start


class BatchBuilder:
    def __init__(self, limits: SchedulerLimits, cost: CostModel) -> None:
        self._limits = limits
        self._cost = cost
        self._rotations: dict[Lane, PrefillRotation] = {tier: PrefillRotation() for tier in LANES}
        self._shares: dict[Lane, float] = {"standard": limits.standard_share, "flex": FLEX_SHARE}
        self._owed: dict[Lane, float] = {}  # rows
        self._paced = 0.0  # the part of a row that the standard streams have yet to get
        self._fast_recent_until = -inf
        self._steps = 0
        self._turns: Counter[Lane] = Counter()  # steps in which each has followed with some rows
        self.credit = FlexCredit(cost)
        self.gives_way = False  # to another pipeline's higher tiers, on the same cores

    @property
    def expects_fast(self) -> bool:
        return self._cost.seconds < self._fast_recent_until

    @property
    def flex_rests(self) -> bool:
        """Whether flex will get no rows in the next step, if it follows."""
        return self.credit.seconds <= 0 and self._owed.get("flex", 0) < 1

    def build(
        self,
        batch: ScheduledBatch,
        running: Iterable[ScheduledSequence],
        prefill_in_flight: int,
        *,
        others_wait: bool = False,
    ) -> None:
        """`others_wait`: sequences that are not among `running` are decoding."""
        tiers: dict[Lane, list[ScheduledSequence]] = {}
        for sequence in running:
            if sequence.ready or sequence.in_flight:
                tiers.setdefault(sequence.tier, []).append(sequence)
        if not tiers:
            return
        leader, *followers = (tier for tier in LANES if tier in tiers)
        followers = [tier for tier in followers if tier != "idle"]
        self._steps += 1
        self._owed = {tier: self._owed.get(tier, 0) for tier in followers}
        if leader == "fast":
            self._fast_recent_until = self._cost.seconds + FAST_RECENT_SECONDS
        elif leader == "flex":
            self.credit.forfeit()
        if not self._limits.causal:
            self._take_turn(batch, tiers, prefill_in_flight)
            return
        if self._limits.tower:
            batch.has_others = others_wait or sum(map(len, tiers.values())) > 1
        if self._limits.tower and any(each.is_encoding for own in tiers.values() for each in own):
            has_streams = others_wait or any(each.decoding for own in tiers.values() for each in own)
            self._price_encoding(batch, has_streams=has_streams)
        self._add_leader(batch, tiers[leader], prefill_in_flight, others_wait)
        batch.size_by_tier[leader] = batch.size
        for tier in followers:
            self._add_follower(batch, tier, tiers[tier])
            batch.size_by_tier[tier] = batch.size

    def _price_encoding(self, batch: ScheduledBatch, *, has_streams: bool) -> None:
        """A row is worth its share of what a whole step of rows adds to a decode.

        Beside streams, encoding takes no longer than a step of rows is known to. With none, a longer step
        would still gain nothing, since a piece reads only one layer's weights.
        """
        limits, one = self._limits, self._cost.predict(StepSize().plus(0, 1, 1))

        def added(rows: int) -> float:
            return self._cost.predict(StepSize().plus(0, rows, 1)) - one

        if has_streams and one:
            timed = min(limits.step_rows, int(2 * self._cost.most_rows))
            batch.most_encoding = max(added(timed), LEAST_ROW * one * limits.step_rows)
        else:
            batch.most_encoding = limits.busy_seconds
        batch.row_seconds = max(added(limits.step_rows), batch.most_encoding) / limits.step_rows

    def _take_turn(
        self, batch: ScheduledBatch, tiers: dict[Lane, list[ScheduledSequence]], prefill_in_flight: int
    ) -> None:
        """Give the whole step to one tier."""
        ready = {tier: own for tier in LANES if (own := [each for each in tiers.get(tier, ()) if each.ready])}
        if not ready:
            return
        due = [tier for tier, own in ready.items() if self._owed.get(tier, 0) >= own[0].pending]
        tier = due[-1] if due else next(iter(ready))
        if due:
            most = min(int(self._owed[tier]), self._limits.step_rows)
            self._add_prefill(batch, ready[tier], 0, most, self._prefill_seconds(tier, decoding=False))
            self._owed[tier] -= batch.size.rows
        else:
            self._add_leader(batch, ready[tier], prefill_in_flight, others_wait=False)
        batch.size_by_tier[tier] = batch.size
        for lower in ready.keys() & self._owed.keys() & set(LANES[LANES.index(tier) + 1 :]):
            self._owed[lower] += batch.size.rows * self._shares[lower] / (1 - self._shares[lower])

    def _add_leader(
        self,
        batch: ScheduledBatch,
        sequences: list[ScheduledSequence],
        prefill_in_flight: int,
        others_wait: bool,
    ) -> None:
        limits, tier = self._limits, sequences[0].tier
        decoding = [each for each in sequences if each.decoding]
        share = -(-len(decoding) // limits.depth)  # even steps keep every stage equally busy
        for sequence in [each for each in decoding if each.ready][:share]:
            batch.add(sequence, 1)
        decodes = list(batch.parts)
        owed = int(sum(self._owed.values())) if limits.causal else 0
        most = limits.step_rows - min(owed, limits.step_rows // 2)
        if prefilling := [each for each in sequences if each.ready and not each.decoding]:
            # Even one prompt is cut so that all the stages of a deep pipeline can work on it together.
            outstanding = _unshared_rows(prefilling) + prefill_in_flight
            even = most if batch.row_seconds else max(PREFILL_SHARE, -(-outstanding // limits.depth))
            rows = min(even, most - batch.size.rows)
            seconds = self._prefill_seconds(tier, decoding=bool(decoding), others_wait=others_wait)
            seconds = max(seconds, DECODE_SLOWDOWN * self._cost.predict(batch.size) if decodes else 0)
            if tier == "flex":
                seconds = min(seconds, self._flex_seconds())
            self._add_prefill(batch, prefilling, PREFILL_SHARE, rows, seconds)
        add_draft_tokens(batch, decodes, self._cost, most, inf)

    def _prefill_seconds(self, tier: Lane, *, decoding: bool, others_wait: bool = False) -> float:
        """The cap on a step that `tier` leads."""
        limits = self._limits
        seconds = limits.busy_seconds if decoding or others_wait else limits.quiet_seconds
        fast_recent = self.expects_fast and (decoding or tier != "fast")
        if fast_recent or tier == "idle":
            return min(seconds, SHORT_STEPS * self._cost.predict(SHORT_PROMPT) / limits.depth)
        return seconds

    def _flex_seconds(self) -> float:
        if self.gives_way:
            return MOST_CREDIT
        if self._cost.fewest_rows > 2 * SHORT_PROMPT.rows:  # only a shorter step can show what one costs
            return STEP_SECONDS
        return max(STEP_SECONDS, STEP_PROMPTS * self._cost.predict(SHORT_PROMPT) / self._limits.depth)

    def _add_follower(self, batch: ScheduledBatch, tier: Lane, sequences: list[ScheduledSequence]) -> None:
        above, above_rows, share = batch.size, batch.rows, self._shares[tier]
        # The leaders may all be in another step, which this one must then not hold up.
        reference = above if above.rows else StepSize().plus(0, 1, 1)
        # What is free cannot be known until the step has been timed without it.
        may_stretch = not batch.prefill_rows and (not above.rows or self._cost.is_fresh(above))
        alone = self._cost.predict(reference) if may_stretch else -inf
        seconds = alone / OWN_SPEED
        most = max(0, self._limits.step_rows - above_rows)
        owed = min(int(self._owed[tier]), most)
        ready = [each for each in sequences if each.ready]
        if tier == "flex":
            seconds = alone + self.credit.seconds
            if may_stretch and self.credit.seconds > 0 and most > 0 and ready:
                owed = max(1, owed)  # however dear its next row is; it then rests for longer
                pending = sum(most if each.is_encoding else each.pending for each in ready)
                most = max(owed, self.credit.rows(reference, min(most, pending)))
            else:
                most = owed
        decoding = sorted((each for each in ready if each.decoding), key=lambda each: each.served)
        prefilling = [each for each in ready if not each.decoding]
        first, prefill_rows, has_prompts = len(batch.parts), batch.prefill_rows, bool(prefilling)
        paced = self._pace(reference, first, sequences) if tier == "standard" and may_stretch else None
        if prefilling and decoding and self._turns[tier] % 2:  # they take the rows by turns
            self._add_prefill(batch, prefilling, owed, most, seconds)
            prefilling = []
        for sequence in decoding[: max(0, most - batch.rows + above_rows)]:
            taken = batch.rows - above_rows
            if paced is None:
                fits = self._cost.predict(batch.with_rows(sequence, 1)) + batch.tower_seconds <= seconds
            else:
                fits = taken < paced
            if taken >= owed and not fits:
                break
            batch.add(sequence, 1)
            sequence.served = self._steps
        else:
            taken = batch.rows - above_rows
            self._add_prefill(batch, prefilling, owed - taken, most - taken, seconds)
            if tier != "flex":
                seconds -= batch.tower_seconds
                add_draft_tokens(batch, batch.parts[first:], self._cost, self._limits.step_rows, seconds)
        if batch.rows > above_rows:
            self._turns[tier] += 1
            batch.above_flex = reference if tier == "flex" else None
        # Prefill may fit no step until it is due, so decodes cannot spend the row that makes it so.
        kept = min(1.0, self._owed[tier]) if has_prompts and batch.prefill_rows == prefill_rows else 0.0
        left = max(kept, self._owed[tier] - (batch.rows - above_rows))
        earned = above_rows * share / (1 - share)
        self._owed[tier] = min(left + earned, max(1, share * self._limits.step_rows))

    def _pace(self, above: StepSize, fast_streams: int, sequences: list[ScheduledSequence]) -> int:
        crowd = [each for each in sequences if each.decoding]
        self._paced += paced_rows(above, fast_streams, crowd, self._cost, self._limits.depth)
        rows = int(self._paced)
        self._paced -= rows
        return rows

    def _add_prefill(
        self,
        batch: ScheduledBatch,
        prefilling: list[ScheduledSequence],
        least: int,
        most: int,
        seconds: float,
    ) -> None:
        """Add at least `least` rows and at most `most`, and between those as many as `seconds` allow."""
        if not prefilling:
            return
        rotation = self._rotations[prefilling[0].tier]
        is_slicing = any(each.half_done for each in prefilling)
        queued: set[str] = set()  # tenants that keep their turn until the tile in slices is done
        for sequence in rotation.order(prefilling):
            if sequence.tenant in queued and not sequence.half_done:
                continue
            if batch.admission_cost >= self._limits.step_cost and not sequence.announced:
                return
            sequence.skip_cached()
            # A tile goes before the rows on offer, unless those fill the step.
            if sequence.tiles and sequence.tiles.rows_ahead(sequence.scheduled) < most:
                if spent := self._add_encoding(batch, sequence, least, most, seconds):
                    rotation.served(sequence.tenant, encoded=batch.encodes[-1].held.tile)
                if sequence.is_encoding:
                    return
                least, most = least - spent, most - spent
                if spent or sequence.tiles.must_wait(sequence.scheduled):
                    continue
            if is_slicing and not sequence.half_done and sequence.least_end > sequence.scheduled + 1:
                queued.add(sequence.tenant)  # its tile may be the same one, and would hold another residual
                continue
            offered = sequence.step_rows
            limit = min(offered, most)
            within = self._rows_within(batch, sequence, limit, seconds - batch.tower_seconds)
            rows, is_due = sequence.trim(min(limit, max(least, within))), least > 0
            if sequence.tiles and add_slice(
                batch, sequence, self._limits, self._cost, rows, seconds, is_due=is_due
            ):
                if batch.slices and batch.slices[-1].sequence is sequence:
                    rotation.served(sequence.tenant)
                return
            rows = _unbroken(batch, sequence, rows, is_due=is_due)
            if rows < offered and not self._limits.causal:
                rows = 0 if batch.parts else offered
            if rows > 0:
                batch.add(sequence, rows)
                rotation.served(sequence.tenant)
            if rows < offered or rows > most:
                return
            least, most = least - rows, most - rows

    def _add_encoding(
        self, batch: ScheduledBatch, sequence: ScheduledSequence, least: int, most: int, seconds: float
    ) -> int:
        """As `_add_prefill`, for one sequence's tiles. Returns the rows that the pieces count as."""
        if not (self._limits.tower and sequence.is_encoding):
            return 0
        price, depth = batch.row_seconds, self._limits.depth
        left = seconds - batch.tower_seconds - (self._cost.predict(batch.size) if batch.size.rows else 0)
        left = min(left, batch.most_encoding - batch.tower_seconds)
        # A step's rows are spread over the stages, but the pieces of all steps in flight wait for the first.
        allowed = min(most * price, max(least * price, left)) / depth
        spent = add_pieces(batch, sequence, self._limits.tower, self._cost.tower, allowed, is_due=least > 0)
        rows = min(most, ceil(depth * spent / price))
        batch.tower_seconds += depth * spent
        batch.tower_rows += rows
        batch.prefill_rows += rows
        return rows

    def _rows_within(
        self, batch: ScheduledBatch, sequence: ScheduledSequence, most: int, seconds: float
    ) -> int:
        def cost(rows: int) -> float:
            return self._cost.predict(batch.with_rows(sequence, rows))

        if cost(most) <= seconds:
            return most
        rows = bisect_right(range(1, most + 1), seconds, key=cost)
        return rows - (batch.size.rows + rows) % ROW_TILE if rows > 2 * ROW_TILE else rows
