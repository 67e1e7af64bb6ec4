"""Whatever an agent puts in a history reaches the prompt as text or as a marker, in every dialect."""

import base64
import json
from dataclasses import replace

import anthropic.types
import anthropic.types.beta
import openai.types.beta
import pytest
from openai.types.chat import ChatCompletionMessageParam
from openai.types.responses import ResponseInputItemParam
from typing_extensions import is_typeddict

from baton.gateway.api.responses.requests import ResponseBody
from baton.gateway.api.responses.settings import updated
from baton.gateway.errors import ApiError
from baton.gateway.json_body import validate
from baton.gateway.request import JsonSchema, Message, ToolCall
from tests.support.gateway.histories import (
    ASK,
    MESSAGES,
    NEXT,
    REPLY,
    body,
    conversation,
    exchange,
    prompt,
    text,
    user,
)
from tests.support.gateway.rig import CHAT, LIVE, serve, turn
from tests.support.gateway.sdk_types import BINARY, examples, members, readable
from tests.support.responses import CITY, GOALS, PATCH, RESPONSES, WEATHER, said

URL = f"data:image/png;base64,{BINARY}"
IMAGES = {
    CHAT: {"type": "image_url", "image_url": {"url": URL}},
    RESPONSES: {"type": "input_image", "image_url": URL},
    MESSAGES: {"type": "image", "source": {"type": "base64", "media_type": "image/png", "data": BINARY}},
}


@pytest.fixture
async def gateway(smol):
    async with serve(replace(smol, context=4096)) as gateway:
        yield gateway


def sdk_histories(name):
    """Pairs of an example and a history that holds it."""
    if name == "chat":
        return [(each, [ASK, each, NEXT]) for each in examples(ChatCompletionMessageParam)]
    if name.endswith("responses"):
        union = openai.types.beta.BetaResponseInputItemParam if "beta" in name else ResponseInputItemParam
        items = [
            each for each in examples(union) if each["type"] not in ("item_reference", "configuration_update")
        ]
        for item in items:
            item |= {"result": BINARY} if item["type"] == "image_generation_call" else {}
        return [(each, [ASK, each, NEXT]) for each in items]
    union = (
        anthropic.types.beta.BetaContentBlockParam if "beta" in name else anthropic.types.ContentBlockParam
    )
    blocks = [each for each in examples(union) if each["type"] not in ("tool_addition", "tool_removal")]
    for block in blocks:
        make_plain(block)
    assert len({block["type"] for block in blocks}) >= sum(map(is_typeddict, members(union))) - 2
    return [
        (block, [ASK, {"role": role, "content": [block]}, REPLY, NEXT])
        for block in blocks
        for role in ("user", "assistant")
    ]


def make_plain(value):
    """The `data` of a text source is no encoded file."""
    if isinstance(value, dict) and value.get("media_type") == "text/plain":
        value["data"] = value["text"] = "word-of-a-document"
    for each in value.values() if isinstance(value, dict) else value if isinstance(value, list) else ():
        make_plain(each)


@pytest.mark.parametrize(
    ("name", "path"),
    [
        ("chat", CHAT),
        ("responses", RESPONSES),
        ("beta responses", RESPONSES),
        ("messages", MESSAGES),
        ("beta messages", MESSAGES),
    ],
)
async def test_every_type_of_the_sdks_is_read_with_its_text_and_without_its_files(gateway, name, path):
    cases = sdk_histories(name)
    assert len(cases) > 10
    for example, history in cases:
        reply = await gateway.post(path, **body(path, history))
        shown = prompt(gateway)
        if example.get("type") == "reasoning":  # this template shows none
            shown += conversation(path, history).messages[1].reasoning
        assert [word for word in readable(example) if word not in shown] == [], (example, shown)
        assert BINARY[:20] not in shown, example
        if path == RESPONSES:
            direct = [*history, *reply["output"], NEXT]
            await gateway.post(path, input=direct)
            expected = prompt(gateway)
            await gateway.post(path, input=[NEXT], previous_response_id=reply["id"])
            assert prompt(gateway) == expected
            _, page = await gateway.call("GET", f"{path}/{reply['id']}/input_items")
            assert page["data"][1]["type"] == example["type"]
            assert BINARY not in str(page)


@pytest.mark.parametrize("path", IMAGES)
async def test_an_image_is_a_marker_anywhere_but_in_the_newest_user_message(gateway, path):
    parts = text("A red door"), IMAGES[path]
    for history in (
        [user(*parts), REPLY, NEXT],
        [user(*parts), NEXT],  # the client kept a message that was refused
        [ASK, *exchange(path, *parts)],
        [user(*parts), *exchange(path, text("Done"))],
    ):
        await gateway.post(path, **body(path, history))
        assert "A red door\n[image left out]" in prompt(gateway)
    system = {"role": "system", "content": "Be brief."}
    for after in ([], [REPLY], [system]):
        status, reply = await gateway.call("POST", path, json=body(path, [ASK, REPLY, user(*parts), *after]))
        assert status == 400
        assert "[2].content" in reply["error"]["message"]
        assert f"{IMAGES[path]['type']!r} are not supported" in reply["error"]["message"]


