"""A valid body with one value replaced gets a reply or a clear refusal, on every route."""

import json
import os
import random

import pytest

from baton.gateway.grammar import pool
from tests.support.gateway.histories import body as body_of
from tests.support.gateway.histories import exchange, user
from tests.support.gateway.rig import CHAT, COMPLETIONS, HELLO, serve
from tests.support.gateway.seeing import image, opened, png
from tests.support.gateway.tool_families import FAMILIES, WEATHER, load_family
from tests.support.grammars import run_here
from tests.support.tiny import tiny_vision_checkpoint

ROUNDS = int(os.environ.get("MUTATIONS", "60"))  # for each body; 9999 tries every case
FAMILY = FAMILIES["qwen3-coder"]
SCHEMA = WEATHER["parameters"]
TEXT = [{"type": "text", "text": "a"}]
SAMPLING = {"temperature": 0.5, "top_p": 0.9, "top_k": 5, "seed": 1, "cache_salt": "a", "model": "test/model"}
PROMPT = {
    "messages": [
        {"role": "system", "content": TEXT, "name": "a"},
        *HELLO,
        {
            "role": "assistant",
            "reasoning_content": "a",
            "tool_calls": [{"id": "a", "function": {"name": "weather", "arguments": '{"city": "a"}'}}],
        },
        {"role": "tool", "tool_call_id": "a", "content": "a"},
    ],
    "tools": [{"type": "function", "function": WEATHER}, {"type": "custom", "custom": {"name": "edit"}}],
    "tool_choice": "auto",
    "reasoning_effort": "low",
    "chat_template_kwargs": {"a": 1},
}
MESSAGES = {
    "system": TEXT,
    "messages": [
        *HELLO,
        {
            "role": "assistant",
            "content": [
                {"type": "thinking", "thinking": "a"},
                {"type": "tool_use", "id": "a", "name": "weather", "input": {"city": "a"}},
            ],
        },
        {"role": "user", "content": [{"type": "tool_result", "tool_use_id": "a", "content": TEXT}]},
    ],
    "tools": [{"type": "custom", "name": "weather", "input_schema": SCHEMA}],
    "tool_choice": {"type": "auto"},
    "thinking": {"type": "enabled"},
}
RESPONSE = {
    "instructions": "a",
    "input": [
        {"type": "message", "id": "a", "role": "user", "content": [{"type": "input_text", "text": "a"}]},
        {"type": "reasoning", "summary": [{"type": "summary_text", "text": "a"}]},
        {"type": "function_call", "call_id": "a", "name": "f", "namespace": "n", "arguments": "{}"},
        {"type": "function_call_output", "call_id": "a", "output": "a"},
    ],
    "tools": [
        {"type": "function", **WEATHER},
        {"type": "namespace", "name": "n", "tools": [{"type": "custom", "name": "f"}]},
        {"type": "web_search"},
    ],
    "tool_choice": {
        "type": "allowed_tools",
        "mode": "auto",
        "tools": [{"type": "function", "name": "weather"}],
    },
    "text": {
        "format": {"type": "json_schema", "name": "a", "schema": {"type": "object", "minProperties": 1}}
    },
    "metadata": {"a": "b"},
    "include": ["message.output_text.logprobs"],
    "reasoning": {"effort": "low"},
    "max_output_tokens": 300,
    "previous_response_id": None,
}
OLLAMA = {
    "options": SAMPLING | {"stop": ["z"], "mirostat": 0},
    "keep_alive": "5m",
    "think": "low",
    "format": "",
}
OLLAMA_MESSAGES = [
    *HELLO,
    {"role": "assistant", "tool_calls": [{"function": {"name": "weather", "arguments": {"city": "a"}}}]},
    {"role": "tool", "tool_name": "weather", "content": "a", "images": []},
]
CHOICES = {"n": 2, "stop": ["z"], "logit_bias": {"1": 1}, "max_tokens": 300, "stream": True}
BODIES = {
    "chat": (CHAT, PROMPT | SAMPLING | CHOICES | {"prediction": {"type": "content", "content": "a"}}),
    "refine": (CHAT, {"messages": HELLO, "max_tokens": 9, "refine": {"drafts": 2, "draft_tokens": 9}}),
    "completions": (COMPLETIONS, SAMPLING | CHOICES | {"prompt": ["a", [1]], "guided_choice": ["a"]}),
    "tokenize": ("/tokenize", PROMPT),
    "messages": ("/v1/messages", MESSAGES | SAMPLING | {"max_tokens": 300, "stop_sequences": ["z"]}),
    "count": ("/v1/messages/count_tokens", MESSAGES),
    "ollama": ("/api/chat", OLLAMA | {"messages": OLLAMA_MESSAGES, "tools": PROMPT["tools"][:1]}),
    "generate": ("/api/generate", OLLAMA | {"prompt": "a", "system": "a", "context": [1], "stream": False}),
    "responses": ("/v1/responses", RESPONSE | SAMPLING | {"stream": False}),
    "background": ("/v1/responses", RESPONSE | {"stream": True, "background": True}),
}


