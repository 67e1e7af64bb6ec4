"""One epoch's scheduling: `schedule` a step, then `apply` its result. No I/O, no clock, no tensors.

`RunningSet` says which sequences hold pages, `EncodingPlanner` which tiles the first stage holds, and
`BatchBuilder` whose rows run. A *suspect* is a sequence that may have ended earlier epochs. Until its next
token, its steps have the pipeline to themselves, and take turns with the others'. A rejected draft token
leaves only KV past the sequence's end, which is overwritten, and a tentative row in its state slot, which the
next chunk does not keep.

When one step decodes every sequence, all of one tier, there is nothing to decide until one comes or goes. So
it takes pages ahead, and the sampler may *follow it up*. Here that is one step in flight, with many tokens in
its result. An order halts the follow-ups. Flex sequences that rest beside a higher tier do not count.
"""

from collections import Counter, deque
from collections.abc import Iterable
from itertools import count
from typing import Any

from baton.batcher.cache.pages import pages_for, pages_in_window
from baton.batcher.scheduling.accounts import TierAccounts
from baton.batcher.scheduling.batch import ScheduledBatch, ScheduledRows
from baton.batcher.scheduling.builder import BatchBuilder
from baton.batcher.scheduling.cost import CostModel
from baton.batcher.scheduling.drafts import MAX_DRAFT_TOKENS, draft_terms, follow_up_seconds, in_pieces
from baton.batcher.scheduling.encoding import EncodingPlanner, tile_refusal
from baton.batcher.scheduling.flex import URGENT
from baton.batcher.scheduling.layer_slices import hand_over
from baton.batcher.scheduling.limits import SchedulerLimits
from baton.batcher.scheduling.running import RunningSet
from baton.batcher.scheduling.sequence import ScheduledSequence, refusal_reasons
from baton.protocol.errors import ProtocolError
from baton.protocol.leases import PipelineLoad
from baton.protocol.messages import (
    BatcherOrders,
    Chunk,
    Halt,
    SequenceOutcome,
    SequenceProgress,
    Step,
    StepResult,
    Submit,
    TowerOrders,
)
from baton.protocol.sampling import Lane
from baton.roofline.work import StepSize

ONE_TOKEN = StepSize().plus(64, 1, 1)

Notice = tuple[str, SequenceProgress]  # a gateway, and what to tell it


