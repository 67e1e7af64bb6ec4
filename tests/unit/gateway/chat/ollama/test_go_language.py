"""Go's template language: what it writes, and what is refused."""

from datetime import datetime

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from baton.gateway.chat.ollama.go_syntax import MAX_CHARS, MAX_NESTING
from baton.gateway.chat.ollama.go_template import GoTemplate
from baton.gateway.chat.template import TemplateFailure
from baton.gateway.errors import StartError

ECHO = "{{ (index .Messages 0).Content }}|"
ARGUMENTS = {"b": [1, "<é>"], "a": 2.0, "c": {"z": None, "y": True}}
CALL = {"id": "7", "function": {"name": "go", "arguments": ARGUMENTS}}
MESSAGES = [
    {"role": "user", "content": "é"},
    {"role": "assistant", "content": "", "reasoning_content": "hm", "tool_calls": [CALL]},
    {"role": "tool", "content": "done", "name": "go", "tool_call_id": "7"},
]
PROPERTIES = {
    "z": {"minimum": 1, "description": "Z", "type": ["integer", "null"]},
    "a": {"anyOf": [{"type": "array", "items": {"type": "string"}}, {"type": "boolean"}]},
}
TOOL = {"name": "go", "description": "Go", "parameters": {"properties": PROPERTIES, "required": ["z"]}}
IN_CALL = "{{ range .Messages }}{{ range .ToolCalls }}%s{{ end }}{{ end }}"
IN_PROPERTY = "{{ range .Tools }}{{ range $k, $p := .Function.Parameters.Properties }}%s;{{ end }}{{ end }}"


def written(source):
    variables = {"tools": [{"function": TOOL}], "strftime_now": datetime(2024, 3, 1).strftime}
    return GoTemplate(ECHO + source, "a test").render(MESSAGES, True, {}, variables).removeprefix("é|")


@pytest.mark.parametrize(
    ("source", "text"),
    [
        ("a \r\n{{- 1 }} b {{ 2  -}}\t c {{-3}}", "a1 b 2c -3"),
        ("a {{/* }} */}} b {{- /* two\nlines */ -}} c", "a  bc"),
        ('{{ "}}\\t\\u00e9\\"" }}{{ `a\\n` }}{{ 1.5 }}{{ true }}', '}}\té"a\\n1.5true'),
        ("{{ if 0 }}a{{ else if .Nothing }}b{{ else if .Messages }}c{{ else }}d{{ end }}", "c"),
        ('{{ with "" }}a{{ else with $x := "b" }}{{ . }}{{ $x }}{{ end }}', "bb"),
        ("{{ range $n, $m := .Messages }}{{ $n }}{{ $m.Role }}{{ end }}", "0user1assistant2tool"),
        ("{{ range $m := .Messages }}{{ $m.ToolName }}{{ .ToolCallID }}{{ .Thinking }}{{ end }}", "hmgo7"),
        (
            "{{range 5}}{{if eq . 1}}{{continue}}{{else if gt . 2}}{{break}}{{end}}{{.}}{{end}}",
            "02",
        ),
        ("{{ range .Nothing }}a{{ else }}b{{ end }}", "b"),
        ("{{ $x := 1 }}{{ if 1 }}{{ $x = 2 }}{{ $x := 3 }}{{ $x }}{{ end }}{{ $x }}", "32"),
        ('{{ or "" 0 "x" }}{{ and 1 "" (index .Messages 9) }}{{ not 1 }}{{ eq 1 2 1 }}', "xfalsetrue"),
        ('{{ len "é" }}{{ len (slice .Messages 1) }}{{ slice "hello" 1 3 }}', "22el"),
        ('{{ print 1 2 "a" 3 | printf "%d%% %q %s" 5 "b" }}{{ println "a" 1 }}', '5% "b" 1 2a3a 1\n'),
        ('{{ define "t" }}[{{ . }}{{ $ }}]{{ end }}{{ template "t" 1 }}', "[11]"),
        ("{{ .Nothing }}", "<no value>"),
        ("{{ currentDate }} {{ yesterdayDate }}", "2024-03-01 2024-02-29"),
        (IN_CALL % "{{ .Function.Arguments }}", '{"a":2,"b":[1,"\\u003cé\\u003e"],"c":{"y":true,"z":null}}'),
        (IN_CALL % "{{ range .Function.Arguments }}{{ . }};{{ end }}", "2;[1 <é>];map[y:true z:<nil>];"),
        (IN_PROPERTY % "{{ $k }}={{ $p.Type }}", "a=;z=[integer null];"),
        (IN_PROPERTY % "{{ $p | toTypeScriptType }}", "any[] | boolean;number | null;"),
        (
            "{{ .Tools }}",
            '[{"type":"function","function":{"name":"go","description":"Go","parameters":{"type":"object",'
            '"required":["z"],"properties":{"a":{"anyOf":[{"type":"array","items":{"type":"string"}},'
            '{"type":"boolean"}]},"z":{"type":["integer","null"],"description":"Z","minimum":1}}}}}]',
        ),
        ("{{ if 0 }}" + "{{ else if 0 }}" * 500 + "{{ else }}a{{ end }}", "a"),
    ],
    ids=lambda value: value[:40],
)
def test_it_writes_what_go_writes(source, text):
    assert written(source) == text


