"""The real HTTP application and tokenizer in front of a mesh that says what a test tells it to."""

import asyncio
import json
from contextlib import asynccontextmanager
from dataclasses import dataclass
from pathlib import Path

import aiohttp
import openai

from baton.bus import MemoryBus
from baton.gateway.access.active_requests import ActiveRequests
from baton.gateway.access.admission import AdmissionQueue
from baton.gateway.access.keys import Keyring
from baton.gateway.api.error_replies import error_reply
from baton.gateway.app import build_app
from baton.gateway.chat.loading import load_model
from baton.gateway.chat.model import ServedModel
from baton.gateway.errors import MeshError
from baton.gateway.http.connections import listen
from baton.gateway.http.cross_site import CrossSiteGuard
from baton.gateway.images.reader import ImageReader
from baton.gateway.mesh.interface import JobUpdate, ModelAvailability
from baton.gateway.run.catalog import ModelCatalog
from baton.gateway.run.engine import Engine
from baton.gateway.stored.streams import StreamStore
from baton.model.checkpoint.base import Checkpoint
from baton.protocol.keys import BusKeys
from baton.protocol.sampling import Token

NAME = "test/model"
CHAT = "/v1/chat/completions"
COMPLETIONS = "/v1/completions"
LIVE = "/v1/chat/live"
HELLO = [{"role": "user", "content": "Hello"}]
RESUMABLE = {"X-Baton-Resumable": "1"}


def bearer(key):
    return {"Authorization": f"Bearer {key}"}


async def until(condition):
    async with asyncio.timeout(20):
        while not condition():
            await asyncio.sleep(0.005)


async def send(socket, kind, request=None):
    await socket.send_json({"type": kind, "request": request})


async def turn(socket, request):
    """Submit on a live socket. Gives the chunks, and the message that ends them."""
    await send(socket, "submit", request)
    chunks = []
    while "type" not in (message := await socket.receive_json(timeout=60)):
        chunks.append(message)
    return chunks, message


def parse(text):
    """A stream's events, as pairs of id and chunk."""
    *events, done, rest = text.split("\n\n")
    assert (done, rest) == ("data: [DONE]", "")
    fields = [dict(line.split(": ", 1) for line in event.split("\n")) for event in events]
    return [(each.get("id"), json.loads(each["data"])) for each in fields]


def joined(events):
    """What a client makes of a stream: each choice's fields, joined up, and the usage."""
    whole = {"usage": [chunk["usage"] for _, chunk in events if chunk["usage"]]}
    for choice in (choice for _, chunk in events for choice in chunk["choices"]):
        delta = choice.get("delta", {})
        parts = {"text": choice.get("text") or delta.get("content"), "role": delta.get("role")}
        parts |= {"finish": choice["finish_reason"], **(choice["logprobs"] or {})}
        fields = whole.setdefault(choice["index"], {})
        for name, part in parts.items():
            if part:
                fields[name] = fields[name] + part if name in fields else part
    return whole


@dataclass
class Folder:
    """A model's text files, with no need of a config or weights."""

    path: Path
    name: str = NAME

    def read(self, name):
        return (self.path / name).read_bytes() if (self.path / name).exists() else None

    read_object = Checkpoint.read_object


def load(folder: Path, name=NAME, vocab=512, context=256, **options):
    return load_model(Folder(folder, name), vocab=vocab, context=context, **options)


