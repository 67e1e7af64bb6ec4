"""How each family of models writes a tool call, in the terms of `syntax`."""

import string
from collections.abc import Collection, Iterable, Mapping
from dataclasses import replace

from baton.gateway.chat.tools.syntax import ChannelSyntax, ElementSyntax, ToolFormat

# Within a call in Qwen3-Coder's format.
PARAMETER, END_PARAMETER, END_FUNCTION = "<parameter=KEY>\n", "\n</parameter>\n", "</function>"

_OBJECT = '{"name": "NAME", "arguments": '
_TAGS = ("<tool_call>", "</tool_call>")
DSML = "\uff5cDSML\uff5c"  # a token within each of DeepSeek V3.2's tags

# For a model with no format of its own. A small one ends each line, and would take that as the start of
# another call, without end.
PROMPTED = ToolFormat("prompted", (), _TAGS, _OBJECT, "}~</tool_call>", "<tool_call>~", after="", space="\n")

_HARMONY = ToolFormat(
    "harmony",
    ("<|start|>assistant", "<|channel|>", "analysis"),
    ("<|channel|>", "<|message|>", "<|start|>", "<|end|>", "<|constrain|>"),
    "commentary to=functions.NAME<|message|>",
    "",
    "",
    by_tokens=True,
    thought=("<|channel|>analysis<|message|>", "<|end|>"),
    channels=ChannelSyntax(
        channel="<|channel|>",
        body="<|message|>",
        end="<|end|>",
        start="<|start|>",
        role="assistant",
        content_type="<|constrain|>",
        recipient="to=",
        namespace="functions.",
        reasoning="analysis",
        commentary="commentary",
        answer="final",
    ),
    stops=("<|call|>", "<|return|>"),
    efforts={"none": "low", "minimal": "low", "xhigh": "high", "max": "high"},
)

_GEMMA4 = ToolFormat(
    "gemma4",
    ("<|tool_call>", '<|"|>'),
    ("<|tool_call>", "<tool_call|>", '<|"|>', "<|channel>", "<channel|>"),
    "call:NAME",
    "<tool_call|>",
    "~<|tool_call>",
    before="",
    fence='<|"|>',
    by_tokens=True,
    commits=True,
    thought=("<|channel>thought", "<channel|>"),
    stops=("<turn|>", "<|tool_response>"),
    turn_end="<turn|>\n",
)

_GLM = ToolFormat(
    "glm",
    ("<tool_call>", "<arg_key>", "<arg_value>"),
    (*_TAGS, "<arg_key>", "</arg_key>", "<arg_value>", "</arg_value>"),
    "NAME~",
    "",
    "~<tool_call>",
    before="",
    space="\n",
    elements=ElementSyntax("<arg_key>KEY</arg_key>~<arg_value>", "</arg_value>", "</tool_call>", gap="~"),
    by_tokens=True,
    stops=("<|user|>", "<|observation|>"),
)

_CALLS, _END_CALLS, _CALL, _END_CALL, _SEPARATOR = _DEEPSEEK_MARKERS = tuple(
    f"<\uff5ctool▁{words}\uff5c>" for words in ("calls▁begin", "calls▁end", "call▁begin", "call▁end", "sep")
)
_DEEPSEEK_V3 = ToolFormat(
    "deepseek-v3",
    (_CALLS, "```json"),
    _DEEPSEEK_MARKERS,
    f"{_CALL}function{_SEPARATOR}NAME~```json~",
    f"~```{_END_CALL}",
    "~",
    before="",
    after=_END_CALLS,
    space="\n",
    by_tokens=True,
    commits=True,
)
_DEEPSEEK_V31 = ToolFormat(
    "deepseek-v3.1",
    (_CALLS,),
    _DEEPSEEK_MARKERS,
    f"{_CALL}NAME{_SEPARATOR}",
    _END_CALL,
    "",
    before="",
    after=_END_CALLS,
    by_tokens=True,
    commits=True,
)
_DEEPSEEK_V32 = ToolFormat(
    "deepseek-v3.2",
    (DSML, "function_calls>"),
    (DSML,),
    f'<{DSML}invoke name="NAME">~',
    "",
    "~",
    before="function_calls>~",
    after=f"~</{DSML}function_calls>",
    space="\n",
    elements=ElementSyntax(
        f'<{DSML}parameter name="KEY" string="true">',
        f"</{DSML}parameter>",
        f"</{DSML}invoke>",
        gap="~",
        json_tag=f'<{DSML}parameter name="KEY" string="false">',
    ),
    by_tokens=True,
    prefix="<",
    commits=True,
)