@pytest.mark.parametrize(
    ("source", "reason"),
    [
        ("\n\n{{ html . }}", "line 3: Baton does not have 'html'"),
        ('{{ block "a" . }}{{ end }}', "does not have 'block'"),
        ("{{ 'a' }}", "cannot read \"'a' \""),
        ("{{ if 1 }}", "left open"),
        ("{{ end }}", "cannot read 'end'"),
        ("{{ break }}", "'break'"),
        ("{{ .A .B }}", "cannot read '.B'"),
        ("{{ if 1 }}{{ $x := 1 }}{{ end }}{{ $x }}", "'$x' is not defined"),
        ('{{ printf "%5.2f" 1.5 }}', "does not have '%5.2f'"),
        ("{{ len 1 }}", "`len` the wrong number or kind"),
        ("{{ index .Messages 5 }}", "5 is out of range"),
        ("{{ range .Messages }}{{ .__class__ }}{{ end }}", "field '__class__'"),
        ("{{ if 1 }}" * (MAX_NESTING + 1), f"more than {MAX_NESTING} deep"),
        ("{{ " + "(" * 5000, f"more than {MAX_NESTING} deep"),
        (" " * MAX_CHARS, f"the limit is {MAX_CHARS}"),
        ('{{ define "t" }}{{ template "t" . }}{{ end }}{{ template "t" . }}', "include each other"),
        ("{{ range 999999999999 }}{{ end }}", "steps"),
        ('{{ $s := "ab" }}{{ range 99 }}{{ $s = print $s $s }}{{ end }}', "steps"),
    ],
    ids=lambda value: value[:40],
)
def test_what_cannot_be_run_is_refused_by_name_as_it_is_loaded(source, reason):
    with pytest.raises(StartError, match="The Go template in a test cannot be used") as refusal:
        GoTemplate(ECHO + source, "a test")
    assert reason in str(refusal.value)


def test_a_template_that_never_shows_the_question_is_refused():
    with pytest.raises(StartError, match="never writes the user's message"):
        GoTemplate("{{ .System }}", "a test")


PIECES = [
    "{{",
    "}}",
    "{{- ",
    " -}}",
    " ",
    "if ",
    "else",
    "end",
    "range ",
    "with ",
    "(",
    ")",
    "|",
    "$x",
    ":=",
    "=",
]
PIECES += [
    ",",
    ".",
    ".Messages",
    '"',
    "`",
    "/*",
    "*/",
    "1",
    "len ",
    "index ",
    "and ",
    "template ",
    "define ",
    "\\",
]


@settings(max_examples=300, derandomize=True, deadline=None)
@given(st.lists(st.sampled_from(PIECES), max_size=12).map("".join))
def test_any_source_is_run_or_refused(source):
    try:
        assert isinstance(written("{{" + source), str)
    except StartError as refusal:
        assert "cannot be used" in str(refusal)
    except TemplateFailure as failure:
        assert str(failure)
