"""A sequence as the batcher sees it. Progress is counters, so a preemption only resets one of them."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from functools import cache

from baton.batcher.cache.kinds import StateTable
from baton.batcher.cache.prefixes import PageTable, tiles_by_page
from baton.batcher.cache.slots import SlotTable
from baton.batcher.cache.tiles import TileTable
from baton.batcher.cache.windows import WindowTable
from baton.model.spec import PAGE_TOKENS
from baton.protocol.messages import Admission, Chunk, SequenceOutcome, Submit
from baton.protocol.sampling import LANES
from baton.protocol.sharing import TILE_COST
from baton.protocol.state import MAX_TENTATIVE_ROWS
from baton.protocol.tokens import TOKEN_BYTES, unpack


def _has_work(submit: Submit) -> bool:
    length, prompt = len(submit.tokens) // TOKEN_BYTES, submit.prompt_length
    end = submit.end
    if submit.pooled:
        is_inside = submit.report_from + submit.skipped <= length and submit.second < length
        return submit.report_from >= 1 and is_inside and prompt == length == end
    return 1 <= prompt <= length <= end and 1 <= submit.report_from <= min(length, end - 1)


def refusal_reasons(
    submits: Iterable[Submit], vocab: int, context: int, *, pools: bool = False
) -> Iterator[str | None]:
    """For each submit, why it must not reach the workers, if there is a reason."""
    highest_in = cache(lambda data: max(unpack(data), default=0))
    bias: tuple[tuple[int, float], ...] = ()
    highest_bias = 0
    for submit in submits:
        sampling = submit.sampling
        if sampling.logit_bias is not bias:
            bias = sampling.logit_bias
            highest_bias = max((token for token, _ in bias), default=0)
        end = submit.end
        if submit.pooled != pools:
            yield f"this model gives {'vectors, not tokens' if pools else 'tokens, not vectors'}"
        elif end > context:
            yield f"the prompt and max_tokens come to {end} tokens, and the context holds {context}"
        elif not _has_work(submit):
            yield "the sequence has nothing left to compute"
        elif (
            highest := max(highest_in(submit.tokens), highest_in(submit.prediction), highest_bias)
        ) >= vocab:
            yield f"token id {highest} is outside the vocabulary of {vocab}"
        else:
            yield None


@dataclass(slots=True)
class SlicedTile:
    """How far a whole tile's rows have come through the layers."""

    position: int  # of the first
    layer: int = 0  # the first that no step has been given
    rows: int = 0  # of prefill, that those before it count as
    seconds: float = 0.0  # that the slices which have returned took


