"""Ollama's Python and JavaScript clients and LangChain's classes for it, against real models."""

import json
import subprocess
from typing import Literal

import numpy as np
import ollama
import pytest
from langchain_core.messages import AIMessage, HumanMessage, ToolMessage
from langchain_core.vectorstores import InMemoryVectorStore
from langchain_ollama import ChatOllama, OllamaEmbeddings, OllamaLLM
from pydantic import BaseModel

from tests.support.programs import missing, program
from tests.support.servers import ROOT, SMOL, environment, serve

MINILM = "sentence-transformers/all-MiniLM-L6-v2"
JAVASCRIPT = ROOT / "ops/clients/javascript"
KEY = "the-key"
HEADERS = {"Authorization": f"Bearer {KEY}"}
GREEDY = {"temperature": 0, "num_predict": 32}
QUESTION = "What is the capital of France?"
ASK = {"model": SMOL, "messages": [{"role": "user", "content": QUESTION}], "options": GREEDY}
TEXTS = ["Paris is the capital of France.", "Bread is made of flour.", "A cat sleeps all day."]
SHOWN = {"Oslo": "Rain", "Rome": "Sun"}  # so small a model calls a tool only once it has seen some calls


class Capital(BaseModel):
    city: Literal["Rome", "Paris", "Oslo"]


def get_weather(city: str) -> str:
    """Get a city's weather

    Args:
        city: The city
    """
    return {"Paris": "Snow"}[city]


@pytest.fixture(scope="module")
def server():
    with serve(SMOL, MINILM, "--bus", "memory", "--draft", "off", api_key=KEY) as server:
        yield server


@pytest.fixture(scope="module")
def client(server):
    with ollama.Client(server.url, headers=HEADERS) as client:
        yield client


@pytest.fixture(scope="module")
def answer(server):
    """To `QUESTION`, on OpenAI's route."""
    reply = server.client.chat.completions.create(
        model=SMOL, messages=ASK["messages"], temperature=0, max_tokens=32, logprobs=True
    )
    assert "Paris" in reply.choices[0].message.content
    return reply.choices[0]


@pytest.fixture(scope="module")
def vectors(server):
    """Of `QUESTION` and `TEXTS`, on OpenAI's route."""
    reply = server.client.embeddings.create(model=MINILM, input=[QUESTION, *TEXTS])
    return np.float32([each.embedding for each in reply.data])


def chain(kind, server, model=SMOL, **settings):
    return kind(
        model=model,
        base_url=server.url,
        client_kwargs={"headers": HEADERS},
        validate_model_on_init=True,
        **settings,
    )


def test_python_chats_with_the_same_bits_as_on_openais_route(client, answer):
    whole, parts = client.chat(**ASK, logprobs=True), list(client.chat(**ASK, stream=True))
    assert whole.message.content == "".join(part.message.content for part in parts) == answer.message.content
    assert [each.logprob for each in whole.logprobs] == [each.logprob for each in answer.logprobs.content]
    assert len(parts) > 2
    for last in (whole, parts[-1]):
        assert (last.done, last.done_reason, last.eval_count) == (True, "stop", len(whole.logprobs))
        assert 0 < last.prompt_eval_duration + last.eval_duration <= last.total_duration


async def test_pythons_async_client_streams(server, answer):
    async with ollama.AsyncClient(server.url, headers=HEADERS) as client:
        parts = await client.generate(SMOL, QUESTION, options=GREEDY, stream=True)
        assert "".join([part.response async for part in parts]) == answer.message.content


def test_python_generates_raw_and_from_a_context(client):
    assert (
        client.generate(SMOL, "1, 2, 3, 4,", raw=True, options=GREEDY | {"stop": [", 7"]}).response == " 5, 6"
    )
    told = client.generate(SMOL, "My cat is called Pickle.", options=GREEDY)
    question = {"model": SMOL, "prompt": "What is my cat called?", "options": GREEDY}
    assert "Pickle" in client.generate(**question, context=told.context).response
    assert "Pickle" not in client.generate(**question).response


