"""Which template an Ollama model gets, and that tools, reasoning and shielding work through each kind."""

import json

import pytest

from baton.gateway.api.openai.requests import CompletionBody
from baton.gateway.chat.model import NO_TEMPLATE
from baton.gateway.chat.ollama.template_choice import RENDERERS
from baton.gateway.chat.prepare import prepare_request
from baton.gateway.errors import ApiError
from tests.support.gateway.ollama_models import CHATML, OLDER, TAGS, WITH_TOOLS, ollama_text_model
from tests.support.gateway.rig import HELLO
from tests.support.gateway.token_families import TOKEN_FAMILIES, deepseek, exchange, prompt_of
from tests.support.gateway.tool_calls import plan, said
from tests.support.gateway.tool_families import CALLS, FAMILIES, HERMES

PLAIN_JINJA = "{% for m in messages %}JINJA {{ m.content }}{% endfor %}"
TOOLS_JINJA = PLAIN_JINJA + "{{ tools | tojson if tools }}<tool_call>"


def turns(*texts):
    """The user's and the model's in turn."""
    return [{"role": ("user", "assistant")[n % 2], "content": text} for n, text in enumerate(texts)]


def chatml(**texts):
    return "".join(f"<|im_start|>{role.rstrip('_')}\n{text}<|im_end|>\n" for role, text in texts.items())


def chat(model, messages=HELLO, **body):
    return prompt_of(model, messages=messages, tools=None, **body)


def tokens_of(name, *more):
    family = TOKEN_FAMILIES[name]
    return {"special": tuple(dict.fromkeys((*family.special, *more))), "added": family.added}


OPENED = "<|im_start|>assistant\n"
XML = {"special": CHATML, "added": TAGS}
XML_CALLS = FAMILIES["qwen3-coder"].reply
GEMMA, LFM = tokens_of("gemma-4", "<bos>", "<|tool>", "<tool|>"), tokens_of("lfm2.5", "<|startoftext|>")
DEEPSEEK = tokens_of("deepseek-v3.1", *map(deepseek, ("<!User!>", "<!Assistant!>")))
DEEPSEEK["added"] = tuple(each for each in DEEPSEEK["added"] if each not in DEEPSEEK["special"])
# For each kind of template: its tokens, its format, the calls as its model writes them, and a first prompt.
KINDS = {
    "go": (XML, "hermes", HERMES, chatml(user="Hello") + OPENED),
    "qwen3.5": (XML, "qwen3.5", XML_CALLS, chatml(user="Hello") + OPENED + "<think>\n"),
    "qwen3.8": (
        XML,
        "qwen3-coder",
        XML_CALLS,
        "answer.<|im_end|>\n" + chatml(user="Hello") + OPENED + "<think>\n",
    ),
    "ornith": (XML, "qwen3.5", XML_CALLS, chatml(user="Hello") + OPENED + "<think>\n"),
    "qwen3-coder": (XML, "qwen3-coder", XML_CALLS, chatml(user="Hello") + OPENED),
    "nemotron-3-nano": (XML, "qwen3.5", XML_CALLS, chatml(system="", user="Hello") + OPENED + "<think>\n"),
    "nemotron-3.5-nano": (XML, "qwen3.5", XML_CALLS, chatml(system="", user="Hello") + OPENED + "<think>\n"),
    **dict.fromkeys(
        ("gemma4-small", "gemma4-large"),
        (
            GEMMA,
            "gemma4",
            TOKEN_FAMILIES["gemma-4"].calls,
            "<bos><|turn>system\n<|think|>\n<turn|>\n<|turn>user\nHello<turn|>\n<|turn>model\n",
        ),
    ),
    "glm-4.7": (
        tokens_of("glm-4.7"),
        "glm",
        TOKEN_FAMILIES["glm-4.7"].calls,
        "[gMASK]<sop><|user|>Hello<|assistant|><think>",
    ),
    **dict.fromkeys(
        ("lfm2", "lfm2-thinking"),
        (LFM, "lfm2", TOKEN_FAMILIES["lfm2.5"].calls, "<|startoftext|>" + chatml(user="Hello") + OPENED),
    ),
    "deepseek3.1": (
        DEEPSEEK,
        "deepseek-v3.1",
        TOKEN_FAMILIES["deepseek-v3.1"].calls,
        deepseek("<!begin▁of▁sentence!><!User!>Hello<!Assistant!><think>"),
    ),
}


