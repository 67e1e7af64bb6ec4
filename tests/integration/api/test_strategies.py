"""Both strategies through the official client, on two tiny models and real processes."""

from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack

import pytest

from tests.support.servers import serve, wait_for
from tests.support.tiny import tiny_checkpoint

QUESTION = [{"role": "user", "content": "Why?"}]
SPLITS = 1  # a seed at which random tokens make a plan of several subtasks
REFINE = {"refine": {"drafts": 3, "rounds": 2, "draft_tokens": 8, "workspace_tokens": 8}}


@pytest.fixture(scope="module")
def server(tmp_path_factory, redis_url):
    folder = tmp_path_factory.mktemp("models")
    large = tiny_checkpoint(folder / "large", max_position_embeddings=8192)
    small = tiny_checkpoint(folder / "small", seed=1, vocab_size=288, max_position_embeddings=8192)
    flags = ("--bus", redis_url, "--threads", "1", "--kv-memory", "64MiB", "--lease-seconds", "60")
    with serve(large, small, *flags) as server:
        server.small = str(small)
        yield server


def ask(server, strategy, **fields):
    fields = {"model": server.model, "messages": QUESTION, "max_tokens": 8, "logprobs": True} | fields
    return server.client.chat.completions.create(**fields, temperature=100, extra_body=strategy)


def outcome(reply):
    steps = [(step["step"], step["model"], step["completion_tokens"]) for step in reply.usage.steps]
    return reply.choices, steps


def test_a_seed_reproduces_a_strategy_in_any_tier_and_company(server):
    delegate = {"delegate": {"model": server.small, "plan_tokens": 600, "subtask_tokens": 8}}
    strategies = [REFINE, delegate]
    alone = [outcome(ask(server, strategy, seed=SPLITS)) for strategy in strategies]
    assert [step for step, _, _ in alone[0][1]] == ["drafts", "distil", "drafts", "distil", "answer"]
    assert [model for _, model, _ in alone[1][1]] == [server.model, server.small, server.model]
    with ThreadPoolExecutor(4) as pool:
        asked = [
            pool.submit(ask, server, strategy, seed=SPLITS, service_tier=tier)
            for tier in ("priority", "flex")
            for strategy in strategies
        ]
        assert [outcome(each.result()) for each in asked] == alone * 2
    assert outcome(ask(server, REFINE, seed=SPLITS + 1)) != alone[0]


def test_a_plan_with_no_subtasks_gives_the_plain_reply(server):
    reply = ask(server, {"delegate": {"model": server.small, "plan_tokens": 2}})
    assert reply.choices == ask(server, {}, seed=reply.seed).choices


def test_a_hang_up_stops_the_drafts(server):
    def sequences():
        return sum(pipeline["sequences"] for pipeline in server.mesh()["pipelines"])

    wait_for(lambda: not sequences(), what="earlier requests to leave the status")
    with ExitStack() as paused:
        for stage in server.workers("stage"):  # or the drafts may end between two reports of the load
            stage.suspend()
            paused.callback(stage.resume)
        with ask(server, REFINE, stream=True):
            wait_for(lambda: sequences() == REFINE["refine"]["drafts"], what="the drafts")
        wait_for(lambda: "request cancelled" in server.log() and not sequences(), what="the drafts to stop")
