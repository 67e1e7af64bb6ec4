"""Runs the programs that compile grammars and check values, a few at a time, and remembers grammars.

A known grammar comes sooner, so grammars are shared only within a scope, as cached pages are.
Only a process's answer is remembered. Its death proves nothing.
"""

import asyncio
import hashlib
import json
from collections import OrderedDict, defaultdict
from typing import Any
from weakref import WeakKeyDictionary

from baton.gateway.access.keys import ApiKey
from baton.gateway.access.turns import Turns
from baton.gateway.errors import ApiError
from baton.host.confinement import EXHAUSTED, command_for

MOST_PROCESSES = 4  # at a time
PATIENCE = 60.0  # seconds on the clock; the limit that counts is the process's own, in CPU time
ATTEMPTS = 3
KEPT, KEPT_BYTES = 1024, 2**24  # for each key or cache group


class CompilerExhausted(Exception):
    """The job needs more time or memory than a process has."""


class CompilerPool:
    def __init__(self) -> None:
        self._known: defaultdict[str, OrderedDict[tuple[str, bytes], bytes]] = defaultdict(OrderedDict)
        self._turns = Turns(MOST_PROCESSES)

    async def run(self, job: bytes, key: ApiKey) -> Any:
        async with self._turns.take(key):
            return json.loads(await _run(job))

    async def recall(self, job: bytes, key: ApiKey, salt: str | None) -> Any:
        """As `run`, unless the scope has had the same job."""
        known, asked = self._known[key.scope(None)], (key.scope(salt), hashlib.sha256(job).digest())
        if asked not in known:
            async with self._turns.take(key):
                if asked not in known:
                    known[asked] = await _run(job)
        known.move_to_end(asked)
        result = known[asked]
        while len(known) > KEPT or sum(map(len, known.values())) > KEPT_BYTES:
            known.popitem(last=False)
        return json.loads(result)


_pools: WeakKeyDictionary[asyncio.AbstractEventLoop, CompilerPool] = WeakKeyDictionary()


def pool() -> CompilerPool:
    loop = asyncio.get_running_loop()
    if loop not in _pools:
        _pools[loop] = CompilerPool()
    return _pools[loop]


async def _run(job: bytes) -> bytes:
    for _ in range(ATTEMPTS):
        try:
            async with asyncio.timeout(PATIENCE):
                status, out, errors = await _attempt(job)
        except TimeoutError:
            break
        if status == 0:
            return out
        if status in EXHAUSTED or b"MemoryError" in errors:
            raise CompilerExhausted
        if status > 0 and b"KeyboardInterrupt" not in errors:
            raise RuntimeError(f"a grammar's process failed: {errors.decode(errors='replace')[-500:]}")
    raise ApiError("The server is too busy to compile a grammar.", status=503, code="overloaded")


async def _attempt(job: bytes) -> tuple[int, bytes, bytes]:
    pipe = asyncio.subprocess.PIPE
    process = await asyncio.create_subprocess_exec(
        *command_for(f"{__package__}.program"), stdin=pipe, stdout=pipe, stderr=pipe
    )
    try:
        out, errors = await process.communicate(job)
    finally:
        if process.returncode is None:
            process.kill()
    return await process.wait(), out, errors
