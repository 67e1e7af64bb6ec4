"""The text side of a model from Ollama's store: a tokenizer of bytes, and the layers that a test gives it."""

import json

from tests.support.gateway.rig import load
from tests.support.tiny import added_token, bpe, byte_alphabet, byte_level, tokenizer_json

CHATML = ("<|im_end|>", "<|im_start|>", "<|pause|>")
TAGS = tuple(f"<{slash}{word}>" for word in ("think", "tool_call", "tool_response") for slash in ("", "/"))

# With tools and reasoning. Like many in Ollama's library, it writes a turn's text or its calls, not both.
WITH_TOOLS = """{{ if or .System .Tools }}<|im_start|>system
{{ .System }}{{ range .Tools }}
{{ .Function }}{{ end }}<|im_end|>
{{ end }}
{{- range $n, $_ := .Messages }}{{ if eq .Role "system" }}{{ continue }}{{ end }}
{{- $last := eq (len (slice $.Messages $n)) 1 }}<|im_start|>{{ .Role }}
{{ with .Thinking }}<think>{{ . }}</think>{{ end }}
{{- if .Content }}{{ .Content }}{{ else }}{{ range .ToolCalls }}<tool_call>
{"name": "{{ .Function.Name }}", "arguments": {{ .Function.Arguments }}}
</tool_call>{{ end }}{{ end }}
{{- if not (and $last (eq .Role "assistant")) }}<|im_end|>
{{ if $last }}<|im_start|>assistant
{{ if and $.IsThinkSet (not $.Think) }}<think></think>{{ end }}{{ end }}{{ end }}
{{- end }}"""
OLDER = """{{ if .System }}<|im_start|>system
{{ .System }}<|im_end|>
{{ end }}<|im_start|>user
{{ .Prompt }}<|im_end|>
<|im_start|>assistant
{{ .Response }}<|im_end|>
"""


def ollama_text_model(folder, special=CHATML, added=TAGS, jinja=None, name="tiny:latest", **layers):
    """The first special token is the EOS. A layer is text, bytes or JSON."""
    texts = (*special, *added)
    tokens = [added_token(n, text, special=text in special) for n, text in enumerate(texts, 256)]
    steps = {"pre_tokenizer": byte_level(), "decoder": byte_level(True)}
    files = {
        "tokenizer.json": tokenizer_json(bpe(sorted(byte_alphabet())), tokens, **steps),
        "tokenizer_config.json": {"eos_token": texts[0], "chat_template": jinja},
        **{f"ollama/{layer}": content for layer, content in ({"config": {}} | layers).items()},
    }
    (folder / "ollama").mkdir(parents=True, exist_ok=True)
    for file, content in files.items():
        text = content if isinstance(content, str | bytes) else json.dumps(content)
        (folder / file).write_bytes(text if isinstance(text, bytes) else text.encode())
    return load(folder, name, vocab=256 + len(texts), context=8192)