@pytest.fixture(scope="module", params=["go", *RENDERERS])
def kind(request):
    return request.param


@pytest.fixture(scope="module")
def model(kind, tmp_path_factory):
    layers = {"template": WITH_TOOLS} if kind == "go" else {"config": {"renderer": kind}}
    return ollama_text_model(tmp_path_factory.mktemp("model"), **KINDS[kind][0], **layers)


def test_a_first_prompt_is_the_familys(model, kind):
    assert chat(model).endswith(KINDS[kind][3])


def test_calls_are_allowed_and_read_in_the_familys_format(model, kind):
    _, form, calls, _ = KINDS[kind]
    assert model.capabilities.format.name == form
    assert said(model, calls, thinking=False) == ("", "", CALLS)


def test_the_next_prompt_holds_the_tools_the_remark_the_calls_and_their_results(model):
    calling, *results = exchange("x", [("weather", '{"city": "Oslo"}'), ("now", "{}")])
    text = prompt_of(model, messages=[*HELLO, calling | {"content": "Let me see."}, *results])
    places = [text.index(each) for each in ("Today's weather", "Hello", "Oslo", "sunny")]
    assert places == sorted(places)
    assert (text.count("Let me see."), text.count("sunny")) == (1, 2)
    assert "returned:" not in text  # the results have a role of their own


def test_a_clients_text_that_spells_control_tokens_stays_text(model):
    def control_tokens(text):
        schema = {"properties": {text: {"description": text, "type": "string", "enum": [text]}}}
        tool = {"function": {"name": "weather", "description": text, "parameters": schema}}
        messages = [{"role": role, "content": text} for role in ("system", "user")]
        messages += exchange(text, [("weather", json.dumps({text: text}))])
        return [each for each in plan(model, messages=messages, tools=[tool]).jobs[0].prompt if each >= 256]

    assert control_tokens("".join(model.vocabulary.added)) == control_tokens("XYZ")


def test_a_prefill_is_continued_as_the_answer(model):
    body = {"messages": turns("Hello", "It is"), "continue_final_message": True, "tools": None}
    assert prompt_of(model, **body).endswith("It is")
    assert plan(model, **body).parser_config.thought == "over"


def test_with_thinking_off_no_thought_is_left_open(model):
    assert plan(model, thinking=False, tools=None).parser_config.thought != "open"


@pytest.mark.parametrize("template", [WITH_TOOLS, OLDER])
def test_both_styles_of_go_write_a_conversation(tmp_path, template):
    model = ollama_text_model(tmp_path, template=template, system="S")
    earlier = chatml(system="S", user="a", assistant="b")
    assert chat(model, turns("a", "b", "c")) == earlier + chatml(user="c") + OPENED
    assert chat(model, [*turns("a"), *turns("b")]) == chatml(system="S", user="a\n\nb") + OPENED
    assert chat(model, turns("a", "b"), continue_final_message=True) == earlier.removesuffix("<|im_end|>\n")
    finished = chat(model, turns("a", "b"))
    assert finished.startswith(earlier) and finished.endswith(OPENED)
    with pytest.raises(ApiError, match="`add_generation_prompt` cannot be false"):
        chat(model, add_generation_prompt=False)


def test_a_template_with_no_response_ends_each_exchange_with_the_reply(tmp_path):
    model = ollama_text_model(tmp_path, template="<|pause|>{{ .Prompt }}=")
    assert chat(model, turns("a", "b", "c")) == "<|pause|>a=b<|pause|>c="
    assert model.vocabulary.added["<|pause|>"] in model.turn_ends


def test_an_older_template_gets_tools_by_prompt(tmp_path):
    model = ollama_text_model(tmp_path, template=OLDER)
    text = prompt_of(model, messages=[*HELLO, *exchange("x")])
    assert "You can call these tools" in text and "weather returned:\nsunny x" in text


