"""Loading the image tower at the first image, on a thread of its own, so that steps go on meanwhile."""

import contextvars
import threading
import time

import structlog

from baton.backends.interface import Runtime, Tower
from baton.backends.load import load_tower
from baton.model.checkpoint.base import Checkpoint
from baton.model.errors import ModelError
from baton.stage.tiles import reason_for

WAIT_SECONDS = 0.05  # so a request that arrives meanwhile waits no longer

log = structlog.get_logger()


class TowerLoader:
    """Implements `TowerSource`. It outlives an epoch, as the layers do."""

    def __init__(self, checkpoint: Checkpoint, runtime: Runtime) -> None:
        self._checkpoint, self._runtime = checkpoint, runtime
        self._thread: threading.Thread | None = None
        self._outcome: Tower | str | None = None  # or why there is none

    def poll(self, *, may_wait: bool) -> Tower | None:
        if self._thread is None:
            # A daemon, since it may be downloading when the worker stops.
            run = contextvars.copy_context().run
            self._thread = threading.Thread(target=run, args=[self._load], name="tower", daemon=True)
            self._thread.start()
        self._thread.join(WAIT_SECONDS if may_wait else 0)
        if isinstance(outcome := self._outcome, str):
            self._thread = self._outcome = None
            raise ModelError(outcome)
        return outcome

    def _load(self) -> None:
        began = time.monotonic()
        try:
            self._outcome = load_tower(self._checkpoint, self._runtime)
        except Exception as error:
            log.warning("the image tower could not be loaded", reason=reason_for(error))
            self._outcome = reason_for(error)
        else:
            log.info("image tower loaded", seconds=round(time.monotonic() - began, 2))
