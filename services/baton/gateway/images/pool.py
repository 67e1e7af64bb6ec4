"""Runs decoders' processes, a few at a time.

A process is kept for a moment, since the next job seldom waits long. It only ever sees one key's images.
"""

import asyncio
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from typing import TypeVar

from baton.gateway.access.keys import ApiKey
from baton.gateway.access.turns import Turns
from baton.gateway.errors import ApiError
from baton.gateway.images.process import DecoderLost, DecoderProcess
from baton.gateway.images.spec import BadImage

MOST_PROCESSES = 3  # at work, and as many that are idle
IDLE_SECONDS = 60.0
PATIENCE = 300.0  # seconds on the clock; the limit that counts is the process's own, in CPU time
ATTEMPTS = 3

T = TypeVar("T")


class DecoderPool:
    def __init__(self) -> None:
        self._turns = Turns(MOST_PROCESSES)
        self._threads = ThreadPoolExecutor(2 * MOST_PROCESSES, "images")  # started as they are needed
        self._idle: dict[DecoderProcess, tuple[str, asyncio.TimerHandle]] = {}  # the eldest first

    async def run(self, work: Callable[[DecoderProcess], T], key: ApiKey) -> T:
        """`work` runs on a thread. Raises `BadImage`, or a 503."""
        async with self._turns.take(key):
            for _ in range(ATTEMPTS):
                try:
                    async with asyncio.timeout(PATIENCE):
                        return await self._attempt(work, key.tenant)
                except DecoderLost:
                    continue
                except TimeoutError:
                    break
        raise ApiError("The server is too busy to decode an image.", status=503, code="overloaded")

    def close(self) -> None:
        for process in list(self._idle):
            self._retire(process)

    async def _attempt(self, work: Callable[[DecoderProcess], T], tenant: str) -> T:
        own = [process for process, (owner, _) in self._idle.items() if owner == tenant]
        process = self._wake(own[-1]) if own else DecoderProcess()
        call = self._threads.submit(work, process)
        try:
            return await asyncio.wrap_future(call)
        finally:
            has_answered = call.done() and not call.cancelled() and not process.is_dead
            if has_answered and isinstance(call.exception(), BadImage | None):
                self._rest(process, tenant)
            else:
                process.kill()
                call.add_done_callback(lambda _: self._threads.submit(process.close))

    def _rest(self, process: DecoderProcess, tenant: str) -> None:
        if len(self._idle) == MOST_PROCESSES:
            self._retire(next(iter(self._idle)))
        self._idle[process] = (
            tenant,
            asyncio.get_running_loop().call_later(IDLE_SECONDS, self._retire, process),
        )

    def _wake(self, process: DecoderProcess) -> DecoderProcess:
        self._idle.pop(process)[1].cancel()
        return process

    def _retire(self, process: DecoderProcess) -> None:
        self._threads.submit(self._wake(process).close)