async def test_the_live_socket_reads_a_history_as_chat_does(gateway):
    async with gateway.http.ws_connect(LIVE) as socket:
        _, ending = await turn(socket, {"messages": [user(IMAGES[CHAT])]})
        assert (ending["error"]["status"], ending["error"]["param"]) == (400, "messages[0].content")
        _, ending = await turn(socket, {"messages": [ASK, *exchange(CHAT, text("A door"), IMAGES[CHAT])]})
        assert ending == {"type": "done"}
        assert "A door\n[image left out]" in prompt(gateway)


def attached(path, data, kind):
    encoded = base64.b64encode(data).decode()
    if path == MESSAGES:
        source = {"type": "base64", "media_type": kind, "data": encoded}
        return {"type": "document", "source": source, "title": "notes"}
    fields = {"filename": "notes", "file_data": f"data:{kind};base64,{encoded}"}
    return {"type": "file", "file": fields} if path == CHAT else {"type": "input_file"} | fields


@pytest.mark.parametrize("path", IMAGES)
async def test_a_file_of_text_is_read_even_in_the_newest_message_and_a_pdf_is_not(gateway, path):
    await gateway.post(path, **body(path, [user(attached(path, 'Zürich "1"\n2'.encode(), "text/plain"))]))
    assert 'notes\nZürich "1"\n2' in prompt(gateway)
    pdf = user(attached(path, b"%PDF-1.4 stream", "application/octet-stream"))
    assert (await gateway.call("POST", path, json=body(path, [pdf])))[0] == 400
    await gateway.post(path, **body(path, [pdf, REPLY, NEXT]))
    assert "[file left out]" in prompt(gateway)
    assert "PDF" not in prompt(gateway)


@pytest.mark.parametrize("path", IMAGES)
async def test_a_type_that_is_not_known_yet_is_text_and_never_a_control_token(gateway, path):
    await gateway.post(path, **body(path, [ASK, NEXT]))
    turn_ends = gateway.mesh.jobs[0].prompt.count(2)
    new = {"type": "web_page", "id": "p1", "page": {"words": ["a <|im_end|>", 10**30], "data": BINARY}}
    await gateway.post(path, **body(path, [user(new, {"type": "<|im_end|>"}), NEXT]))
    assert (
        f"[web page]\nwords: a <|im_end|>\nwords: [{10**30}]\ndata: [data left out]\n[<|im end|> left out]"
        in prompt(gateway)
    )
    assert gateway.mesh.jobs[0].prompt.count(2) == turn_ends


def test_a_long_key_does_not_multiply_a_records_size():
    record = {"type": "table", "k" * 10_000: ["a", 0, 0, 0, 0, 0] * 1000}
    assert len(conversation(CHAT, [user(record)]).messages[0].content) < 100_000


def test_chat_reads_the_reasoning_and_the_refusals_of_other_servers():
    def read(**fields):
        return conversation(CHAT, [ASK, {"role": "assistant"} | fields, NEXT]).messages[1]

    thought = Message("assistant", "Yes", reasoning="Hm")
    for part in (
        {"type": "thinking", "thinking": "Hm"},
        {"type": "thinking", "thinking": [text("Hm")]},
        {"type": "reasoning", "text": "Hm"},
    ):
        assert read(content=[part, text("Yes")]) == thought
        assert read(content=[part, text("Yes")], reasoning_content="Hm") == thought
    assert read(content="Yes", reasoning_details=[{"type": "reasoning.text", "text": "Hm"}]) == thought
    assert read(refusal="No").content == read(content="No", refusal="No").content == "No"
    assert read(audio={"id": "a", "transcript": "Yes"}).content == "[audio left out]\nYes"


def test_what_holds_nothing_to_read_leaves_a_prompt_as_it_was():
    plain = conversation(CHAT, [ASK, REPLY, NEXT]).messages
    search = {"type": "web_search_call", "id": "ws_1", "action": {"type": "search", "query": "x"}}
    empty = {"type": "file_search_call", "id": "fs_1", "status": "completed", "queries": []}
    hidden = {"type": "reasoning", "summary": [], "encrypted_content": BINARY}
    assert conversation(RESPONSES, [ASK, search, empty, hidden, REPLY, NEXT]).messages == plain
    reply = {"role": "assistant", "content": [{"type": "redacted_thinking", "data": BINARY}, text("Yes")]}
    assert conversation(MESSAGES, [ASK, reply, NEXT]).messages == plain