def test_python_gets_json_and_a_schemas_json(client):
    reply = client.chat(**ASK, format=Capital.model_json_schema())
    assert Capital.model_validate_json(reply.message.content).city == "Paris"
    reply = client.generate(SMOL, 'Write this as JSON: {"a": 1}', format="json", options=GREEDY)
    assert json.loads(reply.response) == {"a": 1}


def test_python_calls_a_tool_and_reads_its_result(client):
    messages = []
    for city, sky in SHOWN.items():
        call = {"function": {"name": "get_weather", "arguments": {"city": city}}}
        messages += [
            {"role": "user", "content": f"What is the weather in {city}?"},
            {"role": "assistant", "tool_calls": [call]},
            {"role": "tool", "tool_name": "get_weather", "content": sky},
            {"role": "assistant", "content": f"{sky} in {city}."},
        ]
    messages.append({"role": "user", "content": "What is the weather in Paris?"})
    ask = {"model": SMOL, "tools": [get_weather], "options": GREEDY | {"num_predict": 64}}
    reply = client.chat(messages=messages, **ask).message
    [call] = reply.tool_calls
    assert (call.function.name, call.function.arguments) == ("get_weather", {"city": "Paris"})
    parts = client.chat(messages=messages, **ask, stream=True)
    assert [each for part in parts for each in part.message.tool_calls or ()] == [call]
    result = {"role": "tool", "tool_name": "get_weather", "content": get_weather(**call.function.arguments)}
    assert "snow" in client.chat(messages=[*messages, reply, result], **ask).message.content.lower()


def test_python_embeds_with_the_same_bits_as_on_openais_route(client, vectors):
    reply = client.embed(MINILM, [QUESTION, *TEXTS])
    assert np.array_equal(np.float32(reply.embeddings), vectors)
    assert reply.prompt_eval_count > 4 * 5
    [short] = client.embed(MINILM, QUESTION, dimensions=8).embeddings
    assert short == pytest.approx(vectors[0, :8] / np.linalg.norm(vectors[0, :8]), abs=1e-6)
    plain = np.float32(client.embeddings(MINILM, QUESTION).embedding)
    assert np.linalg.norm(plain) > 2
    assert plain / np.linalg.norm(plain) == pytest.approx(vectors[0], abs=1e-6)
    assert (client.embed(MINILM, "").embeddings, client.embeddings(MINILM, "").embedding) == ([], [])


def test_only_embed_cuts_a_long_text_and_only_unless_it_is_told_not_to(client):
    long = "word " * 300
    for limit, tokens in ((None, 256), (8192, 256), (16, 16)):
        assert client.embed(MINILM, long, options={"num_ctx": limit}).prompt_eval_count == tokens
    for call in (lambda: client.embed(MINILM, long, truncate=False), lambda: client.embeddings(MINILM, long)):
        with pytest.raises(ollama.ResponseError, match=r"256.*status code: 400"):
            call()


def test_python_lists_and_shows_the_models(client):
    listed, running = client.list().models, client.ps().models
    assert [each.model for each in listed] == [each.model for each in running] == [SMOL, MINILM]
    assert [each.details.family for each in listed] == ["llama", "bert"]
    assert [each.digest for each in listed] == [each.digest for each in running]
    assert listed[0].size > 2 * 134e6
    assert running[0].context_length == 8192
    chat, encoder = client.show(SMOL), client.show(f"{MINILM}:latest")
    assert (chat.capabilities, encoder.capabilities) == (["completion", "tools"], ["embedding"])
    assert (chat.details.parameter_size, chat.modelinfo["llama.context_length"]) == ("134.51M", 8192)
    assert "<|im_start|>" in chat.template
    assert encoder.modelinfo["bert.embedding_length"] == 384


