"""Images beside the gateway's other features: limits, stores, streams, drafts, batches and strategies."""

import asyncio
import base64
import json
from dataclasses import replace

import pytest
from aiohttp import web
from aiohttp.test_utils import RawTestServer
from openai.types.responses import ResponseItemList

from baton.bus import MemoryBus
from baton.gateway.access import admission
from baton.gateway.access.admission import AdmissionQueue
from baton.gateway.access.keys import ApiKey, Keyring, load_keys
from baton.gateway.access.rates import TokenBucket
from baton.gateway.api.live import prefill
from baton.gateway.api.responses import history
from baton.gateway.errors import MeshError
from baton.gateway.run import images
from baton.gateway.stored import streams
from baton.gateway.stored.stream_layout import StreamHeader
from tests.support.gateway import rig
from tests.support.gateway.anthropic_client import connect
from tests.support.gateway.batches import BatchClient, jsonl, request
from tests.support.gateway.histories import ASK, MESSAGES, REPLY, prompt, text, user
from tests.support.gateway.resumable import begin, resume
from tests.support.gateway.rig import CHAT, LIVE, NAME, RESUMABLE, bearer, joined, send, serve, turn, until
from tests.support.gateway.seeing import image, png, seen
from tests.support.responses import RESPONSES, read_events, valid

EOS = 2
LARGE = (64, 64)  # 64 tokens


def asking(path, shade, size=(32, 16)):
    return user(image(path, png(shade, size)), text("What is it?"))


@pytest.fixture
def one_bus(monkeypatch):
    bus = MemoryBus()
    monkeypatch.setattr(rig, "MemoryBus", lambda: bus)


async def test_image_tokens_count_in_the_context_and_the_keys_rate(qwen):
    key = ApiKey(load_keys(["k"]).keys[0].digest, tokens=TokenBucket(10_000))
    async with serve(replace(qwen, context=128), Keyring([key]), AdmissionQueue(clock=lambda: 0)) as gateway:
        asked = {"messages": [asking(CHAT, 1, LARGE)], "n": 2}
        _, reply = await gateway.call("POST", CHAT, json=asked, headers=bearer("k"))
        first, second = gateway.mesh.jobs
        assert first.images is second.images and len(first.prompt) + first.sampling.max_tokens == 128
        assert key.tokens.spent(0) == reply["usage"]["prompt_tokens"] == len(first.prompt) > 64
        asked["messages"] *= 2
        _, reply = await gateway.call("POST", CHAT, json=asked, headers=bearer("k"))
        assert reply["error"]["code"] == "context_length_exceeded"


async def test_images_keep_to_the_memory_that_the_pipeline_has_for_them(qwen):
    async with serve(qwen) as gateway:
        gateway.mesh.image_limits = 200, 63
        _, reply = await gateway.call("POST", CHAT, json={"messages": [asking(CHAT, 1, LARGE)]})
        error = reply["error"]
        assert error["code"] == "image_too_large" and "messages[0].content[0]" in error["message"]
        assert "--max-image-tokens 63" in error["message"]
        for content, context in ((asking(CHAT, 1), 200), (ASK, qwen.context)):
            await gateway.call("POST", CHAT, json={"messages": [content]})
            assert len(gateway.mesh.jobs[0].prompt) + gateway.mesh.jobs[0].sampling.max_tokens == context


async def test_truncation_drops_whole_turns_with_their_images(qwen, monkeypatch):
    turns = [each for shade in range(12) for each in (asking(RESPONSES, shade, LARGE), REPLY)][:-1]
    async with serve(replace(qwen, context=600)) as gateway:

        async def shades_kept():
            counted = await gateway.post(f"{RESPONSES}/input_tokens", input=turns, truncation="auto")
            reply = await gateway.post(RESPONSES, input=turns, truncation="auto")
            assert counted["input_tokens"] == reply["usage"]["input_tokens"] <= 450
            kept = [int(each.partition("}")[0]) for each in (await seen(gateway)).split("{")[1:]]
            assert prompt(gateway).count("What is it?") == len(kept)
            return kept

        assert await shades_kept() in ([8, 9, 10, 11], [9, 10, 11])
        monkeypatch.setattr(images, "MAX_IMAGES", 2)
        assert await shades_kept() == [10, 11]


