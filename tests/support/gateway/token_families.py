"""A made-up model for each format that has tokens of its own: a template in its style, and what it writes."""

import json
from dataclasses import dataclass

from tests.support.gateway.rig import load
from tests.support.gateway.tool_calls import plan
from tests.support.gateway.tool_families import ARGUMENTS, CALLS, refuse
from tests.support.tiny import added_token, bpe, byte_alphabet, byte_level, tokenizer_json

CITY = json.loads(ARGUMENTS)["city"]
THINK = ("<think>", "</think>")


@dataclass(frozen=True)
class TokenFamily:
    format: str
    template: str | None  # None: Baton supplies it
    special: tuple[str, ...]  # the first is the EOS
    added: tuple[str, ...]  # tokens that are not special
    calls: str  # `CALLS`, or as many of them as a reply can hold
    stop: str  # the token after them
    thought: str = "<think>TEXT</think>"  # with `thinking` on, from where the prompt ends
    answer: str = "TEXT"
    remark: str = "TEXT"  # before calls
    count: int = len(CALLS)

    def said(self, thought=None, answer=None, remark=None):
        parts = ((self.thought, thought), (self.answer, answer), (self.remark, remark))
        return "".join(form.replace("TEXT", text) for form, text in parts if text is not None)


def each_message(body, start="", end=""):
    return (
        start
        + "{% for m in messages %}"
        + body
        + "{% endfor %}{% if add_generation_prompt %}"
        + end
        + "{% endif %}"
    )


def each_call(body):
    return "{% for t in m.tool_calls %}{% set c = t.function %}" + body + "{% endfor %}"


def listing(before, after):
    return "{% if tools %}" + before + "{{ tools | tojson }}" + after + "{% endif %}"


def deepseek(text):
    """With DeepSeek's wide bars."""
    return text.replace("!", "\uff5c")


HARMONY = each_message(
    "{% if m.tool_calls %}{% set c = m.tool_calls[0].function %}"
    + refuse("m.content and m.thinking")
    + "{% if m.content or m.thinking %}<|start|>assistant<|channel|>analysis<|message|>"
    "{{ m.content or m.thinking }}<|end|>{% endif %}"
    "<|start|>assistant to=functions.{{ c.name }}<|channel|>commentary json<|message|>"
    "{{ c.arguments | tojson }}<|call|>"
    "{% elif m.role == 'assistant' %}<|start|>assistant<|channel|>final<|message|>{{ m.content }}<|end|>"
    "{% else %}"
    + refuse("m.role == 'tool' and not loop.previtem.tool_calls")
    + "<|start|>{{ m.role }}<|message|>{{ m.content }}<|end|>{% endif %}",
    "<|start|>system<|message|>Effort {{ reasoning_effort | default('medium') }}."
    + listing("", "")
    + "<|end|>",
    "<|start|>assistant",
)
NEXT_MESSAGE = "<|end|><|start|>assistant"

# The model's turn goes on through calls and results. Text closes it, and no other is then opened.
GEMMA = (
    "{% macro value(v) %}{% if v is string %}<|\"|>{{ v }}<|\"|>{% elif v is mapping %}{{ '{' }}"
    "{% for k, e in v | items %}{{ k }}:{{ value(e) }}{{ ',' if not loop.last }}{% endfor %}}"
    "{% elif v is sequence %}[{% for e in v %}{{ value(e) }}{{ ',' if not loop.last }}{% endfor %}]"
    "{% else %}{{ v | tojson }}{% endif %}{% endmacro %}{% set last = namespace(text='', calls=false) %}"
) + each_message(
    "{% if m.role == 'tool' %}{% if last.calls %}<|tool_response>{{ m.content }}<tool_response|>"
    "{% if last.text and (loop.last or loop.nextitem.role != 'tool') %}{{ last.text }}<turn|>\n{% endif %}"
    "{% endif %}{% else %}{% set last.text, last.calls = m.content, m.tool_calls %}"
    "<|turn>{{ m.role | replace('assistant', 'model') }}\n{% if m.tool_calls %}"
    "{% if m.reasoning_content %}<|channel>thought\n{{ m.reasoning_content }}\n<channel|>{% endif %}"
    + each_call("<|tool_call>call:{{ c.name }}{{ value(c.arguments) }}<tool_call|>")
    + "{% else %}{{ m.content }}<turn|>\n{% endif %}{% endif %}",
    "{{ '<|think|>' if enable_thinking }}" + listing("<|turn>system\n", "<turn|>\n"),
    "{% if messages[-1].role != 'tool' %}<|turn>model\n"
    "{{ '<|channel>thought\n<channel|>' if not enable_thinking }}{% endif %}",
)