class Scheduler:
    def __init__(
        self, limits: SchedulerLimits, cost: CostModel | None = None, accounts: TierAccounts | None = None
    ) -> None:
        if pages_for(limits.context) > limits.pages:
            raise ValueError(f"{limits.pages} pages cannot hold a context of {limits.context} tokens")
        if (
            limits.window
            and min(pages_in_window(limits.window), pages_for(limits.context)) > limits.window_pages
        ):
            raise ValueError(f"{limits.window_pages} pages cannot hold a window of {limits.window} tokens")
        self.limits = limits
        self.cost = cost or CostModel()
        self.running = RunningSet(limits)
        self.notices: list[Notice] = []  # to be sent ahead of the next step; the caller empties it
        self._accounts = accounts or TierAccounts()
        self._builder = BatchBuilder(limits, self.cost)
        tower = limits.tower
        self.encoding = EncodingPlanner(tower, limits.step_rows, self.cost.tower) if tower else None
        self._sequences: dict[tuple[str, int], ScheduledSequence] = {}  # by gateway and ticket
        self._tiers: Counter[Lane] = Counter()  # how many of those each has
        self._absent: set[str] = set()  # gateways with sequences here and no lease
        self._in_flight: deque[ScheduledBatch] = deque()
        self._arrivals = count()
        self._steps = 0
        self._isolated: ScheduledSequence | None = None  # the suspect that had the last step
        self._shared_steps = 0  # steps that the others may take before a suspect's next
        self._has_news = False  # a sequence has come or gone since the last step was made
        self._halted = 0  # the last step whose follow-ups were halted
        self._shares_cores = False  # with another pipeline

    @property
    def has_urgent(self) -> bool:
        """Whether it has work of a tier above flex."""
        return any(self._tiers[tier] for tier in URGENT)

    @property
    def has_flex(self) -> bool:
        return bool(self._tiers["flex"])

    @property
    def gives_way(self) -> bool:
        """Whether it has only flex work, which is taking cores from another pipeline's higher tiers."""
        return self._builder.gives_way and self.has_flex and not self.has_urgent

    @property
    def sequences(self) -> Iterable[ScheduledSequence]:
        return self._sequences.values()

    @property
    def awaits_pixels(self) -> bool:
        return self.encoding is not None and self.encoding.awaits_pixels

    def set_neighbours(self, *, present: bool, urgent: bool) -> None:
        """Whether other pipelines compute on the same cores, and whether one has work above flex."""
        self._shares_cores, self._builder.gives_way = present, urgent
        self._has_news |= self.gives_way

    def validate(self, orders: BatcherOrders) -> tuple[list[Submit], list[Notice]]:
        """The submits that may be queued, and notices that refuse the rest. Any thread may call this."""
        limits, valid, refusals = self.limits, [], []
        context = max(limits.context, limits.lowered_from)
        reasons = refusal_reasons(orders.submits, limits.vocab, context, pools=limits.pools)
        for submit, found in zip(orders.submits, reasons, strict=True):
            if reason := found or (submit.images and tile_refusal(submit, limits)):
                refusals.append((orders.gateway, SequenceProgress(ticket=submit.ticket, refusal=reason)))
            else:
                valid.append(submit)
        return valid, refusals

    def submit(self, gateway: str, submits: Iterable[Submit]) -> None:
        """Queue the validated sequences that are new. A request is fast as a whole, or not at all."""
        new = [each for each in submits if (gateway, each.ticket) not in self._sequences]
        asked = Counter(each.request for each in new if each.tier == "fast")
        granted, free = set(), self._fast_slots() if asked else 0
        for request, size in asked.items():
            if size <= free:
                granted.add(request)
                free -= size
        for submit in new:
            if (gateway, submit.ticket) not in self._sequences:
                sequence = ScheduledSequence(gateway, submit, next(self._arrivals))
                self._sequences[gateway, submit.ticket] = sequence
                if submit.images and self.encoding:
                    sequence.tiles = self.encoding.table(sequence)
                if submit.tier == "fast" and submit.request not in granted:
                    sequence.tier = "standard"
                    self._notify(sequence, tier="standard")
                self.running.add(sequence)
                self._count(sequence, 1)

    def cancel(self, gateway: str, ticket: int) -> None:
        if sequence := self._sequences.pop((gateway, ticket), None):
            sequence.ended = True
            self._count(sequence, -1)
            self.running.remove(sequence)

    def cancel_absent(self, present: set[str]) -> None:
        """Cancel the sequences of each gateway that is not `present`, and was not at the last call either."""
        absent = {gateway for gateway, _ in self._sequences} - present
        for gateway, ticket in list(self._sequences):
            # It takes two rosters: a gateway's first submit can overtake the one that shows its lease.
            if gateway in absent and gateway in self._absent:
                self.cancel(gateway, ticket)
        self._absent = absent

    def load(self) -> PipelineLoad:
        requests = {(each.gateway, each.request) for each in self._sequences.values()}
        running = {(each.gateway, each.request) for each in self.running.sequences.values() if not each.ended}
        current = {
            "running": len(running),
            "waiting": len(requests - running),
            "sequences": len(self._sequences),
            "pages_used": self.running.cache.used,
            "pages_cached": self.running.cache.cached,
            "window_pages_used": self.running.windows.used,
            "window_pages_cached": self.running.windows.cached,
            "state_slots_used": self.running.states.used,
            "state_slots_cached": self.running.states.cached,
            "steps": self._steps,
            "preemptions": self._accounts.preemptions + self.running.preemptions,
            "fast_slots": self._fast_slots(),
            "token_seconds": self.cost.predict(ONE_TOKEN),
        }
        return self._accounts.totals().model_copy(update=current)

    def sizes_in_flight(self) -> list[StepSize]:
        """Follow-ups count as one step, since none starts more than a moment after the first."""
        return [size for batch in self._in_flight for size in batch.sizes]

    def pieces_in_flight(self) -> list[float | None]:
        """The seconds that each piece of an encoding should take, where that is known."""
        return [piece.seconds for batch in self._in_flight for piece in batch.encodes]

    def halt(self) -> Halt | None:
        """For the first stage, once, if follow-ups are in flight and the next step should differ."""
        if not (self._has_news and self._is_followed_up()) or self._halted == self._steps:
            return None
        self._halted = self._steps
        return Halt(number=self._steps)

    def schedule(self) -> Step | None:
        """The next step, if there is work and room for it. Call until it returns None."""
        if len(self._in_flight) >= self.limits.depth + self._may_queue() or self._is_followed_up():
            return None
        batch, running = ScheduledBatch(is_alone=not self._in_flight), self.running
        for sequence in list(running.sequences.values()):
            if sequence.decoding and sequence.capacity < len(sequence.tokens) and not sequence.evicting:
                running.grow(sequence)
        running.slide()
        running.admit(self._steps)
        if self.encoding:
            self.encoding.plan(running)
        resting = self._resting()
        awake = sum(each.tier != resting for each in running.sequences.values())
        if batch.is_alone and awake == 1 and not self.limits.state_slots:
            batch.idle_stages = self.limits.depth
        self._build(batch)
        tower = self._tower_orders(batch)
        if batch.is_empty and not (running.released or tower):
            return None
        self._in_flight.append(batch)
        self._steps += 1
        self._has_news = False
        released, running.released, running.finished = (*running.released, *running.finished), [], []
        new = (each for each in batch.computing if not each.announced)
        admitted = tuple(each.announce() for each in sorted(new, key=lambda each: each.arrival))  # by request
        decodes = batch.next_decodes()
        drafts = self.limits.speculate and not self.limits.pools and decodes.rows
        min_acceptance, token_rate = draft_terms(decodes, self.cost) if drafts else (1.0, 0.0)
        ahead = self.limits.plan_ahead if self._is_steady(batch, resting) else 0
        chunks = tuple(
            self._chunk(part, ahead, proposes=min_acceptance < 1 and not batch.is_flex_follower(part))
            for part in batch.parts
        )
        batch.has_follow_ups = bool(chunks) and all(each.until > each.position + 1 for each in chunks)
        draft_rows = min(sum(each.propose for each in chunks), self.limits.step_rows - len(chunks))
        whole = (
            follow_up_seconds(decodes, draft_rows, self.cost) if batch.has_follow_ups and draft_rows else ()
        )
        draft_seconds, draft_pieces = in_pieces(whole, batch.idle_stages)
        return Step(
            number=self._steps,
            chunks=chunks,
            admitted=admitted,
            released=released,
            min_acceptance=min_acceptance,
            token_rate=token_rate,
            draft_seconds=draft_seconds,
            pieces=batch.pieces,
            draft_pieces=draft_pieces,
            tower=tower,
            layer_slices=tuple(map(hand_over, batch.slices)),
            unhurried=batch.above_flex is not None
            and all(part.decoding or batch.is_flex_follower(part) for part in batch.parts),
        )

    def apply(self, result: StepResult, elapsed: float = 0.0) -> None:
        """Take the result of the oldest step in flight, which left `elapsed` seconds ago."""
        if not self._in_flight or result.number != self._steps - len(self._in_flight) + 1:
            raise ProtocolError(f"a result for step {result.number}, which is not the oldest in flight")
        batch = self._in_flight.popleft()
        answered = [part for part in batch.parts if part.wanted]
        if [each.slot for each in result.outcomes] != [part.sequence.slot for part in answered]:
            raise ProtocolError(f"the result of step {result.number} is not about its sequences")
        if result.follow_ups and not batch.has_follow_ups:
            raise ProtocolError(f"step {result.number} was followed up, which it did not allow")
        pieces = result.encoded.pieces if result.encoded else ()
        if len(pieces) != len(batch.encodes) or len(result.layer_slices) != len(batch.slices):
            raise ProtocolError(f"the result of step {result.number} is not about its tiles")
        self._steps += len(result.follow_ups)
        self._accounts.settle(batch, result, elapsed, self.cost, self._builder.credit)
        steps = 1 + sum(each.rows > 0 for each in result.follow_ups)
        for part, outcome in zip(answered, result.outcomes, strict=True):
            self._apply_outcome(part, outcome, steps)
        for sequence in (*batch.computing, *(each.sequence for each in batch.encodes)):
            sequence.in_flight -= 1
            self.running.publish(sequence)
            if sequence.evicting:
                self.running.evict(sequence)
        if result.encoded and self.encoding:
            for sequence, news in self.encoding.apply(batch, result.encoded):
                if not sequence.ended:
                    self._notify(sequence, **news)
                    self.cancel(sequence.gateway, sequence.ticket)

    def _tower_orders(self, batch: ScheduledBatch) -> TowerOrders | None:
        if not self.encoding:
            return None
        for sequence, request in self.encoding.requests:
            self._notify(sequence, pixels=request)
        self.encoding.requests.clear()
        for piece in batch.encodes:
            piece.sequence.in_flight += 1
        return self.encoding.orders(batch)

    def _may_queue(self) -> bool:
        """Whether a step may wait behind those in flight, so that the first stage never waits for one.

        No pooled sequence needs an earlier step's result. But a fast request would wait for that step too,
        and so would another pipeline's stream that flex work is to give way to.
        """
        has_backlog = self.limits.pools and len(self._sequences) > len(self.running.sequences)
        may_give_way = self._shares_cores and not self.has_urgent
        return has_backlog and not (self._builder.expects_fast or may_give_way)

    def _count(self, sequence: ScheduledSequence, change: int) -> None:
        """A sequence has come or gone. Follow-ups of a higher tier go on, if it is only a flex one."""
        self._tiers[sequence.tier] += change
        is_led = self._is_followed_up() and self._in_flight[0].parts[0].sequence.tier in URGENT
        self._has_news |= not (is_led and sequence.tier == "flex")

    def _resting(self) -> Lane | None:
        """The tier that is sure to have no rows in the next step, and need not be asked again for a while."""
        running = self.running.sequences.values()
        is_led = any(each.tier in URGENT and each.ready and not each.suspect for each in running)
        return "flex" if is_led and self._builder.flex_rests else None

    def _is_followed_up(self) -> bool:
        return bool(self._in_flight) and self._in_flight[0].has_follow_ups

    def _is_steady(self, batch: ScheduledBatch, resting: Lane | None) -> bool:
        """Whether the next step would hold the same sequences, unless one comes or goes."""
        parts = batch.parts
        awake = len(self._sequences) - (self._tiers[resting] if resting else 0)
        if not batch.is_alone or len(parts) != awake or self.gives_way:
            return False
        tier = parts[0].sequence.tier if parts else None
        return all(
            each.decoding and each.sequence.tier == tier and not each.sequence.suspect for each in parts
        )

    def _build(self, batch: ScheduledBatch) -> None:
        running = self.running.sequences.values()
        if self.encoding:
            self.encoding.load(running)
        suspects = [
            each for each in running if each.suspect and (each.ready or each.in_flight) and not each.evicting
        ]
        others = [each for each in running if not each.suspect] if suspects else running
        if not suspects or (self._shared_steps and not (self._isolated and self._in_flight)):
            self._builder.build(batch, others, sum(each.prefill_rows for each in self._in_flight))
        if not batch.is_empty:
            self._shared_steps = max(0, self._shared_steps - 1)
            self._isolate(None)
        elif suspects and not self._in_flight:
            suspect = min(suspects, key=lambda each: each.pending)
            self._builder.build(batch, [suspect], 0, others_wait=any(each.decoding for each in others))
            self._shared_steps = self.limits.depth
            self._isolate(suspect)

    def _isolate(self, suspect: ScheduledSequence | None) -> None:
        """Tell the gateways whose step comes next, so that a failure counts against that one alone."""
        before, self._isolated = self._isolated, suspect
        if before is not suspect:
            for each in filter(None, (before, suspect)):
                if each.suspect and not each.ended:
                    self._notify(each, isolated=each is suspect)

    def _notify(self, sequence: ScheduledSequence, **news: Any) -> None:
        self.notices.append((sequence.gateway, SequenceProgress(ticket=sequence.ticket, **news)))

    def _fast_slots(self) -> int:
        return max(0, self.limits.fast_slots - self._tiers["fast"])

    def _chunk(self, part: ScheduledRows, ahead: int, *, proposes: bool) -> Chunk:
        sequence, propose, until = part.sequence, 0, 0
        end = len(sequence.tokens) + part.drafted
        if proposes and part.rows == sequence.pending:
            furthest = min(end + MAX_DRAFT_TOKENS, end + sequence.most_drafted, sequence.end - 1)
            propose = max(0, self.running.reserve_ahead(sequence, furthest) - end)
        if ahead:
            last = sequence.end - 1  # the last token needs no row
            covered = self.running.reserve_ahead(sequence, min(end + ahead + propose, last))
            until = covered if covered == last else max(0, covered - propose)
        chunk = sequence.advance(part.rows, part.drafted, propose, until)
        part.wanted, part.until = chunk.pools if sequence.pooled else chunk.wanted, chunk.until
        prefilled = not part.decoding and sequence.scheduled == len(sequence.tokens) == sequence.prompt_length
        if prefilled and sequence.prompt_length > sequence.computed:
            cached = sequence.prompt_length - sequence.computed
            self._accounts.cached += cached if sequence.tier != "idle" else 0
            self._notify(sequence, cached=cached)
        return chunk

    def _apply_outcome(self, part: ScheduledRows, outcome: SequenceOutcome, steps: int) -> None:
        sequence = part.sequence
        if steps == 1:
            fits = len(outcome.tokens) <= 1 + part.drafted and not outcome.followed_to
        else:
            newest = len(sequence.tokens) + len(outcome.tokens) - 1
            fits = len(sequence.tokens) <= outcome.followed_to < part.until
            fits = fits and outcome.followed_to <= newest <= sequence.covered
        if not fits or len(outcome.draft) != len(outcome.acceptance):
            raise ProtocolError(f"the result for slot {outcome.slot} does not fit its rows")
        if outcome.tokens:
            sequence.extend(outcome)
            self._accounts.tokens[sequence.tier] += len(outcome.tokens)
            # Each step gives one token that was not drafted, but the last may have given none.
            has_none = outcome.followed_to == len(sequence.tokens) - 1
            self._accounts.accepted += len(outcome.tokens) - steps + has_none
        elif outcome.deferred:
            sequence.defer()
        sequence.finished |= outcome.finished
        if outcome.finished and not sequence.ended:
            del self._sequences[sequence.gateway, sequence.ticket]
            self._tiers[sequence.tier] -= 1
            sequence.ended = sequence.evicting = True
