"""A model's and an alias's defaults in every dialect. A reply with them is the reply that asks for them."""

from dataclasses import replace

import pytest

from baton.gateway.chat.template import ChatTemplate
from baton.protocol.defaults import RequestDefaults
from tests.support.gateway.resumable import begin, resume
from tests.support.gateway.rig import CHAT, COMPLETIONS, HELLO, LIVE, NAME, joined, serve, turn

MESSAGES, RESPONSES, OLLAMA, GENERATE = "/v1/messages", "/v1/responses", "/api/chat", "/api/generate"
SAMPLING = {"temperature": 0.5, "top_k": 7, "top_p": 0.9, "min_p": 0.1, "seed": 3}
SAMPLING |= {"repetition_penalty": 1.2, "presence_penalty": 0.4, "frequency_penalty": 0.3}
NEUTRAL = dict.fromkeys(SAMPLING, 0) | {"top_p": 1, "repetition_penalty": 1}
BODIES = {
    CHAT: {"messages": HELLO},
    MESSAGES: {"messages": HELLO, "max_tokens": 9},
    RESPONSES: {"input": "Hello"},
    OLLAMA: {"messages": HELLO, "stream": False},
    GENERATE: {"prompt": "Hello", "stream": False},
}
TEMPLATE = (
    "{{ enable_thinking }},{{ reasoning_effort }}"
    "{% for m in messages %}|{{ m.role }}:{{ m.content }}{% endfor %}|{{ '<think>' if enable_thinking }}"
)


def with_system(path, text):
    if path in (CHAT, OLLAMA):
        return {"messages": [{"role": "system", "content": text}, *HELLO]}
    return {"instructions" if path == RESPONSES else "system": text}


@pytest.fixture(scope="module")
def model(smol):
    aliases = {
        "pirate": RequestDefaults(system="Arr.", stop=["ahoy"], max_tokens=9, **SAMPLING),
        "p*": RequestDefaults(system="Pattern."),
        "deep": RequestDefaults(reasoning_effort="high", thinking_budget=2),
        "quick": RequestDefaults(thinking=False),
        "*": RequestDefaults(system="Any."),
    }
    return replace(
        smol,
        template=ChatTemplate(TEMPLATE, "a test"),
        aliases=("plain", *aliases),
        defaults=RequestDefaults(system="Own.", temperature=0.25),
        alias_defaults=aliases,
    )


@pytest.fixture
async def gateway(model):
    async with serve(model) as gateway:
        yield gateway


async def job(gateway, path, model, **fields):
    await gateway.post(path, model=model, **BODIES.get(path, {}) | fields)
    return gateway.mesh.jobs[0]


async def prompt(gateway, path, model, **fields):
    return gateway.model.vocabulary.decode((await job(gateway, path, model, **fields)).prompt)


@pytest.mark.parametrize("path", BODIES)
async def test_an_alias_makes_the_job_of_a_request_that_says_it_all(gateway, path):
    said = with_system(path, "Arr.") | {"options": SAMPLING | {"num_predict": 9}}
    assert await job(gateway, path, "pirate") == await job(gateway, path, NAME, **said)


@pytest.mark.parametrize("path", BODIES)
async def test_a_request_overrides_each_default_even_with_a_zero(gateway, path):
    said = with_system(path, "Mine.") | {"options": NEUTRAL | {"num_predict": -1}}
    said |= {"max_tokens": -1} if path == MESSAGES else {}
    own = await job(gateway, path, "pirate", **said)
    assert own == await job(gateway, path, NAME, **said)
    assert (own.sampling.penalises, own.sampling.temperature, own.sampling.seed) == (False, 0, 0)
    assert len(own.prompt) + own.sampling.max_tokens == gateway.model.context


@pytest.mark.parametrize("path", [CHAT, MESSAGES, RESPONSES])
async def test_an_empty_system_prompt_overrides_too(gateway, path):
    assert "Arr." not in await prompt(gateway, path, "pirate", **with_system(path, ""))


async def test_each_name_has_its_own_defaults_over_the_models(gateway):
    systems = {None: "Own.", NAME: "Own.", "plain": "Own.", "quick": "Own.", "pirate": "Arr."}
    systems |= {"pirate:latest": "Arr.", f"{NAME}:latest": "Own.", "parrot": "Pattern.", "other": "Any."}
    systems |= {NAME.upper(): "Own.", f"hf.co/{NAME}": "Own."}
    for name, system in systems.items():
        assert f"|system:{system}|user:" in await prompt(gateway, CHAT, name), name
    assert (await job(gateway, CHAT, "parrot")).sampling.temperature == 0.25


