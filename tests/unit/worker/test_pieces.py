"""A draft that is cut into pieces and joined again."""

import pytest

from baton.protocol.messages import Chunk, Halt, Step
from baton.worker.pieces import PieceJoiner, cut_into_pieces

DRAFT = Chunk(slot=3, position=30, tokens=tuple(range(7)), pages=(4, 5), pages_kept=1, wanted=7, drafted=6)
STEP = Step(number=9, follows=8, chunks=(DRAFT,), released=(2,), pieces=3)


@pytest.mark.parametrize("count", range(1, 8))
def test_the_pieces_join_to_the_step_with_their_rows_and_times_summed(count):
    step, joiner = STEP.model_copy(update={"pieces": count}), PieceJoiner()
    pieces = cut_into_pieces(step)
    assert [piece.chunks[0].position for piece in pieces] == [
        30 + each.chunks[0].tokens[0] for each in pieces
    ]
    computed = (
        each.model_copy(update={"residual": bytes(each.chunks[0].tokens), "busy": (1.0, 2.0)})
        for each in pieces
    )
    whole = step.model_copy(update={"residual": bytes(range(7)), "busy": (count, 2 * count)})
    assert list(map(joiner.add, computed)) == [None] * (count - 1) + [whole]


def test_a_halted_step_stays_whole():
    (halted,) = cut_into_pieces(STEP.unless_halted(Halt(number=8)))
    assert PieceJoiner().add(halted) == halted


@pytest.mark.parametrize("change", [{"pieces": 8}, {"chunks": (DRAFT, DRAFT)}])
def test_a_step_that_cannot_be_cut_so_is_refused(change):
    with pytest.raises(ValueError, match="is not one draft"):
        cut_into_pieces(STEP.model_copy(update=change))


def test_a_missing_piece_is_noticed():
    joiner = PieceJoiner()
    joiner.add(cut_into_pieces(STEP)[0])
    with pytest.raises(ValueError, match="step 9 did not come in 3 pieces"):
        joiner.add(STEP.model_copy(update={"number": 10}))
