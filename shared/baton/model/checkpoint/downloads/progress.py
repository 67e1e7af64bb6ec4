"""A download's progress as log lines, for when standard error is no terminal and so shows no bar."""

import sys
import threading
import time
from typing import Any

import structlog
from tqdm import tqdm

LINE_SECONDS = 5.0

log = structlog.get_logger()


def progress_class(model: str) -> "type[tqdm[Any]] | None":
    """The `tqdm_class` for `hf_hub_download`. None, on a terminal, leaves the library's own bar."""
    if sys.stderr.isatty():
        return None

    class ProgressLog(tqdm):  # type: ignore[type-arg]  # only its stubs are generic
        monitor_interval = 0

        def __init__(self, *, desc: str = "", total: int | None = None, initial: int = 0, **_: Any) -> None:
            super().__init__(total=total, initial=initial, disable=True)
            self._file, self._logged_at, self._logged = desc, 0.0, -1.0
            self._log()

        def update(self, n: float | None = 1) -> None:
            self.n += n or 0
            if time.monotonic() >= self._logged_at + LINE_SECONDS:
                self._log()

        def close(self) -> None:
            if self.n != self._logged:
                self._log()

        def _log(self) -> None:
            self._logged_at, self._logged = time.monotonic(), self.n
            log.info("downloading", model=model, file=self._file, bytes=int(self.n), total=self.total)

    ProgressLog.set_lock(threading.RLock())  # tqdm's own is a semaphore between processes
    return ProgressLog
