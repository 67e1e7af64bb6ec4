"""How a sequence's rows use the state of recurrent layers, which is kept in numbered slots.

A slot holds a *lasting state*, which has taken in every row before some position, and the inputs of up to
`MAX_TENTATIVE_ROWS` rows after it. Those rows are *tentative*: the next use of the slot says how many of them
stand, and the rest are forgotten. A *snapshot* is a slot with a copy of a lasting state, and no such rows.
"""

from baton.protocol.sampling import BusRecord, Count, Many

MAX_TENTATIVE_ROWS = 16


class StateUse(BusRecord):
    """For a run of rows from `position` up to `end`.

    The lasting state stands at `position - kept` before them, and at `end - tentative` after them. It never
    moves back, and at position 0 it is empty, whatever the slot holds. In one step, a slot that one sequence
    writes is named by no other.
    """

    slot: Count = 0
    source: Count | None = None  # a snapshot at `position`, to start from in place of what the slot holds
    kept: Count = 0  # the slot's tentative rows that stand: those just before `position`
    tentative: Count = 0  # how many rows before `end` may yet be taken back; they may include kept ones
    # A position and a slot, for each snapshot to take. They rise, and the lasting state reaches each now.
    snapshots: Many[tuple[Count, Count]] = ()
