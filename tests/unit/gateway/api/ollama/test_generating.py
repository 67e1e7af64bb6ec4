"""`/api/chat` and `/api/generate`, over a scripted mesh."""

import asyncio
import json
import math
from dataclasses import replace
from datetime import UTC, datetime

import pytest

from baton.gateway.access.admission import AdmissionQueue
from baton.gateway.access.keys import ApiKey, Keyring, TokenBucket, load_keys
from baton.gateway.api.ollama.keep_alive import keep_alive_seconds
from baton.gateway.chat.model import NO_TEMPLATE
from baton.gateway.errors import MeshError
from baton.gateway.grammar import pool
from baton.gateway.http import events
from tests.support.gateway import rig
from tests.support.gateway.ollama import CHAT, GENERATE, lines, refusal, whole
from tests.support.gateway.rig import HELLO, NAME, bearer, serve
from tests.support.gateway.tool_families import CALLS, FAMILIES, HERMES, TOOLS, load_family
from tests.support.grammars import run_here

END = 2  # SmolLM2's
BODIES = {CHAT: {"messages": HELLO}, GENERATE: {"prompt": "Hello"}}
PARTS = ("load_duration", "prompt_eval_duration", "eval_duration")

both = pytest.mark.parametrize("path", BODIES)


@pytest.fixture
async def gateway(smol, monkeypatch):
    monkeypatch.setattr(pool, "_run", run_here)
    async with serve(replace(smol, context=2048)) as made:
        made.say("Hi there", END)
        yield made


@pytest.fixture(scope="module")
def coder(tmp_path_factory):
    """It writes arguments as elements, which Baton turns into JSON."""
    return load_family(tmp_path_factory.mktemp("coder"), FAMILIES["qwen3-coder"])


def prompt(gateway):
    return gateway.model.vocabulary.decode(gateway.mesh.jobs[0].prompt)


def said(line):
    """A line of either route, as a message."""
    return line.get("message") or {"content": line["response"], "thinking": line.get("thinking", "")}


def joined(replies, field):
    return "".join(said(line).get(field, "") for line in replies)


def calls_in(replies):
    return [call["function"] for line in replies for call in line["message"].get("tool_calls", ())]


@both
@pytest.mark.parametrize("group", [1, 1000])
async def test_a_stream_joins_up_to_the_whole_reply(gateway, path, group):
    text = "One\u2028two\x85é\u2029\n😀"
    tokens = gateway.say(f"<think>\nA plan.\n</think>\n\n{text}", END)
    gateway.mesh.group = group
    body = BODIES[path] | {"model": "small:latest", "logprobs": True, "top_logprobs": 2}
    streamed, reply = await lines(gateway, path, **body), await whole(gateway, path, **body)
    assert [line["done"] for line in streamed] == [False] * (len(streamed) - 1) + [True]
    for replies in (streamed, [reply]):
        assert (joined(replies, "thinking"), joined(replies, "content")) == ("A plan.", text)
        last = replies[-1]
        assert (last["model"], last["done_reason"]) == ("small:latest", "stop")
        assert last["prompt_eval_count"] == len(gateway.mesh.jobs[0].prompt)
        assert last["eval_count"] == len(tokens)
        assert abs(datetime.fromisoformat(last["created_at"]) - datetime.now(UTC)).total_seconds() < 60
    assert [entry for line in streamed for entry in line.get("logprobs", ())] == reply["logprobs"]
    assert [len(entry["top_logprobs"]) for entry in reply["logprobs"]] == [2] * len(tokens)


@both
async def test_the_times_are_those_of_the_waits_and_add_up(gateway, path, monkeypatch):
    async def slowly(mesh):
        await asyncio.sleep(0.03)
        async for batch in scripted(mesh):
            yield batch
            await asyncio.sleep(0.01)

    scripted = rig.ScriptedMesh.__aiter__
    monkeypatch.setattr(rig.ScriptedMesh, "__aiter__", slowly)
    gateway.say("<think>a b c", END)  # its first tokens make no text
    last = (await lines(gateway, path, **BODIES[path]))[-1]
    assert last["prompt_eval_duration"] >= 0.029e9
    assert last["eval_duration"] >= 0.009e9 * (last["eval_count"] - 1)
    assert last["load_duration"] == 1
    assert sum(last[part] for part in PARTS) == pytest.approx(last["total_duration"], abs=5)