def test_python_raises_with_the_status_and_the_reason(client, server):
    for status, words, call in (
        (404, "not found", lambda: next(client.chat(**ASK | {"model": "nope"}, stream=True))),
        (404, "not found", lambda: client.show("nope")),
        (400, "embed", lambda: client.chat(**ASK | {"model": MINILM})),
        (400, "embed", lambda: client.embed(SMOL, "a")),
        (403, "--allow-pull", lambda: client.pull("owner/model")),
        (403, "--allow-pull", lambda: client.delete(SMOL)),
        (404, "does not make", lambda: client.create("new", from_=SMOL)),
        (401, "API key", ollama.Client(server.url).list),
    ):
        with pytest.raises(ollama.ResponseError, match=words) as caught:
            call()
        assert caught.value.status_code == status


def test_the_javascript_client_gets_the_same(server, answer, vectors):
    if not (JAVASCRIPT / "node_modules/ollama").is_dir():
        missing(f"Ollama's JavaScript client is not installed: run `npm ci` in {JAVASCRIPT}")
    argv = [program("node"), JAVASCRIPT / "ollama_client.mjs", server.url, SMOL, MINILM]
    ran = subprocess.run(argv, env=environment({"BATON_API_KEY": KEY}), capture_output=True, timeout=100)
    assert (ran.returncode, ran.stderr) == (0, b"")
    got = json.loads(ran.stdout)
    streamed = "".join(part["message"]["content"] for part in got["stream"])
    assert (
        got["chat"]["message"]["content"] == streamed == got["generate"]["response"] == answer.message.content
    )
    assert json.loads(got["typed"]["message"]["content"]) == {"city": "Paris"}
    [call] = got["call"]["message"]["tool_calls"]
    assert (call["function"]["name"], call["function"]["arguments"]) == ("get_weather", {"city": "Paris"})
    assert np.array_equal(np.float32(got["embed"]["embeddings"][0]), vectors[0])
    assert len(got["embeddings"]["embedding"]) == 384
    for listing in (got["list"], got["ps"]):
        assert [each["name"] for each in listing["models"]] == [SMOL, MINILM]
    assert got["show"]["details"]["family"] == "llama"
    assert all(part.isdigit() for part in got["version"]["version"].split("."))
    assert (got["missing"]["status"], "not found" in got["missing"]["error"]) == (404, True)


def test_langchain_chats_and_completes(server, answer):
    chat, llm = chain(ChatOllama, server, **GREEDY), chain(OllamaLLM, server, **GREEDY)
    reply = chat.invoke(QUESTION)
    assert reply.content == "".join(part.content for part in chat.stream(QUESTION)) == answer.message.content
    assert reply.usage_metadata["output_tokens"] == len(answer.logprobs.content)
    assert llm.invoke(QUESTION) == answer.message.content
    assert llm.invoke(QUESTION, stop=["Paris"]) == answer.message.content.partition("Paris")[0]
    assert chat.with_structured_output(Capital).invoke(QUESTION) == Capital(city="Paris")


def test_langchain_calls_a_tool_and_reads_its_result(server):
    chat = chain(ChatOllama, server, temperature=0, num_predict=64).bind_tools([get_weather])
    messages = []
    for city, sky in SHOWN.items():
        messages += [
            HumanMessage(f"What is the weather in {city}?"),
            AIMessage("", tool_calls=[{"name": "get_weather", "args": {"city": city}, "id": city}]),
            ToolMessage(sky, tool_call_id=city),
            AIMessage(f"{sky} in {city}."),
        ]
    messages.append(HumanMessage("What is the weather in Paris?"))
    reply = chat.invoke(messages)
    [call] = reply.tool_calls
    assert (call["name"], call["args"]) == ("get_weather", {"city": "Paris"})
    result = ToolMessage(get_weather(**call["args"]), tool_call_id=call["id"])
    assert "snow" in chat.invoke([*messages, reply, result]).content.lower()


def test_langchain_finds_a_document_by_its_embedding(server, vectors):
    embeddings = chain(OllamaEmbeddings, server, MINILM)
    assert np.array_equal(np.float32(embeddings.embed_documents(TEXTS)), vectors[1:])
    store = InMemoryVectorStore.from_texts(TEXTS, embeddings)
    for query, text in ((QUESTION, TEXTS[0]), ("How do I bake a loaf?", TEXTS[1]), ("kitten", TEXTS[2])):
        assert store.similarity_search(query, 1)[0].page_content == text
