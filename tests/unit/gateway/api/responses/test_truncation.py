"""`truncation: "auto"` in the Responses API, and the count of a response's input."""

from dataclasses import replace
from itertools import pairwise

import pytest

from baton.gateway.chat.prompts.truncation import shortened
from baton.gateway.request import Conversation, Message, ToolCall
from tests.support.gateway.rig import NAME, serve

RESPONSES = "/v1/responses"
ROLES = {"s": "system", "u": "user", "a": "assistant", "t": "tool"}


def conversation(words):
    """`a:x` calls, with the id x, and `t:x` is the result."""
    messages = []
    for word in words.split():
        role, call = ROLES[word[0]], word.partition(":")[2]
        calls = tuple(ToolCall(each, "f", "{}") for each in call if role == "assistant")
        messages.append(Message(role, word, calls=calls, call_id=call if role == "tool" else None))
    return Conversation(tuple(messages))


def item(role, text):
    return {"role": role, "content": text}


def history(turns):
    return [item(role, f"{role} {n}" + " a" * 10) for n in range(turns) for role in ("user", "assistant")]


@pytest.mark.parametrize(
    ("whole", "room", "kept"),
    [
        ("s u1 a1 u2 a2 u3", 6, "s u1 a1 u2 a2 u3"),
        ("s u1 a1 u2 a2 u3", 5, "s u2 a2 u3"),
        ("s u1 a1 s2 u2 a2 u3", 4, "s s2 u3"),
        ("s u1 a1 u2", 0, "s u2"),
        ("u1 u2", 1, "u2"),
        ("a1 u1", 1, "u1"),
        ("u1 a:x t:x a1 u2 a2 u3", 6, "u2 a2 u3"),
        ("u1 a:x u2 t:x a1 u3", 5, "u3"),
        ("u1 a:x t:x u2 a:x t:x", 3, "u2 a:x t:x"),
        ("s u1 a:xy t:x t:y a:z t:z a:w t:w", 7, "s u1 a:z t:z a:w t:w"),
        ("u1 a1 u2 a:x t:x a:y t:y", 0, "u2 a:y t:y"),
        ("s", 0, "s"),
    ],
)
def test_the_oldest_whole_turns_are_dropped(whole, room, kept):
    for step in (1, 10**6):
        short = shortened(conversation(whole), lambda each: len(each.messages) <= room, step)
        assert short == conversation(kept)


@pytest.mark.parametrize(("limit", "reserve"), [(None, 64), (1000, 64), (8, 8)])
async def test_an_overflow_leaves_room_for_a_reply_and_drops_at_most_a_step_more(gateway, limit, reserve):
    items = [*history(20), item("user", "And now?")]
    settings = {"instructions": "Be brief.", "max_output_tokens": limit, "seed": 1}
    reply = await gateway.post(RESPONSES, input=items, truncation="auto", **settings)
    jobs = gateway.mesh.jobs
    text = gateway.model.vocabulary.decode(jobs[0].prompt)
    kept = 2 * text.count("<|im_start|>user") - 1
    await gateway.post(RESPONSES, input=items[-kept:], **settings)
    assert gateway.mesh.jobs == jobs
    assert (reply["truncation"], reply["usage"]["input_tokens"]) == ("auto", len(jobs[0].prompt))
    step = 2 * 2  # messages: a turn counts as 150 bytes or more, and a step 256
    longer = await gateway.post(f"{RESPONSES}/input_tokens", input=items[-kept - step :], **settings)
    assert len(jobs[0].prompt) <= gateway.model.context - reserve < longer["input_tokens"]
    count = await gateway.post(f"{RESPONSES}/input_tokens", input=items, truncation="auto", **settings)
    assert count["input_tokens"] == len(jobs[0].prompt)


async def test_a_prompt_is_left_whole_just_while_its_reply_has_room(gateway):
    items = [*history(5), item("user", "And now?")]
    whole = (await gateway.post(RESPONSES, input=items))["usage"]["input_tokens"]
    room = gateway.model.context - whole
    assert 1 < room < gateway.model.context / 4
    for limit in (room, room + 1):
        body = {"input": items, "truncation": "auto", "max_output_tokens": limit}
        read = (await gateway.post(RESPONSES, **body))["usage"]["input_tokens"]
        assert (read == whole, gateway.mesh.jobs[0].sampling.max_tokens) == (limit == room, limit)
        assert (await gateway.post(f"{RESPONSES}/input_tokens", **body))["input_tokens"] == read


@pytest.mark.parametrize("agent", [False, True], ids=["turns", "calls in one turn"])
async def test_most_prompts_of_a_long_conversation_begin_with_the_one_before(smol, agent):
    items, prompts = [item("user", "Begin")], []
    async with serve(replace(smol, context=1024)) as gateway:
        for n in range(60):
            call = {"type": "function_call", "call_id": str(n), "name": "f", "arguments": "{}"}
            result = {"type": "function_call_output", "call_id": str(n), "output": f"{n}" + " word" * 20}
            items += [call, result] if agent else [item("assistant", "Yes"), item("user", result["output"])]
            await gateway.post(RESPONSES, input=items, truncation="auto", store=False)
            prompts.append(gateway.mesh.jobs[0].prompt)
    assert all(256 < len(prompt) <= 768 for prompt in prompts[30:])
    moves = sum(a[:200] != b[:200] for a, b in pairwise(prompts[30:]))
    assert 1 <= moves <= 8  # of 29, since a step holds four turns or more


@pytest.mark.parametrize("words", [300, 30_000], ids=["counted", "too long to count"])
async def test_an_overflow_that_is_left_names_truncation(gateway, words):
    long, short = item("user", "a " * words), item("user", "Hi")
    await gateway.post(RESPONSES, input=[long, item("assistant", "b"), short], truncation="auto")
    for body, advice in (
        ({"input": [long, short]}, 'set `truncation` to "auto"'),
        ({"input": [short, long], "truncation": "auto"}, "`truncation` has dropped all that it may"),
    ):
        status, reply = await gateway.call("POST", RESPONSES, json=body)
        assert (status, reply["error"]["code"]) == (400, "context_length_exceeded")
        assert advice in reply["error"]["message"]


async def test_the_sdk_counts_what_a_response_would_read(gateway):
    gateway.say("Hello")
    responses = gateway.client.responses
    first = await responses.create(model=NAME, input="Hi")
    tools = [{"type": "function", "name": "f"}]
    asked = {"model": NAME, "input": "More", "previous_response_id": first.id, "tools": tools}
    gateway.mesh.jobs, gateway.mesh.down = [], "no workers"
    count = await responses.input_tokens.count(**asked)
    assert (count.object, gateway.mesh.jobs) == ("response.input_tokens", [])
    gateway.mesh.down = None
    assert count.input_tokens == (await responses.create(**asked)).usage.input_tokens
    assert (await responses.input_tokens.count(input=" a" * 5000)).input_tokens > 5000