async def test_a_stored_responses_images_come_back_on_another_gateway(qwen, shared):
    call = {"type": "function_call", "call_id": "a", "name": "look", "arguments": "{}"}
    result = {"type": "function_call_output", "call_id": "a", "output": [image(RESPONSES, png(2))]}
    whole = [asking(RESPONSES, 1), call, result]
    async with shared.serve(qwen) as gateway:
        gateway.say("Yes", EOS)
        first = await gateway.post(RESPONSES, input=whole)
        _, page = await gateway.call("GET", f"{RESPONSES}/{first['id']}/input_items?order=asc")
        assert ResponseItemList.model_validate(page, strict=True).data[0].content[0].type == "input_image"
        await gateway.post(RESPONSES, input=[*whole, REPLY, asking(RESPONSES, 3)])
        expected = await seen(gateway)
    async with shared.serve(qwen) as other:
        await other.post(RESPONSES, input=[asking(RESPONSES, 3)], previous_response_id=first["id"])
        assert await seen(other) == expected and "{1}" in expected and "{2}" in expected
    async with shared.serve(replace(qwen, tower=None)) as blind:
        await blind.post(RESPONSES, input="More", previous_response_id=first["id"])
        assert prompt(blind).count("[image left out]") == 2


async def test_stored_images_have_a_limit_of_their_own_which_truncation_meets(seeing, monkeypatch):
    size = len(image(RESPONSES, png(1))["image_url"])
    monkeypatch.setattr(history, "MAX_STORED_IMAGE_BYTES", 4 * size + 20)
    last = None
    for shade in (1, 2, 3, 4):
        last = (await seeing.post(RESPONSES, input=[asking(RESPONSES, shade)], previous_response_id=last))[
            "id"
        ]
    asked = {"input": [asking(RESPONSES, 5)], "previous_response_id": last}
    status, reply = await seeing.call("POST", RESPONSES, json=asked)
    assert status == 400 and "`truncation`" in reply["error"]["message"]
    last = (await seeing.post(RESPONSES, **asked, truncation="auto"))["id"]
    await seeing.post(RESPONSES, input="More", previous_response_id=last)
    written = await seen(seeing)
    assert written.count("[image left out]") == 3 and "{4}" in written and "{5}" in written


async def test_stored_images_count_as_less_memory_than_stored_text(seeing, monkeypatch):
    monkeypatch.setattr(history, "MAX_INPUT_BYTES", 2**12)
    padded = base64.b64encode(base64.b64decode(png(1)) + bytes(3 * 2**18)).decode()  # 1 MiB
    first = await seeing.post(RESPONSES, input=[user(image(RESPONSES, padded))])
    monkeypatch.setattr(admission, "MAX_KEPT_BYTES", 5 * 2**19)
    await seeing.post(RESPONSES, input="More", previous_response_id=first["id"])
    assert "{1}" in await seen(seeing)


async def test_a_screenshot_that_was_stored_as_a_marker_is_no_damaged_image(seeing, monkeypatch):
    url, last = image(RESPONSES, png(1))["image_url"], None
    monkeypatch.setattr(history, "MAX_STORED_IMAGE_BYTES", 2 * len(url))
    shot = {"type": "computer_screenshot", "image_url": url}
    for name in "abcd":
        call = {"type": "computer_call", "call_id": name, "action": {"type": "screenshot"}}
        items = [ASK, call, {"type": "computer_call_output", "call_id": name, "output": shot}]
        reply = await seeing.post(RESPONSES, input=items, previous_response_id=last, truncation="auto")
        last = reply["id"]
    assert "warnings" not in reply and (await seen(seeing)).count("[image left out]") == 2