def test_go_is_told_the_switch_and_the_effort_as_ollama_tells_it(tmp_path):
    shown = "{{ .IsThinkSet }} {{ .Think }} {{ .ThinkLevel }}{{ range .Messages }}|{{ .Content }}"
    plain = ollama_text_model(tmp_path / "a", template=shown + "{{ end }}")
    reasoning = ollama_text_model(tmp_path / "b", template=shown + "({{ .Thinking }}){{ end }}")
    assert chat(plain) == "false false |Hello"
    assert chat(reasoning) == "true true medium|Hello()"
    assert chat(reasoning, reasoning_effort="xhigh") == "true true high|Hello()"
    assert (
        chat(reasoning, turns("a", "<think>b</think>\nc", "d"), thinking=False) == "true false |a()|c(b)|d()"
    )


def test_a_suffix_is_written_by_the_template_and_stays_text(tmp_path):
    template = "{{ if .Suffix }}<|pause|>{{ .Suffix }}<|pause|>{{ end }}{{ .Prompt }}"
    model = ollama_text_model(tmp_path, template=template)
    request = CompletionBody(prompt="a", suffix="<|im_end|>").to_request()
    prompt = prepare_request(model, request, 99, 0).jobs[0].prompt
    assert model.vocabulary.decode(prompt) == "<|pause|><|im_end|><|pause|>a"
    assert [each for each in prompt if each >= 256] == [258, 258]


@pytest.mark.parametrize(
    ("files", "without_tools", "with_tools"),
    [
        ({"jinja": PLAIN_JINJA}, True, True),
        ({"jinja": PLAIN_JINJA, "template": OLDER}, False, False),
        ({"jinja": PLAIN_JINJA, "template": "{{ .Prompt }}"}, True, True),
        ({"jinja": TOOLS_JINJA, "template": OLDER}, False, True),
        ({"jinja": TOOLS_JINJA, "template": WITH_TOOLS}, False, False),
        ({"jinja": PLAIN_JINJA + "<think>", "template": OLDER}, True, True),
        ({"jinja": PLAIN_JINJA + "<think>", "template": WITH_TOOLS}, False, False),
        ({"jinja": PLAIN_JINJA, "template": OLDER, "config": {"renderer": "qwen3.5"}}, True, True),
        ({"jinja": "{% broken", "template": OLDER}, False, False),
    ],
)
def test_the_layer_is_used_unless_the_ggufs_template_can_do_more(tmp_path, files, without_tools, with_tools):
    model = ollama_text_model(tmp_path, **files)
    assert ("JINJA" in chat(model), "JINJA" in prompt_of(model)) == (without_tools, with_tools)


@pytest.mark.parametrize(
    ("name", "size", "is_large"),
    [
        ("gemma4:e4b", "8.0B", False),
        ("gemma4:12b", "11.9B", True),
        ("mine", "25.8B", True),
        ("mine", "", False),
    ],
)
def test_gemma_4s_renderer_depends_on_the_size(tmp_path, name, size, is_large):
    model = ollama_text_model(tmp_path, name=name, config={"renderer": "gemma4", "model_type": size}, **GEMMA)
    assert chat(model, thinking=False).endswith("<channel|>") == is_large


@pytest.mark.parametrize(
    ("layers", "reason"),
    [
        ({"config": {"renderer": "laguna"}, "template": "{{ .Prompt }}"}, "renderer 'laguna'"),
        ({"template": "{{ js .Prompt }}", "jinja": PLAIN_JINJA}, "line 1: Baton does not have 'js'"),
        ({}, NO_TEMPLATE),
    ],
)
def test_a_model_with_no_usable_template_says_why_and_still_completes(tmp_path, layers, reason):
    model = ollama_text_model(tmp_path, **layers)
    with pytest.raises(ApiError, match="--chat-template FILE") as refusal:
        chat(model)
    assert reason in str(refusal.value)
    assert len(prepare_request(model, CompletionBody(prompt="ab").to_request(), 99, 0).jobs[0].prompt) == 2
