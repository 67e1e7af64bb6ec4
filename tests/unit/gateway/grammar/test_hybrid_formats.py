"""What the hybrid families' formats add: values written as in Python, and their templates' habits."""

import json
from dataclasses import replace

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from structlog.testing import capture_logs

from baton.gateway.chat.tools.arguments import KeywordArguments
from tests.support.gateway.rig import HELLO
from tests.support.gateway.token_families import TOKEN_FAMILIES, exchange, load_token_family, prompt_of
from tests.support.gateway.tool_calls import allows, matcher, plan, read, said
from tests.support.gateway.tool_families import CALLS, FAMILIES, HYBRID_FAMILIES, load_family, refuse

LFM = TOKEN_FAMILIES["lfm2.5"]
TEXTS = st.text("aTN'\"\\\n\t\x01\x7f=,()[}é😀 ", max_size=6)
VALUES = st.recursive(
    st.none() | st.booleans() | st.integers(-99, 99) | st.sampled_from([1.5, -2e-07]) | TEXTS,
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(TEXTS, inner, max_size=3),
    max_leaves=6,
)


def offering(**properties):
    parameters = {"type": "object", "properties": properties}
    return {"tools": [{"function": {"name": "f", "strict": True, "parameters": parameters}}]}


def call(arguments):
    return f"<|tool_call_start|>[f({arguments})]<|tool_call_end|>"


def element(value):
    return f"<tool_call>\n<function=f>\n<parameter=a>\n{value}\n</parameter>\n</function>\n</tool_call>"


@pytest.fixture(scope="module")
def lfm(tmp_path_factory):
    return load_token_family(tmp_path_factory.mktemp("lfm"), LFM)


@pytest.fixture(scope="module")
def qwen(tmp_path_factory):
    return load_family(tmp_path_factory.mktemp("qwen"), HYBRID_FAMILIES["qwen3.5"])


def test_any_value_is_read_from_pythons_spelling_and_from_jsons(lfm):
    planned = plan(lfm, **offering(a={}, b={}))
    start = matcher(lfm, planned)

    @settings(max_examples=80, derandomize=True, deadline=None)
    @given(VALUES, st.sampled_from([repr, json.dumps]))
    def check(value, spell):
        written = f"a={spell(value)}, b=None"
        grammar, tokens = start.deep_copy(), lfm.vocabulary.encode(call(written))
        assert grammar.consume_tokens(tokens) and grammar.is_accepting()
        (made,) = read(lfm, planned, tokens).calls
        assert json.loads(made.arguments) == {"a": value, "b": None}
        assert KeywordArguments().take(f"({written}), g(") == (made.arguments, ", g(")

    check()


@pytest.mark.parametrize(
    ("schema", "good", "meant", "bad"),
    [
        ({"type": "string"}, "'one\ntwo \"2\"'", 'one\ntwo "2"', "None"),
        ({"type": "string", "maxLength": 2}, r"'\'\x41'", "'A", "'abc'"),
        ({"enum": ["it's", None]}, r"'it\'s'", "it's", "'its'"),
        ({"type": "string", "pattern": "^a+$"}, "'aa'", "aa", "'ab'"),
        ({"const": True}, "True", True, "False"),
        (
            {"items": {"enum": ["x", False]}, "uniqueItems": True},
            "['x', False]",
            ["x", False],
            "['x', \"x\"]",
        ),
        ({"type": "object", "required": ["k"]}, "{'k': [None]}", {"k": [None]}, "{'j': 1}"),
    ],
)
def test_a_schema_holds_a_value_in_pythons_spelling(lfm, schema, good, meant, bad):
    body = offering(a=schema)
    ((_, arguments),) = said(lfm, call(f"a={good}"), **body)[2]
    assert json.loads(arguments) == {"a": meant}
    assert not allows(lfm, call(f"a={bad}"), **body)
    assert not allows(lfm, call(good), **body)


