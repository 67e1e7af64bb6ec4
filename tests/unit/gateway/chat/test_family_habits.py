"""What is peculiar to one family's replies, template or files."""

import json
from dataclasses import replace

import pytest
from structlog.testing import capture_logs

from baton.gateway.chat.loading import load_model
from baton.gateway.chat.tools.parser_config import ParserConfig
from baton.model.checkpoint.file_names import further_text_files
from baton.model.checkpoint.reader import open_checkpoint
from tests.support.gateway.rig import HELLO, load
from tests.support.gateway.token_families import (
    NEXT_MESSAGE,
    TOKEN_FAMILIES,
    TokenFamily,
    deepseek,
    each_message,
    exchange,
    load_token_family,
    prompt_of,
)
from tests.support.gateway.tool_calls import allows, plan, read, said
from tests.support.gateway.tool_families import CALLS, refuse
from tests.support.tiny import edit_json, tiny_vision_checkpoint

OSS = TOKEN_FAMILIES["gpt-oss"]
NOW = CALLS[1:]


@pytest.fixture
def model(tmp_path):
    return lambda name, **changes: load_token_family(tmp_path, replace(TOKEN_FAMILIES[name], **changes))


def unheld(model, text, **body):
    """What the client gets of a reply that no grammar holds."""
    delta = read(model, plan(model, tools=None, **body), model.vocabulary.encode(text))
    return delta.reasoning, delta.text


@pytest.mark.parametrize(
    "header",
    [
        " to=functions.now<|channel|>commentary json",
        " to=functions.now<|channel|>commentary <|constrain|>json",
        "<|channel|>commentary to=functions.now json",
        "<|channel|>commentary to=functions.now<|constrain|>json",
        "<|channel|>analysis to=functions.now",
    ],
)
def test_harmonys_recipient_may_stand_on_either_side_of_the_channel(model, header):
    oss = model("gpt-oss")
    assert said(oss, f"{OSS.said('Hm')}{header}<|message|>{{}}") == ("Hm", "", NOW)
    assert not allows(oss, f"{header.replace('now', 'later')}<|message|>{{}}")


def test_harmony_stops_at_a_call_or_a_return_and_not_at_a_messages_end(model):
    oss = model("gpt-oss")
    stops = plan(oss).jobs[0].sampling.stop_tokens
    assert set(map(oss.vocabulary.piece, stops)) == {"<|call|>", "<|return|>"}


def test_harmonys_messages_are_joined_by_channel(model):
    oss = model("gpt-oss")
    text = OSS.said("One") + OSS.said("Two", remark="Wait.") + OSS.said(answer="Yes")
    assert said(oss, text) == ("One\n\nTwo", "Wait.\n\nYes", [])
    unasked = "<|channel|>commentary to=browser.search<|message|>tides" + NEXT_MESSAGE
    assert unheld(oss, unasked + OSS.said(answer="Yes")) == ("tides", "Yes")
    assert unheld(oss, "No header") == ("", "No header")
    typed = "<|channel|>final <|constrain|>json<|message|>{}"
    assert said(oss, typed, response_format={"type": "json_object"}) == ("", "{}", [])


@pytest.mark.parametrize(
    ("effort", "shown"), [(None, "medium"), ("high", "high"), ("xhigh", "high"), ("none", "low")]
)
def test_harmony_is_told_the_nearest_effort_that_it_knows(model, effort, shown):
    text = prompt_of(model("gpt-oss"), reasoning_effort=effort)
    assert f"Effort {shown}." in text
    assert text.endswith("<|start|>assistant" + OSS.said("") * (effort == "none"))


def test_an_earlier_reply_cannot_end_a_harmony_message(model):
    oss = model("gpt-oss")

    def markers(text):
        messages = [*HELLO, {"role": "assistant", "content": text}, *HELLO]
        return [token for token in plan(oss, messages=messages).jobs[0].prompt if token >= 256]

    assert markers(OSS.said("Hm", "Yes")) == markers("Yes")


def test_a_harmony_prefill_may_lead_to_a_call(model):
    body = {"messages": [*HELLO, {"role": "assistant", "content": "So"}], "continue_final_message": True}
    body |= {"add_generation_prompt": False, "tool_choice": "required"}
    assert said(model("gpt-oss"), NEXT_MESSAGE + OSS.calls, **body) == ("", "", CALLS[:1])


def test_gemmas_stray_thoughts_stay_out_of_the_answer(model):
    text = "<|channel>thought\n<channel|>Yes, <|channel>thought\nHm<channel|>it is.<channel|>"
    assert unheld(model("gemma-4"), text, thinking=False) == ("Hm", "Yes, it is.")


def test_gemmas_turn_is_opened_again_where_its_template_closes_it(model):
    call, *results = exchange("Hm")
    gemma = model("gemma-4")
    assert prompt_of(gemma, messages=[*HELLO, call, *results]).endswith("<tool_response|>")
    messages, opening = [*HELLO, call | {"content": "Wait"}, *results], "Wait<turn|>\n<|turn>model\n"
    assert prompt_of(gemma, messages=messages, thinking=True).endswith(opening)
    assert prompt_of(gemma, messages=messages).endswith(opening + "<|channel>thought\n<channel|>")


def test_glm_may_break_the_line_before_its_answer_and_keeps_digits_as_a_string(model):
    glm = model("glm-4.5")
    assert unheld(glm, "\nYes", thinking=False) == ("", "Yes")
    call = glm.capabilities.format.write([("weather", {"city": "12", "days": 1})])
    assert said(glm, call)[2] == [("weather", '{"city": "12", "days": 1}')]


