"""A step's use of state slots, worked out once for all the layers that keep the same state.

A sequence's kept rows and new rows are one run, which is cut into *pieces*: at each snapshot, where the
tentative rows begin, and at a length that bounds the memory. A piece starts from a slot, and leaves all that
the next one needs in a slot. So the n-th pieces of many sequences can run as one *batch*.
"""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass

import torch
from torch import Tensor

from baton.backends.footprint import TORCH_CPU_BYTES, TORCH_GPU_BYTES
from baton.backends.interface import Span
from baton.model.blocks import RecurrentState
from baton.protocol.state import MAX_TENTATIVE_ROWS

# On a CPU, and on a GPU. A piece's work grows with the square of its rows, but a GPU waits for launches.
PIECE_ROWS = 64, 256
BATCH_BYTES = TORCH_CPU_BYTES // 2, TORCH_GPU_BYTES // 2


@dataclass(frozen=True)
class StatePiece:
    source: int | None  # the slot that it starts from, or None at position 0
    slot: int
    kept: range  # its first rows, among the tentative rows of all slots
    new: range  # its other rows, among the step's
    tentative: bool
    snapshot: int | None = None  # a second slot for the state that it leaves

    def __len__(self) -> int:
        return len(self.kept) + len(self.new)


@dataclass(frozen=True)
class RowPlaces:
    """Pairs of indices: a row of a batch, and the row that it is somewhere else."""

    inside: Tensor
    outside: Tensor

    def __len__(self) -> int:
        return len(self.inside)


class StateBatch:
    """Pieces of different sequences, padded to one length. All are tentative, or none is."""

    def __init__(self, pieces: Sequence[StatePiece], taps: int, device: torch.device) -> None:
        def places(pairs: Iterable[tuple[int, int]]) -> RowPlaces:
            return RowPlaces(*torch.tensor(list(pairs), dtype=torch.int64).view(-1, 2).T.to(device))

        def numbered(rows: Iterable[tuple[int, range]]) -> RowPlaces:
            """For each piece, where some of its rows begin, and what they are."""
            return places(
                pair
                for index, (first, own) in enumerate(rows)
                for pair in enumerate(own, index * self.length + first)
            )

        self.length, self.tentative = max(1, *map(len, pieces)), pieces[0].tentative
        lengths = torch.tensor([[len(each)] for each in pieces])
        self.padding = (torch.arange(self.length) >= lengths).to(device)  # [pieces, length]
        self.sources = torch.tensor([each.source or 0 for each in pieces], device=device)
        fresh = [index for index, each in enumerate(pieces) if each.source is None]
        self.fresh = torch.tensor(fresh, dtype=torch.int64, device=device)
        self.slots = torch.tensor([each.slot for each in pieces], device=device)
        self.snapshots = places(
            (index, each.snapshot) for index, each in enumerate(pieces) if each.snapshot is not None
        )
        self.kept = numbered((0, each.kept) for each in pieces)
        self.new = numbered((len(each.kept), each.new) for each in pieces)
        self.held = numbered(
            (0, _tentative_rows(each.slot)[: len(each)]) for each in pieces if each.tentative
        )
        # Where each piece's last `taps` - 1 inputs are, once that many earlier ones stand before its rows.
        self.tails = (lengths + torch.arange(taps - 1)).to(device)[:, :, None]


def _tentative_rows(slot: int) -> range:
    return range(slot * MAX_TENTATIVE_ROWS, (slot + 1) * MAX_TENTATIVE_ROWS)


def _pieces(span: Span, first_row: int, longest: int) -> Iterator[StatePiece]:
    use = span.state
    start, end = span.position - use.kept, span.position + span.count
    settled, snapshots = end - use.tentative, dict(use.snapshots)
    kept, new = _tentative_rows(use.slot)[: use.kept], range(first_row, first_row + span.count)

    def rows(first: int, last: int) -> tuple[range, range]:
        """Between two positions."""
        return kept[first - start : last - start], new[
            max(0, first - span.position) : max(0, last - span.position)
        ]

    source = None if start == 0 else use.slot if use.source is None else use.source
    position = start
    # A snapshot must reach the sequence's slot even if no row settles, which takes a piece of no rows.
    if settled > start or use.source is not None:
        for stop in sorted({*range(start + longest, settled, longest), *snapshots, settled}):
            yield StatePiece(source, use.slot, *rows(position, stop), False, snapshots.get(stop))
            source, position = use.slot, stop
    if use.tentative:
        yield StatePiece(source, use.slot, *rows(settled, end), True)


def _piece_bytes(state: RecurrentState, rows: int) -> int:
    """An upper estimate of what a piece holds while it runs."""
    inputs = state.channels * (5 * rows + 3 * state.taps)
    head = 2 * state.key_dim * state.value_dim + rows * (4 * rows + 2 * state.key_dim + 4 * state.value_dim)
    return 4 * (inputs + state.heads * head)


def state_batches(spans: Sequence[Span], state: RecurrentState, device: torch.device) -> list[StateBatch]:
    """In the order in which they must run."""
    is_gpu = device.type != "cpu"
    longest, budget = PIECE_ROWS[is_gpu], BATCH_BYTES[is_gpu]
    while longest > 1 and _piece_bytes(state, longest) > budget:
        longest //= 2

    # Tentative pieces come last. Lengths in a batch are within a factor of four, which bounds the padding.
    alike: defaultdict[tuple[bool, int, int], list[StatePiece]] = defaultdict(list)
    row = 0
    for span in spans:
        for turn, piece in enumerate(_pieces(span, row, longest)):
            alike[piece.tentative, 0 if piece.tentative else turn, len(piece).bit_length() // 2].append(piece)
        row += span.count

    batches = []
    for _, pieces in sorted(alike.items()):
        most = max(1, budget // _piece_bytes(state, max(1, *map(len, pieces))))
        batches += [
            StateBatch(pieces[at : at + most], state.taps, device) for at in range(0, len(pieces), most)
        ]
    return batches