class ScheduledSequence:
    def __init__(self, gateway: str, submit: Submit, arrival: int) -> None:
        self.gateway, self.ticket, self.request = gateway, submit.ticket, submit.request
        self.tenant, self.tier, self.arrival = submit.tenant, submit.tier, arrival
        self.sampling = submit.sampling
        self.tokens = unpack(submit.tokens)
        self.prompt_length = submit.prompt_length
        self.prediction = submit.prediction  # packed
        self.pooled, self.skipped, self.second = submit.pooled, submit.skipped, submit.second
        self._unrun = int(not submit.pooled and submit.sampling.max_tokens == 0)  # last tokens with no row
        self.page_table = PageTable(submit.scope, tiles=tiles_by_page(submit.images))
        self.images = submit.images
        self.tiles: TileTable | None = None  # if it has any
        self.sliced: SlicedTile | None = None  # the last of those to be cut by layer, while it runs
        self.window: WindowTable | None = None  # while it runs, if any layer slides
        self.state: SlotTable | None = None  # likewise, if any layer is recurrent
        self.tables: tuple[StateTable, ...] = ()  # those of the two that it has
        self.report_from = submit.report_from  # the first position that no step has been asked for
        self.suspect = submit.alone  # until its next token, no step holds it and another
        self.starved = False  # it was shut out or set back too far, so no higher tier displaces it
        self.served = 0  # the last step in which it followed a higher tier
        self.draft: tuple[tuple[int, float], ...] = ()  # each token, with its probability of acceptance
        self.slot = -1  # the sampler's number for its latest admission
        self.scheduled = 0  # rows that are cached, or were given to steps, since then
        self.announced = False  # the workers know the slot
        self.computed = 0  # rows that it has given to steps itself, over all its admissions
        self.reached = 0  # what `scheduled` was when it last gave up its pages
        self.set_back = 0  # rows that it has computed again, because their window or snapshot was evicted
        self.in_flight = 0  # steps that name it and have not returned
        self.decoding = False  # it has had a token, or been deferred, since its admission
        self.evicting = False  # it gives up its pages as soon as no step names them
        self.ended = False  # and does not come back
        self.finished = False  # the sampler ended it, and so has let go of it already

    @property
    def pages(self) -> list[int]:
        return self.page_table.pages

    @property
    def reusable(self) -> int:
        """The first rows, which give no token that is still to be reported. A pooled one shares none."""
        return 0 if self.pooled else self.report_from - 1

    @property
    def pending(self) -> int:
        """Rows that could go into a step now. Where a prompt is only scored, its last token needs none."""
        return 0 if self.evicting else len(self.tokens) - self.scheduled - self._unrun

    @property
    def capacity(self) -> int:
        """The positions that its pages hold."""
        return len(self.pages) * PAGE_TOKENS

    @property
    def ready(self) -> bool:
        if self.window and self.window.end < self.least_end:
            return False
        if self.tiles and not self.decoding and self.tiles.must_wait(self.scheduled):
            return False
        return self.pending > 0 and self.capacity >= len(self.tokens)

    @property
    def least_end(self) -> int:
        """Of its next chunk."""
        tile = self.tiles and self.tiles.unbroken(self.scheduled + 1)
        return tile.end if tile else self.scheduled + 1

    @property
    def half_done(self) -> SlicedTile | None:
        """Its next rows, if they have passed some of the layers."""
        return self.sliced if self.sliced and self.sliced.position == self.scheduled else None

    @property
    def is_encoding(self) -> bool:
        return self.tiles is not None and self.tiles.next_work is not None

    @property
    def strictest(self) -> StateTable | None:
        """The table that can pass over the fewest rows, and so says which are computed."""
        return self.state or self.window

    @property
    def step_rows(self) -> int:
        """Of the pending rows, those that every kind of state can take in this step."""
        rows = min(self.pending, self.tiles.rows_ahead(self.scheduled)) if self.tiles else self.pending
        if not (table := self.strictest):
            return rows
        return min(rows, self.covered - self.scheduled, table.rows_ahead(self.scheduled))

    @property
    def deferrable(self) -> bool:
        """Whether the sampler may ask for its last row again."""
        return bool(self.sampling.grammar)

    @property
    def most_drafted(self) -> int:
        """A recurrent state can take back only so many rows."""
        return MAX_TENTATIVE_ROWS - self.deferrable if self.state else self.end

    @property
    def covered(self) -> int:
        """The first position for which some layer has no page."""
        return min(self.capacity, self.window.end) if self.window else self.capacity

    @property
    def end(self) -> int:
        return self.prompt_length + self.sampling.max_tokens

    @property
    def cost(self) -> int:
        """The work of admitting it, and of telling the sampler, in tokens."""
        tokens = len(self.tokens) + len(self.prediction) // TOKEN_BYTES
        return tokens + self.sampling.cost + TILE_COST * len(self.images)

    @property
    def priority(self) -> int:
        """Those with higher numbers give up their pages first."""
        return 0 if self.starved else LANES.index(self.tier)

    def wanted(self, rows: int) -> int:
        """How many of its next `rows` rows give a token that has not been asked for, or are pooled."""
        return max(0, min(rows, self.scheduled + rows + 1 - self.report_from))

    def skip_cached(self) -> None:
        """Pass over the rows that others have computed, or are about to."""
        self.scheduled = (self.strictest or self.page_table).filled_from(self.scheduled)

    def trim(self, rows: int) -> int:
        """Of the `rows` rows of prefill that a step has room for, those that it should take."""
        return table.trim(self.scheduled, rows) if (table := self.strictest) else rows

    def move(self, hit: int) -> None:
        """Go on after `hit` of its nodes, where every kind of state can resume."""
        self.scheduled = hit * PAGE_TOKENS
        for table in self.tables:
            table.move(hit)

    def fill(self, rows: int) -> None:
        """Let others pass over its next `rows` rows."""
        self.page_table.fill(self.scheduled, self.scheduled + rows)
        for table in self.tables:
            table.fill(self.scheduled, self.scheduled + rows)

    def announce(self) -> Admission:
        self.announced = True
        return Admission(
            slot=self.slot,
            gateway=self.gateway,
            ticket=self.ticket,
            sampling=self.sampling,
            tokens=b"" if self.pooled else self.tokens.tobytes(),
            prompt_length=self.prompt_length,
            prediction=self.prediction,
            images=self.images,
            request=self.request,
            scope=self.page_table.scope,
        )

    def advance(self, rows: int, drafted: int, propose: int, until: int, *, partly: bool = False) -> Chunk:
        """Hand its next `rows` rows to a step, and then the first `drafted` of its draft.

        Follow-ups may start before position `until`. Rows that run `partly`, in some layers, stay its next.
        """
        end = self.scheduled + rows
        state = None
        if self.state:
            tentative = drafted + (self.deferrable and end == len(self.tokens))
            state = self.state.advance(self.scheduled, end + drafted, tentative)
            # Only the batcher can take the snapshot at the next page boundary.
            until = min(until, (self.state.settled // PAGE_TOKENS + 1) * PAGE_TOKENS - 1)
        reach = max(end + drafted, until + propose if until else 0)
        pages_kept, pages = self.page_table.changes(reach + propose)
        window_kept, window_pages = self.window.changes(reach) if self.window else (0, ())
        chunk = Chunk(
            slot=self.slot,
            position=self.scheduled,
            tokens=(*self.tokens[self.scheduled : end], *(token for token, _ in self.draft[:drafted])),
            pages=pages,
            pages_kept=pages_kept,
            wanted=self.wanted(rows) + drafted,
            drafted=drafted,
            propose=propose,
            until=until,
            window_pages=window_pages,
            window_kept=window_kept,
            window_start=self.window.start if self.window else 0,
            state=state,
            skipped=self.skipped,
            second=self.second,
            pools=self.pooled and end == len(self.tokens),
        )
        self.in_flight += 1
        if partly:
            return chunk
        self.scheduled, self.draft = end, ()
        self.computed += rows
        if not self.pooled:  # whose rows so far are lost if it is preempted
            self.report_from = max(self.report_from, end + 1)
        return chunk

    def defer(self) -> None:
        """Its last row gave no token, and goes into a later step as a decode."""
        self.scheduled, self.report_from = len(self.tokens) - 1, len(self.tokens)
        self.decoding = True

    def extend(self, outcome: SequenceOutcome) -> None:
        """Take new tokens. The rows of all but the last have been computed, as drafts or in follow-ups."""
        if self.state and outcome.followed_to:
            self.state.settled = outcome.followed_to + 1 - self.deferrable
        self.tokens.extend(outcome.tokens)
        self.scheduled, self.report_from = len(self.tokens) - 1, len(self.tokens)
        self.decoding, self.suspect = True, False
        if outcome.draft:
            most = max(0, min(min(self.covered, self.end - 1) - len(self.tokens), self.most_drafted))
            self.draft = tuple(zip(outcome.draft, outcome.acceptance, strict=True))[:most]
