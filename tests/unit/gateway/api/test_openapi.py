"""`/openapi.json` against the routes and the models that it describes."""

import pytest
from jsonschema import Draft202012Validator
from openapi_spec_validator import validate

from baton.gateway.access.active_requests import ActiveRequests
from baton.gateway.access.admission import AdmissionQueue
from baton.gateway.access.keys import Keyring, load_keys
from baton.gateway.api import openapi
from baton.gateway.app import OPEN_PATHS, build_app
from baton.gateway.run.catalog import ModelCatalog
from baton.gateway.run.engine import Engine
from tests.support.gateway.rig import CHAT, COMPLETIONS, HELLO, serve

PARTS = [{"role": "user", "content": [{"type": "text", "text": "Hi"}]}]


def accepts(schema, value):
    return Draft202012Validator(schema | {"components": openapi.document()["components"]}).is_valid(value)


async def test_the_document_is_valid_and_has_every_route_and_no_other(smol):
    async with serve(smol, load_keys(["k"])) as gateway:
        status, document = await gateway.call("GET", openapi.PATH)
        app = build_app(
            Engine(ModelCatalog(gateway.mesh, [smol], None), gateway.records),
            Keyring(),
            AdmissionQueue(),
            ActiveRequests(),
        )
    assert status == 200
    validate(document)
    routes = {(route.resource.canonical, route.method.lower()) for route in app.router.routes()}
    routes = {(path, method) for path, method in routes if method != "head" and "/playground/" not in path}
    assert {(path, method) for path, item in document["paths"].items() for method in item} == routes
    for path, item in document["paths"].items():
        assert all((operation.get("security") == []) == (path in OPEN_PATHS) for operation in item.values())
        assert "post" not in item or "requestBody" in item["post"] or path.endswith("/cancel")


@pytest.mark.parametrize(
    ("path", "body", "is_good"),
    [
        (CHAT, {"messages": HELLO, "stop": "x"}, True),
        (CHAT, {"messages": PARTS, "stop": ["x"], "tool_choice": "none"}, True),
        (CHAT, {"messages": HELLO, "temperature": -1}, False),
        (CHAT, {"messages": [{"role": "user", "content": 5}]}, False),
        (CHAT, {"messages": HELLO, "n": 0}, False),
        (CHAT, {"messages": HELLO, "max_tokens": 0}, False),
        (CHAT, {"messages": HELLO, "logprobs": True, "top_logprobs": 21}, False),
        (COMPLETIONS, {"prompt": "Hi", "logprobs": True}, True),
        (COMPLETIONS, {"prompt": [[1, 2], [3]]}, True),
        (COMPLETIONS, {"prompt": {}}, False),
        ("/v1/messages", {"messages": HELLO, "max_tokens": 5, "system": "Be brief."}, True),
        ("/v1/messages", {"messages": PARTS, "max_tokens": 5}, True),
        ("/v1/messages", {"messages": HELLO, "max_tokens": "5"}, False),
        ("/v1/responses", {"input": "Hi", "tool_choice": "none"}, True),
        ("/v1/responses", {"input": HELLO}, True),
        ("/v1/responses", {"input": 5}, False),
        ("/api/chat", {"messages": HELLO, "stream": False, "think": "low", "keep_alive": "5m"}, True),
        ("/api/chat", {"messages": HELLO, "think": "hard"}, False),
        ("/api/generate", {"prompt": "Hi", "stream": False, "keep_alive": -1, "format": ""}, True),
        ("/api/generate", {"prompt": "Hi", "format": "yaml"}, False),
        ("/api/generate", {"prompt": "Hi", "options": {"top_p": 2}}, False),
        ("/tokenize", {"prompt": "Hi"}, True),
        ("/detokenize", {}, False),
    ],
)
async def test_a_bodys_schema_agrees_with_the_server(smol, path, body, is_good):
    operation = openapi.document()["paths"][path]["post"]
    async with serve(smol) as gateway:
        status, reply = await gateway.call("POST", path, json=body)
    assert status == (200 if is_good else 400), reply
    assert accepts(operation["requestBody"]["content"][openapi.JSON]["schema"], body) == is_good
    assert accepts(operation["responses"]["default"]["content"][openapi.JSON]["schema"], reply) != is_good
