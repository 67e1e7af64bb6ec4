"""A model in a store laid out as Ollama's, through a real server and the commands beside it."""

import json

from tests.support.commands import command
from tests.support.gguf.tiny import tiny_gguf
from tests.support.servers import serve
from tests.support.stores import ollama_model, state_of, use_stores

SYSTEM, HELLO = {"role": "system", "content": "Talk as a pirate."}, {"role": "user", "content": "Hello"}
PARAMS = {"temperature": 0.7, "top_k": 3, "seed": 11, "num_predict": 9}


def test_an_ollama_model_is_listed_answers_with_its_layers_and_is_not_changed(
    tmp_path, monkeypatch, empty_cache
):
    use_stores(monkeypatch, tmp_path)
    store, weights = tmp_path / "ollama", tiny_gguf(tmp_path / "tiny.gguf", types="Q8_0")
    ollama_model(store, "plain:1b", weights)
    ollama_model(store, "pirate", weights, system=SYSTEM["content"], params=PARAMS)
    ollama_model(store, "cloud")
    before = state_of(store)

    with serve("plain:1b", "--on-demand", "--bus", "memory", "--threads", 1) as server:

        def chat(model, *messages, **fields):
            request = {"model": model, "messages": messages, "receipt": True, **fields}
            status, response = server.request("/v1/chat/completions", request)
            assert status == 200, response
            (tmp_path / "reply.json").write_text(json.dumps({"request": request, "response": response}))
            return response["receipt"]["choices"], response["usage"]["prompt_tokens"]

        listed = [each["id"] for each in server.request("/v1/models")[1]["data"]]
        assert sorted(listed) == ["pirate:latest", "plain:1b"]
        spelt_out = {"temperature": 0.7, "top_k": 3, "seed": 11, "max_tokens": 9}
        expected = chat("plain:1b", SYSTEM, HELLO, **spelt_out)
        assert (
            chat("plain:1b", HELLO, **spelt_out) != expected != chat("plain:1b", SYSTEM, HELLO, max_tokens=9)
        )
        assert chat("pirate", HELLO) == expected
        assert command("verify", tmp_path / "reply.json")[0] == 0

        running = {
            each["name"]: each for each in json.loads(command("ps", server.url, "--output", "json")[1])
        }
        assert (running["plain:1b"]["expires_at"], running["pirate:latest"]["bytes"] > 0) == (None, True)
        assert "minutes from now" in command("ps", server.url)[1]
        for name in running:
            assert "A server is running" in command("rm", name)[1]

    rows = {each["name"]: each for each in json.loads(command("list", "--output", "json")[1])}
    assert rows["pirate:latest"]["last_use"]
    assert rows["pirate:latest"]["packed_bytes"] == rows["plain:1b"]["packed_bytes"] > 0
    assert "shared with plain:1b" in command("rm", "pirate")[1]
    assert state_of(store) == before
