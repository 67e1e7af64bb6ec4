"""The table of fields against the SDKs' request types, the parsers, the server and the manual."""

import typing
from importlib import import_module

import pytest
from pydantic import BaseModel
from typing_extensions import get_type_hints, is_typeddict

from baton.gateway.api.anthropic.requests import CountBody, MessagesBody
from baton.gateway.api.common.fields import ROWS, TABLE, IdleTest, Route
from baton.gateway.api.common.unread_images import IMAGE_FIELDS, IMAGE_SETTINGS
from baton.gateway.api.openai.requests import ChatBody, CompletionBody
from baton.gateway.api.responses.requests import ResponseBody
from baton.gateway.api.tokenize import DetokenizeBody, TokenizeBody
from baton.gateway.errors import ApiError
from baton.gateway.json_body import validate
from ops import field_table
from tests.support.gateway.rig import CHAT, COMPLETIONS, HELLO, LIVE, turn

# Each route's path, parser and smallest body.
ROUTES = {
    Route.CHAT: (CHAT, ChatBody, {"messages": HELLO}),
    Route.COMPLETIONS: (COMPLETIONS, CompletionBody, {"prompt": "a"}),
    Route.RESPONSES: ("/v1/responses", ResponseBody, {"input": "a"}),
    Route.MESSAGES: ("/v1/messages", MessagesBody, {"messages": HELLO, "max_tokens": -1}),
    Route.COUNT_TOKENS: ("/v1/messages/count_tokens", CountBody, {"messages": HELLO}),
    Route.TOKENIZE: ("/tokenize", TokenizeBody, {"messages": HELLO}),
    Route.DETOKENIZE: ("/detokenize", DetokenizeBody, {"tokens": [5]}),
}
SDK_TYPES = [
    (Route.CHAT, "openai.types.chat.completion_create_params.CompletionCreateParamsStreaming"),
    (Route.COMPLETIONS, "openai.types.completion_create_params.CompletionCreateParamsStreaming"),
    *(
        (Route.RESPONSES, f"openai.types.{name}")
        for name in (
            "responses.response_create_params.ResponseCreateParamsStreaming",
            "responses.input_token_count_params.InputTokenCountParams",
            "beta.response_create_params.ResponseCreateParamsStreaming",
            "beta.responses.input_token_count_params.InputTokenCountParams",
        )
    ),
    *(
        (route, f"anthropic.types.{beta}{name}")
        for beta in ("", "beta.")
        for route, name in (
            (Route.MESSAGES, "message_create_params.MessageCreateParamsStreaming"),
            (Route.COUNT_TOKENS, "message_count_tokens_params.MessageCountTokensParams"),
        )
    ),
]
# Objects that the table takes as a whole.
WHOLE = {
    *("messages", "input", "system", "tools", "tool_choice", "functions", "function_call", "mcp_servers"),
    *("prediction", "output_format", "output_config.format", "refine", "delegate", "think"),
}
# Read by the route itself, and so absent from the internal request.
READ_BY_ROUTES = {
    *("model", "stream", "stream_options", "store", "background", "metadata", "prompt_cache_key"),
    *("previous_response_id", "mcp_servers", "refine", "delegate", "return_token_strs"),
}
PENALTY = {"repeat_penalty": 1.1}  # without one, its window asks for nothing
SCHEMA = {"type": "object", "required": ["a"]}
FORM = {"type": "json_schema", "schema": SCHEMA}
FUNCTION = {"name": "f", "input_schema": {}, "function": {"name": "f"}}
# For each other field that is honoured, a value that asks for something.
SAMPLES = {
    **dict.fromkeys(("prompt", "input", "system", "instructions", "suffix", "cache_salt"), "b"),
    **dict.fromkeys(("guided_regex", "regex"), "b"),
    **dict.fromkeys(("echo", "continue_final_message", "ignore_eos", "receipt", "logprobs"), True),
    **dict.fromkeys(("thinking", "enable_thinking", "think", "reasoning"), True),
    **dict.fromkeys(("add_special_tokens", "add_generation_prompt", "parallel_tool_calls"), False),
    **dict.fromkeys(("temperature", "top_p", "min_p", "presence_penalty", "frequency_penalty"), 0.5),
    **dict.fromkeys(("repetition_penalty", "repeat_penalty", "top_k", "seed", "n", "top_logprobs"), 2),
    **dict.fromkeys(("max_tokens", "max_completion_tokens", "max_output_tokens", "n_predict"), 7),
    **dict.fromkeys(("thinking_token_budget", "thinking_budget", "thinking_budget_tokens"), 7),
    **dict.fromkeys(("reasoning_budget", "reasoning_budget_tokens"), 7),
    **dict.fromkeys(("stop", "stop_sequences", "guided_choice"), ["b"]),  # noqa: RUF024
    **dict.fromkeys(("guided_json", "json_schema", "format"), SCHEMA),
    **dict.fromkeys(("response_format", "output_format"), FORM),
    "messages": [{"role": "user", "content": "b"}],
    "truncation": "auto",
    "chat_template_kwargs": {"a": 1},
    "functions": [FUNCTION],
    "function_call": "none",
    "reasoning_effort": "low",
    "output_config": {"effort": "low"},
    "logit_bias": {"5": 1},
    "options": {"top_k": 2},
    "stop_token_ids": [5],
    "structured_outputs": {"regex": "b"},
    "text": {"format": FORM},
    "skip_special_tokens": False,
    "include": ["message.output_text.logprobs"],
    "speed": "fast",
    "prediction": {"type": "content", "content": "b"},
}
ANTHROPIC_SAMPLES = {"tools": [FUNCTION], "tool_choice": {"type": "none"}, "service_tier": "standard_only"}
OPENAI_SAMPLES = {"tools": [FUNCTION | {"type": "function"}], "tool_choice": "none", "service_tier": "flex"}

