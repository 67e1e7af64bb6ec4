"""The pause before each new try of something that fails, and the log line that says why."""

import math
import time

import structlog

FIRST_SECONDS, LONGEST_SECONDS = 0.01, 0.25  # the longest is all that a retry adds to a recovery
REMIND_SECONDS = 30.0

log = structlog.get_logger()


class Backoff:
    def __init__(self, event: str) -> None:
        """`event` is logged at the first failure, and then at most once in `REMIND_SECONDS`."""
        self._event = event
        self._delay = FIRST_SECONDS
        self._failures = 0
        self._told_at = -math.inf

    def failed(self, reason: object) -> float:
        """Seconds to wait before the next try."""
        self._failures += 1
        if (now := time.monotonic()) >= self._told_at + REMIND_SECONDS:
            self._told_at = now
            log.warning(self._event, reason=str(reason), failures=self._failures)
        delay, self._delay = self._delay, min(2 * self._delay, LONGEST_SECONDS)
        return delay

    def reset(self) -> None:
        """The next failure is the first in a row."""
        self._delay, self._failures = FIRST_SECONDS, 0
