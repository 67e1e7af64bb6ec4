"""One try at loading a model's text side off the loop, and what came of it."""

import asyncio
import math
import time
from collections.abc import Callable
from dataclasses import dataclass, field

import structlog

from baton.gateway.chat.model import ServedModel
from baton.model.checkpoint.model_name import LOCAL
from baton.model.errors import ModelError
from baton.protocol.errors import SetupError
from baton.protocol.leases import FileVersions

RETRY_SECONDS = 10.0

log = structlog.get_logger()


@dataclass(frozen=True)
class LoadFailure:
    reason: str
    retry_at: float = field(default_factory=lambda: time.monotonic() + RETRY_SECONDS)


@dataclass
class ModelLoad:
    versions: FileVersions | None
    task: asyncio.Task[ServedModel | LoadFailure]
    asked_at: float = -math.inf

    @property
    def outcome(self) -> ServedModel | LoadFailure | None:
        return self.task.result() if self.task.done() else None

    def may_give(self, versions: FileVersions | None) -> bool:
        """One that began before any batcher was there has mostly read the batcher's files."""
        outcome = self.outcome
        if isinstance(outcome, ServedModel) and versions in (None, outcome.versions):
            return True
        return self.versions == versions or (self.versions is None and outcome is None)


async def try_load(
    load: Callable[[str, FileVersions | None], ServedModel], name: str, versions: FileVersions | None
) -> ServedModel | LoadFailure:
    try:
        return await asyncio.to_thread(load, name, versions)
    except (SetupError, ModelError) as error:
        log.warning("cannot load a model", model=name, reason=str(error))
        return LoadFailure(str(error).replace(LOCAL, ""))
    except Exception:
        log.exception("cannot load a model", model=name)
        return LoadFailure("its log has the cause.")
