"""The messages on the streams, grouped by who reads them.

A gateway names each submission of a sequence with a *ticket*; a batcher names each admission with a *slot*.
Neither number is ever used twice by its owner, so a late message about an earlier try matches nothing.

A *pooled* sequence generates nothing, and ends in one vector: an embedding, or a pair's score.

A submit names its images' tiles, and has no pixels. The batcher numbers each tile that the first stage is to
hold, asks a gateway for its pixels, and hands them on in steps. That number is never used twice either.
"""

from typing import Annotated, Literal, NamedTuple

from pydantic import Field, Strict

from baton.protocol.images import ImageTile
from baton.protocol.sampling import BusRecord, Count, Finish, Lane, Many, Tier, Token, TokenId
from baton.protocol.sharing import SequenceRecord, Sharing
from baton.protocol.state import StateUse

Id = Annotated[str, Field(pattern=r"^[0-9a-f]{16}$")]
Serial = Annotated[int, Field(ge=0, lt=2**63)]
Tenant = Annotated[str, Field(pattern=r"^[0-9a-f]{0,32}$")]
Proportion = Annotated[float, Field(ge=0, le=1)]
Pieces = Annotated[int, Field(ge=1, lt=2**31)]
Seconds = Annotated[float, Field(ge=0)]


# Gateway to batcher


class Submit(SequenceRecord):
    """A sequence, new or to be continued."""

    ticket: Serial
    request: str  # shared by the sequences of one request
    report_from: Count  # the first position that the gateway lacks
    tenant: Tenant = ""  # stands for an API key; tenants get fair shares
    scope: Tenant = ""  # pages are shared only within one
    alone: bool = False  # it is suspected of ending epochs, so it runs with no other until its next token
    tier: Lane = "standard"
    pooled: bool = False  # then its rows from `report_from - 1` on are wanted
    skipped: Count = 0  # the first of those, which are a prompt's, and left out of its vector
    second: Count = 0  # the position at which a pair's second segment begins

    @property
    def end(self) -> int:
        """The most tokens that it can come to."""
        return self.prompt_length + self.sampling.max_tokens


class BatcherOrders(BusRecord):
    """Submits are applied before cancels. Applying a message twice does no harm."""

    kind: Literal["orders"] = "orders"
    gateway: Id
    submits: Sharing[Submit] = ()
    cancels: Many[Serial] = ()  # tickets


class PixelSlice(BusRecord):
    """Some of a tile's bytes, in answer to a `PixelRequest`."""

    kind: Literal["pixels"] = "pixels"
    number: Serial
    start: Serial
    data: Annotated[bytes, Strict()]


# Batcher to the stages, and on to the sampler


class TileOpening(BusRecord):
    number: Serial
    scope: Tenant
    tile: ImageTile


class TowerOrders(BusRecord):
    """What the first stage does before a step's rows, in the order of these fields."""

    load: bool = False  # the tower, on another thread. A step with no rows may wait a moment for that
    dropped: Many[Serial] = ()  # tiles
    opened: Many[TileOpening] = ()
    slices: Many[PixelSlice] = ()
    pieces: Many[tuple[Serial, Serial]] = ()  # a tile, and the tower row up to which it is to be encoded


class TileFault(BusRecord):
    number: Serial
    reason: str = ""  # none, if its rows are not finite


class TowerReport(BusRecord):
    """What came of `TowerOrders`."""

    is_loaded: bool = False
    fault: str = ""  # why the tower could not be loaded
    faults: Many[TileFault] = ()
    pieces: Many[Seconds] = ()  # for each piece; 0 if it did not run
    seconds: Seconds = 0.0  # for all the orders. They are part of the first stage's `busy`


class Admission(SequenceRecord):
    """All that the sampler must know of a sequence. It rides in the slot's first step."""

    slot: Serial
    gateway: Id
    ticket: Serial
    request: str = ""  # for the logs
    scope: Tenant = ""  # compiled grammars are shared only within one


class Chunk(BusRecord):
    """One sequence's rows in a step.

    Workers keep its page tables, so it has only the changes: new pages, if there are any, follow the kept
    ones and replace the rest. The tables then reach at least to the last row.
    """

    slot: Serial
    position: Count  # of the first row; the KV before it may be another sequence's work
    tokens: Annotated[Many[TokenId], Field(min_length=1)]
    pages: Many[Count] = ()  # the table is from position 0, and also has room for `propose` more positions
    pages_kept: Count = 0
    wanted: Count  # how many of the last rows need a token, or are pooled
    drafted: Count = 0  # how many of the last tokens are drafts; the row before them is the chunk's first
    propose: Count = 0  # the most draft tokens that the sampler may offer for the next step
    until: Count = 0  # a follow-up may have a chunk that starts before this, with up to `propose` drafts
    window_pages: Many[Count] = ()  # if any layer slides. Their table is from page `window_start`
    window_kept: Count = 0
    window_start: Count = 0
    state: StateUse | None = None  # if any layer is recurrent
    skipped: Count = 0  # these two as in `Submit`
    second: Count = 0
    pools: bool = False  # it ends a pooled sequence, whose vector the last stage hands on in place of rows


