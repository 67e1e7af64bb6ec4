"""An Ollama model's `system`, `params` and `messages`."""

from dataclasses import replace

import pytest
from structlog.testing import capture_logs

from baton.gateway.chat.sampling_fields import ollama_parameters
from baton.gateway.errors import StartError
from baton.protocol.defaults import RequestDefaults
from tests.support.gateway.ollama_models import OLDER, ollama_text_model
from tests.support.gateway.rig import HELLO
from tests.support.gateway.token_families import prompt_of
from tests.support.gateway.tool_calls import plan

LINES = "{{ range .Messages }}{{ .Role }}: {{ .Content }}\n{{ end }}"


def sampling(model, **body):
    return plan(model, tools=None, **body).jobs[0].sampling


def test_what_params_leaves_out_is_as_in_ollama(tmp_path):
    (tmp_path / "generation_config.json").write_text('{"temperature": 0.1, "repetition_penalty": 1.3}')
    found = sampling(ollama_text_model(tmp_path, template=OLDER, params={"top_p": 0.5}))
    assert (found.temperature, found.top_k, found.top_p, found.penalises) == (0.8, 40, 0.5, False)


def test_params_lie_beneath_the_operators_defaults_and_the_request(tmp_path):
    params = {
        "temperature": 0.25,
        "top_k": 7.0,
        "min_p": 0.1,
        "seed": 9,
        "num_predict": 5,
        "presence_penalty": 1,
    }
    model = ollama_text_model(tmp_path, template=OLDER, params=params, system="Own.")
    assert ollama_parameters(model.defaults_for(None)).items() >= params.items()
    model = replace(model, defaults=RequestDefaults(top_k=3, seed=4, system=""))
    found = sampling(model, seed=2)
    assert (found.temperature, found.top_k, found.min_p, found.seed) == (0.25, 3, 0.1, 2)
    assert (found.max_tokens, found.presence_penalty) == (5, 1)
    assert "system" not in prompt_of(model, tools=None)


@pytest.mark.parametrize("limit", [-2, -1, 0])
def test_a_length_that_is_not_positive_is_no_limit(tmp_path, limit):
    assert (
        sampling(ollama_text_model(tmp_path, template=OLDER, params={"num_predict": limit})).max_tokens > 8000
    )


@pytest.mark.parametrize(
    ("params", "body", "penalty", "window"),
    [
        ({}, {}, 1.2, 64),
        ({"repeat_last_n": 256}, {}, 1.2, 256),
        ({"repeat_last_n": -1}, {}, 1.2, 0),
        ({"repeat_last_n": 0}, {}, 1, 0),
        ({}, {"repetition_penalty": 1.1}, 1.1, 0),
        ({}, {"repetition_penalty": 1}, 1, 0),
    ],
)
def test_a_penalty_has_its_window(tmp_path, params, body, penalty, window):
    model = ollama_text_model(tmp_path, template=OLDER, params={"repeat_penalty": 1.2} | params)
    found = sampling(model, **body)
    assert (found.repetition_penalty, found.penalty_window) == (penalty, window)


def test_a_requests_stop_strings_replace_the_models_but_not_its_control_tokens(tmp_path):
    model = ollama_text_model(tmp_path, template=OLDER, params={"stop": ["<|pause|>", "User:"]})
    assert "User:" in plan(model, tools=None).request.stop
    for body in ({"stop": "x"}, {"stop": []}, {"response_format": {"type": "json_object"}}):
        planned = plan(model, tools=None, **body)
        assert "User:" not in planned.request.stop
        assert model.vocabulary.added["<|pause|>"] in planned.jobs[0].sampling.stop_tokens


def test_a_parameter_that_is_not_applied_is_named_in_the_log(tmp_path):
    idle = {"typical_p": 1, "mirostat_tau": 5, "num_gpu": 99, "temperature": 0.5}
    with capture_logs() as logs:
        params = idle | {"mirostat": 2, "presence_penalty": 9, "novel": "x", "num_ctx": 8}
        model = ollama_text_model(tmp_path, template=OLDER, params=params)
    warning, note = logs
    assert (warning["settings"], note["num_ctx"]) == (["presence_penalty 9", "mirostat 2", "novel 'x'"], 8)
    assert (sampling(model).temperature, sampling(model).presence_penalty, model.context) == (0.5, 0, 8192)


def test_the_example_turns_follow_the_system_prompt_whoever_gives_it(tmp_path):
    examples = [{"role": "user", "content": "a"}, {"role": "Assistant", "content": "b"}]
    model = ollama_text_model(
        tmp_path, template=LINES, system="\ufeffOwn <|pause|>".encode(), messages=examples
    )
    rest = "\nuser: a\nassistant: b\nuser: Hello\n"
    assert prompt_of(model, tools=None) == "system: Own <|pause|>" + rest
    assert max(plan(model, tools=None).jobs[0].prompt) < 256
    assert (
        prompt_of(model, tools=None, messages=[{"role": "system", "content": "S"}, *HELLO])
        == "system: S" + rest
    )


def test_a_broken_list_of_messages_is_refused_by_name(tmp_path):
    with pytest.raises(StartError, match=r"`messages`\[0\]\['role'\] is invalid"):
        ollama_text_model(tmp_path, messages=[{"role": "robot"}])
