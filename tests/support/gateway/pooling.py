"""The real HTTP application in front of a real mesh in this process, for a model that pools."""

from contextlib import asynccontextmanager
from dataclasses import dataclass

import aiohttp
import numpy as np

from baton.bus import MemoryBus
from baton.gateway.access.active_requests import ActiveRequests
from baton.gateway.access.admission import AdmissionQueue
from baton.gateway.access.keys import Keyring
from baton.gateway.api.error_replies import error_reply
from baton.gateway.app import build_app
from baton.gateway.chat.loading import open_model
from baton.gateway.chat.model import ServedModel
from baton.gateway.http.connections import listen
from baton.gateway.options import OtherModel
from baton.gateway.run.catalog import ModelCatalog
from baton.gateway.run.engine import Engine
from baton.gateway.stored.streams import StreamStore
from baton.protocol.keys import BusKeys
from tests.support.gateway.rig import Gateway
from tests.support.mesh import LocalMesh, running_mesh

EMBEDDINGS, RERANK = "/v1/embeddings", "/v1/rerank"


def served(model):
    return open_model(OtherModel(model=str(model)))


@dataclass
class PoolingGateway:
    model: ServedModel
    mesh: LocalMesh
    http: aiohttp.ClientSession
    queue: AdmissionQueue

    call, post = Gateway.call, Gateway.post

    async def embed(self, texts, **fields):
        reply = await self.post(EMBEDDINGS, input=texts, **fields)
        assert [each["index"] for each in reply["data"]] == list(range(len(reply["data"])))
        return np.float32([each["embedding"] for each in reply["data"]])

    async def scores(self, query, documents, **fields):
        """In the documents' order."""
        results = (await self.post(RERANK, query=query, documents=documents, **fields))["results"]
        return np.float32([each["relevance_score"] for each in sorted(results, key=lambda r: r["index"])])

    async def refusal(self, path, status=400, **body):
        found, reply = await self.call("POST", path, json=body)
        assert found == status, reply
        return reply["error"]


@asynccontextmanager
async def serve_pooling(folder, keyring=None, queue=None):
    model, queue = served(folder), queue or AdmissionQueue()
    async with running_mesh(MemoryBus(), folder) as mesh:
        engine = Engine(ModelCatalog(mesh.link, [model], None), StreamStore(mesh.bus, BusKeys("test"), 600))
        app = build_app(engine, keyring or Keyring(), queue, ActiveRequests())
        async with (
            listen(app, "127.0.0.1", 0, error_reply) as [(_, port)],
            aiohttp.ClientSession(f"http://127.0.0.1:{port}") as http,
        ):
            yield PoolingGateway(model, mesh, http, queue)
