"""`/v1/embeddings` and `/v1/rerank`, in front of a real mesh with tiny models."""

import asyncio
import base64
import hashlib
import json
from functools import cache

import numpy as np
import pytest

from baton.cli.verify.command import verify
from baton.cli.verify.settings import VerifySettings
from baton.gateway.access.admission import AdmissionQueue
from baton.gateway.access.keys import ApiKey, Keyring, TokenBucket
from baton.gateway.api.embeddings.routes import RERANK_PATHS
from baton.gateway.run import embedding
from tests.support.embedders import embed_directly, tiny_embedder
from tests.support.gateway.pooling import EMBEDDINGS, RERANK, serve_pooling
from tests.support.gateway.rig import HELLO, LIVE, turn, until
from tests.support.tiny import edit_json

TEXTS = ["the sea is near", "", "a hat, a coat and a tin of tea", "the sea is near"]
LONG = "a " * 200


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return cache(lambda kind: tiny_embedder(tmp_path_factory.mktemp(kind), kind))


def unit(vectors):
    return vectors / np.linalg.norm(vectors, axis=1, keepdims=True)


async def test_every_form_of_a_request_gives_the_models_own_vectors(folder):
    async with serve_pooling(folder("bert")) as gateway:
        ids = [(await gateway.post("/tokenize", prompt=text))["tokens"] for text in TEXTS]
        raw, vectors = embed_directly(folder("bert"), ids), await gateway.embed(TEXTS)
        np.testing.assert_allclose(vectors, unit(raw), atol=1e-7)
        assert np.array_equal(await gateway.embed(TEXTS, normalize=False), raw)
        for form in (TEXTS[0], ids[0], [ids[0]]):
            assert np.array_equal(await gateway.embed(form, user="me"), vectors[:1])
        assert np.array_equal(await gateway.embed([ids[0], *TEXTS[1:]]), vectors)
        np.testing.assert_allclose(await gateway.embed(TEXTS, dimensions=7), unit(raw[:, :7]), atol=1e-7)

        reply = await gateway.post(EMBEDDINGS, input=TEXTS, encoding_format="base64", service_tier="flex")
        assert b"".join(base64.b64decode(each["embedding"]) for each in reply["data"]) == vectors.tobytes()
        assert reply["usage"] == dict.fromkeys(("prompt_tokens", "total_tokens"), sum(map(len, ids)))
        assert (reply["object"], reply["service_tier"]) == ("list", "flex")
        tiers = [await gateway.post(EMBEDDINGS, input=["a"] * n, service_tier="priority") for n in (4, 5)]
        assert [each["service_tier"] for each in tiers] == ["priority", "default"]

        for asked in ({"truncate_prompt_tokens": -1}, {"truncate": True}, {"truncate_prompt_tokens": 999}):
            assert np.array_equal(await gateway.embed(LONG, **asked), await gateway.embed("a " * 126))
        for asked, kept in (
            ({}, "b c"),
            ({"truncate": "START"}, "c d"),
            ({"truncation_side": "left"}, "c d"),
        ):
            cut = await gateway.embed("b c d", truncate_prompt_tokens=4, **asked)
            assert np.array_equal(cut, await gateway.embed(kept))

        np.testing.assert_allclose(await gateway.scores(TEXTS[0], TEXTS), vectors @ vectors[0], atol=1e-6)
        (pipeline,) = (await gateway.call("GET", "/v1/mesh"))[1]["pipelines"]
        assert (pipeline["task"], pipeline["draft"], pipeline["cached_tokens"]) == ("embedding", None, 0)


async def test_a_models_own_number_of_dimensions_is_cut_after_normalising(tmp_path):
    edit_json(tiny_embedder(tmp_path) / "config_sentence_transformers.json", truncate_dim=8)
    async with serve_pooling(tmp_path) as gateway:
        whole = await gateway.embed(TEXTS, dimensions=64)
        assert np.array_equal(await gateway.embed(TEXTS), whole[:, :8])
        np.testing.assert_allclose(await gateway.embed(TEXTS, normalize=True), unit(whole[:, :8]), atol=1e-6)


