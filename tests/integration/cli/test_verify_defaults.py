"""Receipts of a real server whose replies have defaults from the file and from an Ollama model's layers."""

import copy
import shlex
from functools import partial

import pytest

from tests.support.gateway.ollama_models import OLDER
from tests.support.gateway.rig import CHAT, HELLO
from tests.support.gguf.tiny import tiny_gguf
from tests.support.receipts import receipt_in, verdict
from tests.support.servers import serve
from tests.support.stores import ollama_model, use_stores

MODEL = "tiny:1b"
PARAMS = {"repeat_penalty": 1.5, "repeat_last_n": 4, "num_predict": 12}
PIRATE = {"system": "Arr.\x1b[2J", "reasoning_effort": "low", "top_k": 5}
CONFIG = """
[[models]]
model = "tiny:1b"
[models.aliases.pirate]
system = "Arr.\\u001b[2J"
reasoning_effort = "low"
top_k = 5
"""


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    folder = tmp_path_factory.mktemp("store")
    weights = tiny_gguf(folder / "tiny.gguf", max_position_embeddings=256)
    template = "{{ .ThinkLevel }}" + OLDER
    ollama_model(folder / "ollama", MODEL, weights, template=template, system="Own.", params=PARAMS)
    (folder / "baton.toml").write_text(CONFIG)
    with pytest.MonkeyPatch.context() as patch:
        use_stores(patch, folder)
        with serve(
            MODEL, "--config", str(folder / "baton.toml"), "--bus", "memory", "--threads", "1"
        ) as server:
            yield server


@pytest.fixture
def check(server, tmp_path, capsys):
    return partial(verdict, tmp_path / "reply.json", capsys, model=MODEL)


def ask(server, path, **body):
    request = {"messages": HELLO, "receipt": True, "ignore_eos": True} | body
    status, response = server.request(path, request)
    assert status == 200, response
    return {"request": request, "response": response}


def test_the_models_own_layers_are_read_again_by_the_check(server, check):
    saved = ask(server, CHAT, model=MODEL)
    receipt = receipt_in(saved)
    assert "defaults" not in receipt
    assert (receipt["sampling"]["penalty_window"], len(receipt["choices"][0]["tokens"])) == (4, 12)
    assert check(saved)[0] == 0


@pytest.mark.parametrize(
    ("path", "body"), [(CHAT, {}), ("/v1/messages", {"max_tokens": 9, "output_config": {"effort": "high"}})]
)
def test_the_operators_defaults_verify_once_the_user_confirms_them(server, check, path, body):
    saved = ask(server, path, model="pirate", **body)
    status, said = check(saved)
    assert status == 2 and "Every token matches" in said, said
    for given in (PIRATE, *shlex.split(said.partition("add --defaults")[2])):
        status, said = check(saved, defaults=given)
        assert status == 0 and 'system = "Arr.\\u001b[2J"' in said, said
    assert check(saved, defaults="{}")[0] == 1
    for change in ({"system": "Other."}, {"top_k": 6}):
        forged = copy.deepcopy(saved)
        receipt_in(forged)["defaults"] |= change
        assert check(forged)[0] == 1


def test_a_receipt_cannot_claim_a_default_for_what_the_request_set(server, check):
    saved = ask(server, CHAT, model="pirate", top_k=3)
    assert "top_k" not in receipt_in(saved)["defaults"]
    assert check(saved, defaults=PIRATE)[0] == 0
    receipt_in(saved)["defaults"]["top_k"] = 3
    assert check(saved)[0] == 1
