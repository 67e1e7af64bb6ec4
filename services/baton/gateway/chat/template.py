"""Chat templates, run in Jinja's sandbox with the names and settings that transformers gives them."""

import json
from collections.abc import Mapping, Sequence
from datetime import datetime
from functools import cached_property
from pathlib import Path
from typing import Any, NoReturn

import structlog
from jinja2 import TemplateSyntaxError, meta, nodes
from jinja2.ext import Extension, loopcontrols
from jinja2.parser import Parser
from jinja2.sandbox import ImmutableSandboxedEnvironment

from baton.gateway.chat.template_schemas import with_plain_schemas
from baton.gateway.errors import StartError
from baton.text.decoding import read_text

# Variables that a request may not set.
RESERVED_NAMES = frozenset({"messages", "tools", "add_generation_prompt", "raise_exception", "strftime_now"})

_SOME_TOKENS = dict.fromkeys(("bos_token", "eos_token"), "")


class TemplateFailure(Exception):
    """The template refused these messages, or broke on them."""


class _GenerationTag(Extension):
    """`{% generation %}` marks text for training; here it is only its body."""

    tags = {"generation"}  # noqa: RUF012

    def parse(self, parser: Parser) -> nodes.Node:
        line = next(parser.stream).lineno
        return nodes.Scope(parser.parse_statements(("name:endgeneration",), drop_needle=True), lineno=line)


class ChatTemplate:
    always_opens = False  # it cannot be told to leave out the generation prompt

    def __init__(self, source: str, origin: str) -> None:
        self.source = source
        self.for_tools: ChatTemplate | None = None  # one that writes the conversations that have tools
        self._compile(origin)

    def _compile(self, origin: str) -> None:
        environment = ImmutableSandboxedEnvironment(
            trim_blocks=True, lstrip_blocks=True, extensions=[_GenerationTag, loopcontrols]
        )
        environment.filters["tojson"] = _to_json
        environment.globals["raise_exception"] = _refuse
        environment.globals["strftime_now"] = lambda pattern: datetime.now().strftime(pattern)
        try:
            tree = environment.parse(self.source)
            variables = meta.find_undeclared_variables(tree)
            if "messages" not in variables:
                raise StartError(f"The chat template in {origin} never reads `messages`.")
            self._template = environment.from_string(self.source)
        except TemplateSyntaxError as error:
            raise StartError(
                f"The chat template in {origin} is not valid Jinja: line {error.lineno}: {error.message}"
            ) from error
        self.reads_tools = "tools" in variables
        self.reads_thinking = bool(variables & {"enable_thinking", "thinking"})
        names = {name.name for name in tree.find_all(nodes.Name)}
        self.reads_effort, self.reads_date = "reasoning_effort" in names, "strftime_now" in names

    def render(
        self,
        messages: Sequence[Mapping[str, Any]],
        add_generation_prompt: bool,
        tokens: Mapping[str, str],
        variables: Mapping[str, Any] | None = None,
    ) -> str:
        """`tokens` holds `bos_token` and its like."""
        if self._needs_parts:
            messages = [each | {"content": _as_parts(each["content"])} for each in map(dict, messages)]
        return self._run(messages, add_generation_prompt, tokens, variables)

    @cached_property
    def takes_parts(self) -> bool:
        """Whether it reads a content that is a list, and does not fail on it, drop it or print it."""
        written = self._probe([{"type": "text", "text": "PROBE", "UNREAD": ""}])
        return "PROBE" in written and "UNREAD" not in written

    @cached_property
    def _needs_parts(self) -> bool:
        """Some that were made for images, such as SmolVLM's, drop a content that is a string."""
        return "PROBE" not in self._probe("PROBE") and self.takes_parts

    def _probe(self, content: object) -> str:
        try:
            return self._run([{"role": "user", "content": content}], True, _SOME_TOKENS, None)
        except TemplateFailure:
            return ""

    def _run(
        self,
        messages: Sequence[Mapping[str, Any]],
        add_generation_prompt: bool,
        tokens: Mapping[str, str],
        variables: Mapping[str, Any] | None,
    ) -> str:
        names = {"tools": None, "documents": None, **tokens, **(variables or {})}
        names |= {"messages": messages, "add_generation_prompt": add_generation_prompt}
        try:
            return self._render(names)
        except Exception as error:  # a template is a program, and can raise anything
            raise TemplateFailure(str(error)) from error

    def generation_prompt(self, tokens: Mapping[str, str], variables: Mapping[str, Any]) -> str:
        """What it writes after a user's turn to open the model's."""
        asked = [{"role": "user", "content": "a question"}]
        closed, opened = (self.render(asked, opens, tokens, variables) for opens in (False, True))
        return opened[len(closed) :] if opened.startswith(closed) else ""

    def infill(self, prefix: str, suffix: str) -> str | None:
        """The prompt for filling a gap, if it has one. Raises `TemplateFailure`."""
        return None

    def _render(self, names: Mapping[str, Any]) -> str:
        """With the tools as transformers passes them, or else as a list that more templates can take."""
        try:
            return self._template.render(names)
        except Exception:
            if not self.reads_tools:
                raise
            return self._template.render(names, tools=with_plain_schemas(names["tools"] or ()))


def read_template(path: Path) -> ChatTemplate:
    """A Jinja file, or a JSON file with one template or named ones under `chat_template`."""
    source = read_text(path)
    try:
        config = json.loads(source)
    except ValueError as error:
        if '"chat_template":' in source:  # as Jinja it could pass, and put the JSON into every prompt
            raise StartError(f"{path} is not valid JSON: {error}.") from None
        return ChatTemplate(source, str(path))
    sources = configured_sources(config) if isinstance(config, dict) else {}
    if template := named_template({name: (text, str(path)) for name, text in sources.items()}):
        return template
    raise StartError(f"{path} is JSON with no `chat_template` in it.")


def configured_sources(config: Mapping[str, Any]) -> dict[str, str]:
    """The templates under `chat_template`, by name. One that has no name is `default`."""
    given = config.get("chat_template")
    if isinstance(given, list):
        given = {str(item.get("name")): item.get("template") for item in given if isinstance(item, dict)}
    named = given if isinstance(given, dict) else {"default": given}
    return {name: source for name, source in named.items() if source and isinstance(source, str)}


def named_template(sources: Mapping[str, tuple[str, str]]) -> ChatTemplate | None:
    """`default`, with `tool_use` as its `for_tools`. Each source comes with the file that it is in."""
    if "default" not in sources and "tool_use" not in sources:
        return None
    template = ChatTemplate(*sources.get("default") or sources["tool_use"])
    if "tool_use" in sources:
        try:
            template.for_tools = ChatTemplate(*sources["tool_use"])
        except StartError as error:
            structlog.get_logger().warning(
                "the template `tool_use` cannot be used, so `default` also writes prompts that have tools",
                reason=str(error),
            )
    return template


def _as_parts(content: object) -> object:
    return [{"type": "text", "text": content}] if isinstance(content, str) else content


def _refuse(message: str) -> NoReturn:
    raise TemplateFailure(message)


def _to_json(value: Any, ensure_ascii: bool = False, indent: int | None = None, **options: Any) -> str:
    # Jinja's own filter escapes HTML and sorts keys, which models were not trained on.
    return json.dumps(value, ensure_ascii=ensure_ascii, indent=indent, **options)
