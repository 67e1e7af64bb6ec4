"""The messages on the streams, grouped by who reads them.

A gateway names each submission of a sequence with a *ticket*; a batcher names each admission with a *slot*.
Neither number is ever used twice by its owner, so a late message about an earlier try matches nothing.
"""

from typing import Annotated, Literal

from pydantic import Field

from baton.protocol.sampling import BusRecord, Count, Finish, Lane, Many, Tier, Token, TokenId
from baton.protocol.sharing import SequenceRecord, Sharing
from baton.protocol.state import StateUse

Id = Annotated[str, Field(pattern=r"^[0-9a-f]{16}$")]
Serial = Annotated[int, Field(ge=0, lt=2**63)]
Tenant = Annotated[str, Field(pattern=r"^[0-9a-f]{0,32}$")]
Proportion = Annotated[float, Field(ge=0, le=1)]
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


class BatcherOrders(BusRecord):
    """Submits are applied before cancels. Applying a message twice does no harm."""

    kind: Literal["orders"] = "orders"
    gateway: Id
    submits: Sharing[Submit] = ()
    cancels: Many[Serial] = ()  # tickets


# Batcher to the stages, and on to the sampler


class Admission(SequenceRecord):
    """All that the sampler must know of a sequence. It rides in the slot's first step."""

    slot: Serial
    gateway: Id
    ticket: Serial
    request: str = ""  # for the logs
    scope: Tenant = ""  # compiled grammars are shared only within one


class Chunk(BusRecord):
    """One sequence's rows in a step."""

    slot: Serial
    position: Count  # of the first row; the KV before it may be another sequence's work
    tokens: Annotated[Many[TokenId], Field(min_length=1)]
    pages: Many[Count]  # from position 0 to the last row, and `propose` positions more
    wanted: Count  # how many of the last rows need a token
    drafted: Count = 0  # how many of the last tokens are drafts; the row before them is the chunk's first
    propose: Count = 0  # the most draft tokens that the sampler may offer for the next step
    # The sliding layers' pages, if any layer slides: from page `window_start` to the last row.
    window_pages: Many[Count] = ()
    window_start: Count = 0
    state: StateUse | None = None  # if any layer is recurrent


class Step(BusRecord):
    kind: Literal["step"] = "step"
    number: Serial  # from 1 in each epoch; also the entry id
    chunks: Many[Chunk]
    admitted: Sharing[Admission] = ()
    released: Many[Serial] = ()  # slots that were cancelled or preempted
    min_acceptance: Proportion = 0.0  # a draft token that is less likely than this does not repay its row
    token_rate: Annotated[float, Field(ge=0)] = 0.0  # tokens/s over this step's sequences: the price of time
    residual: bytes = b""  # little-endian float32 [rows, hidden], from the stage before
    busy: Many[Seconds] = ()  # compute time of each worker so far
    kernels: dict[str, Seconds] | None = None  # the part of that in each kind of kernel, when profiling


# Sampler to batcher


class SequenceOutcome(BusRecord):
    slot: Serial
    tokens: Many[TokenId]  # newly generated
    finished: bool
    draft: Many[TokenId] = ()  # proposed to follow those
    acceptance: Many[Proportion] = ()  # for each draft token, that it and all before it are accepted
    deferred: bool = False  # its grammar is not ready, so its last row must come again


class StepResult(BusRecord):
    kind: Literal["result"] = "result"
    number: Serial
    outcomes: Many[SequenceOutcome]
    busy: Many[Seconds]
    drafting: Seconds = 0.0  # the part of the sampler's that went on proposing drafts
    kernels: dict[str, Seconds] | None = None


# Sampler or batcher to gateway


class SequenceProgress(BusRecord):
    ticket: Serial
    tokens: Many[Token] = ()
    finish: Finish | None = None
    refusal: str | None = None  # why the batcher will not run the sequence
    fault: str | None = None  # why its grammar cannot go on
    not_finite: bool = False  # the model gave a value that is not finite for its next token
    isolated: bool | None = None  # whether it now runs alone, so that if the epoch fails, it is to blame
    tier: Tier | None = None  # the one that it runs in, where that is not the one asked for
    cached: Count = 0  # tokens of its prompt that it did not have to compute
    drafted: Count = 0  # draft tokens that the step checked; if any, they include all `tokens` but the last


class Delivery(BusRecord):
    """Everything that one step has for one gateway."""

    kind: Literal["delivery"] = "delivery"
    progress: Many[SequenceProgress]
