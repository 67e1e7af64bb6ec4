"""What a template is told when it refuses the effort that a client asks for."""

import pytest

from baton.gateway.errors import ApiError
from tests.support.gateway.token_families import prompt_of
from tests.support.gateway.tool_families import CODER, FAMILIES, load_family, refuse

SHOWN = "[{{ reasoning_effort | default('unset') }}]"
# As Qwen3.8's, which looks at the effort only while it reasons.
WHILE_ON = "enable_thinking is not false and reasoning_effort | default('xhigh') not in "
QWEN = WHILE_ON + "('low', 'medium', 'xhigh')"
ALWAYS = "reasoning_effort | default('low') not in ('low', 'high')"


def accepting(folder, refusal):
    return load_family(folder, FAMILIES["qwen3-coder"], refuse(refusal) + SHOWN + CODER)


def told(model, **body):
    return prompt_of(model, **body).partition("[")[2].partition("]")[0]


@pytest.mark.parametrize(
    ("refusal", "expected"),
    [
        (QWEN, "none low low medium xhigh xhigh xhigh"),
        (ALWAYS, "unset low low high high high high"),
        (WHILE_ON + "('none', 'xhigh')", "none xhigh xhigh xhigh xhigh xhigh xhigh"),
        ("false", "none minimal low medium high xhigh max"),
    ],
)
def test_a_refused_effort_becomes_the_nearest_that_is_accepted(tmp_path, refusal, expected):
    model = accepting(tmp_path, refusal)
    asked = ("none", "minimal", "low", "medium", "high", "xhigh", "max")
    assert [told(model, reasoning_effort=effort) for effort in asked] == expected.split()


def test_the_switch_decides_which_efforts_are_refused(tmp_path):
    model = accepting(tmp_path, QWEN)
    assert told(model, enable_thinking=True, reasoning_effort="none") == "low"
    assert told(model, enable_thinking=False, reasoning_effort="high") == "high"


@pytest.mark.parametrize(
    "body", [{"reasoning_effort": "heroic"}, {"chat_template_kwargs": {"reasoning_effort": "high"}}]
)
def test_an_unknown_effort_or_a_templates_own_variable_is_passed_as_given(tmp_path, body):
    with pytest.raises(ApiError, match="refused the messages"):
        prompt_of(accepting(tmp_path, QWEN), **body)