every_route = pytest.mark.parametrize("route", Route, ids=lambda route: route.name)


def honoured(route):
    return {name for name, row in ROWS.items() if route in row.honoured and "[]" not in name}


def refused(route):
    names = {name for name, row in ROWS.items() if route in row.refused}
    return {name for name in names if not any(name.startswith(f"{other}.") for other in names)}


def objects_in(hint):
    if is_typeddict(hint) or (isinstance(hint, type) and issubclass(hint, BaseModel)):
        yield hint
    for argument in typing.get_args(hint):
        yield from objects_in(argument)


def names_in(kind, route, prefix=""):
    """Dotted names, down through the objects that the route honours."""
    if is_typeddict(kind):
        hints = get_type_hints(kind)
    else:
        hints = {field.alias or name: field.annotation for name, field in kind.model_fields.items()}
    for key, hint in hints.items():
        yield (name := prefix + key)
        if name in honoured(route) - WHOLE:
            for inner in objects_in(hint):
                yield from names_in(inner, route, f"{name}.")


def nest(name, value):
    for key in reversed(name.split(".")):
        value = {"messages": [HELLO[0] | value]} if key == "messages[]" else {key: value}
    return value


def meaning(route, body):
    parsed = validate(body, ROUTES[route][1])
    if route == Route.RESPONSES:
        return parsed.to_request(parsed.items)
    if route == Route.TOKENIZE:
        return parsed.to_prompt()
    return parsed.to_conversation() if route == Route.COUNT_TOKENS else parsed.to_request()


def test_a_field_has_one_row_and_one_treatment_on_each_route():
    rows = [row for rows in TABLE.values() for row in rows]
    assert sorted(name for row in rows for name in row.names.split()) == sorted(ROWS)
    assert [row.names for row in rows if row.honoured & row.refused] == []


