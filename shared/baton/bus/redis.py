"""The bus on Redis 6.2 or later, or Valkey.

Each call is one pipelined round trip on a connection of its own. Nothing is retried here, so no write is
repeated unseen. A connection that fails or is cancelled is closed, so a reply cannot reach the wrong caller.
"""

import asyncio
import re
from collections.abc import Mapping, Sequence
from functools import partial
from typing import Any, Self
from urllib.parse import urlsplit

from hiredis import ReplyError
from redis import connection as blocking
from redis import retry as blocking_retry
from redis.asyncio.connection import AbstractConnection, ConnectionPool, parse_url
from redis.asyncio.retry import Retry
from redis.backoff import NoBackoff
from redis.exceptions import RedisError

from baton.bus import scripts
from baton.bus.commands import REPLY_SECONDS, Command, check, entry_id, for_exchange, ms, read_exchange, xread
from baton.bus.interface import BusError, EntryId, Exchange, Line, Renewal, Table, Write
from baton.bus.redis_line import RedisLine
from baton.bus.redis_records import RedisRecords
from baton.bus.wire import Wire

OLDEST_SERVER = (6, 2)


class RedisBus(RedisRecords):
    def __init__(self, url: str) -> None:
        try:
            parts = urlsplit(url)
            self._address = parts.path if parts.scheme == "unix" else parts.netloc.rpartition("@")[2]
            options: dict[str, Any] = {"protocol": 2, "decode_responses": False, "socket_connect_timeout": 5}
            # `_call` has its own deadline.
            own: dict[str, Any] = {"socket_timeout": None, "retry": Retry(NoBackoff(), 0)}
            merged: dict[str, Any] = {**parse_url(url), **options, **own}
            self._factory = ConnectionPool(**merged)
            own = {"socket_timeout": REPLY_SECONDS, "retry": blocking_retry.Retry(NoBackoff(), 0)}
            pool = blocking.ConnectionPool(**blocking.parse_url(url) | options | own)  # type: ignore[no-untyped-call]
            # Not `make_connection`, which counts what it makes against the pool's limit.
            self._new_blocking = partial(pool.connection_class, **pool.connection_kwargs)
            self._new_connection()  # checks the options
        except (ValueError, TypeError, RedisError):
            # The parser's own message may quote a password.
            raise BusError("the Redis URL is malformed; write redis://[user:password@]host:port/db") from None
        self._idle: list[Wire] = []
        self._tethers: dict[str, Wire] = {}  # by channel
        self._may_subscribe = True
        self._closed = False

    @classmethod
    async def open(cls, url: str) -> Self:
        bus = cls(url)
        try:
            (info,) = await bus._call([("INFO", "server")])
            found = re.search(rb"redis_version:(\d+)\.(\d+)", info)
            if found and (int(found[1]), int(found[2])) < OLDEST_SERVER:
                raise BusError(f"Redis at {bus._address} is {int(found[1])}.{int(found[2])}; Baton needs 6.2")
        except BusError:
            await bus.close()
            raise
        return bus

    def line(self) -> Line:
        return RedisLine(self._new_blocking, self._address)

    async def create(self, streams: Sequence[str], ttl: float) -> None:
        commands: list[Command] = []
        for name in streams:
            commands += [("XADD", name, "MAXLEN", 0, "0-1", "m", ""), ("PEXPIRE", name, ms(ttl))]
        await self._call(commands)

    async def delete(self, streams: Sequence[str]) -> None:
        await self._call([("DEL", name) for name in streams])

    async def exchange(
        self,
        writes: Sequence[Write] = (),
        *,
        trim: Mapping[str, EntryId] | None = None,
        after: Mapping[str, EntryId] | None = None,
        wait: float = 0,
    ) -> Exchange:
        replies = await self._call(for_exchange(writes, trim, after, wait), wait)
        return read_exchange(replies, len(writes), bool(after))

    async def renew(
        self,
        table: str,
        holder: str,
        data: bytes,
        ttl: float,
        *,
        notify: bool = False,
        keep: Sequence[str] = (),
        keep_ttl: float = 0,
    ) -> Renewal:
        channel = f"{table}:{holder}"
        old = self._tethers.get(channel)
        tethered = int(await self._tether(channel))
        arguments = ("renew", holder, data, ms(ttl), int(notify), ms(keep_ttl), tethered)
        renewal = await self._lease(table, keep, arguments)
        if renewal.lapsed and old and self._tethers.get(channel) is old:
            await self._untether(channel)  # Redis may have lost it without this end being told
            await self._tether(channel)
        return renewal

    async def release(self, table: str, holder: str) -> None:
        try:
            await self._lease(table, (), ("release", holder, "", 0, 1))
        finally:
            await self._untether(f"{table}:{holder}")

    async def leases(self, table: str) -> Table:
        return (await self._lease(table, (), ("read",))).table

    async def watch(self, table: str, version: EntryId, wait: float) -> None:
        await self._call([xread({_bell(table): version}, wait)], wait)

    async def keys(self, prefix: str) -> list[str]:
        pattern = re.sub(r"[\\*?\[\]]", r"\\\g<0>", prefix) + "*"
        found: set[str] = set()
        cursor = b"0"
        while True:
            ((cursor, names),) = await self._call([("SCAN", cursor, "MATCH", pattern, "COUNT", 1000)])
            found.update(name.decode() for name in names)
            if cursor == b"0":
                return sorted(found)

    async def close(self) -> None:
        self._closed = True
        await self._drop_idle()
        for channel in list(self._tethers):
            await self._untether(channel)

    async def _tether(self, channel: str) -> bool:
        """Keep a connection subscribed to `channel`, so that Redis sees this process die."""
        if not self._may_subscribe or ((wire := self._tethers.get(channel)) and wire.is_open):
            return self._may_subscribe
        await self._untether(channel)
        try:
            wire = self._tethers[channel] = await self._open_wire()
            (reply,) = await wire.call([("SUBSCRIBE", channel)], REPLY_SECONDS)
        except BaseException as error:
            await self._untether(channel)
            if isinstance(error, RedisError | OSError):
                raise await self._broken(error) from None
            raise
        if isinstance(reply, ReplyError):
            await self._untether(channel)
            self._may_subscribe = not str(reply).startswith(("NOPERM", "ERR"))
            return False
        return True

    async def _untether(self, channel: str) -> None:
        if wire := self._tethers.pop(channel, None):
            await wire.close()

    async def _broken(self, error: Exception) -> BusError:
        await self._drop_idle()  # whatever broke one connection has most likely broken them
        return BusError(f"Redis at {self._address}: {str(error) or 'no reply in time'}")

    async def _lease(self, table: str, keep: Sequence[str], arguments: Command) -> Renewal:
        command = ("EVAL", scripts.LEASE, 2 + len(keep), table, _bell(table), *keep, *arguments)
        ((live, version, lapsed, missing),) = await self._call([command])
        leases = {holder.decode(errors="replace"): data for holder, data in live}
        return Renewal(Table(leases, entry_id(version)), bool(lapsed), [name.decode() for name in missing])

    async def _call(self, commands: Sequence[Command], wait: float = 0) -> list[Any]:
        if not commands:
            return []
        try:
            wire = self._idle.pop() if self._idle else await self._open_wire()
            try:
                replies = await wire.call(commands, wait + REPLY_SECONDS)
            except BaseException:
                await wire.close()
                raise
        except (RedisError, OSError) as error:
            raise await self._broken(error) from None
        self._idle.append(wire)
        if self._closed:
            await self._drop_idle()
        return check(replies, self._address)

    async def _open_wire(self) -> Wire:
        async with asyncio.timeout(REPLY_SECONDS):
            return await Wire.open(self._new_connection())

    def _new_connection(self) -> AbstractConnection:
        connection: AbstractConnection = self._factory.make_connection()  # type: ignore[no-untyped-call]
        return connection

    async def _drop_idle(self) -> None:
        while self._idle:
            await self._idle.pop().close()


def _bell(table: str) -> str:
    return f"{table}:changed"
