"""`baton serve` on the torch back end, over Redis, against the native back end's plain run on the CPU.

The torch back end is not bit-exact, so a reply is scored token by token, and not compared as text.
"""

import json
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import torch

from baton.backends.interface import Runtime, Span
from baton.bus import connect
from tests.support.direct import forward, load
from tests.support.image_jobs import RandomImage, image_job, plain_with_images
from tests.support.jobs import text
from tests.support.mesh import running_mesh
from tests.support.servers import serve
from tests.support.tiny import tiny_checkpoint, tiny_vision_checkpoint

SCHEMA = {
    "type": "object",
    "properties": {"leg": {"enum": [1, 2, 3, 4]}, "dropped": {"type": "boolean"}},
    "required": ["leg", "dropped"],
    "additionalProperties": False,
}


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    return tiny_checkpoint(tmp_path_factory.mktemp("model"))


@pytest.fixture(scope="module")
def server(model, device, redis_url):
    """Two stages on the one device, with no sizes given. The model drafts for itself."""
    flags = ("--backend", "torch", "--device", device, "--threads", "1", "--bus", redis_url)
    with serve(model, *flags, "--stages", "2", "--draft", model) as server:
        yield server


def stream(server, prompt, count):
    """Each greedy token's label and log-probability, as they arrive."""
    extra = {"ignore_eos": True}
    options = {"max_tokens": count, "temperature": 0, "logprobs": 0, "stream": True, "extra_body": extra}
    for chunk in server.client.completions.create(model=server.model, prompt=prompt, **options):
        if told := chunk.choices[0].logprobs:
            yield from zip(told.tokens, told.token_logprobs, strict=True)


@pytest.fixture(scope="module")
def ids_by_label(server):
    """From a prompt of the whole vocabulary, echoed."""
    options = {"prompt": list(range(320)), "max_tokens": 0, "echo": True, "logprobs": 0}
    labels = server.client.completions.create(model=server.model, **options).choices[0].logprobs.tokens
    return {label: token for token, label in enumerate(labels)}


def check(model, device, ids_by_label, prompt, reply, count):
    assert len(reply) == count
    labels, told = zip(*reply, strict=True)
    ids = [ids_by_label[label] for label in labels]
    rows = len(prompt) + count - 1
    stages, head = load(model)
    stages[0].reserve(32)
    residual = forward(stages, [Span(0, rows, range(32), count)], [*prompt, *ids[:-1]])
    expected = torch.tensor(head.logits(residual)).log_softmax(-1).numpy()
    chosen = expected[range(count), ids]
    limit = 0.1 if device == "cpu" else 0.3  # products in bf16
    assert np.abs(chosen - told).max() < limit
    assert (expected.max(-1) - chosen).max() < 2 * limit


def test_concurrent_streams_each_get_the_models_tokens(server, model, device, ids_by_label):
    prompts = [np.random.default_rng(n).integers(3, 320, 5 + 19 * n).tolist() for n in range(16)]
    with ThreadPoolExecutor(len(prompts)) as pool:
        replies = list(pool.map(lambda prompt: list(stream(server, prompt, 24)), prompts))
    for prompt, reply in zip(prompts, replies, strict=True):
        check(model, device, ids_by_label, prompt, reply, 24)


def test_a_reply_follows_its_schema(server):
    reply = server.client.chat.completions.create(
        model=server.model,
        messages=[{"role": "user", "content": "Which leg?"}],
        response_format={"type": "json_schema", "json_schema": {"name": "leg", "schema": SCHEMA}},
        seed=1,
    )
    value = json.loads(reply.choices[0].message.content)
    assert value in [{"leg": leg, "dropped": dropped} for leg in (1, 2, 3, 4) for dropped in (False, True)]


def test_a_stream_outlives_a_killed_stage(server, model, device, ids_by_label):
    prompt, victim = list(range(10, 30)), server.workers("stage")[1]
    loads = server.log().count("layers loaded")
    tokens = stream(server, prompt, 480)
    reply = [next(tokens)]
    victim.kill()
    reply += tokens
    assert server.log().count("layers loaded") > loads, "the reply ended before the stage did"
    check(model, device, ids_by_label, prompt, reply, 480)


async def test_prompts_with_images_get_the_models_scores(tmp_path, device):
    model, bus = tiny_vision_checkpoint(tmp_path, "qwen3_5"), await connect("memory")
    prompts = [
        (text(15, 0), RandomImage(7, 6, n), text(9, 1), RandomImage(3, 5, 2), text(9, 2)) for n in range(2)
    ]
    jobs = [image_job(model, *parts, max_tokens=0, score_prompt=True) for parts in prompts]
    runtime = Runtime(backend="torch", device=device)
    async with running_mesh(bus, model, runtime, stages=2, max_step_rows=19, lease_seconds=30) as mesh:
        replies = await mesh.generate(jobs)
    await bus.close()
    told, expected = (
        np.array([[token.logprob for token in tokens] for tokens, _ in each])
        for each in (replies, plain_with_images(model, jobs))
    )
    limit = 0.1 if device == "cpu" else 0.3
    assert np.abs(told - expected).max() < limit < np.abs(expected[0] - expected[1]).max()
