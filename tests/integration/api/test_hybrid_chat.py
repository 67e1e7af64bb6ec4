"""A model with recurrent layers over HTTP: a chat computes little twice, and its slots can be seen."""

import secrets
from concurrent.futures import ThreadPoolExecutor

import pytest

from baton import kernels
from tests.support.servers import baton, serve, wait_for
from tests.support.tiny import edit_json, tiny_checkpoint

# As Qwen3.5's, it opens the reply's reasoning, and leaves out that of every turn before the last question.
TEMPLATE = (
    "{% for message in messages %}<|im_start|>{{ message.role }}\n"
    "{% if loop.last and message.reasoning_content %}"
    "<think>\n{{ message.reasoning_content }}</think>{% endif %}"
    "{{ message.content }}<|im_end|>\n{% endfor %}"
    "{% if add_generation_prompt %}<|im_start|>assistant\n"
    "{% if enable_thinking %}<think>\n{% endif %}{% endif %}"
)
SYSTEM = {"role": "system", "content": "The keeper counts the ships and trims the lamp. " * 52}
DIGITS = {3 + ord(digit): 100 for digit in "0123456789"}  # a reply of these tokenizes as it was generated
REPLY = 90
AGAIN = 64  # tokens that a turn may compute beyond its new ones

pytestmark = pytest.mark.skipif(not kernels.available(), reason="only the native back end is bit-exact")


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    model = tiny_checkpoint(tmp_path_factory.mktemp("model"), "qwen3_5_text", max_position_embeddings=8192)
    edit_json(model / "tokenizer_config.json", chat_template=TEMPLATE)
    with serve(model, "--bus", "memory", "--threads", 1) as server:
        yield server


def ask(server, messages, salt=None, *, thinks=False, **fields):
    """The choices, the prompt's length, and how much of it was cached. With no salt, none is."""
    body = {"model": server.model, "messages": messages, "cache_salt": salt or secrets.token_hex()}
    body |= {"max_tokens": REPLY, "seed": 1, "logit_bias": DIGITS, "logprobs": True}
    body["chat_template_kwargs"] = {"enable_thinking": thinks}
    status, reply = server.request("/v1/chat/completions", body | fields)
    assert status == 200, reply
    usage = reply["usage"]
    return reply["choices"], usage["prompt_tokens"], usage["prompt_tokens_details"]["cached_tokens"]


def question(number):
    return {
        "role": "user",
        "content": f"{number}: " + "And how many came in that day? " * (1 + number % 4),
    }


def at_rest(server):
    """The pipeline's counts. They come with heartbeats, so it waits for one that follows the last request."""
    marker = {"model": server.model, "prompt": [5], "max_tokens": 1, "service_tier": "flex"}

    def load():
        return server.mesh()["pipelines"][0]

    def markers():
        return load()["tiers"].get("flex", {}).get("tokens", 0)

    before = markers()
    assert server.request("/v1/completions", marker)[0] == 200
    wait_for(lambda: markers() > before and not load()["sequences"])
    return load()


@pytest.mark.parametrize("thinks", [False, True], ids=["reply kept", "reasoning dropped"])
def test_each_of_ten_turns_computes_little_more_than_its_new_tokens(server, thinks):
    messages, salt, known = [SYSTEM], secrets.token_hex(), 0
    for turn in range(10):
        messages.append(question(turn))
        choices, prompt, cached = ask(server, messages, salt, thinks=thinks)
        assert prompt > 2000 and known - AGAIN <= cached <= known
        said = choices[0]["message"]
        assert len(said["reasoning_content" if thinks else "content"]) == REPLY
        known = prompt - len("<think>\n") + 1 if thinks else prompt + REPLY
        messages.append(said | {"content": "Seven."} if thinks else said)
    assert ask(server, messages[:-1], thinks=thinks) == (choices, prompt, 0)


def test_an_edited_last_message_starts_from_the_turn_before_it(server):
    salt = secrets.token_hex()
    choices, prompt, _ = ask(server, [SYSTEM, question(0)], salt)
    history = [SYSTEM, question(0), choices[0]["message"]]
    ask(server, [*history, question(3)], salt)
    warm, cold = (ask(server, [*history, question(7)], each) for each in (salt, None))
    assert warm[0] == cold[0] and warm[2] >= prompt + REPLY - AGAIN


@pytest.mark.parametrize("way", ["requests", "choices"])
def test_eight_at_once_on_one_prompt_compute_it_about_once(server, way):
    def computed():
        return at_rest(server)["tiers"].get("standard", {}).get("prompt_tokens", 0)

    def reply(number, salt, n=1):
        return ask(server, [SYSTEM, question(4 * number)], salt, max_tokens=8, n=n)

    alone, prompt, _ = reply(0, None)
    salt, before = secrets.token_hex(), computed()
    with ThreadPoolExecutor(8) as pool:
        replies = list(pool.map(reply, range(8), [salt] * 8)) if way == "requests" else [reply(0, salt, 8)]
    assert sum(len(each[0]) for each in replies) == 8 and replies[0][0][:1] == alone
    assert prompt <= computed() - before <= 1.3 * prompt


def test_the_status_and_the_log_show_the_slots(server):
    ask(server, [question(3)])
    load = at_rest(server)
    assert load["state_slots"] >= 48 and load["state_slots_used"] == 0 < load["state_slots_cached"]
    shown = "0 of {state_slots} state slots in use, {state_slots_cached} cached".format_map(load)
    assert shown in baton("status", "--url", server.url).stdout
    assert f"state_slots={load['state_slots']}" in server.log()