GLM = each_message(
    "<|{{ m.role | replace('tool', 'observation') }}|>"
    "{{ '\n<think>' ~ m.reasoning_content ~ '</think>' if m.reasoning_content }}{{ m.content }}"
    + each_call(
        "{{ '\n' }}<tool_call>{{ c.name }}\n{% for k, v in c.arguments | items %}<arg_key>{{ k }}</arg_key>\n"
        "<arg_value>{{ v if v is string else v | tojson }}</arg_value>\n{% endfor %}</tool_call>"
    ),
    listing("<|system|>", ""),
    "<|assistant|>{{ '\n<think></think>' if enable_thinking is false }}",
)
GLM_CALLS = (
    f"\n<tool_call>weather\n<arg_key>city</arg_key>\n<arg_value>{CITY}</arg_value>\n"
    "<arg_key>days</arg_key>\n<arg_value>2</arg_value>\n<arg_key>note</arg_key>\n<arg_value>null</arg_value>\n"
    "<arg_key>spot</arg_key>\n<arg_value>[true]</arg_value>\n</tool_call>\n<tool_call>now\n</tool_call>"
)
GLM_SPECIAL = ("<|endoftext|>", "<|system|>", "<|user|>", "<|assistant|>", "<|observation|>")
GLM_ADDED = (*THINK, *(f"<{s}{word}>" for word in ("tool_call", "arg_key", "arg_value") for s in ("", "/")))

DEEPSEEK_SPECIAL = tuple(map(deepseek, ("<!end▁of▁sentence!>", "<!begin▁of▁sentence!>")))
BEGIN_ALL, END_ALL, BEGIN, END, SEP, USER, ASSISTANT = DEEPSEEK_ADDED = tuple(
    deepseek(f"<!{words}!>")
    for words in (
        *(f"tool▁{word}▁{edge}" for word in ("calls", "call") for edge in ("begin", "end")),
        *("tool▁sep", "User", "Assistant"),
    )
)


def deepseek_template(call):
    """It lists no tools, and takes a call's arguments only as text."""
    return each_message(
        "{{ {'user': '" + USER + "', 'assistant': '" + ASSISTANT + "'}[m.role] }}{{ m.content }}"
        "{% if m.tool_calls %}" + BEGIN_ALL + each_call(call) + END_ALL + "{% endif %}"
        "{{ eos_token if m.role == 'assistant' }}",
        end=ASSISTANT + "{{ '<think>' if thinking else '</think>' }}",
    )


DSML = deepseek(
    '\n\n<!DSML!function_calls>\n<!DSML!invoke name="weather">\n'
    + "".join(
        f'<!DSML!parameter name="{key}" string="{json.dumps(key == "city")}">{text}</!DSML!parameter>\n'
        for key, text in (("city", CITY), ("days", "2"), ("note", "null"), ("spot", "[true]"))
    )
    + '</!DSML!invoke>\n<!DSML!invoke name="now">\n\n</!DSML!invoke>\n</!DSML!function_calls>'
)

KIMI_WORDS = ("calls_section_begin", "calls_section_end", "call_begin", "call_argument_begin", "call_end")
KIMI = each_message(
    "<|im_{{ m.role | replace('tool', 'system') }}|>"
    "{{ 'Result of ' ~ m.tool_call_id ~ ' ' if m.role == 'tool' }}"
    "{{ '<think>' ~ m.reasoning_content ~ '</think>' if m.reasoning_content }}{{ m.content }}"
    "{% if m.tool_calls %}<|tool_calls_section_begin|>"
    + each_call(
        "<|tool_call_begin|>{{ t.id }}<|tool_call_argument_begin|>{{ c.arguments | tojson }}<|tool_call_end|>"
    )
    + "<|tool_calls_section_end|>{% endif %}<|im_end|>",
    listing("<|im_system|>", "<|im_end|>"),
    "<|im_assistant|>",
)