def with_images(path, *more, **fields):
    """Most changes to an older image must still get a reply."""
    picture = image(path, png(1))
    history = [user(picture), *more, *exchange(path, picture), user(picture)]
    return path, body_of(path, history) | fields


SHOT = {"type": "computer_screenshot", "image_url": png(2)}
IMAGE_BODIES = {
    "chat images": with_images("/v1/chat/completions", {"role": "user", "content": "a", "images": [png(2)]}),
    "messages images": with_images(
        "/v1/messages", tools=[{"type": "computer_20251124", "display_width_px": 8}]
    ),
    "responses images": with_images(
        "/v1/responses",
        {"type": "computer_call_output", "call_id": "b", "output": SHOT},
        tools=[{"type": "computer_use_preview", "display_width": 8, "environment": "mac"}],
    ),
}


def nested(depth, key):
    return json.loads(f'{{"{key}": ' * depth + "{}" + "}" * depth)


VALUES = [
    *(None, True, 0, -1, 1.5, 2**63, 2**64, -(10**30), 10**400, 1e308),
    *("", " ", "\0\x1b\x7f\r\n", "\ud800", "<|end|>", "1e999", '{"a": 1e999}', "[" * 999, "é" * 300),
    *([], [None], [[]], [{}], [""], [1, "a"], {}, {"": None}, {"type": []}, {"\x7f\0": {"type": "string"}}),
    *(nested(depth, key) for depth in (90, 190) for key in ("items", "content")),
]


def places(value):
    inside = value.items() if isinstance(value, dict) else enumerate(value) if isinstance(value, list) else ()
    for key, each in inside:
        yield (key,)
        yield from ((key, *rest) for rest in places(each))


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    return load_family(tmp_path_factory.mktemp("family"), FAMILY)


@pytest.mark.parametrize("name", BODIES | IMAGE_BODIES)
async def test_no_changed_value_makes_the_gateway_fail(model, monkeypatch, tmp_path, name):
    monkeypatch.setattr(pool, "_run", run_here)
    path, valid = (BODIES | IMAGE_BODIES)[name]
    if name in IMAGE_BODIES:
        model = opened(tiny_vision_checkpoint(tmp_path), context=8192)
    cases = [(place, value) for place in places(valid) for value in VALUES]
    async with serve(model) as gateway:
        gateway.mesh.group = 50
        gateway.say(f"<think>a</think>{FAMILY.reply}", *model.eos)

        async def answer(body):
            async with gateway.http.post(path, json=body) as response:
                return response.status, await response.text()

        assert (await answer(valid))[0] == 200
        faults = []
        for place, value in random.Random(7).sample(cases, min(ROUNDS, len(cases))):
            holder = body = json.loads(json.dumps(valid))
            for key in place[:-1]:
                holder = holder[key]
            holder[place[-1]] = value
            status, text = await answer(body)
            error = json.loads(text)["error"] if status in (400, 404) else ""
            refused = 0 < len(error if isinstance(error, str) else error["message"]) < 700
            if not refused and (status != 200 or "The gateway failed" in text):
                faults.append((place, str(value)[:40], status, text[-200:]))
        assert not faults
