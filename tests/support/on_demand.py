"""Random requests for a server that loads its models on demand, and what that server holds at rest."""

import random
from concurrent.futures import ThreadPoolExecutor
from typing import NamedTuple

from tests.support.servers import wait_for

TOPICS = ("the sea", "a key", "prime numbers", "bread", "winter", "a violin", "maps", "rust")


def random_requests(seed, models, count):
    """Pairs of a path and a body, in every dialect. Each has one right answer."""
    rng = random.Random(seed)
    for _ in range(count):
        model, tokens, text = rng.choice(models), rng.randint(2, 16), f"Tell me of {rng.choice(TOPICS)}."
        chat = {"model": model, "messages": [{"role": "user", "content": text}]}
        sampled = {"temperature": rng.choice([0, 0.8]), "seed": rng.randrange(1000)}
        yield rng.choice(
            [
                ("/v1/chat/completions", chat | sampled | {"max_tokens": tokens, "logprobs": True}),
                ("/v1/completions", sampled | {"model": model, "prompt": text, "max_tokens": tokens, "n": 2}),
                ("/v1/messages", chat | {"max_tokens": tokens, "temperature": 0}),
                ("/v1/responses", {"model": model, "input": text, "max_output_tokens": 16, "temperature": 0}),
                ("/api/chat", chat | {"stream": False, "options": sampled | {"num_predict": tokens}}),
            ]
        )


def answer(server, request):
    """A reply without its ids and times."""
    status, reply = server.request(*request, timeout=600)
    assert status == 200, (request, reply)
    if "output" in reply:
        return [item["content"] for item in reply["output"]]
    return next(reply[key] for key in ("choices", "content", "message", "data") if key in reply)


def loaded(server):
    """The models that hold memory, with their bytes."""
    return {each["model"]: each["bytes"] for each in server.mesh()["on_demand"] if each["bytes"]}


def answer_all(server, requests, clients):
    """The answers, and the most models that held memory as one of them came."""
    with ThreadPoolExecutor(clients) as pool:
        results = list(pool.map(lambda request: (answer(server, request), len(loaded(server))), requests))
    return [each for each, _ in results], max(count for _, count in results)


class Holdings(NamedTuple):
    pids: frozenset[int]
    bytes: int  # resident, of all its processes
    threads: int
    files: int


def unload(server, model):
    status, reply = server.request("/api/generate", {"model": model, "keep_alive": 0, "stream": False})
    assert status == 200, reply


def at_rest(server):
    """Unloads every model, and says what is left."""
    for model in loaded(server):
        unload(server, model)
    wait_for(lambda: not loaded(server), what="the models to be unloaded")
    return holdings(server)


def holdings(server):
    processes = server.processes()
    return Holdings(
        frozenset(each.pid for each in processes),
        sum(each.memory_info().rss for each in processes),
        sum(each.num_threads() for each in processes),
        sum(each.num_fds() for each in processes),
    )
