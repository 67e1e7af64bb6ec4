"""The real services in one process, on any bus, with a gateway's link in place of HTTP."""

import asyncio
import contextlib
from dataclasses import asdict
from types import SimpleNamespace
from unittest.mock import patch

from baton.backends.interface import Runtime
from baton.batcher import service as batcher
from baton.batcher.cache.pools import PagePools
from baton.batcher.forming import placement
from baton.batcher.options import BatcherOptions
from baton.batcher.scheduling import builder, drafts, scheduler
from baton.gateway.errors import MeshError
from baton.gateway.mesh.client import MeshClient
from baton.gateway.mesh.interface import RoutingTerms
from baton.model.checkpoint.reader import open_checkpoint
from baton.protocol.keys import new_id
from baton.protocol.leases import LEASE_SECONDS
from baton.sampler import service as sampler
from baton.sampler.options import SamplerOptions
from baton.stage import service as stage
from baton.stage.options import StageOptions


@contextlib.contextmanager
def unpriced_drafts():
    """The batcher takes drafts whatever its timings say, and has any chain of stages cut them into pieces.

    A tiny draft model costs as much as its target, and one step that a busy machine held up makes every
    further row look dear.
    """
    add = builder.add_draft_tokens
    flat = SimpleNamespace(predict=lambda size: 1.0, is_confirmed=lambda size: True)

    def add_unpriced(batch, parts, cost, most_rows, seconds):
        add(batch, parts, flat, most_rows, seconds)

    with (
        patch.object(scheduler, "draft_terms", return_value=(0.05, 0.0)),
        patch.object(scheduler, "follow_up_seconds", lambda size, rows, cost: (1.0,) * (1 + rows)),
        patch.object(drafts, "PIECES_MARGIN", 0.1),
        patch.object(builder, "add_draft_tokens", add_unpriced),
    ):
        yield


class LocalMesh:
    def __init__(self, bus, model, runtime):
        self.bus = bus
        self.namespace = f"test-{new_id()}"
        self.model = str(model)
        self.runtime = runtime
        self.link = None
        self.cached = []  # prompt tokens, of each job in the last request
        self.services = {}  # by name: the task, and the event that stops it
        self.patches = contextlib.ExitStack()

    def start(self, name, runtime=None, depth=None, **options):
        """Start a batcher or a sampler, by how the name begins, or a stage under any other name.

        `depth` fixes the steps in flight, which a batcher otherwise chooses from the stages' cores.
        """
        options = {"model": self.model, "namespace": self.namespace, **options}
        compute = asdict(runtime or self.runtime)
        compute["sparse_attention"] = compute.pop("sparse")
        del compute["keep_plain"]
        compute["packed_cache"] = "on" if compute.pop("keep_packed") else "off"
        if depth:
            self.patches.enter_context(patch.object(placement, "depth", return_value=depth))
        stop = asyncio.Event()
        if name.startswith("batcher"):
            work = batcher.run(self.bus, BatcherOptions(**options), stop)
        elif name.startswith("sampler"):
            work = sampler.run(self.bus, SamplerOptions(**compute, **options), stop)
        else:
            work = stage.run(self.bus, StageOptions(**compute, **options), stop)
        self.services[name] = (asyncio.create_task(work), stop)

    def small_cache(self, pages, slots):
        """The `kv_memory` for so many pages. Recurrent layers get `slots` state slots with them."""
        spec = open_checkpoint(self.model).spec
        if spec.recurrent:
            self.patches.enter_context(patch.object(PagePools, "state_slots", return_value=slots))
        return PagePools(spec, spec.context, kv_quant=self.runtime.kv_quant).size(pages)

    async def stop(self, name):
        task, stop = self.services.pop(name)
        stop.set()
        await task

    async def until(self, condition):
        """Wait for the mesh's status to meet `condition`, and return that status."""
        async with asyncio.timeout(60):
            while not condition(status := await self.link.describe()):
                for task, _ in self.services.values():
                    if task.done():
                        task.result()
                await asyncio.sleep(0.01)
        return status

    async def ready(self):
        return await self.until(lambda status: status["ready"])

    async def at_rest(self):
        """The one pipeline's counts, once it has run steps and has no sequence left."""
        status = await self.until(
            lambda now: any(p["steps"] and not p["sequences"] for p in now["pipelines"])
        )
        (pipeline,) = status["pipelines"]
        return pipeline

    async def generate(self, jobs, on_update=None, scope="", tier="standard"):
        """Run the jobs as one request. Returns each one's tokens and finish."""
        tokens, finishes = [[] for _ in jobs], [None] * len(jobs)
        terms = RoutingTerms(self.model, scope=scope)
        async with self.link.generate(new_id(), terms, jobs, tier) as generation:
            async for updates in generation:
                for update in updates:
                    if finishes[update.job] is not None:
                        raise MeshError(f"job {update.job} had an update after its last")
                    tokens[update.job] += update.tokens
                    finishes[update.job] = update.finish
                if on_update:
                    await on_update(tokens)
            self.cached = [generation.cached(job) for job in range(len(jobs))]
        return list(zip(tokens, finishes, strict=True))


@contextlib.asynccontextmanager
async def empty_mesh(bus, model, runtime=None, **link_options):
    """A mesh with no service yet. On the way out it checks that no key is left."""
    mesh = LocalMesh(bus, model, runtime or Runtime())
    try:
        async with MeshClient(bus, mesh.namespace, **link_options) as mesh.link:
            yield mesh
    finally:
        mesh.patches.close()
        await asyncio.gather(*map(mesh.stop, list(mesh.services)))
    assert await bus.keys(mesh.namespace) == []


@contextlib.asynccontextmanager
async def running_mesh(bus, model, runtime=None, *, stages=1, lease_seconds=LEASE_SECONDS, **batcher_options):
    async with empty_mesh(bus, model, runtime) as mesh:
        mesh.start("batcher", stages=stages, lease_seconds=lease_seconds, **batcher_options)
        mesh.start("sampler", lease_seconds=lease_seconds)
        for rank in range(stages):
            mesh.start(f"stage{rank}", rank=rank, lease_seconds=lease_seconds)
        await mesh.ready()
        yield mesh