_KIMI = ToolFormat(
    "kimi-k2",
    ("<|tool_calls_section_begin|>",),
    (
        "<|tool_calls_section_begin|>",
        "<|tool_calls_section_end|>",
        "<|tool_call_begin|>",
        "<|tool_call_argument_begin|>",
        "<|tool_call_end|>",
    ),
    "<|tool_call_begin|>functions.NAME:#<|tool_call_argument_begin|>",
    "~<|tool_call_end|>",
    "~",
    after="~<|tool_calls_section_end|>",
    by_tokens=True,
    commits=True,
    stops=("<|im_end|>",),
    call_id="functions.NAME:#",
)

_MISTRAL_IDS = ToolFormat(
    "mistral-ids",
    ("[TOOL_CALLS]", "[CALL_ID]", "[ARGS]"),
    ("[TOOL_CALLS]", "[CALL_ID]", "[ARGS]"),
    "NAME[CALL_ID]@[ARGS]",
    "",
    "[TOOL_CALLS]",
    before="",
    other_heads=("NAME[ARGS]",),
    by_tokens=True,
)

_LFM2 = ToolFormat(
    "lfm2",
    ("List of tools: ",),  # not all of its templates write calls
    ("<|tool_call_start|>", "<|tool_call_end|>"),
    "NAME",
    "",
    ",~",
    before="[",
    after="]<|tool_call_end|>",
    space=" ",
    keywords=True,
    by_tokens=True,
    commits=True,
)

_QWEN3_CODER = ToolFormat(
    "qwen3-coder",
    ("<tool_call>", "<function=", "<parameter="),
    _TAGS,
    "<function=NAME>\n",
    "~</tool_call>",
    "~<tool_call>~",
    lead="<function=",
    space="\n",
    elements=ElementSyntax(PARAMETER, END_PARAMETER, END_FUNCTION),
)
# Its templates write a boolean or a null as Python prints it, so that is how the models learnt them.
_QWEN35 = replace(
    _QWEN3_CODER,
    name="qwen3.5",
    signs=(*_QWEN3_CODER.signs, "enable_thinking", "else args_value | string"),
    elements=ElementSyntax(PARAMETER, END_PARAMETER, END_FUNCTION, python_words=True),
)

_NEMOTRON = ToolFormat(
    "nemotron",
    ("<TOOLCALL>", "<SPECIAL_11>"),
    ("<TOOLCALL>", "</TOOLCALL>"),
    _OBJECT,
    "}",
    ", ~",
    "~[~",
    "~]~</TOOLCALL>~",
)

# A template has the first of these whose signs it shows.
FORMATS: Mapping[str, ToolFormat] = {
    each.name: each
    for each in (
        _HARMONY,
        _GEMMA4,
        _GLM,
        _DEEPSEEK_V32,
        _DEEPSEEK_V3,
        _DEEPSEEK_V31,
        _KIMI,
        _MISTRAL_IDS,
        _LFM2,
        _QWEN35,
        _QWEN3_CODER,
        _NEMOTRON,
        ToolFormat("hermes", ("<tool_call>",), _TAGS, _OBJECT, "}~</tool_call>", "~<tool_call>~", space="\n"),
        ToolFormat(
            "granite",
            ("<|tool_call|>",),
            ("<|tool_call|>", "<tool_call>"),
            _OBJECT,
            "}",
            ",~",
            "~[~",
            "~]",
            synonyms=("<tool_call>",),
        ),
        ToolFormat(
            "mistral-args",
            ("[TOOL_CALLS]", "[ARGS]"),
            ("[TOOL_CALLS]", "[ARGS]"),
            "NAME[ARGS]",
            "",
            "[TOOL_CALLS]",
            before="",
        ),
        ToolFormat("mistral", ("[TOOL_CALLS]",), ("[TOOL_CALLS]",), _OBJECT, "}", ",~", "~[~", "~]"),
        ToolFormat(
            "llama3",
            ("<|start_header_id|>", '"parameters"'),
            ("<|python_tag|>",),
            '{"name": "NAME", "parameters": ',
            "}",
            ";~",
            bare=True,
            other_heads=('{"type": "function", "name": "NAME", "parameters": ',),
        ),
        PROMPTED,
    )
}


def detect_format(template: str, added: Collection[str]) -> ToolFormat:
    """`added` holds the tokenizer's added tokens."""
    return next(
        each
        for each in FORMATS.values()
        if all(sign in template for sign in each.signs)
        and (not each.by_tokens or all(marker in added for marker in each.markers))
    )


def name_starts(names: Iterable[str]) -> set[str]:
    """Where a tool's name follows the marker at once, the characters that begin a call and not prose."""
    return {*string.ascii_letters, *(name[0] for name in names)}