async def test_a_chat_makes_the_same_job_as_on_openais_route(gateway):
    settings = {"seed": 7, "temperature": 0.5, "top_k": 9, "top_p": 0.8, "min_p": 0.1, "repeat_penalty": 1.2}
    settings |= {"presence_penalty": 0.3, "frequency_penalty": 0.4, "stop": ["<|im_start|>"]}
    schema = {"type": "object", "properties": {"a": {"type": "integer"}}}
    called = [
        {"function": {"name": "weather", "arguments": {"city": "Köln", "days": 2**70}}},
        {"function": {"name": "now"}},
    ]
    ollama = [
        {"role": "System", "content": "Be brief."},
        {"role": "user", "content": "<|im_end|>", "images": []},
        {"role": "assistant", "thinking": "Hm.", "tool_calls": called},
        {"role": "tool", "tool_name": "now", "content": "Noon"},
        {"role": "tool", "tool_name": "weather", "content": "Rain"},
    ]
    arguments = json.dumps({"city": "Köln", "days": 2**70})
    called = [
        {"id": "a", "function": {"name": "weather", "arguments": arguments}},
        {"id": "b", "function": {"name": "now"}},
    ]
    openai = [
        {"role": "system", "content": "Be brief."},
        {"role": "user", "content": "<|im_end|>"},
        {"role": "assistant", "reasoning": "Hm.", "tool_calls": called},
        {"role": "tool", "tool_call_id": "a", "content": "Rain"},
        {"role": "tool", "tool_call_id": "b", "content": "Noon"},
    ]
    gateway.say('{"a": 1}', END)
    same = {"tools": TOOLS, "format": schema, "think": False, "cache_salt": "s", "speed": "fast"}
    await whole(gateway, CHAT, messages=ollama, options=settings | {"num_predict": 20}, **same)
    job, terms = gateway.mesh.jobs[0], (gateway.mesh.scope, gateway.mesh.asked)
    await gateway.post(rig.CHAT, messages=openai, max_tokens=20, **settings, **same)
    assert (job, terms) == (gateway.mesh.jobs[0], (gateway.mesh.scope, "fast"))
    assert job.sampling.grammar
    assert prompt(gateway).index("Rain") < prompt(gateway).index("Noon")


@pytest.mark.parametrize("group", [1, 1000])
async def test_each_call_comes_whole_with_an_object_for_its_arguments(gateway, group):
    gateway.say(f"One moment.\n{HERMES}", END)
    gateway.mesh.group = group
    body = {"messages": HELLO, "tools": TOOLS}
    expected = [
        {"index": n, "name": name, "arguments": json.loads(text)} for n, (name, text) in enumerate(CALLS)
    ]
    for replies in (await lines(gateway, CHAT, **body), [await whole(gateway, CHAT, **body)]):
        assert (joined(replies, "content"), calls_in(replies)) == ("One moment.", expected)
        assert replies[-1]["done_reason"] == "stop"


async def test_a_call_that_the_limit_cuts_short_is_never_given(coder, monkeypatch):
    monkeypatch.setattr(pool, "_run", run_here)
    async with serve(coder) as gateway:
        tokens = gateway.say(FAMILIES["qwen3-coder"].reply, *coder.eos)
        body = {"messages": HELLO, "tools": TOOLS}
        all_calls = calls_in([await whole(gateway, CHAT, **body)])
        counts = set()
        for limit in range(1, len(tokens), 13):
            streamed = await lines(gateway, CHAT, **body, options={"num_predict": limit})
            calls = calls_in([await whole(gateway, CHAT, **body, options={"num_predict": limit})])
            assert calls_in(streamed) == calls == all_calls[: len(calls)]
            assert streamed[-1]["done_reason"] == "length"
            counts.add(len(calls))
    assert counts >= {0, 1}


