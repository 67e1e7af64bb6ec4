"""A batch's input: files as people save them, and lines that are wrong."""

import codecs
import json
import re

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from baton.gateway.api.batches import planning
from baton.gateway.api.batches.jsonl import UNITS, split_lines
from baton.gateway.stored.batches.layout import PART_BYTES
from tests.support.gateway.batches import jsonl, numbered, request
from tests.support.gateway.rig import CHAT

PROMPTS = [
    "plain",
    "a\u2028b\x85c\u2029",
    "\u010a\u0a00\u0d0a 😀",
]  # the last has LF's and CR's bytes in UTF-16
LINES = [json.dumps(request(text, prompt=text, max_tokens=99), ensure_ascii=False) for text in PROMPTS]
FORMS = [
    "\n".join(LINES).encode(),
    "\r".join(LINES).encode(),
    ("\r\n \t\r\n".join(LINES) + "\r\n\r\n").encode("utf-8-sig"),
    b"".join(f"{line}\r\n".encode("utf-8-sig") for line in LINES) + b"\x1a",  # joined by `copy`
    "\r\n".join(LINES).encode("utf-16"),
    codecs.BOM_UTF16_BE + "\r\n".join(LINES).encode("utf-16-be"),
    "\n".join(LINES).encode("utf-16-le"),
    "\r\n".join(LINES).encode("utf-32"),
    (" " * (PART_BYTES - 20) + "\n".join(LINES)).encode(),  # a line lies in two parts
]


@settings(max_examples=150, derandomize=True, deadline=None)
@given(st.text("a\r\n\u010a\u2028", max_size=20), st.sampled_from(list(UNITS)), st.integers(1, 4))
def test_lines_are_found_wherever_the_pieces_end(text, encoding, units):
    data, size, limit = text.encode(encoding), 4 * units, 12
    pieces = (data[start : start + size] for start in range(0, len(data), size))
    expected = [line.encode(encoding) for line in re.split("\r\n|\r|\n", text)]
    expected = expected if expected[-1] else expected[:-1]
    found = list(split_lines(pieces, encoding, limit))
    assert [(line.number, data[line.start :][: line.size]) for line in found] == list(enumerate(expected, 1))
    assert [line.data for line in found] == [line if len(line) <= limit else None for line in expected]


async def test_a_file_as_windows_saves_it_works_like_a_clean_one(start):
    async with start() as (_, client):
        for data in FORMS:
            output, errors = await client.run(data)
            said = [(line["custom_id"], line["response"]["body"]["choices"][0]["text"]) for line in output]
            assert (said, errors) == (list(zip(PROMPTS, PROMPTS, strict=True)), [])


async def test_a_bad_line_is_reported_by_its_number_and_stops_no_other(start, monkeypatch):
    monkeypatch.setattr(planning, "MAX_TEXT_BYTES", 2**17)
    good = request("good", prompt="Hi")
    bad = [  # each with its code, its field and some of its message
        (b'{"custom_id": "a", ', "invalid_json_line", None, "not valid JSON"),
        (b'{"custom_id": "caf\xe9"}', "invalid_encoding", None, "at byte 18"),
        (b'{"custom_id": "\\ud800"}', "invalid_json_line", None, "surrogate"),
        (b"[" * 300 + b"]" * 300, "invalid_json_line", None, "nested more than 200"),
        (b"[]", "invalid_json_line", None, "one JSON object"),
        (b"\0\0\0\0", "invalid_json_line", None, "not valid JSON"),
        (request("long", prompt="x" * 2**17), "request_too_large", None, "over the limit"),
        (good, "duplicate_custom_id", "custom_id", "as on line 1"),
        (good | {"custom_id": None}, "invalid_custom_id", "custom_id", "missing"),
        (good | {"custom_id": 7}, "invalid_custom_id", "custom_id", "got 7"),
        (request("url", CHAT, prompt="Hi"), "invalid_url", "url", "/v1/completions"),
        (request("method", prompt="Hi") | {"method": "GET"}, "invalid_method", "method", "GET"),
        (request("body") | {"body": "Hi"}, "invalid_request", "body", "an object"),
        (request("stream", prompt="Hi", stream=True), "unsupported_parameter", "stream", "whole replies"),
        (request("model", prompt="Hi", model="gpt-4o"), "model_not_found", "model", "'gpt-4o' is not served"),
        (request("models", prompt="Hi", model=["a"]), "invalid_request", "model", "a string"),
        (request("field", prompt="Hi", temperature=-1), "invalid_request", "temperature", "got -1"),
        (request("context", prompt="word " * 300), "context_length_exceeded", "prompt", "256 tokens"),
    ]
    last = {"custom_id": "last", "body": {"prompt": "Hi", "model": "small"}}
    async with start() as (_, client):
        batch = await client.until(await client.create(jsonl(good, b"", *(row[0] for row in bad), last)))
        output, errors = await client.results(batch)
    assert (batch.status, batch.errors) == ("completed", None)
    assert batch.request_counts.to_dict() == {"total": len(bad) + 2, "completed": 2, "failed": len(bad)}
    assert [line["custom_id"] for line in output] == ["good", "last"]
    for number, (line, (given_line, code, param, words)) in enumerate(zip(errors, bad, strict=True), 3):
        error, reply = line["error"], line["response"]["body"]["error"]
        assert (error["line"], error["code"], error["param"]) == (number, code, param)
        assert words in error["message"] and reply["message"] == error["message"]
        is_known = code not in ("invalid_custom_id", "request_too_large") and isinstance(given_line, dict)
        assert line["custom_id"] == (given_line["custom_id"] if is_known else None)


@pytest.mark.parametrize(
    ("data", "code"),
    [
        (b"", "empty_file"),
        (b" \r\n", "empty_file"),
        (numbered(4), "too_many_lines"),
        (b"\n" * 9, "too_many_lines"),
    ],
)
async def test_a_file_with_no_request_or_too_many_fails_its_batch(start, monkeypatch, data, code):
    monkeypatch.setattr(planning, "MAX_REQUESTS", 3)
    monkeypatch.setattr(planning, "MAX_LINES", 8)
    async with start() as (gateway, client):
        batch = await client.create(data)
        assert batch == await client.batches.retrieve(batch.id)
    assert (batch.status, batch.errors.data[0].code, gateway.mesh.started) == ("failed", code, [])
    assert batch.failed_at
