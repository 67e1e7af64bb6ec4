"""The bus's records on Redis."""

from abc import ABC, abstractmethod
from collections.abc import Iterable, Mapping, Sequence
from itertools import chain
from typing import Any

from baton.bus.commands import Command, ms

# KEYS: the record. ARGV: create, ttl, then each field's name and value.
STORE = """
if ARGV[1] ~= '1' and redis.call('EXISTS', KEYS[1]) == 0 then return 0 end
for i = 3, #ARGV, 2 do redis.call('HSET', KEYS[1], ARGV[i], ARGV[i + 1]) end
return redis.call('PEXPIRE', KEYS[1], ARGV[2])
"""


class RedisRecords(ABC):
    async def store(self, key: str, fields: Mapping[str, bytes], ttl: float, *, create: bool = False) -> bool:
        pairs: Iterable[str | bytes] = chain(*fields.items())
        (stored,) = await self._call([("EVAL", STORE, 1, key, int(create), ms(ttl), *pairs)])
        return bool(stored)

    async def recall(self, key: str) -> dict[str, bytes]:
        (flat,) = await self._call([("HGETALL", key)])
        return {name.decode(errors="replace"): data for name, data in zip(flat[::2], flat[1::2], strict=True)}

    @abstractmethod
    async def _call(self, commands: Sequence[Command], wait: float = 0) -> list[Any]:
        """One round trip. Raises `BusError`."""