def test_a_key_that_is_no_keyword_is_quoted(lfm):
    values = {"a b=": 1, "True": True, "x-y": "z"}
    text = lfm.capabilities.format.write([("f", values)])
    assert text == call('"a b="=1, True=True, x-y="z"')
    for body in (
        offering(**{key: {} for key in values}),
        {"tools": [{"function": {"name": "f", "parameters": {"type": "object"}}}]},
    ):
        assert said(lfm, text, **body)[2] == [("f", json.dumps(values))]


def test_baton_writes_the_calls_that_an_lfm2_template_leaves_out(tmp_path):
    start, end = LFM.template.index("{% if m.tool_calls %}"), LFM.template.index("<|im_end|>{% endfor %}")
    family = replace(LFM, template=LFM.template[:start] + LFM.template[end:])
    with capture_logs() as logs:
        model = load_token_family(tmp_path, family)
    assert not [each for each in logs if each["log_level"] == "warning"]
    text = prompt_of(model, messages=[*HELLO, *exchange("Hm", CALLS)])
    assert f"{LFM.calls}<|im_end|><|im_start|>tool\nsunny Hm" in text


@pytest.mark.parametrize(
    ("schema", "written", "meant"),
    [
        ({"type": "boolean"}, "True", True),
        ({"type": "boolean"}, "false", False),
        ({"type": ["integer", "null"]}, "None", None),
        ({"type": ["string", "null"]}, "None", None),
        ({"type": ["string", "null"]}, "None yet", "None yet"),
        ({"type": ["string", "null"]}, "True", "True"),
        ({"type": "string"}, "None", "None"),
        ({}, "False", False),
        ({}, "Falsehood", "Falsehood"),
    ],
)
def test_a_constant_may_be_pythons_where_the_schema_allows_it(qwen, schema, written, meant):
    assert said(qwen, element(written), **offering(a=schema))[2] == [("f", json.dumps({"a": meant}))]


def test_pythons_constants_are_held_to_the_schema_and_are_no_part_of_the_older_format(qwen, tmp_path):
    assert not allows(qwen, element("None"), **offering(a={"type": "boolean"}))
    assert not allows(qwen, element("True"), **offering(a={"type": "integer"}))
    coder = load_family(tmp_path, FAMILIES["qwen3-coder"])
    assert said(coder, element("True"), **offering(a={}))[2] == [("f", '{"a": "True"}')]


def test_a_template_that_needs_a_question_gets_an_empty_one(qwen):
    system = {"role": "system", "content": "A rule"}
    assert "A rule<|end|><|user|><|end|><|assistant|>" in prompt_of(qwen, messages=[system])
    assert "<|user|><|end|><|assistant|><tool_call>" in prompt_of(qwen, messages=exchange("Hm"))
    assert prompt_of(qwen, messages=[system, *HELLO]).count("<|user|>") == 1


def test_a_system_message_is_not_left_alone_where_the_template_would_fail(tmp_path):
    family = HYBRID_FAMILIES["nemotron"]
    model = load_family(tmp_path, family, refuse("messages[-1].role == 'system'") + family.template)
    system = {"role": "system", "content": "A rule"}
    assert "A rule<|end|><|user|><|end|>" in prompt_of(model, messages=[system])
    assert "<|user|>" not in prompt_of(model, messages=[system, *exchange("Hm")])


def test_a_prefill_stays_the_answer_where_the_template_opens_a_thought_before_it(tmp_path):
    family = HYBRID_FAMILIES["nemotron"]
    opened = "{{ '<think>\\n' if loop.last and m.role == 'assistant' }}{{ m.content }}"
    model = load_family(tmp_path, family, family.template.replace("{{ m.content }}", opened))
    body = {"continue_final_message": True, "add_generation_prompt": False}
    for content, ending in (("It is", "\n</think>\n\nIt is"), ("Hm</think>It is", "Hm</think>It is")):
        messages = [*HELLO, {"role": "assistant", "content": content}]
        assert prompt_of(model, messages=messages, **body).endswith(f"<|assistant|><think>\n{ending}")