class ScriptedMesh:
    """Every job says `script`, `group` tokens an update, within its limit and stop tokens."""

    fingerprint = "fp_test"
    tower, why_no_tower, image_limits = "7" * 64, "", ()
    unread_tokens = 0

    def __init__(self):
        self.names = [NAME]
        self.script = []
        self.group = 1
        self.crowded = False  # no fast slot is free
        self.silent = False  # no job gets a token
        self.context = 10**6
        self.down = None  # why there is no service
        self.ending = None  # awaited where the script runs out
        self.logprob = None  # replaces the made-up log-probability
        self.hits = {}  # cached tokens, by job
        self.warmed, self.warming = [], 0  # each draft's full pages and scope; how many still run
        self.warmed_tiles = []
        self.jobs, self.stopped = [], set()
        self.leases, self.missing = [], ()
        self.left = asyncio.Event()

    def batchers(self, model):
        return [each for each in self.leases if each.model == model]

    def report_missing(self, digests):
        self.missing = tuple(digests)

    def models(self):
        return self.names

    def offer(self, model):
        return self.availability(model)

    def availability(self, model):
        if self.down or model not in self.names:
            raise MeshError(self.down or "no batcher")
        return ModelAvailability(
            self.fingerprint, self.context, self.tower, self.why_no_tower, *self.image_limits
        )

    async def describe(self):
        return {"workers": [], "running": len(self.jobs), "waiting": 0}

    @asynccontextmanager
    async def generate(self, request, terms, jobs, tier="standard"):
        self.availability(terms.model)
        self.asked, self.tier = tier, "standard" if tier == "fast" and self.crowded else tier
        self.jobs, self.stopped, self.tenant, self.scope = list(jobs), set(), terms.tenant, terms.scope
        try:
            yield self
        finally:
            self.left.set()

    async def warm(self, request, terms, prompt, images=()):
        self.availability(terms.model)
        self.warmed.append((prompt[:-1], terms.scope))
        self.warmed_tiles.append([each.tile for each in images])
        self.warming += 1
        try:
            await asyncio.Event().wait()
        finally:
            self.warming -= 1

    def cached(self, job):
        return self.hits.get(job, 0)

    def stop(self, job):
        self.stopped.add(job)

    async def __aiter__(self):
        if self.silent:
            await self.ending()
        queues = [self._updates(index, job) for index, job in enumerate(self.jobs)]
        while batch := [u for i, q in enumerate(queues) if i not in self.stopped and (u := next(q, None))]:
            yield batch
        if self.ending:
            await self.ending()

    def _updates(self, index, job):
        sampling, said, finish = job.sampling, [], None if self.ending else "length"
        for token in self.script[: sampling.max_tokens]:
            said.append(token)
            if token in sampling.stop_tokens:
                finish = "stop"
                break
        numbered = list(enumerate([*job.prompt, *said]))[1 if sampling.score_prompt else len(job.prompt) :]
        if job.generated:
            numbered = [pair for pair in numbered if pair[0] >= len(job.prompt) + len(job.generated)]
        tokens = [self._token(position, token, sampling.logprobs) for position, token in numbered]
        for start in range(0, max(1, len(tokens)), self.group):
            end = start + self.group
            yield JobUpdate(index, tuple(tokens[start:end]), finish if end >= len(tokens) else None)

    def _token(self, position, token, top):
        if top is None:
            return Token(position=position, id=token)
        logprob = self.logprob or -position / 8
        others = tuple((token + rank, logprob - rank) for rank in range(top))
        return Token.model_construct(position=position, id=token, logprob=logprob, top=others)


@dataclass
class Gateway:
    model: ServedModel
    mesh: ScriptedMesh
    port: int
    http: aiohttp.ClientSession
    client: openai.AsyncOpenAI
    queue: AdmissionQueue
    records: StreamStore
    traffic: ActiveRequests

    def say(self, text, *more):
        self.mesh.script = [*self.model.vocabulary.encode(text), *more]
        return self.mesh.script

    async def call(self, method, path, **options):
        async with self.http.request(method, path, **options) as response:
            return response.status, await response.json()

    async def post(self, path, **body):
        status, reply = await self.call("POST", path, json=body)
        assert status == 200, reply
        return reply

    async def events(self, path, **body):
        async with self.http.post(path, json=body | {"stream": True}) as response:
            assert response.content_type == "text/event-stream"
            *events, done, rest = (await response.text()).split("\n\n")
        assert (done, rest) == ("data: [DONE]", "")
        return [json.loads(event.removeprefix("data: ")) for event in events]


@asynccontextmanager
async def serve(
    model,
    keyring=None,
    queue=None,
    loader=None,
    resume_seconds=600,
    origins=(),
    hosts=(),
    access_log=None,
    image_hosts=(),
    **more,
):
    """`more` goes to `build_app`."""
    mesh, queue, traffic = ScriptedMesh(), queue or AdmissionQueue(), ActiveRequests()
    records = StreamStore(MemoryBus(), BusKeys("test"), resume_seconds)
    engine = Engine(
        ModelCatalog(mesh, [model] if model else [], loader), records, images=ImageReader(image_hosts)
    )
    app = build_app(engine, keyring or Keyring(), queue, traffic, CrossSiteGuard(origins, hosts), **more)
    async with listen(app, "127.0.0.1", 0, error_reply, access_log) as [(_, port)]:
        url = f"http://127.0.0.1:{port}"
        client = openai.AsyncOpenAI(
            base_url=f"{url}/v1",
            api_key="unused",
            max_retries=0,
            http_client=openai.DefaultAsyncHttpxClient(verify=False),  # loading certificates is slow
        )
        async with aiohttp.ClientSession(url) as http, client:
            yield Gateway(model, mesh, port, http, client, queue, records, traffic)