def mistral_template(call):
    """It takes reasoning only as a block of the content."""
    return each_message(
        "{{ '[INST]' if m.role == 'user' }}{% if m.content is string %}{{ m.content }}{% else %}"
        "{% for b in m.content %}{{ b.text if b.type == 'text' else '[THINK]' + b.thinking + '[/THINK]' }}"
        "{% endfor %}{% endif %}{{ '[/INST]' if m.role == 'user' }}"
        + each_call(refuse("t.id | length != 9") + call + "[ARGS]{{ c.arguments | tojson }}")
        + "{{ eos_token if m.role == 'assistant' }}",
        listing("", ""),
    )


MISTRAL_SPECIAL = ("</s>", "[INST]", "[/INST]", "[TOOL_CALLS]", "[CALL_ID]", "[ARGS]", "[THINK]", "[/THINK]")

LFM = each_message(
    "<|im_start|>{{ m.role }}\n{{ '<think>' ~ m.thinking ~ '</think>' if m.thinking }}{{ m.content }}"
    "{% if m.tool_calls %}<|tool_call_start|>["
    + each_call(
        "{{ ', ' if not loop.first }}{{ c.name }}({% for k, v in c.arguments | items %}"
        "{{ ', ' if not loop.first }}{{ k }}={{ v | tojson if v is string else v }}{% endfor %})"
    )
    + "]<|tool_call_end|>{% endif %}<|im_end|>",
    listing("<|im_start|>system\nList of tools: ", "<|im_end|>"),
    "<|im_start|>assistant\n",
)

