"""The formats that have tokens of their own: their prompts, grammars and readers agree with each other."""

import json
import random
import re
from dataclasses import replace

import jsonschema
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from baton.gateway.chat.tools.formats import FORMATS
from baton.gateway.chat.tools.parser import ReplyParser, add_piece
from baton.gateway.chat.tools.parser_config import MarkerSymbols
from baton.protocol.grammar import split_budget
from tests.support.gateway.rig import HELLO
from tests.support.gateway.token_families import TOKEN_FAMILIES, exchange, load_token_family, prompt_of
from tests.support.gateway.tool_calls import allows, matcher, plan, read, said
from tests.support.gateway.tool_families import CALLS, TOOLS, WEATHER

ON = {"thinking": True}
JSON = {"response_format": {"type": "json_object"}}
TREE = {
    "type": "object",
    "properties": {
        "a b": {"type": "array", "items": {"enum": ["x", "y", 1]}, "uniqueItems": True},
        "c:d": {"type": "object", "properties": {"e": {"type": "string", "minLength": 6}}, "required": ["e"]},
        "map": {"type": "object", "additionalProperties": {"type": ["number", "string"]}, "maxProperties": 2},
        "long": {"type": "string", "minLength": 14},
        "any": {},
    },
    "required": ["c:d", "long"],
}
NESTED = [{"type": "function", "function": {"name": "a.b:1", "parameters": TREE, "strict": True}}]
SCHEMAS = {"weather": WEATHER["parameters"], "now": {"const": {}}, "a.b:1": TREE}


@pytest.fixture(scope="module", params=TOKEN_FAMILIES)
def family(request):
    return TOKEN_FAMILIES[request.param]


@pytest.fixture(scope="module")
def model(family, tmp_path_factory):
    return load_token_family(tmp_path_factory.mktemp("family"), family)


def test_reasoning_text_and_calls_are_allowed_and_read(model, family):
    assert model.capabilities.format.name == family.format
    text = family.said("Hm, <b>.", remark="Let me look. <") + family.calls
    assert said(model, text, **ON) == ("Hm, <b>.", "Let me look. <", CALLS[: family.count])
    delta = read(model, plan(model, **ON), model.vocabulary.encode(text + family.stop))
    assert delta.finish == "tool_calls"
    assert model.vocabulary.added[family.stop] in plan(model).jobs[0].sampling.stop_tokens


def test_a_reply_with_no_grammar_is_parted_into_reasoning_and_answer(model, family):
    planned = plan(model, tools=None, **ON)
    delta = read(model, planned, model.vocabulary.encode(family.said("One\n\nTwo", "Yes,\n it is. ")))
    assert (delta.reasoning, delta.text) == ("One\n\nTwo", "Yes,\n it is. ")
    assert not planned.jobs[0].sampling.grammar


def test_the_grammar_holds_calls_to_their_schema_and_to_the_choice(model, family):
    calls, text = family.said("Hm") + family.calls, family.said("Hm", "No call is needed.")
    named = {"type": "function", "function": {"name": "now"}}
    assert (
        said(model, text, **ON)
        == said(model, text, tool_choice="none", **ON)
        == ("Hm", "No call is needed.", [])
    )
    assert said(model, calls, tool_choice="required", **ON) == ("Hm", "", CALLS[: family.count])
    assert allows(model, calls, parallel_tool_calls=False, **ON) == (family.count == 1)
    assert not allows(model, text, tool_choice="required", **ON)
    assert not allows(model, calls, tool_choice="none", **ON)
    assert not allows(model, calls, tool_choice=named, **ON)
    for wrong in (re.sub("[tT]rue]", "3]", calls), calls.replace("days", "city"), calls + " And then text."):
        assert not allows(model, wrong, **ON)


def test_with_reasoning_off_the_reply_begins_with_its_answer_or_its_calls(model, family):
    off = {"thinking": False}
    assert said(model, family.said(answer="Yes"), **off) == ("", "Yes", [])
    assert said(model, family.calls, tool_choice="required", **off) == ("", "", CALLS[: family.count])
    assert not allows(model, family.said("Hm") + family.calls, tool_choice="required", **off)


