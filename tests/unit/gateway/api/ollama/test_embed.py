"""`/api/embed` and `/api/embeddings`, on a real mesh in this process."""

import asyncio

import numpy as np
import pytest

from baton.gateway.access.admission import AdmissionQueue
from tests.support.gateway.ollama import refusal
from tests.support.gateway.pooling import serve_pooling
from tests.support.gguf.embedders import embedder_gguf

EMBED, OLDER = "/api/embed", "/api/embeddings"


@pytest.mark.parametrize(("kind", "is_unit"), [("bert", True), ("nomic", False)])
async def test_the_older_route_gives_a_vector_the_length_that_ollama_does(tmp_path, kind, is_unit):
    async with serve_pooling(embedder_gguf(tmp_path / "model.gguf", kind)) as gateway:
        [unit] = (await gateway.post(EMBED, input="a b"))["embeddings"]
        older = np.float32((await gateway.post(OLDER, prompt="a b"))["embedding"])
    assert older / np.linalg.norm(older) == pytest.approx(unit, abs=1e-6)
    assert np.array_equal(older, np.float32(unit)) == is_unit


async def test_a_request_for_each_chunk_all_at_once_gets_one_batchs_vectors(tmp_path):
    texts = [f"chunk {number}" for number in range(40)]
    async with serve_pooling(embedder_gguf(tmp_path / "model.gguf"), queue=AdmissionQueue(4)) as gateway:
        replies = await asyncio.gather(*(gateway.post(EMBED, input=[text]) for text in texts))
        batch = await gateway.post(EMBED, input=texts, options=[])
        assert [reply["embeddings"][0] for reply in replies] == batch["embeddings"]
        for body in ({"input": [1]}, {"dimensions": 10**6}, {"options": {"num_ctx": "all"}}):
            assert (await refusal(gateway, EMBED, **body)).startswith(f"`{next(iter(body))}")
        assert "tokens" in await refusal(gateway, EMBED, input="a b c", options={"num_ctx": 1})