@pytest.mark.parametrize(("route", "path"), SDK_TYPES, ids=[path for _, path in SDK_TYPES])
def test_every_field_of_the_sdks_is_listed(route, path):
    module, _, name = path.rpartition(".")
    names = set(names_in(getattr(import_module(module), name), route))
    assert "model" in names
    assert names - ROWS.keys() == set()


@every_route
def test_the_honoured_fields_are_those_that_the_parser_has(route):
    assert set(names_in(ROUTES[route][1], route)) == honoured(route)


@pytest.mark.parametrize("route", ~Route.DETOKENIZE, ids=lambda route: route.name)
def test_every_honoured_field_changes_the_internal_request(route):
    anthropic = route in Route.MESSAGES | Route.COUNT_TOKENS
    samples = SAMPLES | (ANTHROPIC_SAMPLES if anthropic else OPENAI_SAMPLES)
    for name in honoured(route) - READ_BY_ROUTES:
        if "." not in name:
            plain = ROUTES[route][2]
            if route == Route.TOKENIZE and name in ("prompt", "add_special_tokens"):
                plain = {"prompt": "a"}
            if (route, name) == (Route.CHAT, "top_logprobs"):
                plain = plain | {"logprobs": True}
            assert meaning(route, plain | {name: samples[name]}) != meaning(route, plain), name


@pytest.mark.parametrize("route", ~Route.DETOKENIZE, ids=lambda route: route.name)
def test_a_harmless_field_or_an_idle_value_changes_nothing(route):
    plain = ROUTES[route][2]
    # Inside these, a field cannot be sent alone.
    closed = ("messages[].", "input[].", "thinking.", *(f"{name}." for name in refused(route)))
    for name, row in ROWS.items():
        model_decides = name in (*IMAGE_FIELDS, *IMAGE_SETTINGS) and route not in row.refused
        if route in row.honoured or name.startswith(closed) or model_decides:
            continue
        values = [None, *(value for value in row.idle if not isinstance(value, IdleTest))]
        values += [[]] * row.empty_is_idle + [7] * (route not in row.refused)
        for value in values:
            assert meaning(route, plain | nest(name, value)) == meaning(route, plain), (name, value)


@pytest.mark.parametrize("route", ~Route.DETOKENIZE, ids=lambda route: route.name)
async def test_every_refused_field_gets_a_400_that_names_it(gateway, route):
    path, _, plain = ROUTES[route]
    assert refused(route)
    for name in refused(route):
        status, reply = await gateway.call("POST", path, json=plain | PENALTY | nest(name, 7))
        assert (status, reply["error"]["message"].split()[0]) == (400, f"`{name}`")
        if "param" in reply["error"]:
            assert (reply["error"]["param"], reply["error"]["code"]) == (name, "unsupported_parameter")
    assert not gateway.mesh.jobs


async def test_the_live_socket_refuses_what_chat_does(gateway):
    async with gateway.http.ws_connect(LIVE) as socket:
        for name in refused(Route.CHAT):
            chunks, ending = await turn(socket, {"messages": HELLO} | PENALTY | nest(name, 7))
            assert (chunks, ending["error"]["param"]) == ([], name)


def test_best_of_is_idle_only_as_one_or_as_n():
    assert meaning(Route.CHAT, {"messages": HELLO, "n": 3, "best_of": 3}).n == 3
    with pytest.raises(ApiError, match="`best_of` is 4, which is not supported"):
        meaning(Route.CHAT, {"messages": HELLO, "n": 3, "best_of": 4})


def test_an_empty_object_asks_for_a_search():
    with pytest.raises(ApiError, match="`web_search_options` is not supported"):
        meaning(Route.CHAT, {"messages": HELLO, "web_search_options": {}})


def test_the_manual_has_the_table():
    assert field_table.PAGE.read_text() == field_table.page(), "Run `python -m ops.field_table`."


CHAIN = ["dry", "top_k", "typ_p", "top_p", "min_p", "xtc", "temperature"]