async def test_a_background_response_is_taken_over_with_its_images(qwen, one_bus):
    async with serve(qwen) as owner:
        owner.say("A")
        owner.mesh.ending = asyncio.Event().wait
        name = (await owner.post(RESPONSES, input=[asking(RESPONSES, 7)], background=True))["id"]
        tiles = [each.tile for each in owner.mesh.jobs[0].images]
    async with serve(qwen) as heir:
        heir.say("A grey", EOS)
        async with heir.http.get(f"{RESPONSES}/{name}?stream=true") as stream:
            assert read_events(await stream.text())[-1]["type"] == "response.completed"
        assert [each.tile for each in heir.mesh.jobs[0].images] == tiles and "{7}" in await seen(heir)


async def test_a_stream_resumes_elsewhere_with_the_tiles_that_it_began_with(qwen, one_bus, monkeypatch):
    async def fail():
        raise MeshError("no pipeline")

    asked = {"messages": [asking(CHAT, 7, LARGE), REPLY, asking(CHAT, 8)], "n": 2}
    async with serve(replace(qwen, max_image_tokens=16)) as first:
        first.say("A")
        first.mesh.ending = fail
        name, _ = await begin(first, body=asked)
        tiles = [each.tile for each in first.mesh.jobs[0].images]
        assert [tile.tokens for tile in tiles] == [16, 8]
        plain, _ = await begin(first)
        for each, version in ((name, 2), (plain, 1)):
            head, journal = await first.records.find(each, "")
            assert head.version == version and StreamHeader.unpack(head.pack()) == head
            assert any(word in journal.fields["head"] for word in (b"image", b"tower")) == (version == 2)
    async with serve(qwen) as second:
        second.say("A grey", EOS)
        assert joined(await resume(second, name))[1]["text"] == "A grey"
        assert [each.tile for each in second.mesh.jobs[1].images] == tiles
        assert "{7}What" in (written := await seen(second)) and "{8}What" in written
        second.mesh.tower = "8" * 64
        status, reply = await second.call("GET", f"/v1/streams/{name}")
        assert (status, reply["error"]["code"]) == (409, "model_replaced")
        monkeypatch.setattr(streams, "MAX_RECORD_IMAGE_BYTES", 100)
        status, reply = await second.call("POST", CHAT, json=asked | {"stream": True}, headers=RESUMABLE)
        assert (status, reply["error"]["param"]) == (400, "messages[0].content[0]")


async def test_a_draft_warms_its_images_again_when_only_their_pixels_change(seeing, monkeypatch):
    monkeypatch.setattr(prefill, "DRAFT_SECONDS", 0)
    mesh = seeing.mesh
    async with seeing.http.ws_connect(LIVE) as socket:
        for shade in (1, 2):
            await send(socket, "draft", {"messages": [asking(CHAT, shade, LARGE)]})
            await until(lambda: len(mesh.warmed) == shade)  # noqa: B023
        assert mesh.warmed[0] == mesh.warmed[1] and mesh.warmed_tiles[0] != mesh.warmed_tiles[1]
        assert (await turn(socket, {"messages": [asking(CHAT, 2, LARGE)]}))[1] == {"type": "done"}
    [tile] = mesh.warmed_tiles[1]
    assert mesh.jobs[0].images[0].tile == tile and len(mesh.warmed[1][0]) >= tile.end


async def test_a_batchs_line_has_its_images_and_a_bad_one_fails_alone(seeing):
    lines = (
        request(name, CHAT, messages=[user(image(CHAT, data))])
        for name, data in (("a", "aGk="), ("b", png(5)))
    )
    async with BatchClient(seeing.port) as client:
        [good], [bad] = await client.run(jsonl(*lines), CHAT)
    assert good["custom_id"] == "b" and "{5}" in await seen(seeing)
    assert "`messages[0].content[0]`" in json.dumps(bad)


