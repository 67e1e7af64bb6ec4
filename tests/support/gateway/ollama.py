"""Ollama's routes, as a test calls them."""

import json

CHAT, GENERATE = "/api/chat", "/api/generate"


async def lines(gateway, path, **body):
    """A stream, which is what a body with no `stream` gets. It is split as Python's client splits it."""
    async with gateway.http.post(path, json=body) as response:
        assert (response.status, response.content_type) == (200, "application/x-ndjson"), (
            await response.text()
        )
        return [json.loads(line) for line in (await response.text()).splitlines()]


async def whole(gateway, path, **body):
    return await gateway.post(path, stream=False, **body)


async def refusal(gateway, path, status=400, method="POST", headers=None, **body):
    """The error's text."""
    got, reply = await gateway.call(method, path, json=body, headers=headers)
    assert (got, list(reply)) == (status, ["error"]), reply
    assert isinstance(reply["error"], str)
    return reply["error"]