async def test_documents_come_back_best_first_on_every_path(folder):
    documents = [TEXTS[0], {"text": TEXTS[1], "id": 2**70}, *TEXTS[2:]]
    async with serve_pooling(folder("bert-score")) as gateway:
        encode = gateway.model.vocabulary.encode
        pairs = [[*encode("a sea", True), *encode(text, True)[1:]] for text in TEXTS]
        scores = embed_directly(folder("bert-score"), pairs, [len(encode("a sea", True))] * 4)[:, 0].tolist()
        order = sorted(range(4), key=lambda index: -scores[index])
        plain = [{"index": index, "relevance_score": scores[index]} for index in order]
        echoed = [documents[1] if index == 1 else {"text": TEXTS[index]} for index in order]
        whole = [each | {"document": document} for each, document in zip(plain, echoed, strict=True)]
        for path in RERANK_PATHS:
            reply = await gateway.post(path, query="a sea", documents=documents)
            assert reply["results"] == (plain if path == "/v2/rerank" else whole)
            assert reply["usage"]["total_tokens"] == sum(map(len, pairs))
        for fields, expected in [
            ({"top_n": 2, "return_documents": False}, plain[:2]),
            ({"top_k": 1}, whole[:1]),
            ({"top_n": 99}, whole),
            ({"documents": []}, []),
        ]:
            body = {"query": {"text": "a sea"}, "documents": documents} | fields
            assert (await gateway.post(RERANK, **body))["results"] == expected
        cut = await gateway.scores("a sea", [LONG], max_tokens_per_doc=3)
        assert cut == await gateway.scores("a sea", ["a a a"])


async def test_bad_requests_are_refused_by_name_and_hold_nothing(folder):
    rerank = {"query": "a", "documents": ["b"]}
    async with serve_pooling(folder("bert")) as gateway:
        for path, body, param in [
            (EMBEDDINGS, {}, "input"),
            *((EMBEDDINGS, {"input": bad}, "input") for bad in ([], 7, {"text": "a"}, [1, "a"], [1, True])),
            *((EMBEDDINGS, {"input": ["a", bad]}, "input[1]") for bad in (None, [], [1.5], [2**70], LONG)),
            (EMBEDDINGS, {"input": "a", "dimensions": 0}, "dimensions"),
            (EMBEDDINGS, {"input": "a", "encoding_format": "int8"}, "encoding_format"),
            (EMBEDDINGS, {"input": "a", "truncate_prompt_tokens": 0}, "truncate_prompt_tokens"),
            (EMBEDDINGS, {"input": "a", "truncate": "middle"}, "truncate"),
            (EMBEDDINGS, {"input": "a", "task": "retrieval.query"}, "task"),
            (EMBEDDINGS, {"messages": HELLO}, "messages"),
            (RERANK, {"documents": ["b"]}, "query"),
            (RERANK, rerank | {"documents": "b"}, "documents"),
            (RERANK, rerank | {"documents": ["b", {"title": "c"}]}, "documents[1]"),
            (RERANK, rerank | {"documents": [{"text": "b", "image": "c"}]}, "documents[0]"),
            (RERANK, rerank | {"top_n": -1}, "top_n"),
            (RERANK, rerank | {"rank_fields": ["title"]}, "rank_fields"),
        ]:
            assert (await gateway.refusal(path, **body))["param"] == param, body
        assert (await gateway.refusal(EMBEDDINGS, 404, input="a", model="other"))["code"] == "model_not_found"
        assert not gateway.queue.total and not gateway.queue.memory.total


async def test_a_model_that_embeds_refuses_to_chat_on_every_route(folder):
    """Qwen3-Embedding has a chat template, and layers that could generate."""
    async with serve_pooling(folder("qwen3")) as gateway:
        chat = {"model": gateway.model.name, "messages": HELLO, "max_tokens": 4}
        for path, body in [
            ("/v1/chat/completions", chat),
            ("/v1/chat/completions", chat | {"stream": True, "response_format": {"type": "json_object"}}),
            ("/v1/chat/completions", chat | {"refine": {}}),
            ("/v1/completions", {"prompt": [1, 2]}),
            ("/v1/messages", chat),
            ("/v1/messages/count_tokens", chat),
            ("/v1/responses", {"input": "Hello"}),
            ("/v1/responses", {"input": "Hello", "background": True}),
            ("/v1/responses/input_tokens", {"input": "Hello"}),
            ("/tokenize", chat),
            ("/api/chat", chat),
            ("/api/generate", {"model": gateway.model.name, "prompt": "Hello"}),
            ("/api/generate", {"model": gateway.model.name, "prompt": "Hello", "raw": True}),
        ]:
            assert "is an embedding model" in str(await gateway.refusal(path, **body)), path
        async with gateway.http.ws_connect(LIVE) as socket:
            assert "is an embedding model" in str((await turn(socket, chat))[1])


