"""Several models behind one gateway."""

import asyncio
import weakref
from dataclasses import replace

import pytest
from structlog.testing import capture_logs

from baton.gateway.errors import ApiError, MeshError, StartError
from baton.gateway.run import catalog, model_load
from baton.protocol.leases import BatcherLease, FileVersions, PipelineLoad
from tests.support.gateway.rig import CHAT, HELLO, NAME, ScriptedMesh, serve, until


async def ask(gateway, model):
    status, reply = await gateway.call("POST", CHAT, json={"model": model, "messages": HELLO})
    return status, reply.get("model") or reply["error"]["message"]


async def test_announced_models_are_served_and_one_that_fails_harms_no_other(smol, monkeypatch):
    loads = []

    def loader(name, versions):
        loads.append(name)
        if loads.count("broken") == 1 and name == "broken":
            raise StartError("no tokenizer.json")
        return replace(smol, name=name, context=99)

    monkeypatch.setattr(model_load, "RETRY_SECONDS", 0)
    async with serve(smol, loader=loader) as gateway:
        gateway.mesh.names, gateway.mesh.fingerprint = ["claude-real", "broken"], "baton-int8-0f"
        assert await ask(gateway, "broken") == (
            503,
            "This gateway cannot load the model 'broken': no tokenizer.json",
        )
        for _ in range(2):
            assert await ask(gateway, "claude-real") == (200, "claude-real")
        for own in (None, "claude-alias"):
            assert await ask(gateway, own) == (503, "no batcher")
        assert await ask(gateway, "broken") == (200, "broken")
        assert loads == ["broken", "claude-real", "broken"]
        assert (await gateway.call("GET", "/health"))[0] == 200
        cards = (await gateway.client.models.list()).data
        assert {card.task for card in cards} == {"generate"}
        assert [(card.id, card.max_model_len, card.quant) for card in cards] == [
            (NAME, 256, "none"),
            ("broken", 99, "int8"),
            ("claude-real", 99, "int8"),
            ("small", 256, "none"),
        ]


async def test_a_gateway_with_no_model_of_its_own_takes_the_only_one(smol):
    async with serve(None, loader=lambda name, versions: replace(smol, name=name)) as gateway:
        assert await ask(gateway, None) == (200, NAME)
        gateway.mesh.names = [NAME, "b"]
        assert await ask(gateway, None) == (400, f"`model` is required. Choose from: b, {NAME}.")
        gateway.mesh.names = []
        assert await ask(gateway, NAME) == (503, catalog.NO_MODEL)
        assert (await gateway.call("GET", "/health"))[0] == 503


async def health(gateway):
    return (await gateway.call("GET", "/health"))[0]


async def test_health_waits_for_the_text_side_and_a_failed_load_is_tried_again_unasked(smol, monkeypatch):
    broken, tries = [True], []

    def loader(name, versions):
        tries.append(name)
        if broken:
            raise StartError("no tokenizer.json")
        return replace(smol, name=name)

    monkeypatch.setattr(model_load, "RETRY_SECONDS", 0.05)
    async with serve(None, loader=loader) as gateway, asyncio.timeout(20):
        while len(tries) < 3:
            assert await health(gateway) == 503
        broken.clear()
        while await health(gateway) != 200:
            await asyncio.sleep(0.01)


def batcher(weights, text):
    names = {"id": "a" * 16, "model": NAME, "host": "h", "pid": 1, "pipeline": "main", "started": 0}
    state = {"state": "ready", "reason": "", "placement": None, "load": PipelineLoad()}
    return BatcherLease(**names, **state, checkpoint=weights, versions=FileVersions(text_digest=text))


async def test_tokens_of_one_model_are_never_paired_with_another(smol):
    mesh = ScriptedMesh()
    models = catalog.ModelCatalog(mesh, [smol], lambda name, versions: replace(smol, versions=versions))
    mesh.leases, mesh.fingerprint = [batcher("aaaa", "old")], "baton-aa"
    old = await models.model(NAME)
    assert models.fingerprint(old) == "baton-aa"

    mesh.leases = [batcher("bbbb", "new")]
    new = await models.model(NAME)
    with pytest.raises(MeshError, match="being updated"):
        models.fingerprint(new)
    mesh.fingerprint = "baton-bb"
    with pytest.raises(MeshError, match="being updated"):
        models.fingerprint(old)
    with pytest.raises(ApiError, match="have been replaced"):
        await models.model(NAME, "baton-aa")
    assert models.fingerprint(await models.model(NAME, "baton-bb")) == "baton-bb"


async def test_the_watch_logs_a_failure_and_goes_on(smol, monkeypatch):
    monkeypatch.setattr(catalog, "RETRY_SECONDS", 0)
    mesh, loads = ScriptedMesh(), []
    mesh.names = None
    with capture_logs() as logs:
        watch = asyncio.create_task(
            catalog.ModelCatalog(mesh, [], lambda *given: loads.append(given)).watch()
        )
        await until(lambda: logs)
    mesh.names = [NAME]
    await until(lambda: loads)
    watch.cancel()
    assert logs[0]["log_level"] == "error"


async def test_the_text_side_of_a_model_goes_with_its_pipeline(smol, monkeypatch):
    monkeypatch.setattr(catalog, "WATCH_SECONDS", 0.01)
    mesh = ScriptedMesh()
    models = catalog.ModelCatalog(mesh, [], lambda name, versions: replace(smol, name=name))
    held = weakref.ref(await models.model(NAME))
    watch = asyncio.create_task(models.watch())
    await asyncio.sleep(0.03)
    assert held() is not None
    mesh.names = []
    async with asyncio.timeout(catalog.SPARE_SECONDS / 2):
        await until(lambda: held() is None)
    watch.cancel()
