"""What the image benchmark counts, and what it refuses to compare."""

import pytest

from baton.protocol.errors import SetupError
from ops.bench.images.__main__ import prompt_counts
from ops.bench.images.timers import longest_gap
from ops.bench.suite.streams import Stream


def test_a_gap_counts_whole_if_it_overlaps_the_request():
    arrivals = [0, 9, 12, 13, 18, 30]
    assert longest_gap(arrivals, 11.5, 12.5) == 3
    assert longest_gap(arrivals, 11.5, 13.5) == 5
    with pytest.raises(SetupError, match="not decoding for the whole"):
        longest_gap(arrivals, 20, 31)


def test_sides_that_differ_by_a_tile_are_not_compared():
    ours = [Stream(prompt_tokens=344)] * 2
    assert prompt_counts(ours, [Stream(prompt_tokens=345)] * 2) == "344, 345"
    with pytest.raises(SetupError, match="do not read the same tiles"):
        prompt_counts(ours, [Stream(prompt_tokens=345), Stream(prompt_tokens=411)])
