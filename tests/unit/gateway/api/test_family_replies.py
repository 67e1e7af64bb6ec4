"""Each family's format reaches every dialect's client, streamed or whole, and goes back into the prompt."""

import json

import pytest

from baton.gateway.grammar import pool
from tests.support.gateway.anthropic_client import both_ways, connect
from tests.support.gateway.histories import prompt
from tests.support.gateway.rig import HELLO, NAME, serve
from tests.support.gateway.token_families import TOKEN_FAMILIES, TokenFamily, load_token_family
from tests.support.gateway.tool_families import CALLS, HYBRID_FAMILIES, TOOLS
from tests.support.grammars import run_here

FUNCTIONS = [{"parameters": {"type": "object"}} | tool["function"] for tool in TOOLS]


WITH_TOKENS = ["gpt-oss", "gemma-4", "glm-4.7", "deepseek-v3.2", "kimi-k2", "mistral-small-3.2", "lfm2.5"]


@pytest.fixture(params=[*WITH_TOKENS, *HYBRID_FAMILIES])
def family(request):
    if request.param in WITH_TOKENS:
        return TOKEN_FAMILIES[request.param]
    each = HYBRID_FAMILIES[request.param]
    template = each.template.replace("{{ m.content }}", "{{ m.reasoning_content }}{{ m.content }}")
    opened = template.replace("<|assistant|>", "<|assistant|><think>\n")
    return TokenFamily(
        each.format, opened, ("<|end|>",), each.added, each.reply, "<|end|>", "TEXT\n</think>\n"
    )


@pytest.fixture
async def gateway(family, tmp_path, monkeypatch):
    monkeypatch.setattr(pool, "_run", run_here)
    async with serve(load_token_family(tmp_path, family)) as made:
        made.say(family.said("A plan.", remark="One moment.") + family.calls + family.stop + "Never said")
        yield made


def holds_the_turn(gateway):
    return all(part in prompt(gateway) for part in ("A plan.", "One moment.", "Köln", "It is sunny"))


async def test_chat(gateway, family):
    body = {"model": NAME, "messages": HELLO, "tools": TOOLS, "reasoning_effort": "high"}
    completions = gateway.client.chat.completions
    async with completions.stream(**body) as stream:
        streamed = await stream.get_final_completion()
    for (choice,) in (streamed.choices, (await completions.create(**body)).choices):
        message = choice.message
        assert (message.reasoning_content, message.content) == ("A plan.", "One moment.")
        assert [(c.function.name, c.function.arguments) for c in message.tool_calls] == CALLS[: family.count]
        assert choice.finish_reason == "tool_calls"
    results = [{"role": "tool", "tool_call_id": c.id, "content": "It is sunny"} for c in message.tool_calls]
    await completions.create(**body | {"messages": [*HELLO, message, *results]})
    assert holds_the_turn(gateway)


async def test_messages(gateway, family):
    tools = [{"name": each["name"], "input_schema": each["parameters"]} for each in FUNCTIONS]
    body = {"tools": tools, "thinking": {"type": "enabled", "budget_tokens": 1024}, "max_tokens": 2000}
    async with connect(gateway) as client:
        reply = await both_ways(client, **body)
        thought, text, *calls = reply.content
        assert (thought.thinking, text.text, reply.stop_reason) == ("A plan.", "One moment.", "tool_use")
        assert [(c.name, json.dumps(c.input, ensure_ascii=False)) for c in calls] == CALLS[: family.count]
        results = [{"type": "tool_result", "tool_use_id": c.id, "content": "It is sunny"} for c in calls]
        turns = [{"role": "assistant", "content": reply.content}, {"role": "user", "content": results}]
        await client.messages.create(model=NAME, messages=[*HELLO, *turns], **body)
    assert holds_the_turn(gateway)


async def test_responses(gateway, family):
    tools = [{"type": "function", "strict": False} | each for each in FUNCTIONS]
    body = {"model": NAME, "input": HELLO, "tools": tools, "reasoning": {"effort": "high"}}
    async with gateway.client.responses.stream(**body) as stream:
        streamed = await stream.get_final_response()
    for reply in (streamed, await gateway.client.responses.create(**body)):
        thought, _, *calls = reply.output
        assert (thought.content[0].text, reply.output_text) == ("A plan.", "One moment.")
        assert [(c.name, c.arguments) for c in calls] == CALLS[: family.count]
    results = [{"type": "function_call_output", "call_id": c.call_id, "output": "It is sunny"} for c in calls]
    await gateway.client.responses.create(**body | {"input": results, "previous_response_id": reply.id})
    assert holds_the_turn(gateway)
