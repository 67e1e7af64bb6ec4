"""Turns at something scarce, such as a process."""

import asyncio
from collections import defaultdict
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

from baton.gateway.access.keys import ApiKey


class Turns:
    """So many at a time. A key gets all but one, so that its backlog leaves a turn for the others."""

    def __init__(self, most: int) -> None:
        self._all = asyncio.Semaphore(most)
        self._shares: defaultdict[str, asyncio.Semaphore] = defaultdict(lambda: asyncio.Semaphore(most - 1))

    @asynccontextmanager
    async def take(self, key: ApiKey) -> AsyncIterator[None]:
        async with self._shares[key.tenant], self._all:
            yield
