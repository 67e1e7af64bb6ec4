"""Whether images may run now, by what lasts from one epoch to the next. No I/O, no clock.

- The first image that needs room has the KV cache *lend* it, by ending the epoch.
- A text that outgrows the smaller cache *recalls* the loan. It waits for the requests that have images to
  finish, and the epoch then ends, so that its gateway submits it again.
- While a text needs the whole cache, new requests with images are refused. A reply under way never is.
- Nor are images taken for a while after loading the tower has killed the first stage again and again.
"""

import math

from baton.batcher.scheduling.scheduler import Scheduler
from baton.protocol.messages import Submit
from baton.protocol.tokens import TOKEN_BYTES

TEXT_SECONDS = 60.0  # for which a long text keeps the whole cache, and so its prefix, for its next turn
MOST_CRASHES, CRASH_SECONDS = 3, 300.0

LENDING = "an image needs memory that the KV cache has, so the cache is made smaller"
RECALLING = "a long text needs the memory that images had, so the KV cache is made whole"
BUSY = "a very long request is using the memory that images need; try again when it has finished"
CRASHING = (
    f"the first stage died {MOST_CRASHES} times while it loaded the image tower, perhaps for lack of memory, "
    f"so images are refused for {CRASH_SECONDS / 60:g} minutes"
)


class ImageGate:
    def __init__(self) -> None:
        self.is_lent = False  # in the next epoch
        self.verdict: str | None = None  # why this one must end
        self._is_recalled = False
        self._crashes = 0  # since the tower was last loaded
        self._busy_until = self._crashing_until = -math.inf

    def admit(
        self, submits: list[Submit], scheduler: Scheduler, now: float
    ) -> tuple[list[Submit], list[tuple[Submit, str]]]:
        """Of valid submits, those to queue and those to refuse. Any others wait for the next epoch."""
        limits = scheduler.limits
        fitting = [each for each in submits if each.end <= limits.context]
        self._is_recalled |= len(fitting) < len(submits)
        if not (tower := limits.tower) or not any(each.images for each in fitting):
            return fitting, []
        self._note_texts(scheduler, now)
        queued, refused = [], []
        for each in fitting:
            lacks_room = any(tower.encoding_bytes(tile) > tower.free for tile in each.images)
            is_new = len(each.tokens) == each.prompt_length * TOKEN_BYTES
            if each.images and now < self._crashing_until:
                refused.append((each, CRASHING))
            elif each.images and is_new and (self._is_recalled or (lacks_room and now < self._busy_until)):
                refused.append((each, BUSY))
            elif lacks_room:
                self.is_lent, self.verdict = True, LENDING
            else:
                queued.append(each)
        return queued, refused

    def watch(self, scheduler: Scheduler, now: float) -> str | None:
        """Why the epoch must end, if it must. Call it regularly."""
        self._note_texts(scheduler, now)
        if self._is_recalled and not any(each.images for each in scheduler.sequences):
            self.is_lent, self.verdict = False, RECALLING
        return self.verdict

    def end_epoch(self, scheduler: Scheduler, now: float, *, first_stage_died: bool) -> None:
        self.verdict, self._is_recalled = None, False
        encoding = scheduler.encoding
        if encoding and encoding.cache.is_loaded:
            self._crashes = 0
        elif encoding and encoding.is_loading and first_stage_died:
            self._crashes += 1
            if self._crashes >= MOST_CRASHES:
                self._crashing_until = now + CRASH_SECONDS

    def _note_texts(self, scheduler: Scheduler, now: float) -> None:
        limits = scheduler.limits
        shorter = limits.tower and limits.tower.context < limits.context and limits.tower.context
        if self._is_recalled or (
            shorter and any(len(each.tokens) >= shorter for each in scheduler.sequences)
        ):
            self._busy_until = now + TEXT_SECONDS