async def test_ollamas_dialect_sets_the_penalties_window(gateway):
    for asked, window, penalises in ((32, 32, True), (-1, 0, True), (0, 0, False)):
        sampling = (await job(gateway, OLLAMA, "pirate", options={"repeat_last_n": asked})).sampling
        assert (sampling.penalty_window, sampling.penalises) == (window, penalises)


async def test_default_stop_strings_give_way_to_any_list(gateway):
    gateway.say("a ahoy b c")
    for fields, text in (({}, "a "), ({"stop": []}, "a ahoy b c"), ({"stop": " c"}, "a ahoy b")):
        reply = await gateway.post(CHAT, model="pirate", messages=HELLO, **fields)
        assert reply["choices"][0]["message"]["content"] == text


async def test_a_default_length_outranks_the_16_of_a_completion(gateway):
    limits = [
        (await job(gateway, COMPLETIONS, name, prompt="a")).sampling.max_tokens for name in ("pirate", NAME)
    ]
    assert limits == [9, 16]
    assert await prompt(gateway, COMPLETIONS, "pirate", prompt="a") == "a"


@pytest.mark.parametrize(
    ("path", "name", "fields", "told"),
    [
        (CHAT, NAME, {}, ","),
        (CHAT, "quick", {}, "False,"),
        (CHAT, "quick", {"reasoning_effort": "low"}, "True,low"),
        (CHAT, "deep", {"thinking_budget": -1}, "True,high"),
        (CHAT, "deep", {"thinking_budget": -1, "reasoning_effort": "low"}, "True,low"),
        (CHAT, "deep", {"thinking": False}, "False,"),
        (MESSAGES, NAME, {}, "False,"),
        (MESSAGES, "deep", {"thinking_budget": -1}, "True,high"),
        (MESSAGES, "deep", {"thinking": {"type": "disabled"}}, "False,"),
        (OLLAMA, "quick", {"think": True}, "True,"),
    ],
)
async def test_thinking_is_the_requests_or_the_default_or_the_dialects(gateway, path, name, fields, told):
    assert (await prompt(gateway, path, name, **fields)).partition("|")[0] == told
    assert not gateway.mesh.jobs[0].sampling.grammar


async def test_a_default_budget_is_that_of_a_request(gateway):
    own = await job(gateway, CHAT, "deep", seed=1)
    assert own.sampling.grammar
    assert own == await job(gateway, CHAT, NAME, seed=1, reasoning_effort="high", thinking_budget=2)


async def test_counting_and_a_live_socket_see_the_same_prompt(gateway):
    for name in ("pirate", "quick"):
        expected = await job(gateway, CHAT, name, seed=1)
        assert (
            tuple((await gateway.post("/tokenize", model=name, messages=HELLO))["tokens"]) == expected.prompt
        )
        async with gateway.http.ws_connect(LIVE) as socket:
            await turn(socket, {"model": name, "messages": HELLO, "seed": 1})
        assert gateway.mesh.jobs == [expected]
        for path, counter in ((MESSAGES, "/count_tokens"), (RESPONSES, "/input_tokens")):
            counted = await gateway.post(path + counter, model=name, **BODIES[path])
            assert counted["input_tokens"] == len((await job(gateway, path, name)).prompt)


async def test_a_strategys_steps_have_the_system_prompt_and_not_the_stops(gateway):
    gateway.say("a ahoy b")
    refine = {"drafts": 2, "draft_tokens": 8, "workspace_tokens": 8}
    text = await prompt(gateway, CHAT, "pirate", refine=refine)
    assert text.count("|system:Arr.") == 1 and "a ahoy b" in text


async def test_a_resumed_stream_keeps_the_defaults_that_it_began_with(model):
    async with serve(replace(model, alias_defaults=dict(model.alias_defaults))) as gateway:
        gateway.say("a ahoy b")
        gateway.mesh.fingerprint = "baton-native-none-a1-abc"
        name, events = await begin(gateway, body={"model": "pirate", "messages": HELLO, "receipt": True})
        gateway.model.alias_defaults.clear()
        again = await resume(gateway, name)
    assert joined(again) == joined(events) and joined(events)[0]["text"] == "a "
    assert again[-1][1]["receipt"] == events[-1][1]["receipt"]
    assert events[-1][1]["receipt"]["defaults"].keys() == {"system", "stop", "max_tokens", *SAMPLING} - {
        "seed"
    }