TOKEN_FAMILIES = {
    "gpt-oss": TokenFamily(
        "harmony",
        HARMONY,
        tuple(f"<|{w}|>" for w in ("return", "call", "start", "end", "channel", "message", "constrain")),
        (),
        f"<|channel|>commentary to=functions.weather <|constrain|>json<|message|>{ARGUMENTS}",
        "<|call|>",
        "<|channel|>analysis<|message|>TEXT" + NEXT_MESSAGE,
        "<|channel|>final<|message|>TEXT",
        "<|channel|>commentary<|message|>TEXT" + NEXT_MESSAGE,
        count=1,
    ),
    "gemma-4": TokenFamily(
        "gemma4",
        GEMMA,
        (
            *("<eos>", "<|turn>", "<turn|>", "<|think|>", "<|channel>", "<channel|>", '<|"|>'),
            *("<|tool_call>", "<tool_call|>", "<|tool_response>", "<tool_response|>"),
        ),
        (),
        f'<|tool_call>call:weather{{city:<|"|>{CITY}<|"|>,days:2,note:null,spot:[true]}}<tool_call|>'
        "<|tool_call>call:now{}<tool_call|>",
        "<|tool_response>",
        "<|channel>thought\nTEXT\n<channel|>",
    ),
    "glm-4.5": TokenFamily(
        "glm", GLM, GLM_SPECIAL, GLM_ADDED, GLM_CALLS, "<|observation|>", "\n<think>TEXT</think>"
    ),
    "glm-4.7": TokenFamily(
        "glm",
        GLM.replace("\n", "").replace("if enable_thinking is false", "if not thinking else '<think>'"),
        GLM_SPECIAL,
        GLM_ADDED,
        CITY.join(part.replace("\n", "") for part in GLM_CALLS.split(CITY)),
        "<|observation|>",
        "TEXT</think>",
    ),
    "deepseek-r1": TokenFamily(
        "deepseek-v3",
        deepseek_template(
            "{{ '\n' if not loop.first }}" + BEGIN + "function" + SEP + "{{ c.name }}\n"
            "{{ '```json\n' + c.arguments }}\n```" + END
        ),
        DEEPSEEK_SPECIAL,
        (*THINK, *DEEPSEEK_ADDED),
        BEGIN_ALL + "\n".join(f"{BEGIN}function{SEP}{n}\n```json\n{a}\n```{END}" for n, a in CALLS) + END_ALL,
        DEEPSEEK_SPECIAL[0],
        "TEXT</think>",
    ),
    "deepseek-v3.1": TokenFamily(
        "deepseek-v3.1",
        deepseek_template("{{ '" + BEGIN + "' + c.name + '" + SEP + "' + c.arguments }}" + END),
        DEEPSEEK_SPECIAL,
        (*THINK, *DEEPSEEK_ADDED),
        BEGIN_ALL + "".join(f"{BEGIN}{name}{SEP}{arguments}{END}" for name, arguments in CALLS) + END_ALL,
        DEEPSEEK_SPECIAL[0],
        "TEXT</think>",
    ),
    "deepseek-v3.2": TokenFamily(
        "deepseek-v3.2",
        None,
        DEEPSEEK_SPECIAL,
        (*THINK, *DEEPSEEK_ADDED, deepseek("!DSML!")),
        DSML,
        DEEPSEEK_SPECIAL[0],
        "TEXT</think>",
    ),
    "kimi-k2": TokenFamily(
        "kimi-k2",
        KIMI,
        ("[EOS]", "<|im_end|>", "<|im_user|>", "<|im_assistant|>", "<|im_system|>"),
        (*THINK, *(f"<|tool_{word}|>" for word in KIMI_WORDS)),
        "<|tool_calls_section_begin|>"
        + "".join(
            f"<|tool_call_begin|>functions.{name}:{n}<|tool_call_argument_begin|>{arguments}<|tool_call_end|>"
            for n, (name, arguments) in enumerate(CALLS)
        )
        + "<|tool_calls_section_end|>",
        "<|im_end|>",
    ),
    "lfm2.5": TokenFamily(
        "lfm2",
        LFM,
        ("<|im_end|>", "<|im_start|>", "<|tool_call_start|>", "<|tool_call_end|>"),
        THINK,
        f"<|tool_call_start|>[weather(city={json.dumps(CITY, ensure_ascii=False)}, days=2, note=None, "
        "spot=[True]), now()]<|tool_call_end|>",
        "<|im_end|>",
    ),
    "mistral-small-3.2": TokenFamily(
        "mistral-ids",
        mistral_template("[TOOL_CALLS]{{ c.name }}[CALL_ID]{{ t.id }}"),
        MISTRAL_SPECIAL,
        (),
        f"[TOOL_CALLS]weather[CALL_ID]a1B2c3D4e[ARGS]{ARGUMENTS}[TOOL_CALLS]now[ARGS]{{}}",
        "</s>",
        "[THINK]TEXT[/THINK]",
    ),
    "ministral-3": TokenFamily(
        "mistral-args",
        mistral_template("[TOOL_CALLS]{{ c.name }}"),
        MISTRAL_SPECIAL,
        (),
        "".join(f"[TOOL_CALLS]{name}[ARGS]{arguments}" for name, arguments in CALLS),
        "</s>",
        "[THINK]TEXT[/THINK]",
    ),
}


def load_token_family(folder, family, model_type="llama"):
    texts = (*family.special, *family.added)
    added = [added_token(n, text, special=text in family.special) for n, text in enumerate(texts, 256)]
    steps = {"pre_tokenizer": byte_level(), "decoder": byte_level(True)}
    files = {
        "tokenizer.json": tokenizer_json(bpe(sorted(byte_alphabet())), added, **steps),
        "tokenizer_config.json": {"eos_token": texts[0], "chat_template": family.template},
        "config.json": {"model_type": model_type if family.template else "deepseek_v32"},
    }
    for name, content in files.items():
        (folder / name).write_text(json.dumps(content))
    return load(folder, vocab=256 + len(texts), context=8192)


def prompt_of(model, **body):
    return model.vocabulary.decode(plan(model, **body).jobs[0].prompt)


def exchange(text, calls=CALLS, prefix="id"):
    made = [
        {"id": f"{prefix}{n}", "function": {"name": name, "arguments": a}}
        for n, (name, a) in enumerate(calls)
    ]
    results = ({"role": "tool", "tool_call_id": each["id"], "content": f"sunny {text}"} for each in made)
    return [{"role": "assistant", "tool_calls": made, "reasoning_content": text}, *results]