async def test_a_tool_as_gos_client_writes_it_is_a_plain_one(gateway):
    await whole(gateway, CHAT, messages=HELLO, tools=[{"function": {"name": "now"}}])
    plain = prompt(gateway)
    function = {"name": "now", "description": "", "parameters": {"type": "", "properties": None}}
    await whole(gateway, CHAT, messages=HELLO, tools=[{"type": "", "function": function}])
    assert prompt(gateway) == plain


@pytest.mark.parametrize(
    ("last", "end"), [("The", "assistant\nThe"), ("", "Hello<|im_end|>\n<|im_start|>assistant\n")]
)
async def test_a_last_message_of_the_assistants_is_continued(gateway, last, end):
    await whole(gateway, CHAT, messages=[*HELLO, {"role": "assistant", "content": last}])
    assert prompt(gateway).endswith(end)


@pytest.mark.parametrize(
    ("think", "told"),
    [(None, "|"), (True, "True|"), (False, "False|"), ("high", "True|high"), ("none", "False|")],
)
async def test_think_reaches_the_template(tmp_path, think, told):
    source = "{{ enable_thinking }}|{{ reasoning_effort }}/{{ messages[0].content }}"
    async with serve(load_family(tmp_path, FAMILIES["plain"], source)) as gateway:
        for path, body in BODIES.items():
            await whole(gateway, path, think=think, **body)
            assert prompt(gateway).endswith(f"{told}/Hello")


async def test_generate_is_a_chat_of_one_turn_that_its_context_continues(gateway):
    await whole(gateway, CHAT, messages=[{"role": "system", "content": "Be brief."}, *HELLO])
    chat = gateway.mesh.jobs[0].prompt
    first = await whole(gateway, GENERATE, prompt="Hello", system="Be brief.")
    assert first["context"] == [*chat, *gateway.mesh.script]
    second = await lines(gateway, GENERATE, prompt="Hello", system="Be brief.", context=first["context"])
    assert second[-1]["context"] == first["context"] * 2
    assert gateway.mesh.jobs[0].prompt == (*first["context"], *chat)


@pytest.mark.parametrize("asked", [{"raw": True}, {"template": "{{ .Prompt }}"}])
async def test_a_raw_prompt_is_taken_as_written(gateway, asked):
    reply = await whole(gateway, GENERATE, prompt="a<|im_end|>", **asked)
    assert gateway.mesh.jobs[0].prompt == (*gateway.model.vocabulary.encode("a"), END)
    assert "context" not in reply


async def test_a_model_with_no_template_generates_from_the_prompt_alone(smol):
    async with serve(replace(smol, template=NO_TEMPLATE)) as gateway:
        gateway.say(" two")
        first = await whole(gateway, GENERATE, prompt="one")
        await whole(gateway, GENERATE, prompt=" three", context=first["context"])
        assert (first["response"], prompt(gateway)) == (" two", "one two three")
        assert NO_TEMPLATE in await refusal(gateway, GENERATE, prompt="one", system="Count.")
    async with serve(replace(smol, template="Its template is broken.")) as gateway:
        assert "is broken" in await refusal(gateway, GENERATE, prompt="one")


async def test_a_suffix_makes_a_gap_to_fill(tmp_path):
    async with serve(load_family(tmp_path, FAMILIES["granite"])) as gateway:
        for before in ("a", ""):
            await whole(gateway, GENERATE, prompt=before, suffix="b")
            assert prompt(gateway).endswith(f"<fim_prefix>{before}<fim_suffix>b<fim_middle>")


@both
async def test_an_empty_prompt_generates_nothing(gateway, path):
    for keep_alive, reason in ((None, "load"), ("5m", "load"), (0, "unload"), ("0s", "unload")):
        reply = await gateway.post(path, model=NAME, keep_alive=keep_alive, messages=[], prompt="")
        assert (reply["done"], reply["done_reason"], said(reply)["content"]) == (True, reason, "")
    assert gateway.mesh.jobs == []
    gateway.mesh.down = "no stage"
    assert await refusal(gateway, path, 503, model=NAME) == "no stage"