def test_a_closing_token_within_a_json_string_is_text(model):
    glm, values = model("glm-4.7"), {"a": ["</arg_value>"], "b": 1}
    schema = {"properties": {"a": {"type": "array"}, "b": {"type": "integer"}}}
    tools = [{"function": {"name": "f", "parameters": schema}}]
    call = glm.capabilities.format.write([("f", values)])
    assert said(glm, call, tools=tools, thinking=False)[2] == [("f", json.dumps(values))]


@pytest.mark.parametrize(("own", "last"), [("t.id", 2), ("'functions.' ~ c.name ~ ':' ~ loop.index0", 0)])
def test_kimis_calls_and_results_get_the_ids_that_it_would_have_written(model, own, last):
    kimi = model("kimi-k2", template=TOKEN_FAMILIES["kimi-k2"].template.replace("t.id", own))
    assert kimi.capabilities.writes_many_calls
    call, _, second = exchange("a")
    text = prompt_of(kimi, messages=[*HELLO, call, second, *exchange("b", NOW)])
    for call_id, result in (("functions.now:1", "sunny a"), (f"functions.now:{last}", "sunny b")):
        assert f"<|tool_call_begin|>{call_id}<" in text
        assert f"Result of {call_id} {result}" in text


def test_deepseek_v32_gets_a_template_that_keeps_only_the_last_questions_reasoning(model):
    earlier = {"role": "assistant", "content": "Hi", "reasoning_content": "Old"}
    messages = [{"role": "system", "content": "Rule"}, *HELLO, earlier, *HELLO, *exchange("New", NOW)]
    expected = (
        "Rule<!User!>Hello<!Assistant!></think>Hi<!end▁of▁sentence!>"
        "<!User!>Hello<!Assistant!><think>New</think>"
        '\n\n<!DSML!function_calls>\n<!DSML!invoke name="now">\n\n</!DSML!invoke>\n</!DSML!function_calls>'
        "<!end▁of▁sentence!>"
        "\n\n<function_results>\n<result>sunny New</result>\n</function_results>\n\n<think>"
    )
    v32 = model("deepseek-v3.2")
    assert prompt_of(v32, messages=messages, tools=None, thinking=True) == deepseek(expected)
    assert prompt_of(v32, tools=None) == deepseek("<!User!>Hello<!Assistant!></think>")


GEMMA_3 = each_message(
    refuse("(m.role == 'user') != loop.index0 is even")
    + "<start_of_turn>{{ m.role }}\n{{ m.content }}<end_of_turn>\n",
    end="<start_of_turn>model\n",
)
PHI = each_message("<|{{ m.role }}|>{{ m.content }}<|end|>", end="<|assistant|>{% else %}{{ eos_token }}")


@pytest.mark.parametrize(("template", "end"), [(GEMMA_3, "<end_of_turn>"), (PHI, "<|end|>")])
def test_a_family_with_no_format_is_prompted_and_stops_at_the_end_of_its_turn(tmp_path, template, end):
    plain = load_token_family(
        tmp_path, TokenFamily("", template, ("<eos>", end, "<|tool_call|>"), (), "", end)
    )
    assert (plain.capabilities.format.name, plain.turn_ends) == ("prompted", (257,))
    assert "weather returned:\nsunny" in prompt_of(plain, messages=[*HELLO, *exchange("a")])


@pytest.mark.parametrize("file", ["chat_template.json", "processor_config.json"])
def test_a_multimodal_models_text_settings_are_found(tmp_path, model, file):
    source = model("gemma-4").template.source
    edit_json(tmp_path / "tokenizer_config.json", chat_template=None)
    edit_json(tmp_path / "config.json", text_config={"eos_token_id": [256, 258]})
    (tmp_path / file).write_text(json.dumps({"chat_template": source}))
    loaded = load(tmp_path)
    assert (loaded.template.source, loaded.eos) == (source, (256, 258))
    assert file in further_text_files({}, {}, set().__contains__)


@pytest.mark.parametrize(("kind", "winner"), [("smolvlm", "processor"), ("qwen3_5", "tokenizer")])
def test_which_of_two_templates_a_model_that_reads_images_takes(tmp_path, kind, winner):
    folder, digests = tiny_vision_checkpoint(tmp_path / kind, kind, num_hidden_layers=1), set()
    edit_json(folder / "tokenizer_config.json", chat_template="{{ messages[0].content }}tokenizer")
    for start in ("", "changed"):
        edit_json(folder / "chat_template.json", chat_template=start + "{{ messages[0].content }}processor")
        digests.add(open_checkpoint(folder).text_digest)
    assert load_model(open_checkpoint(folder), vocab=1000, context=64).template.source.endswith(winner)
    assert len(digests) == (2 if winner == "processor" else 1)


def test_a_streams_record_keeps_what_a_reader_needs_to_know_of_the_family(model):
    oss = model("gpt-oss")
    planned = plan(oss, tools=None)
    stored = ParserConfig.model_validate(planned.parser_config.model_dump())
    delta = read(oss, replace(planned, parser_config=stored), oss.vocabulary.encode(OSS.said("Hm", "Yes")))
    assert (delta.reasoning, delta.text) == ("Hm", "Yes")


@pytest.mark.parametrize("appends", [False, True])
def test_a_template_that_fails_on_calls_is_reported_once(tmp_path, appends):
    kimi = TOKEN_FAMILIES["kimi-k2"]
    template = kimi.template.replace("{{ t.id }}", "{{ t.id }}" + "{% set _ = [].append(1) %}" * appends)
    with capture_logs() as logs:
        load_token_family(tmp_path, replace(kimi, template=template))
    warned = [
        (each["format"], "--chat-template" in each["event"])
        for each in logs
        if each["log_level"] == "warning"
    ]
    assert warned == [("kimi-k2", True)] * appends
