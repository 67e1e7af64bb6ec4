"""Receipts from a real server whose model has recurrent layers and Qwen3.5's tool format."""

import json

import pytest

from tests.support.gateway.tool_families import HYBRID_FAMILIES
from tests.support.receipts import verdict
from tests.support.servers import serve
from tests.support.tiny import tiny_checkpoint

ASKED = {"messages": [{"role": "user", "content": "A question that is longer than a page. " * 2}]}
SCHEMA = {"type": "object", "properties": {"now": {"type": "boolean"}}, "required": ["now"]}
CALL = {
    "tools": [{"type": "function", "function": {"name": "go", "parameters": SCHEMA, "strict": True}}],
    "tool_choice": "required",
    "parallel_tool_calls": False,
}


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    folder = tiny_checkpoint(tmp_path_factory.mktemp("model"), "qwen3_5_text", max_position_embeddings=1024)
    (folder / "chat_template.jinja").write_text(HYBRID_FAMILIES["qwen3.5"].template)
    with serve(folder, "--bus", "memory", "--threads", "1") as server:
        yield server


@pytest.mark.parametrize("body", [{"max_tokens": 24}, CALL], ids=["text", "call"])
def test_every_choice_of_a_receipt_is_checked(server, tmp_path, capsys, body):
    request = {"model": server.model, "seed": 5, "receipt": True, "n": 3, "temperature": 1} | ASKED | body
    status, response = server.request("/v1/chat/completions", request)
    assert status == 200, response
    saved, file = {"request": request, "response": response}, tmp_path / "reply.json"
    status, said = verdict(file, capsys, saved)
    assert status == 0, said
    last = response["choices"][-1]["message"]
    if body is CALL:
        function = last["tool_calls"][0]["function"]
        function["arguments"] = json.dumps({"now": not json.loads(function["arguments"])["now"]})
    else:
        last["content"] += " not"
    assert verdict(file, capsys, saved)[0] == 1
