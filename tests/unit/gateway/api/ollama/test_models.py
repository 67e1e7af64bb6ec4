"""Listing, showing, pulling and deleting under `/api`, over a scripted mesh."""

import asyncio
import threading
from contextlib import suppress
from dataclasses import replace

import ollama
import pytest

from baton.gateway.access.keys import Keyring, load_keys
from baton.gateway.api.ollama import library
from baton.library.pull import PullProgress
from baton.model.errors import ModelError
from baton.protocol.defaults import RequestDefaults
from tests.support.gateway.ollama import lines, refusal
from tests.support.gateway.rig import NAME, bearer, load, serve, until
from tests.support.gateway.tool_families import FAMILIES, load_family
from tests.support.stores import state_of
from tests.support.tiny import tiny_checkpoint

PULL, DELETE = "/api/pull", "/api/delete"


@pytest.fixture
async def open_gateway(smol):
    async with serve(smol, allow_pull=True) as gateway:
        yield gateway


async def test_a_client_that_looks_for_ollama_finds_it(gateway):
    for method in ("GET", "HEAD"):
        for path in ("/", "/api/version", "/api/tags"):
            async with gateway.http.request(method, path) as response:
                assert response.status == 200
    version = (await gateway.call("GET", "/api/version"))[1]["version"]
    assert tuple(map(int, version.split("."))) >= (0, 12, 11)  # which brought logprobs


async def test_a_model_whose_files_are_on_another_machine_is_listed_with_its_aliases(gateway):
    listed = ollama.ListResponse(**(await gateway.call("GET", "/api/tags"))[1]).models
    assert [(each.name, each.model, each.size) for each in listed] == [(NAME, NAME, 0), ("small", "small", 0)]
    assert [len(digest) for digest in {each.digest for each in listed}] == [64]
    [running] = ollama.ProcessResponse(**(await gateway.call("GET", "/api/ps"))[1]).models
    assert (running.model, running.size_vram, running.expires_at.year > 2200) == (NAME, 0, True)


async def test_show_gives_an_aliass_defaults_and_the_context_in_force(smol):
    defaults = RequestDefaults(system="Be brief.", stop=('"a"', "\n"), repetition_penalty=1.5, max_tokens=9)
    async with serve(replace(smol, alias_defaults={"small": defaults})) as gateway:
        gateway.mesh.context = 100
        own, alias = (
            await gateway.post("/api/show", model=NAME),
            await gateway.post("/api/show", name="small"),
        )
        assert "is required" in await refusal(gateway, "/api/show")
    assert (own["system"], own["parameters"], own["template"]) == ("", "", smol.template.source)
    assert (alias["system"], alias["model_info"]["unknown.context_length"]) == ("Be brief.", 100)
    assert sorted(line.split() for line in alias["parameters"].splitlines()) == [
        ["num_predict", "9"],
        ["repeat_penalty", "1.5"],
        ["stop", r'"\"a\""'],
        ["stop", r'"\n"'],
    ]


@pytest.mark.parametrize(
    ("family", "source", "more"),
    [("granite", None, "insert"), ("plain", "{{ enable_thinking }}{{ messages[0].content }}", "thinking")],
)
async def test_show_says_what_a_model_can_do(tmp_path, family, source, more):
    async with serve(load_family(tmp_path, FAMILIES[family], source)) as gateway:
        assert (await gateway.post("/api/show", model=NAME))["capabilities"] == ["completion", "tools", more]


async def test_a_model_at_a_path_is_described_only_if_the_operator_named_it(tmp_path):
    served, other = tiny_checkpoint(tmp_path / "a"), tiny_checkpoint(tmp_path / "b")
    before = state_of(tmp_path)
    async with serve(load(served, str(served)), allow_pull=True) as gateway:
        entry = (await gateway.call("GET", "/api/tags"))[1]["models"][0]
        assert entry["size"] > (served / "model.safetensors").stat().st_size
        assert (entry["details"]["family"], entry["details"]["quantization_level"]) == ("llama", "BF16")
        assert "not found" in await refusal(gateway, "/api/show", 404, model=str(other))
        for name in (str(other), str(served), f"local://{other}", "../b", "http://127.0.0.1:1/a/b"):
            assert "not a name on the hub" in await refusal(gateway, PULL, model=name)
            assert "not found" in await refusal(gateway, DELETE, 404, "DELETE", model=name)
    assert state_of(tmp_path) == before


