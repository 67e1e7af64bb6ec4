"""Bodies with images in them, which may be larger than others."""

import base64
import io
import json
import random

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from baton.gateway.errors import ApiError
from baton.gateway.http import base64_strings, request_body
from baton.gateway.http.request_body import MAX_BODY_BYTES, MAX_TEXT_BYTES, BodyText, parse_json
from baton.gateway.images.spec import MAX_FILE_BYTES
from tests.support.gateway.rig import CHAT, HELLO

DIGITS = base64.b64encode(random.Random(0).randbytes(2**16)).decode()
# How JSON writers spell base64: Python, PHP, .NET and Gson.
SPELLINGS = [("", ""), ("/", "\\/"), ("+", "\\u002B"), ("=", "\\u003d")]

PIECES = st.sampled_from(["A" * 40, "/+" * 9, "data:", "\\", '"', "\n", "é", "😀", " ", ",", "]"])
TEXTS = st.lists(PIECES, max_size=6).map("".join)
VALUES = st.recursive(
    TEXTS | st.integers(0, 9), lambda inner: st.lists(inner) | st.dictionaries(TEXTS, inner), max_leaves=8
)


def outcome(parse):
    try:
        return parse()
    except ApiError as error:
        return error.status


@settings(max_examples=60, derandomize=True, deadline=None, database=None)
@given(st.lists(VALUES, max_size=3), st.booleans(), st.sampled_from(SPELLINGS), st.integers(0, 999))
def test_taking_strings_out_changes_no_value_and_mends_no_body(value, escaped, spelling, lost):
    data = json.dumps([value, {"url": "B" * 50}], ensure_ascii=escaped).replace(*spelling).encode()
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(base64_strings, "LEAST_BYTES", 33)
        patch.setattr(base64_strings, "PIECE_BYTES", 16)
        assert BodyText(data).parse() == json.loads(data)
        damaged = data[: lost % len(data)] + data[lost % len(data) + 1 :]
        assert outcome(BodyText(damaged).parse) == outcome(lambda: parse_json(damaged))


@pytest.mark.parametrize("spelling", SPELLINGS)
@pytest.mark.parametrize("indent", [None, 2])
def test_only_images_may_take_a_body_past_the_limit_for_text(monkeypatch, spelling, indent):
    monkeypatch.setattr(request_body, "MAX_TEXT_BYTES", 2**15)
    monkeypatch.setattr(base64_strings, "PIECE_BYTES", 1000)
    wrapped = base64.encodebytes(base64.b64decode(DIGITS)).decode()

    def parsed(value):
        data = json.dumps(value, indent=indent).replace(*spelling).encode()
        return outcome(lambda: BodyText(data).parse())

    def saying(*parts):
        return {"messages": [{"content": ["😀", *parts]}]}

    url, block = f"data:image/png;base64,{DIGITS}", {"type": "image", "source": {"data": wrapped}}
    for body in (
        saying(
            {"type": "image_url", "image_url": {"url": url}},
            block,
            {"type": "tool_result", "content": [block]},
        ),
        {"request": saying(block)},
        {"input": [{"output": {"type": "computer_screenshot", "image_url": url}}]},
        {"input": [{"content": [{"type": "input_image", "image_url": url}]}]},
        {"images": [DIGITS] * 2, "messages": [{"images": [DIGITS]}]},
    ):
        assert parsed(body) == body
    for body in (
        {"input": [DIGITS]},
        {"tools": [{"parameters": {"examples": [block]}}]},
        {"messages.images": DIGITS},
        saying({"type": "tool_use", "input": block}),
        saying({"type": "document", "source": {"type": "text", "data": DIGITS}}),
        saying({"type": "record", "image": DIGITS}),
        saying({"type": "image_url", "image_url": "a b " * 2**14}),
        saying(block, "a b " * 2**14),
    ):
        assert parsed(body) == 413


def test_the_largest_file_fits_with_its_line_breaks():
    assert MAX_FILE_BYTES * 4 // 3 * 80 // 76 < MAX_BODY_BYTES - 2**20


async def test_a_body_past_the_limit_for_text_is_served_if_the_rest_is_an_image(gateway):
    gateway.say("Hi", 2)
    large = DIGITS * (MAX_TEXT_BYTES // len(DIGITS) + 1)
    for earlier, status in (({"content": "See", "images": [large]}, 200), ({"content": large}, 413)):
        body = {"messages": [{"role": "user", **earlier}, {"role": "assistant", "content": "Yes"}, *HELLO]}
        assert (await gateway.call("POST", CHAT, data=io.BytesIO(json.dumps(body).encode())))[0] == status
