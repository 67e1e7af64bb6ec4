"""How many of the sampler's draft tokens are worth checking: those that give the most tokens a second."""

from collections.abc import Iterable, Iterator
from itertools import repeat
from math import inf

from baton.batcher.scheduling.batch import ScheduledBatch, ScheduledRows
from baton.batcher.scheduling.cost import CostModel
from baton.roofline.drafts import worth_checking
from baton.roofline.work import StepSize

MAX_DRAFT_TOKENS = 23  # for one sequence in one step
ACCEPTANCE_FLOOR = 0.05  # the lowest `min_acceptance`, however cheap a row is
ROW_FLOOR = 0.01  # of a step: the least that a row is taken to cost, however flat the timings look
# Of a step: the most that a row is taken to cost until timings confirm it. Only a draft can correct them.
UNCONFIRMED_ROW = 0.15
NEXT_ROWS = 4  # over which the cost of one more row is averaged
PIECES_MARGIN = 1.1  # the output head waits for all of a draft's pieces, and overlaps with none


def add_draft_tokens(
    batch: ScheduledBatch, parts: list[ScheduledRows], cost: CostModel, most_rows: int, seconds: float
) -> None:
    """Add draft tokens to `parts`, likeliest first, within `most_rows` and `seconds` for the whole step."""
    if not any(part.sequence.draft for part in parts):
        return
    offers = [
        (acceptance, part, len(part.sequence.tokens) + index)
        for part in parts
        for index, (_, acceptance) in enumerate(part.sequence.draft)
    ]
    offers.sort(key=lambda offer: -offer[0])
    del offers[max(0, most_rows - batch.size.rows) :]
    whole = _step_seconds(batch.size, (position for _, _, position in offers), cost, seconds)
    times, pieces = in_pieces(whole, batch.idle_stages)
    tokens = sum(part.decoding for part in batch.parts)
    count = worth_checking((acceptance for acceptance, _, _ in offers), tokens, times)
    batch.pieces = pieces[count] if pieces else 1
    for _, part, position in offers[:count]:
        part.drafted += 1
        batch.size = batch.size.plus(position, 1, 1)


def follow_up_seconds(size: StepSize, draft_rows: int, cost: CostModel) -> tuple[float, ...]:
    """`Step.draft_seconds` for follow-ups of these decodes, with up to `draft_rows` draft tokens."""
    return tuple(_step_seconds(size, repeat(size.attended // size.rows, draft_rows), cost, inf))


def in_pieces(seconds: Iterable[float], stages: int) -> tuple[tuple[float, ...], tuple[int, ...]]:
    """From a step's times with 0, 1 and more draft tokens: the least of each, and in how many pieces.

    Each piece reads the weights again, but all except the first add only one of the `stages`' time.
    """
    whole = tuple(seconds)
    if stages == 1:
        return whole, ()

    def cut(rows: int, pieces: int) -> tuple[float, int]:
        time = whole[-(-rows // pieces) - 1] * (1 + (pieces - 1) / stages)
        return time * (PIECES_MARGIN if pieces > 1 else 1), pieces

    best = [min(cut(rows, n) for n in range(1, max(1, rows // 2) + 1)) for rows in range(1, len(whole) + 1)]
    return tuple(time for time, _ in best), tuple(pieces for _, pieces in best)


def _step_seconds(size: StepSize, positions: Iterable[int], cost: CostModel, most: float) -> Iterator[float]:
    """A step's time as it is, and then as a draft token at each of `positions` joins it, up to `most`."""
    yield (base := cost.predict(size))
    for taken, position in enumerate(positions, 1):
        size = size.plus(position, 1, 1)
        time = max(cost.predict(size), base * (1 + ROW_FLOOR * taken))
        if time > most:
            return
        yield min(time, _dearest(size, cost, base, taken))


def draft_terms(size: StepSize, cost: CostModel) -> tuple[float, float]:
    """`Step.min_acceptance` and `Step.token_rate` for a step of these decodes."""
    base = cost.predict(size)
    if not base:
        return 1.0, 0.0
    more = StepSize(
        size.rows + NEXT_ROWS, size.attended + NEXT_ROWS * size.attended // size.rows, size.wanted + NEXT_ROWS
    )
    extra = min(cost.predict(more), _dearest(more, cost, base, NEXT_ROWS)) - base
    least = min(1.0, max(ACCEPTANCE_FLOOR, size.rows * extra / base / NEXT_ROWS))
    # While only prompts have been timed, time must not look cheap, or a draft model would spend it freely.
    return least, max(size.rows, cost.fewest_rows / NEXT_ROWS) / base


def _dearest(size: StepSize, cost: CostModel, base: float, drafted: int) -> float:
    """The most seconds that are believed of a step which takes `base` without its `drafted` rows."""
    return inf if cost.is_confirmed(size) else base * (1 + UNCONFIRMED_ROW * drafted)