async def test_a_model_that_chats_refuses_to_embed_or_rerank(gateway):
    for path, body in ((EMBEDDINGS, {"input": "a"}), (RERANK, {"query": "a", "documents": ["b"]})):
        status, reply = await gateway.call("POST", path, json=body)
        assert (status, reply["error"]["code"]) == (400, "wrong_model_task")


async def test_a_large_request_goes_in_waves_and_a_client_that_leaves_cancels_it(folder, monkeypatch):
    monkeypatch.setattr(embedding, "WAVE_TEXTS", 16)
    texts = [f"tin {number}" for number in range(40)]
    async with serve_pooling(folder("bert")) as gateway:
        assert np.array_equal((await gateway.embed(texts))[::13], await gateway.embed(texts[::13]))
        large = asyncio.create_task(gateway.embed(["a " * 100] * 3000))
        await until(lambda: 0 < gateway.queue.total["tokens"] < 3000 * 102)
        assert (gateway.queue.total["sequences"], gateway.queue.total["requests"]) == (16, 0)
        large.cancel()
        await until(lambda: not gateway.queue.total and not gateway.queue.memory.total)
        assert (await gateway.mesh.at_rest())["tiers"]["standard"]["prompt_tokens"] < 1500 * 102


async def test_more_single_texts_may_wait_at_once_than_requests(folder):
    async with serve_pooling(folder("bert"), queue=AdmissionQueue(max_queue=2)) as gateway:
        await gateway.mesh.stop("stage0")
        waiting = [asyncio.create_task(gateway.embed("a" + " " * 5000)) for _ in range(20)]
        await until(lambda: gateway.queue.pooled["standard"].total["sequences"] == 20)
        gateway.mesh.start("stage0")
        assert len({each.tobytes() for each in await asyncio.gather(*waiting)}) == 1


async def test_a_key_is_needed_and_pays_for_its_tokens(folder):
    key = ApiKey(hashlib.sha256(b"secret").digest(), tokens=TokenBucket(100), tiers=("standard",))
    async with serve_pooling(folder("bert"), keyring=Keyring([key])) as gateway:
        for path in (EMBEDDINGS, *RERANK_PATHS):
            await gateway.refusal(path, 401, input="a")
        gateway.http.headers["Authorization"] = "Bearer secret"
        await gateway.refusal(EMBEDDINGS, 403, input="a", service_tier="priority")
        await gateway.embed(["a " * 100] * 2)
        assert (await gateway.refusal(EMBEDDINGS, 429, input="a"))["code"] == "rate_limit_exceeded"


@pytest.mark.parametrize("kind", ["qwen3", "bert-score"])
async def test_verify_passes_a_saved_reply_and_no_edited_one(folder, tmp_path, capsys, kind):
    def verdict(request, response, **flags):
        (file := tmp_path / "saved.json").write_text(json.dumps({"request": request, "response": response}))
        return verify(VerifySettings(file=file, **flags)), capsys.readouterr().out

    embeds = kind == "qwen3"
    request = {"input": TEXTS, "dimensions": 9} if embeds else {"query": "a sea", "documents": TEXTS}
    async with serve_pooling(folder(kind)) as gateway:
        reply = await gateway.post(EMBEDDINGS if embeds else RERANK, **request)
        packed = await gateway.post(EMBEDDINGS, **request, encoding_format="base64") if embeds else reply
    for each in (reply, packed):
        status, said = verdict(request, each)
        assert status == 0 and "4 of 4 results match" in said
    assert verdict(request, reply, quant="int8")[0] == 1
    assert verdict(request, reply, model=str(folder("bert")))[0] == 2
    assert verdict(request, reply | {"system_fingerprint": None})[0] == 2
    holder, name = (reply["data"][2]["embedding"], 8) if embeds else (reply["results"][2], "relevance_score")
    holder[name] = float(np.nextafter(np.float32(holder[name]), np.float32(2)))
    status, said = verdict(request, reply)
    assert status == 1 and ("data[2].embedding[8]" if embeds else "results[2].relevance_score") in said