async def test_a_strategys_steps_and_a_constrained_reply_see_the_image(seeing):
    seeing.say("A", EOS)
    asked = {"messages": [asking(CHAT, 5, LARGE)]}
    reply = await seeing.post(CHAT, **asked, refine={"drafts": 2, "draft_tokens": 4, "workspace_tokens": 4})
    assert "{5}What is it?\n\nNotes from earlier" in await seen(seeing)
    assert reply["usage"]["prompt_tokens"] > 3 * 64
    await seeing.post(
        CHAT, **asked, guided_choice=["A", "B"], tools=[{"function": {"name": "f"}, "type": "function"}]
    )
    assert seeing.mesh.jobs[0].sampling.grammar and "{5}" in await seen(seeing)


async def test_a_url_is_fetched_once_for_a_strategy_and_not_again_to_resume(qwen):
    shades = iter(range(1, 100))

    async def changing(_):
        return web.Response(body=base64.b64decode(png(next(shades))))

    async with (
        RawTestServer(changing) as host,
        serve(qwen, image_hosts=[f"127.0.0.1:{host.port}"]) as gateway,
    ):
        asked = {"messages": [user(image(CHAT, str(host.make_url("/a.png"))))]}
        await gateway.post(CHAT, **asked, refine={"drafts": 1, "draft_tokens": 1, "workspace_tokens": 1})
        assert "{1}" in await seen(gateway)
        name, _ = await begin(gateway, body=asked)  # with no token, so all is left to run
        gateway.mesh.jobs = []
        await resume(gateway, name)
        assert "{2}" in await seen(gateway) and next(shades) == 3


def calling(arguments):
    return f"<tool_call>\n{json.dumps({'name': 'computer', 'arguments': arguments})}\n</tool_call>"


@pytest.mark.parametrize("field", ["action", "actions"])
async def test_openais_computer_is_called_and_shows_its_screen(qwen, field):
    click = {"type": "click", "button": "left", "x": 3, "y": 4}
    screen = {"display_width": 800, "display_height": 600, "environment": "linux"}
    tool = {"type": "computer_use_preview"} | screen if field == "action" else {"type": "computer"}
    arguments = {field: click if field == "action" else [click]}
    async with serve(replace(qwen, context=8192)) as gateway:
        gateway.say(calling(arguments), EOS)
        first = await gateway.post(RESPONSES, input="Hi", tools=[tool], tool_choice={"type": tool["type"]})
        [call] = valid(first).output
        assert (call.type, call.to_dict()[field], first["tools"]) == (
            "computer_call",
            arguments[field],
            [tool],
        )
        assert ("800 pixels wide" in prompt(gateway)) == (field == "action")
        shot = {"type": "computer_screenshot", "image_url": image(RESPONSES, png(6))["image_url"]}
        result = {"type": "computer_call_output", "call_id": call.call_id, "output": shot}
        second = await gateway.post(RESPONSES, input=[result], tools=[tool], previous_response_id=first["id"])
        await gateway.post(RESPONSES, input="Go on", previous_response_id=second["id"])
        assert json.dumps(arguments) in (written := await seen(gateway)) and "returned:\n{6}" in written


async def test_anthropics_computer_is_called(seeing):
    tool = {
        "type": "computer_20251124",
        "name": "computer",
        "display_width_px": 800,
        "display_height_px": 600,
    }
    seeing.say(calling(click := {"action": "left_click", "coordinate": [3, 4]}), EOS)
    async with connect(seeing) as client:
        reply = await client.beta.messages.create(model=NAME, max_tokens=200, messages=[ASK], tools=[tool])
    assert (reply.content[0].name, reply.content[0].input) == ("computer", click)
    assert "800 pixels wide" in prompt(seeing) and "zoom" not in prompt(seeing)
    await seeing.post(MESSAGES, max_tokens=1, messages=[ASK], tools=[tool | {"enable_zoom": True}])
    assert '"zoom"' in prompt(seeing)
