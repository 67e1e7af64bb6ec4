"""A step as the batcher sees it, from its first row until its result."""

from dataclasses import dataclass, field

from baton.batcher.cache.tiles import HeldTile
from baton.batcher.scheduling.sequence import ScheduledSequence, SlicedTile
from baton.protocol.sampling import Lane
from baton.roofline.work import StepSize


@dataclass(slots=True)
class ScheduledRows:
    """One sequence's rows."""

    sequence: ScheduledSequence
    rows: int  # of tokens that it has
    decoding: bool
    drafted: int = 0  # draft tokens, which follow those
    wanted: int = 0  # tokens or vectors, once it has been made a chunk
    until: int = 0  # likewise


@dataclass(frozen=True, slots=True)
class ScheduledPiece:
    """Some tower rows of a tile, on one sequence's account."""

    sequence: ScheduledSequence
    held: HeldTile
    start: int
    stop: int
    seconds: float | None  # the forecast, if there is one


@dataclass(frozen=True, slots=True)
class ScheduledSlice:
    """A whole tile's rows, in some of the layers."""

    sequence: ScheduledSequence
    tile: SlicedTile
    size: StepSize  # of the rows, as a step of their own
    layers: range
    is_last: bool
    seconds: float  # the forecast


@dataclass(slots=True)
class ScheduledBatch:
    parts: list[ScheduledRows] = field(default_factory=list)
    size: StepSize = field(default_factory=StepSize)
    prefill_rows: int = 0
    admission_cost: int = 0  # of the sequences that it tells the sampler of
    above_flex: StepSize | None = None  # what flex's rows are priced against, if it follows with some
    size_by_tier: dict[Lane, StepSize] = field(default_factory=dict)  # `size`, once each tier had been added
    is_alone: bool = False  # no other step was in flight when it left
    has_others: bool = False  # more than one sequence has work; known only where the pipeline reads images
    idle_stages: int = 1  # that could work at once on pieces of its draft
    pieces: int = 1
    has_follow_ups: bool = False  # or may have; then no other step is in flight
    encodes: list[ScheduledPiece] = field(default_factory=list)
    slices: list[ScheduledSlice] = field(default_factory=list)
    tower_seconds: float = 0.0  # that both kinds count as
    tower_rows: int = 0  # the rows of prefill that they count as, a piece's each for `row_seconds`
    row_seconds: float = 0.0  # 0 if there is nothing to encode
    most_encoding: float = 0.0  # seconds

    @property
    def rows(self) -> int:
        """Of those that a step may have, and that tiers share."""
        return self.size.rows + self.tower_rows

    @property
    def is_empty(self) -> bool:
        return not (self.parts or self.encodes or self.slices)

    @property
    def computing(self) -> list[ScheduledSequence]:
        """Those with rows in some layer."""
        return [each.sequence for each in self.parts] + [each.sequence for each in self.slices]

    @property
    def sizes(self) -> list[StepSize]:
        """Of steps that together take at least as long, but for the encoding."""
        return [self.size] * (1 + self.has_follow_ups) + [each.size for each in self.slices]

    def add(self, sequence: ScheduledSequence, rows: int) -> None:
        self.parts.append(ScheduledRows(sequence, rows, sequence.decoding))
        self.size = self.with_rows(sequence, rows)
        if not sequence.decoding:
            self.prefill_rows += rows
            self.admission_cost += 0 if sequence.announced else sequence.cost
            sequence.fill(rows)

    def is_flex_follower(self, part: ScheduledRows) -> bool:
        return self.above_flex is not None and part.sequence.tier == "flex"

    def next_decodes(self) -> StepSize:
        """The next step, taken to hold one row for each sequence in this one that then decodes."""
        parts = (part for part in self.parts if not self.is_flex_follower(part))
        ends = [len(part.sequence.tokens) for part in parts if part.rows == part.sequence.pending]
        return StepSize(len(ends), sum(ends), len(ends))

    def with_rows(self, sequence: ScheduledSequence, rows: int) -> StepSize:
        return self.size.plus(sequence.scheduled, rows, sequence.wanted(rows))