class LayerSlice(BusRecord):
    """A tile's rows, through layers `start` to `stop` - 1. Each stage runs its part after the step's chunks.

    It starts at layer 0, or where the slot's last slice stopped. Only the KV that it writes is of use.
    """

    chunk: Chunk
    start: Count
    stop: Count
    residual: bytes = b""  # from the stage before, if the slice has run to that one's end
    seconds: Seconds = 0.0  # in the stages so far. They are part of their `busy`


class Step(BusRecord):
    """The batcher's own, or a *follow-up* that the sampler has made of the tokens from the step before."""

    kind: Literal["step"] = "step"
    number: Serial  # from 1 in each epoch; also the entry id at the first stage
    follows: Serial = 0  # in a follow-up, the number of the batcher's step
    chunks: Many[Chunk]
    admitted: Sharing[Admission] = ()
    released: Many[Serial] = ()  # slots that have finished, or were cancelled or preempted
    min_acceptance: Proportion = 0.0  # a draft token that is less likely than this does not repay its row
    token_rate: Annotated[float, Field(ge=0)] = 0.0  # tokens/s over this step's sequences: the price of time
    draft_seconds: Many[Seconds] = ()  # what a follow-up takes with no draft token, with one, and so on
    pieces: Pieces = 1  # into which the first stage cuts it, if it is one sequence's draft
    draft_pieces: Many[Pieces] = ()  # the same for a follow-up, as `draft_seconds`; none are cut if empty
    unhurried: bool = False  # any prompt in it is a flex one beside a higher tier, whose drafts need not wait
    tower: TowerOrders | None = None  # the first stage takes them out,
    encoded: TowerReport | None = None  # and hands this on
    layer_slices: Many[LayerSlice] = ()
    residual: bytes = b""  # little-endian float32 [rows, hidden], from the stage before
    busy: Many[Seconds] = ()  # compute time of each worker so far
    kernels: dict[str, Seconds] | None = None  # the part of that in each kind of kernel, when profiling

    def unless_halted(self, halt: "Halt | None") -> "Step":
        """A halted follow-up goes on without rows, which tells the sampler to answer the batcher."""
        return self.model_copy(update={"chunks": ()}) if halt and halt.number == self.follows else self


class StepTimes(NamedTuple):
    """A step's fields of these names, once a worker has added its own time."""

    busy: tuple[float, ...]
    kernels: dict[str, float] | None = None


class Halt(BusRecord):
    """To the first stage alone: compute no more follow-ups of this step."""

    kind: Literal["halt"] = "halt"
    number: Annotated[Serial, Field(ge=1)]


# Sampler to batcher


class SequenceOutcome(BusRecord):
    slot: Serial
    tokens: Many[TokenId]  # newly generated
    finished: bool
    draft: Many[TokenId] = ()  # proposed to follow those
    acceptance: Many[Proportion] = ()  # for each draft token, that it and all before it are accepted
    deferred: bool = False  # its grammar is not ready, so its last row must come again
    followed_to: Count = 0  # the position of its chunk in the last follow-up, if there was one


class FollowUpTiming(BusRecord):
    rows: Count  # 0 if it was halted
    attended: Serial
    pieces: Pieces = 1
    busy: Many[Seconds]
    drafting: Seconds
    elapsed: Seconds  # from the sampler and back
    kernels: dict[str, Seconds] | None = None


class StepResult(BusRecord):
    """The outcomes are those of a step and its follow-ups together. The times are the step's own."""

    kind: Literal["result"] = "result"
    number: Serial
    outcomes: Many[SequenceOutcome]
    busy: Many[Seconds]
    drafting: Seconds = 0.0  # the part of the sampler's that went on proposing drafts
    kernels: dict[str, Seconds] | None = None
    follow_ups: Many[FollowUpTiming] = ()
    encoded: TowerReport | None = None
    layer_slices: Many[Seconds] = ()  # what each took


# Sampler or batcher to gateway


class PixelRequest(BusRecord):
    """For bytes `start` to `stop` - 1 of one of a sequence's tiles."""

    number: Serial
    index: Count  # among the sequence's tiles
    start: Serial
    stop: Serial


class SequenceProgress(BusRecord):
    ticket: Serial
    tokens: Many[Token] = ()
    finish: Finish | None = None
    refusal: str | None = None  # why the batcher will not run the sequence
    fault: str | None = None  # why its grammar cannot go on
    not_finite: bool = False  # the model gave a value that is not finite for its next token or its vector
    isolated: bool | None = None  # whether it now runs alone, so that if the epoch fails, it is to blame
    tier: Tier | None = None  # the one that it runs in, where that is not the one asked for
    cached: Count = 0  # tokens of its prompt that it did not have to compute
    drafted: Count = 0  # draft tokens that the step checked; if any, they include all `tokens` but the last
    vector: bytes = b""  # little-endian float32, not normalised; it finishes a pooled sequence
    pixels: PixelRequest | None = None


class Delivery(BusRecord):
    """Everything that one step has for one gateway."""

    kind: Literal["delivery"] = "delivery"
    progress: Many[SequenceProgress]
