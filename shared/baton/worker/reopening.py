"""Opening a model again, for a service whose files have changed or differ from those of a *leader*."""

import asyncio
import time
from collections.abc import Callable
from pathlib import Path
from typing import Generic, TypeVar

import structlog

from baton.host.tasks import ComputeThread
from baton.model.checkpoint.base import Checkpoint
from baton.model.checkpoint.file_names import ADAPTER_CONFIG
from baton.model.checkpoint.model_name import LOCAL, ModelName, usual_name
from baton.model.checkpoint.reader import open_checkpoint
from baton.model.errors import ModelError
from baton.protocol.errors import SetupError
from baton.protocol.leases import FileVersions

T = TypeVar("T")

FIRST_PAUSE, LONGEST_PAUSE = 0.5, 5.0  # seconds between tries


def versions_of(checkpoint: Checkpoint, revision: str | None) -> FileVersions:
    return FileVersions(text_digest=checkpoint.text_digest, revision=revision, commit=checkpoint.commit)


def identify_tower(checkpoint: Checkpoint) -> tuple[str, str]:
    """The fingerprint of its image tower, or else why it has none. No fault of a tower's stops text."""
    try:
        return checkpoint.tower.fingerprint if checkpoint.tower else "", checkpoint.why_no_tower
    except ModelError as error:
        return "", str(error)


def offline_name(name: str) -> str:
    """For an operator's name of a model, one that opens it only if it is on this machine.

    Raises `ModelError` for an adapter's folder whose base is not.
    """
    find_base(name, offline=True)
    return name if ModelName.parse(name).path else LOCAL + usual_name(name)


def find_base(name: str, *, offline: bool) -> None:
    """For an adapter's folder, reaches every file that serving it reads. Any other name needs nothing."""
    if (path := ModelName.parse(name).path) and (path / ADAPTER_CONFIG).is_file():
        checkpoint = open_checkpoint(name, offline=offline)
        checkpoint.find_tensors()
        _ = checkpoint.text_digest


def may_follow(revision: str | None, leader: FileVersions) -> bool:
    """Whether a service with this --revision may take the leader's commit in place of its own."""
    return leader.commit is not None and revision in (None, leader.revision)


def open_like(
    name: str, revision: str | None, leader: FileVersions | None, mmproj: Path | None = None
) -> Checkpoint:
    """The model at the leader's commit where that is allowed and can be had, and else as it is here now."""
    if leader and may_follow(revision, leader):
        try:
            checkpoint = open_checkpoint(name, leader.commit, mmproj=mmproj)
            _ = checkpoint.text_digest
        except ModelError as error:
            structlog.get_logger().warning("cannot follow a commit", model=name, reason=str(error))
        else:
            return checkpoint
    return open_checkpoint(name, revision, mmproj=mmproj)


class Reopener(Generic[T]):
    """Tries off the event loop, and ever less often, while a service has cause to doubt its files."""

    def __init__(self, thread: ComputeThread, wake: Callable[[], None]) -> None:
        self._thread, self._wake = thread, wake
        self._trying: asyncio.Future[T] | None = None
        self._pause, self._not_before = FIRST_PAUSE, 0.0
        self._failure = ""

    def poll(self, call: Callable[[], T] | None) -> T | None:
        """The result of a try that has ended. Starts one of `call`, if there is one and it is due.

        A model that cannot be opened is logged, since it may be half copied. Other errors are raised.
        """
        if self._trying:
            return self._collect(self._trying) if self._trying.done() else None
        if call is None:
            self._pause, self._failure = FIRST_PAUSE, ""
        elif time.monotonic() >= self._not_before:
            self._trying = self._thread.run(call)
            self._trying.add_done_callback(lambda _: self._wake())
        return None

    def _collect(self, tried: asyncio.Future[T]) -> T | None:
        self._trying, self._not_before = None, time.monotonic() + self._pause
        self._pause = min(LONGEST_PAUSE, 2 * self._pause)
        try:
            return tried.result()
        except (ModelError, SetupError) as error:
            if str(error) != self._failure:
                structlog.get_logger().warning("cannot open the model again; still trying", reason=str(error))
            self._failure = str(error)
            return None