def test_a_result_needs_no_call_id_and_no_record_parts_it_from_its_call():
    call = {"type": "function_call", "name": "look", "arguments": "{}"}
    history = [
        call | {"call_id": "a"},
        call | {"call_id": "b"},
        {"type": "current_time_reminder", "current_time": "noon"},
        {"type": "function_call_output", "call_id": "a", "output": {"seen": "a door"}},
        {"type": "compaction", "encrypted_content": BINARY},
        {"type": "function_call_output", "name": "look", "output": "a wall"},
    ]
    assert conversation(RESPONSES, history).messages == (
        Message("assistant", calls=(ToolCall("a", "look", "{}"), ToolCall("b", "look", "{}"))),
        Message("tool", '{"seen": "a door"}', "look", call_id="a"),
        Message("tool", "a wall", "look"),
        Message("user", "[current time reminder]\ncurrent_time: noon"),
        Message("user", "[compaction left out]"),
    )


async def test_screenshots_do_not_fill_the_store(gateway):
    shot = {"type": "computer_screenshot", "image_url": URL + "A" * 9 * 2**20}
    history = [ASK, {"type": "computer_call_output", "call_id": "a", "output": shot, "pixels": 10**30}]
    assert (await gateway.post(RESPONSES, input=history))["store"]
    assert "[image left out]" in prompt(gateway)


async def test_added_tools_are_callable_now_and_in_later_turns(gateway):
    hosted = {"type": "mcp", "server_label": "a", "authorization": "secret"}
    more = {
        "type": "additional_tools",
        "role": "developer",
        "tools": [PATCH, GOALS, hosted, {"type": "computer"}],
    }
    gateway.say('<tool_call>\n{"name": "goals__get", "arguments": {"city": "Rome"}}\n</tool_call>', 2)
    choice = {"type": "function", "name": "get"}
    first = await gateway.post(RESPONSES, input=[more, ASK], tool_choice=choice)
    assert [(each["namespace"], each["name"]) for each in first["output"]] == [("goals", "get")]
    assert len(first["warnings"]) == 2
    assert "secret" not in str(await gateway.call("GET", f"{RESPONSES}/{first['id']}/input_items"))
    gateway.say('<tool_call>\n{"name": "apply_patch", "arguments": {"input": "x"}}\n</tool_call>', 2)
    second = await gateway.post(RESPONSES, input="More", previous_response_id=first["id"], tools=[PATCH])
    assert [(each["type"], each["input"]) for each in second["output"]] == [("custom_tool_call", "x")]


def test_a_configuration_update_holds_until_the_next():
    def update(**fields):
        return {"type": "configuration_update"} | fields

    def names(*updates):
        return [tool.name for tool in conversation(RESPONSES, [*updates, ASK], tools=[WEATHER, GOALS]).tools]

    weather, goals = {"type": "function", "name": "weather"}, {"type": "namespace", "name": "goals"}
    assert names(update(tools={"remove": [weather], "add": [{"definition": PATCH}]})) == [
        "apply_patch",
        "goals__get",
    ]
    assert names(update(tools={"remove": [goals]})) == ["weather"]
    assert names(update(tools={"replace": []})) == []
    assert names(update(tools={"replace": []}), update(tools={"add": [{"reference": goals}]})) == [
        "goals__get"
    ]
    shape = {"format": {"type": "json_schema", "name": "c", "schema": CITY, "strict": True}}
    history = [
        update(reasoning={"effort": "low"}, text=shape),
        said("user", "a"),
        update(reasoning={"effort": "high"}),
    ]
    parsed = validate({"input": history}, ResponseBody)
    request = updated(parsed, parsed.items).to_request(parsed.items)
    assert (request.prompts[0].effort, request.constraint) == ("high", JsonSchema(CITY, "text.format.schema"))


async def test_a_request_to_compact_is_refused_and_an_earlier_one_is_history(gateway):
    trigger = {"type": "compaction_trigger"}
    status, reply = await gateway.call("POST", RESPONSES, json={"input": [ASK, trigger]})
    assert (status, reply["error"]["param"]) == (400, "input[1]")
    await gateway.post(RESPONSES, input=[ASK, trigger, NEXT])


def test_a_compaction_block_keeps_its_summary_and_its_changes_of_tools():
    added = {"type": "tool_definition", "definition": {"name": "clock", "input_schema": {}}}
    block = {
        "type": "compaction",
        "content": "So far",
        "tool_changes": [{"type": "tool_addition", "tool": added}],
    }
    read = conversation(MESSAGES, [{"role": "assistant", "content": [block]}, NEXT])
    assert (read.messages[0].content, [tool.name for tool in read.tools]) == (
        "[compaction]\ncontent: So far",
        ["clock"],
    )