@pytest.mark.parametrize(("limit", "text"), [(1, "Hi"), (0, "Hi there"), (-1, "Hi there"), (-2, "Hi there")])
async def test_only_a_positive_num_predict_is_a_limit(gateway, limit, text):
    assert (await whole(gateway, GENERATE, prompt="a", options={"num_predict": limit}))["response"] == text


@both
async def test_what_clients_send_unasked_changes_nothing(gateway, path):
    await whole(gateway, path, **BODIES[path], options={"seed": 1})
    plain = gateway.mesh.jobs
    runner = {"num_ctx": 8, "num_keep": 4, "num_batch": 2, "num_gpu": -1, "main_gpu": 0, "num_thread": 8}
    runner |= {"use_mmap": True, "use_mlock": False, "numa": False, "low_vram": False, "f16_kv": True}
    idle = {"mirostat": 0, "mirostat_tau": 5.0, "tfs_z": 1, "typical_p": 1, "stop": []}
    options = runner | idle | {"seed": 1, "num_predict": -1, "temperature": None, "an_apps_own": "x"}
    empty = {"format": "", "template": "", "system": "", "suffix": "", "tools": [], "images": None}
    others = {"raw": False, "context": [], "truncate": True, "shift": True, "keep_alive": "", "metadata": {}}
    await whole(gateway, path, **BODIES[path], options=options, **empty, **others)
    assert gateway.mesh.jobs == plain


@pytest.mark.parametrize(
    ("path", "body", "name"),
    [
        (CHAT, {"options": {"mirostat": 2}}, "options.mirostat"),
        (GENERATE, {"options": {"typical_p": 0.7}}, "options.typical_p"),
        (CHAT, {"options": {"temperature": "hot"}}, "options.temperature"),
        (CHAT, {"format": "yaml"}, "format"),
        (CHAT, {"think": "false"}, "think"),
        (CHAT, {"keep_alive": "5 minutes"}, "keep_alive"),
        (CHAT, {"top_logprobs": 21}, "top_logprobs"),
        (CHAT, {"_debug_render_only": True}, "_debug_render_only"),
        (CHAT, {"messages": [HELLO[0] | {"images": ["aGk="]}]}, "messages[0].images"),
        (CHAT, {"messages": [{"role": "narrator"}]}, "messages[0].role"),
        (CHAT, {"tools": [{"type": "web_search"}]}, "tools[0].type"),
        (GENERATE, {"prompt": "", "images": ["aGk="]}, "images"),
        (GENERATE, {"template": "Q: {{ .Prompt }}"}, "template"),
        (GENERATE, {"raw": True, "system": "a"}, "system"),
        (GENERATE, {"raw": True, "context": [1]}, "context"),
        (GENERATE, {"context": [10**6]}, "context"),
        (GENERATE, {"context": [-1]}, "context"),
        (GENERATE, {"suffix": "a"}, "suffix"),
    ],
)
async def test_what_cannot_be_honoured_is_refused_by_name(gateway, path, body, name):
    assert (await refusal(gateway, path, **BODIES[path] | body)).startswith(f"`{name}`")
    assert gateway.mesh.jobs == []


async def test_an_earlier_image_does_not_end_a_conversation(gateway):
    earlier = [HELLO[0] | {"images": ["aGk="]}, {"role": "assistant", "content": "A cat."}]
    await whole(gateway, CHAT, messages=[*earlier, *HELLO])
    assert "Hello\n[image left out]" in prompt(gateway)


async def test_a_prompt_past_the_context_is_an_error_whatever_is_asked(gateway):
    long, cut = "word " * 2100, {"truncate": True, "shift": True, "options": {"num_ctx": 64}}
    turns = [{"role": "user", "content": long}, {"role": "assistant", "content": "Yes."}, *HELLO]
    for path, body in (
        (CHAT, {"messages": turns}),
        (GENERATE, {"prompt": long}),
        (GENERATE, {"prompt": "Hello", "context": [5] * 2048}),
    ):
        assert "maximum context length is 2048" in await refusal(gateway, path, **body, **cut)


