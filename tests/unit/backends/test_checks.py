"""The uses of state slots that a back end refuses, each beside the nearest one that it takes."""

import numpy as np
import pytest

from baton.backends.checks import check_step
from baton.backends.interface import Span
from baton.model.blocks import Block, Mlp, RmsNorm
from baton.model.recurrent import ShortConv
from baton.model.spec import ModelSpec
from baton.protocol.state import StateUse

SLOTS = 8


def check(*spans, body=None):
    spec = ModelSpec("m", 8, 10, 128, ((Block(body or ShortConv(8, 3), None),),), RmsNorm(8, 1e-6))
    check_step(spec, spans, np.zeros(sum(each.count for each in spans), np.int32), True, 8, 8, SLOTS)


def rows(position=32, count=20, **use):
    return Span(position, count, range(8), 0, state=StateUse(**use))


def taking(*positions, **use):
    return rows(snapshots=tuple((each, slot) for slot, each in enumerate(positions, 1)), **use)


OUTSIDE, TWICE = "outside the cache, which has 8", "writes a state slot that it also names elsewhere"
# A step that is taken, one that is refused, and why.
CASES = {
    "kept rows before position 0": ([rows(3, kept=3)], [rows(3, kept=4)], "20 rows at 3 cannot keep 4"),
    "more kept rows than a slot holds": ([rows(kept=16)], [rows(kept=17)], "cannot keep 17"),
    "more tentative rows than it holds": ([rows(tentative=16)], [rows(tentative=17)], "leave 17 tentative"),
    "a lasting state that moves back": (
        [rows(count=2, kept=3, tentative=5)],
        [rows(count=2, kept=3, tentative=6)],
        "cannot keep 3 and leave 6 tentative",
    ),
    "kept rows of a snapshot": ([rows(source=1)], [rows(source=1, kept=1)], "no tentative rows to keep"),
    "kept rows of the snapshot in slot 0": (
        [rows(slot=1, source=0)],
        [rows(slot=1, source=0, kept=1)],
        "no tentative rows to keep",
    ),
    "a snapshot that the state has passed": (
        [taking(30, kept=3)],
        [taking(29, kept=3)],
        r"goes from 29 to 52 has no snapshots at \[29\]",
    ),
    "a snapshot past the rows": ([taking(52)], [taking(53)], "no snapshots at"),
    "a snapshot of a tentative row": (
        [taking(50, tentative=2)],
        [taking(51, tentative=2)],
        "32 to 50 has no",
    ),
    "snapshots out of order": ([taking(40, 48)], [taking(48, 40)], "no snapshots at"),
    "two snapshots at one position": ([taking(40, 41)], [taking(40, 40)], "no snapshots at"),
    "a slot past the last": ([rows(slot=7)], [rows(slot=8)], OUTSIDE),
    "a source past the last": ([rows(source=7)], [rows(source=8)], OUTSIDE),
    "a snapshot past the last": ([rows(snapshots=((40, 7),))], [rows(snapshots=((40, 8),))], OUTSIDE),
    "two sequences in one slot": ([rows(), rows(slot=1)], [rows(), rows()], TWICE),
    "a slot that is its own source": ([rows(slot=1, source=2)], [rows(slot=1, source=1)], TWICE),
    "a snapshot in its sequence's slot": ([taking(40, slot=2)], [taking(40, slot=1)], TWICE),
    "a snapshot over its sequence's source": ([taking(40, source=2)], [taking(40, source=1)], TWICE),
    "a snapshot in a neighbour's slot": ([taking(40), rows(slot=2)], [taking(40), rows(slot=1)], TWICE),
    "two snapshots in one slot": (
        [rows(snapshots=((40, 1), (48, 2)))],
        [rows(snapshots=((40, 1), (48, 1)))],
        TWICE,
    ),
    "a source that a neighbour writes": (
        [rows(source=2), rows(slot=1, source=2)],
        [rows(source=1), rows(slot=1, source=2)],
        TWICE,
    ),
    "a source that is taken in the same step": (
        [taking(40), rows(40, slot=3, source=2)],
        [taking(40), rows(40, slot=3, source=1)],
        TWICE,
    ),
}


@pytest.mark.parametrize("case", CASES)
def test_a_use_of_state_slots_is_refused_with_its_cause(case):
    taken, refused, cause = CASES[case]
    check(*taken)
    with pytest.raises(ValueError, match=cause):
        check(*refused)


def test_sequences_need_slots_of_their_own_only_in_a_model_with_recurrent_layers():
    check(rows(), rows(), body=Mlp(8, 8))
    with pytest.raises(ValueError, match=TWICE):
        check(rows(), rows())
