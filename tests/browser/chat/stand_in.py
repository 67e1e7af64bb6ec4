"""The real gateway on a thread, over a mesh that says what a test tells it to, behind a line that can fail.

The line keeps its port, so to a page a new gateway is the same server after a restart.
"""

import asyncio
from contextlib import AsyncExitStack, contextmanager, suppress
from dataclasses import replace
from threading import Thread
from unittest.mock import patch

from baton.gateway.access.keys import load_keys
from baton.gateway.errors import MeshError
from tests.support.gateway import rig

COUNT = "one two three four five six"  # a token for each word
SEEING = "test/seeing"


class PacedMesh(rig.ScriptedMesh):
    fingerprint = "baton-native-none-a1-0123456789ab"
    draft_counts = (7, 5)

    def __init__(self):
        super().__init__()
        self.allowed = None  # tokens of a reply, after which it waits
        self.failure = None  # ends the reply that is waiting
        self.absent = {}  # the loader's state for each model that has no pipeline

    async def describe(self):
        common = {"state": "ready", "reason": "", "recoveries": 0}
        loaded = [name for name in self.names if name not in self.absent]
        return {
            "ready": not self.down,
            "workers": [],
            "gateways": [],
            "pipelines": [{"name": name, "batcher": name, "model": name} | common for name in loaded],
            "on_demand": [{"model": name, "state": state} for name, state in self.absent.items() if state],
        }

    async def __aiter__(self):
        said = 0
        async for updates in super().__aiter__():
            while self.allowed is not None and said >= self.allowed:
                if failure := self.failure:
                    self.failure = None
                    raise MeshError(failure)
                await asyncio.sleep(0.005)
            said += len(updates[0].tokens)
            yield updates


class Line:
    """Passes bytes between a browser and `upstream`, which is a port, or None while the server is down."""

    def __init__(self):
        self.upstream = None
        self.silent = False
        self.passes_sockets = True
        self._ends = set()

    async def carry(self, reader, writer):
        if self.upstream is None:
            writer.transport.abort()
            return
        back_reader, back_writer = await asyncio.open_connection("127.0.0.1", self.upstream)
        self._ends |= {writer, back_writer}
        await asyncio.gather(self._pass(reader, back_writer), self._pass(back_reader, writer))

    async def _pass(self, reader, writer):
        with suppress(ConnectionError):
            while data := await reader.read(2**16):
                if not self.passes_sockets:  # as a proxy does unless it is told otherwise
                    data = data.replace(b"Upgrade: websocket\r\n", b"")
                if not self.silent:
                    writer.write(data)
        writer.close()

    def cut(self):
        for end in self._ends:
            end.transport.abort()
        self._ends.clear()


class StandIn:
    def __init__(self, loop, model, seeing):
        self._seeing = seeing
        self._loop, self._model, self._running = loop, model, AsyncExitStack()
        self.line = Line()
        self._listener = self._run(asyncio.start_server(self.line.carry, "127.0.0.1", 0))
        self.port = self._listener.sockets[0].getsockname()[1]
        self.url = f"http://127.0.0.1:{self.port}/"
        self.others = {}  # more models, by name

    def _run(self, work):
        return asyncio.run_coroutine_threadsafe(work, self._loop).result(60)

    def call(self, function, *arguments):
        async def call():
            return function(*arguments)

        return self._run(call())

    def start(self, text="Hello there.", *, keys=(), allowed=None):
        self.keyring = load_keys(keys)
        hosts = ("lan.example",)
        serving = rig.serve(self._model, self.keyring, loader=lambda name, _: self.others[name], hosts=hosts)
        with patch.object(rig, "ScriptedMesh", PacedMesh):
            self.gateway = self._run(self._running.enter_async_context(serving))
        self.mesh = self.gateway.mesh
        self.say(text, allowed=allowed)
        self.line.upstream = self.gateway.port

    def say(self, text, *, allowed=None):
        """What each reply is from now on."""
        self.mesh.allowed = allowed
        return self.gateway.say(text, self._model.vocabulary.added["<|im_end|>"])

    def let(self, tokens=None):
        """Lets the running reply go on to so many tokens, or to its end."""
        self.mesh.allowed = tokens

    def offer(self, name, **changes):
        self._offer(replace(self._model, name=name, aliases=(), **changes))

    def _offer(self, model):
        self.others[model.name] = model
        self.mesh.names.append(model.name)
        self._run(self.gateway.post("/tokenize", model=model.name, prompt=""))  # so that its task is known

    def offer_seeing(self):
        """A model that reads images. Replies are in its tokens from now on."""
        self._offer(self._seeing)
        vocabulary = self._seeing.vocabulary
        self.mesh.script = [*vocabulary.encode("Hello there."), vocabulary.added["<|im_end|>"]]

    def drain(self):
        self.call(self.gateway.traffic.draining.set)

    def stop(self):
        """As a crash looks to a page."""
        self.line.upstream = None
        self.call(self.line.cut)
        self._run(self._running.aclose())

    def restart(self, *text, **options):
        self.stop()
        self.start(*text, **options)

    def reset(self):
        self.line.silent, self.line.passes_sockets = False, True
        self.restart()

    def close(self):
        self.stop()
        self.call(self._listener.close)


@contextmanager
def loop_on_a_thread():
    loop = asyncio.new_event_loop()
    thread = Thread(target=loop.run_forever)
    thread.start()
    try:
        yield loop
    finally:
        loop.call_soon_threadsafe(loop.stop)
        thread.join()
        loop.close()
