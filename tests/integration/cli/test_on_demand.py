"""`baton serve --on-demand`, over a store of tiny models."""

import asyncio
import json
import signal
import time
import urllib.request
from concurrent.futures import ThreadPoolExecutor

import psutil
import pytest

from baton.cli.config.settings import BatcherSettings
from baton.cli.serve.children import open_process_group
from baton.cli.serve.launchers import ProcessLauncher
from tests.support.embedders import tiny_embedder
from tests.support.gateway.rig import until
from tests.support.on_demand import answer, answer_all, at_rest, loaded, random_requests, unload
from tests.support.redis_server import redis_server
from tests.support.servers import BATON, Endpoint, Program, free_port, is_alive, serve, wait_for
from tests.support.stores import hub_model, state_of, store_variables
from tests.support.tiny import edit_json, tiny_checkpoint

MODELS = [f"tiny/{name}" for name in "abcd"]
A, B, C, D = MODELS
FOR_TWO = ("--on-demand", "--on-demand-memory", "650MB", "--threads", "1")
LONG = {"model": A, "prompt": "Once", "max_tokens": 250, "ignore_eos": True, "seed": 1}


@pytest.fixture(scope="module")
def home(tmp_path_factory):
    home = tmp_path_factory.mktemp("on-demand")
    for seed, name in enumerate(MODELS):
        hub_model(home / "hub", name, tiny_checkpoint(home / "files" / name, seed=seed))
    hub_model(home / "hub", "tiny/bert", tiny_embedder(home / "files/bert"))
    damaged = tiny_checkpoint(home / "files/damaged")
    data = (damaged / "model.safetensors").read_bytes()
    (damaged / "model.safetensors").write_bytes(data[:-4096] + b"\xff" * 4096)
    foreign = tiny_checkpoint(home / "files/foreign")
    edit_json(foreign / "config.json", model_type="whisper", architectures=["Whisper"])
    for folder in (damaged, foreign):
        hub_model(home / "hub", f"tiny/{folder.name}", folder)
    hub_model(home / "hub", "tiny/huge", tiny_checkpoint(home / "files/huge"))
    (home / "baton.toml").write_text(
        '[[models]]\nmodel = "tiny/huge"\non_demand = true\nkv_memory = "1GB"\n'
        '[[models]]\nmodel = "files/tiny/b"\non_demand = true\nkeep_alive = 0\nmax_context = 64\n'
        'aliases = ["brief"]\n[models.defaults]\nmax_tokens = 3\n'
    )
    return home


@pytest.fixture(scope="module")
def plain(home):
    with serve(
        *MODELS, "tiny/bert", "--bus", "memory", "--threads", "1", env=store_variables(home)
    ) as server:
        yield server


@pytest.fixture(scope="module")
def server(home):
    before = state_of(home / "hub")
    with serve(*FOR_TWO, "--config", "baton.toml", env=store_variables(home), cwd=home) as server:
        yield server
        family = server.processes()
    assert not any(map(is_alive, family))
    assert state_of(home / "hub") == before


def short(model, **more):
    return "/v1/completions", {"model": model, "prompt": "Once", "max_tokens": 4, "seed": 1} | more


def events(server, path, body=None, **headers):
    headers = {"Content-Type": "application/json"} | {k.replace("_", "-"): v for k, v in headers.items()}
    request = urllib.request.Request(server.url + path, body and json.dumps(body).encode(), headers)
    with urllib.request.build_opener(urllib.request.ProxyHandler({})).open(request, timeout=120) as reply:
        for line in reply:
            if line.startswith(b"data: {"):
                yield json.loads(line[6:])


def text_of(chunks):
    return "".join(chunk["choices"][0]["text"] for chunk in chunks)