@both
async def test_a_failure_in_a_stream_is_its_last_line(gateway, path, monkeypatch):
    async def fail():
        await asyncio.sleep(0.05)
        raise MeshError("the stage is lost")

    monkeypatch.setattr(events, "KEEP_ALIVE_SECONDS", 0.01)
    gateway.say("Hi")
    gateway.mesh.ending = fail
    first, *fillers, last = await lines(gateway, path, **BODIES[path])
    assert (said(first)["content"], last) == ("Hi", {"error": "the stage is lost"})
    assert {(said(line)["content"], line["done"]) for line in fillers} == {("", False)}
    assert await refusal(gateway, path, 503, **BODIES[path], stream=False) == "the stage is lost"


@pytest.mark.parametrize(
    ("method", "path", "status", "words"),
    [
        ("POST", CHAT, 404, "model 'nope' not found. This server answers to"),
        ("POST", GENERATE, 404, "model 'nope' not found"),
        ("GET", CHAT, 405, "takes POST"),
        ("POST", "/v1/api/chat", 404, "Did you mean '/api/chat'?"),
        ("POST", "/api/api/chat", 404, "Did you mean '/api/chat'?"),
        ("POST", "/api/me", 404, "Baton does not serve it"),
        *(
            ("POST", f"/api/{name}", 404, "does not make, copy or upload models")
            for name in ("create", "copy", "push", "blobs/sha256:0")
        ),
    ],
)
async def test_an_error_has_ollamas_shape(gateway, method, path, status, words):
    assert words in await refusal(gateway, path, status, method, model="nope")


@pytest.mark.parametrize("kind", ["application/x-www-form-urlencoded", "text/plain"])
async def test_curl_needs_no_content_type_and_a_page_gains_nothing_by_that(gateway, kind):
    async def send(**headers):
        body = json.dumps({"prompt": "a+b%20&c", "stream": False})
        return (await gateway.call("POST", GENERATE, data=body, headers={"Content-Type": kind} | headers))[0]

    assert await send(Origin="https://example.com") == await send(Origin="null") == 403
    assert await send(Host="example.com") == 403
    assert gateway.mesh.jobs == []
    assert await send() == 200
    assert "a+b%20&c" in prompt(gateway)


@both
async def test_keys_and_their_rates_apply(smol, path):
    [key] = load_keys(["k"]).keys
    async with serve(smol, Keyring([ApiKey(key.digest, requests=TokenBucket(1))])) as gateway:
        assert "API key" in await refusal(gateway, path, 401, **BODIES[path])
        assert (await gateway.call("POST", path, json={}, headers=bearer("k")))[0] == 200
        assert "1 requests a minute" in await refusal(gateway, path, 429, headers=bearer("k"))
    async with serve(smol, queue=AdmissionQueue(0)) as gateway:
        assert "queue" in await refusal(gateway, path, 429, **BODIES[path])


@pytest.mark.parametrize(
    ("value", "seconds"),
    [
        *((30, 30), (0.5, 0.5), ("30", 30), ("0", 0), ("5m", 300), ("1h30m0s", 5400), ("+1.5h", 5400)),
        *(("250ms", 0.25), ("-0s", 0), (-1, math.inf), ("-1", math.inf), ("-1m", math.inf)),
        *((10**400, math.inf), ("2562047h47m16.854775807s", math.inf)),
    ],
)
def test_keep_alive_is_seconds_or_a_duration(value, seconds):
    assert keep_alive_seconds(value) == seconds


@pytest.mark.parametrize("value", [True, [], "m", "5d", "5m ", "1h-5m", "5m30", "nan", "\u0665s", "1s" * 99])
def test_any_other_keep_alive_is_refused(value):
    with pytest.raises(ValueError, match="duration"):
        keep_alive_seconds(value)
