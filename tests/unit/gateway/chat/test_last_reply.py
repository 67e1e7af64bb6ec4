"""A conversation that ends in the assistant's turn, under templates that treat that turn specially."""

import pytest

from baton.verify.version1.model import as_version1
from tests.support.gateway.rig import HELLO, NAME, Folder
from tests.support.gateway.token_families import exchange, prompt_of
from tests.support.gateway.tool_calls import plan
from tests.support.gateway.tool_families import CALLS, HYBRID_FAMILIES, LIST, OBJECT, load_family

NEMOTRON = HYBRID_FAMILIES["nemotron"]
OPENED, EMPTY, CLOSED = "<think>\n", "<think>\n\n</think>\n\n", "</think>"
# As Nemotron Nano v2's: a last reply is taken for the start of the next one, and loses its calls.
NANO = (
    LIST + "{# <SPECIAL_11> #}{% set apart = messages[-1].role == 'assistant' %}"
    "{% for m in (messages[:-1] if apart else messages) %}<|{{ m.role }}|>{{ m.content }}"
    "{% for t in m.tool_calls or [] %}{% set c = t.function %}"
    f"<TOOLCALL>own {OBJECT}</TOOLCALL>"
    "{% endfor %}<|end|>{% endfor %}{% set start = messages[-1].content if apart else '' %}"
    "{% if add_generation_prompt or start %}<|assistant|><think>\n{{ start }}{% endif %}"
)


def leading(folder, lead):
    """A model whose template writes `lead` before the last reply, unless that has reasoning."""
    thought = "'<think>' + m.reasoning_content + '</think>' if m.reasoning_content else " + repr(lead)
    written = "{{ (" + thought + ") if loop.last and m.role == 'assistant' }}{{ m.content }}"
    return load_family(folder, NEMOTRON, NEMOTRON.template.replace("{{ m.content }}", written))


def continued(model, content, **fields):
    """The last turn's text, and where it leaves the reasoning."""
    messages = [*HELLO, {"role": "assistant", "content": content, **fields}]
    planned = plan(model, messages=messages, continue_final_message=True, tools=None)
    text = model.vocabulary.decode(planned.jobs[0].prompt)
    return text.rpartition("<|assistant|>")[2], planned.parser_config.thought


@pytest.mark.parametrize("lead", ["", OPENED, EMPTY, "<think></think>", CLOSED])
def test_a_prefill_that_opens_a_thought_has_no_other_before_it(tmp_path, lead):
    model = leading(tmp_path, lead)
    assert continued(model, "<think>\nHm") == ("<think>\nHm", "open")
    assert continued(model, "<think>Hm</think>It is") == ("<think>Hm</think>It is", "over")


@pytest.mark.parametrize("lead", [OPENED, EMPTY, "<think></think>", CLOSED])
def test_a_prefill_that_only_closes_a_thought_has_one_opened_for_it(tmp_path, lead):
    assert continued(leading(tmp_path, lead), "Hm</think>It is") == ("<think>\nHm</think>It is", "over")


@pytest.mark.parametrize(("lead", "kept"), [("", ""), (OPENED, EMPTY), (EMPTY, EMPTY), (CLOSED, CLOSED)])
def test_a_prefill_that_starts_as_an_answer_stays_one(tmp_path, lead, kept):
    model = leading(tmp_path, lead)
    assert continued(model, "It is") == (kept + "It is", "over")
    assert continued(model, "So <think>Hm") == (kept + "So <think>Hm", "open")


def test_reasoning_that_came_apart_from_a_prefill_stays_closed(tmp_path):
    text, _ = continued(leading(tmp_path, EMPTY), "<think>Hm", reasoning_content="First")
    assert text == "<think>First</think><think>Hm"


def test_the_prompt_of_a_version_1_receipt_is_as_the_template_wrote_it(tmp_path):
    model = as_version1(leading(tmp_path, EMPTY), Folder(tmp_path, NAME))
    assert continued(model, "<think>\nHm") == (EMPTY + "<think>\nHm", "open")


def test_a_finished_reply_does_not_become_the_start_of_a_thought(tmp_path):
    model = load_family(tmp_path, NEMOTRON, NANO)
    messages = [*HELLO, {"role": "assistant", "content": "It is"}]
    finished = "<|assistant|>It is<|end|>"
    assert prompt_of(model, messages=messages).endswith(f"{finished}<|assistant|><think>\n")
    assert plan(model, messages=messages).parser_config.thought == "open"
    assert prompt_of(model, messages=messages, add_generation_prompt=False).endswith(finished)
    assert continued(model, "It is") == (EMPTY + "It is", "over")


@pytest.mark.parametrize("opening", ["<think>\n", ""])
@pytest.mark.parametrize("results", [0, len(CALLS)])
def test_a_template_that_drops_only_the_last_turns_calls_writes_them_all(tmp_path, opening, results):
    model = load_family(tmp_path, NEMOTRON, NANO.replace("<think>\n", opening))
    text = prompt_of(model, messages=[*HELLO, *exchange("Hm")[: 1 + results]])
    assert text.count("<TOOLCALL>own ") == len(CALLS)
    assert text.count("<|assistant|>") == 2 and text.endswith(f"<|end|><|assistant|>{opening}")