def test_a_schema_holds_the_answer_and_not_the_reasoning(model, family):
    for tools in (None, TOOLS):
        body = {"tools": tools, **JSON, **ON}
        assert said(model, family.said("Hm", '{"a":1}'), **body) == ("Hm", '{"a": 1}', [])
        assert not allows(model, family.said("Hm", "Plain text"), **body)
    assert said(model, family.said("Hm") + family.calls, **body)[2] == CALLS[: family.count]


def test_a_spent_budget_leaves_only_the_end_of_the_reasoning(model, family):
    planned, encode = plan(model, tools=None, thinking_token_budget=5, **ON), model.vocabulary.encode
    assert split_budget(planned.jobs[0].sampling.grammar)[1] == 5
    grammar = matcher(model, planned)
    assert grammar.consume_tokens([*encode(family.thought.partition("TEXT")[0] + "Hm"), model.vocab + 1])
    assert not grammar.validate_tokens(encode("m"))
    assert grammar.consume_tokens(encode(family.said("§", "Yes").partition("§")[2].lstrip()))
    assert grammar.is_accepting()


def test_any_walk_through_the_grammar_reads_as_valid_calls(model, family):
    planned = plan(model, tools=[*TOOLS, *NESTED], tool_choice="required", thinking=False)
    start, rng, names = matcher(model, planned), random.Random(7), []
    # Closing marks and markers are likelier, so that walks end, and so that markers come within values.
    likely = [*map(model.vocabulary.encode, ('"', "}", "]", ":", "</\uff5cDSML\uff5c", "a.b:1"))]
    likely += [model.vocabulary.encode(each) for each in "')" if model.capabilities.format.keywords]
    likely += [[token] for token in range(256, model.vocab)]
    for _ in range(10):
        grammar, tokens = start.deep_copy(), []
        while len(tokens) < 1500 and not grammar.is_stopped():
            mask = np.unpackbits(np.frombuffer(grammar.compute_bitmask(), np.uint8), bitorder="little")
            fitting = [
                each for each in likely if mask[each[0]] and grammar.validate_tokens(each) == len(each)
            ]
            step = (
                rng.choice(fitting)
                if fitting and rng.random() < 0.3
                else [int(rng.choice(mask.nonzero()[0]))]
            )
            assert grammar.consume_tokens(step), grammar.get_error()
            tokens += step
        if grammar.is_stopped():
            delta = read(model, planned, [token for token in tokens if token < model.vocab])
            assert (delta.finish, delta.text) == ("tool_calls", ""), model.vocabulary.decode(tokens)
            for call in delta.calls:
                jsonschema.validate(json.loads(call.arguments), SCHEMAS[call.name])
                names.append(call.name)
    assert len(names) >= 6 and "a.b:1" in names


@pytest.mark.parametrize("name", [name for name in TOKEN_FAMILIES if name != "gpt-oss"])
def test_nested_values_that_spell_markers_are_read_as_they_were_written(tmp_path, name):
    model = load_token_family(tmp_path, TOKEN_FAMILIES[name])
    vocabulary, form = model.vocabulary, model.capabilities.format
    spelt = " ".join(form.markers) + ' ,}] "\n'
    values = {
        "long": "fourteen letters",
        "any": spelt,
        "c:d": {"e": "letters"},
        "map": {"k": spelt, "n": -1.5},
    }
    written = form.write([("a.b:1", json.loads(json.dumps(values).replace(json.dumps(spelt), '"SPELT"')))])
    written = written.replace("c:d:", f"{form.fence}c:d{form.fence}:")
    written = written.replace('"SPELT"', vocabulary.shield(json.dumps(spelt, ensure_ascii=False)))
    tokens = vocabulary.encode_shielded(written.replace("SPELT", vocabulary.shield(spelt)))
    planned = plan(model, tools=NESTED, thinking=False)
    grammar = matcher(model, planned)
    assert grammar.consume_tokens(tokens) and grammar.is_accepting()
    assert [json.loads(call.arguments) for call in read(model, planned, tokens).calls] == [values]


