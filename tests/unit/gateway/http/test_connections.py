"""Connections that have no request in progress: their deadlines, and who pays when there are too many."""

import asyncio
import sys
from contextlib import suppress

import pytest

from baton.gateway.http import connections, request_body
from tests.support.gateway.rig import CHAT, COMPLETIONS, HELLO, serve, until

WHOLE = b"GET /health/live HTTP/1.1\r\nHost: localhost\r\n\r\n"
HALF = WHOLE[:-2]
LARGE_HALF = HALF + b"".join(b"X-%d: %b\r\n" % (number, b"x" * 5000) for number in range(10))


class Client:
    async def open(self, gateway, address):
        self.reader, self.writer = await asyncio.open_connection(
            "127.0.0.1", gateway.port, local_addr=(address, 0)
        )

    async def ask(self, data=WHOLE):
        self.writer.write(data)
        await self.reader.readuntil(b'"ok"}')

    @property
    def closed(self):
        return self.reader.at_eof() or self.reader.exception() is not None


@pytest.fixture
async def connect():
    clients = []

    async def connect(gateway, data=b"", address="127.0.0.1"):
        await (client := Client()).open(gateway, address)
        client.writer.write(data)
        clients.append(client)
        return client

    yield connect
    for client in clients:
        client.writer.close()


async def held_stream(gateway):
    """A reply that ends once the event is set."""
    release = asyncio.Event()
    gateway.mesh.script, gateway.mesh.ending = [100], release.wait
    return await gateway.http.post(CHAT, json={"messages": HELLO, "stream": True}), release


async def test_silence_and_slow_headers_have_a_deadline_and_a_stream_has_none(gateway, connect, monkeypatch):
    stream, release = await held_stream(gateway)
    kept, dripping = await connect(gateway), await connect(gateway)
    await kept.ask()
    await dripping.ask()
    monkeypatch.setattr(connections, "HEADER_SECONDS", 0.2)
    silent, half = await connect(gateway), await connect(gateway, HALF)
    dripping.writer.write(HALF + b"X: ")
    async with asyncio.timeout(20):
        while not (silent.closed and half.closed and dripping.closed):
            dripping.writer.write(b"x")
            await asyncio.sleep(0.05)
    monkeypatch.setattr(connections, "HEADER_SECONDS", 30)
    monkeypatch.setattr(connections, "KEEP_ALIVE_SECONDS", 0.2)
    await kept.ask()
    await until(lambda: kept.closed)
    release.set()
    assert (await stream.text()).endswith("[DONE]\n\n")


async def test_the_sdk_keeps_its_connection_and_is_not_charged_for_its_requests(smol, monkeypatch):
    monkeypatch.setattr(connections, "MOST_IDLE_BYTES", 1000)
    async with serve(smol) as gateway:
        ports = set()
        for size in (1, 100_000, 1, 2_000_000, *[1] * 20):
            create = gateway.client.completions.with_raw_response.create
            reply = await create(model=smol.name, prompt="a", user="x" * size)
            ports.add(reply.http_response.extensions["network_stream"].get_extra_info("client_addr"))
        assert len(ports) == 1


@pytest.mark.skipif(sys.platform != "linux", reason="it needs a second loopback address")
@pytest.mark.parametrize(
    ("limit", "value", "data"),
    [
        ("MOST_IDLE", 12, b""),
        ("MOST_IDLE_BYTES", 10 * len(LARGE_HALF), LARGE_HALF),
        ("MOST_IDLE_BYTES", 10 * len(LARGE_HALF), WHOLE + LARGE_HALF),
    ],
    ids=["silent", "half", "half behind a request"],
)
async def test_the_address_that_fills_a_budget_pays(smol, connect, monkeypatch, limit, value, data):
    async def drain(client):
        with suppress(ConnectionError):
            await client.reader.read()

    monkeypatch.setattr(connections, limit, value)
    async with serve(smol) as gateway:
        stream, release = await held_stream(gateway)
        elder = await connect(gateway, HALF, "127.0.0.2")
        flood = [asyncio.create_task(drain(await connect(gateway, data))) for _ in range(40)]
        await until(lambda: sum(task.done() for task in flood) >= 29)
        assert flood[0].done()
        assert not flood[-1].done()
        await elder.ask(b"\r\n")
        await (await connect(gateway)).ask()
        release.set()
        assert (await stream.text()).endswith("[DONE]\n\n")
    await asyncio.gather(*flood)


async def test_a_refused_body_is_not_charged_so_its_sender_hears_why(smol, monkeypatch):
    monkeypatch.setattr(connections, "MOST_IDLE_BYTES", 2**20)
    monkeypatch.setattr(request_body, "MAX_BODY_BYTES", 2**24)
    async with serve(smol) as gateway:
        with pytest.raises(Exception, match="413"):
            await gateway.client.post(COMPLETIONS.removeprefix("/v1"), body={"x": "x" * 2**25}, cast_to=str)
