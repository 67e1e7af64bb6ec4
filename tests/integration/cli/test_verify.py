"""Receipts from a real server with a tiny model, and what `baton verify` makes of them and of forgeries."""

import asyncio
import copy
import json
from functools import partial

import aiohttp
import anthropic
import pytest

from baton.gateway.grammar import pool
from baton.model.checkpoint.reader import open_checkpoint
from baton.protocol.receipt import digest_logprobs
from tests.support.gateway.rig import RESUMABLE, parse
from tests.support.grammars import run_here
from tests.support.receipts import dated_checkpoint, receipt_in, verdict
from tests.support.servers import serve

CHAT, TEXT, MESSAGES, RESPONSES = "/v1/chat/completions", "/v1/completions", "/v1/messages", "/v1/responses"
HELLO = [{"role": "user", "content": "Hello"}]
SCHEMA = {"type": "object", "properties": {"city": {"enum": ["Paris", "Rome"]}}, "required": ["city"]}
SCHEMA |= {"additionalProperties": False}
ONE_CALL = {"tool_choice": "required", "parallel_tool_calls": False}
SEARCH = {"type": "tool_search", "execution": "client", "parameters": SCHEMA}
ADDED = {"type": "additional_tools", "role": "developer", "tools": [SEARCH]}
PLAIN = {"prompt": "one two", "max_tokens": 64, "ignore_eos": True, "temperature": 1}
CASES = {
    "chat": (CHAT, {"messages": HELLO, "max_tokens": 24, "n": 3, "stop": ["e"], "presence_penalty": 1}),
    "chat reasoning": (CHAT, {"messages": HELLO, "max_tokens": 12, "reasoning_effort": "low"}),
    "chat logprobs": (CHAT, {"messages": HELLO, "max_tokens": 12, "logprobs": True, "top_logprobs": 2}),
    "chat call": (
        CHAT,
        {"messages": HELLO, "tools": [{"type": "function", "function": {"name": "go", "parameters": SCHEMA}}]}
        | ONE_CALL,
    ),
    "prompts": (TEXT, {"prompt": ["one", [5, 6]], "n": 2, "echo": True, "logprobs": 1, "top_p": 0.9}),
    "scoring": (TEXT, {"prompt": "one two", "echo": True, "logprobs": 0, "max_tokens": 0}),
    "grammar": (TEXT, {"prompt": "one", "guided_regex": "[a-z]{9}", "ignore_eos": True}),
    "sparse": (TEXT, {"prompt": [3 + 7 * i % 250 for i in range(300)], "n": 2, "max_tokens": 24}),
    "messages": (MESSAGES, {"messages": HELLO, "max_tokens": 24, "stop_sequences": ["ta"]}),
    "messages thinking": (MESSAGES, {"messages": HELLO, "max_tokens": 12, "thinking": {"type": "enabled"}}),
    "messages call": (
        MESSAGES,
        {"messages": HELLO, "max_tokens": 200, "tools": [{"name": "go", "input_schema": SCHEMA}]}
        | {"tool_choice": {"type": "any", "disable_parallel_tool_use": True}},
    ),
    "responses": (RESPONSES, {"input": "Hello", "max_output_tokens": 24}),
    "responses reasoning": (
        RESPONSES,
        {"input": "Hi", "max_output_tokens": 12, "reasoning": {"effort": "low"}},
    ),
    "responses call": (
        RESPONSES,
        {"input": "Hello", "tools": [{"type": "function", "name": "go", "parameters": SCHEMA}]} | ONE_CALL,
    ),
    "responses added tool": (RESPONSES, {"input": [ADDED, *HELLO]} | ONE_CALL),
}


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    folder = dated_checkpoint(tmp_path_factory.mktemp("model"))
    with serve(folder, "--bus", "memory", "--sparse-attention", "128", "--threads", "1") as server:
        yield server


@pytest.fixture
def check(server, tmp_path, capsys):
    return partial(verdict, tmp_path / "reply.json", capsys)