@pytest.mark.parametrize(("method", "path"), [("POST", PULL), ("DELETE", DELETE)])
async def test_changing_the_library_needs_leave_and_among_several_keys_an_admin(smol, method, path):
    user, admin = load_keys(["user", "admin"]).keys
    for keys, allowed, key, status, words in (
        ([], False, "", 403, "--allow-pull"),
        ([replace(admin, admin=True)], False, "admin", 403, "--allow-pull"),
        ([user], True, "", 401, "API key"),
        ([user, admin], True, "user", 403, "admin = true"),
        ([user, replace(admin, admin=True)], True, "admin", 400, "`model` is required"),
        ([user], True, "user", 400, "`model` is required"),
    ):
        async with serve(smol, Keyring(keys), allow_pull=allowed) as gateway:
            assert words in await refusal(gateway, path, status, method, bearer(key))


async def test_an_alias_pulls_as_a_model_that_is_here_and_is_not_deleted(open_gateway):
    assert await lines(open_gateway, PULL, model="small:latest") == [{"status": "success"}]
    assert "by its own name" in await refusal(open_gateway, DELETE, 404, "DELETE", model="small")


async def test_a_pull_that_breaks_off_says_so_after_a_few_lines_of_progress(open_gateway, monkeypatch):
    def pull_model(name, progress):
        for completed in range(5000):
            progress(PullProgress("weights", "ab" * 32, 9999, completed))
        raise ModelError("The hub is away.")

    monkeypatch.setattr(library, "pull_model", pull_model)
    first, *others, last = await lines(open_gateway, PULL, model="a/b")
    assert first == {
        "status": "pulling weights",
        "digest": f"sha256:{'ab' * 32}",
        "total": 9999,
        "completed": 0,
    }
    assert (len(others) < 500, last) == (True, {"error": "The hub is away."})
    assert await refusal(open_gateway, PULL, model="a/b", stream=False) == "The hub is away."


async def test_a_stalled_pull_that_clients_keep_leaving_takes_one_thread(open_gateway, monkeypatch):
    begun, answered = [], threading.Event()

    def pull_model(name, progress):
        begun.append(name)
        progress(PullProgress("asking the hub"))
        answered.wait()
        return name

    monkeypatch.setattr(library, "pull_model", pull_model)
    try:
        for _ in range(4):
            with suppress(TimeoutError):
                async with asyncio.timeout(0.1 if begun else None):
                    (await open_gateway.http.post(PULL, json={"model": "a/stalled"})).close()
        assert begun == ["a/stalled"]
    finally:
        answered.set()
    assert (await lines(open_gateway, PULL, model="a/next"))[-1] == {"status": "success"}


async def test_pulls_take_turns_and_one_stops_when_its_client_leaves(open_gateway, monkeypatch):
    ended, give_up = [], threading.Event()

    def pull_model(name, progress):
        try:
            while name == "a/endless" and not give_up.wait(0.01):
                progress(PullProgress("working"))
        finally:
            ended.append(name)
        return name

    monkeypatch.setattr(library, "pull_model", pull_model)
    try:
        first = await open_gateway.http.post(PULL, json={"model": "a/endless"})
        second = await open_gateway.http.post(PULL, json={"model": "a/quick"})
        assert (await second.content.readline(), ended) == (b'{"status":"waiting for another pull"}\n', [])
        first.close()
        await until(lambda: len(ended) == 2)
        assert await second.read() == b'{"status":"success"}\n'
    finally:
        give_up.set()