def test_a_server_starts_with_no_model_and_lists_those_that_it_can_run(server):
    assert server.is_healthy() and server.mesh()["workers"] == []
    data = server.request("/v1/models")[1]["data"]
    tasks = {card["id"]: card["task"] for card in data}
    assert (tasks.pop("tiny/bert"), set(tasks.values())) == ("embedding", {"generate"})
    cards = {card["id"]: card["max_model_len"] for card in data}
    assert cards.pop("tiny/bert")
    listed = [*MODELS, "tiny/damaged", "tiny/huge"]
    assert cards == dict.fromkeys(listed, 512) | {"files/tiny/b": 64, "brief": 64}
    assert server.request("/tokenize", {"model": A, "prompt": "a"})[0] == 200
    assert not loaded(server)


def test_random_requests_over_four_models_with_memory_for_two_leave_nothing_behind(server, plain):
    requests, pids = list(random_requests(0, MODELS, 12)), at_rest(server).pids
    answers, most = answer_all(server, requests, clients=4)
    assert answers == [answer(plain, each) for each in requests]
    assert most == 2
    assert at_rest(server).pids == pids
    assert server.mesh()["workers"] == [] and server.request("/api/ps")[1] == {"models": []}


def test_no_name_makes_it_open_a_path_or_download(server, home):
    path = home / "files/tiny/a"
    for name in (str(path), "files/tiny/a", f"local://{path}", f"{A}/../../files/tiny/a", "tiny/absent", "*"):
        status, reply = server.request(*short(name))
        assert (status, reply["error"]["code"]) == (404, "model_not_found")


def test_a_model_that_cannot_load_gives_its_reason_and_harms_no_other(server, plain):
    reasons = {"damaged": "not finite", "foreign": "whisper", "huge": "--on-demand-memory is 650 MB"}
    for name, reason in reasons.items():
        status, reply = server.request(*short(f"tiny/{name}"))
        assert status == 503 and reason in reply["error"]["message"]
    failed = {each["model"] for each in server.mesh()["on_demand"] if each["state"] == "failed"}
    assert failed >= {"tiny/damaged", "tiny/huge"}
    assert server.is_healthy() and answer(server, short(A)) == answer(plain, short(A))
    wait_for(lambda: set(loaded(server)) == {A})


def test_a_table_gives_settings_and_defaults_and_an_idle_model_goes_by_itself(server, plain):
    brief = answer(server, short("brief", max_tokens=None))
    assert brief == answer(plain, short(B, max_tokens=3))
    wait_for(lambda: "files/tiny/b" not in loaded(server), what="the keep-alive")


def test_a_resumed_stream_and_a_background_response_load_their_model(server, plain):
    path, body = short(C, stream=True, max_tokens=20)
    chunks = list(events(server, path, body, X_Baton_Resumable="1"))
    unload(server, C)
    assert C not in loaded(server)
    assert text_of(events(server, f"/v1/streams/{chunks[0]['id']}")) == text_of(chunks)

    body = {"model": D, "input": "Hello", "max_output_tokens": 16, "temperature": 0}
    path = f"/v1/responses/{server.request('/v1/responses', body | {'background': True})[1]['id']}"
    wait_for(lambda: server.request(path)[1]["status"] not in ("queued", "in_progress"))
    assert answer(server, (path,)) == answer(plain, ("/v1/responses", body))


def child(server, word):
    return next(each for each in psutil.Process(server.process.pid).children() if word in str(each.cmdline()))


@pytest.fixture(scope="module")
def long_text(plain):
    return answer(plain, ("/v1/completions", LONG))[0]["text"]


@pytest.mark.parametrize("victim", ["stage", "redis"])
def test_a_kill_in_the_middle_of_a_reply_changes_nothing(server, long_text, victim):
    answer(server, short(A))
    (stage,) = [each for each in server.mesh()["workers"] if (each["role"], each["model"]) == ("stage", A)]
    process = psutil.Process(stage["pid"]) if victim == "stage" else child(server, victim)
    stream = events(server, "/v1/completions", LONG | {"stream": True})
    first = next(stream)
    process.kill()
    assert text_of([first, *stream]) == long_text


