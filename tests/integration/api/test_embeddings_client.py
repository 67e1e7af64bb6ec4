"""The `openai` SDK against `baton serve` and the real all-MiniLM-L6-v2."""

import random
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import openai
import pytest
from sentence_transformers import SentenceTransformer

from tests.support.servers import serve, wait_for

MODEL = "sentence-transformers/all-MiniLM-L6-v2"
TEXTS = [
    "A man is playing a guitar.",
    "  Ünïcode, 日本語 and 😀\r\n",
    "Markup such as [SEP] and [MASK] is read as the model's own.",
    "",
    "The river rose in the night, and the town woke to water in its streets. "
    * 12,  # past tokenizer.json's 128
]
TOO_LONG = "one more word " * 200


@pytest.fixture(scope="module")
def server():
    with serve(MODEL, "--max-step-rows", "256") as server:
        yield server


def embed(server, texts, **fields):
    reply = server.client.embeddings.create(model=MODEL, input=texts, **fields)
    return np.float32([each.embedding for each in reply.data])


def test_vectors_are_those_of_sentence_transformers(server):
    texts = [*TEXTS, TOO_LONG]
    found = embed(server, texts, extra_body={"truncate_prompt_tokens": -1})
    expected = SentenceTransformer(MODEL, device="cpu").encode(texts)
    assert found.shape == (6, 384) and np.sum(found * expected, axis=1) == pytest.approx(1, abs=1e-5)


def test_the_sdk_gets_the_same_bits_from_floats_ids_and_single_texts(server):
    vectors = embed(server, TEXTS)
    assert np.array_equal(embed(server, TEXTS, encoding_format="float"), vectors)
    assert np.array_equal(np.concatenate([embed(server, text) for text in TEXTS]), vectors)
    ids = server.request("/tokenize", {"prompt": TEXTS[0]})[1]["tokens"]
    reply = server.client.embeddings.create(model=MODEL, input=ids)
    assert (reply.model, reply.usage.prompt_tokens) == (MODEL, len(ids))
    assert np.array_equal(np.float32(reply.data[0].embedding), vectors[0])
    assert np.linalg.norm(embed(server, TEXTS, dimensions=64), axis=1) == pytest.approx(1)


def test_the_sdk_is_told_which_text_is_too_long_and_that_the_model_cannot_chat(server):
    with pytest.raises(openai.BadRequestError) as refusal:
        embed(server, ["short", TOO_LONG])
    assert (refusal.value.param, refusal.value.code) == ("input[1]", "context_length_exceeded")
    with pytest.raises(openai.BadRequestError, match="is an embedding model"):
        server.client.chat.completions.create(model=MODEL, messages=[{"role": "user", "content": "Hi"}])


def test_a_stage_that_is_killed_in_a_large_request_changes_no_vector(server):
    rng = random.Random(0)
    texts = [" ".join(rng.choices(TEXTS[4].split(), k=rng.randint(1, 40))) for _ in range(16)]
    expected, stage = embed(server, texts), server.workers("stage")[0]
    began = sum(stage.cpu_times()[:2])
    with ThreadPoolExecutor(1) as pool:
        large = pool.submit(embed, server, texts * 10)
        wait_for(lambda: sum(stage.cpu_times()[:2]) > began + 0.05)
        stage.kill()
        assert not large.done()
        assert np.array_equal(large.result(), np.tile(expected, (10, 1)))
    assert wait_for(lambda: server.mesh()["pipelines"][0]["recoveries"]) == 1