def ask(server, path, body, **unseen):
    """The server acts on `unseen`, and the saved request does not show it."""
    request = {"model": server.model, "seed": 5, "receipt": True} | body
    if not request.get("stream"):
        status, response = server.request(path, request | unseen)
        assert status == 200, response
        return {"request": request, "response": response}
    text = server.client.post(path.removeprefix("/v1"), body=request, cast_to=str)
    lines = [line[6:] for line in text.split("\n") if line.startswith("data: {")]
    return {"request": request, "response": list(map(json.loads, lines))}


def spoken(value):
    """Each place in a response that holds something that the model said."""
    for key, inner in value.items() if isinstance(value, dict) else enumerate(value):
        if key in ("receipt", "logprobs", "tools"):
            continue
        if isinstance(inner, dict | list):
            yield from spoken(inner)
        elif inner and key in ("text", "content", "reasoning", "thinking", "arguments", "delta", "city"):
            yield value, key


@pytest.fixture(scope="module", autouse=True)
def one_probe_a_grammar():
    """Each check would start a process to compile its grammar."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(pool, "_run", run_here)
        yield


@pytest.mark.parametrize("stream", [False, True])
@pytest.mark.parametrize("name", CASES)
def test_an_honest_reply_passes_and_an_edited_one_does_not(server, check, name, stream):
    path, body = CASES[name]
    saved = ask(server, path, body | {"stream": stream})
    status, said = check(saved)
    assert status == 0, said
    if "call" in name:
        assert receipt_in(saved)["sampling"]["grammar_sha256"]
        saved["response"] = json.loads(json.dumps(saved["response"]).replace('"go"', '"rm"'))
    else:
        holder, key = next(spoken(saved["response"]))
        holder[key] += " not"
    status, said = check(saved)
    assert (status, said[:18]) == (1, "Mismatch. response"), said


def test_an_int8_cache_is_declared_counted_and_recomputed(server, check, tmp_path):
    flags = "--bus", "memory", "--threads", "1", "--kv-quant", "int8"
    # 40 pages of 16 tokens: in 4 layers, 2 heads have a key and a value of 16 bytes and a scale.
    with serve(dated_checkpoint(tmp_path / "model"), *flags, "--kv-memory", str(40 * 16 * 16 * 20)) as own:
        saved = ask(own, TEXT, PLAIN)
        (listed,), (pipeline,) = own.client.models.list(), own.request("/v1/mesh")[1]["pipelines"]
    assert (listed.kv_quant, pipeline["kv_quant"], pipeline["pages"]) == ("int8", "int8", 40)
    assert saved["response"]["system_fingerprint"].startswith("baton-native-none-kv8-a1-")
    status, said = check(saved)
    assert status == 0 and "over an int8 KV cache" in said, said
    assert check(saved, kv_quant="none")[0] == 1
    del receipt_in(saved)["kv_quant"]
    saved["response"]["system_fingerprint"] = saved["response"]["system_fingerprint"].replace("-kv8", "")
    assert check(saved)[0] == 1
    assert "kv_quant" not in receipt_in(ask(server, TEXT, PLAIN))


@pytest.mark.parametrize("name", ["responses", "messages"])
def test_every_place_in_a_stream_that_repeats_the_text_is_checked(server, check, name):
    path, body = CASES[name]
    saved = ask(server, path, body | {"stream": True})
    places = list(spoken(saved["response"]))
    for holder, key in (places[0], *places[-5:]):
        holder[key] += "!"
        assert check(saved)[0] == 1, holder
        holder[key] = holder[key][:-1]


def test_a_stream_may_be_saved_as_its_raw_text(server, check):
    request = PLAIN | {"model": server.model, "stream": True, "receipt": True}
    text = server.client.post("/completions", body=request, cast_to=str)
    assert check({"request": request, "response": text.replace("\n", "\r\n")})[0] == 0
    assert check({"request": request, "response": text[: len(text) // 2]})[0] == 2


def test_text_moved_to_where_a_client_would_miss_it_is_caught(server, check):
    body = {"messages": HELLO, "max_tokens": 12, "ignore_eos": True}
    whole, message = ask(server, CHAT, body), ask(server, MESSAGES, body)
    [choice] = whole["response"]["choices"]
    text = choice["message"]["content"]
    choice["message"]["content"], rest = text[:2], {"content": text[2:]}
    for choices in ([choice | {"delta": rest}], [choice, {"index": 0, "message": rest}]):
        assert check(whole | {"response": whole["response"] | {"choices": choices}})[0] == 1
    [block] = message["response"]["content"]
    message["response"]["content"] = [
        block | {"text": part} for part in (block["text"][:2], block["text"][2:])
    ]
    assert check(message)[0] == 1
    streamed = ask(server, CHAT, body | {"stream": True})
    *opening, last_text, finish, receipt = streamed["response"]
    streamed["response"] = [*opening, finish, last_text, receipt]
    assert check(streamed)[0] == 1


def test_a_receipt_changes_nothing_else_and_digests_the_logprobs(server):
    with_receipt, without = (ask(server, TEXT, PLAIN | {"receipt": on})["response"] for on in (True, False))
    assert with_receipt["choices"] == without["choices"]
    assert with_receipt.keys() - without.keys() == {"receipt"}
    assert with_receipt["choices"][0]["logprobs"] is None
    scores = ask(server, TEXT, PLAIN | {"logprobs": 3, "receipt": False})["response"]["choices"][0][
        "logprobs"
    ]
    assert with_receipt["receipt"]["choices"][0]["logprobs_sha256"] == digest_logprobs(
        scores["token_logprobs"]
    )


def test_batch_tier_speculation_and_kernel_set_raise_no_alarm(server, check):
    plain = ask(server, TEXT, PLAIN)
    prediction = {"type": "content", "content": plain["response"]["choices"][0]["text"]}
    for more in (
        {"n": 8},
        {"service_tier": "priority"},
        {"service_tier": "flex"},
        {"prediction": prediction},
    ):
        saved = ask(server, TEXT, PLAIN | more)
        assert receipt_in(saved)["choices"][0] == receipt_in(plain)["choices"][0]
        assert check(saved)[0] == 0
    assert check(plain, isa="scalar")[0] == 0


async def test_a_resumed_stream_and_the_live_socket_end_in_the_receipt(server, check):
    request = {"model": server.model, "messages": HELLO, "max_tokens": 24, "n": 2, "receipt": True}
    async with aiohttp.ClientSession(server.url) as http:
        events = parse(
            await (await http.post(CHAT, json=request | {"stream": True}, headers=RESUMABLE)).text()
        )
        again = f"/v1/streams/{events[0][1]['id']}"
        rest = parse(await (await http.get(again, headers={"Last-Event-ID": events[3][0]})).text())
        assert parse(await (await http.get(again, headers={"Last-Event-ID": events[-1][0]})).text()) == []
        async with http.ws_connect("/v1/chat/live") as socket:
            await socket.send_json({"type": "submit", "request": request})
            live = [await socket.receive_json()]
            while "type" not in live[-1]:
                live.append(await socket.receive_json())
    assert rest[-1][1]["receipt"] == events[-1][1]["receipt"]
    for response in ([chunk for _, chunk in events[:4] + rest], live):
        status, said = await asyncio.to_thread(check, {"request": request, "response": response})
        assert status == 0, said


def test_the_sdks_stream_helpers_take_a_receipt(server, check):
    extra = {"model": server.model, "extra_body": {"receipt": True, "seed": 5, "stop": ["e"]}}
    usage = {"stream_options": {"include_usage": True}}
    with server.client.chat.completions.stream(messages=HELLO, **usage, **extra) as stream:
        chunks = [event.chunk.to_dict() for event in stream if event.type == "chunk"]
        assert stream.get_final_completion().usage.completion_tokens == len(
            chunks[-1]["receipt"]["choices"][0]["tokens"]
        )
    with server.client.responses.stream(input="Hello", **extra) as stream:
        saved = {
            "request": {"input": "Hello", "stop": ["e"]},
            "response": stream.get_final_response().to_dict(),
        }
    assert check(saved)[0] == 0
    assert server.client.responses.retrieve(saved["response"]["id"]).receipt == receipt_in(saved)
    extra["extra_body"] = {"receipt": True, "seed": 5, "ignore_eos": True}
    client = anthropic.Anthropic(base_url=server.url, api_key="none")
    with client.messages.stream(messages=HELLO, max_tokens=8, **extra) as stream:
        assert stream.get_final_message().usage.output_tokens == 8
    events = [
        each.to_dict() for each in client.messages.create(messages=HELLO, max_tokens=8, stream=True, **extra)
    ]
    request = {"messages": HELLO, "max_tokens": 8, "ignore_eos": True}
    assert check({"request": request, "response": events})[0] == 0


def disguise(forged, honest):
    """Gives a forgery every label of the honest reply."""
    reply, real = forged["response"], copy.deepcopy(honest["response"])
    for choice in reply["receipt"]["choices"]:
        choice |= {key: real["receipt"]["choices"][0][key] for key in ("max_tokens", "prompt_sha256")}
    reply["receipt"] = real["receipt"] | {"choices": reply["receipt"]["choices"]}
    reply |= {key: real[key] for key in ("system_fingerprint", "seed")}
    return {"request": honest["request"], "response": reply}


def test_a_server_that_changes_the_request_is_caught_whatever_its_receipt_says(server, check):
    honest = ask(server, TEXT, PLAIN)
    ban = {str(receipt_in(honest)["choices"][0]["tokens"][40]): -100}
    for unseen, told, hidden in (
        ({"temperature": 1.5}, "sampling.temperature is 1.5, and should be 1.0", "and the model gives"),
        ({"logit_bias": ban}, "logit_bias has 1 items", "and the model gives"),
        ({"seed": 6}, "receipt.seed is 6", "and the model gives"),
        ({"prompt": "one too"}, "prompt_sha256", "and the model gives"),
        ({"max_tokens": 30}, "max_tokens is 30", "cut short: the model goes on after 30 tokens"),
        ({"max_tokens": 70}, "max_tokens is 70", "tokens has 70 items"),
    ):
        forged = ask(server, TEXT, PLAIN, **unseen)
        for saved, words in ((copy.deepcopy(forged), told), (disguise(forged, honest), hidden)):
            status, said = check(saved)
            assert status == 1 and words in said, said


def test_other_weights_are_caught_under_an_honest_label(server, check, tmp_path):
    honest = ask(server, TEXT, PLAIN)
    with serve(server.model, "--bus", "memory", "--quant", "int8", "--max-context", "40") as cheap:
        short = ask(cheap, TEXT, PLAIN | {"max_tokens": 8, "temperature": 0})
        cut = ask(cheap, TEXT, PLAIN)
    assert check(short)[0] == 0
    assert check(short, quant="none") == (1, "Mismatch. receipt.precision is 'int8', and should be 'none'.\n")
    status, said = check(disguise(short, ask(server, TEXT, PLAIN | {"max_tokens": 8, "temperature": 0})))
    assert status == 1 and "other weights or arithmetic" in said, said

    status, said = check(cut)
    assert status == 2 and "--max-context 40" in said
    assert [check(cut, max_context=limit)[0] for limit in (40, 1024)] == [0, 1]

    other = str(dated_checkpoint(tmp_path / "other", seed=1))
    status, said = check(honest, model=other)
    assert status == 2 and "another model" in said
    own, wanted = receipt_in(honest)["checkpoint"], open_checkpoint(other).fingerprint[:12]
    status, said = check(json.dumps(honest).replace(own, wanted).encode(), model=other)
    assert status == 1 and "and the model gives" in said