@pytest.mark.parametrize("victim", ["worker", "redis"])
def test_a_kill_in_the_middle_of_a_load_changes_nothing(server, plain, victim):
    at_rest(server)
    wait_for(server.is_healthy)
    fork_server = child(server, "fork_server")
    with ThreadPoolExecutor() as pool:
        asked = pool.submit(answer, server, short(B))
        while not (workers := fork_server.children()[1:]):
            time.sleep(0.001)
        workers[0].send_signal(signal.SIGSTOP)
        assert not asked.done()
        (workers[0] if victim == "worker" else child(server, victim)).kill()
        if victim != "worker":
            workers[0].send_signal(signal.SIGCONT)
        assert asked.result() == answer(plain, short(B))


def test_a_reply_is_resumed_after_its_gateway_is_killed_with_no_new_load(server, long_text):
    stream = events(server, "/v1/completions", LONG | {"stream": True}, X_Baton_Resumable="1")
    name, (gateway,) = next(stream)["id"], server.mesh()["gateways"]
    psutil.Process(gateway["pid"]).kill()
    loads = server.log().count("loading a model")
    wait_for(lambda: not psutil.pid_exists(gateway["pid"]) and server.is_healthy())
    assert text_of(events(server, f"/v1/streams/{name}")) == long_text
    assert server.log().count("loading a model") == loads


def test_on_the_memory_bus_a_model_named_at_start_stays_and_the_others_take_turns(home, plain):
    flags = ("--on-demand", "--on-demand-memory", "400MB", "--bus", "memory", "--threads", "1")
    with serve(A, *flags, env=store_variables(home)) as server:
        unload(server, A)
        for model in (B, C, f"{A.upper()}:latest", B):
            assert answer(server, short(model)) == answer(plain, short(model.lower()))
        assert list(loaded(server)) == [B]
        # One step at a time holds a model, so the two need not fit together.
        hello = {"model": B, "messages": [{"role": "user", "content": "Hi"}], "max_tokens": 4, "seed": 1}
        options = {"model": C, "subtasks": 2, "plan_tokens": 16, "subtask_tokens": 8}
        delegated = "/v1/chat/completions", hello | {"delegate": options}
        assert answer(server, delegated) == answer(plain, delegated)
        embedded = "/v1/embeddings", {"model": "tiny/bert", "input": "the sea"}
        assert answer(server, embedded) == answer(plain, embedded)
        status, reply = server.request(*short("tiny/damaged"))
        assert status == 503 and "not finite" in reply["error"]["message"]
        assert len(at_rest(server).pids) == 1
        assert {each["model"] for each in server.mesh()["workers"]} == {A} and server.is_healthy()


async def test_the_children_of_a_killed_fork_server_end_and_are_started_without_it():
    async with open_process_group() as group:
        ready, launcher = asyncio.Event(), ProcessLauncher(group, f"unix://{group.folder}/absent", [])
        fork_server = await launcher.start_fork_server(ready)
        await until((group.folder / "fork.sock").exists)
        await asyncio.sleep(0.05)  # from its bind to its listen
        batcher = await launcher.on_demand("the batcher", BatcherSettings(), ready)
        first = psutil.Process(batcher.pid)
        assert first.ppid() == fork_server.pid
        psutil.Process(fork_server.pid).kill()
        await until(lambda: batcher.pid != first.pid and not is_alive(first))
        assert psutil.Process(batcher.pid).cmdline()[-1] == "batcher"
        await asyncio.gather(batcher.stop(), fork_server.stop())


def test_a_gateway_alone_says_what_it_needs(home):
    with redis_server() as url:
        port = free_port()
        argv = [*BATON, "gateway", "--on-demand", "--bus", url, "--port", port]
        with Program(argv, store_variables(home)) as program:
            wait_for(lambda: "listening" in program.log())
            for request in (("/health",), short(A)):
                status, reply = Endpoint(port, A).request(*request)
                assert status == 503 and "`baton serve --on-demand`" in reply["error"]["message"]
