"""Which of llama.cpp's settings the long-context case is measured against."""

from unittest.mock import Mock

import pytest

from baton.protocol.errors import SetupError
from ops.bench.suite.cases.long_context import quickest_peer

TRIAL = {"slow": 1.0, "quickest": 3.0, "quick": 2.0}


def choose(*broken):
    def launched(cache, stack):
        if cache in broken:
            raise SetupError(f"{cache} did not start")
        return cache

    return quickest_peer(Mock(launched=launched, peer_long_launch=lambda cache, file: cache), TRIAL, None)


def test_the_peer_has_the_quickest_settings_that_start_and_the_note_says_so():
    assert choose() == ("quickest", "llama.cpp with `quickest`")
    assert choose("quickest") == ("quick", "llama.cpp with `quick`, the quickest that starts")


def test_the_case_fails_if_none_starts():
    with pytest.raises(SetupError, match="slow did not start"):
        choose(*TRIAL)
