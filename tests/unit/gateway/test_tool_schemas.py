"""Schemas as generators write them, held exactly in both ways of writing arguments."""

import json

import pytest

from baton.gateway.errors import ApiError
from baton.gateway.tools.formats import FORMATS
from tests.unit.gateway.families import FAMILIES, load_family
from tests.unit.gateway.test_tool_formats import allows, plan, said
from tests.unit.grammars.test_strings import ZOD_EMAIL


def tools(properties, strict=True, **more):
    schema = {"type": "object", "properties": properties, **more}
    return [{"function": {"name": "f", "strict": strict, "parameters": schema}}]


@pytest.fixture(scope="module", params=["hermes", "qwen3-coder"])
def model(request, tmp_path_factory):
    return load_family(tmp_path_factory.mktemp("family"), FAMILIES[request.param])


@pytest.mark.parametrize(
    ("schema", "good", "bad"),
    [
        ({"anyOf": [{"not": {}}, {"type": "integer"}]}, 1, True),
        ({"type": "integer", "minimum": -(2**63), "maximum": 2**63 - 1}, -(10**17), 2**63),
        ({"type": "integer", "minimum": 0, "maximum": 2**64 - 1}, 5, -1),
        ({"type": "number", "maximum": 1.7976931348623157e308}, 1.5, None),
        (
            {"type": "array", "items": {"type": "string", "format": "email", "pattern": ZOD_EMAIL}},
            ["a.b@c.de"],
            ["a..b@c.de"],
        ),
    ],
)
def test_a_generated_schema_is_enforced(model, schema, good, bad):
    form, offered = FORMATS[model.habits.format.name], tools({"a": schema})
    assert allows(model, form.write([("f", {"a": good})]), tools=offered)
    assert not allows(model, form.write([("f", {"a": bad})]), tools=offered)


def test_a_key_may_hold_a_control_character(tmp_path):
    model = load_family(tmp_path, FAMILIES["qwen3-coder"])
    call = model.habits.format.write([("f", {"a\x7f": 1})])
    assert allows(model, call, tools=tools({"a\x7f": {"type": "integer"}}))


@pytest.mark.parametrize(
    "hard",
    [
        {"type": "array", "uniqueItems": True},
        {"type": "ARRAY"},
        {"type": "list", "maxItems": None, "pattern": "("},
        {"$ref": "https://example.org/tags.json"},
        {"$ref": "#/properties/tags"},
        {"enum": []},
        "array",
    ],
)
def test_one_hard_or_faulty_property_frees_no_other(model, hard):
    form = FORMATS[model.habits.format.name]
    offered = tools({"size": {"enum": ["small", "large"]}, "tags": hard}, False, required=["size", "tags"])
    assert allows(model, form.write([("f", {"size": "small", "tags": []})]), tools=offered)
    for bad in ({"size": "huge", "tags": []}, {"size": "small"}, {"a parameter": "its value"}):
        assert not allows(model, form.write([("f", bad)]), tools=offered)


def test_a_strict_tool_with_a_faulty_property_is_refused_by_its_place(model):
    with pytest.raises(ApiError, match="strict tool 'f' cannot be enforced: #/properties/a/type is 'STRING'"):
        plan(model, tools=tools({"a": {"type": "STRING"}}))


@pytest.mark.parametrize(
    ("schema", "good", "bad"),
    [
        ({"type": "string", "pattern": "^[a-z]+$"}, "abc", "aBc"),
        ({"type": "string", "format": "date"}, "2024-02-29", "2023-02-29"),
        ({"anyOf": [{"$ref": "#/$defs/size"}, {"type": "null"}]}, "small", "huge"),
        ({"anyOf": [{"$ref": "#/$defs/size"}, {"type": "null"}]}, None, ""),
    ],
)
def test_a_string_is_written_as_the_model_would_whatever_holds_it(model, schema, good, bad):
    form, offered = (
        FORMATS[model.habits.format.name],
        tools({"a": schema}, **{"$defs": {"size": {"const": "small"}}}),
    )
    assert said(model, form.write([("f", {"a": good})]), tools=offered)[2] == [("f", json.dumps({"a": good}))]
    assert not allows(model, form.write([("f", {"a": bad})]), tools=offered)