@pytest.mark.parametrize(
    ("route", "beside", "name", "idle", "asking"),
    [
        (Route.CHAT, {}, "samplers", "dkypmxt", "dpykmxt"),
        (Route.CHAT, {"temperature": 0.8, "top_p": 0.9}, "samplers", "tkypmx", "dkypmxt"),
        (Route.CHAT, {"temperature": 0.8, "top_p": 1, "min_p": 0.1}, "samplers", "kptm", "kpmt"),
        (Route.CHAT, {"temperature": 0, "top_p": 0.9}, "samplers", "kpmt", "kpm"),
        (Route.CHAT, {}, "samplers", CHAIN, CHAIN[2:]),
        (Route.CHAT, {}, "samplers", ";".join(CHAIN), ";".join(CHAIN[::-1])),
        (Route.CHAT, {"max_completion_tokens": 3}, "max_new_tokens", 3, 4),
        (Route.COMPLETIONS, {"max_tokens": 3}, "max_new_tokens", 3, 4),
        (Route.RESPONSES, {"max_output_tokens": 3}, "max_new_tokens", 3, 4),
        (Route.CHAT, {"max_tokens": 3}, "max_output_tokens", 3, 4),
        (Route.MESSAGES, {"max_tokens": 3}, "max_completion_tokens", 3, 4),
        (Route.CHAT, {"stop": "x"}, "stop_sequences", ["x"], ["x", "y"]),
        (Route.MESSAGES, {"stop_sequences": ["x"]}, "stop", ["x"], "y"),
        (Route.CHAT, {}, "format", "text", "yaml"),
        (Route.MESSAGES, {}, "format", "text", "json"),
        (Route.CHAT, {}, "options", [], [1]),
        (Route.CHAT, {}, "reasoning", [], [1]),
        (Route.COMPLETIONS, {}, "reasoning", {"enabled": False}, {"enabled": True, "effort": "none"}),
        (Route.COMPLETIONS, {}, "reasoning", {"effort": "none", "exclude": True}, {"effort": "low"}),
    ],
)
def test_a_value_is_refused_only_where_it_asks_for_something(route, beside, name, idle, asking):
    plain = ROUTES[route][2] | beside
    assert meaning(route, plain | {name: idle}) == meaning(route, plain)
    with pytest.raises(ApiError, match=f"^`{name}`"):
        meaning(route, plain | {name: asking})


@pytest.mark.parametrize("name", ["repeat_last_n", "options.repeat_last_n"])
def test_a_penaltys_window_is_refused_only_beside_a_penalty(name):
    body = {"messages": HELLO} | nest(name, 256)
    assert meaning(Route.CHAT, body | {"repeat_penalty": 1.0, "presence_penalty": 0}).repetition_penalty == 1
    inside = {"options": body.get("options", {}) | {"repeat_penalty": 1.1}}
    for penalty in ({"repetition_penalty": 1.1}, {"frequency_penalty": 1}, inside):
        with pytest.raises(ApiError, match=f"^`{name}` is 256"):
            meaning(Route.CHAT, body | penalty)


def test_a_tasks_budget_is_only_advice():
    plain = ROUTES[Route.MESSAGES][2]
    advised = plain | {"output_config": {"task_budget": {"type": "tokens", "total": 50_000}}}
    assert meaning(Route.MESSAGES, advised) == meaning(Route.MESSAGES, plain)


def test_the_tools_of_any_message_are_refused():
    system = {"role": "system", "content": "a", "tools": []}
    assert not meaning(Route.CHAT, {"messages": [system, *HELLO]}).prompts[0].tools
    with pytest.raises(ApiError, match=r"`messages\[\]\.tools` is not supported.* Put them in `tools`"):
        meaning(Route.CHAT, {"messages": [system, system | {"tools": [FUNCTION]}, *HELLO]})