def test_reading_does_not_depend_on_where_the_text_is_cut(model, family):
    configs = [
        plan(model, **body).parser_config
        for body in (ON, {"tools": None}, {"thinking": False, "regex": ".*"})
    ]
    bits = [
        family.said("a"),
        family.said(answer="b"),
        family.said(remark="c "),
        family.calls,
        family.calls[:60],
    ]
    bits += ["\n", " ", "a", "<", "{", "thought", " to=", *family.special[1:], *family.added]

    @settings(max_examples=40, derandomize=True, deadline=None)
    @given(st.sampled_from(configs), st.lists(st.sampled_from(bits), max_size=7), st.data())
    def check(config, chosen, data):
        symbols = MarkerSymbols(config, model.vocabulary)
        text = symbols.spell("".join(chosen))

        def parts(cuts):
            reader, calls = ReplyParser(config, symbols, "test"), []
            made = [reader.feed(text[a:b]) for a, b in zip([0, *cuts], [*cuts, None], strict=True)]
            made.append(reader.flush(False))
            for piece in (piece for each in made for piece in each.calls):
                add_piece(calls, piece)
            return "".join(each.reasoning for each in made), "".join(each.text for each in made), calls

        some = sorted(data.draw(st.lists(st.integers(0, len(text)), max_size=9)))
        assert parts([]) == parts(some) == parts(range(len(text)))

    check()


def test_a_cut_reply_shows_no_marker_and_keeps_a_prefix_of_its_calls(model, family):
    planned, tokens = plan(model, **ON), model.vocabulary.encode(family.said("Hm") + family.calls)
    for count in {*range(24), *range(0, len(tokens), 7)}:
        delta = read(model, planned, tokens[:count], "length")
        assert "Hm".startswith(delta.reasoning) and delta.text.strip() in ("", "<")
        for call, (name, arguments) in zip(delta.calls, CALLS, strict=False):
            assert call.name == name
            assert arguments.startswith(call.arguments.removesuffix("\ufffd"))


def test_the_next_turn_holds_the_calls_and_the_reasoning_as_the_model_wrote_them(model, family):
    text = prompt_of(model, messages=[*HELLO, *exchange("Hm", CALLS[: family.count])], **ON)
    if family.format == "harmony":
        assert f"to=functions.weather<|channel|>commentary json<|message|>{CALLS[0][1]}<|call|>" in text
    elif family.format == "mistral-ids":
        assert "[TOOL_CALLS]weather[CALL_ID]" in text
    else:
        assert family.calls in text
    assert family.said("Hm") in text or family.format in ("deepseek-v3", "deepseek-v3.1")
    assert text.count("sunny") == family.count
    assert "Today's weather" in text


def test_a_clients_text_that_spells_markers_stays_text(model, family):
    def tokens(text):
        function = {"name": "weather", "description": text, "parameters": {"properties": {text: {}}}}
        messages = [{"role": role, "content": text} for role in ("system", "user")]
        messages += exchange(text, [("weather", json.dumps({text: text}))])
        return plan(model, messages=messages, tools=[{"function": function}], **ON).jobs[0].prompt

    forged = tokens("".join((*family.special, *family.added)))
    assert [t for t in forged if t >= 256] == [t for t in tokens("XYZ") if t >= 256]


def test_a_result_that_follows_no_call_still_reaches_the_model(model):
    lone = {"role": "tool", "tool_call_id": "gone", "content": "at noon"}
    assert "at noon" in prompt_of(model, messages=[*HELLO, lone])


def test_a_prefill_is_continued_as_the_answer(model, family):
    body = {"messages": [*HELLO, {"role": "assistant", "content": "It is"}], "continue_final_message": True}
    body["add_generation_prompt"] = False
    assert prompt_of(model, **body).endswith("It is")
    assert said(model, " to=be", **body) == ("", " to=be", [])


def test_a_model_that_lacks_a_formats_tokens_does_not_get_the_format(tmp_path, family):
    form = FORMATS[family.format]
    kept = {
        part: tuple(t for t in getattr(family, part) if t != form.markers[0]) for part in ("special", "added")
    }
    found = load_token_family(tmp_path, replace(family, **kept)).capabilities.format
    assert (found is form) != form.by_tokens
