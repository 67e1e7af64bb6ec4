"""`baton pull`: a bar for each file on a terminal, and elsewhere a line every few seconds."""

import sys
import threading
import time
from typing import Any

from tqdm import tqdm

from baton.cli.client.http import printable
from baton.cli.config.flags import UsageError
from baton.cli.library.settings import PullSettings
from baton.library.pull import PullProgress, pull_model
from baton.model.checkpoint.downloads.progress import LINE_SECONDS
from baton.text.sizes import size


def pull(settings: PullSettings) -> int:
    if settings.model is None:
        raise UsageError("name the model to download, as owner/model or owner/model:Q4_K_M.")
    tqdm.set_lock(threading.RLock())  # its own is a semaphore between processes
    display = _Display()
    try:
        name = pull_model(settings.model, settings.revision, display.show)
    finally:
        display.close()
    print(printable(f"{name} is ready. Serve it with `baton serve {name}`."))
    return 0


class _Display:
    def __init__(self) -> None:
        self._file = ""
        self._bar: tqdm[Any] | None = None
        self._due = 0.0

    def show(self, progress: PullProgress) -> None:
        if progress.status != self._file:
            self.close()
        if not progress.total:
            print(printable(progress.status), flush=True)
            return
        self._file, name, done = progress.status, printable(progress.status), progress.completed
        if sys.stderr.isatty():
            if self._bar is None:
                self._bar = tqdm(desc=name, total=progress.total, initial=done, unit="B", unit_scale=True)
            self._bar.update(done - self._bar.n)
        elif time.monotonic() >= self._due or done == progress.total:
            self._due = time.monotonic() + LINE_SECONDS
            share = f"{100 * done // progress.total}%"
            print(f"{name}: {size(done)} of {size(progress.total)} ({share})", file=sys.stderr, flush=True)

    def close(self) -> None:
        if self._bar is not None:
            self._bar.close()
        self._file, self._bar, self._due = "", None, 0.0
