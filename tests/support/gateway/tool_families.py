"""A made-up model for each tool format: a template, markers, and a reply that calls two tools."""

import json
from dataclasses import dataclass

from tests.support.gateway.rig import load
from tests.support.gateway.styles import write_style

WEATHER = {
    "name": "weather",
    "description": "Today's weather",
    "parameters": {
        "type": "object",
        "properties": {
            "city": {"type": "string"},
            "days": {"type": "integer", "minimum": 1, "maximum": 9},
            "unit": {"type": "string", "enum": ["C", "F"]},
            "note": {"anyOf": [{"type": "string"}, {"type": "null"}]},
            "code": {"type": "string", "maxLength": 3},
            "spot": {"$ref": "#/$defs/spot"},
        },
        "required": ["city", "days"],
        "$defs": {"spot": {"type": "array", "items": {"type": "boolean"}, "maxItems": 2}},
    },
}
TOOLS = [{"type": "function", "function": f} for f in (WEATHER, {"name": "now"})]
ARGUMENTS = r'{"city": "Köln \"}\\\n<b>", "days": 2, "note": null, "spot": [true]}'
CALLS = [("weather", ARGUMENTS), ("now", "{}")]

LIST = "{% if tools %}<|system|>{{ tools | tojson }}<|end|>{% endif %}"
OPEN = "{% if add_generation_prompt %}<|assistant|>{% endif %}"


def template(call, guard=""):
    """`call` writes the call `c`."""
    calls = "{% for t in m.tool_calls or [] %}{% set c = t.function %}" + call + "{% endfor %}"
    turn = "<|{{ m.role }}|>{{ m.content }}" + calls + "<|end|>"
    return LIST + "{% for m in messages %}" + guard + turn + "{% endfor %}" + OPEN


def refuse(condition):
    return "{% if " + condition + " %}{{ raise_exception('Refused') }}{% endif %}"


def objects(key="arguments"):
    return [f'{{"name": "{name}", "{key}": {arguments}}}' for name, arguments in CALLS]


@dataclass
class Family:
    format: str
    template: str
    special: tuple[str, ...]
    reply: str
    added: tuple[str, ...] = ()  # tokens of their own that are not special


OBJECT = '{"name": "{{ c.name }}", "arguments": {{ c.arguments | tojson }} }'
HERMES = "\n".join(f"<tool_call>\n{each}\n</tool_call>" for each in objects())
LLAMA = template(
    '{# <|start_header_id|> #}{"name": "{{ c.name }}", "parameters": {{ c.arguments | tojson }} }',
    refuse("(m.tool_calls or []) | length > 1"),
)
MISTRAL = refuse("m.role == 'system' and not loop.first") + refuse(
    "m.role == 'tool' and m.tool_call_id | length != 9 or m.role == 'user' and not loop.first "
    "and loop.previtem.role in ('user', 'tool')"
)
CODER = template(
    "<tool_call><function={{ c.name }}>{% for k, v in c.arguments | items %}"
    "<parameter={{ k }}>{{ v }}</parameter>{% endfor %}</function></tool_call>"
)
ELEMENTS = (
    '<tool_call>\n<function=weather>\n<parameter=city>\nKöln "}\\\n<b>\n</parameter>\n'
    "<parameter=days>\n2\n</parameter>\n<parameter=note>\nnull\n</parameter>\n"
    "<parameter=spot>\n[true]\n</parameter>\n</function>\n</tool_call>\n"
    "<tool_call>\n<function=now>\n</function>\n</tool_call>"
)
FAMILIES = {
    "hermes": Family("hermes", template(f"<tool_call>{OBJECT}</tool_call>"), (), HERMES),
    "hermes-special": Family(
        "hermes",
        template(f"<tool_call>{OBJECT}</tool_call>"),
        ("<tool_call>", "</tool_call>", "<think>", "</think>"),
        HERMES,
    ),
    "hermes-added": Family(
        "hermes", template(f"<tool_call>{OBJECT}</tool_call>"), (), HERMES, ("<tool_call>", "</tool_call>")
    ),
    "qwen3-coder": Family("qwen3-coder", CODER, (), ELEMENTS),
    "qwen3-coder-unopened": Family("qwen3-coder", CODER, (), ELEMENTS.removeprefix("<tool_call>\n")),
    "llama3": Family(
        "llama3", LLAMA, ("<|python_tag|>",), "<|python_tag|>" + "; ".join(objects("parameters"))
    ),
    "llama3-bare": Family("llama3", LLAMA, ("<|python_tag|>",), "; ".join(objects("parameters"))),
    "llama3-typed": Family(
        "llama3",
        LLAMA,
        ("<|python_tag|>",),
        "; ".join('{"type": "function", ' + each[1:] for each in objects("parameters")),
    ),
    "mistral": Family(
        "mistral",
        template(f"[TOOL_CALLS][{OBJECT}]", MISTRAL),
        ("[TOOL_CALLS]",),
        f"[TOOL_CALLS] [{', '.join(objects())}]",
    ),
    "mistral-args": Family(
        "mistral-args",
        template("[TOOL_CALLS]{{ c.name }}[ARGS]{{ c.arguments | tojson }}", MISTRAL),
        ("[TOOL_CALLS]", "[ARGS]"),
        "".join(f"[TOOL_CALLS]{name}[ARGS]{arguments}" for name, arguments in CALLS),
    ),
    "granite": Family(
        "granite",
        "{# <|tool_call|> #}" + template(""),
        ("<|tool_call|>", "<fim_prefix>", "<fim_suffix>", "<fim_middle>"),
        f"<|tool_call|>[{', '.join(objects())}]",
    ),
    "granite-text": Family(
        "granite",
        "{# <|tool_call|> #}" + template(""),
        ("<|tool_call|>",),
        f"<tool_call>[{', '.join(objects())}]",
    ),
    # Knows nothing of tools, and takes no system message.
    "plain": Family(
        "prompted",
        template("", refuse("m.role not in ('user', 'assistant')")).removeprefix(LIST),
        (),
        HERMES.replace(">\n<", "><"),
    ),
}

# Those that the pinned digest of `FAMILIES`' grammars does not cover.
HYBRID_FAMILIES = {
    "qwen3.5": Family(
        "qwen3.5",
        "{# enable_thinking, else args_value | string #}"
        + refuse("'user' not in messages | map(attribute='role')")
        + CODER,
        (),
        ELEMENTS.replace("null", "None"),
        ("<tool_call>", "</tool_call>", "<think>", "</think>"),
    ),
    "nemotron": Family(
        "nemotron",
        template(f"<TOOLCALL>[{OBJECT}]</TOOLCALL>") + "{# <SPECIAL_11> #}",
        (),
        f"<TOOLCALL>[{', '.join(objects())}]</TOOLCALL>",
    ),
}


def load_family(folder, family, source=None):
    write_style(folder, "unmarked", (*family.special, *family.added), chat_template=source or family.template)
    tokenizer = json.loads((folder / "tokenizer.json").read_text())
    for token in tokenizer["added_tokens"]:
        token["special"] &= token["content"] not in family.added
    (folder / "tokenizer.json").write_text(json.dumps(tokenizer))
    return load(folder, vocab=tokenizer["added_tokens"][-1]["id"] + 1, context=8192)