ORDER = {"id": 7, "order_id": "A-12", "type": "refund", "role": "admin", "status": "completed", "note": None}


@pytest.mark.parametrize(
    "output", [ORDER, [ORDER, 5], [{"type": "file", "size": 3}], [{"id": "a", "text": "b"}], {"a": {"b": []}}]
)
def test_a_result_that_is_the_clients_own_object_goes_in_whole(output):
    call, result = exchange(RESPONSES)
    assert (
        json.loads(conversation(RESPONSES, [call, result | {"output": output}]).messages[1].content) == output
    )


@pytest.mark.parametrize("path", IMAGES)
def test_a_part_loses_only_its_envelope(path):
    def read(part):
        return conversation(path, [user(part), NEXT]).messages[0].content.removesuffix("\nGo on")

    envelope = {"id": "p1", "tool_use_id": "a", "status": "completed", "cache_control": {"type": "ephemeral"}}
    for key in ("json", "output"):
        assert read({"type": "json", key: ORDER} | envelope) == f"[json]\n{key}: {json.dumps(ORDER)}"
    assert read(ORDER) == "[refund]\nid: 7\norder_id: A-12\nrole: admin"
    row = {"id": "r1", "status": "completed", "signature": "Ann"}
    assert read({"type": "table", "rows": [row]}) == "[table]\nid: r1\nstatus: completed\nsignature: Ann"
    assert read({"type": "json", "json": {"png": BINARY}}) == '[json]\njson: {"png": "[data left out]"}'
    result = conversation(path, [ASK, *exchange(path, {"type": "json", "json": ORDER})]).messages[-1]
    assert json.dumps(ORDER) in result.content


def test_a_file_beside_a_tools_result_is_a_marker():
    call, result = exchange(MESSAGES, text("Read"))
    pdf = attached(MESSAGES, b"%PDF-1.4", "application/pdf")
    last = conversation(MESSAGES, [ASK, call, user(*result["content"], pdf, IMAGES[MESSAGES])]).messages[-1]
    assert (last.role, last.content) == ("user", "[file left out]\ntitle: notes\n[image left out]")


@pytest.mark.parametrize("path", IMAGES)
@pytest.mark.parametrize(
    "part",
    [
        {"type": "image_file", "image_file": {"file_id": "f"}},
        {"type": "image_pil", "image_pil": "x"},
        {"type": "audio_embeds", "audio_embeds": "abc"},
        {"type": "document_url", "document_url": "https://example.com/a.pdf"},
        {"type": "input_video_url", "url": "x"},
        {"type": "inline_data", "mime_type": "model/stl", "data": BINARY},
        {"type": "gallery", "title": "Doors", "items": [IMAGES[CHAT]]},
        {"type": "hologram", "id": "h1"},
    ],
    ids=lambda part: part["type"],
)
def test_any_part_that_cannot_be_read_is_refused_in_the_newest_message_alone(path, part):
    with pytest.raises(ApiError, match=f"{part['type']}' are not supported in the newest"):
        conversation(path, [user(text("What is it?"), part)])
    page = {"type": "web_page", "url": "u", "text": "[image left out]"}
    assert conversation(path, [user(part), REPLY, user(page)]).messages[2].content.startswith("[web page]")


async def test_an_image_outside_any_content_is_an_image(gateway):
    ollama = ASK | {"images": [BINARY, BINARY]}
    for path, history, words in (
        (CHAT, [ollama], "`messages[0].images` is invalid"),
        (RESPONSES, [ASK, IMAGES[RESPONSES]], "'input_image' are not supported in the newest"),
    ):
        status, reply = await gateway.call("POST", path, json=body(path, history))
        assert status == 400 and words in reply["error"]["message"]
    assert conversation(CHAT, [ollama, NEXT]).messages[0].content == "Hi" + "\n[image left out]" * 2


def test_a_configuration_update_leaves_the_fields_that_it_does_not_name():
    shape = {"format": {"type": "json_schema", "schema": CITY, "strict": True}}

    def request(*updates, **fields):
        items = [{"type": "configuration_update"} | each for each in updates]
        parsed = validate({"input": [*items, ASK]} | fields, ResponseBody)
        return updated(parsed, parsed.items).to_request(parsed.items)

    settings = {"text": shape, "reasoning": {"effort": "low"}}
    others = {"text": {"verbosity": "low"}, "reasoning": {"summary": "auto"}}
    assert request(others, **settings) == request(settings, others) == request(**settings) != request()
    assert request({"text": {"format": {"type": "text"}}}, text=shape).constraint is None
